//! Aggregates compared with constants, which is what most of a `having` is made of.

use portent_event::Type;
use portent_plan::{AggregateFunction, Arithmetic, Expr, Op};
use smallvec::SmallVec;

use super::field::doubles_that_are;
use crate::aggregate::{Accumulators, RunningTotal};

/// One such comparison, or an `or` of them.
pub(crate) struct Thresholds(SmallVec<[Threshold; 1]>);

/// Thresholds of which one must hold for a condition to, and which are quicker to ask.
pub(crate) struct HavingPrecheck {
    /// Accumulators whose variance must reach a limit.
    variances: Box<[(usize, f64)]>,
    others: Thresholds,
}

struct Threshold {
    aggregate: Aggregate,
    /// What is subtracted from it, as in `max(x) - min(x)`.
    less: Option<Aggregate>,
    least: f64,
    most: f64,
}

#[derive(Clone, Copy)]
struct Aggregate(usize, AggregateFunction);

impl Thresholds {
    pub(crate) fn new(expr: &Expr) -> Option<Self> {
        let parts = if expr.op == Op::Or { &expr.args } else { std::slice::from_ref(expr) };
        parts.iter().map(Threshold::new).collect::<Option<_>>().map(Self)
    }

    #[inline(always)]
    pub(crate) fn hold(&self, accumulators: Accumulators) -> bool {
        for own in &self.0 {
            if own.measure(accumulators).is_some_and(|it| (own.least <= it) & (it <= own.most)) {
                return true;
            }
        }
        false
    }
}

impl HavingPrecheck {
    pub(crate) fn of(condition: &Expr) -> Option<Self> {
        if condition.op == Op::And {
            return condition.args.iter().find_map(Self::of);
        }
        let (mut others, mut variances) = (Thresholds::new(condition)?, Vec::new());
        others.0.retain(|own| own.on_variance().map(|limit| variances.push(limit)).is_none());
        Some(Self { variances: variances.into(), others })
    }

    #[inline(always)]
    pub(crate) fn may_hold(&self, accumulators: &[RunningTotal]) -> bool {
        for &(accumulator, limit) in &self.variances {
            if !accumulators[accumulator].varies_less_than(limit) {
                return true;
            }
        }
        self.others.hold(Accumulators::Running(accumulators))
    }
}

impl Threshold {
    fn new(expr: &Expr) -> Option<Self> {
        let (Op::Compare(op), [measured, limit]) = (&expr.op, &*expr.args) else { return None };
        let (least, most) = doubles_that_are(*op, limit.as_const()?.as_double()?)?.into_inner();
        let (aggregate, less) = match (&measured.op, &*measured.args) {
            (Op::Arithmetic(Arithmetic::Subtract), [a, b]) if measured.ty == Type::Double => {
                (a, Some(Aggregate::new(b)?))
            }
            _ => (measured, None),
        };
        Some(Self { aggregate: Aggregate::new(aggregate)?, less, least, most })
    }

    /// For a standard deviation that must reach a limit, its accumulator and a variance that falls short.
    fn on_variance(&self) -> Option<(usize, f64)> {
        const ROUNDING: f64 = 1.0 - 1e-9;
        let (Aggregate(accumulator, AggregateFunction::StdDev), None) = (self.aggregate, self.less)
        else {
            return None;
        };
        (1e-100..1e100)
            .contains(&self.least)
            .then_some((accumulator, self.least * self.least * ROUNDING))
    }

    #[inline(always)]
    fn measure(&self, accumulators: Accumulators) -> Option<f64> {
        let Aggregate(accumulator, function) = self.aggregate;
        let number = accumulators.number(accumulator, function)?;
        let Some(Aggregate(accumulator, function)) = self.less else { return Some(number) };
        Some(number - accumulators.number(accumulator, function)?)
    }
}

impl Aggregate {
    /// Of the whole numbers, only a count is sure to be exact as a double.
    fn new(expr: &Expr) -> Option<Self> {
        match (&expr.op, &*expr.args) {
            (&Op::Aggregate { accumulator, function }, []) => (expr.ty == Type::Double
                || function == AggregateFunction::Count)
                .then_some(Self(accumulator, function)),
            _ => None,
        }
    }
}
