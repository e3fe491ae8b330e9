//! Buffers of decoded records, with one interface for events and for readings.

use portent_event::{Batch, EventType, Reading, Readings, Timestamp, Value};

use crate::error::BadLine;

/// The records and the bad lines that decoding has produced.
#[derive(Default)]
pub(crate) struct Decoded<R> {
    pub(crate) records: R,
    /// The line of each record.
    pub(crate) lines: Vec<u64>,
    pub(crate) bad_lines: Vec<BadLine>,
}

impl Decoded<Readings> {
    /// Moves `readings`, which all came from `line`, to the end of the records.
    pub(crate) fn append(&mut self, readings: &mut Readings, line: u64) {
        self.lines.extend(std::iter::repeat_n(line, readings.len()));
        self.records.append(readings);
    }
}

/// A buffer of events or of readings.
pub(crate) trait Records: Default {
    /// What a record has besides its time and its values: an event's type, or a reading's metadata.
    type Head;

    fn records(&self) -> impl Iterator<Item = (Timestamp, Self::Head, &[Value])>;
    fn push(&mut self, time: Timestamp, head: Self::Head, values: impl Iterator<Item = Value>);
    /// Each record's time, and whether it is a tick.
    fn times(&self) -> impl Iterator<Item = (Timestamp, bool)>;
    fn is_empty(&self) -> bool;
    fn clear(&mut self);
}

impl Records for Batch {
    type Head = Option<EventType>;

    fn records(&self) -> impl Iterator<Item = (Timestamp, Self::Head, &[Value])> {
        self.iter().map(|record| match record.event {
            Some(event) => (record.time, Some(event.ty), event.values),
            None => (record.time, None, &[][..]),
        })
    }

    #[inline]
    fn times(&self) -> impl Iterator<Item = (Timestamp, bool)> {
        self.times()
    }

    fn push(&mut self, time: Timestamp, ty: Self::Head, values: impl Iterator<Item = Value>) {
        match ty {
            Some(ty) => self.push_event(time, ty, values),
            None => self.push_tick(time),
        }
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }

    fn clear(&mut self) {
        self.clear();
    }
}

impl Records for Readings {
    type Head = Reading;

    fn records(&self) -> impl Iterator<Item = (Timestamp, Reading, &[Value])> {
        self.iter().map(|(reading, values)| (reading.time, reading.clone(), values))
    }

    #[inline]
    fn times(&self) -> impl Iterator<Item = (Timestamp, bool)> {
        self.iter().map(|(reading, _)| (reading.time, reading.shape.is_none()))
    }

    fn push(&mut self, _: Timestamp, reading: Reading, values: impl Iterator<Item = Value>) {
        self.push(reading, values);
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }

    fn clear(&mut self) {
        self.clear();
    }
}
