//! Removes the text of old large versions, which would otherwise fill the stream `blobs` and leave
//! no space for checkpoints.

use std::cmp::Reverse;

use portent_bus::{BusError, retry_while_unavailable};
use portent_runtime::streams::{BLOBS, CONTROL};

use super::{Changes, Revision, last_applied};

/// Outdated versions may take up to the size of the stream `blobs` divided by this.
const OUTDATED_SIZE_DIVISOR: u64 = 16;

impl Changes {
    /// Removes the text of the oldest large versions, once outdated ones take more space than
    /// [`OUTDATED_SIZE_DIVISOR`] allows. Versions that fit in one message are not in `blobs`, and
    /// always stay.
    pub(super) async fn prune(&self) -> Result<(), BusError> {
        let is_large = |it: &&Revision| it.may_be_in_blob();
        let mut large = Vec::from_iter(self.index.borrow().outdated().filter(is_large).cloned());
        if large.is_empty() {
            return Ok(());
        }
        large.sort_by_key(|revision| Reverse(revision.sequence));
        let blobs = retry_while_unavailable(|| self.platform.bus().usage(BLOBS.name)).await?;
        // A change that no partition runs with yet may still have to be passed on to the stages, so
        // it must stay.
        let applied = last_applied(&self.platform).await?;
        let mut bytes = 0;
        for Revision { version, sequence, .. } in large {
            bytes += version.source_bytes;
            if bytes > blobs.max_bytes / OUTDATED_SIZE_DIVISOR && version.change < applied {
                self.platform.remove_blob_of(CONTROL, sequence).await?;
            }
        }
        Ok(())
    }
}
