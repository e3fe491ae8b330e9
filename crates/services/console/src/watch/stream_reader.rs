//! Follows one whole stream for a `Watch` call, and detects gaps: messages that were trimmed
//! (deleted from the stream) before they could be read.

use portent_bus::BusError;
use portent_proto::console::v1::{Gap, GapCause};
use portent_proto::state::v1::Cursor;
use portent_runtime::streams::Stream;
use portent_runtime::{Entry, Platform, Reader};

/// How far a watch has come in one stream.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct WatchPosition {
    #[prost(message, required, tag = 1)]
    cursor: Cursor,
    /// The stream's last sequence when the watch began.
    #[prost(uint64, tag = 2)]
    history_end: u64,
}

pub(super) struct StreamReader {
    pub(super) stream: Stream,
    platform: Platform,
    reader: Reader,
    /// The stream's last sequence number when the watch began.
    history_end: u64,
    /// The sequence number of the last entry read, and the number of distinct subjects read so far.
    seen: (u64, usize),
}

impl WatchPosition {
    pub(super) async fn new(
        platform: &Platform,
        stream: Stream,
        from_start: bool,
    ) -> Result<Self, BusError> {
        let history_end = platform.bus().usage(stream.name).await?.last_sequence;
        let sequence = if from_start { 0 } else { history_end };
        Ok(Self { cursor: Cursor { sequence, ..Cursor::default() }, history_end })
    }
}

impl StreamReader {
    pub(super) fn new(platform: &Platform, stream: Stream, position: WatchPosition) -> Self {
        let WatchPosition { cursor, history_end } = position;
        let seen = (cursor.sequence, cursor.subjects.len());
        let reader = platform.read(&stream.all(), cursor);
        Self { stream, platform: platform.clone(), reader, history_end, seen }
    }

    pub(super) fn position(&self) -> WatchPosition {
        WatchPosition { cursor: self.reader.cursor().clone(), history_end: self.history_end }
    }

    /// The next message, and the gap before it if there is one. Cancel-safe.
    pub(super) async fn next(&mut self) -> Result<(Option<Gap>, Entry), BusError> {
        let entry = self.reader.next().await?;
        let now = (entry.sequence, self.reader.cursor().subjects.len());
        let (last, subjects) = std::mem::replace(&mut self.seen, now);
        // Subjects are trimmed separately, so a gap in the history (the messages up to
        // `history_end`) is normally old, and gets the cause `History`. But if the number of
        // subjects read has not grown, the gap is in a subject that the watch was already reading.
        // Those messages were trimmed during the watch, so the cause is `Trimmed`.
        let was_overtaken = entry.follows_gap && subjects == now.1 && last < self.history_end;
        let gap = if was_overtaken {
            Some(self.gap(GapCause::Trimmed, entry.sequence - 1))
        } else {
            (entry.sequence > last + 1).then(|| self.trimmed_gap(entry.sequence - 1))
        };
        Ok((gap, entry))
    }

    /// Whether no message is waiting. If the stream's unread messages have all been trimmed,
    /// [`Self::next`] cannot report that gap, so this adds it to `gaps`.
    pub(super) async fn is_caught_up(&mut self, gaps: &mut Vec<Gap>) -> Result<bool, BusError> {
        let bus = self.platform.bus();
        let read = self.reader.cursor().sequence;
        let end = bus.usage(self.stream.name).await?.last_sequence;
        if end <= read {
            return Ok(end == read);
        }
        if bus.last(&self.stream.all()).await?.is_some_and(|last| last.sequence > read) {
            return Ok(false);
        }
        gaps.push(self.trimmed_gap(end));
        let mut position = self.position();
        position.cursor.sequence = end;
        *self = Self::new(&self.platform, self.stream, position);
        Ok(true)
    }

    pub(super) fn gap(&self, cause: GapCause, sequence: u64) -> Gap {
        Gap { stream: self.stream.name.to_owned(), cause: cause.into(), sequence }
    }

    /// A gap of trimmed messages that ends at the sequence number `end`. Its cause is `History` if
    /// they were all stored before the watch began, and otherwise `Trimmed`.
    fn trimmed_gap(&self, end: u64) -> Gap {
        self.gap(if end <= self.history_end { GapCause::History } else { GapCause::Trimmed }, end)
    }
}
