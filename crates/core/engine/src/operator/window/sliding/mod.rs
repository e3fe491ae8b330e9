//! The window operator for the commonest kind of rule: counts, sums, deviations, extremes and
//! medians of numbers over one length or time window, with no row read again once it has arrived.
//!
//! It gives the same results as the general window operator, with a fraction of the memory: a few
//! 64-bit *words* for each row in one ring buffer, and a running total for each accumulator. That
//! matters because, with many keys, cache misses dominate the running time.

mod layout;
mod ring;

use portent_event::{Period, Timestamp, Value};
use portent_plan::AccumulatorKind;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use self::ring::Ring;
use crate::aggregate::{Accumulators, MinMax, PASSED_WHERE, RunningTotal, Summary};
use crate::collections::{each_bit, prefetch};
use crate::context::{MAX_READINGS, RuleContext};
use crate::expr::{CompiledExpr, Env, HavingPrecheck, NumberExpr, Predicate, TextSet, passes};
use crate::operator::output::emitter::Emitter;
use crate::operator::output::projection::Projection;
use crate::operator::report::lineage::{HeldRow, HeldRows, Lineage, MAX_ROWS_SEARCHED, RowCause};

/// The index of the word with a row's marks: a bit for passing `where`, and a bit for each
/// accumulator that took the row.
const MARKS: usize = 0;
/// The index of the word with a row's time, if times are stored.
const TIME: usize = 1;

/// A rule's compiled sliding-window aggregation. Each key has its own [`SlidingState`].
#[derive(Default)]
pub(crate) struct SlidingAggregate {
    /// The most rows that the window holds.
    length: usize,
    /// How long a row stays in the window. `None` without a time window.
    period: Option<Period>,
    /// Whether rows store their times. A time window needs them, and so does the evidence of a rule
    /// that uses `prior` or a median.
    is_timed: bool,
    priors: Vec<Prior>,
    /// How many slots a row has, including those for `prior` values.
    width: usize,
    /// The `where` condition.
    filter: Option<Predicate>,
    arguments: SmallVec<[Argument; 1]>,
    sole_field: Option<SoleField>,
    /// For each accumulator that has a filter: its bit in a row's marks, and the filter.
    accumulator_filters: Vec<(u64, Predicate)>,
    /// The accumulator filters of the form `field = 'text'`, which are tested with one lookup and
    /// are not in `accumulator_filters`. Has the field's slot, a bit set of the accumulators with
    /// such a filter, and a map from each string to the accumulators that accept it.
    text_filters: Option<(usize, u64, Box<TextSet>)>,
    /// A cheap test that fails only if `having` would, and so saves evaluating it.
    precheck: Option<HavingPrecheck>,
    accumulators: SmallVec<[AccumulatorLayout; 2]>,
    /// A bit for each accumulator that keeps a minimum and maximum.
    min_max_bits: u64,
    /// A bit for each accumulator that counts every row, as `count(*)` does.
    count_all_bits: u64,
    /// Whether results describe the whole window rather than the arriving row, so that an expiry
    /// gives a result too.
    per_group: bool,
    /// How many words a row has.
    stride: usize,
}

/// An expression that one or more accumulators aggregate. They skip rows in which it is null.
struct Argument {
    /// A bit for each accumulator that aggregates this expression.
    accumulators: u64,
    value: ArgumentValue,
}

/// A shortcut for reading rows, when a rule aggregates only one field and has no row condition.
#[derive(Clone, Copy)]
struct SoleField {
    /// The field's position in the event.
    slot: usize,
    /// The index of the word that stores the field's value in each row.
    word: usize,
    /// The marks of a row whose field is not null: `PASSED_WHERE`, and each accumulator's bit.
    marks: u64,
}

/// How an aggregated expression is evaluated and stored.
enum ArgumentValue {
    /// A number, with the index of the word that stores it.
    Number(NumberExpr, usize),
    /// A value that is only counted, so it is tested for null and not stored.
    Counted(CompiledExpr),
}

/// Where an accumulator's data is among the words of a row.
struct AccumulatorLayout {
    kind: AccumulatorKind,
    /// The index of the word that stores the accumulator's argument, or [`MARKS`] if none does.
    word: usize,
    /// In a min/max accumulator, the index of the first of two words that store the minimum and
    /// maximum of later rows. See [`SlidingAggregate::store_suffix_extremes`].
    extremes_word: usize,
}

/// A call of EPL's `prior`, answered from the values that an accumulator stores in the ring.
struct Prior {
    /// How many rows back the call reads.
    back: usize,
    /// The slot of the arriving row that receives the value.
    slot: usize,
    /// The number of the accumulator that stores the value.
    accumulator: usize,
}

/// One key's rows and running totals.
#[derive(Serialize, Deserialize)]
pub(crate) struct SlidingState {
    ring: Ring,
    accumulators: Box<[RunningTotal]>,
}

impl SlidingAggregate {
    /// The initial state of a new key.
    pub(super) fn fresh(&self) -> SlidingState {
        let accumulators = self.accumulators.iter().map(|it| RunningTotal::new(it.kind)).collect();
        SlidingState { ring: Ring::new(self.stride), accumulators }
    }

    /// Processes an arriving row: appends its `prior` values, and then calls [`Self::update`].
    #[inline(never)]
    pub(super) fn arrive(
        &self,
        state: &mut SlidingState,
        (key, event): (&[Value], &[Value]),
        out: &mut Projection,
        cx: &mut RuleContext,
    ) {
        let mut extended = SmallVec::<[Value; 8]>::new();
        if !self.priors.is_empty() {
            extended.extend(event.iter().cloned());
            extended.resize(self.width, Value::Null);
            self.priors
                .iter()
                .for_each(|it| extended[it.slot] = self.prior_value(state, it).into());
        }
        let row = if extended.is_empty() { event } else { &extended };
        self.update(state, (key, row), out, cx);
    }

    /// The value of a `prior` for the arriving row. `None` if the earlier row is missing or null.
    fn prior_value(&self, state: &SlidingState, prior: &Prior) -> Option<f64> {
        let row = state.ring.row(state.ring.len().checked_sub(prior.back)?);
        (row[MARKS] & 1 << prior.accumulator != 0)
            .then(|| f64::from_bits(row[self.accumulators[prior.accumulator].word]))
    }

    /// Whether any accumulator keeps its numbers sorted, as a median does.
    pub(super) fn keeps_sorted(&self) -> bool {
        self.accumulators.iter().any(|accumulator| accumulator.kind == AccumulatorKind::Sorted)
    }

    /// Adds a row and expires old ones. Returns true if `having` was evaluated, which may have
    /// given a result.
    #[inline(always)]
    pub(crate) fn update(
        &self,
        state: &mut SlidingState,
        (key, event): (&[Value], &[Value]),
        out: &mut Projection,
        cx: &mut RuleContext,
    ) -> bool {
        let mut left = self.expire(state, cx.now);
        if state.ring.len() == self.length {
            left |= self.pop(state);
        }
        let (row, plans) = (state.ring.push(self.length), &*self.accumulators);
        let marks = self.read_row(key, event, cx, row);
        let mut inexact = 0;
        for accumulator in each_bit(marks & !PASSED_WHERE) {
            let is_exact =
                state.accumulators[accumulator].add(f64::from_bits(row[plans[accumulator].word]));
            inexact |= u64::from(!is_exact) << accumulator;
        }
        if inexact != 0 {
            self.recompute(state, inexact);
        }
        if let Some(precheck) = &self.precheck
            && !out.inspects_every_row
            && !precheck.may_hold(&state.accumulators)
            && !out.gives_verdicts(cx)
        {
            return false;
        }
        let cause = match marks {
            1.. => RowCause::Arrival,
            0 if self.per_group && left != 0 => RowCause::Expiry,
            0 => return false,
        };
        self.report(state, (key, event), cause, out, cx);
        true
    }

    /// Evaluates `having` and the select list on the current totals, and sends any result.
    #[inline(never)]
    fn report(
        &self,
        state: &SlidingState,
        (key, row): (&[Value], &[Value]),
        cause: RowCause,
        out: &mut Projection,
        cx: &mut RuleContext,
    ) {
        let env =
            &Env { accumulators: Accumulators::Running(&state.accumulators), ..cx.env(key, row) };
        out.evaluate_inserted(env, Lineage { cause, window: Some(&(self, state)) }, cx);
    }

    /// Fills the arriving row's words. Returns the bits that say whether it passed `where`, and
    /// which accumulators take it.
    #[inline(always)]
    fn read_row(&self, key: &[Value], event: &[Value], cx: &RuleContext, row: &mut [u64]) -> u64 {
        let mut marks = match self.sole_field {
            Some(SoleField { slot, word, marks }) if let Some(number) = event[slot].as_double() => {
                row[word] = number.to_bits();
                marks
            }
            _ => self.evaluate(&cx.env(key, event), row),
        };
        if let Some((slot, accumulators, texts)) = &self.text_filters {
            marks &= !accumulators | texts.bits_of(&event[*slot]);
        }
        row[MARKS] = marks;
        if self.is_timed {
            row[TIME] = cx.now.millis() as u64;
        }
        marks
    }

    /// Stores the row's aggregated numbers in `row`. Returns `PASSED_WHERE` and a bit for each
    /// accumulator that takes the row, or 0 if it fails `where`.
    #[inline(never)]
    fn evaluate(&self, env: &Env, row: &mut [u64]) -> u64 {
        if !passes(&self.filter, env) {
            return 0;
        }
        let mut marks = PASSED_WHERE | self.count_all_bits;
        for Argument { accumulators, value } in &self.arguments {
            let present = match value {
                ArgumentValue::Number(number, word) => {
                    number.get(env).map(|n| row[*word] = n.to_bits()).is_some()
                }
                ArgumentValue::Counted(value) => !value.get(env).is_null(),
            };
            marks |= if present { *accumulators } else { 0 };
        }
        for (accumulator, filter) in &self.accumulator_filters {
            marks &= !(accumulator * u64::from(!filter.holds(env)));
        }
        marks
    }

    pub(super) fn fire_timers(&self, state: &mut SlidingState, key: &[Value], out: &mut Emitter) {
        if self.expire(state, out.cx.now) != 0 && self.per_group {
            self.report(state, (key, &[]), RowCause::Expiry, out.projection, out.cx);
        }
    }

    /// The row at a position in the ring, in the form that evidence reads.
    fn held_row(&self, state: &SlidingState, position: usize) -> HeldRow<'static> {
        let row = state.ring.row(position);
        let taken = each_bit(row[MARKS] & !PASSED_WHERE)
            .filter(|accumulator| self.accumulators[*accumulator].word != MARKS);
        let argument = |at: usize| (at, f64::from_bits(row[self.accumulators[at].word]).into());
        HeldRow {
            time: self.is_timed.then(|| Timestamp::from_millis(row[TIME] as i64)),
            row: &[],
            arguments: taken.map(argument).collect(),
        }
    }

    /// When the timer must next fire. If expiries give no results, expired rows can wait for the
    /// next arrival, so the timer is set only for the newest row, to free an idle key's window.
    #[inline(always)]
    pub(super) fn next_due(&self, state: &SlidingState) -> Option<Timestamp> {
        let newest = state.ring.len().checked_sub(1)?;
        self.expiry(state, if self.per_group { 0 } else { newest })
    }

    /// When the row at `position` expires. `None` without a time window.
    #[inline(always)]
    fn expiry(&self, state: &SlidingState, position: usize) -> Option<Timestamp> {
        self.period
            .map(|period| Timestamp::from_millis(state.ring.row(position)[TIME] as i64) + period)
    }

    /// Removes the rows whose time is up. Returns the union of their [`MARKS`] words, which is 0
    /// unless one of them had passed `where`.
    #[inline(always)]
    fn expire(&self, state: &mut SlidingState, now: Timestamp) -> u64 {
        let Some(last_ms) = self.period.and_then(|it| now.millis().checked_sub(it.millis())) else {
            return 0;
        };
        let mut left = 0;
        while !state.is_empty() && state.ring.oldest(TIME) as i64 <= last_ms {
            left |= self.pop(state);
        }
        left
    }

    /// Drops the oldest row from the ring and the totals, and returns its [`MARKS`] word.
    #[inline(always)]
    fn pop(&self, state: &mut SlidingState) -> u64 {
        if self.min_max_bits != 0 {
            if state.ring.older_rows == 0 {
                self.store_suffix_extremes(state);
            }
            state.ring.older_rows -= 1;
        }
        let (row, plans) = (state.ring.pop(), &*self.accumulators);
        let marks = row[MARKS];
        let mut inexact = 0;
        for accumulator in each_bit(marks & !PASSED_WHERE) {
            let AccumulatorLayout { word, extremes_word, .. } = plans[accumulator];
            let is_exact = state.accumulators[accumulator]
                .remove(f64::from_bits(row[word]), &row[extremes_word..]);
            inexact |= u64::from(!is_exact) << accumulator;
        }
        if inexact != 0 {
            self.recompute(state, inexact);
        }
        marks
    }

    /// Writes into each row the minimum and maximum of all later rows, which become the window's
    /// extremes when that row leaves. Each row is written once, so this takes amortised constant
    /// time. The technique is known as two-stack aggregation.
    #[inline(never)]
    fn store_suffix_extremes(&self, state: &mut SlidingState) {
        state.ring.older_rows = state.ring.len() as u32;
        for accumulator in each_bit(self.min_max_bits) {
            let AccumulatorLayout { word, extremes_word, .. } = self.accumulators[accumulator];
            let mut later = MinMax::default();
            state.ring.newest_first().for_each(|row| {
                row[extremes_word..extremes_word + 2].copy_from_slice(&later.to_words());
                if row[MARKS] & 1 << accumulator != 0 {
                    later = later.merge(&f64::from_bits(row[word]).into());
                }
            });
            state.accumulators[accumulator] =
                RunningTotal::MinMax { older: later, newer: MinMax::default() };
        }
    }

    /// Sums the window's rows afresh for each accumulator whose bit is in `inexact`, as its running
    /// total has lost precision.
    #[cold]
    fn recompute(&self, SlidingState { ring, accumulators }: &mut SlidingState, inexact: u64) {
        for accumulator in each_bit(inexact) {
            let rows = (0..ring.len()).map(|position| ring.row(position));
            let rows = rows.filter(|row| row[MARKS] & 1 << accumulator != 0);
            let word = self.accumulators[accumulator].word;
            accumulators[accumulator].recompute(rows.map(|row| f64::from_bits(row[word])));
        }
    }
}

impl HeldRows for (&SlidingAggregate, &SlidingState) {
    fn latest_and_total(&self, cause: RowCause, _: &Env) -> (Vec<HeldRow<'_>>, usize) {
        let (operator, state) = *self;
        let newest_first = (0..state.ring.len()).rev().take(MAX_ROWS_SEARCHED);
        let passed = newest_first.filter(|position| state.ring.row(*position)[MARKS] != 0);
        let positions =
            Vec::from_iter(passed.skip(usize::from(cause == RowCause::Arrival)).take(MAX_READINGS));
        // Count every row older than those returned, even if it failed `where`: an exact count
        // would need a scan of the whole window.
        let before = positions.last().filter(|_| positions.len() == MAX_READINGS).copied();
        let count = positions.len() + before.unwrap_or(0);
        (positions.into_iter().map(|position| operator.held_row(state, position)).collect(), count)
    }
}

impl SlidingState {
    pub(super) fn bytes(&self) -> usize {
        self.ring.bytes() + self.accumulators.iter().map(RunningTotal::bytes).sum::<usize>()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.ring.len() == 0
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch(&*self.accumulators);
        self.ring.prefetch_ends();
    }

    /// Prefetches the sorted numbers of each median. Reads what [`Self::prefetch`] has fetched.
    pub(super) fn prefetch_further(&self) {
        for accumulator in &self.accumulators {
            if let RunningTotal::Sorted(numbers) = accumulator {
                numbers.prefetch();
            }
        }
    }
}
