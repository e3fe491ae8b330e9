//! Runs the local rules for one entity on its entity clock, and saves and restores its state.

use portent_engine::{Carryover, RestoreError, snapshot_without_rules};
use portent_event::{Event, Period, Reading, Record, Text, Timestamp, Value};
use portent_proto::event::v1::Stamp;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use smallvec::SmallVec;

use crate::deployment::{DeployedSet, Deployment};
use crate::entity_clock::{AlarmConditions, ClockInSet, ConditionsBySet, EntityClockRef};
use crate::group::DeployedGroup;
use crate::past::{PastRules, RemovedRules};
use crate::reporter::RunTrigger;
use crate::results::Results;
use crate::rule_result::{Emit, EvictedKey};
use crate::runner::Runner;

type Result<T> = std::result::Result<T, RestoreError>;

/// Where to find an event's values.
#[derive(Clone, Copy)]
pub(crate) enum EventValues<'a> {
    /// Already converted to each rule set's schema, at this position in the set's current chunk.
    InChunk(usize, &'a Reading),
    /// Not yet converted to a schema: the event comes from the reorder buffer or the journal.
    Stored(&'a Reading, &'a [Value]),
}

/// All the state that the local rules hold for one entity.
#[derive(Serialize, Deserialize)]
pub(crate) struct EntitySnapshot {
    /// For each rule set, the engine's serialised state of the entity's keys.
    keys: Vec<ByteBuf>,
    alarms: ConditionsBySet,
}

impl EntitySnapshot {
    /// Drops the state of the `removed` rules. The snapshot was taken under the rules `under`.
    pub(crate) fn forget(&mut self, under: &PastRules, removed: &RemovedRules) -> Result<()> {
        for (index, (set, rules)) in under.local_rules().enumerate() {
            let is_gone =
                |rule: usize| rules.get(rule).is_some_and(|it| removed.contains(set, &it.name));
            if let Some(keys) = self.keys.get_mut(index) {
                *keys = snapshot_without_rules(keys, is_gone)?.into();
            }
            if let Some(alarms) = self.alarms.get_mut(index) {
                alarms.forget_rules(|rule| removed.contains(set, rule));
            }
        }
        Ok(())
    }
}

/// Every value by which the key field may name `entity`: its text and, if that is an integer, the
/// integer and the text with ".0" appended.
fn key_values(entity: &Text) -> SmallVec<[Value; 3]> {
    let number = entity.as_str().trim().parse::<i64>().ok();
    let as_number = |number| [Value::Int(number), Value::from(&*format!("{entity}.0"))];
    let numbers = number.into_iter().flat_map(as_number);
    [Value::Text(entity.clone())].into_iter().chain(numbers).collect()
}

/// The trigger for results that timers cause, as opposed to an event.
const TIMERS: RunTrigger = RunTrigger::Timers { since: None };

impl Deployment {
    /// The runners of the local rules, each with the index of its set.
    #[inline]
    fn runners(&mut self) -> impl Iterator<Item = (usize, &mut Runner)> {
        self.sets.values_mut().enumerate().filter_map(|(index, set)| Some((index, set.runner()?)))
    }

    /// When the first timer on an entity clock is due, in any rule set. `None` if it has none.
    #[inline]
    pub(crate) fn entity_next_due(&self, clock_id: usize) -> Option<Timestamp> {
        self.groups().filter_map(|group| group.runner()?.engine.entity_next_due(clock_id)).min()
    }

    /// The latest time that an entity clock has reached in any rule set.
    pub(crate) fn entity_now(&self, clock_id: usize) -> Option<Timestamp> {
        self.groups().filter_map(|group| group.runner()?.engine.entity_now(clock_id)).max()
    }

    /// Frees an entity's clock in every engine, so that its id can go to another entity.
    pub(crate) fn forget_entity_clock(&mut self, clock_id: usize) {
        self.runners().for_each(|(_, runner)| runner.engine.free_entity_clock(clock_id));
    }

    /// Drops all the state that the local rules hold for an entity.
    pub(crate) fn drop_entity(&mut self, clock_id: usize, entity: &Text) {
        let values = key_values(entity);
        self.runners().for_each(|(_, runner)| runner.engine.drop_entity(clock_id, &values));
    }

    /// Refunds to the rules' output budgets what they have output for `entity` during the current
    /// input message. This is for a correction, whose rerun mostly repeats earlier matches.
    pub(crate) fn refund_output_budget(&mut self, entity: &Text) {
        self.runners().for_each(|(_, runner)| runner.budget.refund_entity(&key_values(entity)));
    }

    /// Sets an entity clock back, and leaves its timers where they are. This is for an entity's
    /// first event, if reports of silence have already moved its clock past that event.
    pub(crate) fn rewind_entity_clock(&mut self, clock_id: usize, time: Timestamp) {
        self.runners().for_each(|(_, runner)| runner.engine.rewind_entity_clock(clock_id, time));
    }
}

/// The local rules, borrowed to run one entity.
pub(crate) struct EntityRules<'a> {
    pub(crate) rules: &'a mut Deployment,
    pub(crate) clock: EntityClockRef<'a>,
    pub(crate) results: &'a mut Results,
}

impl EntityRules<'_> {
    /// Fires the entity's timers up to an event's time, and then runs the event.
    ///
    /// `place` is that time, and the event's ordinal among the entity's events of that time.
    /// `is_own` is false for the catalog's report that the entity is silent, which alarm conditions
    /// must not count as a reading from the entity.
    #[inline]
    pub(crate) fn run_event(&mut self, place: (Timestamp, u32), data: EventValues, is_own: bool) {
        let Self { rules: Deployment { sets, bound, .. }, clock, results } = self;
        let (time, ordinal) = place;
        let (EventValues::InChunk(_, reading) | EventValues::Stored(reading, _)) = data;
        for (index, DeployedSet { binder, chunk, groups, .. }) in sets.values_mut().enumerate() {
            let Some(runner) = groups.iter_mut().find_map(DeployedGroup::runner_mut) else {
                continue;
            };
            let event = match data {
                EventValues::InChunk(position, _) => chunk.get(position).and_then(|it| it.event),
                // A reading that does not fit the schema was already rejected on arrival.
                EventValues::Stored(_, values) => {
                    let ty = binder.bind(reading, values, bound).ok().flatten();
                    ty.map(|ty| Event { ty, values: bound })
                }
            };
            let mut clock = clock.in_set(index);
            if event.is_some() && is_own && runner.raises_alarms() {
                clock.alarms.note_event(time);
            }
            fire_if_due(runner, &mut clock, time, results);
            if event.is_some() {
                let (record, trigger) = (Record { time, event }, RunTrigger::Event(reading));
                runner.on_entity_clock(&mut clock, time, trigger, results, |engine, sink| {
                    engine.set_event_ordinal(ordinal);
                    match data {
                        EventValues::InChunk(at, _) => engine.handle_prepared(at, record, sink),
                        EventValues::Stored(..) => engine.handle(record, sink),
                    }
                });
            }
            runner.advance_alarms(&mut clock, time, results);
        }
    }

    /// Fires the entity's timers and alarm delays up to `until`.
    pub(crate) fn advance(&mut self, until: Timestamp) {
        for (index, runner) in self.rules.runners() {
            let mut clock = self.clock.in_set(index);
            fire_if_due(runner, &mut clock, until, self.results);
            runner.advance_alarms(&mut clock, until, self.results);
        }
    }

    /// Advances the entity to `to` across an outage, without counting the time as silence. Timers
    /// that detect an absence are postponed by `length`, which is the outage's length or zero.
    pub(crate) fn cross_outage(&mut self, length: Period, to: Timestamp) {
        let Self { rules, clock, results } = self;
        // `until` is the time up to which the engine sees the entity's timers. To postpone timers,
        // it must see all of them, and not only those due by `to`.
        let until = if length == Period::default() { to } else { Stamp::END.time() };
        for (index, runner) in rules.runners() {
            let mut clock = clock.in_set(index);
            clock.alarms.cross_outage(length);
            if runner.engine.entity_next_due(clock.id).is_some() {
                runner.on_entity_clock(&mut clock, until, TIMERS, results, |engine, sink| {
                    engine.cross_outage(length, to, sink);
                });
            }
            runner.advance_alarms(&mut clock, to, results);
        }
    }

    /// Takes a snapshot of the entity's state in every rule set.
    pub(crate) fn save(&self) -> EntitySnapshot {
        let values = key_values(self.clock.entity);
        let save = |set: &DeployedSet| {
            let runner = set.groups.iter().find_map(DeployedGroup::runner);
            runner.map(|it| it.engine.save_entity(&values)).unwrap_or_default().into()
        };
        let keys = self.rules.sets.values().map(save).collect();
        EntitySnapshot { keys, alarms: self.clock.alarms.clone() }
    }

    /// Restores the entity from a snapshot taken under the current rules, with its clock at `now`.
    pub(crate) fn load(&mut self, now: Timestamp, saved: EntitySnapshot) -> Result<()> {
        *self.clock.alarms = saved.alarms;
        self.rules.runners().try_for_each(|(index, runner)| {
            let keys = saved.keys.get(index).ok_or(RestoreError::Damaged)?;
            let values = key_values(self.clock.entity);
            runner.engine.load_entity((self.clock.id, &values), now, keys, None)
        })
    }

    /// Restores the entity's keys from a snapshot taken under the rules `before`. Only rules whose
    /// state survives the edit get their keys.
    pub(crate) fn load_edited(
        &mut self,
        now: Timestamp,
        saved: &EntitySnapshot,
        before: &Deployment,
    ) -> Result<()> {
        let values = key_values(self.clock.entity);
        self.rules.sets.iter_mut().try_for_each(|(name, set)| {
            let version = set.version();
            let Some(runner) = set.runner() else { return Ok(()) };
            let keys = before.position_of(name).map_or(&[][..], |index| &saved.keys[index]);
            // The set's former version, if the edit has changed it. Without one, the set's saved
            // keys load as they are.
            let edited = before.sets.get(name).filter(|old| old.version() != version);
            let old = edited.and_then(|old| old.groups.iter().find_map(DeployedGroup::runner));
            let carryover = old.map(|old| Carryover::between(&old.program, &runner.program));
            runner.engine.load_entity((self.clock.id, &values), now, keys, carryover.as_ref())
        })
    }

    /// Carries the alarm conditions over an edit. `before` has each set's former name and version.
    pub(crate) fn migrate_alarms(&mut self, time: Timestamp, before: &[(String, u64)]) {
        let Self { rules, clock: EntityClockRef { entity, alarms, .. }, results } = self;
        let old = std::mem::take(*alarms);
        alarms.resize_with(rules.sets.len(), Default::default);
        for ((name, version), mut conditions) in before.iter().zip(old) {
            let emit = &mut |it| results.add_transition(name, entity.as_str(), it);
            let index = rules.position_of(name);
            match rules.sets.get_mut(name).map(|set| (set.version(), set.runner())) {
                Some((present, _)) if present == *version => {}
                Some((_, Some(runner))) => runner.migrate_alarms(&mut conditions, time, emit),
                _ => conditions.keep_rules(|_| None, time, emit),
            }
            index.into_iter().for_each(|index| alarms[index] = std::mem::take(&mut conditions));
        }
    }

    /// Closes the alarms that depended on an evicted key. Returns whether any alarm changed.
    pub(crate) fn close_evicted_alarms(&mut self, evicted: &EvictedKey, time: Timestamp) -> bool {
        let EvictedKey { rule_set, rule, scope, .. } = evicted;
        let mut has_changed = false;
        let set = self.rules.position_of(rule_set);
        if let Some(conditions) = set.and_then(|set| self.clock.alarms.get_mut(set)) {
            conditions.handle_eviction(rule, scope, time, &mut |transition| {
                has_changed = true;
                self.results.add_transition(rule_set, self.clock.entity.as_str(), transition);
            });
        }
        has_changed
    }

    /// Applies `change` to the entity's alarm conditions in each rule set.
    pub(crate) fn change_alarms(&mut self, change: impl Fn(&mut AlarmConditions, Emit)) {
        let entity = self.clock.entity.as_str();
        for (name, conditions) in self.rules.sets.keys().zip(&mut *self.clock.alarms) {
            change(conditions, &mut |it| self.results.add_transition(name, entity, it));
        }
    }
}

#[inline]
fn fire_if_due(runner: &mut Runner, clock: &mut ClockInSet, to: Timestamp, results: &mut Results) {
    if runner.engine.entity_next_due(clock.id).is_some_and(|due| due <= to) {
        fire_timers(runner, clock, to, results);
    }
}

/// Fires an entity clock's timers up to `to`. If they repeat too often, drops the entity's state
/// and reports a fault.
#[inline(never)]
fn fire_timers(runner: &mut Runner, clock: &mut ClockInSet, to: Timestamp, results: &mut Results) {
    let mut has_passed = true;
    runner.on_entity_clock(clock, to, TIMERS, results, |engine, sink| {
        has_passed = engine.advance_entity_clock(to, sink);
    });
    if !has_passed {
        runner.engine.drop_entity(clock.id, &key_values(clock.entity));
        results.add_fault(format!(
            "a timer of `{}` repeats too often to run through a gap in the events of `{}`, whose \
             state starts afresh",
            runner.reporter.rule_set(),
            clock.entity,
        ));
    }
}
