//! Sends requests to ingest, keeps each until it is answered, and resends after a failure.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, anyhow};
use portent_event::Readings;
use portent_ingest::IngestCounts;
use portent_proto::ingest::v1::{SendRequest, SendResponse};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::requests::RequestPacker;
use super::retry::RetryTimer;
use crate::report::counted;

/// After this long without an answer, the connection counts as dead.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// A transport to ingest that keeps requests in order.
pub(super) trait Transport {
    /// How many requests may be unanswered.
    const MAX_UNANSWERED: usize;

    /// Starts sending a request, on a new connection if there is none.
    fn send(&mut self, request: &SendRequest);

    /// Waits for the answer to the oldest request. Must be cancel-safe.
    async fn answer(&mut self) -> Result<SendResponse, Failure>;

    /// Drops the connection, with all of its unanswered requests.
    fn reset(&mut self);
}

/// A failed request, classified by whether to retry it.
pub(super) enum Failure {
    /// A failure that is worth retrying, with the least delay that the server asked for.
    Transient(anyhow::Error, Duration),
    Permanent(anyhow::Error),
}

impl Failure {
    /// A failure that is worth retrying, for which the server asked for no delay.
    pub(super) fn transient(cause: impl Into<anyhow::Error>) -> Self {
        Self::Transient(cause.into(), Duration::ZERO)
    }
}

/// Sends all the batches, and returns the sum of ingest's counts. Gives up once it has failed for
/// `retry_for`.
pub(super) async fn send<T: Transport>(
    mut transport: T,
    batches: mpsc::Receiver<Readings>,
    retry_for: Duration,
) -> anyhow::Result<IngestCounts> {
    let mut requests = RequestPacker::new(batches);
    let mut has_more = true;
    let (mut unanswered, mut counts) = (VecDeque::new(), IngestCounts::default());
    let (mut backoff, mut deadline) = (RetryTimer::new(retry_for), Instant::now());
    while has_more || !unanswered.is_empty() {
        let is_idle = unanswered.is_empty();
        let answer = tokio::select! {
            request = requests.next(), if has_more && unanswered.len() < T::MAX_UNANSWERED => {
                has_more = request.is_some();
                unanswered.extend(request.inspect(|request| transport.send(request)));
                if is_idle {
                    (backoff, deadline) = (RetryTimer::new(retry_for), Instant::now() + ANSWER_TIMEOUT);
                }
                continue;
            }
            answer = timeout_at(deadline, transport.answer()), if !is_idle => answer,
        };
        let timed_out = |_| Err(Failure::transient(anyhow!("ingest is full, or does not answer")));
        let outcome = match answer.unwrap_or_else(timed_out) {
            Ok(response) => {
                counts.add(&response.into());
                unanswered.pop_front();
                backoff = RetryTimer::new(retry_for);
                Ok(())
            }
            Err(Failure::Transient(cause, pause)) => {
                transport.reset();
                let paused = backoff.wait_before_retry(cause, pause).await;
                paused.map(|()| unanswered.iter().for_each(|request| transport.send(request)))
            }
            Err(Failure::Permanent(cause)) => Err(cause),
        };
        let progress =
            || format!("stopped with {} acknowledged", counted(counts.accepted, "reading"));
        outcome.with_context(progress)?;
        deadline = Instant::now() + ANSWER_TIMEOUT;
    }
    Ok(counts)
}
