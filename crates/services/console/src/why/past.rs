//! Reads what the rules have seen, with the place of each change among it.

use std::collections::{HashMap, VecDeque};

use portent_bus::persist;
use portent_event::{Reading, Readings, Value};
use portent_proto::event::v1::{Clock, EventBatch, EventLog, event_entry};
use portent_proto::state::v1::Cursor;
use portent_runtime::Platform;
use prost::Message;
use tonic::Status;

use crate::status::patiently;

/// Beyond this the oldest are dropped, as if they had left the stream.
const MAX_EVENTS: usize = 500_000;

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
    /// The number of the first change that is still in the stream.
    first_change: Option<u64>,
    is_trimmed: bool,
}

pub(super) struct PastEvent {
    pub(super) reading: Reading,
    pub(super) values: Box<[Value]>,
    /// Whether it is the entity's, and came after a later one.
    pub(super) is_late: bool,
    /// The last change before it, unless that has left the stream.
    change: Option<u64>,
}

/// How far one partition has been read.
#[derive(Default)]
struct Partition {
    change: Option<u64>,
    latest_ms: Option<i64>,
    outage_ms: i64,
    /// Whether messages are missing since its last event, and if so, a time that follows them.
    gap_end_ms: Option<Option<i64>>,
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
        while reader.cursor().sequence < end.as_ref().map_or(0, |end| end.sequence) {
            let entry = patiently(reader.next()).await?;
            let partition = partitions.entry(entry.subject).or_default();
            if entry.follows_gap {
                (past.is_trimmed, partition.gap_end_ms) = (true, Some(None));
            }
            // The matcher has made dead letters of what is malformed.
            let entries = EventLog::decode(entry.payload).unwrap_or_default().entries;
            for kind in entries.into_iter().filter_map(|entry| entry.kind) {
                match kind {
                    event_entry::Kind::Batch(batch) => past.add(batch, partition, wanted),
                    event_entry::Kind::Change(change) => {
                        partition.change = Some(change.number);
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
        Ok(past)
    }

    fn add(&mut self, mut batch: EventBatch, partition: &mut Partition, wanted: &Wanted) {
        let mut events = Readings::default();
        _ = batch.events.take().unwrap_or_default().read_into(&mut events);
        if let Some(end_ms) = &mut partition.gap_end_ms {
            let is_replay = batch.clock() == Clock::Replay;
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
        for (reading, values) in events.iter().filter(|(reading, _)| reading.shape.is_some()) {
            let (time_ms, is_own) =
                (reading.time.millis(), reading.entity.as_str() == wanted.entity);
            if let Some(end_ms) = partition.gap_end_ms.take() {
                self.from_ms =
                    self.from_ms.max(Some(end_ms.map_or(time_ms, |end_ms| end_ms.min(time_ms))));
            }
            let is_late = is_own && partition.latest_ms > Some(time_ms);
            if is_own {
                partition.latest_ms = partition.latest_ms.max(Some(time_ms));
            }
            if (is_own || wanted.needs_others)
                && wanted.until_ms.is_none_or(|until_ms| time_ms <= until_ms)
            {
                let (reading, values, change) = (reading.clone(), values.into(), partition.change);
                self.events.push_back(PastEvent { reading, values, is_late, change });
            }
        }
        for dropped in self.events.drain(..self.events.len().saturating_sub(MAX_EVENTS)) {
            self.from_ms = self.from_ms.max(Some(dropped.reading.time.millis() + 1));
        }
    }

    /// The number of the last change that had taken effect when an event came.
    pub(super) fn change_before(&self, event: &PastEvent) -> u64 {
        let before_first = self.first_change.map(|first| first.saturating_sub(1));
        event.change.or(before_first).unwrap_or(if self.is_trimmed { u64::MAX } else { 0 })
    }
}
