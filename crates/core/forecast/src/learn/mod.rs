//! Corrects a first guess at a probability by what else is known of the attempt.
//!
//! An additive model finds each input's effect, whatever its shape. A Kalman filter for each state
//! then weighs those effects, and the numbers themselves, against one another. Their answers are
//! mixed by how well each has lately done, so inputs that tell nothing do little harm.

mod additive;
mod kalman;
mod scale;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(crate) use self::additive::mix;
use self::additive::{Additive, Cell};
use self::kalman::Kalman;
use self::scale::Scale;

/// The filters of one rule hold this many numbers at most. Further states go without.
const MAX_FILTER_NUMBERS: usize = 100_000;

/// The first guess, the additive model and the filter.
const EXPERTS: usize = 3;

/// Makes an input's additive effect about as large a feature as a standard score is.
const EFFECT_SCALE: f32 = 2.0;

/// How many cases an expert's error is summed over, and how much each unit of it costs in trust.
const LOSS_MEMORY: f32 = 500.0;
const SHARPNESS: f32 = 0.3;

/// One thing that is known of an attempt.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Input {
    /// NaN if it is missing.
    Number(f64),
    /// A digest of something that has no order.
    Word(u32),
}

/// An attempt at one moment. A state always has the same inputs, by number and by kind.
pub(crate) struct Case<'a> {
    pub(crate) state: u64,
    /// The first guess, as log-odds.
    pub(crate) prior: f32,
    pub(crate) inputs: &'a [(u16, Input)],
}

/// What each expert said.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Opinions([f32; EXPERTS]);

/// A case as the experts read it. It is kept between cases for its memory's sake.
#[derive(Default)]
pub(crate) struct Encoded {
    state: u64,
    prior: f32,
    cells: Vec<Cell>,
    additive: f32,
    features: Vec<f32>,
    /// Where each input's features end.
    ends: Vec<(u16, usize)>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Learner {
    scales: Vec<Scale>,
    additive: Additive,
    filters: BTreeMap<u64, Kalman>,
    /// Each expert's recent squared error.
    losses: [f32; EXPERTS],
}

pub(crate) fn sigmoid(log_odds: f32) -> f32 {
    1.0 / (1.0 + (-log_odds).exp())
}

pub(crate) fn logit(probability: f32) -> f32 {
    let probability = probability.clamp(0.002, 0.998);
    (probability / (1.0 - probability)).ln()
}

impl Learner {
    pub(crate) fn encode(&self, case: &Case, out: &mut Encoded) {
        (out.state, out.prior, out.additive) = (case.state, case.prior, case.prior);
        out.cells.clear();
        out.ends.clear();
        out.features.clear();
        out.features.extend([1.0, case.prior, 0.0]);
        for &(number, input) in case.inputs {
            let first = out.cells.len();
            match input {
                Input::Word(word) => Additive::word(case.state, number, word, &mut out.cells),
                Input::Number(value) => {
                    let scale = self.scales.get(usize::from(number));
                    let scores = scale.and_then(|scale| scale.scores(value));
                    if let Some([_, compressed]) = scores {
                        Additive::number(case.state, number, compressed, &mut out.cells);
                    }
                    out.features.extend(scores.unwrap_or_default());
                }
            }
            let effect = self.additive.sum(&out.cells[first..]);
            out.additive += effect;
            out.features.push(effect * EFFECT_SCALE);
            out.ends.push((number, out.features.len()));
        }
        out.features[2] = out.additive - out.prior;
    }

    fn filter(&self, case: &Encoded) -> Option<&Kalman> {
        self.filters.get(&case.state).filter(|filter| filter.weights().len() == case.features.len())
    }

    pub(crate) fn predict(&self, case: &Encoded) -> (f32, Opinions) {
        let filtered = self.filter(case).map_or(case.additive, |filter| filter.sum(&case.features));
        let opinions = [case.prior, case.additive, filtered].map(sigmoid);
        let least = self.losses.into_iter().fold(f32::INFINITY, f32::min);
        let trust = self.losses.map(|loss| (SHARPNESS * (least - loss).max(-60.0)).exp());
        let mixed: f32 = opinions.iter().zip(trust).map(|(opinion, trust)| opinion * trust).sum();
        (mixed / trust.iter().sum::<f32>(), Opinions(opinions))
    }

    /// How much the first guess, and then each input, adds to the log-odds.
    pub(crate) fn effects<'a>(
        &'a self,
        case: &'a Encoded,
    ) -> impl Iterator<Item = (Option<u16>, f32)> {
        let weights = self.filter(case).map(Kalman::weights);
        let mut start = 3;
        let first = weights.map_or(case.prior, |weights| weights[0] + weights[1] * case.prior);
        let inputs = case.ends.iter().map(move |&(number, end)| {
            let own = std::mem::replace(&mut start, end)..end;
            let additive = case.features[end - 1] / EFFECT_SCALE;
            let Some(weights) = weights else { return (Some(number), additive) };
            let direct: f32 = own.map(|at| weights[at] * case.features[at]).sum();
            (Some(number), direct + weights[2] * additive)
        });
        std::iter::once((None, first)).chain(inputs)
    }

    /// Lets the numbers of a case move the scales that they are read by.
    pub(crate) fn observe(&mut self, inputs: &[(u16, Input)]) {
        for &(number, input) in inputs {
            if let Input::Number(value) = input {
                let number = usize::from(number);
                if self.scales.len() <= number {
                    self.scales.resize_with(number + 1, Scale::default);
                }
                self.scales[number].add(value);
            }
        }
    }

    /// `said` is what the experts made of the case at the time. A `weight` under 1 is for cases that
    /// overlap, and so tell less than their number suggests.
    pub(crate) fn learn(&mut self, case: &Encoded, said: Opinions, fired: bool, weight: f32) {
        let label = f32::from(fired);
        for (loss, opinion) in self.losses.iter_mut().zip(said.0) {
            *loss += weight * ((opinion - label).powi(2) - *loss / LOSS_MEMORY);
        }
        self.additive.learn(&case.cells, case.additive, label, weight);
        let width = case.features.len();
        if self.filter(case).is_none() {
            let used: usize = self.filters.values().map(|f| f.weights().len().pow(2)).sum();
            if used + width * width > MAX_FILTER_NUMBERS {
                return;
            }
            self.filters.insert(case.state, Kalman::new(width));
        }
        if let Some(filter) = self.filters.get_mut(&case.state) {
            filter.learn(&case.features, label, weight);
        }
    }

    /// Whether what was read from a file is safe to use.
    pub(crate) fn is_sound(&self) -> bool {
        self.additive.is_sound() && self.filters.values().all(Kalman::is_sound)
    }
}
