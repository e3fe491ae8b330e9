//! The columnar encoding of readings.
//!
//! Every reading passes through several tables, so a [`Table`] keeps its columns in their wire
//! format. Encoding or decoding one is then only a copy.

mod read;
#[cfg(test)]
mod tests;
mod write;

use bytes::{Buf, BufMut};
use prost::encoding::{self as codec, DecodeContext, WireType};
use prost::{DecodeError, Message};

pub use self::write::TableWriter;
use crate::event::v1 as wire;

/// A batch of readings in columnar form: the protobuf message `portent.event.v1.Table`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    /// The distinct shapes (type and field names) of the rows.
    pub shapes: Vec<wire::Shape>,
    /// For each row, its index in `shapes`, as a varint.
    shape_indexes: Vec<u8>,
    /// For each row, its time minus the previous row's, as a zigzag varint.
    time_steps_ms: Vec<u8>,
    /// For each row, its reading's number minus the previous row's, as a zigzag varint.
    number_steps: Vec<u8>,
    values: Values,
}

/// The values of all rows, in order: one byte in `kinds` for each, and its data in the other
/// columns.
#[derive(Clone, Debug, Default, PartialEq)]
struct Values {
    /// The `ValueKind` of each value.
    kinds: Vec<u8>,
    /// Integers, scaled decimals, and the lengths of texts and lists, as zigzag varints.
    integers: Vec<u8>,
    /// The doubles that cannot be stored as scaled decimals, in little-endian form.
    numbers: Vec<u8>,
    /// All texts, concatenated as UTF-8.
    text: Vec<u8>,
}

/// A table whose columns do not agree with one another.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a table's columns do not agree")]
pub struct MalformedTable;

/// The longest entity name that a row may store as "same as the previous row". A longer name is
/// written out for every row, so that a small table cannot decode to a huge one.
const MAX_REPEATED_BYTES: usize = 64;

/// The protobuf field number of a table's `shapes`.
const SHAPES: u32 = 1;
/// The protobuf field number of a table's `values`.
const VALUES: u32 = 5;

impl Table {
    /// The per-row columns, each with its protobuf tag.
    fn columns(&self) -> [(u32, &Vec<u8>); 3] {
        [(2, &self.shape_indexes), (3, &self.time_steps_ms), (4, &self.number_steps)]
    }
}

impl Values {
    fn columns(&self) -> [(u32, &Vec<u8>); 4] {
        [(1, &self.kinds), (2, &self.integers), (3, &self.numbers), (4, &self.text)]
    }
}

/// Writes each column that is not empty as a protobuf field, under its tag.
fn encode(columns: &[(u32, &Vec<u8>)], buffer: &mut impl BufMut) {
    let filled = columns.iter().filter(|(_, column)| !column.is_empty());
    filled.for_each(|(tag, column)| codec::bytes::encode(*tag, *column, buffer));
}

fn encoded_len(columns: &[(u32, &Vec<u8>)]) -> usize {
    let filled = columns.iter().filter(|(_, column)| !column.is_empty());
    filled.map(|(tag, column)| codec::bytes::encoded_len(*tag, *column)).sum()
}

/// Appends the items of a repeated protobuf field to `column`. They may arrive packed or one by
/// one.
fn extend(
    (column, item_type): (&mut Vec<u8>, WireType),
    wire_type: WireType,
    buffer: &mut impl Buf,
    context: DecodeContext,
) -> Result<(), DecodeError> {
    let (mut item, mut packed) = (0, Vec::new());
    match wire_type {
        WireType::LengthDelimited if column.is_empty() => {
            codec::bytes::merge(wire_type, column, buffer, context)
        }
        WireType::LengthDelimited => codec::bytes::merge(wire_type, &mut packed, buffer, context)
            .map(|()| column.append(&mut packed)),
        _ if item_type == WireType::Varint => {
            codec::uint64::merge(wire_type, &mut item, buffer, context)
                .map(|()| codec::encode_varint(item, column))
        }
        _ => codec::fixed64::merge(wire_type, &mut item, buffer, context)
            .map(|()| column.put_u64_le(item)),
    }
}

impl Message for Table {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        codec::message::encode_repeated(SHAPES, &self.shapes, buffer);
        encode(&self.columns(), buffer);
        if !self.values.kinds.is_empty() {
            codec::message::encode(VALUES, &self.values, buffer);
        }
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        let column = match tag {
            SHAPES => {
                let shapes = &mut self.shapes;
                return codec::message::merge_repeated(wire_type, shapes, buffer, context);
            }
            2 => &mut self.shape_indexes,
            3 => &mut self.time_steps_ms,
            4 => &mut self.number_steps,
            VALUES => return codec::message::merge(wire_type, &mut self.values, buffer, context),
            _ => return codec::skip_field(wire_type, tag, buffer, context),
        };
        extend((column, WireType::Varint), wire_type, buffer, context)
    }

    fn encoded_len(&self) -> usize {
        let values = (!self.values.kinds.is_empty()).then_some(&self.values);
        codec::message::encoded_len_repeated(SHAPES, &self.shapes)
            + encoded_len(&self.columns())
            + values.map_or(0, |values| codec::message::encoded_len(VALUES, values))
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

impl Message for Values {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        encode(&self.columns(), buffer);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            1 => codec::bytes::merge(wire_type, &mut self.kinds, buffer, context),
            2 => extend((&mut self.integers, WireType::Varint), wire_type, buffer, context),
            3 => extend((&mut self.numbers, WireType::SixtyFourBit), wire_type, buffer, context),
            4 => codec::bytes::merge(wire_type, &mut self.text, buffer, context),
            _ => codec::skip_field(wire_type, tag, buffer, context),
        }
    }

    fn encoded_len(&self) -> usize {
        encoded_len(&self.columns())
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}
