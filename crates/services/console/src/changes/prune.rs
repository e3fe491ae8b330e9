//! Removes the text of old large versions, which would in the end fill the room for checkpoints.

use std::cmp::Reverse;

use portent_bus::{BusError, persist};
use portent_runtime::streams::{BLOBS, CONTROL};

use super::{Changes, Revision, last_applied};

/// Outdated versions may have one part in this many of the stream `blobs`.
const ROOM_ONE_IN: u64 = 16;

impl Changes {
    /// The oldest go first. Those that fit a message are not in `blobs`, and always stay.
    pub(super) async fn prune(&self) -> Result<(), BusError> {
        let is_large = |it: &&Revision| it.may_be_in_blob();
        let mut large = Vec::from_iter(self.index.borrow().outdated().filter(is_large).cloned());
        if large.is_empty() {
            return Ok(());
        }
        large.sort_by_key(|revision| Reverse(revision.sequence));
        let blobs = persist(|| self.platform.bus().usage(BLOBS.name)).await?;
        // A change that no partition runs with may not have been passed on.
        let (applied, mut bytes) = (last_applied(&self.platform).await?, 0);
        for Revision { version, sequence, .. } in large {
            bytes += version.source_bytes;
            if bytes > blobs.max_bytes / ROOM_ONE_IN && version.change < applied {
                self.platform.remove_blob_of(CONTROL, sequence).await?;
            }
        }
        Ok(())
    }
}
