//! A window's queue of rows in arrival order, and the expiry policies that decide which of them
//! stay.
//!
//! A batch window holds its rows back until the batch ends, and then *releases* them to the
//! aggregates together.

use std::cmp::Ordering;
use std::collections::VecDeque;

use portent_event::{Period, Timestamp, Value};
use portent_plan::{self as plan, ExpiryPolicy};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::batch::{BatchSchedule, BatchState};
use crate::collections::{Key, Keyed, RowPool, WindowRow, earliest, position_of_row, rows_bytes};
use crate::context::BudgetTracker;
use crate::expr::{CompiledExpr, Env, WindowHistory, key_of};

/// Shifting this many rows within the queue costs one work step.
const ROWS_SHIFTED_PER_STEP: usize = 64;

/// What became of an arriving row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowAdmission {
    /// The window did not accept the row.
    Refused,
    /// The row entered the window.
    Entered,
    /// The row waits for its batch to end.
    Deferred,
    /// The row's arrival ended a batch, which has been released.
    Released,
}

/// The compiled expiry policies of one queue of rows. Each key has its own [`BufferState`].
#[derive(Default)]
pub(super) struct WindowBuffer {
    /// The most rows that the queue holds, or `usize::MAX` if there is no length policy.
    length: usize,
    /// How long each row stays, if there is a time policy.
    time: Option<Period>,
    /// All rows leave once no row has arrived for this long.
    inactivity: Option<Period>,
    other_policies: Vec<RowPolicy>,
    /// The most rows in a `unique` window, where each row counts against `@limit(keys)`.
    max_keys: usize,
    pub(super) batch: Option<BatchSchedule>,
}

/// An expiry policy other than plain length, time and inactivity.
enum RowPolicy {
    /// Keeps rows for this period, measured by the timestamp that the expression reads from them.
    ExternalTime(CompiledExpr, Period),
    /// Keeps the first rows, up to this number, and refuses later ones.
    FirstLength(usize),
    /// Accepts rows only for this period after the window is created.
    FirstTime(Period),
    /// Keeps one row for each value of `keys`: the first if `first_stays`, or else the latest.
    Unique { keys: Vec<CompiledExpr>, first_stays: bool },
    /// Keeps the `size` rows that sort first by `keys`. `descending` has one flag for each key.
    Sort { size: usize, keys: Vec<CompiledExpr>, descending: Vec<bool> },
}

/// One key's rows in a [`WindowBuffer`], with the state of its policies.
#[derive(Serialize, Deserialize)]
pub(super) struct BufferState {
    /// The rows in arrival order. For a batch window, the rows of the batch that is filling.
    pub(super) held: VecDeque<WindowRow>,
    /// `None` for plain length and time windows, so that their state stays small.
    extra: Option<Box<Extra>>,
}

/// The state that only batch windows and the policies in [`RowPolicy`] need.
#[derive(Serialize, Deserialize)]
struct Extra {
    /// One for each of the buffer's `other_policies`.
    policy_states: Vec<PolicyState>,
    batch: Option<Batches>,
}

/// A batch window's schedule, and its previous batch.
#[derive(Serialize, Deserialize)]
struct Batches {
    /// The timing of the batch that is filling.
    next: BatchState,
    /// The batch that was released last, which leaves when the next is released.
    released: VecDeque<WindowRow>,
}

/// What one [`RowPolicy`] keeps for a key.
#[derive(Serialize, Deserialize)]
enum PolicyState {
    /// The policy needs no state.
    Nothing,
    /// When a `firsttime` window stops accepting rows.
    ClosesAt(Timestamp),
    /// For a `unique` window, the id of the row that has each key.
    RowByKey(Keyed<u64>),
    /// For a sort window, each row's sort key and id, in sort order.
    Ranking(Vec<(Key, u64)>),
}

impl WindowBuffer {
    pub(super) fn new(plan: &plan::WindowBuffer, max_keys: usize) -> Self {
        let batch = plan.batch.as_ref().map(BatchSchedule::new);
        let is_capped = plan.policies.iter().any(ExpiryPolicy::holds_row_per_key);
        let max_keys = if is_capped { max_keys } else { usize::MAX };
        let mut buffer = Self { length: usize::MAX, max_keys, batch, ..Self::default() };
        let Self { length, time, inactivity, other_policies: others, .. } = &mut buffer;
        let tightest = |held: Option<Period>, new: Period| Some(held.map_or(new, |it| it.min(new)));
        for policy in &plan.policies {
            match policy {
                ExpiryPolicy::Length(rows) => *length = (*length).min(*rows),
                ExpiryPolicy::Time(period) => *time = tightest(*time, *period),
                ExpiryPolicy::Inactivity(period) => *inactivity = tightest(*inactivity, *period),
                ExpiryPolicy::ExternalTime(clock, period) => {
                    others.push(RowPolicy::ExternalTime(CompiledExpr::new(clock), *period))
                }
                ExpiryPolicy::FirstLength(rows) => others.push(RowPolicy::FirstLength(*rows)),
                ExpiryPolicy::FirstTime(period) => others.push(RowPolicy::FirstTime(*period)),
                ExpiryPolicy::Unique(keys) | ExpiryPolicy::FirstUnique(keys) => {
                    let first_stays = matches!(policy, ExpiryPolicy::FirstUnique(_));
                    others.push(RowPolicy::Unique { keys: CompiledExpr::all(keys), first_stays })
                }
                ExpiryPolicy::Sort(size, keys) => others.push(RowPolicy::Sort {
                    size: *size,
                    keys: CompiledExpr::all(keys.iter().map(|key| &key.value)),
                    descending: keys.iter().map(|key| key.descending).collect(),
                }),
            }
        }
        buffer
    }

    pub(super) fn is_timed(&self) -> bool {
        self.time.is_some() || self.inactivity.is_some() || self.batch.is_some()
    }

    /// An empty state for a key that is created at `now`.
    pub(super) fn fresh(&self, now: Timestamp) -> BufferState {
        let policy_states = self.other_policies.iter().map(|policy| match policy {
            RowPolicy::ExternalTime(..) | RowPolicy::FirstLength(_) => PolicyState::Nothing,
            RowPolicy::FirstTime(period) => PolicyState::ClosesAt(now + *period),
            RowPolicy::Unique { .. } => PolicyState::RowByKey(Keyed::default()),
            RowPolicy::Sort { .. } => PolicyState::Ranking(Vec::new()),
        });
        let extra = Extra {
            policy_states: policy_states.collect(),
            batch: (self.batch.as_ref())
                .map(|batch| Batches { next: batch.fresh(now), released: VecDeque::new() }),
        };
        let needed = !extra.policy_states.is_empty() || extra.batch.is_some();
        BufferState { held: VecDeque::new(), extra: needed.then(|| Box::new(extra)) }
    }

    /// Offers the buffer a row. The rows that it pushes out are added to `leaving`.
    #[inline]
    pub(super) fn admit(
        &self,
        state: &mut BufferState,
        entry: WindowRow,
        env: &Env,
        leaving: &mut Vec<WindowRow>,
        rows: &mut RowPool,
        budget: &mut BudgetTracker,
    ) -> RowAdmission {
        if state.extra.is_some() {
            return self.admit_with_extras(state, entry, env, leaving, rows, budget);
        }
        if state.held.len() == self.length {
            leaving.extend(state.held.pop_front());
        }
        state.held.push_back(entry);
        RowAdmission::Entered
    }

    /// As [`Self::admit`], for a buffer that has batches or a [`RowPolicy`].
    fn admit_with_extras(
        &self,
        state: &mut BufferState,
        entry: WindowRow,
        env: &Env,
        leaving: &mut Vec<WindowRow>,
        rows: &mut RowPool,
        budget: &mut BudgetTracker,
    ) -> RowAdmission {
        let ended_before = self
            .release_if(state, leaving, |batch, state, _| batch.ends_before(&mut state.next, env));
        if self.refuses(state, env) {
            rows.recycle(entry.row);
            return if ended_before { RowAdmission::Released } else { RowAdmission::Refused };
        }
        let gone = leaving.len();
        budget.charge(self.insert(state, entry, env, leaving) / ROWS_SHIFTED_PER_STEP);
        while state.held.len() > self.max_keys {
            self.take_out(state, 0, env, leaving);
            budget.count_evicted_parts(1);
        }
        if self.batch.is_none() {
            return RowAdmission::Entered;
        }
        // Discard the rows that this row has pushed out of the batch. They were never released, so
        // they must not be reported as leaving.
        leaving.drain(gone..).for_each(|entry| rows.recycle(entry.row));
        let ended = ended_before
            || self.release_if(state, leaving, |batch, state, held| {
                batch.ends_with(&mut state.next, held, env.now)
            });
        if ended { RowAdmission::Released } else { RowAdmission::Deferred }
    }

    /// Whether a `firstlength`, `firsttime` or `firstunique` policy keeps the arriving row out.
    fn refuses(&self, state: &BufferState, env: &Env) -> bool {
        self.other_policies.iter().zip(state.policy_states()).any(|pair| match pair {
            (RowPolicy::FirstLength(length), _) => state.held.len() >= *length,
            (_, PolicyState::ClosesAt(time)) => env.now >= *time,
            (RowPolicy::Unique { keys, first_stays: true }, PolicyState::RowByKey(row_by_key)) => {
                row_by_key.find(&key_of(keys, env)).is_some()
            }
            (RowPolicy::ExternalTime(..) | RowPolicy::FirstTime(_), _) => false,
            (RowPolicy::Unique { .. } | RowPolicy::Sort { .. }, _) => false,
        })
    }

    /// Adds a row and removes those that it pushes out. Every policy picks its rows before any is
    /// removed, so the policies' order does not matter. Returns about how many rows were shifted.
    fn insert(
        &self,
        state: &mut BufferState,
        entry: WindowRow,
        env: &Env,
        leaving: &mut Vec<WindowRow>,
    ) -> usize {
        let id = entry.id;
        let BufferState { held, extra } = &mut *state;
        held.push_back(entry);
        let mut oldest = held.len().saturating_sub(self.length);
        let mut shifted = 0;
        let mut displaced: SmallVec<[u64; 2]> = SmallVec::new();
        let policy_states = extra.iter_mut().flat_map(|extra| &mut extra.policy_states);
        for pair in self.other_policies.iter().zip(policy_states) {
            match pair {
                (RowPolicy::ExternalTime(clock, period), _) => {
                    let time =
                        |row| clock.get(&Env { row, ..*env }).as_int().map(Timestamp::from_millis);
                    let Some(now) = time(env.row) else { continue };
                    let expired = held.iter().take_while(|entry| {
                        time(&entry.row).is_none_or(|time| time + *period <= now)
                    });
                    oldest = oldest.max(expired.count());
                }
                (RowPolicy::Unique { keys, .. }, PolicyState::RowByKey(row_by_key)) => {
                    let key = key_of(keys, env);
                    let slot =
                        row_by_key.find(&key).inspect(|slot| displaced.push(row_by_key[*slot]));
                    let slot = slot.unwrap_or_else(|| row_by_key.add(&key, || id));
                    row_by_key[slot] = id;
                }
                (RowPolicy::Sort { size, keys, descending }, PolicyState::Ranking(ranking)) => {
                    let key = key_of(keys, env);
                    // Insert the row before those with an equal sort key, so that the oldest of
                    // them is the first to leave.
                    let rank =
                        ranking.partition_point(|it| compare(&it.0, &key, descending).is_lt());
                    ranking.insert(rank, (key, id));
                    shifted += ranking.len();
                    displaced.extend(ranking.get(*size).map(|(_, id)| *id));
                }
                (RowPolicy::FirstLength(_) | RowPolicy::FirstTime(_), _) => {}
                (RowPolicy::Unique { .. } | RowPolicy::Sort { .. }, _) => {}
            }
        }
        (0..oldest).for_each(|_| self.take_out(state, 0, env, leaving));
        for id in displaced {
            if let Some(position) = position_of_row(&state.held, id) {
                shifted += position.min(state.held.len() - position);
                self.take_out(state, position, env, leaving);
            }
        }
        shifted
    }

    /// Moves the row at position `at` to `leaving`, and removes it from the policies' states.
    #[inline]
    fn take_out(
        &self,
        state: &mut BufferState,
        at: usize,
        env: &Env,
        leaving: &mut Vec<WindowRow>,
    ) {
        let removed = if at == 0 { state.held.pop_front() } else { state.held.remove(at) };
        let Some(entry) = removed else { return };
        let policy_states = state.extra.iter_mut().flat_map(|extra| &mut extra.policy_states);
        for pair in self.other_policies.iter().zip(policy_states) {
            match pair {
                (RowPolicy::Unique { keys, .. }, PolicyState::RowByKey(row_by_key)) => {
                    let slot = row_by_key.find(&key_of(keys, &Env { row: &entry.row, ..*env }));
                    if let Some(slot) = slot.filter(|slot| row_by_key[*slot] == entry.id) {
                        row_by_key.remove(slot);
                    }
                }
                (_, PolicyState::Ranking(ranking)) => {
                    if let Some(rank) = ranking.iter().rposition(|(_, id)| *id == entry.id) {
                        ranking.remove(rank);
                    }
                }
                (
                    RowPolicy::ExternalTime(..)
                    | RowPolicy::FirstLength(_)
                    | RowPolicy::FirstTime(_),
                    _,
                ) => {}
                (RowPolicy::Unique { .. } | RowPolicy::Sort { .. }, _) => {}
            }
        }
        leaving.push(entry);
    }

    pub(super) fn remove(&self, state: &mut BufferState, id: u64, budget: &mut BudgetTracker) {
        if let Some(position) = position_of_row(&state.held, id) {
            budget.charge(position.min(state.held.len() - position) / ROWS_SHIFTED_PER_STEP);
            self.take_out(state, position, &Env::default(), &mut Vec::new());
        }
    }

    /// Moves the rows whose time is up to `leaving`.
    #[inline]
    pub(super) fn expire(&self, state: &mut BufferState, env: &Env, leaving: &mut Vec<WindowRow>) {
        while self.expiry(state, false).is_some_and(|due| due <= env.now) {
            self.take_out(state, 0, env, leaving);
        }
    }

    /// When the oldest row expires. `lazily` is for a window that drops expired rows only as new
    /// ones arrive, and gives the time at which the newest row expires instead.
    #[inline]
    fn expiry(&self, state: &BufferState, lazily: bool) -> Option<Timestamp> {
        let after = |entry: Option<&WindowRow>, period: Option<Period>| {
            period.and_then(|period| Some(entry?.time + period))
        };
        let deciding = if lazily { state.held.back() } else { state.held.front() };
        earliest(after(deciding, self.time), after(state.held.back(), self.inactivity))
    }

    /// When the batch ends or a row next expires. For `lazily`, see [`Self::expiry`].
    #[inline]
    pub(super) fn next_due(&self, state: &BufferState, lazily: bool) -> Option<Timestamp> {
        let batch = self.batch.as_ref().and_then(|batch| batch.next_due(&state.batch()?.next));
        earliest(self.expiry(state, lazily), batch)
    }

    /// The rows whose time is not up. The buffer may still hold expired rows, if they are removed
    /// only when the next row arrives.
    pub(super) fn unexpired<'s>(
        &self,
        state: &'s BufferState,
        now: Timestamp,
    ) -> impl Iterator<Item = &'s WindowRow> {
        state.held.iter().filter(move |it| self.time.is_none_or(|period| it.time + period > now))
    }

    /// Ends a batch whose time is up. Returns true if it was released.
    pub(super) fn release_if_due(
        &self,
        state: &mut BufferState,
        now: Timestamp,
        leaving: &mut Vec<WindowRow>,
    ) -> bool {
        self.release_if(state, leaving, |batch, state, held| {
            batch.ends_at(&mut state.next, held + state.released.len() > 0, now)
        })
    }

    /// Asks `ends` whether the current batch is over. If so, releases its rows, moves the previous
    /// batch to `leaving`, and returns true.
    fn release_if(
        &self,
        state: &mut BufferState,
        leaving: &mut Vec<WindowRow>,
        ends: impl FnOnce(&BatchSchedule, &mut Batches, usize) -> bool,
    ) -> bool {
        let Some(batch) = &self.batch else { return false };
        let Some(Extra { policy_states, batch: Some(batch_state) }) = state.extra.as_deref_mut()
        else {
            return false;
        };
        if !ends(batch, batch_state, state.held.len()) {
            return false;
        }
        leaving.extend(batch_state.released.drain(..));
        std::mem::swap(&mut batch_state.released, &mut state.held);
        for policy_state in policy_states {
            match policy_state {
                PolicyState::RowByKey(row_by_key) => row_by_key.clear(),
                PolicyState::Ranking(ranking) => ranking.clear(),
                PolicyState::Nothing | PolicyState::ClosesAt(_) => {}
            }
        }
        true
    }
}

/// Compares two sort keys part by part, reversing the parts that are `descending`.
pub(super) fn compare(a: &[Value], b: &[Value], descending: &[bool]) -> Ordering {
    let parts = a.iter().zip(b).zip(descending);
    let orders = parts.map(|((a, b), descending)| if *descending { b.cmp(a) } else { a.cmp(b) });
    orders.fold(Ordering::Equal, Ordering::then)
}

impl BufferState {
    fn policy_states(&self) -> &[PolicyState] {
        self.extra.as_ref().map_or(&[], |extra| &extra.policy_states)
    }

    fn batch(&self) -> Option<&Batches> {
        self.extra.as_ref()?.batch.as_ref()
    }

    /// The rows that the aggregates currently include. For a batch window, these are the last
    /// released batch.
    #[inline]
    pub(super) fn visible_rows(&self) -> &VecDeque<WindowRow> {
        self.batch().map_or(&self.held, |batch| &batch.released)
    }

    /// The rows that `prev` reads. `age` is how many rows of the same batch arrived after the row
    /// that is being evaluated.
    #[inline]
    pub(super) fn history(&self, age: usize) -> WindowHistory<'_> {
        let ranking = match self.policy_states() {
            [PolicyState::Ranking(ranking)] if self.batch().is_none() => Some(&ranking[..]),
            _ => None,
        };
        WindowHistory { rows: self.visible_rows(), ranking, age }
    }

    pub(super) fn into_visible_rows(self) -> VecDeque<WindowRow> {
        self.extra.and_then(|extra| extra.batch).map_or(self.held, |batch| batch.released)
    }

    /// The approximate size, extrapolated from the newest row.
    pub(super) fn bytes(&self) -> usize {
        let of_rows = |rows: &VecDeque<WindowRow>| {
            rows.len() * size_of::<WindowRow>() + rows_bytes(rows.iter().map(|entry| &*entry.row))
        };
        let of_policy = |policy_state: &PolicyState| match policy_state {
            PolicyState::RowByKey(row_by_key) => row_by_key.bytes(|_| 0),
            PolicyState::Ranking(ranking) => size_of_val(&**ranking),
            PolicyState::Nothing | PolicyState::ClosesAt(_) => 0,
        };
        let released = self.batch().map_or(0, |batch| of_rows(&batch.released));
        of_rows(&self.held) + released + self.policy_states().iter().map(of_policy).sum::<usize>()
    }

    /// Whether the state equals a fresh one. A batch window or a `firsttime` window is never idle,
    /// since it must remember its timing.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        let closes = |it: &PolicyState| matches!(it, PolicyState::ClosesAt(_));
        self.held.is_empty() && self.batch().is_none() && !self.policy_states().iter().any(closes)
    }

    /// Whether the row with this id is in the queue.
    pub(super) fn holds(&self, id: u64) -> bool {
        position_of_row(&self.held, id).is_some()
    }

    /// Sets the [marks](WindowRow::marks) of the row with this id, if it is in the queue.
    #[inline]
    pub(super) fn mark(&mut self, id: u64, marks: u64) {
        if let Some(position) = position_of_row(&self.held, id) {
            self.held[position].marks = marks;
        }
    }

    /// The rows of the batch that was released last.
    pub(super) fn released(&mut self) -> impl Iterator<Item = &mut WindowRow> {
        let batch = self.extra.iter_mut().flat_map(|extra| &mut extra.batch);
        batch.flat_map(|batch| &mut batch.released)
    }
}
