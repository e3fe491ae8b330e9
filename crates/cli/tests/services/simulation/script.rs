//! Turns a scenario into a *script*: the entries that ingest and the console would append to the
//! `readings` stream. These are batches of readings, ticks, and edits to the rules or the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use portent_event::{Period, Reading, Shape, Timestamp};
use portent_proto::TableWriter;
use portent_proto::control::v1::{Change, change};
use portent_proto::event::v1::Clock;
use portent_proto::reading::v1::ReadingBatch;
use portent_proto::reading::v1::reading_entry::Kind;
use portent_runtime::streams::partition_of;

use super::network::Message;

pub(super) const PARTITIONS: u32 = 2;
/// When simulated time starts: in 2096. It must stay ahead of the wall clock, which the services
/// use for their positions in streams and for trimming them.
pub(super) const START_MS: i64 = 4_000_000_000_000;

/// Readings that arrive within this period form one batch.
const BATCH_MS: i64 = 250;

/// The interval between ticks. The services would treat any longer interval as an outage.
const TICK_INTERVAL_MS: i64 = 3_000;

/// How long the script runs on for the last corrections, beyond the time for which the services may
/// wait for delayed events.
const DRAIN_MS: i64 = 20_000;

/// The entries to append to the `readings` stream at one moment, `after_ms` from the start.
#[derive(Default)]
pub(super) struct ScriptStep {
    pub(super) after_ms: i64,
    /// The log entries, each with its partition.
    pub(super) entries: Vec<(u32, Kind)>,
    /// Whether any readings arrive in this step. Replicas are made to fail only after such steps.
    pub(super) has_readings: bool,
}

/// What happens in one simulation: the arriving messages, the edits and any outage.
#[derive(Default)]
pub(super) struct Scenario {
    pub(super) key_field: String,
    /// The value of `--grace`. `None` for the default.
    pub(super) grace_ms: Option<i64>,
    /// The messages that reach ingest, in order of arrival.
    pub(super) arrivals: Vec<Message>,
    /// The edits to the rules and the catalog, each with its time in milliseconds from the start.
    pub(super) edits: Vec<(i64, change::Kind)>,
    /// When the outage lasts, in milliseconds from the start. During it nothing is appended to the
    /// stream, and arriving readings are lost.
    pub(super) outage_ms: Range<i64>,
    /// The longest that the network delays a message.
    pub(super) longest_delay_ms: i64,
}

impl Scenario {
    /// Appends events dated just after `time` for every entity, of a type that no rule reads. They
    /// move the entity's clock past `time`, so that its results up to then are final.
    pub(super) fn end_after(&mut self, time: Timestamp) {
        let entities = BTreeSet::from_iter(self.arrivals.iter().map(|it| it.entity().to_owned()));
        let last_ms = self.arrivals.last().map_or(0, |last| last.after_ms);
        let after_ms = last_ms.max(time.millis() - START_MS).max(self.outage_ms.end) + BATCH_MS;
        for (entity, step_ms) in entities.iter().flat_map(|entity| [(entity, 1), (entity, 2)]) {
            let shape = Shape::new("TheEnd", [""; 0]);
            let mut end = Reading::new(time + Period::from_millis(step_ms), shape);
            (end.entity, end.id) =
                (entity.as_str().into(), format!("end {step_ms}").as_str().into());
            self.arrivals.push(Message { after_ms, readings: vec![(end, Vec::new())] });
        }
    }

    /// The steps that append this scenario's entries to the `readings` stream, in time order.
    pub(super) fn script(&self) -> Vec<ScriptStep> {
        let last_ms = self.arrivals.last().map_or(0, |last| last.after_ms);
        let end_ms = last_ms + self.longest_delay_ms * 3 / 2 + DRAIN_MS;
        let ticks =
            (0..=end_ms / TICK_INTERVAL_MS).map(|tick| (tick * TICK_INTERVAL_MS, Vec::new()));
        let mut batches = BTreeMap::from_iter(ticks);
        for message in &self.arrivals {
            batches.entry((message.after_ms / BATCH_MS + 1) * BATCH_MS).or_default().push(message);
        }
        batches.retain(|after_ms, _| !self.outage_ms.contains(after_ms));
        let mut edits = self.edits.iter().zip(1..).peekable();
        let step = |(after_ms, messages): (i64, Vec<&Message>)| {
            let batch = |to| (to, Kind::Batch(self.batch(&messages, to, after_ms)));
            let mut entries = Vec::from_iter((0..PARTITIONS).map(batch));
            while let Some(((_, kind), number)) =
                edits.next_if(|((at_ms, _), _)| *at_ms <= after_ms)
            {
                let change = Change { number, kind: Some(kind.clone()), ..Change::default() };
                entries.extend((0..PARTITIONS).map(|to| (to, Kind::Change(change.clone()))));
            }
            ScriptStep { after_ms, entries, has_readings: !messages.is_empty() }
        };
        batches.into_iter().map(step).collect()
    }

    /// The batch of those `messages` that belong to this partition.
    fn batch(&self, messages: &[&Message], partition: u32, after_ms: i64) -> ReadingBatch {
        let mut table = TableWriter::default();
        let own = messages.iter().filter(|it| partition_of(it.entity(), PARTITIONS) == partition);
        own.flat_map(|it| &it.readings).for_each(|(reading, values)| table.push(reading, values));
        ReadingBatch {
            readings: Some(table.take()),
            clock: Clock::Live.into(),
            arrival_ms: START_MS + after_ms,
            grace_ms: self.grace_ms,
            key_field: self.key_field.clone(),
            ..ReadingBatch::default()
        }
    }
}
