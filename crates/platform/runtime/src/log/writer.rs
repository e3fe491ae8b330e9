//! Appends to one subject so that each piece of output (one queued payload) is stored once.
//!
//! Every log message is a protobuf message of repeated fields, so pieces are joined by
//! concatenating their bytes. Joining matters because JetStream's cost is per message, and a fence
//! allows only one write in flight.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use portent_bus::{Bus, BusError, BusResult};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::appender::{Appender, AppenderContext, Piece, WriterState};
use super::position::{Position, Provenance};
use crate::lease::Lease;

/// How long after one write a writer waits to join more pieces into the next message. After an idle
/// period, the first message is sent at once.
const LINGER: Duration = Duration::from_millis(2);

/// How many bytes one [`Writers`] may queue, counting [`PIECE_OVERHEAD_BYTES`] extra per piece.
const QUEUE_BYTES: usize = 8 << 20;
const PIECE_OVERHEAD_BYTES: usize = 128;

/// The writers of one partition or process, with a common limit on what they queue.
pub struct Writers {
    shared: AppenderContext,
    /// A permit for each free byte of [`QUEUE_BYTES`].
    queue_space: Arc<Semaphore>,
    by_subject: HashMap<String, Writer>,
}

/// The only writer of one subject. Dropping it discards what has not been stored yet.
pub struct Writer {
    /// Sends pieces to the appender task. They are boxed to save memory: a channel preallocates 32
    /// slots, and a matcher has a writer for each pair of partitions.
    queue: mpsc::UnboundedSender<Box<Piece>>,
    queue_space: Arc<Semaphore>,
    state: watch::Receiver<WriterState>,
    /// The position of the last piece that was queued.
    queued: Position,
    _task: AbortOnDropHandle<()>,
}

/// Completes when everything that a writer had queued at some moment has been stored.
pub struct WriteBarrier {
    state: watch::Receiver<WriterState>,
    /// The position that must be stored for the barrier to complete.
    position: Position,
}

impl Writers {
    /// Writers that write only while `lease` is valid.
    pub fn new(bus: Arc<dyn Bus>, lease: Lease) -> Self {
        let queue_space = Arc::new(Semaphore::new(QUEUE_BYTES));
        let shared = AppenderContext { bus, lease, linger: LINGER, fragmenting: Arc::default() };
        Self { shared, queue_space, by_subject: HashMap::new() }
    }

    /// Turns off the short wait in which queued payloads are joined into one message, for a caller
    /// that does its own batching.
    #[must_use]
    pub fn without_linger(self) -> Self {
        Self { shared: AppenderContext { linger: Duration::ZERO, ..self.shared }, ..self }
    }

    /// The writer of a subject, which is created on first use.
    pub fn writer(&mut self, subject: &str) -> &mut Writer {
        self.resume(subject, Position::default())
    }

    /// As [`Self::writer`], for a subject that already holds the output up to `stored`.
    pub(crate) fn resume(&mut self, subject: &str, stored: Position) -> &mut Writer {
        self.by_subject.entry(subject.to_owned()).or_insert_with(|| {
            let (queue, pieces) = mpsc::unbounded_channel();
            let (reporter, state) = watch::channel(WriterState { stored, last_error: None });
            let appender = Appender::new(self.shared.clone(), subject.to_owned(), reporter);
            let _task = AbortOnDropHandle::new(tokio::spawn(appender.run(pieces)));
            Writer { queue, queue_space: self.queue_space.clone(), state, queued: stored, _task }
        })
    }

    /// A barrier for each writer, covering all that has been queued so far.
    pub fn barriers(&self) -> Vec<WriteBarrier> {
        self.by_subject.values().map(Writer::barrier).collect()
    }

    /// The last position queued on each subject.
    pub(crate) fn positions(&self) -> impl Iterator<Item = (&String, Position)> {
        self.by_subject.iter().map(|(subject, writer)| (subject, writer.queued))
    }

    /// The error of any writer whose last write failed.
    pub fn last_error(&self) -> Option<BusError> {
        self.by_subject.values().find_map(|writer| writer.state.borrow().last_error.clone())
    }

    /// The fraction of the queue that is in use.
    pub fn fill(&self) -> f64 {
        1.0 - self.queue_space.available_permits() as f64 / QUEUE_BYTES as f64
    }
}

impl Writer {
    /// Queues a piece of output, waiting while the queue is full. Positions must increase.
    pub async fn write(&mut self, position: Position, payload: Bytes, provenance: Provenance) {
        debug_assert!(position > self.queued);
        let cost = (payload.len() + PIECE_OVERHEAD_BYTES).min(QUEUE_BYTES) as u32;
        let queue_space = self.queue_space.clone().acquire_many_owned(cost).await;
        let _permit = queue_space.expect("the semaphore is never closed");
        self.queued = position;
        // Sending fails only if the appender task has ended, which `WriteBarrier::wait` reports.
        _ = self.queue.send(Box::new(Piece { position, payload, provenance, _permit }));
    }

    /// A barrier that covers all that has been queued so far.
    pub fn barrier(&self) -> WriteBarrier {
        WriteBarrier { state: self.state.clone(), position: self.queued }
    }
}

impl WriteBarrier {
    /// Waits until the output is stored, through outages and full streams. Fails if the writer is
    /// dropped first.
    pub async fn wait(mut self) -> BusResult<()> {
        let stored = self.state.wait_for(|state| state.stored >= self.position).await;
        stored.map(drop).map_err(|_| BusError::Unavailable("the writer has stopped".to_owned()))
    }
}
