//! Exponential backoff, and retrying through an outage of the bus.

use std::time::Duration;

use crate::error::{BusError, BusResult};

/// Exponential backoff: a delay that doubles with each failure, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The delay after the first failure.
    first_ms: u64,
    /// The upper limit on the delay.
    longest_ms: u64,
    failures: u32,
}

/// The backoff for operations on the bus.
impl Default for Backoff {
    fn default() -> Self {
        Self::from_millis(40, 500)
    }
}

impl Backoff {
    /// A backoff that waits `first_ms` after the first failure, and never more than `longest_ms`.
    pub const fn from_millis(first_ms: u64, longest_ms: u64) -> Self {
        Self { first_ms, longest_ms, failures: 0 }
    }

    /// The delay after this many failures in a row, for a caller that keeps the count itself.
    pub fn delay_after(&self, failures: u32) -> Duration {
        let doubled_ms = self.first_ms.saturating_mul(1 << failures.saturating_sub(1).min(20));
        Duration::from_millis(doubled_ms.min(self.longest_ms))
    }

    /// Counts a failure and sleeps. Logs the cause at the 4th, 8th, 16th failure and so on.
    pub async fn pause(&mut self, cause: &BusError) {
        self.failures = self.failures.saturating_add(1);
        if self.failures >= 4 && self.failures.is_power_of_two() {
            tracing::warn!(failures = self.failures, "trying again: {cause}");
        }
        tokio::time::sleep(self.delay_after(self.failures)).await;
    }
}

/// Repeats an operation for as long as the bus is unavailable.
pub async fn retry_while_unavailable<T, F: Future<Output = BusResult<T>>>(
    mut operation: impl FnMut() -> F,
) -> BusResult<T> {
    let mut backoff = Backoff::default();
    loop {
        match operation().await {
            Err(error @ BusError::Unavailable(_)) => backoff.pause(&error).await,
            result => return result,
        }
    }
}
