//! How long recent attempts took to fire after reaching one set of steps.

use std::collections::VecDeque;

use portent_event::Period;
use serde::{Deserialize, Serialize};

const MAX_WAITS: usize = 200;

/// The fewest waits that give quantiles. Fewer cannot give an 80% prediction interval.
const MIN_WAITS: usize = 9;

/// The latest [`MAX_WAITS`] waits. A wait is the time from reaching a set of steps to firing.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Waits {
    /// The waits, oldest first.
    latest: VecDeque<Period>,
    /// The same waits, shortest first.
    sorted: Vec<Period>,
}

impl Waits {
    pub(crate) fn add(&mut self, wait: Period) {
        if self.latest.len() == MAX_WAITS
            && let Some(oldest) = self.latest.pop_front()
        {
            self.sorted.remove(self.sorted.partition_point(|shorter| *shorter < oldest));
        }
        self.latest.push_back(wait);
        self.sorted.insert(self.sorted.partition_point(|shorter| *shorter < wait), wait);
    }

    /// The 10%, 50% and 90% quantiles, once there are enough waits.
    pub(crate) fn deciles(&self) -> Option<[Period; 3]> {
        let count = self.sorted.len();
        // The next wait is equally likely to fall in any of the `count + 1` gaps around the sorted
        // waits, so about 10% of waits will fall in the first `rank` gaps.
        let rank = (count >= MIN_WAITS).then_some((count + 1) / 10)?;
        Some([rank - 1, count / 2, count - rank].map(|at| self.sorted[at]))
    }

    /// The `q` quantile of the waits up to `longest`. `None` for fewer than [`MIN_WAITS`] of them.
    pub(crate) fn quantile(&self, q: f64, longest: Period) -> Option<Period> {
        let count = self.sorted.partition_point(|wait| *wait <= longest);
        let rank = (q * (count + 1) as f64).round() as usize;
        (count >= MIN_WAITS).then(|| self.sorted[rank.clamp(1, count) - 1])
    }

    /// Whether the two lists agree and are within [`MAX_WAITS`], as a loaded model's may not.
    pub(crate) fn is_valid(&self) -> bool {
        let mut latest = Vec::from(self.latest.clone());
        latest.sort_unstable();
        latest.len() <= MAX_WAITS && latest == self.sorted
    }
}
