//! Runs a rule's match operator and window operator on one key's state, and passes rows from the
//! first to the second.
//!
//! Besides matches, the match operator may report *progress*: that an attempt has taken a step, or
//! has ended.

use portent_event::{Timestamp, Value};
use portent_plan::{EvaluatedOn, Program, StepSet};

use super::state::{KeyState, RuleState};
use crate::collections::RowPool;
use crate::context::{Advance, Options, Outcome, Output, Row, RuleContext, digest_of};
use crate::operator::join::{Delta, Ids, JoinedRow};
use crate::operator::key_context::{AttemptProgress, KeyContext, MatchSignal, Scratch};
use crate::operator::matching::{MatchOperator, MatchState};
use crate::operator::output::projection::Projection;
use crate::operator::report::criterion::CriterionEvaluator;
use crate::operator::window::operator::{WindowInput, WindowOperator};
use crate::physical::PhysicalPlan;

/// A rule's match and window operators, with the buffers between them. In its methods, `slot`
/// selects the key whose state is used.
pub(crate) struct Pipeline {
    /// The rule's number in the program.
    rule: usize,
    pub(crate) matching: MatchOperator,
    pub(crate) window: WindowOperator,
    /// Reports to the alarms which group each event belongs to, so that they know when that group's
    /// window began to fill. The fast path omits the report, which is safe because it never
    /// processes a key's first event.
    arrivals: Option<Box<CriterionEvaluator>>,
    /// Whether attempts report their progress (each step, and how they end) to the forecaster.
    follows_attempts: bool,
    max_attempts: usize,
    rows: RowPool,
    /// The matches and progress that the match operator has produced, until they are forwarded.
    signals: Vec<MatchSignal>,
    /// Reused buffers for the match operator.
    pub(super) scratch: Box<Scratch>,
}

impl Pipeline {
    pub(super) fn new(
        rule: usize,
        program: &Program,
        physical: PhysicalPlan,
        options: &Options,
    ) -> Self {
        let plan = &program.rules()[rule];
        let follows_attempts = options.progress && plan.forecast().is_some();
        let matching = MatchOperator::new(plan, physical.matching.chosen, follows_attempts);
        let projection = Projection::new(rule, program, options);
        let join = matching.join().cloned();
        let arrivals = CriterionEvaluator::new(rule, plan, &[EvaluatedOn::Arrival]);
        Self {
            rule,
            window: WindowOperator::new(plan, physical.window.chosen, join, projection),
            matching,
            arrivals: arrivals.filter(|_| options.verdicts).map(Box::new),
            follows_attempts,
            max_attempts: plan.budget.attempts,
            rows: RowPool::new(plan.windowing.width),
            signals: Vec::new(),
            scratch: Box::default(),
        }
    }

    /// The initial state of a key that is created at `now`.
    pub(super) fn fresh(&self, now: Timestamp) -> KeyState {
        let matching = self.matching.fresh();
        KeyState { matching, window: self.window.fresh(now), last_event: now }
    }

    /// Whether both operators can continue from a restored state.
    pub(crate) fn can_run(&self, state: &KeyState) -> bool {
        self.matching.can_run(&state.matching) && self.window.can_run(&state.window)
    }

    /// Rebuilds a store's indexes in a restored state. A pattern's index of attempts is rebuilt
    /// only if `has_new_thresholds`, that is, if an edit changed the constants in its conditions.
    pub(crate) fn reindex(&self, key: &[Value], state: &mut KeyState, has_new_thresholds: bool) {
        if let (true, MatchOperator::Pattern(pattern), MatchState::Pattern(state)) =
            (has_new_thresholds, &self.matching, &mut state.matching)
        {
            pattern.reindex(state, key);
        }
        if let Some((table, state)) = self.window.table.as_ref().zip(state.window.table_mut()) {
            table.reindex(state);
        }
    }

    /// Starts the match operator for the new key in `slot`.
    pub(super) fn start(&mut self, state: &mut RuleState, slot: usize, cx: &RuleContext) {
        self.run_match_operator(state, slot, cx, MatchOperator::start);
        // Discard any match: as in Esper, a pattern that is true before any event has arrived
        // reports nothing.
        self.signals.clear();
    }

    /// Processes an event that has passed the filters of these steps.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        state: &mut RuleState,
        slot: usize,
        event: &[Value],
        steps: StepSet,
        cx: &mut RuleContext,
    ) {
        let MatchOperator::Stream = self.matching else {
            return self.offer(state, slot, event, steps, cx);
        };
        let (key, own) = state.keys.entry(slot);
        if let Some(arrivals) = &mut self.arrivals {
            arrivals.evaluate(&cx.env(key, event), cx.sink);
        }
        self.window.arrive(&mut own.window, key, event, &mut state.budget, cx);
    }

    /// Gives an event to the match operator, and forwards the matches and progress that result.
    #[inline(never)]
    fn offer(
        &mut self,
        state: &mut RuleState,
        slot: usize,
        event: &[Value],
        steps: StepSet,
        cx: &mut RuleContext,
    ) {
        self.run_match_operator(state, slot, cx, |matching, own, cx| {
            matching.offer(own, event, steps, cx)
        });
        if self.signals.is_empty() {
            return;
        }
        // A match's row has only the fields that the rule reads. Record all fields of the event
        // that completed the match, for evidence.
        if let Some(recorder) = &mut self.window.projection.recorder
            && self.signals.iter().any(|signal| matches!(signal, MatchSignal::Complete(..)))
        {
            recorder.completion =
                Some(recorder.describe_event(steps.trailing_zeros() as usize, event, Some(cx.now)));
        }
        self.forward_signals(state, slot, event, cx);
        if let Some(recorder) = &mut self.window.projection.recorder {
            recorder.completion = None;
        }
    }

    pub(super) fn fire_timers(&mut self, state: &mut RuleState, slot: usize, cx: &mut RuleContext) {
        let (key, own) = state.keys.entry(slot);
        self.window.fire_timers(&mut own.window, key, &mut state.budget, cx);
        self.run_and_forward(state, slot, cx, MatchOperator::fire_timers);
    }

    /// Gives the window operator an input other than a single row, such as a join's changed rows.
    pub(super) fn apply(
        &mut self,
        state: &mut RuleState,
        slot: usize,
        input: WindowInput,
        cx: &mut RuleContext,
    ) {
        let (key, own) = state.keys.entry(slot);
        self.window.apply(&mut own.window, key, input, &mut state.budget, cx);
    }

    /// Frees the memory that is kept for reuse.
    pub(super) fn release_memory(&mut self) {
        self.rows = RowPool::new(self.rows.width());
        self.window.release_memory();
        (self.signals, self.scratch) = Default::default();
    }

    /// Runs `work` on the match operator and a key's state, and then forwards the matches and
    /// progress that result.
    pub(super) fn run_and_forward<T>(
        &mut self,
        state: &mut RuleState,
        slot: usize,
        cx: &mut RuleContext,
        work: impl FnOnce(&MatchOperator, &mut MatchState, &mut KeyContext) -> T,
    ) -> T {
        let result = self.run_match_operator(state, slot, cx, work);
        self.forward_signals(state, slot, &[], cx);
        result
    }

    /// Runs `work` on the match operator and a key's state, and leaves its output in `signals`.
    fn run_match_operator<T>(
        &mut self,
        state: &mut RuleState,
        slot: usize,
        cx: &RuleContext,
        work: impl FnOnce(&MatchOperator, &mut MatchState, &mut KeyContext) -> T,
    ) -> T {
        let RuleState { keys, attempt_ids, budget } = state;
        let (key, own) = keys.entry(slot);
        let cx = &mut KeyContext {
            now: cx.now,
            ordinal: cx.ordinal,
            key,
            stores: cx.stores,
            attempt_ids: self.follows_attempts.then_some(attempt_ids),
            budget,
            rows: &mut self.rows,
            signals: &mut self.signals,
            scratch: &mut self.scratch,
        };
        let result = work(&self.matching, &mut own.matching, cx);
        if budget.attempts > self.max_attempts {
            budget.check_soon();
        }
        result
    }

    /// Sends completed rows to the window operator, and the progress of attempts to the sink.
    fn forward_signals(
        &mut self,
        state: &mut RuleState,
        slot: usize,
        event: &[Value],
        cx: &mut RuleContext,
    ) {
        let (key, own) = state.keys.entry(slot);
        let (rule, time) = (self.rule, cx.now);
        let report_outcome = |progress, values: Option<&[Value]>, cx: &mut RuleContext| {
            let AttemptProgress { id: attempt, taken, .. } = progress;
            let (fired, values) = (values.is_some(), values.unwrap_or_default());
            let key_digest = if fired { digest_of(key) } else { 0 };
            let outcome = Outcome { rule, time, attempt, taken, fired, values, key_digest };
            (cx.sink)(Output::Outcome(outcome))
        };
        // The matches that one event completes in a `match_recognize` enter the window together.
        let is_one_change =
            matches!(self.matching, MatchOperator::Recognize(_)) && self.window.takes_changes();
        let mut entered = Vec::new();
        for signal in self.signals.drain(..) {
            match signal {
                MatchSignal::Complete(row, _) if is_one_change => {
                    entered.push(JoinedRow { ids: Ids::new(), row: row.to_vec() })
                }
                MatchSignal::Complete(row, progress) => {
                    let fired =
                        self.window.arrive(&mut own.window, key, &row, &mut state.budget, cx);
                    if let Some(progress) = progress.filter(|_| self.follows_attempts) {
                        let values = fired.then(|| &*self.window.projection.values);
                        report_outcome(progress, values, cx);
                    }
                    self.rows.recycle(row);
                }
                _ if !self.follows_attempts => {}
                MatchSignal::Advanced(bound, AttemptProgress { id: attempt, taken, deadline }) => {
                    let env = &cx.env(key, &bound);
                    let (values, pending) = self.window.projection.preview(env, taken);
                    let row = Row::new(rule, time, key, values);
                    let advance = Advance { row, pending, event, attempt, taken, deadline };
                    (cx.sink)(Output::Advance(advance));
                    self.rows.recycle(bound);
                }
                MatchSignal::Failed(progress) => report_outcome(progress, None, cx),
            }
        }
        if !entered.is_empty() {
            self.apply(state, slot, WindowInput::Change(Delta { entered, left: Vec::new() }), cx);
        }
    }
}
