//! Divides the process's file descriptors among its listeners, so that one busy listener cannot
//! take them all.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use portent_runtime::health::{Condition, Health, Indicator};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The highest limit on open files that is requested. Some systems refuse an infinite one.
const MOST_FILES: u64 = 1 << 20;

/// The limit on open files is cut into [`PARTS`]. Each of up to five listeners has one part to
/// itself, and all share this many. The rest is for NATS, the broker, destinations and files.
const SHARED_PARTS: usize = 20;
const PARTS: usize = 32;

/// The most connections of one listener, which bounds its memory.
const MAX_CONNECTIONS: usize = 10_000;

/// A shorter wait for a permit counts as a burst, and is not reported.
const PATIENCE: Duration = Duration::from_secs(1);

/// The limit on open files, after raising it to the hard limit. The soft limit is often 1,024 for
/// the sake of `select`, which nothing here uses.
static FILES: LazyLock<usize> = LazyLock::new(|| {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let [soft, hard] = [current, maximum].map(|limit| limit.unwrap_or(u64::MAX).min(MOST_FILES));
    let raised = Rlimit { current: Some(hard), maximum };
    (if soft < hard && setrlimit(Resource::Nofile, raised).is_ok() { hard } else { soft }) as usize
});

static SHARED: LazyLock<Arc<Semaphore>> =
    LazyLock::new(|| Arc::new(Semaphore::new(*FILES / PARTS * SHARED_PARTS)));

/// One listener's limit on connections.
pub(crate) struct Room {
    name: String,
    connections: Arc<Semaphore>,
    own_files: Arc<Semaphore>,
    exhausted: Indicator,
}

/// The right to hold one connection and its file descriptor, until dropped.
pub(crate) type Place = [OwnedSemaphorePermit; 2];

impl Room {
    pub(crate) fn new(name: &str, health: &Health) -> Self {
        Self {
            name: name.to_owned(),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            own_files: Arc::new(Semaphore::new((*FILES / PARTS).max(1))),
            exhausted: health.indicator(Condition::ConnectionsExhausted, name),
        }
    }

    /// Waits for a permit, and raises a health condition if that takes long.
    pub(crate) async fn place(&self) -> Place {
        let place = match tokio::time::timeout(PATIENCE, self.acquire()).await {
            Ok(place) => place,
            Err(_) => {
                self.exhausted.set(Some(self.complaint()));
                self.acquire().await
            }
        };
        self.exhausted.set(None);
        place
    }

    fn complaint(&self) -> String {
        let cause = match self.connections.available_permits() {
            0 => format!("it has {MAX_CONNECTIONS} already; add replicas"),
            _ => format!("the process may open only {} files; raise its hard limit", *FILES),
        };
        format!("keeps {} connections waiting, as {cause}", self.name)
    }

    async fn acquire(&self) -> Place {
        let connection = self.connections.clone().acquire_owned().await;
        let file = tokio::select! {
            biased;
            own = self.own_files.clone().acquire_owned() => own,
            shared = SHARED.clone().acquire_owned() => shared,
        };
        [connection, file].map(|permit| permit.expect("the semaphores are never closed"))
    }
}
