//! A chunk of records in columnar form, so that each predicate can run over all of them with no
//! branch to mispredict.

use portent_event::{Event, EventType, Record, Timestamp, Value};

use super::prefetch::prefetch_line;

/// A record's position in its chunk.
pub(crate) type ChunkIndex = u8;

/// The most records in a chunk. It is small enough that the first record is still in the CPU cache
/// when the last has been loaded.
pub(crate) const CHUNK_LEN: usize = 1 << ChunkIndex::BITS;

/// Up to [`CHUNK_LEN`] records, stored as parallel arrays of values, types and times.
pub(crate) struct Chunk<'b> {
    pub(crate) len: usize,
    /// The field values of each record that is an event.
    pub(crate) values: [&'b [Value]; CHUNK_LEN],
    /// The type of each record that is an event.
    types: [Option<EventType>; CHUNK_LEN],
    /// The engine's time after each record.
    pub(crate) clocks: [Timestamp; CHUNK_LEN],
    /// How many of the chunk's events are older than the engine's time when they arrive.
    pub(crate) late_events: u64,
}

/// The positions of some of a chunk's records, in ascending order.
#[derive(Clone)]
pub(crate) struct Selection {
    positions: [ChunkIndex; CHUNK_LEN],
    len: usize,
}

/// A chunk's events, grouped by event type.
#[derive(Default)]
pub(crate) struct SelectionsByType {
    /// For each event type, by its number, the positions of its events in the chunk.
    selections: Vec<Selection>,
    /// The event types that occur in the current chunk.
    present: Vec<usize>,
}

impl<'b> Chunk<'b> {
    pub(crate) fn new() -> Self {
        let clocks = [Timestamp::default(); CHUNK_LEN];
        Self { len: 0, values: [&[]; CHUNK_LEN], types: [None; CHUNK_LEN], clocks, late_events: 0 }
    }

    #[inline(always)]
    pub(crate) fn event(&self, at: usize) -> Event<'b> {
        Event { ty: self.types[at].expect("only events are selected"), values: self.values[at] }
    }

    /// Fills the chunk with the next records, and prefetches their values.
    #[inline]
    pub(crate) fn fill(
        &mut self,
        records: &mut impl ExactSizeIterator<Item = Record<'b>>,
        mut clock: Timestamp,
        by_type: &mut SelectionsByType,
    ) {
        by_type.present.drain(..).for_each(|ty| by_type.selections[ty].len = 0);
        self.len = records.len().min(CHUNK_LEN);
        let mut late_events = 0;
        for (at, Record { time, event }) in (0..CHUNK_LEN).zip(records) {
            if let Some(event) = event {
                prefetch_line(event.values.as_ptr());
                (self.values[at], self.types[at]) = (event.values, Some(event.ty));
                late_events += u64::from(time < clock);
                by_type.add(event.ty.index(), at);
            }
            clock = clock.max(time);
            self.clocks[at] = clock;
        }
        self.late_events = late_events;
    }
}

impl SelectionsByType {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &Selection)> {
        self.present.iter().map(|ty| (*ty, &self.selections[*ty]))
    }

    /// Appends the chunk position `at` to the selection of event type `ty`.
    #[inline(always)]
    fn add(&mut self, ty: usize, at: usize) {
        let selection = match self.selections.get_mut(ty) {
            Some(selection) if selection.len > 0 => selection,
            _ => self.begin(ty),
        };
        selection.positions[selection.len % CHUNK_LEN] = at as ChunkIndex;
        selection.len += 1;
    }

    /// Notes that the chunk has events of this type, and returns the type's empty selection.
    #[cold]
    fn begin(&mut self, ty: usize) -> &mut Selection {
        self.selections.resize(self.selections.len().max(ty + 1), Selection::EMPTY);
        self.present.push(ty);
        &mut self.selections[ty]
    }
}

impl Selection {
    const EMPTY: Self = Self { positions: [0; CHUNK_LEN], len: 0 };

    /// Keeps only the positions for which `is_wanted` returns true. To avoid a branch, it copies
    /// every position, but advances the write index only past wanted ones.
    #[inline(always)]
    pub(crate) fn retain(&mut self, is_wanted: impl Fn(usize) -> bool) {
        let mut kept = 0;
        for index in 0..self.len.min(CHUNK_LEN) {
            let at = self.positions[index];
            self.positions[kept % CHUNK_LEN] = at;
            kept += usize::from(is_wanted(at.into()));
        }
        self.len = kept;
    }

    #[inline(always)]
    pub(crate) fn positions(&self) -> impl ExactSizeIterator<Item = usize> {
        self.positions[..self.len].iter().map(|at| usize::from(*at))
    }
}
