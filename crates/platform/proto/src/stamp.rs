//! Stamps, which put all events in one order: by time, then by a number that breaks ties.

use std::cmp::Ordering;

use portent_event::{Reading, Timestamp};

use crate::event::v1::Stamp;

impl Stamp {
    /// A stamp that sorts before that of every event.
    pub const START: Self = Self { time_ms: i64::MIN, number: 0 };

    /// A stamp that sorts after that of every event.
    pub const END: Self = Self { time_ms: i64::MAX, number: u64::MAX };

    /// The stamp of a reading: its time, and its number that breaks ties.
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
