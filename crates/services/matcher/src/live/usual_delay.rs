//! Estimates an entity's recurring delay, and ignores delays that happen only once.
//!
//! Delays come in **surges**, such as an upload or the draining of a queue. A surge's **peak** is
//! its longest delay. A **burst** is a run of closely spaced arrivals.

use serde::{Deserialize, Serialize};

use super::wall_clock::MINUTE_MS;

/// An entity's usual delay: the longest delay that two recent surges have both reached, provided
/// that the surges are at least half that delay apart.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct UsualDelay {
    /// The estimate of the usual delay, with the arrival of the last event that confirmed it.
    estimate: Peak,
    /// The longest delay of the current surge, with the arrival that started the surge.
    current: Peak,
    /// The highest peak of the recent surges before the current one.
    earlier: Peak,
    /// The delay of the previous event that was recorded.
    previous_ms: i64,
}

/// The longest delay of a surge, and when it was seen.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Peak {
    delay_ms: i64,
    at: ArrivalPoint,
}

/// When an event arrived: by the wall clock, and as a count of its entity's bursts.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct ArrivalPoint {
    pub(super) time_ms: i64,
    pub(super) burst_number: u64,
}

impl ArrivalPoint {
    /// Whether, at this arrival, a delay that was last seen at `earlier` is obsolete. Elapsed time
    /// alone is not enough: several bursts must also have arrived without that delay.
    fn has_outlived(self, earlier: Self, delay_ms: i64) -> bool {
        let (age_ms, bursts) =
            (self.time_ms - earlier.time_ms, self.burst_number - earlier.burst_number);
        age_ms > 2 * MINUTE_MS && (bursts >= 64 || bursts >= 8 && age_ms > 4 * delay_ms)
    }
}

impl Peak {
    /// Whether a new delay should replace this peak: the delay is at least three quarters of the
    /// peak, or the peak is obsolete.
    fn is_replaced_by(self, delay_ms: i64, now: ArrivalPoint) -> bool {
        4 * delay_ms >= 3 * self.delay_ms || now.has_outlived(self.at, self.delay_ms)
    }
}

impl UsualDelay {
    /// Records one event's delay. `pause_ms` is how long nothing arrived before the event's burst.
    pub(super) fn note(&mut self, delay_ms: i64, pause_ms: i64, now: ArrivalPoint) {
        // Start a new surge when the delay jumps up or has long stayed level. The delays of a
        // draining queue fall smoothly, so they stay one surge however long the draining lasts.
        let lasted_ms = now.time_ms - self.current.at.time_ms;
        let has_jumped = 4 * delay_ms > 5 * self.previous_ms || 2 * pause_ms >= delay_ms;
        let is_steady = delay_ms >= self.previous_ms && lasted_ms >= 2 * delay_ms;
        if is_steady || has_jumped && 2 * lasted_ms >= delay_ms {
            let ended = std::mem::replace(&mut self.current, Peak { delay_ms, at: now });
            if self.earlier.is_replaced_by(ended.delay_ms, now)
                || now.has_outlived(self.earlier.at, ended.delay_ms)
            {
                self.earlier = ended;
            }
        }
        self.previous_ms = delay_ms;
        self.current.delay_ms = self.current.delay_ms.max(delay_ms);
        let recurring_ms = delay_ms.min(self.earlier.delay_ms);
        let is_apart = 2 * (now.time_ms - self.earlier.at.time_ms) >= recurring_ms;
        if is_apart
            && !now.has_outlived(self.earlier.at, recurring_ms)
            && self.estimate.is_replaced_by(recurring_ms, now)
        {
            self.estimate = Peak { delay_ms: recurring_ms.max(self.millis(now)), at: now };
        }
    }

    /// The usual delay, or 0 if no delay recurs.
    #[inline]
    pub(super) fn millis(&self, now: ArrivalPoint) -> i64 {
        if now.has_outlived(self.estimate.at, self.estimate.delay_ms) {
            0
        } else {
            self.estimate.delay_ms
        }
    }
}
