//! Failures as the API reports them.

use std::time::Duration;

use portent_bus::BusError;
use tokio::time::error::Elapsed;
use tonic::Status;

/// How long a call waits out an outage. A cluster takes up to ten seconds to replace a leader.
const PATIENCE: Duration = Duration::from_secs(20);

/// A status travels in headers, of which clients take 8 KiB, and a byte may become three.
const MAX_MESSAGE_BYTES: usize = 2_000;

pub(crate) fn from_bus(error: BusError) -> Status {
    match error {
        BusError::Full(_) => Status::resource_exhausted(error.to_string()),
        BusError::Refused(reason) => Status::failed_precondition(reason),
        _ => Status::unavailable(error.to_string()),
    }
}

/// Gives up on work that would wait for NATS for ever.
pub(crate) async fn patiently<T>(
    work: impl Future<Output = Result<T, BusError>>,
) -> Result<T, Status> {
    tokio::time::timeout(PATIENCE, work).await.map_err(silence)?.map_err(from_bus)
}

pub(crate) fn silence(_: Elapsed) -> Status {
    Status::unavailable("the console gets no answer from NATS")
}

/// Cuts a message short that quotes too much of a user's text.
pub(crate) fn shortened(status: Status) -> Status {
    let message = status.message();
    if message.len() <= MAX_MESSAGE_BYTES {
        return status;
    }
    let kept = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
    Status::new(status.code(), format!("{kept}…"))
}
