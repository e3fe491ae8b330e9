//! Finds the lowest prediction threshold (a probability) that has recently reached a target
//! precision.

use serde::{Deserialize, Serialize};

/// The number of candidate thresholds: 0.00, 0.01 and so on, up to 0.99.
const CANDIDATES: usize = 100;

/// A threshold's precision is a moving average over about this many predictions.
const PRECISION_MEMORY: f32 = 1_000.0;

/// For each candidate threshold, indexed in hundredths: how many attempts it would have predicted,
/// and how many of those fired. Older attempts count for less.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ThresholdStats(Vec<(f32, f32)>);

impl ThresholdStats {
    /// Counts an attempt as predicted by each threshold above `floor` and up to `peak`.
    pub(crate) fn add(&mut self, floor: f32, peak: f32, fired: bool) {
        self.0.resize(CANDIDATES, (0.0, 0.0));
        let [first, last] =
            [floor, peak].map(|probability| (probability * CANDIDATES as f32) as usize);
        for (predicted, correct) in self.0.iter_mut().take(last + 1).skip(first + 1) {
            *predicted += 1.0 - *predicted / PRECISION_MEMORY;
            *correct += f32::from(fired) - *correct / PRECISION_MEMORY;
        }
    }

    /// The lowest threshold whose predictions would still reach the target `precision` if two more
    /// were wrong, as a margin for chance.
    ///
    /// If there is none, takes the lowest threshold that is at least `precision` and is not ruled
    /// out yet: two more correct predictions would bring it to the target. Failing that, 0.99.
    pub(crate) fn lowest_reaching(&self, precision: f64) -> f64 {
        let ratio = |(predicted, correct): &(f32, f32), extra_correct: f32| {
            f64::from((correct + extra_correct) / (predicted + 2.0))
        };
        let found =
            self.0.iter().position(|counts| counts.0 > 0.0 && ratio(counts, 0.0) >= precision);
        let own = (precision * CANDIDATES as f64).ceil() as usize;
        let not_ruled_out = || {
            (own..CANDIDATES)
                .find(|step| self.0.get(*step).is_none_or(|counts| ratio(counts, 2.0) >= precision))
        };
        found.or_else(not_ruled_out).unwrap_or(CANDIDATES - 1) as f64 / CANDIDATES as f64
    }
}
