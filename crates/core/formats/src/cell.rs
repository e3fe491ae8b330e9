//! What every format is cut into: rows of cells that have no type yet.

use std::borrow::Cow;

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
    /// A JSON array or object, kept as JSON.
    Nested,
}

/// The outcome of cutting the next row into cells.
pub(crate) enum Row<'a> {
    /// The cells are ready, and mean this.
    Cells(&'a mut Layout),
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

    pub(crate) fn is_blank(&self) -> bool {
        self.syntax == Syntax::Null || self.text.trim().is_empty()
    }
}
