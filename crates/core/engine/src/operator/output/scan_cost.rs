//! The steps that a rule takes by going through a whole window for one row.

use portent_plan::{self as plan, AccumulatorKind, AggregateFunction, Expr, Op, Previous};

/// Reading this many rows is a step. So is shifting this many numbers to keep them sorted.
const ROWS_READ_A_STEP: usize = 8;
const NUMBERS_SHIFTED_A_STEP: usize = 256;

/// How many times a window is gone through.
#[derive(Clone, Copy)]
pub(crate) struct ScanCost {
    shifts: usize,
    to_judge: usize,
    to_select: usize,
}

fn count<'p>(exprs: impl IntoIterator<Item = &'p Expr>) -> usize {
    let reads_all = |expr: &&Expr| {
        matches!(
            expr.op,
            Op::Aggregate {
                function: AggregateFunction::Window | AggregateFunction::MeanDeviation,
                ..
            } | Op::Previous(Previous::All)
        )
    };
    exprs.into_iter().flat_map(Expr::walk).filter(reads_all).count()
}

impl ScanCost {
    /// None for a rule that never does.
    pub(crate) fn of(plan::Rule { windowing: stage, output, .. }: &plan::Rule) -> Option<Self> {
        let shifts = stage
            .accumulators
            .iter()
            .filter(|accumulator| accumulator.kind == AccumulatorKind::Sorted)
            .count();
        let to_judge = count(stage.filter.iter().chain(&output.having));
        let to_select = count(&output.values);
        (shifts + to_judge + to_select > 0).then_some(Self { shifts, to_judge, to_select })
    }

    pub(crate) fn steps(self, rows: usize, is_selected: bool) -> usize {
        let reads = self.to_judge + if is_selected { self.to_select } else { 0 };
        rows * reads / ROWS_READ_A_STEP + self.steps_to_sort(rows)
    }

    pub(crate) fn steps_to_sort(self, rows: usize) -> usize {
        rows * self.shifts / NUMBERS_SHIFTED_A_STEP
    }
}
