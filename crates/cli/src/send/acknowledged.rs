//! Keeps each request until ingest has answered it, and resends after a failure.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use portent_event::Readings;
use portent_ingest::Counts;
use portent_proto::ingest::v1::{SendRequest, SendResponse};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use super::requests::Requests;
use crate::report::counted;

/// After this long without an answer, the connection is taken for dead.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A way to ingest that keeps requests in order.
pub(super) trait Link {
    /// How many requests may be unanswered.
    const WINDOW: usize;

    /// Starts a request on its way, on a new connection if need be.
    fn send(&mut self, request: &SendRequest);

    /// The answer to the oldest request. Nothing is lost if this is dropped.
    async fn answer(&mut self) -> Result<SendResponse, Failure>;

    /// Forgets the connection, with all that is unanswered.
    fn reset(&mut self);
}

pub(super) enum Failure {
    /// Worth another try, though not before the pause that the server asked for.
    Passing(anyhow::Error, Duration),
    Final(anyhow::Error),
}

impl Failure {
    pub(super) fn passing(cause: impl Into<anyhow::Error>) -> Self {
        Self::Passing(cause.into(), Duration::ZERO)
    }
}

/// Paces the tries since the last success.
pub(super) struct Patience {
    limit: Duration,
    since: Instant,
    pause: Option<Duration>,
}

impl Patience {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, since: Instant::now(), pause: None }
    }

    /// Waits until the next try, or gives the cause back if the time is up.
    pub(super) async fn pause(
        &mut self,
        cause: anyhow::Error,
        least: Duration,
    ) -> anyhow::Result<()> {
        let limit = humantime::format_duration(self.limit);
        let Some(left) = self.limit.checked_sub(self.since.elapsed()) else {
            bail!(cause.context(format!("gave up after {limit}")));
        };
        if self.pause.is_none() {
            eprintln!("warning: trying again for up to {limit}: {cause:#}");
        }
        let pause = self.pause.map_or(FIRST_PAUSE, |pause| LONGEST_PAUSE.min(2 * pause));
        self.pause = Some(pause);
        sleep(pause.max(least).min(left)).await;
        Ok(())
    }
}

pub(super) async fn send<L: Link>(
    mut link: L,
    runs: mpsc::Receiver<Readings>,
    retry_for: Duration,
) -> anyhow::Result<Counts> {
    let (mut requests, mut has_more) = (Requests::new(runs), true);
    let (mut unanswered, mut counts) = (VecDeque::new(), Counts::default());
    let (mut patience, mut deadline) = (Patience::new(retry_for), Instant::now());
    while has_more || !unanswered.is_empty() {
        let is_idle = unanswered.is_empty();
        let answer = tokio::select! {
            request = requests.next(), if has_more && unanswered.len() < L::WINDOW => {
                has_more = request.is_some();
                unanswered.extend(request.inspect(|request| link.send(request)));
                if is_idle {
                    (patience, deadline) = (Patience::new(retry_for), Instant::now() + ANSWER_TIMEOUT);
                }
                continue;
            }
            answer = timeout_at(deadline, link.answer()), if !is_idle => answer,
        };
        let silence = |_| Err(Failure::passing(anyhow!("ingest is full, or does not answer")));
        let outcome = match answer.unwrap_or_else(silence) {
            Ok(response) => {
                counts.add(&response.into());
                unanswered.pop_front();
                patience = Patience::new(retry_for);
                Ok(())
            }
            Err(Failure::Passing(cause, pause)) => {
                link.reset();
                let paused = patience.pause(cause, pause).await;
                paused.map(|()| unanswered.iter().for_each(|request| link.send(request)))
            }
            Err(Failure::Final(cause)) => Err(cause),
        };
        let progress =
            || format!("stopped with {} acknowledged", counted(counts.accepted, "reading"));
        outcome.with_context(progress)?;
        deadline = Instant::now() + ANSWER_TIMEOUT;
    }
    Ok(counts)
}
