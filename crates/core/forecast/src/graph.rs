//! Counts how often each set of a rule's steps occurred, and how often the rule then fired. This is
//! Algorithm 1 of the paper that the crate's documentation cites.
//!
//! A **state** is the set of steps that an attempt has taken. The paper draws each state's counts
//! as an **edge** from those steps to the derived event.

use std::collections::BTreeMap;

use portent_plan::{RuleOutline, StepSet};
use serde::{Deserialize, Serialize};

/// The probability of firing that is assumed for a state, until an attempt that reached it ends.
const PRIOR: f64 = 0.5;

/// The most states that are counted, since a rule of n steps in any order has 2ⁿ of them. Any
/// further state always gets the probability [`PRIOR`].
const MAX_STATES: usize = 4096;

/// One rule's counts of attempts, for each state.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Graph {
    counts: BTreeMap<StepSet, StateCounts>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct StateCounts {
    /// The attempts that have been in this state and then fired.
    fired: u64,
    /// The attempts that have been in this state and then failed.
    failed: u64,
    /// The attempts that have been in this state and have not ended.
    open: u64,
    /// For a state of one step: how often that step was taken with or after other steps, so that
    /// the attempt was never in this state. The paper counts these too.
    seen_in_passing: u64,
    /// How many of the attempts in `seen_in_passing` fired.
    fired_in_passing: u64,
}

/// How often one set of a rule's steps occurred, and how often the rule then fired.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Edge {
    /// The names of the steps taken.
    pub steps: Vec<String>,
    /// How often these steps have occurred. As in the paper, a single step also counts when it was
    /// taken with or after others.
    pub frequency: u64,
    /// How many of the occurrences in `frequency` ended in a firing.
    pub fires: u64,
    /// The fraction that fired, of the ended attempts that have been in exactly this state. `None`
    /// if none has ended.
    pub probability: Option<f64>,
    /// Whether these steps are a minimal set that predicts a firing: `probability` reaches the
    /// threshold, while that of every smaller subset does not. False for a set that completes a
    /// match, since that leaves nothing to predict.
    pub is_smallest: bool,
}

/// The states that an attempt has been in, in order.
pub(crate) trait StatePath: Iterator<Item = StepSet> {}

impl<I: Iterator<Item = StepSet>> StatePath for I {}

/// Splits a set of steps into sets of one step each.
fn single_steps(steps: StepSet) -> impl Iterator<Item = StepSet> {
    let length = StepSet::BITS - steps.leading_zeros();
    (0..length).map(|step| 1 << step).filter(move |step| steps & step != 0)
}

/// The single steps that count as [`StateCounts::seen_in_passing`] when an attempt moves from state
/// `from` to state `to`: the steps that it adds, unless `to` has only one step.
fn seen_in_passing(from: StepSet, to: StepSet) -> impl Iterator<Item = StepSet> {
    single_steps(to & !from).filter(move |step| *step != to)
}

/// Calls `visit` on each state in `path`. Returns the steps in `taken` that were only seen in
/// passing: those that were never the attempt's only step.
fn walk(path: impl StatePath, taken: StepSet, visit: impl FnMut(&StepSet)) -> StepSet {
    let lone_steps = path.inspect(visit).filter(|state| state.is_power_of_two());
    lone_steps.fold(taken, |in_passing, step| in_passing & !step)
}

impl StateCounts {
    /// The counter of the attempts that fired, or of those that failed.
    fn ended(&mut self, fired: bool) -> &mut u64 {
        if fired { &mut self.fired } else { &mut self.failed }
    }

    /// The fraction of the ended attempts that fired. `None` if none has ended.
    fn fired_fraction(&self) -> Option<f64> {
        let ended = self.fired + self.failed;
        (ended > 0).then(|| self.fired as f64 / ended as f64)
    }
}

impl Graph {
    /// Counts an attempt's move from state `from` to state `to`. Returns false if `to` could not be
    /// added, because there are already [`MAX_STATES`] states.
    pub(crate) fn enter(&mut self, from: StepSet, to: StepSet) -> bool {
        for step in seen_in_passing(from, to) {
            self.counts.entry(step).or_default().seen_in_passing += 1;
        }
        let has_room = self.counts.len() < MAX_STATES || self.counts.contains_key(&to);
        if has_room {
            self.counts.entry(to).or_default().open += 1;
        }
        has_room
    }

    /// Counts an attempt as fired or failed in each state that it has been in.
    pub(crate) fn resolve(&mut self, path: impl StatePath, taken: StepSet, fired: bool) {
        let in_passing = walk(path, taken, |&state| {
            let counts = self.counts.entry(state).or_default();
            counts.open -= 1;
            *counts.ended(fired) += 1;
        });
        for step in single_steps(in_passing).filter(|_| fired) {
            self.counts.entry(step).or_default().fired_in_passing += 1;
        }
    }

    /// Undoes [`Graph::resolve`]. Counters stop at zero, since an import may have replaced them
    /// with counts that do not include the attempt.
    pub(crate) fn reopen(&mut self, path: impl StatePath, taken: StepSet, fired: bool) {
        let in_passing = walk(path, taken, |&state| {
            self.counts.entry(state).or_default().open += 1;
            self.uncount(state, |counts| counts.ended(fired));
        });
        for step in single_steps(in_passing).filter(|_| fired) {
            self.uncount(step, |counts| &mut counts.fired_in_passing);
        }
    }

    /// Undoes [`Graph::enter`]. `had_room` is what that returned.
    pub(crate) fn undo_enter(&mut self, from: StepSet, to: StepSet, had_room: bool) {
        for step in seen_in_passing(from, to) {
            self.uncount(step, |counts| &mut counts.seen_in_passing);
        }
        if had_room {
            self.uncount(to, |counts| &mut counts.open);
        }
    }

    /// Decrements one of a state's counters, and forgets the state once all are zero.
    fn uncount(&mut self, state: StepSet, which: impl FnOnce(&mut StateCounts) -> &mut u64) {
        let Some(counts) = self.counts.get_mut(&state) else { return };
        let count = which(counts);
        *count = count.saturating_sub(1);
        if *counts == StateCounts::default() {
            self.counts.remove(&state);
        }
    }

    /// Removes the counts of an attempt that is still open.
    pub(crate) fn withdraw(&mut self, path: impl StatePath) {
        path.for_each(|state| self.counts.entry(state).or_default().open -= 1);
    }

    /// The probability of firing from `state`: the fraction that fired, of the ended attempts that
    /// were in it. This is the paper's Algorithm 2.
    pub(crate) fn probability(&self, state: StepSet) -> f64 {
        self.counts.get(&state).and_then(StateCounts::fired_fraction).unwrap_or(PRIOR)
    }

    /// Replaces the counts of ended attempts with those of `other`, and keeps the open attempts.
    pub(crate) fn adopt(&mut self, other: Self) {
        let own = std::mem::replace(self, other);
        self.counts.values_mut().for_each(|counts| counts.open = 0);
        for (state, counts) in own.counts.into_iter().filter(|(_, counts)| counts.open > 0) {
            self.counts.entry(state).or_default().open = counts.open;
        }
    }

    /// The counts of every state, as edges. Those with fewer steps come first.
    pub(crate) fn edges(&self, outline: &RuleOutline, threshold: f64) -> Vec<Edge> {
        let reaches = |(state, counts): &(&StepSet, &StateCounts)| {
            !outline.branches.contains(state) && counts.fired_fraction() >= Some(threshold)
        };
        let enough: Vec<StepSet> =
            self.counts.iter().filter(reaches).map(|(state, _)| *state).collect();
        let edge = |(state, counts): (&StepSet, &StateCounts)| Edge {
            steps: single_steps(*state)
                .filter_map(|step| outline.steps.get(step.trailing_zeros() as usize))
                .map(|step| step.name.clone())
                .collect(),
            probability: counts.fired_fraction(),
            is_smallest: enough.iter().find(|part| *part & state == **part) == Some(state),
            frequency: counts.fired + counts.failed + counts.open + counts.seen_in_passing,
            fires: counts.fired + counts.fired_in_passing,
        };
        let mut edges: Vec<Edge> = self.counts.iter().map(edge).collect();
        edges.sort_by_key(|edge| edge.steps.len());
        edges
    }

    /// Sets how many ended attempts have been in a state, and how many of them fired.
    #[cfg(test)]
    pub(crate) fn seed(&mut self, state: StepSet, fires: u64, frequency: u64) {
        let counts = self.counts.entry(state).or_default();
        (counts.fired, counts.failed) = (fires, frequency - fires);
    }
}
