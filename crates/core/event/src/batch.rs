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

    /// Appends a record that only moves the clock.
    pub fn push_tick(&mut self, time: Timestamp) {
        self.headers.push(Header { time, ty: None, start: 0, end: 0 });
    }

    /// The records in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> + Clone {
        self.headers.iter().map(|&Header { time, ty, start, end }| Record {
            time,
            event: ty.map(|ty| Event { ty, values: &self.values[start..end] }),
        })
    }

    /// Puts the records in time order. Those with equal times keep their order.
    pub fn sort_by_time(&mut self) {
        self.headers.sort_by_key(|header| header.time);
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
