//! Keeps wrong dates out of the records, and notices if they are out of order or else sorts them.

mod check;
mod records;
mod sorter;
mod wrong_dates;

use std::mem;

use self::check::OrderCheck;
pub(crate) use self::records::Records;
pub(crate) use self::sorter::Sorter;
pub(crate) use self::wrong_dates::Outlook;
use self::wrong_dates::{Stamp, Verdict, WrongDates};
use crate::decoder::Decoded;
use crate::{ReadError, ReadOptions};

/// Passes records on in the order that they come in.
pub(crate) struct Sequencer<R> {
    dates: WrongDates,
    order: OrderCheck,
    /// The first of these is in doubt until more have come.
    held: R,
    held_stamps: Vec<Stamp>,
}

impl<R: Records> Sequencer<R> {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        Self {
            dates: WrongDates::new(options.now),
            order: OrderCheck::default(),
            held: R::default(),
            held_stamps: Vec::new(),
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.held_stamps.is_empty()
    }

    /// Whether the input would be refused if it ended here.
    pub(crate) fn suspects_disorder(&self) -> bool {
        self.order.is_suspect()
    }

    /// Takes the records out of `decoded`, and appends those that can go on to `batch`.
    pub(crate) fn admit(
        &mut self,
        decoded: &mut Decoded<R>,
        outlook: Outlook,
        batch: &mut R,
    ) -> Result<(), ReadError> {
        let mut passed = 0;
        if !self.is_waiting() {
            for Stamp { time, line, .. } in Stamp::all(decoded) {
                if self.dates.doubts(time) {
                    break;
                }
                self.dates.accept(time);
                self.order.note(time, line)?;
                passed += 1;
            }
        }
        if passed == decoded.lines.len() && !self.is_waiting() && batch.is_empty() {
            mem::swap(batch, &mut decoded.records);
        } else {
            self.judge(decoded, passed, outlook, batch)?;
        }
        decoded.records.clear();
        decoded.lines.clear();
        if outlook == Outlook::End { self.order.finish() } else { Ok(()) }
    }

    /// Goes through the held records and then the new, of which so many have passed already.
    #[cold]
    fn judge(
        &mut self,
        decoded: &mut Decoded<R>,
        passed: usize,
        outlook: Outlook,
        batch: &mut R,
    ) -> Result<(), ReadError> {
        let (held, mut stamps) = (mem::take(&mut self.held), mem::take(&mut self.held_stamps));
        stamps.extend(Stamp::all(decoded));
        for (at, (time, head, values)) in
            held.records().chain(decoded.records.records()).enumerate()
        {
            let verdict = match at < passed {
                true => None,
                false if self.is_waiting() => Some(Verdict::Open),
                false => Some(self.dates.judge(&stamps[at..], outlook)),
            };
            match verdict {
                Some(Verdict::Wrong(bad)) => {
                    // The readings of one message share their line.
                    if decoded.bad_lines.last() != Some(&bad) {
                        decoded.bad_lines.push(bad);
                    }
                    continue;
                }
                Some(Verdict::Open) => {
                    self.held.push(time, head, values.iter().cloned());
                    self.held_stamps.push(stamps[at]);
                    continue;
                }
                Some(Verdict::Right) => self.order.note(time, stamps[at].line)?,
                None => {}
            }
            batch.push(time, head, values.iter().cloned());
        }
        Ok(())
    }
}
