//! Parses a cell into an instant, either in isolation or using what earlier rows have shown about
//! the unit and the date order.

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use portent_event::{Period, Timestamp};

use super::columns::TimeColumns;
use super::date::{self, ParsedDate, Zone, parse_unless_integer};
use super::date_order::DateOrderDetector;
use super::epoch::{self, EpochParser};
use super::notation::{CountUnit, NamedZone, Notation, TimeName};
use super::repeated_hour::{LocalInstant, RepeatedHourResolver, RepeatedTime};
use super::zone;
use crate::cell::Cell;
use crate::error::{Ambiguity, ErrorKind, Fault, Quoted, Recovery, Setting};
use crate::json::scalar::{Content, Scalar};
use crate::options::{DateOrder, ReadOptions};
use crate::value::number::{self, NumberParser};

const START_OF_1970: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// A row's time.
#[derive(Clone, Copy)]
pub(crate) struct ParsedTime {
    pub(crate) instant: Timestamp,
    /// Whether the cell holds a number in a unit that may not be milliseconds. If a schema declares
    /// the time column as a numeric field, that field then gets the number as written. Otherwise it
    /// gets `instant` in epoch milliseconds.
    pub(crate) has_own_number: bool,
}

/// Parses the times of one input, and learns their unit and date order as it goes.
pub(crate) struct TimeParser {
    epoch: EpochParser,
    /// The time zone that the user has set.
    zone: Option<TimeZone>,
    /// Infers the order of year, month and day.
    orders: DateOrderDetector,
    repeated_hours: RepeatedHourResolver,
}

/// Whether this text could be what `instant` was parsed from, in some time zone and date order. A
/// bare time of day always could, since its date may have been in another column.
pub(crate) fn could_denote(text: &str, instant: Timestamp) -> bool {
    /// An upper bound on any zone's offset from UTC.
    const MAX_OFFSET_MS: u64 = 16 * 3_600_000;
    const DAY_MS: u64 = 86_400_000;
    let Some(mut written) = parse_unless_integer(text.trim()) else {
        return date::is_time_of_day(text.trim());
    };
    // Without a written offset, allow for any zone. For a bare date, allow a day more: its time of
    // day may have been in another column.
    let tolerance_ms = match written.zone {
        Zone::Offset(_) => 0,
        _ => MAX_OFFSET_MS + if written.since_midnight_ms == 0 { DAY_MS } else { 0 },
    };
    if tolerance_ms > 0 {
        written.zone = Zone::Local;
    }
    [DateOrder::DayFirst, DateOrder::MonthFirst, DateOrder::YearFirst].into_iter().any(|order| {
        let mut times =
            TimeParser::new(&ReadOptions { date_order: Some(order), ..Default::default() });
        matches!(times.resolve_instant(&written, &Notation::default(), text),
            Ok(LocalInstant::Unique(ms)) if ms.abs_diff(instant.millis()) <= tolerance_ms)
    })
}

/// Parses a duration: `0:45:00`, `45 min`, or `45` in a column whose `name` gives the unit.
pub(crate) fn read_duration(cell: &Cell<'_>, name: &str) -> Option<Period> {
    if let Some(ms) = date::duration_ms(&cell.text) {
        return Some(Period::from_millis(ms));
    }
    let mut numbers = NumberParser::new(None);
    let mut notation = TimeName::parse(name).notation;
    let standard = numbers.standardize(cell).ok()?;
    let is_understood = numbers.unit.is_none_or(|unit| notation.learn(unit.written.as_str()));
    let CountUnit::Named(unit) = notation.count_unit else { return None };
    let ms = epoch::in_milliseconds(&standard, unit).filter(|_| is_understood)?;
    epoch::VALID_MS.contains(&ms).then_some(ms).filter(|ms| *ms >= 0).map(Period::from_millis)
}

/// The date order that these texts show, if they show one.
pub(crate) fn date_order_among<'a>(
    texts: impl Iterator<Item = &'a String>,
    options: &ReadOptions,
) -> Option<DateOrder> {
    let mut orders = DateOrderDetector::new(options);
    for (written, text) in texts.filter_map(|text| Some((parse_unless_integer(text)?, text))) {
        // A date that cannot be read is reported later, when its row is parsed.
        _ = orders.resolve_date(&written, None, text);
    }
    orders.detected()
}

/// Reads a time as if it were the only one in its input.
#[inline]
pub(crate) fn read_standalone(
    cell: &Cell<'_>,
    notation: &Notation,
    options: &ReadOptions,
) -> Result<Timestamp, Fault> {
    read_unrepeated(cell, notation, options).or_else(|fault| {
        let known = options.repeated_hour.zip(as_repeated(cell, notation, options));
        known.map(|(pass, time)| time.in_pass(pass)).ok_or(fault)
    })
}

/// Like [`read_standalone`], but always fails on a local time that occurs twice.
#[inline]
pub(crate) fn read_unrepeated(
    cell: &Cell<'_>,
    notation: &Notation,
    options: &ReadOptions,
) -> Result<Timestamp, Fault> {
    if notation.has_default_unit()
        && let Some(count) = number::plain_integer(&cell.text)
        && let Some(instant) = epoch::plausible_milliseconds(count, options.time_unit)
    {
        return Ok(instant);
    }
    let mut numbers = NumberParser::new(options.decimal_mark);
    with_fresh_parser(options, |times| times.read(cell, notation, 1, &mut numbers))
        .map(|time| time.instant)
}

/// The cell's time, if it is a local one that occurs twice.
#[cold]
pub(crate) fn as_repeated(
    cell: &Cell<'_>,
    notation: &Notation,
    options: &ReadOptions,
) -> Option<RepeatedTime> {
    let text = cell.text.trim();
    let written = parse_unless_integer(text)?;
    match with_fresh_parser(options, |times| times.resolve_instant(&written, notation, text))
        .ok()?
    {
        LocalInstant::Repeated(time) => Some(time),
        LocalInstant::Unique(_) => None,
    }
}

/// Runs `read` with a new parser, as for an input of one row.
fn with_fresh_parser<T>(
    options: &ReadOptions,
    mut read: impl FnMut(&mut TimeParser) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let mut times = TimeParser::new(options);
    read(&mut times).or_else(|fault| match fault.recovery() {
        Recovery::LookAhead(ambiguity @ Ambiguity::YearOrder) if times.end_lookahead(ambiguity) => {
            read(&mut times)
        }
        _ => Err(fault),
    })
}

/// Like [`read_unrepeated`], for a scalar in a JSON line.
#[inline(always)]
pub(crate) fn read_scalar_standalone(
    scalar: &Scalar,
    text: &str,
    options: &ReadOptions,
) -> Option<Timestamp> {
    if let Content::Integer(count) = scalar.content
        && let Some(instant) = epoch::plausible_milliseconds(count, options.time_unit)
    {
        return Some(instant);
    }
    read_unrepeated(&scalar.cell(text), &Notation::default(), options).ok()
}

impl TimeParser {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        Self {
            epoch: EpochParser::new(options.time_unit),
            zone: options.time_zone.clone().map(|zone| zone.0),
            orders: DateOrderDetector::new(options),
            repeated_hours: RepeatedHourResolver::new(options.repeated_hour),
        }
    }

    /// Whether the user has set the unit of times that are numbers.
    pub(crate) fn has_unit(&self) -> bool {
        self.epoch.has_unit()
    }

    /// The fast path: the time of an integer, if the unit is already known to be milliseconds.
    #[inline(always)]
    pub(crate) fn read_count(&self, count: i64, notation: &Notation) -> Option<Timestamp> {
        self.epoch.plain_milliseconds(count, notation)
    }

    /// Parses the time in `cell`, which is on line number `line`.
    #[inline]
    pub(crate) fn read(
        &mut self,
        cell: &Cell<'_>,
        notation: &Notation,
        line: u64,
        numbers: &mut NumberParser,
    ) -> Result<ParsedTime, Fault> {
        match number::plain_integer(&cell.text).and_then(|count| self.read_count(count, notation)) {
            Some(instant) => Ok(ParsedTime { instant, has_own_number: false }),
            None => self.read_any_spelling(cell, notation, line, numbers),
        }
    }

    /// Reads the time from a scalar in a JSON line. If the scalar is a date, also overwrites it
    /// with its epoch milliseconds, in case a schema declares the time as a numeric field.
    ///
    /// Returns `None` if the line must take the general path instead, which may safely parse the
    /// time again.
    #[inline(always)]
    pub(crate) fn read_scalar(
        &mut self,
        scalar: &mut Scalar,
        text: &str,
        line: u64,
        numbers: &mut NumberParser,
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

    /// Learns from a later row during a lookahead. Returns true if that is enough to resolve
    /// `ambiguity`.
    pub(crate) fn learn_ahead(
        &mut self,
        ambiguity: Ambiguity,
        (columns, cells): (&TimeColumns, &[Cell<'_>]),
        line: u64,
    ) -> bool {
        let Ok(cell) = columns.cell(cells, self.has_unit()) else { return false };
        let text = cell.text.trim();
        let written = self.parse_date(text, &columns.notation);
        let local = written.and_then(|it| self.resolve_instant(&it, &columns.notation, text).ok());
        if ambiguity == Ambiguity::RepeatedHour {
            local.is_some_and(|local| self.repeated_hours.add_to_run(local, line))
        } else {
            self.orders.is_resolved(ambiguity)
        }
    }

    /// Ends a lookahead. Returns true if the rows that it scanned have resolved `ambiguity`.
    pub(crate) fn end_lookahead(&mut self, ambiguity: Ambiguity) -> bool {
        if ambiguity == Ambiguity::RepeatedHour {
            return self.repeated_hours.resolve_run();
        }
        self.orders.presume_year();
        self.orders.is_resolved(ambiguity)
    }

    /// The general path of [`Self::read`]: parses a date, an elapsed time or a number in any unit.
    #[inline(never)]
    fn read_any_spelling(
        &mut self,
        cell: &Cell<'_>,
        notation: &Notation,
        line: u64,
        numbers: &mut NumberParser,
    ) -> Result<ParsedTime, Fault> {
        let text = cell.text.trim();
        let from_date =
            |ms| ParsedTime { instant: Timestamp::from_millis(ms), has_own_number: false };
        if let Some(written) = self.parse_date(text, notation) {
            let local = self.resolve_instant(&written, notation, text)?;
            return self.repeated_hours.resolve(local, line).map(from_date).ok_or_else(|| {
                let predicate = "occurs twice in this time zone, as the clocks go back, and the \
                                 order of the rows does not tell which is meant";
                Fault::look_ahead(Ambiguity::RepeatedHour, text, predicate)
                    .hint(Setting::RepeatedHour, &["first", "second"])
            });
        }
        if cell.is_blank() {
            return Err(Fault::bad_line("the time is missing"));
        }
        if let Some(ms) = notation.is_elapsed.then(|| date::duration_ms(text)).flatten() {
            return Ok(from_date(ms));
        }
        numbers.unit = None;
        let predicate = match numbers.standardize(cell) {
            Ok(standard) if numbers.unit.is_none() => {
                let instant = self.epoch.read(&standard, text, notation)?;
                return Ok(ParsedTime { instant, has_own_number: true });
            }
            Err(fault) if fault.recovery() != Recovery::Skip => return Err(fault),
            _ if !date::is_time_of_day(text) => {
                "is not a time such as 2024-03-09 14:05:00 or 1700000000000"
            }
            _ if notation.is_elapsed => "may be hours or minutes; write it as 0:01:30",
            _ => "is a time of day, and there is no date beside it",
        };
        Err(Fault::bad_value(text, predicate))
    }

    /// Parses the text as a date. Bare digits are a date only if the year is set to be first and no
    /// unit is given.
    fn parse_date<'t>(&self, text: &'t str, notation: &Notation) -> Option<ParsedDate<'t>> {
        if !number::is_digits(text) {
            return date::parse(text);
        }
        let is_date = self.orders.is_given_year_first(notation.date_order)
            && !self.has_unit()
            && notation.has_default_unit();
        is_date.then(|| date::parse_digits(text)).flatten()
    }

    /// Applies the date order and the time zone to a parsed date, and learns the order from it.
    fn resolve_instant(
        &mut self,
        written: &ParsedDate<'_>,
        notation: &Notation,
        text: &str,
    ) -> Result<LocalInstant, Fault> {
        let civil = (self.orders.resolve_date(written, notation.date_order, text)?)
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
            let recovery =
                if is_zone { Recovery::Stop(ErrorKind::Ambiguous) } else { Recovery::Skip };
            let predicate = format_args!("is in {}, which is not one certain zone", Quoted(name));
            Fault::about(recovery, text, predicate).hint(Setting::TimeZone, &[])
        };
        let offset = match (written.zone, zone, &notation.zone) {
            (Zone::Offset(offset), ..) => offset,
            (Zone::Quarters(count), ..) => {
                // Cellular modems write the year first and the offset in quarters of an hour. If
                // the year cannot be first, the time is not from a modem, so `count` is in hours.
                let is_modem_order = self.orders.allows_year_first(notation.date_order);
                let step_ms = if is_modem_order { 900_000 } else { 3_600_000 };
                return Ok(LocalInstant::Unique(civil_ms - i64::from(count) * step_ms));
            }
            (Zone::Named(name), ..) => {
                zone::offset_of(name, civil, zone).ok_or_else(|| unknown_zone(name))?
            }
            (Zone::Local, None, Some(NamedZone::Ambiguous(name))) => {
                return Err(unknown_zone(name));
            }
            (Zone::Local, None, _) => Offset::UTC,
            (Zone::Local, Some(zone), _) => match zone.to_ambiguous_timestamp(civil).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset,
                AmbiguousOffset::Fold { before, after } => {
                    let (first_ms, shift_ms) = (at(before), at(after) - at(before));
                    return Ok(LocalInstant::Repeated(RepeatedTime { first_ms, shift_ms }));
                }
                AmbiguousOffset::Gap { .. } => {
                    let predicate = "does not exist in this time zone, as the clocks skip it";
                    return Err(Fault::bad_value(text, predicate).hint(Setting::TimeZone, &[]));
                }
            },
        };
        Ok(LocalInstant::Unique(at(offset)))
    }
}
