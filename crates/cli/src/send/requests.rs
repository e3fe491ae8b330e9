//! Numbers readings, and packs them into requests.

use portent_event::Readings;
use portent_proto::TableWriter;
use portent_proto::ingest::v1::{SendRequest, Tick};
use tokio::sync::mpsc;

/// Large enough to hide a round trip, and well within what ingest takes.
const REQUEST_BYTES: usize = 2 << 20;
const TICK_BYTES: usize = 24;

pub(super) struct Requests {
    runs: mpsc::Receiver<Readings>,
    /// The run at hand, and how many of its readings have been packed.
    run: Readings,
    packed: usize,
    sender: String,
    numbered: u64,
}

impl Requests {
    pub(super) fn new(runs: mpsc::Receiver<Readings>) -> Self {
        let sender = format!("send-{:032x}", fastrand::u128(..));
        Self { runs, run: Readings::default(), packed: 0, sender, numbered: 0 }
    }

    /// All that has been read, up to the size of a request. Nothing is lost if this is dropped.
    pub(super) async fn next(&mut self) -> Option<SendRequest> {
        while self.packed == self.run.len() {
            (self.run, self.packed) = (self.runs.recv().await?, 0);
        }
        let (mut table, mut ticks, mut rows, mut bytes) =
            (TableWriter::default(), Vec::new(), 0, 0);
        let first_number = self.numbered + 1;
        loop {
            for (reading, values) in self.run.iter().skip(self.packed) {
                if bytes >= REQUEST_BYTES {
                    break;
                } else if reading.shape.is_some() {
                    table.push(reading, values);
                    rows += 1;
                    bytes += portent_ingest::size_of_row(reading, values);
                } else {
                    ticks.push(Tick { after_readings: rows, time_ms: reading.time.millis() });
                    bytes += TICK_BYTES;
                }
                self.packed += 1;
                self.numbered += 1;
            }
            if bytes < REQUEST_BYTES
                && let Ok(run) = self.runs.try_recv()
            {
                (self.run, self.packed) = (run, 0);
            } else {
                let (table, sender) = (Some(table.take()), self.sender.clone());
                return Some(SendRequest {
                    table,
                    ticks,
                    sender,
                    first_number,
                    readings: Vec::new(),
                });
            }
        }
    }
}
