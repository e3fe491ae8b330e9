//! Tells a delay that recurs from one that has happened once.

use serde::{Deserialize, Serialize};

use super::clock::MINUTE_MS;

/// Delays come in episodes, such as an upload or the draining of a queue. The usual delay is the
/// longest that two recent episodes have both reached, at least half of it apart.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct UsualDelay {
    usual: Peak,
    /// That of the present episode, dated by its start.
    present: Peak,
    /// The highest of the recent ones before it.
    earlier: Peak,
    previous_ms: i64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Peak {
    delay_ms: i64,
    at: Arrival,
}

/// When something came, by the wall clock and by how often its entity had been heard.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Arrival {
    pub(super) time_ms: i64,
    pub(super) burst: u64,
}

impl Arrival {
    /// Whether a delay that has not recurred since `earlier` is a thing of the past. Silence does
    /// not show that, so the entity must have been heard meanwhile.
    fn outlives(self, earlier: Self, delay_ms: i64) -> bool {
        let (age_ms, bursts) = (self.time_ms - earlier.time_ms, self.burst - earlier.burst);
        age_ms > 2 * MINUTE_MS && (bursts >= 64 || bursts >= 8 && age_ms > 4 * delay_ms)
    }
}

impl Peak {
    fn yields_to(self, delay_ms: i64, now: Arrival) -> bool {
        4 * delay_ms >= 3 * self.delay_ms || now.outlives(self.at, self.delay_ms)
    }
}

impl UsualDelay {
    /// Takes in one event's delay. `pause_ms` is the silence before its burst.
    pub(super) fn note(&mut self, delay_ms: i64, pause_ms: i64, now: Arrival) {
        // The delays of a queue that drains fall smoothly, so that is one episode however long.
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

    /// 0 if no delay recurs.
    #[inline]
    pub(super) fn millis(&self, now: Arrival) -> i64 {
        if now.outlives(self.usual.at, self.usual.delay_ms) { 0 } else { self.usual.delay_ms }
    }
}
