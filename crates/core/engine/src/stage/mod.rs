//! What a rule does with its rows: windows, `where`, aggregation, `having` and the select list.

mod batch;
mod groups;
mod pane;
mod projection;
mod window;

use std::collections::VecDeque;

use portent_epl::plan::{self, Limit};
use portent_event::{Timestamp, Value};
use serde::{Deserialize, Serialize};

use self::groups::{Change, Group, Grouping};
pub(crate) use self::pane::History;
use self::pane::{Entry, Verdict};
use self::window::{Window, WindowState};
use crate::eval::{Env, Getter, key_of};
use crate::output::Turn;
use crate::store::{Keyed, Rows};

pub(crate) struct Stage {
    width: usize,
    priors: Vec<(usize, usize, Getter)>,
    window: Option<Window>,
    /// The keys of `groupwin`.
    window_keys: Vec<Getter>,
    kept: Vec<usize>,
    /// Whether no one sees a row expire. It is then left until the next arrival, and the timer
    /// only frees a window that has gone quiet.
    expires_lazily: bool,
    grouping: Grouping,
    rows: Rows,
    /// The arriving row with its `prior` values.
    extended: Vec<Value>,
    leaving: Vec<Entry>,
}

/// One key's share of a stage's state.
#[derive(Serialize, Deserialize)]
pub(crate) struct StageState {
    /// Numbers the rows.
    arrivals: u64,
    /// For each `prior`, its latest values, newest first.
    priors: Box<[VecDeque<Value>]>,
    windows: Divided<WindowState>,
    groups: Divided<Group>,
}

/// One state, or one for each value of a key within the rule's own.
#[derive(Serialize, Deserialize)]
enum Divided<T> {
    Whole(T),
    ByKey(Box<Keyed<T>>),
}

impl<T> Divided<T> {
    fn new(keys: &[Getter], whole: impl FnOnce() -> T) -> Self {
        if keys.is_empty() { Self::Whole(whole()) } else { Self::ByKey(Box::default()) }
    }

    #[inline]
    fn all(&self, holds: impl FnOnce(&T) -> bool) -> bool {
        match self {
            Self::Whole(state) => holds(state),
            Self::ByKey(states) => states.is_empty(),
        }
    }
}

#[inline]
pub(crate) fn earliest(a: Option<Timestamp>, b: Option<Timestamp>) -> Option<Timestamp> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}

impl Stage {
    pub(crate) fn new(number: usize, rule: &plan::Rule) -> Self {
        let plan::Stage { width, priors, windows, kept, .. } = &rule.stage;
        let timed = windows.limits().any(|limit| matches!(limit, Limit::Time(_)));
        let plain =
            windows.batch().is_none() && windows.group_by.is_empty() && windows.panes.len() == 1;
        Self {
            width: *width,
            priors: priors
                .iter()
                .map(|prior| (prior.back, prior.slot, Getter::new(&prior.value)))
                .collect(),
            window: (!windows.panes.is_empty()).then(|| Window::new(windows)),
            window_keys: Getter::all(&windows.group_by),
            kept: kept.clone(),
            expires_lazily: timed && plain && !rule.output.per_group && !rule.uses_remove_stream(),
            grouping: Grouping::new(number, rule),
            rows: Rows::new(if kept.is_empty() { 0 } else { *width }),
            extended: Vec::new(),
            leaving: Vec::new(),
        }
    }

    pub(crate) fn fresh(&self, now: Timestamp) -> StageState {
        let window = || self.window.as_ref().map(|window| window.fresh(now)).unwrap_or_default();
        StageState {
            arrivals: 0,
            priors: self.priors.iter().map(|_| VecDeque::new()).collect(),
            windows: Divided::new(&self.window_keys, window),
            groups: self.grouping.fresh(),
        }
    }

    /// Whether the state is as good as fresh.
    #[inline]
    pub(crate) fn is_idle(&self, state: &StageState) -> bool {
        state.windows.all(|window| window.is_idle())
            && state.groups.all(|group| self.grouping.is_idle(group))
            && state.priors.iter().all(VecDeque::is_empty)
    }

    #[inline]
    pub(crate) fn next_due(&self, state: &StageState) -> Option<Timestamp> {
        match &state.windows {
            Divided::Whole(held) => self.window.as_ref()?.next_due(held, self.expires_lazily),
            Divided::ByKey(windows) => windows.timers().next_due(),
        }
    }

    /// The select list's values for an unfinished row, with null for those not `known`.
    pub(crate) fn preview(&mut self, env: &Env, known: impl Iterator<Item = bool>) -> &[Value] {
        self.grouping.projection.preview(env, known)
    }

    /// Takes in a row, and says whether that gave any result.
    #[inline]
    pub(crate) fn arrive(
        &mut self,
        state: &mut StageState,
        key: &[Value],
        row: &[Value],
        turn: &mut Turn,
    ) -> bool {
        let results = self.grouping.projection.results;
        if self.priors.is_empty() {
            self.admit(state, key, row, turn);
        } else {
            self.admit_with_priors(state, key, row, turn);
        }
        self.grouping.projection.results != results
    }

    fn admit_with_priors(
        &mut self,
        state: &mut StageState,
        key: &[Value],
        row: &[Value],
        turn: &mut Turn,
    ) {
        let mut extended = std::mem::take(&mut self.extended);
        extended.extend_from_slice(row);
        extended.resize(self.width, Value::Null);
        for ((back, slot, _), latest) in self.priors.iter().zip(&state.priors) {
            extended[*slot] = latest.get(back - 1).cloned().into();
        }
        if self.admit(state, key, &extended, turn) {
            for ((back, _, value), latest) in self.priors.iter().zip(&mut state.priors) {
                latest.truncate(back - 1);
                latest.push_front(value.get(&Env { now: turn.now, key, row, ..Env::default() }));
            }
        }
        extended.clear();
        self.extended = extended;
    }

    /// False if the window refuses the row.
    #[inline]
    fn admit(
        &mut self,
        state: &mut StageState,
        key: &[Value],
        row: &[Value],
        turn: &mut Turn,
    ) -> bool {
        let env = &Env { now: turn.now, key, row, ..Env::default() };
        state.arrivals += 1;
        let id = state.arrivals;
        let Self { window: Some(window), grouping, rows, leaving, .. } = self else {
            self.grouping.arrive(&mut state.groups, id, env, &mut [], turn);
            return true;
        };
        let (held, slot) = match &mut state.windows {
            Divided::Whole(held) => (held, None),
            Divided::ByKey(windows) => {
                let slot =
                    windows.find_or_add(&key_of(&self.window_keys, env), || window.fresh(turn.now));
                (&mut windows[slot], Some(slot))
            }
        };
        if self.expires_lazily && window.expire(held, env, leaving) {
            grouping.forget(&mut state.groups, env, leaving);
            recycle(leaving, rows);
        }
        let stored =
            rows.make(|stored| self.kept.iter().for_each(|&slot| stored[slot] = row[slot].clone()));
        let entry = Entry { id, time: turn.now, marks: 0, row: stored };
        let verdict = window.admit(held, entry, env, leaving, rows);
        match verdict {
            Verdict::Refused | Verdict::Deferred => {}
            Verdict::Entered => {
                let history = held.history(0);
                let env = &Env { history: Some(&history), ..*env };
                let marks = grouping.arrive(&mut state.groups, id, env, leaving, turn);
                held.mark(id, marks);
            }
            Verdict::Released => {
                held.renumber_batch(&mut state.arrivals);
                grouping.deliver(&mut state.groups, env, Change::Batch(held), leaving, turn)
            }
        }
        recycle(leaving, rows);
        if let (Divided::ByKey(windows), Some(slot)) = (&mut state.windows, slot) {
            windows.wake_by(slot, window.next_due(&windows[slot], false));
        }
        verdict != Verdict::Refused
    }

    pub(crate) fn fire_timers(&mut self, state: &mut StageState, key: &[Value], turn: &mut Turn) {
        let Self { window: Some(window), grouping, rows, leaving, .. } = self else { return };
        let (now, groups, arrivals) = (turn.now, &mut state.groups, &mut state.arrivals);
        let env = &Env { now, key, ..Env::default() };
        let mut fire = |held: &mut WindowState| {
            if window.expire(held, env, leaving) && !window.is_batch() {
                grouping.deliver(groups, env, Change::Expiry, leaving, turn);
            }
            recycle(leaving, rows);
            if window.release_if_due(held, now, leaving) {
                held.renumber_batch(arrivals);
                grouping.deliver(groups, env, Change::Batch(held), leaving, turn);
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
