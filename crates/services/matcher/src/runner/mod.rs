//! Runs a group of rules in this partition: its engine, and the conditions of its alarms.

mod forwarded;

use std::sync::Arc;

use portent_alarm::{FleetConditions, Reason};
use portent_engine::{AlarmRules, Carryover, Engine, Loss, Options, Output, OutputBudget, Row};
use portent_event::{Period, Record, Timestamp};
use portent_plan::{self as plan, Placement, Program, Site};
use portent_proto::state::v1::RuleSetState;
use portent_proto::{AlarmDetail, text_of};

use crate::compiled::GroupSpec;
use crate::entity_clock::{AlarmConditions, ClockInSet, EntityClockRef};
use crate::reporter::{Reporter, RunTrigger};
use crate::results::Results;
use crate::rule_result::{Emit, EvictedKey};
use crate::throttle::Throttle;

/// The engine of a group that runs in this partition, with its limits and its alarms.
pub(crate) struct Runner {
    pub(crate) program: Arc<Program>,
    pub(crate) engine: Engine,
    /// Limits how much output each rule may give.
    pub(crate) budget: OutputBudget,
    /// For each rule, the index of the entity among the values of its key. See [`entity_parts`].
    entity_parts: Vec<Option<usize>>,
    /// How many bytes of state the partition's rules may hold together. `None` means no limit.
    room_bytes: Option<usize>,
    /// The bytes of state that the partition's other runners held when the current message began.
    pub(crate) others_bytes: usize,
    /// In the shared stage, the indexes of the rules whose state is shared by all entities.
    shared_rules: Vec<usize>,
    /// Pauses entities that take too much of the state of `shared_rules`.
    pub(crate) throttle: Throttle,
    pub(crate) reporter: Reporter,
    alarm_rules: AlarmRules,
    /// The alarm conditions of all entities, when the group runs on one clock for the whole
    /// partition. Local rules on the live clock keep theirs with each entity instead.
    pub(crate) alarms: FleetConditions<AlarmDetail>,
    /// For each rule, whether its state was reset when this version of the rules took over, either
    /// by the edit or because the rule had been suspended.
    is_fresh: Vec<bool>,
}

impl EvictedKey {
    /// The key of `entity` that `loss` reports as evicted. `None` if the eviction closes no alarms.
    fn of(loss: Loss, entity: &str, rules: &AlarmRules, reporter: &Reporter) -> Option<Self> {
        let (rule, scope) = rules.alarms_to_close(loss)?;
        let (rule_set, rule) = (reporter.rule_set().to_owned(), rule.to_owned());
        Some(Self { rule_set, rule, entity: entity.into(), scope })
    }
}

/// If an output shows that a rule has lost state, tells the alarm sink which alarms may therefore
/// end wrongly.
#[inline(always)]
fn report_doubt(
    output: Output,
    (rules, entity_parts): (&AlarmRules, &[Option<usize>]),
    rule_set: &str,
    results: &mut Results,
) {
    let Some(doubt) = rules.alarms_in_doubt(output) else { return };
    let in_key = entity_parts[doubt.lost_rule].and_then(|part| doubt.key.get(part));
    let entity = in_key.or(doubt.opener).map(text_of);
    results.add_doubts(rule_set, doubt.rules, entity.as_deref());
}

/// Creates an engine with the matcher's options, restored from the checkpoint `saved` if one is
/// given. With a `carryover`, the checkpoint is from the previous version of the rules.
pub(crate) fn new_engine(
    program: &Program,
    saved: Option<&[u8]>,
    carryover: Option<&Carryover>,
) -> anyhow::Result<Engine> {
    let mut options = Options::default();
    (options.progress, options.evidence, options.verdicts) = (true, true, true);
    Ok(match saved {
        Some(saved) => Engine::restore(program, &options, saved, carryover)?,
        None => Engine::new(program, &options),
    })
}

/// For each rule, the index of the entity among the values of its key. `None` if the rule's state
/// cannot be evicted for a single entity.
fn entity_parts(spec: &GroupSpec) -> Vec<Option<usize>> {
    let GroupSpec { set, plan: group, program, .. } = *spec;
    let part = |(rule, (number, _)): (&plan::Rule, &(usize, String))| match &rule.placement {
        _ if group.site == Site::Entity => group.key_choices.get(number).copied(),
        Placement::PerKey(key) if rule.stores.is_empty() => {
            key.iter().position(|it| *it == set.key_field)
        }
        _ => None,
    };
    program.rules().iter().zip(&group.rules).map(part).collect()
}

impl Runner {
    pub(crate) fn new(
        spec: &GroupSpec,
        partitions: u32,
        saved: &RuleSetState,
        carryover: Option<&Carryover>,
    ) -> anyhow::Result<Self> {
        let GroupSpec { set, plan: group, program, generations } = *spec;
        let mut engine =
            new_engine(program, saved.engines.get(&group.name).map(|it| &**it), carryover)?;
        let entity_parts = entity_parts(spec);
        engine.index_entities(program, |rule| entity_parts[rule]);
        let mut shared_rules = Vec::new();
        if group.site != Site::Entity {
            engine.track_openers(program, |rule| saved.openers.get(rule).map(|it| &**it));
            let has_state = |rule: &usize| program.rules()[*rule].placement != Placement::Stateless;
            shared_rules.extend(engine.rules_without_owners().filter(has_state));
        }
        let throttle = saved.throttles.get(&group.name).map(|saved| postcard::from_bytes(saved));
        let debt_of = |rule: &str| saved.output_debts.get(rule).map_or(0, |debt| *debt as usize);
        let alarms = saved.alarms.get(&group.name).map(|saved| postcard::from_bytes(saved));
        let mut alarms: FleetConditions<_> = alarms.transpose()?.unwrap_or_default();
        let alarm_rules = AlarmRules::new(program);
        if let (Some(now), lost @ [_, ..]) = (engine.now(), engine.lost_rules()) {
            alarms.edit_all(&mut |_, _| {}, |conditions, _| {
                alarm_rules.note_empty_windows(conditions, lost.iter().copied(), now);
            });
        }
        let is_fresh = program.rules().iter().map(|rule| generations[&rule.name] == set.version);
        Ok(Self {
            budget: OutputBudget::new(program, &engine, debt_of),
            alarm_rules,
            alarms,
            is_fresh: is_fresh.collect(),
            room_bytes: None,
            others_bytes: 0,
            shared_rules,
            throttle: throttle.transpose()?.unwrap_or_default(),
            entity_parts,
            program: program.clone(),
            engine,
            reporter: Reporter::new(spec, partitions),
        })
    }

    pub(crate) fn set_room(&mut self, bytes: Option<usize>) {
        self.room_bytes = bytes;
        self.engine.set_room(bytes);
    }

    /// Runs `work` on the engine outside any event, and reports its output. `work` may evict state,
    /// but must give no match.
    pub(crate) fn between_messages(
        &mut self,
        results: &mut Results,
        work: impl FnOnce(&mut Engine, &mut OutputBudget, &mut dyn FnMut(Output)),
    ) {
        let Self { program, engine, budget, reporter, alarm_rules, alarms, entity_parts, .. } =
            self;
        let trigger = RunTrigger::Timers { since: engine.now() };
        work(engine, budget, &mut |output| {
            report_doubt(output, (alarm_rules, entity_parts), reporter.rule_set(), results);
            if let Output::Loss(loss) = output
                && let entity = reporter.entity(loss.row, trigger)
                && let Some(evicted) = EvictedKey::of(loss, &entity, alarm_rules, reporter)
            {
                // End the evicted key's alarm conditions in `alarms`. On the live clock a local
                // rule's conditions are kept with the entity instead, so also queue the key for
                // `LiveMatcher`.
                let emit =
                    &mut |entity: &str, it| results.add_transition(&evicted.rule_set, entity, it);
                alarms.handle_eviction(
                    (&entity, &evicted.rule),
                    &evicted.scope,
                    loss.row.time,
                    emit,
                );
                results.evicted_keys.push(evicted);
            }
            reporter.report(output, program, trigger, false, results);
        });
    }

    /// The size of the rules' state when it was last measured.
    pub(crate) fn state_bytes(&self) -> usize {
        self.engine.size_estimates().map(|(bytes, _)| bytes).sum()
    }

    #[inline]
    pub(crate) fn raises_alarms(&self) -> bool {
        !self.alarm_rules.is_empty()
    }

    /// Runs a record on the partition's clock. `position` is the record's index in the current
    /// chunk, if it is part of one.
    #[inline]
    pub(crate) fn run(
        &mut self,
        record: Record,
        position: Option<usize>,
        trigger: RunTrigger,
        results: &mut Results,
    ) {
        if self.raises_alarms()
            && let (RunTrigger::Event(reading), Some(_)) = (trigger, record.event)
        {
            self.alarms.note_event(reading.entity.as_str(), record.time);
        }
        self.on_partition_clock(record.time, trigger, results, |engine, sink| match position {
            Some(position) => engine.handle_prepared(position, record, sink),
            None => engine.handle(record, sink),
        });
    }

    /// Advances the partition's clock to `to` during an outage. On the first call for an outage,
    /// `length` is the outage's length, and timers that detect an absence are postponed by that
    /// much. On later calls `length` is zero.
    pub(crate) fn cross_outage(&mut self, length: Period, to: Timestamp, results: &mut Results) {
        if length > Period::default() {
            self.alarms.cross_outage(length, to + length);
        }
        self.on_partition_clock(to, RunTrigger::Timers { since: None }, results, |engine, sink| {
            engine.cross_outage(length, to, sink);
        });
    }

    /// Does `work`, which advances the partition's clock to `until`, and reports its output.
    #[inline(always)]
    fn on_partition_clock(
        &mut self,
        until: Timestamp,
        trigger: RunTrigger,
        results: &mut Results,
        work: impl FnOnce(&mut Engine, &mut dyn FnMut(Output)),
    ) {
        let Self { program, engine, budget, reporter, alarm_rules, alarms, entity_parts, .. } =
            self;
        let rule_set = reporter.rule_set();
        alarm_rules.watch_fleet(alarms, engine);
        let sink = &mut |output: Output| {
            report_doubt(output, (alarm_rules, entity_parts), reporter.rule_set(), results);
            let entity = |row: Row| reporter.entity(row, trigger);
            let detail = |row: Row| reporter.to_match(row, program, trigger).alarm_detail();
            let emit = &mut |entity: &str, it| results.add_transition(rule_set, entity, it);
            alarm_rules.handle_fleet_output(alarms, output, entity, detail, emit);
            // Report the match last: the alarm sink expects the transitions that it caused to come
            // first.
            reporter.report(output, program, trigger, true, results);
        };
        budget.run(engine, sink, work);
        if alarms.next_due().is_some_and(|due| due <= until) {
            alarms.advance(until, &mut |entity, it| results.add_transition(rule_set, entity, it));
        }
    }

    /// Does `work`, which advances an entity clock no further than `until`, and reports its output.
    #[inline(always)]
    pub(crate) fn on_entity_clock(
        &mut self,
        EntityClockRef { id, entity, alarms }: &mut ClockInSet,
        until: Timestamp,
        trigger: RunTrigger,
        results: &mut Results,
        work: impl FnOnce(&mut Engine, &mut dyn FnMut(Output)),
    ) {
        let Self { program, engine, budget, reporter, alarm_rules, entity_parts, .. } = self;
        alarm_rules.watch(alarms, engine);
        let sink = &mut |output: Output| {
            report_doubt(output, (alarm_rules, entity_parts), reporter.rule_set(), results);
            if let Output::Loss(loss) = output
                && let owner = reporter.entity(loss.row, trigger)
                && !owner.is_empty()
                && owner != entity.as_str()
            {
                let evicted = EvictedKey::of(loss, &owner, alarm_rules, reporter);
                return results.evicted_keys.extend(evicted);
            }
            // Entities that did not fit in the partition's table of entities share one clock with
            // the events that have no entity, so `entity` is empty. Their alarm conditions cannot
            // be kept apart here, so the alarm sink derives them from the matches.
            let is_tracked = !entity.is_empty()
                || !matches!(output, Output::Match(row) if !reporter.entity(row, trigger).is_empty());
            if is_tracked {
                let detail = |row: Row| reporter.to_match(row, program, trigger).alarm_detail();
                let emit =
                    &mut |it| results.add_transition(reporter.rule_set(), entity.as_str(), it);
                alarm_rules.handle_output(alarms, output, detail, emit);
            }
            reporter.report(output, program, trigger, is_tracked, results);
        };
        engine.with_entity_clock(*id, until, |engine| budget.run(engine, sink, work));
    }

    /// Advances an entity's alarm conditions to `until`, so that their on and off delays expire.
    #[inline]
    pub(crate) fn advance_alarms(
        &self,
        EntityClockRef { entity, alarms, .. }: &mut ClockInSet,
        until: Timestamp,
        results: &mut Results,
    ) {
        if alarms.next_due().is_some_and(|due| due <= until) {
            let rule_set = self.reporter.rule_set();
            alarms.advance(until, &mut |it| results.add_transition(rule_set, entity.as_str(), it));
        }
    }

    /// Migrates an entity's alarm conditions from the previous version of the rules to this one.
    pub(crate) fn migrate_alarms(&self, alarms: &mut AlarmConditions, time: Timestamp, emit: Emit) {
        self.alarm_rules.apply_edit(alarms, time, |rule| self.is_fresh[rule], emit);
    }

    /// Tells an entity's alarm conditions that the rules whose state could not be restored have
    /// empty windows from `time` on, so that they raise no alarm for lack of events while the
    /// windows refill.
    pub(crate) fn note_lost_rules(&self, alarms: &mut AlarmConditions, time: Timestamp) {
        self.alarm_rules.note_empty_windows(alarms, self.engine.lost_rules().iter().copied(), time);
    }

    /// Finishes an edit: resumes suspended rules with fresh state, ends the throttle's pauses and
    /// migrates the alarm conditions. `now` is `None` if the clock has not started.
    pub(crate) fn take_over(&mut self, now: Option<Timestamp>, results: &mut Results) {
        for (rule, is_fresh) in self.is_fresh.iter_mut().enumerate() {
            *is_fresh |= self.engine.usage(rule).suspension.is_some();
        }
        self.engine.resume();
        self.throttle.end_pauses();
        let Some(time) = now else { return };
        let rule_set = self.reporter.rule_set();
        let emit = &mut |entity: &str, it| results.add_transition(rule_set, entity, it);
        let is_fresh = |rule: usize| self.is_fresh[rule];
        self.alarm_rules.apply_edit_to_fleet(&mut self.alarms, time, is_fresh, emit);
        // A new engine's clock starts at its first record, so run a record with no event.
        self.run(Record { time, event: None }, None, RunTrigger::Timers { since: now }, results);
    }

    /// Ends all alarm conditions, for a group that an edit has removed.
    pub(crate) fn retire(&mut self, now: Option<Timestamp>, results: &mut Results) {
        let (rule_set, time) = (self.reporter.rule_set(), now.unwrap_or_default());
        let emit = &mut |entity: &str, it| results.add_transition(rule_set, entity, it);
        self.alarms.edit_all(emit, |it, emit| it.end_all(Reason::RuleRemoved, time, emit));
    }

    /// Runs a backlog through a fresh engine. That engine does not match on the absence of events,
    /// since a backlog is incomplete, and sends the predictor nothing.
    pub(crate) fn run_backlog<'a>(
        &mut self,
        records: impl Iterator<Item = (Record<'a>, RunTrigger<'a>)>,
        results: &mut Results,
    ) {
        let mut options = Options::default();
        options.evidence = true;
        let mut engine = Engine::new(&self.program, &options);
        engine.expect_gaps();
        engine.set_room(self.room_bytes);
        engine.index_entities(&self.program, |rule| self.entity_parts[rule]);
        for (record, trigger) in records {
            let sink = &mut |output: Output| {
                self.reporter.report(output, &self.program, trigger, false, results);
            };
            self.budget.run(&mut engine, sink, |engine, sink| engine.handle(record, sink));
        }
    }
}
