//! A cell to an instant.

mod arrival;
mod columns;
mod date;
mod epoch;
mod notation;
mod order;
mod parts;
mod repeated_hour;
mod rival;
mod zone;

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use portent_event::{Period, Timestamp};

pub(crate) use self::arrival::{Repeated, settle_by_order};
pub(crate) use self::columns::{TimeColumns, could_be_time, is_plain_time_name, several_times};
pub(crate) use self::date::parse_offset;
use self::date::{Written, Zone};
use self::epoch::Epoch;
pub(crate) use self::epoch::is_usual;
use self::notation::NamedZone;
pub(crate) use self::notation::{Count, Notation, TimeName};
use self::order::DateOrders;
use self::repeated_hour::{Local, RepeatedHours};
pub(crate) use self::rival::{Rival, gives_zone};
use crate::cell::Cell;
use crate::error::{Fault, Question, Quoted, Remedy, Setting};
use crate::json::scalar::{Content, Scalar};
use crate::number::{self, Numbers};
use crate::{DateOrder, ErrorKind, ReadOptions};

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
    zone: Option<TimeZone>,
    orders: DateOrders,
    repeated_hours: RepeatedHours,
}

/// Whether this is a date, or a number too long to be anything but a time.
pub(crate) fn looks_like_time(text: &str) -> bool {
    written_date(text).is_some() || (text.len() >= 10 && is_integer(text))
}

/// Whether this text could be where `instant` was read from, in some zone and order of the date.
pub(crate) fn could_spell(text: &str, instant: Timestamp) -> bool {
    const MAX_OFFSET_MS: u64 = 16 * 3_600_000;
    const DAY_MS: u64 = 86_400_000;
    let Some(mut written) = written_date(text.trim()) else {
        return date::is_time_of_day(text.trim());
    };
    // A date alone may have had its time of day in another column.
    let tolerance_ms = match written.zone {
        Zone::Offset(_) => 0,
        _ => MAX_OFFSET_MS + if written.since_midnight_ms == 0 { DAY_MS } else { 0 },
    };
    if tolerance_ms > 0 {
        written.zone = Zone::Local;
    }
    [DateOrder::DayFirst, DateOrder::MonthFirst, DateOrder::YearFirst].into_iter().any(|order| {
        let mut times = Times::new(&ReadOptions { date_order: Some(order), ..Default::default() });
        matches!(times.localize(&written, &Notation::default(), text),
            Ok(Local::Unique(ms)) if ms.abs_diff(instant.millis()) <= tolerance_ms)
    })
}

/// Whether this is a date with no offset, and with no time of day or else 00:00.
pub(crate) fn is_midnight(text: &str) -> bool {
    written_date(text).is_some_and(|date| date.since_midnight_ms == 0 && date.zone == Zone::Local)
}

/// Whether this is a date with no offset or zone.
pub(crate) fn is_local(text: &str) -> bool {
    written_date(text).is_some_and(|date| date.zone == Zone::Local)
}

/// Reads `0:45:00`, `45 min`, or `45` in a column whose name gives the unit.
pub(crate) fn read_duration(cell: &Cell<'_>, name: &str) -> Option<Period> {
    if let Some(ms) = date::duration_ms(&cell.text) {
        return Some(Period::from_millis(ms));
    }
    let (mut numbers, mut notation) = (Numbers::new(None), TimeName::parse(name).notation);
    let standard = numbers.standardize(cell).ok()?;
    let is_understood = numbers.unit.is_none_or(|unit| notation.learn(unit.written.as_str()));
    let Count::Named(unit) = notation.count else { return None };
    let ms = epoch::in_milliseconds(&standard, unit).filter(|_| is_understood)?;
    epoch::VALID_MS.contains(&ms).then_some(ms).filter(|ms| *ms >= 0).map(Period::from_millis)
}

/// The order of the dates' parts, if they show it.
pub(crate) fn date_order_among<'a>(
    texts: impl Iterator<Item = &'a String>,
    options: &ReadOptions,
) -> Option<DateOrder> {
    let mut orders = DateOrders::new(options);
    for (written, text) in texts.filter_map(|text| Some((written_date(text)?, text))) {
        // A date that cannot be read is reported when its turn comes.
        _ = orders.date(&written, None, text);
    }
    orders.shown()
}

/// Reads a time as if it were the only one in its input.
#[inline]
pub(crate) fn read_alone(
    cell: &Cell<'_>,
    notation: &Notation,
    options: &ReadOptions,
) -> Result<Timestamp, Fault> {
    read_unrepeated(cell, notation, options).or_else(|fault| {
        let known = options.repeated_hour.zip(repeated(cell, notation, options));
        known.map(|(pass, time)| time.in_pass(pass)).ok_or(fault)
    })
}

/// As [`read_alone`], but a local time that occurs twice always fails.
#[inline]
pub(crate) fn read_unrepeated(
    cell: &Cell<'_>,
    notation: &Notation,
    options: &ReadOptions,
) -> Result<Timestamp, Fault> {
    if notation.has_no_say_in_counts()
        && let Some(count) = number::plain_integer(&cell.text)
        && let Some(instant) = epoch::evident_milliseconds(count, options.time_unit)
    {
        return Ok(instant);
    }
    let mut numbers = Numbers::new(options.decimal_mark);
    alone(options, |times| times.read(cell, notation, 1, &mut numbers)).map(|time| time.instant)
}

/// The cell's time, if it is a local one that occurs twice.
#[cold]
pub(crate) fn repeated(
    cell: &Cell<'_>,
    notation: &Notation,
    options: &ReadOptions,
) -> Option<Repeated> {
    let text = cell.text.trim();
    let written = written_date(text)?;
    match alone(options, |times| times.localize(&written, notation, text)).ok()? {
        Local::Repeated { first_ms, shift_ms } => Some(Repeated { first_ms, shift_ms }),
        Local::Unique(_) => None,
    }
}

/// Runs `read` for an input that has no further rows.
fn alone<T>(
    options: &ReadOptions,
    mut read: impl FnMut(&mut Times) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let mut times = Times::new(options);
    read(&mut times).or_else(|fault| match fault.remedy() {
        Remedy::ReadAhead(question @ Question::YearOrder) if times.settle(question) => {
            read(&mut times)
        }
        _ => Err(fault),
    })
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
    read_unrepeated(&scalar.cell(text), &Notation::default(), options).ok()
}

impl Times {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        Self {
            epoch: Epoch::new(options.time_unit),
            zone: options.time_zone.clone().map(|zone| zone.0),
            orders: DateOrders::new(options),
            repeated_hours: RepeatedHours::new(options.repeated_hour),
        }
    }

    pub(crate) fn has_unit(&self) -> bool {
        self.epoch.has_unit()
    }

    /// The time of a count, if that takes no thought.
    #[inline(always)]
    pub(crate) fn read_count(&self, count: i64, notation: &Notation) -> Option<Timestamp> {
        self.epoch.plain_milliseconds(count, notation)
    }

    #[inline]
    pub(crate) fn read(
        &mut self,
        cell: &Cell<'_>,
        notation: &Notation,
        line: u64,
        numbers: &mut Numbers,
    ) -> Result<Time, Fault> {
        match number::plain_integer(&cell.text).and_then(|count| self.read_count(count, notation)) {
            Some(instant) => Ok(Time { instant, has_own_number: false }),
            None => self.read_any_spelling(cell, notation, line, numbers),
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
            && let Some(instant) = self.read_count(count, &Notation::default())
        {
            return Some(instant);
        }
        let time = self.read(&scalar.cell(text), &Notation::default(), line, numbers).ok()?;
        if !time.has_own_number {
            scalar.content = Content::Integer(time.instant.millis());
        }
        Some(time.instant)
    }

    /// Learns from a later row. Returns whether that is enough to read the row that raised
    /// `question`.
    pub(crate) fn observe(
        &mut self,
        question: Question,
        (columns, cells): (&TimeColumns, &[Cell<'_>]),
        line: u64,
    ) -> bool {
        let Ok(cell) = columns.cell(cells, self.has_unit()) else { return false };
        let text = cell.text.trim();
        let local = self
            .written(text, &columns.notation)
            .and_then(|written| self.localize(&written, &columns.notation, text).ok());
        if question == Question::RepeatedHour {
            local.is_some_and(|local| self.repeated_hours.observe(local, line))
        } else {
            self.orders.has_answer(question)
        }
    }

    /// Ends the reading ahead. Returns whether `question` has its answer.
    pub(crate) fn settle(&mut self, question: Question) -> bool {
        if question == Question::RepeatedHour {
            return self.repeated_hours.settle();
        }
        self.orders.presume_year();
        self.orders.has_answer(question)
    }

    #[inline(never)]
    fn read_any_spelling(
        &mut self,
        cell: &Cell<'_>,
        notation: &Notation,
        line: u64,
        numbers: &mut Numbers,
    ) -> Result<Time, Fault> {
        let text = cell.text.trim();
        let spelt = |ms| Time { instant: Timestamp::from_millis(ms), has_own_number: false };
        if let Some(written) = self.written(text, notation) {
            let local = self.localize(&written, notation, text)?;
            return self.repeated_hours.place(local, line).map(spelt).ok_or_else(|| {
                let predicate = "occurs twice in this time zone, as the clocks go back, and the \
                                 order of the rows does not tell which is meant";
                Fault::about(Remedy::ReadAhead(Question::RepeatedHour), text, predicate)
                    .hint(Setting::RepeatedHour, &["first", "second"])
            });
        }
        if cell.is_blank() {
            return Err(Fault::bad_line("the time is missing"));
        }
        if let Some(ms) = notation.is_elapsed.then(|| date::duration_ms(text)).flatten() {
            return Ok(spelt(ms));
        }
        numbers.unit = None;
        match numbers.standardize(cell) {
            Ok(standard) if numbers.unit.is_none() => {
                let instant = self.epoch.read(&standard, text, notation)?;
                Ok(Time { instant, has_own_number: true })
            }
            Err(fault) if fault.remedy() != Remedy::Skip => Err(fault),
            _ if notation.is_elapsed && date::is_time_of_day(text) => {
                Err(Fault::bad_value(text, "may be hours or minutes; write it as 0:01:30"))
            }
            _ if date::is_time_of_day(text) => {
                Err(Fault::bad_value(text, "is a time of day, and there is no date beside it"))
            }
            _ => Err(Fault::bad_value(
                text,
                "is not a time such as 2024-03-09 14:05:00 or 1700000000000",
            )),
        }
    }

    /// Digits alone are a date only if the year is said to be first, and no unit is given.
    fn written<'t>(&self, text: &'t str, notation: &Notation) -> Option<Written<'t>> {
        if !is_integer(text) {
            return date::parse(text);
        }
        let is_date = self.orders.is_given_year_first(notation.date_order)
            && !self.has_unit()
            && notation.has_no_say_in_counts();
        is_date.then(|| date::parse_digits(text)).flatten()
    }

    fn localize(
        &mut self,
        written: &Written<'_>,
        notation: &Notation,
        text: &str,
    ) -> Result<Local, Fault> {
        let civil = (self.orders.date(written, notation.date_order, text)?)
            .at(0, 0, 0, 0)
            .checked_add(SignedDuration::from_millis(written.since_midnight_ms))
            .map_err(|_| Fault::bad_value(text, "is after the year 9999"))?;
        let civil_ms = civil.duration_since(START_OF_1970).as_millis() as i64;
        let at = |offset: Offset| civil_ms - i64::from(offset.seconds()) * 1000;
        let zone = match &notation.zone {
            Some(NamedZone::Known(named)) if self.zone.is_none() => Some(named),
            _ => self.zone.as_ref(),
        };
        let unknown_zone = |name: &str| {
            let is_zone = written.zone == Zone::Local || zone::is_abbreviation(name);
            let remedy = if is_zone { Remedy::Stop(ErrorKind::Ambiguous) } else { Remedy::Skip };
            let predicate = format_args!("is in {}, which is not one certain zone", Quoted(name));
            Fault::about(remedy, text, predicate).hint(Setting::TimeZone, &[])
        };
        let offset = match (written.zone, zone, &notation.zone) {
            (Zone::Offset(offset), ..) => offset,
            (Zone::Quarters(count), ..) => {
                // With another order than a modem's, they are the usual hours.
                let is_modems = self.orders.allows_year_first(notation.date_order);
                let step_ms = if is_modems { 900_000 } else { 3_600_000 };
                return Ok(Local::Unique(civil_ms - i64::from(count) * step_ms));
            }
            (Zone::Named(name), ..) => {
                zone::offset_of(name, civil, zone).ok_or_else(|| unknown_zone(name))?
            }
            (Zone::Local, None, Some(NamedZone::Vague(name))) => return Err(unknown_zone(name)),
            (Zone::Local, None, _) => Offset::UTC,
            (Zone::Local, Some(zone), _) => match zone.to_ambiguous_timestamp(civil).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset,
                AmbiguousOffset::Fold { before, after } => {
                    let (first_ms, shift_ms) = (at(before), at(after) - at(before));
                    return Ok(Local::Repeated { first_ms, shift_ms });
                }
                AmbiguousOffset::Gap { .. } => {
                    let predicate = "does not exist in this time zone, as the clocks skip it";
                    return Err(Fault::bad_value(text, predicate).hint(Setting::TimeZone, &[]));
                }
            },
        };
        Ok(Local::Unique(at(offset)))
    }
}

fn written_date(text: &str) -> Option<Written<'_>> {
    if is_integer(text) { None } else { date::parse(text) }
}

fn is_integer(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
