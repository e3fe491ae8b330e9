//! Tests of the whole life cycle of alarms, and the time helpers that they share.

mod board;
mod corrections;

use portent_event::{Period, Timestamp};

/// The timestamp this many seconds after the epoch.
const fn at(second: i64) -> Timestamp {
    Timestamp::from_millis(second * 1_000)
}

const fn seconds(count: i64) -> Period {
    Period::from_millis(count * 1_000)
}
