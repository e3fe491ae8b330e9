//! Cuts a run into a batch for each partition.

use std::sync::Arc;

use portent_event::{Reading, Shape, Value};
use portent_proto::TableWriter;
use portent_proto::event::v1::{Clock, Stamp};
use portent_proto::reading::v1::ReadingBatch;
use portent_runtime::streams::partition_of;

use crate::run::Run;

/// A run is cut once a partition's share reaches this, so that a batch fits a message.
const BATCH_BYTES: usize = 190 << 10;

/// A row's shape index, time and number, and the kinds of its entity and id, at their longest.
const ROW_BYTES: usize = 32;

/// How many shapes are remembered as counted. Any others count again for each row.
const FEW_SHAPES: usize = 32;

pub(super) struct Splitter {
    pub(super) blank: ReadingBatch,
    replica: String,
    /// How many readings this replica has numbered in its own name.
    numbered: u64,
    shares: Vec<Share>,
    shapes: Vec<Arc<Shape>>,
    shape_bytes: usize,
}

#[derive(Default)]
struct Share {
    rows: TableWriter,
    bytes: usize,
}

impl Splitter {
    pub(super) fn new(blank: ReadingBatch, replica: &str, partitions: u32) -> Self {
        let shares = (0..partitions).map(|_| Share::default()).collect();
        let replica = replica.to_owned();
        Self { blank, replica, numbered: 0, shares, shapes: Vec::new(), shape_bytes: 0 }
    }

    /// Takes readings of a run until a batch is full, and returns the batches with their
    /// partitions. There are none once the readings have run out.
    pub(super) fn cut<'a>(
        &mut self,
        run: &Run,
        readings: &mut impl Iterator<Item = (&'a Reading, &'a [Value])>,
    ) -> Vec<(u32, ReadingBatch)> {
        let is_replay = self.blank.clock() == Clock::Replay;
        let numbers_them = is_replay && run.sender.is_empty();
        let (mut first, mut last) = (None, Stamp::START);
        for (reading, values) in readings {
            if reading.shape.is_none() && !is_replay {
                continue;
            }
            let mut reading = reading.clone();
            if numbers_them {
                self.numbered += 1;
                reading.number = self.numbered;
            } else if run.sender.is_empty() {
                reading.number = 0;
            }
            if is_replay {
                reading.time = reading.time.max(last.time());
            }
            last = Stamp::of(&reading);
            first.get_or_insert(last);
            if self.add(&reading, values) >= BATCH_BYTES {
                break;
            }
        }
        if first.is_none() {
            return Vec::new();
        }

        self.shapes.clear();
        self.shape_bytes = 0;
        let sender = if numbers_them { &self.replica } else { &run.sender };
        let batch = |Share { mut rows, .. }| ReadingBatch {
            readings: Some(rows.take()),
            arrival_ms: run.arrival.millis(),
            sender: sender.clone(),
            first,
            last: Some(last),
            ..self.blank.clone()
        };
        // On the replay clock, a batch with no rows passes the time on.
        let shares = (0..).zip(&mut self.shares);
        let shares = shares.filter(|(_, share)| is_replay || !share.rows.is_empty());
        shares.map(|(partition, share)| (partition, batch(std::mem::take(share)))).collect()
    }

    /// Returns the most that the reading's batch takes by now.
    fn add(&mut self, reading: &Reading, values: &[Value]) -> usize {
        let Some(shape) = &reading.shape else { return 0 };
        if !self.shapes.iter().any(|known| Arc::ptr_eq(known, shape)) {
            let names = shape.fields.iter().chain([&shape.ty]);
            self.shape_bytes += names.map(|name| name.len() + 4).sum::<usize>();
            if self.shapes.len() < FEW_SHAPES {
                self.shapes.push(shape.clone());
            }
        }
        let partition = partition_of(reading.entity.as_str(), self.shares.len() as u32);
        let share = &mut self.shares[partition as usize];
        share.rows.push(reading, values);
        share.bytes += size_of_row(reading, values);
        share.bytes + self.shape_bytes
    }
}

/// The most that a reading takes in a table, but for its shape.
pub fn size_of_row(reading: &Reading, values: &[Value]) -> usize {
    let names = reading.entity.as_bytes().len() + reading.id.as_bytes().len();
    ROW_BYTES + names + size_of_values(values)
}

fn size_of_values(values: &[Value]) -> usize {
    let size = |value: &Value| match value {
        Value::Text(text) => 5 + text.as_bytes().len(),
        Value::List(items) => 5 + size_of_values(items),
        _ => 11,
    };
    values.iter().map(size).sum()
}
