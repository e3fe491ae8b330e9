//! A rule's window operator, which passes each key's rows to the algorithm that its state is for.

use std::sync::Arc;

use portent_event::{Timestamp, Value};
use portent_plan as plan;
use serde::{Deserialize, Serialize};

use super::data_window::RowVisitor;
use super::extended::{ExtendedState, ExtendedWindow};
use super::general::{GeneralState, GeneralWindow};
use super::sliding::{SlidingAggregate, SlidingState};
use super::table::{IndexedTable, TableState};
use super::tumbling::{TumblingAggregate, TumblingState};
use crate::aggregate::AccumulatorState;
use crate::collections::prefetch;
use crate::context::{BudgetTracker, RuleContext};
use crate::expr::{Predicate, passes};
use crate::operator::join::{Delta, Join};
use crate::operator::output::emitter::Emitter;
use crate::operator::output::projection::Projection;
use crate::operator::report::lineage::Lineage;

/// How a rule's rows are windowed and aggregated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum WindowAlgorithm {
    /// Rows are only filtered by `where`, so no state is kept.
    Filter,
    /// Running totals over one length or time window, whose rows are packed into a ring buffer.
    SlidingAggregate,
    /// Keeps a batch window's aggregates, and not its rows.
    TumblingAggregate,
    /// Keeps the window's rows, and so supports any windows, groups and aggregates.
    GeneralWindow,
    /// The general window, extended to process many rows as one change (for joins), and to buffer
    /// results (for `output`, `order by`, `limit` and `distinct`).
    ExtendedWindow,
    /// Keeps a store's whole rows, with hash indexes, for other rules to read.
    IndexedTable,
}

/// One key's window state, by the algorithm that owns it. Checkpoints store a variant's index, so
/// new variants go last.
#[derive(Serialize, Deserialize)]
pub(crate) enum WindowState {
    Filter,
    Sliding(SlidingState),
    Tumbling(Box<TumblingState>),
    General(Box<GeneralState>),
    Extended(Box<ExtendedState>),
    Table(Box<TableState>),
}

/// The inputs of an [`ExtendedWindow`] other than single rows and timers.
pub(crate) enum WindowInput {
    /// The key is new, so its window is filled from the rows that the joined stores already hold.
    Start,
    /// These rows enter and leave together.
    Change(Delta),
    /// The key's context partition ends.
    End,
}

/// A rule's window operator, with every algorithm that can run the rule. A restored key stays on
/// the algorithm that wrote its state, so a new release can plan differently and lose no state.
pub(crate) struct WindowOperator {
    /// The algorithm that new keys use.
    planned: WindowAlgorithm,
    /// The `where` condition, if the algorithm is [`WindowAlgorithm::Filter`].
    filter: Option<Predicate>,
    sliding: Option<SlidingAggregate>,
    tumbling: Option<Box<TumblingAggregate>>,
    general: Option<Box<GeneralWindow>>,
    extended: Option<Box<ExtendedWindow>>,
    pub(crate) table: Option<Box<IndexedTable>>,
    pub(crate) projection: Projection,
}

/// Unwraps the algorithm that a key's state needs. Panics if it was not built for this rule.
#[inline(always)]
fn expect_built<T>(algorithm: Option<T>) -> T {
    algorithm.expect("a restored state was not checked with `can_run`")
}

impl WindowOperator {
    pub(crate) fn new(
        rule: &plan::Rule,
        planned: WindowAlgorithm,
        join: Option<Arc<Join>>,
        projection: Projection,
    ) -> Self {
        use WindowAlgorithm as A;
        let is_window =
            matches!(planned, A::SlidingAggregate | A::TumblingAggregate | A::GeneralWindow);
        let store = rule.stores.own.as_ref().filter(|_| planned == A::IndexedTable);
        Self {
            planned,
            filter: (planned == A::Filter)
                .then(|| Predicate::of_all(&rule.windowing.filter))
                .flatten(),
            sliding: is_window.then(|| SlidingAggregate::new(rule).ok()).flatten(),
            tumbling: is_window.then(|| TumblingAggregate::new(rule).ok().map(Box::new)).flatten(),
            general: is_window.then(|| Box::new(GeneralWindow::new(rule))),
            extended: (planned == A::ExtendedWindow)
                .then(|| Box::new(ExtendedWindow::new(rule, join))),
            table: store.map(|store| Box::new(IndexedTable::new(rule, store))),
            projection,
        }
    }

    /// The state of a new key.
    pub(crate) fn fresh(&self, now: Timestamp) -> WindowState {
        use {WindowAlgorithm as A, WindowState as S};
        match self.planned {
            A::Filter => S::Filter,
            A::SlidingAggregate => S::Sliding(expect_built(self.sliding.as_ref()).fresh()),
            A::TumblingAggregate => {
                S::Tumbling(expect_built(self.tumbling.as_ref()).fresh(now).into())
            }
            A::GeneralWindow => S::General(expect_built(self.general.as_ref()).fresh(now).into()),
            A::ExtendedWindow => {
                S::Extended(expect_built(self.extended.as_ref()).fresh(now).into())
            }
            A::IndexedTable => S::Table(expect_built(self.table.as_ref()).fresh(now).into()),
        }
    }

    /// Whether this operator can continue from a restored state, whichever algorithm made it.
    pub(crate) fn can_run(&self, state: &WindowState) -> bool {
        match state {
            WindowState::Sliding(_) => self.sliding.is_some(),
            WindowState::Tumbling(_) => self.tumbling.is_some(),
            WindowState::General(_) => self.general.is_some(),
            _ => state.algorithm() == self.planned,
        }
    }

    /// Adds a row to a key's window. Returns true if the rule produced a result.
    #[inline(always)]
    pub(crate) fn arrive(
        &mut self,
        state: &mut WindowState,
        key: &[Value],
        row: &[Value],
        budget: &mut BudgetTracker,
        cx: &mut RuleContext,
    ) -> bool {
        let env = &cx.env(key, row);
        let results_before = self.projection.result_count;
        let out = &mut Emitter { projection: &mut self.projection, budget, cx };
        match state {
            WindowState::Filter => {
                if passes(&self.filter, env) {
                    out.projection.evaluate_inserted(env, Lineage::ALONE, out.cx);
                }
            }
            WindowState::Sliding(it) => {
                expect_built(self.sliding.as_ref()).arrive(it, (key, row), out.projection, out.cx)
            }
            WindowState::Tumbling(it) => expect_built(self.tumbling.as_ref()).arrive(it, env, out),
            WindowState::General(it) => expect_built(self.general.as_mut()).arrive(it, env, out),
            WindowState::Extended(it) => expect_built(self.extended.as_mut()).arrive(it, env, out),
            WindowState::Table(it) => expect_built(self.table.as_ref()).add(it, env, out.budget),
        }
        self.projection.result_count != results_before
    }

    /// The parts that the fast path calls directly, if the rule has a sliding aggregate.
    #[inline(always)]
    pub(crate) fn sliding(&mut self) -> Option<(&SlidingAggregate, &mut Projection)> {
        Some((self.sliding.as_ref()?, &mut self.projection))
    }

    /// Whether a key's state has separate allocations for [`WindowState::prefetch_further`] to load.
    pub(crate) fn has_deep_states(&self) -> bool {
        self.tumbling.is_some() || self.sliding.as_ref().is_some_and(SlidingAggregate::keeps_sorted)
    }

    pub(crate) fn fire_timers(
        &mut self,
        state: &mut WindowState,
        key: &[Value],
        budget: &mut BudgetTracker,
        cx: &mut RuleContext,
    ) {
        let env = &cx.env(key, &[]);
        let out = &mut Emitter { projection: &mut self.projection, budget, cx };
        match state {
            WindowState::Filter => {}
            WindowState::Sliding(it) => {
                expect_built(self.sliding.as_ref()).fire_timers(it, key, out)
            }
            WindowState::Tumbling(it) => {
                expect_built(self.tumbling.as_ref()).fire_timers(it, env, out)
            }
            WindowState::General(it) => {
                expect_built(self.general.as_mut()).fire_timers(it, env, out)
            }
            WindowState::Extended(it) => {
                expect_built(self.extended.as_mut()).fire_timers(it, env, out)
            }
            WindowState::Table(it) => expect_built(self.table.as_ref()).fire_timers(it, env, out),
        }
    }

    /// Whether this operator takes [`WindowInput::Change`].
    pub(crate) fn takes_changes(&self) -> bool {
        self.extended.is_some()
    }

    /// Passes `input` to an extended window. Other algorithms accept only `End`, and ignore it.
    pub(crate) fn apply(
        &mut self,
        state: &mut WindowState,
        key: &[Value],
        input: WindowInput,
        budget: &mut BudgetTracker,
        cx: &mut RuleContext,
    ) {
        let WindowState::Extended(state) = state else {
            // Only an extended window holds results back, so the others ignore `End` (the end of
            // the key's context partition).
            let is_end = matches!(input, WindowInput::End);
            return assert!(is_end, "only an extended window takes changes");
        };
        let window = expect_built(self.extended.as_mut());
        let env = &cx.env(key, &[]);
        let emitter = &mut Emitter { projection: &mut self.projection, budget, cx };
        match input {
            WindowInput::Start => window.prime(state, env, emitter),
            WindowInput::Change(delta) => window.apply(state, delta, env, emitter),
            WindowInput::End => window.end(state, env, emitter),
        }
    }

    /// Empties the aggregates of one group of an `into table` rule.
    pub(crate) fn reset_group(&self, state: &mut WindowState, group: &[Value]) {
        if let WindowState::Extended(state) = state {
            expect_built(self.extended.as_ref()).forget_group(state, group);
        }
    }

    #[inline(always)]
    pub(crate) fn next_due(&self, state: &WindowState) -> Option<Timestamp> {
        match state {
            WindowState::Filter => None,
            WindowState::Sliding(state) => expect_built(self.sliding.as_ref()).next_due(state),
            WindowState::Tumbling(state) => expect_built(self.tumbling.as_ref()).next_due(state),
            WindowState::General(state) => expect_built(self.general.as_ref()).next_due(state),
            WindowState::Extended(state) => expect_built(self.extended.as_ref()).next_due(state),
            WindowState::Table(state) => state.next_due(),
        }
    }

    /// Whether the state would behave as a fresh one does, so that its key can be dropped.
    #[inline(always)]
    pub(crate) fn is_idle(&self, state: &WindowState) -> bool {
        match state {
            WindowState::Filter => true,
            WindowState::Sliding(state) => state.is_empty(),
            // Even an empty batch has state: the time from which its boundaries are counted.
            WindowState::Tumbling(_) => false,
            WindowState::General(state) => expect_built(self.general.as_ref()).is_idle(state),
            WindowState::Extended(state) => expect_built(self.extended.as_ref()).is_idle(state),
            WindowState::Table(state) => state.is_idle(),
        }
    }

    /// Frees the rows that are pooled for reuse.
    pub(crate) fn release_memory(&mut self) {
        self.general.iter_mut().for_each(|general| general.release_memory());
    }

    /// Calls `visit` with each row of a general window, the only kind that a why query runs.
    pub(crate) fn visit_rows(&self, state: &WindowState, now: Timestamp, visit: RowVisitor) {
        if let WindowState::General(state) = state {
            expect_built(self.general.as_ref()).visit_rows(state, now, visit);
        }
    }
}

impl WindowState {
    pub(crate) fn algorithm(&self) -> WindowAlgorithm {
        match self {
            Self::Filter => WindowAlgorithm::Filter,
            Self::Sliding(_) => WindowAlgorithm::SlidingAggregate,
            Self::Tumbling(_) => WindowAlgorithm::TumblingAggregate,
            Self::General(_) => WindowAlgorithm::GeneralWindow,
            Self::Extended(_) => WindowAlgorithm::ExtendedWindow,
            Self::Table(_) => WindowAlgorithm::IndexedTable,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Filter => 0,
            Self::Sliding(state) => state.bytes(),
            Self::Tumbling(state) => state.bytes(),
            Self::General(state) => state.bytes(),
            Self::Extended(state) => state.bytes(),
            Self::Table(state) => state.bytes(),
        }
    }

    /// A constant-time measure of the state's size: the number of its groups, its `groupwin` windows
    /// or, if `counts_rows`, its rows. Zero for a filter and for sliding and tumbling aggregates.
    pub(crate) fn item_count(&self, counts_rows: bool) -> usize {
        match self {
            Self::Filter | Self::Sliding(_) | Self::Tumbling(_) => 0,
            Self::General(state) => state.item_count(counts_rows),
            Self::Extended(state) => state.item_count(counts_rows),
            Self::Table(state) => state.item_count(counts_rows),
        }
    }

    /// The rows of a store. `None` if another algorithm owns the state.
    pub(crate) fn table(&self) -> Option<&TableState> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    pub(crate) fn table_mut(&mut self) -> Option<&mut TableState> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// The accumulators of one group of an aggregate table.
    pub(crate) fn accumulators(&self, group: &[Value]) -> Option<&[AccumulatorState]> {
        if let Self::Extended(state) = self { state.accumulators(group) } else { None }
    }

    /// Prefetches what the next row will read.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        match self {
            Self::Filter | Self::Extended(_) | Self::Table(_) => {}
            Self::Sliding(state) => state.prefetch(),
            Self::Tumbling(state) => prefetch(&**state),
            Self::General(state) => prefetch(&**state),
        }
    }

    /// Prefetches a batch's accumulators or a window's sorted numbers, once [`Self::prefetch`] has
    /// loaded the pointers to them.
    #[inline]
    pub(crate) fn prefetch_further(&self) {
        match self {
            Self::Sliding(state) => state.prefetch_further(),
            Self::Tumbling(state) => state.prefetch_further(),
            _ => {}
        }
    }
}
