//! Reads the stored events for a why query, and notes for each which change (a numbered edit of the
//! rules or the catalog) was in effect.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use portent_event::{Reading, Readings, Value};
use portent_formats::Attributes;
use portent_proto::event::v1::{Clock, EventBatch, EventLog, event_entry};
use portent_proto::state::v1::Cursor;
use portent_runtime::Platform;
use prost::Message;
use tonic::Result;

use super::heartbeats::{BatchArrival, Heartbeats};
use crate::attributes::{AttributeLog, PartitionLog};
use crate::status::{last_sequence, with_timeout};
use crate::voided::Voided;

/// Beyond this many events the oldest are dropped, as if they had been trimmed from the stream.
const MAX_EVENTS: usize = 500_000;

const YEAR_MS: i64 = 365 * 86_400_000;

/// Selects the stored events that a why query needs.
pub(super) struct EventFilter<'a> {
    pub(super) entity: &'a str,
    /// Whether the events of other entities are needed too.
    pub(super) needs_others: bool,
    /// The moment that the query asks about; later events are left out. `None` keeps all.
    pub(super) until_ms: Option<i64>,
}

#[derive(Default)]
pub(super) struct StoredEvents {
    pub(super) events: VecDeque<StoredEvent>,
    /// The time from which the stored events are complete. `None` if none were deleted.
    pub(super) from_ms: Option<i64>,
    /// The total length of the outages between the entity's first event and the requested moment.
    pub(super) outage_ms: i64,
    pub(super) attributes: Arc<Attributes>,
    /// The number of the first rule or catalog change that is still in the stream of events.
    first_change: Option<u64>,
    /// Whether any messages had been trimmed from the stream.
    is_trimmed: bool,
    /// How many events have been dropped to stay within [`MAX_EVENTS`].
    dropped: usize,
    heartbeats: Heartbeats,
    voided: Voided,
}

pub(super) struct StoredEvent {
    pub(super) reading: Reading,
    pub(super) values: Box<[Value]>,
    /// Whether the event belongs to the requested entity, and arrived after one of that entity's
    /// events with a later time.
    pub(super) is_late: bool,
    /// Whether the event is dated over a year before it arrived.
    is_year_old: bool,
    /// The number of the rule or catalog change in effect for the event. `None` if it was trimmed.
    change_number: Option<u64>,
}

/// What has been read so far from one partition of the stream of events.
#[derive(Default)]
struct PartitionState {
    /// The number of the last change of rules or the catalog that has been read.
    change_number: Option<u64>,
    /// `(until_ms, change number)` for each change that was later replaced. `until_ms` is the
    /// requested entity's latest event time when the change was replaced.
    earlier_changes: Vec<(i64, Option<u64>)>,
    /// The latest event time of the requested entity.
    latest_ms: Option<i64>,
    /// The total length of the partition's outages.
    downtime_ms: i64,
    /// The part of `downtime_ms` between the entity's first event and the requested moment.
    outage_ms: i64,
    /// `Some` if messages have been trimmed since the partition's last event. The inner value is
    /// the time of the first batch after that gap, once one has been read.
    gap_end_ms: Option<Option<i64>>,
}

/// Whether `time_ms` is at most a year before `now_ms`.
fn is_within_year(time_ms: i64, now_ms: i64) -> bool {
    now_ms.saturating_sub(time_ms) <= YEAR_MS
}

impl PartitionState {
    /// The number of the change that was in effect at an event time. A late event runs under the
    /// rules that applied at its own time, not at its arrival.
    fn change_at(&self, time_ms: i64) -> Option<u64> {
        let next = self.earlier_changes.partition_point(|(until_ms, _)| *until_ms <= time_ms);
        self.earlier_changes.get(next).map_or(self.change_number, |(_, change)| *change)
    }
}

impl EventFilter<'_> {
    fn wants_entity(&self, event: &Reading) -> bool {
        self.needs_others || event.entity.as_str() == self.entity
    }

    fn wants_time(&self, time_ms: i64) -> bool {
        self.until_ms.is_none_or(|until_ms| time_ms <= until_ms)
    }
}

impl StoredEvents {
    /// Reads the wanted events. `filter` picks subjects of the stream of events.
    pub(super) async fn read(
        platform: &Platform,
        filter: &str,
        wanted: &EventFilter<'_>,
    ) -> Result<Self> {
        let end = last_sequence(platform, filter).await?;
        let mut reader = platform.read(filter, Cursor::default());
        let mut stored = Self::default();
        let mut partitions = HashMap::<_, PartitionState>::new();
        let mut attributes = AttributeLog::default();
        while reader.cursor().sequence < end {
            let entry = with_timeout(reader.next()).await?;
            let log = attributes.partition(&entry.subject);
            let partition = partitions.entry(entry.subject).or_default();
            if entry.follows_gap {
                (stored.is_trimmed, partition.gap_end_ms) = (true, Some(None));
            }
            // Skip a malformed message: the matcher has already stored it as a dead letter.
            let entries = EventLog::decode(entry.payload).unwrap_or_default().entries;
            for mut entry in entries {
                log.take_attributes(&mut entry);
                match entry.kind {
                    None => {}
                    Some(event_entry::Kind::Batch(batch)) => {
                        stored.add(batch, (partition, log), wanted)
                    }
                    Some(event_entry::Kind::Change(change)) => {
                        let earlier = partition.change_number.replace(change.number);
                        let replaced = partition.latest_ms.map(|until_ms| (until_ms, earlier));
                        partition.earlier_changes.extend(replaced);
                        stored.first_change =
                            Some(stored.first_change.unwrap_or(u64::MAX).min(change.number));
                    }
                }
            }
        }
        for partition in partitions.into_values() {
            let gap_end_ms =
                partition.gap_end_ms.map(|end_ms| end_ms.unwrap_or_else(portent_runtime::now_ms));
            stored.from_ms = stored.from_ms.max(gap_end_ms);
            stored.outage_ms = stored.outage_ms.max(partition.outage_ms);
        }
        stored.attributes = Arc::new(attributes.finish());
        stored.drop_voided();
        stored.drop_wrong_dates(wanted.until_ms);
        Ok(stored)
    }

    /// Adds the wanted events of one batch, and drops the oldest beyond [`MAX_EVENTS`].
    fn add(
        &mut self,
        mut batch: EventBatch,
        (partition, log): (&mut PartitionState, &mut PartitionLog),
        wanted: &EventFilter,
    ) {
        let mut events = Readings::default();
        _ = batch.events.take().unwrap_or_default().read_into(&mut events);
        let is_replay = batch.clock() == Clock::Replay;
        if let Some(end_ms) = &mut partition.gap_end_ms {
            let watermark_ms = batch.watermark.map(|stamp| stamp.time_ms);
            *end_ms = end_ms.or(if is_replay { watermark_ms } else { Some(batch.arrival_ms) });
        }
        if partition.latest_ms.is_some_and(|latest_ms| wanted.wants_time(latest_ms)) {
            partition.outage_ms += batch.paused_ms;
        }
        partition.downtime_ms += batch.paused_ms;
        let arrival = BatchArrival {
            time_ms: batch.arrival_ms,
            grace_ms: batch.grace_ms.unwrap_or_default(),
            downtime_ms: partition.downtime_ms,
        };
        let is_wanted =
            |row: &Reading| wanted.wants_entity(row) && wanted.wants_time(row.time.millis());
        let position = self.dropped + self.events.len();
        self.voided.add(batch.voided.unwrap_or_default(), position, is_wanted);
        // By entity: the time that all its events in this batch share, or `None` if they differ.
        let mut only_times = HashMap::new();
        for (event, _) in events.iter().filter(|(event, _)| wanted.wants_entity(event)) {
            let only = only_times.entry(&event.entity).or_insert(Some(event.time));
            only.take_if(|time| *time != event.time);
        }
        for (reading, values) in events.iter().filter(|(reading, _)| reading.shape.is_some()) {
            if let Some(end_ms) = partition.gap_end_ms.take() {
                let time_ms = reading.time.millis();
                self.from_ms = self.from_ms.max(Some(end_ms.unwrap_or(time_ms).min(time_ms)));
            }
            if !wanted.wants_entity(reading) {
                continue;
            }
            let mut reading = reading.clone();
            if !is_replay {
                // On the live clock, events with equal times run in order of arrival. Clear the
                // sequence number, so that the later stable sort by time and number keeps that
                // order.
                reading.number = 0;
            }
            if !is_replay && !batch.is_roll_call {
                let is_alone = only_times[&reading.entity].is_some();
                reading.time = self.heartbeats.time_of(&reading, arrival, is_alone);
            }
            log.note_event(&reading);
            let time_ms = reading.time.millis();
            let is_own = reading.entity.as_str() == wanted.entity;
            let is_late = is_own && partition.latest_ms > Some(time_ms);
            if is_own {
                partition.latest_ms = partition.latest_ms.max(Some(time_ms));
            }
            if wanted.wants_time(time_ms) {
                let is_year_old = !is_replay && !is_within_year(time_ms, arrival.time_ms);
                let change =
                    if is_late { partition.change_at(time_ms) } else { partition.change_number };
                let values = values.into();
                let event =
                    StoredEvent { reading, values, is_late, is_year_old, change_number: change };
                self.events.push_back(event);
            }
        }
        for dropped in self.events.drain(..self.events.len().saturating_sub(MAX_EVENTS)) {
            self.from_ms = self.from_ms.max(Some(dropped.reading.time.millis() + 1));
            self.dropped += 1;
        }
    }

    /// Drops the derived events that late readings have since disproved.
    fn drop_voided(&mut self) {
        let mut positions = self.dropped..;
        self.events.retain(|StoredEvent { reading, values, .. }| {
            !positions.next().is_some_and(|at| self.voided.contains(at, reading, values))
        });
    }

    /// Drops events that are dated over a year before both their arrival and the requested moment.
    /// Such a date is wrong, and must not fire timers.
    fn drop_wrong_dates(&mut self, until_ms: Option<i64>) {
        let time_ms = |event: &StoredEvent| event.reading.time.millis();
        let moment_ms = until_ms.or(self.events.iter().map(time_ms).max()).unwrap_or_default();
        self.events.retain(|event| !event.is_year_old || is_within_year(time_ms(event), moment_ms));
    }

    /// The number of the change that was in effect for an event. If the event precedes every change
    /// in its partition, this is the number before the stream's first change. If the stream has no
    /// change, it is `u64::MAX` (the latest) if messages were trimmed, and otherwise 0.
    pub(super) fn change_in_effect(&self, event: &StoredEvent) -> u64 {
        let before_first = self.first_change.map(|first| first.saturating_sub(1));
        event.change_number.or(before_first).unwrap_or(if self.is_trimmed { u64::MAX } else { 0 })
    }
}
