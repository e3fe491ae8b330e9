//! The formats of messages, and their names.

use std::str::FromStr;

use crate::InvalidOption;

/// How a message is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// An object or an array of them, or one of those on each line. Parsed from `json`.
    Json,
    /// Each line stands alone, whatever a mapping says is on it. Parsed from `jsonl`.
    JsonLines,
    /// Rows below a header. Parsed from `csv`.
    Csv,
    /// A pack of RFC 8428 in JSON. Parsed from `senml`.
    SenMl,
    /// One structured event, or a batch. Parsed from `cloudevents`.
    CloudEvents,
    /// One bare value on each line, which needs a mapping. Parsed from `text`.
    Text,
}

impl Format {
    /// The format of a `Content-Type`. One that says little, such as `text/plain`, gives `None`.
    pub fn from_content_type(content_type: &str) -> Option<Self> {
        let essence = content_type.split(';').next()?.trim().to_ascii_lowercase();
        Some(match essence.split_once('/')?.1.trim_start_matches("x-") {
            "ndjson" | "jsonl" | "jsonlines" | "json-lines" => Self::JsonLines,
            "csv" | "tab-separated-values" => Self::Csv,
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
        }
    }

    /// A table has a header and a row, so anything shorter is taken for JSON.
    pub(super) fn guess(text: &str) -> Self {
        let mut lines = text.lines().map(str::trim_start).filter(|line| !line.is_empty());
        let is_json = lines.clone().take(8).any(|line| line.starts_with('{'))
            || lines.next().is_some_and(|line| line.starts_with('['))
            || lines.next().is_none();
        if is_json { Self::Json } else { Self::Csv }
    }
}

impl FromStr for Format {
    type Err = InvalidOption;

    fn from_str(text: &str) -> Result<Self, InvalidOption> {
        Ok(match text {
            "json" => Self::Json,
            "jsonl" => Self::JsonLines,
            "csv" => Self::Csv,
            "senml" => Self::SenMl,
            "cloudevents" => Self::CloudEvents,
            "text" => Self::Text,
            _ => {
                return Err(InvalidOption {
                    expected: "json, jsonl, csv, senml, cloudevents or text",
                });
            }
        })
    }
}
