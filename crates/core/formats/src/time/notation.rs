//! What a column's name says of its times, as `Time (sec)` and `Date Time, GMT-07:00` do.

use jiff::tz::TimeZone;
use portent_event::Timestamp;

use super::date::parse_offset;
use super::zone::is_abbreviation;
use crate::cell::{Cell, Syntax};
use crate::{DateOrder, ReadOptions, TimeUnit};

const UNITS: [(TimeUnit, &[&str]); 7] = [
    (TimeUnit::Seconds, &["s", "sec", "secs", "second", "seconds"]),
    (TimeUnit::Milliseconds, &["ms", "msec", "millis", "millisecond", "milliseconds"]),
    (TimeUnit::Microseconds, &["us", "µs", "μs", "usec", "micros", "microseconds"]),
    (TimeUnit::Nanoseconds, &["ns", "nsec", "nanos", "nanoseconds"]),
    (TimeUnit::Minutes, &["min", "mins", "minutes"]),
    (TimeUnit::Days, &["d", "days"]),
    (TimeUnit::Hours, &["h", "hr", "hrs", "hours"]),
];

const REGIONS: [&str; 5] = ["atlantic", "eastern", "central", "mountain", "pacific"];

/// Words that say nothing which the cells do not.
const FILLERS: [&str; 10] =
    ["in", "since", "start", "1970", "epoch", "unix", "local", "iso", "8601", "iso8601"];

/// How one column writes its times, where its cells do not say.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notation {
    pub(crate) count: Count,
    /// Whether they are counted from the start of the recording.
    pub(super) is_elapsed: bool,
    /// What they are counted from, if the name says `hours since 2024-03-09`.
    pub(super) origin_ms: Option<i64>,
    pub(super) zone: Option<NamedZone>,
    pub(super) date_order: Option<DateOrder>,
}

/// The unit of times that are numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Count {
    /// Milliseconds, unless they look like something else.
    #[default]
    Unstated,
    /// Likewise nanoseconds, as in line protocol.
    UsuallyNanoseconds,
    /// The name says so, though the user may know better.
    Named(TimeUnit),
    /// Milliseconds, by the column's type.
    Typed,
}

#[derive(Clone, Debug)]
pub(super) enum NamedZone {
    Known(TimeZone),
    /// Such as `CET`, which people also write for its summer time.
    Vague(String),
}

/// A column's name, taken apart.
pub(crate) struct TimeName {
    /// Its letters and digits in lower case, less the notation: `datetime`.
    pub(crate) base: String,
    pub(crate) notation: Notation,
    /// Whether all that it has in brackets is notation.
    pub(crate) is_understood: bool,
}

impl TimeName {
    pub(crate) fn parse(name: &str) -> Self {
        let (head, tail) = name.split_at(name.find(['(', '[', ',']).unwrap_or(name.len()));
        let mut notation = Notation::default();
        let is_understood = notation.learn(tail);
        let mut words = words(head);
        // Outside brackets, `min` is as often the least, and `start` or `epoch` the name itself.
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

/// Cuts at spaces, underscores and slashes, and where a capital follows a small letter.
fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for mut rest in text.split([' ', '_', '/']).filter(|word| !word.is_empty()) {
        let is_hump = |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
        while let Some(at) = rest.as_bytes().windows(2).position(is_hump) {
            words.push(&rest[..=at]);
            rest = &rest[at + 1..];
        }
        words.push(rest);
    }
    words
}

impl Notation {
    pub(crate) fn with_count(count: Count) -> Self {
        Self { count, ..Self::default() }
    }

    #[inline]
    pub(super) fn has_no_say_in_counts(&self) -> bool {
        self.count == Count::Unstated && !self.is_elapsed
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.has_no_say_in_counts() && self.zone.is_none() && self.date_order.is_none()
    }

    pub(super) fn has_origin(&self) -> bool {
        self.origin_ms.is_some()
    }

    pub(crate) fn has_zone(&self) -> bool {
        self.zone.is_some()
    }

    pub(crate) fn has_certain_zone(&self) -> bool {
        matches!(self.zone, Some(NamedZone::Known(_)))
    }

    /// Takes out of the options what it says itself.
    pub(crate) fn overrule(&self, options: &mut ReadOptions) {
        options.time_unit.take_if(|_| self.count != Count::Unstated);
        options.time_zone.take_if(|_| self.has_certain_zone());
        options.date_order.take_if(|_| self.date_order.is_some());
    }

    /// Takes what it leaves open from another.
    pub(crate) fn complete_from(&mut self, other: Self) {
        self.zone = self.zone.take().or(other.zone);
        self.date_order = self.date_order.or(other.date_order);
    }

    /// Takes in remarks such as `(ms since 1970)` or `GMT -07:00`. Returns whether it knew them all.
    pub(crate) fn learn(&mut self, remarks: &str) -> bool {
        let (remarks, mut is_understood) = (remarks.replace(['−', '–'], "-"), true);
        for remark in remarks.split(['(', ')', '[', ']', ',', ';']).map(str::trim) {
            if remark.is_empty()
                || self.learn_word(&remark.replace(' ', ""))
                || self.learn_origin(remark)
            {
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

    fn learn_word(&mut self, word: &str) -> bool {
        let lower = word.to_lowercase();
        if let Some((unit, _)) = UNITS.iter().find(|(_, names)| names.contains(&&*lower)) {
            if self.count != Count::Typed {
                self.count = Count::Named(*unit);
            }
        } else if let Some(offset) = parse_offset(word) {
            self.zone = Some(NamedZone::Known(offset.to_time_zone()));
        } else if let Some(zone) = word.contains('/').then(|| TimeZone::get(word).ok()).flatten() {
            self.zone = Some(NamedZone::Known(zone));
        } else if is_abbreviation(word) || REGIONS.contains(&&*lower) {
            self.zone.get_or_insert(NamedZone::Vague(word.to_owned()));
        } else {
            return false;
        }
        true
    }

    /// The origin is in UTC unless it has an offset, as the CF conventions have it.
    fn learn_origin(&mut self, remark: &str) -> bool {
        let parts = remark.split_once(" since ").filter(|(_, it)| super::looks_like_time(it));
        let Some((unit, origin)) = parts else { return false };
        let origin = Cell::new(origin, Syntax::String);
        let origin = super::read_alone(&origin, &Self::default(), &ReadOptions::default()).ok();
        self.origin_ms = origin.filter(|_| self.learn_word(unit)).map(Timestamp::millis);
        self.has_origin()
    }

    /// `dd/mm/yyyy`, `hh:mm:ss` and the like.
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
