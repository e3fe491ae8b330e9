//! A generalized additive model of the log-odds: one piecewise linear effect for each numeric
//! input, and one effect for each value of a categorical input.
//!
//! Each effect has a part shared by all states (sets of steps taken) and a part for one state. The
//! weights are in one table (feature hashing), so any number of categories takes the same memory.
//! Each weight has a Gaussian posterior, so a rare category learns fast and a common one
//! stabilises.

use serde::{Deserialize, Serialize};

use super::logistic::sigmoid;
use super::scaler::MAX_SCORE;
use crate::encoding::mix;

/// The table of weights has `1 << TABLE_BITS` entries.
const TABLE_BITS: u32 = 14;

/// The variance of each weight before any learning.
const PRIOR_VARIANCE: f32 = 0.02;

/// The fraction by which a weight's variance moves back towards [`PRIOR_VARIANCE`] at each update.
/// This lets the model keep adapting when the data changes.
const DRIFT: f32 = 0.0002;

/// The number of knots (breakpoints) of an input's piecewise linear effect per standard deviation.
const KNOT_DENSITY: f32 = 1.5;

/// A feature: the index of its weight in the table, and its value.
pub(super) type Feature = (u16, f32);

/// The current belief about one weight, as a Gaussian distribution.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Posterior {
    mean: f32,
    variance: f32,
}

/// The additive model's table of weights. It stays empty until the first example is learned.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Additive(Vec<Posterior>);

/// The table indexes of two weights for an input's `category`: the weight that all states share,
/// and the weight for `state` alone.
fn indexes(state: u64, input: u16, category: u32) -> [u16; 2] {
    let shared = mix(input.into(), category.into());
    [shared, mix(shared, state)].map(|hash| (hash >> (64 - TABLE_BITS)) as u16)
}

impl Additive {
    /// Appends the features of a categorical input to `hashed`.
    pub(super) fn category(state: u64, input: u16, category: u32, hashed: &mut Vec<Feature>) {
        hashed.extend(indexes(state, input, category).map(|index| (index, 1.0)));
    }

    /// Adds the features of a numeric input whose z-score is `score`: a linear term, and the two
    /// nearest points (knots) of its piecewise linear effect, each weighted by its nearness.
    pub(super) fn number(state: u64, input: u16, score: f32, hashed: &mut Vec<Feature>) {
        let position = (score + MAX_SCORE) * KNOT_DENSITY;
        let (knot, fraction) = (position as u16, position - f32::from(position as u16));
        for slope in indexes(state, input, 0) {
            let after = |steps: u16| (slope + steps) % (1 << TABLE_BITS);
            let [low, high] = [(after(knot + 1), 1.0 - fraction), (after(knot + 2), fraction)];
            hashed.extend([(slope, score * 0.5), low, high]);
        }
    }

    /// The total effect of these features on the log-odds.
    pub(super) fn sum(&self, hashed: &[Feature]) -> f32 {
        if self.0.is_empty() {
            return 0.0;
        }
        hashed.iter().map(|&(index, value)| self.0[usize::from(index)].mean * value).sum()
    }

    /// Updates the features' weights from one example. `log_odds` is what was predicted, `outcome`
    /// is 1 if the attempt fired and 0 if not, and `weight` is how much the example counts.
    pub(super) fn learn(&mut self, hashed: &[Feature], log_odds: f32, outcome: f32, weight: f32) {
        self.0.resize(1 << TABLE_BITS, Posterior { mean: 0.0, variance: PRIOR_VARIANCE });
        let variance =
            |&(index, value): &Feature| self.0[usize::from(index)].variance * value * value;
        let probability = sigmoid(log_odds);
        let information = weight * probability * (1.0 - probability);
        let damping = (1.0 + information * hashed.iter().map(variance).sum::<f32>()).recip();
        let (step, shrink) = (weight * (outcome - probability) * damping, information * damping);
        let drift = weight * DRIFT;
        for &(index, value) in hashed {
            let posterior = &mut self.0[usize::from(index)];
            let gain = posterior.variance * value;
            posterior.mean += gain * step;
            posterior.variance +=
                drift * (PRIOR_VARIANCE - posterior.variance) - gain * gain * shrink;
        }
    }

    /// Whether a deserialized table has a valid size.
    pub(super) fn is_valid(&self) -> bool {
        [0, 1 << TABLE_BITS].contains(&self.0.len())
    }
}
