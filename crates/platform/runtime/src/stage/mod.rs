//! What a service implements, and what it is given.

mod keeper;
mod partition;
mod peek;
pub(crate) mod shelf;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;
use portent_proto::MalformedTable;
use portent_proto::reading::v1::{DeadLetter, DeadLetterLog};
use prost::Message;

use crate::Platform;
use crate::components::partitions_of;
use crate::health::Condition;
use crate::log::Entry;
use crate::streams::DEAD;

/// How much of a rejected payload a dead letter keeps.
const MAX_DEAD_PAYLOAD_BYTES: usize = 512 << 10;

/// One partition's work. The same state and input must give the same output, in the same pieces.
pub trait Stage: Send + 'static {
    /// Processes one message, and returns how many events or other items it held.
    fn handle(&mut self, input: &Input, outbox: &mut Outbox) -> Result<usize, StageError>;

    /// All of its state, as the stage is later opened with.
    fn save(&self) -> Vec<u8>;

    /// Says again what others must know of it, once its state has been restored or regrouped. Only
    /// the last message of each such subject counts.
    fn announce(&mut self, _outbox: &mut Outbox) {}

    /// When its partition keeps dying, it is shown the input that waits, in case that holds a remedy.
    /// Returns whether this message does, or nothing if the stage knows of no remedies.
    fn look_ahead(&mut self, _payload: Bytes) -> Option<bool> {
        None
    }
}

/// One partition of one installation.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// See [`Platform::installation`].
    pub installation: String,
    /// From 0.
    pub partition: u32,
    /// How many the installation has.
    pub partitions: u32,
}

/// Where a stage fits in.
#[derive(Clone, Copy)]
pub struct StageSpec {
    /// Names its leases, checkpoints, metrics and spans.
    pub name: &'static str,
    /// The filter that a partition reads.
    pub input: fn(u32) -> String,
    /// Gives a partition's stage from what it last [saved](Stage::save), which is empty if it
    /// never has.
    pub open: fn(Place, Bytes) -> anyhow::Result<Box<dyn Stage>>,
    /// From what each partition has saved with no input left, gives the state of each in an
    /// installation that has another number of them.
    pub regroup: Regroup,
}

type Regroup = fn(Vec<Bytes>, u32) -> anyhow::Result<Vec<Vec<u8>>>;

/// One message of a partition's log.
#[derive(Clone, Debug, Default)]
pub struct Input {
    /// Its number in the stream.
    pub sequence: u64,
    /// Tells it from a message that had the same number before a power loss.
    pub salt: String,
    /// Its content.
    pub payload: Bytes,
    /// When it was stored, in epoch milliseconds.
    pub stored_ms: i64,
    /// Whether messages before it were lost.
    pub follows_gap: bool,
}

impl Input {
    /// A name that no other message of the stream has had, from which ids can be made.
    pub fn id(&self) -> String {
        format!("{}{}", self.sequence, self.salt)
    }
}

/// Four letters from the time of storing. Ids that format 1 has given out have none.
fn salt_of(entry: &Entry) -> String {
    let letter =
        |place| char::from(b'a' + (entry.stored_ms / 26_i64.pow(place)).rem_euclid(26) as u8);
    if entry.serial == entry.sequence { String::new() } else { (0..4).map(letter).collect() }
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
    input_id: String,
    stored_ms: i64,
    pieces: Vec<(String, Bytes)>,
    incidents: Vec<(Condition, String, String)>,
}

impl Outbox {
    pub(crate) fn of(stage: &str, partition: u32) -> Self {
        Self { writer: format!("{stage}-{partition}"), ..Self::default() }
    }

    /// Has a stage handle a message, and returns how many items that held. A malformed one has none.
    pub(crate) fn fill(
        &mut self,
        (name, stage): (&str, &mut dyn Stage),
        entry: &Entry,
        id_base: u64,
    ) -> anyhow::Result<usize> {
        let Entry { stored_ms, follows_gap, ref subject, .. } = *entry;
        if entry.payload.is_empty() && !follows_gap {
            return Ok(0);
        }
        let (sequence, payload) = (id_base + entry.sequence, entry.payload.clone());
        let input = Input { sequence, salt: salt_of(entry), payload, stored_ms, follows_gap };
        (self.input_id, self.stored_ms) = (input.id(), stored_ms);
        match stage.handle(&input, self) {
            Ok(items) => Ok(items),
            Err(StageError::Fatal(error)) => Err(error),
            Err(error @ StageError::Malformed(_)) => {
                tracing::error!(stage = name, subject, entry.sequence, "{error}");
                self.reject(DeadLetter {
                    reason: error.to_string(),
                    source: name.to_owned(),
                    topic: subject.clone(),
                    content_type: "application/x-protobuf".to_owned(),
                    payload: input.payload,
                    ..DeadLetter::default()
                });
                Ok(0)
            }
        }
    }

    /// Sends a message of repeated fields, to a subject that no other partition writes.
    pub fn send(&mut self, subject: String, message: &impl Message) {
        self.pieces.push((subject, message.encode_to_vec().into()));
    }

    /// Sends a dead letter, with its id and time filled in.
    pub fn reject(&mut self, mut letter: DeadLetter) {
        letter.id = format!("{}-{}-{}", self.writer, self.input_id, self.pieces.len());
        letter.time_ms = self.stored_ms;
        letter.truncated |= letter.payload.len() > MAX_DEAD_PAYLOAD_BYTES;
        letter.payload.truncate(MAX_DEAD_PAYLOAD_BYTES);
        crate::telemetry::count_dead_letter(&letter.source);
        let subject = format!("{}.{}", DEAD.name, self.writer);
        self.send(subject, &DeadLetterLog { letters: vec![letter] });
    }

    /// Has the process [raise a condition](crate::health::Health::raise_for) for a while.
    pub fn raise(&mut self, condition: Condition, subject: String, text: String) {
        self.incidents.push((condition, subject, text));
    }

    /// Takes out each condition with its subject and its text.
    pub fn drain_incidents(&mut self) -> impl Iterator<Item = (Condition, String, String)> {
        self.incidents.drain(..)
    }

    /// Takes out each subject with its payload, in the order they were sent.
    pub fn drain(&mut self) -> impl Iterator<Item = (String, Bytes)> {
        self.pieces.drain(..)
    }
}

impl Platform {
    /// Runs this replica's share of a stage until shutdown.
    pub async fn run_stage(&self, spec: StageSpec) -> anyhow::Result<()> {
        let context = Arc::new(partition::Context::new(self.clone(), spec)?);
        let partitions = partitions_of(spec.name, self.partitions());
        let job = move |partition, lease| partition::run(context.clone(), partition, lease);
        self.lead(spec.name, partitions, job).await
    }

    pub(crate) fn place(&self, partition: u32) -> Place {
        let installation = self.installation().to_owned();
        Place { installation, partition, partitions: self.partitions() }
    }
}
