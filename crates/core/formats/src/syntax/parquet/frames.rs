//! Reads the needed columns in frames: batches of up to a few thousand rows.

use std::sync::Arc;

use parquet::file::metadata::RowGroupMetaData;
use portent_event::{Timestamp, Type, Value};

use super::error::damaged;
use super::file::ParquetFile;
use super::leaf::{self, ColumnValues, LeafReader, Scratch};
use super::scalar;
use super::schema::{Column, ValueType};
use crate::cell::Cell;
use crate::error::ReadError;
use crate::schema::layout::Layout;
use crate::text::json_output::Json;
use crate::time::parser::TimeParser;
use crate::value::infer::entity_text;
use crate::value::number::NumberParser;

/// The target size of a frame, small enough to stay in the processor's cache.
const FRAME_BYTES: u64 = 512 << 10;
const MAX_FRAME_ROWS: u64 = 4096;

/// A batch of consecutive rows, stored by column.
#[derive(Default)]
pub(crate) struct Frame {
    /// The number of rows.
    pub(crate) len: usize,
    /// How many rows of the file precede this frame.
    rows_before: u64,
    columns: Vec<ColumnValues>,
}

/// How a column is to be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ColumnUse {
    /// No schema field needs the column. It is skipped, unless it must be read to tell rows that
    /// have only a time (ticks) from events.
    Unused,
    /// The values are read, with timestamps as epoch milliseconds.
    Values,
    /// Timestamps are read as ISO 8601 text, rather than as epoch milliseconds.
    AsText,
}

/// Reads a file's frames in order.
pub(super) struct FrameReader {
    file: Arc<ParquetFile>,
    /// How each column is to be read.
    uses: Vec<ColumnUse>,
    /// The index of the next row group to open.
    next_group: usize,
    /// For each column of the current row group, a reader for each stored column (leaf) that makes
    /// it up. Empty for a column that is not read.
    readers: Vec<Vec<LeafReader>>,
    /// How many rows of the current row group are still unread.
    rows_left: u64,
    /// How many rows of the current row group make one frame.
    frame_rows: u64,
    rows_read: u64,
    scratch: Scratch,
}

impl Frame {
    #[inline(always)]
    pub(crate) fn value(&self, column: usize, row: usize) -> &Value {
        self.columns[column].get(row)
    }

    /// Whether a field of type `ty` can take every value of the column without conversion.
    pub(crate) fn fits(&self, column: usize, ty: &Type) -> bool {
        self.columns[column].fits(ty)
    }

    /// The number of a frame's row in the whole file, counted from 1 like a line.
    pub(crate) fn line_of(&self, row: usize) -> u64 {
        self.rows_before + row as u64 + 1
    }

    pub(crate) fn fill_cells<'a>(&'a self, row: usize, cells: &mut Vec<Cell<'a>>) {
        cells.clear();
        cells.extend((0..self.columns.len()).map(|column| Cell::of(self.value(column, row))));
    }

    /// Whether the row is null in every column except `column`.
    #[inline(always)]
    pub(crate) fn has_only(&self, row: usize, column: usize) -> bool {
        (0..self.columns.len()).all(|other| other == column || self.value(other, row).is_null())
    }

    /// The fast path for a row's time. `None` if the caller must parse the row as cells instead.
    #[inline(always)]
    pub(crate) fn time(
        &self,
        row: usize,
        layout: &Layout,
        times: &mut TimeParser,
    ) -> Option<Timestamp> {
        let value = self.value(layout.time.main, row);
        let notation = &layout.time.notation;
        if layout.time.has_companion() {
            return None;
        }
        if let Value::Int(count) = value
            && let Some(time) = times.read_count(*count, notation)
        {
            return Some(time);
        }
        let cell = Cell::of(value);
        let time =
            times.read(&cell, notation, self.line_of(row), &mut NumberParser::new(None)).ok()?;
        // Return `None` for a time that is a number stored as text, such as `"1.500"`. The row is
        // then converted cell by cell, which takes the input's decimal mark into account.
        (!time.has_own_number || value.as_str().is_none()).then_some(time.instant)
    }
}

impl FrameReader {
    pub(super) fn new(file: Arc<ParquetFile>, uses: Vec<ColumnUse>) -> Self {
        Self {
            file,
            uses,
            next_group: 0,
            readers: Vec::new(),
            rows_left: 0,
            frame_rows: 0,
            rows_read: 0,
            scratch: Scratch::default(),
        }
    }

    /// Passes each row and its number to `take`, from `first_line` until it returns true or fails.
    pub(super) fn scan_from(
        mut self,
        first_line: u64,
        mut take: impl FnMut(&[Cell<'_>], u64) -> Result<bool, ReadError>,
    ) -> Result<(), ReadError> {
        let mut frame = Frame::default();
        self.skip_groups_before(first_line);
        while self.next(&mut frame)? {
            let mut cells = Vec::new();
            for row in (0..frame.len).filter(|&row| frame.line_of(row) >= first_line) {
                frame.fill_cells(row, &mut cells);
                if take(&cells, frame.line_of(row))? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Skips the row groups that end before the row numbered `line`, counted from 1.
    fn skip_groups_before(&mut self, line: u64) {
        while let Some(group) = self.file.row_group(self.next_group)
            && let end = self.rows_read.saturating_add(group.num_rows().unsigned_abs())
            && end < line
        {
            (self.next_group, self.rows_read) = (self.next_group + 1, end);
        }
    }

    /// Replaces the contents of `frame` with the next rows. Returns false, and leaves it empty, at
    /// the end.
    pub(super) fn next(&mut self, frame: &mut Frame) -> Result<bool, ReadError> {
        let file = self.file.clone();
        (frame.len, frame.rows_before) = (0, self.rows_read);
        while self.rows_left == 0 {
            let Some(group) = file.row_group(self.next_group) else { return Ok(false) };
            self.open(group)?;
        }
        let rows = self.rows_left.min(self.frame_rows);
        frame.columns.resize_with(file.columns.len(), ColumnValues::default);
        for (at, (column, values)) in file.columns.iter().zip(&mut frame.columns).enumerate() {
            self.read(at, column, rows as usize, values)?;
        }
        (frame.len, self.rows_left, self.rows_read) =
            (rows as usize, self.rows_left - rows, self.rows_read + rows);
        file.note_progress(self.rows_read);
        Ok(true)
    }

    /// Makes `group` the current row group: opens its column readers, and chooses the frame size.
    fn open(&mut self, group: &RowGroupMetaData) -> Result<(), ReadError> {
        let rows = u64::try_from(group.num_rows()).map_err(|_| damaged("its footer is damaged"))?;
        let chunks = |column: &Column| {
            Vec::from_iter(column.leaves().filter_map(|leaf| group.columns().get(leaf.index)))
        };
        let is_never_null = |column: &Column| {
            let nulls = || chunks(column).last()?.statistics()?.null_count_opt();
            column.values.present_level == 0 || nulls() == Some(0)
        };
        let columns = self.file.columns.iter().zip(&self.uses);
        let may_have_ticks =
            !columns.clone().any(|(it, used)| *used == ColumnUse::Unused && is_never_null(it));
        let page_bytes = Arc::default();
        let mut bytes = 1_u64;
        self.readers.clear();
        for (column, used) in columns {
            let mut readers = Vec::new();
            if rows > 0 && (*used != ColumnUse::Unused || may_have_ticks) {
                for (leaf, chunk) in column.leaves().zip(chunks(column)) {
                    readers.push(self.file.open_leaf(group, leaf, &page_bytes)?);
                    let values = chunk.num_values().unsigned_abs();
                    let decoded = values.saturating_mul(size_of::<Value>() as u64);
                    let stored = chunk.uncompressed_size().unsigned_abs();
                    bytes = bytes.saturating_add(decoded.max(stored));
                }
            }
            self.readers.push(readers);
        }
        self.frame_rows = (FRAME_BYTES / bytes.div_ceil(rows.max(1))).clamp(1, MAX_FRAME_ROWS);
        (self.next_group, self.rows_left) = (self.next_group + 1, rows);
        Ok(())
    }

    /// Reads the next `rows` rows of the column at index `at` into `values`.
    fn read(
        &mut self,
        at: usize,
        column: &Column,
        rows: usize,
        values: &mut ColumnValues,
    ) -> Result<(), ReadError> {
        let mut leaves = column.leaves().zip(&mut self.readers[at]);
        let Some(first) = leaves.next() else {
            values.leave_unread(rows);
            return Ok(());
        };
        leaf::read(first, rows, &mut self.scratch, values)?;
        if let Some(second) = leaves.next() {
            let mut items = ColumnValues::default();
            leaf::read(second, rows, &mut self.scratch, &mut items)?;
            let maps = values.values.iter().zip(&*items.values);
            *values = maps.map(|(keys, items)| map_as_json(keys, items)).collect();
        }
        if let (ColumnUse::AsText, ValueType::Instant { is_utc, .. }) =
            (self.uses[at], column.values.value_type)
        {
            for value in Arc::make_mut(&mut values.values) {
                if let Value::Int(ms) = *value {
                    *value = scalar::instant_as_text(ms, is_utc);
                }
            }
        }
        Ok(())
    }
}

/// A Parquet map as the text of a JSON object.
fn map_as_json(keys: &Value, items: &Value) -> Value {
    let Some((keys, items)) = keys.as_list().zip(items.as_list()) else { return Value::Null };
    let member = |(key, item)| (entity_text(key).to_string(), serde_json::json!(Json(item)));
    let object = serde_json::Value::Object(keys.iter().zip(items).map(member).collect());
    object.to_string().as_str().into()
}
