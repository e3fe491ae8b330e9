//! Times that are numbers.

use std::ops::Range;

use portent_event::Timestamp;

use super::notation::{Count, Notation};
use crate::error::{Fault, Remedy, Setting};
use crate::number::{self, Whole};
use crate::{ErrorKind, TimeUnit};

/// The years 0 to 9999. One wild time would otherwise make every later event late.
pub(super) const VALID_MS: Range<i64> = -62_167_219_200_000..253_402_300_800_000;

/// The years 1990 to 2099.
pub(super) const USUAL_MS: Range<i64> = 631_152_000_000..4_102_444_800_000;

/// The same years in other notations.
const SECONDS: Range<i64> = USUAL_MS.start / 1_000..USUAL_MS.end / 1_000;
const MICROSECONDS: Range<i64> = USUAL_MS.start * 1_000..USUAL_MS.end * 1_000;
const NANOSECONDS: Range<i64> = USUAL_MS.start * 1_000_000..USUAL_MS.end * 1_000_000;
const BARE_DATES: [Range<i64>; 3] =
    [19900101..21000101, 199001010000..210001010000, 19900101000000..21000101000000];
const SPREADSHEET_DAYS: Range<i64> = 32_874..73_051;

/// A device that has just booted counts from zero in any unit. Its times settle the unit only once
/// they are this many, or this large.
const MIN_SMALL_COUNTS: u32 = 64;
const MIN_TELLING_COUNT: i64 = 10_000_000;

/// What a count may be other than it seems, and the setting and its values that would tell.
type Doubt = (&'static str, Setting, &'static [&'static str]);

/// Reads counts since the start of 1970, or of a recording.
pub(super) struct Epoch {
    given: Option<TimeUnit>,
    /// Whether counts of no stated unit are known to be milliseconds.
    is_in_milliseconds: bool,
    /// How many other than zero have been taken for milliseconds.
    counts: u32,
}

impl Epoch {
    pub(super) fn new(given: Option<TimeUnit>) -> Self {
        Self { given, is_in_milliseconds: given == Some(TimeUnit::Milliseconds), counts: 0 }
    }

    pub(super) fn has_unit(&self) -> bool {
        self.given.is_some()
    }

    /// The usual case, which needs no further thought.
    #[inline]
    pub(super) fn plain_milliseconds(&self, count: i64, notation: &Notation) -> Option<Timestamp> {
        let is_plain = self.is_in_milliseconds && notation.has_no_say_in_counts()
            || notation.count == Count::Typed;
        (is_plain && VALID_MS.contains(&count)).then_some(Timestamp::from_millis(count))
    }

    /// Reads a number in its standard spelling. `written` is for messages.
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
        let unit = match (notation.count, self.given) {
            (Count::Typed, _) => Ok(TimeUnit::Milliseconds),
            (_, Some(unit)) | (Count::Named(unit), None) => Ok(unit),
            (Count::UsuallyNanoseconds, None) => nanoseconds_unless_unlike(count()?.value),
            (Count::Unstated, None) if notation.is_elapsed => {
                Err(("is an elapsed time of no stated unit", Setting::TimeUnit, &["s", "ms"][..]))
            }
            (Count::Unstated, None) => self.milliseconds_unless_unlike(&count()?, standard),
        };
        let unit = unit.map_err(|(predicate, setting, choices)| {
            Fault::about(Remedy::Stop(ErrorKind::Ambiguous), written, predicate)
                .hint(setting, choices)
        })?;
        let ms = in_milliseconds(standard, unit)
            .and_then(|ms| ms.checked_add(notation.origin_ms.unwrap_or(0)));
        ms.filter(|ms| VALID_MS.contains(ms)).map(Timestamp::from_millis).ok_or_else(out_of_range)
    }

    fn milliseconds_unless_unlike(
        &mut self,
        count: &Whole,
        standard: &str,
    ) -> Result<TimeUnit, Doubt> {
        let value = count.value;
        let places = standard.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        // A data frame writes whole milliseconds as `1500.0`, but hardly as `2.0` or `21.000`.
        let has_fraction = !count.is_exact
            || !standard.contains(['e', 'E']) && (places > 1 || places == 1 && value < 100);
        let is_like = |range: &Range<i64>| {
            // Made-up times are round, and may leap from a few seconds to a few weeks.
            let is_leap = self.counts > 0 && value % 1_000 == 0 && value < SECONDS.end;
            !self.is_in_milliseconds && !is_leap && range.contains(&value)
        };
        let doubt: Doubt = if is_like(&SECONDS) {
            ("looks like epoch seconds", Setting::TimeUnit, &["s", "ms"])
        } else if is_like(&MICROSECONDS) {
            ("looks like epoch microseconds", Setting::TimeUnit, &["us", "ms"])
        } else if is_like(&NANOSECONDS) {
            ("looks like epoch nanoseconds", Setting::TimeUnit, &["ns"])
        } else if self.counts == 0 && BARE_DATES.iter().any(is_like) {
            (
                "looks like a date without separators, and not milliseconds",
                Setting::DateOrder,
                &["ymd"],
            )
        } else if self.counts == 0 && !self.is_in_milliseconds && is_short_date_and_time(value) {
            (
                "may be milliseconds, or a date without separators: write that as 2024-03-09",
                Setting::TimeUnit,
                &["ms"],
            )
        } else if has_fraction && self.counts == 0 && SPREADSHEET_DAYS.contains(&value) {
            (
                "may be a count, or a spreadsheet's serial date: export that as a date",
                Setting::TimeUnit,
                &["s", "ms"],
            )
        } else if has_fraction && value < SECONDS.start && (value != 0 || !count.is_exact) {
            ("has a fraction, so it looks like elapsed seconds", Setting::TimeUnit, &["s", "ms"])
        } else {
            self.counts = self.counts.saturating_add((value != 0).into());
            let is_telling =
                value.unsigned_abs() >= MIN_TELLING_COUNT as u64 && !SECONDS.contains(&value);
            self.is_in_milliseconds |= is_telling || self.counts >= MIN_SMALL_COUNTS;
            return Ok(TimeUnit::Milliseconds);
        };
        Err(doubt)
    }
}

/// Whether digits such as `240309140500` spell a date and a time. As milliseconds they are before 1990.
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

fn nanoseconds_unless_unlike(count: i64) -> Result<TimeUnit, Doubt> {
    // In nanoseconds these are the first weeks of 1970. Whole seconds there are made up.
    match count {
        _ if count % 1_000_000_000 == 0 && count < USUAL_MS.start => Ok(TimeUnit::Nanoseconds),
        _ if SECONDS.contains(&count) => {
            Err(("looks like epoch seconds", Setting::TimeUnit, &["s", "ns"]))
        }
        _ if USUAL_MS.contains(&count) => {
            Err(("looks like epoch milliseconds", Setting::TimeUnit, &["ms", "ns"]))
        }
        _ if MICROSECONDS.contains(&count) => {
            Err(("looks like epoch microseconds", Setting::TimeUnit, &["us", "ns"]))
        }
        _ => Ok(TimeUnit::Nanoseconds),
    }
}

pub(super) fn in_milliseconds(standard: &str, unit: TimeUnit) -> Option<i64> {
    let scaled = |shift| number::scale(standard, shift).map(|whole| whole.value);
    let times = |factor: i64| Some(scaled(9)?.checked_mul(factor)?.div_euclid(1_000_000));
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

/// A count of milliseconds that needs no earlier time to vouch for it.
#[inline]
pub(super) fn evident_milliseconds(count: i64, unit: Option<TimeUnit>) -> Option<Timestamp> {
    let is_evident =
        matches!(unit, None | Some(TimeUnit::Milliseconds)) && USUAL_MS.contains(&count);
    is_evident.then_some(Timestamp::from_millis(count))
}

/// Whether a device with a working clock could have given this time.
pub(crate) fn is_usual(time: Timestamp) -> bool {
    USUAL_MS.contains(&time.millis())
}
