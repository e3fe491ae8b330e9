//! Checks the times of an input that is read in its own order, without sorting.

use std::mem;

use super::check::OrderCheck;
use super::wrong_dates::{DateCheck, RecordTime, Upcoming, WrongDateFilter};
use crate::error::ReadError;
use crate::file::records::{Decoded, Records};
use crate::options::ReadOptions;

/// Passes records on in input order. Drops those with wrong dates, and fails if the input is out of
/// order.
pub(crate) struct OrderValidator<R> {
    dates: WrongDateFilter,
    order: OrderCheck,
    /// Records that are held back until enough later ones arrive to check the first one's date.
    held: R,
    /// The time and line of each record in `held`.
    held_times: Vec<RecordTime>,
}

impl<R: Records> OrderValidator<R> {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        Self {
            dates: WrongDateFilter::new(options.now),
            order: OrderCheck::default(),
            held: R::default(),
            held_times: Vec::new(),
        }
    }

    /// Whether records are held back until later ones show if their dates are right.
    pub(crate) fn is_waiting(&self) -> bool {
        !self.held_times.is_empty()
    }

    /// Whether the input would be refused if it ended here.
    pub(crate) fn suspects_disorder(&self) -> bool {
        self.order.looks_unordered()
    }

    /// Takes all records out of `decoded`. Each is appended to `batch`, held back, or reported as a
    /// bad line.
    pub(crate) fn validate(
        &mut self,
        decoded: &mut Decoded<R>,
        upcoming: Upcoming,
        batch: &mut R,
    ) -> Result<(), ReadError> {
        let mut passed = 0;
        if !self.is_waiting() {
            for RecordTime { time, line, .. } in RecordTime::all(decoded) {
                if self.dates.is_suspicious(time) {
                    break;
                }
                self.dates.accept(time);
                self.order.add(time, line)?;
                passed += 1;
            }
        }
        if passed == decoded.lines.len() && !self.is_waiting() && batch.is_empty() {
            mem::swap(batch, &mut decoded.records);
        } else {
            self.validate_slowly(decoded, passed, upcoming, batch)?;
        }
        decoded.records.clear();
        decoded.lines.clear();
        if upcoming == Upcoming::End { self.order.finish() } else { Ok(()) }
    }

    /// Checks the held records and then those in `decoded`, one at a time. The first `passed`
    /// records in `decoded` have been accepted already.
    #[cold]
    fn validate_slowly(
        &mut self,
        decoded: &mut Decoded<R>,
        passed: usize,
        upcoming: Upcoming,
        batch: &mut R,
    ) -> Result<(), ReadError> {
        let held = mem::take(&mut self.held);
        let mut times = mem::take(&mut self.held_times);
        times.extend(RecordTime::all(decoded));
        let records = held.records().chain(decoded.records.records());
        for (at, (time, head, values)) in records.enumerate() {
            let check = match at < passed {
                true => None,
                false if self.is_waiting() => Some(DateCheck::Undecided),
                false => Some(self.dates.check(&times[at..], upcoming)),
            };
            match check {
                Some(DateCheck::Wrong(bad)) => {
                    // Report each line once, although one message's line may give several readings.
                    if decoded.bad_lines.last() != Some(&bad) {
                        decoded.bad_lines.push(bad);
                    }
                    continue;
                }
                Some(DateCheck::Undecided) => {
                    self.held.push(time, head, values.iter().cloned());
                    self.held_times.push(times[at]);
                    continue;
                }
                Some(DateCheck::Right) => self.order.add(time, times[at].line)?,
                None => {}
            }
            batch.push(time, head, values.iter().cloned());
        }
        Ok(())
    }
}
