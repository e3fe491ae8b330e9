//! Parses JSON lines into rows of cells.
//!
//! `serde_json` parses the first line with each sequence of keys, and any line that is unusual or
//! invalid. The rest take the fast path of [`SkeletonTrie`].

pub(crate) mod array;
pub(crate) mod document;
mod lenient;
pub(crate) mod scalar;
mod shapes;
pub(crate) mod templates;
mod word;
pub(crate) mod write;

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub(crate) use self::lenient::is_non_finite;
use self::shapes::{Separators, SkeletonTrie};
use crate::ErrorKind;
use crate::cell::{Cell, Row, Syntax};
use crate::error::{Fault, Problem, Quoted, Recovery};
use crate::layout::{ColumnResolver, Layout};
use crate::text::{Lines, is_comment};

/// The depth at which `serde_json` refuses to build a value.
const MAX_DEPTH: usize = 128;

/// If the first this many objects all lack a time, reading stops.
const MAX_OPENING_OBJECTS_WITHOUT_TIME: usize = 5;

/// Parses lines that each hold one JSON object.
#[derive(Default)]
pub(crate) struct JsonLinesParser {
    skeletons: SkeletonTrie<Layout>,
    objects_without_time: usize,
}

impl JsonLinesParser {
    /// Parses the next line into `cells`, and advances `lines` past it.
    #[inline]
    pub(crate) fn next_row<'a>(
        &mut self,
        lines: &mut Lines<'a>,
        cells: &mut Vec<Cell<'a>>,
        resolver: &mut ColumnResolver,
    ) -> Result<Row<'_>, Fault> {
        let text = lines.rest;
        cells.clear();
        if let Some((skeleton, bytes)) =
            self.skeletons.scan(text, |_, value| cells.push(value.cell(text)))
        {
            lines.advance(bytes, 1);
            return Ok(Row::Cells(self.skeletons.data(skeleton)));
        }
        let line = lines.next().expect("the text ends in a line feed");
        let is_empty = line.trim().is_empty() || is_comment(line);
        if is_empty { Ok(Row::Skipped) } else { self.parse(line, cells, resolver) }
    }

    #[inline(never)]
    fn parse<'a>(
        &mut self,
        line: &'a str,
        cells: &mut Vec<Cell<'a>>,
        resolver: &mut ColumnResolver,
    ) -> Result<Row<'_>, Fault> {
        // Concatenated files leave byte-order marks at the start of lines.
        let json = line.trim_start_matches('\u{feff}').trim_ascii_end();
        let parts = keys_and_values(json).map_err(|error| syntax_fault(&error))?;
        let members = parts.as_chunks().0;
        cells.clear();
        for [_, value] in members {
            cells.push(valid_cell(value)?);
        }

        let separators = Separators::around(line, members.iter().map(|[_, value]| *value).enumerate());
        let skeleton = match self.skeletons.find(&separators) {
            Some(skeleton) => skeleton,
            None => {
                let keys = members.iter().map(|[key, _]| Ok(valid_cell(key)?.text.into_owned()));
                let layout = resolver.object_layout(keys.collect::<Result<_, Fault>>()?);
                let layout = layout.map_err(|reason| self.missing_time_fault(reason, members))?;
                self.skeletons.insert(&separators, layout)
            }
        };
        Ok(Row::Cells(self.skeletons.data(skeleton)))
    }

    fn missing_time_fault(&mut self, reason: Problem, members: &[[&str; 2]]) -> Fault {
        let reason = match members.iter().find(|[_, value]| opens_array_of_objects(value)) {
            Some([key, _]) => format!(
                "{}; if the events are inside {}, pick them out with a mapping's `each`",
                reason.cause,
                Quoted(key.trim_matches('"'))
            )
            .into(),
            None => reason,
        };
        self.objects_without_time += 1;
        if self.skeletons.is_empty() && self.objects_without_time >= MAX_OPENING_OBJECTS_WITHOUT_TIME {
            return Fault::new(Recovery::Stop(ErrorKind::Columns), reason);
        }
        Fault::bad_line(reason)
    }
}

fn opens_array_of_objects(json: &str) -> bool {
    json.strip_prefix('[').is_some_and(|items| items.trim_start().starts_with('{'))
}

/// The cells of a JSON array, if `text` is one.
pub(crate) fn array_items(text: &str) -> Option<Vec<Cell<'_>>> {
    document::elements(text)?.into_iter().map(|item| valid_cell(item).ok()).collect()
}

/// The raw text of an object's keys and values, alternating.
fn keys_and_values(json: &str) -> serde_json::Result<Vec<&str>> {
    lenient::slices(json, |json| serde_json::from_str(json).map(|Members(parts)| parts))
}

/// The cell of a value that is known to be valid JSON, with no space around it.
pub(crate) fn valid_cell(json: &str) -> Result<Cell<'_>, Fault> {
    let syntax = match json.as_bytes()[0] {
        b'"' => return Ok(Cell::new(unescape(json)?, Syntax::String)),
        b't' | b'f' => Syntax::Boolean,
        b'n' if json == "null" => Syntax::Null,
        b'[' | b'{' if is_too_deep(json) => {
            return Err(Fault::bad_line(format!("a value is nested {MAX_DEPTH} or more deep")));
        }
        b'[' | b'{' => Syntax::Nested,
        _ if json.ends_with(|c: char| c.is_ascii_digit()) => Syntax::Number,
        _ if lenient::is_infinity(json) => Syntax::String,
        _ => Syntax::NotANumber,
    };
    Ok(Cell::new(json, syntax))
}

fn unescape(string: &str) -> Result<Cow<'_, str>, Fault> {
    if !string.contains('\\') {
        return Ok(string[1..string.len() - 1].into());
    }
    serde_json::from_str::<String>(string)
        .map(Cow::Owned)
        .map_err(|_| Fault::bad_value(string, "has an escape that is not a whole character"))
}

fn is_too_deep(json: &str) -> bool {
    json.matches(['[', '{']).nth(MAX_DEPTH - 1).is_some()
        && serde_json::from_str::<serde_json::Value>(json).is_err()
}

/// Words a parse error without its line number, since `serde_json` saw only one line.
fn syntax_fault(error: &serde_json::Error) -> Fault {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    Fault::bad_line(if error.is_data() {
        "the line is not a JSON object".to_owned()
    } else {
        format!("invalid JSON at column {}: {cause}", error.column())
    })
}

/// An object's keys and values in order, borrowed from its text.
struct Members<'a>(Vec<&'a str>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            self.0.extend([key.get(), value.get()]);
        }
        Ok(self)
    }
}
