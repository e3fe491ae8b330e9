//! The window operator for batches of which only the aggregates are shown. It aggregates each row
//! on arrival, and keeps only the rows that an alarm's evidence shows.

use portent_event::Timestamp;
use portent_plan::{self as plan, AccumulatorKind, AggregateFunction, Expr, Op, WindowBuffer};
use serde::{Deserialize, Serialize};

use super::batch::{BatchSchedule, BatchState};
use super::latest::LatestRows;
use crate::aggregate::{AccumulatorState, Accumulators};
use crate::collections::prefetch;
use crate::context::RuleContext;
use crate::expr::{Accumulator, Env, Predicate, passes};
use crate::operator::output::projection::Projection;
use crate::operator::report::lineage::{Cause, Lineage};

pub(crate) struct TumblingAggregate {
    batch: BatchSchedule,
    filter: Option<Predicate>,
    accumulators: Vec<Accumulator>,
    /// The fields that evidence shows of a row.
    kept: Vec<usize>,
    /// Whether a forced update gives a result when no row enters and none leaves.
    reports_nothing_too: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TumblingState {
    batch: BatchState,
    accumulators: Box<[AccumulatorState]>,
    held: BatchCount,
    /// The previous batch's rows, which count as leaving when the current batch ends.
    released: BatchCount,
    /// The latest rows that have passed `where`.
    latest: LatestRows,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct BatchCount {
    count: usize,
    /// Whether any row has passed `where`.
    has_passed: bool,
}

impl TumblingAggregate {
    /// The error says why the rule needs the batch's rows, or more than one set of aggregates.
    pub(crate) fn new(rule: &plan::Rule) -> Result<Self, &'static str> {
        let plan::Rule { windowing, output, .. } = rule;
        let batch = match &*windowing.windows.buffers {
            [WindowBuffer { policies, batch: Some(batch) }] if policies.is_empty() => batch,
            _ => return Err("the batch is combined with other windows"),
        };
        let reads_row = |expr: &Expr| match expr.op {
            Op::Aggregate { function, .. } => {
                function == AggregateFunction::Window || !expr.args.is_empty()
            }
            ref op => matches!(op, Op::Field(_)),
        };
        let keeps_values = |it: &plan::AccumulatorSpec| {
            it.distinct || it.ever || it.kind == AccumulatorKind::Sorted
        };
        // The general operator evaluates these when the batch ends, and this one on arrival.
        let arguments = windowing.accumulators.iter().flat_map(plan::AccumulatorSpec::exprs);
        let mut per_row = arguments.chain(&windowing.filter);
        let varies = |op: &Op| !op.is_pure() && !matches!(op, Op::Field(_) | Op::Key(_));
        if batch.clock.is_some() {
            Err("the batch takes its time from the rows")
        } else if !windowing.windows.group_by.is_empty() || !windowing.group_by.is_empty() {
            Err("there are groups within a key")
        } else if windowing.is_traced || windowing.uses_prev || !windowing.priors.is_empty() {
            Err("earlier rows are read, as by `prev` or `prior`")
        } else if rule.uses_remove_stream() {
            Err("the remove stream is used")
        } else if !output.per_group || output.results().flat_map(Expr::walk).any(reads_row) {
            Err("the results show single rows")
        } else if windowing.accumulators.iter().any(keeps_values) {
            Err("an aggregate is a median, a mean deviation, `distinct` or `ever`")
        } else if per_row.any(|expr| expr.contains(varies)) || !rule.is_traceable() {
            Err("the rule reads the clock, or uses stores")
        } else {
            Ok(Self {
                batch: BatchSchedule::new(batch),
                filter: Predicate::of_all(&windowing.filter),
                accumulators: windowing.accumulators.iter().map(Accumulator::of_batch).collect(),
                kept: windowing.stored_slots.clone(),
                reports_nothing_too: !windowing.grouped && windowing.filter.is_none(),
            })
        }
    }

    pub(super) fn fresh(&self, now: Timestamp) -> TumblingState {
        let accumulators = self.accumulators.iter().map(Accumulator::fresh).collect();
        let (held, released, latest) = Default::default();
        TumblingState { batch: self.batch.fresh(now), accumulators, held, released, latest }
    }

    pub(super) fn next_due(&self, state: &TumblingState) -> Option<Timestamp> {
        self.batch.next_due(&state.batch)
    }

    #[inline(never)]
    pub(super) fn arrive(
        &self,
        state: &mut TumblingState,
        env: &Env,
        out: &mut Projection,
        cx: &mut RuleContext,
    ) {
        state.held.count += 1;
        if passes(&self.filter, env) {
            state.held.has_passed = true;
            if out.recorder.is_some() {
                state.latest.add(env.now, env.row, &self.kept);
            } else {
                state.latest.skip();
            }
            for (accumulator, own) in self.accumulators.iter().zip(&mut state.accumulators) {
                accumulator.enter(own, state.held.count as u64, env);
            }
        }
        if self.batch.ends_with(&mut state.batch, state.held.count, env.now) {
            self.release(state, env, out, cx);
        }
    }

    pub(super) fn fire_timers(
        &self,
        state: &mut TumblingState,
        env: &Env,
        out: &mut Projection,
        cx: &mut RuleContext,
    ) {
        let has_rows = state.held.count + state.released.count > 0;
        if !self.batch.ends_at(&mut state.batch, has_rows, env.now) {
            return;
        }
        let proves_nothing = cx.in_outage && state.held.count == 0;
        cx.suppress_output_if(proves_nothing, |cx| self.release(state, env, out, cx));
    }

    fn release(
        &self,
        state: &mut TumblingState,
        env: &Env,
        out: &mut Projection,
        cx: &mut RuleContext,
    ) {
        let entering = std::mem::take(&mut state.held);
        let leaving = std::mem::replace(&mut state.released, entering);
        let is_forced = entering.count + leaving.count == 0 && self.reports_nothing_too;
        if entering.has_passed || leaving.has_passed || is_forced {
            let env = &Env { accumulators: Accumulators::General(&state.accumulators), ..*env };
            out.inserted(env, Lineage { cause: Cause::Batch, window: Some(&state.latest) }, cx);
        }
        let pairs = self.accumulators.iter().zip(&mut state.accumulators);
        pairs.for_each(|(accumulator, own)| *own = accumulator.fresh());
        state.latest.clear();
    }
}

impl TumblingState {
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.latest.bytes()
            + self.accumulators.iter().map(AccumulatorState::bytes).sum::<usize>()
    }

    pub(super) fn prefetch_further(&self) {
        prefetch(&*self.accumulators);
    }
}
