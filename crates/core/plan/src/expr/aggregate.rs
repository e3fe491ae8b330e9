//! Aggregate functions, and the accumulators that hold their state.

use crate::expr::Expr;

/// The most accumulators that a rule may have. A row in a window carries a 64-bit mask, with a bit
/// for each accumulator that took the row and one for passing `where`.
pub const MAX_ACCUMULATORS: usize = 63;

/// The state behind one or more aggregates: `min(x)` and `max(x)` share an accumulator, as do
/// `sum(x)` and `avg(x)`.
#[derive(Clone, Debug, PartialEq)]
pub struct AccumulatorSpec {
    /// Which state the accumulator keeps, such as a count or a sum.
    pub kind: AccumulatorKind,
    /// The value that is taken from each row.
    pub value: Expr,
    /// A second value that is kept from the row with the least or greatest value: the `field` of
    /// `maxby(value).field`.
    pub payload: Option<Expr>,
    /// The condition that a row must meet to be aggregated.
    pub filter: Option<Expr>,
    /// Whether equal values count once.
    pub distinct: bool,
    /// Whether rows stay counted after they leave the window, as in `countever`.
    pub ever: bool,
}

impl AccumulatorSpec {
    /// The expressions that are evaluated on each row.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        [&self.value].into_iter().chain(&self.payload).chain(&self.filter)
    }

    /// Like [`Self::exprs`], for rewriting them.
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        [&mut self.value].into_iter().chain(&mut self.payload).chain(&mut self.filter)
    }
}

/// The state that an accumulator keeps about the values that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccumulatorKind {
    /// The number of values.
    Count,
    /// An exact sum of whole numbers.
    IntegerSum,
    /// A floating-point sum and a count.
    Sum,
    /// The count, mean and variance.
    Moments,
    /// The least and the greatest number.
    MinMax,
    /// The least value of any ordered type, with its row's [payload](AccumulatorSpec::payload).
    Min,
    /// The greatest value of any ordered type, with its row's [payload](AccumulatorSpec::payload).
    Max,
    /// The first and the last value.
    FirstLast,
    /// Every value, in order of arrival.
    Values,
    /// Every number, in order of size.
    Sorted,
}

/// The result that an aggregate computes from its accumulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AggregateFunction {
    /// `count`
    Count,
    /// `sum`
    Sum,
    /// `avg`
    Mean,
    /// `stddev`, the sample standard deviation.
    StdDev,
    /// `min`
    Min,
    /// `max`
    Max,
    /// `minby(…).field` or `maxby(…).field`: the field of the row with the least or greatest value.
    Payload,
    /// `first`
    First,
    /// `last`
    Last,
    /// `window`, the list of all values.
    Window,
    /// `median`
    Median,
    /// `avedev`, the mean absolute deviation.
    MeanDeviation,
}

/// The order in which rows leave a group, which decides how cheaply accumulators can remove them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RemovalOrder {
    /// Rows never leave.
    #[default]
    Never,
    /// Rows leave in order of arrival.
    OldestFirst,
    /// Any row that has entered may leave next.
    AnyOrder,
    /// Any row may leave, and it is identified by its values. An outer join needs this, since it
    /// may retract a row that it never inserted.
    ByValue,
}
