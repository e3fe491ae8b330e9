//! The short way through the commonest patterns: `every a -> b -> (c and d)`, with time limits.
//!
//! Such an attempt is only the steps that it has taken, a deadline and a few values. A key keeps a
//! short list of those, and goes through it for each event. One with more has a [`Tree`](super::Tree).

use portent_epl::plan::StepSet;
use portent_event::{Period, Timestamp, Value};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::course::{Course, Limit, Origin};
use super::{Handle, Pattern, Satisfied};
use crate::AttemptId;
use crate::eval::Env;
use crate::source::{Progress, Signal, Visit, Wait};
use crate::store::{NEVER, Rows, SharedRow, each_bit, prefetch, row_bytes};

/// With more attempts than this, a tree's indexes pay for themselves.
const FEW_ATTEMPTS: usize = 32;

/// One key's attempts, in the order that they began to wait for their present steps.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Chain(Option<Box<Runner>>);

/// An attempt.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Runner {
    later: Chain,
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
pub(crate) struct Paddock {
    /// The attempts of the key at hand. One that moves on or ends leaves a gap.
    in_hand: Vec<Option<Box<Runner>>>,
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    spare: Vec<Box<Runner>>,
}

impl Chain {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Runner> {
        std::iter::successors(self.0.as_deref(), |runner| runner.later.0.as_deref())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub(super) fn next_due(&self) -> Option<Timestamp> {
        Some(self.iter().fold(NEVER, |due, runner| due.min(runner.due))).filter(|due| *due < NEVER)
    }

    pub(super) fn postpone(&mut self, length: Period) {
        let mut rest = self;
        while let Some(runner) = &mut rest.0 {
            runner.due = runner.due + length;
            rest = &mut runner.later;
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.iter().map(|runner| size_of::<Runner>() + row_bytes(&runner.values)).sum()
    }

    #[inline]
    pub(super) fn prefetch(&self, position: usize) {
        self.iter().nth(position).into_iter().for_each(prefetch);
    }

    #[inline]
    fn pop(&mut self) -> Option<Box<Runner>> {
        let mut first = self.0.take()?;
        self.0 = first.later.0.take();
        Some(first)
    }

    /// Ends these attempts unfired, oldest first, and returns their number.
    pub(super) fn end(&mut self, is_over: impl Fn(&Runner) -> bool, visit: &mut Visit) -> usize {
        let open = visit.meter.attempts;
        while let Some(serial) = self.iter().filter(|it| is_over(it)).map(|it| it.serial).min()
            && let Some(runner) = self.remove(serial)
        {
            visit.signals.extend(runner.progress(None).map(Signal::Expired));
            retire(runner, visit);
        }
        open - visit.meter.attempts
    }

    fn remove(&mut self, serial: u64) -> Option<Box<Runner>> {
        let mut rest = self;
        while rest.0.as_ref()?.serial != serial {
            rest = &mut rest.0.as_mut()?.later;
        }
        rest.pop()
    }
}

impl Runner {
    pub(super) fn handle(&self) -> Handle {
        Handle { serial: self.serial, node: 0 }
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        Some(self.due).filter(|due| *due < NEVER)
    }

    pub(super) fn progress(&self, deadline: Option<Timestamp>) -> Option<Progress> {
        let Self { id, taken, .. } = *self;
        (id != AttemptId::default()).then_some(Progress { id, taken, deadline })
    }
}

#[inline]
fn retire(mut runner: Box<Runner>, visit: &mut Visit) {
    visit.meter.attempts -= 1;
    runner.values.clear();
    visit.scratch.paddock.spare.push(runner);
}

impl Course {
    /// What these of an attempt's steps have bound.
    pub(super) fn row(
        &self,
        runner: &Runner,
        steps: StepSet,
        key: &[Value],
        rows: &mut Rows,
    ) -> SharedRow {
        rows.make(|row| {
            row.fill(Value::Null);
            for (slot, origin) in each_bit(steps).flat_map(|step| &self.steps[step].bindings) {
                row[*slot] = match *origin {
                    Origin::Key(part) => key[part].clone(),
                    Origin::Presence => Value::Bool(true),
                    Origin::Kept { place, .. } => runner.values[place].clone(),
                };
            }
        })
    }

    /// The steps before those that an attempt waits for. Operands of `and` see only these.
    pub(super) fn behind(&self, runner: &Runner) -> StepSet {
        self.steps[runner.awaited.trailing_zeros() as usize].after
    }

    pub(super) fn progress(&self, runner: &Runner) -> Option<Progress> {
        let is_final = self.steps[runner.awaited.trailing_zeros() as usize].has_final_limit;
        runner.progress(is_final.then_some(runner.due))
    }

    pub(super) fn waits(&self, chain: &Chain, key: &[Value], width: usize) -> Vec<Wait> {
        let of_runner = |runner: &Runner| {
            let row = self.row(runner, self.behind(runner), key, &mut Rows::new(width));
            let deadline = runner.deadline();
            each_bit(runner.awaited).map(move |step| Wait::for_step(step, row.clone(), 0, deadline))
        };
        chain.iter().flat_map(of_runner).collect()
    }

    /// Says whether the step was the last of those side by side.
    #[inline]
    fn take(&self, runner: &mut Runner, step: usize, event: &[Value], now: Timestamp) -> bool {
        let plan = &self.steps[step];
        for (_, origin) in &plan.bindings {
            if let Origin::Kept { field, place } = *origin {
                if runner.values.len() <= place {
                    runner.values.resize(place + 1, Value::Null);
                }
                runner.values[place] = event[field].clone();
            }
        }
        runner.taken |= 1 << step;
        runner.awaited &= !(1 << step);
        if runner.awaited != 0 {
            return false;
        }
        runner.awaited = plan.next;
        runner.due = match plan.next_limit {
            Limit::None => NEVER,
            Limit::Starts(period) => now + period,
            Limit::GoesOn => runner.due,
        };
        true
    }
}

impl Pattern {
    /// Says whether the chain is still short.
    #[inline]
    pub(super) fn offer_chain(
        &self,
        (course, chain): (&Course, &mut Chain),
        event: &[Value],
        steps: StepSet,
        visit: &mut Visit,
    ) -> bool {
        self.gather((course, chain), event, steps, visit);
        if visit.scratch.satisfied.is_empty() {
            return true;
        }
        let mut satisfied = std::mem::take(&mut visit.scratch.satisfied);
        let mut runners = std::mem::take(&mut visit.scratch.paddock.in_hand);
        satisfied.sort_unstable();
        runners.extend(std::iter::from_fn(|| chain.pop()).map(Some));
        visit.scratch.advanced.clear();

        for Satisfied { node, step, .. } in satisfied.drain(..) {
            let position = node.map_or(runners.len(), |handle| handle.node);
            let held = runners.get_mut(position).and_then(Option::take);
            let mut runner = held.unwrap_or_else(|| open(visit));
            let moves_on = course.take(&mut runner, step, event, visit.now);
            if runner.awaited == 0 {
                let row = course.row(&runner, runner.taken, visit.key, visit.rows);
                visit.signals.push(Signal::Complete(row, runner.progress(None)));
                retire(runner, visit);
                continue;
            } else if visit.attempt_ids.is_some() {
                visit.scratch.advanced.push(runner.handle());
            }
            if moves_on { runners.push(Some(runner)) } else { runners[position] = Some(runner) }
        }

        let mut count = 0;
        for mut runner in runners.drain(..).rev().flatten() {
            runner.later.0 = chain.0.take();
            (chain.0, count) = (Some(runner), count + 1);
        }
        (visit.scratch.satisfied, visit.scratch.paddock.in_hand) = (satisfied, runners);
        if !visit.scratch.advanced.is_empty() {
            report_progress(course, chain, visit);
        }
        count <= FEW_ATTEMPTS
    }

    /// Finds the steps that an event takes first, so that it takes none that it starts itself.
    #[inline]
    fn gather(
        &self,
        (course, chain): (&Course, &Chain),
        event: &[Value],
        steps: StepSet,
        visit: &mut Visit,
    ) {
        let env = Env { row: event, ..visit.env() };
        for step in each_bit(steps & course.openers) {
            let atom = &self.atoms[step];
            if self.opens(atom, &env) {
                visit.scratch.satisfied.push(Satisfied { rank: atom.rank, node: None, step });
            }
        }
        for (position, runner) in chain.iter().enumerate() {
            for step in each_bit(steps & runner.awaited) {
                let atom = &self.atoms[step];
                if atom.required.iter().any(|slot| event[*slot].is_null()) {
                    continue;
                }
                let holds = course.steps[step].conditions.as_ref().is_none_or(|test| {
                    let row = course.row(runner, course.behind(runner), visit.key, visit.rows);
                    let holds = test.holds(&Env { bound: &row, ..env });
                    visit.rows.give_back(row);
                    holds
                });
                visit.meter.spend(holds.into());
                let node = Some(Handle { serial: 0, node: position });
                visit.scratch.satisfied.extend(holds.then_some(Satisfied {
                    rank: atom.rank,
                    node,
                    step,
                }));
            }
        }
    }
}

#[inline]
fn open(visit: &mut Visit) -> Box<Runner> {
    let mut runner = visit.scratch.paddock.spare.pop().unwrap_or_default();
    visit.meter.attempts += 1;
    (runner.serial, runner.id) = (visit.meter.step(), visit.open_attempt());
    (runner.taken, runner.awaited) = (0, 0);
    runner
}

/// Reports once each attempt that the event has moved and not ended, oldest first.
fn report_progress(course: &Course, chain: &Chain, visit: &mut Visit) {
    let advanced = &mut visit.scratch.advanced;
    advanced.sort_unstable();
    advanced.dedup();
    for handle in advanced.drain(..) {
        if let Some(runner) = chain.iter().find(|runner| runner.serial == handle.serial)
            && let Some(progress) = course.progress(runner)
        {
            let row = course.row(runner, runner.taken, visit.key, visit.rows);
            visit.signals.push(Signal::Advanced(row, progress));
        }
    }
}
