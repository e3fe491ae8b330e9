//! Some records side by side, so that each test can go through all of them with no branch to
//! mispredict.

use portent_event::{Event, EventType, Record, Timestamp, Value};

use super::prefetch::prefetch_line;

/// A record's place in its chunk.
pub(crate) type ChunkIndex = u8;

/// Few enough that what is loaded for the last record does not push out that of the first.
pub(crate) const CHUNK_LEN: usize = 1 << ChunkIndex::BITS;

/// The records, by place.
pub(crate) struct Chunk<'b> {
    pub(crate) len: usize,
    /// The values and the type of each that is an event.
    pub(crate) rows: [&'b [Value]; CHUNK_LEN],
    types: [Option<EventType>; CHUNK_LEN],
    /// What the clock shows once the record has moved it.
    pub(crate) clocks: [Timestamp; CHUNK_LEN],
    pub(crate) late_events: u64,
}

/// Some of a chunk's places, in order.
#[derive(Clone)]
pub(crate) struct Selection {
    places: [ChunkIndex; CHUNK_LEN],
    len: usize,
}

/// The places of each type's events.
#[derive(Default)]
pub(crate) struct SelectionsByType {
    selections: Vec<Selection>,
    present: Vec<usize>,
}

impl<'b> Chunk<'b> {
    pub(crate) fn new() -> Self {
        let clocks = [Timestamp::default(); CHUNK_LEN];
        Self { len: 0, rows: [&[]; CHUNK_LEN], types: [None; CHUNK_LEN], clocks, late_events: 0 }
    }

    #[inline(always)]
    pub(crate) fn event(&self, place: usize) -> Event<'b> {
        Event { ty: self.types[place].expect("only events are selected"), values: self.rows[place] }
    }

    /// Takes the next records, and starts to load their values.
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
        for (place, Record { time, event }) in (0..CHUNK_LEN).zip(records) {
            if let Some(event) = event {
                prefetch_line(event.values.as_ptr());
                (self.rows[place], self.types[place]) = (event.values, Some(event.ty));
                late_events += u64::from(time < clock);
                by_type.add(event.ty.index(), place);
            }
            clock = clock.max(time);
            self.clocks[place] = clock;
        }
        self.late_events = late_events;
    }
}

impl SelectionsByType {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &Selection)> {
        self.present.iter().map(|ty| (*ty, &self.selections[*ty]))
    }

    #[inline(always)]
    fn add(&mut self, ty: usize, place: usize) {
        let selection = match self.selections.get_mut(ty) {
            Some(selection) if selection.len > 0 => selection,
            _ => self.begin(ty),
        };
        selection.places[selection.len % CHUNK_LEN] = place as ChunkIndex;
        selection.len += 1;
    }

    #[cold]
    fn begin(&mut self, ty: usize) -> &mut Selection {
        self.selections.resize(self.selections.len().max(ty + 1), Selection::NONE);
        self.present.push(ty);
        &mut self.selections[ty]
    }
}

impl Selection {
    const NONE: Self = Self { places: [0; CHUNK_LEN], len: 0 };

    /// It writes every place and counts the wanted, so that nothing branches on the answers.
    #[inline(always)]
    pub(crate) fn retain(&mut self, is_wanted: impl Fn(usize) -> bool) {
        let mut kept = 0;
        for index in 0..self.len.min(CHUNK_LEN) {
            let place = self.places[index];
            self.places[kept % CHUNK_LEN] = place;
            kept += usize::from(is_wanted(place.into()));
        }
        self.len = kept;
    }

    #[inline(always)]
    pub(crate) fn places(&self) -> impl ExactSizeIterator<Item = usize> {
        self.places[..self.len].iter().map(|place| usize::from(*place))
    }
}
