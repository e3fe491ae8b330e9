//! Numbers readings, and packs them into requests.

use portent_event::Readings;
use portent_proto::TableWriter;
use portent_proto::ingest::v1::{SendRequest, Tick};
use tokio::sync::mpsc;

/// The target size of a request: large enough to make the cost of a round trip negligible, and well
/// within ingest's limit.
const REQUEST_BYTES: usize = 2 << 20;
/// The approximate encoded size of a tick, which counts towards [`REQUEST_BYTES`].
const TICK_BYTES: usize = 24;

/// Turns a queue of batches of readings into numbered requests.
pub(super) struct RequestPacker {
    batches: mpsc::Receiver<Readings>,
    /// The batch that is being packed.
    batch: Readings,
    /// How many readings of `batch` have been packed.
    packed: usize,
    /// This sender's random id. With the readings' numbers, it lets ingest recognise a request that
    /// is sent again.
    sender: String,
    /// The sequence number of the last reading or tick packed.
    last_number: u64,
}

impl RequestPacker {
    pub(super) fn new(batches: mpsc::Receiver<Readings>) -> Self {
        let sender = format!("send-{:032x}", fastrand::u128(..));
        Self { batches, batch: Readings::default(), packed: 0, sender, last_number: 0 }
    }

    /// Packs the readings that are ready, up to the size of a request. Returns `None` at the end of
    /// the input. Cancel-safe.
    pub(super) async fn next(&mut self) -> Option<SendRequest> {
        while self.packed == self.batch.len() {
            (self.batch, self.packed) = (self.batches.recv().await?, 0);
        }
        let mut table = TableWriter::default();
        let mut ticks = Vec::new();
        let mut rows = 0;
        let mut bytes = 0;
        let first_number = self.last_number + 1;
        loop {
            for (reading, values) in self.batch.iter().skip(self.packed) {
                if bytes >= REQUEST_BYTES {
                    break;
                } else if reading.shape.is_some() {
                    table.push(reading, values);
                    rows += 1;
                    bytes += portent_ingest::max_encoded_size(reading, values);
                } else {
                    ticks.push(Tick { after_readings: rows, time_ms: reading.time.millis() });
                    bytes += TICK_BYTES;
                }
                self.packed += 1;
                self.last_number += 1;
            }
            if bytes < REQUEST_BYTES
                && let Ok(batch) = self.batches.try_recv()
            {
                (self.batch, self.packed) = (batch, 0);
            } else {
                let table = Some(table.take());
                let sender = self.sender.clone();
                let readings = Vec::new();
                return Some(SendRequest { table, ticks, sender, first_number, readings });
            }
        }
    }
}
