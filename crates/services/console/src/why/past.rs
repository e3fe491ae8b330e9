//! Reads what the rules have seen, with the place of each change among it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use portent_bus::persist;
use portent_event::{Reading, Readings, Value};
use portent_formats::Attributes;
use portent_proto::event::v1::{Clock, EventBatch, EventLog, event_entry};
use portent_proto::state::v1::Cursor;
use portent_runtime::Platform;
use prost::Message;
use tonic::Status;

use super::heartbeats::{Arrival, Heartbeats};
use crate::attributes::{AttributeLog, PartitionLog};
use crate::status::patiently;
use crate::voided::Voided;

/// Beyond this the oldest are dropped, as if they had left the stream.
const MAX_EVENTS: usize = 500_000;

const YEAR_MS: i64 = 365 * 86_400_000;

/// Which events are wanted.
pub(super) struct Wanted<'a> {
    pub(super) entity: &'a str,
    /// Whether other entities' are, too.
    pub(super) needs_others: bool,
    pub(super) until_ms: Option<i64>,
}

#[derive(Default)]
pub(super) struct Past {
    pub(super) events: VecDeque<PastEvent>,
    /// Set if earlier events are gone.
    pub(super) from_ms: Option<i64>,
    pub(super) outage_ms: i64,
    pub(super) attributes: Arc<Attributes>,
    /// The number of the first change that is still in the stream.
    first_change: Option<u64>,
    is_trimmed: bool,
    /// How many events have made room for later ones.
    dropped: usize,
    heartbeats: Heartbeats,
    voided: Voided,
}

pub(super) struct PastEvent {
    pub(super) reading: Reading,
    pub(super) values: Box<[Value]>,
    /// Whether it is the entity's, and came after a later one.
    pub(super) is_late: bool,
    /// Whether it is dated over a year before it arrived.
    is_ancient: bool,
    /// The last change before its place, unless that has left the stream.
    change: Option<u64>,
}

/// How far one partition has been read.
#[derive(Default)]
struct Partition {
    change: Option<u64>,
    /// Each that it has replaced, after the time that the entity had reached by then.
    earlier_changes: Vec<(i64, Option<u64>)>,
    latest_ms: Option<i64>,
    /// The length of all its outages, and of those between the entity's first event and the moment.
    downtime_ms: i64,
    outage_ms: i64,
    /// Whether messages are missing since its last event, and if so, a time that follows them.
    gap_end_ms: Option<Option<i64>>,
}

fn is_recent(time_ms: i64, now_ms: i64) -> bool {
    now_ms.saturating_sub(time_ms) <= YEAR_MS
}

impl Partition {
    /// The change whose rules an event of the entity meets: one that is late meets those of its time.
    fn change_at(&self, time_ms: i64) -> Option<u64> {
        let next = self.earlier_changes.partition_point(|(until_ms, _)| *until_ms <= time_ms);
        self.earlier_changes.get(next).map_or(self.change, |(_, change)| *change)
    }
}

impl Wanted<'_> {
    fn has_entity(&self, event: &Reading) -> bool {
        self.needs_others || event.entity.as_str() == self.entity
    }

    fn has_time(&self, event: &Reading) -> bool {
        self.until_ms.is_none_or(|until_ms| event.time.millis() <= until_ms)
    }
}

impl Past {
    /// `filter` picks subjects of the stream of events.
    pub(super) async fn read(
        platform: &Platform,
        filter: &str,
        wanted: &Wanted<'_>,
    ) -> Result<Self, Status> {
        let end = patiently(persist(|| platform.bus().last(filter))).await?;
        let mut reader = platform.read(filter, Cursor::default());
        let (mut past, mut partitions) = (Self::default(), HashMap::<_, Partition>::new());
        let mut attributes = AttributeLog::default();
        while reader.cursor().sequence < end.as_ref().map_or(0, |end| end.sequence) {
            let entry = patiently(reader.next()).await?;
            let log = attributes.of(&entry.subject);
            let partition = partitions.entry(entry.subject).or_default();
            if entry.follows_gap {
                (past.is_trimmed, partition.gap_end_ms) = (true, Some(None));
            }
            // The matcher has made dead letters of what is malformed.
            let entries = EventLog::decode(entry.payload).unwrap_or_default().entries;
            for mut entry in entries {
                log.note_entry(&mut entry);
                match entry.kind {
                    None => {}
                    Some(event_entry::Kind::Batch(batch)) => {
                        past.add(batch, (partition, log), wanted)
                    }
                    Some(event_entry::Kind::Change(change)) => {
                        let earlier = partition.change.replace(change.number);
                        let replaced = partition.latest_ms.map(|until_ms| (until_ms, earlier));
                        partition.earlier_changes.extend(replaced);
                        past.first_change =
                            Some(past.first_change.unwrap_or(u64::MAX).min(change.number));
                    }
                }
            }
        }
        for partition in partitions.into_values() {
            let gap_end_ms =
                partition.gap_end_ms.map(|end_ms| end_ms.unwrap_or_else(portent_runtime::now_ms));
            past.from_ms = past.from_ms.max(gap_end_ms);
            past.outage_ms = past.outage_ms.max(partition.outage_ms);
        }
        past.attributes = Arc::new(attributes.finish());
        past.drop_voided();
        past.drop_wrong_dates(wanted.until_ms);
        Ok(past)
    }

    fn add(
        &mut self,
        mut batch: EventBatch,
        (partition, log): (&mut Partition, &mut PartitionLog),
        wanted: &Wanted,
    ) {
        let mut events = Readings::default();
        _ = batch.events.take().unwrap_or_default().read_into(&mut events);
        let is_replay = batch.clock() == Clock::Replay;
        if let Some(end_ms) = &mut partition.gap_end_ms {
            *end_ms = end_ms.or(if is_replay {
                batch.watermark.map(|stamp| stamp.time_ms)
            } else {
                Some(batch.arrival_ms)
            });
        }
        if partition
            .latest_ms
            .is_some_and(|latest_ms| wanted.until_ms.is_none_or(|until_ms| latest_ms <= until_ms))
        {
            partition.outage_ms += batch.paused_ms;
        }
        partition.downtime_ms += batch.paused_ms;
        let arrival = Arrival {
            time_ms: batch.arrival_ms,
            grace_ms: batch.grace_ms.unwrap_or_default(),
            downtime_ms: partition.downtime_ms,
        };
        let is_wanted = |row: &Reading| wanted.has_entity(row) && wanted.has_time(row);
        let place = self.dropped + self.events.len();
        self.voided.add(batch.voided.unwrap_or_default(), place, is_wanted);
        // Each entity's one time in the batch, unless it has several.
        let mut only_times = HashMap::new();
        for (head, _) in events.iter().filter(|(head, _)| wanted.has_entity(head)) {
            let only = only_times.entry(&head.entity).or_insert(Some(head.time));
            only.take_if(|time| *time != head.time);
        }
        for (reading, values) in events.iter().filter(|(reading, _)| reading.shape.is_some()) {
            if let Some(end_ms) = partition.gap_end_ms.take() {
                let time_ms = reading.time.millis();
                self.from_ms = self.from_ms.max(Some(end_ms.unwrap_or(time_ms).min(time_ms)));
            }
            if !wanted.has_entity(reading) {
                continue;
            }
            let mut reading = reading.clone();
            if !is_replay {
                // Equal times keep their order of arrival.
                reading.number = 0;
            }
            if !is_replay && !batch.is_roll_call {
                let is_alone = only_times[&reading.entity].is_some();
                reading.time = self.heartbeats.time_of(&reading, arrival, is_alone);
            }
            log.note_event(&reading);
            let (time_ms, is_own) =
                (reading.time.millis(), reading.entity.as_str() == wanted.entity);
            let is_late = is_own && partition.latest_ms > Some(time_ms);
            if is_own {
                partition.latest_ms = partition.latest_ms.max(Some(time_ms));
            }
            if wanted.has_time(&reading) {
                let is_ancient = !is_replay && !is_recent(time_ms, arrival.time_ms);
                let change = if is_late { partition.change_at(time_ms) } else { partition.change };
                let values = values.into();
                self.events.push_back(PastEvent { reading, values, is_late, is_ancient, change });
            }
        }
        for dropped in self.events.drain(..self.events.len().saturating_sub(MAX_EVENTS)) {
            self.from_ms = self.from_ms.max(Some(dropped.reading.time.millis() + 1));
            self.dropped += 1;
        }
    }

    fn drop_voided(&mut self) {
        let mut places = self.dropped..;
        self.events.retain(|PastEvent { reading, values, .. }| {
            !places.next().is_some_and(|place| self.voided.has(place, reading, values))
        });
    }

    /// From a wrong date to the moment, no time has passed.
    fn drop_wrong_dates(&mut self, until_ms: Option<i64>) {
        let time_ms = |event: &PastEvent| event.reading.time.millis();
        let moment_ms = until_ms.or(self.events.iter().map(time_ms).max()).unwrap_or_default();
        self.events.retain(|event| !event.is_ancient || is_recent(time_ms(event), moment_ms));
    }

    /// The number of the last change that was in effect for an event.
    pub(super) fn change_before(&self, event: &PastEvent) -> u64 {
        let before_first = self.first_change.map(|first| first.saturating_sub(1));
        event.change.or(before_first).unwrap_or(if self.is_trimmed { u64::MAX } else { 0 })
    }
}
