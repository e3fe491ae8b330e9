//! Builds evidence from one rule's rows and the source text of its conditions. A *term* is an
//! operand of a condition whose value is shown, and a *slot* is a position in the rule's row.

use std::collections::BTreeMap;

use portent_event::{Schemas, Timestamp, Value};
use portent_plan::{self as plan, Binding, Clause, Expr, MatchSpec, Node, Op};

use super::lineage::{HeldRow, Lineage, RowCause};
use crate::context::{Evidence, EvidenceCondition, EvidenceReading};
use crate::expr::{CompiledExpr, Env, Predicate};

/// Builds the evidence for one rule's matches.
pub(crate) struct EvidenceRecorder {
    steps: Vec<StepDescription>,
    /// The pattern's text. `None` for a rule over a stream, whose rows are its events.
    pattern: Option<String>,
    /// The conditions that relate several steps, each with the steps that it reads.
    links: Vec<(plan::StepSet, CompiledCondition)>,
    /// The conditions of the `where` clause.
    filter: Vec<CompiledCondition>,
    having: Vec<CompiledCondition>,
    /// The source text of each accumulator's argument.
    accumulators: Vec<String>,
    /// For a join or a `match_recognize`, the parts of its row: each stream's name, with the name
    /// and the slot of each of its fields.
    parts: Vec<(String, Vec<(String, usize)>)>,
    /// The rule's alarm. `None` if it has none, in which case no evidence is built.
    alarm: Option<plan::AlarmSpec>,
    /// The event that has just completed the pattern.
    pub(crate) completion: Option<EvidenceReading>,
    /// `Some` if every evaluation of `having` is recorded, whatever its result, for a why query.
    pub(crate) traces: Option<Vec<HavingTrace>>,
}

/// One evaluation of `having`, recorded for a why query.
pub(crate) struct HavingTrace {
    pub(crate) time: Timestamp,
    pub(crate) holds: bool,
    /// The key and the group on which `having` was evaluated.
    pub(crate) series: Vec<Value>,
    pub(crate) conditions: Vec<EvidenceCondition>,
    /// The events in the row that was tested. Empty if `having` was tested on a whole group.
    pub(crate) readings: Vec<EvidenceReading>,
}

/// What is needed to describe one step's event and conditions.
struct StepDescription {
    /// The name under which evidence shows the step's event.
    label: String,
    /// The name of the event's type.
    ty: String,
    fields: Vec<String>,
    conditions: Vec<CompiledCondition>,
    /// Maps the index of each field that the step binds to its slot. The index `fields.len()`
    /// stands for the event's time.
    slots: BTreeMap<usize, usize>,
    /// Whether every match takes this step exactly once.
    is_certain: bool,
}

/// A condition's source text, with its compiled test and terms.
pub(crate) struct CompiledCondition {
    clause: Clause,
    text: String,
    test: Predicate,
    /// Each term's source text, expression and compiled expression.
    terms: Vec<(String, Expr, CompiledExpr)>,
}

impl CompiledCondition {
    fn new(condition: &plan::ConditionText) -> Self {
        let plan::ConditionText { clause, text, test, terms } = condition.clone();
        let terms = terms.into_iter().map(|(text, it)| (text, it.clone(), CompiledExpr::new(&it)));
        Self { clause, text, test: Predicate::new(&test), terms: terms.collect() }
    }

    fn compile_all(conditions: &[plan::ConditionText]) -> Vec<Self> {
        conditions.iter().map(Self::new).collect()
    }

    pub(crate) fn evaluate(&self, env: &Env) -> EvidenceCondition {
        EvidenceCondition { holds: self.test.holds(env), ..self.describe_held(env, |_| true) }
    }

    /// Describes a condition that is known to have held. A term's value is shown only if
    /// `is_available` returns true for every operation in it, since `env` may no longer have the
    /// other terms' inputs.
    fn describe_held(&self, env: &Env, is_available: impl Fn(&Op) -> bool) -> EvidenceCondition {
        let known =
            self.terms.iter().filter(|(_, value, _)| !value.contains(|op| !is_available(op)));
        let values = known.map(|(text, _, compiled)| (text.clone(), compiled.get(env))).collect();
        EvidenceCondition { clause: self.clause, text: self.text.clone(), holds: true, values }
    }

    /// Whether the condition reads values from the events that took an attempt's other steps.
    pub(crate) fn needs_attempt(&self) -> bool {
        self.has_op(|op| matches!(op, Op::Bound(_)))
    }

    /// Whether any of the condition's terms has an operation that `is_wanted` selects.
    fn has_op(&self, is_wanted: fn(&Op) -> bool) -> bool {
        self.terms.iter().any(|(_, value, _)| value.contains(is_wanted))
    }
}

/// Maps the index of each field that a step binds to its slot. For a repeated step, the slot holds
/// the list of all repetitions' values.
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
    bindings.iter().filter_map(|it| Some((it.field?, listed(it.slot).unwrap_or(it.slot)))).collect()
}

impl EvidenceRecorder {
    pub(crate) fn new(rule: &plan::Rule, schemas: &Schemas) -> Self {
        let plan::SourceText { steps, links, pattern, filter, having, accumulators, parts, .. } =
            &rule.text;
        let certain = match &rule.matching {
            MatchSpec::Pattern(pattern) => pattern.always_taken(pattern.root),
            _ => (0..steps.len()).collect(),
        };
        let step =
            |(number, (step, input)): (usize, (&plan::StepText, &plan::Input))| StepDescription {
                label: step.name.clone(),
                ty: schemas[input.ty].name.clone(),
                fields: schemas[input.ty].fields.iter().map(|field| field.name.clone()).collect(),
                conditions: CompiledCondition::compile_all(&step.conditions),
                slots: slots_of(&rule.matching, number),
                is_certain: certain.contains(&number),
            };
        Self {
            steps: steps.iter().zip(&rule.inputs).enumerate().map(step).collect(),
            pattern: (!matches!(rule.matching, MatchSpec::Stream)).then(|| pattern.clone()),
            links: links.iter().map(|(steps, it)| (*steps, CompiledCondition::new(it))).collect(),
            filter: CompiledCondition::compile_all(filter),
            having: CompiledCondition::compile_all(having),
            accumulators: accumulators.clone(),
            parts: parts.clone(),
            alarm: rule.alarm.clone().filter(|_| rule.is_reported),
            completion: None,
            traces: None,
        }
    }

    /// The evidence for a match with these column values. `None` if it cannot raise an alarm.
    pub(crate) fn evidence(&self, values: &[Value], env: &Env, from: Lineage) -> Option<Evidence> {
        self.alarm.as_ref().filter(|alarm| alarm.may_raise(values))?;
        let mut conditions = Vec::new();
        if let Some(text) = self.pattern.clone() {
            let clause = Clause::Pattern;
            conditions.push(EvidenceCondition { clause, text, holds: true, values: Vec::new() });
        }
        if from.cause == RowCause::Arrival {
            conditions.extend(self.steps_taken(env));
            conditions.extend(self.filter.iter().map(|condition| condition.evaluate(env)));
        }
        conditions.extend(self.having.iter().map(|condition| condition.evaluate(env)));

        let (earlier, omitted) = from.earlier_rows(env);
        let mut readings = Vec::from_iter(earlier.iter().flat_map(|row| self.describe_row(row)));
        readings.extend(self.current_row(env, from.cause));
        readings.extend(self.completion.clone());
        Some(Evidence::new(conditions, readings, omitted))
    }

    /// Records an evaluation of `having` for a why query. Does nothing if `traces` is `None`.
    pub(crate) fn trace_having(&mut self, env: &Env, cause: RowCause, holds: bool) {
        let Some(mut traces) = self.traces.take() else { return };
        traces.push(HavingTrace {
            time: env.now,
            holds,
            series: [env.key, env.group_key].concat(),
            conditions: self.having.iter().map(|condition| condition.evaluate(env)).collect(),
            readings: self.current_row(env, cause),
        });
        self.traces = Some(traces);
    }

    /// The events in the row that is arriving or leaving. Empty if the result is for a whole group.
    fn current_row(&self, env: &Env, cause: RowCause) -> Vec<EvidenceReading> {
        match cause {
            RowCause::Arrival => self.readings(env.row, Some(env.now)),
            RowCause::Departure => self.readings(env.row, None),
            RowCause::Batch | RowCause::Expiry => Vec::new(),
        }
    }

    /// The conditions of the steps that every match takes, with those of their operands' values
    /// that can still be computed from `env`.
    fn steps_taken(&self, env: &Env) -> Vec<EvidenceCondition> {
        // Do not re-evaluate terms that read a store, which may have changed in the meantime.
        let is_stored = |op: &Op| matches!(op, Op::Lookup(_));
        if self.pattern.is_none() {
            let describe = |condition: &CompiledCondition| match condition.has_op(is_stored) {
                true => condition.describe_held(env, |op| !is_stored(op)),
                false => condition.evaluate(env),
            };
            return self.steps[0].conditions.iter().map(describe).collect();
        }
        let mut conditions = Vec::new();
        let mut taken = 0;
        for (number, step) in self.steps.iter().enumerate().filter(|(_, step)| step.is_certain) {
            let field = |field| step.slots.get(&field).map(|slot| env.row[*slot].clone()).into();
            let event = Vec::from_iter((0..step.fields.len()).map(field));
            let is_available = |op: &Op| match op {
                Op::Field(field) => step.slots.contains_key(field),
                other => *other != Op::Now && !is_stored(other),
            };
            let env = &Env { row: &event, bound: env.row, ..*env };
            let own = step.conditions.iter().chain(self.links_completed(number, taken));
            conditions.extend(own.map(|condition| condition.describe_held(env, is_available)));
            taken |= 1 << number;
        }
        conditions
    }

    pub(crate) fn conditions_of(&self, step: usize) -> &[CompiledCondition] {
        &self.steps[step].conditions
    }

    /// The multi-step conditions that become testable when `step` follows the steps in `taken`.
    pub(crate) fn links_completed(
        &self,
        step: usize,
        taken: plan::StepSet,
    ) -> impl Iterator<Item = &CompiledCondition> {
        let completed = self.links.iter().filter(move |(steps, _)| steps & !taken == 1 << step);
        completed.map(|(_, link)| link)
    }

    /// Builds the evidence reading, with all its fields, for an event that was offered to a step.
    pub(crate) fn describe_event(
        &self,
        step: usize,
        event: &[Value],
        time: Option<Timestamp>,
    ) -> EvidenceReading {
        let StepDescription { ty, fields, .. } = &self.steps[step];
        EvidenceReading {
            source: ty.clone(),
            time,
            values: non_null_fields(fields.iter().zip(event)),
        }
    }

    /// Describes the events in a row. `time` is when the row was made.
    pub(crate) fn readings(&self, row: &[Value], time: Option<Timestamp>) -> Vec<EvidenceReading> {
        if self.pattern.is_none() {
            return vec![self.describe_event(0, row, time)];
        }
        let bound = |StepDescription { label, fields, slots, .. }: &StepDescription| {
            let values =
                slots.iter().filter_map(|(field, slot)| fields.get(*field).zip(row.get(*slot)));
            let time = slots.get(&fields.len()).and_then(|slot| row.get(*slot)?.as_int());
            let time = time.map(Timestamp::from_millis);
            EvidenceReading { source: label.clone(), time, values: non_null_fields(values) }
        };
        let part = |(source, slots): &(String, Vec<(String, usize)>)| {
            let values = non_null_fields(
                slots.iter().filter_map(|(name, slot)| Some((name, row.get(*slot)?))),
            );
            EvidenceReading { source: source.clone(), time: None, values }
        };
        let all = self.steps.iter().map(bound).chain(self.parts.iter().map(part));
        let mut readings = Vec::from_iter(all.filter(|one| !one.values.is_empty()));
        // Steps with the same tag, as in `a=A or a=B`, bind the same slots. Drop the duplicates.
        readings.dedup();
        readings
    }

    /// Describes the events in a window's row, with the values that aggregates took from it.
    fn describe_row(&self, HeldRow { time, row, arguments }: &HeldRow) -> Vec<EvidenceReading> {
        let mut readings = self.readings(row, *time);
        if readings.is_empty() {
            let source = "match".to_owned();
            readings.push(EvidenceReading { source, time: *time, values: Vec::new() });
        }
        let values = &mut readings.last_mut().expect("there is one").values;
        let arguments =
            arguments.iter().map(|(number, value)| (&self.accumulators[*number], value));
        for (name, value) in non_null_fields(arguments) {
            if values.iter().all(|(known, _)| *known != name) {
                values.push((name, value));
            }
        }
        readings
    }
}

fn non_null_fields<'a>(
    values: impl Iterator<Item = (&'a String, &'a Value)>,
) -> Vec<(String, Value)> {
    let present = values.filter(|(_, value)| !value.is_null());
    present.map(|(name, value)| (name.clone(), value.clone())).collect()
}
