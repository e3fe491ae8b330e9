//! The stage of a store: it holds whole rows in a window, and indexes them.

mod state;

use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, ExpiryPolicy, Expr, StoreKind, WindowBuffer};

pub(crate) use self::state::ShelfState;
use super::pane::{Entry, Verdict};
use super::window::Window;
use crate::containers::{Rows, SharedRow};
use crate::eval::{Env, Getter, key_of};
use crate::meter::Meter;

pub(crate) struct Shelf {
    indexes: Vec<Vec<Getter>>,
    policy: Policy,
    most_keys: usize,
}

/// Which rows stay.
enum Policy {
    /// None, once they have been followed.
    Nothing,
    Everything,
    /// One for each key of this index. A window would have to shift its rows to replace one.
    Unique {
        index: usize,
        first_stays: bool,
    },
    /// With the keys of `groupwin`.
    Window(Window, Vec<Getter>),
}

impl Shelf {
    pub(super) fn new(rule: &plan::Rule, store: &plan::Store) -> Self {
        let (windows, mut indexes) = (&rule.windowing.windows, store.indexes.clone());
        let mut index_on = |keys: &Vec<Expr>| {
            indexes.iter().position(|known| known == keys).unwrap_or_else(|| {
                indexes.push(keys.clone());
                indexes.len() - 1
            })
        };
        let limits = match &windows.buffers[..] {
            [] => Some(&[][..]),
            [WindowBuffer { policies: limits, batch: None }] if windows.group_by.is_empty() => {
                Some(&limits[..])
            }
            _ => None,
        };
        let policy = match limits {
            _ if store.kind == StoreKind::Unidirectional => Policy::Nothing,
            Some([]) => Policy::Everything,
            Some([ExpiryPolicy::Unique(keys)]) => {
                Policy::Unique { index: index_on(keys), first_stays: false }
            }
            Some([ExpiryPolicy::FirstUnique(keys)]) => {
                Policy::Unique { index: index_on(keys), first_stays: true }
            }
            _ => Policy::Window(
                Window::new(windows, rule.budget.keys),
                Getter::all(&windows.group_by),
            ),
        };
        Self {
            indexes: indexes.iter().map(Getter::all).collect(),
            policy,
            most_keys: rule.budget.keys,
        }
    }

    pub(super) fn fresh(&self, now: Timestamp) -> ShelfState {
        let mut state = ShelfState::default();
        self.reindex(&mut state);
        if let Policy::Window(window, keys) = &self.policy
            && keys.is_empty()
        {
            let slot = state.windows.add([], || window.fresh(now));
            self.settle(&mut state, slot);
        }
        state
    }

    pub(crate) fn reindex(&self, state: &mut ShelfState) {
        state.reindex(&self.indexes);
    }

    /// The row whose key this one has, in a store with one row for each key.
    pub(crate) fn rival(&self, state: &ShelfState, row: &[Value]) -> Option<u64> {
        let Policy::Unique { index, .. } = self.policy else { return None };
        state.newest_with(index, &key_of(&self.indexes[index], &Env { row, ..Env::default() }))
    }

    /// `env` holds the row.
    pub(crate) fn add(&self, state: &mut ShelfState, env: &Env, meter: &mut Meter) {
        // Steps go on rising when a state is dropped, so no follower can mistake one row for another.
        let (id, row) = (meter.step(), SharedRow::from(env.row));
        let (window, keys) = match &self.policy {
            Policy::Window(window, keys) => (window, keys),
            Policy::Nothing | Policy::Everything => return state.enter(id, row, &self.indexes),
            Policy::Unique { first_stays, .. } => {
                match self.rival(state, env.row) {
                    Some(_) if *first_stays => return,
                    Some(rival) => state.leave(rival),
                    None if state.len() < self.most_keys => {}
                    None => {
                        state.oldest().into_iter().for_each(|oldest| state.leave(oldest));
                        meter.count_evicted_parts(1);
                    }
                }
                return state.enter(id, row, &self.indexes);
            }
        };
        let slot = state.windows.find_or_add(&key_of(keys, env), || window.fresh(env.now));
        let (entry, mut leaving) =
            (Entry { id, time: env.now, marks: 0, row: row.clone() }, Vec::new());
        match window.admit(
            &mut state.windows[slot],
            entry,
            env,
            &mut leaving,
            &mut Rows::new(0),
            meter,
        ) {
            Verdict::Entered => state.enter(id, row, &self.indexes),
            Verdict::Released => self.enter_batch(state, slot, meter),
            Verdict::Refused | Verdict::Deferred => {}
        }
        self.settle(state, slot);
        for slot in state.windows.beyond(self.most_keys) {
            let mut gone = Vec::new();
            state.windows[slot].empty_into(&mut gone);
            leaving.append(&mut gone);
            state.windows.evict(slot);
            meter.count_evicted_parts(1);
        }
        leaving.iter().for_each(|entry| state.leave(entry.id));
    }

    fn enter_batch(&self, state: &mut ShelfState, slot: usize, meter: &mut Meter) {
        let mut last_id = meter.step();
        state.windows[slot].renumber_batch(&mut last_id);
        let batch = Vec::from_iter(state.windows[slot].history(0).pane.delivered().iter().cloned());
        meter.spend(batch.len());
        batch.into_iter().for_each(|entry| state.enter(entry.id, entry.row, &self.indexes));
    }

    pub(crate) fn remove(&self, state: &mut ShelfState, id: u64, meter: &mut Meter) {
        if let (Policy::Window(window, keys), Some(row)) = (&self.policy, state.row(id))
            && let Some(slot) = state.windows.find(&key_of(keys, &Env { row, ..Env::default() }))
        {
            window.remove(&mut state.windows[slot], id, meter);
            self.settle(state, slot);
        }
        state.leave(id);
    }

    pub(super) fn fire_timers(&self, state: &mut ShelfState, env: &Env, meter: &mut Meter) {
        let Policy::Window(window, _) = &self.policy else { return };
        while let Some(slot) = state.windows.timers().first_due(env.now) {
            let (mut expired, mut replaced) = (Vec::new(), Vec::new());
            window.expire(&mut state.windows[slot], env, &mut expired);
            if window.release_if_due(&mut state.windows[slot], env.now, &mut replaced) {
                self.enter_batch(state, slot, meter);
            }
            expired.iter().chain(&replaced).for_each(|entry| state.leave(entry.id));
            self.settle(state, slot);
        }
    }

    fn settle(&self, state: &mut ShelfState, slot: usize) {
        let Policy::Window(window, _) = &self.policy else { return };
        state.windows.set_timer(slot, window.next_due(&state.windows[slot], false));
        if state.windows[slot].is_idle() {
            state.windows.remove(slot);
        }
    }

    /// Ends a change, once its followers have had it.
    pub(crate) fn commit(&self, state: &mut ShelfState) {
        state.commit(&self.indexes, matches!(self.policy, Policy::Nothing));
    }
}
