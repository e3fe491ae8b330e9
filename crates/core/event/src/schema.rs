//! Types, fields and schemas.

use std::fmt;
use std::ops::Index;

use serde::{Deserialize, Serialize};

/// The type of a field or an expression. A value of any type may be null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Type {
    /// The type of the literal `null`, which is accepted wherever a value of any type is.
    Null,
    /// True or false.
    Bool,
    /// A 32-bit whole number.
    Int,
    /// A 64-bit whole number.
    Long,
    /// A 64-bit floating-point number.
    Double,
    /// A string.
    Text,
    /// An array.
    List(Box<Type>),
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool => f.write_str("boolean"),
            Self::Int => f.write_str("int"),
            Self::Long => f.write_str("long"),
            Self::Double => f.write_str("double"),
            Self::Text => f.write_str("string"),
            Self::List(item) => write!(f, "{item}[]"),
        }
    }
}

/// A named, typed column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Field {
    /// The field's name, which is case-sensitive.
    pub name: String,
    /// The type of the field's values.
    pub ty: Type,
}

impl Field {
    /// A field of this name and type.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }
}

/// The name and the fields of one event type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schema {
    /// The type's name.
    pub name: String,
    /// The fields, in the order that an event holds its values.
    pub fields: Vec<Field>,
    /// Whether a rule produces events of this type. Such events may also arrive as input.
    pub derived: bool,
}

impl Schema {
    /// Creates the schema of an input type, that is, one that no rule produces.
    pub fn new(name: impl Into<String>, fields: Vec<Field>) -> Self {
        Self { name: name.into(), fields, derived: false }
    }

    /// The named field's slot: its index among an event's values.
    pub fn slot(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}

/// Identifies one schema in a [`Schemas`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventType(pub(crate) u32);

impl EventType {
    /// The schema's position among its [`Schemas`].
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Every event type that a set of rules knows.
#[derive(Clone, Debug, Default)]
pub struct Schemas(Vec<Schema>);

impl Schemas {
    /// Adds a schema, whose name must be new.
    pub fn add(&mut self, schema: Schema) -> EventType {
        debug_assert!(self.find(&schema.name).is_none());
        self.0.push(schema);
        EventType(self.0.len() as u32 - 1)
    }

    /// Records that a rule produces events of this type.
    pub fn mark_derived(&mut self, ty: EventType) {
        self.0[ty.index()].derived = true;
    }

    /// Finds the event type with exactly this name.
    pub fn find(&self, name: &str) -> Option<EventType> {
        self.iter().find(|(_, schema)| schema.name == name).map(|(ty, _)| ty)
    }

    /// The schemas in the order they were added.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (EventType, &Schema)> {
        self.0.iter().enumerate().map(|(index, schema)| (EventType(index as u32), schema))
    }
}

impl Index<EventType> for Schemas {
    type Output = Schema;

    #[inline]
    fn index(&self, ty: EventType) -> &Schema {
        &self.0[ty.index()]
    }
}
