//! Tracks how far an entity has advanced in event time.
//!
//! A **gap** is an interval between two of the entity's events that is so much longer than usual
//! that events are probably missing.

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

use super::wall_clock::{MINUTE_MS, SECOND_MS};

/// Two events that are at most this far apart never count as having a gap between them.
const SHORTEST_GAP_MS: i64 = 5 * SECOND_MS;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct EntityPosition {
    /// The entity's clock: the time of its latest event, or a later time if the clock has advanced
    /// while the entity was silent.
    pub(super) clock: Option<Timestamp>,
    /// The time of the entity's latest event.
    pub(super) latest: Option<Timestamp>,
    /// How many events have run at `clock`.
    ordinal: u32,
    /// The longest time that usually passes between two of the entity's events.
    usual_interval_ms: i64,
}

impl EntityPosition {
    /// The position of an entity whose latest event is at `latest`. The clock is set to the later
    /// of `clock` and `latest`.
    pub(super) fn at(clock: Option<Timestamp>, latest: Timestamp) -> Self {
        Self { clock: clock.max(Some(latest)), latest: Some(latest), ..Self::default() }
    }

    /// Whether the clock has advanced past the latest event while the entity was silent. Events
    /// that are still in transit may then force a rollback.
    #[inline]
    pub(super) fn is_provisional(&self) -> bool {
        self.clock > self.latest
    }

    /// Whether a next event at `time` would leave a gap, in which events are probably missing.
    #[inline]
    pub(super) fn is_gap_until(&self, time: Timestamp) -> bool {
        self.latest.is_some_and(|latest| (time - latest).millis() > self.longest_interval_ms())
    }

    /// The longest time between two events that does not count as a gap.
    #[inline]
    fn longest_interval_ms(&self) -> i64 {
        (2 * self.usual_interval_ms).max(SHORTEST_GAP_MS)
    }

    /// How long an event that is dated ahead of the entity's others waits, in case the next event
    /// shows that date to be wrong.
    pub(super) fn refutation_wait_ms(&self) -> i64 {
        self.longest_interval_ms().min(MINUTE_MS)
    }

    /// Advances to an event, and returns its ordinal (from 1) among the events of that time.
    /// `is_own` is true if the entity sent the event, and false for the catalog's report that it is
    /// silent.
    #[inline]
    pub(super) fn advance_to_event(&mut self, time: Timestamp, is_own: bool) -> u32 {
        self.move_to(time);
        if is_own && let Some(latest) = self.latest.replace(time) {
            // Update the usual time between events. A longer interval raises it, to at most four
            // times its value plus `SHORTEST_GAP_MS`. A shorter one lowers it by up to a 32nd of
            // that interval.
            let interval_ms = (time - latest).millis();
            let risen_ms = interval_ms.min(4 * self.usual_interval_ms + SHORTEST_GAP_MS);
            self.usual_interval_ms = risen_ms.max(self.usual_interval_ms - interval_ms / 32);
        }
        self.ordinal += 1;
        self.ordinal
    }

    /// Sets the entity's clock to `time`, and restarts the ordinals if that moves it.
    #[inline]
    pub(super) fn move_to(&mut self, time: Timestamp) {
        if self.clock.replace(time) != Some(time) {
            self.ordinal = 0;
        }
    }
}
