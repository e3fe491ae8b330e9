//! The [`Emitter`], through which a window operator sends its results and reports evicted state.

use portent_event::Value;

use super::buffer::OutputBuffer;
use super::projection::Projection;
use super::scan_cost::ScanCost;
use crate::context::{BudgetTracker, RuleContext};
use crate::expr::{Env, WindowHistory};
use crate::operator::report::lineage::{Lineage, RowCause};
use crate::operator::report::loss::LossScope;

/// Bundles what a window operator needs to send results: the rule's projection, budget and context.
pub(crate) struct Emitter<'a, 't> {
    pub(crate) projection: &'a mut Projection,
    pub(crate) budget: &'a mut BudgetTracker,
    pub(crate) cx: &'a mut RuleContext<'t>,
}

impl Emitter<'_, '_> {
    pub(crate) fn buffer(&mut self) -> &mut OutputBuffer {
        self.projection.buffer.as_mut().expect("a rule with an output clause has a buffer")
    }

    /// Runs `work`. If `is_suppressed`, the matches and derived events that it gives are dropped.
    pub(crate) fn suppress_if(&mut self, is_suppressed: bool, work: impl FnOnce(&mut Emitter)) {
        let Self { projection, budget, cx } = self;
        cx.suppress_output_if(is_suppressed, |cx| work(&mut Emitter { projection, budget, cx }));
    }

    /// Counts and reports the eviction of one group or `groupwin` window from `key`'s state.
    pub(crate) fn note_eviction(&mut self, key: &[Value], lost: LossScope) {
        self.budget.count_evicted_keys(1);
        self.budget.has_reached_cap = true;
        self.report_loss(key, lost);
    }

    /// Reports that part of `key`'s state has been evicted, if any has. Call it before sending any
    /// verdict that is computed from the key's remaining state.
    #[inline(always)]
    pub(crate) fn report_lost_part(&mut self, key: &[Value]) {
        if self.budget.take_lost_part() {
            self.report_loss(key, LossScope::Part);
        }
    }

    fn report_loss(&mut self, key: &[Value], lost: LossScope) {
        self.projection.losses.iter().for_each(|it| it.report((key, None), lost, self.cx));
    }

    /// Evaluates `having` and the select list for a row that enters or leaves the window, and
    /// passes on any result. Charges the budget for scanning the row's group, which has `rows`
    /// rows. Does nothing once the budget is exhausted.
    #[inline]
    pub(crate) fn emit_row(
        &mut self,
        env: &Env,
        lineage: Lineage,
        scans: Option<ScanCost>,
        rows: u64,
    ) {
        if self.budget.is_exhausted() {
            return;
        }
        let results = self.projection.result_count;
        let removed = lineage.cause == RowCause::Departure;
        if removed {
            self.projection.evaluate_removed(env, lineage)
        } else {
            self.projection.evaluate_inserted(env, lineage, self.cx)
        }
        if let Some(scans) = scans {
            let rows = (rows as usize).max(env.history.map_or(0, WindowHistory::len));
            self.budget
                .charge(scans.steps(rows, removed || self.projection.result_count != results));
        }
    }
}
