//! Matches rules in the `CONDITION` form. Each key has at most one open attempt, which matches once
//! it has taken every step.

use portent_event::{Period, Value};
use portent_plan::{self as plan, Step, StepSet};
use serde::{Deserialize, Serialize};

use super::key_context::{AttemptProgress, KeyContext, MatchSignal, PendingStep};
use crate::collections::{SharedRow, each_bit, row_bytes};
use crate::expr::{Env, Predicate};

/// The match operator of a `CONDITION` rule.
pub(crate) struct ConditionOperator {
    steps: Vec<Step>,
    /// The conditions that relate several steps, each with the steps that it reads.
    links: Vec<(StepSet, Predicate)>,
    /// The time limit of an attempt, if the rule has one.
    within: Option<Period>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OpenAttempt {
    pub(crate) progress: AttemptProgress,
    /// The step that opened the attempt.
    pub(crate) opened_by: usize,
    /// The values that the taken steps have bound.
    row: SharedRow,
}

impl OpenAttempt {
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + row_bytes(&self.row)
    }
}

impl ConditionOperator {
    pub(crate) fn new(plan: &plan::Steps) -> Self {
        let links = plan.links.iter().map(|(steps, link)| (*steps, Predicate::new(link))).collect();
        Self { steps: plan.steps.clone(), links, within: plan.within }
    }

    /// Offers an event to the steps whose filters it has passed. It may advance the open attempt,
    /// or open a new one.
    pub(crate) fn offer(
        &self,
        open: &mut Option<OpenAttempt>,
        event: &[Value],
        offered: StepSet,
        cx: &mut KeyContext,
    ) {
        if let Some(attempt) = open {
            let taken = attempt.progress.taken;
            if let Some((step, row)) = self.take_step(taken, &attempt.row, event, offered, cx) {
                attempt.progress.taken |= 1 << step;
                cx.rows.recycle(std::mem::replace(&mut attempt.row, row));
                return self.report_or_complete(open, cx);
            }
            // The event does not advance the open attempt. If the rule has a time limit, keep the
            // attempt. Otherwise, replace it if the event has passed the filter of the step that
            // opened it.
            if self.within.is_some() || offered & 1 << attempt.opened_by == 0 {
                return;
            }
            Self::abandon(open, cx);
        }
        let nothing = cx.rows.nulls();
        if let Some((step, row)) = self.take_step(0, &nothing, event, offered, cx) {
            let deadline = self.within.map(|limit| cx.now + limit);
            let progress = AttemptProgress { id: cx.open_attempt(), taken: 1 << step, deadline };
            *open = Some(OpenAttempt { progress, opened_by: step, row });
            self.report_or_complete(open, cx);
        }
        cx.rows.recycle(nothing);
    }

    /// Finds the first step, not yet taken, that the event satisfies. Returns that step, and a copy
    /// of `row` with the event's fields bound in it.
    fn take_step(
        &self,
        taken: StepSet,
        row: &SharedRow,
        event: &[Value],
        offered: StepSet,
        cx: &mut KeyContext,
    ) -> Option<(usize, SharedRow)> {
        let ready = each_bit(offered & !taken).filter(|step| self.steps[*step].after & !taken == 0);
        for step in ready {
            let row = cx.rows.bind(row, &self.steps[step].bindings, event);
            let env = &Env { bound: &row, ..cx.env() };
            let mut completed = self.links.iter().filter(|(steps, _)| steps & !taken == 1 << step);
            if completed.all(|(_, link)| link.holds(env)) {
                return Some((step, row));
            }
            cx.rows.recycle(row);
        }
        None
    }

    /// The steps that could be taken next.
    pub(crate) fn pending_steps(&self, open: &Option<OpenAttempt>) -> Vec<PendingStep> {
        let Some(OpenAttempt { progress, row, .. }) = open else { return Vec::new() };
        let AttemptProgress { taken, deadline, .. } = progress;
        let is_ready =
            |step: &usize| taken & 1 << step == 0 && self.steps[*step].after & !taken == 0;
        let ready = (0..self.steps.len()).filter(is_ready);
        let pending = ready.map(|step| PendingStep::new(step, row.clone(), *deadline));
        pending.map(|pending| PendingStep { taken: *taken, ..pending }).collect()
    }

    /// Signals that the attempt has advanced or, if it has taken every step, ends it with a match.
    fn report_or_complete(&self, open: &mut Option<OpenAttempt>, cx: &mut KeyContext) {
        let is_complete = |taken: StepSet| taken.count_ones() as usize == self.steps.len();
        if let Some(done) = open.take_if(|attempt| is_complete(attempt.progress.taken)) {
            cx.signals.push(MatchSignal::Complete(done.row, Some(done.progress)));
        } else if let Some(attempt) = open {
            cx.signals.push(MatchSignal::Advanced(attempt.row.clone(), attempt.progress));
        }
    }

    /// Ends the attempt without a match if its time limit has run out.
    pub(crate) fn time_out(open: &mut Option<OpenAttempt>, cx: &mut KeyContext) {
        if open.as_ref().and_then(|it| it.progress.deadline).is_some_and(|due| due <= cx.now) {
            Self::abandon(open, cx);
        }
    }

    /// Ends the open attempt, if there is one, without a match.
    pub(crate) fn abandon(open: &mut Option<OpenAttempt>, cx: &mut KeyContext) {
        if let Some(attempt) = open.take() {
            cx.signals.push(MatchSignal::Failed(attempt.progress));
            cx.rows.recycle(attempt.row);
        }
    }
}
