//! Tells what each reading says of the condition behind a rule's alarm, while there is one.

use std::cell::Cell;

use portent_alarm::Verdict;
use portent_event::{Event, EventType, Timestamp, Value};
use portent_plan::{self as plan, EvaluatedOn, Expr, Threshold, decide};

use crate::attempt_id::digest_of;
use crate::containers::Key;
use crate::engine::Engine;
use crate::eval::{Env, Getter, Test, key_of, passes};
use crate::output::{Judgement, Output, Row};

/// The numbers of the rules that give verdicts now, in order.
#[derive(Default)]
pub(crate) struct Watched(Vec<usize>);

/// Evaluates one [criterion](plan::Criterion).
pub(crate) struct Judge {
    rule: usize,
    criterion: usize,
    pub(crate) judged: EvaluatedOn,
    selectors: Option<Test>,
    limits: Vec<Test>,
    threshold: Option<(Getter, Threshold)>,
    affirms: bool,
    columns: Vec<Option<Getter>>,
    series: Vec<Getter>,
    values: Vec<Value>,
}

/// A judge that needs nothing of its rule's state, and so sees the events that fail its filter.
pub(crate) struct EventJudge {
    ty: EventType,
    key: Vec<usize>,
    /// The selectors that need neither a key nor a store.
    plain_selectors: Option<Test>,
    judge: Judge,
}

impl Watched {
    #[inline(always)]
    pub(crate) fn has(&self, rule: usize) -> bool {
        !self.0.is_empty() && self.0.binary_search(&rule).is_ok()
    }

    pub(crate) fn add(&mut self, rule: usize) {
        if let Err(position) = self.0.binary_search(&rule) {
            self.0.insert(position, rule);
        }
    }
}

impl Judge {
    /// That for the rows or the results of a rule's stage, if it needs one.
    pub(crate) fn of_stage(rule: usize, plan: &plan::Rule) -> Option<Self> {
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
            judged: own.evaluated_on,
            selectors: Test::of_all(&own.selectors),
            limits: own.limits.iter().map(Test::new).collect(),
            threshold: own.threshold.as_ref().map(|(value, limit)| (Getter::new(value), *limit)),
            affirms: own.affirms,
            columns: own.columns.iter().map(|column| column.as_ref().map(Getter::new)).collect(),
            series: Getter::all(&own.series),
            values: Vec::new(),
        }
    }

    #[inline(never)]
    pub(crate) fn judge(&mut self, env: &Env, sink: &mut dyn FnMut(Output<'_>)) {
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
        let value = |column: &Option<Getter>| column.as_ref().map(|column| column.get(env));
        self.values.extend(self.columns.iter().map(value).map(Value::from));
        sink(Output::Verdict(Judgement {
            row: Row::new(self.rule, env.now, env.key, &self.values),
            verdict,
            criterion: self.criterion,
            series: digest_of(env.key.iter().chain(&key_of(&self.series, env))),
        }));
    }
}

impl EventJudge {
    pub(crate) fn new(rule: usize, plan: &plan::Rule) -> Option<Self> {
        let criterion =
            plan.criteria().iter().position(|it| it.evaluated_on == EvaluatedOn::Event)?;
        let is_plain = |it: &&Expr| it.reads_only(|op| matches!(op, plan::Op::Field(_)));
        let selectors = plan.criteria()[criterion].selectors.iter();
        Some(Self {
            ty: plan.inputs[0].ty,
            key: plan.inputs[0].key.clone().unwrap_or_default(),
            plain_selectors: Test::of_all(selectors.filter(is_plain)),
            judge: Judge::new(rule, plan, criterion),
        })
    }

    /// False if the event is sure to give no verdict.
    pub(crate) fn may_judge(&self, event: Event, now: Timestamp) -> bool {
        event.ty == self.ty
            && passes(&self.plain_selectors, &Env { now, row: event.values, ..Env::default() })
    }
}

impl Engine {
    /// Has just these rules give [verdicts](Output::Verdict), and each other from its next match on.
    /// It needs [`Options::verdicts`](crate::Options::verdicts). What is watched is no part of a checkpoint.
    #[inline]
    pub fn watch(&mut self, rules: impl IntoIterator<Item = usize>) {
        self.watched.0.clear();
        rules.into_iter().for_each(|rule| self.watched.add(rule));
    }

    /// Gives the verdicts on an event that the rules have had.
    #[inline(always)]
    pub(crate) fn judge(&mut self, event: Event, now: Timestamp, sink: &mut dyn FnMut(Output<'_>)) {
        if !self.watched.0.is_empty() {
            self.judge_watched(event, now, sink);
        }
    }

    #[inline(never)]
    fn judge_watched(&mut self, event: Event, now: Timestamp, sink: &mut dyn FnMut(Output<'_>)) {
        let (allowance, room) = (&Cell::new(usize::MAX), &Cell::new(Some(0)));
        let stores = self.ties.for_filters(&self.rules, allowance, room);
        for rule in &self.watched.0 {
            if let Some(Some(own)) = self.event_judges.get_mut(*rule)
                && own.may_judge(event, now)
            {
                let key: Key = own.key.iter().map(|slot| event.values[*slot].clone()).collect();
                let (row, stores) = (event.values, Some(&stores));
                own.judge.judge(&Env { now, key: &key, row, stores, ..Env::default() }, sink);
            }
        }
    }
}
