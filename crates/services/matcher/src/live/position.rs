//! How far an entity has advanced in event time.

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

use super::wall_clock::{MINUTE_MS, SECOND_MS};

/// A step between two events that is no longer than this is never a gap.
const SHORTEST_GAP_MS: i64 = 5 * SECOND_MS;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct EntityPosition {
    /// The time of the entity's latest event, or a later time that silence has reached.
    pub(super) clock: Option<Timestamp>,
    /// The time of the entity's latest event.
    pub(super) latest: Option<Timestamp>,
    /// How many events have run at `clock`.
    ordinal: u32,
    /// The longest step that is usual between two of the entity's events.
    step_ms: i64,
}

impl EntityPosition {
    /// The position of an entity whose latest event is at `latest`. Its clock is no earlier.
    pub(super) fn at(clock: Option<Timestamp>, latest: Timestamp) -> Self {
        Self { clock: clock.max(Some(latest)), latest: Some(latest), ..Self::default() }
    }

    /// Whether silence has moved the clock past the latest event.
    #[inline]
    pub(super) fn is_provisional(&self) -> bool {
        self.clock > self.latest
    }

    /// Whether a next event at `time` would leave a gap, in which events are probably missing.
    #[inline]
    pub(super) fn is_gap_until(&self, time: Timestamp) -> bool {
        self.latest.is_some_and(|latest| (time - latest).millis() > self.longest_step_ms())
    }

    /// The longest step between two events that is not a gap.
    #[inline]
    fn longest_step_ms(&self) -> i64 {
        (2 * self.step_ms).max(SHORTEST_GAP_MS)
    }

    /// How long an event that is dated ahead of the entity's others waits, in case the next event
    /// shows that date to be wrong.
    pub(super) fn refutation_wait_ms(&self) -> i64 {
        self.longest_step_ms().min(MINUTE_MS)
    }

    /// Advances to an event, and returns its ordinal among the events of that time. `is_own` is
    /// false for a report of silence.
    #[inline]
    pub(super) fn take_event(&mut self, time: Timestamp, is_own: bool) -> u32 {
        self.move_to(time);
        if is_own && let Some(latest) = self.latest.replace(time) {
            // One gap raises the usual step by a bounded amount, which decays over some dozens of
            // steps.
            let step_ms = (time - latest).millis();
            let risen_ms = step_ms.min(4 * self.step_ms + SHORTEST_GAP_MS);
            self.step_ms = risen_ms.max(self.step_ms - step_ms / 32);
        }
        self.ordinal += 1;
        self.ordinal
    }

    #[inline]
    pub(super) fn move_to(&mut self, time: Timestamp) {
        if self.clock.replace(time) != Some(time) {
            self.ordinal = 0;
        }
    }
}
