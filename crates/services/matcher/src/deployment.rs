//! The rule sets of one partition, and their clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use portent_alarm::Conditions;
use portent_engine::layout;
use portent_event::{Batch, Reading, Record, Timestamp, Value};
use portent_formats::{Attributes, BadValue, Binder};
use portent_plan::{Program, Site};
use portent_proto::AlarmDetail;
use portent_proto::control::v1::{
    Applied, Census, Change, LimitReport, RuleSet, Shortage, Timeliness, change,
};
use portent_proto::progress::v1::ProgressLog;
use portent_proto::state::v1::{self as state, RuleSetState};
use portent_runtime::streams::{APPLIED, LOCAL_MATCHER, PROGRESS, predictor_of};
use portent_runtime::{Input, Outbox};

use crate::Place;
use crate::compiled::Compiled;
use crate::finding::{Forecast, ForecastId};
use crate::group::Group;
use crate::limits::{Limits, note_shortage};
use crate::past::Past;
use crate::reporter::Cause;
use crate::results::Results;
use crate::runner::Runner;

/// A rule may go on giving this much for each millisecond, and for each byte of input.
const OUTPUT_BYTES_A_MILLISECOND: usize = 8 << 10;
const OUTPUT_BYTES_A_BYTE: usize = 4;

pub(crate) struct Deployment {
    place: Place,
    pub(crate) sets: BTreeMap<String, Set>,
    /// The last change that has taken effect.
    pub(crate) change: u64,
    now: Option<Timestamp>,
    /// When the last message was stored.
    stored_ms: i64,
    /// As the changes have told it, and the room that this gives the rules here.
    pub(crate) blobs_bytes: u64,
    room_bytes: Option<usize>,
    limits: Limits,
    shortages: Vec<Shortage>,
    /// From the first stage.
    pub(crate) census: Option<Census>,
    /// As last reported, from the first stage on the live clock.
    pub(crate) timeliness: Option<Timeliness>,
    /// Those of this partition's entities, in the first stage.
    attributes: Arc<Attributes>,
    /// The values of the event in hand.
    pub(crate) bound: Vec<Value>,
}

pub(crate) struct Set {
    pub(crate) binder: Binder,
    pub(crate) groups: Vec<Group>,
    /// The readings that are about to be run, one record for each. One that is no event of the set
    /// is a tick.
    pub(crate) foreseen: Batch,
    /// The bad values among those, each with its position, last first.
    pub(crate) bad_values: Vec<(usize, BadValue)>,
    compiled: Arc<Compiled>,
    /// For each rule, the set's version when its state began.
    generations: BTreeMap<String, u64>,
    /// For the console, should it have to restore the set.
    from_file: bool,
}

fn limits_of(place: Place, sets: &BTreeMap<String, Set>) -> Limits {
    let rules = sets.iter().flat_map(|(name, set)| {
        set.groups.iter().flat_map(Group::usage).map(|(rule, usage)| (&**name, rule, usage))
    });
    Limits::of(place.partition, rules)
}

impl Set {
    /// `generation` is asked of each rule, with the name of its group.
    fn new(
        source: RuleSet,
        place: Place,
        saved: &RuleSetState,
        generation: impl Fn(&str, &Program, usize) -> u64,
    ) -> anyhow::Result<Self> {
        let compiled = Compiled::of(source)?;
        let Compiled { source, whole, .. } = &*compiled;
        let (mut groups, mut generations) = (Vec::new(), BTreeMap::new());
        for (plan, program) in &compiled.groups {
            for (rule, _) in &plan.rules {
                let name = whole.rule_name(*rule).to_owned();
                generations.insert(name, generation(&plan.name, whole, *rule));
            }
            groups.push(Group::new(program.clone(), plan, source, &generations, place, saved)?);
        }
        let (binder, foreseen) = (Binder::new(whole.schemas()), Batch::default());
        Ok(Self {
            binder,
            groups,
            foreseen,
            bad_values: Vec::new(),
            compiled,
            generations,
            from_file: saved.from_file,
        })
    }

    /// Binds some readings, and has the engines look ahead at them and at their entities' lanes.
    pub(crate) fn foresee<'r>(
        &mut self,
        readings: impl Iterator<Item = (&'r Reading, &'r [Value])>,
        lanes: &[usize],
    ) {
        self.foreseen.clear();
        self.bad_values.clear();
        for (position, (reading, values)) in readings.enumerate() {
            // One that does not fit is rejected when it has its turn, as it may be held instead.
            _ = self.binder.bind_into(reading, values, &mut self.foreseen);
            if let bad @ [_, ..] = self.binder.bad_values() {
                self.bad_values.extend(bad.iter().map(|bad| (position, bad.clone())));
            }
        }
        self.bad_values.reverse();
        for runner in self.groups.iter_mut().filter_map(Group::runner_mut) {
            runner.engine.foresee(&self.foreseen, lanes.iter().copied());
        }
    }

    /// All of its rules, wherever they run.
    pub(crate) fn program(&self) -> &Program {
        &self.compiled.whole
    }

    pub(crate) fn has_site(&self, site: &Site) -> bool {
        self.compiled.groups.iter().any(|(group, _)| group.site == *site)
    }

    pub(crate) fn version(&self) -> u64 {
        self.compiled.source.version
    }

    /// In the first stage, that of its local rules.
    #[inline]
    pub(crate) fn runner(&mut self) -> Option<&mut Runner> {
        self.groups.iter_mut().find_map(Group::runner_mut)
    }

    fn without_state(&self) -> RuleSetState {
        let (rule_set, generations) =
            (Some(self.compiled.source.clone()), self.generations.clone());
        RuleSetState { rule_set, generations, from_file: self.from_file, ..RuleSetState::default() }
    }

    fn save(&self) -> RuleSetState {
        let mut saved = self.without_state();
        self.groups.iter().for_each(|group| group.save_into(&mut saved));
        saved
    }

    /// The next version, in which each rule that still stores the same things keeps its state.
    fn succeed(old: Option<&Self>, source: RuleSet, place: Place) -> anyhow::Result<Self> {
        let mut kept = BTreeMap::new();
        for (old, group) in old.iter().flat_map(|old| old.groups.iter().map(move |g| (old, g))) {
            for rule in group.program.rules() {
                let found = (layout(&group.program, rule), old.generations[&rule.name]);
                kept.insert((&*group.name, &*rule.name), found);
            }
        }
        let version = source.version;
        Self::new(
            source,
            place,
            &RuleSetState {
                output_debts: BTreeMap::new(),
                ..old.map(Self::save).unwrap_or_default()
            },
            |group, program, rule| {
                let rule = &program.rules()[rule];
                let same = kept
                    .get(&(group, &*rule.name))
                    .filter(|(old, _)| *old == layout(program, rule));
                same.map_or(version, |(_, generation)| *generation)
            },
        )
    }
}

impl Deployment {
    pub(crate) fn restore(place: Place, saved: state::Deployment) -> anyhow::Result<Self> {
        let mut sets = BTreeMap::new();
        for mut set in saved.sets {
            let source = set.rule_set.take().unwrap_or_default();
            let (name, version) = (source.name.clone(), source.version);
            let generation = |_: &str, program: &Program, rule| {
                set.generations.get(program.rule_name(rule)).copied().unwrap_or(version)
            };
            sets.insert(name, Set::new(source, place, &set, generation)?);
        }
        let mut deployment = Self {
            place,
            stored_ms: saved.stored_ms,
            blobs_bytes: saved.blobs_bytes,
            room_bytes: None,
            shortages: saved.shortages,
            census: None,
            limits: limits_of(place, &sets),
            sets,
            change: saved.change,
            now: saved.now_ms.map(Timestamp::from_millis),
            timeliness: saved.timeliness,
            attributes: Arc::default(),
            bound: Vec::new(),
        };
        deployment.set_room();
        Ok(deployment)
    }

    pub(crate) fn attributes(&self) -> &Arc<Attributes> {
        &self.attributes
    }

    pub(crate) fn set_attributes(&mut self, attributes: Arc<Attributes>) {
        self.sets.values_mut().for_each(|set| set.binder.set_attributes(attributes.clone()));
        self.attributes = attributes;
    }

    fn set_room(&mut self) {
        let room_bytes = self.room_bytes();
        self.room_bytes = room_bytes;
        self.runners_mut().for_each(|runner| runner.set_room(room_bytes));
    }

    /// Holds the rules to the limits that apply between two messages.
    pub(crate) fn end_message(&mut self, input: &Input, results: &mut Results) {
        let passed_ms = input.stored_ms - std::mem::replace(&mut self.stored_ms, input.stored_ms);
        let earned_bytes = (passed_ms.max(0) as usize)
            .saturating_mul(OUTPUT_BYTES_A_MILLISECOND)
            .saturating_add(input.payload.len() * OUTPUT_BYTES_A_BYTE);
        for runner in self.runners_mut() {
            runner.between_messages(results, |engine, meter, sink| {
                meter.settle(earned_bytes, engine, sink);
            });
        }
        if let Some(room_bytes) = self.room_bytes {
            self.make_room(room_bytes, results);
        }
        for shortage in std::mem::take(&mut results.shortages) {
            let shortage = Shortage { arrival_ms: input.stored_ms, ..shortage };
            results.has_news |= note_shortage(&mut self.shortages, shortage);
        }
    }

    pub(crate) fn save(&self) -> state::Deployment {
        state::Deployment {
            sets: self.sets.values().map(Set::save).collect(),
            change: self.change,
            now_ms: self.now.map(Timestamp::millis),
            timeliness: self.timeliness.clone(),
            blobs_bytes: self.blobs_bytes,
            shortages: self.shortages.clone(),
            stored_ms: self.stored_ms,
        }
    }

    /// These rules, to be kept once an edit has replaced them.
    pub(crate) fn as_past(&self) -> Past {
        let sets = self.sets.values().map(Set::without_state).collect();
        let Self { change, blobs_bytes, .. } = *self;
        let saved = state::Deployment { sets, change, blobs_bytes, ..Default::default() };
        let compiled = self.sets.values().map(|set| set.compiled.clone());
        Past::new(self.place, saved, compiled.collect())
    }

    pub(crate) fn place(&self) -> Place {
        self.place
    }

    pub(crate) fn position_of(&self, set: &str) -> Option<usize> {
        self.sets.keys().position(|name| name == set)
    }

    pub(crate) fn rules_of(&self, set: &str, group: &str) -> Option<Vec<String>> {
        let group = self.sets.get(set)?.groups.iter().find(|known| known.name == group)?;
        Some(group.program.rules().iter().map(|rule| rule.name.clone()).collect())
    }

    pub(crate) fn is_suspended(&self, set: &str, rule: &str) -> bool {
        let groups = self.sets.get(set).into_iter().flat_map(|set| &set.groups);
        groups
            .flat_map(Group::usage)
            .any(|(name, usage)| name == rule && usage.suspension.is_some())
    }

    pub(crate) fn forecast(&self, id: ForecastId) -> Option<&Arc<Forecast>> {
        self.groups().flat_map(Group::forecasts).find(|rule| rule.id == id)
    }

    #[inline]
    pub(crate) fn groups(&self) -> impl Iterator<Item = &Group> {
        self.sets.values().flat_map(|set| &set.groups)
    }

    pub(crate) fn now(&self) -> Option<Timestamp> {
        self.now
    }

    pub(crate) fn runners_mut(&mut self) -> impl Iterator<Item = &mut Runner> {
        self.sets.values_mut().flat_map(|set| &mut set.groups).filter_map(Group::runner_mut)
    }

    /// Those that are on the one clock, each with its set and its entity.
    pub(crate) fn conditions(
        &self,
    ) -> impl Iterator<Item = (&str, &str, &Conditions<AlarmDetail>)> {
        self.sets.iter().flat_map(|(name, set)| {
            let runners = set.groups.iter().filter_map(Group::runner);
            let entities = runners.flat_map(|runner| runner.alarms.entities());
            entities.map(|(entity, conditions)| (name.as_str(), entity.as_str(), conditions))
        })
    }

    /// Moves the clock on to a time, if that is later, and returns the clock's time.
    #[inline]
    pub(crate) fn advance(&mut self, time: Timestamp, results: &mut Results) -> Timestamp {
        let since = self.now;
        let time = self.note_time(time, results);
        if since != self.now {
            let (tick, cause) = (Record { time, event: None }, Cause::Timers { since });
            self.runners_mut().for_each(|runner| runner.run(tick, None, cause, results));
        }
        time
    }

    /// As [`Self::advance`], but fires no timers, for where they are on the entities' clocks.
    #[inline]
    pub(crate) fn note_time(&mut self, time: Timestamp, results: &mut Results) -> Timestamp {
        if let Some(now) = self.now.filter(|now| time <= *now) {
            return now;
        }
        if self.now.replace(time).is_none_or(|now| now.millis() / 1_000 != time.millis() / 1_000) {
            results.clock_ms = Some(time.millis());
        }
        time
    }

    /// Runs one entity's sorted events apart from all others, and then time on to `until`.
    pub(crate) fn run_apart(
        &mut self,
        events: &[(Reading, &[Value])],
        until: Timestamp,
        results: &mut Results,
    ) {
        for set in self.sets.values_mut() {
            let (mut batch, mut causes) = (Batch::default(), Vec::new());
            for (reading, values) in events {
                if let Ok(Some(ty)) = set.binder.bind(reading, values, &mut self.bound) {
                    batch.push_event(reading.time, ty, self.bound.drain(..));
                    causes.push(Cause::Event(reading));
                }
            }
            if batch.is_empty() {
                continue;
            }
            batch.push_tick(until);
            causes.push(Cause::Timers { since: None });
            if let Some(runner) = set.runner() {
                runner.run_apart(batch.iter().zip(causes), results);
            }
        }
    }

    /// `clock_ms` is the time by the clock that the alarms' delays run on.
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
            self.shortages.retain(|shortage| shortage.rule_set != source.name);
            let (name, old) = (source.name.clone(), self.sets.remove(&source.name));
            let announced = source.clone();
            let mut new = (!source.source.is_empty())
                .then(|| Set::succeed(old.as_ref(), source, self.place))
                .transpose()?;
            new.iter_mut().for_each(|set| set.binder.set_attributes(self.attributes.clone()));
            if (self.place.stage, self.place.partition) == (LOCAL_MATCHER, 0)
                && old.iter().chain(&new).any(|set| set.compiled.whole.cascade().is_some())
            {
                let subject =
                    PROGRESS.subject(predictor_of(&name, "", self.place.partitions), "rules");
                outbox.send(
                    subject,
                    &ProgressLog {
                        rule_sets: vec![announced],
                        blobs_bytes: self.blobs_bytes,
                        ..ProgressLog::default()
                    },
                );
            }
            let successors = || new.iter().flat_map(|set| &set.groups).flat_map(Group::forecasts);
            for rule in old.iter().flat_map(|set| &set.groups).flat_map(Group::forecasts) {
                if !successors().any(|next| next.id == rule.id) {
                    results.progress_of(rule).retired = true;
                }
            }
            let before = old.as_ref().map(|set| &*set.groups);
            let after = new.as_ref().map(|set| &*set.groups);
            results.replace_rules(
                &name,
                clock_ms,
                before.unwrap_or_default(),
                after.unwrap_or_default(),
            );
            let ends = |old: &Group| after.unwrap_or_default().iter().all(|it| it.name != old.name);
            for mut group in old.into_iter().flat_map(|set| set.groups).filter(ends) {
                group.runner_mut().into_iter().for_each(|it| it.retire(self.now, results));
            }
            let groups = new.iter_mut().flat_map(|set| &mut set.groups);
            groups.filter_map(Group::runner_mut).for_each(|it| it.take_over(self.now, results));
            self.sets.extend(new.map(|set| (name, Set { from_file: change.from_file, ..set })));
        }
        self.change = self.change.max(change.number);
        self.set_room();
        results.has_news = true;
        Ok(())
    }

    /// Tells the console which change is in effect, and which rules have reached a limit.
    pub(crate) fn report(&mut self, outbox: &mut Outbox) {
        self.limits = limits_of(self.place, &self.sets);
        let subject = format!("{}.{}.{}", APPLIED.name, self.place.stage, self.place.partition);
        let shortages = self.shortages.clone();
        let limits = vec![LimitReport { shortages, ..self.limits.report.clone() }];
        let censuses = Vec::from_iter(self.census.clone());
        let timeliness = Vec::from_iter(self.timeliness.clone());
        outbox.send(subject, &Applied { change: self.change, limits, timeliness, censuses });
    }
}
