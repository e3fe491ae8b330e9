//! What the readers of streams share.

use portent_bus::retry_while_unavailable;
use portent_runtime::Platform;
use tonic::Result;

use crate::status::with_timeout;

/// The sequence of the last message on the subjects of `filter`, or 0 if there is none.
pub(crate) async fn last_sequence(platform: &Platform, filter: &str) -> Result<u64> {
    let last = with_timeout(retry_while_unavailable(|| platform.bus().last(filter))).await?;
    Ok(last.map_or(0, |last| last.sequence))
}
