//! A row as a window holds it.

use std::collections::VecDeque;

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

use super::rows::SharedRow;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WindowRow {
    pub(crate) id: u64,
    pub(crate) time: Timestamp,
    /// A bit for each accumulator that took the row, and one for passing `where`.
    pub(crate) marks: u64,
    /// Only the slots that are read again have their values.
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
