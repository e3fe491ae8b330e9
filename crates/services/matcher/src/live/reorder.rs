//! An entity's reorder buffer: the events that have arrived and have not yet run.
//!
//! **Waiting** events are at or after the entity's clock, and are held so that they can be sorted.
//! **Late changes** are before the clock, and are held until the next correction.

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

use super::journal::HeldEvent;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ReorderBuffer {
    /// Events at or after the entity's clock, which wait to be sorted.
    waiting: Vec<WaitingEvent>,
    /// The earliest `release_ms` in `waiting`.
    release_ms: Option<i64>,
    /// Whether a suspected heartbeat has been added since [`Self::take_heartbeats`] last ran.
    has_heartbeats: bool,
    /// Whether all of `waiting` is due, regardless of `release_ms`.
    is_flushing: bool,
    /// Changes before the entity's clock, collected so that one correction covers them all.
    late: Vec<LateChange>,
    /// The wall time at which the correction runs, if no more late changes arrive.
    correction_ms: i64,
    /// The latest wall time to which further late changes can postpone the correction.
    deadline_ms: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct WaitingEvent {
    pub(super) event: HeldEvent,
    /// The wall time at which this event runs, together with all older ones.
    pub(super) release_ms: i64,
    /// Set if the event's time may still be reinterpreted.
    pub(super) suspect: Option<SuspectTime>,
}

/// Why an event's time may still be reinterpreted.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum SuspectTime {
    /// The event repeated an earlier time (the value held here), and was dated by its arrival
    /// instead. If newer readings follow at once, it was part of their upload and gets that time
    /// back.
    Heartbeat(Timestamp),
    /// The event is dated well ahead of the entity's other events, so its date may be wrong.
    Ahead,
}

/// A change to an entity's events at a time that its clock has already passed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum LateChange {
    Event(HeldEvent),
    /// Withdraws the first event that [matches](super::shapes::ShapeTable::matches_pattern) the
    /// time, type and values given here.
    Withdrawal(HeldEvent),
    /// An event that the catalog derived late. It goes right after the event that it came from.
    Derived(HeldEvent),
}

impl LateChange {
    pub(super) fn event(&self) -> &HeldEvent {
        let (Self::Event(event) | Self::Withdrawal(event) | Self::Derived(event)) = self;
        event
    }
}

impl ReorderBuffer {
    pub(super) fn len(&self) -> usize {
        self.waiting.len() + self.late.len()
    }

    pub(super) fn add_waiting(&mut self, waiting: WaitingEvent) {
        self.release_ms = self.release_ms.into_iter().chain([waiting.release_ms]).min();
        self.has_heartbeats |= matches!(waiting.suspect, Some(SuspectTime::Heartbeat(_)));
        self.waiting.push(waiting);
    }

    /// Buffers a late change, and postpones the correction by `pause_ms` in case more follow. The
    /// correction runs at most `max_ms` after the first late change.
    pub(super) fn add_late(&mut self, late: LateChange, pause_ms: i64, max_ms: i64, now_ms: i64) {
        if self.late.is_empty() {
            (self.correction_ms, self.deadline_ms) = (now_ms, now_ms + max_ms);
        }
        self.correction_ms = self.correction_ms.max(now_ms + pause_ms).min(self.deadline_ms);
        self.late.push(late);
    }

    /// Makes everything in the buffer due now.
    pub(super) fn flush(&mut self, now_ms: i64) {
        (self.correction_ms, self.deadline_ms) = (now_ms, now_ms);
        self.release_ms = self.release_ms.map(|_| now_ms);
        self.is_flushing = true;
    }

    /// Removes and returns the suspected heartbeats that are due at `due_ms` or later, with the
    /// times that their device gave them.
    pub(super) fn take_heartbeats(&mut self, due_ms: i64) -> Vec<HeldEvent> {
        if !std::mem::take(&mut self.has_heartbeats) {
            return Vec::new();
        }
        let is_heartbeat = |it: &mut WaitingEvent| {
            matches!(it.suspect, Some(SuspectTime::Heartbeat(_))) && it.release_ms >= due_ms
        };
        let restore = |WaitingEvent { event, suspect, .. }| match suspect {
            Some(SuspectTime::Heartbeat(time)) => HeldEvent { time, ..event },
            _ => event,
        };
        self.waiting.extract_if(.., is_heartbeat).map(restore).collect()
    }

    /// Reschedules the events that were dated ahead, each to the wall time that `release_ms` gives
    /// for its event time. Returns their event times.
    pub(super) fn defer_ahead(&mut self, release_ms: impl Fn(Timestamp) -> i64) -> Vec<Timestamp> {
        let ahead = self.waiting.iter_mut().filter(|it| it.suspect == Some(SuspectTime::Ahead));
        let defer = |waiting: &mut WaitingEvent| {
            (waiting.release_ms, waiting.suspect) = (release_ms(waiting.event.time), None);
            waiting.event.time
        };
        ahead.map(defer).collect()
    }

    /// Drops the first event for which `fits` is true. Returns whether there was one.
    pub(super) fn withdraw(&mut self, fits: impl Fn(&HeldEvent) -> bool) -> bool {
        let is_late_event = |late: &mut LateChange| {
            !matches!(late, LateChange::Withdrawal(_)) && fits(late.event())
        };
        self.waiting.extract_if(.., |waiting| fits(&waiting.event)).next().is_some()
            || self.late.extract_if(.., is_late_event).next().is_some()
    }

    /// Inserts a derived event right after the waiting event that it was derived from. Gives the
    /// event back if no such event is waiting.
    pub(super) fn add_after(
        &mut self,
        event: HeldEvent,
        is_origin: impl Fn(&HeldEvent, &HeldEvent) -> bool,
    ) -> Option<HeldEvent> {
        let Some(index) = self.waiting.iter().position(|it| is_origin(&it.event, &event)) else {
            return Some(event);
        };
        self.waiting.insert(index + 1, WaitingEvent { event, ..self.waiting[index].clone() });
        None
    }

    pub(super) fn has_late_changes(&self) -> bool {
        !self.late.is_empty()
    }

    pub(super) fn is_correction_due(&self, now_ms: i64) -> bool {
        self.has_late_changes() && self.correction_ms <= now_ms
    }

    pub(super) fn take_late_changes(&mut self) -> Vec<LateChange> {
        std::mem::take(&mut self.late)
    }

    /// Removes and returns the waiting events that are due, in time order. Events with equal times
    /// keep their order of arrival.
    pub(super) fn release(&mut self, now_ms: i64) -> Vec<WaitingEvent> {
        let now_ms = if std::mem::take(&mut self.is_flushing) { i64::MAX } else { now_ms };
        if self.release_ms.is_none_or(|release_ms| release_ms > now_ms) {
            return Vec::new();
        }
        self.waiting.sort_by_key(|waiting| waiting.event.time);
        let count =
            self.waiting.iter().rposition(|it| it.release_ms <= now_ms).map_or(0, |at| at + 1);
        let released = self.waiting.drain(..count).collect();
        self.release_ms = self.waiting.iter().map(|waiting| waiting.release_ms).min();
        released
    }

    /// The earliest waiting event's time. The entity's clock must not advance past it while the
    /// event waits.
    pub(super) fn first_waiting(&self) -> Option<Timestamp> {
        self.waiting.iter().map(|waiting| waiting.event.time).min()
    }

    /// The latest time among the waiting events whose times are not suspect.
    pub(super) fn last_waiting(&self) -> Option<Timestamp> {
        let certain = self.waiting.iter().filter(|waiting| waiting.suspect.is_none());
        certain.map(|waiting| waiting.event.time).max()
    }

    /// The wall time at which the first waiting event or the correction is due, if there is one.
    pub(super) fn next_due_ms(&self) -> Option<i64> {
        self.release_ms
            .into_iter()
            .chain(self.has_late_changes().then_some(self.correction_ms))
            .min()
    }

    /// The digests of the buffered events' shapes (type and field names).
    pub(super) fn shapes(&self) -> impl Iterator<Item = u64> {
        let events = self.waiting.iter().map(|waiting| &waiting.event);
        events.chain(self.late.iter().map(LateChange::event)).map(|event| event.shape)
    }
}
