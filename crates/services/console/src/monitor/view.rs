//! State that follows a stream only while somebody looks at it, so an unwatched console costs nothing.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use portent_bus::persist;
use portent_runtime::Platform;
use portent_runtime::streams::Stream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use crate::status::patiently;

/// How long a view outlives the last look at it.
const LINGER: Duration = Duration::from_secs(180);

/// How long a look waits for a view to load, before it takes what there is.
const LOAD_TIME: Duration = Duration::from_millis(500);

pub(super) trait View: Default + Send + 'static {
    /// Keeps the view up to date. It ends only if the stream cannot be read.
    fn follow(
        platform: &Platform,
        shared: &Shared<Self>,
    ) -> impl Future<Output = Result<(), Status>> + Send;
}

#[derive(Default)]
pub(super) struct Shared<T> {
    view: Mutex<T>,
    /// Set once the view has loaded, or has failed.
    outcome: watch::Sender<Option<Result<(), Status>>>,
    looked_at: Mutex<Option<Instant>>,
}

pub(super) struct Followed<T> {
    platform: Platform,
    running: Mutex<Option<Running<T>>>,
}

struct Running<T> {
    shared: Arc<Shared<T>>,
    task: AbortOnDropHandle<()>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The sequence of a stream's last message, or 0.
pub(super) async fn end_of(platform: &Platform, stream: Stream) -> Result<u64, Status> {
    let filter = stream.all();
    let last = patiently(persist(|| platform.bus().last(&filter))).await?;
    Ok(last.map_or(0, |last| last.sequence))
}

impl<T> Shared<T> {
    pub(super) fn view(&self) -> MutexGuard<'_, T> {
        lock(&self.view)
    }

    pub(super) fn set_loaded(&self) {
        self.outcome.send_replace(Some(Ok(())));
    }

    pub(super) fn is_loading(&self) -> bool {
        self.outcome.borrow().is_none()
    }

    async fn forgotten(&self) {
        let deadline = || lock(&self.looked_at).map(|looked_at| looked_at + LINGER);
        while let Some(deadline) = deadline().filter(|deadline| Instant::now() < *deadline) {
            sleep_until(deadline).await;
        }
    }
}

impl<T: View> Followed<T> {
    pub(super) fn new(platform: &Platform) -> Self {
        Self { platform: platform.clone(), running: Mutex::new(None) }
    }

    /// The view, loaded or not.
    pub(super) async fn look(&self) -> Result<Arc<Shared<T>>, Status> {
        timeout(LOAD_TIME, self.loaded()).await.unwrap_or_else(|_| Ok(self.start()))
    }

    pub(super) async fn loaded(&self) -> Result<Arc<Shared<T>>, Status> {
        let shared = self.start();
        _ = shared.outcome.subscribe().wait_for(Option::is_some).await;
        shared.outcome.borrow().clone().transpose()?;
        Ok(shared)
    }

    fn start(&self) -> Arc<Shared<T>> {
        let mut running = lock(&self.running);
        running.take_if(|running| running.task.is_finished());
        let shared = running.as_ref().map_or_else(Arc::default, |running| running.shared.clone());
        *lock(&shared.looked_at) = Some(Instant::now());
        running.get_or_insert_with(|| {
            let task = tokio::spawn(keep(self.platform.clone(), shared.clone()));
            Running { shared: shared.clone(), task: AbortOnDropHandle::new(task) }
        });
        shared
    }
}

async fn keep<T: View>(platform: Platform, shared: Arc<Shared<T>>) {
    let ending = tokio::select! {
        ending = T::follow(&platform, &shared) => ending,
        () = shared.forgotten() => Err(Status::unavailable("the view has just been dropped")),
    };
    shared.outcome.send_replace(Some(ending));
    *shared.view() = T::default();
}
