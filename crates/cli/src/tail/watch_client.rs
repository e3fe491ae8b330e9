//! A client of the console's `Watch` call, which streams results. After a failure it reconnects,
//! and goes on from where it was.

use std::error::Error;
use std::time::{Duration, Instant};

use portent_proto::console::v1::{WatchRequest, WatchResponse};
use tonic::{Code, Status, Streaming};

use crate::client::{ConsoleClient, Server};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The most that waiting for one response adds to the idle time. The console answers twice a
/// second, so a longer wait means an outage, which must not count as idle.
const MAX_IDLE_PER_RESPONSE: Duration = Duration::from_secs(1);

pub(crate) struct WatchClient {
    server: Server,
    client: ConsoleClient,
    /// The request to reconnect with, which has the last response's cursor.
    request: WatchRequest,
    responses: Streaming<WatchResponse>,
    /// The time since the last result, as [`Self::idle`] defines it.
    idle: Duration,
}

impl WatchClient {
    /// Opens a watch. Once this returns, no result that is stored from then on will be missed.
    pub(crate) async fn start(server: &Server, mut request: WatchRequest) -> anyhow::Result<Self> {
        let mut client = server.connect().await?;
        let opened = open(&mut client, &mut request).await;
        let responses = opened.map_err(|status| server.failure(&status))?;
        Ok(Self { server: server.clone(), client, request, responses, idle: Duration::ZERO })
    }

    /// The next response, which may have no results. Retries during outages, and says so on
    /// standard error.
    pub(crate) async fn next(&mut self) -> anyhow::Result<WatchResponse> {
        loop {
            let asked = Instant::now();
            match receive(&mut self.responses).await {
                Ok(response) => {
                    let WatchResponse { matches, cancellations, reports, alarms, .. } = &response;
                    if matches.len() + cancellations.len() + reports.len() + alarms.len() > 0 {
                        self.idle = Duration::ZERO;
                    } else if response.caught_up {
                        self.idle += asked.elapsed().min(MAX_IDLE_PER_RESPONSE);
                    }
                    self.request.cursor = response.cursor.clone();
                    return Ok(response);
                }
                Err(status) => self.reconnect(status).await?,
            }
        }
    }

    /// How long it has been since the last result. Outages, and time in which the console was still
    /// catching up, do not count.
    pub(crate) fn idle(&self) -> Duration {
        self.idle
    }

    async fn reconnect(&mut self, mut cause: Status) -> anyhow::Result<()> {
        if is_transient(&cause) {
            eprintln!("lost the console; trying again");
        }
        while is_transient(&cause) {
            tokio::time::sleep(RETRY_INTERVAL).await;
            match open(&mut self.client, &mut self.request).await {
                Ok(responses) => {
                    self.responses = responses;
                    eprintln!("reconnected");
                    return Ok(());
                }
                Err(status) => cause = status,
            }
        }
        Err(self.server.failure(&cause))
    }
}

/// Opens the stream, and stores in `request` the cursor of its first, empty response.
async fn open(
    client: &mut ConsoleClient,
    request: &mut WatchRequest,
) -> Result<Streaming<WatchResponse>, Status> {
    let mut responses = client.watch(request.clone()).await?.into_inner();
    request.cursor = receive(&mut responses).await?.cursor;
    Ok(responses)
}

async fn receive(responses: &mut Streaming<WatchResponse>) -> Result<WatchResponse, Status> {
    responses.message().await?.ok_or_else(|| Status::unavailable("the console ended the watch"))
}

/// Whether a failure is worth retrying. A broken connection may give any status code, so it is
/// recognised by having a source error, which a status from the console never has.
fn is_transient(status: &Status) -> bool {
    use Code::{Cancelled, DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown};
    status.source().is_some()
        || matches!(
            status.code(),
            Unavailable | Cancelled | DeadlineExceeded | Internal | ResourceExhausted | Unknown
        )
}
