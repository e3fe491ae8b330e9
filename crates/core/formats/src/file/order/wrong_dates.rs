//! Distinguishes a wrong date from a real gap by the records around it. `docs/reference/input.md`
//! has the rules.
//!
//! After a real gap, later times continue from the new time. After a wrong date, they return to the
//! old one.

use std::collections::BTreeMap;
use std::ops::Range;

use portent_event::Timestamp;

use crate::error::{BadLine, Problem, Setting};
use crate::file::records::{Decoded, Records};

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
const YEAR_MS: i64 = 365 * DAY_MS;

/// The shortest jump forward in time that is suspicious. A shorter one may be an overnight pause,
/// or a clock set to another zone.
const MIN_JUMP_MS: i64 = 20 * HOUR_MS;

/// How many later records are compared with a suspicious one.
const SAMPLE_RECORDS: usize = 32;
/// How many later records are compared with a first record that is dated in [`BOOT_DAYS`].
const BOOT_SAMPLE_RECORDS: usize = 1000;

/// How many other records must be close together in time before the first or last record is
/// rejected for being far from them.
const MIN_AGREEING: usize = 20;

/// The dates that a clock shows if it was never set, in days since 1970: up to the end of January
/// 1970, and January of 1980 and of 2000.
const BOOT_DAYS: [Range<i64>; 3] = [i64::MIN..31, 3_651..3_683, 10_956..10_988];

/// The start of 2001, in epoch milliseconds. A clock that has been set shows a later time.
const FIRST_SET_MS: i64 = 11_323 * DAY_MS;

/// What the date check needs to know of a record.
#[derive(Clone, Copy)]
pub(super) struct RecordTime {
    pub(super) time: Timestamp,
    pub(super) line: u64,
    is_tick: bool,
}

/// Whether more records will follow those decoded so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Upcoming {
    More,
    End,
    /// More records may follow, but the input has paused or failed, so decide without them.
    Unknown,
}

/// The result of checking one record's date.
pub(super) enum DateCheck {
    Right,
    Wrong(BadLine),
    /// More records are needed to decide.
    Undecided,
}

/// Checks each record's date against the range of the dates accepted so far.
pub(super) struct WrongDateFilter {
    /// The current time, for detecting dates in the future.
    now: Option<Timestamp>,
    /// The number of records accepted so far.
    count: usize,
    earliest_ms: i64,
    latest_ms: i64,
}

/// The times of the records after a suspicious one.
struct LaterTimes {
    times_ms: Vec<i64>,
    /// Whether the input ends with these records.
    are_last: bool,
}

impl RecordTime {
    /// The time and line of each record in `decoded`.
    #[inline]
    pub(super) fn all(decoded: &Decoded<impl Records>) -> impl Iterator<Item = Self> {
        let times = decoded.records.times().zip(&decoded.lines);
        times.map(|((time, is_tick), &line)| Self { time, line, is_tick })
    }
}

/// The wrong dates of a whole input, by their indexes in `times`.
pub(super) fn find_wrong_dates(
    times: &[RecordTime],
    now: Option<Timestamp>,
) -> BTreeMap<usize, BadLine> {
    let mut dates = WrongDateFilter::new(now);
    let wrong = (0..times.len()).filter_map(|at| match dates.check(&times[at..], Upcoming::End) {
        DateCheck::Wrong(bad) => Some((at, bad)),
        _ => None,
    });
    wrong.collect()
}

/// Whether the time is one that a clock shows soon after starting, if it was never set.
fn is_boot_date(time_ms: i64) -> bool {
    BOOT_DAYS.iter().any(|days| days.contains(&time_ms.div_euclid(DAY_MS)))
}

impl WrongDateFilter {
    pub(super) fn new(now: Option<Timestamp>) -> Self {
        // Start with an empty range, so that the first time is always suspicious. The bounds are
        // halved so that adding to them cannot overflow.
        Self { now, count: 0, earliest_ms: i64::MAX / 2, latest_ms: i64::MIN / 2 }
    }

    /// Whether the time is more than a day after `self.now`.
    fn is_in_future(&self, time_ms: i64) -> bool {
        self.now.is_some_and(|now| time_ms - DAY_MS > now.millis())
    }

    /// Whether the time is so far from those accepted that it must be checked against later
    /// records.
    #[inline]
    pub(super) fn is_suspicious(&self, time: Timestamp) -> bool {
        time.millis() > self.latest_ms + MIN_JUMP_MS || time.millis() < self.earliest_ms - YEAR_MS
    }

    /// Widens the range of accepted times to include `time`.
    #[inline]
    pub(super) fn accept(&mut self, time: Timestamp) {
        self.count += 1;
        self.earliest_ms = self.earliest_ms.min(time.millis());
        self.latest_ms = self.latest_ms.max(time.millis());
    }

    /// Checks the date of `times[0]` against the later records in `times`, and accepts it if it is
    /// right.
    pub(super) fn check(&mut self, times: &[RecordTime], upcoming: Upcoming) -> DateCheck {
        let own = times[0];
        let time_ms = times[0].time.millis();
        if self.is_suspicious(own.time) {
            let is_boot = self.count == 0 && is_boot_date(time_ms);
            let wanted = if is_boot { BOOT_SAMPLE_RECORDS } else { SAMPLE_RECORDS };
            let others = times.iter().filter(|other| other.line != own.line).take(wanted);
            let times_ms = Vec::from_iter(others.map(|other| other.time.millis()));
            let is_short = times_ms.len() < wanted;
            if is_short && upcoming == Upcoming::More {
                return DateCheck::Undecided;
            }
            let later = LaterTimes { times_ms, are_last: is_short && upcoming == Upcoming::End };
            let others_ms = match self.count {
                0 => later.refute_first(time_ms),
                _ if time_ms < self.earliest_ms => self.refute_early(time_ms, &later),
                _ => self.refute_jump(own, &later),
            };
            if let Some(others_ms) = others_ms {
                return DateCheck::Wrong(BadLine::skipped(
                    own.line,
                    wrong_date_problem(time_ms, others_ms),
                ));
            }
        }
        self.accept(own.time);
        DateCheck::Right
    }

    /// Judges a time that is long before all accepted ones. Returns `None` if it is plausible, or
    /// else the latest accepted time, for the error message to compare it with.
    fn refute_early(&self, time_ms: i64, later: &LaterTimes) -> Option<i64> {
        let is_far = self.earliest_ms - time_ms > self.latest_ms - self.earliest_ms;
        let comes_back = later.times_ms.last().is_some_and(|&ms| ms >= self.earliest_ms);
        let is_small_end = later.are_last && later.times_ms.len() < self.count / 2;
        let is_unset = is_boot_date(time_ms) && !is_boot_date(self.earliest_ms);
        (is_unset || is_far && (comes_back || is_small_end)).then_some(self.latest_ms)
    }

    /// Like [`Self::refute_early`], for a time that is long after all accepted ones.
    fn refute_jump(&self, own: RecordTime, later: &LaterTimes) -> Option<i64> {
        let time_ms = own.time.millis();
        let jump_ms = own.time.millis() - self.latest_ms;
        let slack_ms = if jump_ms > YEAR_MS { jump_ms / 2 } else { MIN_JUMP_MS / 2 };
        let old_range = self.latest_ms - slack_ms..time_ms - slack_ms;
        let staying = later.count_in(old_range.end..i64::MAX);
        let returning = later.count_in(old_range.clone());
        let is_far = jump_ms > 10 * (self.latest_ms - self.earliest_ms);
        let is_wrong = if jump_ms <= YEAR_MS {
            let enough = if is_far && self.count >= MIN_AGREEING { 1 } else { 3 };
            staying == 0
                && later.count_in(self.latest_ms..old_range.end) >= enough
                && 2 * returning > later.times_ms.len()
        } else if is_boot_date(self.latest_ms) && !self.is_in_future(time_ms) {
            false
        } else if returning > 0 {
            let ends_back = later.times_ms.last().is_some_and(|ms| old_range.contains(ms));
            returning >= staying || ends_back && self.count > staying
        } else {
            // No later record returns to the old time. Reject this record only if it is among the
            // last few of the input, and far more records came before the jump. Never reject a
            // tick, since a final tick jumps ahead on purpose, to fire timers.
            let is_outnumbered = match self.is_in_future(time_ms) {
                true => self.count >= 4 * (staying + 1),
                false => self.count >= MIN_AGREEING && staying == 0 && is_far,
            };
            later.are_last && staying == later.times_ms.len() && !own.is_tick && is_outnumbered
        };
        is_wrong.then_some(self.latest_ms)
    }
}

impl LaterTimes {
    fn count_in(&self, range_ms: Range<i64>) -> usize {
        self.times_ms.iter().filter(|ms| range_ms.contains(ms)).count()
    }

    /// Judges the input's first time, `time_ms`, by the later ones. Returns `None` if it is
    /// plausible, or else one of the later times, for the error message to compare it with.
    fn refute_first(&self, time_ms: i64) -> Option<i64> {
        if is_boot_date(time_ms) {
            let is_set = |ms: &i64| *ms >= FIRST_SET_MS.max(time_ms + 3 * YEAR_MS);
            let unset = self.times_ms.iter().take_while(|&&ms| is_boot_date(ms)).count();
            let set = self.times_ms.iter().filter(|ms| is_set(ms)).count();
            let first_set = self.times_ms.get(unset).copied().filter(is_set);
            return first_set.filter(|_| set >= 2 && (unset < SAMPLE_RECORDS || unset < set));
        }
        let is_apart = |ms: &i64| (ms - time_ms).abs() > MIN_JUMP_MS;
        let distant = Vec::from_iter(self.times_ms.iter().copied().filter(is_apart));
        let (&first_ms, &last_ms) = distant.iter().min().zip(distant.iter().max())?;
        let alike = self.times_ms.len() - distant.len();
        let is_far = |gap_ms| gap_ms > 10 * (last_ms - first_ms);
        let is_wrong = if time_ms - last_ms > YEAR_MS {
            is_far(time_ms - last_ms) && distant.len() >= 2 + 2 * alike
        } else if time_ms > last_ms {
            is_far(time_ms - last_ms) && distant.len() >= 3 && alike == 0 && distant.is_sorted()
        } else {
            let gap_ms = first_ms - time_ms;
            gap_ms > YEAR_MS && is_far(gap_ms) && distant.len() >= MIN_AGREEING && alike == 0
        };
        is_wrong.then_some(distant[0])
    }
}

/// The message for a wrong date, where `others_ms` is a time of the surrounding records.
fn wrong_date_problem(time_ms: i64, others_ms: i64) -> Problem {
    let show = |ms: i64| match jiff::Timestamp::from_millisecond(ms) {
        Ok(time) => time.strftime("%F %T").to_string(),
        Err(_) => ms.to_string(),
    };
    let [own, others] = [time_ms, others_ms].map(show);
    let cause =
        format!("the time {own} is taken to be wrong, as the rows around it are at {others}");
    let is_far = (time_ms - others_ms).abs() > YEAR_MS;
    if is_far { cause.into() } else { Problem::with_hint(cause, Setting::Sort) }
}
