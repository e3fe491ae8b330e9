//! The stage for batches of which only the aggregates are seen. It folds each row in as it comes,
//! and keeps only those that an alarm's evidence shows.

use portent_event::Timestamp;
use portent_plan::{self as plan, AccumulatorKind, AggregateFunction, Expr, Op, WindowBuffer};
use serde::{Deserialize, Serialize};

use super::batch::{Batch, BatchState};
use super::grounds::{Cause, Grounds, Held};
use super::latest::LatestRows;
use super::projection::Projection;
use crate::aggregate::{Lane, LaneState, Lanes};
use crate::blind::quietly;
use crate::containers::prefetch;
use crate::eval::{Env, Test, passes};
use crate::output::Turn;

pub(crate) struct Tumbling {
    batch: Batch,
    filter: Option<Test>,
    lanes: Vec<Lane>,
    /// The fields that evidence shows of a row.
    kept: Vec<usize>,
    /// Whether a forced update gives a result when no row enters and none leaves.
    reports_nothing_too: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TumblingState {
    batch: BatchState,
    lanes: Box<[LaneState]>,
    held: Rows,
    /// Those of the batch before, which count as leaving when this one ends.
    released: Rows,
    /// Of those that have passed `where`.
    latest: LatestRows,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Rows {
    count: usize,
    /// Whether any has passed `where`.
    has_passed: bool,
}

impl Tumbling {
    /// Whether no one could tell it from the general stage.
    pub(crate) fn suits(rule: &plan::Rule) -> bool {
        let plan::Rule { windowing: stage, output, .. } = rule;
        let [WindowBuffer { policies: limits, batch: Some(batch) }] = &*stage.windows.buffers
        else {
            return false;
        };
        let is_plain = limits.is_empty() && batch.clock.is_none() && rule.is_traceable();
        let is_whole = stage.windows.group_by.is_empty() && stage.group_by.is_empty();
        let reads_row = |expr: &Expr| match expr.op {
            Op::Aggregate { function: reading, .. } => {
                reading == AggregateFunction::Window || !expr.args.is_empty()
            }
            ref op => matches!(op, Op::Field(_)),
        };
        let shows_rows = stage.is_traced
            || stage.uses_prev
            || !stage.priors.is_empty()
            || !output.per_group
            || rule.uses_remove_stream()
            || output.values.iter().chain(&output.having).flat_map(Expr::walk).any(reads_row);
        let folds = |lane: &plan::AccumulatorSpec| {
            !(lane.distinct || lane.ever || lane.kind == AccumulatorKind::Sorted)
        };
        // The general stage evaluates these when the batch ends.
        let mut of_rows =
            stage.accumulators.iter().flat_map(plan::AccumulatorSpec::exprs).chain(&stage.filter);
        let is_timeless = |expr: &Expr| {
            !expr.contains(|op| !op.is_pure() && !matches!(op, Op::Field(_) | Op::Key(_)))
        };
        is_plain
            && is_whole
            && !shows_rows
            && stage.accumulators.iter().all(folds)
            && of_rows.all(is_timeless)
    }

    pub(super) fn new(rule: &plan::Rule) -> Option<Self> {
        let stage = &rule.windowing;
        Some(Self {
            batch: Batch::new(stage.windows.batch().filter(|_| Self::suits(rule))?),
            filter: Test::of_all(&stage.filter),
            lanes: stage.accumulators.iter().map(Lane::of_batch).collect(),
            kept: stage.stored_slots.clone(),
            reports_nothing_too: !stage.grouped && stage.filter.is_none(),
        })
    }

    pub(super) fn fresh(&self, now: Timestamp) -> TumblingState {
        let (lanes, none) = (self.lanes.iter().map(Lane::fresh).collect(), Rows::default());
        let (batch, latest) = (self.batch.fresh(now), LatestRows::default());
        TumblingState { batch, lanes, held: none, released: none, latest }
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
        turn: &mut Turn,
    ) {
        state.held.count += 1;
        if passes(&self.filter, env) {
            state.held.has_passed = true;
            if out.witness.is_some() {
                state.latest.add(env.now, env.row, &self.kept);
            } else {
                state.latest.skip();
            }
            for (lane, own) in self.lanes.iter().zip(&mut state.lanes) {
                lane.enter(own, state.held.count as u64, env);
            }
        }
        if self.batch.ends_with(&mut state.batch, state.held.count, env.now) {
            self.release(state, env, out, turn);
        }
    }

    pub(super) fn fire_timers(
        &self,
        state: &mut TumblingState,
        env: &Env,
        out: &mut Projection,
        turn: &mut Turn,
    ) {
        let has_rows = state.held.count + state.released.count > 0;
        if !self.batch.ends_at(&mut state.batch, has_rows, env.now) {
            return;
        }
        if turn.is_blind && state.held.count == 0 {
            quietly(turn, |turn| self.release(state, env, out, turn));
        } else {
            self.release(state, env, out, turn);
        }
    }

    fn release(&self, state: &mut TumblingState, env: &Env, out: &mut Projection, turn: &mut Turn) {
        let entering = std::mem::take(&mut state.held);
        let leaving = std::mem::replace(&mut state.released, entering);
        let is_forced = entering.count + leaving.count == 0 && self.reports_nothing_too;
        if entering.has_passed || leaving.has_passed || is_forced {
            let env = &Env { lanes: Lanes::Folded(&state.lanes), ..*env };
            out.inserted(
                env,
                Grounds { cause: Cause::Batch, window: Held::Latest(&state.latest) },
                turn,
            );
        }
        self.lanes.iter().zip(&mut state.lanes).for_each(|(lane, own)| *own = lane.fresh());
        state.latest.clear();
    }
}

impl TumblingState {
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.latest.bytes()
            + self.lanes.iter().map(LaneState::bytes).sum::<usize>()
    }

    pub(super) fn prefetch_further(&self) {
        prefetch(&*self.lanes);
    }
}
