//! Accumulators: the incremental state behind aggregate functions.
//!
//! This layer sees values, never expressions. [`expr::Accumulator`](crate::expr::Accumulator)
//! evaluates an aggregate's argument and filter, and feeds the result in.

mod by_value;
mod incremental;
mod running;
mod state;
mod summary;
mod values;

pub(crate) use self::running::RunningTotal;
pub(crate) use self::state::{AccumulatorState, Accumulators, PASSED_WHERE};
pub(crate) use self::summary::{MinMax, Summary};
pub(crate) use self::values::DistinctValues;

/// Panics because an accumulator was asked for a function that it does not compute. The rule
/// compiler never plans that, so the caller's `match` must be missing a newly added function.
#[cold]
fn wrong_accumulator(function: portent_plan::AggregateFunction) -> ! {
    unreachable!("this accumulator does not compute {function:?}")
}
