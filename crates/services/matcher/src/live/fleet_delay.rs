//! Combines the delays of all of a partition's entities (its **fleet**). From them come the
//! partition's watermark, and how long a new entity's timers wait for late events.
//!
//! An entity's **learned wait** is how long its timers wait to cover its own usual delay. It is
//! **new** until it has sent enough for that delay to be known.

use portent_event::Text;
use portent_proto::event::v1::Stamp;
use serde::{Deserialize, Serialize};

use super::arrivals::{ArrivalStats, EventTiming};
use super::wall_clock::{MINUTE_MS, SECOND_MS, WallClock, YEAR_MS};

/// A new entity's timers wait for late events as long as the slowest entity's, up to this limit. It
/// also roughly bounds how far a new entity can hold back the watermark.
const NEW_ENTITY_WAIT_MS: i64 = 30 * SECOND_MS;

/// The furthest that the watermark trails the wall clock. Rules across entities do not wait for an
/// entity that is slower than this. The value allows for uploads every 5 min.
pub(super) const WATERMARK_CAP_MS: i64 = 6 * MINUTE_MS;

/// The watermark is rounded down to a multiple of this, because each advance costs a message to
/// every partition that waits for it.
const WATERMARK_ROUNDING_MS: i64 = 500;

/// The recent delays of all of a partition's entities.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct FleetDelay {
    /// The longest learned wait of any entity.
    waits: SlidingMax,
    /// The largest sum of an entity's learned wait and its clock error. The error counts because
    /// rules across entities compare the times of different devices' clocks.
    lags: SlidingMax,
    /// The newest event time of any entity.
    latest_ms: Option<i64>,
    /// How long no event has arrived from any entity, not counting outages.
    silence_ms: i64,
}

/// A sliding maximum of delays, kept as a monotonic queue. A delay is remembered for four times its
/// own length, and for at least a minute.
#[derive(Clone, Default, Serialize, Deserialize)]
struct SlidingMax(Vec<DelaySample>);

#[derive(Clone, Serialize, Deserialize)]
struct DelaySample {
    delay_ms: i64,
    expires_ms: i64,
    entity: Text,
}

impl SlidingMax {
    /// Adds an entity's delay, rounded up to a whole second. The queue stays sorted by falling
    /// delay and rising expiry time.
    #[inline]
    fn note(&mut self, delay_ms: i64, entity: &Text, now_ms: i64) {
        let delay_ms = delay_ms + (-delay_ms).rem_euclid(SECOND_MS);
        let life_ms = (4 * delay_ms).max(MINUTE_MS);
        let index = self.0.partition_point(|known| known.delay_ms >= delay_ms);
        if self.0[..index].last().is_none_or(|known| known.expires_ms < now_ms + life_ms * 7 / 8) {
            self.0.retain(|known| known.delay_ms > delay_ms);
            let expires_ms = now_ms + life_ms;
            self.0.push(DelaySample { delay_ms, expires_ms, entity: entity.clone() });
        }
    }

    fn expire(&mut self, now_ms: i64) {
        self.0.retain(|known| known.expires_ms > now_ms);
    }

    /// The longest delay that has not expired, or 0.
    #[inline]
    fn millis(&self) -> i64 {
        self.0.first().map_or(0, |longest| longest.delay_ms)
    }
}

impl FleetDelay {
    /// Expires old delays, and adds `uptime_ms` to the time for which no event has arrived.
    pub(super) fn advance(&mut self, uptime_ms: i64, wall: &WallClock) {
        self.waits.expire(wall.now_ms);
        self.lags.expire(wall.now_ms);
        self.silence_ms += uptime_ms;
    }

    /// Records an event's time, its entity's learned wait, and how far the watermark must trail the
    /// wall clock for that entity. An event with an unusual delay does not hold the watermark back,
    /// unless its entity is new.
    #[inline]
    pub(super) fn note_event(
        &mut self,
        entity: &Text,
        stats: &ArrivalStats,
        timing: EventTiming,
        wall: &WallClock,
    ) {
        if timing.delay_ms < YEAR_MS {
            self.latest_ms = self.latest_ms.max(Some(timing.time.millis().min(wall.now_ms)));
            self.silence_ms = 0;
        }
        let (wait_ms, offset_ms) = (stats.learned_wait_ms(), stats.offset_ms);
        if wait_ms > 0 {
            self.waits.note(wait_ms, entity, wall.now_ms);
        }
        let (lag_ms, most_ms) = match stats.is_offset_new() && wait_ms == 0 {
            true => (offset_ms + timing.delay_ms + SECOND_MS, NEW_ENTITY_WAIT_MS + SECOND_MS),
            false => (offset_ms + wait_ms.max(SECOND_MS), WATERMARK_CAP_MS),
        };
        let is_usual = stats.is_offset_new() || timing.delay_ms <= wait_ms.max(wall.grace_ms());
        if lag_ms > wall.grace_ms() && lag_ms <= most_ms && is_usual {
            self.lags.note(lag_ms, entity, wall.now_ms);
        }
    }

    /// How long an entity's timers wait for late events, given the entity's statistics, `stats`.
    #[inline]
    pub(super) fn wait_ms(&self, stats: &ArrivalStats, wall: &WallClock) -> i64 {
        let borrowed_ms =
            if stats.is_offset_new() { self.waits.millis().min(NEW_ENTITY_WAIT_MS) } else { 0 };
        stats.learned_wait_ms().max(borrowed_ms).max(wall.grace_ms())
    }

    /// The longest learned wait, and the entity that has it.
    pub(super) fn slowest(&self) -> Option<(i64, &Text)> {
        self.waits.0.first().map(|longest| (longest.delay_ms, &longest.entity))
    }

    /// How far the watermark trails the wall clock.
    pub(super) fn watermark_delay_ms(&self, wall: &WallClock) -> i64 {
        self.lags.millis().max(wall.grace_ms())
    }

    /// The time up to which all the partition's events are assumed to have arrived.
    pub(super) fn watermark(&self, wall: &WallClock) -> Stamp {
        let time_ms = wall.now_ms - self.watermark_delay_ms(wall);
        Stamp { time_ms: time_ms - time_ms.rem_euclid(WATERMARK_ROUNDING_MS), number: u64::MAX }
    }

    /// The partition's event time, against which forecasts expire. It trails the newest event by
    /// the longest learned wait, so that slow entities have reached it too. Once no event has
    /// arrived for the grace, it advances with the uptime. `None` before any event.
    pub(super) fn time_ms(&self, wall: &WallClock) -> Option<i64> {
        let wait_ms = self.waits.millis().min(WATERMARK_CAP_MS);
        Some(self.latest_ms? - wait_ms + (self.silence_ms - wall.grace_ms()).max(0))
    }

    /// Creates the state from an old checkpoint, in which the newest event of any entity is dated
    /// `latest_ms`, and none has arrived for `silence_ms`.
    pub(super) fn resume(latest_ms: Option<i64>, silence_ms: i64) -> Self {
        Self { latest_ms, silence_ms, ..Self::default() }
    }

    /// Merges in the delays of another partition's entities, in a repartition.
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
