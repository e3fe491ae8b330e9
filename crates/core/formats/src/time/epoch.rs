//! Parses times that are numbers (*counts* of some unit), and checks that their unit is plausible.

use std::ops::Range;

use portent_event::Timestamp;

use super::notation::{CountUnit, Notation};
use crate::error::{Fault, Setting};
use crate::options::TimeUnit;
use crate::value::number::{self, Floored};

/// The accepted times: the years 0 to 9999, in epoch milliseconds. Without this limit, one absurd
/// time would make every later event late.
pub(super) const VALID_MS: Range<i64> = -62_167_219_200_000..253_402_300_800_000;

/// The times that are plausible for real data: the years 1990 to 2099, in epoch milliseconds.
pub(super) const USUAL_MS: Range<i64> = 631_152_000_000..4_102_444_800_000;

/// The years 1990 to 2099, in epoch seconds.
const SECONDS: Range<i64> = USUAL_MS.start / 1_000..USUAL_MS.end / 1_000;
/// The years 1990 to 2099, in epoch microseconds.
const MICROSECONDS: Range<i64> = USUAL_MS.start * 1_000..USUAL_MS.end * 1_000;
/// The years 1990 to 2099, in epoch nanoseconds.
const NANOSECONDS: Range<i64> = USUAL_MS.start * 1_000_000..USUAL_MS.end * 1_000_000;
/// The years 1990 to 2099, written as the digits `yyyymmdd`, `yyyymmddhhmm` or `yyyymmddhhmmss`.
const BARE_DATES: [Range<i64>; 3] =
    [19900101..21000101, 199001010000..210001010000, 19900101000000..21000101000000];
/// The years 1990 to 2099 as a spreadsheet's serial day numbers.
const SPREADSHEET_DAYS: Range<i64> = 32_874..73_051;

/// After this many counts below [`MIN_DECISIVE_COUNT`], the unit is settled as milliseconds. One is
/// not enough: a device that has just booted counts from zero, in any unit.
const MIN_SMALL_COUNTS: u32 = 64;
/// One count this large settles the unit as milliseconds, unless it looks like epoch seconds.
const MIN_DECISIVE_COUNT: i64 = 10_000_000;

/// Why a count's unit is ambiguous: the message, the setting that would resolve it, and that
/// setting's likely values.
type UnitAmbiguity = (&'static str, Setting, &'static [&'static str]);

/// Parses times that are numbers, counted from the start of 1970 or of a recording.
pub(super) struct EpochParser {
    /// The unit that the user has set.
    given: Option<TimeUnit>,
    /// Whether counts of no stated unit are known to be milliseconds.
    is_in_milliseconds: bool,
    /// How many non-zero times without a stated unit have been read as milliseconds.
    counts: u32,
}

impl EpochParser {
    pub(super) fn new(given: Option<TimeUnit>) -> Self {
        Self { given, is_in_milliseconds: given == Some(TimeUnit::Milliseconds), counts: 0 }
    }

    /// Whether the user has set the unit.
    pub(super) fn has_unit(&self) -> bool {
        self.given.is_some()
    }

    /// The fast path: the count's time, if the unit is already known to be milliseconds.
    #[inline]
    pub(super) fn plain_milliseconds(&self, count: i64, notation: &Notation) -> Option<Timestamp> {
        let is_plain = self.is_in_milliseconds && notation.has_default_unit()
            || notation.count_unit == CountUnit::Typed;
        (is_plain && VALID_MS.contains(&count)).then_some(Timestamp::from_millis(count))
    }

    /// Reads a number as a time. `standard` is its plain spelling, such as `1234.5`, and `written`
    /// is the original, for messages.
    pub(super) fn read(
        &mut self,
        standard: &str,
        written: &str,
        notation: &Notation,
    ) -> Result<Timestamp, Fault> {
        let out_of_range = || {
            Fault::bad_value(written, "is not a time in the years 0 to 9999")
                .hint(Setting::TimeUnit, &[])
        };
        let count = || number::scale(standard, 0).ok_or_else(out_of_range);
        let unit = match (notation.count_unit, self.given) {
            (CountUnit::Typed, _) => Ok(TimeUnit::Milliseconds),
            (_, Some(unit)) | (CountUnit::Named(unit), None) => Ok(unit),
            (CountUnit::UsuallyNanoseconds, None) => assume_nanoseconds(count()?.value),
            (CountUnit::Unstated, None) if notation.is_elapsed => {
                Err(("is an elapsed time of no stated unit", Setting::TimeUnit, &["s", "ms"][..]))
            }
            (CountUnit::Unstated, None) => self.assume_milliseconds(&count()?, standard),
        };
        let unit = unit.map_err(|(predicate, setting, choices)| {
            Fault::ambiguous(written, predicate).hint(setting, choices)
        })?;
        let ms = in_milliseconds(standard, unit)
            .and_then(|ms| ms.checked_add(notation.origin_ms.unwrap_or(0)));
        ms.filter(|ms| VALID_MS.contains(ms)).map(Timestamp::from_millis).ok_or_else(out_of_range)
    }

    /// Assumes that a count is in milliseconds, and settles on that unit once there is enough
    /// evidence. Fails if it looks like another unit or a date.
    fn assume_milliseconds(
        &mut self,
        count: &Floored,
        standard: &str,
    ) -> Result<TimeUnit, UnitAmbiguity> {
        let value = count.value;
        let places = standard.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        // A fraction suggests seconds, as in `2.0` or `21.000`. But a single `.0` on a number from
        // 100 up, as in `1500.0`, does not: data frame libraries write whole milliseconds that way.
        let has_fraction = !count.is_exact
            || !standard.contains(['e', 'E']) && (places > 1 || places == 1 && value < 100);
        let is_like = |range: &Range<i64>| {
            // Do not mistake a round number after earlier, smaller times for epoch seconds: times
            // in hand-written tests may jump from a few seconds to a few weeks.
            let is_jump = self.counts > 0 && value % 1_000 == 0 && value < SECONDS.end;
            !self.is_in_milliseconds && !is_jump && range.contains(&value)
        };
        let ambiguity: UnitAmbiguity = if is_like(&SECONDS) {
            ("looks like epoch seconds", Setting::TimeUnit, &["s", "ms"])
        } else if is_like(&MICROSECONDS) {
            ("looks like epoch microseconds", Setting::TimeUnit, &["us", "ms"])
        } else if is_like(&NANOSECONDS) {
            ("looks like epoch nanoseconds", Setting::TimeUnit, &["ns"])
        } else if self.counts == 0 && BARE_DATES.iter().any(is_like) {
            let predicate = "looks like a date without separators, and not milliseconds";
            (predicate, Setting::DateOrder, &["ymd"])
        } else if self.counts == 0 && !self.is_in_milliseconds && is_short_date_and_time(value) {
            let predicate =
                "may be milliseconds, or a date without separators: write that as 2024-03-09";
            (predicate, Setting::TimeUnit, &["ms"])
        } else if has_fraction && self.counts == 0 && SPREADSHEET_DAYS.contains(&value) {
            let predicate = "may be a count, or a spreadsheet's serial date: export that as a date";
            (predicate, Setting::TimeUnit, &["s", "ms"])
        } else if has_fraction && value < SECONDS.start && (value != 0 || !count.is_exact) {
            ("has a fraction, so it looks like elapsed seconds", Setting::TimeUnit, &["s", "ms"])
        } else {
            self.counts = self.counts.saturating_add((value != 0).into());
            let is_decisive =
                value.unsigned_abs() >= MIN_DECISIVE_COUNT as u64 && !SECONDS.contains(&value);
            self.is_in_milliseconds |= is_decisive || self.counts >= MIN_SMALL_COUNTS;
            return Ok(TimeUnit::Milliseconds);
        };
        Err(ambiguity)
    }
}

/// Whether the number could be `yymmddhhmmss`, as `240309140500` could. Read as epoch milliseconds,
/// such a number would be before 1990.
fn is_short_date_and_time(digits: i64) -> bool {
    let [month, day, hour, minute, second] =
        [4, 3, 2, 1, 0].map(|at| digits / 100_i64.pow(at) % 100);
    (100_000_000_000..USUAL_MS.start).contains(&digits)
        && (1..=12).contains(&month)
        && (1..=31).contains(&day)
        && hour < 24
        && minute < 60
        && second < 60
}

/// Takes a count of no stated unit as nanoseconds. Fails if it looks like a date in another unit.
fn assume_nanoseconds(count: i64) -> Result<TimeUnit, UnitAmbiguity> {
    // An epoch time in a coarser unit, misread as nanoseconds, falls in early 1970. So refuse such
    // numbers, except for a few whole seconds in nanoseconds, as hand-written tests use.
    let (predicate, choices): (_, &[_]) = match count {
        _ if count % 1_000_000_000 == 0 && count < USUAL_MS.start => {
            return Ok(TimeUnit::Nanoseconds);
        }
        _ if SECONDS.contains(&count) => ("looks like epoch seconds", &["s", "ns"]),
        _ if USUAL_MS.contains(&count) => ("looks like epoch milliseconds", &["ms", "ns"]),
        _ if MICROSECONDS.contains(&count) => ("looks like epoch microseconds", &["us", "ns"]),
        _ => return Ok(TimeUnit::Nanoseconds),
    };
    Err((predicate, Setting::TimeUnit, choices))
}

/// Converts a number of `unit`s, spelt like `1234.5`, to whole milliseconds. `None` on overflow.
pub(super) fn in_milliseconds(standard: &str, unit: TimeUnit) -> Option<i64> {
    let scaled = |shift| number::scale(standard, shift).map(|whole| whole.value);
    // Multiply in `i128`: the product is in nanoseconds, which overflow an `i64` beyond 292 years.
    let times =
        |seconds: i128| (i128::from(scaled(9)?) * seconds).div_euclid(1_000_000).try_into().ok();
    match unit {
        TimeUnit::Days => times(86_400),
        TimeUnit::Hours => times(3_600),
        TimeUnit::Minutes => times(60),
        TimeUnit::Seconds => scaled(3),
        TimeUnit::Milliseconds => scaled(0),
        TimeUnit::Microseconds => scaled(-3),
        TimeUnit::Nanoseconds => scaled(-6),
    }
}

/// Reads `count` as epoch milliseconds, if `unit` allows that and the result is in the years 1990
/// to 2099. This needs no evidence from earlier rows.
#[inline]
pub(super) fn plausible_milliseconds(count: i64, unit: Option<TimeUnit>) -> Option<Timestamp> {
    let is_plausible =
        matches!(unit, None | Some(TimeUnit::Milliseconds)) && USUAL_MS.contains(&count);
    is_plausible.then_some(Timestamp::from_millis(count))
}

/// Whether a device with a working clock could have given this time.
pub(crate) fn is_plausible_date(time: Timestamp) -> bool {
    USUAL_MS.contains(&time.millis())
}
