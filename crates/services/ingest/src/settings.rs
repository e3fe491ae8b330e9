//! The installation's say in what a reading is.

use std::time::Duration;

use portent_event::{Period, Timestamp};
use portent_proto::event::v1::Clock;
use portent_runtime::{CLOCK, KEY_FIELD, Platform};

/// The start of 2000. A device that is dated earlier has never had its clock set.
const EARLIEST: Timestamp = Timestamp::from_millis(946_684_800_000);

pub(crate) struct Settings {
    pub(crate) clock: Clock,
    pub(crate) key_field: Option<String>,
    max_ahead: Period,
}

impl Settings {
    pub(crate) async fn settle(platform: &Platform, max_ahead: Duration) -> anyhow::Result<Self> {
        let is_replay = platform.settle(CLOCK, None, "live").await? == "replay";
        let key_field = platform.settle(KEY_FIELD, None, "").await?;
        Ok(Self {
            clock: if is_replay { Clock::Replay } else { Clock::Live },
            key_field: (!key_field.is_empty()).then_some(key_field),
            max_ahead: Period::from_millis(max_ahead.as_millis().try_into().unwrap_or(i64::MAX)),
        })
    }

    /// The time of a reading that has none. On the replay clock, it must have one.
    pub(crate) fn default_time(&self, arrival: Timestamp) -> Option<Timestamp> {
        (self.clock == Clock::Live).then_some(arrival)
    }

    /// The first and the last time that a reading may have. The replay clock takes any.
    pub(crate) fn valid_times(&self, arrival: Timestamp) -> Option<(Timestamp, Timestamp)> {
        (self.clock == Clock::Live).then(|| (EARLIEST, arrival + self.max_ahead))
    }
}
