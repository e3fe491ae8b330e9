//! Evaluates `having` and the select list, and sends the resulting rows to their destinations.

use portent_event::Value;
use portent_plan::{self as plan, EvaluatedOn, Insert, Program, StepSet, StreamSelector, Write};

use super::buffer::OutputBuffer;
use crate::context::{Evidence, Options, Output, Row, RuleContext, pending_columns};
use crate::expr::{CompiledExpr, Env, Predicate, passes};
use crate::operator::report::criterion::CriterionEvaluator;
use crate::operator::report::evidence::EvidenceRecorder;
use crate::operator::report::lineage::{Lineage, RowCause};
use crate::operator::report::loss::LossReporter;
use crate::operator::report::margins::MarginReporter;

/// Evaluates `having` and the select list, and sends the results. A `Default` one sends nothing.
#[derive(Default)]
pub(crate) struct Projection {
    rule: usize,
    having: Option<Predicate>,
    columns: Vec<CompiledExpr>,
    /// Which streams (insert, remove or both) go to the engine's output. `None` if neither does.
    reported: Option<StreamSelector>,
    /// Whether the rule's matches are the rows of the remove stream, as with `select rstream`.
    shows_removed: bool,
    /// The `insert into` that sends results to other rules as events, if any.
    insert: Option<Insert>,
    /// The change that each result makes to a store, if any.
    write: Option<Write>,
    /// `Some` if results are collected for an output clause, rather than sent at once.
    pub(crate) buffer: Option<Box<OutputBuffer>>,
    /// For each column, the two ways in which [`Self::preview`] can know its value. It can evaluate
    /// the column once each of the step sets has a taken step. Before that, if the column equals a
    /// part of the rule's key, it can copy the part at the given index.
    previews: Vec<(Vec<StepSet>, Option<usize>)>,
    /// Tells the forecaster how close the rule is to firing. `None` if that is not needed.
    margins: Option<Box<MarginReporter>>,
    /// Whether `margins` measures the `having` condition, rather than the filter.
    measures_having: bool,
    pub(crate) recorder: Option<Box<EvidenceRecorder>>,
    /// Whether every row must go through [`Self::inspect`], even one that fails `having`.
    pub(crate) inspects_every_row: bool,
    /// Whether the rule's alarm needs verdicts, so that a match makes the rule
    /// [watched](crate::Engine::watch).
    pub(crate) has_condition: bool,
    /// Produces verdicts on the alarm's condition. `None` if the projection has none to produce.
    pub(crate) criterion: Option<Box<CriterionEvaluator>>,
    /// Reports which alarms depended on evicted state. `None` if that is not needed.
    pub(crate) losses: Option<Box<LossReporter>>,
    /// Whether the results are sent as [`Output::Tap`]: copies of events for rules in another
    /// engine.
    is_tap: bool,
    /// The column values of the latest result. The buffer is reused.
    pub(crate) values: Vec<Value>,
    /// The values of the remove stream's rows, concatenated. They wait here so that they are sent
    /// after the insert stream's rows.
    removed: Vec<Value>,
    /// The evidence for each row in `removed`.
    removed_evidence: Vec<Option<Evidence>>,
    /// How many insert-stream results have been sent directly, without going through `buffer`.
    /// Callers compare it before and after a row, to learn whether that row gave a result.
    pub(crate) result_count: u64,
}

impl Projection {
    pub(crate) fn new(rule: usize, program: &Program, options: &Options) -> Self {
        let plan = &program.rules()[rule];
        let criterion =
            CriterionEvaluator::new(rule, plan, &[EvaluatedOn::Row, EvaluatedOn::Result]);
        let Options { progress, evidence, verdicts, .. } = *options;
        let margins = MarginReporter::new(rule, plan).filter(|_| progress).map(Box::new);
        let needs = plan.forecast().into_iter().flat_map(|forecast| &forecast.column_dependencies);
        let is_keyed = matches!(plan.placement, plan::Placement::PerKey(_));
        let preview = |(column, needs): (usize, &Vec<StepSet>)| {
            (needs.clone(), plan.key_choice_of(column).filter(|_| is_keyed))
        };
        let measures_having = margins.is_some() && plan.measured_filter().is_none();
        Self {
            rule,
            having: Predicate::of_all(&plan.output.having),
            columns: CompiledExpr::all(&plan.output.values),
            reported: plan.is_reported.then_some(plan.output.streams),
            shows_removed: plan.output.streams == StreamSelector::Remove,
            insert: plan.output.insert,
            write: plan.output.write.clone(),
            buffer: OutputBuffer::new(plan).map(Box::new),
            previews: needs.enumerate().map(preview).collect(),
            measures_having,
            recorder: (evidence && plan.raises_alarms())
                .then(|| Box::new(EvidenceRecorder::new(plan, program.schemas()))),
            inspects_every_row: measures_having || plan.output.clause.is_some(),
            has_condition: verdicts && !plan.criteria().is_empty(),
            criterion: criterion.filter(|_| verdicts).map(Box::new),
            losses: LossReporter::new(rule, plan).filter(|_| verdicts).map(Box::new),
            is_tap: progress && plan.role == plan::PredictionRole::Forwarder,
            margins,
            ..Self::default()
        }
    }

    /// Installs the recorder that builds evidence and, for a why query, records each evaluation of
    /// `having`.
    pub(crate) fn attach(&mut self, recorder: EvidenceRecorder) {
        self.inspects_every_row |= recorder.traces.is_some();
        self.recorder = Some(Box::new(recorder));
    }

    /// Evaluates a row of the insert stream, and sends or buffers its result if `having` holds. A
    /// watched rule also gives its verdict.
    #[inline(always)]
    pub(crate) fn evaluate_inserted(&mut self, env: &Env, lineage: Lineage, cx: &mut RuleContext) {
        let holds = passes(&self.having, env);
        if (!self.inspects_every_row || self.inspect(env, lineage, holds, cx)) && holds {
            self.select(env, lineage, cx);
        }
        // Verdicts come only from events, so skip an evaluation that expiring rows have caused.
        if self.gives_verdicts(cx) && lineage.cause != RowCause::Expiry {
            self.give_verdict(EvaluatedOn::Result, env, cx);
        }
    }

    /// Whether the projection must produce verdicts now: it has a test for the alarm's condition,
    /// and the rule is watched.
    #[inline(always)]
    pub(crate) fn gives_verdicts(&self, cx: &RuleContext) -> bool {
        self.criterion.is_some() && cx.watched.contains(self.rule)
    }

    /// Tests the alarm's condition and sends the verdict, but only if the rule's criterion is to be
    /// evaluated at the point in processing that `on` names.
    #[cold]
    pub(crate) fn give_verdict(&mut self, on: EvaluatedOn, env: &Env, cx: &mut RuleContext) {
        if let Some(criterion) = self.criterion.as_mut().filter(|it| it.evaluated_on == on) {
            criterion.evaluate(env, cx.sink);
        }
    }

    /// Passes a row and its `having` result to the margin reporter, the evidence recorder and the
    /// output buffer, where the rule has them. Returns false if the buffer took the row, so that it
    /// must not be sent now.
    #[cold]
    fn inspect(&mut self, env: &Env, lineage: Lineage, holds: bool, cx: &mut RuleContext) -> bool {
        if let Some(margins) = self.margins.as_mut().filter(|_| self.measures_having) {
            margins.measure(env, holds, cx);
        }
        if let Some(recorder) = self.recorder.as_mut().filter(|_| !self.shows_removed) {
            recorder.trace_having(env, lineage.cause, holds);
        }
        if self.buffer.is_none() {
            return true;
        }
        self.gather(env, lineage, holds);
        self.margins.iter().filter(|_| holds).for_each(|it| it.fire(env, &self.values, cx));
        false
    }

    /// Adds a row to the output buffer, with the select list's values if `having` holds.
    fn gather(&mut self, env: &Env, lineage: Lineage, holds: bool) {
        self.values.clear();
        self.values.extend(self.columns.iter().filter(|_| holds).map(|column| column.get(env)));
        // Build evidence for rows of both the insert and the remove stream, since the output clause
        // decides only later which rows become matches.
        let recorder = self.recorder.as_ref().filter(|_| holds);
        let evidence = recorder.and_then(|it| it.evidence(&self.values, env, lineage));
        let is_removed = lineage.cause == RowCause::Departure;
        if let Some(buffer) = &mut self.buffer {
            buffer.gather(env, is_removed, holds.then_some(&self.values), evidence);
        }
    }

    /// The evidence for a result. `None` unless the row is a match and evidence has been asked for.
    #[inline]
    fn evidence(&self, values: &[Value], env: &Env, lineage: Lineage) -> Option<Evidence> {
        let is_match = self.shows_removed == (lineage.cause == RowCause::Departure);
        self.recorder.as_ref().filter(|_| is_match)?.evidence(values, env, lineage)
    }

    /// Evaluates the select list for a row that has passed `having`, and sends the result.
    fn select(&mut self, env: &Env, lineage: Lineage, cx: &mut RuleContext) {
        self.result_count += 1;
        self.values.clear();
        self.values.extend(self.columns.iter().map(|column| column.get(env)));
        let evidence = self.evidence(&self.values, env, lineage);
        self.send(env.key, &self.values, evidence.as_ref(), StreamSelector::Insert, cx);
        if let Some(margins) = &self.margins {
            margins.fire(env, &self.values, cx);
        }
    }

    /// Evaluates a row of the remove stream now, for [`Projection::flush`] to send.
    pub(crate) fn evaluate_removed(&mut self, env: &Env, lineage: Lineage) {
        let holds = passes(&self.having, env);
        if let Some(recorder) = self.recorder.as_mut().filter(|_| self.shows_removed) {
            recorder.trace_having(env, lineage.cause, holds);
        }
        if self.buffer.is_some() {
            self.gather(env, lineage, holds);
        } else if holds {
            let start = self.removed.len();
            self.removed.extend(self.columns.iter().map(|column| column.get(env)));
            self.removed_evidence.push(self.evidence(&self.removed[start..], env, lineage));
        }
    }

    /// Sends the rows of the remove stream that have been held back.
    pub(crate) fn flush(&mut self, key: &[Value], cx: &mut RuleContext) {
        let width = self.columns.len();
        for (row, evidence) in self.removed_evidence.iter().enumerate() {
            let values = &self.removed[row * width..][..width];
            self.send(key, values, evidence.as_ref(), StreamSelector::Remove, cx);
        }
        self.removed_evidence.clear();
        self.removed.clear();
    }

    /// Sends a result to wherever its `stream` goes: the engine's output, other rules or a store. A
    /// match also makes the rule watched, if its alarm needs verdicts.
    pub(crate) fn send(
        &self,
        key: &[Value],
        values: &[Value],
        evidence: Option<&Evidence>,
        stream: StreamSelector,
        cx: &mut RuleContext,
    ) {
        let row = Row { rule: self.rule, time: cx.now, key, values, evidence };
        match self.reported {
            Some(StreamSelector::Both) if stream == StreamSelector::Remove => {
                (cx.sink)(Output::Retraction(Row { evidence: None, ..row }))
            }
            Some(wanted) if wanted == stream || wanted == StreamSelector::Both => {
                if self.has_condition {
                    cx.watched.add(self.rule);
                }
                (cx.sink)(Output::Match(row))
            }
            None if self.is_tap => (cx.sink)(Output::Tap(row)),
            _ => {}
        }
        if let Some(Insert { streams, ty }) = self.insert
            && (streams == stream || streams == StreamSelector::Both)
        {
            cx.derived.push_event(cx.now, ty, values.iter().cloned());
        }
        if let Some(write) = &self.write {
            cx.write(write, stream, key, values);
        }
    }

    /// The row that an attempt would give if it matched, as far as the steps in `taken` determine
    /// it. Also returns a bit mask of the columns that are still unknown, which are null.
    pub(crate) fn preview(&mut self, env: &Env, taken: StepSet) -> (&[Value], u64) {
        self.values.clear();
        let known = self.columns.iter().zip(&self.previews).map(|(column, (needs, key_part))| {
            let value = if needs.iter().all(|steps| steps & taken != 0) {
                Some(column.get(env))
            } else {
                key_part.and_then(|part| env.key.get(part).cloned())
            };
            let is_known = value.is_some();
            self.values.push(value.into());
            is_known
        });
        let pending = pending_columns(known);
        (&self.values, pending)
    }
}
