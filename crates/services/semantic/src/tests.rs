//! Tests of one partition of the semantic stage on the live clock. The stage is restored from its
//! checkpoint before each message.

use bytes::Bytes;
use portent_event::{Reading, Readings, Shape, Timestamp};
use portent_proto::control::v1::{Catalog, Change, change};
use portent_proto::event::v1::{Clock, EventBatch, EventEntry, EventLog, event_entry};
use portent_proto::reading::v1::reading_entry::Kind;
use portent_proto::reading::v1::{ReadingBatch, ReadingEntry, ReadingLog};
use portent_proto::{Table, TableWriter};
use portent_runtime::{Outbox, PartitionInfo, StageInput};
use prost::Message;

use crate::STAGE;

/// The time, in epoch milliseconds, from which the tests count their seconds.
const START_MS: i64 = 1_800_000_000_000;

/// A partition under test, held as its checkpoint.
#[derive(Default)]
struct Partition(Bytes);

impl Partition {
    /// As [`Self::entries`], but returns only the batches of events.
    fn handle(&mut self, second: i64, kind: Kind) -> Vec<EventBatch> {
        let batch = |entry: EventEntry| match entry.kind? {
            event_entry::Kind::Batch(batch) => Some(batch),
            event_entry::Kind::Change(_) => None,
        };
        self.entries(second, kind).into_iter().filter_map(batch).collect()
    }

    /// Restores the stage, gives it an input stored at `second`, and returns its entries for the
    /// stream of events.
    fn entries(&mut self, second: i64, kind: Kind) -> Vec<EventEntry> {
        let place = PartitionInfo { partitions: 4, ..PartitionInfo::default() };
        let mut stage = (STAGE.open)(place, self.0.clone()).unwrap();
        let mut outbox = Outbox::default();
        let payload =
            ReadingLog { entries: vec![ReadingEntry { kind: Some(kind) }] }.encode_to_vec();
        let stored_ms = START_MS + 1_000 * second;
        let input = StageInput { payload: payload.into(), stored_ms, ..StageInput::default() };
        stage.handle(&input, &mut outbox).unwrap();
        self.0 = stage.save().into();
        let logs = outbox.drain().filter(|(subject, _)| subject.starts_with("events"));
        logs.flat_map(|(_, log)| EventLog::decode(log).unwrap().entries).collect()
    }

    /// Sends a door sensor's reading that arrives at `second` and is dated at the second `taken`.
    /// Returns the resulting batch of events.
    fn send(&mut self, second: i64, (id, taken, is_open): (&str, i64, bool)) -> EventBatch {
        let time = Timestamp::from_millis(START_MS + 1_000 * taken);
        let mut reading = Reading::new(time, Shape::new("Sensor", ["mac", "sensorValue"]));
        (reading.entity, reading.id) = ("T1".into(), id.into());
        let mut table = TableWriter::default();
        table.push(&reading, &["D".into(), is_open.into()]);
        let batch = ReadingBatch { readings: Some(table.finish()), ..tick(second) };
        self.handle(second, Kind::Batch(batch)).remove(0)
    }
}

/// A batch with no readings, which arrives at `second`.
fn tick(second: i64) -> ReadingBatch {
    let arrival_ms = START_MS + 1_000 * second;
    ReadingBatch { clock: Clock::Live.into(), arrival_ms, ..ReadingBatch::default() }
}

/// Describes each event in a table as its type and its time in seconds, such as `Opened 2`.
fn rows(table: Option<Table>) -> Vec<String> {
    let mut events = Readings::default();
    table.unwrap_or_default().read_into(&mut events).unwrap();
    let describe = |(event, _): (&Reading, _)| {
        format!("{} {}", event.shape.as_ref().unwrap().ty, (event.time.millis() - START_MS) / 1_000)
    };
    events.iter().map(describe).collect()
}

#[test]
fn a_retry_is_dropped_even_after_a_long_outage_but_a_reused_id_with_a_new_time_is_not() {
    let mut partition = Partition::default();
    let sent = [(0, ("1", 0, true)), (9_000, ("1", 0, true)), (9_001, ("1", 9_001, true))];
    let counts = sent.map(|(second, reading)| rows(partition.send(second, reading).events).len());
    assert_eq!(counts, [1, 0, 1]);
}

#[test]
fn a_late_reading_voids_the_derived_event_that_it_disproves() {
    let source = "version = 1\nentities.T1.sensors.door = { mac = 'D', on_rise = 'Opened' }".into();
    let kind = Some(change::Kind::Catalog(Catalog { source, ..Catalog::default() }));
    let mut partition = Partition::default();
    partition.handle(0, Kind::Change(Change { kind, ..Change::default() }));
    partition.send(0, ("", 0, false));
    assert_eq!(rows(partition.send(2, ("", 2, true)).events), ["Sensor 2", "Opened 2"]);
    let late = partition.send(3, ("", 1, true));
    assert_eq!(rows(late.events), ["Sensor 1", "Opened 1"]);
    assert_eq!(rows(late.voided), ["Opened 2"]);
    assert_eq!(partition.send(4, ("", 4, true)).voided, None);
}

#[test]
fn every_batch_carries_the_partitions_journal_size_and_a_plausible_arrival_time() {
    let mut partition = Partition::default();
    partition.handle(0, Kind::Batch(ReadingBatch { journal_bytes: Some(4_000), ..tick(0) }));
    let batch = partition.handle(1, Kind::Batch(tick(3_601))).remove(0);
    assert_eq!((batch.journal_bytes, batch.arrival_ms), (Some(1_000), START_MS + 1_000));
}

#[test]
fn attributes_are_sent_with_a_new_catalog_and_then_periodically_but_not_as_event_fields() {
    let mut partition = Partition::default();
    let source = "version = 1\ndefault_model = 'm'\nmodels.m.attributes.fleet = 'north'".to_owned();
    let kind = Some(change::Kind::Catalog(Catalog { version: 1, source }));
    let change = Kind::Change(Change { number: 1, kind, ..Change::default() });
    let first = partition.entries(0, change).remove(0).attributes.unwrap();
    assert!(first.unlisted.is_some());

    let resent = (1..50).filter(|&second| {
        let entries = partition.entries(second, Kind::Batch(tick(second)));
        entries.iter().any(|entry| entry.attributes.as_ref() == Some(&first))
    });
    assert_eq!(Vec::from_iter(resent), [20, 40]);
    let observation = partition.send(51, ("1", 51, true)).events.unwrap();
    assert!(observation.shapes[0].fields.ends_with(&["quality".to_owned()]));
}
