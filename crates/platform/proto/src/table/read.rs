//! Decodes a table's columns into readings.

use portent_event::{Reading, Readings, Shape, Text, Timestamp, Value};

use super::{MAX_REPEATED_BYTES, MalformedTable, Table, Values};
use crate::event::v1::ValueKind;

const MAX_LIST_DEPTH: usize = 100;

impl Table {
    /// Decodes the table's rows, and appends them to `readings`.
    pub fn read_into(self, readings: &mut Readings) -> Result<(), MalformedTable> {
        self.try_read(readings).ok_or(MalformedTable)
    }

    /// As [`Self::read_into`], with `None` for a malformed table.
    fn try_read(self, readings: &mut Readings) -> Option<()> {
        let shapes = self.shapes.into_iter();
        let shapes = Vec::from_iter(
            shapes.map(|it| Shape::with_decimal_mark(it.r#type, it.fields, it.has_decimal_comma)),
        );
        let Values { kinds, integers, numbers, text } = &self.values;
        let mut rest = ValueReader { kinds, integers, numbers, text: str::from_utf8(text).ok()? };
        let [mut indexes, mut time_steps, mut number_steps] =
            [&self.shape_indexes, &self.time_steps_ms, &self.number_steps].map(Vec::as_slice);
        let (mut time_ms, mut number) = (0_i64, 0_u64);
        let mut entity = Text::default();
        while !indexes.is_empty() {
            let shape = shapes.get(usize::try_from(read_varint(&mut indexes)?).ok()?)?;
            time_ms = time_ms.wrapping_add(read_sint(&mut time_steps)?);
            number = number.wrapping_add_signed(read_sint(&mut number_steps)?);
            let mut reading = Reading::new(Timestamp::from_millis(time_ms), shape.clone());
            match rest.kind()? {
                ValueKind::Entity if entity.as_bytes().len() <= MAX_REPEATED_BYTES => {}
                kind => entity = rest.name(kind)?,
            }
            let id = rest.kind().and_then(|kind| rest.name(kind))?;
            (reading.number, reading.entity, reading.id) = (number, entity.clone(), id);
            let (mut entity, mut is_complete) = (Some(&entity), true);
            let values = shape.fields.iter().map(|_| {
                let value = rest.field(&mut entity, time_ms);
                is_complete &= value.is_some();
                value.unwrap_or_default()
            });
            readings.push(reading, values);
            is_complete.then_some(())?;
        }
        (time_steps.is_empty() && number_steps.is_empty()).then_some(())
    }

    /// Counts the rows without decoding them, for a caller that forwards the table unchanged.
    /// Returns `None` if a row has an id (and so may be a duplicate), or if the table has lists or
    /// is malformed.
    pub fn count_if_no_ids(&self) -> Option<usize> {
        let (mut indexes, mut kinds, mut rows) = (&*self.shape_indexes, &*self.values.kinds, 0);
        if kinds.contains(&(ValueKind::List as u8)) {
            return None;
        }
        while !indexes.is_empty() {
            let shape = self.shapes.get(usize::try_from(read_varint(&mut indexes)?).ok()?)?;
            let row = kinds.split_off(..2 + shape.fields.len())?;
            (row[1] == ValueKind::Unspecified as u8).then(|| rows += 1)?;
        }
        Some(rows)
    }
}

/// The part of each column of a [`Values`] that has not been read yet. Each method reads one item,
/// and returns `None` if the columns are malformed.
struct ValueReader<'a> {
    kinds: &'a [u8],
    integers: &'a [u8],
    numbers: &'a [u8],
    text: &'a str,
}

impl ValueReader<'_> {
    #[inline(always)]
    fn kind(&mut self) -> Option<ValueKind> {
        ValueKind::try_from(i32::from(*self.kinds.split_off_first()?)).ok()
    }

    /// Reads the length of a text or a list.
    #[inline(always)]
    fn length(&mut self) -> Option<usize> {
        usize::try_from(read_sint(&mut self.integers)?).ok()
    }

    #[inline(always)]
    fn text(&mut self) -> Option<Text> {
        let length = self.length()?;
        let (text, rest) = self.text.split_at_checked(length)?;
        self.text = rest;
        Some(text.into())
    }

    /// Reads a row's entity or id, which is text or is absent (empty).
    #[inline(always)]
    fn name(&mut self, kind: ValueKind) -> Option<Text> {
        match kind {
            ValueKind::Unspecified => Some(Text::default()),
            ValueKind::Text => self.text(),
            _ => None,
        }
    }

    /// Reads a field's value. The value may be stored as "same as the row's time" or, once per row,
    /// as "same as the row's entity".
    #[inline(always)]
    fn field(&mut self, entity: &mut Option<&Text>, time_ms: i64) -> Option<Value> {
        match self.kind()? {
            ValueKind::Entity => entity.take().cloned().map(Value::Text),
            ValueKind::Time => Some(Value::Int(time_ms)),
            kind => self.value(kind, 0),
        }
    }

    #[inline(always)]
    fn value(&mut self, kind: ValueKind, depth: usize) -> Option<Value> {
        Some(match kind {
            ValueKind::Unspecified => Value::Null,
            ValueKind::False => Value::Bool(false),
            ValueKind::True => Value::Bool(true),
            ValueKind::Integer => Value::Int(read_sint(&mut self.integers)?),
            ValueKind::Number => {
                let bytes;
                (bytes, self.numbers) = self.numbers.split_first_chunk()?;
                Value::Double(f64::from_le_bytes(*bytes))
            }
            ValueKind::Hundredths => Value::Double(read_sint(&mut self.integers)? as f64 / 1e2),
            ValueKind::Millionths => Value::Double(read_sint(&mut self.integers)? as f64 / 1e6),
            ValueKind::Text => Value::Text(self.text()?),
            ValueKind::List => self.list(depth + 1)?,
            ValueKind::Entity | ValueKind::Time => return None,
        })
    }

    #[cold]
    fn list(&mut self, depth: usize) -> Option<Value> {
        let count = self.length().filter(|_| depth <= MAX_LIST_DEPTH)?;
        let item = |_| self.kind().and_then(|kind| self.value(kind, depth));
        (0..count).map(item).collect::<Option<Vec<_>>>().map(Value::from)
    }
}

/// Reads a varint from the front of a column.
#[inline(always)]
fn read_varint(column: &mut &[u8]) -> Option<u64> {
    let bits = |byte: u8, place: u32| u64::from(byte & 0x7f) << (7 * place);
    let (number, rest) = match **column {
        [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (bits(low, 0) | bits(high, 1), rest),
        [low, middle, high @ ..0x80, ref rest @ ..] => {
            (bits(low, 0) | bits(middle, 1) | bits(high, 2), rest)
        }
        _ => return prost::encoding::decode_varint(column).ok(),
    };
    *column = rest;
    Some(number)
}

/// Reads a `sint64`, in zigzag encoding.
#[inline(always)]
fn read_sint(column: &mut &[u8]) -> Option<i64> {
    read_varint(column).map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
}
