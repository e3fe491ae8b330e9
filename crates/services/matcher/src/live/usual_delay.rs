//! Estimates an entity's recurring delay, and ignores delays that happen only once.

use serde::{Deserialize, Serialize};

use super::wall_clock::MINUTE_MS;

/// Delays come in episodes, such as an upload or the draining of a queue. The usual delay is the
/// longest that two recent episodes have both reached, if they are at least half that delay apart.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct UsualDelay {
    usual: Peak,
    /// The peak of the current episode, dated by the episode's start.
    present: Peak,
    /// The highest peak of the recent episodes before it.
    earlier: Peak,
    /// The delay of the previous event that was recorded.
    previous_ms: i64,
}

/// The longest delay of an episode, and when it was seen.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Peak {
    delay_ms: i64,
    at: ArrivalPoint,
}

/// When an event arrived: the wall time, and the number of its entity's burst.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct ArrivalPoint {
    pub(super) time_ms: i64,
    pub(super) burst: u64,
}

impl ArrivalPoint {
    /// Whether a delay last seen at `earlier` is obsolete by now. Silence proves nothing, so enough
    /// bursts must also have arrived without it.
    fn outlives(self, earlier: Self, delay_ms: i64) -> bool {
        let (age_ms, bursts) = (self.time_ms - earlier.time_ms, self.burst - earlier.burst);
        age_ms > 2 * MINUTE_MS && (bursts >= 64 || bursts >= 8 && age_ms > 4 * delay_ms)
    }
}

impl Peak {
    /// Whether a new delay replaces this peak: it is nearly as high, or the peak is obsolete.
    fn yields_to(self, delay_ms: i64, now: ArrivalPoint) -> bool {
        4 * delay_ms >= 3 * self.delay_ms || now.outlives(self.at, self.delay_ms)
    }
}

impl UsualDelay {
    /// Records one event's delay. `pause_ms` is the silence before its burst.
    pub(super) fn note(&mut self, delay_ms: i64, pause_ms: i64, now: ArrivalPoint) {
        // The delays of a draining queue fall smoothly, so they are one episode however long it
        // lasts.
        let lasted_ms = now.time_ms - self.present.at.time_ms;
        let has_jumped = 4 * delay_ms > 5 * self.previous_ms || 2 * pause_ms >= delay_ms;
        let is_steady = delay_ms >= self.previous_ms && lasted_ms >= 2 * delay_ms;
        if is_steady || has_jumped && 2 * lasted_ms >= delay_ms {
            let ended = std::mem::replace(&mut self.present, Peak { delay_ms, at: now });
            if self.earlier.yields_to(ended.delay_ms, now)
                || now.outlives(self.earlier.at, ended.delay_ms)
            {
                self.earlier = ended;
            }
        }
        self.previous_ms = delay_ms;
        self.present.delay_ms = self.present.delay_ms.max(delay_ms);
        let recurring_ms = delay_ms.min(self.earlier.delay_ms);
        let is_apart = 2 * (now.time_ms - self.earlier.at.time_ms) >= recurring_ms;
        if is_apart
            && !now.outlives(self.earlier.at, recurring_ms)
            && self.usual.yields_to(recurring_ms, now)
        {
            self.usual = Peak { delay_ms: recurring_ms.max(self.millis(now)), at: now };
        }
    }

    /// The usual delay, or 0 if no delay recurs.
    #[inline]
    pub(super) fn millis(&self, now: ArrivalPoint) -> i64 {
        if now.outlives(self.usual.at, self.usual.delay_ms) { 0 } else { self.usual.delay_ms }
    }
}
