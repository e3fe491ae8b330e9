//! What a service implements, and what it is given.

mod checkpoint;
mod partition;
mod peek;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;
use portent_proto::MalformedTable;
use portent_proto::reading::v1::{DeadLetter, DeadLetterLog};
use prost::Message;

use crate::Platform;
use crate::streams::DEAD;

/// How much of a rejected payload a dead letter keeps.
const MAX_DEAD_PAYLOAD_BYTES: usize = 512 << 10;

/// One partition's work. The same state and input must give the same output, in the same pieces.
pub trait Stage: Send + 'static {
    /// Processes one message, and returns how many events or other items it held.
    fn handle(&mut self, input: &Input, outbox: &mut Outbox) -> Result<usize, StageError>;

    /// All of its state, as the stage is later opened with.
    fn save(&self) -> Vec<u8>;
}

/// Where a stage fits in.
#[derive(Clone, Copy)]
pub struct StageSpec {
    /// Names its leases, checkpoints, metrics and spans.
    pub name: &'static str,
    /// How many partitions it has.
    pub partitions: u32,
    /// The filter that a partition reads.
    pub input: fn(u32) -> String,
}

/// One message of a partition's log.
#[derive(Clone, Debug, Default)]
pub struct Input {
    /// Its place in the stream, from which ids can be made.
    pub sequence: u64,
    /// Its content.
    pub payload: Bytes,
    /// When it was stored, in epoch milliseconds.
    pub stored_ms: i64,
    /// Whether messages before it were lost.
    pub follows_gap: bool,
}

/// Why a stage did not process a message.
#[derive(Debug, thiserror::Error)]
pub enum StageError {
    /// The message goes to the dead letters, and the stage goes on.
    #[error("a message is malformed: {0}")]
    Malformed(String),
    /// The partition starts again from its checkpoint.
    #[error(transparent)]
    Fatal(#[from] anyhow::Error),
}

impl From<prost::DecodeError> for StageError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<MalformedTable> for StageError {
    fn from(error: MalformedTable) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// What a stage has to say about one message.
#[derive(Debug, Default)]
pub struct Outbox {
    /// The stage and its partition, as one subject token.
    writer: String,
    sequence: u64,
    stored_ms: i64,
    pieces: Vec<(String, Bytes)>,
}

impl Outbox {
    /// Sends a message of repeated fields, to a subject that no other partition writes.
    pub fn send(&mut self, subject: String, message: &impl Message) {
        self.pieces.push((subject, message.encode_to_vec().into()));
    }

    /// Sends a dead letter, with its id and time filled in.
    pub fn reject(&mut self, mut letter: DeadLetter) {
        letter.id = format!("{}-{}-{}", self.writer, self.sequence, self.pieces.len());
        letter.time_ms = self.stored_ms;
        letter.truncated |= letter.payload.len() > MAX_DEAD_PAYLOAD_BYTES;
        letter.payload.truncate(MAX_DEAD_PAYLOAD_BYTES);
        crate::telemetry::count_dead_letter(&letter.source);
        let subject = format!("{}.{}", DEAD.name, self.writer);
        self.send(subject, &DeadLetterLog { letters: vec![letter] });
    }

    /// Takes out each subject with its payload, in the order they were sent.
    pub fn drain(&mut self) -> impl Iterator<Item = (String, Bytes)> {
        self.pieces.drain(..)
    }
}

impl Platform {
    /// Runs this replica's share of a stage until shutdown. `open` gives a partition's stage from
    /// what it last [saved](Stage::save), which is empty if it never has.
    pub async fn run_stage<S: Stage>(
        &self,
        spec: StageSpec,
        open: impl Fn(u32, Bytes) -> anyhow::Result<S> + Send + Sync + 'static,
    ) -> anyhow::Result<()> {
        let context = Arc::new(partition::Context::new(self.clone(), spec)?);
        let open = Arc::new(open);
        self.lead(spec.name, spec.partitions, move |partition, lease| {
            let (context, open) = (context.clone(), open.clone());
            async move { partition::run(&context, partition, lease, &*open).await }
        })
        .await
    }
}
