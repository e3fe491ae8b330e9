//! The rows that a partition still needs, in one buffer.

use portent_event::Value;
use serde::{Deserialize, Serialize};

use crate::collections::{prefetch, rows_bytes};

/// Each row is an event, and then the values of `prev`. Rows are numbered as they come.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct RowBuffer {
    values: Vec<Value>,
    width: usize,
    /// The numbers of the buffer's first row, of the oldest that is needed, and of the next.
    stored: u64,
    oldest: u64,
    next: u64,
}

impl RowBuffer {
    pub(super) fn is_empty(&self) -> bool {
        self.oldest == self.next
    }

    pub(super) fn bytes(&self) -> usize {
        let stored = (0..(self.next - self.stored) as usize).rev();
        rows_bytes(stored.map(|age| self.latest(age).unwrap_or_default()))
    }

    pub(super) fn prefetch(&self) {
        prefetch(&*self.values);
    }

    #[inline]
    pub(super) fn row(&self, number: u64) -> &[Value] {
        &self.values[(number - self.stored) as usize * self.width..][..self.width]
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

    /// Drops old rows, but keeps those from number `needed` on, and at least the last `remembered`.
    pub(super) fn keep(&mut self, needed: Option<u64>, remembered: usize) {
        let recent = self.next.saturating_sub(remembered as u64);
        self.oldest = self.oldest.max(needed.map_or(recent, |needed| needed.min(recent)));
        // Rows are shifted only when at least as many are dropped, which takes amortised constant
        // time.
        let spent = self.oldest - self.stored;
        if spent >= self.next - self.oldest {
            self.values.drain(..spent as usize * self.width);
            self.stored = self.oldest;
        }
    }
}
