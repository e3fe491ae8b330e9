//! How long attempts in one state have waited before they fired.

use std::collections::VecDeque;

use portent_event::Period;
use serde::{Deserialize, Serialize};

const REMEMBERED: usize = 200;

/// With fewer than this, the shortest and the longest wait hold the next less than 80% of the time.
const ENOUGH: usize = 9;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Waits {
    latest: VecDeque<Period>,
    sorted: Vec<Period>,
}

impl Waits {
    pub(crate) fn add(&mut self, wait: Period) {
        if self.latest.len() == REMEMBERED
            && let Some(oldest) = self.latest.pop_front()
        {
            self.sorted.remove(self.sorted.partition_point(|shorter| *shorter < oldest));
        }
        self.latest.push_back(wait);
        self.sorted.insert(self.sorted.partition_point(|shorter| *shorter < wait), wait);
    }

    /// The range that leaves out the shortest and the longest tenth, once there are enough waits.
    pub(crate) fn middle_80_percent(&self) -> Option<(Period, Period)> {
        let count = self.sorted.len();
        // n waits cut the line into n + 1 gaps, and the next is as likely to fall in any of them.
        let rank = (count >= ENOUGH).then_some((count + 1) / 10)?;
        Some((self.sorted[rank - 1], self.sorted[count - rank]))
    }
}
