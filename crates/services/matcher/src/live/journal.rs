//! An entity's journal, for rollback: a series of **segments**, each a snapshot of the entity's
//! state followed by the events and results since.
//!
//! A **gap** is an unusually long pause in the entity's events, which late events may yet fill. A
//! **shape** is an event's type and field names.

use std::collections::VecDeque;
use std::ops::Range;

use portent_event::{Timestamp, Value};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::position::EntityPosition;
use super::sent::SentResult;
use super::wall_clock::MINUTE_MS;
use crate::encoding::ENCODABLE;
use crate::entity_clock::ConditionsBySet;

/// The fewest bytes of entries between two snapshots, when a rollback is likely.
const SHORT_SEGMENT_BYTES: usize = 1 << 10;
/// The fewest bytes of entries between two snapshots, when a rollback is unlikely.
const LONG_SEGMENT_BYTES: usize = 64 << 10;

/// How long a journal stops recording after it was trimmed for being too large. Otherwise an
/// oversized snapshot would be taken again and again.
const RESTART_DELAY_MS: i64 = 10 * MINUTE_MS;

/// The estimated memory of a segment and its entity, besides their contents.
const SEGMENT_OVERHEAD_BYTES: usize = 400;

/// How many shapes a segment may use without adding to its estimated size, since entities normally
/// share their shapes. Each further shape adds [`SHAPE_BYTES`].
const FREE_SHAPES: usize = 16;
/// The estimated memory of one shape.
const SHAPE_BYTES: usize = 256;

/// An event as the reorder buffer and the journal keep it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HeldEvent<V = Vec<Value>> {
    pub(super) time: Timestamp,
    /// The digest under which the partition's [shape table](super::shapes) has the event's shape.
    pub(super) shape: u64,
    pub(super) values: V,
}

/// An input that has changed an entity's state.
#[derive(Serialize, Deserialize)]
pub(super) enum JournalEntry<V = Vec<Value>> {
    Event(HeldEvent<V>),
    /// The catalog's report that the entity is silent.
    SilenceReport(HeldEvent<V>),
    /// The rules were replaced by those of the change with this number.
    Edit {
        time: Timestamp,
        change: u64,
    },
}

/// An entity's position in time, its alarm conditions and its journal. The engines hold the rest of
/// its rules' state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct EntityTimeline {
    pub(super) position: EntityPosition,
    pub(super) alarms: ConditionsBySet,
    pub(super) journal: Journal,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Journal {
    /// The segments, oldest first. New entries go into the last one.
    segments: VecDeque<JournalSegment>,
    bytes: usize,
    /// Set when the journal is trimmed for being too large. Until this wall time, an empty journal
    /// resumes recording only at a gap in the entity's events.
    paused_until_ms: i64,
}

/// A snapshot, with the entries and the sent results from then until the next snapshot.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct JournalSegment {
    /// The entity's position in time when the snapshot was taken.
    pub(super) start: EntityPosition,
    /// The number of the last change to the rules before the snapshot.
    pub(super) change: u64,
    /// The snapshot: an encoded `EntitySnapshot`.
    #[serde(with = "serde_bytes")]
    pub(super) state: Vec<u8>,
    /// When the snapshot was taken, by the wall clock.
    saved_ms: i64,
    /// The span that covers the segment's gaps, if it has any.
    gap: Option<Gap>,
    /// The digests of the entries' shapes. To save space, an entry stores an index into this list.
    shapes: Vec<u64>,
    /// The encoded [`JournalEntry`] values.
    #[serde(with = "serde_bytes")]
    entries: Vec<u8>,
    /// The encoded [`SentResult`] values.
    #[serde(with = "serde_bytes")]
    sent: Vec<u8>,
}

/// A span in which some of an entity's events are probably missing.
#[derive(Clone, Serialize, Deserialize)]
struct Gap {
    /// The event times from the start of a segment's first gap to the end of its last.
    times: Range<Timestamp>,
    /// The wall time at which the last gap ended.
    ended_ms: i64,
}

/// How much history one entity's journal must keep.
#[derive(Clone, Copy)]
pub(super) struct JournalRetention {
    /// How far back a correction can reach for any late event.
    pub(super) any_ms: i64,
    /// How far back a correction can reach for a late event that fills a gap.
    pub(super) gap_ms: i64,
    /// Whether the entity is likely to need a rollback even without a gap.
    pub(super) is_disordered: bool,
}

/// Appends a value to `bytes` in the `postcard` encoding. Returns the number of bytes added.
#[inline]
fn append(bytes: &mut Vec<u8>, value: &impl Serialize) -> usize {
    let before = bytes.len();
    postcard::to_io(value, &mut *bytes).expect(ENCODABLE);
    bytes.len() - before
}

/// Decodes all the values that [`append`] has written to `bytes`.
fn decode_all<T: DeserializeOwned>(mut bytes: &[u8]) -> postcard::Result<Vec<T>> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let item;
        (item, bytes) = postcard::take_from_bytes(bytes)?;
        all.push(item);
    }
    Ok(all)
}

impl<V> JournalEntry<V> {
    pub(super) fn time(&self) -> Timestamp {
        match self {
            Self::Event(event) | Self::SilenceReport(event) => event.time,
            Self::Edit { time, .. } => *time,
        }
    }

    /// The entry's event. `None` for a report of silence or an edit of the rules.
    pub(super) fn event(&self) -> Option<&HeldEvent<V>> {
        if let Self::Event(event) = self { Some(event) } else { None }
    }

    #[inline]
    fn shape_mut(&mut self) -> Option<&mut u64> {
        match self {
            Self::Event(event) | Self::SilenceReport(event) => Some(&mut event.shape),
            Self::Edit { .. } => None,
        }
    }
}

impl JournalSegment {
    fn bytes(&self) -> usize {
        let shape_bytes = self.shapes.len().saturating_sub(FREE_SHAPES) * SHAPE_BYTES;
        let content_bytes = self.state.len() + self.entries.len() + self.sent.len();
        SEGMENT_OVERHEAD_BYTES + shape_bytes + content_bytes
    }

    pub(super) fn entries(&self) -> postcard::Result<Vec<JournalEntry>> {
        let mut entries = decode_all::<JournalEntry>(&self.entries)?;
        for shape in entries.iter_mut().filter_map(JournalEntry::shape_mut) {
            *shape =
                *self.shapes.get(*shape as usize).ok_or(postcard::Error::DeserializeBadEnum)?;
        }
        Ok(entries)
    }

    /// Decodes the results that were sent during this segment.
    pub(super) fn sent(&self) -> postcard::Result<Vec<SentResult>> {
        decode_all(&self.sent)
    }
}

impl Journal {
    /// Whether the journal is recording, which it does only after a snapshot.
    #[inline]
    pub(super) fn is_active(&self) -> bool {
        !self.segments.is_empty()
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether to take a snapshot now: to start recording, because the last segment's entries have
    /// outgrown its snapshot, or because that snapshot is half a horizon old. `may_have_gap` says
    /// that a gap may be starting, which makes a rollback to this point likely.
    #[inline]
    pub(super) fn needs_snapshot(
        &self,
        may_have_gap: bool,
        retention: JournalRetention,
        now_ms: i64,
    ) -> bool {
        let Some(last) = self.segments.back() else {
            return may_have_gap || retention.any_ms > 0 && now_ms >= self.paused_until_ms;
        };
        let enough = match may_have_gap || retention.is_disordered {
            true => last.state.len().max(SHORT_SEGMENT_BYTES),
            false => (4 * last.state.len()).max(LONG_SEGMENT_BYTES),
        };
        last.entries.len() >= enough
            || retention.any_ms > 0 && 2 * (now_ms - last.saved_ms) > retention.any_ms
    }

    pub(super) fn add_snapshot(
        &mut self,
        start: EntityPosition,
        change: u64,
        state: Vec<u8>,
        now_ms: i64,
    ) {
        if let Some(ended) = self.segments.back_mut() {
            ended.entries.shrink_to_fit();
            ended.sent.shrink_to_fit();
        }
        let segment =
            JournalSegment { start, change, state, saved_ms: now_ms, ..JournalSegment::default() };
        self.bytes += segment.bytes();
        self.segments.reserve_exact(1);
        self.segments.push_back(segment);
    }

    #[inline]
    pub(super) fn add_entry(&mut self, mut entry: JournalEntry<&[Value]>) {
        let Some(last) = self.segments.back_mut() else { return };
        if let Some(shape) = entry.shape_mut() {
            let known = last.shapes.iter().position(|known| known == shape);
            let index = known.unwrap_or(last.shapes.len());
            if known.is_none() {
                last.shapes.push(*shape);
                self.bytes += if index < FREE_SHAPES { 0 } else { SHAPE_BYTES };
            }
            *shape = index as u64;
        }
        self.bytes += append(&mut last.entries, &entry);
    }

    pub(super) fn add_sent(&mut self, sent: &SentResult) {
        self.bytes += self.segments.back_mut().map_or(0, |last| append(&mut last.sent, sent));
    }

    pub(super) fn add_gap(&mut self, times: Range<Timestamp>, now_ms: i64) {
        if let Some(JournalSegment { gap, .. }) = self.segments.back_mut() {
            let start = gap.as_ref().map_or(times.start, |first| first.times.start);
            *gap = Some(Gap { times: start..times.end, ended_ms: now_ms });
        }
    }

    /// Whether `time` lies in a recorded gap in the entity's events.
    pub(super) fn has_gap_at(&self, time: Timestamp) -> bool {
        let gap = self.segment_of(time).and_then(|index| self.segments[index].gap.as_ref());
        gap.is_some_and(|gap| gap.times.contains(&time))
    }

    /// The index of the last segment that an event at `time` could belong to.
    fn segment_of(&self, time: Timestamp) -> Option<usize> {
        self.segments.partition_point(|segment| segment.start.clock <= Some(time)).checked_sub(1)
    }

    /// Whether there is a snapshot from `time` or earlier.
    pub(super) fn covers(&self, time: Timestamp) -> bool {
        self.segment_of(time).is_some()
    }

    /// Removes and returns the segments that an event at `time` would change.
    pub(super) fn take_from(&mut self, time: Timestamp) -> Vec<JournalSegment> {
        let taken = Vec::from_iter(self.segments.drain(self.segment_of(time).unwrap_or(0)..));
        self.bytes -= taken.iter().map(JournalSegment::bytes).sum::<usize>();
        taken
    }

    /// Drops the oldest segments, as far as `retention` allows. If `keeps_last` is true, the newest
    /// segment always stays. That is for an entity that may need a rollback soon, because it has
    /// buffered events or silence has advanced its clock.
    pub(super) fn trim(
        &mut self,
        retention: JournalRetention,
        position: EntityPosition,
        keeps_last: bool,
        now_ms: i64,
    ) {
        let is_needed = |index: &usize| {
            let (gap, next) = (&self.segments[*index].gap, self.segments.get(index + 1));
            let is_recent = |next: &JournalSegment| {
                let since = next.start.clock.zip(position.latest).map(|(end, latest)| latest - end);
                now_ms - next.saved_ms < retention.any_ms
                    || since.is_some_and(|since| since.millis() < retention.any_ms)
            };
            gap.as_ref().is_some_and(|gap| now_ms - gap.ended_ms < retention.gap_ms)
                || retention.any_ms > 0 && next.is_none_or(is_recent)
                || keeps_last && next.is_none()
        };
        self.drop_oldest((0..self.segments.len()).find(is_needed).unwrap_or(self.segments.len()));
    }

    /// Drops the oldest segments until the rest fit in `bytes`. If none is left, recording pauses.
    pub(super) fn trim_to(&mut self, bytes: usize, now_ms: i64) {
        while self.bytes > bytes {
            self.drop_oldest(1);
            self.paused_until_ms = now_ms + RESTART_DELAY_MS;
        }
    }

    /// Drops the segments that began under the rule change numbered `change` or an earlier one.
    pub(super) fn drop_through_change(&mut self, change: u64) {
        self.drop_oldest(self.segments.partition_point(|segment| segment.change <= change));
    }

    /// Replaces each segment's snapshot with the result of `revise`, and drops the sent results for
    /// which `is_dropped` is true.
    pub(super) fn rewrite(
        &mut self,
        revise: impl Fn(&JournalSegment) -> anyhow::Result<Vec<u8>>,
        is_dropped: impl Fn(&SentResult) -> bool,
    ) -> anyhow::Result<()> {
        for segment in &mut self.segments {
            let (state, mut sent) = (revise(segment)?, Vec::new());
            for kept in segment.sent()?.iter().filter(|it| !is_dropped(it)) {
                append(&mut sent, kept);
            }
            self.bytes -= segment.bytes();
            (segment.state, segment.sent) = (state, sent);
            self.bytes += segment.bytes();
        }
        Ok(())
    }

    fn drop_oldest(&mut self, count: usize) {
        if count > 0 {
            self.bytes -= self.segments.drain(..count).map(|it| it.bytes()).sum::<usize>();
            self.segments.shrink_to_fit();
        }
    }

    /// The digests of the shapes that the journal's events have.
    pub(super) fn shapes(&self) -> impl Iterator<Item = u64> {
        self.segments.iter().flat_map(|segment| segment.shapes.iter().copied())
    }

    /// The number of the rule change in force at the oldest snapshot. `None` without a snapshot.
    pub(super) fn oldest_change(&self) -> Option<u64> {
        self.segments.front().map(|first| first.change)
    }
}
