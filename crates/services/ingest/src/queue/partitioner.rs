//! Splits incoming readings into a `ReadingBatch` for each partition.

use portent_event::{Reading, Text, Value};
use portent_proto::event::v1::{Clock, Stamp};
use portent_proto::reading::v1::ReadingBatch;
use portent_proto::{Table, TableWriter};
use portent_runtime::streams::partition_of;

use crate::batch::{BatchItem, IngestBatch};

/// When any partition's batch reaches this size, all partitions' batches are finished, so that each
/// fits in a NATS message.
const BATCH_BYTES: usize = 190 << 10;

/// An upper bound on the fixed part of an encoded reading: its shape index, time and sequence
/// number, and the headers of its entity and id.
const ROW_BYTES: usize = 32;

/// An upper bound on the encoded size of one entry of `undated_rows`.
const UNDATED_BYTES: usize = 3;

pub(super) struct Partitioner {
    /// The fields that are the same in every `ReadingBatch`, which starts as a copy of this.
    pub(super) template: ReadingBatch,
    /// This replica's name, which is the sender of the readings that it numbers itself.
    replica: String,
    /// How many readings this replica has given a sequence number. It does so on the replay clock,
    /// for senders that give none.
    numbered: u64,
    buffers: Vec<PartitionBuffer>,
    /// A cache of the last entity and its partition, as a device's readings mostly come together.
    last_entity: Option<(Text, usize)>,
}

/// The readings collected for one partition.
#[derive(Default)]
struct PartitionBuffer {
    table: TableWriter,
    /// How many readings `table` holds, not counting ticks.
    rows: u32,
    /// The indexes of the rows listed in `IngestBatch::undated`, which are dated by their arrival.
    undated_rows: Vec<u32>,
}

impl PartitionBuffer {
    fn take_table(&mut self) -> Table {
        self.rows = 0;
        self.table.take()
    }
}

impl Partitioner {
    pub(super) fn new(template: ReadingBatch, replica: &str, partitions: u32) -> Self {
        let buffers = (0..partitions).map(|_| PartitionBuffer::default()).collect();
        let replica = replica.to_owned();
        Self { template, replica, numbered: 0, buffers, last_entity: None }
    }

    /// Takes readings until one partition's batch is full, and returns each batch with its
    /// partition. The result is empty once the readings have run out.
    pub(super) fn next_batches<'a>(
        &mut self,
        input: &IngestBatch,
        readings: &mut impl Iterator<Item = BatchItem<'a>>,
    ) -> Vec<(u32, ReadingBatch)> {
        let is_replay = self.template.clock() == Clock::Replay;
        let assigns_numbers = is_replay && input.sender.is_empty();
        let (mut first, mut last) = (None, Stamp::START);
        for BatchItem { reading, values, is_undated } in readings {
            if reading.shape.is_none() && !is_replay {
                continue;
            }
            let mut stamp = Stamp::of(reading);
            if assigns_numbers {
                self.numbered += 1;
                stamp.number = self.numbered;
            } else if input.sender.is_empty() {
                stamp.number = 0;
            }
            if is_replay {
                stamp.time_ms = stamp.time_ms.max(last.time_ms);
            }
            last = stamp;
            first.get_or_insert(last);
            let buffer = self.buffer_of(&reading.entity);
            buffer.table.push_at(stamp, reading, values);
            buffer.undated_rows.extend(is_undated.then_some(buffer.rows));
            buffer.rows += u32::from(reading.shape.is_some());
            if buffer.table.bytes() + UNDATED_BYTES * buffer.undated_rows.len() >= BATCH_BYTES {
                break;
            }
        }
        if first.is_none() {
            return Vec::new();
        }

        let sender = if assigns_numbers { &self.replica } else { &input.sender };
        let batch = |buffer: &mut PartitionBuffer| ReadingBatch {
            readings: Some(buffer.take_table()),
            undated_rows: std::mem::take(&mut buffer.undated_rows),
            arrival_ms: input.arrival.millis(),
            sender: sender.clone(),
            is_from_broker: input.is_from_broker,
            first,
            last: Some(last),
            ..self.template.clone()
        };
        // On the replay clock every partition gets a batch, as even an empty one advances its time.
        let buffers = (0..).zip(&mut self.buffers);
        let buffers = buffers.filter(|(_, buffer)| is_replay || buffer.rows > 0);
        buffers.map(|(partition, buffer)| (partition, batch(buffer))).collect()
    }

    #[inline]
    fn buffer_of(&mut self, entity: &Text) -> &mut PartitionBuffer {
        self.last_entity.take_if(|(last, _)| last != entity);
        let find =
            || (entity.clone(), partition_of(entity.as_str(), self.buffers.len() as u32) as usize);
        let partition = self.last_entity.get_or_insert_with(find).1;
        &mut self.buffers[partition]
    }
}

/// An upper bound on a reading's encoded size in a table, not counting its shape. Senders use it to
/// keep requests within the size limit.
pub fn max_encoded_size(reading: &Reading, values: &[Value]) -> usize {
    let names = reading.entity.as_bytes().len() + reading.id.as_bytes().len();
    ROW_BYTES + names + size_of_values(values)
}

/// An upper bound on the encoded size of `values`.
fn size_of_values(values: &[Value]) -> usize {
    let size = |value: &Value| match value {
        Value::Text(text) => 5 + text.as_bytes().len(),
        Value::List(items) => 5 + size_of_values(items),
        _ => 11,
    };
    values.iter().map(size).sum()
}
