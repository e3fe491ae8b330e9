//! Online logistic regression by an extended Kalman filter.
//!
//! The filter tracks the covariance of its weights, so it needs far fewer examples than gradient
//! descent. A little process noise is added with each example, which lets it follow drift.

use serde::{Deserialize, Serialize};

use super::logistic::sigmoid;

/// The variance of each weight before any learning.
const PRIOR_VARIANCE: f32 = 0.05;

/// The process noise: the fraction by which each weight's variance moves back towards
/// [`PRIOR_VARIANCE`] with each example.
const DRIFT: f32 = 0.0001;

/// A floor on p(1 − p), where p is the predicted probability, so that a confident wrong prediction
/// cannot move the weights too far.
const LEAST_INFORMATION: f32 = 0.01;

/// A logistic regression's weights, and their uncertainty.
#[derive(Serialize, Deserialize)]
pub(super) struct Kalman {
    weights: Vec<f32>,
    /// The weights' covariance matrix, in row-major order.
    covariance: Vec<f32>,
    /// A scratch buffer for the unscaled Kalman gain: the covariance matrix times the features.
    #[serde(skip)]
    gain: Vec<f32>,
}

impl Kalman {
    /// Creates a filter for `width` features. The first three features are the constant 1, the
    /// prior log-odds, and the additive model's correction to them. The initial weights predict the
    /// prior plus half of that correction.
    pub(super) fn new(width: usize) -> Self {
        let mut weights = vec![0.0; width];
        weights[1..3].copy_from_slice(&[1.0, 0.5]);
        let mut covariance = vec![0.0; width * width];
        covariance.iter_mut().step_by(width + 1).for_each(|variance| *variance = PRIOR_VARIANCE);
        Self { weights, covariance, gain: Vec::new() }
    }

    pub(super) fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// The log-odds for these features: their weighted sum.
    pub(super) fn sum(&self, features: &[f32]) -> f32 {
        dot(&self.weights, features)
    }

    /// Updates the weights from one example. `outcome` is 1 if the attempt fired and 0 if not, and
    /// `weight` is how much the example counts.
    pub(super) fn learn(&mut self, features: &[f32], outcome: f32, weight: f32) {
        let width = features.len();
        self.gain.clear();
        self.gain.resize(width, 0.0);
        for (row, feature) in self.covariance.chunks_exact(width).zip(features) {
            add_scaled(&mut self.gain, row, *feature);
        }
        let variance = dot(&self.gain, features);
        // Reset the covariance if rounding errors have made the variance negative or non-finite.
        if !(0.0..f32::INFINITY).contains(&variance) {
            return self.covariance = Self::new(width).covariance;
        }
        let probability = sigmoid(self.sum(features));
        let information = weight * (probability * (1.0 - probability)).max(LEAST_INFORMATION);
        let damping = (1.0 + information * variance).recip();
        add_scaled(&mut self.weights, &self.gain, weight * (outcome - probability) * damping);
        let drift = weight * DRIFT;
        for (at, row) in self.covariance.chunks_exact_mut(width).enumerate() {
            add_scaled(row, &self.gain, -self.gain[at] * information * damping);
            row[at] += drift * (PRIOR_VARIANCE - row[at]).max(0.0);
        }
    }

    /// Whether a deserialized covariance matrix has the right size for the weights.
    pub(super) fn is_valid(&self) -> bool {
        self.covariance.len() == self.weights.len().pow(2)
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Computes `target += source * factor`, element by element.
fn add_scaled(target: &mut [f32], source: &[f32], factor: f32) {
    target.iter_mut().zip(source).for_each(|(target, source)| *target += source * factor);
}
