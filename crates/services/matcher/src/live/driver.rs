//! Decides when each of an entity's events runs, and when the entity's silence fires its timers.
//!
//! An event that cannot run at once goes into the entity's reorder buffer. While the entity is
//! silent, its clock follows the wall clock, less its clock error and a wait for late events.

use portent_alarm::Reason;
use portent_event::{Period, Reading, Timestamp, Value};
use portent_proto::control::v1::UntimelyCause;

use super::arrivals::{EventTiming, TimeKind};
use super::diff::ResultDiff;
use super::entities::LiveEntity;
use super::journal::{HeldEvent, Journal};
use super::lateness::MistimedEntity;
use super::partition_state::PartitionState;
use super::reorder::{LateChange, ReorderBuffer, SuspectTime, WaitingEvent};
use super::wall_clock::{MINUTE_MS, SECOND_MS};
use crate::deployment::Deployment;
use crate::entity_rules::EventValues;
use crate::results::Results;

/// The longest that a correction waits for more late events, if they fill a gap in the events.
const GATHER_FOR_GAP_MS: i64 = MINUTE_MS;
/// The longest that a correction waits for more late events, if they do not fill a gap.
const GATHER_MS: i64 = 10 * SECOND_MS;

/// After a late event, the correction waits for further late events for this long plus the event's
/// lateness, but no longer than the grace.
const NEXT_LATE_EVENT_WAIT_MS: i64 = 200;

/// When load has shrunk the horizon so that a new entity has no journal, its first upload is
/// buffered for this long, so that it can be sorted before it runs.
const FIRST_UPLOAD_WAIT_MS: i64 = SECOND_MS;

/// An entity's reorder buffer is flushed once it holds more events than this.
const MAX_BUFFERED: usize = 100_000;
/// A reorder buffer is flushed once the partition's buffers together hold more events than this.
const MAX_BUFFERED_IN_ALL: usize = 500_000;

/// The time with which an event is forwarded to the rules across entities.
#[derive(Clone, Copy)]
pub(crate) struct EventTime {
    pub(crate) time: Timestamp,
    /// Whether the event arrived within the grace, once its entity's clock error is allowed for.
    /// Such an event is forwarded with a later time if the watermark has passed it. Any other is
    /// then not forwarded.
    pub(crate) is_prompt: bool,
}

/// One entity, together with the borrowed state that is needed to run its events. The modules
/// `forward` and `correction` add more methods.
pub(super) struct EntityDriver<'a> {
    /// The id of the entity's clock in the engines.
    pub(super) clock_id: usize,
    pub(super) entity: &'a mut LiveEntity,
    pub(super) partition: &'a mut PartitionState,
    pub(super) rules: &'a mut Deployment,
    pub(super) results: &'a mut Results,
    /// Set during a rerun. Results then go here, to be compared with those already sent.
    pub(super) diff: Option<&'a mut ResultDiff>,
}

impl EntityDriver<'_> {
    /// Handles the event at `position` in the current chunk. It runs at once if it has no entity,
    /// or if it is in order and nothing suggests that an earlier event is still to come. It is
    /// buffered if it is the entity's first, follows a gap or has a suspect time, or if the entity
    /// already has buffered events or has recently sent out of order.
    #[inline]
    pub(super) fn handle_event(
        &mut self,
        position: usize,
        reading: &Reading,
        values: &[Value],
    ) -> EventTime {
        let entity = &mut *self.entity;
        let PartitionState { wall, shapes, fleet, lateness, .. } = &mut *self.partition;
        let info = shapes.intern(reading);
        let (shape, sensor) = (info.digest, info.sensor(values));
        let timing = entity.arrivals.note_event(reading.time, sensor, &entity.timeline, wall);
        fleet.note_event(&entity.name, &entity.arrivals, timing, wall);
        lateness.count_event(timing.delay_ms);

        let now = entity.timeline.position;
        let data = EventValues::InChunk(position, reading);
        let runs_at_once = timing.kind == TimeKind::Ordinary
            && entity.buffer.is_none()
            && now.latest.is_some()
            && now.clock <= Some(timing.time)
            && !now.is_gap_until(timing.time)
            && !entity.arrivals.is_disordered(wall);
        // Events without an entity may come from many devices, so they have no order to restore.
        if runs_at_once || entity.name.is_empty() {
            let time = now.clock.map_or(timing.time, |clock| clock.max(timing.time));
            self.run_event(HeldEvent { time, shape, values }, data);
        } else {
            let event = HeldEvent { time: timing.time, shape, values: values.to_vec() };
            self.buffer_arrival(event, timing);
        }
        let is_prompt = !timing.has_jumped && timing.delay_ms <= self.partition.wall.grace_ms();
        EventTime { time: timing.time, is_prompt }
    }

    /// Buffers an event that cannot run at once. `timing` decides how long it waits.
    #[inline(never)]
    fn buffer_arrival(&mut self, event: HeldEvent, timing: EventTiming) {
        let (now_ms, position) = (self.partition.wall.now_ms, self.entity.timeline.position);
        let after_grace_ms = now_ms + self.partition.wall.grace_ms();
        match timing.kind {
            TimeKind::RefutesAhead => self.defer_ahead(),
            TimeKind::SetBack(own) => self.note_mistimed(UntimelyCause::SetBack, 1, own),
            _ => {}
        }
        let mut suspect = |event: HeldEvent, release_ms, suspect| {
            let time = position.clock.map_or(event.time, |clock| clock.max(event.time));
            let event = HeldEvent { time, ..event };
            self.buffer().add_waiting(WaitingEvent { event, release_ms, suspect: Some(suspect) });
        };
        match timing.kind {
            TimeKind::Heartbeat(repeated) => {
                suspect(event, after_grace_ms, SuspectTime::Heartbeat(repeated))
            }
            TimeKind::Ahead => {
                let release_ms = event.time.millis().max(now_ms + position.refutation_wait_ms());
                suspect(event, release_ms, SuspectTime::Ahead);
            }
            _ => {
                // A buffered event that was taken for a heartbeat is part of an upload instead, if
                // it arrived together with this event or if this event is delayed by a second or
                // more. Buffer it again under the time that its device gave it.
                let due_ms = if timing.delay_ms >= SECOND_MS { now_ms } else { after_grace_ms };
                self.buffer().take_heartbeats(due_ms).into_iter().for_each(|it| self.hold(it));
                self.hold(event);
            }
        }
        let is_partition_full = self.partition.buffered_events > MAX_BUFFERED_IN_ALL;
        if self.buffer().len() > MAX_BUFFERED || is_partition_full {
            self.buffer().flush(now_ms);
        }
    }

    /// The entity's reorder buffer, which is created on first use.
    fn buffer(&mut self) -> &mut ReorderBuffer {
        self.entity.buffer.get_or_insert_default()
    }

    /// Buffers an event. One that is before the entity's clock waits for a correction, and any
    /// other waits to be sorted.
    fn hold(&mut self, event: HeldEvent) {
        let position = self.entity.timeline.position;
        if position.latest.is_some() && Some(event.time) < position.clock {
            return self.hold_late(LateChange::Event(event));
        }
        let release_ms = self.partition.wall.now_ms + self.entity.arrivals.hold_ms();
        self.buffer().add_waiting(WaitingEvent { event, release_ms, suspect: None });
    }

    /// Adds a late change to those that the next correction applies.
    pub(super) fn hold_late(&mut self, late: LateChange) {
        let time = late.event().time;
        let timeline = &self.entity.timeline;
        let wall = &self.partition.wall;
        let behind_ms = timeline.position.clock.map_or(0, |clock| (clock - time).millis());
        let fills_gap = Some(time) >= timeline.position.latest || timeline.journal.has_gap_at(time);
        let longest_ms = if fills_gap { GATHER_FOR_GAP_MS } else { GATHER_MS };
        let (pause_ms, now_ms) =
            ((NEXT_LATE_EVENT_WAIT_MS + behind_ms).min(wall.grace_ms()), wall.now_ms);
        self.buffer().add_late(late, pause_ms, longest_ms, now_ms);
    }

    /// Postpones the buffered events that were dated ahead, now that a later event has shown those
    /// dates to be wrong. Each then runs when the entity's clock reaches its date.
    fn defer_ahead(&mut self) {
        let LiveEntity { arrivals, buffer, .. } = &mut *self.entity;
        let PartitionState { wall, fleet, .. } = &*self.partition;
        let release_ms =
            |time| arrivals.silence_reaches_ms(time, fleet.wait_ms(arrivals, wall), wall);
        for time in buffer.get_or_insert_default().defer_ahead(release_ms) {
            self.note_mistimed(UntimelyCause::DatedAhead, 1, time);
        }
    }

    /// Withdraws an event that the catalog derived: removes it from the buffer, or schedules a
    /// correction if it has already run.
    pub(super) fn withdraw_derived(&mut self, reading: &Reading, values: &[Value]) {
        let pattern = self.partition.shapes.store_event(reading, values);
        let (buffer, shapes) = (self.entity.buffer.get_or_insert_default(), &self.partition.shapes);
        if !buffer.withdraw(|event| shapes.matches_pattern(event, &pattern)) {
            self.hold_late(LateChange::Withdrawal(pattern));
        }
    }

    /// Handles an event that the catalog has only now derived from an earlier reading.
    pub(super) fn handle_late_derived(&mut self, reading: &Reading, values: &[Value]) {
        let derived = self.partition.shapes.store_event(reading, values);
        let (buffer, shapes) = (self.entity.buffer.get_or_insert_default(), &self.partition.shapes);
        if let Some(derived) = buffer.add_after(derived, |a, b| shapes.same_time_and_sensor(a, b)) {
            self.hold_late(LateChange::Derived(derived));
        }
    }

    /// Runs the catalog's report that the entity is silent, dated at the event time up to which the
    /// entity counts as silent. The report does not count as an arrival from the entity.
    pub(super) fn handle_report(&mut self, position: usize, report: &Reading, values: &[Value]) {
        self.entity.arrivals.note_silence_report(&self.partition.wall);
        let entity = &*self.entity;
        let reached = entity.arrivals.silent_until(self.wait_ms(), &self.partition.wall);
        let waiting = entity.buffer.as_ref().and_then(|buffer| buffer.first_waiting());
        let time = waiting.map_or(reached, |first| first.min(reached));
        let time = entity.timeline.position.clock.map_or(time, |clock| clock.max(time));
        let shape = self.partition.shapes.intern(report).digest;
        let data = EventValues::InChunk(position, report);
        self.run_silence_report(HeldEvent { time, shape, values }, data);
    }

    /// Runs the buffered events, the correction and the timers that are due. Timers do not fire for
    /// an entity whose only date is over a year old: its device has probably started without a
    /// clock.
    pub(super) fn wake(&mut self) {
        if !self.awaits_first_upload()
            && let Some(mut buffer) = self.entity.buffer.take()
        {
            self.release(&mut buffer);
            self.entity.buffer = Some(buffer).filter(|buffer| buffer.len() > 0);
        }
        while let Some(due) = self.next_timer()
            && self.silence_reaches_ms(due) <= self.partition.wall.now_ms
        {
            if self.entity.arrivals.has_lone_old_date() {
                let date = self.entity.timeline.position.latest.unwrap_or(due);
                return self.note_mistimed(UntimelyCause::DatedLongAgo, 1, date);
            }
            self.run_silence(due);
        }
    }

    /// Whether the entity's first upload is still being gathered. See [`FIRST_UPLOAD_WAIT_MS`].
    fn awaits_first_upload(&self) -> bool {
        let LiveEntity { arrivals, buffer, timeline, .. } = &*self.entity;
        let wall = &self.partition.wall;
        let is_stored = |first: Timestamp| wall.now_ms - first.millis() > wall.grace_ms();
        timeline.position.latest.is_none()
            && self.partition.horizon.retention(false).any_ms == 0
            && arrivals
                .first_burst_ms()
                .is_some_and(|at_ms| wall.now_ms < at_ms + FIRST_UPLOAD_WAIT_MS)
            && buffer.as_ref().and_then(|buffer| buffer.first_waiting()).is_some_and(is_stored)
    }

    /// Makes any correction that is due, and then runs the waiting events that are due.
    fn release(&mut self, buffer: &mut ReorderBuffer) {
        let (now_ms, position) = (self.partition.wall.now_ms, self.entity.timeline.position);
        let released = buffer.release(now_ms);
        // If silence had advanced the clock and events at or after the clock are now due, the
        // device has finished its upload. The correction then need not wait for more late events.
        let has_caught_up = !released.is_empty() && position.is_provisional();
        if buffer.is_correction_due(now_ms) || buffer.has_late_changes() && has_caught_up {
            self.correct(buffer.take_late_changes());
        }
        if let Some(WaitingEvent { event: first, .. }) = released.first()
            && position.latest.is_none()
            && Some(first.time) < position.clock
        {
            // The catalog's reports that the entity is silent have set its clock by a guess, and
            // its first own event is earlier than that guess. Move the clock back to the event.
            self.rules.rewind_entity_clock(self.clock_id, first.time);
            self.reset_clock(first.time);
        }
        for WaitingEvent { event, suspect, .. } in &released {
            if *suspect == Some(SuspectTime::Ahead) {
                self.entity.arrivals.accept_ahead(event.time);
            }
            self.run_stored(event, Self::run_event);
        }
    }

    /// Runs an event from the buffer or the journal, no earlier than the entity's clock.
    pub(super) fn run_stored(
        &mut self,
        event: &HeldEvent,
        run: fn(&mut Self, HeldEvent<&[Value]>, EventValues),
    ) {
        let reading = self.partition.shapes.reading(&self.entity.name, event);
        let time = self.entity.timeline.position.clock.map_or(event.time, |at| at.max(event.time));
        let (shape, values) = (event.shape, &*event.values);
        run(self, HeldEvent { time, shape, values }, EventValues::Stored(&reading, values));
    }

    /// The event time at which the entity's first timer fires. `None` if it has no timer, or if
    /// buffered events must run first.
    #[inline]
    fn next_timer(&self) -> Option<Timestamp> {
        // A timer that was set for the current instant fires after that instant's events.
        let due =
            self.next_due()?.max(self.entity.timeline.position.clock? + Period::from_millis(1));
        let is_blocking = |buffer: &ReorderBuffer| {
            buffer.has_late_changes() || buffer.first_waiting().is_some_and(|first| first < due)
        };
        (!self.entity.buffer.as_deref().is_some_and(is_blocking)).then_some(due)
    }

    /// How long the entity's timers wait for late events.
    #[inline]
    fn wait_ms(&self) -> i64 {
        self.partition.fleet.wait_ms(&self.entity.arrivals, &self.partition.wall)
    }

    /// The wall time at which the entity's silence will advance its clock to the event time `time`.
    #[inline]
    fn silence_reaches_ms(&self, time: Timestamp) -> i64 {
        self.entity.arrivals.silence_reaches_ms(time, self.wait_ms(), &self.partition.wall)
    }

    /// When to wake the entity next, by the wall clock. A cheaper, possibly early form of
    /// [`Self::next_wake_ms`] for use just after one of the entity's events has arrived.
    #[inline]
    pub(super) fn wake_after_event_ms(&self) -> Option<i64> {
        match &self.entity.buffer {
            Some(buffer) => {
                let quiet_ms = self.partition.wall.now_ms + self.partition.wall.grace_ms();
                Some(buffer.next_due_ms().unwrap_or_default().min(quiet_ms))
            }
            None => self.next_due().map(|due| self.silence_reaches_ms(due)),
        }
    }

    /// The wall time at which to wake the entity next. `None` if it waits for nothing.
    pub(super) fn next_wake_ms(&self) -> Option<i64> {
        let timer = self.next_timer().filter(|_| !self.entity.arrivals.has_lone_old_date());
        let held_ms = self.entity.buffer.as_ref().and_then(|buffer| buffer.next_due_ms());
        timer.map(|due| self.silence_reaches_ms(due)).into_iter().chain(held_ms).min()
    }

    /// Frees the entity's journal and clock, unless an alarm or a timer still needs them, and
    /// returns whether it did. An entity whose only date is over a year old loses its alarms and
    /// state, and is always freed.
    pub(super) fn forget(&mut self) -> bool {
        let timeline = &mut self.entity.timeline;
        if self.entity.arrivals.has_lone_old_date() && !self.entity.name.is_empty() {
            let time = timeline.position.clock.unwrap_or_default();
            self.on_clock(|rules| {
                rules.change_alarms(|it, emit| it.end_all(Reason::Stale, time, emit))
            });
            self.rules.drop_entity(self.clock_id, &self.entity.name);
        } else if timeline.alarms.iter().any(|alarms| !alarms.is_empty())
            || self.next_due().is_some()
        {
            return false;
        }
        self.record_results();
        self.entity.timeline.journal = Journal::default();
        self.rules.forget_entity_clock(self.clock_id);
        true
    }

    /// Counts events that could not run at their own time, for the lateness report.
    pub(super) fn note_mistimed(&mut self, cause: UntimelyCause, events: u64, time: Timestamp) {
        let PartitionState { lateness, wall, .. } = self.partition;
        let (entity, cause) = (self.entity.name.clone(), cause.into());
        let (time_ms, arrival_ms) = (time.millis(), wall.now_ms);
        lateness.count_mistimed(MistimedEntity { entity, cause, events, time_ms, arrival_ms });
    }
}
