//! Runs the local rules on the live clock, where each entity has a time of its own.
//!
//! An entity's state is moved by its own events, in the order of their times ([`timeline`]). In
//! silence its timers fire provisionally, after a wait that is learned ([`arrivals`]). An event
//! that is older than its clock takes it back to a saved state ([`journal`], [`correction`]), and
//! only what differs is sent ([`ledger`]). All of it is decided from the log, so a replay agrees.

mod arrivals;
mod clock;
mod correction;
mod entities;
mod fleet;
mod held;
mod horizon;
mod journal;
mod ledger;
mod saving;
mod shapes;
#[cfg(test)]
mod tests;
mod timeline;
mod timeliness;
mod usual_delay;
mod visit;

use std::collections::{BTreeSet, VecDeque};

use portent_alarm::Conditions;
use portent_event::{Reading, Text, Timestamp, Value};
use portent_proto::AlarmDetail;
use portent_proto::control::v1 as control;
use portent_proto::event::v1::{EventBatch, Stamp};
use serde::{Deserialize, Serialize};

use self::clock::{DAY_MS, MINUTE_MS, SECOND_MS, WallClock, WayIn};
use self::entities::{Entities, Entity};
use self::fleet::{FleetDelay, WATERMARK_CAP_MS};
use self::horizon::Horizon;
use self::journal::{Journal, Segment};
use self::shapes::Shapes;
use self::timeliness::Timeliness;
pub(crate) use self::timeliness::start_metrics;
use self::visit::Visit;
use crate::deployment::Deployment;
use crate::encode;
use crate::finding::ForecastId;
use crate::lane::SavedEntity;
use crate::past::{Past, Removed};
use crate::results::Results;

/// How long a silent entity without timers is remembered.
const KEEP_MS: i64 = 7 * DAY_MS;

/// Above this many entities it is only as long as the horizon, and at least a minute, so that
/// those which come and go leave memory flat.
const CROWD: usize = 50_000;

/// Going back reaches through this many earlier versions of the rules.
const MAX_PAST: usize = 16;

/// How often journals are trimmed while they fit, and lateness is reported.
const TRIM_INTERVAL_MS: i64 = 10 * SECOND_MS;
const REPORT_INTERVAL_MS: i64 = 2 * SECOND_MS;

#[derive(Default)]
pub(crate) struct Live {
    entities: Entities,
    common: Common,
    /// Within a batch, the lane that was told last. Its wake-up is set once another is told, as a
    /// device's readings mostly come together.
    unscheduled: Option<usize>,
}

/// What a partition's entities share.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Common {
    wall: WallClock,
    fleet: FleetDelay,
    horizon: Horizon,
    shapes: Shapes,
    timeliness: Timeliness,
    retired: BTreeSet<String>,
    /// The earlier versions of the rules that journals need, oldest first.
    #[serde(skip)]
    past: VecDeque<Past>,
    /// Sums over the entities.
    #[serde(skip)]
    journal_bytes: usize,
    #[serde(skip)]
    held_events: usize,
}

/// When an event happened, for the rules across entities.
#[derive(Clone, Copy)]
pub(crate) struct Dated {
    pub(crate) time: Timestamp,
    /// Whether it has come as quickly as its entity's do, whatever that one's clock says.
    pub(crate) is_prompt: bool,
}

fn held_by(entity: &Entity) -> usize {
    entity.held.as_ref().map_or(0, |held| held.len())
}

impl Live {
    pub(crate) fn now_ms(&self) -> i64 {
        self.common.wall.now_ms
    }

    pub(crate) fn retire(&mut self, entities: Vec<String>) {
        self.common.retired = entities.into_iter().collect();
    }

    /// Each entity that may yet have to go back, with the time of its latest event.
    pub(crate) fn reached(&self) -> impl Iterator<Item = (&Text, Timestamp)> {
        let entities = self.entities.by_lane().iter().flatten();
        entities.filter_map(|entity| {
            let waiting = entity.held.as_ref().and_then(|held| held.last_waiting());
            Some((&entity.name, waiting.max(entity.timeline.position.latest)?))
        })
    }

    /// Replaces `lanes` with those that these entities probably have, and starts to load them.
    pub(crate) fn foresee<'n>(
        &self,
        names: impl Iterator<Item = &'n Text>,
        lanes: &mut Vec<usize>,
    ) {
        self.entities.foresee(names, lanes);
    }

    /// Moves on to a batch's arrival. Returns how much of that step was an outage.
    pub(crate) fn begin_batch(&mut self, batch: &EventBatch, events: usize) -> i64 {
        if self.common.wall.set_back(batch) {
            self.start_again();
        }
        let Common { wall, fleet, horizon, timeliness, .. } = &mut self.common;
        let before_ms = wall.now_ms;
        let paused_ms = wall.tick(batch);
        fleet.tick(wall.now_ms - before_ms - paused_ms, wall);
        horizon.note_batch(events, batch.journal_bytes);
        timeliness.tick(wall.now_ms);
        paused_ms
    }

    /// What waits for the wall clock would wait too long, now that it has been set back.
    #[cold]
    fn start_again(&mut self) {
        let Common { wall, fleet, .. } = &mut self.common;
        *fleet = FleetDelay::default();
        for lane in self.entities.lanes() {
            let Entity { arrivals, held, .. } = self.entities.get(lane);
            arrivals.start_again(wall);
            held.iter_mut().for_each(|held| held.hurry(wall.now_ms));
            self.entities.wake_at(lane, wall.now_ms);
        }
    }

    #[inline]
    fn visit<T>(
        &mut self,
        lane: usize,
        rules: &mut Deployment,
        results: &mut Results,
        work: impl FnOnce(&mut Visit) -> T,
    ) -> T {
        let (entity, common) = (self.entities.get(lane), &mut self.common);
        let (bytes, held) = (entity.timeline.journal.bytes(), held_by(entity));
        let mut visit = Visit { lane, entity, common, rules, results, ledger: None };
        let outcome = work(&mut visit);
        let Visit { entity, common, .. } = visit;
        common.journal_bytes = common.journal_bytes + entity.timeline.journal.bytes() - bytes;
        common.held_events = common.held_events + held_by(entity) - held;
        if !results.lost_keys.is_empty() {
            self.evict_alarms(rules, results);
        }
        outcome
    }

    /// Closes the alarms of the keys that were evicted outside their entities' turns.
    #[cold]
    pub(crate) fn evict_alarms(&mut self, rules: &mut Deployment, results: &mut Results) {
        for lost in std::mem::take(&mut results.lost_keys) {
            if let Some(lane) = self.entities.find(&lost.entity) {
                self.visit(lane, rules, results, |visit| visit.evict_alarms(&lost));
            }
        }
    }

    /// Has an entity take something in, and sees that it is woken in time.
    #[inline]
    fn tell<T>(
        &mut self,
        entity: &Text,
        rules: &mut Deployment,
        results: &mut Results,
        work: impl FnOnce(&mut Visit) -> T,
    ) -> T {
        let lane = self.entities.admit(entity);
        if self.unscheduled != Some(lane) {
            self.schedule_wake(rules, results);
            self.unscheduled = Some(lane);
        }
        self.visit(lane, rules, results, work)
    }

    fn schedule_wake(&mut self, rules: &mut Deployment, results: &mut Results) {
        if let Some(lane) = self.unscheduled.take()
            && let Some(wake_ms) = self.visit(lane, rules, results, |it| it.wake_after_event_ms())
        {
            self.entities.wake_by(lane, wake_ms);
        }
    }

    /// Takes in the event at this position among those foreseen.
    #[inline]
    pub(crate) fn hear(
        &mut self,
        position: usize,
        (event, values): (&Reading, &[Value]),
        rules: &mut Deployment,
        results: &mut Results,
    ) -> Dated {
        let heard = self.tell(&event.entity, rules, results, |it| it.hear(position, event, values));
        let is_prompt = !heard.has_jumped && heard.delay_ms <= self.common.wall.grace_ms();
        Dated { time: heard.time, is_prompt }
    }

    /// The same, for a report on an entity's silence.
    pub(crate) fn hear_report(
        &mut self,
        position: usize,
        (report, values): (&Reading, &[Value]),
        rules: &mut Deployment,
        results: &mut Results,
    ) -> Dated {
        self.tell(&report.entity, rules, results, |it| it.hear_report(position, report, values));
        Dated { time: report.time, is_prompt: true }
    }

    /// Withdraws an event that the catalog has derived.
    pub(crate) fn void(
        &mut self,
        (event, values): (&Reading, &[Value]),
        rules: &mut Deployment,
        results: &mut Results,
    ) {
        let pattern = self.common.shapes.keep_event(event, values);
        self.tell(&event.entity, rules, results, |visit| visit.void(pattern));
    }

    /// Takes in an event that the catalog has only now derived from an earlier one.
    pub(crate) fn add_belated(
        &mut self,
        (event, values): (&Reading, &[Value]),
        rules: &mut Deployment,
        results: &mut Results,
    ) -> Dated {
        let derived = self.common.shapes.keep_event(event, values);
        self.tell(&event.entity, rules, results, |visit| visit.add_belated(derived));
        Dated { time: event.time, is_prompt: false }
    }

    /// Notes that an event of this time has come too late for a group of rules across entities.
    pub(crate) fn count_missed(&mut self, rule_set: &str, group: &str, time: Timestamp) {
        let lag_ms = self.now_ms().saturating_sub(time.millis());
        self.common.timeliness.count_missed(rule_set, group, lag_ms);
    }

    /// Does what has come due since `before_ms`, now that the batch's events are in.
    pub(crate) fn end_batch(
        &mut self,
        before_ms: i64,
        rules: &mut Deployment,
        results: &mut Results,
    ) {
        self.schedule_wake(rules, results);
        let now_ms = self.now_ms();
        while let Some(lane) = self.entities.due(now_ms) {
            self.wake(lane, rules, results);
        }
        let has_passed = |interval_ms| before_ms / interval_ms != now_ms / interval_ms;
        if has_passed(TRIM_INTERVAL_MS) {
            self.trim_journals();
            self.common.horizon.relax(self.used_bytes(), now_ms);
        }
        self.make_room();
        if let Some(time_ms) = self.common.fleet.time_ms(&self.common.wall) {
            rules.note_time(Timestamp::from_millis(time_ms), results);
        }
        results.has_news |= has_passed(REPORT_INTERVAL_MS) && self.update_report(rules);
    }

    fn wake(&mut self, lane: usize, rules: &mut Deployment, results: &mut Results) {
        let keep_ms = match self.entities.len() {
            ..CROWD => KEEP_MS,
            _ => self.common.horizon.reach(false).any_ms.max(MINUTE_MS),
        };
        let wake_ms = self.visit(lane, rules, results, |visit| {
            visit.wake();
            let (now_ms, heard_ms) = (visit.common.wall.now_ms, visit.entity.arrivals.heard_ms());
            match visit.next_wake_ms() {
                Some(wake_ms) => Some(wake_ms.max(now_ms + 1)),
                None if now_ms < heard_ms + keep_ms => Some(heard_ms + keep_ms),
                None => (!visit.forget()).then_some(now_ms + keep_ms),
            }
        });
        match wake_ms {
            Some(wake_ms) => self.entities.wake_at(lane, wake_ms),
            None => self.entities.remove(lane),
        }
    }

    fn used_bytes(&self) -> usize {
        self.common.journal_bytes + self.common.shapes.bytes()
    }

    /// Drops what lies beyond the horizon, and the shapes and rules that only it needed.
    fn trim_journals(&mut self) {
        let Common { wall, horizon, shapes, past, .. } = &mut self.common;
        let (mut in_use, mut oldest_change) = (BTreeSet::new(), u64::MAX);
        for Entity { arrivals, held, timeline, .. } in self.entities.iter_mut() {
            let reach = horizon.reach(arrivals.is_disordered(wall));
            let is_awaited = timeline.position.is_provisional() || held.is_some();
            timeline.journal.trim(reach, timeline.position, is_awaited, wall.now_ms);
            in_use.extend(timeline.journal.shapes().chain(held.iter().flat_map(|it| it.shapes())));
            oldest_change = oldest_change.min(timeline.journal.oldest_change().unwrap_or(u64::MAX));
        }
        shapes.retain(&in_use);
        past.retain(|past| past.last_change() >= oldest_change);
        self.count_anew();
    }

    fn count_anew(&mut self) {
        let entities = || self.entities.by_lane().iter().flatten();
        self.common.journal_bytes = entities().map(|it| it.timeline.journal.bytes()).sum();
        self.common.held_events = entities().map(held_by).sum();
    }

    /// Shrinks the horizon until the journals fit. One that is far larger than the rest goes first.
    fn make_room(&mut self) {
        while self.used_bytes() > self.common.horizon.limit_bytes() {
            let limit_bytes = self.common.horizon.limit_bytes();
            let share_bytes = self.common.horizon.room_bytes() / self.entities.len().clamp(1, 8);
            self.cap_journals(share_bytes / 4 * 3);
            if self.used_bytes() <= limit_bytes / 8 * 7 {
                return;
            }
            if !self.common.horizon.shrink(self.now_ms()) {
                return self.drop_largest_journals(limit_bytes / 4 * 3);
            }
            self.trim_journals();
        }
    }

    fn cap_journals(&mut self, bytes: usize) {
        let now_ms = self.now_ms();
        self.entities.iter_mut().for_each(|entity| entity.timeline.journal.trim_to(bytes, now_ms));
        self.trim_journals();
    }

    fn drop_largest_journals(&mut self, keep_bytes: usize) {
        let mut journals =
            Vec::from_iter(self.entities.iter_mut().map(|it| &mut it.timeline.journal));
        journals.sort_by_key(|journal| journal.bytes());
        let mut kept_bytes = self.common.shapes.bytes();
        for journal in journals {
            journal.trim_to(keep_bytes.saturating_sub(kept_bytes), self.common.wall.now_ms);
            kept_bytes += journal.bytes();
        }
        self.trim_journals();
    }

    /// Those that are on entities' own clocks, each with its set and its entity.
    pub(crate) fn conditions<'a>(
        &'a self,
        rules: &'a Deployment,
    ) -> impl Iterator<Item = (&'a str, &'a str, &'a Conditions<AlarmDetail>)> {
        self.entities.by_lane().iter().flatten().flat_map(|entity| {
            let by_set = rules.sets.keys().zip(&entity.timeline.alarms);
            by_set.map(|(set, conditions)| (set.as_str(), entity.name.as_str(), conditions))
        })
    }

    /// Takes every entity from one version of the rules to the present one.
    pub(crate) fn follow_edit(
        &mut self,
        before: Past,
        rules: &mut Deployment,
        results: &mut Results,
    ) {
        let (versions, change) = (before.versions(), rules.change);
        for lane in self.entities.lanes() {
            let wake_ms = self.visit(lane, rules, results, |visit| {
                visit.follow_edit(&versions, change);
                visit.next_wake_ms()
            });
            wake_ms.into_iter().for_each(|wake_ms| self.entities.wake_by(lane, wake_ms));
        }
        self.common.past.push_back(before);
        if self.common.past.len() > MAX_PAST {
            self.common
                .past
                .pop_front()
                .iter()
                .for_each(|oldest| self.drop_until(oldest.last_change()));
        }
        let removed = Removed::take_from(&mut self.common.past, rules);
        if removed.iter().next().is_some() {
            self.forget_rules(&removed, results);
        }
    }

    /// Takes some rules' states and results out of the journals. What they have given then stands.
    fn forget_rules(&mut self, removed: &Removed, results: &mut Results) {
        let forecasts =
            removed.iter().map(|(set, rule)| ForecastId::digest_of(set, rule)).collect();
        let revise = |Segment { state, change, .. }: &Segment| {
            let mut saved: SavedEntity = postcard::from_bytes(state)?;
            if let Some(under) = self.common.past.iter().find(|it| it.last_change() >= *change) {
                saved.forget(under, removed)?;
            }
            Ok(encode(&saved))
        };
        for Entity { name, timeline, .. } in self.entities.iter_mut() {
            if let Err(error) = timeline.journal.forget(revise, |it| it.is_of(removed, &forecasts))
            {
                results.add_fault(format!("`{name}` has lost its journal: {error:#}"));
                timeline.journal = Journal::default();
            }
        }
        self.count_anew();
    }

    /// Gives up going back to the rules of a change, or to earlier ones.
    fn drop_until(&mut self, change: u64) {
        self.entities.iter_mut().for_each(|entity| entity.timeline.journal.drop_until(change));
        self.count_anew();
    }

    /// The time up to which this partition's events are taken to have arrived, after the `last`.
    /// `needs_broker` says whether any rule across entities reads what comes by the broker.
    pub(crate) fn watermark(&self, last: Stamp, needs_broker: impl FnOnce() -> bool) -> Stamp {
        let Common { wall, fleet, .. } = &self.common;
        let was_down = |way| wall.downtime(way).has_outage_after(wall.now_ms - wall.grace_ms());
        if last.time_ms > wall.now_ms {
            // It cannot follow a wall clock that is set back, but it can still let events through.
            Stamp { time_ms: last.time_ms + 1, ..last }
        } else if was_down(WayIn::Direct) {
            // Devices have the grace to send what they have stored.
            last
        } else if was_down(WayIn::Broker) && needs_broker() {
            // The broker's devices are waited for as slow ones are, since others can be heard.
            let time_ms = wall.now_ms - WATERMARK_CAP_MS.max(wall.grace_ms());
            last.max(Stamp { time_ms, number: u64::MAX })
        } else {
            fleet.watermark(wall)
        }
    }

    /// Gives the rules a new report on lateness. Returns whether it differs from the last.
    fn update_report(&self, rules: &mut Deployment) -> bool {
        let Common { wall, fleet, horizon, timeliness, .. } = &self.common;
        let (slowest, (shrunk_horizon_ms, shrunk_gap_horizon_ms)) =
            (fleet.slowest(), horizon.shrunk_ms());
        let report = Some(control::Timeliness {
            longest_wait_ms: slowest.map_or(0, |(wait_ms, _)| wait_ms).max(wall.grace_ms()),
            slowest_entity: slowest.map(|(_, entity)| entity.to_string()).unwrap_or_default(),
            watermark_delay_ms: fleet.watermark_delay_ms(wall),
            watermark_cap_ms: WATERMARK_CAP_MS.max(wall.grace_ms()),
            shrunk_horizon_ms,
            shrunk_gap_horizon_ms,
            ..timeliness.report(|set, group| rules.rules_of(set, group))
        });
        std::mem::replace(&mut rules.timeliness, report) != rules.timeliness
    }
}
