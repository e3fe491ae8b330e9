//! The [`Stage`] trait that a service implements, with its input and its outbox.

pub(crate) mod checkpoint_storage;
mod checkpointer;
mod partition;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use portent_proto::MalformedTable;
use portent_proto::reading::v1::{DeadLetter, DeadLetterLog};
use prost::Message;

use crate::health::HealthCondition;
use crate::log::Entry;
use crate::streams::DEAD;

/// The most bytes of a rejected payload that a dead letter keeps.
const MAX_DEAD_PAYLOAD_BYTES: usize = 512 << 10;

/// A service's state machine for one partition. It must be deterministic: the same state and input
/// give the same messages in the same order.
pub trait Stage: Send + 'static {
    /// Processes one message, and returns how many events or other items it held.
    fn handle(&mut self, input: &StageInput, outbox: &mut Outbox) -> Result<usize, StageError>;

    /// Serialises the whole state, for [`StageSpec::open`].
    fn save(&self) -> Vec<u8>;

    /// Republishes what other components must know about the stage's state, after a restore or a
    /// repartition. Use it only for subjects whose readers need just the latest message.
    fn announce(&mut self, _outbox: &mut Outbox) {}

    /// Called with each unprocessed message when the partition keeps crashing. If the message may
    /// stop the crashes (a *remedy*, such as a rule's removal), the stage applies it at once, out
    /// of order. Returns whether the message is a remedy, or `None` if the stage has no remedies.
    fn scan_for_remedy(&mut self, _payload: Bytes) -> Option<bool> {
        None
    }
}

/// Identifies one partition of one installation.
#[derive(Clone, Debug, Default)]
pub struct PartitionInfo {
    /// The installation's [random name](crate::Platform::installation).
    pub installation: String,
    /// The partition's number, from 0.
    pub partition: u32,
    /// How many partitions the installation has.
    pub partitions: u32,
}

/// Describes a stage to the runtime.
#[derive(Clone, Copy)]
pub struct StageSpec {
    /// The name used in the stage's leases, checkpoints, metrics and spans.
    pub name: &'static str,
    /// Gives the subject filter that a partition reads.
    pub input: fn(u32) -> String,
    /// Opens a partition's stage from its [saved](Stage::save) state, which is empty at the first
    /// start.
    pub open: fn(PartitionInfo, Bytes) -> anyhow::Result<Box<dyn Stage>>,
    /// Redistributes state: takes each old partition's saved state and the new number of
    /// partitions, and returns each new partition's state.
    pub repartition: RepartitionFn,
}

/// The type of [`StageSpec::repartition`].
type RepartitionFn = fn(Vec<Bytes>, u32) -> anyhow::Result<Vec<Vec<u8>>>;

/// One message of a partition's log.
#[derive(Clone, Debug, Default)]
pub struct StageInput {
    /// The message's number in the stream, plus an offset that a restore raises so that no id is
    /// reused. It therefore cannot be used to look the message up on the bus.
    pub sequence: u64,
    /// A suffix for ids, which distinguishes this message from an earlier one that had the same
    /// sequence before a power loss.
    pub salt: String,
    /// The message's content.
    pub payload: Bytes,
    /// When the message was stored, in epoch milliseconds.
    pub stored_ms: i64,
    /// Whether messages before this one were lost.
    pub follows_gap: bool,
}

impl StageInput {
    /// An id that is unique to this message within its stream, from which to derive output ids.
    pub fn id(&self) -> String {
        format!("{}{}", self.sequence, self.salt)
    }
}

/// Computes [`StageInput::salt`]: four letters derived from the storage time. It is empty if
/// `serial` equals `sequence`, as in an older release's messages, whose ids must not change.
fn salt_of(entry: &Entry) -> String {
    let letter =
        |digit| char::from(b'a' + (entry.stored_ms / 26_i64.pow(digit)).rem_euclid(26) as u8);
    if entry.serial == entry.sequence { String::new() } else { (0..4).map(letter).collect() }
}

/// Why a stage did not process a message.
#[derive(Debug, thiserror::Error)]
pub enum StageError {
    /// The message is malformed. It becomes a dead letter, and the stage continues.
    #[error("a message is malformed: {0}")]
    Malformed(String),
    /// The stage cannot continue, and the partition restarts from its checkpoint.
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

/// Collects a stage's output for one input message.
#[derive(Debug, Default)]
pub struct Outbox {
    /// `STAGE-PARTITION`, which is used in the subject and ids of this partition's dead letters.
    writer: String,
    /// The [id](StageInput::id) of the input message that is being handled.
    input_id: String,
    /// When the input message that is being handled was stored.
    stored_ms: i64,
    /// The messages sent so far, each as a subject and a payload.
    messages: Vec<(String, Bytes)>,
    /// The health conditions raised so far, each with its subject and text.
    conditions: Vec<(HealthCondition, String, String)>,
}

impl Outbox {
    pub(crate) fn of(stage: &str, partition: u32) -> Self {
        Self { writer: format!("{stage}-{partition}"), ..Self::default() }
    }

    /// Passes a message to a stage, and returns how many items the message held. A malformed
    /// message becomes a dead letter, and counts as 0. An empty message is skipped, unless it
    /// follows a gap.
    pub(crate) fn run_handler(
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
        let input = StageInput { sequence, salt: salt_of(entry), payload, stored_ms, follows_gap };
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

    /// Sends a message to a subject that no other partition writes. The message must have only
    /// repeated fields, as messages are joined by concatenation.
    pub fn send(&mut self, subject: String, message: &impl Message) {
        self.messages.push((subject, message.encode_to_vec().into()));
    }

    /// Sends and counts a dead letter, with its id and time filled in and a long payload truncated.
    pub fn reject(&mut self, mut letter: DeadLetter) {
        letter.id = format!("{}-{}-{}", self.writer, self.input_id, self.messages.len());
        letter.time_ms = self.stored_ms;
        letter.truncated |= letter.payload.len() > MAX_DEAD_PAYLOAD_BYTES;
        letter.payload.truncate(MAX_DEAD_PAYLOAD_BYTES);
        crate::telemetry::count_dead_letter(&letter.source);
        let subject = format!("{}.{}", DEAD.name, self.writer);
        self.send(subject, &DeadLetterLog { letters: vec![letter] });
    }

    /// Has the runtime [raise a health condition](crate::health::Health::raise_for) for an hour.
    pub fn raise(&mut self, condition: HealthCondition, subject: String, text: String) {
        self.conditions.push((condition, subject, text));
    }

    /// Takes each [raised](Self::raise) health condition, with its subject and text.
    pub fn drain_conditions(&mut self) -> impl Iterator<Item = (HealthCondition, String, String)> {
        self.conditions.drain(..)
    }

    /// Removes and returns the messages sent so far, in order, each as a subject and a payload.
    pub fn drain(&mut self) -> impl Iterator<Item = (String, Bytes)> {
        self.messages.drain(..)
    }
}
