//! Views: in-memory state that is built from a stream. A view is kept up to date only while clients
//! use it, so that an idle console does no work.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use portent_runtime::Platform;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Result, Status};

/// The most alarms or forecasts that one API response lists.
pub(super) const MAX_LISTED: usize = 200;

/// How long a view is kept after its last use.
const IDLE_TIMEOUT: Duration = Duration::from_secs(180);

/// How long a call waits for a view to load, before it answers from the partly loaded view.
const LOAD_TIMEOUT: Duration = Duration::from_millis(500);

/// In-memory state that is built from a stream and kept up to date with it.
pub(super) trait View: Default + Send + 'static {
    /// Keeps the view up to date. It ends only if the stream cannot be read.
    fn follow(
        platform: &Platform,
        shared: &SharedView<Self>,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// A view, shared between the task that updates it and the calls that read it.
#[derive(Default)]
pub(super) struct SharedView<T> {
    view: Mutex<T>,
    /// Set once the view has loaded, or has failed.
    outcome: watch::Sender<Option<Result<()>>>,
    last_used: Mutex<Option<Instant>>,
}

/// Starts a view's task on first use, and again after that task has ended.
#[derive(Default)]
pub(super) struct OnDemand<T> {
    running: Mutex<Option<ViewTask<T>>>,
}

struct ViewTask<T> {
    shared: Arc<SharedView<T>>,
    task: AbortOnDropHandle<()>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T> SharedView<T> {
    pub(super) fn view(&self) -> MutexGuard<'_, T> {
        lock(&self.view)
    }

    pub(super) fn set_loaded(&self) {
        self.outcome.send_replace(Some(Ok(())));
    }

    pub(super) fn is_loading(&self) -> bool {
        self.outcome.borrow().is_none()
    }

    /// Returns once the view has not been used for [`IDLE_TIMEOUT`].
    async fn until_idle(&self) {
        let deadline = || lock(&self.last_used).map(|last_used| last_used + IDLE_TIMEOUT);
        while let Some(deadline) = deadline().filter(|deadline| Instant::now() < *deadline) {
            sleep_until(deadline).await;
        }
    }
}

impl<T: View> OnDemand<T> {
    /// The view, once it has loaded or [`LOAD_TIMEOUT`] has passed.
    pub(super) async fn maybe_loaded(&self, platform: &Platform) -> Result<Arc<SharedView<T>>> {
        timeout(LOAD_TIMEOUT, self.loaded(platform))
            .await
            .unwrap_or_else(|_| Ok(self.start(platform)))
    }

    /// Waits until the view has read what its stream already held, and returns it.
    pub(super) async fn loaded(&self, platform: &Platform) -> Result<Arc<SharedView<T>>> {
        let shared = self.start(platform);
        _ = shared.outcome.subscribe().wait_for(Option::is_some).await;
        shared.outcome.borrow().clone().transpose()?;
        Ok(shared)
    }

    /// Marks the view as used, starts its task if necessary, and returns the view without waiting
    /// for it to load.
    fn start(&self, platform: &Platform) -> Arc<SharedView<T>> {
        let mut running = lock(&self.running);
        running.take_if(|running| running.task.is_finished());
        let shared = running.as_ref().map_or_else(Arc::default, |running| running.shared.clone());
        *lock(&shared.last_used) = Some(Instant::now());
        running.get_or_insert_with(|| {
            let task = tokio::spawn(run_view(platform.clone(), shared.clone()));
            ViewTask { shared: shared.clone(), task: AbortOnDropHandle::new(task) }
        });
        shared
    }
}

async fn run_view<T: View>(platform: Platform, shared: Arc<SharedView<T>>) {
    let ending = tokio::select! {
        ending = T::follow(&platform, &shared) => ending,
        () = shared.until_idle() => Err(Status::unavailable("the view has just been dropped")),
    };
    shared.outcome.send_replace(Some(ending));
    *shared.view() = T::default();
}
