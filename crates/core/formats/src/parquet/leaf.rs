//! Reads one stored column into a value for each row.

use std::slice;

use ::parquet::basic::Type as Physical;
use ::parquet::column::page::PageReader;
use ::parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use ::parquet::data_type::DataType;
use ::parquet::errors::Result as Parsed;
use ::parquet::schema::types::ColumnDescPtr;
use portent_event::Value;

use super::file::{damaged, guarded, too_large};
use super::scalar;
use super::schema::{Leaf, Meaning};
use super::texts::Texts;
use crate::ReadError;
use crate::infer::Inference;

/// For one column of a frame. A dictionary lets a small file repeat a large value.
const MAX_ITEMS: usize = 1 << 22;
const MAX_TEXT_BYTES: usize = 256 << 20;

/// A place in one stored column.
pub(super) enum LeafReader {
    Texts(Box<Texts>),
    Other(Box<ColumnReader>),
}

impl LeafReader {
    pub(super) fn new(
        leaf: &Leaf,
        column: ColumnDescPtr,
        pages: Box<dyn PageReader>,
    ) -> Parsed<Self> {
        Ok(if column.physical_type() == Physical::BYTE_ARRAY && leaf.lists.is_empty() {
            Self::Texts(Texts::new(column, leaf.meaning, pages)?.into())
        } else {
            Self::Other(get_column_reader(column, pages).into())
        })
    }
}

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
    rows: usize,
}

impl Levels {
    /// Appends those of some rows, and gives their values that are not null.
    fn read<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
    ) -> Result<Vec<T::T>, ReadError> {
        let (Self { definitions, repetitions, .. }, mut stored) =
            (&mut *self, Vec::with_capacity(rows));
        let read = guarded(|| {
            reader.read_records(rows, Some(definitions), Some(repetitions), &mut stored)
        });
        self.rows += read?.0;
        if self.definitions.len() > MAX_ITEMS {
            return Err(too_large("over 4 million items in the lists of a few rows"));
        }
        Ok(stored)
    }
}

impl Scratch {
    /// Appends the values of some rows, but for the nulls.
    fn read(
        &mut self,
        reader: &mut ColumnReader,
        rows: usize,
        meaning: Meaning,
    ) -> Result<(), ReadError> {
        let Self { levels, values, .. } = self;
        match reader {
            ColumnReader::BoolColumnReader(it) => {
                values.extend(levels.read(it, rows)?.into_iter().map(Value::from));
            }
            ColumnReader::Int32ColumnReader(it) => {
                let stored = levels.read(it, rows)?.into_iter();
                values.extend(stored.map(|number| scalar::integer(number.into(), 32, meaning)));
            }
            ColumnReader::Int64ColumnReader(it) if meaning == Meaning::Plain => {
                values.extend(levels.read(it, rows)?.into_iter().map(Value::from));
            }
            ColumnReader::Int64ColumnReader(it) => {
                let stored = levels.read(it, rows)?.into_iter();
                values.extend(stored.map(|number| scalar::integer(number, 64, meaning)));
            }
            ColumnReader::Int96ColumnReader(it) => {
                values.extend(
                    levels.read(it, rows)?.iter().map(|time| Value::from(time.to_millis())),
                );
            }
            ColumnReader::FloatColumnReader(it) => {
                values.extend(levels.read(it, rows)?.into_iter().map(scalar::float));
            }
            ColumnReader::DoubleColumnReader(it) => {
                values.extend(levels.read(it, rows)?.into_iter().map(Value::from));
            }
            ColumnReader::ByteArrayColumnReader(it) => self.read_bytes(it, rows, meaning)?,
            ColumnReader::FixedLenByteArrayColumnReader(it) => {
                self.read_bytes(it, rows, meaning)?
            }
        }
        Ok(())
    }

    fn read_bytes<T: DataType<T: AsRef<[u8]>>>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
        meaning: Meaning,
    ) -> Result<(), ReadError> {
        let stored = self.levels.read(reader, rows)?;
        if stored.iter().map(|bytes| bytes.as_ref().len()).sum::<usize>() > MAX_TEXT_BYTES {
            return Err(too_large("over 256 MiB of text in a few rows"));
        }
        let texts = &mut self.texts;
        self.values.extend(stored.iter().map(|it| scalar::bytes(it.as_ref(), meaning, texts)));
        Ok(())
    }
}

/// Replaces the contents of `out` with the next rows.
pub(super) fn read(
    (leaf, reader): (&Leaf, &mut LeafReader),
    rows: usize,
    scratch: &mut Scratch,
    out: &mut Vec<Value>,
) -> Result<(), ReadError> {
    let Scratch { levels, values, .. } = scratch;
    levels.definitions.clear();
    levels.repetitions.clear();
    levels.rows = 0;
    values.clear();
    match reader {
        LeafReader::Other(reader) => scratch.read(reader, rows, leaf.meaning)?,
        LeafReader::Texts(texts) => {
            let numbers = levels.read(&mut texts.numbers, rows)?;
            texts.look_up(&numbers, values);
            if let rest @ 1.. = rows.saturating_sub(levels.rows) {
                scratch.read_bytes(&mut texts.rest, rest, leaf.meaning)?;
            }
        }
    }

    let Scratch { levels, values, .. } = scratch;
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
        let Levels { definitions, repetitions, .. } = self.levels;
        while self.at < definitions.len() && repetitions.get(self.at) == Some(&(depth as i16)) {
            items.push(self.next(depth));
        }
        items.into()
    }
}
