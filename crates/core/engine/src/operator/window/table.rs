//! The window operator of a store: it holds whole rows, and indexes them.

use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, ExpiryPolicy, Expr, StoreKind, WindowBuffer};
use serde::{Deserialize, Serialize};

use super::buffer::RowAdmission;
use super::data_window::{DataWindow, DataWindowState};
use crate::collections::{IndexedRows, Keyed, RowPool, SharedRow, WindowRow};
use crate::context::BudgetTracker;
use crate::expr::{CompiledExpr, Env, key_of};
use crate::operator::output::emitter::Emitter;

/// The window operator that holds one store's rows. Each key has its own [`TableState`].
pub(crate) struct IndexedTable {
    /// The key expressions of each index.
    indexes: Vec<Vec<CompiledExpr>>,
    retention: Retention,
    /// The most `groupwin` windows, or rows of a [`Retention::Unique`], that one key may have.
    max_keys: usize,
}

/// One key's rows of a store.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TableState {
    pub(crate) rows: IndexedRows,
    /// A window for each `groupwin` key, which decides when that key's rows expire.
    windows: Keyed<DataWindowState>,
    /// Whether the store has ever had a row for this key. A context, whose rows are its partitions,
    /// uses this to begin its initial partitions (as for `start @now`) only once.
    pub(crate) has_been_used: bool,
}

/// Which rows a store keeps.
enum Retention {
    /// A row is dropped as soon as the join has read it. Used for a `unidirectional` stream.
    Nothing,
    /// Rows stay until a statement deletes them.
    Everything,
    /// One row for each key of the index numbered `index`: the first such row if `first_stays`, or
    /// else the latest. This avoids a data window, in which replacing a row would shift the others.
    Unique { index: usize, first_stays: bool },
    /// The rows that a data window holds. The expressions are the keys of `groupwin`.
    Window(DataWindow, Vec<CompiledExpr>),
}

impl IndexedTable {
    pub(super) fn new(rule: &plan::Rule, store: &plan::Store) -> Self {
        let windows = &rule.windowing.windows;
        let mut indexes = store.indexes.clone();
        let mut index_on = |keys: &Vec<Expr>| {
            indexes.iter().position(|known| known == keys).unwrap_or_else(|| {
                indexes.push(keys.clone());
                indexes.len() - 1
            })
        };
        let policies = match &windows.buffers[..] {
            [] => Some(&[][..]),
            [WindowBuffer { policies, batch: None }] if windows.group_by.is_empty() => {
                Some(&policies[..])
            }
            _ => None,
        };
        let retention = match policies {
            _ if store.kind == StoreKind::Unidirectional => Retention::Nothing,
            Some([]) => Retention::Everything,
            Some([ExpiryPolicy::Unique(keys)]) => {
                Retention::Unique { index: index_on(keys), first_stays: false }
            }
            Some([ExpiryPolicy::FirstUnique(keys)]) => {
                Retention::Unique { index: index_on(keys), first_stays: true }
            }
            _ => Retention::Window(
                DataWindow::new(windows, rule.budget.keys),
                CompiledExpr::all(&windows.group_by),
            ),
        };
        let indexes = indexes.iter().map(CompiledExpr::all).collect();
        Self { indexes, retention, max_keys: rule.budget.keys }
    }

    /// The initial state of a key that is created at `now`.
    pub(super) fn fresh(&self, now: Timestamp) -> TableState {
        let mut state = TableState::default();
        self.reindex(&mut state);
        if let Retention::Window(window, keys) = &self.retention
            && keys.is_empty()
        {
            let slot = state.windows.add([], || window.fresh(now));
            self.reschedule(&mut state, slot);
        }
        state
    }

    pub(crate) fn reindex(&self, state: &mut TableState) {
        state.rows.reindex(&self.indexes);
    }

    /// In a store with one row for each key, the id of the row that has the same key as `row`.
    pub(crate) fn row_with_key_of(&self, state: &TableState, row: &[Value]) -> Option<u64> {
        let Retention::Unique { index, .. } = self.retention else { return None };
        state.rows.newest_with(index, &key_of(&self.indexes[index], &Env { row, ..Env::default() }))
    }

    /// Offers the row in `env`. The [`Retention`] decides whether it enters, and which rows leave.
    pub(crate) fn add(&self, state: &mut TableState, env: &Env, budget: &mut BudgetTracker) {
        // Take the row's id from the rule's count of work steps. That count keeps rising even when
        // a key's state is dropped, so no join sees an id twice.
        let id = budget.charge_step();
        let row = SharedRow::from(env.row);
        let (window, keys) = match &self.retention {
            Retention::Window(window, keys) => (window, keys),
            Retention::Nothing | Retention::Everything => return self.insert(state, id, row),
            Retention::Unique { first_stays, .. } => {
                match self.row_with_key_of(state, env.row) {
                    Some(_) if *first_stays => return,
                    Some(replaced) => state.rows.leave(replaced),
                    None if state.rows.len() < self.max_keys => {}
                    None => {
                        state.rows.oldest().into_iter().for_each(|oldest| state.rows.leave(oldest));
                        budget.count_evicted_parts(1);
                    }
                }
                return self.insert(state, id, row);
            }
        };
        let slot = state.windows.find_or_add(&key_of(keys, env), || window.fresh(env.now));
        let entry = WindowRow { id, time: env.now, marks: 0, row: row.clone() };
        let mut leaving = Vec::new();
        let held = &mut state.windows[slot];
        match window.admit(held, entry, env, &mut leaving, &mut RowPool::new(0), budget) {
            RowAdmission::Entered => self.insert(state, id, row),
            RowAdmission::Released => self.enter_batch(state, slot, budget),
            RowAdmission::Refused | RowAdmission::Deferred => {}
        }
        self.reschedule(state, slot);
        for slot in state.windows.eviction_candidates(self.max_keys) {
            let mut gone = Vec::new();
            state.windows[slot].empty_into(&mut gone);
            leaving.append(&mut gone);
            state.windows.force_remove(slot);
            budget.count_evicted_parts(1);
        }
        leaving.iter().for_each(|entry| state.rows.leave(entry.id));
    }

    fn insert(&self, state: &mut TableState, id: u64, row: SharedRow) {
        state.rows.enter(id, row, &self.indexes);
        state.has_been_used = true;
    }

    /// Adds the rows of the batch that the window in `slot` has just released, under new ids.
    fn enter_batch(&self, state: &mut TableState, slot: usize, budget: &mut BudgetTracker) {
        let mut last_id = budget.charge_step();
        state.windows[slot].renumber_batch(&mut last_id);
        let batch = Vec::from_iter(state.windows[slot].history(0).rows.iter().cloned());
        budget.charge(batch.len());
        batch.into_iter().for_each(|entry| self.insert(state, entry.id, entry.row));
    }

    pub(crate) fn remove(&self, state: &mut TableState, id: u64, budget: &mut BudgetTracker) {
        if let (Retention::Window(window, keys), Some(row)) = (&self.retention, state.rows.row(id))
            && let Some(slot) = state.windows.find(&key_of(keys, &Env { row, ..Env::default() }))
        {
            window.remove(&mut state.windows[slot], id, budget);
            self.reschedule(state, slot);
        }
        state.rows.leave(id);
    }

    pub(super) fn fire_timers(&self, state: &mut TableState, env: &Env, out: &mut Emitter) {
        let Retention::Window(window, _) = &self.retention else { return };
        while let Some(slot) = state.windows.timers().first_due(env.now) {
            let (mut expired, mut replaced) = (Vec::new(), Vec::new());
            window.expire(&mut state.windows[slot], env, &mut expired);
            if window.release_if_due(&mut state.windows[slot], env.now, &mut replaced) {
                self.enter_batch(state, slot, out.budget);
            }
            expired.iter().chain(&replaced).for_each(|entry| state.rows.leave(entry.id));
            self.reschedule(state, slot);
        }
    }

    /// Sets the timer of the window in `slot`, and drops the window if it holds no state.
    fn reschedule(&self, state: &mut TableState, slot: usize) {
        let Retention::Window(window, _) = &self.retention else { return };
        state.windows.set_timer(slot, window.next_due(&state.windows[slot], false));
        if state.windows[slot].is_idle() {
            state.windows.remove(slot);
        }
    }

    /// Makes the pending additions and removals final, once all joins have read them. With
    /// [`Retention::Nothing`], this drops the added rows.
    pub(crate) fn commit(&self, state: &mut TableState) {
        state.rows.commit(&self.indexes, matches!(self.retention, Retention::Nothing));
    }
}

impl TableState {
    pub(super) fn item_count(&self, counts_rows: bool) -> usize {
        if counts_rows { self.rows.len() } else { self.windows.len() }
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.windows.timers().next_due()
    }

    /// Whether the state holds no rows and no windows, so that its key can be dropped.
    pub(super) fn is_idle(&self) -> bool {
        self.rows.is_idle() && self.windows.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.rows.bytes() + self.windows.bytes(DataWindowState::bytes)
    }
}
