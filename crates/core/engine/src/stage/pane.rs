//! A queue of rows in order of arrival, and the limits that decide which of them stay.

use std::cmp::Ordering;
use std::collections::VecDeque;

use portent_event::{Period, Timestamp, Value};
use portent_plan as plan;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::batch::{Batch, BatchState};
use super::earliest;
use crate::containers::{Key, Keyed, Rows, SharedRow, rows_bytes};
use crate::eval::{Env, Getter, key_of};
use crate::meter::Meter;

/// Moving this many rows aside is a step.
const ROWS_SHIFTED_A_STEP: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) id: u64,
    pub(super) time: Timestamp,
    /// Whether the row passed `where`, and which lanes took it.
    pub(super) marks: u64,
    /// Only the slots that are read again.
    pub(super) row: SharedRow,
}

/// What became of an arriving row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Refused,
    Entered,
    /// It waits for its batch to end.
    Deferred,
    /// It ended a batch.
    Released,
}

pub(super) struct Pane {
    /// The tightest of the limits of each simple kind.
    length: usize,
    time: Option<Period>,
    silence: Option<Period>,
    others: Vec<Limit>,
    /// How many rows it holds at most, where each is a key.
    most_keys: usize,
    pub(super) batch: Option<Batch>,
}

enum Limit {
    ExternalTime(Getter, Period),
    FirstLength(usize),
    FirstTime(Period),
    Unique { keys: Vec<Getter>, first_stays: bool },
    Sort { size: usize, keys: Vec<Getter>, descending: Vec<bool> },
}

#[derive(Serialize, Deserialize)]
pub(super) struct PaneState {
    pub(super) held: VecDeque<Entry>,
    /// Absent for plain length and time windows, which keeps their state small.
    extra: Option<Box<Extra>>,
}

#[derive(Serialize, Deserialize)]
struct Extra {
    /// One for each of the pane's other limits.
    memos: Vec<Memo>,
    batch: Option<Batches>,
}

#[derive(Serialize, Deserialize)]
struct Batches {
    next: BatchState,
    /// The batch delivered last, which leaves when the next is delivered.
    released: VecDeque<Entry>,
}

#[derive(Serialize, Deserialize)]
enum Memo {
    Nothing,
    ClosesAt(Timestamp),
    /// The id of the row that holds each key.
    Holders(Keyed<u64>),
    /// Sort keys with their rows' ids, the best first.
    Ranking(Vec<(Key, u64)>),
}

impl Pane {
    pub(super) fn new(plan: &plan::WindowBuffer, most_keys: usize) -> Self {
        let batch = plan.batch.as_ref().map(Batch::new);
        let mut pane = Self {
            length: usize::MAX,
            time: None,
            silence: None,
            others: Vec::new(),
            most_keys: usize::MAX,
            batch,
        };
        let tightest =
            |held: Option<Period>, new: Period| Some(held.map_or(new, |held| held.min(new)));
        for limit in &plan.policies {
            match limit {
                plan::ExpiryPolicy::Length(length) => pane.length = pane.length.min(*length),
                plan::ExpiryPolicy::Time(period) => pane.time = tightest(pane.time, *period),
                plan::ExpiryPolicy::Inactivity(period) => {
                    pane.silence = tightest(pane.silence, *period)
                }
                plan::ExpiryPolicy::ExternalTime(clock, period) => {
                    pane.others.push(Limit::ExternalTime(Getter::new(clock), *period))
                }
                plan::ExpiryPolicy::FirstLength(length) => {
                    pane.others.push(Limit::FirstLength(*length))
                }
                plan::ExpiryPolicy::FirstTime(period) => {
                    pane.others.push(Limit::FirstTime(*period))
                }
                plan::ExpiryPolicy::Unique(keys) | plan::ExpiryPolicy::FirstUnique(keys) => {
                    pane.most_keys = most_keys;
                    pane.others.push(Limit::Unique {
                        keys: Getter::all(keys),
                        first_stays: matches!(limit, plan::ExpiryPolicy::FirstUnique(_)),
                    })
                }
                plan::ExpiryPolicy::Sort(size, keys) => pane.others.push(Limit::Sort {
                    size: *size,
                    keys: Getter::all(keys.iter().map(|key| &key.value)),
                    descending: keys.iter().map(|key| key.descending).collect(),
                }),
            }
        }
        pane
    }

    pub(super) fn is_timed(&self) -> bool {
        self.time.is_some() || self.silence.is_some() || self.batch.is_some()
    }

    pub(super) fn fresh(&self, now: Timestamp) -> PaneState {
        let memos = self.others.iter().map(|limit| match limit {
            Limit::ExternalTime(..) | Limit::FirstLength(_) => Memo::Nothing,
            Limit::FirstTime(period) => Memo::ClosesAt(now + *period),
            Limit::Unique { .. } => Memo::Holders(Keyed::default()),
            Limit::Sort { .. } => Memo::Ranking(Vec::new()),
        });
        let extra = Extra {
            memos: memos.collect(),
            batch: (self.batch.as_ref())
                .map(|batch| Batches { next: batch.fresh(now), released: VecDeque::new() }),
        };
        let needed = !extra.memos.is_empty() || extra.batch.is_some();
        PaneState { held: VecDeque::new(), extra: needed.then(|| Box::new(extra)) }
    }

    #[inline]
    pub(super) fn admit(
        &self,
        state: &mut PaneState,
        entry: Entry,
        env: &Env,
        leaving: &mut Vec<Entry>,
        rows: &mut Rows,
        meter: &mut Meter,
    ) -> Verdict {
        if state.extra.is_some() {
            return self.admit_with_extras(state, entry, env, leaving, rows, meter);
        }
        if state.held.len() == self.length {
            leaving.extend(state.held.pop_front());
        }
        state.held.push_back(entry);
        Verdict::Entered
    }

    fn admit_with_extras(
        &self,
        state: &mut PaneState,
        entry: Entry,
        env: &Env,
        leaving: &mut Vec<Entry>,
        rows: &mut Rows,
        meter: &mut Meter,
    ) -> Verdict {
        let ended_before = self
            .step_batch(state, leaving, |batch, state, _| batch.ends_before(&mut state.next, env));
        if self.refuses(state, env) {
            rows.give_back(entry.row);
            return if ended_before { Verdict::Released } else { Verdict::Refused };
        }
        let gone = leaving.len();
        meter.spend(self.insert(state, entry, env, leaving) / ROWS_SHIFTED_A_STEP);
        while state.held.len() > self.most_keys {
            self.evict(state, 0, env, leaving);
            meter.count_evicted_parts(1);
        }
        if self.batch.is_none() {
            return Verdict::Entered;
        }
        // Rows pushed out of a batch were never delivered, so no one is told.
        leaving.drain(gone..).for_each(|entry| rows.give_back(entry.row));
        let ended = ended_before
            || self.step_batch(state, leaving, |batch, state, held| {
                batch.ends_with(&mut state.next, held, env.now)
            });
        if ended { Verdict::Released } else { Verdict::Deferred }
    }

    fn refuses(&self, state: &PaneState, env: &Env) -> bool {
        self.others.iter().zip(state.memos()).any(|pair| match pair {
            (Limit::FirstLength(length), _) => state.held.len() >= *length,
            (_, Memo::ClosesAt(time)) => env.now >= *time,
            (Limit::Unique { keys, first_stays: true }, Memo::Holders(holders)) => {
                holders.find(&key_of(keys, env)).is_some()
            }
            _ => false,
        })
    }

    /// Every limit picks its victims before any is removed, so their order does not matter.
    /// Returns about how many rows were moved aside.
    fn insert(
        &self,
        state: &mut PaneState,
        entry: Entry,
        env: &Env,
        leaving: &mut Vec<Entry>,
    ) -> usize {
        let (id, PaneState { held, extra }) = (entry.id, &mut *state);
        held.push_back(entry);
        let mut oldest = held.len().saturating_sub(self.length);
        let mut shifted = 0;
        let mut victims: SmallVec<[u64; 2]> = SmallVec::new();
        for pair in self.others.iter().zip(extra.iter_mut().flat_map(|extra| &mut extra.memos)) {
            match pair {
                (Limit::ExternalTime(clock, period), _) => {
                    let time =
                        |row| clock.get(&Env { row, ..*env }).as_int().map(Timestamp::from_millis);
                    let Some(now) = time(env.row) else { continue };
                    let expired = held.iter().take_while(|entry| {
                        time(&entry.row).is_none_or(|time| time + *period <= now)
                    });
                    oldest = oldest.max(expired.count());
                }
                (Limit::Unique { keys, .. }, Memo::Holders(holders)) => {
                    let key = key_of(keys, env);
                    let slot = holders.find(&key).inspect(|slot| victims.push(holders[*slot]));
                    let slot = slot.unwrap_or_else(|| holders.add(&key, || id));
                    holders[slot] = id;
                }
                (Limit::Sort { size, keys, descending }, Memo::Ranking(ranking)) => {
                    let key = key_of(keys, env);
                    // Ahead of its equals, so that the oldest of them is the first to go.
                    ranking.insert(
                        ranking
                            .partition_point(|(other, _)| compare(other, &key, descending).is_lt()),
                        (key, id),
                    );
                    shifted += ranking.len();
                    victims.extend(ranking.get(*size).map(|(_, id)| *id));
                }
                _ => {}
            }
        }
        (0..oldest).for_each(|_| self.evict(state, 0, env, leaving));
        for id in victims {
            if let Some(position) = position(&state.held, id) {
                shifted += position.min(state.held.len() - position);
                self.evict(state, position, env, leaving);
            }
        }
        shifted
    }

    #[inline]
    fn evict(&self, state: &mut PaneState, position: usize, env: &Env, leaving: &mut Vec<Entry>) {
        let removed =
            if position == 0 { state.held.pop_front() } else { state.held.remove(position) };
        let Some(entry) = removed else { return };
        for pair in
            self.others.iter().zip(state.extra.iter_mut().flat_map(|extra| &mut extra.memos))
        {
            match pair {
                (Limit::Unique { keys, .. }, Memo::Holders(holders)) => {
                    let slot = holders.find(&key_of(keys, &Env { row: &entry.row, ..*env }));
                    if let Some(slot) = slot.filter(|slot| holders[*slot] == entry.id) {
                        holders.remove(slot);
                    }
                }
                (_, Memo::Ranking(ranking)) => {
                    if let Some(rank) = ranking.iter().rposition(|(_, id)| *id == entry.id) {
                        ranking.remove(rank);
                    }
                }
                _ => {}
            }
        }
        leaving.push(entry);
    }

    pub(super) fn remove(&self, state: &mut PaneState, id: u64, meter: &mut Meter) {
        if let Some(position) = position(&state.held, id) {
            meter.spend(position.min(state.held.len() - position) / ROWS_SHIFTED_A_STEP);
            self.evict(state, position, &Env::default(), &mut Vec::new());
        }
    }

    #[inline]
    pub(super) fn expire(&self, state: &mut PaneState, env: &Env, leaving: &mut Vec<Entry>) {
        while self.expiry(state, false).is_some_and(|due| due <= env.now) {
            self.evict(state, 0, env, leaving);
        }
    }

    #[inline]
    fn expiry(&self, state: &PaneState, lazily: bool) -> Option<Timestamp> {
        let after = |entry: Option<&Entry>, period: Option<Period>| {
            period.and_then(|period| Some(entry?.time + period))
        };
        let judged = if lazily { state.held.back() } else { state.held.front() };
        earliest(after(judged, self.time), after(state.held.back(), self.silence))
    }

    #[inline]
    pub(super) fn next_due(&self, state: &PaneState, lazily: bool) -> Option<Timestamp> {
        let batch = self.batch.as_ref().and_then(|batch| batch.next_due(&state.batch()?.next));
        earliest(self.expiry(state, lazily), batch)
    }

    /// Those whose time is up may still be held, where no one sees them leave.
    pub(super) fn unexpired<'s>(
        &self,
        state: &'s PaneState,
        now: Timestamp,
    ) -> impl Iterator<Item = &'s Entry> {
        state
            .held
            .iter()
            .filter(move |entry| self.time.is_none_or(|period| entry.time + period > now))
    }

    pub(super) fn release_if_due(
        &self,
        state: &mut PaneState,
        now: Timestamp,
        leaving: &mut Vec<Entry>,
    ) -> bool {
        self.step_batch(state, leaving, |batch, state, held| {
            batch.ends_at(&mut state.next, held + state.released.len() > 0, now)
        })
    }

    /// If `ends` says so, releases the rows held, and moves the batch before them to `leaving`.
    fn step_batch(
        &self,
        state: &mut PaneState,
        leaving: &mut Vec<Entry>,
        ends: impl FnOnce(&Batch, &mut Batches, usize) -> bool,
    ) -> bool {
        let (Some(batch), Some(Extra { memos, batch: Some(batch_state) })) =
            (&self.batch, state.extra.as_deref_mut())
        else {
            return false;
        };
        if !ends(batch, batch_state, state.held.len()) {
            return false;
        }
        leaving.extend(batch_state.released.drain(..));
        std::mem::swap(&mut batch_state.released, &mut state.held);
        for memo in memos {
            match memo {
                Memo::Holders(holders) => holders.clear(),
                Memo::Ranking(ranking) => ranking.clear(),
                Memo::Nothing | Memo::ClosesAt(_) => {}
            }
        }
        true
    }
}

pub(super) fn compare(a: &[Value], b: &[Value], descending: &[bool]) -> Ordering {
    let parts = a.iter().zip(b).zip(descending);
    parts
        .map(|((a, b), descending)| if *descending { b.cmp(a) } else { a.cmp(b) })
        .fold(Ordering::Equal, Ordering::then)
}

#[inline]
fn position(entries: &VecDeque<Entry>, id: u64) -> Option<usize> {
    match entries.back() {
        Some(newest) if newest.id == id => Some(entries.len() - 1),
        _ => entries.binary_search_by_key(&id, |entry| entry.id).ok(),
    }
}

impl PaneState {
    fn memos(&self) -> &[Memo] {
        self.extra.as_ref().map_or(&[], |extra| &extra.memos)
    }

    fn batch(&self) -> Option<&Batches> {
        self.extra.as_ref()?.batch.as_ref()
    }

    /// The rows that the rule has seen and not yet seen leave.
    #[inline]
    pub(super) fn delivered(&self) -> &VecDeque<Entry> {
        self.batch().map_or(&self.held, |batch| &batch.released)
    }

    pub(super) fn into_delivered(self) -> VecDeque<Entry> {
        self.extra.and_then(|extra| extra.batch).map_or(self.held, |batch| batch.released)
    }

    /// Takes the newest row for a sample of all.
    pub(super) fn bytes(&self) -> usize {
        let of_rows = |rows: &VecDeque<Entry>| {
            rows.len() * size_of::<Entry>() + rows_bytes(rows.iter().map(|entry| &*entry.row))
        };
        let of_memo = |memo: &Memo| match memo {
            Memo::Holders(holders) => holders.bytes(|_| 0),
            Memo::Ranking(ranking) => size_of_val(&**ranking),
            Memo::Nothing | Memo::ClosesAt(_) => 0,
        };
        let released = self.batch().map_or(0, |batch| of_rows(&batch.released));
        of_rows(&self.held) + released + self.memos().iter().map(of_memo).sum::<usize>()
    }

    /// A batch keeps its grid, and `firsttime` its start, for good.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.held.is_empty()
            && self.batch().is_none()
            && !self.memos().iter().any(|memo| matches!(memo, Memo::ClosesAt(_)))
    }

    pub(super) fn holds(&self, id: u64) -> bool {
        position(&self.held, id).is_some()
    }

    #[inline]
    pub(super) fn mark(&mut self, id: u64, marks: u64) {
        if let Some(position) = position(&self.held, id) {
            self.held[position].marks = marks;
        }
    }

    pub(super) fn released(&mut self) -> impl Iterator<Item = &mut Entry> {
        let batch = self.extra.iter_mut().flat_map(|extra| &mut extra.batch);
        batch.flat_map(|batch| &mut batch.released)
    }
}

/// A pane's rows as `prev` sees them: newest first, or in a sort window, best first.
pub(crate) struct History<'a> {
    pub(super) pane: &'a PaneState,
    /// How many rows of its batch came after the row at hand.
    pub(crate) age: usize,
}

impl<'a> History<'a> {
    pub(crate) fn len(&self) -> usize {
        self.pane.delivered().len()
    }

    pub(super) fn entry(&self, age: usize) -> Option<&'a Entry> {
        let entries = self.pane.delivered();
        match self.pane.memos() {
            [Memo::Ranking(ranking)] if self.pane.batch().is_none() => {
                entries.get(position(entries, ranking.get(age)?.1)?)
            }
            _ => entries.get(entries.len().checked_sub(age)?.checked_sub(1)?),
        }
    }

    pub(crate) fn row(&self, age: usize) -> Option<&'a [Value]> {
        self.entry(age).map(|entry| &*entry.row)
    }
}
