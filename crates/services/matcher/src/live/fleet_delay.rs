//! Combines the delays of a partition's entities into its watermark, and a wait for new entities.

use portent_event::Text;
use portent_proto::event::v1::Stamp;
use serde::{Deserialize, Serialize};

use super::arrivals::{ArrivalStats, EventTiming};
use super::wall_clock::{MINUTE_MS, SECOND_MS, WallClock, YEAR_MS};

/// The most that a new entity's timers wait on account of other entities' delays, and about the
/// most that it adds to the watermark's delay.
const NEW_ENTITY_WAIT_MS: i64 = 30 * SECOND_MS;

/// The watermark's longest delay: rules across entities do not wait for an entity that needs more.
/// It allows for uploads every 5 min.
pub(super) const WATERMARK_CAP_MS: i64 = 6 * MINUTE_MS;

/// The watermark moves in steps, since each costs a message to every partition that waits for it.
const WATERMARK_STEP_MS: i64 = 500;

/// The recent delays of all of a partition's entities.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct FleetDelay {
    /// The longest time that any entity's timers have learned to wait for its late events.
    waits: SlidingMax,
    /// The longest such wait plus the entity's clock error, which counts because rules across
    /// entities compare the times of different clocks.
    lags: SlidingMax,
    /// The newest event time of any entity, and the uptime since any event arrived.
    latest_ms: Option<i64>,
    silence_ms: i64,
}

/// A sliding maximum of delays, kept as a monotonic queue. Each expires after several times its
/// length.
#[derive(Clone, Default, Serialize, Deserialize)]
struct SlidingMax(Vec<DelaySample>);

#[derive(Clone, Serialize, Deserialize)]
struct DelaySample {
    delay_ms: i64,
    until_ms: i64,
    entity: Text,
}

impl SlidingMax {
    /// Adds an entity's delay, rounded up to a second. The longest delay stays first, and each
    /// expires later than the one before.
    #[inline]
    fn note(&mut self, delay_ms: i64, entity: &Text, now_ms: i64) {
        let delay_ms = delay_ms + (-delay_ms).rem_euclid(SECOND_MS);
        let life_ms = (4 * delay_ms).max(MINUTE_MS);
        let index = self.0.partition_point(|known| known.delay_ms >= delay_ms);
        if self.0[..index].last().is_none_or(|known| known.until_ms < now_ms + life_ms * 7 / 8) {
            self.0.retain(|known| known.delay_ms > delay_ms);
            let until_ms = now_ms + life_ms;
            self.0.push(DelaySample { delay_ms, until_ms, entity: entity.clone() });
        }
    }

    fn expire(&mut self, now_ms: i64) {
        self.0.retain(|known| known.until_ms > now_ms);
    }

    /// The longest delay that has not expired, or 0.
    #[inline]
    fn millis(&self) -> i64 {
        self.0.first().map_or(0, |longest| longest.delay_ms)
    }
}

impl FleetDelay {
    /// Expires old delays, and counts `uptime_step_ms` more of silence.
    pub(super) fn tick(&mut self, uptime_step_ms: i64, wall: &WallClock) {
        self.waits.expire(wall.now_ms);
        self.lags.expire(wall.now_ms);
        self.silence_ms += uptime_step_ms;
    }

    /// Takes in the timing of one event, and its entity's updated statistics.
    #[inline]
    pub(super) fn observe(
        &mut self,
        entity: &Text,
        own: &ArrivalStats,
        timing: EventTiming,
        wall: &WallClock,
    ) {
        if timing.delay_ms < YEAR_MS {
            self.latest_ms = self.latest_ms.max(Some(timing.time.millis().min(wall.now_ms)));
            self.silence_ms = 0;
        }
        let (wait_ms, offset_ms) = (own.learned_wait_ms(), own.offset_ms);
        if wait_ms > 0 {
            self.waits.note(wait_ms, entity, wall.now_ms);
        }
        let (lag_ms, most_ms) = match own.is_new() && wait_ms == 0 {
            true => (offset_ms + timing.delay_ms + SECOND_MS, NEW_ENTITY_WAIT_MS + SECOND_MS),
            false => (offset_ms + wait_ms.max(SECOND_MS), WATERMARK_CAP_MS),
        };
        let is_usual = own.is_new() || timing.delay_ms <= wait_ms.max(wall.grace_ms());
        if lag_ms > wall.grace_ms() && lag_ms <= most_ms && is_usual {
            self.lags.note(lag_ms, entity, wall.now_ms);
        }
    }

    /// How long the timers of the entity with these statistics wait.
    #[inline]
    pub(super) fn wait_ms(&self, own: &ArrivalStats, wall: &WallClock) -> i64 {
        let borrowed_ms =
            if own.is_new() { self.waits.millis().min(NEW_ENTITY_WAIT_MS) } else { 0 };
        own.learned_wait_ms().max(borrowed_ms).max(wall.grace_ms())
    }

    /// The longest learned wait, and the entity that has it.
    pub(super) fn slowest(&self) -> Option<(i64, &Text)> {
        self.waits.0.first().map(|longest| (longest.delay_ms, &longest.entity))
    }

    pub(super) fn watermark_delay_ms(&self, wall: &WallClock) -> i64 {
        self.lags.millis().max(wall.grace_ms())
    }

    /// The time up to which all the partition's events are assumed to have arrived.
    pub(super) fn watermark(&self, wall: &WallClock) -> Stamp {
        let time_ms = wall.now_ms - self.watermark_delay_ms(wall);
        Stamp { time_ms: time_ms - time_ms.rem_euclid(WATERMARK_STEP_MS), number: u64::MAX }
    }

    /// The time by which forecasts expire. Even an entity with the longest usual delay has reached
    /// it.
    pub(super) fn time_ms(&self, wall: &WallClock) -> Option<i64> {
        let wait_ms = self.waits.millis().min(WATERMARK_CAP_MS);
        Some(self.latest_ms? - wait_ms + (self.silence_ms - wall.grace_ms()).max(0))
    }

    /// Starts from the newest event time of any entity, which arrived `silence_ms` of uptime ago.
    pub(super) fn resume(latest_ms: Option<i64>, silence_ms: i64) -> Self {
        Self { latest_ms, silence_ms, ..Self::default() }
    }

    /// Includes another partition's entities, in a repartition.
    pub(super) fn merge(&mut self, other: &Self) {
        for (own, others) in [(&mut self.waits, &other.waits), (&mut self.lags, &other.lags)] {
            if others.millis() > own.millis() {
                own.clone_from(others);
            }
        }
        if other.latest_ms > self.latest_ms {
            (self.latest_ms, self.silence_ms) = (other.latest_ms, other.silence_ms);
        }
    }
}
