//! Takes a JSON document apart. Each part is a slice of its text, so numbers keep their digits.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::{Members, unescape};
use crate::error::Fault;

/// The document without the space around it, if it is valid.
pub(crate) fn check(text: &str) -> Result<&str, Fault> {
    serde_json::from_str(text).map(RawValue::get).map_err(|error| {
        if text.trim_end().contains('\n') {
            Fault::bad_line(format!("invalid JSON: {error}"))
        } else {
            super::explain(&error, text)
        }
    })
}

/// The elements of a valid value, if it is an array.
pub(crate) fn elements(json: &str) -> Option<Vec<&str>> {
    let elements: Vec<&RawValue> =
        json.starts_with('[').then(|| serde_json::from_str(json))?.ok()?;
    Some(elements.into_iter().map(RawValue::get).collect())
}

/// The names and values of a valid value, if it is an object.
pub(crate) fn members(json: &str) -> Option<Vec<(Cow<'_, str>, &str)>> {
    let Members(members) = json.starts_with('{').then(|| serde_json::from_str(json))?.ok()?;
    members
        .into_iter()
        .map(|(name, value)| Some((unescape(name.get()).ok()?, value.get())))
        .collect()
}
