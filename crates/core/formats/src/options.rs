//! The options for reading an input.

use std::str::FromStr;

use portent_event::Timestamp;

use crate::error::InvalidOption;

/// How to read an input. An option that is left out is detected from the content; if that is
/// impossible, reading fails with a [`Hint`](crate::Hint).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The column that holds the time.
    pub time_field: Option<String>,
    /// The unit of times that are numbers.
    pub time_unit: Option<TimeUnit>,
    /// The zone of times that have no offset. The default is UTC.
    pub time_zone: Option<TimeZone>,
    /// The column that holds the event type. The default is `type`.
    pub type_field: Option<String>,
    /// The column that names the entity.
    pub key_field: Option<String>,
    /// How to read a date such as `03/04/2024`.
    pub date_order: Option<DateOrder>,
    /// How to read a number such as `1,234` or `1.234`.
    pub decimal_mark: Option<DecimalMark>,
    /// How to read a local time that occurs twice, if the order of the rows does not show which is
    /// meant.
    pub repeated_hour: Option<RepeatedHour>,
    /// The current time, used to interpret two-digit years and to detect dates in the future. A
    /// message uses its arrival time instead.
    pub now: Option<Timestamp>,
    /// Whether to read everything into memory and deliver it in time order.
    pub sort: bool,
    /// The limit on what sorting holds in memory, counted as rows plus field values.
    pub sort_limit: Option<usize>,
    /// Whether to pass records on unchecked, whatever their times. `sort` takes precedence.
    pub ignores_order: bool,
    /// Whether a separate thread reads, decompresses and validates the input.
    pub reads_ahead: bool,
}

impl ReadOptions {
    /// The default options with the given key field.
    pub fn keyed_by(field: &str) -> Self {
        Self { key_field: Some(field.to_owned()), ..Self::default() }
    }
}

/// The unit of a numeric time, which is counted from the start of 1970 or from the start of a
/// recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeUnit {
    /// Days, written `d`.
    Days,
    /// Hours, written `h`.
    Hours,
    /// Minutes, written `min`.
    Minutes,
    /// Seconds, written `s`.
    Seconds,
    /// Milliseconds, written `ms`.
    Milliseconds,
    /// Microseconds, written `us`.
    Microseconds,
    /// Nanoseconds, written `ns`.
    Nanoseconds,
}

/// Which part of a date such as `03/04/2024` or `24/06/14` comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DateOrder {
    /// Day, month, year. The option's value is `dmy`.
    DayFirst,
    /// Month, day, year. The option's value is `mdy`.
    MonthFirst,
    /// Year, month, day. The option's value is `ymd`.
    YearFirst,
}

/// The character before a number's fraction. Whichever of point and comma is not the decimal mark
/// separates thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DecimalMark {
    /// As in `1,234.5`. The option's value is `point`.
    Point,
    /// As in `1.234,5`. The option's value is `comma`.
    Comma,
}

/// One of the two passes through the hour that repeats when clocks go back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RepeatedHour {
    /// The pass before the clocks go back. Parsed from `first`.
    First,
    /// The pass after the clocks go back. Parsed from `second`.
    Second,
}

macro_rules! parse_keywords {
    ($option:ty, $expected:literal, $($keyword:literal => $variant:ident),+) => {
        impl FromStr for $option {
            type Err = InvalidOption;

            fn from_str(text: &str) -> Result<Self, InvalidOption> {
                match text {
                    $($keyword => Ok(Self::$variant),)+
                    _ => Err(InvalidOption { expected: $expected }),
                }
            }
        }
    };
}

parse_keywords!(TimeUnit, "d, h, min, s, ms, us or ns", "d" => Days, "h" => Hours, "min" => Minutes,
    "s" => Seconds, "ms" => Milliseconds, "us" => Microseconds, "ns" => Nanoseconds);
parse_keywords!(DateOrder, "dmy, mdy or ymd",
    "dmy" => DayFirst, "mdy" => MonthFirst, "ymd" => YearFirst);
parse_keywords!(DecimalMark, "comma or point", "comma" => Comma, "point" => Point);
parse_keywords!(RepeatedHour, "first or second", "first" => First, "second" => Second);

/// A time zone, parsed from an IANA name such as `Europe/Stockholm` or an offset such as `+01:00`.
#[derive(Clone, Debug)]
pub struct TimeZone(pub(crate) jiff::tz::TimeZone);
