//! What a window operator sends its results and its losses through.

use portent_event::Value;

use super::buffer::OutputBuffer;
use super::projection::Projection;
use super::scan_cost::ScanCost;
use crate::context::{BudgetTracker, RuleContext};
use crate::expr::{Env, WindowHistory};
use crate::operator::report::lineage::{Cause, Lineage};
use crate::operator::report::loss::LossScope;

/// A projection together with the turn whose sink it writes to.
pub(crate) struct Emitter<'a, 't> {
    pub(crate) projection: &'a mut Projection,
    pub(crate) budget: &'a mut BudgetTracker,
    pub(crate) cx: &'a mut RuleContext<'t>,
}

impl Emitter<'_, '_> {
    pub(crate) fn buffer(&mut self) -> &mut OutputBuffer {
        self.projection.buffer.as_mut().expect("a rule with a delivery has one")
    }

    /// For a group or a window of the rule's `key`.
    pub(crate) fn note_eviction(&mut self, key: &[Value], lost: LossScope) {
        self.budget.count_evicted_keys(1);
        self.budget.has_reached_cap = true;
        self.projection.losses.iter().for_each(|it| it.report((key, None), lost, self.cx));
    }

    /// It must come before any verdict that the rest of the key's state gives.
    #[inline(always)]
    pub(crate) fn report_lost_part(&mut self, key: &[Value]) {
        if self.budget.take_lost_part() {
            self.projection
                .losses
                .iter()
                .for_each(|it| it.report((key, None), LossScope::Part, self.cx));
        }
    }

    /// Offers a row of either stream, for a group that has this many rows.
    #[inline]
    pub(crate) fn report(
        &mut self,
        env: &Env,
        lineage: Lineage,
        scans: Option<ScanCost>,
        rows: u64,
    ) {
        if self.budget.is_exhausted() {
            return;
        }
        let (results, removed) = (self.projection.results, lineage.cause == Cause::Departure);
        if removed {
            self.projection.removed(env, lineage)
        } else {
            self.projection.inserted(env, lineage, self.cx)
        }
        if let Some(scans) = scans {
            let rows = (rows as usize).max(env.history.map_or(0, WindowHistory::len));
            self.budget.spend(scans.steps(rows, removed || self.projection.results != results));
        }
    }
}
