//! Converts failures to gRPC statuses, and limits how long a call waits for NATS.

use std::time::Duration;

use portent_bus::{BusError, retry_while_unavailable};
use portent_runtime::Platform;
use tokio::time::error::Elapsed;
use tonic::{Result, Status};

/// How long a call waits during an outage of NATS. A cluster takes up to ten seconds to replace a
/// leader.
const BUS_TIMEOUT: Duration = Duration::from_secs(20);

/// The longest message in a gRPC status. A status travels in headers, which clients limit to 8 KiB,
/// and percent-encoding may triple its size.
const MAX_MESSAGE_BYTES: usize = 2_000;

pub(crate) fn from_bus(error: BusError) -> Status {
    match error {
        BusError::Full(_) => Status::resource_exhausted(error.to_string()),
        BusError::Refused(reason) => Status::failed_precondition(reason),
        _ => Status::unavailable(error.to_string()),
    }
}

/// Limits a bus operation, which would otherwise retry for ever, to [`BUS_TIMEOUT`].
pub(crate) async fn with_timeout<T>(work: impl Future<Output = Result<T, BusError>>) -> Result<T> {
    tokio::time::timeout(BUS_TIMEOUT, work).await.map_err(timed_out)?.map_err(from_bus)
}

/// The sequence of the last message on the subjects of `filter`, or 0 if there is none.
pub(crate) async fn last_sequence(platform: &Platform, filter: &str) -> Result<u64> {
    let last = with_timeout(retry_while_unavailable(|| platform.bus().last(filter))).await?;
    Ok(last.map_or(0, |last| last.sequence))
}

/// The status for a call that has waited too long for NATS.
pub(crate) fn timed_out(_: Elapsed) -> Status {
    Status::unavailable("the console gets no answer from NATS")
}

/// Truncates a status's message, which may quote a user's long text, to [`MAX_MESSAGE_BYTES`].
pub(crate) fn truncated(status: Status) -> Status {
    let message = status.message();
    if message.len() <= MAX_MESSAGE_BYTES {
        return status;
    }
    let kept = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
    Status::new(status.code(), format!("{kept}…"))
}
