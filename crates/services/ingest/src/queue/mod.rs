//! The queue through which every protocol writes to the streams.
//!
//! Batches wait here for a single task, which does all the writing. So each batch is written whole
//! and in order, even if the request that brought it is cancelled.

mod partitioner;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use portent_proto::event::v1::Clock;
use portent_proto::reading::v1::ReadingBatch;
use portent_runtime::{Platform, WorkStats};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

pub use self::partitioner::max_encoded_size;
use self::writer::QueueWriter;
use crate::batch::{IngestBatch, IngestCounts};
use crate::metrics;

/// How many bytes of input may wait, counting [`BATCH_OVERHEAD_BYTES`] extra for each batch.
const QUEUE_BYTES: usize = 16 << 20;
const BATCH_OVERHEAD_BYTES: usize = 512;

/// How often to look for partitions that are due a tick.
const TICK_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Why ingest takes no input at the moment.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    /// A queue, buffer or stream is full. The string says which.
    #[error("{0}")]
    Full(String),
    /// NATS cannot be written to, or ingest is stopping. The string gives the reason.
    #[error("{0}")]
    Unavailable(String),
}

impl Refusal {
    pub(crate) fn stopping() -> Self {
        Self::Unavailable("ingest is stopping".to_owned())
    }
}

/// The handle through which protocols submit batches.
#[derive(Clone)]
pub(crate) struct IngestQueue {
    jobs: mpsc::UnboundedSender<WriterJob>,
    /// One permit for each free byte of [`QUEUE_BYTES`].
    queue_space: Arc<Semaphore>,
    /// Why input is currently refused, if it is.
    refusal: watch::Receiver<Option<Refusal>>,
    /// The number of MQTT subscriptions required (1 with a broker, else 0) minus the number active.
    /// While it is positive, ingest cannot hear the broker's devices.
    missing_subscriptions: Arc<AtomicI32>,
    stats: WorkStats,
    _tasks: Arc<[AbortOnDropHandle<()>]>,
}

/// Work for the writer task. A job's `oneshot::Sender` is signalled once its writes are stored.
enum WriterJob {
    /// Writes a batch. The permit holds the batch's space in the queue.
    Write(Box<IngestBatch>, OwnedSemaphorePermit, oneshot::Sender<()>),
    /// Advances the live clock to this time. A tick queues like a batch, so that it cannot overtake
    /// waiting readings.
    Tick(i64, oneshot::Sender<()>),
    /// Answered once every earlier job is stored.
    Flush(oneshot::Sender<()>),
}

/// A guard that counts an MQTT subscription as active until it is dropped.
pub(crate) struct SubscriptionGuard<'a>(&'a AtomicI32);

impl Drop for SubscriptionGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// A handle on a queued batch, for awaiting its storage.
pub(crate) struct Receipt {
    counts: IngestCounts,
    stored: oneshot::Receiver<()>,
}

impl Receipt {
    /// Waits, through outages and full streams, until JetStream has the whole batch.
    pub(crate) async fn stored(self) -> Result<IngestCounts, Refusal> {
        self.stored.await.map(|()| self.counts).map_err(|_| Refusal::stopping())
    }
}

impl IngestQueue {
    /// Starts the writer task. Every stored batch starts as a copy of `template`. With
    /// `needs_broker`, batches written while no [`SubscriptionGuard`] exists are flagged
    /// `is_cut_off`, meaning that ingest was disconnected from the MQTT broker.
    pub(crate) fn start(platform: &Platform, template: ReadingBatch, needs_broker: bool) -> Self {
        let clock = template.clock();
        let (jobs, queue) = mpsc::unbounded_channel();
        let writer = QueueWriter::new(platform.clone(), template, needs_broker);
        let missing_subscriptions = writer.missing_subscriptions.clone();
        let queue_space = writer.queue_space.clone();
        let refusal = writer.refusal.subscribe();
        let mut tasks = vec![tokio::spawn(writer.run(queue))];
        if clock == Clock::Live {
            let refusal = refusal.clone();
            let is_up = move || refusal.borrow().is_none();
            tasks.push(tokio::spawn(tick(platform.clone(), jobs.clone(), is_up)));
        }
        let _tasks = tasks.into_iter().map(AbortOnDropHandle::new).collect();
        let stats = platform.stats().clone();
        Self { jobs, queue_space, refusal, missing_subscriptions, stats, _tasks }
    }

    pub(crate) fn subscription_guard(&self) -> SubscriptionGuard<'_> {
        self.missing_subscriptions.fetch_sub(1, Ordering::Relaxed);
        SubscriptionGuard(&self.missing_subscriptions)
    }

    /// Why a batch would be refused now. `None` if input is being taken.
    pub(crate) fn refusal(&self) -> Option<Refusal> {
        self.refusal.borrow().clone()
    }

    /// Queues a batch without waiting, or refuses it.
    pub(crate) fn try_submit(&self, input: IngestBatch) -> Result<Receipt, Refusal> {
        self.refusal().map_or(Ok(()), Err)?;
        let queue_space = self.queue_space.clone().try_acquire_many_owned(queued_size(&input));
        let queue_space =
            queue_space.map_err(|_| Refusal::Full("the queue of ingest is full".to_owned()))?;
        Ok(self.enqueue(input, queue_space))
    }

    /// Queues a batch, waiting while input is refused or the queue is full. If the future is
    /// dropped, nothing is queued.
    pub(crate) async fn submit(&self, input: IngestBatch) -> Receipt {
        // An error means that the writer task has ended, which the receipt will report.
        _ = self.refusal.clone().wait_for(Option::is_none).await;
        let queue_space = self.queue_space.clone().acquire_many_owned(queued_size(&input)).await;
        self.enqueue(input, queue_space.expect("the semaphore is never closed"))
    }

    /// Waits until all that has been queued is stored.
    pub(crate) async fn flush(&self) {
        let (done, stored) = oneshot::channel();
        _ = self.jobs.send(WriterJob::Flush(done));
        _ = stored.await;
    }

    fn enqueue(&self, input: IngestBatch, queue_space: OwnedSemaphorePermit) -> Receipt {
        let counts = input.counts();
        let (done, stored) = oneshot::channel();
        metrics::count_readings(input.protocol, counts.accepted);
        self.stats.count("ingest", counts.accepted);
        _ = self.jobs.send(WriterJob::Write(Box::new(input), queue_space, done));
        Receipt { counts, stored }
    }
}

/// How many bytes of [`QUEUE_BYTES`] a batch takes.
fn queued_size(input: &IngestBatch) -> u32 {
    (input.bytes + BATCH_OVERHEAD_BYTES).min(QUEUE_BYTES) as u32
}

/// Queues ticks until shutdown. No ticks are sent while input is refused, since devices would then
/// seem silent although they may be sending.
async fn tick(
    platform: Platform,
    jobs: mpsc::UnboundedSender<WriterJob>,
    is_up: impl Fn() -> bool,
) {
    while !platform.shutdown().is_cancelled() {
        if is_up() {
            let (done, stored) = oneshot::channel();
            _ = jobs.send(WriterJob::Tick(platform.clock().now_ms(), done));
            _ = stored.await;
        }
        tokio::time::sleep(TICK_CHECK_INTERVAL).await;
    }
}
