//! The relay stage, which copies each change of the rules or the catalog into every partition's
//! stream of readings. So the change has a fixed position among the readings, even if they are
//! processed again. A catalog also goes to the *register*, the alarm sink's stage that adds
//! entities' attributes to alarms.

use std::time::Duration;

use portent_bus::{BusError, retry_while_unavailable};
use portent_proto::alarm::v1::TransitionLog;
use portent_proto::control::v1::{Change, change};
use portent_proto::reading::v1::{ReadingEntry, ReadingLog, reading_entry};
use portent_proto::state::v1::Cursor;
use portent_runtime::streams::{CHANGE_WRITER, CHANGES, READINGS, RELAY, TRANSITIONS};
use portent_runtime::{Outbox, Platform, Stage, StageError, StageInput, StageSpec};
use prost::Message;

/// The console's only stage, which copies rule and catalog changes to every partition.
pub const STAGE: StageSpec = StageSpec {
    name: RELAY,
    input: |_| CHANGES.to_owned(),
    open: |place, _| Ok(Box::new(Relay { partitions: place.partitions })),
    repartition: |_, _| Ok(vec![Vec::new()]),
};

/// How often [`wait_for_register`] looks for the first catalog in the register's input.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

struct Relay {
    partitions: u32,
}

/// Waits until this version of the catalog, or a later one, is in the register's input, so that it
/// applies to every alarm raised from now on.
pub(crate) async fn wait_for_register(platform: &Platform, version: u64) -> Result<(), BusError> {
    let subject = TRANSITIONS.subject(0, CHANGE_WRITER);
    // Read the last message through a reader, which joins the fragments of a large catalog.
    let mut reader = loop {
        if let Some(last) = retry_while_unavailable(|| platform.bus().last(&subject)).await? {
            let cursor = Cursor { sequence: last.sequence - 1, ..Cursor::default() };
            break platform.read(&subject, cursor);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    loop {
        let entry = reader.next().await?;
        let log = TransitionLog::decode(entry.payload).unwrap_or_default();
        // The catalog may have been in a gap of deleted messages. The register then has it, since
        // only processed messages are deleted.
        if entry.follows_gap || log.catalogs.iter().any(|catalog| catalog.version >= version) {
            return Ok(());
        }
    }
}

impl Stage for Relay {
    fn handle(&mut self, input: &StageInput, outbox: &mut Outbox) -> Result<usize, StageError> {
        let change = Change::decode(input.payload.clone())?;
        if let Some(change::Kind::Catalog(catalog)) = &change.kind {
            let log = TransitionLog { catalogs: vec![catalog.clone()], ..TransitionLog::default() };
            outbox.send(TRANSITIONS.subject(0, CHANGE_WRITER), &log);
        }
        let kind = Some(reading_entry::Kind::Change(change));
        let log = ReadingLog { entries: vec![ReadingEntry { kind }] };
        for partition in 0..self.partitions {
            outbox.send(READINGS.subject(partition, CHANGE_WRITER), &log);
        }
        Ok(1)
    }

    fn save(&self) -> Vec<u8> {
        Vec::new()
    }
}
