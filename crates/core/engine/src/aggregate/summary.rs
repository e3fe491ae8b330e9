//! Mergeable summaries of sequences of values. A window's summary is merged from those of the
//! values in it, so a value that has left leaves no rounding error behind.

use portent_event::Value;
use serde::{Deserialize, Serialize};

use crate::collections::row_bytes;

/// A summary of a sequence of values, such as their sum. Merging must be associative, and the
/// default summarises no values.
pub(crate) trait Summary: Clone + Default {
    /// The summary of this sequence followed by a later one.
    fn merge(&self, later: &Self) -> Self;

    /// The summary's approximate size in memory.
    fn bytes(&self) -> usize {
        size_of::<Self>()
    }
}

/// A sum that wraps on overflow. `None` if there are no values.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct IntegerSum(pub(super) Option<i64>);

impl Summary for IntegerSum {
    fn merge(&self, later: &Self) -> Self {
        Self(self.0.map(|sum| sum.wrapping_add(later.0.unwrap_or(0))).or(later.0))
    }
}

/// A sum that also keeps its rounding error, and so has twice the precision of a double.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Sum {
    count: f64,
    /// The sum as ordinary floating-point addition gives it.
    rounded: f64,
    /// The accumulated rounding error: the amount to add to `rounded` for the precise sum.
    error: f64,
}

impl From<f64> for Sum {
    fn from(number: f64) -> Self {
        Self { count: 1.0, rounded: number, error: 0.0 }
    }
}

impl Summary for Sum {
    /// Adds two sums, and recovers the addition's exact rounding error (Knuth's two-sum).
    #[inline]
    fn merge(&self, later: &Self) -> Self {
        let (a, b) = (self.rounded, later.rounded);
        let rounded = a + b;
        let b_taken = rounded - a;
        let lost = (a - (rounded - b_taken)) + (b - b_taken);
        Self { count: self.count + later.count, rounded, error: self.error + later.error + lost }
    }
}

impl Sum {
    /// A number counted `weight` times. Merging with a weight of −1 subtracts the number.
    #[inline]
    pub(crate) fn weighted(number: f64, weight: f64) -> Self {
        Self { count: weight, rounded: number * weight, error: 0.0 }
    }

    /// Whether `error` must be added to `rounded`. False for an infinite sum, whose `error` is NaN.
    #[inline]
    fn has_rounding_error(&self) -> bool {
        self.error != 0.0 && self.rounded.is_finite()
    }

    #[inline]
    pub(crate) fn sum(&self) -> Option<f64> {
        (self.count > 0.0).then(|| {
            if self.has_rounding_error() { self.rounded + self.error } else { self.rounded }
        })
    }

    /// The mean, or `None` if there are no values. The mean of equal values is exactly that value,
    /// so `x < avg(x)` is false on a flat signal.
    #[inline]
    pub(crate) fn mean(&self) -> Option<f64> {
        let mean = (self.count > 0.0).then(|| self.rounded / self.count)?;
        if !self.has_rounding_error() {
            return Some(mean);
        }
        Some(mean + (mean.mul_add(-self.count, self.rounded) + self.error) / self.count)
    }
}

/// The count, mean and spread of some numbers, from which their standard deviation follows.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Moments {
    count: f64,
    mean: f64,
    /// The sum of squared distances from the mean.
    squares: f64,
}

impl From<f64> for Moments {
    fn from(number: f64) -> Self {
        // Set `squares` to NaN for a non-finite number. Otherwise the standard deviation would be
        // either NaN or infinity, depending on the number's position in the window.
        Self { count: 1.0, mean: number, squares: if number.is_finite() { 0.0 } else { f64::NAN } }
    }
}

impl Summary for Moments {
    /// Combines two means and spreads without losing precision (Chan, Golub and LeVeque's method).
    #[inline]
    fn merge(&self, later: &Self) -> Self {
        if self.count == 0.0 || later.count == 0.0 {
            return if self.count == 0.0 { *later } else { *self };
        }
        let count = self.count + later.count;
        let gap = later.mean - self.mean;
        let shift = gap * (later.count / count);
        Self {
            count,
            mean: self.mean + shift,
            squares: self.squares + later.squares + gap * shift * self.count,
        }
    }
}

impl Moments {
    #[inline]
    pub(super) fn std_dev(&self) -> Option<f64> {
        (self.count > 1.0).then(|| (self.squares / (self.count - 1.0)).sqrt())
    }
}

/// The least and the greatest of some doubles. Each is encoded as an integer that sorts in the same
/// order as the double, with NaN last.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct MinMax {
    min: i64,
    max: i64,
}

/// Converts a double's bits to an integer that sorts in the same order as the double. Applying it
/// again converts back.
#[inline]
fn flip_if_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

impl From<f64> for MinMax {
    #[inline]
    fn from(number: f64) -> Self {
        let order =
            flip_if_negative(if number.is_nan() { f64::NAN } else { number }.to_bits() as i64);
        Self { min: order, max: order }
    }
}

impl Default for MinMax {
    fn default() -> Self {
        Self { min: i64::MAX, max: i64::MIN }
    }
}

impl Summary for MinMax {
    #[inline]
    fn merge(&self, later: &Self) -> Self {
        Self { min: self.min.min(later.min), max: self.max.max(later.max) }
    }
}

impl MinMax {
    /// The encoded minimum and maximum as two 64-bit words, which a window can store with a row.
    pub(crate) fn to_words(self) -> [u64; 2] {
        [self.min as u64, self.max as u64]
    }

    /// The inverse of [`Self::to_words`].
    pub(crate) fn from_words([min, max]: [u64; 2]) -> Self {
        Self { min: min as i64, max: max as i64 }
    }

    #[inline]
    pub(crate) fn min(&self) -> Option<f64> {
        (self.min <= self.max).then(|| f64::from_bits(flip_if_negative(self.min) as u64))
    }

    #[inline]
    pub(crate) fn max(&self) -> Option<f64> {
        (self.min <= self.max).then(|| f64::from_bits(flip_if_negative(self.max) as u64))
    }
}

/// The least or the greatest value, paired with what `minby` or `maxby` returns for its row. The
/// earliest wins a tie.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Extremum<const GREATEST: bool>(pub(super) Option<(Value, Value)>);

impl<const GREATEST: bool> Summary for Extremum<GREATEST> {
    fn merge(&self, later: &Self) -> Self {
        let beaten = match (&self.0, &later.0) {
            (Some((held, _)), Some((new, _))) if GREATEST => new > held,
            (Some((held, _)), Some((new, _))) => new < held,
            (held, _) => held.is_none(),
        };
        if beaten { later.clone() } else { self.clone() }
    }

    fn bytes(&self) -> usize {
        pair_bytes(&self.0)
    }
}

impl<const GREATEST: bool> Extremum<GREATEST> {
    pub(super) fn is_null(&self) -> bool {
        matches!(self.0, Some((Value::Null, _)))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct FirstLast(pub(super) Option<(Value, Value)>);

impl Summary for FirstLast {
    fn merge(&self, later: &Self) -> Self {
        let first = self.0.as_ref().or(later.0.as_ref());
        let last = later.0.as_ref().or(self.0.as_ref());
        Self(first.zip(last).map(|(first, last)| (first.0.clone(), last.1.clone())))
    }

    fn bytes(&self) -> usize {
        pair_bytes(&self.0)
    }
}

fn pair_bytes(pair: &Option<(Value, Value)>) -> usize {
    row_bytes(&<[Value; 2]>::from(pair.clone().unwrap_or_default()))
}
