use serde::{Deserialize, Serialize};

use crate::store::prefetch_line;

/// A queue of rows that each have the same number of words. Positions count from the oldest.
#[derive(Serialize, Deserialize)]
pub(super) struct Ring {
    words: Box<[u64]>,
    /// Where the oldest row starts.
    head: usize,
    len: usize,
    stride: usize,
}

impl Ring {
    pub(super) fn new(stride: usize) -> Self {
        Self { words: Box::default(), head: 0, len: 0, stride }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn bytes(&self) -> usize {
        self.len * self.stride * size_of::<u64>()
    }

    #[inline]
    fn start(&self, position: usize) -> usize {
        let start = self.head + position * self.stride;
        if start >= self.words.len() { start - self.words.len() } else { start }
    }

    #[inline]
    pub(super) fn row(&self, position: usize) -> &[u64] {
        &self.words[self.start(position)..][..self.stride]
    }

    #[inline]
    pub(super) fn row_mut(&mut self, position: usize) -> &mut [u64] {
        let start = self.start(position);
        &mut self.words[start..][..self.stride]
    }

    /// Adds a row with stale words. The ring never grows to hold more than `most` rows.
    #[inline]
    pub(super) fn push(&mut self, most: usize) -> &mut [u64] {
        if self.len * self.stride == self.words.len() {
            self.grow((self.len + self.len / 2).max(4).min(most));
        }
        self.len += 1;
        self.row_mut(self.len - 1)
    }

    #[cold]
    fn grow(&mut self, rows: usize) {
        let (newer, older) = self.words.split_at(self.head);
        let mut words = Vec::with_capacity(rows * self.stride);
        words.extend_from_slice(older);
        words.extend_from_slice(newer);
        words.resize(rows * self.stride, 0);
        (self.words, self.head) = (words.into(), 0);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> &[u64] {
        let oldest = self.head;
        (self.head, self.len) = (self.start(1), self.len - 1);
        &self.words[oldest..][..self.stride]
    }

    /// Starts to load the oldest few rows, and the place of the next.
    #[inline]
    pub(super) fn prefetch_ends(&self) {
        // Reaching past the end of the ring wastes a load, and does no harm.
        let words = self.words.as_ptr();
        let (next, last) = (self.start(self.len), self.stride - 1);
        for word in [self.head, self.start(1) + last, self.start(3), next, next + last] {
            prefetch_line(words.wrapping_add(word));
        }
    }
}
