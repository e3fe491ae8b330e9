//! The installation's settings and the flags that decide how readings are dated, keyed and stored.

use std::time::Duration;

use bytesize::ByteSize;
use portent_event::{Period, Timestamp};
use portent_proto::DEFAULT_GRACE_MS;
use portent_proto::event::v1::Clock;
use portent_proto::reading::v1::ReadingBatch;
use portent_runtime::streams::BLOBS;
use portent_runtime::{CLOCK, KEY_FIELD, Platform, now_ms};

use crate::args::Args;

/// The earliest valid time of a reading: the start of 2000. An earlier time means that the device's
/// clock was never set.
const EARLIEST: Timestamp = Timestamp::from_millis(946_684_800_000);

const DEFAULT_JOURNAL_SIZE: ByteSize = ByteSize::mib(256);

/// Journals get at most `1 / JOURNAL_DIVISOR` of the stream `blobs`. They are part of checkpoints,
/// which briefly exist twice while being replaced, and the stream also holds other data.
const JOURNAL_DIVISOR: u64 = 8;

pub(crate) struct Settings {
    pub(crate) clock: Clock,
    pub(crate) key_field: Option<String>,
    /// How far after its arrival a reading may be dated.
    max_ahead: Period,
    grace_ms: i64,
    /// How much history all partitions together may keep for corrections.
    journal_bytes: u64,
}

impl Settings {
    pub(crate) async fn load(platform: &Platform, args: &Args) -> anyhow::Result<Self> {
        let is_replay = platform.init_setting(CLOCK, None, "live").await? == "replay";
        let key_field = platform.init_setting(KEY_FIELD, None, "").await?;
        let millis = |length: Duration| length.as_millis().try_into().unwrap_or(i64::MAX);
        let max_journal_bytes = platform.usage_of(BLOBS).await?.max_bytes / JOURNAL_DIVISOR;
        let journal_bytes = args.journal_size.unwrap_or(DEFAULT_JOURNAL_SIZE).as_u64();
        if args.journal_size.is_some_and(|size| size.as_u64() > max_journal_bytes) {
            tracing::warn!(
                "--journal-size is cut to {}; for more, raise the limit of the stream `blobs`",
                ByteSize(max_journal_bytes)
            );
        }
        Ok(Self {
            clock: if is_replay { Clock::Replay } else { Clock::Live },
            key_field: (!key_field.is_empty()).then_some(key_field),
            max_ahead: Period::from_millis(millis(args.max_ahead)),
            grace_ms: args.grace.map_or(DEFAULT_GRACE_MS, millis),
            journal_bytes: journal_bytes.min(max_journal_bytes),
        })
    }

    /// A batch with no readings, and with the fields that every stored batch repeats.
    pub(crate) fn batch_template(&self) -> ReadingBatch {
        let mut batch = ReadingBatch { clock: self.clock.into(), ..ReadingBatch::default() };
        if self.clock == Clock::Live {
            batch.grace_ms = Some(self.grace_ms);
            batch.journal_bytes = Some(self.journal_bytes);
            batch.key_field = self.key_field.clone().unwrap_or_default();
        }
        batch
    }

    /// The time for a reading that has none. `None` on the replay clock, where a time is required.
    pub(crate) fn default_time(&self, arrival: Timestamp) -> Option<Timestamp> {
        (self.clock == Clock::Live).then_some(arrival)
    }

    /// The earliest and the latest time that a reading may have. `None` on the replay clock.
    pub(crate) fn valid_times(&self, arrival: Timestamp) -> Option<(Timestamp, Timestamp)> {
        // `arrival` is on NATS's clock. Either that or this machine's clock may be behind, so use
        // the later of the two.
        let now = arrival.max(Timestamp::from_millis(now_ms()));
        (self.clock == Clock::Live).then(|| (EARLIEST, now + self.max_ahead))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use portent_bus::Memory;
    use portent_runtime::PlatformOptions;

    use super::*;

    #[tokio::test]
    async fn the_journal_size_is_capped_at_an_eighth_of_the_stream_blobs() {
        for (stream_mib, asked_mib, given_mib) in
            [(4_096, None, 256), (256, None, 64), (1_024, Some(10), 10), (1_024, Some(999), 256)]
        {
            let mut options = PlatformOptions::default();
            options.stream_bytes = stream_mib << 20;
            let platform =
                Platform::open(Arc::new(Memory::default()), &options, Default::default());
            let mut args = Args::default();
            args.journal_size = asked_mib.map(ByteSize::mib);
            let settings = Settings::load(&platform.await.unwrap(), &args).await.unwrap();
            assert_eq!(settings.batch_template().journal_bytes, Some(given_mib << 20));
        }
    }
}
