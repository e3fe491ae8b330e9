//! Converts field values to and from their protobuf messages.

use portent_event::Value;

use crate::event::v1::value::Kind;
use crate::event::v1::{self as wire, Field, List};

/// Converts a value to its protobuf message.
pub fn to_wire(value: &Value) -> wire::Value {
    let kind = match value {
        Value::Bool(value) => Some(Kind::Boolean(*value)),
        Value::Int(value) => Some(Kind::Integer(*value)),
        Value::Double(value) => Some(Kind::Number(*value)),
        Value::Text(text) => Some(Kind::Text(text.as_str().to_owned())),
        Value::List(items) => Some(Kind::List(List { items: items.iter().map(to_wire).collect() })),
        _ => None,
    };
    wire::Value { kind }
}

/// Converts a protobuf message back to a value.
pub fn from_wire(value: &wire::Value) -> Value {
    match &value.kind {
        None => Value::Null,
        Some(Kind::Boolean(value)) => Value::Bool(*value),
        Some(Kind::Integer(value)) => Value::Int(*value),
        Some(Kind::Number(value)) => Value::Double(*value),
        Some(Kind::Text(text)) => text.as_str().into(),
        Some(Kind::List(list)) => list.items.iter().map(from_wire).collect::<Vec<_>>().into(),
    }
}

/// Builds a `Field` message for each pair of a name and a value.
pub fn fields<'a>(names: impl IntoIterator<Item = &'a String>, values: &[Value]) -> Vec<Field> {
    let field =
        |(name, value): (&String, _)| Field { name: name.clone(), value: Some(to_wire(value)) };
    names.into_iter().zip(values).map(field).collect()
}

/// A key's value as text. Equal keys give equal text; null and lists give the empty string.
pub fn text_of(value: &Value) -> String {
    match value {
        Value::Text(text) => text.to_string(),
        Value::Int(integer) => integer.to_string(),
        Value::Double(number) => number.to_string(),
        Value::Bool(value) => value.to_string(),
        _ => String::new(),
    }
}

impl Field {
    /// The field's value, or null if it has none.
    pub fn get(&self) -> Value {
        self.value.as_ref().map_or(Value::Null, from_wire)
    }
}
