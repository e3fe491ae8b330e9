//! Hands a reader's batches to a consumer, on this thread or from another.

use std::sync::mpsc;
use std::{panic, thread};

use anyhow::Context;
use portent_event::{Batch, Readings};
use portent_formats::{BadLine, EventReader, Problem, ReadError, ReadingReader};

use super::with_flags;

/// Enough to keep both threads busy, and few enough to stay in the processor's cache.
const DELIVERIES_IN_FLIGHT: usize = 4;

/// A reader of events or of readings.
pub(super) trait Reader: Send + 'static {
    type Batch: Default + Send;

    fn read(&mut self, batch: &mut Self::Batch, bad: &mut Vec<BadLine>) -> Result<bool, ReadError>;
    fn take_warnings(&mut self) -> Vec<Problem>;
    fn open_question(&self) -> Option<&ReadError>;
    fn is_empty(batch: &Self::Batch) -> bool;
}

macro_rules! impl_reader {
    ($reader:ty, $batch:ty) => {
        impl Reader for $reader {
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

            fn open_question(&self) -> Option<&ReadError> {
                self.open_question()
            }

            fn is_empty(batch: &$batch) -> bool {
                batch.is_empty()
            }
        }
    };
}

impl_reader!(EventReader, Batch);
impl_reader!(ReadingReader, Readings);

/// What one read gave.
#[derive(Default)]
pub(super) struct Delivery<B> {
    pub(super) batch: B,
    pub(super) bad_lines: Vec<BadLine>,
    /// Warnings and notes, each with its line if it has one.
    pub(super) remarks: Vec<(Option<u64>, String)>,
}

pub(super) struct Feed<R> {
    pub(super) reader: R,
    /// Whether to say, once, that the reader waits for later lines. A live source seems stuck then.
    pub(super) announces_waiting: bool,
}

impl<R: Reader> Feed<R> {
    /// Gives the reader back at the end of the input.
    pub(super) fn run(
        mut self,
        mut consume: impl FnMut(&Delivery<R::Batch>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Result<R, ReadError>> {
        let mut delivery = Delivery::default();
        loop {
            match self.fill(&mut delivery) {
                None => consume(&delivery)?,
                Some(ending) => return Ok(ending.map(|()| self.reader)),
            }
        }
    }

    /// Reads on a second thread. That is left behind if `consume` fails, as it may be blocked on a
    /// source that never ends.
    pub(super) fn run_beside(
        mut self,
        mut consume: impl FnMut(&Delivery<R::Batch>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Result<R, ReadError>> {
        let (send_full, full) = mpsc::sync_channel(DELIVERIES_IN_FLIGHT);
        let (send_used, used) = mpsc::sync_channel(DELIVERIES_IN_FLIGHT);
        let read = move || {
            let fresh = (0..DELIVERIES_IN_FLIGHT).map(|_| Delivery::default());
            for mut delivery in fresh.chain(used) {
                if let Some(ending) = self.fill(&mut delivery) {
                    return Some(ending.map(|()| self.reader));
                }
                send_full.send(delivery).ok()?;
            }
            None
        };
        let reading = thread::Builder::new().name("input".to_owned()).spawn(read);
        let reading = reading.context("cannot start a thread to read the input")?;

        for delivery in full {
            consume(&delivery)?;
            // This fails only once the reader has finished and needs no more.
            let _ = send_used.send(delivery);
        }
        let ending = reading.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
        Ok(ending.expect("both channels were open until the input ended"))
    }

    /// Returns the ending instead, if there is nothing left to deliver.
    fn fill(&mut self, delivery: &mut Delivery<R::Batch>) -> Option<Result<(), ReadError>> {
        match self.reader.read(&mut delivery.batch, &mut delivery.bad_lines) {
            Ok(true) => {}
            Ok(false) => return Some(Ok(())),
            Err(error) => return Some(Err(error)),
        }
        let warnings = self.reader.take_warnings().into_iter();
        delivery.remarks =
            warnings.map(|warning| (None, format!("warning: {}", with_flags(&warning)))).collect();
        if let Some(question) = self.reader.open_question().filter(|_| self.announces_waiting) {
            let doubt = with_flags(question.problem());
            let note = format!("note: waiting for later lines to settle this: {doubt}");
            delivery.remarks.push((question.line(), note));
            self.announces_waiting = false;
        }
        None
    }
}
