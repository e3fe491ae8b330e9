//! Events' values as JSON.

use portent_event::{Field, Value};
use serde::ser::{Error, Serialize, Serializer};

/// NaN and the infinities are written as null.
pub(crate) struct Json<'a>(pub(crate) &'a Value);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Null => serializer.serialize_none(),
            Value::Bool(value) => value.serialize(serializer),
            Value::Int(value) => value.serialize(serializer),
            Value::Double(value) => value.serialize(serializer),
            Value::Text(value) => value.serialize(serializer),
            Value::List(items) => serializer.collect_seq(items.iter().map(Json)),
            other => Err(S::Error::custom(format!("{other:?} has no JSON form"))),
        }
    }
}

/// Each field's name with its value.
pub(crate) fn members<'a>(
    fields: &'a [Field],
    values: &'a [Value],
) -> impl Iterator<Item = (&'a str, Json<'a>)> {
    fields.iter().zip(values).map(|(field, value)| (field.name.as_str(), Json(value)))
}
