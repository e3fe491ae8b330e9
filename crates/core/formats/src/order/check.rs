//! Notices input that is out of time order.

use std::mem;

use portent_event::Timestamp;

use crate::error::{Problem, Setting};
use crate::{ErrorKind, ReadError};

/// Fewer late records than this are always fine.
const MIN_LATE_AT_END: u64 = 3;

/// Before the end, it takes this many to rule out a ragged start.
const MIN_LATE_MIDWAY: u64 = 100;

/// This many late records in a row, from far back, are another vehicle's history.
const MIN_RERUN: u64 = 32;

/// Tells a few late records from a file that needs sorting.
#[derive(Default)]
pub(super) struct OrderCheck {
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
    pub(super) fn note(&mut self, time: Timestamp, line: u64) -> Result<(), ReadError> {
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
    pub(super) fn is_suspect(&self) -> bool {
        self.late >= MIN_LATE_AT_END && self.late * 3 >= self.records
    }

    pub(super) fn finish(&self) -> Result<(), ReadError> {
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
        let cause = format!(
            "the events are not in time order: this one is older than line {clock_line}, and {} of \
             the first {} are late",
            self.late, self.records
        );
        ReadError::new(ErrorKind::Unordered, Some(line), Problem::hinted(cause, Setting::Sort, &[]))
    }
}
