//! How much a replica does at once.

use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry::metrics::UpDownCounter;
use portent_runtime::telemetry::meter;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tonic::Status;

/// Checking a large file takes a core, and many times the file's size in memory.
static CHECKERS: Semaphore = Semaphore::const_new(2);

/// Work on a data set may take minutes, which a deployment should not wait for.
static DATASET_WORKERS: Semaphore = Semaphore::const_new(2);

/// Places for one kind of work. What finds none free is refused.
pub(crate) struct Places {
    kind: &'static str,
    count: usize,
    free: Arc<Semaphore>,
    taken: UpDownCounter<i64>,
}

/// Freed when dropped.
pub(crate) struct Place {
    label: [KeyValue; 1],
    taken: UpDownCounter<i64>,
    _permit: OwnedSemaphorePermit,
}

impl Places {
    pub(crate) fn new(kind: &'static str, count: usize) -> Self {
        let meter = meter();
        let taken = meter.i64_up_down_counter("portent.console.active");
        let taken = taken.with_description("Calls and watches under way").build();
        taken.add(0, &[KeyValue::new("kind", kind)]);
        Self { kind, count, free: Arc::new(Semaphore::new(count)), taken }
    }

    pub(crate) fn take(&self) -> Result<Place, Status> {
        let Self { kind, count, .. } = self;
        let _permit = self.free.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!("the console already has {count} {kind} under way"))
        })?;
        let label = [KeyValue::new("kind", *kind)];
        self.taken.add(1, &label);
        Ok(Place { label, taken: self.taken.clone(), _permit })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.taken.add(-1, &self.label);
    }
}

/// The right to do one piece of heavy work.
pub(crate) struct Turn(Result<SemaphorePermit<'static>, AcquireError>);

impl Turn {
    /// Take it before loading the events, so that those who wait hold none.
    pub(crate) async fn for_dataset() -> Self {
        Self(DATASET_WORKERS.acquire().await)
    }

    /// Does the work off the async threads.
    pub(crate) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Status> {
        // The turn goes with the work, which outlives a call that is cancelled.
        let done = tokio::task::spawn_blocking(move || (work(), self.0).0).await;
        done.map_err(|error| Status::internal(format!("the work failed: {error}")))
    }
}

/// Checks a user's file, in its turn.
pub(crate) async fn check<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    Turn(CHECKERS.acquire().await).run(work).await
}
