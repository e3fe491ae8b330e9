//! Detects input that is out of time order. A record is **late** if its time is before that of some
//! earlier record.

use std::mem;

use portent_event::Timestamp;

use crate::error::{ErrorKind, Problem, ReadError, Setting};

/// An input with fewer late records than this is never refused.
const MIN_LATE_AT_END: u64 = 3;

/// Before an input has ended, it needs this many late records to be refused for their proportion.
/// This tolerates disorder among its first few records.
const MIN_LATE_MIDWAY: u64 = 100;

/// This many consecutive late records, after a long jump back in time, suggest that the file lists
/// one entity after another. It is then refused.
const MIN_RESTART_RUN: u64 = 32;

/// Distinguishes a few late records from a file that needs sorting.
#[derive(Default)]
pub(super) struct OrderCheck {
    records: u64,
    late: u64,
    /// The time of the first record.
    start: Timestamp,
    /// The latest time so far.
    clock: Timestamp,
    /// The line of the record that set `clock`.
    clock_line: u64,
    /// How many consecutive records have been late since time jumped at least halfway back to
    /// `start`. Many suggest that the file has started over with another entity's history.
    restart_run: u64,
    /// For the error message: the line where time last stepped back, and `clock_line` then.
    step_back: (u64, u64),
    /// Whether the previous record was late.
    was_late: bool,
}

impl OrderCheck {
    /// Notes the next record's time. Fails once the input is clearly out of order.
    #[inline]
    pub(super) fn add(&mut self, time: Timestamp, line: u64) -> Result<(), ReadError> {
        if self.records == 0 {
            (self.start, self.clock) = (time, time);
        }
        self.records += 1;
        if time < self.clock {
            return self.add_late(time, line);
        }
        (self.clock, self.clock_line, self.was_late) = (time, line, false);
        Ok(())
    }

    /// Whether the input would be refused if it ended here.
    pub(super) fn looks_unordered(&self) -> bool {
        self.late >= MIN_LATE_AT_END && self.late * 3 >= self.records
    }

    /// Fails if the complete input is too far out of order.
    pub(super) fn finish(&self) -> Result<(), ReadError> {
        if self.looks_unordered() { Err(self.unordered_error()) } else { Ok(()) }
    }

    /// Counts a late record. Fails once the input is clearly out of order.
    fn add_late(&mut self, time: Timestamp, line: u64) -> Result<(), ReadError> {
        self.late += 1;
        if !mem::replace(&mut self.was_late, true) {
            (self.step_back, self.restart_run) = ((line, self.clock_line), 0);
        }
        if self.restart_run > 0 || self.clock - time >= time - self.start {
            self.restart_run += 1;
        }
        let starts_over =
            self.restart_run >= MIN_RESTART_RUN && self.records - self.late >= MIN_RESTART_RUN;
        if starts_over || (self.late >= MIN_LATE_MIDWAY && self.looks_unordered()) {
            return Err(self.unordered_error());
        }
        Ok(())
    }

    fn unordered_error(&self) -> ReadError {
        let (line, clock_line) = self.step_back;
        let cause = format!(
            "the events are not in time order: this one is older than line {clock_line}, and {} of \
             the first {} are late",
            self.late, self.records
        );
        ReadError::new(ErrorKind::Unordered, Some(line), Problem::with_hint(cause, Setting::Sort))
    }
}
