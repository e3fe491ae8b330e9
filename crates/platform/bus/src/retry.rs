//! Waiting out an outage.

use std::time::Duration;

use crate::BusError;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Pauses that grow while the bus keeps failing.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Waits, and logs the cause ever less often.
    pub async fn pause(&mut self, cause: &BusError) {
        self.failures = self.failures.saturating_add(1);
        if self.failures >= 4 && self.failures.is_power_of_two() {
            tracing::warn!(failures = self.failures, "trying again: {cause}");
        }
        tokio::time::sleep(LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.failures.min(8)))).await;
    }
}

/// Repeats an operation for as long as the bus is unavailable.
pub async fn persist<T, F: Future<Output = Result<T, BusError>>>(
    mut operation: impl FnMut() -> F,
) -> Result<T, BusError> {
    let mut backoff = Backoff::default();
    loop {
        match operation().await {
            Err(error @ BusError::Unavailable(_)) => backoff.pause(&error).await,
            result => return result,
        }
    }
}
