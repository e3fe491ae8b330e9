//! Reads a stage's checkpoints without owning its partitions.

use bytes::Bytes;
use portent_bus::BusError;
use portent_proto::state::v1::Checkpoint;
use prost::Message;

use super::checkpoint::{damaged, fetch};
use crate::Platform;

impl Platform {
    /// What a partition of a stage last [saved](crate::Stage::save). Empty if it never has.
    pub async fn saved_state(&self, stage: &str, partition: u32) -> Result<Bytes, BusError> {
        let (mut record, mut tried) =
            (self.record(&format!("checkpoint.{stage}-{partition}")), None);
        loop {
            let stored = record.read().await?.unwrap_or_default();
            let state = Checkpoint::decode(stored).map_err(damaged)?.state;
            match fetch(&**self.bus(), state.clone()).await {
                // The next checkpoint may have removed its blob meanwhile.
                Err(_) if tried != state => tried = state,
                found => return found,
            }
        }
    }
}
