//! An entity's events that have arrived and have yet to run.

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

use super::journal::Event;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Held {
    /// Those at or after the entity's clock, which wait to be sorted.
    waiting: Vec<Waiting>,
    /// The first of their `release_ms`.
    release_ms: Option<i64>,
    has_heartbeats: bool,
    /// Whether all are due, whatever those say.
    is_hurried: bool,
    /// Those before its clock. They are gathered, so that it goes back once for all of them.
    late: Vec<Late>,
    /// When they are taken in if no more come, and at the latest.
    correction_ms: i64,
    deadline_ms: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Waiting {
    pub(super) event: Event,
    /// When it runs, by the wall clock, and with it all that are older.
    pub(super) release_ms: i64,
    pub(super) doubt: Option<Doubt>,
}

/// Why an event's time may yet be seen otherwise.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Doubt {
    /// It repeats this time. If newer readings follow at once, it was a part of their upload.
    Heartbeat(Timestamp),
    Ahead,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Late {
    Event(Event),
    /// Withdraws the event that [fits](super::shapes::Shapes::fits) it.
    Void(Event),
    /// Goes right after the event that the catalog has derived it from.
    Derived(Event),
}

impl Late {
    pub(super) fn event(&self) -> &Event {
        let (Self::Event(event) | Self::Void(event) | Self::Derived(event)) = self;
        event
    }
}

impl Held {
    pub(super) fn len(&self) -> usize {
        self.waiting.len() + self.late.len()
    }

    pub(super) fn add_waiting(&mut self, waiting: Waiting) {
        self.release_ms = self.release_ms.into_iter().chain([waiting.release_ms]).min();
        self.has_heartbeats |= matches!(waiting.doubt, Some(Doubt::Heartbeat(_)));
        self.waiting.push(waiting);
    }

    /// `pause_ms` and `longest_ms` say how long to wait for the next such event, and for all.
    pub(super) fn add_late(&mut self, late: Late, pause_ms: i64, longest_ms: i64, now_ms: i64) {
        if self.late.is_empty() {
            (self.correction_ms, self.deadline_ms) = (now_ms, now_ms + longest_ms);
        }
        self.correction_ms = self.correction_ms.max(now_ms + pause_ms).min(self.deadline_ms);
        self.late.push(late);
    }

    /// Makes everything due.
    pub(super) fn hurry(&mut self, now_ms: i64) {
        (self.correction_ms, self.deadline_ms) = (now_ms, now_ms);
        self.release_ms = self.release_ms.map(|_| now_ms);
        self.is_hurried = true;
    }

    /// Takes out the heartbeats that are due no sooner than this, with the time that they repeat.
    pub(super) fn take_heartbeats(&mut self, due_ms: i64) -> Vec<Event> {
        if !std::mem::take(&mut self.has_heartbeats) {
            return Vec::new();
        }
        let is_heartbeat = |it: &mut Waiting| {
            matches!(it.doubt, Some(Doubt::Heartbeat(_))) && it.release_ms >= due_ms
        };
        let restore = |Waiting { event, doubt, .. }| match doubt {
            Some(Doubt::Heartbeat(time)) => Event { time, ..event },
            _ => event,
        };
        self.waiting.extract_if(.., is_heartbeat).map(restore).collect()
    }

    /// Has the events that were ahead of the rest wait for their times. Returns those.
    pub(super) fn defer_ahead(&mut self, release_ms: impl Fn(Timestamp) -> i64) -> Vec<Timestamp> {
        let ahead = self.waiting.iter_mut().filter(|it| it.doubt == Some(Doubt::Ahead));
        let defer = |waiting: &mut Waiting| {
            (waiting.release_ms, waiting.doubt) = (release_ms(waiting.event.time), None);
            waiting.event.time
        };
        ahead.map(defer).collect()
    }

    /// Drops the first event that `fits`. Returns whether there was one.
    pub(super) fn withdraw(&mut self, fits: impl Fn(&Event) -> bool) -> bool {
        let is_late_event = |late: &mut Late| !matches!(late, Late::Void(_)) && fits(late.event());
        self.waiting.extract_if(.., |waiting| fits(&waiting.event)).next().is_some()
            || self.late.extract_if(.., is_late_event).next().is_some()
    }

    /// Puts an event right after the first that waits and is its origin, or else gives it back.
    pub(super) fn add_after(
        &mut self,
        event: Event,
        is_origin: impl Fn(&Event, &Event) -> bool,
    ) -> Option<Event> {
        let Some(place) = self.waiting.iter().position(|it| is_origin(&it.event, &event)) else {
            return Some(event);
        };
        self.waiting.insert(place + 1, Waiting { event, ..self.waiting[place].clone() });
        None
    }

    pub(super) fn has_late(&self) -> bool {
        !self.late.is_empty()
    }

    pub(super) fn is_correction_due(&self, now_ms: i64) -> bool {
        self.has_late() && self.correction_ms <= now_ms
    }

    pub(super) fn take_late(&mut self) -> Vec<Late> {
        std::mem::take(&mut self.late)
    }

    /// Takes out the waiting events that are due, in order. Equal times keep their order of arrival.
    pub(super) fn release(&mut self, now_ms: i64) -> Vec<Waiting> {
        let now_ms = if std::mem::take(&mut self.is_hurried) { i64::MAX } else { now_ms };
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

    /// Silence must not take the entity's clock past this.
    pub(super) fn first_waiting(&self) -> Option<Timestamp> {
        self.waiting.iter().map(|waiting| waiting.event.time).min()
    }

    /// The latest time of those that wait only for others to come.
    pub(super) fn last_waiting(&self) -> Option<Timestamp> {
        let certain = self.waiting.iter().filter(|waiting| waiting.doubt.is_none());
        certain.map(|waiting| waiting.event.time).max()
    }

    pub(super) fn next_due_ms(&self) -> Option<i64> {
        self.release_ms.into_iter().chain(self.has_late().then_some(self.correction_ms)).min()
    }

    pub(super) fn shapes(&self) -> impl Iterator<Item = u64> {
        let events = self.waiting.iter().map(|waiting| &waiting.event);
        events.chain(self.late.iter().map(Late::event)).map(|event| event.shape)
    }
}
