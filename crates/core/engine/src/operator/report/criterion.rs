//! Produces verdicts. A *criterion* is a test of whether the condition behind a rule's alarm holds,
//! and a verdict is its result for one event.

use portent_alarm::Verdict;
use portent_event::{Event, EventType, Timestamp, Value};
use portent_plan::{self as plan, EvaluatedOn, Expr, Threshold, three_valued};

use crate::collections::Key;
use crate::context::{ConditionVerdict, Output, Row, Sink, digest_of};
use crate::expr::{CompiledExpr, Env, Predicate, StoreView, key_of, passes};

/// Evaluates one [criterion](plan::Criterion).
pub(crate) struct CriterionEvaluator {
    rule: usize,
    /// The criterion's index among the rule's criteria.
    criterion: usize,
    /// The point in the rule's processing at which the criterion is tested.
    pub(crate) evaluated_on: EvaluatedOn,
    /// The conditions that an event must meet to give a verdict, such as `mac = 'AAA8'`.
    selectors: Option<Predicate>,
    /// The comparisons that make up the alarm's condition.
    limits: Vec<Predicate>,
    /// The value that the threshold of `@alarm` applies to, and that threshold.
    threshold: Option<(CompiledExpr, Threshold)>,
    /// Whether the criterion may raise an alarm. If not, it can only end one.
    can_raise: bool,
    /// Each output column's expression, if the column identifies the alarm and its value is known
    /// when the criterion is tested.
    columns: Vec<Option<CompiledExpr>>,
    /// The values that, with the rule's key, identify an event's series, such as a sensor's MAC.
    series: Vec<CompiledExpr>,
    /// A reused buffer for the values of `columns`.
    values: Vec<Value>,
}

/// A criterion that needs none of its rule's state, and so is tested on every event of the rule's
/// type, even one that fails the filter.
pub(crate) struct EventCriterion {
    ty: EventType,
    /// The positions of the event's fields that make up the rule's key.
    key: Vec<usize>,
    /// The evaluator's `selectors` that read only the event's fields, and so can be tested without
    /// a key or a store.
    plain_selectors: Option<Predicate>,
    evaluator: CriterionEvaluator,
}

impl CriterionEvaluator {
    /// Compiles the rule's first criterion, if any, that is tested at one of the points in `on`.
    pub(crate) fn new(rule: usize, plan: &plan::Rule, on: &[EvaluatedOn]) -> Option<Self> {
        let criterion = plan.criteria().iter().position(|it| on.contains(&it.evaluated_on))?;
        let own = &plan.criteria()[criterion];
        Some(Self {
            rule,
            criterion,
            evaluated_on: own.evaluated_on,
            selectors: Predicate::of_all(&own.selectors),
            limits: own.comparisons.iter().map(Predicate::new).collect(),
            threshold: own.threshold.as_ref().map(|(it, limit)| (CompiledExpr::new(it), *limit)),
            can_raise: own.can_raise,
            columns: own.columns.iter().map(|it| it.as_ref().map(CompiledExpr::new)).collect(),
            series: CompiledExpr::all(&own.series),
            values: Vec::new(),
        })
    }

    /// Sends the verdict on the row in `env`, if the criterion gives one.
    #[inline(never)]
    pub(crate) fn evaluate(&mut self, env: &Env, sink: Sink) {
        if !passes(&self.selectors, env) {
            return;
        }
        let holds = three_valued(false, self.limits.iter().map(|limit| limit.get(env)));
        let verdict = match (holds, &self.threshold) {
            (Some(false), _) => Verdict::Normal,
            (Some(true), Some((value, limit))) => limit.verdict(&value.peek(env)),
            (Some(true), None) if self.can_raise => Verdict::Abnormal,
            _ => return,
        };
        self.values.clear();
        let value = |column: &Option<CompiledExpr>| column.as_ref().map(|column| column.get(env));
        self.values.extend(self.columns.iter().map(value).map(Value::from));
        sink(Output::Verdict(ConditionVerdict {
            row: Row::new(self.rule, env.now, env.key, &self.values),
            verdict,
            criterion: self.criterion,
            series: digest_of(env.key.iter().chain(&key_of(&self.series, env))),
        }));
    }
}

impl EventCriterion {
    pub(crate) fn new(rule: usize, plan: &plan::Rule) -> Option<Self> {
        let evaluator = CriterionEvaluator::new(rule, plan, &[EvaluatedOn::Event])?;
        let is_plain = |it: &&Expr| it.reads_only(|op| matches!(op, plan::Op::Field(_)));
        let selectors = plan.criteria()[evaluator.criterion].selectors.iter();
        Some(Self {
            ty: plan.inputs[0].ty,
            key: plan.inputs[0].key.clone().unwrap_or_default(),
            plain_selectors: Predicate::of_all(selectors.filter(is_plain)),
            evaluator,
        })
    }

    /// Sends the criterion's verdict on the event to `sink`, if the event gives one.
    pub(crate) fn evaluate(&mut self, event: Event, now: Timestamp, view: &StoreView, sink: Sink) {
        if self.may_give_verdict(event, now) {
            let key: Key = self.key.iter().map(|slot| event.values[*slot].clone()).collect();
            let env =
                &Env { now, key: &key, row: event.values, stores: Some(view), ..Env::default() };
            self.evaluator.evaluate(env, sink);
        }
    }

    /// Whether the event may give a verdict. False means that it certainly gives none.
    pub(crate) fn may_give_verdict(&self, event: Event, now: Timestamp) -> bool {
        event.ty == self.ty
            && passes(&self.plain_selectors, &Env { now, row: event.values, ..Env::default() })
    }
}
