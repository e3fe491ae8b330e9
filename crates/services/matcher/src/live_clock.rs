//! A partition's time on the live clock. It reads only what is in the log, so a replay agrees.

use portent_event::Timestamp;
use portent_proto::event::v1::Stamp;

/// How long an event may be on its way without being late.
const GRACE_MS: i64 = 5_000;

/// Ingest ticks every second. A longer step means that it was down, and that is not silence.
const LONGEST_STEP_MS: i64 = 3_000;

/// Each step of a watermark costs a message to every partition that waits for it.
const WATERMARK_STEP_MS: i64 = 500;

#[derive(Default)]
pub(crate) struct LiveClock {
    pub(crate) arrival_ms: i64,
    pub(crate) latest_event_ms: Option<i64>,
    pub(crate) silence_ms: i64,
}

impl LiveClock {
    /// How much of the time until a batch's arrival was an outage.
    pub(crate) fn pause_until(&self, arrival_ms: i64) -> i64 {
        arrival_ms.saturating_sub(self.arrival_ms).saturating_sub(LONGEST_STEP_MS).max(0)
    }

    /// Moves on to a batch's arrival. Returns the time to which silence has run the clock on.
    pub(crate) fn tick(&mut self, arrival_ms: i64) -> Option<Timestamp> {
        let step_ms = arrival_ms.saturating_sub(self.arrival_ms).clamp(0, LONGEST_STEP_MS);
        self.arrival_ms = self.arrival_ms.max(arrival_ms);
        self.silence_ms += step_ms;
        let latest_ms = self.latest_event_ms.filter(|_| self.silence_ms > GRACE_MS)?;
        Some(Timestamp::from_millis(latest_ms.saturating_add(self.silence_ms - GRACE_MS)))
    }

    pub(crate) fn hear(&mut self, time: Timestamp) {
        self.latest_event_ms = self.latest_event_ms.max(Some(time.millis()));
        self.silence_ms = 0;
    }

    /// The time up to which this partition's events are taken to have arrived.
    pub(crate) fn watermark(&self) -> Stamp {
        let time_ms = self.arrival_ms.saturating_sub(GRACE_MS);
        Stamp { time_ms: time_ms - time_ms.rem_euclid(WATERMARK_STEP_MS), number: u64::MAX }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_runs_the_clock_on_and_an_outage_does_not() {
        let mut clock = LiveClock::default();
        assert_eq!(clock.tick(1_000_000), None);
        clock.hear(Timestamp::from_millis(40_000));
        let mut after =
            |seconds: i64| clock.tick(1_000_000 + 1_000 * seconds).map(Timestamp::millis);
        assert_eq!([2, 4, 5, 6, 8].map(&mut after), [None, None, None, Some(41_000), Some(43_000)]);
        assert_eq!(after(600), Some(46_000));
    }
}
