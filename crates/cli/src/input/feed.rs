//! Hands a reader's batches to a consumer, on this thread or from another.

use std::sync::mpsc;
use std::{panic, thread};

use anyhow::Context;
use portent_event::Batch;
use portent_formats::{BadLine, EventReader, ReadError, UnknownTypes};

/// Enough to keep both threads busy, and few enough to stay in the processor's cache.
const DELIVERIES_IN_FLIGHT: usize = 4;

/// What one read gave.
#[derive(Default)]
pub(super) struct Delivery {
    pub(super) batch: Batch,
    pub(super) bad_lines: Vec<BadLine>,
    /// Warnings and notes, each with its line if it has one.
    pub(super) remarks: Vec<(Option<u64>, String)>,
}

/// How the input ended, if the consumer did not fail first.
pub(super) type Ending = Result<UnknownTypes, ReadError>;

pub(super) struct Feed {
    pub(super) reader: EventReader,
    /// Whether to say, once, that the reader waits for later lines. A live source seems stuck then.
    pub(super) announces_waiting: bool,
}

impl Feed {
    pub(super) fn run(
        mut self,
        mut consume: impl FnMut(&Delivery) -> anyhow::Result<()>,
    ) -> anyhow::Result<Ending> {
        let mut delivery = Delivery::default();
        loop {
            match self.fill(&mut delivery) {
                None => consume(&delivery)?,
                Some(ending) => return Ok(ending),
            }
        }
    }

    /// Reads on a second thread. That is left behind if `consume` fails, as it may be blocked on a
    /// source that never ends.
    pub(super) fn run_beside(
        mut self,
        mut consume: impl FnMut(&Delivery) -> anyhow::Result<()>,
    ) -> anyhow::Result<Ending> {
        let (send_full, full) = mpsc::sync_channel(DELIVERIES_IN_FLIGHT);
        let (send_used, used) = mpsc::sync_channel(DELIVERIES_IN_FLIGHT);
        let read = move || {
            let fresh = (0..DELIVERIES_IN_FLIGHT).map(|_| Delivery::default());
            for mut delivery in fresh.chain(used) {
                if let Some(ending) = self.fill(&mut delivery) {
                    return Some(ending);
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
    fn fill(&mut self, delivery: &mut Delivery) -> Option<Ending> {
        match self.reader.read(&mut delivery.batch, &mut delivery.bad_lines) {
            Ok(true) => {}
            Ok(false) => return Some(Ok(self.reader.unknown_types().clone())),
            Err(error) => return Some(Err(error)),
        }
        let warnings = self.reader.take_warnings().into_iter();
        delivery.remarks = warnings.map(|warning| (None, format!("warning: {warning}"))).collect();
        if let Some(question) = self.reader.open_question().filter(|_| self.announces_waiting) {
            let note = format!("note: waiting for later lines to settle this: {question}");
            delivery.remarks.push((question.line(), note));
            self.announces_waiting = false;
        }
        None
    }
}
