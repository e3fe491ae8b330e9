//! For why queries: predicts which of a rule's steps will accept an event, and why. A plain
//! stream's filter counts as a single step.

use portent_event::{Event, Timestamp, Value};
use portent_plan::{self as plan, Binding, MatchSpec, Placement, StepSet};

use super::explanation::{Finding, FindingKind};
use super::inspector::Inspector;
use crate::collections::RowPool;
use crate::context::Evidence;
use crate::expr::{Env, Predicate, passes};
use crate::operator::key_context::PendingStep;
use crate::operator::report::evidence::EvidenceRecorder;

/// Tests an event against each of a rule's steps, without changing the rule's state.
pub(super) struct StepTracer {
    steps: Vec<TracedStep>,
    /// In a `CONDITION` rule, the conditions that relate several steps, each with the set of steps
    /// that it reads.
    links: Vec<(StepSet, Predicate)>,
}

struct TracedStep {
    filter: Option<Predicate>,
    /// The conditions that read earlier steps.
    conditions: Option<Predicate>,
    /// The fields that the step copies from its event into the attempt's row.
    bindings: Vec<Binding>,
    /// Whether the step can open a new attempt.
    opens: bool,
}

impl StepTracer {
    pub(super) fn new(rule: &plan::Rule) -> Self {
        let step = |(number, input): (usize, &plan::Input)| {
            let (conditions, bindings) = match &rule.matching {
                MatchSpec::Pattern(pattern) => {
                    (&*pattern.atoms[number].conditions, &*pattern.atoms[number].bindings)
                }
                MatchSpec::Steps(steps) => (&[][..], &*steps.steps[number].bindings),
                _ => (&[][..], &[][..]),
            };
            let measured =
                rule.measured_filter().into_iter().flat_map(|measured| &measured.conditions);
            TracedStep {
                filter: Predicate::of_all(input.filter.iter().chain(measured)),
                conditions: Predicate::of_all(conditions),
                bindings: bindings.to_vec(),
                opens: input.creates_state,
            }
        };
        let links = if let MatchSpec::Steps(steps) = &rule.matching { &*steps.links } else { &[] };
        Self {
            steps: rule.inputs.iter().take(rule.text.steps.len()).enumerate().map(step).collect(),
            links: links.iter().map(|(steps, link)| (*steps, Predicate::new(link))).collect(),
        }
    }

    /// Predicts what the event will do at each step of its type. Returns each step's number with a
    /// finding.
    pub(super) fn offer(
        &self,
        plan: &plan::Rule,
        state: Inspector,
        recorder: &EvidenceRecorder,
        event: Event,
        now: Timestamp,
    ) -> Vec<(usize, Finding)> {
        let test = EventTest { steps: self, plan, state, recorder, event, now };
        let mut findings = test.trace_steps(false);
        if let MatchSpec::Steps(steps) = &plan.matching {
            if steps.within.is_none() && !findings.iter().any(is_taken) {
                findings = test.supersede().unwrap_or(findings);
            }
            // In a `CONDITION` rule an event takes one step at most, so keep the first `Taken`.
            let mut taken = 0;
            findings.retain(|found| {
                taken += usize::from(is_taken(found));
                !is_taken(found) || taken == 1
            });
        }
        if findings.iter().any(is_taken) {
            findings.retain(|(_, finding)| finding.kind != FindingKind::Unawaited);
        }
        findings
    }
}

fn is_taken((_, finding): &(usize, Finding)) -> bool {
    finding.kind == FindingKind::Taken
}

/// Tests one event against the traced rule's steps and state, before the rule processes it.
#[derive(Clone, Copy)]
struct EventTest<'a> {
    steps: &'a StepTracer,
    plan: &'a plan::Rule,
    state: Inspector<'a>,
    recorder: &'a EvidenceRecorder,
    event: Event<'a>,
    now: Timestamp,
}

impl EventTest<'_> {
    /// The key that `step` reads from the event. All null if the step applies to every key.
    fn key(self, step: usize) -> Vec<Value> {
        match (&self.plan.inputs[step].key, &self.plan.placement) {
            (Some(slots), _) => slots.iter().map(|slot| self.event.values[*slot].clone()).collect(),
            (None, Placement::PerKey(keys)) => vec![Value::Null; keys.len()],
            (None, _) => Vec::new(),
        }
    }

    /// The steps and timers that attempts are waiting for, in the keys that the event reaches as an
    /// input of `step`. Oldest key first.
    fn pending_steps(self, step: usize) -> Vec<(Vec<Value>, PendingStep)> {
        let own = self.key(step);
        let goes_to_all = self.plan.inputs[step].key.is_none();
        let waits = self.state.pending_steps(|key| goes_to_all || key == own);
        waits.into_iter().map(|(key, wait)| (key.to_vec(), wait)).collect()
    }

    /// A finding for each step of the event's type. With `as_if_new`, open attempts are ignored.
    fn trace_steps(self, as_if_new: bool) -> Vec<(usize, Finding)> {
        let steps =
            (0..self.steps.steps.len()).filter(|step| self.plan.inputs[*step].ty == self.event.ty);
        steps.map(|step| (step, self.trace_step(step, as_if_new))).collect()
    }

    /// The findings for an event that replaces the open attempt of a `CONDITION` rule with a new
    /// attempt. `None` if the event does not do that.
    fn supersede(self) -> Option<Vec<(usize, Finding)>> {
        let mut findings = self.trace_steps(true);
        let opens = |found: &&(usize, Finding)| {
            is_taken(found) && self.state.opening_step(&self.key(found.0)) == Some(found.0)
        };
        let (_, PendingStep { step, row, .. }) =
            self.pending_steps(findings.iter().find(opens)?.0).pop()?;
        let step = step?;
        let readings = self.recorder.readings(&row, None);
        let subject = &self.plan.text.steps[step].text;
        let evidence = Evidence::new(Vec::new(), readings, 0);
        let superseded = Finding::new(FindingKind::Superseded, subject, self.now, evidence);
        findings.insert(0, (step, superseded));
        Some(findings)
    }

    /// Finds whether step `number` would take the event. `as_if_new` ignores open attempts.
    fn trace_step(self, number: usize, as_if_new: bool) -> Finding {
        let Self { steps, plan, recorder, event, now, .. } = self;
        let step = &steps.steps[number];
        let is_stream = matches!(plan.matching, MatchSpec::Stream);
        let mut waits =
            if as_if_new || is_stream { Vec::new() } else { self.pending_steps(number) };
        let is_fresh = match &plan.matching {
            MatchSpec::Pattern(pattern) => {
                pattern.restarts || !self.state.has_key(&self.key(number))
            }
            _ => waits.is_empty(),
        };
        waits.retain(|(_, wait)| wait.step == Some(number));
        let mut rows = RowPool::new(plan.windowing.width);
        let unbound = (self.key(number), PendingStep::new(number, rows.nulls(), None));
        waits.extend((step.opens && is_fresh).then(|| unbound.clone()));

        let before = |(key, wait): &'_ (Vec<Value>, PendingStep), test: &dyn Fn(&Env) -> bool| {
            test(&Env { now, key, row: event.values, bound: &wait.row, ..Env::default() })
        };
        let mut bind = |wait: &PendingStep| rows.bind(&wait.row, &step.bindings, event.values);
        let fits = before(&unbound, &|env| passes(&step.filter, env));
        let taker = waits.iter().rfind(|found @ (key, wait)| {
            let row = bind(wait);
            let mut links = steps.links.iter();
            let after = &Env { now, key, bound: &row, ..Env::default() };
            fits && before(found, &|env| passes(&step.conditions, env))
                && links
                    .all(|(steps, link)| steps & !wait.taken != 1 << number || link.holds(after))
        });

        let (key, wait) = taker.or(waits.last()).unwrap_or(&unbound);
        let env = &Env { now, key, row: event.values, bound: &wait.row, ..Env::default() };
        let row = bind(wait);
        let own = recorder.conditions_of(number).iter();
        let own = own.filter(|condition| !waits.is_empty() || !condition.needs_attempt());
        let links = recorder.links_completed(number, wait.taken).filter(|_| !waits.is_empty());
        let mut conditions = Vec::from_iter(own.map(|condition| condition.evaluate(env)));
        conditions.extend(links.map(|link| link.evaluate(&Env { bound: &row, ..*env })));
        let kind = match taker {
            // An attempt would take the event, but a `while` guard on the step fails. The search
            // for `taker` does not test such guards, so they show only in `conditions`.
            Some(_) if !conditions.iter().all(|condition| condition.holds) => FindingKind::Refused,
            Some((_, wait)) if wait.is_forbidden => FindingKind::Forbidden,
            Some(_) => FindingKind::Taken,
            None if fits && waits.is_empty() => FindingKind::Unawaited,
            None => FindingKind::Refused,
        };
        let mut readings = if is_stream { Vec::new() } else { recorder.readings(&wait.row, None) };
        readings.push(recorder.describe_event(number, event.values, Some(now)));
        let evidence = Evidence::new(conditions, readings, 0);
        Finding::new(kind, &plan.text.steps[number].text, now, evidence)
    }
}
