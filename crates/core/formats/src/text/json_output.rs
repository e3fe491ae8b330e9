//! Serialises a value as plain JSON.

use portent_event::Value;
use serde::ser::{Serialize, Serializer};

/// A value that serializes as plain JSON. NaN and the infinities become null.
pub struct Json<'a>(pub &'a Value);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Bool(value) => value.serialize(serializer),
            Value::Int(value) => value.serialize(serializer),
            Value::Double(value) => value.serialize(serializer),
            Value::Text(value) => value.serialize(serializer),
            Value::List(items) => serializer.collect_seq(items.iter().map(Json)),
            _ => serializer.serialize_none(),
        }
    }
}
