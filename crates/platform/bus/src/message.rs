//! The bus's data types: messages, bookmarks (a reader's position), and stream settings and usage.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

/// The largest payload. With its headers it fits nats-server's default `max_payload` of 1 MiB.
pub const MAX_PAYLOAD_BYTES: usize = 900 << 10;

/// A message's headers.
pub type Headers = BTreeMap<String, String>;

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
    /// How many later messages were waiting to be read when a reader received this one.
    pub pending: u64,
}

/// A reader's position in a stream: just after one message. The default is the stream's beginning.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark {
    /// The sequence of the last message read.
    pub sequence: u64,
    /// When the last message read was stored, if known. This distinguishes that message from a
    /// later one that gets the same sequence after a power loss.
    pub stored_ms: Option<i64>,
}

impl Message {
    /// The position just after this message.
    pub fn bookmark(&self) -> Bookmark {
        Bookmark { sequence: self.sequence, stored_ms: Some(self.stored_ms) }
    }
}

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
    /// Messages stay until they are trimmed. A full stream refuses writes.
    UntilTrimmed,
    /// A message is replaced by the next one on the same subject. A full stream refuses writes.
    Latest,
    /// A message is removed at this age, or sooner if the stream is full.
    Expiring(Duration),
}

/// A stream's size and limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct StreamUsage {
    /// The total size of the stored messages.
    pub bytes: u64,
    /// The stream's size limit.
    pub max_bytes: u64,
    /// The sequence number that the stream assigned most recently.
    pub last_sequence: u64,
}

impl StreamUsage {
    /// The fraction of the size limit that is in use.
    pub fn fill(self) -> f64 {
        self.bytes as f64 / self.max_bytes as f64
    }
}

/// The name of the stream that holds a subject.
pub fn stream_of(subject: &str) -> &str {
    subject.split_once('.').map_or(subject, |(stream, _)| stream)
}

/// The wall clock, in epoch milliseconds.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
