//! Events and ticks, and batches of them.

use crate::schema::EventType;
use crate::time::Timestamp;
use crate::value::Value;

/// An event, borrowed from wherever it is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event<'a> {
    /// The event's type, which identifies its schema.
    pub ty: EventType,
    /// One value for each of the schema's fields, null or of that field's type.
    pub values: &'a [Value],
}

/// An event with its time, or a tick: a bare advance of time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record<'a> {
    /// The event time.
    pub time: Timestamp,
    /// The event, or `None` for a tick.
    pub event: Option<Event<'a>>,
}

/// A sequence of records in two flat buffers, which are reused after [`Batch::clear`].
#[derive(Clone, Debug, Default)]
pub struct Batch {
    headers: Vec<Header>,
    values: Vec<Value>,
}

/// A record without its values. Kept small, since simple rules spend most time scanning headers.
#[derive(Clone, Copy, Debug)]
struct Header {
    time: Timestamp,
    ty: EventType,
    /// The index in `Batch::values` where this record's values end, and the next record's begin.
    end: u32,
}

/// The value of [`Header::ty`] that marks a record as a tick.
const TICK: EventType = EventType(u32::MAX);

impl Batch {
    /// Appends an event.
    #[inline]
    pub fn push_event(
        &mut self,
        time: Timestamp,
        ty: EventType,
        values: impl IntoIterator<Item = Value>,
    ) {
        self.values.extend(values);
        self.close(time, ty);
    }

    /// Appends an event of `width` null values, and lets `fill` set them in place. If `fill` fails,
    /// the record is appended as a tick and the error is returned.
    #[inline]
    pub fn push_event_with<E>(
        &mut self,
        (time, ty, width): (Timestamp, EventType, usize),
        fill: impl FnOnce(&mut [Value]) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = self.values.len();
        self.values.resize_with(start + width, Value::default);
        let filled = fill(&mut self.values[start..]);
        self.close(time, if filled.is_ok() { ty } else { TICK });
        filled
    }

    /// Appends a tick: a record that only advances time.
    pub fn push_tick(&mut self, time: Timestamp) {
        self.close(time, TICK);
    }

    /// Finishes a record whose values have been appended, by adding its header.
    #[inline(always)]
    fn close(&mut self, time: Timestamp, ty: EventType) {
        let end = self.values.len().try_into().expect("a batch takes under 64 GiB");
        self.headers.push(Header { time, ty, end });
    }

    /// The records in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> + Clone {
        let mut start = 0;
        self.headers.iter().map(move |it| self.record(std::mem::replace(&mut start, it.end), it))
    }

    /// The record at a position.
    #[inline]
    pub fn get(&self, position: usize) -> Option<Record<'_>> {
        let start = self.headers.get(position.wrapping_sub(1)).map_or(0, |before| before.end);
        self.headers.get(position).map(|header| self.record(start, header))
    }

    /// Each record's time, and whether it is a tick.
    #[inline]
    pub fn times(&self) -> impl Iterator<Item = (Timestamp, bool)> {
        self.headers.iter().map(|header| (header.time, header.ty == TICK))
    }

    /// The record for a header, whose values begin at index `start` of `self.values`.
    #[inline(always)]
    fn record(&self, start: u32, &Header { time, ty, end }: &Header) -> Record<'_> {
        let values = &self.values[start as usize..end as usize];
        Record { time, event: (ty != TICK).then_some(Event { ty, values }) }
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.headers.len()
    }

    /// Whether there are no records.
    pub fn is_empty(&self) -> bool {
        self.headers.is_empty()
    }

    /// Removes every record and keeps the memory.
    pub fn clear(&mut self) {
        self.headers.clear();
        self.values.clear();
    }
}
