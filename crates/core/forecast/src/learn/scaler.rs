//! Standardises a numeric input by its moving mean and variance.

use serde::{Deserialize, Serialize};

/// The number of values that the mean and variance effectively remember.
const MEMORY: f64 = 5_000.0;

/// Z-scores are clipped to this size, so that an outlier has a bounded effect.
pub(super) const MAX_SCORE: f32 = 4.0;

/// The running statistics of one numeric input.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scaler {
    /// The number of values so far, capped at [`MEMORY`].
    count: f64,
    /// The mean and variance of the values themselves.
    plain: Moments,
    /// The mean and variance of the values' logarithms, as [`compress`] computes them.
    compressed: Moments,
}

/// An exponentially weighted mean and variance.
#[derive(Default, Serialize, Deserialize)]
struct Moments {
    mean: f64,
    variance: f64,
}

/// Approximates `log2(1 + |value|)`, with the sign of `value`. The result is exact where `1 +
/// |value|` is a power of two, and is interpolated with a parabola in between.
fn compress(value: f64) -> f64 {
    const BITS_OF_ONE: u64 = 1f64.to_bits();
    const MANTISSA_MASK: u64 = (1 << 52) - 1;
    let bits = (1.0 + value.abs()).to_bits();
    let fraction = f64::from_bits(bits & MANTISSA_MASK | BITS_OF_ONE) - 1.0;
    (((bits - BITS_OF_ONE) >> 52) as f64 + fraction * (4.0 - fraction) / 3.0).copysign(value)
}

impl Moments {
    /// Updates the mean and variance with `value`, which gets the weight `rate`.
    fn add(&mut self, value: f64, rate: f64) {
        let step = value - self.mean;
        self.mean += rate * step;
        self.variance = (1.0 - rate) * (self.variance + rate * step * step);
    }

    /// The value's z-score: its distance from the mean in standard deviations, clipped.
    fn score(&self, value: f64) -> f32 {
        if self.variance <= 0.0 {
            return 0.0;
        }
        (((value - self.mean) / self.variance.sqrt()) as f32).clamp(-MAX_SCORE, MAX_SCORE)
    }
}

/// Whether a value can be used in the statistics: it is not NaN, and its square cannot overflow.
fn is_usable(value: f64) -> bool {
    value.abs() < 1e100
}

impl Scaler {
    pub(super) fn add(&mut self, value: f64) {
        if is_usable(value) {
            self.count = (self.count + 1.0).min(MEMORY);
            let rate = self.count.recip();
            self.plain.add(value, rate);
            self.compressed.add(compress(value), rate);
        }
    }

    /// The z-scores of the value and of its logarithm. `None` if the value is unusable.
    pub(super) fn scores(&self, value: f64) -> Option<[f32; 2]> {
        is_usable(value).then(|| [self.plain.score(value), self.compressed.score(compress(value))])
    }
}
