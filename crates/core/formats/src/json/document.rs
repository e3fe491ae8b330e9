//! Validates JSON and splits it into members and elements. Each part is a slice of the original
//! text, so numbers are not rounded or reformatted.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::lenient;
use crate::cell::{Cell, Syntax};
use crate::error::Fault;

/// Validates a document, and returns it without the surrounding whitespace.
pub(crate) fn check(text: &str) -> Result<&str, Fault> {
    let whole =
        lenient::slices(text, |text| Ok(vec![serde_json::from_str::<&RawValue>(text)?.get()]));
    whole.map(|whole| whole[0]).map_err(|error| {
        if text.trim_end().contains('\n') {
            Fault::bad_line(format!("invalid JSON: {error}"))
        } else {
            syntax_fault(&error)
        }
    })
}

/// The text of each element of `json`, or `None` unless it is a valid array.
pub(crate) fn elements(json: &str) -> Option<Vec<&str>> {
    let is_array = json.trim_start().starts_with('[');
    is_array.then(|| lenient::slices(json, raw_elements))?.ok()
}

/// The text of each element of a JSON array, parsed strictly.
fn raw_elements(json: &str) -> serde_json::Result<Vec<&str>> {
    serde_json::from_str(json).map(|all: Vec<&RawValue>| all.iter().map(|it| it.get()).collect())
}

/// The name and the value's text of each member of `json`, or `None` unless it is a valid object.
pub(crate) fn members(json: &str) -> Option<Vec<(Cow<'_, str>, &str)>> {
    let parts = json.starts_with('{').then(|| keys_and_values(json))?.ok()?;
    let members = parts.as_chunks().0.iter();
    members.map(|&[name, value]| Some((unescape(name).ok()?, value))).collect()
}

/// The depth at which `serde_json` refuses to build a value.
const MAX_DEPTH: usize = 128;

/// The cells of a JSON array, if `text` is one.
pub(crate) fn array_items(text: &str) -> Option<Vec<Cell<'_>>> {
    elements(text)?.into_iter().map(|item| valid_cell(item).ok()).collect()
}

/// The raw text of an object's keys and values, alternating.
pub(crate) fn keys_and_values(json: &str) -> serde_json::Result<Vec<&str>> {
    lenient::slices(json, |json| serde_json::from_str(json).map(|RawMembers(parts)| parts))
}

/// Converts `json` to a cell. It must be one valid JSON value, with no whitespace around it.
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

/// The content of a JSON string, without its quotes and escapes.
fn unescape(string: &str) -> Result<Cow<'_, str>, Fault> {
    if !string.contains('\\') {
        return Ok(string[1..string.len() - 1].into());
    }
    serde_json::from_str::<String>(string)
        .map(Cow::Owned)
        .map_err(|_| Fault::bad_value(string, "has an escape that is not a whole character"))
}

/// Whether `json` is nested [`MAX_DEPTH`] or more levels deep.
fn is_too_deep(json: &str) -> bool {
    json.matches(['[', '{']).nth(MAX_DEPTH - 1).is_some()
        && serde_json::from_str::<serde_json::Value>(json).is_err()
}

/// Converts a parse error to a fault. The line number is left out, since `serde_json` saw only one
/// line.
pub(crate) fn syntax_fault(error: &serde_json::Error) -> Fault {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    Fault::bad_line(if error.is_data() {
        "the line is not a JSON object".to_owned()
    } else {
        format!("invalid JSON at column {}: {cause}", error.column())
    })
}

/// An object's keys and values in order, borrowed from its text.
struct RawMembers<'a>(Vec<&'a str>);

impl<'de> Deserialize<'de> for RawMembers<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RawMembers(Vec::new()))
    }
}

impl<'de> Visitor<'de> for RawMembers<'de> {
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
