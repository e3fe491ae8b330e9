//! Readings to columns and back.

use std::sync::Arc;

use hashbrown::HashMap;
use portent_event::{Reading, Readings, Shape, Text, Timestamp, Value};

use crate::event::v1::{self as wire, Table, ValueKind, Values};

const MAX_LIST_DEPTH: usize = 100;

/// How many shapes are compared by address, which is quicker than hashing their names.
const FEW_SHAPES: usize = 16;

/// A table whose columns do not agree with one another.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a table's columns do not agree")]
pub struct MalformedTable;

/// Builds a [`Table`] row by row.
#[derive(Default)]
pub struct TableWriter {
    table: Table,
    kinds: Vec<u8>,
    values: Values,
    shapes: Vec<Arc<Shape>>,
    indexes: HashMap<Arc<Shape>, u32>,
    last_time_ms: i64,
    last_number: u64,
}

impl TableWriter {
    /// Appends a reading. One that only moves the clock has no place in a table.
    #[inline]
    pub fn push(&mut self, reading: &Reading, values: &[Value]) {
        let Some(shape) = &reading.shape else { return };
        let index = self.index_of(shape);
        self.table.shape_indexes.push(index);
        self.table.time_steps_ms.push(reading.time.millis().wrapping_sub(self.last_time_ms));
        self.table.number_steps.push(reading.number.wrapping_sub(self.last_number).cast_signed());
        (self.last_time_ms, self.last_number) = (reading.time.millis(), reading.number);
        for name in [&reading.entity, &reading.id] {
            if name.is_empty() {
                self.push_kind(ValueKind::Unspecified)
            } else {
                self.push_text(name)
            }
        }
        values.iter().for_each(|value| self.push_value(value));
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.table.shape_indexes.is_empty()
    }

    /// The table so far. The writer starts a new one.
    pub fn take(&mut self) -> Table {
        let Self { table, kinds, values, shapes, .. } = std::mem::take(self);
        let shape = |shape: &Arc<Shape>| wire::Shape {
            r#type: shape.ty.clone(),
            fields: shape.fields.clone(),
            has_decimal_comma: shape.has_decimal_comma,
        };
        Table {
            shapes: shapes.iter().map(shape).collect(),
            values: (!kinds.is_empty()).then(|| Values { kinds: kinds.into(), ..values }),
            ..table
        }
    }

    #[inline]
    fn index_of(&mut self, shape: &Arc<Shape>) -> u32 {
        let mut first_few = self.shapes.iter().take(FEW_SHAPES);
        if let Some(index) = first_few.position(|known| Arc::ptr_eq(known, shape)) {
            return index as u32;
        }
        *self.indexes.entry(shape.clone()).or_insert_with(|| {
            self.shapes.push(shape.clone());
            self.shapes.len() as u32 - 1
        })
    }

    #[inline]
    fn push_kind(&mut self, kind: ValueKind) {
        self.kinds.push(kind as u8);
    }

    #[inline]
    fn push_text(&mut self, text: &Text) {
        self.push_kind(ValueKind::Text);
        self.values.integers.push(text.as_bytes().len() as i64);
        self.values.text.push_str(text.as_str());
    }

    fn push_value(&mut self, value: &Value) {
        match value {
            Value::Bool(false) => self.push_kind(ValueKind::False),
            Value::Bool(true) => self.push_kind(ValueKind::True),
            Value::Int(integer) => {
                self.push_kind(ValueKind::Integer);
                self.values.integers.push(*integer);
            }
            Value::Double(number) => {
                self.push_kind(ValueKind::Number);
                self.values.numbers.push(*number);
            }
            Value::Text(text) => self.push_text(text),
            Value::List(items) => {
                self.push_kind(ValueKind::List);
                self.values.integers.push(items.len() as i64);
                items.iter().for_each(|item| self.push_value(item));
            }
            _ => self.push_kind(ValueKind::Unspecified),
        }
    }
}

impl Table {
    /// Appends its rows to `readings`.
    pub fn read_into(self, readings: &mut Readings) -> Result<(), MalformedTable> {
        let rows = self.shape_indexes.len();
        if self.time_steps_ms.len() != rows || self.number_steps.len() != rows {
            return Err(MalformedTable);
        }
        let shapes: Vec<_> = self
            .shapes
            .into_iter()
            .map(|shape| Shape::marked(shape.r#type, shape.fields, shape.has_decimal_comma))
            .collect();
        let Values { kinds, integers, numbers, text } = &self.values.unwrap_or_default();
        let mut rest = Unread { kinds, integers, numbers, text };
        let (mut time_ms, mut number, mut values) = (0_i64, 0_u64, Vec::new());
        for row in 0..rows {
            let shape = shapes.get(self.shape_indexes[row] as usize).ok_or(MalformedTable)?;
            time_ms = time_ms.wrapping_add(self.time_steps_ms[row]);
            number = number.wrapping_add_signed(self.number_steps[row]);
            let mut reading = Reading::new(Timestamp::from_millis(time_ms), shape.clone());
            reading.number = number;
            reading.entity = rest.name().ok_or(MalformedTable)?;
            reading.id = rest.name().ok_or(MalformedTable)?;
            for _ in &shape.fields {
                values.push(rest.value(0).ok_or(MalformedTable)?);
            }
            readings.push(reading, values.drain(..));
        }
        Ok(())
    }
}

/// What is left of a [`Values`].
struct Unread<'a> {
    kinds: &'a [u8],
    integers: &'a [i64],
    numbers: &'a [f64],
    text: &'a str,
}

impl Unread<'_> {
    #[inline]
    fn name(&mut self) -> Option<Text> {
        match self.value(0)? {
            Value::Null => Some(Text::default()),
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    #[inline]
    fn length(&mut self) -> Option<usize> {
        usize::try_from(*self.integers.split_off_first()?).ok()
    }

    #[inline]
    fn value(&mut self, depth: usize) -> Option<Value> {
        Some(match ValueKind::try_from(i32::from(*self.kinds.split_off_first()?)).ok()? {
            ValueKind::Unspecified => Value::Null,
            ValueKind::False => Value::Bool(false),
            ValueKind::True => Value::Bool(true),
            ValueKind::Integer => Value::Int(*self.integers.split_off_first()?),
            ValueKind::Number => Value::Double(*self.numbers.split_off_first()?),
            ValueKind::Text => {
                let (text, length);
                length = self.length()?;
                (text, self.text) = self.text.split_at_checked(length)?;
                text.into()
            }
            ValueKind::List => self.list(depth + 1)?,
        })
    }

    #[cold]
    fn list(&mut self, depth: usize) -> Option<Value> {
        let count = self.length().filter(|_| depth <= MAX_LIST_DEPTH)?;
        (0..count).map(|_| self.value(depth)).collect::<Option<Vec<_>>>().map(Value::from)
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn sample() -> (Readings, Table) {
        let mut readings = Readings::default();
        for (row, time_ms) in [i64::MAX, i64::MIN, 0].into_iter().cycle().take(40).enumerate() {
            let shape = Shape::new(format!("Type{}", row % 20), ["a", "b", "c"]);
            let mut reading = Reading::new(Timestamp::from_millis(time_ms), shape);
            reading.number = u64::MAX - 7 * row as u64;
            reading.entity = "Göteborg, with a long name".into();
            let list = vec![Value::Null, true.into(), vec![Value::from("")].into()];
            readings.push(reading, [Value::Int(-3), f64::NAN.into(), list.into()]);
        }
        let mut writer = TableWriter::default();
        readings.iter().for_each(|(reading, values)| writer.push(reading, values));
        (readings, writer.take())
    }

    #[test]
    fn readings_survive_a_table() {
        let (readings, table) = sample();
        assert_eq!(table.shapes.len(), 20);
        let mut read = Readings::default();
        Table::decode(&*table.encode_to_vec()).unwrap().read_into(&mut read).unwrap();
        assert_eq!(read, readings);
    }

    #[test]
    fn columns_that_disagree_are_refused() {
        let damages: [fn(&mut Table); 5] = [
            |table| table.shapes.truncate(3),
            |table| table.number_steps.truncate(3),
            |table| table.values.as_mut().unwrap().numbers.clear(),
            // Inside the two bytes of `ö`.
            |table| table.values.as_mut().unwrap().integers[0] = 2,
            |table| table.values.as_mut().unwrap().kinds = vec![ValueKind::List as u8; 999].into(),
        ];
        for damage in damages {
            let (_, mut table) = sample();
            damage(&mut table);
            assert_eq!(table.read_into(&mut Readings::default()), Err(MalformedTable));
        }
    }
}
