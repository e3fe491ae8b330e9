//! Finds one group's rows in a general window, for an alarm's evidence.

use std::collections::VecDeque;

use portent_event::Value;

use crate::aggregate::Accumulators;
use crate::collections::WindowRow;
use crate::context::MAX_READINGS;
use crate::expr::{CompiledExpr, Env};
use crate::operator::report::lineage::{HeldRow, HeldRows, MAX_ROWS_SEARCHED, RowCause};

/// A view of one group's rows in a window that holds the rows of all groups.
pub(super) struct GroupRows<'a> {
    /// The window's rows, of all groups.
    pub(super) rows: &'a VecDeque<WindowRow>,
    /// The expressions of `group by`.
    pub(super) keys: &'a [CompiledExpr],
    /// How many rows the group has.
    pub(super) count: u64,
}

impl HeldRows for GroupRows<'_> {
    fn latest_and_total(&self, cause: RowCause, env: &Env) -> (Vec<HeldRow<'_>>, usize) {
        // A null in the group's key matches any row, since a rollup's group has null for the keys
        // that it leaves out.
        let is_in_group = |row: &[Value]| {
            let mut parts = self.keys.iter().zip(env.group_key);
            parts.all(|(key, own)| own.is_null() || key.get(&Env { row, ..*env }) == *own)
        };
        let states =
            if let Accumulators::General(states) = env.accumulators { states } else { &[] };
        let arguments = |id| {
            let numbered = states.iter().enumerate();
            numbered.filter_map(|(number, state)| Some((number, state.value_of_row(id)?))).collect()
        };
        // Skip rows whose marks are 0: those that failed `where`, and the arriving row, which is
        // marked only after its results are sent. A batch's rows are also marked only after their
        // results, so for a batch the marks are ignored.
        let rows = (self.rows.iter().rev().take(MAX_ROWS_SEARCHED))
            .filter(|it| (it.marks != 0 || cause == RowCause::Batch) && is_in_group(&it.row))
            .take(MAX_READINGS)
            .map(|it| HeldRow { time: Some(it.time), row: &it.row, arguments: arguments(it.id) });
        (
            rows.collect(),
            (self.count as usize).saturating_sub(usize::from(cause == RowCause::Arrival)),
        )
    }
}
