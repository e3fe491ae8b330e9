//! Reads a stage's checkpoints without owning its partitions.

use bytes::Bytes;
use portent_bus::{BusError, blob};
use portent_proto::state::v1::Checkpoint;
use portent_proto::state::v1::checkpoint::State;
use prost::Message;

use crate::Platform;

impl Platform {
    /// What a partition of a stage last [saved](crate::Stage::save). Empty if it never has.
    pub async fn saved_state(&self, stage: &str, partition: u32) -> Result<Bytes, BusError> {
        let (mut record, mut tried) =
            (self.record(&format!("checkpoint.{stage}-{partition}")), None);
        loop {
            let stored = Checkpoint::decode(record.read().await?.unwrap_or_default())
                .map_err(|error| BusError::Refused(format!("a checkpoint is damaged: {error}")))?;
            let name = match stored.state {
                None => return Ok(Bytes::new()),
                Some(State::Inline(state)) => return Ok(state),
                Some(State::Blob(name)) => name,
            };
            match blob::get(&**self.bus(), &name).await {
                // The next checkpoint may have removed it meanwhile.
                Err(_) if tried.as_ref() != Some(&name) => tried = Some(name),
                found => return found,
            }
        }
    }
}
