//! Reads a time column's *notation* (its unit, zone and date order) from a name such as `Time
//! (sec)` or `Date Time, GMT-07:00`.

use jiff::tz::TimeZone;
use portent_event::Timestamp;

use super::date::{looks_like_time, parse_offset};
use super::parser::read_standalone;
use super::zone::is_abbreviation;
use crate::cell::{Cell, Syntax};
use crate::options::{DateOrder, ReadOptions, TimeUnit};

/// Each time unit, with its spellings in column names.
const UNITS: [(TimeUnit, &[&str]); 7] = [
    (TimeUnit::Seconds, &["s", "sec", "secs", "second", "seconds"]),
    (TimeUnit::Milliseconds, &["ms", "msec", "millis", "millisecond", "milliseconds"]),
    (TimeUnit::Microseconds, &["us", "µs", "μs", "usec", "micros", "microseconds"]),
    (TimeUnit::Nanoseconds, &["ns", "nsec", "nanos", "nanoseconds"]),
    (TimeUnit::Minutes, &["min", "mins", "minutes"]),
    (TimeUnit::Days, &["d", "days"]),
    (TimeUnit::Hours, &["h", "hr", "hrs", "hours"]),
];

/// Words that name a North American time zone, but not whether summer time applies.
const REGIONS: [&str; 5] = ["atlantic", "eastern", "central", "mountain", "pacific"];

/// Words in a column name that carry no information about the notation.
const FILLERS: [&str; 10] =
    ["in", "since", "start", "1970", "epoch", "unix", "local", "iso", "8601", "iso8601"];

/// How a column writes its times, as far as its name, its row of units or its type shows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notation {
    pub(crate) count_unit: CountUnit,
    /// Whether the times are counted from the start of the recording.
    pub(super) is_elapsed: bool,
    /// The instant that times are counted from, if the name has one, as in `hours since
    /// 2024-03-09`.
    pub(super) origin_ms: Option<i64>,
    pub(super) zone: Option<NamedZone>,
    pub(super) date_order: Option<DateOrder>,
}

/// The unit of times that are numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CountUnit {
    /// No unit is stated. Numbers are read as milliseconds, unless their size suggests another
    /// unit.
    #[default]
    Unstated,
    /// The default in line protocol. Numbers are read as nanoseconds, unless their size suggests
    /// another unit.
    UsuallyNanoseconds,
    /// The unit in the column's name. The user's option overrides it.
    Named(TimeUnit),
    /// The column has a Parquet timestamp type, and was converted to milliseconds. No option
    /// overrides this.
    Typed,
}

/// The time zone that a column's name states.
#[derive(Clone, Debug)]
pub(super) enum NamedZone {
    Known(TimeZone),
    /// A name that does not fix the offset, such as `Eastern`, or `CET`, which people also write
    /// when they mean its summer time.
    Ambiguous(String),
}

/// A column's name, split into its base and its notation.
pub(crate) struct TimeName {
    /// The name's letters and digits in lower case, without the notation, such as `datetime`.
    pub(crate) base: String,
    pub(crate) notation: Notation,
    /// Whether everything in the name's brackets was recognised as notation.
    pub(crate) is_understood: bool,
}

impl TimeName {
    pub(crate) fn parse(name: &str) -> Self {
        let (head, tail) = name.split_at(name.find(['(', '[', ',']).unwrap_or(name.len()));
        let mut notation = Notation::default();
        let is_understood = notation.learn(tail);
        let mut words = words(head);
        // Remove the words that give a unit or zone. Outside brackets, `min`, `h` and `d` are not
        // taken for units, since `min` may mean minimum.
        let mut is_notation = |word: &str| {
            let lower = word.to_lowercase();
            ["in", "local"].contains(&&*lower)
                || !["min", "h", "d"].contains(&&*lower) && notation.learn_word(word)
        };
        words.retain(|word| !is_notation(word));
        let letters = words.iter().flat_map(|word| word.chars()).filter(|c| c.is_alphanumeric());
        let base: String = letters.flat_map(char::to_lowercase).collect();
        notation.is_elapsed = base.contains("elapsed");
        Self { base, notation, is_understood }
    }
}

/// Splits at spaces, underscores, slashes and camel-case boundaries.
fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for mut rest in text.split([' ', '_', '/']).filter(|word| !word.is_empty()) {
        let is_camel_boundary =
            |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
        while let Some(at) = rest.as_bytes().windows(2).position(is_camel_boundary) {
            words.push(&rest[..=at]);
            rest = &rest[at + 1..];
        }
        words.push(rest);
    }
    words
}

impl Notation {
    /// Whether the column states neither a unit nor that its times are elapsed times.
    #[inline]
    pub(super) fn has_default_unit(&self) -> bool {
        self.count_unit == CountUnit::Unstated && !self.is_elapsed
    }

    /// Whether the column states nothing about its unit, zone or date order.
    pub(crate) fn is_default(&self) -> bool {
        self.has_default_unit() && self.zone.is_none() && self.date_order.is_none()
    }

    /// Whether the column states the instant that its times are counted from.
    pub(super) fn has_origin(&self) -> bool {
        self.origin_ms.is_some()
    }

    pub(crate) fn has_zone(&self) -> bool {
        self.zone.is_some()
    }

    /// Whether the column states a zone whose offset is unambiguous.
    pub(crate) fn has_certain_zone(&self) -> bool {
        matches!(self.zone, Some(NamedZone::Known(_)))
    }

    /// Clears the unit, zone and date order in `options` wherever this notation states its own.
    pub(crate) fn clear_overridden(&self, options: &mut ReadOptions) {
        options.time_unit.take_if(|_| self.count_unit != CountUnit::Unstated);
        options.time_zone.take_if(|_| self.has_certain_zone());
        options.date_order.take_if(|_| self.date_order.is_some());
    }

    /// Takes the zone and the date order from `other`, where this notation has none.
    pub(crate) fn complete_from(&mut self, other: Self) {
        self.zone = self.zone.take().or(other.zone);
        self.date_order = self.date_order.or(other.date_order);
    }

    /// Updates the notation from text such as `(ms since 1970)` or `GMT -07:00`. Returns true if
    /// all of the text was recognised.
    pub(crate) fn learn(&mut self, remarks: &str) -> bool {
        let remarks = remarks.replace(['−', '–'], "-");
        let mut is_understood = true;
        for remark in remarks.split(['(', ')', '[', ']', ',', ';']).map(str::trim) {
            let joined = remark.replace(' ', "");
            if remark.is_empty() || self.learn_word(&joined) || self.learn_origin(remark) {
                continue;
            }
            for word in remark.split_whitespace() {
                is_understood &= FILLERS.contains(&&*word.to_lowercase())
                    || self.learn_word(word)
                    || self.learn_pattern(word);
            }
        }
        is_understood
    }

    /// Adds the unit or zone that `word` names. Returns false if it names neither.
    fn learn_word(&mut self, word: &str) -> bool {
        let lower = word.to_lowercase();
        if let Some((unit, _)) = UNITS.iter().find(|(_, names)| names.contains(&&*lower)) {
            if self.count_unit != CountUnit::Typed {
                self.count_unit = CountUnit::Named(*unit);
            }
        } else if let Some(offset) = parse_offset(word) {
            self.zone = Some(NamedZone::Known(offset.to_time_zone()));
        } else if let Some(zone) = word.contains('/').then(|| TimeZone::get(word).ok()).flatten() {
            self.zone = Some(NamedZone::Known(zone));
        } else if is_abbreviation(word) || REGIONS.contains(&&*lower) {
            self.zone.get_or_insert(NamedZone::Ambiguous(word.to_owned()));
        } else {
            return false;
        }
        true
    }

    /// Adds the unit and the origin of a remark such as `hours since 2024-03-09`, and returns
    /// whether it is one. The origin is in UTC unless it has an offset.
    fn learn_origin(&mut self, remark: &str) -> bool {
        let parts = remark.split_once(" since ").filter(|(_, it)| looks_like_time(it));
        let Some((unit, origin)) = parts else { return false };
        let origin = Cell::new(origin, Syntax::String);
        let origin = read_standalone(&origin, &Self::default(), &ReadOptions::default()).ok();
        self.origin_ms = origin.filter(|_| self.learn_word(unit)).map(Timestamp::millis);
        self.has_origin()
    }

    /// Returns whether `word` is a format such as `dd/mm/yyyy` or `hh:mm:ss`. If it is a date's
    /// format, records its date order.
    fn learn_pattern(&mut self, word: &str) -> bool {
        let pattern = word.to_lowercase();
        if !pattern.chars().all(|c| "ymdhsft/-.:".contains(c)) {
            return false;
        }
        let order = match pattern.chars().next() {
            Some('y') => DateOrder::YearFirst,
            Some('d') => DateOrder::DayFirst,
            Some('m') => DateOrder::MonthFirst,
            _ => return pattern.starts_with("hh"),
        };
        let is_date = pattern.contains('d') && pattern.contains('y');
        self.date_order = self.date_order.or(is_date.then_some(order));
        is_date
    }
}
