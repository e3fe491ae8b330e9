//! Instants and durations of event time, in milliseconds.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

/// An instant of event time.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(i64);

/// A duration of event time.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Period(i64);

impl Timestamp {
    /// The instant this many milliseconds after the start of 1970, UTC.
    pub const fn from_millis(epoch_ms: i64) -> Self {
        Self(epoch_ms)
    }

    /// Milliseconds since the start of 1970, UTC.
    pub const fn millis(self) -> i64 {
        self.0
    }
}

impl Period {
    /// A period of this many milliseconds.
    pub const fn from_millis(length_ms: i64) -> Self {
        Self(length_ms)
    }

    /// The length in milliseconds.
    pub const fn millis(self) -> i64 {
        self.0
    }
}

// Times come from users' data, so arithmetic saturates rather than overflows.

impl Add<Period> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, period: Period) -> Self {
        Self(self.0.saturating_add(period.0))
    }
}

impl Sub for Timestamp {
    type Output = Period;

    #[inline]
    fn sub(self, earlier: Self) -> Period {
        Period(self.0.saturating_sub(earlier.0))
    }
}
