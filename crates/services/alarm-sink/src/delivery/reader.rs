//! Reads the stream `alarms` for one destination, one update at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use portent_bus::BusResult;
use portent_proto::alarm::v1::AlarmLog;
use portent_proto::reading::v1::Loss;
use portent_proto::state::v1::{Cursor, LastRead};
use portent_runtime::streams::ALARMS;
use portent_runtime::{Platform, ReadOutcome, Reader};
use prost::Message;

use super::update::{QueuedUpdate, UpdatePosition};

/// The result of reading one message of the stream `alarms`, apart from its new updates.
pub(super) struct ReadResult {
    /// The message's updates that an earlier run of the job had already read. The retry queue needs
    /// them again if they were not delivered.
    pub(super) already_read: Vec<Arc<QueuedUpdate>>,
    /// A description of the messages before this one that expired unread, if any did.
    pub(super) expiry_notice: Option<String>,
    /// Set if NATS lost messages before this one although they had not expired, as in a power loss.
    pub(super) unexpected_loss: Option<Loss>,
}

/// Reads the stream `alarms`, and hands out the updates in its messages one at a time.
pub(super) struct AlarmReader {
    reader: Reader,
    /// The new updates from the last message read that [`Self::take`] has not returned yet.
    fresh: VecDeque<Arc<QueuedUpdate>>,
    /// The position after every update that this reader or an earlier run has read. Only updates
    /// from here on are new.
    end: UpdatePosition,
    /// How many later messages were waiting when the last message was read.
    pub(super) waiting_messages: u64,
    /// The sequence just before the message at which reading starts.
    start: u64,
    /// The sequence and storage time of the last message read. `None` before the first.
    pub(super) last_read: Option<LastRead>,
}

fn gap_text(first: u64, last: u64) -> String {
    format!(
        "there is a gap in the stream `alarms`: messages {first} to {last} were removed before \
         they were delivered"
    )
}

impl AlarmReader {
    /// Opens a reader at the message that holds the position `from`. Updates before `next` are
    /// returned as already read, and the rest as new.
    pub(super) fn open(platform: &Platform, from: UpdatePosition, next: UpdatePosition) -> Self {
        // Start one message before `from`. The reader detects a gap by comparing a message with the
        // previous one, so it could otherwise miss a gap just before `from`.
        let start = from.0.saturating_sub(1);
        let cursor = Cursor { sequence: start.saturating_sub(1), ..Cursor::default() };
        let reader = platform.read(&ALARMS.all(), cursor);
        let fresh = VecDeque::new();
        Self { reader, fresh, end: next, waiting_messages: 0, start, last_read: None }
    }

    /// If the stream is empty because its unread messages have expired, skips to its end and
    /// reports that gap, which normal reading would reveal only with the next alarm.
    pub(super) async fn skip_if_emptied(
        &mut self,
        platform: &Platform,
    ) -> BusResult<Option<ReadResult>> {
        let read = self.sequence();
        let last = platform.usage_of(ALARMS).await?.last_sequence;
        if last <= read || platform.end_of(&ALARMS.all()).await? > 0 {
            return Ok(None);
        }
        *self = Self::open(platform, UpdatePosition(last + 1, 0), UpdatePosition(last + 1, 0));
        Ok(Some(ReadResult {
            already_read: Vec::new(),
            expiry_notice: Some(gap_text(read + 1, last)),
            unexpected_loss: None,
        }))
    }

    /// Waits for the next message. Returns `None` if the stream has lost the last message read, and
    /// the reader must be opened again. This is cancel safe.
    pub(super) async fn read(&mut self) -> BusResult<Option<ReadResult>> {
        let expected = self.sequence() + 1;
        let ReadOutcome::Entry(entry) = self.reader.read().await? else { return Ok(None) };
        let (sequence, stored_ms) = (entry.sequence, entry.stored_ms);
        let is_first = self.last_read.replace(LastRead { sequence, stored_ms }).is_none();
        self.waiting_messages = entry.pending;
        // This reader reads all subjects, so any skipped sequence number is a missing message.
        let loss = (sequence > expected).then(|| gap_text(expected, sequence - 1));
        let has_lost_end =
            entry.follows_gap && !is_first && loss.is_none() && sequence >= self.end.0;
        let (stream, from_ms) = (ALARMS.name.to_owned(), entry.previous_ms);
        let lost_end =
            has_lost_end.then_some(Loss { stream, from_ms, to_ms: stored_ms, is_certain: true });
        let log = AlarmLog::decode(entry.payload.clone()).unwrap_or_else(|error| {
            tracing::error!("message {sequence} of the stream `alarms` cannot be decoded: {error}");
            AlarmLog::default()
        });
        let updates = (0..).zip(log.alarms).map(|(index, alarm)| {
            Arc::new(QueuedUpdate::new(UpdatePosition(sequence, index), alarm, &entry))
        });
        let (taken, fresh): (_, Vec<_>) = updates.partition(|update| update.position < self.end);
        self.fresh.extend(fresh);
        self.end = self.end.max(UpdatePosition(sequence + 1, 0));
        Ok(Some(ReadResult { already_read: taken, expiry_notice: loss, unexpected_loss: lost_end }))
    }

    /// The sequence of the last message read.
    pub(super) fn sequence(&self) -> u64 {
        self.reader.cursor().sequence.max(self.start)
    }

    pub(super) fn peek(&self) -> Option<&QueuedUpdate> {
        self.fresh.front().map(|update| &**update)
    }

    pub(super) fn take(&mut self) -> Option<Arc<QueuedUpdate>> {
        self.fresh.pop_front()
    }

    /// The position of the first update that has not been taken.
    pub(super) fn next_position(&self) -> UpdatePosition {
        self.peek().map_or(self.end, |update| update.position)
    }
}
