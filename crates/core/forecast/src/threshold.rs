//! Finds the lowest threshold that has recently given a wanted precision.

use serde::{Deserialize, Serialize};

/// The number of candidate thresholds: one for each hundredth.
const STEPS: usize = 100;

/// A threshold's precision is judged by about this many of its latest predictions.
const MEMORY: f32 = 1_000.0;

/// For each threshold in hundredths: the attempts that it would have predicted, and how many fired.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ThresholdStats(Vec<(f32, f32)>);

impl ThresholdStats {
    /// Counts an attempt that any threshold above `floor`, and up to `peak`, would have predicted.
    pub(crate) fn add(&mut self, floor: f32, peak: f32, fired: bool) {
        self.0.resize(STEPS, (0.0, 0.0));
        let [first, last] = [floor, peak].map(|probability| (probability * STEPS as f32) as usize);
        for (predicted, hits) in self.0.iter_mut().take(last + 1).skip(first + 1) {
            *predicted += 1.0 - *predicted / MEMORY;
            *hits += f32::from(fired) - *hits / MEMORY;
        }
    }

    /// The lowest threshold whose predictions have reached `precision`. If none has, it is the
    /// lowest threshold from `precision` up that the counts do not rule out.
    pub(crate) fn lowest_reaching(&self, precision: f64) -> f64 {
        let share = |(predicted, hits): &(f32, f32), extra_hits: f32| {
            f64::from((hits + extra_hits) / (predicted + 2.0))
        };
        let found =
            self.0.iter().position(|counts| counts.0 > 0.0 && share(counts, 0.0) >= precision);
        let own = (precision * STEPS as f64).ceil() as usize;
        let not_ruled_out = || {
            (own..STEPS)
                .find(|step| self.0.get(*step).is_none_or(|counts| share(counts, 2.0) >= precision))
        };
        found.or_else(not_ruled_out).unwrap_or(STEPS - 1) as f64 / STEPS as f64
    }
}
