//! Reference-counted rows, a pool that reuses them, and estimates of their size. A *slot* is a
//! position in a row.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Arc;

use portent_event::{Timestamp, Value};
use portent_plan::Binding;
use serde::{Deserialize, Serialize};

/// A reference-counted row, which windows and attempts can hold without copying. The default is an
/// empty row.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SharedRow(Option<Arc<[Value]>>);

impl Deref for SharedRow {
    type Target = [Value];

    #[inline]
    fn deref(&self) -> &[Value] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl From<&[Value]> for SharedRow {
    fn from(row: &[Value]) -> Self {
        Self(Some(row.into()))
    }
}

/// [`rows_bytes`] extrapolates from the newest row only if that row is at most this large.
const MAX_SAMPLE_BYTES: usize = 1 << 10;

/// The approximate size of a row, as if it shared no text with other rows.
pub(crate) fn row_bytes(row: &[Value]) -> usize {
    let elsewhere = |value: &Value| match value {
        Value::Text(text) => text.as_bytes().len().saturating_sub(size_of::<Value>()),
        Value::List(items) => row_bytes(items),
        _ => 0,
    };
    size_of_val(row) + row.iter().map(elsewhere).sum::<usize>()
}

/// The approximate total size of some rows: the newest row's size times their number. If the newest
/// row is so large that it may be an outlier, every row is measured instead.
pub(crate) fn rows_bytes<'r>(
    rows: impl DoubleEndedIterator<Item = &'r [Value]> + ExactSizeIterator + Clone,
) -> usize {
    match rows.clone().next_back().map_or(0, row_bytes) {
        newest @ ..=MAX_SAMPLE_BYTES => newest * rows.len(),
        _ => rows.map(row_bytes).sum(),
    }
}

/// Makes rows of one width, and reuses the memory of recycled ones.
pub(crate) struct RowPool {
    /// The number of values in each row.
    width: usize,
    spare: Vec<Arc<[Value]>>,
}

impl RowPool {
    pub(crate) fn new(width: usize) -> Self {
        Self { width, spare: Vec::new() }
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    /// Makes a row. `fill` may be given a recycled row with old values in it, and must set every
    /// slot that will be read.
    #[inline]
    pub(crate) fn make(&mut self, fill: impl FnOnce(&mut [Value])) -> SharedRow {
        if self.width == 0 {
            return SharedRow::default();
        }
        let mut row = self.spare.pop().unwrap_or_else(|| vec![Value::Null; self.width].into());
        fill(Arc::make_mut(&mut row));
        SharedRow(Some(row))
    }

    pub(crate) fn nulls(&mut self) -> SharedRow {
        self.make(|row| row.fill(Value::Null))
    }

    /// A copy of `base`, modified by `edit`.
    pub(crate) fn derive(&mut self, base: &[Value], edit: impl FnOnce(&mut [Value])) -> SharedRow {
        self.make(|row| {
            row.clone_from_slice(base);
            edit(row);
        })
    }

    /// Copies `row`, and writes into the copy the fields of `event` that a pattern step binds.
    pub(crate) fn bind(
        &mut self,
        row: &SharedRow,
        bindings: &[Binding],
        event: &[Value],
    ) -> SharedRow {
        if bindings.is_empty() {
            return row.clone();
        }
        self.derive(row, |row| {
            for Binding { field, slot } in bindings {
                row[*slot] = field.map_or(Value::Bool(true), |field| event[field].clone());
            }
        })
    }

    /// Keeps the row's memory for reuse, unless it is shared. Dropping a row is also safe.
    #[inline]
    pub(crate) fn recycle(&mut self, row: SharedRow) {
        if let Some(row) = row.0.filter(|row| Arc::strong_count(row) == 1) {
            self.spare.push(row);
        }
    }
}

/// A row as a window holds it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WindowRow {
    /// Identifies the row. Later rows have higher ids.
    pub(crate) id: u64,
    /// When the row entered the window.
    pub(crate) time: Timestamp,
    /// A bit for each accumulator that has aggregated the row, and a bit for passing `where`.
    pub(crate) marks: u64,
    /// The row's values. Only the slots that the rule will read again are filled in.
    pub(crate) row: SharedRow,
}

/// The position of the row with this id, in a queue that is sorted by id.
#[inline]
pub(crate) fn position_of_row(entries: &VecDeque<WindowRow>, id: u64) -> Option<usize> {
    match entries.back() {
        Some(newest) if newest.id == id => Some(entries.len() - 1),
        _ => entries.binary_search_by_key(&id, |entry| entry.id).ok(),
    }
}
