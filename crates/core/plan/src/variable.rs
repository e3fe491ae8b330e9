//! What a program says of its variables.

use std::ops::{Range, RangeInclusive};

use portent_event::{Type, Value};

/// A variable, as it was declared and set.
#[derive(Clone, Debug)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Its type.
    pub ty: Type,
    /// The value that the rules were planned with.
    pub value: Value,
    /// The `min` and `max` of its `@tune`.
    pub tune: Option<RangeInclusive<f64>>,
    /// The bytes of the source that give its value. With no value, the empty range after its name.
    pub written_at: Range<usize>,
}
