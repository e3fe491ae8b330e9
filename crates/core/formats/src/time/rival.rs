//! Finds a column that the time is not read from, though it perhaps should be.

use std::borrow::Cow;

use super::columns::{TimeColumns, could_be_time};
use super::date::{self, Zone};
use super::epoch::{USUAL_MS, in_milliseconds};
use super::looks_like_time;
use super::notation::{Count, Notation, TimeName};
use crate::cell::Cell;
use crate::number::Numbers;
use crate::{TimeUnit, TimeZone};

const ZONE_NAMES: [&str; 5] = ["timezone", "tz", "zone", "offset", "tzoffset"];

/// What an unused column may be, the gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rival {
    Time,
    /// The time, beside a number that is too small to be a date.
    TimeBesideCount,
    TimeOfDay,
    Zone,
    Fraction,
}

/// Whether a cell of this column names a zone other than UTC.
pub(crate) fn gives_zone(name: &str, text: &str) -> bool {
    ZONE_NAMES.contains(&&*TimeName::parse(name).base)
        && text != "UTC"
        && text.parse::<TimeZone>().is_ok()
}

/// Whether this is a number that would put its row before 1990.
fn is_small_count(cell: &Cell<'_>, notation: &Notation) -> bool {
    let unit = match notation.count {
        _ if notation.has_origin() => return false,
        Count::Typed => return false,
        Count::Named(unit) => unit,
        // In any shorter unit, a usual date is a larger number still.
        Count::Unstated | Count::UsuallyNanoseconds => TimeUnit::Seconds,
    };
    let number = Numbers::new(None).standardize(cell).ok();
    number.and_then(|it| in_milliseconds(&it, unit)).is_some_and(|ms| ms < USUAL_MS.start)
}

impl TimeColumns {
    /// The gravest rival in this row, with its column.
    pub(crate) fn rival(&self, names: &[String], cells: &[Cell<'_>]) -> Option<(usize, Rival)> {
        let time = self.cell(cells, false).ok()?;
        let (text, is_joined) = (time.text.trim(), matches!(time, Cow::Owned(_)));
        let (own, day) = (date::parse(text), date::alone(text).filter(|_| !is_joined));
        let is_count = is_small_count(&time, &self.notation);
        let is_local =
            own.as_ref().is_some_and(|own| own.zone == Zone::Local) && !self.notation.has_zone();
        let rival = |at: usize| {
            let (other, name) = (cells[at].text.trim(), TimeName::parse(&names[at]));
            let is_whole =
                looks_like_time(other) && other.contains(':') && date::alone(other).is_none();
            let is_named_time = could_be_time(&names[at]) && looks_like_time(other);
            let is_hour = date::is_time_of_day(other)
                || name.base.starts_with("hour") && other.parse::<u8>().is_ok();
            let has_offset = date::parse(other).is_some_and(|it| it.is_off_utc());
            let is_milliseconds = name.base == "millitm"
                || name.base.is_empty()
                    && name.notation.count == Count::Named(TimeUnit::Milliseconds);
            match day {
                _ if self.is_guess && !looks_like_time(text) && is_whole => Some(Rival::Time),
                _ if at == self.main && !is_joined && date::contradicts(text, other) => {
                    Some(Rival::Time)
                }
                _ if is_count && (is_named_time || self.typed_instant == Some(at)) => {
                    Some(Rival::TimeBesideCount)
                }
                _ if cells[at].is_blank() => None,
                Some(day) if is_whole && other.starts_with(day) => Some(Rival::Time),
                Some(_) if is_hour || self.contains(at) => Some(Rival::TimeOfDay),
                _ if is_local
                    && (gives_zone(&names[at], other) || self.contains(at) && has_offset) =>
                {
                    Some(Rival::Zone)
                }
                _ if own.is_some() && is_milliseconds && other.len() <= 3 => Some(Rival::Fraction),
                _ => None,
            }
        };
        let others = (0..cells.len()).filter(|&at| cells[at] != *time);
        others.filter_map(|at| Some((at, rival(at)?))).min_by_key(|(_, rival)| *rival)
    }
}
