//! Decides when each of an entity's events runs, and when its silence counts.

use portent_event::{Period, Reading, Timestamp, Value};
use portent_proto::control::v1::UntimelyCause;

use super::Common;
use super::arrivals::{Dating, Heard};
use super::clock::{MINUTE_MS, SECOND_MS};
use super::entities::Entity;
use super::held::{Doubt, Held, Late, Waiting};
use super::journal::{Event, Journal};
use super::ledger::Ledger;
use crate::deployment::Deployment;
use crate::lane::{Lane, Source};
use crate::results::Results;

/// Late events are gathered for at most this long: those that fill a gap, and others.
const GATHER_FOR_GAP_MS: i64 = MINUTE_MS;
const GATHER_MS: i64 = 10 * SECOND_MS;

/// Once one has come, the next is awaited for as long as it was behind and this, up to the grace.
const GATHER_PAUSE_MS: i64 = 200;

/// While a new entity gets no journal, its first upload has this long to arrive in any order.
const FIRST_UPLOAD_MS: i64 = SECOND_MS;

/// Above this many held events, of an entity or of a partition, none waits.
const MAX_HELD: usize = 100_000;
const MAX_HELD_IN_ALL: usize = 500_000;

/// One entity, with all that it takes to run it.
pub(super) struct Visit<'a> {
    pub(super) lane: usize,
    pub(super) entity: &'a mut Entity,
    pub(super) common: &'a mut Common,
    pub(super) rules: &'a mut Deployment,
    pub(super) results: &'a mut Results,
    /// While it runs again, what it had given before.
    pub(super) ledger: Option<&'a mut Ledger>,
}

impl Visit<'_> {
    /// Takes in the event at this position among those foreseen. A prompt one runs at once.
    #[inline]
    pub(super) fn hear(&mut self, position: usize, reading: &Reading, values: &[Value]) -> Heard {
        let (entity, Common { wall, shapes, fleet, timeliness, .. }) =
            (&mut *self.entity, &mut *self.common);
        let kept = shapes.keep(reading);
        let (shape, sensor) = (kept.digest, kept.sensor(values));
        let heard = entity.arrivals.hear(reading.time, sensor, &entity.timeline, wall);
        fleet.hear(&entity.name, &entity.arrivals, heard, wall);
        timeliness.count_event(heard.delay_ms);

        let (now, source) = (entity.timeline.position, Source::Foreseen(position, reading));
        let is_prompt = heard.dating == Dating::Ordinary
            && entity.held.is_none()
            && now.latest.is_some()
            && now.clock <= Some(heard.time)
            && !now.is_gap_until(heard.time)
            && !entity.arrivals.is_disordered(wall);
        // Events without an entity may be any number of devices', so there is no order to restore.
        if is_prompt || entity.name.is_empty() {
            let time = now.clock.map_or(heard.time, |clock| clock.max(heard.time));
            self.run_event(Event { time, shape, values }, source);
        } else {
            self.hold_heard(Event { time: heard.time, shape, values: values.to_vec() }, heard);
        }
        heard
    }

    #[inline(never)]
    fn hold_heard(&mut self, event: Event, Heard { dating, delay_ms, .. }: Heard) {
        let (now_ms, position) = (self.common.wall.now_ms, self.entity.timeline.position);
        let after_grace_ms = now_ms + self.common.wall.grace_ms();
        match dating {
            Dating::Refuting => self.defer_ahead(),
            Dating::SetBack(own) => self.note_untimely(UntimelyCause::SetBack, 1, own),
            _ => {}
        }
        let mut doubt = |event: Event, release_ms, doubt| {
            let time = position.clock.map_or(event.time, |clock| clock.max(event.time));
            let event = Event { time, ..event };
            self.held().add_waiting(Waiting { event, release_ms, doubt: Some(doubt) });
        };
        match dating {
            Dating::Heartbeat(repeated) => doubt(event, after_grace_ms, Doubt::Heartbeat(repeated)),
            Dating::Ahead => {
                let release_ms = event.time.millis().max(now_ms + position.doubt_ms());
                doubt(event, release_ms, Doubt::Ahead);
            }
            _ => {
                // A repeat that came with this event, or before a stored one, is part of an upload.
                let due_ms = if delay_ms >= SECOND_MS { now_ms } else { after_grace_ms };
                self.held().take_heartbeats(due_ms).into_iter().for_each(|it| self.hold(it));
                self.hold(event);
            }
        }
        if self.held().len() > MAX_HELD || self.common.held_events > MAX_HELD_IN_ALL {
            self.held().hurry(now_ms);
        }
    }

    fn held(&mut self) -> &mut Held {
        self.entity.held.get_or_insert_default()
    }

    fn hold(&mut self, event: Event) {
        let position = self.entity.timeline.position;
        if position.latest.is_some() && Some(event.time) < position.clock {
            return self.hold_late(Late::Event(event));
        }
        let release_ms = self.common.wall.now_ms + self.entity.arrivals.hold_ms();
        self.held().add_waiting(Waiting { event, release_ms, doubt: None });
    }

    pub(super) fn hold_late(&mut self, late: Late) {
        let (time, timeline, wall) = (late.event().time, &self.entity.timeline, &self.common.wall);
        let behind_ms = timeline.position.clock.map_or(0, |clock| (clock - time).millis());
        let fills_gap = Some(time) >= timeline.position.latest || timeline.journal.has_gap_at(time);
        let longest_ms = if fills_gap { GATHER_FOR_GAP_MS } else { GATHER_MS };
        let (pause_ms, now_ms) = ((GATHER_PAUSE_MS + behind_ms).min(wall.grace_ms()), wall.now_ms);
        self.held().add_late(late, pause_ms, longest_ms, now_ms);
    }

    /// The events that were ahead of the rest have wrong dates. They wait until their times come.
    fn defer_ahead(&mut self) {
        let (Entity { arrivals, held, .. }, Common { wall, fleet, .. }) =
            (&mut *self.entity, &*self.common);
        let release_ms =
            |time| arrivals.silence_reaches_ms(time, fleet.wait_ms(arrivals, wall), wall);
        for time in held.get_or_insert_default().defer_ahead(release_ms) {
            self.note_untimely(UntimelyCause::DatedAhead, 1, time);
        }
    }

    /// Withdraws an event that the catalog has derived.
    pub(super) fn void(&mut self, pattern: Event) {
        let (held, shapes) = (self.entity.held.get_or_insert_default(), &self.common.shapes);
        if !held.withdraw(|event| shapes.fits(event, &pattern)) {
            self.hold_late(Late::Void(pattern));
        }
    }

    /// Takes in an event that the catalog has only now derived from an earlier one.
    pub(super) fn add_belated(&mut self, derived: Event) {
        let (held, shapes) = (self.entity.held.get_or_insert_default(), &self.common.shapes);
        if let Some(derived) = held.add_after(derived, |one, other| shapes.are_twins(one, other)) {
            self.hold_late(Late::Derived(derived));
        }
    }

    /// Runs a report at the time that silence has reached. That does not count as hearing from it.
    pub(super) fn hear_report(&mut self, position: usize, report: &Reading, values: &[Value]) {
        self.entity.arrivals.note_report(&self.common.wall);
        let entity = &*self.entity;
        let reached = entity.arrivals.silent_until(self.wait_ms(), &self.common.wall);
        let waiting = entity.held.as_ref().and_then(|held| held.first_waiting());
        let time = waiting.map_or(reached, |first| first.min(reached));
        let time = entity.timeline.position.clock.map_or(time, |clock| clock.max(time));
        let shape = self.common.shapes.keep(report).digest;
        self.run_report(Event { time, shape, values }, Source::Foreseen(position, report));
    }

    /// Does what has come due.
    pub(super) fn wake(&mut self) {
        if !self.awaits_first_upload()
            && let Some(mut held) = self.entity.held.take()
        {
            self.release(&mut held);
            self.entity.held = Some(held).filter(|held| held.len() > 0);
        }
        while let Some(due) = self.next_timer()
            && self.silence_reaches_ms(due) <= self.common.wall.now_ms
        {
            if self.entity.arrivals.has_lone_old_date() {
                let date = self.entity.timeline.position.latest.unwrap_or(due);
                return self.note_untimely(UntimelyCause::DatedLongAgo, 1, date);
            }
            self.run_on(due);
        }
    }

    fn awaits_first_upload(&self) -> bool {
        let (Entity { arrivals, held, timeline, .. }, wall) = (&*self.entity, &self.common.wall);
        let is_stored = |first: Timestamp| wall.now_ms - first.millis() > wall.grace_ms();
        timeline.position.latest.is_none()
            && self.common.horizon.reach(false).any_ms == 0
            && arrivals.first_burst_ms().is_some_and(|at_ms| wall.now_ms < at_ms + FIRST_UPLOAD_MS)
            && held.as_ref().and_then(|held| held.first_waiting()).is_some_and(is_stored)
    }

    fn release(&mut self, held: &mut Held) {
        let (now_ms, position) = (self.common.wall.now_ms, self.entity.timeline.position);
        let released = held.release(now_ms);
        // A device that has caught up with its silence has sent what it had stored.
        let has_caught_up = !released.is_empty() && position.is_provisional();
        if held.is_correction_due(now_ms) || held.has_late() && has_caught_up {
            self.correct(held.take_late());
        }
        if let Some(Waiting { event: first, .. }) = released.first()
            && position.latest.is_none()
            && Some(first.time) < position.clock
        {
            // Reports on its silence had to guess at its clock.
            self.rules.rewind_lane(self.lane, first.time);
            self.move_clock(first.time);
        }
        for Waiting { event, doubt, .. } in &released {
            if *doubt == Some(Doubt::Ahead) {
                self.entity.arrivals.follow(event.time);
            }
            self.run_kept(event, Self::run_event);
        }
    }

    /// Runs an event that was held or is in the journal, no earlier than the entity's clock.
    pub(super) fn run_kept(&mut self, event: &Event, run: fn(&mut Self, Event<&[Value]>, Source)) {
        let reading = self.common.shapes.reading(&self.entity.name, event);
        let time = self.entity.timeline.position.clock.map_or(event.time, |at| at.max(event.time));
        let (shape, values) = (event.shape, &*event.values);
        run(self, Event { time, shape, values }, Source::Kept(&reading, values));
    }

    /// The time to which silence must take the entity for its first timer, unless events come first.
    #[inline]
    fn next_timer(&self) -> Option<Timestamp> {
        // A timer that was set for the present fires after the events of that instant.
        let due =
            self.next_due()?.max(self.entity.timeline.position.clock? + Period::from_millis(1));
        let is_held_up =
            |held: &Held| held.has_late() || held.first_waiting().is_some_and(|first| first < due);
        (!self.entity.held.as_deref().is_some_and(is_held_up)).then_some(due)
    }

    #[inline]
    fn wait_ms(&self) -> i64 {
        self.common.fleet.wait_ms(&self.entity.arrivals, &self.common.wall)
    }

    #[inline]
    fn silence_reaches_ms(&self, time: Timestamp) -> i64 {
        self.entity.arrivals.silence_reaches_ms(time, self.wait_ms(), &self.common.wall)
    }

    /// When it must be woken, after it has just been heard.
    #[inline]
    pub(super) fn wake_after_event_ms(&self) -> Option<i64> {
        match &self.entity.held {
            Some(held) => {
                let quiet_ms = self.common.wall.now_ms + self.common.wall.grace_ms();
                Some(held.next_due_ms().unwrap_or_default().min(quiet_ms))
            }
            None => self.next_due().map(|due| self.silence_reaches_ms(due)),
        }
    }

    /// When it must be woken again, if it waits for anything.
    pub(super) fn next_wake_ms(&self) -> Option<i64> {
        let timer = self.next_timer().filter(|_| !self.entity.arrivals.has_lone_old_date());
        let held_ms = self.entity.held.as_ref().and_then(|held| held.next_due_ms());
        timer.map(|due| self.silence_reaches_ms(due)).into_iter().chain(held_ms).min()
    }

    /// Returns false, and does nothing, if an alarm needs the entity.
    pub(super) fn forget(&mut self) -> bool {
        let timeline = &mut self.entity.timeline;
        if self.entity.arrivals.has_lone_old_date() && !self.entity.name.is_empty() {
            let lane = Lane::of(self.lane, &self.entity.name, &mut timeline.alarms);
            let time = timeline.position.clock.unwrap_or_default();
            self.rules.end_alarms_in(lane, time, self.results);
            self.rules.drop_entity(self.lane, &self.entity.name);
        } else if timeline.alarms.iter().any(|alarms| !alarms.is_empty())
            || self.next_due().is_some()
        {
            return false;
        }
        self.record_findings();
        self.entity.timeline.journal = Journal::default();
        self.rules.forget_lane(self.lane);
        true
    }

    pub(super) fn note_untimely(&mut self, cause: UntimelyCause, events: usize, time: Timestamp) {
        let Common { timeliness, wall, .. } = self.common;
        timeliness.count_untimely(&self.entity.name, cause, events as u64, time, wall.now_ms);
    }
}
