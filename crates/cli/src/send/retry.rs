//! When, and for how long, to retry a request to ingest.

use std::time::Duration;

use anyhow::bail;
use portent_bus::Backoff;
use tokio::time::{Instant, sleep};

use crate::flags::parse_duration;

const BACKOFF: Backoff = Backoff::from_millis(50, 1_000);

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct RetryArgs {
    /// How long to keep retrying while ingest is down or full
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "2min")]
    pub(super) retry_for: Duration,
}

/// Exponential backoff with a time limit, counted from the last success.
pub(super) struct RetryTimer {
    /// How long to keep retrying.
    limit: Duration,
    last_success: Instant,
    /// How many tries have failed since the last success.
    failures: u32,
}

impl RetryTimer {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, last_success: Instant::now(), failures: 0 }
    }

    /// Waits until the next try, for at least `min_delay`. Returns `cause` as an error if the time
    /// limit has passed.
    pub(super) async fn wait_before_retry(
        &mut self,
        cause: anyhow::Error,
        min_delay: Duration,
    ) -> anyhow::Result<()> {
        let limit = humantime::format_duration(self.limit);
        let Some(left) = self.limit.checked_sub(self.last_success.elapsed()) else {
            bail!(cause.context(format!("gave up after {limit}")));
        };
        if self.failures == 0 {
            eprintln!("warning: trying again for up to {limit}: {cause:#}");
        }
        self.failures = self.failures.saturating_add(1);
        let pause = BACKOFF.delay_after(self.failures);
        sleep(pause.max(min_delay).min(left)).await;
        Ok(())
    }
}
