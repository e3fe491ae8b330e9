use serde::Serialize;

use super::Expr;

/// Each row in a window has a bit for each lane that took it, and one for passing `where`.
pub const MAX_ACCUMULATORS: usize = 63;

/// The state behind one or more aggregates: `min(x)` and `max(x)` share a lane, as do `sum(x)` and
/// `avg(x)`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AccumulatorSpec {
    pub kind: AccumulatorKind,
    pub value: Expr,
    /// What `maxby(value).field` returns.
    pub payload: Option<Expr>,
    pub filter: Option<Expr>,
    pub distinct: bool,
    /// Whether rows stay counted after they leave the window.
    pub ever: bool,
}

impl AccumulatorSpec {
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        [&self.value].into_iter().chain(&self.payload).chain(&self.filter)
    }

    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        [&mut self.value].into_iter().chain(&mut self.payload).chain(&mut self.filter)
    }
}

/// What a lane keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum AccumulatorKind {
    Count,
    IntegerSum,
    Sum,
    Moments,
    /// The least and the greatest number.
    MinMax,
    /// The least of any ordered values, with its payload.
    Min,
    Max,
    /// The first and the last value.
    FirstLast,
    /// Every value, in order of arrival.
    Values,
    /// Every number, in order of size.
    Sorted,
}

/// What an aggregate reads from its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum AggregateFunction {
    Count,
    Sum,
    Mean,
    StdDev,
    Min,
    Max,
    Payload,
    First,
    Last,
    Window,
    Median,
    MeanDeviation,
}

/// How rows leave a group, which decides how cheaply its lanes can forget them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum RemovalOrder {
    #[default]
    Never,
    OldestFirst,
    AnyOrder,
    /// A row that leaves may never have entered, as in an outer join.
    ByValue,
}
