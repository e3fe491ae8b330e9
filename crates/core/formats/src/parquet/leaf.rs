//! Reads one stored column into a value for each row.

use std::slice;

use ::parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use ::parquet::data_type::DataType;
use portent_event::Value;

use super::file::{damaged, guarded, too_large};
use super::scalar;
use super::schema::Leaf;
use crate::ReadError;
use crate::infer::Inference;

/// For one column of a frame. A dictionary lets a small file repeat a large value.
const MAX_ITEMS: usize = 1 << 22;
const MAX_TEXT_BYTES: usize = 256 << 20;

/// Buffers that all columns share.
#[derive(Default)]
pub(super) struct Scratch {
    levels: Levels,
    values: Vec<Value>,
    texts: Inference,
}

/// For each stored value or null, how much of its path is there, and which list it goes on with.
#[derive(Default)]
struct Levels {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

impl Levels {
    /// Gives the values that are not null.
    fn read<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
    ) -> Result<Vec<T::T>, ReadError> {
        let (Self { definitions, repetitions }, mut stored) = (self, Vec::with_capacity(rows));
        definitions.clear();
        repetitions.clear();
        guarded(|| reader.read_records(rows, Some(definitions), Some(repetitions), &mut stored))?;
        if definitions.len() > MAX_ITEMS {
            return Err(too_large("over 4 million items in the lists of a few rows"));
        }
        Ok(stored)
    }
}

/// Replaces the contents of `out` with the next rows.
pub(super) fn read(
    (leaf, reader): (&Leaf, &mut ColumnReader),
    rows: usize,
    Scratch { levels, values, texts }: &mut Scratch,
    out: &mut Vec<Value>,
) -> Result<(), ReadError> {
    let meaning = leaf.meaning;
    let mut add_bytes = |values: &mut Vec<Value>, all: &mut dyn Iterator<Item = &[u8]>| {
        let mut total = 0;
        let within_limit = all.take_while(|bytes| {
            total += bytes.len();
            total <= MAX_TEXT_BYTES
        });
        values.extend(within_limit.map(|bytes| scalar::bytes(bytes, meaning, texts)));
        if total > MAX_TEXT_BYTES {
            Err(too_large("over 256 MiB of text in a few rows"))
        } else {
            Ok(())
        }
    };
    values.clear();
    match reader {
        ColumnReader::BoolColumnReader(it) => {
            values.extend(levels.read(it, rows)?.into_iter().map(Value::from));
        }
        ColumnReader::Int32ColumnReader(it) => {
            let stored = levels.read(it, rows)?.into_iter();
            values.extend(stored.map(|number| scalar::integer(number.into(), 32, meaning)));
        }
        ColumnReader::Int64ColumnReader(it) => {
            let stored = levels.read(it, rows)?.into_iter();
            values.extend(stored.map(|number| scalar::integer(number, 64, meaning)));
        }
        ColumnReader::Int96ColumnReader(it) => {
            values.extend(levels.read(it, rows)?.iter().map(|time| Value::from(time.to_millis())));
        }
        ColumnReader::FloatColumnReader(it) => {
            values.extend(levels.read(it, rows)?.into_iter().map(scalar::float));
        }
        ColumnReader::DoubleColumnReader(it) => {
            values.extend(levels.read(it, rows)?.into_iter().map(Value::from));
        }
        ColumnReader::ByteArrayColumnReader(it) => {
            add_bytes(values, &mut levels.read(it, rows)?.iter().map(|bytes| bytes.data()))?;
        }
        ColumnReader::FixedLenByteArrayColumnReader(it) => {
            add_bytes(values, &mut levels.read(it, rows)?.iter().map(|bytes| bytes.data()))?;
        }
    }

    out.clear();
    if leaf.lists.is_empty() && values.len() == rows {
        std::mem::swap(out, values);
    } else {
        let mut nesting = Nesting { leaf, levels, at: 0, values: values.iter_mut() };
        while nesting.at < levels.definitions.len() {
            out.push(nesting.next(0));
        }
    }
    if out.len() == rows { Ok(()) } else { Err(damaged("a column has too few or too many rows")) }
}

/// Puts values back among their nulls and into their lists.
struct Nesting<'a> {
    leaf: &'a Leaf,
    levels: &'a Levels,
    at: usize,
    values: slice::IterMut<'a, Value>,
}

impl Nesting<'_> {
    /// The next value that is inside so many lists.
    #[inline]
    fn next(&mut self, depth: usize) -> Value {
        let definition = self.levels.definitions[self.at];
        if self.leaf.lists.get(depth).is_some_and(|&item| definition >= item) {
            return self.list(depth + 1);
        }
        self.at += 1;
        match self.leaf.lists.get(depth) {
            Some(&item) if definition == item - 1 => Vec::new().into(),
            None if definition == self.leaf.present => {
                self.values.next().map(std::mem::take).unwrap_or_default()
            }
            _ => Value::Null,
        }
    }

    #[inline(never)]
    fn list(&mut self, depth: usize) -> Value {
        let mut items = vec![self.next(depth)];
        let Levels { definitions, repetitions } = self.levels;
        while self.at < definitions.len() && repetitions.get(self.at) == Some(&(depth as i16)) {
            items.push(self.next(depth));
        }
        items.into()
    }
}
