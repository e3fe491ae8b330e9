//! Leases, which give each partition of a job to one replica at a time.

mod holder;
mod table;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// A replica's right to run one partition.
///
/// Correctness rests on the writers' fences, not on leases. A lease only keeps two replicas from
/// duplicating work.
#[derive(Clone)]
pub struct Lease {
    /// When the lease runs out. `None` for a permanent lease.
    expiry: Option<watch::Receiver<Instant>>,
    /// Cancelled when the job is to save its work and end.
    stop: CancellationToken,
}

impl Lease {
    /// A lease that never runs out, for subjects that only this process ever writes.
    pub fn permanent() -> Self {
        Self { expiry: None, stop: CancellationToken::new() }
    }

    /// Returns at once while the lease is valid, and otherwise when it has been renewed.
    pub async fn wait_until_valid(&mut self) {
        if let Some(expiry) = &mut self.expiry
            && expiry.wait_for(|expiry| Instant::now() < *expiry).await.is_err()
        {
            std::future::pending().await
        }
    }

    /// Returns when the job is to save its work and end.
    pub async fn stop_requested(&self) {
        self.stop.cancelled().await;
    }
}
