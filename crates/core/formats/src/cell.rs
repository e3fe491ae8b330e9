//! The cell: one value of a row, as untyped text. Every format is parsed into rows of cells.

use std::borrow::Cow;

use portent_event::Value;

use crate::text::json_output::Json;

/// The spellings of null in a string field. `NA` and `None` are not among them, as they may be real
/// strings.
pub(crate) const NULL_TEXTS: [&str; 4] = ["", "null", "NULL", "\\N"];

/// One value as the input spells it, without quotes and escapes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cell<'a> {
    pub(crate) text: Cow<'a, str>,
    pub(crate) syntax: Syntax,
}

/// The kind of value that the format's own syntax gives a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// A CSV cell, which could be anything.
    Untyped,
    String,
    Number,
    Boolean,
    Null,
    /// A bare word for a missing number, such as `NaN` in JSON.
    NotANumber,
    /// A JSON array or object, kept as JSON.
    Nested,
}

impl<'a> Cell<'a> {
    #[inline]
    pub(crate) fn new(text: impl Into<Cow<'a, str>>, syntax: Syntax) -> Self {
        Self { text: text.into(), syntax }
    }

    /// A cell that borrows this cell's text.
    pub(crate) fn borrowed(&self) -> Cell<'_> {
        Cell::new(&*self.text, self.syntax)
    }

    /// Converts a value to the cell that parsing its JSON form would give.
    pub(crate) fn of(value: &'a Value) -> Self {
        match value {
            Value::Text(text) => Self::new(text.as_str(), Syntax::String),
            Value::Bool(truth) => Self::new(truth.to_string(), Syntax::Boolean),
            Value::Int(number) => Self::new(number.to_string(), Syntax::Number),
            Value::Double(number) => {
                let syntax = match number {
                    _ if number.is_finite() => Syntax::Number,
                    _ if number.is_nan() => Syntax::NotANumber,
                    _ => Syntax::String,
                };
                Self::new(format!("{number:?}"), syntax)
            }
            Value::List(_) => Self::new(serde_json::json!(Json(value)).to_string(), Syntax::Nested),
            _ => Self::new("null", Syntax::Null),
        }
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.syntax == Syntax::Null || self.text.trim().is_empty()
    }
}

/// The most fields of a reading from a message or from line protocol, of a mapping's source, or of
/// an inferred schema.
pub(crate) const MAX_FIELDS: usize = 1024;
