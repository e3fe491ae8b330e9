//! Formats times, periods, counts and names as text for people.

use portent_event::{Period, Timestamp};

/// Formats a time in UTC, or as bare milliseconds if it is too far out to be a valid date.
pub(crate) fn timestamp(time: Timestamp) -> String {
    jiff::Timestamp::from_millisecond(time.millis())
        .map_or_else(|_| time.millis().to_string(), |time| format!("{time:.3}"))
}

/// As [`timestamp`], from epoch milliseconds.
pub(crate) fn timestamp_ms(time_ms: i64) -> String {
    timestamp(Timestamp::from_millis(time_ms))
}

/// Formats a period in the largest unit that gives a number of at least 2, such as `90.0 s`.
pub(crate) fn period(period: Period) -> String {
    const UNITS: [(&str, f64); 4] = [("d", 86_400e3), ("h", 3_600e3), ("min", 60e3), ("s", 1e3)];
    let length_ms = period.millis() as f64;
    let (unit, unit_ms) =
        UNITS.into_iter().find(|(_, unit_ms)| length_ms >= 2.0 * unit_ms).unwrap_or(UNITS[3]);
    format!("{:.1} {unit}", length_ms / unit_ms)
}

/// A count with its noun: "1 rule", "2 rules".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Escapes the control characters in a user's text, so that a terminal does not act on them.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// A protobuf enum value's name for users: `FINDING_KIND_TIMED_OUT` with the prefix `FINDING_KIND_`
/// gives `timed_out`.
pub(crate) fn variant_name(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase()
}
