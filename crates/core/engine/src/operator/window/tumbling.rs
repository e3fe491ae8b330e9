//! The window operator for batch windows whose results read only aggregates. It aggregates each row
//! on arrival, and keeps only the rows that an alarm's evidence shows.

use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, AccumulatorKind, AggregateFunction, Expr, Op, WindowBuffer};
use serde::{Deserialize, Serialize};

use super::batch::{BatchSchedule, BatchState};
use crate::aggregate::{AccumulatorState, Accumulators};
use crate::collections::{prefetch, row_bytes};
use crate::context::MAX_READINGS;
use crate::expr::{Accumulator, Env, Predicate, passes};
use crate::operator::output::emitter::Emitter;
use crate::operator::report::lineage::{HeldRow, HeldRows, Lineage, RowCause};

/// A rule's compiled batch-window aggregation. Each key has its own [`TumblingState`].
pub(crate) struct TumblingAggregate {
    batch: BatchSchedule,
    /// The `where` condition.
    filter: Option<Predicate>,
    accumulators: Vec<Accumulator>,
    /// The slots of a row's fields that evidence shows.
    evidence_slots: Vec<usize>,
    /// Whether `FORCE_UPDATE` makes a batch give a result even if no row enters or leaves.
    reports_empty_batches: bool,
}

/// One key's current batch.
#[derive(Serialize, Deserialize)]
pub(crate) struct TumblingState {
    batch: BatchState,
    accumulators: Box<[AccumulatorState]>,
    /// The row count of the batch that is filling.
    held: BatchCount,
    /// The row count of the previous batch, whose rows leave when the current batch ends.
    released: BatchCount,
    /// The latest rows that have passed `where`.
    latest: LatestRows,
}

/// How many rows a batch has had.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct BatchCount {
    /// The number of rows, including those that failed `where`.
    count: usize,
    /// Whether any row has passed `where`.
    has_passed: bool,
}

impl TumblingAggregate {
    /// The tumbling aggregate for a rule. The error says why the rule needs the general operator.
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
            use AccumulatorKind as K;
            match it.kind {
                K::Sorted => true,
                K::Count
                | K::IntegerSum
                | K::Sum
                | K::Moments
                | K::MinMax
                | K::Min
                | K::Max
                | K::FirstLast
                | K::Values => it.distinct || it.ever,
            }
        };
        // The general operator evaluates `where` and the aggregates' arguments when the batch ends,
        // while this operator evaluates them on arrival. The results agree only if those
        // expressions depend on nothing but the row and the key.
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
        } else if !output.per_group || output.result_exprs().flat_map(Expr::walk).any(reads_row) {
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
                evidence_slots: windowing.stored_slots.clone(),
                reports_empty_batches: !windowing.grouped && windowing.filter.is_none(),
            })
        }
    }

    /// The initial state of a key that is created at `now`.
    pub(super) fn fresh(&self, now: Timestamp) -> TumblingState {
        let accumulators = self.accumulators.iter().map(Accumulator::fresh).collect();
        let (held, released, latest) = Default::default();
        TumblingState { batch: self.batch.fresh(now), accumulators, held, released, latest }
    }

    pub(super) fn next_due(&self, state: &TumblingState) -> Option<Timestamp> {
        self.batch.next_due(&state.batch)
    }

    #[inline(never)]
    pub(super) fn arrive(&self, state: &mut TumblingState, env: &Env, out: &mut Emitter) {
        state.held.count += 1;
        if passes(&self.filter, env) {
            state.held.has_passed = true;
            if out.projection.recorder.is_some() {
                state.latest.add(env.now, env.row, &self.evidence_slots);
            } else {
                state.latest.skip();
            }
            for (accumulator, own) in self.accumulators.iter().zip(&mut state.accumulators) {
                accumulator.enter(own, state.held.count as u64, env);
            }
        }
        if self.batch.ends_with(&mut state.batch, state.held.count, env.now) {
            self.release(state, env, out);
        }
    }

    pub(super) fn fire_timers(&self, state: &mut TumblingState, env: &Env, out: &mut Emitter) {
        let has_rows = state.held.count + state.released.count > 0;
        if self.batch.ends_at(&mut state.batch, has_rows, env.now) {
            let proves_nothing = out.cx.in_outage && state.held.count == 0;
            out.suppress_if(proves_nothing, |out| self.release(state, env, out));
        }
    }

    /// Ends the batch: gives its result, if any, and empties the aggregates.
    fn release(&self, state: &mut TumblingState, env: &Env, out: &mut Emitter) {
        let entering = std::mem::take(&mut state.held);
        let leaving = std::mem::replace(&mut state.released, entering);
        let is_forced = entering.count + leaving.count == 0 && self.reports_empty_batches;
        if entering.has_passed || leaving.has_passed || is_forced {
            let env = &Env { accumulators: Accumulators::General(&state.accumulators), ..*env };
            let lineage = Lineage { cause: RowCause::Batch, window: Some(&state.latest) };
            out.projection.evaluate_inserted(env, lineage, out.cx);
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

    /// Prefetches the accumulators, which are in an allocation of their own.
    pub(super) fn prefetch_further(&self) {
        prefetch(&*self.accumulators);
    }
}

/// The latest rows of a batch, up to the [`MAX_READINGS`] that evidence shows.
#[derive(Default, Serialize, Deserialize)]
struct LatestRows {
    /// Each row with its time, in a ring: row number `n` is at `n % MAX_READINGS`.
    rows: Vec<(Timestamp, Vec<Value>)>,
    /// How many rows have been written to `rows` in this batch since the last skipped row.
    added: usize,
    /// How many earlier rows of the batch were counted but not stored.
    skipped: usize,
}

impl LatestRows {
    /// Adds a row, of which only the `kept` slots are copied.
    fn add(&mut self, time: Timestamp, row: &[Value], kept: &[usize]) {
        let position = self.added % MAX_READINGS;
        if position == self.rows.len() {
            self.rows.push((time, vec![Value::Null; row.len()]));
        }
        let (own_time, values) = &mut self.rows[position];
        *own_time = time;
        kept.iter().for_each(|&slot| values[slot] = row[slot].clone());
        self.added += 1;
    }

    /// Counts a row without storing it, as when evidence is off. Also forgets the stored rows,
    /// which are no longer the latest.
    #[inline]
    fn skip(&mut self) {
        self.skipped += 1 + std::mem::take(&mut self.added);
    }

    fn clear(&mut self) {
        (self.added, self.skipped) = (0, 0);
    }

    fn bytes(&self) -> usize {
        size_of_val(&*self.rows) + self.rows.iter().map(|(_, row)| row_bytes(row)).sum::<usize>()
    }
}

impl HeldRows for LatestRows {
    fn latest_and_total(&self, _: RowCause, _: &Env) -> (Vec<HeldRow<'_>>, usize) {
        let rows = (0..self.added).rev().take(MAX_READINGS).map(|number| {
            let (time, row) = &self.rows[number % MAX_READINGS];
            HeldRow { time: Some(*time), row, arguments: Vec::new() }
        });
        (rows.collect(), self.skipped + self.added)
    }
}
