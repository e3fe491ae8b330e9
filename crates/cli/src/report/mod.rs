//! How results and summaries are printed.

mod columns;
mod evidence;
mod jsonl;
mod line;
mod scorecard;
mod summary;
mod table;

use portent_event::{Period, Timestamp};

pub(crate) use self::columns::Columns;
pub(crate) use self::evidence::{evidence_json, variant_name, write_evidence};
pub(crate) use self::jsonl::write_json;
pub(crate) use self::line::{Body, Fields, Line};
pub(crate) use self::scorecard::{scorecard_json, write_scorecard};
pub(crate) use self::summary::Summary;
pub(crate) use self::table::Table;

/// `--format`
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    /// For people
    Table,
    /// One JSON object a line
    Jsonl,
}

/// In UTC, or as bare milliseconds if it is outside the calendar.
pub(crate) fn timestamp(time: Timestamp) -> String {
    jiff::Timestamp::from_millisecond(time.millis())
        .map_or_else(|_| time.millis().to_string(), |time| format!("{time:.3}"))
}

/// In the largest unit of which it has at least two.
pub(crate) fn period(period: Period) -> String {
    const UNITS: [(&str, f64); 4] = [("d", 86_400e3), ("h", 3_600e3), ("min", 60e3), ("s", 1e3)];
    let length_ms = period.millis() as f64;
    let (unit, unit_ms) =
        UNITS.into_iter().find(|(_, unit_ms)| length_ms >= 2.0 * unit_ms).unwrap_or(UNITS[3]);
    format!("{:.1} {unit}", length_ms / unit_ms)
}

/// "1 rule", "2 rules"
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Users' text, with nothing in it that a terminal would act on.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}
