//! Estimates the usual interval between the reports of an entity or a sensor. A *report* is an
//! event, or a burst of events.

use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};

/// Events that are closer together than this count as one report.
const BURST_MS: i64 = 1_000;

/// Tracks the usual interval between reports. It is the median of the last three intervals, so one
/// long gap does not affect it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Cadence {
    /// The time of the latest report.
    latest: Option<Timestamp>,
    /// The last three intervals, oldest first. Zero where not yet known.
    intervals_ms: [u32; 3],
}

impl Cadence {
    /// Records an event at `time`, and the interval since the previous report.
    #[inline]
    pub(super) fn note(&mut self, time: Timestamp) {
        match (time - *self.latest.get_or_insert(time)).millis() {
            0..BURST_MS => return,
            ..0 => {}
            interval_ms => {
                let [_, older, newer] = self.intervals_ms;
                self.intervals_ms = [older, newer, interval_ms.try_into().unwrap_or(u32::MAX)];
            }
        }
        self.latest = Some(time);
    }

    /// The usual interval. `None` until two intervals have been seen.
    pub(super) fn usual(&self) -> Option<Period> {
        let mut sorted = self.intervals_ms;
        sorted.sort_unstable();
        (sorted[1] > 0).then(|| Period::from_millis(sorted[1].into()))
    }

    /// Moves the latest report's time forward by `by`, which shortens the next interval by as much.
    pub(super) fn shift(&mut self, by: Period) {
        self.latest = self.latest.map(|latest| latest + by);
    }
}
