//! Sorts a whole input by time, in memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::{mem, vec};

use portent_event::{Timestamp, Value};

use super::wrong_dates::{self, RecordTime};
use crate::error::{BadLine, ErrorKind, ReadError};
use crate::file::records::{Decoded, Records};
use crate::options::ReadOptions;

/// Buffers a whole input, and releases it in time order.
pub(crate) struct Sorter<R: Records> {
    unsorted: Vec<Held<R::Head>>,
    sorted: vec::IntoIter<Held<R::Head>>,
    /// The values of all buffered records, concatenated.
    values: Vec<Value>,
    /// The most records plus values that may be buffered.
    limit: usize,
    /// The current time, for detecting dates in the future.
    now: Option<Timestamp>,
}

/// A buffered record. `values` is the range that its values take in [`Sorter::values`].
struct Held<Head> {
    /// The record's time and line number.
    stamp: RecordTime,
    /// The record's event type, or its metadata if it is a reading.
    head: Head,
    values: Range<usize>,
}

impl<R: Records> Sorter<R> {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        Self {
            unsorted: Vec::new(),
            sorted: vec::IntoIter::default(),
            values: Vec::new(),
            limit: options.sort_limit.unwrap_or(usize::MAX),
            now: options.now,
        }
    }

    /// The records whose dates are wrong, by their indexes in `records`.
    fn find_wrong_dates(&self, records: &[Held<R::Head>]) -> BTreeMap<usize, BadLine> {
        let times = Vec::from_iter(records.iter().map(|record| record.stamp));
        wrong_dates::find_wrong_dates(&times, self.now)
    }

    /// Moves the records from `decoded` into the buffer. Fails if that exceeds the size limit.
    pub(crate) fn hold(&mut self, decoded: &mut Decoded<R>) -> Result<(), ReadError> {
        for (stamp, (_, head, values)) in RecordTime::all(decoded).zip(decoded.records.records()) {
            let start = self.values.len();
            self.values.extend_from_slice(values);
            self.unsorted.push(Held { stamp, head, values: start..self.values.len() });
        }
        decoded.records.clear();
        decoded.lines.clear();
        if self.unsorted.len() + self.values.len() > self.limit {
            let message = format!("there are over {} rows and values", self.limit);
            return Err(ReadError::new(ErrorKind::TooLarge, None, message));
        }
        Ok(())
    }

    /// Sorts the records. Those with wrong dates are dropped, and appended to `bad_lines`.
    pub(crate) fn sort(&mut self, bad_lines: &mut Vec<BadLine>) {
        let mut records = mem::take(&mut self.unsorted);
        // Reverse a newest-first file before the stable sort, since it also lists simultaneous
        // events from last to first.
        if is_newest_first(&records) {
            records.reverse();
        }
        // Look for wrong dates in file order first. Trust the result only if the other records are
        // in order and the wrong dates lie well outside their range. Otherwise sort, and look
        // again.
        let mut wrong = self.find_wrong_dates(&records);
        let right = (0..records.len()).filter(|at| !wrong.contains_key(at));
        let right = Vec::from_iter(right.map(|at| records[at].stamp.time.millis()));
        let is_apart = |at: &usize| is_apart_from(&right, records[*at].stamp.time.millis());
        if !right.is_sorted() || !wrong.keys().all(is_apart) {
            records.sort_by_key(|record| record.stamp.time);
            wrong = self.find_wrong_dates(&records);
        }
        let mut indexes = 0..;
        records.retain(|_| indexes.next().is_some_and(|at| !wrong.contains_key(&at)));
        let by_line = wrong.into_values().map(|mut bad| {
            bad.problem.hint = None;
            (bad.line, bad)
        });
        bad_lines.extend(BTreeMap::from_iter(by_line).into_values());
        self.sorted = records.into_iter();
    }

    /// Moves up to `limit` sorted records into `batch`.
    pub(crate) fn release(&mut self, batch: &mut R, limit: usize) {
        for Held { stamp, head, values } in self.sorted.by_ref().take(limit) {
            batch.push(stamp.time, head, self.values[values].iter_mut().map(mem::take));
        }
    }
}

/// Whether a time lies outside the range of the sorted times by more than ten average gaps.
fn is_apart_from(sorted_ms: &[i64], time_ms: i64) -> bool {
    let Some((first_ms, last_ms)) = sorted_ms.first().zip(sorted_ms.last()) else { return true };
    let margin_ms = 10 * (last_ms - first_ms) / sorted_ms.len() as i64;
    !(first_ms - margin_ms..=last_ms + margin_ms).contains(&time_ms)
}

/// Whether time goes back between neighbouring records over twice as often as forward. In a
/// shuffled file the two are about equal, so a simple majority is not enough.
fn is_newest_first<Head>(records: &[Held<Head>]) -> bool {
    let steps = || records.windows(2).map(|pair| pair[1].stamp.time.cmp(&pair[0].stamp.time));
    let (back, forward) = (steps().filter(|it| it.is_lt()), steps().filter(|it| it.is_gt()));
    back.count() > 2 * forward.count()
}
