//! Tells what each reading says of the condition behind a rule's alarm, while there is one.

use portent_alarm::Verdict;
use portent_event::{Event, EventType, Timestamp, Value};
use portent_plan::{self as plan, EvaluatedOn, Expr, Threshold, decide};

use crate::collections::Key;
use crate::context::{ConditionVerdict, Output, Row, digest_of};
use crate::expr::{CompiledExpr, Env, Predicate, StoreView, key_of, passes};

/// Evaluates one [criterion](plan::Criterion).
pub(crate) struct CriterionEvaluator {
    rule: usize,
    criterion: usize,
    pub(crate) evaluated_on: EvaluatedOn,
    selectors: Option<Predicate>,
    limits: Vec<Predicate>,
    threshold: Option<(CompiledExpr, Threshold)>,
    affirms: bool,
    columns: Vec<Option<CompiledExpr>>,
    series: Vec<CompiledExpr>,
    values: Vec<Value>,
}

/// A judge that needs nothing of its rule's state, and so sees the events that fail its filter.
pub(crate) struct EventCriterion {
    ty: EventType,
    key: Vec<usize>,
    /// The selectors that need neither a key nor a store.
    plain_selectors: Option<Predicate>,
    judge: CriterionEvaluator,
}

impl CriterionEvaluator {
    /// That for the rows or the results of a rule's stage, if it needs one.
    pub(crate) fn of_results(rule: usize, plan: &plan::Rule) -> Option<Self> {
        let is_its = |it: &plan::Criterion| {
            matches!(it.evaluated_on, EvaluatedOn::Row | EvaluatedOn::Result)
        };
        Some(Self::new(rule, plan, plan.criteria().iter().position(is_its)?))
    }

    /// That for the rows that are about to enter it, if it needs one.
    pub(crate) fn of_arrivals(rule: usize, plan: &plan::Rule) -> Option<Self> {
        let criterion =
            plan.criteria().iter().position(|it| it.evaluated_on == EvaluatedOn::Arrival)?;
        Some(Self::new(rule, plan, criterion))
    }

    fn new(rule: usize, plan: &plan::Rule, criterion: usize) -> Self {
        let own = &plan.criteria()[criterion];
        Self {
            rule,
            criterion,
            evaluated_on: own.evaluated_on,
            selectors: Predicate::of_all(&own.selectors),
            limits: own.limits.iter().map(Predicate::new).collect(),
            threshold: own
                .threshold
                .as_ref()
                .map(|(value, limit)| (CompiledExpr::new(value), *limit)),
            affirms: own.affirms,
            columns: own
                .columns
                .iter()
                .map(|column| column.as_ref().map(CompiledExpr::new))
                .collect(),
            series: CompiledExpr::all(&own.series),
            values: Vec::new(),
        }
    }

    #[inline(never)]
    pub(crate) fn evaluate(&mut self, env: &Env, sink: &mut dyn FnMut(Output<'_>)) {
        if !passes(&self.selectors, env) {
            return;
        }
        let holds = decide(false, self.limits.iter().map(|limit| limit.get(env)));
        let verdict = match (holds, &self.threshold) {
            (Some(false), _) => Verdict::Normal,
            (Some(true), Some((value, limit))) => limit.judge(&value.peek(env)),
            (Some(true), None) if self.affirms => Verdict::Abnormal,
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
        let criterion =
            plan.criteria().iter().position(|it| it.evaluated_on == EvaluatedOn::Event)?;
        let is_plain = |it: &&Expr| it.reads_only(|op| matches!(op, plan::Op::Field(_)));
        let selectors = plan.criteria()[criterion].selectors.iter();
        Some(Self {
            ty: plan.inputs[0].ty,
            key: plan.inputs[0].key.clone().unwrap_or_default(),
            plain_selectors: Predicate::of_all(selectors.filter(is_plain)),
            judge: CriterionEvaluator::new(rule, plan, criterion),
        })
    }

    /// Gives the event's verdict, if it has one.
    pub(crate) fn evaluate(
        &mut self,
        event: Event,
        now: Timestamp,
        stores: &StoreView,
        sink: &mut dyn FnMut(Output<'_>),
    ) {
        if self.may_judge(event, now) {
            let key: Key = self.key.iter().map(|slot| event.values[*slot].clone()).collect();
            let env =
                &Env { now, key: &key, row: event.values, stores: Some(stores), ..Env::default() };
            self.judge.evaluate(env, sink);
        }
    }

    /// False if the event is sure to give no verdict.
    pub(crate) fn may_judge(&self, event: Event, now: Timestamp) -> bool {
        event.ty == self.ty
            && passes(&self.plain_selectors, &Env { now, row: event.values, ..Env::default() })
    }
}
