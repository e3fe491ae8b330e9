//! Logs of messages, in JetStream or in memory.
//!
//! A [`Bus`] has one primitive: a stream whose subjects are appended to with compare-and-set.
//! [`Record`]s and [`blob`]s are built on it, so the two backends share all but that.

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

/// The subjects that start with one token, which names the stream.
#[derive(Clone, Copy, Debug)]
pub struct StreamSpec {
    /// The first token of its subjects.
    pub name: &'static str,
    /// How much it may hold.
    pub max_bytes: u64,
    /// What makes room.
    pub retention: Retention,
}

/// When a stream lets go of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// Only when trimmed. A full stream refuses more.
    UntilTrimmed,
    /// When the next one on its subject comes. A full stream refuses more.
    Latest,
    /// At this age, or sooner if the stream is full.
    Expiring(Duration),
}

/// A stored message.
#[derive(Clone, Debug)]
pub struct Message {
    /// Without the installation's prefix.
    pub subject: String,
    /// Its place in the stream, from 1.
    pub sequence: u64,
    /// When it was stored, in epoch milliseconds.
    pub stored_ms: i64,
    /// Those it was written with, and perhaps some of the server's.
    pub headers: Headers,
    /// Its content.
    pub payload: Bytes,
    /// How many more were waiting for the reader that got this one.
    pub pending: u64,
}

/// The place in a stream after one message. The default one is the beginning.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    /// That message's.
    pub sequence: u64,
    /// When it was stored, if that is known. It tells the message from a later one that is given
    /// the same sequence after a power loss.
    pub stored_ms: Option<i64>,
}

impl Message {
    /// The place after it.
    pub fn bookmark(&self) -> Bookmark {
        Bookmark { sequence: self.sequence, stored_ms: Some(self.stored_ms) }
    }
}

/// A reader that has been getting nowhere for a while.
#[derive(Clone, Debug)]
pub struct Stall {
    /// The one that it reads.
    pub stream: String,
    /// Why its last try failed.
    pub cause: BusError,
}

/// What a stream holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The size of its messages.
    pub bytes: u64,
    /// Its limit.
    pub max_bytes: u64,
    /// The last sequence given out.
    pub last_sequence: u64,
}

impl Usage {
    /// The share of its limit that is in use.
    pub fn fill(self) -> f64 {
        self.bytes as f64 / self.max_bytes as f64
    }
}

/// Why the bus did not do something.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BusError {
    /// The subject's last message is not the expected one. Nothing was stored.
    #[error("another writer was first")]
    Conflict,
    /// Nothing was stored.
    #[error("the stream `{0}` is full")]
    Full(String),
    /// There was no answer. A write may have been stored, or may yet be.
    #[error("NATS is unavailable: {0}")]
    Unavailable(String),
    /// A bookmark's message has been removed from this stream, or the stream has gone back.
    #[error("the stream `{0}` no longer has the place that it was being read from")]
    PlaceLost(String),
    /// Trying again will not help.
    #[error("{0}")]
    Refused(String),
}

/// Durable, ordered logs. In a filter, `*` stands for one token and a final `>` for the rest.
#[async_trait]
pub trait Bus: Send + Sync {
    /// Creates a stream. One that exists is left as it is.
    async fn create(&self, spec: StreamSpec) -> Result<(), BusError>;

    /// Deletes a stream that has never held a message.
    async fn delete_unused(&self, stream: &str) -> Result<(), BusError>;

    /// Stores a message if the subject's last one has the sequence `after`, or if that is 0 and
    /// the subject has none. Returns its sequence.
    async fn append(
        &self,
        subject: &str,
        after: u64,
        headers: &Headers,
        payload: Bytes,
    ) -> Result<u64, BusError>;

    /// The last message that matches. Every acknowledged write is seen.
    async fn last(&self, filter: &str) -> Result<Option<Message>, BusError>;

    /// The message that has a sequence.
    async fn get(&self, stream: &str, sequence: u64) -> Result<Option<Message>, BusError>;

    /// The messages that match after a bookmark, each once and in order. It waits for more, through
    /// outages too. It fails if, at first or after an outage, its place [is gone](Self::holds).
    fn read(&self, filter: &str, after: Bookmark) -> BoxStream<'static, Result<Message, BusError>>;

    /// Removes the messages that match and come before a sequence.
    async fn trim(&self, filter: &str, before: u64) -> Result<(), BusError>;

    /// How much a stream holds.
    async fn usage(&self, stream: &str) -> Result<Usage, BusError>;

    /// Whether a stream has a bookmark's very message, or at least reaches one that has no time.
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

    /// Those of all its readers.
    fn stalls(&self) -> Vec<Stall> {
        Vec::new()
    }

    /// A name for the present run of the server, if there is only one.
    fn incarnation(&self) -> Option<String> {
        None
    }
}

/// Removes every message that matches by now, and waits out an outage.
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
