//! Runs the local rules for one entity on its entity clock, and saves and restores its state.

use portent_alarm::{Conditions, Transition};
use portent_engine::{Carryover, RestoreError, snapshot_without_rules};
use portent_event::{Event, Period, Reading, Record, Text, Timestamp, Value};
use portent_proto::AlarmDetail;
use portent_proto::event::v1::Stamp;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use smallvec::SmallVec;

use crate::deployment::{DeployedSet, Deployment};
use crate::entity_clock::{Alarms, EntityClock};
use crate::past::{PastRules, RemovedRules};
use crate::reporter::Cause;
use crate::results::Results;
use crate::rule_result::EvictedKey;
use crate::runner::Runner;

/// Where to find an event's values.
#[derive(Clone, Copy)]
pub(crate) enum EventValues<'a> {
    /// Already bound, at this position in each set's current chunk.
    InChunk(usize, &'a Reading),
    /// Not yet bound: the event comes from the reorder buffer or the journal.
    Stored(&'a Reading, &'a [Value]),
}

/// All the state that the local rules hold for one entity.
#[derive(Serialize, Deserialize)]
pub(crate) struct EntitySnapshot {
    /// By rule set, the entity's keys as the engine saved them.
    keys: Vec<ByteBuf>,
    alarms: Alarms,
}

impl EntitySnapshot {
    /// Drops the state of the `removed` rules. `under` is the version that the snapshot was taken
    /// under.
    pub(crate) fn forget(
        &mut self,
        under: &PastRules,
        removed: &RemovedRules,
    ) -> Result<(), RestoreError> {
        for (index, (set, rules)) in under.local_rules().enumerate() {
            let is_gone =
                |rule: usize| rules.get(rule).is_some_and(|it| removed.has(set, &it.name));
            if let Some(keys) = self.keys.get_mut(index) {
                *keys = snapshot_without_rules(keys, is_gone)?.into();
            }
            if let Some(alarms) = self.alarms.get_mut(index) {
                alarms.forget_rules(|rule| removed.has(set, rule));
            }
        }
        Ok(())
    }
}

/// The values that a key field may have for an entity, whether it is sent and declared as text or
/// as a number.
fn key_values(entity: &Text) -> SmallVec<[Value; 3]> {
    let number = entity.as_str().trim().parse::<i64>().ok();
    let as_number = |number| [Value::Int(number), Value::from(&*format!("{entity}.0"))];
    let numbers = number.into_iter().flat_map(as_number);
    [Value::Text(entity.clone())].into_iter().chain(numbers).collect()
}

const TIMERS: Cause = Cause::Timers { since: None };

impl Deployment {
    /// The runners of the local rules, each with the index of its set.
    #[inline]
    fn runners(&mut self) -> impl Iterator<Item = (usize, &mut Runner)> {
        self.sets.values_mut().enumerate().filter_map(|(index, set)| Some((index, set.runner()?)))
    }

    /// Fires the entity's timers up to `time`, and then runs an event.
    ///
    /// `ordinal` numbers the event among the entity's events of that time. `is_own` is false for a
    /// report of silence, which does not come from the entity.
    #[inline]
    pub(crate) fn run_entity_event(
        &mut self,
        mut clock: EntityClock,
        (time, ordinal): (Timestamp, u32),
        source: EventValues,
        is_own: bool,
        results: &mut Results,
    ) {
        let (EventValues::InChunk(_, reading) | EventValues::Stored(reading, _)) = source;
        for (index, DeployedSet { binder, chunk, groups, .. }) in self.sets.values_mut().enumerate()
        {
            let Some(runner) = groups.iter_mut().find_map(|group| group.runner_mut()) else {
                continue;
            };
            let event = match source {
                EventValues::InChunk(position, _) => chunk.get(position).and_then(|it| it.event),
                // A reading that does not fit the schema was already rejected on arrival.
                EventValues::Stored(_, values) => {
                    (binder.bind(reading, values, &mut self.bound).ok())
                        .and_then(|ty| Some(Event { ty: ty?, values: &self.bound }))
                }
            };
            let mut clock = clock.in_set(index);
            if event.is_some() && is_own && runner.raises_alarms() {
                clock.alarms.note_event(time);
            }
            pass_time(runner, &mut clock, time, results);
            if event.is_some() {
                let (record, cause) = (Record { time, event }, Cause::Event(reading));
                runner.on_entity_clock(&mut clock, time, cause, results, |engine, sink| {
                    engine.set_event_ordinal(ordinal);
                    match source {
                        EventValues::InChunk(at, _) => engine.handle_prepared(at, record, sink),
                        EventValues::Stored(..) => engine.handle(record, sink),
                    }
                });
            }
            runner.advance_alarms(&mut clock, time, results);
        }
    }

    /// Fires the entity's timers and alarm delays up to `until`.
    pub(crate) fn advance_entity(
        &mut self,
        mut clock: EntityClock,
        until: Timestamp,
        results: &mut Results,
    ) {
        for (index, runner) in self.runners() {
            let mut clock = clock.in_set(index);
            pass_time(runner, &mut clock, until, results);
            runner.advance_alarms(&mut clock, until, results);
        }
    }

    /// Advances the entity to `to` without counting the time as silence. Timers that detect an
    /// absence are postponed by `length`.
    pub(crate) fn cross_entity_outage(
        &mut self,
        mut clock: EntityClock,
        length: Period,
        to: Timestamp,
        results: &mut Results,
    ) {
        // Timers that are not yet due are postponed too.
        let until = if length == Period::default() { to } else { Stamp::END.time() };
        for (index, runner) in self.runners() {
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

    #[inline]
    pub(crate) fn entity_next_due(&self, clock_id: usize) -> Option<Timestamp> {
        self.groups().filter_map(|group| group.runner()?.engine.entity_next_due(clock_id)).min()
    }

    pub(crate) fn entity_now(&self, clock_id: usize) -> Option<Timestamp> {
        self.groups().filter_map(|group| group.runner()?.engine.entity_now(clock_id)).max()
    }

    pub(crate) fn forget_entity_clock(&mut self, clock_id: usize) {
        self.runners().for_each(|(_, runner)| runner.engine.free_entity_clock(clock_id));
    }

    pub(crate) fn drop_entity(&mut self, clock_id: usize, entity: &Text) {
        self.runners()
            .for_each(|(_, runner)| runner.engine.drop_entity(clock_id, &key_values(entity)));
    }

    /// Exempts the entity's output in this message from its rules' budgets.
    pub(crate) fn exempt_output(&mut self, entity: &Text) {
        self.runners().for_each(|(_, runner)| runner.output.refund_entity(&key_values(entity)));
    }

    /// Sets an entity clock back, and leaves its timers where they are.
    pub(crate) fn rewind_entity_clock(&mut self, clock_id: usize, time: Timestamp) {
        self.runners().for_each(|(_, runner)| runner.engine.rewind_entity_clock(clock_id, time));
    }

    pub(crate) fn save_entity(&self, entity: &Text, alarms: &Alarms) -> EntitySnapshot {
        let save = |set: &DeployedSet| {
            let runner = set.groups.iter().find_map(|group| group.runner());
            runner.map(|it| it.engine.save_entity(&key_values(entity))).unwrap_or_default().into()
        };
        EntitySnapshot { keys: self.sets.values().map(save).collect(), alarms: alarms.clone() }
    }

    /// Restores an entity from a snapshot taken under these rules, with its clock at `now`.
    pub(crate) fn load_entity(
        &mut self,
        EntityClock { id, entity, alarms }: EntityClock,
        now: Timestamp,
        saved: EntitySnapshot,
    ) -> Result<(), RestoreError> {
        *alarms = saved.alarms;
        self.runners().try_for_each(|(index, runner)| {
            let keys = saved.keys.get(index).ok_or(RestoreError::Damaged)?;
            runner.engine.load_entity((id, &key_values(entity)), now, keys, None)
        })
    }

    /// Restores an entity's keys from a snapshot taken under the rules `before`. Only rules whose
    /// state survives the edit get theirs.
    pub(crate) fn load_edited_keys(
        &mut self,
        (clock_id, entity): (usize, &Text),
        now: Timestamp,
        saved: &EntitySnapshot,
        before: &Self,
    ) -> Result<(), RestoreError> {
        self.sets.iter_mut().try_for_each(|(name, set)| {
            let version = set.version();
            let Some(runner) = set.runner() else { return Ok(()) };
            let old =
                before.position_of(name).map(|index| (&before.sets[name], &saved.keys[index]));
            let keys = old.map_or(&[][..], |(_, keys)| keys);
            // `None` for a set that the edit has not touched, whose keys load as they are.
            let carryover = old.filter(|(old, _)| old.version() != version).and_then(|(old, _)| {
                let old = old.groups.iter().find_map(|group| group.runner())?;
                Some(Carryover::between(&old.program, &runner.program))
            });
            let values = key_values(entity);
            runner.engine.load_entity((clock_id, &values), now, keys, carryover.as_ref())
        })
    }

    /// Carries an entity's alarm conditions over an edit. `before` has each set's name and version
    /// before the edit.
    pub(crate) fn migrate_entity_alarms(
        &mut self,
        EntityClock { entity, alarms, .. }: EntityClock,
        time: Timestamp,
        before: &[(String, u64)],
        results: &mut Results,
    ) {
        let old = std::mem::take(alarms);
        alarms.resize_with(self.sets.len(), Conditions::default);
        for ((name, version), mut conditions) in before.iter().zip(old) {
            let emit = &mut |it| results.add_transition(name, entity.as_str(), it);
            let index = self.position_of(name);
            match self.sets.get_mut(name).map(|set| (set.version(), set.runner())) {
                Some((present, _)) if present == *version => {}
                Some((_, Some(runner))) => runner.migrate_alarms(&mut conditions, time, emit),
                _ => conditions.keep_rules(|_| None, time, emit),
            }
            index.into_iter().for_each(|index| alarms[index] = std::mem::take(&mut conditions));
        }
    }

    /// Closes the alarms that depended on an evicted key. Returns whether any alarm changed.
    pub(crate) fn evict_entity_alarms(
        &self,
        EntityClock { entity, alarms, .. }: EntityClock,
        EvictedKey { rule_set, rule, scope, .. }: &EvictedKey,
        time: Timestamp,
        results: &mut Results,
    ) -> bool {
        let mut has_changed = false;
        if let Some(conditions) = self.position_of(rule_set).and_then(|set| alarms.get_mut(set)) {
            conditions.evict(rule, scope, time, &mut |transition| {
                has_changed = true;
                results.add_transition(rule_set, entity.as_str(), transition);
            });
        }
        has_changed
    }

    /// Applies `change` to the entity's alarm conditions in each rule set.
    pub(crate) fn change_alarms(
        &self,
        EntityClock { entity, alarms, .. }: EntityClock,
        results: &mut Results,
        change: impl Fn(&mut Conditions<AlarmDetail>, &mut dyn FnMut(Transition<AlarmDetail>)),
    ) {
        for (name, conditions) in self.sets.keys().zip(alarms) {
            change(conditions, &mut |it| results.add_transition(name, entity.as_str(), it));
        }
    }
}

/// Fires an entity clock's timers up to `until`.
#[inline]
fn pass_time(
    runner: &mut Runner,
    clock: &mut EntityClock<Conditions<AlarmDetail>>,
    until: Timestamp,
    results: &mut Results,
) {
    if runner.engine.entity_next_due(clock.id).is_some_and(|due| due <= until) {
        fire_timers(runner, clock, until, results);
    }
}

#[inline(never)]
fn fire_timers(
    runner: &mut Runner,
    clock: &mut EntityClock<Conditions<AlarmDetail>>,
    until: Timestamp,
    results: &mut Results,
) {
    let mut has_passed = true;
    runner.on_entity_clock(clock, until, TIMERS, results, |engine, sink| {
        has_passed = engine.advance_entity_clock(until, sink);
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
