//! Stamps, which put all events in one order: by time, then by a number that breaks ties.

use std::cmp::Ordering;

use portent_event::{Reading, Timestamp};

use crate::event::v1::Stamp;

impl Stamp {
    /// Before every event.
    pub const START: Self = Self { time_ms: i64::MIN, number: 0 };

    /// After every event.
    pub const END: Self = Self { time_ms: i64::MAX, number: u64::MAX };

    /// A reading's time and number.
    pub fn of(reading: &Reading) -> Self {
        Self { time_ms: reading.time.millis(), number: reading.number }
    }

    /// The stamp's time.
    pub fn time(self) -> Timestamp {
        Timestamp::from_millis(self.time_ms)
    }
}

impl Ord for Stamp {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.time_ms, self.number).cmp(&(other.time_ms, other.number))
    }
}

impl PartialOrd for Stamp {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
