//! Finds the columns that hold the time, and joins a date and a time of day from separate columns.

use std::borrow::Cow;

use super::date::{self, looks_like_time};
use super::notation::{CountUnit, Notation, TimeName};
use super::parts::{ClockParts, DateParts};
use crate::cell::{Cell, Syntax};
use crate::error::{Fault, Problem, Quoted, Setting, quoted_list};
use crate::names;
use crate::value::number;

/// The usual names of a time column, which are looked for if no column is called `time`.
const PLAIN_NAMES: [&str; 9] = [
    "timestamp",
    "@timestamp",
    "ts",
    "date",
    "datetime",
    "date/time",
    "eventtime",
    "epoch",
    "unixtime",
];
/// Names of a column that counts from the start of a recording.
const ELAPSED_NAMES: [&str; 3] = ["elapsed", "elapsedtime", "timeelapsed"];
const DATE_NAMES: [&str; 6] = ["date", "day", "datum", "dato", "fecha", "jour"];
/// Names of a column that may hold the time of day.
const CLOCK_NAMES: [&str; 11] = [
    "time",
    "timeofday",
    "clock",
    "zeit",
    "uhrzeit",
    "heure",
    "hora",
    "ora",
    "tid",
    "tijd",
    "timestamp",
];

/// The columns that hold a row's time, and how they write it.
#[derive(Clone, Debug, Default)]
pub(crate) struct TimeColumns {
    /// The index of the column that holds the time, or its leading part.
    pub(crate) main: usize,
    /// The other columns that may supply a missing date or time of day.
    companion: Companion,
    /// A separate column for AM or PM.
    meridiem: Option<usize>,
    /// The unit, zone and date order that the columns state.
    pub(crate) notation: Notation,
    /// Whether the column was chosen by a name such as `time_ms`, which may also mean a duration.
    pub(crate) is_guess: bool,
    /// In a Parquet file, a column other than `main` that has a timestamp type. It is never used
    /// for the time, but is reported as a rival if `main` has a number too small to be a date.
    pub(crate) typed_instant: Option<usize>,
}

/// Other columns that may complete the main column's time. Whether they do is decided for each row.
#[derive(Clone, Debug, Default)]
enum Companion {
    /// No particular column completes the main one. A bare time of day still takes its date from
    /// the row, if exactly one cell is a date.
    #[default]
    None,
    /// The index of a column with the date.
    Date(usize),
    /// Separate columns for the year, the month and the day.
    DateParts(DateParts),
    /// A column with the time of day, for a main column that has only a date. If this column holds
    /// a full timestamp and `may_overrule` is set, it is used instead of the main column.
    /// `may_overrule` is false if the user chose the main column.
    Clock { column: usize, may_overrule: bool },
    /// Columns for the hour, and perhaps the minute and the second.
    ClockParts(ClockParts),
    /// Every part has its own column, and the main column is the year.
    AllParts(DateParts, Option<ClockParts>),
}

/// Whether the name is `time` or one of [`PLAIN_NAMES`].
pub(crate) fn is_plain_time_name(name: &str) -> bool {
    ["time"].iter().chain(&PLAIN_NAMES).any(|plain| names::are_alike(plain, name))
}

/// Whether a column of this name could be chosen as the time column, given no better candidate.
pub(crate) fn could_be_time(name: &str) -> bool {
    is_plain_time_name(name)
        || name.len() <= MAX_NAME_BYTES && rank(&TimeName::parse(name)).is_some()
}

/// The error for several columns that are equally likely to be the time.
pub(crate) fn ambiguous_time<'n>(names: impl IntoIterator<Item = &'n String>) -> Problem {
    let cause = format!("each of {} could be the time", quoted_list(names));
    Problem::with_hint(cause, Setting::TimeField)
}

/// A column with a longer name than this is never taken for the time column.
const MAX_NAME_BYTES: usize = 80;
/// The worst [`rank`] of a time column's name, given to names such as `elapsed`.
const ELAPSED_RANK: u8 = 3;

/// Ranks a column as a candidate for the time column, for when no column has a [usual
/// name](is_plain_time_name). Lower is likelier, and `None` rules it out.
fn rank(name: &TimeName) -> Option<u8> {
    let base = &*name.base;
    let has_unit = name.notation.count_unit != CountUnit::Unstated;
    let is_plain = |plain: &&str| plain.replace(['@', '/'], "") == base;
    match base {
        _ if !name.is_understood => None,
        "date" => Some(2),
        _ if base == "time" || PLAIN_NAMES.iter().any(is_plain) => {
            Some(u8::from(name.notation.zone.is_none()))
        }
        _ if ELAPSED_NAMES.contains(&base) || has_unit && ["", "t"].contains(&base) => {
            Some(ELAPSED_RANK)
        }
        _ => None,
    }
}

impl TimeColumns {
    /// Describes a time that is in the column `main` alone. `count` is the unit of its numbers.
    pub(crate) fn single(main: usize, count: CountUnit) -> Self {
        Self {
            main,
            notation: Notation { count_unit: count, ..Notation::default() },
            ..Self::default()
        }
    }

    /// Finds the time's columns by the column names alone.
    pub(crate) fn find(names: &[String]) -> Result<Self, Problem> {
        let named = names::find(names, "time").into_iter().take(1);
        let mut found = Vec::from_iter(named);
        if found.is_empty() {
            found.extend((0..names.len()).filter(|&at| is_plain_time_name(&names[at])));
        }
        let is_guess = found.is_empty();
        if is_guess {
            let ranks = Vec::from_iter(names.iter().map(|name| rank(&TimeName::parse(name))));
            let best = ranks.iter().flatten().min().copied();
            let has_no_better = best.is_none_or(|rank| rank == ELAPSED_RANK);
            if let Some(date) = DateParts::find(names).filter(|_| has_no_better) {
                return Ok(Self::with_main(date.year, names, false));
            }
            found.extend((0..names.len()).filter(|&at| best.is_some() && ranks[at] == best));
        }
        let cause = match found[..] {
            [main] => return Ok(Self { is_guess, ..Self::with_main(main, names, false) }),
            [] if names.is_empty() => return Err("there is no time".into()),
            [] => format!("cannot tell which of {} is the time", quoted_list(names)),
            _ => return Err(ambiguous_time(found.iter().map(|&at| &names[at]))),
        };
        Err(Problem::with_hint(cause, Setting::TimeField))
    }

    /// Describes a time that is in the column `main`, completed by any separate date or time-of-day
    /// columns that `names` suggest.
    pub(crate) fn with_main(main: usize, names: &[String], is_users_choice: bool) -> Self {
        let TimeName { base, mut notation, .. } = TimeName::parse(&names[main]);
        let bases = Vec::from_iter(names.iter().map(|name| TimeName::parse(name).base));
        let find = |wanted: &str| (0..names.len()).find(|&at| at != main && bases[at] == wanted);
        let find_any = |twin: String, usual: &[&str]| {
            let twin = Some(&*twin).filter(|twin| *twin != base);
            twin.into_iter().chain(usual.iter().copied()).find_map(find)
        };
        let is_date =
            DATE_NAMES.contains(&&*base) || base.contains("date") && !base.contains("time");
        let companion = match DateParts::find(names) {
            Some(date) if date.year == main => Companion::AllParts(date, ClockParts::find(names)),
            _ if is_date => match find_any(base.replace("date", "time"), &CLOCK_NAMES) {
                Some(column) => Companion::Clock { column, may_overrule: !is_users_choice },
                None => ClockParts::find(names).map_or(Companion::None, Companion::ClockParts),
            },
            Some(date) if find("date").is_none() => Companion::DateParts(date),
            _ => find_any(base.replace("time", "date"), &DATE_NAMES)
                .map_or(Companion::None, Companion::Date),
        };
        if let Companion::Date(column) | Companion::Clock { column, .. } = companion {
            notation.complete_from(TimeName::parse(&names[column]).notation);
        }
        let meridiem = ["ampm", "meridiem"].into_iter().find_map(find);
        Self { main, companion, meridiem, notation, ..Self::default() }
    }

    /// Whether the main cell alone gives the time: no other column completes it, its name states no
    /// unit, zone or date order, and it was not a guess.
    pub(crate) fn is_simple(&self) -> bool {
        !self.has_companion() && self.notation.is_default() && !self.is_guess
    }

    /// Whether another column may complete the main column's time.
    #[inline]
    pub(crate) fn has_companion(&self) -> bool {
        !matches!(self.companion, Companion::None) || self.meridiem.is_some()
    }

    /// The index of the column that stands for the whole time: a numeric schema field for that
    /// column gets the parsed time, in milliseconds. `None` if the main column is only the year.
    #[inline]
    pub(crate) fn instant_column(&self) -> Option<usize> {
        Some(self.main).filter(|_| !matches!(self.companion, Companion::AllParts(..)))
    }

    /// Whether the time is just a year, a month and a day in separate columns. In a device's
    /// message, such columns are treated as ordinary fields instead.
    pub(crate) fn is_day_in_parts(&self) -> bool {
        matches!(self.companion, Companion::AllParts(_, None))
    }

    /// Stops taking the date from other columns.
    pub(crate) fn drop_date(&mut self) {
        if let Companion::Date(_) | Companion::DateParts(_) = self.companion {
            self.companion = Companion::None;
        }
    }

    /// Whether this column is one of those that may make up the time.
    pub(crate) fn contains(&self, column: usize) -> bool {
        column == self.main
            || self.meridiem == Some(column)
            || match &self.companion {
                Companion::None => false,
                Companion::Date(at) | Companion::Clock { column: at, .. } => *at == column,
                Companion::DateParts(date) => date.contains(column),
                Companion::ClockParts(clock) => clock.contains(column),
                Companion::AllParts(date, clock) => {
                    date.contains(column) || clock.is_some_and(|it| it.contains(column))
                }
            }
    }

    /// Whether the row has nothing but its time, and so is a tick.
    pub(crate) fn is_only_content_of(&self, cells: &[Cell<'_>]) -> bool {
        let mut others =
            cells.iter().enumerate().filter(|(at, cell)| *at != self.main && !cell.is_blank());
        // Each other non-blank cell must have been joined with the main cell to make the time. One
        // that was not, such as a weekday in a column `day`, is data.
        others.clone().all(|(at, _)| self.contains(at))
            && (others.next().is_none() || matches!(self.cell(cells, true), Ok(Cow::Owned(_))))
    }

    /// A row's time as one cell, which is `Cow::Owned` if several cells were joined to make it.
    /// `has_unit` says whether the user has given the unit of numbers, so that `1300` is not 13:00.
    #[inline]
    pub(crate) fn cell<'c, 'a>(
        &self,
        cells: &'c [Cell<'a>],
        has_unit: bool,
    ) -> Result<Cow<'c, Cell<'a>>, Fault> {
        let main = &cells[self.main];
        if !self.has_companion() && !starts_like_time_of_day(&main.text) {
            return Ok(Cow::Borrowed(main));
        }
        let time = self.join(cells, has_unit)?;
        let is_meridiem = |text: &&str| ["am", "pm"].iter().any(|it| it.eq_ignore_ascii_case(text));
        Ok(match self.meridiem.map(|at| cells[at].text.trim()).filter(is_meridiem) {
            Some(half) if time.text.contains(':') && !time.text.ends_with(['m', 'M']) => {
                Cow::Owned(Cell::new(format!("{} {half}", time.text), Syntax::String))
            }
            _ => time,
        })
    }

    /// Joins the main cell with the cells that complete its date or time of day. Returns one cell
    /// unchanged if there is nothing to join.
    #[inline(never)]
    fn join<'c, 'a>(
        &self,
        cells: &'c [Cell<'a>],
        has_unit: bool,
    ) -> Result<Cow<'c, Cell<'a>>, Fault> {
        let text = |column: usize| cells[column].text.trim();
        let joined = |date: &str, clock: &str| {
            Cow::Owned(Cell::new(format!("{date} {clock}"), Syntax::String))
        };
        let main = text(self.main);
        let alone = Cow::Borrowed(&cells[self.main]);
        let on_date = |date: &str| {
            if let Some(clock) = time_of_day_in(main) {
                return Ok(Some(joined(date, clock)));
            }
            let is_count = has_unit || self.notation.count_unit != CountUnit::Unstated;
            let clock = if is_count { None } else { digits_as_time_of_day(main, date)? };
            Ok::<_, Fault>(clock.map(|clock| joined(date, &clock)))
        };
        Ok(match self.companion {
            _ if self.notation.is_elapsed => alone,
            Companion::None => {
                let dates = (0..cells.len()).map(text).filter(|text| looks_like_time(text));
                match Vec::from_iter(dates.filter_map(date::date_only))[..] {
                    [date] => joined(date, main),
                    _ => alone,
                }
            }
            Companion::DateParts(parts) => {
                let date = parts.text(cells);
                date::date_only(&date).map(on_date).transpose()?.flatten().unwrap_or(alone)
            }
            Companion::Date(column) if let Some(date) = six_digit_date(text(column)) => {
                on_date(&date)?.unwrap_or(alone)
            }
            Companion::Date(column) => match date::date_only(text(column)) {
                Some(date) => on_date(date)?.unwrap_or(alone),
                None if starts_like_time_of_day(main) && looks_like_time(text(column)) => {
                    Cow::Borrowed(&cells[column])
                }
                None if starts_like_time_of_day(main) && !text(column).is_empty() => {
                    joined(text(column), main)
                }
                _ => alone,
            },
            Companion::Clock { column, may_overrule } => match date::date_only(main) {
                Some(date) if let Some(clock) = time_of_day_in(text(column)) => joined(date, clock),
                Some(_) if may_overrule && looks_like_time(text(column)) => {
                    Cow::Borrowed(&cells[column])
                }
                _ => alone,
            },
            Companion::ClockParts(clock) => {
                date::date_only(main).map_or(alone, |date| joined(date, &clock.text(cells)))
            }
            Companion::AllParts(date, clock) => {
                joined(&date.text(cells), &clock.map(|it| it.text(cells)).unwrap_or_default())
            }
        })
    }
}

/// Whether the text starts like `9:05` or `14:05`, even if the rest is invalid.
#[inline]
fn starts_like_time_of_day(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'9', b':', ..] | [b'0'..=b'9', b'0'..=b'9', b':', ..])
}

/// The time of day in text that has no date, or only a placeholder date. `None` for other text.
fn time_of_day_in(text: &str) -> Option<&str> {
    let is_bare = starts_like_time_of_day(text) || date::is_time_of_day(text);
    if is_bare { Some(text) } else { date::on_placeholder_day(text) }
}

/// Rewrites `240309` as `24/03/09`, without deciding which part is the year. `None` unless the text
/// is six digits.
fn six_digit_date(text: &str) -> Option<String> {
    let is_six_digits = text.len() == 6 && number::is_digits(text);
    is_six_digits.then(|| [&text[..2], &text[2..4], &text[4..]].join("/"))
}

/// Rewrites `1300` next to a date as `13:00`. `None` if the text is a timestamp or no number. Fails
/// on any other number, as it is ambiguous.
fn digits_as_time_of_day(text: &str, date: &str) -> Result<Option<String>, Fault> {
    if looks_like_time(text) || text.parse::<f64>().is_err() {
        return Ok(None);
    }
    let clock = match (text.len(), number::plain_integer(text)) {
        (4, Some(0..)) => format!("{}:{}", &text[..2], &text[2..]),
        (6, Some(0..)) => format!("{}:{}:{}", &text[..2], &text[2..4], &text[4..]),
        _ => String::new(),
    };
    if date::is_time_of_day(&clock) {
        return Ok(Some(clock));
    }
    let predicate = format_args!(
        "beside the date {} may be a count, or a time of day that should be written as 14:05",
        Quoted(date)
    );
    Err(Fault::ambiguous(text, predicate).hint(Setting::TimeUnit, &["s", "ms"]))
}
