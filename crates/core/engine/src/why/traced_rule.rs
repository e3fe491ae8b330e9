//! Runs the rule that a why query is about, and inspects it between events.

use std::collections::BTreeSet;

use portent_event::{Event, Period, Record, Timestamp, Value};
use portent_plan::{self as plan, ExpiryPolicy, MatchSpec, Program, WindowBuffer};

use super::entity::TargetEntity;
use super::explanation::{Explanation, Finding, FindingKind, FindingLog, FindingSet};
use super::inspector::Inspector;
use super::steps::StepTracer;
use crate::collections::earliest;
use crate::context::Evidence;
use crate::exec::engine::Engine;
use crate::operator::report::evidence::{EvidenceRecorder, HavingTrace};

/// The rule that a why query is about, running alone in an engine of its own.
pub(super) struct TracedRule {
    pub(super) entity: TargetEntity,
    /// The names of the event types that have occurred for the entity.
    pub(super) seen_types: BTreeSet<String>,
    program: Program,
    engine: Engine,
    recorder: EvidenceRecorder,
    steps: StepTracer,
    /// The name of each event type that the rule reads, with the rules that derive that type.
    feeders: Vec<(String, Vec<String>)>,
    /// The earliest time at which one of the entity's attempts may time out.
    deadline: Option<Timestamp>,
}

impl TracedRule {
    /// Creates the tracer. `program` has just the traced rule, and `group` has the rules that may
    /// derive its events.
    pub(super) fn new(program: Program, group: &Program, entity: TargetEntity) -> Self {
        let rule = &program.rules()[0];
        let feeders = |ty| {
            let derives = |it: &&plan::Rule| it.output.insert.is_some_and(|insert| insert.ty == ty);
            let names = group.feeders(rule).filter(derives).map(|feeder| feeder.name.clone());
            (program.schemas()[ty].name.clone(), names.collect())
        };
        let inputs = rule.inputs.iter().take(rule.text.steps.len());
        let types = BTreeSet::from_iter(inputs.map(|input| input.ty));
        let mut traced = Self {
            entity,
            seen_types: BTreeSet::new(),
            engine: Engine::new(&program, &Default::default()),
            recorder: EvidenceRecorder::new(rule, program.schemas()),
            steps: StepTracer::new(rule),
            feeders: types.into_iter().map(feeders).collect(),
            deadline: None,
            program,
        };
        traced.attach_recorders();
        traced
    }

    /// Makes each rule record every evaluation of its `having`.
    fn attach_recorders(&mut self) {
        for (rule, plan) in self.engine.scheduler.rules.iter_mut().zip(self.program.rules()) {
            let mut recorder = EvidenceRecorder::new(plan, self.program.schemas());
            recorder.traces = Some(Vec::new());
            rule.keys.pipeline.window.projection.attach(recorder);
        }
    }

    /// Takes over the state of the rule's previous version.
    pub(super) fn take_over(&mut self, old: &Self) {
        self.engine = old.engine.edited(&old.program, &self.program);
        self.deadline = old.deadline;
        self.attach_recorders();
    }

    /// A lower bound on when the rule's next timer is due.
    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.engine.scheduler.timers.next_due()
    }

    fn inspector(&self) -> Inspector<'_> {
        Inspector(&self.engine.scheduler.rules[0].keys)
    }

    fn rule(&self) -> &plan::Rule {
        &self.program.rules()[0]
    }

    /// Advances the clock to `time`. Stops just before each deadline on the way, to log the
    /// attempts that time out at it.
    pub(super) fn advance(&mut self, time: Timestamp, log: &mut FindingLog) {
        while let Some(deadline) = self.deadline.filter(|deadline| *deadline <= time) {
            self.run(deadline + Period::from_millis(-1), None, log);
            for (scope, wait) in self.pending_steps(deadline, true) {
                if wait.kind == FindingKind::Waiting && wait.due == Some(deadline) {
                    log.findings
                        .note(scope, Finding { kind: FindingKind::TimedOut, due: None, ..wait });
                }
            }
            self.run(deadline, None, log);
            self.update_deadline(deadline);
        }
        self.run(time, None, log);
    }

    /// Logs what an event will do at each step, and then processes it. The clock must already be at
    /// `time`.
    pub(super) fn handle(&mut self, event: Event, time: Timestamp, log: &mut FindingLog) {
        let is_own = self.entity.may_own(event);
        if is_own {
            log.explanation.events += 1;
            log.explanation.last_event = Some(time);
            self.seen_types.insert(self.program.schemas()[event.ty].name.clone());
        }
        let mut values = event.values.to_vec();
        if !matches!(self.rule().matching, MatchSpec::Stream) {
            values.push(time.millis().into());
        }
        let event = Event { values: &values, ..event };
        if is_own {
            let findings =
                self.steps.offer(self.rule(), self.inspector(), &self.recorder, event, time);
            for (step, finding) in findings {
                log.findings.note(vec![Value::Int(step as i64)], finding);
            }
        }
        self.run(time, Some(event), log);
        if is_own {
            self.update_deadline(time);
        }
    }

    /// Runs a record, and logs the entity's matches and the outcomes of `where` and `having`.
    fn run(&mut self, time: Timestamp, event: Option<Event>, log: &mut FindingLog) {
        self.engine.handle(Record { time, event }, &mut |_| {});
        // Rule 0 is the traced rule. If it has a `where`, rule 1 is a copy that tests that
        // condition as a `having`, because the recorder traces only `having`.
        for (number, rule) in self.engine.scheduler.rules.iter_mut().enumerate().rev() {
            let recorder = rule.keys.pipeline.window.projection.recorder.as_mut();
            let traces = recorder.and_then(|recorder| recorder.traces.as_mut());
            let traces = traces.into_iter().flat_map(|all| all.drain(..));
            for HavingTrace { time, holds, series, conditions, readings } in traces {
                if !self.entity.owns(&series, &readings) {
                    continue;
                }
                if holds && number == 0 {
                    log.explanation.matches += 1;
                    log.explanation.last_match = Some(time);
                }
                if self.program.rules()[number].output.having.is_some() {
                    let kind = if holds { FindingKind::Held } else { FindingKind::Failed };
                    let clause = ["having", "where"][number];
                    let evidence = Evidence::new(conditions, readings, 0);
                    log.findings.note(series, Finding::new(kind, clause, time, evidence));
                }
            }
        }
    }

    /// Sets `deadline` to the next time at which one of the entity's attempts has a time limit or a
    /// timer. Timers count because one may start a step that has a time limit of its own.
    fn update_deadline(&mut self, now: Timestamp) {
        if !matches!(self.rule().matching, MatchSpec::Stream) {
            let waits =
                self.inspector().pending_steps(|key| key.is_empty() || self.entity.owns_key(key));
            let times = waits.iter().flat_map(|(_, wait)| [wait.due, wait.deadline]).flatten();
            self.deadline = times.filter(|time| *time > now).min();
        }
    }

    /// A finding for each step or timer that the entity's attempts are waiting for. With
    /// `deadlines_only`, a finding's `due` is only ever a time limit, and never the end of a
    /// `timer:interval`.
    fn pending_steps(&self, time: Timestamp, deadlines_only: bool) -> Vec<(Vec<Value>, Finding)> {
        let mut findings = Vec::new();
        for (key, wait) in self.inspector().pending_steps(|_| true) {
            let readings = self.recorder.readings(&wait.row, None);
            if self.entity.owns(key, &readings) {
                let kind =
                    if wait.is_forbidden { FindingKind::Guarding } else { FindingKind::Waiting };
                let subject =
                    wait.step.map_or("timer:interval", |step| &self.rule().text.steps[step].text);
                let due = earliest(wait.deadline, wait.due.filter(|_| !deadlines_only));
                let finding =
                    Finding::new(kind, subject, time, Evidence::new(Vec::new(), readings, 0));
                let scope = vec![wait.step.map(|step| step as i64).into()];
                findings.push((scope, Finding { due, ..finding }));
            }
        }
        findings
    }

    /// Completes an explanation with findings on the rule's current state, and sets its
    /// `earliest_relevant`.
    pub(super) fn conclude(&self, explanation: &mut Explanation) {
        let now = explanation.time;
        let mut pending = FindingSet::default();
        let plain =
            |kind, subject: &str, time| Finding::new(kind, subject, time, Evidence::default());
        if let Some(suspension) = self.engine.usage(0).suspension {
            let reason = suspension.to_string();
            explanation.findings.push(plain(FindingKind::Suspended, &reason, suspension.time));
        }
        for (ty, feeders) in self.feeders.iter().filter(|(ty, _)| !self.seen_types.contains(ty)) {
            let from = if feeders.is_empty() { "" } else { ", from " };
            let subject = format!("{ty}{from}{}", feeders.join(" or "));
            let missing = plain(FindingKind::Missing, &subject, now);
            explanation.findings.push(Finding { count: 0, ..missing });
        }
        let (window, full_since) = self.inspect_window(now);
        explanation.findings.extend(window);
        let waits = self.pending_steps(now, false);
        waits.into_iter().for_each(|(scope, wait)| pending.note(scope, wait));
        explanation.findings.extend(pending.into_findings());

        let latest = explanation.last_event.unwrap_or(now);
        let forgotten =
            self.rule().max_lookback().map(|memory| latest + Period::from_millis(-memory.millis()));
        let is_fed = self.feeders.iter().any(|(_, feeders)| !feeders.is_empty());
        explanation.earliest_relevant = forgotten.or(full_since).filter(|_| !is_fed);
    }

    /// Returns a finding on the window's rows, if the rule has a window. If the rule's whole state
    /// is a full `#length` window, also returns its oldest row's time: no earlier event matters.
    fn inspect_window(&self, now: Timestamp) -> (Option<Finding>, Option<Timestamp>) {
        let plan::Rule { windowing, text, matching, .. } = self.rule();
        let mut rows = Vec::new();
        let mut due = None;
        let mut keys = BTreeSet::new();
        self.inspector().visit_rows(now, |key, time, row, batch_end| {
            let readings = self.recorder.readings(row, Some(time));
            if self.entity.owns(key, &readings) {
                rows.push((time, readings));
                due = earliest(due, batch_end);
                keys.insert(key.to_vec());
            }
        });
        rows.sort_by_key(|(time, _)| *time);
        let policies = match &*windowing.windows.buffers {
            [] => return (None, None),
            [WindowBuffer { policies, batch: None }] => &policies[..],
            _ => &[],
        };
        let length =
            if let [ExpiryPolicy::Length(length)] = policies { Some(*length) } else { None };
        let is_all_state = |length: &usize| {
            matches!(matching, MatchSpec::Stream)
                && windowing.windows.group_by.is_empty()
                && windowing.accumulators.iter().all(|accumulator| !accumulator.ever)
                && windowing.priors.iter().all(|prior| prior.back < *length)
                && rows.len() == length * keys.len()
        };
        let full_since = length.filter(is_all_state).and(rows.first()).map(|(time, _)| *time);
        let count = rows.len() as u64;
        let readings = rows.into_iter().flat_map(|(_, readings)| readings).collect();
        let evidence = Evidence::new(Vec::new(), readings, 0);
        let finding = Finding::new(FindingKind::Window, &text.window, now, evidence);
        (Some(Finding { count, due, ..finding }), full_since)
    }
}
