//! The task behind a [`Writer`](super::Writer), which joins queued payloads ("pieces") into
//! messages and appends them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use portent_bus::{Backoff, Bus, BusError, BusResult, MAX_PAYLOAD_BYTES, retry_while_unavailable};
use tokio::sync::{Mutex, OwnedSemaphorePermit, mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::envelope::{Envelope, Location};
use super::position::{Position, Provenance};
use crate::lease::Lease;
use crate::streams::{IDLE_WRITER_TIMEOUT, RetentionPolicy, Stream};

/// The most bytes of pieces that are joined into one message. This is small because each subject's
/// last message is never trimmed, and so takes up space indefinitely.
const FULL_MESSAGE_BYTES: usize = 256 << 10;

/// The most pieces in a message. A header lists them, and NATS allows only 64 KiB of headers.
const MAX_PIECES: usize = 1_500;

/// For this long after its last write, an idle writer keeps checking that a power loss has not
/// undone the write. nats-server syncs its files to disk only every two minutes.
const UNSYNCED_PERIOD: Duration = Duration::from_secs(300);
/// The shortest and the longest wait between an idle writer's checks that its last write still
/// exists.
const CHECK_INTERVALS: (Duration, Duration) = (Duration::from_secs(4), Duration::from_secs(30));

/// One payload that a writer has queued.
pub(super) struct Piece {
    pub(super) position: Position,
    pub(super) payload: Bytes,
    pub(super) provenance: Provenance,
    /// The piece's space in the writers' queue, which is freed when the piece is dropped.
    pub(super) _permit: OwnedSemaphorePermit,
}

/// The stored position and last error, which an appender publishes to its writer.
#[derive(Clone)]
pub(super) struct WriterState {
    /// The position up to which the output is stored.
    pub(super) stored: Position,
    /// Why the last write failed. `None` if it succeeded.
    pub(super) last_error: Option<BusError>,
}

/// What the appenders of one [`Writers`](super::Writers) have in common.
#[derive(Clone)]
pub(super) struct AppenderContext {
    pub(super) bus: Arc<dyn Bus>,
    pub(super) lease: Lease,
    /// The minimum time between two messages, unless more pieces are already waiting. Pieces that
    /// arrive meanwhile are joined.
    pub(super) linger: Duration,
    /// A lock that lets only one appender at a time store a large payload as fragments. Several
    /// could fill a stream without completing any payload.
    pub(super) fragmenting: Arc<Mutex<()>>,
}

/// Appends one subject's queued pieces, with one write in flight.
pub(super) struct Appender {
    shared: AppenderContext,
    subject: String,
    /// Publishes the stored position and the last error to the writer.
    reporter: watch::Sender<WriterState>,
    /// The sequence that the next compare-and-set expects: that of the subject's last message, or 0
    /// if the subject is empty.
    fence: u64,
    /// The sequence of the subject's last known message, for the `Portent-Previous` header. Unlike
    /// `fence`, it is kept after that message has left the stream.
    previous: u64,
    /// Whether the subject has lost its newest messages, as in a power loss. A reader only detects
    /// the gap when another message arrives, so an empty message is written.
    has_lost_end: bool,
    /// When this appender last stored a message.
    written: Instant,
}

impl Appender {
    pub(super) fn new(
        shared: AppenderContext,
        subject: String,
        reporter: watch::Sender<WriterState>,
    ) -> Self {
        let written = Instant::now();
        Self { shared, subject, reporter, fence: 0, previous: 0, has_lost_end: false, written }
    }

    pub(super) async fn run(mut self, mut pieces: mpsc::UnboundedReceiver<Box<Piece>>) {
        let mut queue = VecDeque::new();
        let mut backoff = Backoff::default();
        let mut next_write = Instant::now();
        self.read_back().await;
        loop {
            if queue.is_empty() && !self.has_lost_end {
                let Ok(piece) = timeout(self.check_interval(), pieces.recv()).await else {
                    self.read_back().await;
                    continue;
                };
                let Some(piece) = piece else { return };
                queue.push_back(piece);
                if next_write > Instant::now() {
                    sleep_until(next_write).await;
                }
                queue.extend(std::iter::from_fn(|| pieces.try_recv().ok()));
            }
            let stored = self.stored();
            queue.drain(..queue.partition_point(|piece| piece.position <= stored));
            if queue.is_empty() && !self.has_lost_end {
                continue;
            }
            self.shared.lease.wait_until_valid().await;
            next_write = Instant::now() + self.shared.linger;
            match self.append(&queue).await {
                Ok(()) => backoff = Backoff::default(),
                Err(error) => {
                    self.report_error(&error);
                    backoff.pause(&error).await;
                    if !matches!(error, BusError::Full(_)) {
                        self.read_back().await;
                    }
                }
            }
        }
    }

    /// How long to wait, when idle, before checking again that the last write has not been lost.
    fn check_interval(&self) -> Duration {
        let (idle, (shortest, longest)) = (self.written.elapsed(), CHECK_INTERVALS);
        if idle < UNSYNCED_PERIOD { idle.clamp(shortest, longest) } else { Duration::MAX }
    }

    /// The position up to which the output is stored.
    fn stored(&self) -> Position {
        self.reporter.borrow().stored
    }

    fn report_error(&self, last_error: &BusError) {
        self.reporter.send_modify(|state| state.last_error = Some(last_error.clone()));
    }

    /// Reads the subject's last message, and updates the fence and the stored position from it. The
    /// subject may have advanced through a write whose acknowledgement was lost, or through another
    /// owner of the partition. Either would have written the same output as this appender.
    async fn read_back(&mut self) {
        let last = retry_while_unavailable(|| self.shared.bus.last(&self.subject)).await;
        let Ok(last) = last else { return };
        let position = last.as_ref().and_then(|last| Envelope::parse(last).position);
        match last {
            Some(last) => self.advance(last.sequence, position.unwrap_or_default()),
            None => self.fence = 0,
        }
        // If NATS has lost the subject's last messages, `has_lost_end` causes an empty message to
        // be written, which reveals the gap to readers. Never set it for a stream that keeps only
        // each subject's latest message, where the empty one would replace the value.
        let is_log = Stream::of_subject(&self.subject)
            .is_some_and(|it| it.retention != RetentionPolicy::Latest);
        self.has_lost_end = is_log && position.unwrap_or_default() < self.stored();
    }

    /// Records that the subject's last message has this sequence, and that all output up to
    /// `position` is stored.
    fn advance(&mut self, sequence: u64, position: Position) {
        (self.fence, self.previous, self.has_lost_end) = (sequence, sequence, false);
        self.reporter.send_modify(|state| {
            *state = WriterState { stored: state.stored.max(position), last_error: None };
        });
    }

    /// Stores one message with as many of the queue's first pieces as fit, or an empty one if none.
    async fn append(&mut self, queue: &VecDeque<Box<Piece>>) -> BusResult<()> {
        let mut joined = BytesMut::new();
        let mut envelope = Envelope::default();
        let mut last: Option<&Piece> = None;
        for piece in queue.iter().take(MAX_PIECES) {
            let (own, all) = (&piece.provenance, &mut envelope.provenance);
            if let Some(last) = last {
                // A message has only one trace context, so do not join pieces of different traces.
                let traces = own.trace.as_ref().zip(all.trace.as_ref());
                let same_trace = traces.is_none_or(|(a, b)| a.is_same_trace(b));
                if !same_trace || joined.len() + piece.payload.len() > FULL_MESSAGE_BYTES {
                    break;
                }
                envelope.pieces.push(last.position, last.payload.len());
            }
            joined.extend_from_slice(&piece.payload);
            all.arrival_ms = all.arrival_ms.into_iter().chain(own.arrival_ms).min();
            all.trace = all.trace.take().or_else(|| own.trace.clone());
            last = Some(piece);
        }
        envelope.position = last.map(|piece| piece.position);
        match joined.freeze() {
            payload if payload.len() > MAX_PAYLOAD_BYTES => self.fragment(envelope, payload).await,
            payload => self.store(envelope, payload).await,
        }
    }

    /// Splits a payload that is too large for one message into fragments, and stores them on the
    /// appender's subject. Unlike a blob, they are trimmed and expire with the other messages.
    async fn fragment(&mut self, envelope: Envelope, payload: Bytes) -> BusResult<()> {
        let _guard = self.shared.fragmenting.clone().lock_owned().await;
        let fragments = payload.chunks(MAX_PAYLOAD_BYTES).map(|part| payload.slice_ref(part));
        let count = fragments.len();
        for (index, fragment) in fragments.enumerate() {
            let own = Envelope { location: Location::Fragment(index), ..Envelope::default() };
            self.store_fragment(own, fragment).await?;
        }
        let Envelope { position, provenance, .. } = envelope;
        let own = Envelope {
            position,
            location: Location::Fragments(count),
            provenance,
            ..Envelope::default()
        };
        self.store_fragment(own, Bytes::new()).await
    }

    /// Stores one fragment, and retries while the stream is full. Restarting from the first
    /// fragment would fill the stream with parts of one payload.
    async fn store_fragment(&mut self, envelope: Envelope, payload: Bytes) -> BusResult<()> {
        let mut backoff = Backoff::default();
        loop {
            match self.store(envelope.clone(), payload.clone()).await {
                Err(error @ BusError::Full(_)) => {
                    self.report_error(&error);
                    backoff.pause(&error).await;
                }
                stored => return stored,
            }
        }
    }

    /// Appends one message. If `envelope` has no position, the last stored position is used.
    async fn store(&mut self, mut envelope: Envelope, payload: Bytes) -> BusResult<()> {
        let stored = self.stored();
        let position = *envelope.position.get_or_insert(stored);
        // Readers forget a long-idle subject, and then take any `follows` position other than the
        // default for a gap. So use the default if the subject has long been idle and is now empty
        // (`fence` is 0).
        let may_be_forgotten = self.fence == 0 && self.written.elapsed() > IDLE_WRITER_TIMEOUT / 2;
        envelope.follows = Some(if may_be_forgotten { Position::default() } else { stored });
        envelope.previous = self.previous;
        let headers = envelope.into_headers();
        let sequence = self.shared.bus.append(&self.subject, self.fence, &headers, payload).await?;
        self.advance(sequence, position);
        self.written = Instant::now();
        Ok(())
    }
}
