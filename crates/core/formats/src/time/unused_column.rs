//! Finds a column that seems to hold the time, or part of it, but is not used for it. The reader
//! reports such a column, since the wrong one may have been chosen.

use std::borrow::Cow;

use super::columns::{TimeColumns, could_be_time};
use super::date::{self, Zone, looks_like_time};
use super::epoch::{USUAL_MS, in_milliseconds};
use super::notation::{CountUnit, Notation, TimeName};
use crate::cell::Cell;
use crate::options::{TimeUnit, TimeZone};
use crate::value::number::NumberParser;

/// Names of a column that may hold the time zone.
const ZONE_NAMES: [&str; 5] = ["timezone", "tz", "zone", "offset", "tzoffset"];

/// What an unused column may hold, most serious first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum UnusedColumn {
    /// The row's real time: the wrong column was chosen as the time column.
    Time,
    /// The row's actual time, while the chosen column has a number too small to be a date.
    TimeBesideCount,
    /// The time of day, while the chosen column has only a date.
    TimeOfDay,
    /// The time zone, while the chosen column has a local time.
    Zone,
    /// The fraction of a second that the chosen column lacks.
    Fraction,
}

/// Whether `name` is that of a time zone column, and its cell `text` is a zone other than UTC.
pub(crate) fn gives_zone(name: &str, text: &str) -> bool {
    ZONE_NAMES.contains(&&*TimeName::parse(name).base)
        && text != "UTC"
        && text.parse::<TimeZone>().is_ok()
}

/// Whether this is a number that would put its row before 1990.
fn is_small_count(cell: &Cell<'_>, notation: &Notation) -> bool {
    let unit = match notation.count_unit {
        _ if notation.has_origin() => return false,
        CountUnit::Typed => return false,
        CountUnit::Named(unit) => unit,
        // Assume seconds: a number that is before 1990 in seconds is so in any finer unit too.
        CountUnit::Unstated | CountUnit::UsuallyNanoseconds => TimeUnit::Seconds,
    };
    let number = NumberParser::new(None).standardize(cell).ok();
    number.and_then(|it| in_milliseconds(&it, unit)).is_some_and(|ms| ms < USUAL_MS.start)
}

impl TimeColumns {
    /// Finds a column that seems to hold part of this row's time, but is not used for it. Returns
    /// its index and what it may hold; of several, the most serious.
    pub(crate) fn find_unused(
        &self,
        names: &[String],
        cells: &[Cell<'_>],
    ) -> Option<(usize, UnusedColumn)> {
        let time = self.cell(cells, false).ok()?;
        let text = time.text.trim();
        let is_joined = matches!(time, Cow::Owned(_));
        let own = date::parse(text);
        let day = date::date_only(text).filter(|_| !is_joined);
        let is_count = is_small_count(&time, &self.notation);
        let is_local =
            own.as_ref().is_some_and(|own| own.zone == Zone::Local) && !self.notation.has_zone();
        let classify = |at: usize| {
            let other = cells[at].text.trim();
            let name = TimeName::parse(&names[at]);
            let is_whole =
                looks_like_time(other) && other.contains(':') && date::date_only(other).is_none();
            let is_named_time = could_be_time(&names[at]) && looks_like_time(other);
            let is_hour = date::is_time_of_day(other)
                || name.base.starts_with("hour") && other.parse::<u8>().is_ok();
            let has_offset = date::parse(other).is_some_and(|it| it.is_off_utc());
            let is_milliseconds = name.base == "millitm"
                || name.base.is_empty()
                    && name.notation.count_unit == CountUnit::Named(TimeUnit::Milliseconds);
            let is_zone = || gives_zone(&names[at], other) || self.contains(at) && has_offset;
            let is_instant = is_named_time || self.typed_instant == Some(at);
            let is_unjoined_main = at == self.main && !is_joined;
            Some(match day {
                _ if self.is_guess && !looks_like_time(text) && is_whole => UnusedColumn::Time,
                _ if is_unjoined_main && date::contradicts(text, other) => UnusedColumn::Time,
                _ if is_count && is_instant => UnusedColumn::TimeBesideCount,
                _ if cells[at].is_blank() => return None,
                Some(day) if is_whole && other.starts_with(day) => UnusedColumn::Time,
                Some(_) if is_hour || self.contains(at) => UnusedColumn::TimeOfDay,
                _ if is_local && is_zone() => UnusedColumn::Zone,
                _ if own.is_some() && is_milliseconds && other.len() <= 3 => UnusedColumn::Fraction,
                _ => return None,
            })
        };
        let others = (0..cells.len()).filter(|&at| cells[at] != *time);
        others.filter_map(|at| Some((at, classify(at)?))).min_by_key(|(_, kind)| *kind)
    }
}
