//! The rule sets of one partition, and their clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use portent_engine::layout;
use portent_epl::Program;
use portent_event::{Batch, Period, Reading, Timestamp, Value};
use portent_formats::Binder;
use portent_proto::control::v1::{Applied, Change, RuleSet, change};
use portent_proto::progress::v1::ProgressLog;
use portent_proto::state::v1::{self as state, RuleSetState};
use portent_runtime::Outbox;
use portent_runtime::streams::{APPLIED, LOCAL_MATCHER, PROGRESS, predictor_of};

use crate::Place;
use crate::compiled::Compiled;
use crate::group::{Group, Moment};
use crate::limits::Limits;
use crate::reporter::Cause;
use crate::results::Results;

pub(crate) struct Deployment {
    place: Place,
    pub(crate) sets: BTreeMap<String, Set>,
    /// The last change that has taken effect.
    pub(crate) change: u64,
    now: Option<Timestamp>,
    limits: Limits,
}

pub(crate) struct Set {
    pub(crate) binder: Binder,
    pub(crate) groups: Vec<Group>,
    /// The readings that are about to be run, one record for each. One that is no event of the set
    /// is a tick.
    pub(crate) foreseen: Batch,
    compiled: Arc<Compiled>,
    /// For each rule, the set's version when its state began.
    generations: BTreeMap<String, u64>,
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
        engines: &BTreeMap<String, bytes::Bytes>,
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
            let saved = engines.get(&plan.name).map(|saved| &**saved);
            groups.push(Group::new(program.clone(), plan, source, &generations, place, saved)?);
        }
        let (binder, foreseen) = (Binder::new(whole.schemas()), Batch::default());
        Ok(Self { binder, groups, foreseen, compiled, generations })
    }

    /// Binds some readings, and has the engines look ahead at them and at their entities' lanes.
    pub(crate) fn foresee<'r>(
        &mut self,
        readings: impl Iterator<Item = (&'r Reading, &'r [Value])>,
        lanes: &[usize],
    ) {
        self.foreseen.clear();
        // A reading that does not fit is rejected when it has its turn, as it may be held instead.
        readings
            .for_each(|(own, values)| _ = self.binder.bind_into(own, values, &mut self.foreseen));
        self.groups.iter_mut().for_each(|group| group.foresee(&self.foreseen, lanes));
    }

    fn engines(&self) -> BTreeMap<String, bytes::Bytes> {
        let saved = |group: &Group| Some((group.name.clone(), group.checkpoint()?.into()));
        self.groups.iter().filter_map(saved).collect()
    }

    /// The next version, in which each rule that still stores the same things keeps its state.
    fn succeed(old: Option<&Self>, source: RuleSet, place: Place) -> anyhow::Result<Self> {
        let mut kept = BTreeMap::new();
        for (old, group) in old.iter().flat_map(|old| old.groups.iter().map(move |g| (old, g))) {
            for rule in group.program.plan() {
                let found = (layout(&group.program, rule), old.generations[&rule.name]);
                kept.insert((&*group.name, &*rule.name), found);
            }
        }
        let version = source.version;
        let engines = old.map(Self::engines).unwrap_or_default();
        Self::new(source, place, &engines, |group, program, rule| {
            let rule = &program.plan()[rule];
            let same =
                kept.get(&(group, &*rule.name)).filter(|(old, _)| *old == layout(program, rule));
            same.map_or(version, |(_, generation)| *generation)
        })
    }
}

impl Deployment {
    pub(crate) fn restore(place: Place, saved: state::Deployment) -> anyhow::Result<Self> {
        let mut sets = BTreeMap::new();
        for RuleSetState { rule_set, engines, generations } in saved.sets {
            let source = rule_set.unwrap_or_default();
            let (name, version) = (source.name.clone(), source.version);
            let generation = |_: &str, program: &Program, rule| {
                generations.get(program.rule_name(rule)).copied().unwrap_or(version)
            };
            sets.insert(name, Set::new(source, place, &engines, generation)?);
        }
        Ok(Self {
            place,
            limits: limits_of(place, &sets),
            sets,
            change: saved.change,
            now: saved.now_ms.map(Timestamp::from_millis),
        })
    }

    pub(crate) fn save(&self) -> state::Deployment {
        let save = |set: &Set| RuleSetState {
            rule_set: Some(set.compiled.source.clone()),
            engines: set.engines(),
            generations: set.generations.clone(),
        };
        let sets = self.sets.values().map(save).collect();
        state::Deployment { sets, change: self.change, now_ms: self.now.map(Timestamp::millis) }
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = &Group> {
        self.sets.values().flat_map(|set| &set.groups)
    }

    pub(crate) fn now(&self) -> Option<Timestamp> {
        self.now
    }

    fn groups_mut(&mut self) -> impl Iterator<Item = &mut Group> {
        self.sets.values_mut().flat_map(|set| &mut set.groups)
    }

    /// Moves the clock on to a time, if that is later, and returns the clock's time.
    #[inline]
    pub(crate) fn advance(&mut self, time: Timestamp, results: &mut Results) -> Moment {
        let since = self.now;
        let now = Moment { time: self.note_time(time, results), lane: None };
        if since != self.now {
            let cause = Cause::Timers { since };
            self.groups_mut().for_each(|group| group.run(now, None, cause, results));
        }
        now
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

    pub(crate) fn fire_timers(&mut self, until: Moment, results: &mut Results) {
        let cause = Cause::Timers { since: None };
        self.groups_mut().for_each(|group| group.run(until, None, cause, results));
    }

    pub(crate) fn cross_outage(&mut self, length: Period, to: Moment, results: &mut Results) {
        self.groups_mut().for_each(|group| group.cross_outage(length, to, results));
    }

    pub(crate) fn next_due_in(&self, lane: usize) -> Option<Timestamp> {
        self.groups().filter_map(|group| group.next_due_in(lane)).min()
    }

    pub(crate) fn forget_lane(&mut self, lane: usize) {
        self.groups_mut().for_each(|group| group.forget_lane(lane));
    }

    /// Runs one entity's sorted events apart from all others, and then time on to `until`.
    pub(crate) fn run_backlog(
        &mut self,
        events: &[(&Reading, &[Value])],
        until: Timestamp,
        results: &mut Results,
    ) {
        let mut bound = Vec::new();
        for (name, set) in &mut self.sets {
            let (mut batch, mut causes) = (Batch::default(), Vec::new());
            for (reading, values) in events {
                match set.binder.bind(reading, values, &mut bound) {
                    Ok(None) => {}
                    Ok(Some(ty)) => {
                        batch.push_event(reading.time, ty, bound.drain(..));
                        causes.push(Cause::Event(reading));
                    }
                    Err(mismatch) => results.reject(name, mismatch, reading, values),
                }
            }
            if batch.is_empty() {
                continue;
            }
            batch.push_tick(until);
            causes.push(Cause::Timers { since: None });
            for group in &set.groups {
                group.run_apart(batch.iter().zip(causes.iter().copied()), results);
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
        if let Some(change::Kind::RuleSet(source)) = change.kind {
            let (name, old) = (source.name.clone(), self.sets.remove(&source.name));
            let announced = source.clone();
            let mut new = (!source.source.is_empty())
                .then(|| Set::succeed(old.as_ref(), source, self.place))
                .transpose()?;
            if (self.place.stage, self.place.partition) == (LOCAL_MATCHER, 0)
                && old.iter().chain(&new).any(|set| set.compiled.whole.cascade().is_some())
            {
                let subject =
                    PROGRESS.subject(predictor_of(&name, "", self.place.partitions), "rules");
                outbox.send(
                    subject,
                    &ProgressLog { rule_sets: vec![announced], ..ProgressLog::default() },
                );
            }
            let successors = || new.iter().flat_map(|set| &set.groups).flat_map(Group::anticipated);
            for rule in old.iter().flat_map(|set| &set.groups).flat_map(Group::anticipated) {
                if !successors()
                    .any(|next| (&next.name, next.generation) == (&rule.name, rule.generation))
                {
                    results.progress_of(rule).retired = true;
                }
            }
            let [before, after] = [&old, &new].map(|set| set.as_ref().map(|set| &*set.groups));
            results.replace_rules(
                &name,
                clock_ms,
                before.unwrap_or_default(),
                after.unwrap_or_default(),
            );
            new.iter_mut().flat_map(|set| &mut set.groups).for_each(Group::resume);
            // A new engine starts at its first record.
            for (group, now) in
                new.iter_mut().flat_map(|set| &mut set.groups).zip(self.now.iter().cycle())
            {
                let cause = Cause::Timers { since: Some(*now) };
                group.run(Moment { time: *now, lane: None }, None, cause, results);
            }
            self.sets.extend(new.map(|set| (name, set)));
        }
        self.change = change.number;
        self.report(outbox);
        Ok(())
    }

    /// Tells the console which change is in effect, and which rules have reached a limit.
    pub(crate) fn report(&mut self, outbox: &mut Outbox) {
        self.limits = limits_of(self.place, &self.sets);
        let subject = format!("{}.{}.{}", APPLIED.name, self.place.stage, self.place.partition);
        let limits = vec![self.limits.report.clone()];
        outbox.send(subject, &Applied { change: self.change, limits, timeliness: Vec::new() });
    }
}
