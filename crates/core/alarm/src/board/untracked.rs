//! Derives the starts and ends (*transitions*) of conditions from matches alone. This is for the
//! conditions that the matcher does not track: those of rules that read predictions, of events
//! beyond the horizon (a *backlog*), and of entities that did not fit in the matcher's table.
//!
//! Conditions are grouped by [`Owner`]: a rule set and an entity. Timers here are in the board's
//! *running time*, a clock that stops during outages. A *detail* (`T`) is the caller's data from a
//! match.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use super::alarm::{Identity, Match};
use crate::conditions::{Condition, Conditions};
use crate::signal::{Basis, Policy, Signal};
use crate::transition::{Reason, Subject, Transition};

/// The rule set and entity that untracked conditions belong to. One owner's conditions share an
/// event-time clock.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Owner {
    pub(super) rule_set: String,
    pub(super) entity: String,
    /// Whether the events came from beyond the horizon. Such events have alarms of their own.
    pub(super) is_backlog: bool,
}

/// A match's id and its detail.
pub(super) type IdAndDetail<T> = (String, T);

/// Transitions, each with its owner and the running time at which it happened.
pub(super) type Transitions<T> = Vec<(Arc<Owner>, Timestamp, Transition<IdAndDetail<T>>)>;

/// The untracked conditions of one board, with their timers.
#[derive(Serialize, Deserialize)]
pub(super) struct Untracked<T> {
    states: BTreeMap<Arc<Owner>, OwnerState<T>>,
    /// Each owner's next timer, in running time.
    timers: BTreeSet<(Timestamp, Arc<Owner>)>,
}

/// One owner's conditions. Between matches, their event time advances with the running time.
#[derive(Serialize, Deserialize)]
struct OwnerState<T> {
    conditions: Conditions<IdAndDetail<T>>,
    /// The event time and the running time of the owner's last match.
    last_match: (Timestamp, Timestamp),
    /// Whether to [unlatch](Conditions::unlatch) the conditions 1 ms after the last match, so that
    /// they end when matches stop. Set by a match from a backlog, whose clearing match may never
    /// come.
    must_unlatch: bool,
}

impl<T> OwnerState<T> {
    /// The owner's event time at a given running time.
    fn event_time(&self, running: Timestamp) -> Timestamp {
        self.last_match.0 + (running - self.last_match.1)
    }

    /// The running time of the next timer. `None` if no timer runs.
    fn due(&self) -> Option<Timestamp> {
        let wait = match self.must_unlatch {
            true => Period::from_millis(1),
            false => self.conditions.next_due()? - self.last_match.0,
        };
        Some(self.last_match.1 + wait).filter(|due| due.millis() < i64::MAX)
    }
}

impl<T> Default for Untracked<T> {
    fn default() -> Self {
        Self { states: BTreeMap::new(), timers: BTreeSet::new() }
    }
}

impl Owner {
    pub(super) fn of(identity: &Identity, is_backlog: bool) -> Self {
        Self { rule_set: identity.rule_set.clone(), entity: identity.entity.clone(), is_backlog }
    }
}

impl<T: Clone> Untracked<T> {
    /// The running time of the earliest timer. `None` if no timer runs.
    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Fires the earliest timer.
    pub(super) fn fire(&mut self) -> Transitions<T> {
        let Some((due, owner)) = self.timers.first().cloned() else { return Vec::new() };
        self.edit(owner, due, |state, emit| {
            let until = match std::mem::take(&mut state.must_unlatch) {
                true => return state.conditions.unlatch(),
                false => state.conditions.next_due(),
            };
            until.into_iter().for_each(|until| state.conditions.advance(until, emit));
        })
    }

    /// Applies a match, and returns the transitions that it causes. If the matcher tracks the
    /// match's condition, the match creates no condition here, but it still updates or clears
    /// existing ones.
    pub(super) fn add_match(&mut self, matched: Match<T>, running: Timestamp) -> Transitions<T> {
        let Match { origin, time, rule, is_tracked, mut signal, detail } = matched;
        let (rule_set, entity) = (origin.rule_set, origin.entity);
        let owner = Owner { rule_set, entity, is_backlog: origin.is_late && !is_tracked };
        let mut found = Vec::new();
        let no_entity = Owner { entity: String::new(), ..owner.clone() };
        if !signal.clears.is_empty() && self.states.contains_key(&no_entity) {
            found = self.edit(Arc::new(no_entity), running, |state, emit| {
                state.conditions.apply_clearances(&signal.clears, state.event_time(running), emit)
            });
        }
        if is_tracked {
            let Some(state) = self.states.get(&owner) else { return found };
            let Signal { key, sensor, quantity, .. } = signal.clone();
            let subject = Subject { rule: rule.clone(), key, sensor, quantity };
            signal.verdict.take_if(|_| state.conditions.get(&subject).is_none());
        }
        signal.policy.basis = Basis::Matches;
        let is_backlog = owner.is_backlog;
        found.extend(self.edit(Arc::new(owner), running, |state, emit| {
            let OwnerState { conditions, last_match: (latest, _), .. } = state;
            // Backlogs arrive in any order. If this match is older than the previous one by at
            // least the off delay (the quiet time that ends a condition), it is a separate
            // occurrence, so end the current conditions.
            let gap = Policy { latches: false, ..signal.policy }.off_delay();
            if time + gap <= *latest {
                conditions.end_all(Reason::Lapsed, *latest + gap, emit);
            }
            let time = if conditions.is_empty() { time } else { time.max(*latest) };
            conditions.handle_match(&rule, signal, time, || (origin.id, detail), emit);
            (state.last_match, state.must_unlatch) = ((time, running), is_backlog);
        }));
        found
    }

    /// If there are more than `max_owners` owners, forgets those that have no raised condition.
    /// Owners with a raised condition are already limited by the board's capacity.
    pub(super) fn limit_to(&mut self, max_owners: usize) {
        if self.states.len() > max_owners {
            self.states.retain(|_, state| state.conditions.has_raised());
            self.timers.retain(|(_, owner)| self.states.contains_key(owner));
        }
    }

    /// Forgets a condition without emitting a transition.
    pub(super) fn forget(&mut self, identity: &Identity, is_backlog: bool) {
        let owner = Arc::new(Owner::of(identity, is_backlog));
        self.edit(owner, Timestamp::default(), |it, _| _ = it.conditions.remove(&identity.subject));
    }

    /// Forgets the conditions of every rule in `rule_set` that is not listed in `rules`.
    pub(super) fn keep_rules(&mut self, rule_set: &str, rules: &[String]) {
        let owners = self.states.keys().filter(|owner| owner.rule_set == rule_set);
        for owner in Vec::from_iter(owners.cloned()) {
            self.edit(owner, Timestamp::default(), |state, _| {
                state.conditions.forget_rules(|rule| rules.iter().all(|kept| kept != rule));
            });
        }
    }

    /// Accounts for an outage of this length, in which event time advanced and running time did
    /// not, so that it counts towards no delay. Backlogs are skipped, as their events are dated
    /// before the outage.
    pub(super) fn cross_outage(&mut self, length: Period) {
        for owner in Vec::from_iter(self.states.keys().filter(|it| !it.is_backlog).cloned()) {
            self.edit(owner, Timestamp::default(), |state, _| {
                state.conditions.cross_outage(length);
                state.last_match.0 = state.last_match.0 + length;
            });
        }
    }

    /// Adds a condition from a format 1 checkpoint. `last_match` is the event time and the running
    /// time of its last match.
    pub(super) fn adopt(
        &mut self,
        (identity, is_backlog): (&Identity, bool),
        condition: Condition<IdAndDetail<T>>,
        last_match: (Timestamp, Timestamp),
    ) {
        let mut conditions = Conditions::default();
        conditions.insert(Arc::new(identity.subject.clone()), Box::new(condition));
        let state = OwnerState { conditions, last_match, must_unlatch: is_backlog };
        self.merge(Arc::new(Owner::of(identity, is_backlog)), state);
    }

    /// Moves every condition to the one of `targets` that `target_of` picks. The targets' running
    /// time is later than this board's by `ahead`.
    pub(super) fn redistribute(
        self,
        targets: &mut [&mut Self],
        ahead: Period,
        target_of: impl Fn(&str, Option<&T>) -> usize,
    ) {
        for (owner, OwnerState { mut conditions, last_match, must_unlatch }) in self.states {
            for (number, target) in targets.iter_mut().enumerate() {
                let conditions = conditions.split_off(|_, matched| {
                    target_of(&owner.entity, matched.map(|(_, detail)| detail)) == number
                });
                let last_match = (last_match.0, last_match.1 + ahead);
                target.merge(owner.clone(), OwnerState { conditions, last_match, must_unlatch });
            }
        }
    }

    /// Adds the conditions of `other` to the owner's state. Their timers stay due at the same
    /// running times.
    fn merge(&mut self, owner: Arc<Owner>, mut other: OwnerState<T>) {
        self.edit(owner, other.last_match.1, |state, _| {
            if state.conditions.is_empty() {
                *state = other;
            } else {
                let (event_time, running) = other.last_match;
                other.conditions.cross_outage(state.event_time(running) - event_time);
                state.conditions.merge(other.conditions);
            }
        });
    }

    /// Runs `work` on an owner's state, which is created or dropped as needed, and updates its
    /// timer. Returns the transitions that `work` emits, dated `running`.
    fn edit(
        &mut self,
        owner: Arc<Owner>,
        running: Timestamp,
        work: impl FnOnce(&mut OwnerState<T>, &mut dyn FnMut(Transition<IdAndDetail<T>>)),
    ) -> Transitions<T> {
        let last_match = (Timestamp::from_millis(i64::MIN), running);
        let fresh =
            || OwnerState { conditions: Default::default(), last_match, must_unlatch: false };
        let mut state = self.states.remove(&owner).unwrap_or_else(fresh);
        state.due().into_iter().for_each(|due| _ = self.timers.remove(&(due, owner.clone())));
        let mut found = Vec::new();
        work(&mut state, &mut |transition| found.push((owner.clone(), running, transition)));
        if !state.conditions.is_empty() {
            self.timers.extend(state.due().map(|due| (due, owner.clone())));
            self.states.insert(owner, state);
        }
        found
    }
}
