//! The formats of messages: their names, their content types and their detection.

use std::str::FromStr;

use super::csv::split::is_delimiter;
use super::line_protocol;
use crate::error::InvalidOption;
use crate::options::TimeUnit;
use crate::time::date::looks_like_time;
use crate::value::number;

/// The format of a device's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// An object or an array of them, or one of those on each line. Parsed from `json`.
    Json,
    /// One JSON message on each line. Each line is parsed separately, even if a mapping sets the
    /// format to `json`. Parsed from `jsonl`.
    JsonLines,
    /// Rows below a header. Parsed from `csv`.
    Csv,
    /// Sensor measurements in SenML (RFC 8428), as JSON. Parsed from `senml`.
    SenMl,
    /// One CloudEvent as a JSON object, or an array of them. Parsed from `cloudevents`.
    CloudEvents,
    /// One bare value on each line, which needs a mapping. Parsed from `text`.
    Text,
    /// InfluxDB's line protocol, with the unit of its times if the sender gave one. Parsed from
    /// `influx`.
    LineProtocol(Option<TimeUnit>),
}

/// A content type for each time unit of InfluxDB's line protocol. The protocol has no official one;
/// these let a dead letter record the unit of its times.
const LINE_PROTOCOL_TYPES: [(Option<TimeUnit>, &str); 5] = [
    (None, "text/x-line-protocol"),
    (Some(TimeUnit::Seconds), "text/x-line-protocol; precision=s"),
    (Some(TimeUnit::Milliseconds), "text/x-line-protocol; precision=ms"),
    (Some(TimeUnit::Microseconds), "text/x-line-protocol; precision=us"),
    (Some(TimeUnit::Nanoseconds), "text/x-line-protocol; precision=ns"),
];

impl Format {
    /// The format of a `Content-Type`. A vague one, such as `text/plain`, gives `None`.
    pub fn from_content_type(content_type: &str) -> Option<Self> {
        let essence = content_type.split(';').next()?.trim().to_ascii_lowercase();
        Some(match essence.split_once('/')?.1.trim_start_matches("x-") {
            "ndjson" | "jsonl" | "jsonlines" | "json-lines" => Self::JsonLines,
            "csv" | "tab-separated-values" => Self::Csv,
            "line-protocol" => {
                let precision = content_type.split_once("precision=").map(|(_, it)| it.trim());
                Self::LineProtocol(precision.and_then(|unit| unit.parse().ok()))
            }
            "senml+json" | "sensml+json" => Self::SenMl,
            "cloudevents+json" | "cloudevents-batch+json" => Self::CloudEvents,
            subtype if subtype == "json" || subtype.ends_with("+json") => Self::Json,
            _ => return None,
        })
    }

    /// A `Content-Type` for this format.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::JsonLines => "application/x-ndjson",
            Self::Csv => "text/csv",
            Self::SenMl => "application/senml+json",
            Self::CloudEvents => "application/cloudevents+json",
            Self::Text => "text/plain",
            Self::LineProtocol(unit) => {
                let found = LINE_PROTOCOL_TYPES.iter().find(|(known, _)| *known == unit);
                found.unwrap_or(&LINE_PROTOCOL_TYPES[0]).1
            }
        }
    }

    /// Detects a message's format, or returns `None` for unrecognised text. CSV needs a header and
    /// a row, so any other single line is taken for JSON.
    pub(crate) fn guess(text: &str) -> Option<Self> {
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let start = lines.clone().take(8);
        let opens_json = start.clone().any(|line| line.starts_with('{'))
            || lines.next().is_some_and(|line| line.starts_with('['));
        if !opens_json && line_protocol::is_line_protocol(text) {
            return Some(Self::LineProtocol(None));
        }
        if opens_json || lines.clone().next().is_none() {
            return Some(Self::Json);
        }
        // Tell CSV from prose: CSV has a number, a time or a boolean in a cell, or else has
        // delimiters and a line without `, `.
        let has_columns = text.contains(is_delimiter) && start.clone().any(|it| !it.contains(", "));
        let is_value = |line: &str| {
            number::is_bare_number(line) || looks_like_time(line) || line.parse::<bool>().is_ok()
        };
        let mut cells = lines.take(8).flat_map(|line| line.split(is_delimiter));
        (has_columns || cells.any(|cell| is_value(cell.trim()))).then_some(Self::Csv)
    }
}

impl FromStr for Format {
    type Err = InvalidOption;

    fn from_str(text: &str) -> Result<Self, InvalidOption> {
        let expected = "json, jsonl, csv, senml, cloudevents, influx or text";
        Ok(match text {
            "json" => Self::Json,
            "jsonl" => Self::JsonLines,
            "csv" => Self::Csv,
            "senml" => Self::SenMl,
            "cloudevents" => Self::CloudEvents,
            "text" => Self::Text,
            "influx" => Self::LineProtocol(None),
            _ => return Err(InvalidOption { expected }),
        })
    }
}
