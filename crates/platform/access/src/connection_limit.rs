//! Divides the process's file descriptors among its listeners, so that one busy listener cannot
//! take them all.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use portent_runtime::health::{Health, HealthCondition, Indicator};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The highest open-file limit that the process asks for. Some systems refuse an unlimited one.
const MAX_OPEN_FILES: u64 = 1 << 20;

/// How many of the [`PARTS`] of the open-file limit are shared by all listeners. Each of up to five
/// listeners also has one part to itself. The rest is reserved for NATS, the MQTT broker,
/// destinations and files.
const SHARED_PARTS: usize = 20;
/// How many equal parts the limit on open files is divided into.
const PARTS: usize = 32;

/// The most connections that one listener holds open. This bounds its memory use.
const MAX_CONNECTIONS: usize = 10_000;

/// How long a connection must wait for a permit before a health condition is raised.
const REPORT_AFTER: Duration = Duration::from_secs(1);

/// The process's limit on open files, after raising it to the hard limit. The soft limit is often
/// 1,024 because of the `select` system call, which this process does not use.
static OPEN_FILE_LIMIT: LazyLock<usize> = LazyLock::new(|| {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let [soft, hard] =
        [current, maximum].map(|limit| limit.unwrap_or(u64::MAX).min(MAX_OPEN_FILES));
    let raised = Rlimit { current: Some(hard), maximum };
    (if soft < hard && setrlimit(Resource::Nofile, raised).is_ok() { hard } else { soft }) as usize
});

/// Permits for the file descriptors that all listeners share.
static SHARED_FILES: LazyLock<Arc<Semaphore>> =
    LazyLock::new(|| Arc::new(Semaphore::new(*OPEN_FILE_LIMIT / PARTS * SHARED_PARTS)));

/// One listener's limit on connections.
pub(crate) struct ConnectionLimit {
    listener_name: String,
    /// Permits for this listener's connections, [`MAX_CONNECTIONS`] in all.
    connections: Arc<Semaphore>,
    /// Permits for the file descriptors that only this listener may use.
    own_files: Arc<Semaphore>,
    /// The health condition that is raised while connections wait for a permit.
    exhausted: Indicator,
}

/// The right to hold one connection and its file descriptor, until dropped.
pub(crate) type Permit = [OwnedSemaphorePermit; 2];

impl ConnectionLimit {
    pub(crate) fn new(name: &str, health: &Health) -> Self {
        Self {
            listener_name: name.to_owned(),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            own_files: Arc::new(Semaphore::new((*OPEN_FILE_LIMIT / PARTS).max(1))),
            exhausted: health.indicator(HealthCondition::ConnectionsExhausted, name),
        }
    }

    /// Waits for a permit, and raises a health condition if that takes long.
    pub(crate) async fn permit(&self) -> Permit {
        let permit = match tokio::time::timeout(REPORT_AFTER, self.acquire()).await {
            Ok(permit) => permit,
            Err(_) => {
                self.exhausted.set(Some(self.describe_exhaustion()));
                self.acquire().await
            }
        };
        self.exhausted.set(None);
        permit
    }

    fn describe_exhaustion(&self) -> String {
        let files = *OPEN_FILE_LIMIT;
        let cause = match self.connections.available_permits() {
            0 => format!("it has {MAX_CONNECTIONS} already; add replicas"),
            _ => format!("the process may open only {files} files; raise its hard limit"),
        };
        format!("keeps {} connections waiting, as {cause}", self.listener_name)
    }

    async fn acquire(&self) -> Permit {
        let connection = self.connections.clone().acquire_owned().await;
        let file = tokio::select! {
            biased;
            own = self.own_files.clone().acquire_owned() => own,
            shared = SHARED_FILES.clone().acquire_owned() => shared,
        };
        [connection, file].map(|permit| permit.expect("the semaphores are never closed"))
    }
}
