//! Passes a reader's batches to a consumer, reading on the same thread or on a second one.

use std::sync::mpsc;
use std::{panic, thread};

use anyhow::Context;
use portent_event::{Batch, Readings};
use portent_formats::{BadLine, EventReader, Problem, ReadError, ReadingReader};

use super::faults::{FaultReporter, message_with_flag_hint};

/// How many batches are in flight: enough to keep both threads busy, and few enough to stay in the
/// processor's cache.
const BATCHES_IN_FLIGHT: usize = 4;

/// A reader of events or of readings.
pub(super) trait BatchReader: Send + 'static {
    type Batch: Default + Send;

    /// Reads the next batch, and its bad lines. Returns `false` at the end of the input.
    fn read(&mut self, batch: &mut Self::Batch, bad: &mut Vec<BadLine>) -> Result<bool, ReadError>;
    fn take_warnings(&mut self) -> Vec<Problem>;
    /// An ambiguity, such as the order of day and month, that later lines may still resolve.
    fn pending_ambiguity(&self) -> Option<&ReadError>;
    fn is_empty(batch: &Self::Batch) -> bool;
}

macro_rules! impl_reader {
    ($reader:ty, $batch:ty) => {
        impl BatchReader for $reader {
            type Batch = $batch;

            fn read(
                &mut self,
                out: &mut $batch,
                bad: &mut Vec<BadLine>,
            ) -> Result<bool, ReadError> {
                self.read(out, bad)
            }

            fn take_warnings(&mut self) -> Vec<Problem> {
                self.take_warnings()
            }

            fn pending_ambiguity(&self) -> Option<&ReadError> {
                self.pending_ambiguity()
            }

            fn is_empty(batch: &$batch) -> bool {
                batch.is_empty()
            }
        }
    };
}

impl_reader!(EventReader, Batch);
impl_reader!(ReadingReader, Readings);

/// The result of reading one batch: the batch, its bad lines and any messages for the user.
#[derive(Default)]
pub(super) struct ReadOutput<B> {
    pub(super) batch: B,
    pub(super) bad_lines: Vec<BadLine>,
    /// Warnings and notes, each with its line number if it has one.
    pub(super) remarks: Vec<(Option<u64>, String)>,
}

/// Reads batches until the input ends, and passes each to a consumer.
pub(super) struct ReadLoop<R> {
    pub(super) reader: R,
    /// Whether to say, once, that the reader is waiting for later lines to resolve an ambiguity.
    /// Without the note, a live source would seem stuck.
    pub(super) announces_waiting: bool,
}

impl<R: BatchReader> ReadLoop<R> {
    /// Reads on this thread, and returns the reader at the end of the input. The outer error comes
    /// from `consume`, and the inner one from the reader.
    pub(super) fn run(
        mut self,
        mut consume: impl FnMut(&ReadOutput<R::Batch>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Result<R, ReadError>> {
        let mut output = ReadOutput::default();
        loop {
            match self.fill(&mut output) {
                None => consume(&output)?,
                Some(outcome) => return Ok(outcome.map(|()| self.reader)),
            }
        }
    }

    /// As [`Self::run`], but reads on a second thread. If `consume` fails, that thread is not
    /// joined, as it may be blocked on a source that never ends.
    pub(super) fn run_threaded(
        mut self,
        mut consume: impl FnMut(&ReadOutput<R::Batch>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Result<R, ReadError>> {
        let (send_full, full) = mpsc::sync_channel(BATCHES_IN_FLIGHT);
        let (send_used, used) = mpsc::sync_channel(BATCHES_IN_FLIGHT);
        let read = move || {
            let fresh = (0..BATCHES_IN_FLIGHT).map(|_| ReadOutput::default());
            for mut output in fresh.chain(used) {
                if let Some(outcome) = self.fill(&mut output) {
                    return Some(outcome.map(|()| self.reader));
                }
                send_full.send(output).ok()?;
            }
            None
        };
        let spawned = thread::Builder::new().name("input".to_owned()).spawn(read);
        let reader_thread = spawned.context("cannot start a thread to read the input")?;

        for output in full {
            consume(&output)?;
            // Return the buffers for reuse. This fails only if the reader thread has finished.
            let _ = send_used.send(output);
        }
        let outcome = reader_thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
        Ok(outcome.expect("both channels were open until the input ended"))
    }

    /// Reads the next batch into `output`, and returns `None`. Returns `Some(Ok(()))` at the end of
    /// the input, and `Some(Err(_))` if reading fails.
    fn fill(&mut self, output: &mut ReadOutput<R::Batch>) -> Option<Result<(), ReadError>> {
        match self.reader.read(&mut output.batch, &mut output.bad_lines) {
            Ok(true) => {}
            Ok(false) => return Some(Ok(())),
            Err(error) => return Some(Err(error)),
        }
        let warnings = self.reader.take_warnings().into_iter();
        output.remarks = warnings
            .map(|warning| (None, format!("warning: {}", message_with_flag_hint(&warning))))
            .collect();
        if let Some(ambiguity) = self.reader.pending_ambiguity().filter(|_| self.announces_waiting)
        {
            let problem = message_with_flag_hint(ambiguity.problem());
            let note = format!("note: waiting for later lines to settle this: {problem}");
            output.remarks.push((ambiguity.line(), note));
            self.announces_waiting = false;
        }
        None
    }
}

impl<B> ReadOutput<B> {
    /// Prints the remarks, and passes the bad lines to `reporter`, which counts and prints them.
    pub(super) fn report(&self, reporter: &mut FaultReporter) {
        for (line, remark) in &self.remarks {
            eprintln!("{}: {remark}", reporter.place(*line));
        }
        for bad in &self.bad_lines {
            let place = reporter.place(Some(bad.line));
            reporter.report_fault(&place, &message_with_flag_hint(&bad.problem), bad.is_skipped);
        }
    }
}
