//! Finds the time on the replay clock, which is the watermark of the latest batch of events.

use futures_util::StreamExt;
use portent_bus::Bookmark;
use portent_proto::event::v1::{EventLog, event_entry};
use portent_runtime::Platform;
use portent_runtime::streams::EVENTS;
use prost::Message;
use tokio::sync::Mutex;
use tonic::Result;

use crate::status::{from_bus, last_sequence};

/// The most messages to search back for a watermark. Messages that change the rules have no
/// watermark, so this allows for a few such changes in every partition.
const MAX_MESSAGES_SEARCHED: u64 = 1_024;

/// Finds the replay clock's time. It caches the last sequence number that it has searched in the
/// stream of events, and the time that it found.
#[derive(Default)]
pub(super) struct ReplayClock(Mutex<(u64, Option<i64>)>);

impl ReplayClock {
    /// The replay clock's time, in epoch milliseconds. `None` until a watermark has been found.
    pub(super) async fn time(&self, platform: &Platform) -> Result<Option<i64>> {
        let mut known = self.0.lock().await;
        let end = last_sequence(platform, &EVENTS.all()).await?;
        // Search backwards in growing ranges, since messages that change rules carry no watermark.
        let mut length = 1;
        while end > known.0 {
            let start = end.saturating_sub(length).max(known.0);
            let time_ms = latest_between(platform, start, end).await?;
            if time_ms.is_some() || start == known.0 || length >= MAX_MESSAGES_SEARCHED {
                *known = (end, known.1.max(time_ms));
            }
            length *= 4;
        }
        Ok(known.1)
    }
}

/// The highest watermark in the messages after the sequence `after`, up to `end`, if any has one.
async fn latest_between(platform: &Platform, after: u64, end: u64) -> Result<Option<i64>> {
    let after = Bookmark { sequence: after, stored_ms: None };
    let mut messages = platform.bus().read(&EVENTS.all(), after);
    let mut time_ms = None;
    while let Some(message) = messages.next().await.transpose().map_err(from_bus)? {
        time_ms = time_ms.max(watermark(message.payload));
        if message.sequence >= end {
            break;
        }
    }
    Ok(time_ms)
}

/// The time of the last watermark in an encoded `EventLog`, if it has one.
fn watermark(payload: bytes::Bytes) -> Option<i64> {
    let entries = EventLog::decode(payload).unwrap_or_default().entries;
    entries.into_iter().rev().find_map(|entry| match entry.kind? {
        event_entry::Kind::Batch(batch) => Some(batch.watermark?.time_ms),
        event_entry::Kind::Change(_) => None,
    })
}
