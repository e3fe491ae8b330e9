//! The batch that every protocol makes of its input, and the counts that it returns to the sender.

use portent_access::{Caller, Denial};
use portent_event::{Reading, Readings, Timestamp, Value};
use portent_proto::event::v1::Clock;
use portent_proto::ingest::v1::SendResponse;
use portent_proto::reading::v1::DeadLetter;
use portent_runtime::Platform;
use portent_runtime::telemetry::Trace;

/// The most payload bytes in a dead letter, leaving space in a NATS message for its other fields.
const MAX_DEAD_LETTER_BYTES: usize = 512 << 10;
/// The most distinct reasons for rejection that are reported to a sender.
const MAX_REASONS: usize = 10;

/// Readings and dead letters that arrived together, and are queued whole or not at all.
#[derive(Default)]
pub(crate) struct IngestBatch {
    pub(crate) protocol: &'static str,
    /// Whether the readings came through the MQTT broker. The live clock does not count the
    /// broker's outages as silence of its devices.
    pub(crate) is_from_broker: bool,
    pub(crate) arrival: Timestamp,
    pub(crate) readings: Readings,
    /// The sorted indexes of the readings that were dated by their arrival and have an id or a
    /// sequence number. A retry of such a reading gets a different time, so the semantic service
    /// must recognise the retry without comparing times.
    pub(crate) undated: Vec<usize>,
    /// The name of the sender that numbered the readings. Empty if they are not numbered.
    pub(crate) sender: String,
    /// The input that was rejected.
    pub(crate) letters: Vec<DeadLetter>,
    pub(crate) trace: Option<Trace>,
    /// The size of the raw input, which counts against the queue's size limit.
    pub(crate) bytes: usize,
}

/// One reading of a batch, with its values.
pub(crate) struct BatchItem<'a> {
    pub(crate) reading: &'a Reading,
    pub(crate) values: &'a [Value],
    /// Whether the reading is listed in [`IngestBatch::undated`].
    pub(crate) is_undated: bool,
}

impl IngestBatch {
    /// An empty batch that arrives now.
    pub(crate) fn new(protocol: &'static str, platform: &Platform) -> Self {
        let arrival = Timestamp::from_millis(platform.clock().now_ms());
        Self { protocol, arrival, ..Self::default() }
    }

    /// Adds a dead letter, and returns it so that the caller can fill in more about its origin.
    pub(crate) fn reject(&mut self, reason: String, payload: &[u8]) -> &mut DeadLetter {
        self.letters.push_mut(DeadLetter {
            time_ms: self.arrival.millis(),
            reason,
            source: self.protocol.to_owned(),
            protocol: self.protocol.to_owned(),
            payload: payload[..payload.len().min(MAX_DEAD_LETTER_BYTES)].to_vec().into(),
            truncated: payload.len() > MAX_DEAD_LETTER_BYTES,
            ..DeadLetter::default()
        })
    }

    /// Fails if the batch has a reading that the caller may not send. For a caller that is limited
    /// to some entities, also prefixes `sender` with the caller's name.
    pub(crate) fn authorize(mut self, caller: &Caller, clock: Clock) -> Result<Self, Denial> {
        if caller.has_entity_limit() {
            if clock == Clock::Replay {
                return Err(Denial::Forbidden(
                    "on the replay clock a reading moves every entity's time, so it takes a token \
                     that is not limited to some entities"
                        .to_owned(),
                ));
            }
            let events = self.readings.iter().filter(|(reading, _)| reading.shape.is_some());
            caller.authorize_entities(events.map(|(reading, _)| reading.entity.as_str()))?;
            // Prefix the sender's id with the caller's name. Otherwise a caller could pose as
            // another sender and use up its sequence numbers, so that the real sender's readings
            // would be dropped as retries.
            if !self.sender.is_empty() {
                self.sender = format!("{}\n{}", caller.name().unwrap_or_default(), self.sender);
            }
        }
        Ok(self)
    }

    pub(crate) fn items(&self) -> impl Iterator<Item = BatchItem<'_>> + Send {
        let mut undated = self.undated.iter().peekable();
        self.readings.iter().enumerate().map(move |(index, (reading, values))| BatchItem {
            reading,
            values,
            is_undated: undated.next_if_eq(&&index).is_some(),
        })
    }

    pub(crate) fn counts(&self) -> IngestCounts {
        let events = self.readings.iter().filter(|(reading, _)| reading.shape.is_some());
        let (accepted, rejected) = (events.count() as u64, self.letters.len() as u64);
        let mut counts = IngestCounts { accepted, rejected, reasons: Vec::new() };
        self.letters.iter().for_each(|letter| counts.add_reason(&letter.reason));
        counts
    }
}

/// How many readings of a batch or connection were accepted and rejected, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct IngestCounts {
    /// Readings that were stored, including any that are later dropped as duplicates.
    pub accepted: u64,
    /// Pieces of input that were stored as dead letters.
    pub rejected: u64,
    /// The first few distinct reasons for rejection.
    pub reasons: Vec<String>,
}

impl IngestCounts {
    /// Adds the counts of a later batch to these.
    pub fn add(&mut self, later: &Self) {
        self.accepted += later.accepted;
        self.rejected += later.rejected;
        later.reasons.iter().for_each(|reason| self.add_reason(reason));
    }

    /// Adds a reason for rejection, unless it is already listed or the list is full.
    fn add_reason(&mut self, reason: &str) {
        if self.reasons.len() < MAX_REASONS && self.reasons.iter().all(|known| known != reason) {
            self.reasons.push(reason.to_owned());
        }
    }
}

impl From<IngestCounts> for SendResponse {
    fn from(IngestCounts { accepted, rejected, reasons }: IngestCounts) -> Self {
        Self { accepted, rejected, reasons }
    }
}

impl From<SendResponse> for IngestCounts {
    fn from(SendResponse { accepted, rejected, reasons }: SendResponse) -> Self {
        Self { accepted, rejected, reasons }
    }
}
