//! A cell to an instant.

mod arrival;
mod date;
mod epoch;
mod repeated_hour;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use portent_event::Timestamp;

pub(crate) use self::arrival::{Repeated, settle_by_order};
pub(crate) use self::date::parse_offset;
use self::date::{Day, Written};
use self::epoch::Epoch;
use self::repeated_hour::{Local, RepeatedHours};
use crate::cell::Cell;
use crate::error::{Fault, Question, Quoted, Remedy};
use crate::json::scalar::{Content, Scalar};
use crate::number::{self, Numbers};
use crate::{DateOrder, ReadOptions};

const START_OF_1970: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// A row's time.
#[derive(Clone, Copy)]
pub(crate) struct Time {
    pub(crate) instant: Timestamp,
    /// Whether the cell holds a number that may differ from `instant` in milliseconds.
    pub(crate) has_own_number: bool,
}

/// Reads times, and learns how the input writes them.
pub(crate) struct Times {
    epoch: Epoch,
    zone: TimeZone,
    date_order: Option<DateOrder>,
    repeated_hours: RepeatedHours,
}

/// Whether this is a date, or a number too long to be anything but a time.
pub(crate) fn looks_like_time(text: &str) -> bool {
    written_date(text).is_some() || (text.len() >= 10 && is_integer(text))
}

/// Whether this is a date that stands for `instant` in some time zone and order of day and month.
pub(crate) fn could_spell(text: &str, instant: Timestamp) -> bool {
    const MAX_OFFSET_MS: u64 = 16 * 3_600_000;
    let Some(written) = written_date(text.trim()) else { return false };
    let tolerance_ms = if written.offset.is_some() { 0 } else { MAX_OFFSET_MS };
    [DateOrder::DayFirst, DateOrder::MonthFirst].into_iter().any(|order| {
        let mut times = Times::new(&ReadOptions { date_order: Some(order), ..Default::default() });
        matches!(times.localize(&written, text),
            Ok(Local::Unique(ms)) if ms.abs_diff(instant.millis()) <= tolerance_ms)
    })
}

/// Whether this is a date with no offset, and with no time of day or else 00:00.
pub(crate) fn is_midnight(text: &str) -> bool {
    written_date(text).is_some_and(|date| date.since_midnight_ms == 0 && date.offset.is_none())
}

/// The order of day and month, if any of these dates shows it.
pub(crate) fn date_order_among<'a>(texts: impl Iterator<Item = &'a String>) -> Option<DateOrder> {
    let mut times = Times::new(&ReadOptions::default());
    for (written, text) in texts.filter_map(|text| Some((written_date(text)?, text))) {
        // A date that cannot be read is reported when its turn comes.
        _ = times.calendar_date(&written, text);
    }
    times.date_order
}

/// Reads a time as if it were the only one in its input.
#[inline]
pub(crate) fn read_alone(cell: &Cell<'_>, options: &ReadOptions) -> Result<Timestamp, Fault> {
    read_unrepeated(cell, options).or_else(|fault| {
        let known = options.repeated_hour.zip(repeated(cell, options));
        known.map(|(pass, time)| time.in_pass(pass)).ok_or(fault)
    })
}

/// As [`read_alone`], but a local time that occurs twice always fails.
#[inline]
pub(crate) fn read_unrepeated(cell: &Cell<'_>, options: &ReadOptions) -> Result<Timestamp, Fault> {
    if let Some(count) = number::plain_integer(&cell.text)
        && let Some(instant) = epoch::evident_milliseconds(count, options.time_unit)
    {
        return Ok(instant);
    }
    let mut numbers = Numbers::new(options.decimal_mark);
    Times::new(options).read(cell, 1, &mut numbers).map(|time| time.instant)
}

/// The cell's time, if it is a local one that occurs twice.
#[cold]
pub(crate) fn repeated(cell: &Cell<'_>, options: &ReadOptions) -> Option<Repeated> {
    let text = cell.text.trim();
    match Times::new(options).localize(&written_date(text)?, text).ok()? {
        Local::Repeated { first_ms, shift_ms } => Some(Repeated { first_ms, shift_ms }),
        Local::Unique(_) => None,
    }
}

/// As [`read_unrepeated`], for a value in a line of JSON.
#[inline(always)]
pub(crate) fn read_scalar_alone(
    scalar: &Scalar,
    text: &str,
    options: &ReadOptions,
) -> Option<Timestamp> {
    if let Content::Integer(count) = scalar.content
        && let Some(instant) = epoch::evident_milliseconds(count, options.time_unit)
    {
        return Some(instant);
    }
    read_unrepeated(&scalar.cell(text), options).ok()
}

impl Times {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        Self {
            epoch: Epoch::new(options.time_unit),
            zone: options.time_zone.clone().map_or(TimeZone::UTC, |zone| zone.0),
            date_order: options.date_order,
            repeated_hours: RepeatedHours::new(options.repeated_hour),
        }
    }

    #[inline]
    pub(crate) fn read(
        &mut self,
        cell: &Cell<'_>,
        line: u64,
        numbers: &mut Numbers,
    ) -> Result<Time, Fault> {
        match number::plain_integer(&cell.text).and_then(|ms| self.epoch.plain_milliseconds(ms)) {
            Some(instant) => Ok(Time { instant, has_own_number: false }),
            None => self.read_any_spelling(cell, line, numbers),
        }
    }

    /// Reads a time in a line of JSON, and turns a date into the number that a field would get.
    ///
    /// Reading the same time again changes nothing, so the line can still take the general path.
    #[inline(always)]
    pub(crate) fn read_scalar(
        &mut self,
        scalar: &mut Scalar,
        text: &str,
        line: u64,
        numbers: &mut Numbers,
    ) -> Option<Timestamp> {
        if let Content::Integer(count) = scalar.content
            && let Some(instant) = self.epoch.plain_milliseconds(count)
        {
            return Some(instant);
        }
        let time = self.read(&scalar.cell(text), line, numbers).ok()?;
        if !time.has_own_number {
            scalar.content = Content::Integer(time.instant.millis());
        }
        Some(time.instant)
    }

    /// Learns from a later row. Returns whether that is enough to read the row that raised
    /// `question`.
    pub(crate) fn observe(&mut self, question: Question, cell: &Cell<'_>, line: u64) -> bool {
        let text = cell.text.trim();
        let local = written_date(text).and_then(|written| self.localize(&written, text).ok());
        if question == Question::RepeatedHour {
            local.is_some_and(|local| self.repeated_hours.observe(local, line))
        } else {
            self.date_order.is_some()
        }
    }

    /// Ends the reading ahead. Returns whether `question` has its answer.
    pub(crate) fn settle(&mut self, question: Question) -> bool {
        if question == Question::RepeatedHour {
            self.repeated_hours.settle()
        } else {
            self.date_order.is_some()
        }
    }

    #[inline(never)]
    fn read_any_spelling(
        &mut self,
        cell: &Cell<'_>,
        line: u64,
        numbers: &mut Numbers,
    ) -> Result<Time, Fault> {
        let text = cell.text.trim();
        if let Some(written) = written_date(text) {
            let local = self.localize(&written, text)?;
            let instant_ms = self.repeated_hours.place(local, line).ok_or_else(|| {
                let message = format!(
                    "{} occurs twice in this time zone, as the clocks go back, and the order of \
                     the rows does not tell which is meant; write times with an offset, or pass \
                     --repeated-hour first or --repeated-hour second",
                    Quoted(text)
                );
                Fault::new(Remedy::ReadAhead(Question::RepeatedHour), message)
            })?;
            return Ok(Time { instant: Timestamp::from_millis(instant_ms), has_own_number: false });
        }
        if cell.is_blank() {
            return Err(Fault::bad_line("the time is missing"));
        }
        let standard = numbers.standardize(cell).map_err(|fault| match fault.into_parts() {
            (Remedy::SkipLine, _) => {
                Fault::bad_value(text, "is not a time such as 2024-03-09 14:05:00 or 1700000000000")
            }
            (remedy, message) => Fault::new(remedy, message),
        })?;
        Ok(Time { instant: self.epoch.read(&standard, text)?, has_own_number: true })
    }

    fn localize(&mut self, written: &Written, text: &str) -> Result<Local, Fault> {
        let civil = self
            .calendar_date(written, text)?
            .at(0, 0, 0, 0)
            .checked_add(SignedDuration::from_millis(written.since_midnight_ms))
            .map_err(|_| Fault::bad_value(text, "is after the year 9999"))?;
        let civil_ms = civil.duration_since(START_OF_1970).as_millis() as i64;
        let at = |offset: Offset| civil_ms - i64::from(offset.seconds()) * 1000;
        if let Some(offset) = written.offset {
            return Ok(Local::Unique(at(offset)));
        }
        match self.zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } => Ok(Local::Unique(at(offset))),
            AmbiguousOffset::Fold { before, after } => {
                Ok(Local::Repeated { first_ms: at(before), shift_ms: at(after) - at(before) })
            }
            AmbiguousOffset::Gap { .. } => Err(Fault::bad_value(
                text,
                "does not exist in this time zone, as the clocks skip it; check --time-zone",
            )),
        }
    }

    fn calendar_date(&mut self, written: &Written, text: &str) -> Result<Date, Fault> {
        let on = |month: i32, day: i32| Date::new(written.year as i16, month as i8, day as i8).ok();
        let no_such_day = |detail| Fault::bad_value(text, format_args!("is not a date{detail}"));
        let (day_first, month_first, is_dotted) = match written.day {
            Day::Known { month, day } => return on(month, day).ok_or_else(|| no_such_day("")),
            Day::Pair { first, second, is_dotted } => {
                (on(second, first), on(first, second), is_dotted)
            }
        };
        let (order, date) = match (self.date_order, day_first, month_first) {
            (_, None, None) => return Err(no_such_day("")),
            (_, Some(date), Some(swapped)) if date == swapped => return Ok(date),
            (Some(order @ DateOrder::DayFirst), date, _) => {
                (order, date.ok_or_else(|| no_such_day(" with the day first; see --date-order"))?)
            }
            (Some(order @ DateOrder::MonthFirst), _, date) => {
                (order, date.ok_or_else(|| no_such_day(" with the month first; see --date-order"))?)
            }
            (None, None, Some(date)) => (DateOrder::MonthFirst, date),
            // No country that writes dates with dots starts them with the month.
            (None, Some(date), swapped) if swapped.is_none() || is_dotted => {
                (DateOrder::DayFirst, date)
            }
            (None, Some(_), _) => {
                let message = format!(
                    "{} may have the day or the month first; say which with --date-order dmy or \
                     --date-order mdy",
                    Quoted(text)
                );
                return Err(Fault::new(Remedy::ReadAhead(Question::DateOrder), message));
            }
        };
        self.date_order = Some(order);
        Ok(date)
    }
}

fn written_date(text: &str) -> Option<Written> {
    if is_integer(text) { None } else { date::parse(text) }
}

fn is_integer(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
