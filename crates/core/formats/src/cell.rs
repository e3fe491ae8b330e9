//! The cell: one value of a row, as untyped text. Every format is parsed into rows of cells.

use std::borrow::Cow;

use portent_event::Value;

use crate::Json;
use crate::layout::Layout;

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
    /// Such as a bare `NaN` in JSON.
    NotANumber,
    /// A JSON array or object, kept as JSON.
    Nested,
}

/// The result of parsing the next row into cells.
pub(crate) enum Row<'a> {
    /// A row of data. The cells have been filled in, and this layout describes them.
    Cells(&'a mut Layout),
    /// A header, which names the columns of the following rows.
    Header,
    /// A row that gives the units of the following rows.
    Units,
    /// A row without data, such as a comment or a total.
    Skipped,
    /// The row continues in text that has not arrived yet. Nothing was consumed.
    Unfinished,
}

impl<'a> Cell<'a> {
    #[inline]
    pub(crate) fn new(text: impl Into<Cow<'a, str>>, syntax: Syntax) -> Self {
        Self { text: text.into(), syntax }
    }

    /// The cell that a value would have in JSON.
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
