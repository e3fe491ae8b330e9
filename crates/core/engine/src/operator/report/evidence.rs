//! Puts one rule's rows and conditions into words.

use std::collections::BTreeMap;

use portent_event::{Schemas, Timestamp, Value};
use portent_plan::{self as plan, Binding, Clause, Expr, MatchSpec, Node, Op};

use super::lineage::{Cause, HeldRow, Lineage};
use crate::context::{Evidence, EvidenceCondition, EvidenceReading};
use crate::expr::{CompiledExpr, Env, Predicate};

pub(crate) struct EvidenceRecorder {
    steps: Vec<Step>,
    /// None for a rule over a stream, whose rows are its events.
    pattern: Option<String>,
    links: Vec<(plan::StepSet, CompiledCondition)>,
    filter: Vec<CompiledCondition>,
    having: Vec<CompiledCondition>,
    accumulators: Vec<String>,
    /// Of a row that no step has bound.
    parts: Vec<(String, Vec<(String, usize)>)>,
    alarm: Option<plan::Alarm>,
    /// The event that has just completed the pattern.
    pub(crate) completion: Option<EvidenceReading>,
    /// Present if every test of `having` is to be recorded, whatever comes of it.
    pub(crate) traces: Option<Vec<HavingTrace>>,
}

pub(crate) struct HavingTrace {
    pub(crate) time: Timestamp,
    pub(crate) holds: bool,
    /// The key and the group that were judged.
    pub(crate) series: Vec<Value>,
    pub(crate) conditions: Vec<EvidenceCondition>,
    /// Those of the row that was judged, unless a whole group was.
    pub(crate) readings: Vec<EvidenceReading>,
}

struct Step {
    label: String,
    ty: String,
    fields: Vec<String>,
    conditions: Vec<CompiledCondition>,
    /// The slot of each field that is bound. The field after the last is the time.
    slots: BTreeMap<usize, usize>,
    /// Whether every match has taken it once.
    is_certain: bool,
}

/// A condition, ready to be evaluated.
pub(crate) struct CompiledCondition {
    clause: Clause,
    text: String,
    test: Predicate,
    terms: Vec<(String, Expr, CompiledExpr)>,
}

impl CompiledCondition {
    fn new(condition: &plan::ConditionText) -> Self {
        let plan::ConditionText { clause, text, test, terms } = condition.clone();
        let compiled = |(text, value)| {
            let getter = CompiledExpr::new(&value);
            (text, value, getter)
        };
        Self {
            clause,
            text,
            test: Predicate::new(&test),
            terms: terms.into_iter().map(compiled).collect(),
        }
    }

    fn all(conditions: &[plan::ConditionText]) -> Vec<Self> {
        conditions.iter().map(Self::new).collect()
    }

    pub(crate) fn evaluate(&self, env: &Env) -> EvidenceCondition {
        EvidenceCondition { holds: self.test.holds(env), ..self.recall(env, |_| true) }
    }

    /// As one that has held, with the terms that `env` still has all the parts of.
    fn recall(&self, env: &Env, has: impl Fn(&Op) -> bool) -> EvidenceCondition {
        let known = self.terms.iter().filter(|(_, value, _)| !value.contains(|op| !has(op)));
        let values = known.map(|(text, _, getter)| (text.clone(), getter.get(env))).collect();
        EvidenceCondition { clause: self.clause, text: self.text.clone(), holds: true, values }
    }

    /// Whether it reads what other steps have bound.
    pub(crate) fn needs_attempt(&self) -> bool {
        self.terms.iter().any(|(_, value, _)| value.contains(|op| matches!(op, Op::Bound(_))))
    }
}

/// A repeated step's fields are found in their lists.
fn slots_of(source: &MatchSpec, step: usize) -> BTreeMap<usize, usize> {
    let (bindings, nodes): (&[Binding], &[Node]) = match source {
        MatchSpec::Stream | MatchSpec::Join(_) | MatchSpec::Recognize(_) => (&[], &[]),
        MatchSpec::Pattern(pattern) => (&pattern.atoms[step].bindings, &pattern.nodes),
        MatchSpec::Steps(steps) => (&steps.steps[step].bindings, &[]),
    };
    let listed = |slot| {
        nodes.iter().find_map(|node| match node {
            Node::Repeat { lists, .. } => Some(lists.iter().find(|own| own.item == slot)?.list),
            _ => None,
        })
    };
    bindings
        .iter()
        .filter_map(|own| Some((own.field?, listed(own.slot).unwrap_or(own.slot))))
        .collect()
}

impl EvidenceRecorder {
    pub(crate) fn new(rule: &plan::Rule, schemas: &Schemas) -> Self {
        let plan::SourceText { steps, links, pattern, filter, having, accumulators, parts, .. } =
            &rule.text;
        let certain = match &rule.matching {
            MatchSpec::Pattern(pattern) => pattern.always_taken(pattern.root),
            _ => (0..steps.len()).collect(),
        };
        let step = |(number, (step, input)): (usize, (&plan::StepText, &plan::Input))| Step {
            label: step.label.clone(),
            ty: schemas[input.ty].name.clone(),
            fields: schemas[input.ty].fields.iter().map(|field| field.name.clone()).collect(),
            conditions: CompiledCondition::all(&step.conditions),
            slots: slots_of(&rule.matching, number),
            is_certain: certain.contains(&number),
        };
        Self {
            steps: steps.iter().zip(&rule.inputs).enumerate().map(step).collect(),
            pattern: (!matches!(rule.matching, MatchSpec::Stream)).then(|| pattern.clone()),
            links: links
                .iter()
                .map(|(steps, link)| (*steps, CompiledCondition::new(link)))
                .collect(),
            filter: CompiledCondition::all(filter),
            having: CompiledCondition::all(having),
            accumulators: accumulators.clone(),
            parts: parts.clone(),
            alarm: rule.alarm.clone().filter(|_| rule.reports),
            completion: None,
            traces: None,
        }
    }

    /// The evidence for a match with these values, if it may raise an alarm.
    pub(crate) fn evidence(
        &self,
        values: &[Value],
        env: &Env,
        lineage: Lineage,
    ) -> Option<Evidence> {
        self.alarm.as_ref().filter(|alarm| alarm.may_raise(values))?;
        let mut conditions = Vec::new();
        if let Some(text) = self.pattern.clone() {
            conditions.push(EvidenceCondition {
                clause: Clause::Pattern,
                text,
                holds: true,
                values: Vec::new(),
            });
        }
        if lineage.cause == Cause::Arrival {
            conditions.extend(self.steps_taken(env));
            conditions.extend(self.filter.iter().map(|probe| probe.evaluate(env)));
        }
        conditions.extend(self.having.iter().map(|probe| probe.evaluate(env)));

        let (earlier, omitted) = lineage.earlier_rows(env);
        let mut readings = Vec::from_iter(earlier.iter().flat_map(|row| self.held(row)));
        readings.extend(self.row_at_hand(env, lineage.cause));
        readings.extend(self.completion.clone());
        Some(Evidence::new(conditions, readings, omitted))
    }

    /// Records a test of `having`, if those are wanted.
    pub(crate) fn record(&mut self, env: &Env, cause: Cause, holds: bool) {
        let Some(mut verdicts) = self.traces.take() else { return };
        verdicts.push(HavingTrace {
            time: env.now,
            holds,
            series: [env.key, env.group_key].concat(),
            conditions: self.having.iter().map(|probe| probe.evaluate(env)).collect(),
            readings: self.row_at_hand(env, cause),
        });
        self.traces = Some(verdicts);
    }

    fn row_at_hand(&self, env: &Env, cause: Cause) -> Vec<EvidenceReading> {
        match cause {
            Cause::Arrival => self.readings(env.row, Some(env.now)),
            Cause::Departure => self.readings(env.row, None),
            Cause::Batch | Cause::Expiry => Vec::new(),
        }
    }

    /// The conditions of the steps that every match takes, with what is left of their values.
    fn steps_taken(&self, env: &Env) -> Vec<EvidenceCondition> {
        // A store may have changed since a filter read it.
        let is_stored = |op: &Op| matches!(op, Op::Lookup(_));
        if self.pattern.is_none() {
            let account = |probe: &CompiledCondition| match probe
                .terms
                .iter()
                .any(|(_, value, _)| value.contains(is_stored))
            {
                true => probe.recall(env, |op| !is_stored(op)),
                false => probe.evaluate(env),
            };
            return self.steps[0].conditions.iter().map(account).collect();
        }
        let (mut conditions, mut taken) = (Vec::new(), 0);
        for (number, step) in self.steps.iter().enumerate().filter(|(_, step)| step.is_certain) {
            let field = |field| step.slots.get(&field).map(|slot| env.row[*slot].clone()).into();
            let event = Vec::from_iter((0..step.fields.len()).map(field));
            let has = |op: &Op| match op {
                Op::Field(field) => step.slots.contains_key(field),
                other => *other != Op::Now && !is_stored(other),
            };
            let env = &Env { row: &event, bound: env.row, ..*env };
            let probes = step.conditions.iter().chain(self.links_completed(number, taken));
            conditions.extend(probes.map(|probe| probe.recall(env, has)));
            taken |= 1 << number;
        }
        conditions
    }

    pub(crate) fn conditions_of(&self, step: usize) -> &[CompiledCondition] {
        &self.steps[step].conditions
    }

    /// Those that are tested when a step follows these others.
    pub(crate) fn links_completed(
        &self,
        step: usize,
        taken: plan::StepSet,
    ) -> impl Iterator<Item = &CompiledCondition> {
        self.links
            .iter()
            .filter(move |(steps, _)| steps & !taken == 1 << step)
            .map(|(_, link)| link)
    }

    /// A whole event of a step's type.
    pub(crate) fn event(
        &self,
        step: usize,
        event: &[Value],
        time: Option<Timestamp>,
    ) -> EvidenceReading {
        let Step { ty, fields, .. } = &self.steps[step];
        EvidenceReading { source: ty.clone(), time, values: named(fields.iter().zip(event)) }
    }

    /// The events in a row. `time` is when the row was made.
    pub(crate) fn readings(&self, row: &[Value], time: Option<Timestamp>) -> Vec<EvidenceReading> {
        if self.pattern.is_none() {
            return vec![self.event(0, row, time)];
        }
        let bound = |Step { label, fields, slots, .. }: &Step| {
            let values =
                slots.iter().filter_map(|(field, slot)| fields.get(*field).zip(row.get(*slot)));
            let time = slots.get(&fields.len()).and_then(|slot| row.get(*slot)?.as_int());
            EvidenceReading {
                source: label.clone(),
                time: time.map(Timestamp::from_millis),
                values: named(values),
            }
        };
        let part = |(source, slots): &(String, Vec<(String, usize)>)| {
            let values =
                named(slots.iter().filter_map(|(name, slot)| Some((name, row.get(*slot)?))));
            EvidenceReading { source: source.clone(), time: None, values }
        };
        let all = self.steps.iter().map(bound).chain(self.parts.iter().map(part));
        let mut readings = Vec::from_iter(all.filter(|one| !one.values.is_empty()));
        // Alternatives that share a tag share its slots.
        readings.dedup();
        readings
    }

    fn held(
        &self,
        HeldRow { time, row, arguments: accumulators }: &HeldRow,
    ) -> Vec<EvidenceReading> {
        let mut readings = self.readings(row, *time);
        if readings.is_empty() {
            readings.push(EvidenceReading {
                source: "match".to_owned(),
                time: *time,
                values: Vec::new(),
            });
        }
        let values = &mut readings.last_mut().expect("there is one").values;
        for (name, value) in named(
            accumulators
                .iter()
                .map(|(accumulator, value)| (&self.accumulators[*accumulator], value)),
        ) {
            if values.iter().all(|(known, _)| *known != name) {
                values.push((name, value));
            }
        }
        readings
    }
}

fn named<'a>(values: impl Iterator<Item = (&'a String, &'a Value)>) -> Vec<(String, Value)> {
    let present = values.filter(|(_, value)| !value.is_null());
    present.map(|(name, value)| (name.clone(), value.clone())).collect()
}
