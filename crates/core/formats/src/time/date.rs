//! Parses the spellings of dates and times of day.
//!
//! The text is scanned part by part, because trying one format after another is slow and cannot
//! detect that a date fits two of them.

use jiff::tz::Offset;

use crate::value::number::is_digits;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A date and time as written. It is not validated, so it may be 31 February.
pub(super) struct ParsedDate<'a> {
    pub(super) year: i32,
    pub(super) day: MonthDay,
    /// The date's three numbers, if the first and the last both have two digits, so that either may
    /// be the year.
    pub(super) short: Option<ShortDate>,
    pub(super) since_midnight_ms: i64,
    pub(super) zone: Zone<'a>,
}

/// The three numbers, in written order, of a date with a two-digit year, such as `24/06/14`.
#[derive(Clone, Copy)]
pub(super) struct ShortDate {
    pub(super) first: i32,
    pub(super) second: i32,
    pub(super) third: i32,
    /// Whether dots separate the numbers, as in `14.06.24`.
    pub(super) is_dotted: bool,
}

/// The time zone as it is written after a time.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Zone<'a> {
    /// No zone is written.
    Local,
    Offset(Offset),
    /// An abbreviation such as `CEST`.
    Named(&'a str),
    /// An offset in quarters of an hour. A cellular modem writes `24/06/14,23:50:00+08` for two
    /// hours ahead of UTC (3GPP TS 27.007).
    Quarters(i32),
}

/// The month and the day of a date.
#[derive(Clone, Copy)]
pub(super) enum MonthDay {
    /// The spelling shows which number is the month.
    Known { month: i32, day: i32 },
    /// Two numbers, either of which may be the month. `is_dotted` says whether dots separate them.
    Pair { first: i32, second: i32, is_dotted: bool },
}

impl ParsedDate<'_> {
    /// Whether a numeric offset other than zero is written.
    pub(super) fn is_off_utc(&self) -> bool {
        matches!(self.zone, Zone::Offset(offset) if offset != Offset::UTC)
    }
}

impl ShortDate {
    /// The year, if the first number is the year.
    pub(super) fn first_year(self) -> i32 {
        with_century(self.first)
    }

    /// The year, if the last number is the year.
    pub(super) fn last_year(self) -> i32 {
        with_century(self.third)
    }
}

/// Expands a two-digit year as POSIX does, to one from 1969 to 2068.
pub(super) fn with_century(year: i32) -> i32 {
    if year < 69 { 2000 + year } else { 1900 + year }
}

/// Parses a date, with an optional weekday, time of day and zone.
pub(super) fn parse(text: &str) -> Option<ParsedDate<'_>> {
    let mut scanner = Scanner(text.as_bytes());
    scanner.skip_weekday();
    let start = scanner.0;
    parse_in_order(scanner, text).or_else(|| parse_with_year_last(Scanner(start)))
}

/// Parses a date, then an optional time of day and zone. `text` is the scanner's whole input.
fn parse_in_order<'a>(mut scanner: Scanner<'a>, text: &str) -> Option<ParsedDate<'a>> {
    let (year, day, short) = scanner.date()?;
    let mut written = ParsedDate { year, day, short, since_midnight_ms: 0, zone: Zone::Local };
    scanner.skip(b"Tt ,_:");
    if scanner.0.is_empty() {
        return Some(written);
    }
    written.since_midnight_ms = scanner.time_of_day()?;
    if let [_, _, b'/', _, _, b'/', _, _, b',', _, _, b':', _, _, b':', _, _, sign, _, _] =
        *text.as_bytes()
        && scanner.one_of(b"+-").is_some()
    {
        let count = scanner.number(2, 2)? * if sign == b'-' { -1 } else { 1 };
        return Some(ParsedDate { zone: Zone::Quarters(count), ..written });
    }
    written.zone = scanner.zone();
    scanner.skip(b" ");
    // Nothing may follow the zone, except its name (as in `+01:00 CET`), which is ignored.
    let is_whole = matches!(scanner.0, [] | [b'[', .., b']'] | [b'(', .., b')'])
        || matches!(written.zone, Zone::Offset(_))
            && scanner.zone() != Zone::Local
            && scanner.0.is_empty();
    is_whole.then_some(written)
}

/// Parses a time such as `Aug 05 08:15:01 GMT+01:00 2025`, as Java and `date` print it.
#[cold]
fn parse_with_year_last(mut scanner: Scanner<'_>) -> Option<ParsedDate<'_>> {
    let day = match scanner.month_name() {
        Some(month) => MonthDay::Known { month, day: scanner.number(1, 2)? },
        None => {
            let day = scanner.number(1, 2)?;
            scanner.skip(b". ");
            MonthDay::Known { month: scanner.month_name()?, day }
        }
    };
    scanner.skip(b" ");
    let since_midnight_ms = scanner.time_of_day()?;
    let zone = scanner.zone();
    scanner.skip(b" ");
    let year = scanner.number(4, 4)?;
    scanner.skip(b" ");
    let zone = if zone == Zone::Local { scanner.zone() } else { zone };
    scanner.0.is_empty().then_some(ParsedDate { year, day, short: None, since_midnight_ms, zone })
}

/// The date part of `text`, if its time of day is absent or is midnight, as is common in date
/// columns. `None` otherwise.
pub(super) fn date_only(text: &str) -> Option<&str> {
    let mut scanner = Scanner(text.as_bytes());
    scanner.skip_weekday();
    scanner.date()?;
    let is_alone = scanner.0.is_empty() || parse(text)?.since_midnight_ms == 0;
    text.get(..text.len() - scanner.0.len()).filter(|_| is_alone)
}

/// The time of day in text such as `1899-12-30 14:05`, where the date is only the placeholder that
/// a spreadsheet or database adds to a bare time. `None` for any other date.
pub(super) fn on_placeholder_day(text: &str) -> Option<&str> {
    let mut scanner = Scanner(text.as_bytes());
    let is_placeholder = match scanner.date()? {
        (
            1970,
            MonthDay::Known { month: 1, day: 1 } | MonthDay::Pair { first: 1, second: 1, .. },
            _,
        ) => true,
        (year, ..) => year <= 1900,
    };
    scanner.skip(b"Tt ");
    text.get(text.len() - scanner.0.len()..).filter(|clock| is_placeholder && is_time_of_day(clock))
}

/// Whether the time of day `clock` differs by a minute or more from that of the timestamp `whole`.
pub(super) fn contradicts(whole: &str, clock: &str) -> bool {
    let own_ms = Scanner(clock.as_bytes()).time_of_day().filter(|_| is_time_of_day(clock));
    let both = parse(whole).zip(own_ms);
    both.is_some_and(|(whole, own_ms)| whole.since_midnight_ms.abs_diff(own_ms) >= 60_000)
}

/// Parses a date of bare digits: `20240309`, `202403091405` or `20240309140500`.
pub(super) fn parse_digits(text: &str) -> Option<ParsedDate<'static>> {
    let (date, clock) = text.split_at_checked(8).filter(|_| [8, 12, 14].contains(&text.len()))?;
    let (year, day, _) = Scanner(date.as_bytes()).date()?;
    let since_midnight_ms = Scanner(format!("{clock:0<6}").as_bytes()).time_of_day()?;
    Some(ParsedDate { year, day, short: None, since_midnight_ms, zone: Zone::Local })
}

/// Whether this is a time such as `14:05`, `14.05.00` or `2:05 PM`, with no date.
pub(super) fn is_time_of_day(text: &str) -> bool {
    let mut scanner = Scanner(text.as_bytes());
    let is_number = text.parse::<f64>().is_ok();
    !is_number && scanner.time_of_day().map(|_| scanner.zone()).is_some() && scanner.0.is_empty()
}

/// Parses a duration such as `1:05:00.25` into milliseconds. The hours may exceed 24.
pub(super) fn duration_ms(text: &str) -> Option<i64> {
    let mut scanner = Scanner(text.as_bytes());
    let mut seconds = i64::from(scanner.number(1, 6)?);
    for _ in 0..2 {
        scanner.one_of(b":")?;
        seconds = seconds * 60 + i64::from(scanner.number(2, 2).filter(|part| *part < 60)?);
    }
    let fraction = if scanner.one_of(b".,").is_some() { scanner.milliseconds()? } else { 0 };
    scanner.0.is_empty().then_some(seconds * 1000 + i64::from(fraction))
}

/// Reads `Z`, `UTC`, `+01`, `-0530`, `GMT+01:00` and the like.
pub(crate) fn parse_offset(text: &str) -> Option<Offset> {
    let mut scanner = Scanner(text.as_bytes());
    scanner.offset().filter(|_| scanner.0.is_empty())
}

/// A cursor that consumes the parts of a date. It holds the text that is left.
struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    fn skip_weekday(&mut self) {
        if self.name(&WEEKDAYS).is_some() {
            self.skip(b"., ");
        }
    }

    /// Consumes a date. Returns its year, its month and day, and its three numbers if either the
    /// first or the last could be the year.
    fn date(&mut self) -> Option<(i32, MonthDay, Option<ShortDate>)> {
        if let Some(month) = self.month_name() {
            let day = self.number(1, 2)?;
            self.skip(b"-/, ");
            return Some((self.year()?.0, MonthDay::Known { month, day }, None));
        }
        if self.digits_ahead() == 8 {
            let (year, month, day) = (self.take(4), self.take(2), self.take(2));
            return Some((year, MonthDay::Known { month, day }, None));
        }
        if let Some(year) = self.number(4, 4) {
            self.one_of(b"-/. ")?;
            let month = match self.month_name() {
                Some(month) => month,
                None => self.number(1, 2).filter(|_| self.one_of(b"-/.").is_some())?,
            };
            return Some((year, MonthDay::Known { month, day: self.number(1, 2)? }, None));
        }

        let could_be_year = self.digits_ahead() == 2;
        let first = self.number(1, 2)?;
        let separator = self.one_of(b"-/. ")?;
        self.skip(b" ");
        let is_dotted = separator == b'.';
        let (second, day) = match self.month_name() {
            Some(month) => (month, MonthDay::Known { month, day: first }),
            None => {
                let second = self.number(1, 2)?;
                self.one_of(&[separator])?;
                self.skip(b" ");
                (second, MonthDay::Pair { first, second, is_dotted })
            }
        };
        let (year, is_short) = self.year()?;
        let short = ShortDate { first, second, third: year % 100, is_dotted };
        Some((year, day, (is_short && could_be_year).then_some(short)))
    }

    /// Consumes a year. Returns it, and whether it was written with two digits.
    fn year(&mut self) -> Option<(i32, bool)> {
        if let Some(year) = self.number(4, 4) {
            return Some((year, false));
        }
        // In `Aug 05 08:15`, the two digits after the day are the hour, not a year.
        let is_hour = matches!(self.0, [_, _, b':', _, _] | [_, _, b':', _, _, b' ', ..])
            || matches!(self.0, [_, _, b':', _, _, b':', _, _, rest @ ..] if !rest.starts_with(b":"));
        self.number(2, 2).filter(|_| !is_hour).map(|year| (with_century(year), true))
    }

    /// Consumes an offset or a zone's abbreviation, if there is one.
    fn zone(&mut self) -> Zone<'a> {
        self.skip(b" ");
        let start = self.0;
        let letters = start.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
        if let Some(offset) = self.offset() {
            return Zone::Offset(offset);
        }
        let (name, rest) = start.split_at(if (3..=5).contains(&letters) { letters } else { 0 });
        self.0 = rest;
        str::from_utf8(name).ok().filter(|name| !name.is_empty()).map_or(Zone::Local, Zone::Named)
    }

    /// Consumes a month's name, and returns its number from 1.
    fn month_name(&mut self) -> Option<i32> {
        let index = self.name(&MONTHS)?;
        self.skip(b"-/., ");
        Some(index as i32 + 1)
    }

    /// Consumes a time of day, and returns it in milliseconds since midnight.
    fn time_of_day(&mut self) -> Option<i64> {
        let (hour, minute, second) = if self.digits_ahead() == 6 {
            (self.take(2), self.take(2), Some(self.take(2)))
        } else {
            let hour = self.number(1, 2)?;
            let separator = self.one_of(b":.")?;
            let minute = self.number(2, 2)?;
            let has_second = self.one_of(&[separator]).is_some();
            (hour, minute, if has_second { Some(self.number(2, 2)?) } else { None })
        };
        let has_fraction = second.is_some() && self.one_of(b".,").is_some();
        let millisecond = if has_fraction { self.milliseconds()? } else { 0 };

        self.skip(" \u{a0}\u{202f}".as_bytes());
        let hour = match (self.word("am"), self.word("pm")) {
            (false, false) => hour,
            (is_am, is_pm) if is_am != is_pm && hour <= 12 => hour % 12 + 12 * i32::from(is_pm),
            _ => return None,
        };
        let second = second.unwrap_or(0);
        // Read a leap second (`:60`) as `:59`. Accept `24:00` as the end of the day.
        let total_ms = ((hour * 60 + minute) * 60 + second.min(59)) * 1000 + millisecond;
        (minute < 60 && second <= 60 && total_ms <= 86_400_000).then_some(total_ms.into())
    }

    /// Consumes the digits of a fraction of a second, and returns it in milliseconds.
    fn milliseconds(&mut self) -> Option<i32> {
        let count = Some(self.digits_ahead()).filter(|&count| count > 0)?;
        let kept = count.min(3);
        let value = self.take(kept) * 10_i32.pow(3 - kept as u32);
        self.0 = &self.0[count - kept..];
        Some(value)
    }

    /// Consumes a UTC offset, such as `Z`, `+01` or `GMT-05:30`.
    fn offset(&mut self) -> Option<Offset> {
        let is_utc = self.word("z") || self.word("utc") || self.word("gmt");
        let Some(sign) = self.one_of(b"+-") else { return is_utc.then_some(Offset::UTC) };
        let (hours, minutes) = if self.digits_ahead() == 4 {
            (self.take(2), self.take(2))
        } else {
            (self.number(1, 2)?, if self.one_of(b":").is_some() { self.number(2, 2)? } else { 0 })
        };
        let seconds = (hours * 60 + minutes) * if sign == b'-' { -60 } else { 60 };
        Offset::from_seconds(seconds).ok().filter(|_| minutes < 60)
    }

    /// Consumes one of `names`, whole or abbreviated to at least three letters, and returns its
    /// index.
    fn name(&mut self, names: &[&str]) -> Option<usize> {
        let length = self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (word, rest) = self.0.split_at(Some(length).filter(|&length| length >= 3)?);
        let index = names.iter().position(|name| {
            name.as_bytes().get(..length).is_some_and(|start| start.eq_ignore_ascii_case(word))
        })?;
        self.0 = rest;
        Some(index)
    }

    /// Consumes `word`, in any letter case. Returns whether it was there.
    fn word(&mut self, word: &str) -> bool {
        let split = self.0.split_at_checked(word.len());
        let found = split.filter(|(start, _)| start.eq_ignore_ascii_case(word.as_bytes()));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    /// Consumes a number, if its count of digits is within these bounds.
    fn number(&mut self, min_digits: usize, max_digits: usize) -> Option<i32> {
        let count = self.digits_ahead();
        (min_digits..=max_digits).contains(&count).then(|| self.take(count))
    }

    /// How many consecutive digits come next.
    fn digits_ahead(&self) -> usize {
        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    /// Consumes this many digits, and returns their value.
    fn take(&mut self, digit_count: usize) -> i32 {
        let (digits, rest) = self.0.split_at(digit_count);
        self.0 = rest;
        digits.iter().fold(0, |value, digit| value * 10 + i32::from(digit - b'0'))
    }

    /// Consumes the next byte if it is one of `bytes`.
    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| bytes.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    /// Consumes bytes for as long as they are among `bytes`.
    fn skip(&mut self, bytes: &[u8]) {
        while self.one_of(bytes).is_some() {}
    }
}

/// Whether the text is a date, or an integer so long that it can only be an epoch time.
pub(crate) fn looks_like_time(text: &str) -> bool {
    parse_unless_integer(text).is_some() || (text.len() >= 10 && is_digits(text))
}

/// Whether this is a date without a zone, whose time of day is absent or is 00:00.
pub(crate) fn is_midnight(text: &str) -> bool {
    parse_unless_integer(text)
        .is_some_and(|date| date.since_midnight_ms == 0 && date.zone == Zone::Local)
}

/// Whether this is a date with no offset or zone.
pub(crate) fn is_local(text: &str) -> bool {
    parse_unless_integer(text).is_some_and(|date| date.zone == Zone::Local)
}

/// Like [`parse`], but bare digits such as `20240309` are not a date.
pub(super) fn parse_unless_integer(text: &str) -> Option<ParsedDate<'_>> {
    if is_digits(text) { None } else { parse(text) }
}
