//! The installation's say in what a reading is.

use std::time::Duration;

use portent_event::{Period, Timestamp};
use portent_proto::DEFAULT_GRACE_MS;
use portent_proto::event::v1::Clock;
use portent_proto::reading::v1::ReadingBatch;
use portent_runtime::{CLOCK, KEY_FIELD, Platform, now_ms};

use crate::Args;

/// The start of 2000. A device that is dated earlier has never had its clock set.
const EARLIEST: Timestamp = Timestamp::from_millis(946_684_800_000);

pub(crate) struct Settings {
    pub(crate) clock: Clock,
    pub(crate) key_field: Option<String>,
    max_ahead: Period,
    grace_ms: i64,
}

impl Settings {
    pub(crate) async fn settle(platform: &Platform, args: &Args) -> anyhow::Result<Self> {
        let is_replay = platform.settle(CLOCK, None, "live").await? == "replay";
        let key_field = platform.settle(KEY_FIELD, None, "").await?;
        let millis = |length: Duration| length.as_millis().try_into().unwrap_or(i64::MAX);
        Ok(Self {
            clock: if is_replay { Clock::Replay } else { Clock::Live },
            key_field: (!key_field.is_empty()).then_some(key_field),
            max_ahead: Period::from_millis(millis(args.max_ahead)),
            grace_ms: args.grace.map_or(DEFAULT_GRACE_MS, millis),
        })
    }

    /// What every batch says, whatever its readings.
    pub(crate) fn blank_batch(&self) -> ReadingBatch {
        let mut batch = ReadingBatch { clock: self.clock.into(), ..ReadingBatch::default() };
        if self.clock == Clock::Live {
            batch.grace_ms = Some(self.grace_ms);
            batch.key_field = self.key_field.clone().unwrap_or_default();
        }
        batch
    }

    /// The time of a reading that has none. On the replay clock, it must have one.
    pub(crate) fn default_time(&self, arrival: Timestamp) -> Option<Timestamp> {
        (self.clock == Clock::Live).then_some(arrival)
    }

    /// The first and the last time that a reading may have. The replay clock takes any.
    pub(crate) fn valid_times(&self, arrival: Timestamp) -> Option<(Timestamp, Timestamp)> {
        // Where this machine and NATS disagree, either may be the one that is behind.
        let now = arrival.max(Timestamp::from_millis(now_ms()));
        (self.clock == Clock::Live).then(|| (EARLIEST, now + self.max_ahead))
    }
}
