//! A sum of one effect for each input: a number's is a broken line, and a word's is its own.
//!
//! Each effect has a part for all states and a part for one. The weights share one hashed table, so
//! any number of words takes the same memory. Each weight is a Gaussian belief: a rare word learns
//! fast and a common one settles.

use serde::{Deserialize, Serialize};

use super::scale::MAX_SCORE;
use super::sigmoid;

const TABLE_BITS: u32 = 14;

const PRIOR_VARIANCE: f32 = 0.02;

/// How much of the way back to that variance a weight goes each time it is used.
const DRIFT: f32 = 0.0002;

/// Knots of a broken line in one standard deviation.
const KNOTS: f32 = 1.5;

/// A place in the table, and how much of its weight counts.
pub(super) type Cell = (u16, f32);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Belief {
    mean: f32,
    variance: f32,
}

/// The table is empty until there is something to learn.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Additive(Vec<Belief>);

/// Stirs two numbers into one. Saved models depend on it.
pub(crate) fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a ^ 0x9e37_79b9_7f4a_7c15) * u128::from(b ^ 0xd1b5_4a32_d192_ed03);
    (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x2545_f491_4f6c_dd1d)
}

/// The place of an input's part for all states, and for this one.
fn places(state: u64, input: u16, word: u32) -> [u16; 2] {
    let shared = mix(input.into(), word.into());
    [shared, mix(shared, state)].map(|hash| (hash >> (64 - TABLE_BITS)) as u16)
}

impl Additive {
    pub(super) fn word(state: u64, input: u16, word: u32, cells: &mut Vec<Cell>) {
        cells.extend(places(state, input, word).map(|place| (place, 1.0)));
    }

    /// A slope, and the two knots on either side of the score.
    pub(super) fn number(state: u64, input: u16, score: f32, cells: &mut Vec<Cell>) {
        let position = (score + MAX_SCORE) * KNOTS;
        let (knot, share) = (position as u16, position - f32::from(position as u16));
        for slope in places(state, input, 0) {
            let after = |steps: u16| (slope + steps) % (1 << TABLE_BITS);
            cells.extend([
                (slope, score * 0.5),
                (after(knot + 1), 1.0 - share),
                (after(knot + 2), share),
            ]);
        }
    }

    pub(super) fn sum(&self, cells: &[Cell]) -> f32 {
        if self.0.is_empty() {
            return 0.0;
        }
        cells.iter().map(|&(place, value)| self.0[usize::from(place)].mean * value).sum()
    }

    pub(super) fn learn(&mut self, cells: &[Cell], log_odds: f32, label: f32, weight: f32) {
        self.0.resize(1 << TABLE_BITS, Belief { mean: 0.0, variance: PRIOR_VARIANCE });
        let doubt = |&(place, value): &Cell| self.0[usize::from(place)].variance * value * value;
        let probability = sigmoid(log_odds);
        let information = weight * probability * (1.0 - probability);
        let damping = (1.0 + information * cells.iter().map(doubt).sum::<f32>()).recip();
        let (step, shrink) = (weight * (label - probability) * damping, information * damping);
        let drift = weight * DRIFT;
        for &(place, value) in cells {
            let belief = &mut self.0[usize::from(place)];
            let gain = belief.variance * value;
            belief.mean += gain * step;
            belief.variance += drift * (PRIOR_VARIANCE - belief.variance) - gain * gain * shrink;
        }
    }

    pub(super) fn is_sound(&self) -> bool {
        [0, 1 << TABLE_BITS].contains(&self.0.len())
    }
}
