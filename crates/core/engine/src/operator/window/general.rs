//! The general window operator, which runs any combination of windows, groups and aggregates.
//!
//! A row's *slots* are the positions of its values. A `prior` is a call of EPL's `prior`, whose
//! value is put in an extra slot of the arriving row.

use std::collections::VecDeque;

use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, EvaluatedOn, ExpiryPolicy};
use serde::{Deserialize, Serialize};

use super::buffer::RowAdmission;
use super::data_window::{DataWindow, DataWindowState, RowVisitor};
use super::groups::{Group, Grouping, Incoming};
use crate::collections::{MaybeKeyed, RowPool, WindowRow, rows_bytes};
use crate::expr::{CompiledExpr, Env, key_of};
use crate::operator::output::emitter::Emitter;
use crate::operator::report::loss::LossScope;

/// The window operator that can run any window, grouping and aggregate.
pub(super) struct GeneralWindow {
    /// How many slots a row has, including those for `prior` values.
    width: usize,
    /// For each `prior`: how many rows back it reads, the slot for its value, and its expression.
    priors: Vec<(usize, usize, CompiledExpr)>,
    /// `None` if the rule has no data window, so that rows never leave their groups.
    window: Option<DataWindow>,
    /// The keys of `groupwin`.
    window_keys: Vec<CompiledExpr>,
    /// The slots whose values are stored with each row in the window.
    stored_slots: Vec<usize>,
    /// Whether expired rows stay until the next row arrives, which is possible if an expiry gives
    /// no result. The timer then only frees a window that gets no more rows.
    expires_lazily: bool,
    pub(super) grouping: Grouping,
    /// The most `groupwin` windows that one key may have or, without a window, the most groups.
    max_keys: usize,
    rows: RowPool,
    /// A reused buffer for the arriving row with its `prior` values appended.
    extended: Vec<Value>,
    /// A reused buffer for the rows that are leaving the window.
    leaving: Vec<WindowRow>,
}

/// One key's windows and groups.
#[derive(Serialize, Deserialize)]
pub(crate) struct GeneralState {
    /// How many rows have arrived, which is also the id of the latest row.
    pub(super) arrivals: u64,
    /// For each `prior`, its latest values, newest first.
    priors: Box<[VecDeque<Value>]>,
    windows: MaybeKeyed<DataWindowState>,
    pub(super) groups: MaybeKeyed<Group>,
}

impl GeneralState {
    /// See [`WindowState::item_count`](super::operator::WindowState::item_count).
    pub(super) fn item_count(&self, counts_rows: bool) -> usize {
        let rows = |window: &DataWindowState| if counts_rows { window.row_count() } else { 0 };
        self.windows.items(rows).max(self.groups.items(|_| 0))
    }

    pub(super) fn bytes(&self) -> usize {
        let of_prior =
            |latest: &VecDeque<Value>| rows_bytes(latest.iter().rev().map(std::slice::from_ref));
        size_of::<Self>()
            + self.priors.iter().map(of_prior).sum::<usize>()
            + self.windows.bytes(DataWindowState::bytes)
            + self.groups.bytes(Group::bytes)
    }
}

impl GeneralWindow {
    pub(super) fn new(rule: &plan::Rule) -> Self {
        let plan::WindowSpec { width, priors, windows, stored_slots, .. } = &rule.windowing;
        let timed = windows.policies().any(|policy| matches!(policy, ExpiryPolicy::Time(_)));
        let plain =
            windows.batch().is_none() && windows.group_by.is_empty() && windows.buffers.len() == 1;
        let prior = |it: &plan::Prior| (it.back, it.slot, CompiledExpr::new(&it.value));
        Self {
            width: *width,
            priors: priors.iter().map(prior).collect(),
            window: (!windows.buffers.is_empty())
                .then(|| DataWindow::new(windows, rule.budget.keys)),
            window_keys: CompiledExpr::all(&windows.group_by),
            stored_slots: stored_slots.clone(),
            expires_lazily: timed
                && plain
                && !rule.output.per_group
                && !rule.uses_remove_stream()
                && rule.output.clause.is_none(),
            grouping: Grouping::new(rule),
            max_keys: rule.budget.keys,
            rows: RowPool::new(if stored_slots.is_empty() { 0 } else { *width }),
            extended: Vec::new(),
            leaving: Vec::new(),
        }
    }

    /// The initial state of a key that is created at `now`.
    pub(super) fn fresh(&self, now: Timestamp) -> GeneralState {
        let window = || self.window.as_ref().map(|window| window.fresh(now)).unwrap_or_default();
        GeneralState {
            arrivals: 0,
            priors: self.priors.iter().map(|_| VecDeque::new()).collect(),
            windows: MaybeKeyed::new(&self.window_keys, window),
            groups: self.grouping.fresh(),
        }
    }

    /// Whether the state equals the initial state, so that its key can be dropped.
    #[inline(never)]
    pub(super) fn is_idle(&self, state: &GeneralState) -> bool {
        state.windows.is_idle(|window| window.is_idle())
            && state.groups.is_idle(|group| self.grouping.is_idle(group))
            && state.priors.iter().all(VecDeque::is_empty)
    }

    #[inline(never)]
    pub(super) fn next_due(&self, state: &GeneralState) -> Option<Timestamp> {
        match &state.windows {
            MaybeKeyed::Single(held) => self.window.as_ref()?.next_due(held, self.expires_lazily),
            MaybeKeyed::ByKey(windows) => windows.timers().next_due(),
        }
    }

    /// Processes an arriving row: fills in its `prior` values, and passes it through the window. A
    /// watched rule that uses `prior` then gives its verdict on the row.
    #[inline(never)]
    pub(super) fn arrive(&mut self, state: &mut GeneralState, env: &Env, out: &mut Emitter) {
        if self.priors.is_empty() {
            self.admit(state, env, out);
            return;
        }
        let mut extended = std::mem::take(&mut self.extended);
        extended.extend_from_slice(env.row);
        extended.resize(self.width, Value::Null);
        for ((back, slot, _), latest) in self.priors.iter().zip(&state.priors) {
            extended[*slot] = latest.get(back - 1).cloned().into();
        }
        if self.admit(state, &Env { row: &extended, ..*env }, out) {
            for ((back, _, value), latest) in self.priors.iter().zip(&mut state.priors) {
                latest.truncate(back - 1);
                latest.push_front(value.get(env));
            }
        }
        if out.projection.gives_verdicts(out.cx) {
            let env = &Env { row: &extended, ..*env };
            out.projection.give_verdict(EvaluatedOn::Row, env, out.cx);
        }
        extended.clear();
        self.extended = extended;
    }

    /// Passes a row through the window to its groups. Returns false if the window refuses the row.
    #[inline]
    fn admit(&mut self, state: &mut GeneralState, env: &Env, out: &mut Emitter) -> bool {
        state.arrivals += 1;
        let id = state.arrivals;
        let Self { window: Some(window), grouping, rows, leaving, .. } = self else {
            self.grouping.arrive(&mut state.groups, id, env, &mut [], out);
            self.limit_groups(state, env, out);
            return true;
        };
        let (held, slot) = match &mut state.windows {
            MaybeKeyed::Single(held) => (held, None),
            MaybeKeyed::ByKey(windows) => {
                let slot =
                    windows.find_or_add(&key_of(&self.window_keys, env), || window.fresh(env.now));
                (&mut windows[slot], Some(slot))
            }
        };
        if self.expires_lazily && window.expire(held, env, leaving) {
            grouping.remove_silently(&mut state.groups, env, leaving);
            recycle(leaving, rows);
        }
        let stored = rows.make(|stored| {
            self.stored_slots.iter().for_each(|&slot| stored[slot] = env.row[slot].clone())
        });
        let entry = WindowRow { id, time: env.now, marks: 0, row: stored };
        let admission = window.admit(held, entry, env, leaving, rows, out.budget);
        out.report_lost_part(env.key);
        match admission {
            RowAdmission::Refused | RowAdmission::Deferred => {}
            RowAdmission::Entered => {
                let history = held.history(0);
                let env = &Env { history: Some(&history), ..*env };
                let marks = grouping.arrive(&mut state.groups, id, env, leaving, out);
                held.mark(id, marks);
            }
            RowAdmission::Released => {
                held.renumber_batch(&mut state.arrivals);
                grouping.apply_change(&mut state.groups, env, Incoming::Batch(held), leaving, out)
            }
        }
        recycle(leaving, rows);
        if let (MaybeKeyed::ByKey(windows), Some(slot)) = (&mut state.windows, slot) {
            windows.set_timer_if_earlier(slot, window.next_due(&windows[slot], false));
            if windows.len() > self.max_keys {
                self.evict_windows(state, env, out);
            }
        }
        admission != RowAdmission::Refused
    }

    /// Evicts groups if there are more than `max_keys`. For rules that have no window, whose groups
    /// never empty by themselves.
    #[inline]
    pub(super) fn limit_groups(&self, state: &mut GeneralState, env: &Env, out: &mut Emitter) {
        if let MaybeKeyed::ByKey(groups) = &mut state.groups
            && groups.len() > self.max_keys
        {
            for slot in groups.eviction_candidates(self.max_keys) {
                out.note_eviction(env.key, LossScope::Group(groups.key(slot)));
                groups.force_remove(slot);
            }
        }
    }

    /// Resets the aggregates of the group with this key. Does nothing if the rule has a window,
    /// which would still hold the group's rows.
    pub(super) fn forget_group(&self, state: &mut GeneralState, key: &[Value]) {
        match &mut state.groups {
            _ if self.window.is_some() => {}
            MaybeKeyed::Single(_) => state.groups = self.grouping.fresh(),
            MaybeKeyed::ByKey(groups) => {
                groups.find(key).into_iter().for_each(|slot| groups.force_remove(slot))
            }
        }
    }

    /// The rows in a key's windows, oldest first. For a batch window, these are the rows of the
    /// batch that was released last if `is_last`, and otherwise of the batch that is filling.
    pub(super) fn held_rows(&self, state: &GeneralState, is_last: bool) -> Vec<WindowRow> {
        let mut entries = match &state.windows {
            MaybeKeyed::Single(held) => Vec::from_iter(held.held(is_last).cloned()),
            MaybeKeyed::ByKey(all) => {
                all.slots().flat_map(|slot| all[slot].held(is_last).cloned()).collect()
            }
        };
        entries.sort_by_key(|entry| entry.id);
        entries.dedup_by_key(|entry| entry.id);
        entries
    }

    /// Evicts the least recently used `groupwin` windows. Their rows are removed from their groups
    /// without giving results, since they have not expired.
    #[cold]
    fn evict_windows(&mut self, state: &mut GeneralState, env: &Env, out: &mut Emitter) {
        let MaybeKeyed::ByKey(windows) = &mut state.windows else { return };
        for slot in windows.eviction_candidates(self.max_keys) {
            windows[slot].empty_into(&mut self.leaving);
            self.grouping.remove_silently(&mut state.groups, env, &self.leaving);
            recycle(&mut self.leaving, &mut self.rows);
            out.note_eviction(env.key, LossScope::Window(windows.key(slot)));
            windows.force_remove(slot);
        }
    }

    /// Calls `visit` with each unexpired row of a key's windows.
    pub(super) fn visit_rows(&self, state: &GeneralState, now: Timestamp, visit: RowVisitor) {
        let Some(window) = &self.window else { return };
        match &state.windows {
            MaybeKeyed::Single(held) => window.visit_rows([held], now, visit),
            MaybeKeyed::ByKey(all) => {
                window.visit_rows(all.slots().map(|slot| &all[slot]), now, visit)
            }
        }
    }

    /// The number of slots in a row.
    pub(super) fn width(&self) -> usize {
        self.width
    }

    /// Frees the buffers that are kept for reuse.
    pub(super) fn release_memory(&mut self) {
        (self.rows, self.leaving) = (RowPool::new(self.rows.width()), Vec::new());
    }

    pub(super) fn fire_timers(&mut self, state: &mut GeneralState, env: &Env, out: &mut Emitter) {
        let Self { window: Some(window), grouping, rows, leaving, .. } = self else { return };
        let now = env.now;
        let groups = &mut state.groups;
        let arrivals = &mut state.arrivals;
        let mut fire = |held: &mut DataWindowState| {
            if window.expire(held, env, leaving) && !window.is_batch() {
                grouping.apply_change(groups, env, Incoming::Expiry(held), leaving, out);
            }
            recycle(leaving, rows);
            if window.release_if_due(held, now, leaving) {
                held.renumber_batch(arrivals);
                out.suppress_if(out.cx.in_outage && held.is_batch_empty(), |out| {
                    grouping.apply_change(groups, env, Incoming::Batch(held), leaving, out)
                });
            }
            recycle(leaving, rows);
        };
        match &mut state.windows {
            MaybeKeyed::Single(held) => fire(held),
            MaybeKeyed::ByKey(windows) => {
                while let Some(slot) = windows.timers().first_due(now) {
                    fire(&mut windows[slot]);
                    windows.set_timer(slot, window.next_due(&windows[slot], false));
                    if windows[slot].is_idle() {
                        windows.remove(slot);
                    }
                }
            }
        }
    }
}

/// Empties `entries`, and returns their rows to the pool.
#[inline]
fn recycle(entries: &mut Vec<WindowRow>, rows: &mut RowPool) {
    while let Some(entry) = entries.pop() {
        rows.recycle(entry.row);
    }
}
