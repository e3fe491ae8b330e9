//! A ring buffer of fixed-width rows of 64-bit words.

use serde::{Deserialize, Serialize};

use crate::collections::prefetch_line;

/// A queue of rows that each have the same number of words. Positions count from the oldest.
#[derive(Serialize, Deserialize)]
pub(super) struct Ring {
    #[serde(with = "as_bytes")]
    words: Box<[u64]>,
    /// The index of the oldest row's first word.
    head: u32,
    /// The number of rows.
    len: u32,
    /// How many rows, from the oldest on, have had the minimum and maximum of later rows written
    /// into them. These form the older stack of the two-stack aggregation.
    pub(super) older_rows: u32,
    /// How many words a row has.
    stride: u16,
    /// Never read. The compiler stores the discriminant of the enclosing `WindowState` in this
    /// `bool`'s unused bit patterns, which saves 8 bytes for each key.
    #[serde(skip)]
    _niche: bool,
}

impl Ring {
    /// The most words in a ring. Offsets are 32 bits, which allows 32 GiB for one key.
    pub(super) const MAX_WORDS: usize = u32::MAX as usize;

    pub(super) fn new(stride: usize) -> Self {
        let stride =
            stride.try_into().expect("a row has a few words for each of a few accumulators");
        Self { words: Box::default(), head: 0, len: 0, stride, older_rows: 0, _niche: false }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    fn stride(&self) -> usize {
        self.stride.into()
    }

    pub(super) fn bytes(&self) -> usize {
        self.len() * self.stride() * size_of::<u64>()
    }

    /// The index of the first word of the row at `position`.
    #[inline]
    fn row_start(&self, position: usize) -> usize {
        let start = self.head as usize + position * self.stride();
        if start >= self.words.len() { start - self.words.len() } else { start }
    }

    #[inline]
    pub(super) fn row(&self, position: usize) -> &[u64] {
        &self.words[self.row_start(position)..][..self.stride()]
    }

    /// The word at index `word` of the oldest row.
    #[inline]
    pub(super) fn oldest(&self, word: usize) -> u64 {
        self.words[self.head as usize + word]
    }

    #[inline]
    fn row_mut(&mut self, position: usize) -> &mut [u64] {
        let (start, stride) = (self.row_start(position), self.stride());
        &mut self.words[start..][..stride]
    }

    #[inline]
    pub(super) fn newest_first(&mut self) -> impl Iterator<Item = &mut [u64]> {
        let (start, stride, used) = (self.row_start(0), self.stride(), self.len() * self.stride());
        let (newer, older) = self.words.split_at_mut(start);
        let unwrapped = used.min(older.len());
        let (newer, older) = (&mut newer[..used - unwrapped], &mut older[..unwrapped]);
        newer.rchunks_mut(stride).chain(older.rchunks_mut(stride))
    }

    /// Adds a row and returns its words, which hold old data for the caller to overwrite. The ring
    /// never grows to hold more than `max_rows`.
    #[inline(always)]
    pub(super) fn push(&mut self, max_rows: usize) -> &mut [u64] {
        let len = self.len();
        if len * self.stride() == self.words.len() {
            self.grow((len + len / 2).max(4).min(max_rows));
        }
        self.len += 1;
        self.row_mut(len)
    }

    /// Reallocates the ring with a capacity of `rows` rows.
    #[cold]
    fn grow(&mut self, rows: usize) {
        let (newer, older) = self.words.split_at(self.row_start(0));
        let mut words = Vec::with_capacity(rows * self.stride());
        words.extend_from_slice(older);
        words.extend_from_slice(newer);
        words.resize(rows * self.stride(), 0);
        (self.words, self.head) = (words.into(), 0);
    }

    /// Removes the oldest row, and returns its words.
    #[inline]
    pub(super) fn pop(&mut self) -> &[u64] {
        let (oldest, stride) = (self.head as usize, self.stride());
        self.head = if oldest + stride == self.words.len() { 0 } else { (oldest + stride) as u32 };
        self.len -= 1;
        &self.words[oldest..][..stride]
    }

    /// Prefetches the words that the next arrival touches: the oldest row, the time of the second
    /// oldest, and the last word of the newest row and of the row that will be added next.
    #[inline]
    pub(super) fn prefetch_ends(&self) {
        // Some addresses may be outside the allocation, which is harmless for a prefetch.
        let words = self.words.as_ptr();
        let (oldest, next) = (self.head as usize, self.row_start(self.len()));
        let stride = self.stride();
        for word in [oldest, oldest + stride + 1, next.wrapping_sub(1), next + stride - 1] {
            prefetch_line(words.wrapping_add(word));
        }
    }
}

/// Serialises words as fixed-width bytes. Most are doubles, which varints would not shorten.
mod as_bytes {
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(words: &[u64], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(Vec::from_iter(words.iter().map(|it| it.to_le_bytes())).as_flattened())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Box<[u64]>, D::Error> {
        let (words, _) = <&[u8]>::deserialize(from)?.as_chunks();
        Ok(words.iter().copied().map(u64::from_le_bytes).collect())
    }
}
