//! Runs in-memory copies of the stages over their unprocessed input, so that a backup need not hold
//! that input.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use portent_bus::now_ms;
use portent_proto::state::v1::{Cursor, PartitionState, SubjectCursor};

use crate::log::{Entry, Position, serial_after};
use crate::platform::Platform;
use crate::stage::{Outbox, Stage, StageSpec};

/// A copy of one partition's stage, with its unprocessed input.
struct OfflinePartition {
    name: &'static str,
    number: u32,
    /// The prefix of the subjects that the partition reads.
    input: String,
    stage: Box<dyn Stage>,
    unprocessed: VecDeque<Entry>,
}

/// Every stage's partitions in memory, each with its unprocessed input.
pub(super) struct OfflineRun {
    partitions: Vec<OfflinePartition>,
    /// For each subject, the last position of its writer's output that the backup already has.
    covered: HashMap<String, Position>,
    /// The installation's offset that is added to sequences when ids are made from them.
    id_base: u64,
    /// The last sequence assigned to a message that this run has produced. These sequences are
    /// higher than any in the real streams.
    sequence: u64,
}

impl OfflineRun {
    /// Creates a run with no partitions. `end` is the highest message sequence in the backup.
    pub(super) fn new(platform: &Platform, end: u64) -> Self {
        let id_base = platform.id_base;
        // Stages make ids by adding `id_base` to their input's sequences. Choose the first sequence
        // so that ids start at the current time in microseconds, or later. That avoids every id
        // that the running installation has used.
        let sequence = serial_after(id_base + end, now_ms()) - id_base;
        Self { partitions: Vec::new(), covered: HashMap::new(), id_base, sequence }
    }

    /// Adds one partition's stage, with the input that it has yet to process.
    pub(super) fn add(
        &mut self,
        spec: &StageSpec,
        number: u32,
        stage: Box<dyn Stage>,
        waiting: Vec<Entry>,
    ) {
        let input = (spec.input)(number).trim_end_matches('*').to_owned();
        let waiting = waiting.into();
        self.partitions.push(OfflinePartition {
            name: spec.name,
            number,
            input,
            stage,
            unprocessed: waiting,
        });
    }

    /// Notes that the backup has every message up to a reader's cursor.
    pub(super) fn mark_covered(&mut self, cursor: Cursor) {
        for (subject, SubjectCursor { input, part, .. }) in cursor.subjects {
            self.covered.insert(subject, Position { input, part });
        }
    }

    /// Runs the stages until no input is left. New messages that no stage reads, such as alarms,
    /// are passed to `keep`. Returns the highest number that a stage may have used in an id.
    pub(super) fn run_to_end(
        &mut self,
        mut keep: impl FnMut(String, u64, Bytes) -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        while let Some(busy) = self.partitions.iter().position(|it| !it.unprocessed.is_empty()) {
            let mut outbox = Outbox::of(self.partitions[busy].name, self.partitions[busy].number);
            while let Some(entry) = self.partitions[busy].unprocessed.pop_front() {
                let OfflinePartition { name, stage, .. } = &mut self.partitions[busy];
                outbox.run_handler((name, &mut **stage), &entry, self.id_base)?;
                for (part, (subject, payload)) in (0..).zip(outbox.drain()) {
                    if Some(&Position { input: entry.serial, part }) <= self.covered.get(&subject) {
                        continue;
                    }
                    self.sequence += 1;
                    match self.partitions.iter_mut().find(|it| subject.starts_with(&it.input)) {
                        None => keep(subject, self.sequence, payload)?,
                        Some(reader) => reader.unprocessed.push_back(Entry {
                            sequence: self.sequence,
                            // Use the highest serial number, so that the check against
                            // `self.covered` above never skips this message's output as already in
                            // the backup.
                            serial: u64::MAX,
                            subject,
                            payload,
                            stored_ms: entry.stored_ms,
                            ..Entry::default()
                        }),
                    }
                }
            }
        }
        Ok(self.id_base + self.sequence)
    }

    pub(super) fn states(&self) -> impl Iterator<Item = PartitionState> {
        self.partitions.iter().map(|it| {
            let state = it.stage.save().into();
            PartitionState { stage: it.name.to_owned(), partition: it.number, state }
        })
    }
}
