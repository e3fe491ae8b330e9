//! Logs of messages, in JetStream or in memory.
//!
//! A [`Bus`] has one primitive: a stream whose subjects are appended to with compare-and-set.
//! [`KvEntry`] and [`blob`] are built on that primitive, so they work on both backends.

pub mod blob;
mod jetstream;
mod memory;
mod record;
mod retry;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

pub use async_nats::ServerAddr;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
pub use jetstream::{Domain, Grant, JetStream, Login, Permissions, Prefix, Quota};
pub use memory::{Memory, Snapshot};
pub use record::Record;
pub use retry::{Backoff, persist};

/// The largest payload. With its headers it fits nats-server's default `max_payload` of 1 MiB.
pub const MAX_PAYLOAD_BYTES: usize = 900 << 10;

/// A message's headers.
pub type Headers = BTreeMap<String, String>;

/// The settings of a stream. A stream holds all subjects whose first token is its name.
#[derive(Clone, Copy, Debug)]
pub struct StreamSpec {
    /// The stream's name, and the first token of its subjects.
    pub name: &'static str,
    /// The stream's size limit.
    pub max_bytes: u64,
    /// When messages are removed.
    pub retention: Retention,
}

/// When a stream removes a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// Only when trimmed. A full stream refuses more.
    UntilTrimmed,
    /// When the next message on the same subject is stored. A full stream refuses more.
    Latest,
    /// At this age, or sooner if the stream is full.
    Expiring(Duration),
}

/// A stored message.
#[derive(Clone, Debug)]
pub struct Message {
    /// The subject, without the installation's prefix.
    pub subject: String,
    /// The message's number in the stream, from 1.
    pub sequence: u64,
    /// When the message was stored, in epoch milliseconds.
    pub stored_ms: i64,
    /// The writer's headers, and perhaps some that the server added.
    pub headers: Headers,
    /// The message's content.
    pub payload: Bytes,
    /// How many more messages were waiting for the reader that got this one.
    pub pending: u64,
}

/// A reader's position in a stream: just after one message. The default is the stream's beginning.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    /// The sequence of the last message read.
    pub sequence: u64,
    /// When the last message read was stored, if known. This tells it from a later message that
    /// gets the same sequence after a power loss.
    pub stored_ms: Option<i64>,
}

impl Message {
    /// The position just after this message.
    pub fn bookmark(&self) -> Bookmark {
        Bookmark { sequence: self.sequence, stored_ms: Some(self.stored_ms) }
    }
}

/// A reader that has made no progress for a while.
#[derive(Clone, Debug)]
pub struct Stall {
    /// The stream being read.
    pub stream: String,
    /// Why the last try failed.
    pub cause: BusError,
}

/// A stream's size and limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The total size of the stored messages.
    pub bytes: u64,
    /// The stream's size limit.
    pub max_bytes: u64,
    /// The last sequence given out.
    pub last_sequence: u64,
}

impl Usage {
    /// The fraction of the size limit that is in use.
    pub fn fill(self) -> f64 {
        self.bytes as f64 / self.max_bytes as f64
    }
}

/// Why a bus operation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BusError {
    /// The subject's last message is not the expected one. Nothing was stored.
    #[error("another writer was first")]
    Conflict,
    /// The named stream is at its size limit. Nothing was stored.
    #[error("the stream `{0}` is full")]
    Full(String),
    /// There was no answer. A write may have been stored, or may yet be.
    #[error("NATS is unavailable: {0}")]
    Unavailable(String),
    /// A bookmark's message has been removed from the named stream, or the stream has lost its end.
    #[error("the stream `{0}` no longer has the place that it was being read from")]
    PlaceLost(String),
    /// A permanent error: trying again will not help.
    #[error("{0}")]
    Refused(String),
}

/// Durable, ordered logs. In a filter, `*` stands for one token and a final `>` for the rest.
#[async_trait]
pub trait Bus: Send + Sync {
    /// Creates a stream. An existing stream is left as it is.
    async fn create(&self, spec: StreamSpec) -> Result<(), BusError>;

    /// Deletes a stream, but only if it has never held a message.
    async fn delete_unused(&self, stream: &str) -> Result<(), BusError>;

    /// Compare-and-set: stores a message if the subject's last message has the sequence `after`,
    /// where 0 means that the subject is empty. Returns the new message's sequence.
    async fn append(
        &self,
        subject: &str,
        after: u64,
        headers: &Headers,
        payload: Bytes,
    ) -> Result<u64, BusError>;

    /// The last message that matches a filter. This sees every acknowledged write.
    async fn last(&self, filter: &str) -> Result<Option<Message>, BusError>;

    /// The message with a given sequence.
    async fn get(&self, stream: &str, sequence: u64) -> Result<Option<Message>, BusError>;

    /// The messages that match a filter after a bookmark, each once and in order. The stream waits
    /// for new messages, and through outages. It fails if the [bookmark is
    /// gone](Self::has_bookmark) at the start or after an outage.
    fn read(&self, filter: &str, after: Bookmark) -> BoxStream<'static, Result<Message, BusError>>;

    /// Removes the messages that match a filter and have a sequence below `before`.
    async fn trim(&self, filter: &str, before: u64) -> Result<(), BusError>;

    /// A stream's size and limit.
    async fn usage(&self, stream: &str) -> Result<Usage, BusError>;

    /// Whether a stream still has the very message of a bookmark. For a bookmark without a time,
    /// whether the stream has reached its sequence.
    async fn holds(&self, stream: &str, bookmark: Bookmark) -> Result<bool, BusError> {
        Ok(match bookmark {
            Bookmark { sequence: 0, .. } => true,
            Bookmark { sequence, stored_ms: None } => {
                self.usage(stream).await?.last_sequence >= sequence
            }
            Bookmark { sequence, stored_ms } => {
                self.get(stream, sequence).await?.map(|message| message.stored_ms) == stored_ms
            }
        })
    }

    /// The readers of this bus that are stalled.
    fn stalls(&self) -> Vec<Stall> {
        Vec::new()
    }

    /// An id that changes whenever the server restarts. `None` for a cluster.
    fn incarnation(&self) -> Option<String> {
        None
    }
}

/// Removes every stored message that matches a filter. Retries while the bus is unavailable.
pub async fn remove_all(bus: &dyn Bus, filter: &str) -> Result<(), BusError> {
    // A server that restarts may carry out a trim again, so it must not cover later messages.
    let Some(last) = persist(|| bus.last(filter)).await? else { return Ok(()) };
    persist(|| bus.trim(filter, last.sequence + 1)).await
}

/// The wall clock, in epoch milliseconds.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// The name of the stream that holds a subject.
pub fn stream_of(subject: &str) -> &str {
    subject.split_once('.').map_or(subject, |(stream, _)| stream)
}
