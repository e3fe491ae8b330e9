//! Notices input that is out of time order, or puts it in order.

use std::ops::Range;
use std::{mem, vec};

use portent_event::{Batch, EventType, Reading, Readings, Timestamp, Value};

use crate::{ErrorKind, ReadError};

/// Fewer late records than this are always fine.
const MIN_LATE_AT_END: u64 = 3;

/// Before the end, it takes this many to rule out a ragged start.
const MIN_LATE_MIDWAY: u64 = 100;

/// This many late records in a row, from far back, are another vehicle's history.
const MIN_RERUN: u64 = 32;

/// Tells a few late records from a file that needs sorting.
#[derive(Default)]
pub(crate) struct OrderCheck {
    records: u64,
    late: u64,
    start: Timestamp,
    clock: Timestamp,
    clock_line: u64,
    /// Late records in a row, counted from one that went over halfway back to the start.
    rerun: u64,
    /// The line of the latest step behind the clock, and the line that had set the clock.
    step_back: (u64, u64),
    was_late: bool,
}

impl OrderCheck {
    #[inline]
    pub(crate) fn note(&mut self, time: Timestamp, line: u64) -> Result<(), ReadError> {
        if self.records == 0 {
            (self.start, self.clock) = (time, time);
        }
        self.records += 1;
        if time < self.clock {
            return self.note_late(time, line);
        }
        (self.clock, self.clock_line, self.was_late) = (time, line, false);
        Ok(())
    }

    /// Whether the input would be refused if it ended here.
    pub(crate) fn is_suspect(&self) -> bool {
        self.late >= MIN_LATE_AT_END && self.late * 3 >= self.records
    }

    pub(crate) fn finish(&self) -> Result<(), ReadError> {
        if self.is_suspect() { Err(self.refusal()) } else { Ok(()) }
    }

    fn note_late(&mut self, time: Timestamp, line: u64) -> Result<(), ReadError> {
        self.late += 1;
        if !mem::replace(&mut self.was_late, true) {
            (self.step_back, self.rerun) = ((line, self.clock_line), 0);
        }
        if self.rerun > 0 || self.clock - time >= time - self.start {
            self.rerun += 1;
        }
        let starts_over = self.rerun >= MIN_RERUN && self.records - self.late >= MIN_RERUN;
        if starts_over || (self.late >= MIN_LATE_MIDWAY && self.is_suspect()) {
            return Err(self.refusal());
        }
        Ok(())
    }

    fn refusal(&self) -> ReadError {
        let (line, clock_line) = self.step_back;
        let message = format!(
            "the events are not in time order: this one is older than line {clock_line}, and {} of \
             the first {} are late; pass --sort to put them in order",
            self.late, self.records
        );
        ReadError::new(ErrorKind::Unordered, Some(line), message)
    }
}

/// A buffer of events or of readings.
pub(crate) trait Records {
    /// What a record has besides its time and its values.
    type Head;

    fn records(&self) -> impl Iterator<Item = (Timestamp, Self::Head, &[Value])>;
    fn push(&mut self, time: Timestamp, head: Self::Head, values: impl Iterator<Item = Value>);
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

/// Holds a whole input, to give it back in time order.
pub(crate) struct Sorter<R: Records> {
    unsorted: Vec<Held<R::Head>>,
    sorted: vec::IntoIter<Held<R::Head>>,
    values: Vec<Value>,
    limit: usize,
}

struct Held<Head> {
    time: Timestamp,
    head: Head,
    values: Range<usize>,
}

impl<R: Records> Sorter<R> {
    pub(crate) fn new(limit: Option<usize>) -> Self {
        let limit = limit.unwrap_or(usize::MAX);
        Self { unsorted: Vec::new(), sorted: vec::IntoIter::default(), values: Vec::new(), limit }
    }

    /// Moves the records out of `batch`.
    pub(crate) fn hold(&mut self, batch: &mut R) -> Result<(), ReadError> {
        for (time, head, values) in batch.records() {
            let start = self.values.len();
            self.values.extend_from_slice(values);
            self.unsorted.push(Held { time, head, values: start..self.values.len() });
        }
        batch.clear();
        if self.unsorted.len() + self.values.len() > self.limit {
            let message = format!("there are over {} rows and values", self.limit);
            return Err(ReadError::new(ErrorKind::TooLarge, None, message));
        }
        Ok(())
    }

    pub(crate) fn sort(&mut self) {
        let mut records = mem::take(&mut self.unsorted);
        // Such a file also lists the events of one instant from last to first.
        if is_newest_first(&records) {
            records.reverse();
        }
        records.sort_by_key(|record| record.time);
        self.sorted = records.into_iter();
    }

    /// Moves up to `limit` sorted records into `batch`.
    pub(crate) fn release(&mut self, batch: &mut R, limit: usize) {
        for Held { time, head, values } in self.sorted.by_ref().take(limit) {
            batch.push(time, head, self.values[values].iter_mut().map(mem::take));
        }
    }
}

/// A shuffled file steps back as often as forward, so a bare majority would not do.
fn is_newest_first<Head>(records: &[Held<Head>]) -> bool {
    let steps_back = records.windows(2).filter(|pair| pair[1].time < pair[0].time).count();
    let steps_forward = records.windows(2).filter(|pair| pair[1].time > pair[0].time).count();
    steps_back > 2 * steps_forward
}
