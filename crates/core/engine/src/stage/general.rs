//! The stage that can do everything: any windows, any groups, any aggregates.

use std::collections::VecDeque;

use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, EvaluatedOn, ExpiryPolicy};
use serde::{Deserialize, Serialize};

use super::groups::{Change, Group, Grouping};
use super::pane::{Entry, Verdict};
use super::window::{Window, WindowState};
use super::{Outlet, RowVisitor};
use crate::blind::quietly;
use crate::containers::{Divided, Rows, rows_bytes};
use crate::eval::{Env, Getter, key_of};
use crate::loss::Lost;
use crate::output::Turn;

pub(super) struct General {
    width: usize,
    priors: Vec<(usize, usize, Getter)>,
    window: Option<Window>,
    /// The keys of `groupwin`.
    window_keys: Vec<Getter>,
    kept: Vec<usize>,
    /// Whether no one sees a row expire. It is then left until the next arrival, and the timer
    /// only frees a window that has gone quiet.
    expires_lazily: bool,
    pub(super) grouping: Grouping,
    /// How many windows there may be, or without windows, how many groups.
    most_keys: usize,
    rows: Rows,
    /// The arriving row with its `prior` values.
    extended: Vec<Value>,
    leaving: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct GeneralState {
    /// Numbers the rows.
    pub(super) arrivals: u64,
    /// For each `prior`, its latest values, newest first.
    priors: Box<[VecDeque<Value>]>,
    windows: Divided<WindowState>,
    pub(super) groups: Divided<Group>,
}

impl GeneralState {
    pub(super) fn items(&self) -> usize {
        self.windows.items(WindowState::rows).max(self.groups.items(|_| 0))
    }

    pub(super) fn bytes(&self) -> usize {
        let of_prior =
            |latest: &VecDeque<Value>| rows_bytes(latest.iter().rev().map(std::slice::from_ref));
        size_of::<Self>()
            + self.priors.iter().map(of_prior).sum::<usize>()
            + self.windows.bytes(WindowState::bytes)
            + self.groups.bytes(Group::bytes)
    }
}

impl General {
    pub(super) fn new(rule: &plan::Rule) -> Self {
        let plan::WindowSpec { width, priors, windows, stored_slots: kept, .. } = &rule.windowing;
        let timed = windows.policies().any(|limit| matches!(limit, ExpiryPolicy::Time(_)));
        let plain =
            windows.batch().is_none() && windows.group_by.is_empty() && windows.buffers.len() == 1;
        Self {
            width: *width,
            priors: priors
                .iter()
                .map(|prior| (prior.back, prior.slot, Getter::new(&prior.value)))
                .collect(),
            window: (!windows.buffers.is_empty()).then(|| Window::new(windows, rule.budget.keys)),
            window_keys: Getter::all(&windows.group_by),
            kept: kept.clone(),
            expires_lazily: timed
                && plain
                && !rule.output.per_group
                && !rule.uses_remove_stream()
                && rule.output.clause.is_none(),
            grouping: Grouping::new(rule),
            most_keys: rule.budget.keys,
            rows: Rows::new(if kept.is_empty() { 0 } else { *width }),
            extended: Vec::new(),
            leaving: Vec::new(),
        }
    }

    pub(super) fn fresh(&self, now: Timestamp) -> GeneralState {
        let window = || self.window.as_ref().map(|window| window.fresh(now)).unwrap_or_default();
        GeneralState {
            arrivals: 0,
            priors: self.priors.iter().map(|_| VecDeque::new()).collect(),
            windows: Divided::new(&self.window_keys, window),
            groups: self.grouping.fresh(),
        }
    }

    /// Whether the state is as good as fresh.
    #[inline(never)]
    pub(super) fn is_idle(&self, state: &GeneralState) -> bool {
        state.windows.all(|window| window.is_idle())
            && state.groups.all(|group| self.grouping.is_idle(group))
            && state.priors.iter().all(VecDeque::is_empty)
    }

    #[inline(never)]
    pub(super) fn next_due(&self, state: &GeneralState) -> Option<Timestamp> {
        match &state.windows {
            Divided::Whole(held) => self.window.as_ref()?.next_due(held, self.expires_lazily),
            Divided::ByKey(windows) => windows.timers().next_due(),
        }
    }

    #[inline(never)]
    pub(super) fn arrive(&mut self, state: &mut GeneralState, env: &Env, outlet: &mut Outlet) {
        if self.priors.is_empty() {
            self.admit(state, env, outlet);
            return;
        }
        let mut extended = std::mem::take(&mut self.extended);
        extended.extend_from_slice(env.row);
        extended.resize(self.width, Value::Null);
        for ((back, slot, _), latest) in self.priors.iter().zip(&state.priors) {
            extended[*slot] = latest.get(back - 1).cloned().into();
        }
        if self.admit(state, &Env { row: &extended, ..*env }, outlet) {
            for ((back, _, value), latest) in self.priors.iter().zip(&mut state.priors) {
                latest.truncate(back - 1);
                latest.push_front(value.get(env));
            }
        }
        if outlet.out.is_judging(outlet.turn) {
            outlet.out.judge(EvaluatedOn::Row, &Env { row: &extended, ..*env }, outlet.turn);
        }
        extended.clear();
        self.extended = extended;
    }

    /// False if the window refuses the row.
    #[inline]
    fn admit(&mut self, state: &mut GeneralState, env: &Env, outlet: &mut Outlet) -> bool {
        state.arrivals += 1;
        let id = state.arrivals;
        let Self { window: Some(window), grouping, rows, leaving, .. } = self else {
            self.grouping.arrive(&mut state.groups, id, env, &mut [], outlet);
            self.limit_groups(state, env, outlet);
            return true;
        };
        let (held, slot) = match &mut state.windows {
            Divided::Whole(held) => (held, None),
            Divided::ByKey(windows) => {
                let slot =
                    windows.find_or_add(&key_of(&self.window_keys, env), || window.fresh(env.now));
                (&mut windows[slot], Some(slot))
            }
        };
        if self.expires_lazily && window.expire(held, env, leaving) {
            grouping.forget(&mut state.groups, env, leaving);
            recycle(leaving, rows);
        }
        let stored = rows
            .make(|stored| self.kept.iter().for_each(|&slot| stored[slot] = env.row[slot].clone()));
        let entry = Entry { id, time: env.now, marks: 0, row: stored };
        let verdict = window.admit(held, entry, env, leaving, rows, outlet.meter);
        outlet.report_lost_part(env.key);
        match verdict {
            Verdict::Refused | Verdict::Deferred => {}
            Verdict::Entered => {
                let history = held.history(0);
                let env = &Env { history: Some(&history), ..*env };
                let marks = grouping.arrive(&mut state.groups, id, env, leaving, outlet);
                held.mark(id, marks);
            }
            Verdict::Released => {
                held.renumber_batch(&mut state.arrivals);
                grouping.deliver(&mut state.groups, env, Change::Batch(held), leaving, outlet)
            }
        }
        recycle(leaving, rows);
        if let (Divided::ByKey(windows), Some(slot)) = (&mut state.windows, slot) {
            windows.wake_by(slot, window.next_due(&windows[slot], false));
            if windows.len() > self.most_keys {
                self.evict_windows(state, env, outlet);
            }
        }
        verdict != Verdict::Refused
    }

    /// For groups that no row ever leaves.
    #[inline]
    pub(super) fn limit_groups(&self, state: &mut GeneralState, env: &Env, outlet: &mut Outlet) {
        if let Divided::ByKey(groups) = &mut state.groups
            && groups.len() > self.most_keys
        {
            for slot in groups.beyond(self.most_keys) {
                outlet.note_eviction(env.key, Lost::Group(groups.key(slot)));
                groups.evict(slot);
            }
        }
    }

    /// Starts a group afresh, unless a window still holds its rows.
    pub(super) fn forget_group(&self, state: &mut GeneralState, key: &[Value]) {
        match &mut state.groups {
            _ if self.window.is_some() => {}
            Divided::Whole(_) => state.groups = self.grouping.fresh(),
            Divided::ByKey(groups) => {
                groups.find(key).into_iter().for_each(|slot| groups.evict(slot))
            }
        }
    }

    /// The rows in its windows, oldest first. For a batch, the last one or the next.
    pub(super) fn held(&self, state: &GeneralState, is_last: bool) -> Vec<Entry> {
        let mut entries = match &state.windows {
            Divided::Whole(held) => Vec::from_iter(held.held(is_last).cloned()),
            Divided::ByKey(all) => {
                all.slots().flat_map(|slot| all[slot].held(is_last).cloned()).collect()
            }
        };
        entries.sort_by_key(|entry| entry.id);
        entries.dedup_by_key(|entry| entry.id);
        entries
    }

    /// Their rows leave their groups and give no results, as nothing has happened to them.
    #[cold]
    fn evict_windows(&mut self, state: &mut GeneralState, env: &Env, outlet: &mut Outlet) {
        let Divided::ByKey(windows) = &mut state.windows else { return };
        for slot in windows.beyond(self.most_keys) {
            windows[slot].empty_into(&mut self.leaving);
            self.grouping.forget(&mut state.groups, env, &self.leaving);
            recycle(&mut self.leaving, &mut self.rows);
            outlet.note_eviction(env.key, Lost::Window(windows.key(slot)));
            windows.evict(slot);
        }
    }

    pub(super) fn visit_rows(&self, state: &GeneralState, now: Timestamp, visit: RowVisitor) {
        let Some(window) = &self.window else { return };
        match &state.windows {
            Divided::Whole(held) => window.visit_rows(held, now, visit),
            Divided::ByKey(all) => {
                all.slots().for_each(|slot| window.visit_rows(&all[slot], now, visit))
            }
        }
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn release_memory(&mut self) {
        (self.rows, self.leaving) = (Rows::new(self.rows.width()), Vec::new());
    }

    pub(super) fn fire_timers(&mut self, state: &mut GeneralState, env: &Env, outlet: &mut Outlet) {
        let Self { window: Some(window), grouping, rows, leaving, .. } = self else { return };
        let (now, groups, arrivals) = (env.now, &mut state.groups, &mut state.arrivals);
        let mut fire = |held: &mut WindowState| {
            if window.expire(held, env, leaving) && !window.is_batch() {
                grouping.deliver(groups, env, Change::Expiry(held), leaving, outlet);
            }
            recycle(leaving, rows);
            if window.release_if_due(held, now, leaving) {
                held.renumber_batch(arrivals);
                let Outlet { out, meter, turn } = outlet;
                let proves_nothing = turn.is_blind && held.is_batch_empty();
                let mut deliver = |turn: &mut Turn| {
                    let outlet = &mut Outlet { out, meter, turn };
                    grouping.deliver(groups, env, Change::Batch(held), leaving, outlet);
                };
                if proves_nothing { quietly(turn, deliver) } else { deliver(turn) }
            }
            recycle(leaving, rows);
        };
        match &mut state.windows {
            Divided::Whole(held) => fire(held),
            Divided::ByKey(windows) => {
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

#[inline]
fn recycle(entries: &mut Vec<Entry>, rows: &mut Rows) {
    while let Some(entry) = entries.pop() {
        rows.give_back(entry.row);
    }
}
