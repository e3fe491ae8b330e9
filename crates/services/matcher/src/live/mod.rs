//! Runs the local rules on the live clock, where each entity has a clock of its own.
//!
//! Devices send late, out of order, in uploads and with wrong dates. The aim is that an entity's
//! results are nevertheless those of its events in time order (`docs/reference/time.md` has the
//! promises). The technique is optimistic execution with rollback: run events as soon as is
//! reasonable, journal them, and run them again if an older one turns up.
//!
//! There are two kinds of time. **Wall time** is when batches arrived ([`wall_clock`]). It is read
//! from the log, so a replay makes the same decisions. **Event time** is what the devices say. Each
//! entity has a [`position`] in it, and the engines keep the entity's timers on an entity clock.
//!
//! # The path of an event
//!
//! 1. [`LiveMatcher::begin_batch`] advances the wall clock.
//! 2. [`LiveMatcher::handle`] finds the entity in [`entities`], and makes a [`driver`] for it.
//! 3. [`arrivals`] interprets the event's time, and learns the entity's clock error and usual
//!    delay. [`fleet_delay`] combines the delays into the partition's watermark.
//! 4. The driver chooses one of three paths:
//!    - A **prompt** event that is in order runs at once.
//!    - An event at or after the entity's clock that may have others before it, or whose date is
//!      suspect, **waits** in the [`reorder`] buffer.
//!    - An event before the entity's clock is **late**. The buffer gathers it for a correction.
//! 5. To run an event, [`forward`] takes a snapshot if one is due, appends the event to the
//!    entity's [`journal`], and gives it to the engines (`crate::entity_rules`). The results are
//!    journaled too ([`sent`]), and published.
//! 6. [`LiveMatcher::end_batch`] wakes each entity that has work due. In this order, the driver
//!    makes its correction, runs its waiting events, and fires the timers that its silence has
//!    reached. The results of those timers are provisional, since events may still be in transit.
//!
//! # Corrections
//!
//! [`correction`] restores the last snapshot before the earliest late event, merges the late events
//! into the journal's entries, and runs them all again through step 5, under the rules that were in
//! force at each. Meanwhile [`diff`] holds the results back. At the end it cancels the old results
//! that did not recur, and sends the new ones marked as late.
//!
//! [`horizon`] decides how far back the journals reach, and [`journal_size`] trims them. An event
//! beyond the horizon runs as a backlog, through fresh engines. [`edits`] carries the entities over
//! a change of the rules, and [`saving`] puts all of this state into the stage's checkpoint.

mod arrivals;
mod correction;
mod diff;
mod driver;
mod edits;
mod entities;
mod fleet_delay;
mod forward;
mod horizon;
mod journal;
mod journal_size;
pub(crate) mod lateness;
mod partition_state;
mod position;
mod reorder;
mod saving;
mod sent;
mod shapes;
#[cfg(test)]
mod tests;
mod usual_delay;
mod wall_clock;

use portent_event::{Reading, Text, Timestamp, Value};
use portent_proto::control::v1 as control;
use portent_proto::event::v1::{EventBatch, Stamp};

use self::driver::EntityDriver;
pub(crate) use self::driver::EventTime;
use self::entities::{EntityTable, LiveEntity};
use self::fleet_delay::{FleetDelay, WATERMARK_CAP_MS};
use self::partition_state::PartitionState;
use self::wall_clock::{DAY_MS, MINUTE_MS, SECOND_MS, Uplink};
use crate::deployment::Deployment;
use crate::entity_clock::AlarmConditions;
use crate::results::Results;

/// How long a silent entity without timers or alarms is remembered.
const IDLE_ENTITY_MS: i64 = 7 * DAY_MS;

/// Once a partition has this many entities, a silent entity is remembered only for the length of
/// the horizon (at least a minute), so that short-lived entities do not make memory grow.
const MANY_ENTITIES: usize = 50_000;

/// How often journals are trimmed to the horizon, unless they exceed their size limit sooner.
const TRIM_INTERVAL_MS: i64 = 10 * SECOND_MS;
/// How often the report on late events is updated.
const REPORT_INTERVAL_MS: i64 = 2 * SECOND_MS;

/// The live clock's state for one partition, and the local stage's interface to it.
#[derive(Default)]
pub(crate) struct LiveMatcher {
    entities: EntityTable,
    partition: PartitionState,
    /// The clock id of the entity that got the latest event, if its wake-up has yet to be
    /// scheduled. A device's readings mostly arrive together, so scheduling waits until another
    /// entity's event.
    unscheduled: Option<usize>,
}

/// The kind of an event in a batch.
#[derive(Clone, Copy)]
pub(crate) enum EventKind {
    /// An event that the entity sent, with its index in the current chunk.
    Event(usize),
    /// The catalog's report that the entity is silent, with its index in the current chunk.
    SilenceReport(usize),
    /// An event that the catalog has only now derived from an earlier reading.
    LateDerived,
    /// The withdrawal of an event that the catalog derived earlier.
    Withdrawal,
}

impl LiveMatcher {
    pub(crate) fn now_ms(&self) -> i64 {
        self.partition.wall.now_ms
    }

    /// Replaces the list of entities that the catalog has retired, whose silence fires no timers.
    pub(crate) fn set_retired(&mut self, entities: Vec<String>) {
        self.partition.retired = entities.into_iter().collect();
    }

    /// Each entity that has had an event, with the time of its latest event, buffered or not.
    pub(crate) fn latest_times(&self) -> impl Iterator<Item = (&Text, Timestamp)> {
        let entities = self.entities.slots().iter().flatten();
        entities.filter_map(|entity| {
            let waiting = entity.buffer.as_ref().and_then(|buffer| buffer.last_waiting());
            Some((&entity.name, waiting.max(entity.timeline.position.latest)?))
        })
    }

    /// Prefetches the named entities' state, and puts their likely clock ids in `ids`.
    pub(crate) fn prefetch<'n>(&self, names: impl Iterator<Item = &'n Text>, ids: &mut Vec<usize>) {
        self.entities.prefetch(names, ids);
    }

    /// Advances the wall clock to a batch's arrival. Returns how many milliseconds of that advance
    /// were an outage.
    pub(crate) fn begin_batch(&mut self, batch: &EventBatch, events: usize) -> i64 {
        if self.partition.wall.set_back(batch) {
            self.reset_after_set_back();
        }
        let PartitionState { wall, fleet, horizon, lateness, .. } = &mut self.partition;
        let before_ms = wall.now_ms;
        let paused_ms = wall.advance(batch);
        fleet.advance(wall.now_ms - before_ms - paused_ms, wall);
        horizon.note_batch(events, batch.journal_bytes);
        lateness.advance(wall.now_ms);
        paused_ms
    }

    /// After the wall clock has been set back, forgets the learned delays and wakes every entity
    /// now. Otherwise work that was scheduled by the old clock would wait too long.
    #[cold]
    fn reset_after_set_back(&mut self) {
        let PartitionState { wall, fleet, .. } = &mut self.partition;
        *fleet = FleetDelay::default();
        for clock_id in self.entities.clock_ids() {
            let LiveEntity { arrivals, buffer, .. } = self.entities.get_mut(clock_id);
            arrivals.reset_after_set_back(wall);
            buffer.iter_mut().for_each(|buffer| buffer.flush(wall.now_ms));
            self.entities.wake_at(clock_id, wall.now_ms);
        }
    }

    /// Runs `work` on one entity, and updates the partition's totals of journal bytes and buffered
    /// events.
    #[inline]
    fn with_entity<T>(
        &mut self,
        clock_id: usize,
        rules: &mut Deployment,
        results: &mut Results,
        work: impl FnOnce(&mut EntityDriver) -> T,
    ) -> T {
        let (entity, partition) = (self.entities.get_mut(clock_id), &mut self.partition);
        let (bytes, events) = (entity.timeline.journal.bytes(), entity.buffered_events());
        let mut driver = EntityDriver { clock_id, entity, partition, rules, results, diff: None };
        let outcome = work(&mut driver);
        let EntityDriver { entity, partition, .. } = driver;
        partition.journal_bytes = partition.journal_bytes + entity.timeline.journal.bytes() - bytes;
        partition.buffered_events = partition.buffered_events + entity.buffered_events() - events;
        if !results.evicted_keys.is_empty() {
            self.close_evicted_alarms(rules, results);
        }
        outcome
    }

    /// Closes the alarms of keys that were evicted other than during their own entity's events.
    #[cold]
    pub(crate) fn close_evicted_alarms(&mut self, rules: &mut Deployment, results: &mut Results) {
        for evicted in std::mem::take(&mut results.evicted_keys) {
            if let Some(clock_id) = self.entities.find(&evicted.entity) {
                self.with_entity(clock_id, rules, results, |driver| {
                    driver.close_evicted_alarms(&evicted)
                });
            }
        }
    }

    /// Passes an event to its entity, which is added if it is new. Returns the time with which to
    /// forward the event to the rules across entities.
    #[inline]
    pub(crate) fn handle(
        &mut self,
        kind: EventKind,
        (event, values): (&Reading, &[Value]),
        rules: &mut Deployment,
        results: &mut Results,
    ) -> EventTime {
        let clock_id = self.entities.find_or_add(&event.entity);
        if self.unscheduled != Some(clock_id) {
            self.schedule_wake(rules, results);
            self.unscheduled = Some(clock_id);
        }
        self.with_entity(clock_id, rules, results, |driver| {
            match kind {
                EventKind::Event(position) => return driver.handle_event(position, event, values),
                EventKind::SilenceReport(position) => driver.handle_report(position, event, values),
                EventKind::LateDerived => driver.handle_late_derived(event, values),
                EventKind::Withdrawal => driver.withdraw_derived(event, values),
            }
            EventTime { time: event.time, is_prompt: matches!(kind, EventKind::SilenceReport(_)) }
        })
    }

    /// Schedules the next wake-up of the entity that last got an event.
    fn schedule_wake(&mut self, rules: &mut Deployment, results: &mut Results) {
        if let Some(clock_id) = self.unscheduled.take()
            && let Some(wake_ms) =
                self.with_entity(clock_id, rules, results, |it| it.wake_after_event_ms())
        {
            self.entities.wake_by(clock_id, wake_ms);
        }
    }

    /// Counts an event that has missed the watermark of a group of rules across entities.
    pub(crate) fn count_missed(&mut self, rule_set: &str, group: &str, time: Timestamp) {
        let lag_ms = self.now_ms().saturating_sub(time.millis());
        self.partition.lateness.count_missed(rule_set, group, lag_ms);
    }

    /// Wakes the entities that are due, and does the periodic trimming and reporting. Called after
    /// a batch's events. `before_ms` is the wall time before the batch.
    pub(crate) fn end_batch(
        &mut self,
        before_ms: i64,
        rules: &mut Deployment,
        results: &mut Results,
    ) {
        self.schedule_wake(rules, results);
        let now_ms = self.now_ms();
        while let Some(clock_id) = self.entities.first_due(now_ms) {
            self.wake(clock_id, rules, results);
        }
        let has_passed = |interval_ms| before_ms / interval_ms != now_ms / interval_ms;
        if has_passed(TRIM_INTERVAL_MS) {
            self.trim_journals();
            self.partition.horizon.grow(self.used_bytes(), now_ms);
        }
        self.fit_journals();
        if let Some(time_ms) = self.partition.fleet.time_ms(&self.partition.wall) {
            rules.advance_clock_only(Timestamp::from_millis(time_ms), results);
        }
        results.needs_report |= has_passed(REPORT_INTERVAL_MS) && self.update_report(rules);
    }

    /// Runs an entity's due events, correction and timers. Then schedules its next wake-up, or
    /// forgets the entity if it has long been idle.
    fn wake(&mut self, clock_id: usize, rules: &mut Deployment, results: &mut Results) {
        let keep_ms = match self.entities.len() {
            ..MANY_ENTITIES => IDLE_ENTITY_MS,
            _ => self.partition.horizon.retention(false).any_ms.max(MINUTE_MS),
        };
        let wake_ms = self.with_entity(clock_id, rules, results, |driver| {
            driver.wake();
            let now_ms = driver.partition.wall.now_ms;
            let kept_until_ms = driver.entity.arrivals.last_arrival_ms + keep_ms;
            match driver.next_wake_ms() {
                Some(wake_ms) => Some(wake_ms.max(now_ms + 1)),
                None if now_ms < kept_until_ms => Some(kept_until_ms),
                None => (!driver.forget()).then_some(now_ms + keep_ms),
            }
        });
        match wake_ms {
            Some(wake_ms) => self.entities.wake_at(clock_id, wake_ms),
            None => self.entities.remove(clock_id),
        }
    }

    /// The alarm conditions that run on entity clocks, each with its rule set and entity.
    pub(crate) fn conditions<'a>(
        &'a self,
        rules: &'a Deployment,
    ) -> impl Iterator<Item = (&'a str, &'a str, &'a AlarmConditions)> {
        self.entities.slots().iter().flatten().flat_map(|entity| {
            let by_set = rules.sets.keys().zip(&entity.timeline.alarms);
            by_set.map(|(set, conditions)| (set.as_str(), entity.name.as_str(), conditions))
        })
    }

    /// The partition's next watermark after `last`. `needs_broker` says whether any rule across
    /// entities reads events that come through the MQTT broker.
    pub(crate) fn watermark(&self, last: Stamp, needs_broker: impl FnOnce() -> bool) -> Stamp {
        let PartitionState { wall, fleet, .. } = &self.partition;
        let was_down = |via| wall.downtime(via).has_outage_after(wall.now_ms - wall.grace_ms());
        if last.time_ms > wall.now_ms {
            // The wall clock was set back. The watermark must not go back, so advance it by 1 ms,
            // which lets waiting events through.
            Stamp { time_ms: last.time_ms + 1, ..last }
        } else if was_down(Uplink::Direct) {
            // Hold the watermark for the grace period after an outage, so that devices can send
            // what they have stored.
            last
        } else if was_down(Uplink::Broker) && needs_broker() {
            // Only the MQTT broker is down, and other devices are still sending. Hold the watermark
            // for the broker's devices, but let it trail the wall clock by no more than
            // `WATERMARK_CAP_MS`, or the grace if that is longer.
            let time_ms = wall.now_ms - WATERMARK_CAP_MS.max(wall.grace_ms());
            last.max(Stamp { time_ms, number: u64::MAX })
        } else {
            fleet.watermark(wall)
        }
    }

    /// Gives the deployment a new lateness report. Returns whether it differs from the last.
    fn update_report(&self, rules: &mut Deployment) -> bool {
        let PartitionState { wall, fleet, horizon, lateness, .. } = &self.partition;
        let slowest = fleet.slowest();
        let (shrunk_horizon_ms, shrunk_gap_horizon_ms) = horizon.shrunk_ms();
        let report = Some(control::Timeliness {
            longest_wait_ms: slowest.map_or(0, |(wait_ms, _)| wait_ms).max(wall.grace_ms()),
            slowest_entity: slowest.map(|(_, entity)| entity.to_string()).unwrap_or_default(),
            watermark_delay_ms: fleet.watermark_delay_ms(wall),
            watermark_cap_ms: WATERMARK_CAP_MS.max(wall.grace_ms()),
            shrunk_horizon_ms,
            shrunk_gap_horizon_ms,
            ..lateness.report(|set, group| rules.rules_of(set, group))
        });
        std::mem::replace(&mut rules.timeliness, report) != rules.timeliness
    }
}
