use crate::{EventType, Timestamp, Value};

/// An event, borrowed from wherever it is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event<'a> {
    /// Its schema.
    pub ty: EventType,
    /// One value for each of the schema's fields, null or of that field's type.
    pub values: &'a [Value],
}

/// One line of input: a time, and an event unless the line only moves the clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record<'a> {
    /// When it happened.
    pub time: Timestamp,
    /// What happened.
    pub event: Option<Event<'a>>,
}

/// A run of records in two flat buffers, which are reused after [`Batch::clear`].
#[derive(Clone, Debug, Default)]
pub struct Batch {
    headers: Vec<Header>,
    values: Vec<Value>,
}

#[derive(Clone, Copy, Debug)]
struct Header {
    time: Timestamp,
    ty: Option<EventType>,
    start: usize,
    end: usize,
}

impl Batch {
    /// Appends an event.
    #[inline]
    pub fn push_event(
        &mut self,
        time: Timestamp,
        ty: EventType,
        values: impl IntoIterator<Item = Value>,
    ) {
        let start = self.values.len();
        self.values.extend(values);
        self.headers.push(Header { time, ty: Some(ty), start, end: self.values.len() });
    }

    /// Appends an event of so many nulls, for `fill` to set where they lie. If that fails, the
    /// record only moves the clock.
    #[doc(hidden)]
    #[inline]
    pub fn push_filled<E>(
        &mut self,
        (time, ty, width): (Timestamp, EventType, usize),
        fill: impl FnOnce(&mut [Value]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (start, end) = (self.values.len(), self.values.len() + width);
        self.values.resize_with(end, Value::default);
        let filled = fill(&mut self.values[start..]);
        self.headers.push(Header { time, ty: filled.is_ok().then_some(ty), start, end });
        filled
    }

    /// Appends a record that only moves the clock.
    pub fn push_tick(&mut self, time: Timestamp) {
        self.headers.push(Header { time, ty: None, start: 0, end: 0 });
    }

    /// The records in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> + Clone {
        self.headers.iter().map(|header| self.record(header))
    }

    /// The record at a position.
    #[inline]
    pub fn get(&self, position: usize) -> Option<Record<'_>> {
        self.headers.get(position).map(|header| self.record(header))
    }

    #[inline(always)]
    fn record(&self, &Header { time, ty, start, end }: &Header) -> Record<'_> {
        Record { time, event: ty.map(|ty| Event { ty, values: &self.values[start..end] }) }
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
