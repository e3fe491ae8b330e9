//! Fast evaluation of *thresholds*: comparisons of an aggregate with a constant, which make up most
//! `having` clauses.

use portent_event::Type;
use portent_plan::{AggregateFunction, Arithmetic, Expr, Op};
use smallvec::SmallVec;

use super::field::doubles_satisfying;
use crate::aggregate::{Accumulators, RunningTotal};

/// One comparison of an aggregate with a constant, or an `or` of them.
pub(crate) struct Thresholds(SmallVec<[AggregateThreshold; 1]>);

/// A cheap test that rules out most rows before `having` is evaluated. `having` can hold only if at
/// least one of these thresholds does.
pub(crate) struct HavingPrecheck {
    /// The lower bounds on standard deviations, each as an accumulator's index and a minimum
    /// variance. Comparing variances avoids a square root.
    variances: Box<[(usize, f64)]>,
    /// The thresholds that are not in `variances`.
    others: Thresholds,
}

/// An aggregate, or the difference of two, with the inclusive range that it must be in.
struct AggregateThreshold {
    aggregate: Aggregate,
    /// An aggregate that is subtracted from the first, as in `max(x) - min(x)`.
    subtracted: Option<Aggregate>,
    least: f64,
    most: f64,
}

/// An accumulator's index, and the function that is read from it.
#[derive(Clone, Copy)]
struct Aggregate(usize, AggregateFunction);

impl Thresholds {
    /// `None` unless the expression compares an aggregate with a constant, or is an `or` of such
    /// comparisons.
    pub(crate) fn new(expr: &Expr) -> Option<Self> {
        let parts = if expr.op == Op::Or { &expr.args } else { std::slice::from_ref(expr) };
        parts.iter().map(AggregateThreshold::new).collect::<Option<_>>().map(Self)
    }

    /// Whether any of the comparisons holds.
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
    /// Builds the precheck for a `having` condition. `None` unless the condition, or an operand of
    /// its `and`, consists only of thresholds.
    pub(crate) fn of(condition: &Expr) -> Option<Self> {
        if condition.op == Op::And {
            return condition.args.iter().find_map(Self::of);
        }
        let mut others = Thresholds::new(condition)?;
        let mut variances = Vec::new();
        others.0.retain(|own| own.as_variance_bound().map(|limit| variances.push(limit)).is_none());
        Some(Self { variances: variances.into(), others })
    }

    /// Whether `having` may hold. False means that it is certain to fail.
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

impl AggregateThreshold {
    fn new(expr: &Expr) -> Option<Self> {
        let (Op::Compare(op), [measured, limit]) = (&expr.op, &*expr.args) else { return None };
        let (least, most) = doubles_satisfying(*op, limit.as_const()?.as_double()?)?.into_inner();
        let (aggregate, subtracted) = match (&measured.op, &*measured.args) {
            (Op::Arithmetic(Arithmetic::Subtract), [a, b]) if measured.ty == Type::Double => {
                (a, Some(Aggregate::new(b)?))
            }
            _ => (measured, None),
        };
        Some(Self { aggregate: Aggregate::new(aggregate)?, subtracted, least, most })
    }

    /// If this is a lower bound on a standard deviation, returns the accumulator's index and a
    /// variance just below the square of the bound.
    fn as_variance_bound(&self) -> Option<(usize, f64)> {
        /// The factor that lowers the variance slightly, so that rounding rules out no true match.
        const ROUNDING: f64 = 1.0 - 1e-9;
        let Aggregate(accumulator, function) = self.aggregate;
        let is_deviation = function == AggregateFunction::StdDev && self.subtracted.is_none();
        let variance = self.least * self.least * ROUNDING;
        (is_deviation && (1e-100..1e100).contains(&self.least)).then_some((accumulator, variance))
    }

    /// The value that is compared with the range. `None` for null.
    #[inline(always)]
    fn measure(&self, accumulators: Accumulators) -> Option<f64> {
        let Aggregate(accumulator, function) = self.aggregate;
        let number = accumulators.number(accumulator, function)?;
        let Some(Aggregate(accumulator, function)) = self.subtracted else { return Some(number) };
        Some(number - accumulators.number(accumulator, function)?)
    }
}

impl Aggregate {
    /// `None` unless the expression is an aggregate of type `double` or a count. Other integer
    /// aggregates may not be exact as doubles.
    fn new(expr: &Expr) -> Option<Self> {
        let Op::Aggregate { accumulator, function } = expr.op else { return None };
        let is_exact = expr.ty == Type::Double || function == AggregateFunction::Count;
        (is_exact && expr.args.is_empty()).then_some(Self(accumulator, function))
    }
}
