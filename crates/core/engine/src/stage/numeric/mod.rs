//! The stage for the commonest kind of rule: counts, sums, deviations and extremes of numbers over
//! one length or time window, with no row read again once it has arrived.
//!
//! It gives the general stage's results from a fraction of the memory: a few words for each row in
//! one ring, and a running total for each lane. With many keys, memory is what takes the time.

mod ring;
mod running;

use portent_epl::plan::{self, Expr, Fold, Limit, Pane};
use portent_event::{Period, Timestamp, Type, Value};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use self::ring::Ring;
pub(crate) use self::running::Running;
use super::grounds::{Cause, Grounds, Held, HeldRow};
use super::projection::Projection;
use crate::aggregate::{Lanes, PASSED, Range, Summary};
use crate::eval::{Env, FieldTest, Getter, Limits, Number, Test, Texts, Wanted, passes};
use crate::output::Turn;
use crate::store::{each_bit, prefetch};

/// A row's first word. Its time, if the window has a period, comes next.
const MARKS: usize = 0;
const TIME: usize = 1;

pub(super) struct Numeric {
    length: usize,
    period: Option<Period>,
    filter: Option<Test>,
    arguments: SmallVec<[Argument; 1]>,
    sole_field: Option<SoleField>,
    /// Each lane that has a filter, as its bit.
    lane_filters: Vec<(u64, Test)>,
    /// Instead, for filters that pick by one field's string, that slot, those lanes and their strings.
    lanes_by_text: Option<(usize, u64, Box<Texts>)>,
    /// What must hold for `having` to, and is quicker to ask.
    screen: Option<Limits>,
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
    lanes: u64,
}

enum ArgumentValue {
    /// With the word that stores it.
    Number(Number, usize),
    Counted(Getter),
}

struct Lane {
    fold: Fold,
    /// The word with its argument.
    word: usize,
    /// The first of a range lane's own two words. See [`Numeric::fold_ranges`].
    own: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct NumericState {
    ring: Ring,
    lanes: Box<[Running]>,
}

impl Numeric {
    /// None if the rule needs the general stage.
    pub(super) fn new(rule: &plan::Rule) -> Option<Self> {
        let stage = &rule.stage;
        let [Pane { limits, batch: None }] = stage.windows.panes.as_slice() else { return None };
        let undivided = stage.windows.group_by.is_empty() && stage.group_by.is_empty();
        let reads_rows = !stage.kept.is_empty() || !stage.priors.is_empty() || stage.looks_back;
        if !undivided || reads_rows || rule.uses_remove_stream() {
            return None;
        }
        let (mut length, mut period) = (Ring::MOST_ROWS, None::<Period>);
        for limit in limits {
            match *limit {
                Limit::Length(most) => length = length.min(most),
                Limit::Time(most) => period = Some(period.map_or(most, |period| period.min(most))),
                _ => return None,
            }
        }
        let mut numeric = Self {
            length,
            period,
            filter: Test::of_all(&stage.filter),
            arguments: SmallVec::new(),
            lane_filters: Vec::new(),
            sole_field: None,
            lanes_by_text: None,
            screen: rule.output.having.as_ref().and_then(Limits::within),
            lanes: SmallVec::new(),
            ranges: 0,
            counts_all: 0,
            per_group: rule.output.per_group,
            stride: 1 + usize::from(period.is_some()),
        };
        let mut known = Vec::new();
        stage.lanes.iter().try_for_each(|lane| numeric.add_lane(lane, &mut known))?;
        numeric.add_filters(&stage.lanes);
        numeric.sole_field = match *numeric.arguments {
            _ if numeric.filter.is_some() || !numeric.lane_filters.is_empty() => None,
            [Argument { lanes, value: ArgumentValue::Number(Number::Field(slot), word) }] => {
                Some(SoleField { slot, word, lanes })
            }
            _ => None,
        };
        Some(numeric)
    }

    /// `known` has the expression of each argument so far.
    fn add_lane<'p>(&mut self, lane: &'p plan::Lane, known: &mut Vec<&'p Expr>) -> Option<()> {
        let in_doubles = matches!(lane.fold, Fold::Count | Fold::Sum | Fold::Moments | Fold::Range)
            || (lane.fold == Fold::WholeSum && lane.value.ty == Type::Int);
        if !in_doubles || lane.distinct || lane.ever {
            return None;
        }
        let bit = 1 << self.lanes.len();
        let mut word = MARKS;
        if lane.fold == Fold::Count && lane.value.as_const().is_some_and(|value| !value.is_null()) {
            self.counts_all |= bit;
        } else {
            let position =
                known.iter().position(|expr| **expr == lane.value).unwrap_or(known.len());
            if position == known.len() {
                known.push(&lane.value);
                self.arguments.push(Argument {
                    lanes: 0,
                    value: ArgumentValue::Counted(Getter::new(&lane.value)),
                });
            }
            let argument = &mut self.arguments[position];
            argument.lanes |= bit;
            if lane.fold != Fold::Count && matches!(argument.value, ArgumentValue::Counted(_)) {
                argument.value = ArgumentValue::Number(Number::new(&lane.value), self.stride);
                self.stride += 1;
            }
            if let ArgumentValue::Number(_, stored) = argument.value {
                word = stored;
            }
        }
        self.lanes.push(Lane { fold: lane.fold, word, own: self.stride });
        if lane.fold == Fold::Range {
            self.ranges |= bit;
            self.stride += 2;
        }
        Some(())
    }

    fn add_filters(&mut self, lanes: &[plan::Lane]) {
        let (mut by, mut texts) = (None, Vec::new());
        for (number, lane) in lanes.iter().enumerate() {
            match Test::of_all(&lane.filter) {
                Some(Test::Field(FieldTest { slot, wanted: Wanted::Text(text) }))
                    if *by.get_or_insert(slot) == slot =>
                {
                    texts.push((text, 1 << number))
                }
                filter => self.lane_filters.extend(filter.map(|test| (1 << number, test))),
            }
        }
        let picked = texts.iter().map(|(_, lane)| lane).sum();
        self.lanes_by_text = by.map(|slot| (slot, picked, Box::new(Texts::new(texts))));
    }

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
        let lanes = Lanes::Running(&state.lanes);
        if let Some(screen) = &self.screen
            && !out.is_observed
            && !screen.hold(lanes)
        {
            return;
        }
        if marks != 0 || (self.per_group && left != 0) {
            let env = &Env { lanes, ..turn.env(key, event) };
            let cause = if marks != 0 { Cause::Arrival } else { Cause::Expiry };
            out.inserted(env, Grounds { cause, window: Held::Ring(self, state) }, turn);
        }
    }

    /// Fills the arriving row's words, and returns its marks.
    #[inline(always)]
    fn read_row(&self, (key, event): (&[Value], &[Value]), turn: &Turn, row: &mut [u64]) -> u64 {
        let mut marks = match self.sole_field {
            Some(SoleField { slot, word, lanes }) => {
                let number = event[slot].as_double();
                row[word] = number.unwrap_or_default().to_bits();
                PASSED | self.counts_all | if number.is_some() { lanes } else { 0 }
            }
            None => self.evaluate(&turn.env(key, event), row),
        };
        if let Some((slot, lanes, texts)) = &self.lanes_by_text {
            marks &= !lanes | texts.bits_of(&event[*slot]);
        }
        row[MARKS] = marks;
        if self.period.is_some() {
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

    pub(super) fn fire_timers<'e>(
        &self,
        state: &'e mut NumericState,
        env: &mut Env<'e>,
        out: &mut Projection,
        turn: &mut Turn,
    ) {
        if self.expire(state, env.now) != 0 && self.per_group {
            env.lanes = Lanes::Running(&state.lanes);
            out.inserted(
                env,
                Grounds { cause: Cause::Expiry, window: Held::Ring(self, state) },
                turn,
            );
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
            time: self.period.map(|_| Timestamp::from_millis(row[TIME] as i64)),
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
        self.ring.bytes() + size_of_val(&*self.lanes)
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
}
