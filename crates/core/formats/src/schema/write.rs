//! Writes a reading as a flat JSON line, which this crate can read back.

use portent_event::{Reading, Value};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::assemble::ID_FIELD;
use crate::text::json_output::Json;
use crate::value::convert::disambiguated_number;

/// Appends a reading to `out` as one JSON line. A tick has only its time.
pub fn write_json_line(out: &mut Vec<u8>, reading: &Reading, values: &[Value]) {
    serde_json::to_writer(&mut *out, &FlatReading(reading, values)).expect("its keys are text");
    out.push(b'\n');
}

/// A reading and its values, which serialize as one JSON object without nesting.
struct FlatReading<'a>(&'a Reading, &'a [Value]);

impl Serialize for FlatReading<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(reading, values) = *self;
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("time", &reading.time.millis())?;
        let Some(shape) = &reading.shape else { return object.end() };
        if !shape.ty.is_empty() {
            object.serialize_entry("type", &shape.ty)?;
        }
        if !reading.id.is_empty() && shape.fields.iter().all(|name| name != ID_FIELD) {
            object.serialize_entry(ID_FIELD, &reading.id)?;
        }
        for (name, value) in shape.fields.iter().zip(values) {
            if name != "time" && name != "type" {
                // JSON cannot record whether the input's decimal mark is a point or a comma, so
                // write ambiguous text such as `1,234` as the number that it means.
                let number = disambiguated_number(value, shape);
                object.serialize_entry(name, &Json(number.as_ref().unwrap_or(value)))?;
            }
        }
        object.end()
    }
}
