//! Encodes readings into a table's columns.

use std::sync::Arc;

use hashbrown::HashMap;
use portent_event::{Reading, Shape, Text, Value};
use prost::Message;

use super::{MAX_REPEATED_BYTES, Table, Values};
use crate::event::v1::{self as wire, Stamp, ValueKind};

/// How many shapes are looked up by pointer, which is faster than hashing their field names.
const FEW_SHAPES: usize = 16;

/// An upper bound on the bytes that the tags and lengths of a table's columns take.
const FRAMING_BYTES: usize = 64;

/// Builds a [`Table`] row by row.
#[derive(Default)]
pub struct TableWriter {
    table: Table,
    shapes: Vec<Arc<Shape>>,
    /// The index of each shape in `shapes`.
    indexes: HashMap<Arc<Shape>, usize>,
    /// An upper bound on the encoded size of the table's shapes.
    shape_bytes: usize,
    /// The previous row's time and number, from which the next row's are delta-encoded.
    last: Stamp,
    last_entity: Text,
}

impl TableWriter {
    /// Appends a reading as a row. Skips a reading without a shape, which only advances the clock.
    #[inline]
    pub fn push(&mut self, reading: &Reading, values: &[Value]) {
        self.push_at(Stamp::of(reading), reading, values);
    }

    /// As [`Self::push`], but with the time and number of `stamp`.
    pub fn push_at(&mut self, stamp: Stamp, reading: &Reading, values: &[Value]) {
        let Some(shape) = &reading.shape else { return };
        let (index, last) = (self.index_of(shape), std::mem::replace(&mut self.last, stamp));
        let Table { shape_indexes, time_steps_ms, number_steps, values: columns, .. } =
            &mut self.table;
        write_varint(index as u64, shape_indexes);
        write_sint(stamp.time_ms.wrapping_sub(last.time_ms), time_steps_ms);
        write_sint(stamp.number.wrapping_sub(last.number).cast_signed(), number_steps);
        if self.last_entity != reading.entity {
            self.last_entity = reading.entity.clone();
            columns.push_name(&reading.entity);
        } else if (1..=MAX_REPEATED_BYTES).contains(&reading.entity.as_bytes().len()) {
            columns.push_kind(ValueKind::Entity);
        } else {
            columns.push_name(&reading.entity);
        }
        columns.push_name(&reading.id);
        let mut entity = Some(&reading.entity);
        for value in values {
            match value {
                Value::Int(ms) if *ms == stamp.time_ms => columns.push_kind(ValueKind::Time),
                Value::Text(text) if entity.take_if(|entity| *entity == text).is_some() => {
                    columns.push_kind(ValueKind::Entity)
                }
                _ => columns.push(value),
            }
        }
    }

    /// Whether no row has been appended.
    pub fn is_empty(&self) -> bool {
        self.table.shape_indexes.is_empty()
    }

    /// An upper bound on the encoded size of the table so far.
    #[inline]
    pub fn bytes(&self) -> usize {
        let columns = self.table.columns().into_iter().chain(self.table.values.columns());
        FRAMING_BYTES + self.shape_bytes + columns.map(|(_, column)| column.len()).sum::<usize>()
    }

    /// Returns the finished table.
    pub fn finish(self) -> Table {
        self.table
    }

    /// Returns the table so far, and starts a new one with capacity for about as many rows.
    pub fn take(&mut self) -> Table {
        let preallocated = |column: &Vec<u8>| Vec::with_capacity(column.len() + column.len() / 4);
        let [shape_indexes, time_steps_ms, number_steps] =
            self.table.columns().map(|(_, it)| preallocated(it));
        let [kinds, integers, numbers, text] =
            self.table.values.columns().map(|(_, it)| preallocated(it));
        let values = Values { kinds, integers, numbers, text };
        let table =
            Table { shapes: Vec::new(), shape_indexes, time_steps_ms, number_steps, values };
        std::mem::replace(self, Self { table, ..Self::default() }).table
    }

    /// Returns the shape's index in the table, adding the shape if it is new.
    #[inline]
    fn index_of(&mut self, shape: &Arc<Shape>) -> usize {
        let known = self.shapes.iter().take(FEW_SHAPES).position(|known| Arc::ptr_eq(known, shape));
        known.unwrap_or_else(|| self.index_by_content(shape))
    }

    /// Like [`Self::index_of`], but compares shapes by value rather than by pointer.
    #[inline(never)]
    fn index_by_content(&mut self, shape: &Arc<Shape>) -> usize {
        *self.indexes.entry(shape.clone()).or_insert_with(|| {
            let (r#type, fields) = (shape.ty.clone(), shape.fields.clone());
            let message =
                wire::Shape { r#type, fields, has_decimal_comma: shape.has_decimal_comma };
            self.shape_bytes += message.encoded_len() + 6;
            self.table.shapes.push(message);
            self.shapes.push(shape.clone());
            self.shapes.len() - 1
        })
    }
}

impl Values {
    #[inline(always)]
    fn push_kind(&mut self, kind: ValueKind) {
        self.kinds.push(kind as u8);
    }

    #[inline(always)]
    fn push_text(&mut self, text: &Text) {
        self.push_kind(ValueKind::Text);
        write_sint(text.as_bytes().len() as i64, &mut self.integers);
        self.text.extend_from_slice(text.as_bytes());
    }

    /// Appends a row's entity or id. An empty one is stored as absent.
    #[inline(always)]
    fn push_name(&mut self, name: &Text) {
        if name.is_empty() { self.push_kind(ValueKind::Unspecified) } else { self.push_text(name) }
    }

    /// Stores a number with few decimals as a scaled integer, which takes two or three bytes rather
    /// than eight. Most sensor values are like that.
    #[inline(always)]
    fn push_number(&mut self, number: f64) {
        for (kind, scale) in [(ValueKind::Hundredths, 1e2), (ValueKind::Millionths, 1e6)] {
            let scaled = (number * scale + 0.5_f64.copysign(number)) as i32;
            if (f64::from(scaled) / scale).to_bits() == number.to_bits() {
                self.push_kind(kind);
                return write_sint(scaled.into(), &mut self.integers);
            }
        }
        self.push_kind(ValueKind::Number);
        self.numbers.extend_from_slice(&number.to_le_bytes());
    }

    #[inline(always)]
    fn push(&mut self, value: &Value) {
        match value {
            Value::Bool(false) => self.push_kind(ValueKind::False),
            Value::Bool(true) => self.push_kind(ValueKind::True),
            Value::Int(integer) => {
                self.push_kind(ValueKind::Integer);
                write_sint(*integer, &mut self.integers);
            }
            Value::Double(number) => self.push_number(*number),
            Value::Text(text) => self.push_text(text),
            Value::List(items) => self.push_list(items),
            _ => self.push_kind(ValueKind::Unspecified),
        }
    }

    #[cold]
    fn push_list(&mut self, items: &[Value]) {
        self.push_kind(ValueKind::List);
        write_sint(items.len() as i64, &mut self.integers);
        items.iter().for_each(|item| self.push(item));
    }
}

#[inline(always)]
fn write_varint(number: u64, column: &mut Vec<u8>) {
    const CONTINUATION_BIT: u8 = 0x80;
    let [low, middle, high] = [0, 7, 14].map(|shift| (number >> shift) as u8);
    match number {
        ..0x80 => column.push(low),
        0x80..0x4000 => column.extend_from_slice(&[low | CONTINUATION_BIT, middle]),
        0x4000..0x20_0000 => {
            column.extend_from_slice(&[low | CONTINUATION_BIT, middle | CONTINUATION_BIT, high])
        }
        _ => prost::encoding::encode_varint(number, column),
    }
}

/// Appends a `sint64`, in zigzag encoding.
#[inline(always)]
fn write_sint(number: i64, column: &mut Vec<u8>) {
    write_varint(((number << 1) ^ (number >> 63)).cast_unsigned(), column);
}
