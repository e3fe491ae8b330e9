//! The rows that a `match_recognize` partition still needs, in one contiguous buffer.

use portent_event::Value;
use serde::{Deserialize, Serialize};

use crate::collections::{prefetch, rows_bytes};

/// A queue of rows, numbered in arrival order. Each row holds an event's fields, followed by the
/// values of the rule's `prev` expressions for that event.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RowBuffer {
    /// The values of all stored rows, concatenated.
    values: Vec<Value>,
    /// The number of values in each row.
    width: usize,
    /// The number of the first row in `values`, which may no longer be needed.
    first_stored: u64,
    /// The number of the oldest row that is still needed.
    oldest: u64,
    /// The number that the next row will get.
    next: u64,
}

impl RowBuffer {
    pub(super) fn is_empty(&self) -> bool {
        self.oldest == self.next
    }

    pub(super) fn bytes(&self) -> usize {
        let stored = (0..(self.next - self.first_stored) as usize).rev();
        rows_bytes(stored.map(|age| self.latest(age).unwrap_or_default()))
    }

    pub(super) fn prefetch(&self) {
        prefetch(&*self.values);
    }

    #[inline]
    pub(super) fn row(&self, number: u64) -> &[Value] {
        &self.values[(number - self.first_stored) as usize * self.width..][..self.width]
    }

    /// The row that has `age` newer rows after it, if it is still kept.
    #[inline]
    pub(super) fn latest(&self, age: usize) -> Option<&[Value]> {
        let age = age as u64;
        (age < self.next - self.oldest).then(|| self.row(self.next - 1 - age))
    }

    /// Appends a row, and returns its number.
    pub(super) fn push(&mut self, event: &[Value], previous: &[Value]) -> u64 {
        self.width = event.len() + previous.len();
        self.values.extend_from_slice(event);
        self.values.extend_from_slice(previous);
        self.next += 1;
        self.next - 1
    }

    /// Drops old rows. It keeps all rows from number `needed` on, and always the newest
    /// `remembered` rows, which `prev` reads.
    pub(super) fn keep(&mut self, needed: Option<u64>, remembered: usize) {
        let recent = self.next.saturating_sub(remembered as u64);
        self.oldest = self.oldest.max(needed.map_or(recent, |needed| needed.min(recent)));
        // Compact the buffer only once at least half of its rows are no longer needed, so that this
        // takes amortised constant time.
        let spent = self.oldest - self.first_stored;
        if spent >= self.next - self.oldest {
            self.values.drain(..spent as usize * self.width);
            self.first_stored = self.oldest;
        }
    }
}
