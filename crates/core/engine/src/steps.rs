//! The attempts of a `CONDITION` rule, of which each key has at most one open.

use portent_event::{Period, Value};
use portent_plan::{self as plan, Step, StepSet};
use serde::{Deserialize, Serialize};

use crate::containers::{SharedRow, each_bit, row_bytes};
use crate::eval::{Env, Test};
use crate::source::{Progress, Signal, Visit, Wait};

pub(crate) struct Steps {
    steps: Vec<Step>,
    links: Vec<(StepSet, Test)>,
    within: Option<Period>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OpenAttempt {
    pub(crate) progress: Progress,
    pub(crate) opened_by: usize,
    row: SharedRow,
}

impl OpenAttempt {
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + row_bytes(&self.row)
    }
}

impl Steps {
    pub(crate) fn new(plan: &plan::Steps) -> Self {
        let links = plan.links.iter().map(|(steps, link)| (*steps, Test::new(link))).collect();
        Self { steps: plan.steps.clone(), links, within: plan.within }
    }

    pub(crate) fn offer(
        &self,
        open: &mut Option<OpenAttempt>,
        event: &[Value],
        offered: StepSet,
        visit: &mut Visit,
    ) {
        if let Some(attempt) = open {
            if let Some((step, row)) =
                self.take_step(attempt.progress.taken, &attempt.row, event, offered, visit)
            {
                attempt.progress.taken |= 1 << step;
                visit.rows.give_back(std::mem::replace(&mut attempt.row, row));
                return self.report(open, visit);
            }
            // With no time limit, only the opening step's return can end an attempt unfired.
            if self.within.is_some() || offered & 1 << attempt.opened_by == 0 {
                return;
            }
            Self::abandon(open, visit);
        }
        let nothing = visit.rows.nulls();
        if let Some((step, row)) = self.take_step(0, &nothing, event, offered, visit) {
            let deadline = self.within.map(|limit| visit.now + limit);
            let progress = Progress { id: visit.open_attempt(), taken: 1 << step, deadline };
            *open = Some(OpenAttempt { progress, opened_by: step, row });
            self.report(open, visit);
        }
        visit.rows.give_back(nothing);
    }

    /// The first missing step that the event completes, and the row with it bound.
    fn take_step(
        &self,
        taken: StepSet,
        row: &SharedRow,
        event: &[Value],
        offered: StepSet,
        visit: &mut Visit,
    ) -> Option<(usize, SharedRow)> {
        let ready = each_bit(offered & !taken).filter(|step| self.steps[*step].after & !taken == 0);
        for step in ready {
            let row = visit.rows.bind(row, &self.steps[step].bindings, event);
            let env = &Env { bound: &row, ..visit.env() };
            let mut completed = self.links.iter().filter(|(steps, _)| steps & !taken == 1 << step);
            if completed.all(|(_, link)| link.holds(env)) {
                return Some((step, row));
            }
            visit.rows.give_back(row);
        }
        None
    }

    /// The steps that could be taken next.
    pub(crate) fn waits(&self, open: &Option<OpenAttempt>) -> Vec<Wait> {
        let Some(OpenAttempt { progress: Progress { taken, deadline, .. }, row, .. }) = open else {
            return Vec::new();
        };
        let is_ready =
            |step: &usize| taken & 1 << step == 0 && self.steps[*step].after & !taken == 0;
        let ready = (0..self.steps.len()).filter(is_ready);
        ready.map(|step| Wait::for_step(step, row.clone(), *taken, *deadline)).collect()
    }

    fn report(&self, open: &mut Option<OpenAttempt>, visit: &mut Visit) {
        if let Some(done) =
            open.take_if(|attempt| attempt.progress.taken.count_ones() as usize == self.steps.len())
        {
            visit.signals.push(Signal::Complete(done.row, Some(done.progress)));
        } else if let Some(attempt) = open {
            visit.signals.push(Signal::Advanced(attempt.row.clone(), attempt.progress));
        }
    }

    pub(crate) fn expire(open: &mut Option<OpenAttempt>, visit: &mut Visit) {
        if open
            .as_ref()
            .and_then(|attempt| attempt.progress.deadline)
            .is_some_and(|due| due <= visit.now)
        {
            Self::abandon(open, visit);
        }
    }

    pub(crate) fn abandon(open: &mut Option<OpenAttempt>, visit: &mut Visit) {
        if let Some(attempt) = open.take() {
            visit.signals.push(Signal::Expired(attempt.progress));
            visit.rows.give_back(attempt.row);
        }
    }
}
