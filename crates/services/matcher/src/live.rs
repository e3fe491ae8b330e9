//! Runs the local rules on the live clock, where each entity has a time of its own.

use std::collections::BTreeSet;

use portent_event::{Period, Reading, Text, Timestamp, Value};
use portent_proto::MalformedTable;
use portent_proto::event::v1::EventBatch;
use portent_proto::state::v1::LocalState;

use crate::backlog::Backlogs;
use crate::deployment::Deployment;
use crate::entities::Entities;
use crate::group::Moment;
use crate::live_clock::LiveClock;
use crate::results::Results;

/// After a backlog's last event, time goes on for at most this long, to close its windows.
const AFTER_BACKLOG: Period = Period::from_millis(3_600_000);

const BACKLOG_CHECK_MS: i64 = 250;

pub(crate) struct Live {
    pub(crate) clock: LiveClock,
    pub(crate) retired: BTreeSet<String>,
    pub(crate) entities: Entities,
    backlogs: Backlogs,
}

impl Live {
    pub(crate) fn restore(saved: &mut LocalState) -> Result<Self, MalformedTable> {
        Ok(Self {
            clock: LiveClock(saved.live.unwrap_or_default()),
            retired: saved.retired.drain(..).collect(),
            entities: Entities::restore(std::mem::take(&mut saved.entities)),
            backlogs: Backlogs::restore(std::mem::take(&mut saved.backlogs))?,
        })
    }

    pub(crate) fn save(&self) -> LocalState {
        LocalState {
            live: Some(self.clock.0),
            retired: self.retired.iter().cloned().collect(),
            entities: self.entities.save(),
            backlogs: self.backlogs.save(),
            ..LocalState::default()
        }
    }

    /// Moves on to a batch's arrival, and does what has come due. Returns how much was an outage.
    pub(crate) fn tick(
        &mut self,
        batch: &EventBatch,
        rules: &mut Deployment,
        results: &mut Results,
    ) -> i64 {
        let before_ms = self.clock.arrival_ms();
        let paused_ms = self.clock.tick(batch);
        results.tick(before_ms, self.clock.arrival_ms(), paused_ms);
        while let Some(lane) = self.entities.due(&self.clock) {
            self.wake(lane, rules, results);
        }
        if before_ms / BACKLOG_CHECK_MS != self.clock.arrival_ms() / BACKLOG_CHECK_MS {
            self.run_backlogs(rules, results);
        }
        paused_ms
    }

    fn wake(&mut self, lane: usize, rules: &mut Deployment, results: &mut Results) {
        let entity = self.entities.get(lane);
        let now = Moment { time: entity.clock.now(&self.clock), lane: Some(lane) };
        if rules.next_due_in(lane).is_some_and(|due| due <= now.time) {
            if self.retired.contains(entity.name.as_str()) {
                rules.cross_outage(Period::default(), now, results);
            } else {
                rules.fire_timers(now, results);
            }
        }
        if !self.entities.rest(lane, rules.next_due_in(lane), &self.clock) {
            rules.forget_lane(lane);
        }
    }

    fn run_backlogs(&mut self, rules: &mut Deployment, results: &mut Results) {
        for (entity, events) in self.backlogs.release(&self.clock) {
            let mut events = Vec::from_iter(events.iter());
            events.sort_by_key(|(event, _)| event.time);
            let Some((last, _)) = events.last() else { continue };
            let lane = self.entities.find(&entity);
            let now = lane.map(|lane| self.entities.get(lane).clock.now(&self.clock));
            let until = now.unwrap_or(last.time).min(last.time + AFTER_BACKLOG);
            results.late(|results| rules.run_backlog(&events, until, results));
        }
    }

    /// When an event is to be processed. If it is backlog, it is held instead.
    #[inline]
    pub(crate) fn place(
        &mut self,
        event: &Reading,
        values: &[Value],
        rules: &mut Deployment,
        results: &mut Results,
    ) -> Option<Moment> {
        let lane = self.entities.admit(&event.entity, event.time, &self.clock);
        let entity = self.entities.get(lane);
        let timing = entity.clock.hear(event.time, !entity.name.is_empty(), &self.clock);
        if timing.is_backlog {
            let mut event = event.clone();
            event.time = timing.time;
            self.backlogs.hold(event, values, &self.clock);
            return None;
        }
        let now = Moment { time: timing.time, lane: Some(lane) };
        if let Some(length) = timing.outage {
            let time = Timestamp::from_millis(now.time.millis() - length.millis());
            rules.fire_timers(Moment { time, ..now }, results);
            rules.cross_outage(length, now, results);
        }
        self.clock.hear(now.time);
        Some(now)
    }

    /// When a report of an entity's silence is processed. It does not count as hearing from it.
    pub(crate) fn place_report(&mut self, report: &Reading) -> Moment {
        let known = self.entities.find(&report.entity);
        let lane = known
            .unwrap_or_else(|| self.entities.admit(&Text::default(), report.time, &self.clock));
        let clock = &mut self.entities.get(lane).clock;
        if known.is_none() {
            clock.hear(report.time, false, &self.clock);
        }
        Moment { time: clock.now(&self.clock), lane: Some(lane) }
    }

    /// Notes the first of the timers that an event has left.
    #[inline]
    pub(crate) fn wake_by(&mut self, now: Moment, due: Timestamp) {
        if let Some(lane) = now.lane {
            self.entities.wake_by(lane, due, &self.clock);
        }
    }
}
