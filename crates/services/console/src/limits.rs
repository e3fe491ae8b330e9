//! Limits on how much work a replica does at once.

use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry::metrics::UpDownCounter;
use portent_runtime::telemetry::meter;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;
use tonic::{Result, Status};

/// Limits how many rule sets, catalogs or models are compiled or validated at once. A large one
/// takes a whole core, and many times its own size in memory.
static CHECKERS: Semaphore = Semaphore::const_new(2);

/// Limits concurrent work on data sets. It is separate from [`CHECKERS`], as such work may take
/// minutes, which a deployment should not wait for.
static DATASET_WORKERS: Semaphore = Semaphore::const_new(3);

/// Limits concurrent backtests. They can run for very long, so they never get all of the
/// [`DATASET_WORKERS`].
static BACKTESTERS: Semaphore = Semaphore::const_new(2);

/// A limit on concurrent requests of one kind. A request over the limit is refused, not queued.
pub(crate) struct ConcurrencyLimit {
    /// What is limited, such as "backtests", for the error message and the metric.
    kind: &'static str,
    max: usize,
    /// One permit for each further request that may start.
    free: Arc<Semaphore>,
    /// The metric of running requests.
    active: UpDownCounter<i64>,
}

/// One running request's place within a [`ConcurrencyLimit`]. Dropping it frees the place.
pub(crate) struct RequestPermit {
    /// The attribute of `active` that names the kind of request.
    attribute: [KeyValue; 1],
    active: UpDownCounter<i64>,
    _permit: OwnedSemaphorePermit,
}

impl ConcurrencyLimit {
    pub(crate) fn new(kind: &'static str, max: usize) -> Self {
        let meter = meter();
        let active = meter.i64_up_down_counter("portent.console.active");
        let active = active.with_description("API calls in progress, by kind").build();
        active.add(0, &[KeyValue::new("kind", kind)]);
        Self { kind, max, free: Arc::new(Semaphore::new(max)), active }
    }

    pub(crate) fn try_acquire(&self) -> Result<RequestPermit> {
        let Self { kind, max, .. } = self;
        let _permit = self.free.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!("the console already has {max} {kind} under way"))
        })?;
        let attribute = [KeyValue::new("kind", *kind)];
        self.active.add(1, &attribute);
        Ok(RequestPermit { attribute, active: self.active.clone(), _permit })
    }
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        self.active.add(-1, &self.attribute);
    }
}

/// Permission to run one CPU-heavy task. Callers queue for it.
pub(crate) struct WorkPermit(Vec<SemaphorePermit<'static>>);

impl WorkPermit {
    async fn acquire_all(workers: &[&'static Semaphore]) -> Self {
        let mut permits = Vec::new();
        for workers in workers {
            permits.push(workers.acquire().await.expect("the semaphore is never closed"));
        }
        Self(permits)
    }

    /// Waits for a permit to work on a data set. Call this before loading the events, so that
    /// queued calls hold none in memory.
    pub(crate) async fn for_dataset() -> Self {
        Self::acquire_all(&[&DATASET_WORKERS]).await
    }

    /// As [`Self::for_dataset`], within the lower limit for backtests.
    pub(crate) async fn for_backtest() -> Self {
        Self::acquire_all(&[&BACKTESTERS, &DATASET_WORKERS]).await
    }

    /// Runs `work` on a blocking thread.
    pub(crate) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        // Move the permits into the task, which keeps running if the call is cancelled.
        let done = tokio::task::spawn_blocking(move || (work(), self.0).0).await;
        done.map_err(|error| Status::internal(format!("the work failed: {error}")))
    }

    /// As [`Self::run`], but `work` gets a function that returns `false` once the caller has gone.
    pub(crate) async fn run_while_wanted<T: Send + 'static>(
        self,
        work: impl FnOnce(&dyn Fn() -> bool) -> T + Send + 'static,
    ) -> Result<T> {
        let caller_gone = CancellationToken::new();
        let _on_leaving = caller_gone.clone().drop_guard();
        self.run(move || work(&|| !caller_gone.is_cancelled())).await
    }
}

/// Runs a CPU-heavy check of a user's input, such as compiling rules, on a blocking thread. Waits
/// for a permit from [`CHECKERS`] first.
pub(crate) async fn run_check<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    WorkPermit::acquire_all(&[&CHECKERS]).await.run(work).await
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn backtests_leave_a_worker_free_and_stop_when_their_calls_are_cancelled() {
        let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
        let endless = |_| {
            let started = started.clone();
            let work = move |is_wanted: &dyn Fn() -> bool| {
                _ = started.send(());
                while is_wanted() {
                    std::thread::sleep(Duration::from_millis(1));
                }
            };
            tokio::spawn(async { WorkPermit::for_backtest().await.run_while_wanted(work).await })
        };
        let (calls, limit) = (Vec::from_iter((0..8).map(endless)), Duration::from_secs(30));
        assert_eq!([starts.recv().await, starts.recv().await], [Some(()); 2]);
        timeout(limit, WorkPermit::for_dataset()).await.unwrap();
        calls.iter().for_each(|call| call.abort());
        timeout(limit, WorkPermit::for_backtest()).await.unwrap();
    }
}
