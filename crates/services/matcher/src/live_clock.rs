//! A partition's time on the live clock. It reads only what is in the log, so a replay agrees.

use portent_event::Timestamp;
use portent_proto::DEFAULT_GRACE_MS;
use portent_proto::event::v1::{EventBatch, Stamp};
use portent_proto::state::v1 as state;

/// Each step of a watermark costs a message to every partition that waits for it.
const WATERMARK_STEP_MS: i64 = 500;

/// The end of the year 9999. Times are held to it, so that their sums cannot overflow.
const LAST_MS: i64 = 253_402_300_799_999;

#[derive(Clone, Copy, Default)]
pub(crate) struct LiveClock(pub(crate) state::LiveClock);

pub(crate) fn bounded(time_ms: i64) -> i64 {
    time_ms.clamp(0, LAST_MS)
}

impl LiveClock {
    /// Moves on to a batch's arrival. Returns how much of the step, at its end, was an outage.
    pub(crate) fn tick(&mut self, batch: &EventBatch) -> i64 {
        let step_ms = (bounded(batch.arrival_ms) - self.0.arrival_ms).max(0);
        let paused_ms = batch.paused_ms.clamp(0, step_ms);
        self.0.arrival_ms += step_ms;
        self.0.downtime_ms += paused_ms;
        self.0.grace_ms = batch.grace_ms.map(bounded);
        paused_ms
    }

    pub(crate) fn arrival_ms(&self) -> i64 {
        self.0.arrival_ms
    }

    pub(crate) fn downtime_ms(&self) -> i64 {
        self.0.downtime_ms
    }

    /// A clock that stands still while devices cannot be heard.
    pub(crate) fn uptime_ms(&self) -> i64 {
        self.0.arrival_ms - self.0.downtime_ms
    }

    /// How long an event may be on its way without being late.
    pub(crate) fn grace_ms(&self) -> i64 {
        self.0.grace_ms.unwrap_or(DEFAULT_GRACE_MS)
    }

    /// Where silence has run a clock on to, from an event that was heard at an uptime.
    pub(crate) fn run_on(&self, event_ms: i64, heard_ms: i64) -> i64 {
        event_ms + (self.uptime_ms() - heard_ms - self.grace_ms()).max(0)
    }

    pub(crate) fn hear(&mut self, time: Timestamp) {
        self.0.latest_event_ms = self.0.latest_event_ms.max(Some(time.millis()));
        self.0.heard_ms = self.uptime_ms();
    }

    /// The time of the foremost entity, by which forecasts expire.
    pub(crate) fn foremost(&self) -> Option<Timestamp> {
        Some(Timestamp::from_millis(self.run_on(self.0.latest_event_ms?, self.0.heard_ms)))
    }

    /// The time up to which this partition's events are taken to have arrived.
    pub(crate) fn watermark(&self) -> Stamp {
        let time_ms = self.0.arrival_ms - self.grace_ms();
        Stamp { time_ms: time_ms - time_ms.rem_euclid(WATERMARK_STEP_MS), number: u64::MAX }
    }
}
