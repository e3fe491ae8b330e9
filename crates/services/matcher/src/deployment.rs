//! The rule sets that are deployed in one partition of one stage, and how changes replace them.

use std::collections::BTreeMap;
use std::sync::Arc;

use portent_engine::Carryover;
use portent_event::{Batch, Reading, Record, Timestamp, Value};
use portent_formats::{Attributes, BadValue, Binder};
use portent_plan::{Program, Site};
use portent_proto::control::v1::{
    Applied, Census, Change, LimitReport, RuleSet, Shortage, Timeliness, change,
};
use portent_proto::event::v1::Stamp;
use portent_proto::r#match::v1::Roster;
use portent_proto::progress::v1::ProgressLog;
use portent_proto::state::v1::{self as state, RuleSetState};
use portent_runtime::streams::{APPLIED, LOCAL_MATCHER, PROGRESS, predictor_partition_of};
use portent_runtime::{Outbox, StageInput};

use crate::compiled::{CompiledSet, GroupSpec};
use crate::entity_clock::AlarmConditions;
use crate::group::DeployedGroup;
use crate::limits::{LimitStatus, note_shortage};
use crate::partition_id::PartitionId;
use crate::reporter::{Reporter, RunTrigger};
use crate::results::Results;
use crate::rule_result::{ForecastRule, ForecastRuleId};
use crate::runner::Runner;

/// How many more bytes of output a rule is allowed for each millisecond that passes.
const OUTPUT_BYTES_PER_MILLISECOND: usize = 8 << 10;
/// How many more bytes of output a rule is allowed for each byte of input.
const OUTPUT_BYTES_PER_INPUT_BYTE: usize = 4;

/// All rule sets of one partition, with their engines and the partition's clock.
#[derive(Default)]
pub(crate) struct Deployment {
    pub(crate) partition_id: PartitionId,
    pub(crate) sets: BTreeMap<String, DeployedSet>,
    /// The number of the last change that has taken effect.
    pub(crate) change_number: u64,
    /// The time on the partition's clock. `None` until it is first advanced.
    now: Option<Timestamp>,
    /// When NATS stored the last input message.
    stored_ms: i64,
    /// The latest size limit of the stream `blobs`, from which `room_bytes` is computed.
    pub(crate) blobs_bytes: u64,
    /// How much state the partition's rules may hold together. `None` until `blobs_bytes` is known.
    room_bytes: Option<usize>,
    /// Which rules have been suspended or have had state evicted, as last reported.
    limits: LimitStatus,
    /// The latest cases in which a rule dropped state to stay within a limit, for the console.
    shortages: Vec<Shortage>,
    /// The census for the console. Only the local stage has one.
    pub(crate) census: Option<Census>,
    /// The lateness report. Only the local stage on the live clock has one.
    pub(crate) timeliness: Option<Timeliness>,
    /// The attributes of this partition's entities. Empty in the shared stage.
    attributes: Arc<Attributes>,
    /// A reusable buffer for one reading's values, converted to an event type of a rule set.
    pub(crate) bound: Vec<Value>,
}

/// One version of a rule set in one partition.
pub(crate) struct DeployedSet {
    /// Converts readings to this set's event types.
    pub(crate) binder: Binder,
    pub(crate) groups: Vec<DeployedGroup>,
    /// The chunk of readings that is about to run, converted to this set's event types. A reading
    /// of any other type becomes a record that only advances time.
    pub(crate) chunk: Batch,
    /// The values in `chunk` that could not be converted to their field's type, each with its
    /// reading's position. They are in reverse order, to be popped from the end.
    pub(crate) bad_values: Vec<(usize, BadValue)>,
    pub(crate) compiled: Arc<CompiledSet>,
    /// By rule name, the rule's generation: the version of the set in which its state was last
    /// created or reset.
    generations: BTreeMap<String, u64>,
    /// Whether the set came from a file. The console needs this to restore the set.
    from_file: bool,
}

/// Which of the sets' rules have been suspended, or have had state evicted.
fn limits_of(partition_id: PartitionId, sets: &BTreeMap<String, DeployedSet>) -> LimitStatus {
    let rules = sets.iter().flat_map(|(name, set)| {
        set.groups
            .iter()
            .flat_map(DeployedGroup::budget_usage)
            .map(|(rule, usage)| (&**name, rule, usage))
    });
    LimitStatus::of(partition_id.partition, rules)
}

impl DeployedSet {
    /// Sets up a version of a rule set. For an edit, `previous` is the version being replaced and
    /// `saved` is its state; a rule keeps that state if it stays in its group and [`Carryover`]
    /// allows it. Without `previous`, `saved` is this version's own state.
    fn new(
        source: RuleSet,
        partition_id: PartitionId,
        saved: &RuleSetState,
        previous: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let compiled = CompiledSet::get_or_compile(source)?;
        let CompiledSet { definition: source, program: whole, .. } = &*compiled;
        let (mut groups, mut generations) = (Vec::new(), BTreeMap::new());
        for (plan, program) in &compiled.groups {
            let before =
                previous.iter().flat_map(|set| &set.groups).find(|it| it.name == plan.name);
            let carryover = before.map(|group| Carryover::between(&group.program, program));
            for rule in program.rules() {
                let is_kept =
                    previous.is_none() || carryover.as_ref().is_some_and(|it| it.keeps(&rule.name));
                let generation = saved.generations.get(&rule.name).filter(|_| is_kept);
                generations.insert(rule.name.clone(), *generation.unwrap_or(&source.version));
            }
            let spec = GroupSpec { set: source, plan, program, generations: &generations };
            groups.push(DeployedGroup::new(&spec, partition_id, saved, carryover.as_ref())?);
        }
        let binder = Binder::new(whole.schemas());
        let (chunk, bad_values) = Default::default();
        let from_file = saved.from_file;
        Ok(Self { binder, groups, chunk, bad_values, compiled, generations, from_file })
    }

    /// Converts the next chunk of readings to this set's event types, into `self.chunk`. Then has
    /// the engines filter the chunk, and prefetch the state of the entity clocks in `clock_ids`.
    pub(crate) fn prepare_chunk<'r>(
        &mut self,
        readings: impl Iterator<Item = (&'r Reading, &'r [Value])>,
        clock_ids: &[usize],
    ) {
        self.chunk.clear();
        self.bad_values.clear();
        for (position, (reading, values)) in readings.enumerate() {
            // A reading that does not fit the schema is rejected later, in `LocalStage::route`.
            _ = self.binder.bind_into(reading, values, &mut self.chunk);
            if let bad @ [_, ..] = self.binder.bad_values() {
                self.bad_values.extend(bad.iter().map(|bad| (position, bad.clone())));
            }
        }
        self.bad_values.reverse();
        for runner in self.groups.iter_mut().filter_map(DeployedGroup::runner_mut) {
            runner.engine.prepare_batch(&self.chunk, clock_ids.iter().copied());
        }
    }

    /// All of the set's rules, wherever they run.
    pub(crate) fn program(&self) -> &Program {
        &self.compiled.program
    }

    /// Whether any of the set's rule groups has this placement: in each entity's partition,
    /// partitioned by a key, or in a single partition.
    pub(crate) fn has_site(&self, site: &Site) -> bool {
        self.compiled.groups.iter().any(|(group, _)| group.site == *site)
    }

    pub(crate) fn version(&self) -> u64 {
        self.compiled.definition.version
    }

    /// The first of the set's runners in this partition. The local stage has at most one, which
    /// runs the set's local rules.
    #[inline]
    pub(crate) fn runner(&mut self) -> Option<&mut Runner> {
        self.groups.iter_mut().find_map(DeployedGroup::runner_mut)
    }

    /// The set's checkpoint, without its rules' running state.
    pub(crate) fn without_state(&self) -> RuleSetState {
        let rule_set = Some(self.compiled.definition.clone());
        let generations = self.generations.clone();
        RuleSetState { rule_set, generations, from_file: self.from_file, ..RuleSetState::default() }
    }

    fn save(&self) -> RuleSetState {
        let mut saved = self.without_state();
        self.groups.iter().for_each(|group| group.save_into(&mut saved));
        saved
    }
}

impl Deployment {
    pub(crate) fn restore(
        partition_id: PartitionId,
        saved: state::Deployment,
    ) -> anyhow::Result<Self> {
        let mut sets = BTreeMap::new();
        for mut set in saved.sets {
            let source = set.rule_set.take().unwrap_or_default();
            let name = source.name.clone();
            sets.insert(name, DeployedSet::new(source, partition_id, &set, None)?);
        }
        let mut deployment = Self {
            partition_id,
            stored_ms: saved.stored_ms,
            blobs_bytes: saved.blobs_bytes,
            shortages: saved.shortages,
            limits: limits_of(partition_id, &sets),
            sets,
            change_number: saved.change,
            now: saved.now_ms.map(Timestamp::from_millis),
            timeliness: saved.timeliness,
            ..Self::default()
        };
        deployment.set_room();
        Ok(deployment)
    }

    /// Whether any rule lost its state on restore, because this release could not load it from the
    /// checkpoint.
    pub(crate) fn has_lost_rules(&self) -> bool {
        self.groups()
            .filter_map(DeployedGroup::runner)
            .any(|runner| !runner.engine.lost_rules().is_empty())
    }

    /// Creates the `Results` for an input message. If any rule lost its state in the last restore,
    /// the results start with a report of that.
    pub(crate) fn begin_message(&mut self, input: &StageInput) -> Results {
        let mut results = Results::new(self.partition_id, input);
        for runner in self.runners_mut().filter(|it| !it.engine.lost_rules().is_empty()) {
            runner.between_messages(&mut results, |engine, _, sink| engine.report_lost_rules(sink));
        }
        results
    }

    pub(crate) fn attributes(&self) -> &Arc<Attributes> {
        &self.attributes
    }

    pub(crate) fn set_attributes(&mut self, attributes: Arc<Attributes>) {
        self.sets.values_mut().for_each(|set| set.binder.set_attributes(attributes.clone()));
        self.attributes = attributes;
    }

    /// Recomputes the partition's room, and tells each runner.
    fn set_room(&mut self) {
        let room_bytes = self.room_bytes();
        self.room_bytes = room_bytes;
        self.runners_mut().for_each(|runner| runner.set_room(room_bytes));
    }

    /// Enforces the limits that are checked after each input message (each rule's output rate, and
    /// the room), and collects the message's shortages for the console.
    pub(crate) fn end_message(&mut self, input: &StageInput, results: &mut Results) {
        let passed_ms = input.stored_ms - std::mem::replace(&mut self.stored_ms, input.stored_ms);
        let earned_bytes = (passed_ms.max(0) as usize)
            .saturating_mul(OUTPUT_BYTES_PER_MILLISECOND)
            .saturating_add(input.payload.len() * OUTPUT_BYTES_PER_INPUT_BYTE);
        for runner in self.runners_mut() {
            runner.between_messages(results, |engine, budget, sink| {
                budget.end_message(earned_bytes, engine, sink);
            });
        }
        if let Some(room_bytes) = self.room_bytes {
            self.make_room(room_bytes, results);
        }
        for shortage in std::mem::take(&mut results.shortages) {
            let shortage = Shortage { arrival_ms: input.stored_ms, ..shortage };
            results.needs_report |= note_shortage(&mut self.shortages, shortage);
        }
    }

    pub(crate) fn save(&self) -> state::Deployment {
        state::Deployment {
            sets: self.sets.values().map(DeployedSet::save).collect(),
            change: self.change_number,
            now_ms: self.now.map(Timestamp::millis),
            timeliness: self.timeliness.clone(),
            blobs_bytes: self.blobs_bytes,
            shortages: self.shortages.clone(),
            stored_ms: self.stored_ms,
        }
    }

    /// The index of the named set, among the sets in order of name.
    pub(crate) fn position_of(&self, set: &str) -> Option<usize> {
        self.sets.keys().position(|name| name == set)
    }

    /// The names of a group's rules. `None` if there is no such set or group.
    pub(crate) fn rules_of(&self, set: &str, group: &str) -> Option<Vec<String>> {
        let group = self.sets.get(set)?.groups.iter().find(|known| known.name == group)?;
        Some(group.program.rules().iter().map(|rule| rule.name.clone()).collect())
    }

    pub(crate) fn is_suspended(&self, set: &str, rule: &str) -> bool {
        let groups = self.sets.get(set).into_iter().flat_map(|set| &set.groups);
        let mut rules = groups.flat_map(DeployedGroup::budget_usage);
        rules.any(|(name, usage)| name == rule && usage.suspension.is_some())
    }

    /// The forecast rule with this id, if it runs in this partition.
    pub(crate) fn forecast_rule(&self, id: ForecastRuleId) -> Option<&Arc<ForecastRule>> {
        self.groups().flat_map(DeployedGroup::forecast_rules).find(|rule| rule.id == id)
    }

    #[inline]
    pub(crate) fn groups(&self) -> impl Iterator<Item = &DeployedGroup> {
        self.sets.values().flat_map(|set| &set.groups)
    }

    pub(crate) fn now(&self) -> Option<Timestamp> {
        self.now
    }

    pub(crate) fn runners_mut(&mut self) -> impl Iterator<Item = &mut Runner> {
        self.sets.values_mut().flat_map(|set| &mut set.groups).filter_map(DeployedGroup::runner_mut)
    }

    /// The alarm conditions that follow the partition's clock instead of an entity's own, each as
    /// `(rule set, entity, conditions)`.
    pub(crate) fn conditions(&self) -> impl Iterator<Item = (&str, &str, &AlarmConditions)> {
        self.sets.iter().flat_map(|(name, set)| {
            let runners = set.groups.iter().filter_map(DeployedGroup::runner);
            let entities = runners.flat_map(|runner| runner.alarms.entities());
            entities.map(|(entity, conditions)| (name.as_str(), entity.as_str(), conditions))
        })
    }

    /// Advances the partition's clock to `time` if that is later, and fires the timers that are
    /// due. Returns the clock's time.
    #[inline]
    pub(crate) fn advance(&mut self, time: Timestamp, results: &mut Results) -> Timestamp {
        let since = self.now;
        let time = self.advance_clock_only(time, results);
        if since != self.now {
            let (tick, trigger) = (Record { time, event: None }, RunTrigger::Timers { since });
            self.runners_mut().for_each(|runner| runner.run(tick, None, trigger, results));
        }
        time
    }

    /// Like [`Self::advance`], but fires no timers. For callers that fire them in another way.
    #[inline]
    pub(crate) fn advance_clock_only(
        &mut self,
        time: Timestamp,
        results: &mut Results,
    ) -> Timestamp {
        if let Some(now) = self.now.filter(|now| time <= *now) {
            return now;
        }
        if self.now.replace(time).is_none_or(|now| now.millis() / 1_000 != time.millis() / 1_000) {
            results.clock_ms = Some(time.millis());
        }
        time
    }

    /// Runs one entity's sorted backlog (events too old for a correction) through temporary
    /// engines, and then advances those to `until`. The entity's own state is unchanged.
    pub(crate) fn run_backlog(
        &mut self,
        events: &[(Reading, &[Value])],
        until: Timestamp,
        results: &mut Results,
    ) {
        for set in self.sets.values_mut() {
            let (mut batch, mut triggers) = (Batch::default(), Vec::new());
            for (reading, values) in events {
                if let Ok(Some(ty)) = set.binder.bind(reading, values, &mut self.bound) {
                    batch.push_event(reading.time, ty, self.bound.drain(..));
                    triggers.push(RunTrigger::Event(reading));
                }
            }
            if batch.is_empty() {
                continue;
            }
            batch.push_tick(until);
            triggers.push(RunTrigger::Timers { since: None });
            if let Some(runner) = set.runner() {
                runner.run_backlog(batch.iter().zip(triggers), results);
            }
        }
    }

    /// Applies a change, which may add, replace or remove a rule set. `clock_ms` is the current
    /// time on the clock by which the alarm sink measures alarms' delays.
    pub(crate) fn apply(
        &mut self,
        change: Change,
        clock_ms: Option<i64>,
        results: &mut Results,
        outbox: &mut Outbox,
    ) -> anyhow::Result<()> {
        if change.blobs_bytes > 0 {
            self.blobs_bytes = change.blobs_bytes;
        }
        if let Some(change::Kind::RuleSet(source)) = change.kind {
            let name = source.name.clone();
            self.shortages.retain(|shortage| shortage.rule_set != name);
            let old = self.sets.remove(&name);
            let mut new = None;
            if !source.source.is_empty() {
                let mut saved = old.as_ref().map(DeployedSet::save).unwrap_or_default();
                saved.output_debts.clear();
                saved.from_file = change.from_file;
                let set =
                    DeployedSet::new(source.clone(), self.partition_id, &saved, old.as_ref())?;
                new.insert(set).binder.set_attributes(self.attributes.clone());
            }
            if old.iter().chain(&new).any(|set| set.program().cascade().is_some()) {
                self.send_to_predictor(source, outbox);
            }
            let before = old.map_or(Vec::new(), |set| set.groups);
            let after = new.as_mut().map_or(&mut [][..], |set| &mut set.groups);
            for rule in before.iter().flat_map(DeployedGroup::forecast_rules) {
                if !after
                    .iter()
                    .flat_map(DeployedGroup::forecast_rules)
                    .any(|next| next.id == rule.id)
                {
                    results.progress_of(rule).retired = true;
                }
            }
            if before.iter().flat_map(DeployedGroup::alarm_rules).next().is_some() {
                let rules =
                    after.iter().flat_map(DeployedGroup::alarm_rules).map(str::to_owned).collect();
                results.log_roster(Roster { rule_set: name.clone(), rules }, clock_ms);
            }
            let is_removed = |old: &DeployedGroup| after.iter().all(|it| it.name != old.name);
            for mut group in before.into_iter().filter(is_removed) {
                group.runner_mut().into_iter().for_each(|it| it.retire(self.now, results));
            }
            let runners = after.iter_mut().filter_map(DeployedGroup::runner_mut);
            runners.for_each(|runner| runner.take_over(self.now, results));
            self.sets.extend(new.map(|set| (name, set)));
        }
        self.change_number = self.change_number.max(change.number);
        self.set_room();
        results.needs_report = true;
        Ok(())
    }

    /// Sends a version of a rule set to the predictor, which runs those of its rules that read
    /// predictions. Only partition 0 of the local stage sends it, so that it is sent once.
    fn send_to_predictor(&self, set: RuleSet, outbox: &mut Outbox) {
        if let PartitionId { stage: LOCAL_MATCHER, partition: 0, partitions } = self.partition_id {
            let subject =
                PROGRESS.subject(predictor_partition_of(&set.name, "", partitions), "rules");
            let (rule_sets, blobs_bytes) = (vec![set], self.blobs_bytes);
            outbox.send(subject, &ProgressLog { rule_sets, blobs_bytes, ..Default::default() });
        }
    }

    /// Sends a message's results and any due status report. `watermark` is `None` on the live
    /// clock.
    pub(crate) fn send_results(
        &mut self,
        mut results: Results,
        watermark: Option<Stamp>,
        outbox: &mut Outbox,
    ) {
        let reporters = self.groups().filter_map(DeployedGroup::reporter);
        let interval_ms = reporters.filter_map(Reporter::tick_interval_ms).min();
        results.send_match_log(watermark, interval_ms, outbox);
        if results.needs_report {
            self.report(outbox);
        }
        results.finish(watermark, self.groups().flat_map(DeployedGroup::forecast_rules), outbox);
    }

    /// Sends the console the change in effect, and the reports on limits, lateness and the census.
    pub(crate) fn report(&mut self, outbox: &mut Outbox) {
        self.limits = limits_of(self.partition_id, &self.sets);
        let PartitionId { stage, partition, .. } = self.partition_id;
        let subject = format!("{}.{stage}.{partition}", APPLIED.name);
        let shortages = self.shortages.clone();
        let limits = vec![LimitReport { shortages, ..self.limits.report.clone() }];
        let censuses = Vec::from_iter(self.census.clone());
        let timeliness = Vec::from_iter(self.timeliness.clone());
        outbox.send(subject, &Applied { change: self.change_number, limits, timeliness, censuses });
    }
}
