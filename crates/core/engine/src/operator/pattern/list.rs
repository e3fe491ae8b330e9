//! The short way through the commonest patterns: `every a -> b -> (c and d)`, with time limits.
//!
//! Such an attempt is only the steps that it has taken, a deadline and a few values. A key keeps a
//! short list of those, and goes through it for each event. One with more has a [`Tree`](super::Tree).

use portent_event::{Period, Timestamp, Value};
use portent_plan::StepSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::linear::{LinearPattern, Origin, TimeLimit};
use super::tree::NodeHandle;
use super::{Pattern, Satisfied};
use crate::collections::{NEVER, RowPool, SharedRow, each_bit, prefetch, row_bytes};
use crate::context::AttemptId;
use crate::expr::Env;
use crate::operator::key_context::{AttemptProgress, KeyContext, MatchSignal, PendingStep};

/// With more attempts than this, a tree's indexes pay for themselves.
const FEW_ATTEMPTS: usize = 32;

/// One key's attempts, in the order that they began to wait for their present steps.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct AttemptList(Option<Box<LinearAttempt>>);

/// An attempt.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LinearAttempt {
    later: AttemptList,
    /// Rises from attempt to attempt, across all of the rule's keys.
    pub(super) serial: u64,
    pub(super) taken: StepSet,
    pub(super) awaited: StepSet,
    pub(super) due: Timestamp,
    /// The default one if nobody followed its opening.
    id: AttemptId,
    values: SmallVec<[Value; 3]>,
}

/// What all of a rule's chains share.
#[derive(Default)]
pub(crate) struct ListScratch {
    /// The attempts of the key at hand. One that moves on or ends leaves a gap.
    in_hand: Vec<Option<Box<LinearAttempt>>>,
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    spare: Vec<Box<LinearAttempt>>,
}

impl AttemptList {
    pub(super) fn iter(&self) -> impl Iterator<Item = &LinearAttempt> {
        std::iter::successors(self.0.as_deref(), |attempt| attempt.later.0.as_deref())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(super) fn next_due(&self) -> Option<Timestamp> {
        Some(self.iter().fold(NEVER, |due, attempt| due.min(attempt.due)))
            .filter(|due| *due < NEVER)
    }

    pub(super) fn postpone(&mut self, length: Period) {
        let mut rest = self;
        while let Some(attempt) = &mut rest.0 {
            attempt.due = attempt.due + length;
            rest = &mut attempt.later;
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.iter().map(|attempt| size_of::<LinearAttempt>() + row_bytes(&attempt.values)).sum()
    }

    #[inline]
    pub(super) fn prefetch(&self, position: usize) {
        self.iter().nth(position).into_iter().for_each(prefetch);
    }

    #[inline]
    fn pop(&mut self) -> Option<Box<LinearAttempt>> {
        let mut first = self.0.take()?;
        self.0 = first.later.0.take();
        Some(first)
    }

    /// Ends these attempts unfired, oldest first, and returns their number.
    pub(super) fn end(
        &mut self,
        is_over: impl Fn(&LinearAttempt) -> bool,
        cx: &mut KeyContext,
    ) -> usize {
        let open = cx.budget.attempts;
        while let Some(serial) = self.iter().filter(|it| is_over(it)).map(|it| it.serial).min()
            && let Some(attempt) = self.remove(serial)
        {
            cx.signals.extend(attempt.progress(None).map(MatchSignal::Expired));
            retire(attempt, cx);
        }
        open - cx.budget.attempts
    }

    fn remove(&mut self, serial: u64) -> Option<Box<LinearAttempt>> {
        let mut rest = self;
        while rest.0.as_ref()?.serial != serial {
            rest = &mut rest.0.as_mut()?.later;
        }
        rest.pop()
    }
}

impl LinearAttempt {
    pub(super) fn handle(&self) -> NodeHandle {
        NodeHandle { serial: self.serial, node: 0 }
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        Some(self.due).filter(|due| *due < NEVER)
    }

    pub(super) fn progress(&self, deadline: Option<Timestamp>) -> Option<AttemptProgress> {
        let Self { id, taken, .. } = *self;
        (id != AttemptId::default()).then_some(AttemptProgress { id, taken, deadline })
    }
}

#[inline]
fn retire(mut attempt: Box<LinearAttempt>, cx: &mut KeyContext) {
    cx.budget.attempts -= 1;
    attempt.values.clear();
    cx.scratch.chains.spare.push(attempt);
}

impl LinearPattern {
    /// What these of an attempt's steps have bound.
    pub(super) fn row(
        &self,
        attempt: &LinearAttempt,
        steps: StepSet,
        key: &[Value],
        rows: &mut RowPool,
    ) -> SharedRow {
        rows.make(|row| {
            row.fill(Value::Null);
            for (slot, origin) in each_bit(steps).flat_map(|step| &self.steps[step].bindings) {
                row[*slot] = match *origin {
                    Origin::Key(part) => key[part].clone(),
                    Origin::Presence => Value::Bool(true),
                    Origin::Kept { place, .. } => attempt.values[place].clone(),
                };
            }
        })
    }

    /// The steps before those that an attempt waits for. Operands of `and` see only these.
    pub(super) fn behind(&self, attempt: &LinearAttempt) -> StepSet {
        self.steps[attempt.awaited.trailing_zeros() as usize].after
    }

    pub(super) fn progress(&self, attempt: &LinearAttempt) -> Option<AttemptProgress> {
        let is_final = self.steps[attempt.awaited.trailing_zeros() as usize].has_final_limit;
        attempt.progress(is_final.then_some(attempt.due))
    }

    pub(super) fn waits(
        &self,
        chain: &AttemptList,
        key: &[Value],
        width: usize,
    ) -> Vec<PendingStep> {
        let of_attempt = |attempt: &LinearAttempt| {
            let row = self.row(attempt, self.behind(attempt), key, &mut RowPool::new(width));
            let deadline = attempt.deadline();
            each_bit(attempt.awaited)
                .map(move |step| PendingStep::for_step(step, row.clone(), 0, deadline))
        };
        chain.iter().flat_map(of_attempt).collect()
    }

    /// Says whether the step was the last of those side by side.
    #[inline]
    fn take(
        &self,
        attempt: &mut LinearAttempt,
        step: usize,
        event: &[Value],
        now: Timestamp,
    ) -> bool {
        let plan = &self.steps[step];
        for (_, origin) in &plan.bindings {
            if let Origin::Kept { field, place } = *origin {
                if attempt.values.len() <= place {
                    attempt.values.resize(place + 1, Value::Null);
                }
                attempt.values[place] = event[field].clone();
            }
        }
        attempt.taken |= 1 << step;
        attempt.awaited &= !(1 << step);
        if attempt.awaited != 0 {
            return false;
        }
        attempt.awaited = plan.next;
        attempt.due = match plan.next_limit {
            TimeLimit::None => NEVER,
            TimeLimit::Starts(period) => now + period,
            TimeLimit::GoesOn => attempt.due,
        };
        true
    }
}

impl Pattern {
    /// Says whether the chain is still short.
    #[inline]
    pub(super) fn offer_chain(
        &self,
        (linear, chain): (&LinearPattern, &mut AttemptList),
        event: &[Value],
        steps: StepSet,
        cx: &mut KeyContext,
    ) -> bool {
        self.gather((linear, chain), event, steps, cx);
        if cx.scratch.satisfied.is_empty() {
            return true;
        }
        let mut satisfied = std::mem::take(&mut cx.scratch.satisfied);
        let mut attempts = std::mem::take(&mut cx.scratch.chains.in_hand);
        satisfied.sort_unstable();
        attempts.extend(std::iter::from_fn(|| chain.pop()).map(Some));
        cx.scratch.advanced.clear();

        for Satisfied { node, step, .. } in satisfied.drain(..) {
            let position = node.map_or(attempts.len(), |handle| handle.node);
            let held = attempts.get_mut(position).and_then(Option::take);
            let mut attempt = held.unwrap_or_else(|| open(cx));
            let moves_on = linear.take(&mut attempt, step, event, cx.now);
            if attempt.awaited == 0 {
                let row = linear.row(&attempt, attempt.taken, cx.key, cx.rows);
                cx.signals.push(MatchSignal::Complete(row, attempt.progress(None)));
                retire(attempt, cx);
                continue;
            } else if cx.attempt_ids.is_some() {
                cx.scratch.advanced.push(attempt.handle());
            }
            if moves_on { attempts.push(Some(attempt)) } else { attempts[position] = Some(attempt) }
        }

        let mut count = 0;
        for mut attempt in attempts.drain(..).rev().flatten() {
            attempt.later.0 = chain.0.take();
            (chain.0, count) = (Some(attempt), count + 1);
        }
        (cx.scratch.satisfied, cx.scratch.chains.in_hand) = (satisfied, attempts);
        if !cx.scratch.advanced.is_empty() {
            report_progress(linear, chain, cx);
        }
        count <= FEW_ATTEMPTS
    }

    /// Finds the steps that an event takes first, so that it takes none that it starts itself.
    #[inline]
    fn gather(
        &self,
        (linear, chain): (&LinearPattern, &AttemptList),
        event: &[Value],
        steps: StepSet,
        cx: &mut KeyContext,
    ) {
        let env = Env { row: event, ..cx.env() };
        for step in each_bit(steps & linear.openers) {
            let atom = &self.atoms[step];
            if self.opens(atom, &env) {
                cx.scratch.satisfied.push(Satisfied { rank: atom.rank, node: None, step });
            }
        }
        for (position, attempt) in chain.iter().enumerate() {
            for step in each_bit(steps & attempt.awaited) {
                let atom = &self.atoms[step];
                if atom.required.iter().any(|slot| event[*slot].is_null()) {
                    continue;
                }
                let holds = linear.steps[step].conditions.as_ref().is_none_or(|test| {
                    let row = linear.row(attempt, linear.behind(attempt), cx.key, cx.rows);
                    let holds = test.holds(&Env { bound: &row, ..env });
                    cx.rows.give_back(row);
                    holds
                });
                cx.budget.spend(holds.into());
                let node = Some(NodeHandle { serial: 0, node: position });
                cx.scratch.satisfied.extend(holds.then_some(Satisfied {
                    rank: atom.rank,
                    node,
                    step,
                }));
            }
        }
    }
}

#[inline]
fn open(cx: &mut KeyContext) -> Box<LinearAttempt> {
    let mut attempt = cx.scratch.chains.spare.pop().unwrap_or_default();
    cx.budget.attempts += 1;
    (attempt.serial, attempt.id) = (cx.budget.step(), cx.open_attempt());
    (attempt.taken, attempt.awaited) = (0, 0);
    attempt
}

/// Reports once each attempt that the event has moved and not ended, oldest first.
fn report_progress(linear: &LinearPattern, chain: &AttemptList, cx: &mut KeyContext) {
    let advanced = &mut cx.scratch.advanced;
    advanced.sort_unstable();
    advanced.dedup();
    for handle in advanced.drain(..) {
        if let Some(attempt) = chain.iter().find(|attempt| attempt.serial == handle.serial)
            && let Some(progress) = linear.progress(attempt)
        {
            let row = linear.row(attempt, attempt.taken, cx.key, cx.rows);
            cx.signals.push(MatchSignal::Advanced(row, progress));
        }
    }
}
