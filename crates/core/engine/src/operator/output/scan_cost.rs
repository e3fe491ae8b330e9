//! The work steps that a rule is charged for scanning a whole window for one row.

use portent_plan::{self as plan, AccumulatorKind, AggregateFunction, Expr, Op, Previous};

/// Reading this many rows costs one work step.
const ROWS_READ_PER_STEP: usize = 8;
/// Shifting this many numbers to keep them sorted costs one work step.
const NUMBERS_SHIFTED_PER_STEP: usize = 256;

/// How many passes over its whole window a rule makes for one row.
#[derive(Clone, Copy)]
pub(crate) struct ScanCost {
    /// The number of sorted accumulators, each of which shifts its values to stay sorted.
    shifts: usize,
    /// How many times `where` and `having` scan the whole window.
    for_conditions: usize,
    /// How many times the select list scans the whole window.
    for_columns: usize,
}

/// How many subexpressions of `exprs` scan the whole window, as `window(x)` does.
fn count_window_scans<'p>(exprs: impl IntoIterator<Item = &'p Expr>) -> usize {
    use AggregateFunction::{MeanDeviation, Window};
    let reads_all = |expr: &&Expr| match expr.op {
        Op::Aggregate { function, .. } => matches!(function, Window | MeanDeviation),
        ref op => *op == Op::Previous(Previous::All),
    };
    exprs.into_iter().flat_map(Expr::walk).filter(reads_all).count()
}

impl ScanCost {
    /// The scans that a rule makes. `None` for a rule that never scans its window.
    pub(crate) fn of(plan::Rule { windowing, output, .. }: &plan::Rule) -> Option<Self> {
        let kinds = windowing.accumulators.iter().map(|it| it.kind);
        let shifts = kinds.filter(|kind| *kind == AccumulatorKind::Sorted).count();
        let for_conditions = count_window_scans(windowing.filter.iter().chain(&output.having));
        let for_columns = count_window_scans(&output.values);
        let cost = Self { shifts, for_conditions, for_columns };
        (shifts + for_conditions + for_columns > 0).then_some(cost)
    }

    /// The work steps for one row in a window of `rows` rows. The select list's passes count only
    /// if `is_selected`, meaning that the row gave a result.
    pub(crate) fn steps(self, rows: usize, is_selected: bool) -> usize {
        let reads = self.for_conditions + if is_selected { self.for_columns } else { 0 };
        rows * reads / ROWS_READ_PER_STEP + self.steps_to_sort(rows)
    }

    /// The work steps for keeping a window of `rows` sorted as one row enters or leaves.
    pub(crate) fn steps_to_sort(self, rows: usize) -> usize {
        rows * self.shifts / NUMBERS_SHIFTED_PER_STEP
    }
}
