//! Copies each change into every partition's log, so that a replay meets it at the same place.

use portent_proto::control::v1::Change;
use portent_proto::reading::v1::{ReadingEntry, ReadingLog, reading_entry};
use portent_runtime::streams::{CHANGES, READINGS};
use portent_runtime::{Input, Outbox, Platform, Stage, StageError, StageSpec};
use prost::Message;

const SPEC: StageSpec = StageSpec { name: "relay", partitions: 1, input: |_| CHANGES.to_owned() };

struct Relay {
    partitions: u32,
}

pub(crate) async fn run(platform: &Platform) -> anyhow::Result<()> {
    let partitions = platform.partitions();
    platform.run_stage(SPEC, move |_, _| Ok(Relay { partitions })).await
}

impl Stage for Relay {
    fn handle(&mut self, input: &Input, outbox: &mut Outbox) -> Result<usize, StageError> {
        let kind = Some(reading_entry::Kind::Change(Change::decode(input.payload.clone())?));
        let log = ReadingLog { entries: vec![ReadingEntry { kind }] };
        for partition in 0..self.partitions {
            outbox.send(READINGS.subject(partition, "control"), &log);
        }
        Ok(1)
    }

    fn save(&self) -> Vec<u8> {
        Vec::new()
    }
}
