//! Reads one leaf (a column as Parquet stores it) into a value for each row.

use std::sync::Arc;
use std::{iter, mem, slice};

use parquet::basic::Type as Physical;
use parquet::column::page::PageReader;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::DataType;
use parquet::errors::Result as Parsed;
use parquet::schema::types::ColumnDescPtr;
use portent_event::{Type, Value};

use super::dictionary::DictionaryReader;
use super::error::{catch_panics, damaged, too_large};
use super::scalar;
use super::schema::{Leaf, ValueType};
use crate::error::ReadError;
use crate::value::convert;
use crate::value::infer::TypeInference;

/// The most list items in one column of a batch of rows. This bounds memory, since dictionary
/// encoding lets a small file expand to very many items.
const MAX_ITEMS: usize = 1 << 22;
/// The most bytes of text in one column of a batch of rows.
const MAX_TEXT_BYTES: usize = 256 << 20;

/// The entry in [`ColumnValues::indexes`] for a null. It is out of range for any list of values.
const NULL_INDEX: u32 = u32::MAX;

/// One column of a batch of rows. Each row is stored as an index into `values`, so that a Parquet
/// dictionary can be shared instead of copied.
#[derive(Default)]
pub(super) struct ColumnValues {
    /// The values that `indexes` refers to.
    pub(super) values: Arc<Vec<Value>>,
    /// For each row, the index of its value.
    indexes: Vec<u32>,
    /// Whether `values` is a dictionary of texts, so that [`Self::fits`] need not look at each one.
    is_dictionary: bool,
    /// Whether the column holds only the placeholder of [`Self::leave_unread`].
    is_unread: bool,
}

impl ColumnValues {
    #[inline(always)]
    pub(super) fn get(&self, row: usize) -> &Value {
        self.values.get(self.indexes[row] as usize).unwrap_or(&Value::Null)
    }

    /// Whether a field of type `ty` can take every value without conversion.
    pub(super) fn fits(&self, ty: &Type) -> bool {
        if self.is_dictionary {
            return *ty == Type::Text;
        }
        self.values.iter().all(|value| convert::fits_or_widens(value, ty))
    }

    /// Fills a column that is skipped with a non-null placeholder. Only a column that no field
    /// needs is skipped, and only if every row is known to have more than a time, and so is no
    /// tick.
    pub(super) fn leave_unread(&mut self, rows: usize) {
        if !self.is_unread {
            *self =
                Self { values: vec![Value::Bool(true)].into(), is_unread: true, ..Self::default() };
        }
        self.indexes.resize(rows, 0);
    }

    /// Fails unless the column has exactly `rows` rows.
    fn check_row_count(&self, rows: usize) -> Result<(), ReadError> {
        let is_whole = self.indexes.len() == rows;
        is_whole.then_some(()).ok_or_else(|| damaged("a column has too few or too many rows"))
    }
}

impl FromIterator<Value> for ColumnValues {
    fn from_iter<I: IntoIterator<Item = Value>>(rows: I) -> Self {
        let values = Vec::from_iter(rows);
        let indexes = (0..values.len() as u32).collect();
        Self { indexes, values: values.into(), ..Self::default() }
    }
}

/// Reads one leaf of a row group.
pub(super) enum LeafReader {
    /// Reads byte arrays outside any list, through their dictionary.
    Texts(Box<DictionaryReader>),
    /// Reads any other leaf, with the `parquet` crate's own reader.
    Other(Box<ColumnReader>),
}

impl LeafReader {
    pub(super) fn new(
        leaf: &Leaf,
        column: ColumnDescPtr,
        pages: Box<dyn PageReader>,
    ) -> Parsed<Self> {
        Ok(if column.physical_type() == Physical::BYTE_ARRAY && leaf.lists.is_empty() {
            Self::Texts(DictionaryReader::new(column, leaf.value_type, pages)?.into())
        } else {
            Self::Other(get_column_reader(column, pages).into())
        })
    }
}

/// Reusable buffers for reading leaves, shared by all columns.
#[derive(Default)]
pub(super) struct Scratch {
    levels: Levels,
    values: Vec<Value>,
    /// Interns repeated strings.
    texts: TypeInference,
}

/// Parquet's definition and repetition levels for the rows read, which encode nulls and list
/// nesting.
#[derive(Default)]
struct Levels {
    /// Each entry's definition level: how many optional or repeated nodes on its path are present.
    definitions: Vec<i16>,
    /// Each entry's repetition level: the depth of the list that it continues, or 0 for a new row.
    repetitions: Vec<i16>,
    /// How many rows have been read.
    rows: usize,
}

impl Levels {
    /// For a column outside any list, fills `indexes` with the index of each row's value.
    /// `index_of(n)` is the index of the nth non-null value.
    #[inline]
    fn index_rows(&self, leaf: &Leaf, index_of: impl Fn(usize) -> u32, indexes: &mut Vec<u32>) {
        indexes.clear();
        if self.definitions.iter().fold(true, |all, level| all & (*level == leaf.present_level)) {
            return indexes.extend((0..self.rows).map(index_of));
        }
        // Compute each row's index, or `NULL_INDEX` for a null, without a branch: the CPU would
        // often mispredict which rows are null.
        let mut next = 0;
        indexes.extend(self.definitions.iter().map(|&level| {
            let is_present = level == leaf.present_level;
            let index = index_of(next);
            next += usize::from(is_present);
            index | u32::from(is_present).wrapping_sub(1)
        }));
    }

    /// Reads `rows` rows: appends their levels, and returns their non-null values.
    fn read<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
    ) -> Result<Vec<T::T>, ReadError> {
        let Self { definitions, repetitions, .. } = self;
        let mut stored = Vec::with_capacity(rows);
        let read = catch_panics(|| {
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
    /// Reads `rows` rows, and appends their non-null values to `self.values`.
    fn read(
        &mut self,
        reader: &mut ColumnReader,
        rows: usize,
        value_type: ValueType,
    ) -> Result<(), ReadError> {
        let Self { levels, values, .. } = self;
        match reader {
            ColumnReader::BoolColumnReader(it) => {
                values.extend(levels.read(it, rows)?.into_iter().map(Value::from));
            }
            ColumnReader::Int32ColumnReader(it) => {
                let stored = levels.read(it, rows)?.into_iter();
                values.extend(stored.map(|number| scalar::integer(number.into(), 32, value_type)));
            }
            ColumnReader::Int64ColumnReader(it) if value_type == ValueType::Plain => {
                values.extend(levels.read(it, rows)?.into_iter().map(Value::from));
            }
            ColumnReader::Int64ColumnReader(it) => {
                let stored = levels.read(it, rows)?.into_iter();
                values.extend(stored.map(|number| scalar::integer(number, 64, value_type)));
            }
            ColumnReader::Int96ColumnReader(it) => {
                let stored = levels.read(it, rows)?.into_iter();
                values.extend(stored.map(|time| Value::from(time.to_millis())));
            }
            ColumnReader::FloatColumnReader(it) => {
                values.extend(levels.read(it, rows)?.into_iter().map(scalar::float));
            }
            ColumnReader::DoubleColumnReader(it) => {
                values.extend(levels.read(it, rows)?.into_iter().map(Value::from));
            }
            ColumnReader::ByteArrayColumnReader(it) => self.read_bytes(it, rows, value_type)?,
            ColumnReader::FixedLenByteArrayColumnReader(it) => {
                self.read_bytes(it, rows, value_type)?
            }
        }
        Ok(())
    }

    /// Like [`Self::read`], for a column of byte arrays.
    fn read_bytes<T: DataType<T: AsRef<[u8]>>>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
        value_type: ValueType,
    ) -> Result<(), ReadError> {
        let stored = self.levels.read(reader, rows)?;
        if stored.iter().map(|bytes| bytes.as_ref().len()).sum::<usize>() > MAX_TEXT_BYTES {
            return Err(too_large("over 256 MiB of text in a few rows"));
        }
        let texts = &mut self.texts;
        self.values.extend(stored.iter().map(|it| scalar::bytes(it.as_ref(), value_type, texts)));
        Ok(())
    }
}

/// Reads the leaf's next `rows` rows, and replaces the contents of `out` with them.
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
        LeafReader::Other(reader) => scratch.read(reader, rows, leaf.value_type)?,
        LeafReader::Texts(texts) => {
            let indexes = levels.read(&mut texts.indexes, rows)?;
            let entries = texts.entries();
            if levels.rows == rows {
                (out.values, out.is_dictionary) = (entries, leaf.value_type == ValueType::Plain);
                let index_of = |at: usize| indexes.get(at).map_or(NULL_INDEX, |it| *it as u32);
                levels.index_rows(leaf, index_of, &mut out.indexes);
                return out.check_row_count(rows);
            }
            let entry = |&index: &i32| entries.get(index as usize).cloned().unwrap_or_default();
            values.extend(indexes.iter().map(entry));
            let rest = rows.saturating_sub(levels.rows);
            scratch.read_bytes(&mut texts.plain, rest, leaf.value_type)?;
        }
    }

    let Scratch { levels, values, .. } = scratch;
    if leaf.lists.is_empty() {
        let spare = mem::replace(&mut out.values, Arc::new(mem::take(values)));
        *values = Arc::into_inner(spare).unwrap_or_default();
        levels.index_rows(leaf, |at| at as u32, &mut out.indexes);
    } else {
        let mut nesting = ListAssembler { leaf, levels, at: 0, values: values.iter_mut() };
        *out = iter::from_fn(|| (nesting.at < levels.definitions.len()).then(|| nesting.next(0)))
            .collect();
    }
    out.check_row_count(rows)
}

/// Rebuilds nested lists from the flat values and their levels.
struct ListAssembler<'a> {
    leaf: &'a Leaf,
    levels: &'a Levels,
    /// The position of the next entry in `levels`.
    at: usize,
    values: slice::IterMut<'a, Value>,
}

impl ListAssembler<'_> {
    /// Consumes and returns the next value that lies inside `depth` enclosing lists.
    #[inline]
    fn next(&mut self, depth: usize) -> Value {
        let definition = self.levels.definitions[self.at];
        if self.leaf.lists.get(depth).is_some_and(|&item| definition >= item) {
            return self.list(depth + 1);
        }
        self.at += 1;
        match self.leaf.lists.get(depth) {
            Some(&item) if definition == item - 1 => Vec::new().into(),
            None if definition == self.leaf.present_level => {
                self.values.next().map(mem::take).unwrap_or_default()
            }
            _ => Value::Null,
        }
    }

    /// Consumes and returns the next non-empty list, whose items are `depth` lists deep.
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
