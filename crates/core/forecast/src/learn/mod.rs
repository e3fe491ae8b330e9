//! An online ensemble that adjusts an attempt's prior probability of firing according to its
//! inputs, such as its events' fields.
//!
//! An additive model learns each input's effect, which may be nonlinear. A Kalman filter for each
//! **state** (set of steps taken) then learns a weighted sum of those effects and of the numeric
//! inputs. The prior, the additive model and the filter are the three **experts**. Their
//! probabilities are averaged, with exponentially less weight for a higher recent loss, so
//! uninformative inputs do little harm.

mod additive;
mod kalman;
pub(crate) mod logistic;
mod scaler;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::additive::{Additive, Feature};
use self::kalman::Kalman;
use self::logistic::sigmoid;
use self::scaler::Scaler;

/// The most covariance entries in all of one rule's Kalman filters. Further states get no filter.
const MAX_COVARIANCE_ENTRIES: usize = 100_000;

/// The number of models whose probabilities are averaged: the prior, the additive model and the
/// Kalman filter.
const EXPERTS: usize = 3;

/// Multiplies an input's effect in the additive model, to make it about as large as a z-score.
const EFFECT_SCALE: f32 = 2.0;

/// The number of recent examples that an expert's loss effectively sums over.
const LOSS_MEMORY: f32 = 500.0;
/// How steeply an expert's weight in the average falls as its loss grows.
const EXPERT_LEARNING_RATE: f32 = 0.3;

/// One input variable of an attempt.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum ModelInput {
    /// A numeric value, or NaN if it is missing.
    Number(f64),
    /// The hash of a categorical value.
    Category(u32),
}

/// What the learner sees of an attempt at one moment. Examples with the same `state` always have
/// the same input ids, and each id is always a number or always a category.
pub(crate) struct Example<'a> {
    /// The steps that the attempt has taken, as a bit set.
    pub(crate) state: u64,
    /// The prior probability, as log-odds.
    pub(crate) prior: f32,
    /// Each input's id and value.
    pub(crate) inputs: &'a [(u16, ModelInput)],
}

/// The probability of firing that each of the three experts gave.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct ExpertOutputs([f32; EXPERTS]);

/// An [`Example`] converted to the features that the experts use. It is reused to avoid allocation.
#[derive(Default)]
pub(crate) struct Encoded {
    /// The steps that the attempt has taken, as a bit set.
    state: u64,
    /// The prior probability, as log-odds.
    prior: f32,
    /// The additive model's features.
    hashed: Vec<Feature>,
    /// The log-odds that the additive model predicts, including the prior.
    additive: f32,
    /// The Kalman filter's features.
    features: Vec<f32>,
    /// Each input's id, and the index in `features` where its features end.
    ends: Vec<(u16, usize)>,
}

/// The learned parameters of one rule's ensemble.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Learner {
    /// The running mean and variance of each numeric input, indexed by input id.
    scalers: Vec<Scaler>,
    additive: Additive,
    /// The Kalman filter of each state.
    filters: BTreeMap<u64, Kalman>,
    /// Each expert's recent squared error.
    losses: [f32; EXPERTS],
}

impl Learner {
    /// Converts `example` to features, and writes them to `out`.
    pub(crate) fn encode(&self, example: &Example, out: &mut Encoded) {
        let &Example { state, prior, inputs } = example;
        (out.state, out.prior, out.additive) = (state, prior, prior);
        out.hashed.clear();
        out.ends.clear();
        out.features.clear();
        out.features.extend([1.0, prior, 0.0]);
        for &(number, input) in inputs {
            let first = out.hashed.len();
            match input {
                ModelInput::Category(digest) => {
                    Additive::category(state, number, digest, &mut out.hashed)
                }
                ModelInput::Number(value) => {
                    let scaler = self.scalers.get(usize::from(number));
                    let scores = scaler.and_then(|scaler| scaler.scores(value));
                    if let Some([_, compressed]) = scores {
                        Additive::number(state, number, compressed, &mut out.hashed);
                    }
                    out.features.extend(scores.unwrap_or_default());
                }
            }
            let effect = self.additive.sum(&out.hashed[first..]);
            out.additive += effect;
            out.features.push(effect * EFFECT_SCALE);
            out.ends.push((number, out.features.len()));
        }
        out.features[2] = out.additive - out.prior;
    }

    /// The Kalman filter for the example's state, if there is one with the same number of features.
    fn filter(&self, example: &Encoded) -> Option<&Kalman> {
        let filter = self.filters.get(&example.state)?;
        (filter.weights().len() == example.features.len()).then_some(filter)
    }

    /// The probability that the attempt fires, and each expert's own probability.
    pub(crate) fn predict(&self, example: &Encoded) -> (f32, ExpertOutputs) {
        let filtered =
            self.filter(example).map_or(example.additive, |filter| filter.sum(&example.features));
        let experts = [example.prior, example.additive, filtered].map(sigmoid);
        let least = self.losses.into_iter().fold(f32::INFINITY, f32::min);
        let weights =
            self.losses.map(|loss| (EXPERT_LEARNING_RATE * (least - loss).max(-60.0)).exp());
        let mixed: f32 =
            experts.iter().zip(weights).map(|(prediction, weight)| prediction * weight).sum();
        (mixed / weights.iter().sum::<f32>(), ExpertOutputs(experts))
    }

    /// Splits the example's log-odds into contributions. The first is the prior's, paired with
    /// `None`. Each of the others is paired with its input's id.
    pub(crate) fn effects(&self, example: &Encoded) -> impl Iterator<Item = (Option<u16>, f32)> {
        let weights = self.filter(example).map(Kalman::weights);
        let mut start = 3;
        let first =
            weights.map_or(example.prior, |weights| weights[0] + weights[1] * example.prior);
        let inputs = example.ends.iter().map(move |&(number, end)| {
            let own = std::mem::replace(&mut start, end)..end;
            let additive = example.features[end - 1] / EFFECT_SCALE;
            let Some(weights) = weights else { return (Some(number), additive) };
            let direct: f32 = own.map(|at| weights[at] * example.features[at]).sum();
            (Some(number), direct + weights[2] * additive)
        });
        std::iter::once((None, first)).chain(inputs)
    }

    /// Updates the running mean and variance of each numeric input.
    pub(crate) fn update_scalers(&mut self, inputs: &[(u16, ModelInput)]) {
        for &(number, input) in inputs {
            if let ModelInput::Number(value) = input {
                let number = usize::from(number);
                if self.scalers.len() <= number {
                    self.scalers.resize_with(number + 1, Scaler::default);
                }
                self.scalers[number].add(value);
            }
        }
    }

    /// Trains on one example's outcome. `earlier` has the experts' probabilities at the time of the
    /// forecast. `weight` is under 1 for examples that overlap in time, and so are not independent.
    pub(crate) fn learn(
        &mut self,
        example: &Encoded,
        earlier: ExpertOutputs,
        fired: bool,
        weight: f32,
    ) {
        let outcome = f32::from(fired);
        for (loss, prediction) in self.losses.iter_mut().zip(earlier.0) {
            *loss += weight * ((prediction - outcome).powi(2) - *loss / LOSS_MEMORY);
        }
        self.additive.learn(&example.hashed, example.additive, outcome, weight);
        let width = example.features.len();
        if self.filter(example).is_none() {
            let used: usize = self.filters.values().map(|f| f.weights().len().pow(2)).sum();
            if used + width * width > MAX_COVARIANCE_ENTRIES {
                return;
            }
            self.filters.insert(example.state, Kalman::new(width));
        }
        if let Some(filter) = self.filters.get_mut(&example.state) {
            filter.learn(&example.features, outcome, weight);
        }
    }

    /// Whether a learner that was read from a file is safe to use.
    pub(crate) fn is_valid(&self) -> bool {
        self.additive.is_valid() && self.filters.values().all(Kalman::is_valid)
    }
}
