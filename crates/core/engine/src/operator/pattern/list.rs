//! Runs linear patterns, such as `every a -> b -> (c and d)`, with time limits.
//!
//! An attempt at such a pattern is only the steps that it has taken, a deadline and a few values. A
//! key keeps a short list of attempts, and scans it for each event. A key with many attempts
//! changes to a [`Tree`](super::Tree). A *leg* is one operand of `->`: a step, or an `and` of
//! steps.

use portent_event::{Period, Timestamp, Value};
use portent_plan::StepSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::linear::{BoundFrom, LinearPattern, TimeLimit};
use super::tree::NodeHandle;
use super::{Pattern, Satisfied};
use crate::collections::{NEVER, RowPool, SharedRow, each_bit, prefetch, row_bytes};
use crate::context::AttemptId;
use crate::expr::Env;
use crate::operator::key_context::{AttemptProgress, KeyContext, MatchSignal, PendingStep};

/// The most attempts in a list. A key with more switches to a tree, whose indexes are then faster
/// than a scan.
const MAX_LIST_ATTEMPTS: usize = 32;

/// A singly linked list of one key's attempts, in the order that they began their current legs.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct AttemptList(Option<Box<LinearAttempt>>);

/// An attempt at a linear pattern, and a link in its key's list.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LinearAttempt {
    /// The rest of the list.
    later: AttemptList,
    /// A sequence number that orders attempts by age, across all of the rule's keys.
    pub(super) serial: u64,
    pub(super) taken: StepSet,
    /// The steps of the current leg that have yet to be taken.
    pub(super) awaited: StepSet,
    /// When the current time limit runs out, or [`NEVER`].
    pub(super) due: Timestamp,
    /// The attempt's id. It is the default id if progress was not reported when the attempt opened.
    id: AttemptId,
    /// The event fields that the taken steps have bound, except those that the key supplies.
    values: SmallVec<[Value; 3]>,
}

/// Buffers that all of a rule's attempt lists share.
#[derive(Default)]
pub(crate) struct ListScratch {
    /// The current key's attempts, while an event is applied to them. An attempt that ends or moves
    /// to its next leg leaves `None` in its place.
    current: Vec<Option<Box<LinearAttempt>>>,
    /// Ended attempts, whose allocations are reused.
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

    /// Abandons the attempts that `is_over` selects, oldest first, and returns their number.
    pub(super) fn end_where(
        &mut self,
        is_over: impl Fn(&LinearAttempt) -> bool,
        cx: &mut KeyContext,
    ) -> usize {
        let open = cx.budget.attempts;
        while let Some(serial) = self.iter().filter(|it| is_over(it)).map(|it| it.serial).min()
            && let Some(attempt) = self.remove(serial)
        {
            cx.signals.extend(attempt.progress(None).map(MatchSignal::Failed));
            recycle(attempt, cx);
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
    /// A handle with the attempt's serial number, so that callers can treat it like a tree node.
    pub(super) fn handle(&self) -> NodeHandle {
        NodeHandle { serial: self.serial, node: 0 }
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        Some(self.due).filter(|due| *due < NEVER)
    }

    /// The attempt's id and taken steps, with the given `deadline`. `None` if its progress is not
    /// reported to the forecaster.
    pub(super) fn progress(&self, deadline: Option<Timestamp>) -> Option<AttemptProgress> {
        let Self { id, taken, .. } = *self;
        (id != AttemptId::default()).then_some(AttemptProgress { id, taken, deadline })
    }
}

/// Stops counting an attempt as open, and keeps its memory for reuse.
#[inline]
fn recycle(mut attempt: Box<LinearAttempt>, cx: &mut KeyContext) {
    cx.budget.attempts -= 1;
    attempt.values.clear();
    cx.scratch.lists.spare.push(attempt);
}

impl LinearPattern {
    /// A row of the values that an attempt has bound in `steps`.
    pub(super) fn row(
        &self,
        attempt: &LinearAttempt,
        steps: StepSet,
        key: &[Value],
        rows: &mut RowPool,
    ) -> SharedRow {
        rows.make(|row| {
            row.fill(Value::Null);
            for (slot, from) in each_bit(steps).flat_map(|step| &self.steps[step].bindings) {
                row[*slot] = match *from {
                    BoundFrom::Key(part) => key[part].clone(),
                    BoundFrom::Presence => Value::Bool(true),
                    BoundFrom::Kept { index, .. } => attempt.values[index].clone(),
                };
            }
        })
    }

    /// The steps of the legs before an attempt's current one. A step's conditions see only the
    /// values of these steps, and not those of the other operands of its `and`.
    pub(super) fn completed_legs(&self, attempt: &LinearAttempt) -> StepSet {
        self.steps[attempt.awaited.trailing_zeros() as usize].earlier_legs
    }

    /// An attempt's progress, with its deadline if that covers all remaining steps. `None` if its
    /// progress is not reported.
    pub(super) fn progress(&self, attempt: &LinearAttempt) -> Option<AttemptProgress> {
        let is_final = self.steps[attempt.awaited.trailing_zeros() as usize].has_final_limit;
        attempt.progress(is_final.then_some(attempt.due))
    }

    /// The steps that each attempt in the list is waiting for.
    pub(super) fn pending_steps(
        &self,
        list: &AttemptList,
        key: &[Value],
        width: usize,
    ) -> Vec<PendingStep> {
        let of_attempt = |attempt: &LinearAttempt| {
            let row =
                self.row(attempt, self.completed_legs(attempt), key, &mut RowPool::new(width));
            let deadline = attempt.deadline();
            each_bit(attempt.awaited).map(move |step| PendingStep::new(step, row.clone(), deadline))
        };
        list.iter().flat_map(of_attempt).collect()
    }

    /// Applies a step that `event` satisfies to an attempt. Returns true if that ends the leg.
    #[inline]
    fn take(
        &self,
        attempt: &mut LinearAttempt,
        step: usize,
        event: &[Value],
        now: Timestamp,
    ) -> bool {
        let plan = &self.steps[step];
        for (_, from) in &plan.bindings {
            if let BoundFrom::Kept { field, index } = *from {
                if attempt.values.len() <= index {
                    attempt.values.resize(index + 1, Value::Null);
                }
                attempt.values[index] = event[field].clone();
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
            TimeLimit::Continues => attempt.due,
        };
        true
    }
}

impl Pattern {
    /// Offers an event to a key's attempts. Returns false if the list has grown too long.
    #[inline]
    pub(super) fn offer_list(
        &self,
        (linear, list): (&LinearPattern, &mut AttemptList),
        event: &[Value],
        steps: StepSet,
        cx: &mut KeyContext,
    ) -> bool {
        self.gather((linear, list), event, steps, cx);
        if cx.scratch.satisfied.is_empty() {
            return true;
        }
        let mut satisfied = std::mem::take(&mut cx.scratch.satisfied);
        let mut attempts = std::mem::take(&mut cx.scratch.lists.current);
        satisfied.sort_unstable();
        attempts.extend(std::iter::from_fn(|| list.pop()).map(Some));
        cx.scratch.advanced.clear();

        for Satisfied { node, step, .. } in satisfied.drain(..) {
            let position = node.map_or(attempts.len(), |handle| handle.node);
            let held = attempts.get_mut(position).and_then(Option::take);
            let mut attempt = held.unwrap_or_else(|| open(cx));
            let is_leg_complete = linear.take(&mut attempt, step, event, cx.now);
            if attempt.awaited == 0 {
                let row = linear.row(&attempt, attempt.taken, cx.key, cx.rows);
                cx.signals.push(MatchSignal::Complete(row, attempt.progress(None)));
                recycle(attempt, cx);
                continue;
            } else if cx.attempt_ids.is_some() {
                cx.scratch.advanced.push(attempt.handle());
            }
            match is_leg_complete {
                true => attempts.push(Some(attempt)),
                false => attempts[position] = Some(attempt),
            }
        }

        let mut count = 0;
        for mut attempt in attempts.drain(..).rev().flatten() {
            attempt.later.0 = list.0.take();
            (list.0, count) = (Some(attempt), count + 1);
        }
        (cx.scratch.satisfied, cx.scratch.lists.current) = (satisfied, attempts);
        if !cx.scratch.advanced.is_empty() {
            report_progress(linear, list, cx);
        }
        count <= MAX_LIST_ATTEMPTS
    }

    /// Collects in `cx.scratch.satisfied` all the steps that an event satisfies. This happens
    /// before any is taken, so that one event cannot take two consecutive steps of an attempt.
    #[inline]
    fn gather(
        &self,
        (linear, list): (&LinearPattern, &AttemptList),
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
        for (position, attempt) in list.iter().enumerate() {
            for step in each_bit(steps & attempt.awaited) {
                let atom = &self.atoms[step];
                if atom.required.iter().any(|slot| event[*slot].is_null()) {
                    continue;
                }
                let holds = linear.steps[step].conditions.as_ref().is_none_or(|test| {
                    let row = linear.row(attempt, linear.completed_legs(attempt), cx.key, cx.rows);
                    let holds = test.holds(&Env { bound: &row, ..env });
                    cx.rows.recycle(row);
                    holds
                });
                cx.budget.charge(holds.into());
                let node = Some(NodeHandle { serial: 0, node: position });
                let satisfied = Satisfied { rank: atom.rank, node, step };
                cx.scratch.satisfied.extend(holds.then_some(satisfied));
            }
        }
    }
}

/// Opens a new attempt that has taken no step.
#[inline]
fn open(cx: &mut KeyContext) -> Box<LinearAttempt> {
    let mut attempt = cx.scratch.lists.spare.pop().unwrap_or_default();
    cx.budget.attempts += 1;
    (attempt.serial, attempt.id) = (cx.budget.charge_step(), cx.open_attempt());
    (attempt.taken, attempt.awaited) = (0, 0);
    attempt
}

/// Reports, once each and oldest first, the attempts that the event has advanced and not ended.
fn report_progress(linear: &LinearPattern, list: &AttemptList, cx: &mut KeyContext) {
    let advanced = &mut cx.scratch.advanced;
    advanced.sort_unstable();
    advanced.dedup();
    for handle in advanced.drain(..) {
        if let Some(attempt) = list.iter().find(|attempt| attempt.serial == handle.serial)
            && let Some(progress) = linear.progress(attempt)
        {
            let row = linear.row(attempt, attempt.taken, cx.key, cx.rows);
            cx.signals.push(MatchSignal::Advanced(row, progress));
        }
    }
}
