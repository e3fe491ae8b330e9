//! The spellings of dates and times of day.
//!
//! They are scanned by parts, because trying one format after another is slow and cannot tell that
//! a date fits two of them.

use jiff::tz::Offset;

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

/// A date and time as written. The date may not exist.
pub(super) struct Written {
    pub(super) year: i32,
    pub(super) day: Day,
    pub(super) since_midnight_ms: i64,
    pub(super) offset: Option<Offset>,
}

/// A day of the year.
#[derive(Clone, Copy)]
pub(super) enum Day {
    Known {
        month: i32,
        day: i32,
    },
    /// Day and month, in either order.
    Pair {
        first: i32,
        second: i32,
        is_dotted: bool,
    },
}

pub(super) fn parse(text: &str) -> Option<Written> {
    let mut scanner = Scanner(text.as_bytes());
    if scanner.name(&WEEKDAYS).is_some() {
        scanner.skip(b"., ");
    }
    let (year, day) = scanner.date()?;
    scanner.skip(b"Tt ,_:");
    if scanner.0.is_empty() {
        return Some(Written { year, day, since_midnight_ms: 0, offset: None });
    }
    let since_midnight_ms = scanner.time_of_day()?;
    scanner.skip(b" ");
    let offset = if scanner.0.is_empty() { None } else { Some(scanner.offset()?) };
    scanner.skip(b" ");
    // A zone's name after the offset adds nothing.
    matches!(scanner.0, [] | [b'[', .., b']'] | [b'(', .., b')']).then_some(Written {
        year,
        day,
        since_midnight_ms,
        offset,
    })
}

/// Reads `Z`, `UTC`, `+01`, `-0530`, `GMT+01:00` and the like.
pub(crate) fn parse_offset(text: &str) -> Option<Offset> {
    let mut scanner = Scanner(text.as_bytes());
    scanner.offset().filter(|_| scanner.0.is_empty())
}

/// The text that is left.
struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    fn date(&mut self) -> Option<(i32, Day)> {
        if let Some(month) = self.month_name() {
            let day = self.number(1, 2)?;
            self.skip(b"-/, ");
            return Some((self.year()?, Day::Known { month, day }));
        }
        if self.digits_ahead() == 8 {
            let (year, month, day) = (self.take(4), self.take(2), self.take(2));
            return Some((year, Day::Known { month, day }));
        }
        if let Some(year) = self.number(4, 4) {
            self.one_of(b"-/. ")?;
            let month = match self.month_name() {
                Some(month) => month,
                None => self.number(1, 2).filter(|_| self.one_of(b"-/.").is_some())?,
            };
            return Some((year, Day::Known { month, day: self.number(1, 2)? }));
        }

        let first = self.number(1, 2)?;
        let separator = self.one_of(b"-/. ")?;
        self.skip(b" ");
        if let Some(month) = self.month_name() {
            return Some((self.year()?, Day::Known { month, day: first }));
        }
        let second = self.number(1, 2)?;
        self.one_of(&[separator])?;
        self.skip(b" ");
        // `24-03-09` may just as well start with the year.
        let year = if separator == b'-' { self.number(4, 4)? } else { self.year()? };
        Some((year, Day::Pair { first, second, is_dotted: separator == b'.' }))
    }

    fn year(&mut self) -> Option<i32> {
        let with_century = |year| if year < 69 { 2000 + year } else { 1900 + year };
        self.number(4, 4).or_else(|| self.number(2, 2).map(with_century))
    }

    fn month_name(&mut self) -> Option<i32> {
        let index = self.name(&MONTHS)?;
        self.skip(b"-/., ");
        Some(index as i32 + 1)
    }

    /// In milliseconds.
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
        // A leap second repeats the one before it, and 24:00 ends the day.
        let total_ms = ((hour * 60 + minute) * 60 + second.min(59)) * 1000 + millisecond;
        (minute < 60 && second <= 60 && total_ms <= 86_400_000).then_some(total_ms.into())
    }

    fn milliseconds(&mut self) -> Option<i32> {
        let count = Some(self.digits_ahead()).filter(|&count| count > 0)?;
        let kept = count.min(3);
        let value = self.take(kept) * 10_i32.pow(3 - kept as u32);
        self.0 = &self.0[count - kept..];
        Some(value)
    }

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

    /// Takes one of `names`, whole or cut to three letters or more, and returns its position.
    fn name(&mut self, names: &[&str]) -> Option<usize> {
        let length = self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let (word, rest) = self.0.split_at(Some(length).filter(|&length| length >= 3)?);
        let index = names.iter().position(|name| {
            name.as_bytes().get(..length).is_some_and(|start| start.eq_ignore_ascii_case(word))
        })?;
        self.0 = rest;
        Some(index)
    }

    fn word(&mut self, word: &str) -> bool {
        let split = self.0.split_at_checked(word.len());
        let found = split.filter(|(start, _)| start.eq_ignore_ascii_case(word.as_bytes()));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    fn number(&mut self, min_digits: usize, max_digits: usize) -> Option<i32> {
        let count = self.digits_ahead();
        (min_digits..=max_digits).contains(&count).then(|| self.take(count))
    }

    fn digits_ahead(&self) -> usize {
        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    fn take(&mut self, digit_count: usize) -> i32 {
        let (digits, rest) = self.0.split_at(digit_count);
        self.0 = rest;
        digits.iter().fold(0, |value, digit| value * 10 + i32::from(digit - b'0'))
    }

    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| bytes.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    fn skip(&mut self, bytes: &[u8]) {
        while self.one_of(bytes).is_some() {}
    }
}
