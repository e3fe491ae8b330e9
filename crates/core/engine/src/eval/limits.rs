//! Aggregates compared with constants, which is what most of a `having` is made of.

use portent_epl::plan::{Arithmetic, Expr, Op, Reading};
use portent_event::Type;
use smallvec::SmallVec;

use super::field::doubles_that_are;
use crate::aggregate::Lanes;

/// One such comparison, or an `or` of them.
pub(crate) struct Limits(SmallVec<[Limit; 1]>);

struct Limit {
    aggregate: Aggregate,
    /// What is subtracted from it, as in `max(x) - min(x)`.
    less: Option<Aggregate>,
    least: f64,
    most: f64,
    /// Whether a standard deviation must reach a limit that can be squared.
    is_on_deviation: bool,
}

#[derive(Clone, Copy)]
struct Aggregate(usize, Reading);

impl Limits {
    pub(crate) fn new(expr: &Expr) -> Option<Self> {
        let parts = if expr.op == Op::Or { &expr.args } else { std::slice::from_ref(expr) };
        parts.iter().map(Limit::new).collect::<Option<_>>().map(Self)
    }

    /// Some that must hold for the condition to.
    pub(crate) fn within(expr: &Expr) -> Option<Self> {
        if expr.op == Op::And { expr.args.iter().find_map(Self::within) } else { Self::new(expr) }
    }

    #[inline(always)]
    pub(crate) fn hold(&self, lanes: Lanes) -> bool {
        for limit in &self.0 {
            if let (true, Lanes::Running(lanes)) = (limit.is_on_deviation, lanes)
                && lanes[limit.aggregate.0].deviates_less_than(limit.least)
            {
                continue;
            }
            if limit.measure(lanes).is_some_and(|it| (limit.least <= it) & (it <= limit.most)) {
                return true;
            }
        }
        false
    }
}

impl Limit {
    fn new(expr: &Expr) -> Option<Self> {
        let (Op::Compare(op), [measured, limit]) = (&expr.op, &*expr.args) else { return None };
        let (least, most) = doubles_that_are(*op, limit.as_const()?.as_double()?)?.into_inner();
        let (aggregate, less) = match (&measured.op, &*measured.args) {
            (Op::Arithmetic(Arithmetic::Subtract), [a, b]) if measured.ty == Type::Double => {
                (a, Some(Aggregate::new(b)?))
            }
            _ => (measured, None),
        };
        let aggregate = Aggregate::new(aggregate)?;
        let is_on_deviation =
            aggregate.1 == Reading::StdDev && less.is_none() && (1e-100..1e100).contains(&least);
        Some(Self { aggregate, less, least, most, is_on_deviation })
    }

    #[inline(always)]
    fn measure(&self, lanes: Lanes) -> Option<f64> {
        let Aggregate(lane, reading) = self.aggregate;
        let number = lanes.number(lane, reading)?;
        let Some(Aggregate(lane, reading)) = self.less else { return Some(number) };
        Some(number - lanes.number(lane, reading)?)
    }
}

impl Aggregate {
    /// Of the whole numbers, only a count is sure to be exact as a double.
    fn new(expr: &Expr) -> Option<Self> {
        match (&expr.op, &*expr.args) {
            (&Op::Aggregate { lane, reading }, []) => (expr.ty == Type::Double
                || reading == Reading::Count)
                .then_some(Self(lane, reading)),
            _ => None,
        }
    }
}
