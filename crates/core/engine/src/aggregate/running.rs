//! Running totals for the specialised sliding window: a value is added as it enters, and subtracted
//! as it leaves.
//!
//! Subtraction leaves rounding errors behind, so each total tracks a bound on them, its `noise`.
//! When the errors could start to show, the total is recomputed from the window. That happens after
//! a value that dwarfed the rest has left, and otherwise once in hundreds of thousands of updates.

use portent_event::{Type, Value};
use portent_plan::{AccumulatorKind, AggregateFunction, wrap_to_type};
use serde::{Deserialize, Serialize};

use super::summary::{MinMax, Sum, Summary};
use super::values::SortedNumbers;
use super::wrong_accumulator;

/// A sum is recomputed once its `noise` exceeds its `magnitude` times this factor. The accumulated
/// rounding error is at most 2⁻⁵³ of the noise, and so stays negligible.
const SUM_HEADROOM: f64 = (1 << 24) as f64;
/// A variance is recomputed once its `noise` exceeds this factor times the sum of squared distances
/// from the mean.
const SQUARES_HEADROOM: f64 = (1 << 19) as f64;

/// One accumulator of a sliding window, updated in place as values enter and leave.
#[derive(Serialize, Deserialize)]
pub(crate) enum RunningTotal {
    Count(i64),
    Sum {
        /// The sum of the finite values.
        sum: Sum,
        /// The sum of the finite values' absolute values.
        magnitude: f64,
        noise: f64,
        /// How many values are +∞ and how many −∞. NaN counts as both.
        infinite: [i32; 2],
    },
    /// For a standard deviation: the sums of the finite values' distances from `centre`, and of the
    /// squares of those distances.
    Moments {
        count: f64,
        centre: f64,
        sum: f64,
        squares: f64,
        noise: f64,
        infinite: i32,
    },
    /// The minimum and maximum, with the window's rows split into an older and a newer part (the
    /// two-stacks technique). Each older row stores the extremes of the older rows after it, which
    /// replace `older` when that row leaves.
    MinMax {
        older: MinMax,
        newer: MinMax,
    },
    /// All the values, sorted, for a median or a mean deviation.
    Sorted(SortedNumbers),
}

impl RunningTotal {
    pub(crate) fn new(kind: AccumulatorKind) -> Self {
        match kind {
            AccumulatorKind::Sum | AccumulatorKind::IntegerSum => {
                Self::Sum { sum: Sum::default(), magnitude: 0.0, noise: 0.0, infinite: [0; 2] }
            }
            AccumulatorKind::Moments => Self::Moments {
                count: 0.0,
                centre: 0.0,
                sum: 0.0,
                squares: 0.0,
                noise: 0.0,
                infinite: 0,
            },
            AccumulatorKind::MinMax => {
                Self::MinMax { older: MinMax::default(), newer: MinMax::default() }
            }
            AccumulatorKind::Sorted => Self::Sorted(SortedNumbers::default()),
            _ => Self::Count(0),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Sorted(numbers) = self { numbers.bytes() } else { 0 }
    }

    /// Adds a value. Returns false if the total must now be recomputed.
    #[inline(always)]
    pub(crate) fn add(&mut self, value: f64) -> bool {
        self.update(value, 1, &[])
    }

    /// Removes a value. Returns false if the total must now be recomputed. Only [`Self::MinMax`]
    /// reads `rest`, which must start with the remaining older rows' [extremes](MinMax::to_words).
    #[inline(always)]
    pub(crate) fn remove(&mut self, value: f64, rest: &[u64]) -> bool {
        self.update(value, -1, rest)
    }

    /// Adds a value if `direction` is 1, or removes it if -1. Returns false if the total must now
    /// be recomputed.
    #[inline(always)]
    fn update(&mut self, value: f64, direction: i32, rest: &[u64]) -> bool {
        let sign = f64::from(direction);
        match self {
            Self::Count(count) => *count += i64::from(direction),
            Self::MinMax { newer, .. } if direction > 0 => *newer = newer.merge(&value.into()),
            Self::MinMax { older, .. } => *older = MinMax::from_words([rest[0], rest[1]]),
            Self::Sorted(numbers) if direction > 0 => numbers.add(value),
            Self::Sorted(numbers) => numbers.remove(value),
            Self::Sum { sum, magnitude, noise, .. } if value.is_finite() => {
                *sum = sum.merge(&Sum::weighted(value, sign));
                *magnitude += sign * value.abs();
                *noise += *magnitude;
                return magnitude.is_finite() && *noise <= *magnitude * SUM_HEADROOM;
            }
            Self::Sum { infinite, .. } => {
                infinite[0] += direction * i32::from(value != f64::NEG_INFINITY);
                infinite[1] += direction * i32::from(value != f64::INFINITY);
            }
            Self::Moments { count, centre, sum, squares, noise, .. } if value.is_finite() => {
                if *count == 0.0 {
                    (*centre, *sum, *squares, *noise) = (value, 0.0, 0.0, 0.0);
                }
                let distance = value - *centre;
                *count += sign;
                *sum += sign * distance;
                *squares += sign * distance * distance;
                *noise += *squares;
                return *count == 0.0
                    || *noise * *count <= (*squares * *count - *sum * *sum) * SQUARES_HEADROOM;
            }
            Self::Moments { infinite, .. } => *infinite += direction,
        }
        true
    }

    /// Recomputes the total from all the values in the window. That also involves rounding, so
    /// `noise` is reset to a small value and not to zero.
    pub(crate) fn recompute(&mut self, values: impl Iterator<Item = f64> + Clone) {
        let values = values.filter(|value| value.is_finite());
        let total = values.clone().fold(Sum::default(), |sum, value| sum.merge(&value.into()));
        match self {
            Self::Sum { sum, magnitude, noise, .. } => {
                (*sum, *magnitude) = (total, values.map(f64::abs).sum());
                *noise = *magnitude;
            }
            Self::Moments { centre, sum, squares, noise, .. } => {
                *centre = total.mean().unwrap_or(0.0);
                let distances = values.map(|value| value - *centre);
                (*sum, *squares) =
                    distances.fold((0.0, 0.0), |(sum, squares), d| (sum + d, squares + d * d));
                *noise = *squares;
            }
            Self::Count(_) | Self::MinMax { .. } | Self::Sorted(_) => {}
        }
    }

    /// An aggregate's result as a double. `None` if there are too few values.
    #[inline(always)]
    pub(crate) fn number(&self, function: AggregateFunction) -> Option<f64> {
        use AggregateFunction as F;
        match (self, function) {
            (Self::Count(count), F::Count) => Some(*count as f64),
            (Self::Sum { sum, infinite: [0, 0], .. }, F::Mean) => sum.mean(),
            (Self::Sum { sum, infinite, .. }, F::Sum | F::Mean) => match infinite {
                [0, 0] => sum.sum(),
                [_, 0] => Some(f64::INFINITY),
                [0, _] => Some(f64::NEG_INFINITY),
                _ => Some(f64::NAN),
            },
            (&Self::Moments { count, sum, squares, infinite: 0, .. }, F::StdDev) => (count > 1.0)
                .then(|| ((squares * count - sum * sum) / (count * (count - 1.0))).abs().sqrt()),
            (&Self::Moments { count, infinite, .. }, F::StdDev) => {
                (count + f64::from(infinite) > 1.0).then_some(f64::NAN)
            }
            (Self::MinMax { older, newer }, F::Min) => older.merge(newer).min(),
            (Self::MinMax { older, newer }, F::Max) => older.merge(newer).max(),
            (Self::Sorted(numbers), _) => numbers.number(function),
            _ => wrong_accumulator(function),
        }
    }

    /// Returns true only if the variance is certainly below `limit`. Cheaper than computing it.
    #[inline(always)]
    pub(crate) fn varies_less_than(&self, limit: f64) -> bool {
        let Self::Moments { count, sum, squares, infinite: 0, .. } = *self else { return false };
        (squares * count - sum * sum).abs() < limit * (count * (count - 1.0))
    }

    /// An aggregate's result as a value of type `ty`.
    pub(crate) fn value(&self, function: AggregateFunction, ty: &Type) -> Value {
        match (self, ty) {
            (Self::Count(count), _) if function == AggregateFunction::Count => (*count).into(),
            (_, Type::Double) => self.number(function).into(),
            _ => self.number(function).map(|whole| wrap_to_type(whole as i64, ty)).into(),
        }
    }
}
