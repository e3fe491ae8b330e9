//! Times that are numbers.

use std::ops::Range;

use portent_event::Timestamp;

use crate::error::{Fault, Quoted, Remedy};
use crate::{ErrorKind, TimeUnit, number};

/// The years 0 to 9999. One wild time would otherwise make every later event late.
const VALID_MS: Range<i64> = -62_167_219_200_000..253_402_300_800_000;

/// The years 1990 to 2099 in other notations, and the way out of each.
const LOOKALIKES: [(Range<i64>, &str); 5] = [
    (631_152_000..4_102_444_800, "epoch seconds; pass --time-unit s"),
    (631_152_000_000_000..4_102_444_800_000_000, "epoch microseconds; pass --time-unit us"),
    (631_152_000_000_000_000..4_102_444_800_000_000_000, "epoch nanoseconds; pass --time-unit ns"),
    (19900101..21000101, "a date without separators; write it as 2024-03-09"),
    (19900101000000..21000101000000, "a date without separators; write it as 2024-03-09 14:05:00"),
];

/// The same years as spreadsheets count them, in days.
const SPREADSHEET_DAYS: Range<i64> = 32_874..73_051;

/// Reads counts since the start of 1970.
pub(super) struct Epoch {
    /// Unless it is given, the first time other than zero must be believable in milliseconds.
    unit: Option<TimeUnit>,
}

impl Epoch {
    pub(super) fn new(unit: Option<TimeUnit>) -> Self {
        Self { unit }
    }

    /// The usual case, which needs no further thought.
    #[inline]
    pub(super) fn plain_milliseconds(&self, count: i64) -> Option<Timestamp> {
        (self.unit == Some(TimeUnit::Milliseconds) && VALID_MS.contains(&count))
            .then_some(Timestamp::from_millis(count))
    }

    /// Reads a number in its standard spelling. `written` is for messages.
    pub(super) fn read(&mut self, standard: &str, written: &str) -> Result<Timestamp, Fault> {
        let shift = match self.unit {
            Some(TimeUnit::Seconds) => 3,
            Some(TimeUnit::Milliseconds) | None => 0,
            Some(TimeUnit::Microseconds) => -3,
            Some(TimeUnit::Nanoseconds) => -6,
        };
        let out_of_range =
            || Fault::bad_value(written, "is not a time in the years 0 to 9999; check --time-unit");
        let ms = number::scale(standard, shift).ok_or_else(out_of_range)?;
        if let Some(lookalike) = self.unit.is_none().then(|| lookalike(&ms)).flatten() {
            let message = format!(
                "{} looks like {lookalike}, or pass --time-unit ms if it is milliseconds",
                Quoted(written)
            );
            return Err(Fault::new(Remedy::Stop(ErrorKind::Ambiguous), message));
        }
        if !VALID_MS.contains(&ms.value) {
            return Err(out_of_range());
        }
        if ms.value != 0 {
            self.unit.get_or_insert(TimeUnit::Milliseconds);
        }
        Ok(Timestamp::from_millis(ms.value))
    }
}

/// A count of milliseconds that needs no earlier time to vouch for it: the years 1990 to 2099.
#[inline]
pub(super) fn evident_milliseconds(count: i64, unit: Option<TimeUnit>) -> Option<Timestamp> {
    let is_evident = matches!(unit, None | Some(TimeUnit::Milliseconds))
        && (631_152_000_000..4_102_444_800_000).contains(&count);
    is_evident.then_some(Timestamp::from_millis(count))
}

fn lookalike(number: &number::Whole) -> Option<&'static str> {
    if !number.is_exact && SPREADSHEET_DAYS.contains(&number.value) {
        return Some("a spreadsheet's serial date; format the column as dates and export it again");
    }
    LOOKALIKES.iter().find(|(range, _)| range.contains(&number.value)).map(|&(_, advice)| advice)
}
