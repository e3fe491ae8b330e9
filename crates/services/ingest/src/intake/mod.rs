//! The queue through which every protocol writes to the streams.
//!
//! Batches wait here for one task that owns the writers. So each batch is written whole and in
//! order, even if the request that brought it is cancelled.

mod split;
mod store;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use portent_proto::event::v1::Clock;
use portent_proto::reading::v1::ReadingBatch;
use portent_runtime::{Platform, Vitals};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

pub use self::split::size_of_row;
use self::store::Store;
use crate::metrics;
use crate::run::{Counts, Run};

/// How many bytes of input may wait, counting [`BATCH_OVERHEAD_BYTES`] extra for each batch.
const QUEUE_BYTES: usize = 16 << 20;
const RUN_BYTES: usize = 512;

/// How often to look for partitions that are due a tick.
const TICK_CHECK: Duration = Duration::from_millis(100);

/// Why ingest takes no input at the moment.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Full(String),
    #[error("{0}")]
    Unavailable(String),
}

impl Refusal {
    pub(crate) fn stopping() -> Self {
        Self::Unavailable("ingest is stopping".to_owned())
    }
}

#[derive(Clone)]
pub(crate) struct Intake {
    jobs: mpsc::UnboundedSender<Job>,
    room: Arc<Semaphore>,
    refusal: watch::Receiver<Option<Refusal>>,
    /// The broker subscriptions required, less those active. Above zero, the broker's devices are
    /// cut off.
    missing_links: Arc<AtomicI32>,
    vitals: Vitals,
    _tasks: Arc<[AbortOnDropHandle<()>]>,
}

enum Job {
    Run(Box<Run>, OwnedSemaphorePermit, oneshot::Sender<()>),
    /// Advances the live clock to this time. A tick queues like a batch, so that it cannot overtake
    /// waiting readings.
    Tick(i64, oneshot::Sender<()>),
    /// Answered once every earlier job is stored.
    Flush(oneshot::Sender<()>),
}

/// Counts a subscription at the broker as active, until dropped.
pub(crate) struct Link<'a>(&'a AtomicI32);

impl Drop for Link<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// A handle on a queued batch, for awaiting its storage.
pub(crate) struct Receipt {
    counts: Counts,
    stored: oneshot::Receiver<()>,
}

impl Receipt {
    /// Waits, through outages and full streams, until JetStream has the whole batch.
    pub(crate) async fn stored(self) -> Result<Counts, Refusal> {
        self.stored.await.map(|()| self.counts).map_err(|_| Refusal::stopping())
    }
}

impl Intake {
    /// Starts the writer task. With `needs_broker`, stored batches are marked as cut off while no
    /// [`SubscriptionGuard`] is held.
    pub(crate) fn start(platform: &Platform, blank: ReadingBatch, needs_link: bool) -> Self {
        let clock = blank.clock();
        let missing_links = Arc::new(AtomicI32::new(needs_link.into()));
        let (jobs, queue) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(QUEUE_BYTES));
        let (reporter, refusal) = watch::channel(None);
        let store =
            Store::new(platform.clone(), blank, missing_links.clone(), room.clone(), reporter);
        let mut tasks = vec![tokio::spawn(store.run(queue))];
        if clock == Clock::Live {
            let refusal = refusal.clone();
            let is_up = move || refusal.borrow().is_none();
            tasks.push(tokio::spawn(tick(platform.clone(), jobs.clone(), is_up)));
        }
        Self {
            jobs,
            room,
            refusal,
            missing_links,
            vitals: platform.vitals().clone(),
            _tasks: tasks.into_iter().map(AbortOnDropHandle::new).collect(),
        }
    }

    pub(crate) fn link(&self) -> Link<'_> {
        self.missing_links.fetch_sub(1, Ordering::Relaxed);
        Link(&self.missing_links)
    }

    /// Why a batch would be refused now. `None` if input is being taken.
    pub(crate) fn refusal(&self) -> Option<Refusal> {
        self.refusal.borrow().clone()
    }

    /// Queues a batch without waiting, or refuses it.
    pub(crate) fn try_submit(&self, run: Run) -> Result<Receipt, Refusal> {
        self.refusal().map_or(Ok(()), Err)?;
        let room = self.room.clone().try_acquire_many_owned(cost(&run));
        let room = room.map_err(|_| Refusal::Full("the queue of ingest is full".to_owned()))?;
        Ok(self.queue(run, room))
    }

    /// Queues a batch, waiting while input is refused or the queue is full. If the future is
    /// dropped, nothing is queued.
    pub(crate) async fn submit(&self, run: Run) -> Receipt {
        // If the writer has ended, the receipt reports it.
        _ = self.refusal.clone().wait_for(Option::is_none).await;
        let room = self.room.clone().acquire_many_owned(cost(&run)).await;
        self.queue(run, room.expect("the semaphore is never closed"))
    }

    /// Waits until all that has been queued is stored.
    pub(crate) async fn flush(&self) {
        let (done, stored) = oneshot::channel();
        _ = self.jobs.send(Job::Flush(done));
        _ = stored.await;
    }

    fn queue(&self, run: Run, room: OwnedSemaphorePermit) -> Receipt {
        let (counts, (done, stored)) = (run.counts(), oneshot::channel());
        metrics::count_readings(run.protocol, counts.accepted);
        self.vitals.count("ingest", counts.accepted);
        _ = self.jobs.send(Job::Run(Box::new(run), room, done));
        Receipt { counts, stored }
    }
}

fn cost(run: &Run) -> u32 {
    (run.bytes + RUN_BYTES).min(QUEUE_BYTES) as u32
}

/// Queues ticks until shutdown. Ticks pause while input is refused, as silence then says nothing
/// about the devices.
async fn tick(platform: Platform, jobs: mpsc::UnboundedSender<Job>, is_up: impl Fn() -> bool) {
    while !platform.shutdown().is_cancelled() {
        if is_up() {
            let (done, stored) = oneshot::channel();
            _ = jobs.send(Job::Tick(platform.clock().now_ms(), done));
            _ = stored.await;
        }
        tokio::time::sleep(TICK_CHECK).await;
    }
}
