//! Appends to one subject so that each piece of output is stored once.
//!
//! Every log's message is a protobuf message of repeated fields, so pieces are joined by putting
//! their bytes end to end. That matters because JetStream costs per message, and because a fence
//! allows only one write in flight.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use portent_bus::{Backoff, Bus, BusError, MAX_PAYLOAD_BYTES, blob, persist};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Envelope, Position, Provenance};
use crate::Lease;

/// The least time between two small messages. After a quiet spell, the first goes at once.
const LINGER: Duration = Duration::from_millis(2);

/// Pieces are joined up to this size. Each subject's last message is never trimmed.
const FULL_MESSAGE_BYTES: usize = 256 << 10;

/// How much one [`Writers`] may have queued, counting [`PIECE_BYTES`] more for each piece.
const QUEUE_BYTES: usize = 8 << 20;
const PIECE_BYTES: usize = 128;

const LARGE_PAYLOADS: &str = "payload";

/// The writers of one partition or process, with a common limit on what they queue.
pub struct Writers {
    bus: Arc<dyn Bus>,
    lease: Lease,
    linger: Duration,
    room: Arc<Semaphore>,
    by_subject: HashMap<String, Writer>,
}

/// The only writer of one subject. What it has not stored when it is dropped is lost.
pub struct Writer {
    /// A channel has room for 32 from the start, and a matcher has a writer for each pair of
    /// partitions, so the pieces are boxed.
    queue: mpsc::UnboundedSender<Box<Piece>>,
    room: Arc<Semaphore>,
    state: watch::Receiver<State>,
    queued: Position,
    _task: AbortOnDropHandle<()>,
}

/// Tells when all that a writer had been given by some moment has been stored.
pub struct Stored {
    state: watch::Receiver<State>,
    position: Position,
}

struct Piece {
    position: Position,
    payload: Bytes,
    provenance: Provenance,
    _room: OwnedSemaphorePermit,
}

#[derive(Clone, Default)]
struct State {
    stored: Position,
    /// Why the last write failed, if it did.
    obstacle: Option<BusError>,
}

impl Writers {
    /// They write only while the lease is held.
    pub fn new(bus: Arc<dyn Bus>, lease: Lease) -> Self {
        let room = Arc::new(Semaphore::new(QUEUE_BYTES));
        Self { bus, lease, linger: LINGER, room, by_subject: HashMap::new() }
    }

    /// For a caller that gathers its own pieces: they do not wait for more to join them.
    #[must_use]
    pub fn without_linger(self) -> Self {
        Self { linger: Duration::ZERO, ..self }
    }

    /// The writer of a subject.
    pub fn to(&mut self, subject: &str) -> &mut Writer {
        self.by_subject.entry(subject.to_owned()).or_insert_with(|| {
            let (queue, pieces) = mpsc::unbounded_channel();
            let (reporter, state) = watch::channel(State::default());
            let (bus, lease, subject) = (self.bus.clone(), self.lease.clone(), subject.to_owned());
            let appender = Appender { bus, lease, subject, reporter, fence: 0, previous: 0 };
            let _task = AbortOnDropHandle::new(tokio::spawn(appender.run(pieces, self.linger)));
            Writer { queue, room: self.room.clone(), state, queued: Position::default(), _task }
        })
    }

    /// One for each writer, for all that has been queued so far.
    pub fn stored(&self) -> Vec<Stored> {
        self.by_subject.values().map(Writer::stored).collect()
    }

    /// Why some writer cannot write at the moment, if one cannot.
    pub fn obstacle(&self) -> Option<BusError> {
        self.by_subject.values().find_map(|writer| writer.state.borrow().obstacle.clone())
    }

    /// The share of the queue that is in use.
    pub fn fill(&self) -> f64 {
        1.0 - self.room.available_permits() as f64 / QUEUE_BYTES as f64
    }
}

impl Writer {
    /// Queues a piece of output, once there is room. Positions must rise.
    pub async fn write(&mut self, position: Position, payload: Bytes, provenance: Provenance) {
        debug_assert!(position > self.queued);
        let cost = (payload.len() + PIECE_BYTES).min(QUEUE_BYTES) as u32;
        let room = self.room.clone().acquire_many_owned(cost).await;
        let _room = room.expect("the semaphore is never closed");
        self.queued = position;
        // If the task has ended, `Stored::wait` says so.
        _ = self.queue.send(Box::new(Piece { position, payload, provenance, _room }));
    }

    /// For all that has been queued so far.
    pub fn stored(&self) -> Stored {
        Stored { state: self.state.clone(), position: self.queued }
    }
}

impl Stored {
    /// Waits, through outages and full streams. Fails if the writer is dropped first.
    pub async fn wait(mut self) -> Result<(), BusError> {
        let stored = self.state.wait_for(|state| state.stored >= self.position).await;
        stored.map(drop).map_err(|_| BusError::Unavailable("the writer has stopped".to_owned()))
    }
}

struct Appender {
    bus: Arc<dyn Bus>,
    lease: Lease,
    subject: String,
    reporter: watch::Sender<State>,
    /// The sequence of the subject's last message, or 0 if it has none.
    fence: u64,
    /// The same, but remembered after that message has left the stream.
    previous: u64,
}

impl Appender {
    async fn run(mut self, mut pieces: mpsc::UnboundedReceiver<Box<Piece>>, linger: Duration) {
        let (mut queue, mut backoff) = (VecDeque::new(), Backoff::default());
        let mut next_write = Instant::now();
        self.read_back().await;
        loop {
            if queue.is_empty() {
                let Some(piece) = pieces.recv().await else { return };
                queue.push_back(piece);
                if next_write > Instant::now() {
                    tokio::time::sleep_until(next_write).await;
                }
                queue.extend(std::iter::from_fn(|| pieces.try_recv().ok()));
            }
            let stored = self.reporter.borrow().stored;
            queue.drain(..queue.partition_point(|piece| piece.position <= stored));
            if queue.is_empty() {
                continue;
            }
            self.lease.held().await;
            next_write = Instant::now() + linger;
            match self.append(&queue).await {
                Ok(()) => backoff = Backoff::default(),
                Err(error) => {
                    self.reporter.send_modify(|state| state.obstacle = Some(error.clone()));
                    backoff.pause(&error).await;
                    if !matches!(error, BusError::Full(_)) {
                        self.read_back().await;
                    }
                }
            }
        }
    }

    /// Learns how far the subject has come, whether by a write whose answer was lost or by another
    /// owner of the partition. Either would have written the same.
    async fn read_back(&mut self) {
        let Ok(last) = persist(|| self.bus.last(&self.subject)).await else { return };
        self.fence = 0;
        if let Some(last) = last {
            self.advance(last.sequence, Envelope::of(&last).position.unwrap_or_default());
        }
    }

    fn advance(&mut self, sequence: u64, position: Position) {
        (self.fence, self.previous) = (sequence, sequence);
        self.reporter.send_modify(|state| {
            *state = State { stored: state.stored.max(position), obstacle: None };
        });
    }

    /// Stores as many pieces from the front as make one message.
    async fn append(&mut self, queue: &VecDeque<Box<Piece>>) -> Result<(), BusError> {
        let (mut joined, mut position) = (BytesMut::new(), Position::default());
        let mut provenance = Provenance::default();
        for piece in queue {
            let Provenance { arrival_ms, trace } = &piece.provenance;
            let fits = joined.len() + piece.payload.len() <= FULL_MESSAGE_BYTES;
            // A message carries one trace.
            let same_trace =
                trace.as_ref().zip(provenance.trace.as_ref()).is_none_or(|(a, b)| a.is_with(b));
            if !(joined.is_empty() || fits && same_trace) {
                break;
            }
            joined.extend_from_slice(&piece.payload);
            position = piece.position;
            provenance.arrival_ms = provenance.arrival_ms.into_iter().chain(*arrival_ms).min();
            provenance.trace = provenance.trace.or_else(|| trace.clone());
        }

        let (mut payload, mut blob) = (joined.freeze(), None);
        if payload.len() > MAX_PAYLOAD_BYTES {
            blob = Some(blob::put(&*self.bus, LARGE_PAYLOADS, &payload).await?.name);
            payload.clear();
        }
        let envelope =
            Envelope { position: Some(position), previous: self.previous, blob, provenance };
        let headers = envelope.into_headers();
        let sequence = self.bus.append(&self.subject, self.fence, &headers, payload).await?;
        self.advance(sequence, position);
        Ok(())
    }
}
