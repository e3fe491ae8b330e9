//! Validates JSON and splits it into members and elements. Each part is a slice of the text, so
//! numbers keep their digits.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::{keys_and_values, lenient, unescape};
use crate::error::Fault;

/// Validates a document, and returns it without the surrounding whitespace.
pub(crate) fn check(text: &str) -> Result<&str, Fault> {
    let whole =
        lenient::slices(text, |text| Ok(vec![serde_json::from_str::<&RawValue>(text)?.get()]));
    whole.map(|whole| whole[0]).map_err(|error| {
        if text.trim_end().contains('\n') {
            Fault::bad_line(format!("invalid JSON: {error}"))
        } else {
            super::syntax_fault(&error)
        }
    })
}

/// The elements of a value, if it is a valid array.
pub(crate) fn elements(json: &str) -> Option<Vec<&str>> {
    let elements = json.trim_start().starts_with('[').then(|| {
        lenient::slices(json, |json| {
            serde_json::from_str(json)
                .map(|all: Vec<&RawValue>| all.iter().map(|it| it.get()).collect())
        })
    });
    elements?.ok()
}

/// The names and values of a value, if it is a valid object.
pub(crate) fn members(json: &str) -> Option<Vec<(Cow<'_, str>, &str)>> {
    let parts = json.starts_with('{').then(|| keys_and_values(json))?.ok()?;
    let members = parts.as_chunks().0.iter();
    members.map(|&[name, value]| Some((unescape(name).ok()?, value))).collect()
}
