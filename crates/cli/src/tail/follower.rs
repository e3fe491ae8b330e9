//! A watch that outlasts its connections.

use std::error::Error;
use std::time::{Duration, Instant};

use portent_proto::console::v1::{WatchRequest, WatchResponse};
use tonic::{Code, Status, Streaming};

use crate::client::{Client, Server};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The console answers twice a second. A longer silence was an outage, not idleness.
const LONGEST_QUIET: Duration = Duration::from_secs(1);

pub(crate) struct Follower {
    server: Server,
    client: Client,
    /// With the last response's cursor.
    request: WatchRequest,
    responses: Streaming<WatchResponse>,
    idle: Duration,
}

impl Follower {
    /// Once this returns, no result that is stored from then on will be missed.
    pub(crate) async fn start(server: &Server, mut request: WatchRequest) -> anyhow::Result<Self> {
        let mut client = server.connect().await?;
        let opened = open(&mut client, &mut request).await;
        let responses = opened.map_err(|status| server.failure(&status))?;
        Ok(Self { server: server.clone(), client, request, responses, idle: Duration::ZERO })
    }

    /// Waits through outages, and says so on standard error. A response may have no results.
    pub(crate) async fn next(&mut self) -> anyhow::Result<WatchResponse> {
        loop {
            let asked = Instant::now();
            match receive(&mut self.responses).await {
                Ok(response) => {
                    let WatchResponse { matches, cancellations, reports, alarms, .. } = &response;
                    if matches.len() + cancellations.len() + reports.len() + alarms.len() > 0 {
                        self.idle = Duration::ZERO;
                    } else if response.caught_up {
                        self.idle += asked.elapsed().min(LONGEST_QUIET);
                    }
                    self.request.cursor = response.cursor.clone();
                    return Ok(response);
                }
                Err(status) => self.reconnect(status).await?,
            }
        }
    }

    /// For how long since the last result the console has confirmed that there was no other.
    pub(crate) fn idle(&self) -> Duration {
        self.idle
    }

    async fn reconnect(&mut self, mut cause: Status) -> anyhow::Result<()> {
        if may_pass(&cause) {
            eprintln!("lost the console; trying again");
        }
        while may_pass(&cause) {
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

/// Also takes the first response, which has only a cursor.
async fn open(
    client: &mut Client,
    request: &mut WatchRequest,
) -> Result<Streaming<WatchResponse>, Status> {
    let mut responses = client.watch(request.clone()).await?.into_inner();
    request.cursor = receive(&mut responses).await?.cursor;
    Ok(responses)
}

async fn receive(responses: &mut Streaming<WatchResponse>) -> Result<WatchResponse, Status> {
    responses.message().await?.ok_or_else(|| Status::unavailable("the console ended the watch"))
}

/// A broken connection shows as any of several codes, but has a source, as no refusal has.
fn may_pass(status: &Status) -> bool {
    use Code::{Cancelled, DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown};
    status.source().is_some()
        || matches!(
            status.code(),
            Unavailable | Cancelled | DeadlineExceeded | Internal | ResourceExhausted | Unknown
        )
}
