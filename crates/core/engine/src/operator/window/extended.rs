//! Extends the general window operator with changes of many rows at once, as a join produces, and
//! with an *output clause* (such as `output` or `order by`), which decides which results are sent,
//! and when.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashSet;
use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, RemovalOrder};
use serde::{Deserialize, Serialize};

use super::general::{GeneralState, GeneralWindow};
use super::groups::Incoming;
use super::output_clause::{ClauseContext, OutputClause, OutputState};
use crate::aggregate::AccumulatorState;
use crate::collections::{WindowRow, earliest};
use crate::expr::{Env, StoreVersion};
use crate::operator::join::{Delta, Ids, Join, JoinedRow};
use crate::operator::output::emitter::Emitter;
use crate::operator::output::projection::Projection;

/// The approximate bytes that each row adds to [`ExtendedState::counted`].
const BYTES_PER_ROW: usize = 96;

/// A method of [`OutputClause`] for [`ExtendedWindow::run_clause`] to call.
type ClauseFn = fn(&OutputClause, &mut OutputState, &mut ClauseContext);

/// The window operator of a rule that has a join or an output clause, keeps aggregates in a store,
/// or aggregates the matches of a `match_recognize`.
pub(super) struct ExtendedWindow {
    general: GeneralWindow,
    join: Option<Arc<Join>>,
    /// Whether the rule keeps aggregates or groups of a join's rows from one change to the next. A
    /// `unidirectional` join does not: it aggregates each change afresh.
    aggregates_join_rows: bool,
    /// Whether each joined row is tracked in [`ExtendedState::counted`], so that it can later be
    /// removed by its id.
    tracks_row_ids: bool,
    clause: Option<OutputClause>,
}

/// One key's state in an [`ExtendedWindow`].
#[derive(Serialize, Deserialize)]
pub(crate) struct ExtendedState {
    general: GeneralState,
    /// For each joined row that is in the aggregates, by the ids of its sides' rows: the id that
    /// the accumulators know it by, and its [marks](WindowRow::marks).
    counted: BTreeMap<Ids, (u64, u64)>,
    clause: Option<OutputState>,
}

impl ExtendedState {
    pub(super) fn item_count(&self, counts_rows: bool) -> usize {
        self.general.item_count(counts_rows)
    }

    pub(super) fn bytes(&self) -> usize {
        self.general.bytes()
            + self.counted.len() * BYTES_PER_ROW
            + self.clause.as_ref().map_or(0, OutputState::bytes)
    }

    pub(super) fn accumulators(&self, group: &[Value]) -> Option<&[AccumulatorState]> {
        self.general.groups.find(group).map(|group| &*group.accumulators)
    }
}

impl ExtendedWindow {
    pub(super) fn new(rule: &plan::Rule, join: Option<Arc<Join>>) -> Self {
        let has_groups = rule.windowing.grouped || !rule.windowing.accumulators.is_empty();
        let aggregates_join_rows =
            has_groups && join.as_ref().is_some_and(|join| !join.is_unidirectional);
        Self {
            general: GeneralWindow::new(rule),
            aggregates_join_rows,
            tracks_row_ids: aggregates_join_rows
                && rule.windowing.removal_order == RemovalOrder::AnyOrder,
            join,
            clause: rule.output.clause.as_ref().map(|plan| OutputClause::new(rule, plan)),
        }
    }

    /// An empty state for a key that is created at `now`.
    pub(super) fn fresh(&self, now: Timestamp) -> ExtendedState {
        let clause = self.clause.as_ref().map(|clause| clause.fresh(now));
        ExtendedState { general: self.general.fresh(now), counted: BTreeMap::new(), clause }
    }

    /// Whether the state equals a fresh one, so that its key can be dropped.
    pub(super) fn is_idle(&self, state: &ExtendedState) -> bool {
        let clause = self.clause.as_ref().zip(state.clause.as_ref());
        self.general.is_idle(&state.general)
            && state.counted.is_empty()
            && clause.is_none_or(|(it, state)| it.is_idle(state))
    }

    pub(super) fn next_due(&self, state: &ExtendedState) -> Option<Timestamp> {
        let of_clause = state.clause.as_ref().and_then(OutputState::next_due);
        earliest(self.general.next_due(&state.general), of_clause)
    }

    /// Adds the row in `env` to the window, and runs the output clause on the results.
    pub(super) fn arrive(&mut self, state: &mut ExtendedState, env: &Env, out: &mut Emitter) {
        self.general.arrive(&mut state.general, env, out);
        self.run_clause(state, OutputClause::process_changes, env, out);
    }

    pub(super) fn fire_timers(&mut self, state: &mut ExtendedState, env: &Env, out: &mut Emitter) {
        self.general.fire_timers(&mut state.general, env, out);
        self.run_clause(state, OutputClause::process_changes, env, out);
        self.run_clause(state, OutputClause::fire_timers, env, out);
    }

    /// Gives the results that are due when the key's context partition ends.
    pub(super) fn end(&mut self, state: &mut ExtendedState, env: &Env, out: &mut Emitter) {
        self.run_clause(state, OutputClause::end_partition, env, out);
    }

    /// Resets the aggregates of the group with this `key`. Does nothing if the rule has a join or a
    /// window, whose rows would later be removed from aggregates that no longer include them.
    pub(super) fn forget_group(&self, state: &mut ExtendedState, key: &[Value]) {
        if self.join.is_none() {
            self.general.forget_group(&mut state.general, key);
        }
    }

    /// Runs `call` on the output clause, if the rule has one.
    fn run_clause(&self, state: &mut ExtendedState, call: ClauseFn, env: &Env, out: &mut Emitter) {
        if let Some((clause, held)) = self.clause.as_ref().zip(state.clause.as_mut()) {
            let join = self.join.as_deref();
            let is_changing = !out.buffer().is_empty();
            let (window, general) = (&self.general, &state.general);
            call(clause, held, &mut ClauseContext { window, general, join, is_changing, env, out });
        }
    }

    /// Applies the entering and leaving rows of a join, or the matches of a `match_recognize`, as
    /// one change. Then runs the output clause.
    pub(super) fn apply(
        &mut self,
        state: &mut ExtendedState,
        delta: Delta,
        env: &Env,
        out: &mut Emitter,
    ) {
        if self.join.as_ref().is_some_and(|join| join.is_unidirectional) {
            state.general.groups = self.general.grouping.fresh();
        } else if delta.entered.is_empty() && delta.left.is_empty() {
            return;
        }
        self.change(state, delta, env, out);
        self.run_clause(state, OutputClause::process_changes, env, out);
    }

    /// Loads into a new state the rows that the join's stores already hold, as after an edit. No
    /// results are sent for them.
    pub(super) fn prime(&mut self, state: &mut ExtendedState, env: &Env, out: &mut Emitter) {
        let Some(join) = self.join.as_ref().filter(|_| self.aggregates_join_rows) else { return };
        let delta = Delta { entered: join.all_rows(env, StoreVersion::Before), left: Vec::new() };
        if delta.entered.is_empty() {
            return;
        } else if self.clause.is_none() {
            let projection = &mut Projection::default();
            let silent = &mut Emitter { projection, budget: out.budget, cx: out.cx };
            return self.change(state, delta, env, silent);
        }
        self.change(state, delta, env, out);
        let clause = self.clause.iter().zip(&mut state.clause);
        clause.for_each(|(clause, held)| clause.discard_changes(held, out));
    }

    /// Applies joined rows that enter and leave to their groups, without running the output clause.
    fn change(&mut self, state: &mut ExtendedState, delta: Delta, env: &Env, out: &mut Emitter) {
        let Delta { entered, left } = delta;
        out.budget.charge(entered.len() + left.len());
        // Collect the ids of the leaving rows. A row that enters and leaves in the same change (as
        // when a sort window refuses it) must not be added to the aggregates.
        let gone = HashSet::<&Ids>::from_iter(
            left.iter().filter(|_| self.tracks_row_ids).map(|it| &it.ids),
        );
        let entry =
            |(id, marks), row: &[Value]| WindowRow { id, time: env.now, marks, row: row.into() };
        let grouping = &mut self.general.grouping;
        let mut leaving = Vec::from_iter(left.iter().map(|JoinedRow { ids, row }| {
            let uncounted = || (0, grouping.marks_for(&Env { row, ..*env }));
            entry(state.counted.remove(ids).unwrap_or_else(uncounted), row)
        }));
        let GeneralState { arrivals, groups, .. } = &mut state.general;
        let numbered = entered.iter().zip(*arrivals + 1..);
        let mut entering = Vec::from_iter(numbered.map(|(JoinedRow { ids, row }, id)| {
            entry((if gone.contains(ids) { 0 } else { id }, 0), row)
        }));
        *arrivals += entering.len() as u64;
        grouping.apply_change(groups, env, Incoming::Rows(&mut entering), &mut leaving, out);
        if self.tracks_row_ids {
            let counted = entered.into_iter().zip(entering).filter(|(_, entry)| entry.id != 0);
            state.counted.extend(counted.map(|(it, entry)| (it.ids, (entry.id, entry.marks))));
        } else {
            self.general.limit_groups(&mut state.general, env, out);
        }
    }
}
