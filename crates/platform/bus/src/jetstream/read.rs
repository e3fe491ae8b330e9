//! Reads a stream in order, through pull consumers.
//!
//! The ready-made consumers of `async-nats` are not enough. The ordered consumer restarts from
//! sequence 1 if it is recreated before its first message. No consumer notices that its last
//! delivery was lost, and consumers share no flow control. So this module tracks the position
//! itself, and replaces its consumer after any error.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_nats::header::NATS_LAST_CONSUMER;
use async_nats::jetstream::consumer::pull::{self, BatchConfig};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer};
use async_nats::{StatusCode, Subscriber, jetstream};
use futures_util::{Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::stalls::ProgressReporter;
use super::{JetStream, headers_of};
use crate::bus::Bus;
use crate::error::{BusError, BusResult, unavailable};
use crate::message::{Bookmark, Headers, Message, stream_of};
use crate::retry::Backoff;

/// The most messages that one pull request asks for.
const PULL_MESSAGES: usize = 256;
/// The most bytes that one pull request asks for.
const PULL_BYTES: usize = 1 << 20;
/// How long a pull request waits on the server for new messages.
const PULL_EXPIRY: Duration = Duration::from_secs(10);
/// How often the server signals that a waiting pull request is still alive.
const IDLE_SIGNAL: Duration = Duration::from_millis(1_500);
/// A consumer that sends nothing for this long, not even an idle signal, is replaced.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(4);

/// How many bytes all of a connection's readers together may have requested and not yet received.
/// Replies to other requests queue behind these bytes, and the server closes a connection that has
/// 64 MiB pending.
pub(super) const WINDOW_BYTES: usize = 2 * PULL_BYTES;

/// How many bytes one reader may buffer for its caller.
const BUFFER_BYTES: usize = 3 * PULL_BYTES;

/// How long the server keeps the consumer of a reader that has gone.
const ABANDONED_AFTER: Duration = Duration::from_secs(20);

/// A message in a reader's buffer, with the permit for the space that it takes there.
type Buffered = BusResult<(Message, OwnedSemaphorePermit)>;

pub(super) fn read(
    bus: JetStream,
    filter: String,
    after: Bookmark,
) -> impl Stream<Item = BusResult<Message>> {
    async_stream::stream! {
            let (buffer, mut messages) = mpsc::unbounded_channel();
            let buffer_space = Arc::new(Semaphore::new(BUFFER_BYTES));
    let progress = bus.stalls.watch(&filter);
            let mean_message_bytes = PULL_BYTES;
        let puller = Puller { bus, filter, after, buffer, buffer_space, progress, mean_message_bytes };
            // Pull in a separate task, so that a caller who stops reading holds none of the
            // `WINDOW_BYTES` that all readers share.
            let _task = AbortOnDropHandle::new(tokio::spawn(puller.run()));
            while let Some(buffered) = messages.recv().await {
                yield buffered.map(|(message, _permit)| message);
            }
        }
}

/// The task that pulls one reader's messages into its buffer.
struct Puller {
    bus: JetStream,
    filter: String,
    /// The position after the last message that was put in the buffer.
    after: Bookmark,
    buffer: mpsc::UnboundedSender<Buffered>,
    /// A permit for each free byte of the buffer.
    buffer_space: Arc<Semaphore>,
    /// Where failures are reported, so that a stalled reader can be detected.
    progress: ProgressReporter,
    /// The mean size of the last pull's messages, used to estimate how much of [`WINDOW_BYTES`] the
    /// next pull needs.
    mean_message_bytes: usize,
}

/// One consumer on the server. It is replaced as soon as a delivery may have been lost.
struct ConsumerSession {
    consumer: PullConsumer,
    /// The prefix of the subjects on which the server answers pull requests.
    inbox: String,
    replies: Subscriber,
    /// How many pull requests have been sent.
    pulls: u64,
    /// How many messages have arrived from this consumer.
    delivered: u64,
    /// How many messages the server has yet to deliver to this consumer, as it last reported.
    pending: u64,
    /// Whether the next message exceeds [`PULL_BYTES`], as only a non-Portent client's can.
    is_oversized: bool,
}

impl Puller {
    async fn run(mut self) {
        let mut backoff = Backoff::default();
        loop {
            let Err(error) = self.follow(&mut backoff).await;
            if !matches!(error, BusError::Unavailable(_)) {
                return drop(self.buffer.send(Err(error)));
            }
            self.progress.note_failure(&error);
            backoff.pause(&error).await;
        }
    }

    /// Creates a consumer, and pulls from it until an error occurs.
    async fn follow(&mut self, backoff: &mut Backoff) -> BusResult<Infallible> {
        let mut session = self.open().await?;
        loop {
            drop(self.buffer_space.acquire_many(PULL_BYTES as u32).await);
            let waiting_bytes = (session.pending as usize).saturating_mul(self.mean_message_bytes);
            let window = self.bus.window.clone();
            let _window_permit = match waiting_bytes.min(PULL_BYTES) {
                0 => None,
                bytes => window.acquire_many_owned(bytes as u32).await.ok(),
            };
            self.pull(&mut session).await?;
            *backoff = Backoff::default();
        }
    }

    /// Creates a consumer that starts after the last message read. Fails if that message is gone.
    async fn open(&self) -> BusResult<ConsumerSession> {
        let JetStream { context, prefix, .. } = &self.bus;
        let start_sequence = self.after.sequence + 1;
        let config = pull::Config {
            filter_subject: prefix.subject(&self.filter),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
            ack_policy: AckPolicy::None,
            inactive_threshold: ABANDONED_AFTER,
            memory_storage: true,
            num_replicas: 1,
            ..Default::default()
        };
        let consumer = context.create_consumer_on_stream(config, prefix.stream(&self.filter)).await;
        let consumer = consumer.map_err(unavailable)?;
        // Check that the last message read still exists. Once per consumer is enough: a stream only
        // loses its newest messages when the server stops, which also ends the consumer.
        if !self.bus.has_bookmark(stream_of(&self.filter), self.after).await? {
            return Err(BusError::BookmarkLost(stream_of(&self.filter).to_owned()));
        }
        let inbox = context.client().new_inbox();
        let replies = context.client().subscribe(format!("{inbox}.*")).await;
        Ok(ConsumerSession {
            pending: consumer.cached_info().num_pending,
            consumer,
            inbox,
            replies: replies.map_err(unavailable)?,
            pulls: 0,
            delivered: 0,
            is_oversized: false,
        })
    }

    /// Fetches the messages that are waiting, or long-polls if there are none.
    async fn pull(&mut self, session: &mut ConsumerSession) -> BusResult<()> {
        let (batch, max_bytes) = match std::mem::take(&mut session.is_oversized) {
            true => (1, 0),
            false => (PULL_MESSAGES, PULL_BYTES),
        };
        let mut request = BatchConfig { batch, max_bytes, ..BatchConfig::default() };
        match std::mem::take(&mut session.pending) {
            0 => (request.expires, request.idle_heartbeat) = (Some(PULL_EXPIRY), IDLE_SIGNAL),
            _ => request.no_wait = true,
        }
        session.pulls += 1;
        let reply_to = format!("{}.{}", session.inbox, session.pulls);
        let sent = session.consumer.request_batch(request, reply_to.clone().into()).await;
        sent.map_err(unavailable)?;

        let (mut messages, mut bytes) = (0, 0);
        while messages < batch && bytes < PULL_BYTES {
            let reply = timeout(SILENCE_TIMEOUT, session.replies.next()).await.ok().flatten();
            let reply = reply.ok_or_else(|| unavailable("the consumer is silent"))?;
            let description = reply.description.as_deref().unwrap_or_default();
            let is_over_max_bytes = description.ends_with("Exceeds MaxBytes");
            match reply.status {
                None => {
                    (messages, bytes) = (messages + 1, bytes + reply.length);
                    self.mean_message_bytes = bytes / messages;
                    self.deliver(session, reply).await?;
                }
                // Ignore a status message that answers an earlier pull request.
                Some(_) if *reply.subject != reply_to => continue,
                Some(StatusCode::IDLE_HEARTBEAT) => {
                    let sent = reply.headers.as_ref().and_then(|it| it.get(NATS_LAST_CONSUMER));
                    let sent = sent.and_then(|count| count.as_str().parse().ok());
                    if sent.is_some_and(|sent: u64| sent > session.delivered) {
                        return Err(unavailable("a delivery was lost"));
                    }
                }
                Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT) => break,
                Some(StatusCode::REQUEST_TERMINATED) if is_over_max_bytes => {
                    session.is_oversized = messages == 0;
                    session.pending = session.pending.max(1);
                    break;
                }
                Some(code) => return Err(unavailable(format!("a pull got {code} {description}"))),
            }
            self.progress.note_progress();
        }
        Ok(())
    }

    /// Puts a received message in the reader's buffer. Fails if an earlier delivery was lost.
    async fn deliver(
        &mut self,
        session: &mut ConsumerSession,
        message: async_nats::Message,
    ) -> BusResult<()> {
        let delivery = jetstream::Message { message, context: self.bus.context.clone() };
        let info = delivery.info().map_err(unavailable)?;
        session.delivered += 1;
        if info.consumer_sequence != session.delivered {
            return Err(unavailable("a delivery was lost"));
        }
        session.pending = info.pending;
        // Skip messages that were already read. A server whose copy of the stream is behind starts
        // the consumer at the end of that copy, which is before the requested sequence.
        if info.stream_sequence <= self.after.sequence {
            return Ok(());
        }
        let message = Message {
            subject: self.bus.prefix.strip(&delivery.subject).to_owned(),
            sequence: info.stream_sequence,
            stored_ms: (info.published.unix_timestamp_nanos() / 1_000_000) as i64,
            headers: delivery.headers.as_ref().map_or_else(Headers::new, headers_of),
            payload: delivery.payload.clone(),
            pending: info.pending,
        };
        self.after = message.bookmark();
        let cost = delivery.length.min(PULL_BYTES) as u32;
        let buffer_space =
            self.buffer_space.clone().acquire_many_owned(cost).await.map_err(unavailable)?;
        _ = self.buffer.send(Ok((message, buffer_space)));
        Ok(())
    }
}
