//! Dates and times of day that have a separate column for each number.

use jiff::civil::Date;

use super::date::with_century;
use crate::cell::Cell;
use crate::names::find_name;

/// The indexes of the columns that hold a date's year, month and day.
#[derive(Clone, Copy, Debug)]
pub(super) struct DateParts {
    pub(super) year: usize,
    /// Without a month column, `day` is the day of the year.
    month: Option<usize>,
    day: usize,
}

/// The indexes of the columns that hold a time of day.
#[derive(Clone, Copy, Debug)]
pub(super) enum ClockParts {
    /// A column each for the hour, and perhaps the minute and the second.
    Apart { hour: usize, minute: Option<usize>, second: Option<usize> },
    /// One column of digits, such as a data logger's `905` for 09:05.
    Packed(usize),
}

/// The index of the first of `spellings` that is among the column names.
fn find_any(names: &[String], spellings: &[&str]) -> Option<usize> {
    spellings.iter().find_map(|spelling| find_name(names, spelling))
}

impl DateParts {
    pub(super) fn find(names: &[String]) -> Option<Self> {
        let year = find_name(names, "year")?;
        let (month, day) = match ["month", "day"].map(|name| find_name(names, name)) {
            [Some(month), Some(day)] => (Some(month), day),
            _ => (None, find_any(names, &["doy", "day of year", "julian day"])?),
        };
        Some(Self { year, month, day })
    }

    pub(super) fn contains(&self, column: usize) -> bool {
        column == self.year || self.month == Some(column) || column == self.day
    }

    /// Joins the parts into text such as `2024-3-9`, without validating it.
    pub(super) fn text(&self, cells: &[Cell<'_>]) -> String {
        let [year, day] = [self.year, self.day].map(|at| cells[at].text.trim());
        let year = match year.parse() {
            Ok(short @ 0..100) => with_century(short).to_string(),
            _ => year.to_owned(),
        };
        let by_day_of_year = || {
            let first = Date::new(year.parse().ok()?, 1, 1).ok()?;
            Some(first.with().day_of_year(day.parse().ok()?).build().ok()?.to_string())
        };
        match self.month {
            Some(month) => format!("{year}-{}-{day}", cells[month].text.trim()),
            None => by_day_of_year().unwrap_or_else(|| format!("day {day} of {year}")),
        }
    }
}

impl ClockParts {
    pub(super) fn find(names: &[String]) -> Option<Self> {
        if let Some(column) = find_any(names, &["hhmm", "hrmn", "hour minute"]) {
            return Some(Self::Packed(column));
        }
        // Beware of short names: `Min` next to `Max` is a minimum, and `HR` without a minute column
        // is a heart rate.
        let short_minute = || find_name(names, "min").filter(|_| find_name(names, "max").is_none());
        let minute = find_name(names, "minute").or_else(short_minute);
        let hour = find_name(names, "hour").or_else(|| minute.and(find_name(names, "hr")))?;
        Some(Self::Apart { hour, minute, second: minute.and(find_any(names, &["second", "sec"])) })
    }

    pub(super) fn contains(&self, column: usize) -> bool {
        match *self {
            Self::Apart { hour, minute, second } => {
                [Some(hour), minute, second].contains(&Some(column))
            }
            Self::Packed(at) => at == column,
        }
    }

    /// Joins the parts into text such as `9:05:00`, without validating it.
    pub(super) fn text(&self, cells: &[Cell<'_>]) -> String {
        let text = |column: usize| cells[column].text.trim();
        match *self {
            Self::Apart { hour, .. } if text(hour).contains(':') => text(hour).to_owned(),
            Self::Apart { hour, minute, second } => {
                let [minute, second] = [minute, second].map(|at| at.map_or("0", text));
                let width = 2 + second.find(['.', ',']).map_or(0, |at| second.len() - at);
                format!("{}:{minute:0>2}:{second:0>width$}", text(hour))
            }
            Self::Packed(at) => match text(at).parse::<u16>() {
                Ok(digits) => format!("{}:{:02}", digits / 100, digits % 100),
                Err(_) => text(at).to_owned(),
            },
        }
    }
}
