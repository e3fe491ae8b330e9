//! Which columns hold the time: one, or a date and a time of day.

use std::borrow::Cow;

use super::notation::{Count, Notation, TimeName};
use super::parts::{ClockParts, DateParts};
use super::{date, looks_like_time};
use crate::cell::{Cell, Syntax};
use crate::error::{Fault, Problem, Quoted, Remedy, Setting, quoted_list};
use crate::{ErrorKind, names, number};

/// Taken for the time column if there is no `time`.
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
const ELAPSED_NAMES: [&str; 3] = ["elapsed", "elapsedtime", "timeelapsed"];
const DATE_NAMES: [&str; 6] = ["date", "day", "datum", "dato", "fecha", "jour"];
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

/// Where a row has its time.
#[derive(Clone, Debug, Default)]
pub(crate) struct TimeColumns {
    pub(crate) main: usize,
    partner: Partner,
    /// A column of its own for AM or PM.
    meridiem: Option<usize>,
    pub(crate) notation: Notation,
    /// Whether its name is one such as `time_ms`, which may also be that of a duration.
    pub(crate) is_guess: bool,
    /// Another column whose type says that it holds instants.
    pub(crate) typed_instant: Option<usize>,
}

/// What may complete the main column. Each row shows whether it does.
#[derive(Clone, Debug, Default)]
enum Partner {
    #[default]
    None,
    Date(usize),
    DateParts(DateParts),
    /// Unless the user has chosen the date's column, a whole time in this one goes before it.
    Clock {
        column: usize,
        may_overrule: bool,
    },
    ClockParts(ClockParts),
    /// The main column is only the year.
    AllParts(DateParts, Option<ClockParts>),
}

/// Whether a column of this name is the time even in a message, which may have none.
pub(crate) fn is_plain_time_name(name: &str) -> bool {
    ["time"].iter().chain(&PLAIN_NAMES).any(|plain| names::are_alike(plain, name))
}

/// Whether a column of this name is the time if no other is.
pub(crate) fn could_be_time(name: &str) -> bool {
    is_plain_time_name(name)
        || name.len() <= MAX_NAME_BYTES && rank(&TimeName::parse(name)).is_some()
}

/// The refusal to choose among these columns.
pub(crate) fn several_times<'n>(names: impl IntoIterator<Item = &'n String>) -> Problem {
    let cause = format!("each of {} could be the time", quoted_list(names));
    Problem::hinted(cause, Setting::TimeField, &[])
}

const MAX_NAME_BYTES: usize = 80;
const ELAPSED_RANK: u8 = 3;

/// For names that are not plain. The lowest wins.
fn rank(name: &TimeName) -> Option<u8> {
    let (base, has_unit) = (&*name.base, name.notation.count != Count::Unstated);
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
    /// The time is in this column alone.
    pub(crate) fn single(main: usize, notation: Notation) -> Self {
        Self { main, notation, ..Self::default() }
    }

    /// Finds the time by the names alone.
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
            if let Some(date) =
                DateParts::find(names).filter(|_| best.is_none_or(|it| it == ELAPSED_RANK))
            {
                return Ok(Self::around(date.year, names, false));
            }
            found.extend((0..names.len()).filter(|&at| best.is_some() && ranks[at] == best));
        }
        let cause = match found[..] {
            [main] => return Ok(Self { is_guess, ..Self::around(main, names, false) }),
            [] if names.is_empty() => return Err("there is no time".into()),
            [] => format!("cannot tell which of {} is the time", quoted_list(names)),
            _ => return Err(several_times(found.iter().map(|&at| &names[at]))),
        };
        Err(Problem::hinted(cause, Setting::TimeField, &[]))
    }

    /// The time is in `main`, and perhaps in a column whose name goes with that one's.
    pub(crate) fn around(main: usize, names: &[String], is_users_choice: bool) -> Self {
        let TimeName { base, mut notation, .. } = TimeName::parse(&names[main]);
        let bases = Vec::from_iter(names.iter().map(|name| TimeName::parse(name).base));
        let find = |wanted: &str| (0..names.len()).find(|&at| at != main && bases[at] == wanted);
        let find_any = |twin: String, usual: &[&str]| {
            let twin = Some(&*twin).filter(|twin| *twin != base);
            twin.into_iter().chain(usual.iter().copied()).find_map(find)
        };
        let is_date =
            DATE_NAMES.contains(&&*base) || base.contains("date") && !base.contains("time");
        let partner = match DateParts::find(names) {
            Some(date) if date.year == main => Partner::AllParts(date, ClockParts::find(names)),
            _ if is_date => match find_any(base.replace("date", "time"), &CLOCK_NAMES) {
                Some(column) => Partner::Clock { column, may_overrule: !is_users_choice },
                None => ClockParts::find(names).map_or(Partner::None, Partner::ClockParts),
            },
            Some(date) if find("date").is_none() => Partner::DateParts(date),
            _ => find_any(base.replace("time", "date"), &DATE_NAMES)
                .map_or(Partner::None, Partner::Date),
        };
        if let Partner::Date(column) | Partner::Clock { column, .. } = partner {
            notation.complete_from(TimeName::parse(&names[column]).notation);
        }
        let meridiem = ["ampm", "meridiem"].into_iter().find_map(find);
        Self { main, partner, meridiem, notation, ..Self::default() }
    }

    /// Whether the main cell is all there is to know.
    pub(crate) fn is_simple(&self) -> bool {
        !self.has_partner() && self.notation.is_silent() && !self.is_guess
    }

    #[inline]
    pub(crate) fn has_partner(&self) -> bool {
        !matches!(self.partner, Partner::None) || self.meridiem.is_some()
    }

    /// The column whose field gets the instant, if that field is a number.
    #[inline]
    pub(crate) fn instant_column(&self) -> Option<usize> {
        Some(self.main).filter(|_| !matches!(self.partner, Partner::AllParts(..)))
    }

    /// Whether it is a year, a month and a day, which need not be when anything was measured.
    pub(crate) fn is_day_in_parts(&self) -> bool {
        matches!(self.partner, Partner::AllParts(_, None))
    }

    /// Has the main column stand alone, unless it is the date.
    pub(crate) fn drop_date(&mut self) {
        if let Partner::Date(_) | Partner::DateParts(_) = self.partner {
            self.partner = Partner::None;
        }
    }

    pub(crate) fn contains(&self, column: usize) -> bool {
        column == self.main
            || self.meridiem == Some(column)
            || match &self.partner {
                Partner::None => false,
                Partner::Date(at) | Partner::Clock { column: at, .. } => *at == column,
                Partner::DateParts(date) => date.contains(column),
                Partner::ClockParts(clock) => clock.contains(column),
                Partner::AllParts(date, clock) => {
                    date.contains(column) || clock.is_some_and(|it| it.contains(column))
                }
            }
    }

    /// Whether a row has nothing but its time.
    pub(crate) fn is_alone_in(&self, cells: &[Cell<'_>]) -> bool {
        let mut others =
            cells.iter().enumerate().filter(|(at, cell)| *at != self.main && !cell.is_blank());
        // A partner that the time does not need, such as the name of the `day`, is data.
        others.clone().all(|(at, _)| self.contains(at))
            && (others.next().is_none() || matches!(self.cell(cells, true), Ok(Cow::Owned(_))))
    }

    /// A row's time as one cell. `has_unit` says whether the user has given the unit of numbers.
    #[inline]
    pub(crate) fn cell<'c, 'a>(
        &self,
        cells: &'c [Cell<'a>],
        has_unit: bool,
    ) -> Result<Cow<'c, Cell<'a>>, Fault> {
        let main = &cells[self.main];
        if !self.has_partner() && !has_early_colon(&main.text) {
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
        let (main, alone) = (text(self.main), Cow::Borrowed(&cells[self.main]));
        let on_date = |date: &str| {
            if let Some(clock) = time_of_day_in(main) {
                return Ok(Some(joined(date, clock)));
            }
            let is_count = has_unit || self.notation.count != Count::Unstated;
            let clock = if is_count { None } else { digits_as_time_of_day(main, date)? };
            Ok::<_, Fault>(clock.map(|clock| joined(date, &clock)))
        };
        Ok(match self.partner {
            _ if self.notation.is_elapsed => alone,
            Partner::None => {
                let dates = (0..cells.len()).map(text).filter(|text| looks_like_time(text));
                match Vec::from_iter(dates.filter_map(date::alone))[..] {
                    [date] => joined(date, main),
                    _ => alone,
                }
            }
            Partner::DateParts(parts) => {
                let date = parts.text(cells);
                date::alone(&date).map(on_date).transpose()?.flatten().unwrap_or(alone)
            }
            Partner::Date(column) if let Some(date) = six_digit_date(text(column)) => {
                on_date(&date)?.unwrap_or(alone)
            }
            Partner::Date(column) => match date::alone(text(column)) {
                Some(date) => on_date(date)?.unwrap_or(alone),
                None if has_early_colon(main) && looks_like_time(text(column)) => {
                    Cow::Borrowed(&cells[column])
                }
                None if has_early_colon(main) && !text(column).is_empty() => {
                    joined(text(column), main)
                }
                _ => alone,
            },
            Partner::Clock { column, may_overrule } => match date::alone(main) {
                Some(date) if let Some(clock) = time_of_day_in(text(column)) => joined(date, clock),
                Some(_) if may_overrule && looks_like_time(text(column)) => {
                    Cow::Borrowed(&cells[column])
                }
                _ => alone,
            },
            Partner::ClockParts(clock) => {
                date::alone(main).map_or(alone, |date| joined(date, &clock.text(cells)))
            }
            Partner::AllParts(date, clock) => {
                joined(&date.text(cells), &clock.map(|it| it.text(cells)).unwrap_or_default())
            }
        })
    }
}

/// Whether it starts as `9:05` or `14:05` do, even if the rest is wrong.
#[inline]
fn has_early_colon(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'9', b':', ..] | [b'0'..=b'9', b'0'..=b'9', b':', ..])
}

/// The time of day of a cell that has no date of its own.
fn time_of_day_in(text: &str) -> Option<&str> {
    let is_bare = has_early_colon(text) || date::is_time_of_day(text);
    if is_bare { Some(text) } else { date::on_placeholder_day(text) }
}

/// `24/03/09`, of `240309`. The order of its parts is then as open as that of any such date.
fn six_digit_date(text: &str) -> Option<String> {
    (text.len() == 6 && super::is_integer(text))
        .then(|| [&text[..2], &text[2..4], &text[4..]].join("/"))
}

/// `13:00`, of `1300` beside a date. Any other number that is too small for a time is in doubt.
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
    let fault = Fault::about(Remedy::Stop(ErrorKind::Ambiguous), text, predicate);
    Err(fault.hint(Setting::TimeUnit, &["s", "ms"]))
}
