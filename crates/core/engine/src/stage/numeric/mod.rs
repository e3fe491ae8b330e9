//! The stage for the commonest kind of rule: counts, sums, deviations, extremes and medians of
//! numbers over one length or time window, with no row read again once it has arrived.
//!
//! It gives the general stage's results from a fraction of the memory: a few words for each row in
//! one ring, and a running total for each lane. With many keys, memory is what takes the time.

mod fit;
mod ring;
mod running;

use portent_event::{Period, Timestamp, Value};
use portent_plan::AccumulatorKind;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use self::ring::Ring;
pub(crate) use self::running::Running;
use super::grounds::{Cause, Grounds, Held, HeldRow};
use super::projection::Projection;
use crate::aggregate::{Lanes, PASSED, Range, Summary};
use crate::containers::{each_bit, prefetch};
use crate::eval::{Env, Getter, Number, Screen, Test, Texts, passes};
use crate::output::Turn;

/// A row's first word. Its time, if that is kept, comes next.
const MARKS: usize = 0;
const TIME: usize = 1;

pub(super) struct Numeric {
    length: usize,
    period: Option<Period>,
    /// Whether rows have their times: for the period, or for evidence that compares rows.
    is_timed: bool,
    priors: Vec<Prior>,
    /// How many slots a row has with those of the priors.
    width: usize,
    filter: Option<Test>,
    arguments: SmallVec<[Argument; 1]>,
    sole_field: Option<SoleField>,
    /// Each lane that has a filter, as its bit.
    lane_filters: Vec<(u64, Test)>,
    /// Instead, for filters that pick by one field's string, that slot, those lanes and their strings.
    lanes_by_text: Option<(usize, u64, Box<Texts>)>,
    /// What must hold for `having` to, and is quicker to ask.
    screen: Option<Screen>,
    lanes: SmallVec<[Lane; 2]>,
    /// The bits of the lanes that keep extremes, and of those that count every row.
    ranges: u64,
    counts_all: u64,
    per_group: bool,
    /// How many words a row has.
    stride: usize,
}

/// An expression that some lanes take, and so skip where it is null.
struct Argument {
    lanes: u64,
    value: ArgumentValue,
}

/// The only argument, where that is a field and no condition needs evaluating.
#[derive(Clone, Copy)]
struct SoleField {
    slot: usize,
    word: usize,
    /// Those of a row in which it is not null.
    marks: u64,
}

enum ArgumentValue {
    /// With the word that stores it.
    Number(Number, usize),
    Counted(Getter),
}

struct Lane {
    fold: AccumulatorKind,
    /// The word with its argument.
    word: usize,
    /// The first of a range lane's own two words. See [`Numeric::fold_ranges`].
    own: usize,
}

/// A `prior` whose value is what this lane took from an earlier row.
struct Prior {
    back: usize,
    slot: usize,
    lane: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct NumericState {
    ring: Ring,
    lanes: Box<[Running]>,
}

impl Numeric {
    pub(super) fn fresh(&self) -> NumericState {
        let lanes = self.lanes.iter().map(|lane| Running::new(lane.fold)).collect();
        NumericState { ring: Ring::new(self.stride), lanes }
    }

    #[inline(never)]
    pub(super) fn arrive(
        &self,
        state: &mut NumericState,
        (key, event): (&[Value], &[Value]),
        out: &mut Projection,
        turn: &mut Turn,
    ) {
        let mut extended = SmallVec::<[Value; 8]>::new();
        if !self.priors.is_empty() {
            extended.extend(event.iter().cloned());
            extended.resize(self.width, Value::Null);
            self.priors.iter().for_each(|it| extended[it.slot] = self.earlier(state, it).into());
        }
        let row = if extended.is_empty() { event } else { &extended };
        self.slide(state, (key, row), out, turn);
    }

    fn earlier(&self, state: &NumericState, prior: &Prior) -> Option<f64> {
        let row = state.ring.row(state.ring.len().checked_sub(prior.back)?);
        (row[MARKS] & 1 << prior.lane != 0)
            .then(|| f64::from_bits(row[self.lanes[prior.lane].word]))
    }

    pub(super) fn sorts(&self) -> bool {
        self.lanes.iter().any(|lane| lane.fold == AccumulatorKind::Sorted)
    }

    /// Whether an event is a whole row, which may go straight to [`Self::slide`].
    pub(super) fn takes_events(&self) -> bool {
        self.priors.is_empty()
    }

    /// Takes in a row. Says whether `having` was asked, which may have given a result.
    #[inline(always)]
    pub(super) fn slide(
        &self,
        state: &mut NumericState,
        (key, event): (&[Value], &[Value]),
        out: &mut Projection,
        turn: &mut Turn,
    ) -> bool {
        let mut left = self.expire(state, turn.now);
        if state.ring.len() == self.length {
            left |= self.pop(state);
        }
        let (row, plans) = (state.ring.push(self.length), &*self.lanes);
        let (marks, mut spoilt) = (self.read_row((key, event), turn, row), 0);
        for lane in each_bit(marks & !PASSED) {
            let sound = state.lanes[lane].add(f64::from_bits(row[plans[lane].word]));
            spoilt |= u64::from(!sound) << lane;
        }
        if spoilt != 0 {
            self.recompute(state, spoilt);
        }
        if let Some(screen) = &self.screen
            && !out.is_observed
            && !screen.may_hold(&state.lanes)
            && !out.is_judging(turn)
        {
            return false;
        }
        let cause = match marks {
            1.. => Cause::Arrival,
            0 if self.per_group && left != 0 => Cause::Expiry,
            0 => return false,
        };
        self.report(state, (key, event), cause, out, turn);
        true
    }

    #[inline(never)]
    fn report(
        &self,
        state: &NumericState,
        (key, row): (&[Value], &[Value]),
        cause: Cause,
        out: &mut Projection,
        turn: &mut Turn,
    ) {
        let env = &Env { lanes: Lanes::Running(&state.lanes), ..turn.env(key, row) };
        out.inserted(env, Grounds { cause, window: Held::Ring(self, state) }, turn);
    }

    /// Fills the arriving row's words, and returns its marks.
    #[inline(always)]
    fn read_row(&self, (key, event): (&[Value], &[Value]), turn: &Turn, row: &mut [u64]) -> u64 {
        let mut marks = match self.sole_field {
            Some(SoleField { slot, word, marks }) if let Some(number) = event[slot].as_double() => {
                row[word] = number.to_bits();
                marks
            }
            _ => self.evaluate(&turn.env(key, event), row),
        };
        if let Some((slot, lanes, texts)) = &self.lanes_by_text {
            marks &= !lanes | texts.bits_of(&event[*slot]);
        }
        row[MARKS] = marks;
        if self.is_timed {
            row[TIME] = turn.now.millis() as u64;
        }
        marks
    }

    #[inline(never)]
    fn evaluate(&self, env: &Env, row: &mut [u64]) -> u64 {
        if !passes(&self.filter, env) {
            return 0;
        }
        let mut marks = PASSED | self.counts_all;
        for Argument { lanes, value } in &self.arguments {
            let present = match value {
                ArgumentValue::Number(number, word) => {
                    number.get(env).map(|n| row[*word] = n.to_bits()).is_some()
                }
                ArgumentValue::Counted(value) => !value.get(env).is_null(),
            };
            marks |= if present { *lanes } else { 0 };
        }
        for (lane, filter) in &self.lane_filters {
            marks &= !(lane * u64::from(!filter.holds(env)));
        }
        marks
    }

    pub(super) fn fire_timers(
        &self,
        state: &mut NumericState,
        key: &[Value],
        out: &mut Projection,
        turn: &mut Turn,
    ) {
        if self.expire(state, turn.now) != 0 && self.per_group {
            self.report(state, (key, &[]), Cause::Expiry, out, turn);
        }
    }

    /// The positions of those of the `most` latest rows that have passed `where`.
    pub(super) fn newest_first(
        &self,
        state: &NumericState,
        most: usize,
    ) -> impl Iterator<Item = usize> {
        (0..state.ring.len())
            .rev()
            .take(most)
            .filter(|position| state.ring.row(*position)[MARKS] != 0)
    }

    pub(super) fn held(&self, state: &NumericState, position: usize) -> HeldRow<'static> {
        let row = state.ring.row(position);
        let taken = each_bit(row[MARKS] & !PASSED).filter(|lane| self.lanes[*lane].word != MARKS);
        HeldRow {
            time: self.is_timed.then(|| Timestamp::from_millis(row[TIME] as i64)),
            row: &[],
            lanes: taken
                .map(|lane| (lane, f64::from_bits(row[self.lanes[lane].word]).into()))
                .collect(),
        }
    }

    /// Where an expiry gives no result, rows are left until the next arrival, and the timer only
    /// frees a window that has gone quiet.
    #[inline(always)]
    pub(super) fn next_due(&self, state: &NumericState) -> Option<Timestamp> {
        let newest = state.ring.len().checked_sub(1)?;
        self.expiry(state, if self.per_group { 0 } else { newest })
    }

    #[inline(always)]
    fn expiry(&self, state: &NumericState, position: usize) -> Option<Timestamp> {
        self.period
            .map(|period| Timestamp::from_millis(state.ring.row(position)[TIME] as i64) + period)
    }

    /// Returns the marks of the rows that left, all in one.
    #[inline(always)]
    fn expire(&self, state: &mut NumericState, now: Timestamp) -> u64 {
        let Some(last_ms) = self.period.and_then(|it| now.millis().checked_sub(it.millis())) else {
            return 0;
        };
        let mut left = 0;
        while !state.is_empty() && state.ring.oldest(TIME) as i64 <= last_ms {
            left |= self.pop(state);
        }
        left
    }

    /// Drops the oldest row, and returns its marks.
    #[inline(always)]
    fn pop(&self, state: &mut NumericState) -> u64 {
        if self.ranges != 0 {
            if state.ring.folded == 0 {
                self.fold_ranges(state);
            }
            state.ring.folded -= 1;
        }
        let (row, plans) = (state.ring.pop(), &*self.lanes);
        let (marks, mut spoilt) = (row[MARKS], 0);
        for lane in each_bit(marks & !PASSED) {
            let Lane { word, own, .. } = plans[lane];
            let sound = state.lanes[lane].remove(f64::from_bits(row[word]), &row[own..]);
            spoilt |= u64::from(!sound) << lane;
        }
        if spoilt != 0 {
            self.recompute(state, spoilt);
        }
        marks
    }

    /// Writes into each row the extremes of the rows after it, which are what remains when it
    /// leaves. Each row is folded once, so this takes amortised constant time.
    #[inline(never)]
    fn fold_ranges(&self, state: &mut NumericState) {
        state.ring.folded = state.ring.len() as u32;
        for lane in each_bit(self.ranges) {
            let Lane { word, own, .. } = self.lanes[lane];
            let mut later = Range::default();
            state.ring.newest_first().for_each(|row| {
                row[own..own + 2].copy_from_slice(&later.to_words());
                if row[MARKS] & 1 << lane != 0 {
                    later = later.join(&f64::from_bits(row[word]).into());
                }
            });
            state.lanes[lane] = Running::Range { folded: later, newer: Range::default() };
        }
    }

    #[cold]
    fn recompute(&self, NumericState { ring, lanes }: &mut NumericState, spoilt: u64) {
        for lane in each_bit(spoilt) {
            let rows = (0..ring.len()).map(|position| ring.row(position));
            let rows = rows.filter(|row| row[MARKS] & 1 << lane != 0);
            lanes[lane].recompute(rows.map(|row| f64::from_bits(row[self.lanes[lane].word])));
        }
    }
}

impl NumericState {
    pub(super) fn bytes(&self) -> usize {
        self.ring.bytes() + self.lanes.iter().map(Running::bytes).sum::<usize>()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.ring.len() == 0
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch(&*self.lanes);
        self.ring.prefetch_ends();
    }

    pub(super) fn prefetch_further(&self) {
        for lane in &self.lanes {
            if let Running::Sorted(numbers) = lane {
                numbers.prefetch();
            }
        }
    }
}
