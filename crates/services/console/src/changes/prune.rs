//! Removes the text of old large versions, which would otherwise fill the stream `blobs` and leave
//! no space for checkpoints.

use std::cmp::Reverse;

use portent_bus::{BusError, retry_while_unavailable};
use portent_runtime::streams::{BLOBS, CONTROL};

use super::{Changes, Revision, last_applied};

/// Outdated versions (all but a document's latest two) may use at most `1 / OUTDATED_SIZE_DIVISOR`
/// of the stream `blobs`.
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
        // Keep changes that the matcher has not applied yet: the relay stage may still have to read
        // them and pass them on.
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
