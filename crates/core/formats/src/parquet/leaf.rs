//! Reads one stored column into a value for each row.

use std::sync::Arc;
use std::{iter, mem, slice};

use ::parquet::basic::Type as Physical;
use ::parquet::column::page::PageReader;
use ::parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use ::parquet::data_type::DataType;
use ::parquet::errors::Result as Parsed;
use ::parquet::schema::types::ColumnDescPtr;
use portent_event::{Type, Value};

use super::file::{damaged, guarded, too_large};
use super::scalar;
use super::schema::{Leaf, Meaning};
use super::texts::Texts;
use crate::infer::Inference;
use crate::{ReadError, value};

/// For one column of a frame. A dictionary lets a small file repeat a large value.
const MAX_ITEMS: usize = 1 << 22;
const MAX_TEXT_BYTES: usize = 256 << 20;

/// The place of a null.
const NOWHERE: u32 = u32::MAX;

/// One column of a frame. Rows point into the values, so that a dictionary is not copied.
#[derive(Default)]
pub(super) struct ColumnValues {
    pub(super) values: Arc<Vec<Value>>,
    /// For each row.
    places: Vec<u32>,
    /// Whether the values are a dictionary of texts.
    is_dictionary: bool,
    is_unread: bool,
}

impl ColumnValues {
    #[inline(always)]
    pub(super) fn get(&self, row: usize) -> &Value {
        self.values.get(self.places[row] as usize).unwrap_or(&Value::Null)
    }

    /// Whether a field of this type takes each of its values as it is.
    pub(super) fn fits(&self, ty: &Type) -> bool {
        if self.is_dictionary {
            return *ty == Type::Text;
        }
        self.values.iter().all(|value| value::fits_or_widens(value, ty))
    }

    /// Stands for a column that is not read, and that is known to have a value in each row.
    pub(super) fn leave_unread(&mut self, rows: usize) {
        if !self.is_unread {
            *self =
                Self { values: vec![Value::Bool(true)].into(), is_unread: true, ..Self::default() };
        }
        self.places.resize(rows, 0);
    }

    fn check(&self, rows: usize) -> Result<(), ReadError> {
        let is_whole = self.places.len() == rows;
        is_whole.then_some(()).ok_or_else(|| damaged("a column has too few or too many rows"))
    }
}

impl FromIterator<Value> for ColumnValues {
    fn from_iter<I: IntoIterator<Item = Value>>(rows: I) -> Self {
        let values = Vec::from_iter(rows);
        Self {
            places: (0..values.len() as u32).collect(),
            values: values.into(),
            ..Self::default()
        }
    }
}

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
    /// Gives each row of a column that is in no list the place of its value. `place_of` has that of
    /// each value in turn.
    #[inline]
    fn place(&self, leaf: &Leaf, place_of: impl Fn(usize) -> u32, places: &mut Vec<u32>) {
        places.clear();
        if self.definitions.iter().fold(true, |all, level| all & (*level == leaf.present)) {
            return places.extend((0..self.rows).map(place_of));
        }
        // Nulls come at random, so this has no branch.
        let mut next = 0;
        places.extend(self.definitions.iter().map(|&level| {
            let (is_there, place) = (level == leaf.present, place_of(next));
            next += usize::from(is_there);
            place | u32::from(is_there).wrapping_sub(1)
        }));
    }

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
    out: &mut ColumnValues,
) -> Result<(), ReadError> {
    let Scratch { levels, values, .. } = scratch;
    levels.definitions.clear();
    levels.repetitions.clear();
    levels.rows = 0;
    values.clear();
    (out.is_dictionary, out.is_unread) = (false, false);
    match reader {
        LeafReader::Other(reader) => scratch.read(reader, rows, leaf.meaning)?,
        LeafReader::Texts(texts) => {
            let (numbers, entries) = (levels.read(&mut texts.numbers, rows)?, texts.entries());
            if levels.rows == rows {
                (out.values, out.is_dictionary) = (entries, leaf.meaning == Meaning::Plain);
                levels.place(
                    leaf,
                    |at| numbers.get(at).map_or(NOWHERE, |it| *it as u32),
                    &mut out.places,
                );
                return out.check(rows);
            }
            values.extend(
                numbers.iter().map(|&it| entries.get(it as usize).cloned().unwrap_or_default()),
            );
            let rest = rows.saturating_sub(levels.rows);
            scratch.read_bytes(&mut texts.rest, rest, leaf.meaning)?;
        }
    }

    let Scratch { levels, values, .. } = scratch;
    if leaf.lists.is_empty() {
        let spare = mem::replace(&mut out.values, Arc::new(mem::take(values)));
        *values = Arc::into_inner(spare).unwrap_or_default();
        levels.place(leaf, |at| at as u32, &mut out.places);
    } else {
        let mut nesting = Nesting { leaf, levels, at: 0, values: values.iter_mut() };
        *out = iter::from_fn(|| (nesting.at < levels.definitions.len()).then(|| nesting.next(0)))
            .collect();
    }
    out.check(rows)
}

/// Puts values back into their lists.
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
                self.values.next().map(mem::take).unwrap_or_default()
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
