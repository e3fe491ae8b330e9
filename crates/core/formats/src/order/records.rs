//! A common interface to buffers of events and of readings, for ordering them.

use portent_event::{Batch, EventType, Reading, Readings, Timestamp, Value};

/// A buffer of events or of readings.
pub(crate) trait Records: Default {
    /// What a record has besides its time and its values.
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
