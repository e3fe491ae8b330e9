use std::ops::Deref;
use std::sync::Arc;

use portent_event::Value;
use portent_plan::Binding;
use serde::{Deserialize, Serialize};

/// A row that windows and attempts can hold without copying. The default one has no slots.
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

const MOST_SAMPLE_BYTES: usize = 1 << 10;

/// About how much memory some values take, were they to share no text with any others.
pub(crate) fn row_bytes(row: &[Value]) -> usize {
    let elsewhere = |value: &Value| match value {
        Value::Text(text) => text.as_bytes().len().saturating_sub(size_of::<Value>()),
        Value::List(items) => row_bytes(items),
        _ => 0,
    };
    size_of_val(row) + row.iter().map(elsewhere).sum::<usize>()
}

/// About how much some rows take. The newest stands for all, unless it is so large that it may be
/// an exception.
pub(crate) fn rows_bytes<'r>(
    rows: impl DoubleEndedIterator<Item = &'r [Value]> + ExactSizeIterator + Clone,
) -> usize {
    match rows.clone().next_back().map_or(0, row_bytes) {
        newest @ ..=MOST_SAMPLE_BYTES => newest * rows.len(),
        _ => rows.map(row_bytes).sum(),
    }
}

/// Makes rows of one width, out of those that have been given back.
pub(crate) struct RowPool {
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

    /// `fill` finds stale values in the row, and must set every slot that will be read.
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

    /// A copy of `original`, changed by `change`.
    pub(crate) fn derive(
        &mut self,
        original: &[Value],
        change: impl FnOnce(&mut [Value]),
    ) -> SharedRow {
        self.make(|row| {
            row.clone_from_slice(original);
            change(row);
        })
    }

    /// `row` with a step's event bound in it.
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

    /// Keeps the row's memory if this was its last holder. Dropping a row instead is safe.
    #[inline]
    pub(crate) fn give_back(&mut self, row: SharedRow) {
        if let Some(row) = row.0.filter(|row| Arc::strong_count(row) == 1) {
            self.spare.push(row);
        }
    }
}
