//! The variables of a program.

use std::ops::{Range, RangeInclusive};

use portent_event::{Type, Value};

/// A variable's declaration.
#[derive(Clone, Debug)]
pub struct Variable {
    /// The variable's name.
    pub name: String,
    /// The variable's type.
    pub ty: Type,
    /// The value that the rules were planned with.
    pub value: Value,
    /// The `min` and `max` of the variable's `@tune`.
    pub tune: Option<RangeInclusive<f64>>,
    /// The byte range of the variable's value in the source. If no value is written, the empty
    /// range just after the name.
    pub written_at: Range<usize>,
}
