//! What every format is cut into: rows of cells that have no type yet.

use std::borrow::Cow;

use portent_event::Value;

use crate::Json;
use crate::layout::Layout;

/// One value as the input spells it, less quotes and escapes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cell<'a> {
    pub(crate) text: Cow<'a, str>,
    pub(crate) syntax: Syntax,
}

/// What the format itself says about a cell.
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

/// The outcome of cutting the next row into cells.
pub(crate) enum Row<'a> {
    /// The cells are ready, and mean this.
    Cells(&'a mut Layout),
    /// The row names the columns of those that follow.
    Header,
    /// The row gives the units of those that follow.
    Units,
    /// The row holds no data.
    Skipped,
    /// The row goes on in text that has not arrived.
    Unfinished,
}

impl<'a> Cell<'a> {
    #[inline]
    pub(crate) fn new(text: impl Into<Cow<'a, str>>, syntax: Syntax) -> Self {
        Self { text: text.into(), syntax }
    }

    /// A value as JSON would spell it.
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
