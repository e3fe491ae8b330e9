//! Reads a log, dropping repeated output and detecting gaps. A *cursor* records how far a reader
//! has got, overall and on each subject.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use portent_bus::{
    Bookmark, Bus, BusError, BusResult, Message, blob, retry_while_unavailable, stream_of,
};
use portent_proto::state::v1::{Cursor, SubjectCursor};

use super::envelope::{Envelope, Location};
use super::position::{Position, Provenance, serial_after};

/// One message of a log.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Entry {
    /// The message's number in the stream. NATS may reuse numbers after a power loss.
    pub sequence: u64,
    /// A number that increases with every message read. Unlike `sequence`, it keeps increasing
    /// after a power loss, also in a later reader that resumes from this reader's cursor.
    pub serial: u64,
    /// The subject, without the installation's prefix.
    pub subject: String,
    /// The content, less any part that has been read before. It may be empty.
    pub payload: Bytes,
    /// When the message was stored, in epoch milliseconds.
    pub stored_ms: i64,
    /// How many later messages were waiting to be read.
    pub pending: u64,
    /// Whether messages between the cursor and this one were removed before they were read. From
    /// the default cursor, this includes messages that had already left the stream.
    pub follows_gap: bool,
    /// When the content of the subject's previous message reached ingest, in epoch milliseconds, or
    /// 0 if none has been read. With `follows_gap`, this is the start of the lost period.
    pub previous_ms: i64,
    /// When the content arrived at ingest, and the trace that it belongs to.
    pub provenance: Provenance,
}

/// The result of [`Reader::read`].
pub enum ReadOutcome {
    /// The next message.
    Entry(Entry),
    /// The last message read has gone from the stream, and later messages may have too. The reader
    /// continues with the messages that have been stored since.
    BookmarkLost {
        /// When the content of the last message read arrived at ingest, in epoch milliseconds.
        since_ms: i64,
    },
}

/// Reads the subjects that match a filter.
pub struct Reader {
    bus: Arc<dyn Bus>,
    filter: String,
    messages: FetchStream,
    cursor: Cursor,
    /// Whether the cursor accounts for every message since the log began. If so, a subject that is
    /// new to the cursor must start with its writer's first output.
    is_complete: bool,
    /// `Some` while the reader rescans the stream from its start, because the last message read has
    /// been lost. Holds, for each subject, the sequence of the last already-read message that still
    /// exists.
    surviving_sequences: Option<HashMap<String, u64>>,
}

type FetchStream = BoxStream<'static, BusResult<Fetched>>;

/// A message with its headers decoded and its payload reassembled.
struct Fetched {
    message: Message,
    envelope: Envelope,
    /// The whole payload. `None` if its blob or fragments are missing.
    payload: Option<Bytes>,
}

/// The cursor's entry for the subject of the last message read, if it has one.
fn last_read(cursor: &Cursor) -> Option<&SubjectCursor> {
    cursor.subjects.values().find(|last| last.sequence == cursor.sequence)
}

pub(crate) fn bookmark_of(cursor: &Cursor) -> Bookmark {
    Bookmark { sequence: cursor.sequence, stored_ms: last_read(cursor).map(|last| last.stored_ms) }
}

/// When a message's content arrived at ingest, or else when the message was stored.
fn arrival_ms(last: &SubjectCursor) -> i64 {
    last.arrival_ms.unwrap_or(last.stored_ms).min(last.stored_ms)
}

impl Reader {
    pub(crate) fn new(bus: Arc<dyn Bus>, filter: &str, cursor: Cursor) -> Self {
        let messages = fetch(&bus, filter, bookmark_of(&cursor));
        let filter = filter.to_owned();
        Self { bus, filter, messages, cursor, is_complete: false, surviving_sequences: None }
    }

    /// Declares that the cursor accounts for every message since the log began. A subject that is
    /// new to the cursor must then start with its writer's first output, or a gap is reported.
    pub(crate) fn expect_whole_log(self) -> Self {
        Self { is_complete: true, ..self }
    }

    /// Waits for the next message. This is cancel safe.
    pub async fn next(&mut self) -> BusResult<Entry> {
        loop {
            if let ReadOutcome::Entry(entry) = self.read().await? {
                return Ok(entry);
            }
        }
    }

    /// As [`Self::next`], but also reports when the stream has lost the reader's position.
    pub async fn read(&mut self) -> BusResult<ReadOutcome> {
        loop {
            let ended = || Err(BusError::Refused("the log has ended".to_owned()));
            let fetched = self.messages.next().await.unwrap_or_else(ended);
            let is_next =
                fetched.as_ref().is_ok_and(|it| it.message.sequence > self.cursor.sequence);
            match (fetched, if is_next { None } else { last_read(&self.cursor) }) {
                (Err(BusError::BookmarkLost(_)), Some(last)) => {
                    self.messages = fetch(&self.bus, &self.filter, Bookmark::default());
                    self.surviving_sequences = Some(HashMap::new());
                    return Ok(ReadOutcome::BookmarkLost { since_ms: arrival_ms(last) });
                }
                (Ok(seen), Some(last)) if seen.message.stored_ms <= last.stored_ms => {
                    let surviving = self.surviving_sequences.get_or_insert_default();
                    surviving.insert(seen.message.subject, seen.message.sequence);
                }
                (fetched, _) => return Ok(ReadOutcome::Entry(self.take(fetched?))),
            }
        }
    }

    /// Advances the cursor past a message, and returns it as an entry, minus any repeated content.
    fn take(&mut self, Fetched { message, envelope, payload }: Fetched) -> Entry {
        let Message { subject, sequence, stored_ms, pending, .. } = message;
        let known = self.cursor.subjects.get(&subject).copied();
        let covered = known.map(|known| Position { input: known.input, part: known.part });
        let is_repeat = envelope.follows.is_some() && envelope.position <= covered;
        let follows_gap = match (envelope.follows, known) {
            (Some(follows), Some(_)) => Some(follows) > covered,
            (Some(follows), None) if self.is_complete => follows > Position::default(),
            (None, Some(known)) if envelope.position.is_some() => {
                envelope.previous != known.sequence
            }
            _ => envelope.previous > self.cursor.sequence,
        } || (payload.is_none() && !is_repeat);

        // Drop the outputs in this message that were already read. A writer that replays its input
        // may join old and new outputs into one message.
        let mut payload = payload.filter(|_| !is_repeat).unwrap_or_default();
        if let Some(covered) = covered.filter(|_| envelope.follows < covered) {
            payload = payload.slice(envelope.pieces.bytes_until(covered).min(payload.len())..);
        }

        if let Some(surviving_sequences) = self.surviving_sequences.take() {
            for (subject, last) in &mut self.cursor.subjects {
                last.sequence = surviving_sequences.get(subject).copied().unwrap_or_default();
                last.first_fragment = last.first_fragment.filter(|it| *it <= last.sequence);
            }
        }
        self.cursor.sequence = sequence;
        // A message's serial number goes into the positions of the outputs that it causes. Messages
        // from older releases have no `follows` header, and use their sequence as that number.
        // Switch to time-based serial numbers only at the first newer message, so that a replay
        // gives the same positions as the original run.
        if envelope.follows.is_some() || self.cursor.serial > 0 {
            self.cursor.serial = serial_after(self.cursor.serial, stored_ms);
        }
        let Position { input, part } = envelope.position.max(covered).unwrap_or_default();
        let previous_ms = known.as_ref().map_or(0, arrival_ms);
        let arrival_ms = match payload.is_empty() && !follows_gap {
            true => Some(previous_ms),
            false => envelope.provenance.arrival_ms,
        };
        let first_fragment = match envelope.location {
            Location::Fragment(0) => Some(sequence),
            Location::Fragment(_) => known.and_then(|known| known.first_fragment),
            _ => None,
        };
        let last = SubjectCursor { sequence, stored_ms, input, part, arrival_ms, first_fragment };
        self.cursor.subjects.insert(subject.clone(), last);
        Entry {
            sequence,
            serial: self.cursor.serial.max(sequence),
            subject,
            payload,
            stored_ms,
            pending,
            follows_gap,
            previous_ms,
            provenance: envelope.provenance,
        }
    }

    /// The position after the last message returned, from which a later reader can resume.
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// Removes the subjects that `is_over` selects from the cursor, and returns them. The subject
    /// of the last message read always stays.
    pub(crate) fn forget(
        &mut self,
        is_over: impl Fn(&str, &SubjectCursor) -> bool,
    ) -> Vec<(String, SubjectCursor)> {
        let Cursor { sequence, subjects, .. } = &mut self.cursor;
        let is_forgotten = |name: &String, last: &mut SubjectCursor| {
            is_over(name, last) && last.sequence < *sequence
        };
        subjects.extract_if(.., is_forgotten).collect()
    }
}

/// Streams the messages after a bookmark, each with its payload joined from fragments or a blob.
fn fetch(bus: &Arc<dyn Bus>, filter: &str, after: Bookmark) -> FetchStream {
    let messages = bus.read(filter, after);
    let bus = bus.clone();
    let complete = move |message: Message| {
        let bus = bus.clone();
        let envelope = Envelope::parse(&message);
        async move {
            let payload = match &envelope.location {
                Location::Inline => Some(message.payload.clone()),
                Location::Fragment(_) => Some(Bytes::new()),
                Location::Fragments(count) => {
                    reassemble(&*bus, &message, envelope.previous, *count).await?
                }
                Location::Blob(name) => blob::find(&*bus, name).await?,
            };
            Ok(Fetched { message, envelope, payload })
        }
    };
    messages.and_then(complete).boxed()
}

/// Reassembles a payload by fetching its `count` fragments again, since the reader may have started
/// after the first of them. `sequence` is that of the last fragment. `None` if any is missing.
async fn reassemble(
    bus: &dyn Bus,
    message: &Message,
    mut sequence: u64,
    count: usize,
) -> BusResult<Option<Bytes>> {
    let mut fragments = Vec::new();
    for index in (0..count).rev() {
        let found =
            retry_while_unavailable(|| bus.get(stream_of(&message.subject), sequence)).await?;
        let Some(found) = found.filter(|it| it.subject == message.subject) else { return Ok(None) };
        let envelope = Envelope::parse(&found);
        if !matches!(envelope.location, Location::Fragment(found_index) if found_index == index) {
            return Ok(None);
        }
        fragments.push(found.payload);
        sequence = envelope.previous;
    }
    fragments.reverse();
    Ok(Some(fragments.concat().into()))
}
