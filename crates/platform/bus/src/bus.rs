//! The [`Bus`] trait, which the JetStream backend and the in-memory backend implement.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;

use crate::error::{BusError, BusResult};
use crate::message::{Bookmark, Headers, Message, StreamSpec, StreamUsage};
use crate::retry::retry_while_unavailable;

/// Durable, ordered streams of messages, with NATS's model: each message has a *subject* of
/// dot-separated tokens, and a *sequence* number in its stream. In a subject *filter*, `*` matches
/// one token and a final `>` matches the rest.
#[async_trait]
pub trait Bus: Send + Sync {
    /// Creates a stream. An existing stream is left as it is.
    async fn create(&self, spec: StreamSpec) -> BusResult<()>;

    /// Deletes a stream, but only if it has never held a message.
    async fn delete_unused(&self, stream: &str) -> BusResult<()>;

    /// Compare-and-set: stores a message if the subject's last message has the sequence `after`,
    /// where 0 means that the subject is empty. Returns the new message's sequence.
    async fn append(
        &self,
        subject: &str,
        after: u64,
        headers: &Headers,
        payload: Bytes,
    ) -> BusResult<u64>;

    /// The last message that matches a filter. This sees every acknowledged write.
    async fn last(&self, filter: &str) -> BusResult<Option<Message>>;

    /// The message with a given sequence.
    async fn get(&self, stream: &str, sequence: u64) -> BusResult<Option<Message>>;

    /// The messages that match a filter after a bookmark, each once and in order. The stream waits
    /// for new messages, and through outages. It fails if the [bookmark is
    /// gone](Self::has_bookmark) at the start or after an outage.
    fn read(&self, filter: &str, after: Bookmark) -> BoxStream<'static, BusResult<Message>>;

    /// Removes the messages that match a filter and have a sequence below `before`.
    async fn trim(&self, filter: &str, before: u64) -> BusResult<()>;

    /// A stream's size and limit.
    async fn usage(&self, stream: &str) -> BusResult<StreamUsage>;

    /// Whether a stream still has the message that a bookmark points to, with the same sequence and
    /// storage time. For a bookmark without a time, whether the stream has reached its sequence.
    async fn has_bookmark(&self, stream: &str, bookmark: Bookmark) -> BusResult<bool> {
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

    /// The readers of this bus that have kept failing for a while.
    fn stalls(&self) -> Vec<Stall> {
        Vec::new()
    }

    /// An id that changes whenever the server restarts. `None` for a cluster.
    fn incarnation(&self) -> Option<String> {
        None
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

/// Removes every stored message that matches a filter. Retries while the bus is unavailable.
pub async fn remove_all(bus: &dyn Bus, filter: &str) -> BusResult<()> {
    // Trim only up to the current last message. A server that restarts may repeat a trim, and an
    // unbounded one would then remove later messages too.
    let Some(last) = retry_while_unavailable(|| bus.last(filter)).await? else { return Ok(()) };
    retry_while_unavailable(|| bus.trim(filter, last.sequence + 1)).await
}
