//! Finds the columns that give the start and end of each row's time interval (span), in a table of
//! labels.

use portent_event::Period;

use crate::cell::{Cell, Syntax};
use crate::error::Quoted;
use crate::options::ReadOptions;
use crate::time::date::{is_local, looks_like_time};
use crate::time::notation::TimeName;
use crate::time::parser::read_duration;
use crate::time::unused_column::gives_zone;

/// The columns that a table needs, as error messages list them.
pub(super) const WANTED_COLUMNS: &str = "`start` and `end`, or `time`, or `date`";

/// The names of a start column, in order of preference. They match regardless of letter case and
/// punctuation.
const START_NAMES: [&str; 6] = ["start", "begin", "from", "started", "since", "first"];
/// The names of an end column, in order of preference.
const END_NAMES: [&str; 8] = ["end", "to", "until", "stop", "ended", "finish", "till", "last"];
/// The names of a column that gives a single instant, in order of preference.
const INSTANT_NAMES: [&str; 6] = ["timestamp", "datetime", "time", "ts", "when", "at"];
/// The names of a column that gives a date.
const DAY_NAMES: [&str; 2] = ["date", "day"];
/// Words that may come before or after the name of a start or end column, as in `start_time`.
const NAME_ADDITIONS: [&str; 9] =
    ["", "time", "date", "datetime", "timestamp", "ts", "at", "ms", "utc"];

/// The column names of a table of spans, and the columns that hold each span's times.
pub(super) struct SpanHeader {
    pub(super) names: Vec<String>,
    pub(super) start: Bound,
    pub(super) end: Option<Bound>,
    /// A column of durations, used if there is no end.
    duration: Option<usize>,
    /// A column of hours, which narrows a date to one hour.
    hour: Option<usize>,
}

/// The columns of a span's start or of its end.
#[derive(Clone, Copy)]
pub(super) struct Bound {
    pub(super) column: usize,
    /// The column of the date, used if `column` has only a time of day.
    day: Option<usize>,
}

/// A column name's letters and digits in lower case, without any unit after them.
pub(super) fn normalize(name: &str) -> String {
    let before_unit = name.split(['(', '[', ',']).next().unwrap_or(name);
    before_unit.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl SpanHeader {
    /// Finds the time columns among `names`. `None` if no column gives a start.
    pub(super) fn new(names: Vec<String>, options: &ReadOptions) -> Option<Self> {
        let plain: Vec<String> = names.iter().map(|name| normalize(name)).collect();
        let column = |wanted: &[&str], additions: &[&str]| {
            let pairs = wanted.iter().flat_map(|a| additions.iter().map(move |b| [*a, *b]));
            let mut spellings = pairs.flat_map(|[a, b]| [[a, b].concat(), [b, a].concat()]);
            spellings.find_map(|wanted| plain.iter().position(|name| *name == wanted))
        };
        let day = column(&DAY_NAMES, &[""]);
        let bound = |wanted: &[&str]| {
            let own_day = column(wanted, &DAY_NAMES);
            Some(Bound { column: column(wanted, &NAME_ADDITIONS)?, day: own_day.or(day) })
        };
        let events_time_field = options.time_field.as_deref().map(normalize);
        let instant = events_time_field.and_then(|name| column(&[&name], &[""]));
        let instant = instant.or_else(|| column(&INSTANT_NAMES, &["", "utc", "ms"])).or(day);
        let start = bound(&START_NAMES).or(instant.map(|column| Bound { column, day }))?;
        let end = bound(&END_NAMES).map(|end| Bound { day: end.day.or(start.day), ..end });
        let is_duration = |name: &String| TimeName::parse(name).base == "duration";
        let duration = names.iter().position(is_duration).filter(|_| end.is_none());
        let hour = column(&["hour"], &[""]).filter(|_| end.is_none() && day == Some(start.column));
        Some(Self { names, start, end, duration, hour })
    }

    /// Whether `column` holds any part of a span's times.
    pub(super) fn is_time(&self, column: usize) -> bool {
        let mut bounds = [Some(self.start), self.end].into_iter().flatten();
        [self.duration, self.hour].contains(&Some(column))
            || bounds.any(|bound| bound.column == column || bound.day == Some(column))
    }

    /// Whether rows have an end, a duration or an hour besides their start.
    pub(super) fn gives_length(&self) -> bool {
        self.end.is_some() || self.duration.is_some() || self.hour.is_some()
    }

    /// The text of a row's start time and of its end time. If the row has no end, the start is used
    /// for both.
    pub(super) fn times(&self, cells: &[String]) -> [String; 2] {
        if let Some(hour) = self.hour.map(|at| &cells[at]).filter(|hour| !hour.is_empty()) {
            let minutes = if hour.contains(':') { ["", ""] } else { [":00", ":59:59.999"] };
            return minutes.map(|minutes| format!("{} {hour}{minutes}", cells[self.start.column]));
        }
        let is_given = |end: &Bound| !cells[end.column].is_empty();
        [self.start, self.end.filter(is_given).unwrap_or(self.start)].map(
            |Bound { column, day }| match day {
                Some(day) if day != column && !looks_like_time(&cells[column]) => {
                    format!("{} {}", cells[day], cells[column]).trim().to_owned()
                }
                _ => cells[column].clone(),
            },
        )
    }

    /// A row's duration, if it has one with a known unit.
    pub(super) fn duration(&self, cells: &[String]) -> Option<Period> {
        let at = self.duration?;
        read_duration(&Cell::new(&*cells[at], Syntax::Untyped), &self.names[at])
    }

    /// A warning if the row has a duration or a zone that cannot be used.
    pub(super) fn warning(&self, cells: &[String], options: &ReadOptions) -> Option<String> {
        if let Some(at) = self.duration.filter(|&at| !cells[at].is_empty())
            && self.duration(cells).is_none()
        {
            let name = Quoted(&self.names[at]);
            return Some(format!(
                "a label ends at its start where {name} has no certain unit; write `45 min` or `0:45:00`"
            ));
        }
        let is_local = options.time_zone.is_none() && is_local(&self.times(cells)[0]);
        let mut columns = self.names.iter().zip(cells);
        let name = Quoted(columns.find(|(name, cell)| is_local && gives_zone(name, cell))?.0);
        Some(format!("the labels' times are taken for UTC, though {name} may be their zone"))
    }
}
