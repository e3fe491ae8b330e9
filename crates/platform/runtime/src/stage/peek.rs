//! Reads a stage's checkpoints without owning its partitions.

use bytes::Bytes;
use portent_bus::BusError;
use portent_proto::state::v1::Cursor;

use super::checkpoint_slot::CheckpointSlot;
use crate::platform::Platform;

impl Platform {
    /// The state that a partition of a stage last [saved](crate::Stage::save). Empty if there is no
    /// checkpoint.
    pub async fn saved_state(&self, stage: &str, partition: u32) -> Result<Bytes, BusError> {
        Ok(self.checkpoint(stage, partition).await?.1)
    }

    /// When the last message covered by a partition's checkpoint was stored, or 0 if there is none.
    pub async fn saved_until_ms(&self, stage: &str, partition: u32) -> Result<i64, BusError> {
        let cursor = CheckpointSlot::open(self, stage, partition).await?.cursor();
        Ok(cursor.subjects.values().map(|last| last.stored_ms).max().unwrap_or_default())
    }

    pub(crate) async fn checkpoint(
        &self,
        stage: &str,
        partition: u32,
    ) -> Result<(Cursor, Bytes), BusError> {
        let mut tried = None;
        loop {
            let mut slot = CheckpointSlot::open(self, stage, partition).await?;
            let state = slot.stored.state.clone();
            match slot.take_state().await {
                // A newer checkpoint may have removed the blob meanwhile, so read again.
                Err(_) if tried != state => tried = state,
                found => return Ok((slot.cursor(), found?)),
            }
        }
    }
}
