//! Encodes and decodes a log message's headers. `docs/reference/nats.md` describes them. A message
//! may join several of a writer's payloads, which are called its pieces.

use std::fmt::Write as _;

use portent_bus::{Headers, Message};

use super::position::{Position, Provenance, serial_after};
use crate::telemetry::Trace;

const POSITION_HEADER: &str = "Portent-Position";
const FOLLOWS_HEADER: &str = "Portent-Follows";
const PREVIOUS_HEADER: &str = "Portent-Previous";
const PIECES_HEADER: &str = "Portent-Pieces";
const FRAGMENT_INDEX_HEADER: &str = "Portent-Fragment";
const FRAGMENT_COUNT_HEADER: &str = "Portent-Fragments";
const BLOB_HEADER: &str = "Portent-Blob";
const ARRIVAL_TIME_HEADER: &str = "Portent-Arrival";
const TRACE_HEADER: &str = "traceparent";

/// How far the time in a message's position may be ahead of the time at which it was stored. This
/// allows for clocks that differ within a NATS cluster.
const MAX_AHEAD_MS: i64 = 3_600_000;

/// The headers with which a reader orders, deduplicates and reassembles messages.
#[derive(Clone, Default)]
pub(super) struct Envelope {
    /// The position of the last piece joined into this message. `None` if the message was not
    /// written by a writer that tracks positions.
    pub(super) position: Option<Position>,
    /// The position of the writer's previous output, from which a reader detects a gap. `None` if
    /// the message has no position, or comes from an older release without this header.
    pub(super) follows: Option<Position>,
    /// The sequence of the subject's previous message, or 0 if the writer knew of none.
    pub(super) previous: u64,
    /// Where each of the joined payloads ends, so that a reader can drop those that it has read.
    pub(super) pieces: Pieces,
    pub(super) location: Location,
    pub(super) provenance: Provenance,
}

/// Where a message's payload is stored.
#[derive(Clone, Default)]
pub(super) enum Location {
    /// The payload is in this message.
    #[default]
    Inline,
    /// This message is the fragment with this index of a later message's payload.
    Fragment(usize),
    /// The payload is in this many preceding fragments.
    Fragments(usize),
    /// The payload is in the blob of this name.
    Blob(String),
}

/// The value of the header `Portent-Pieces`, which lists every piece (joined payload) of a message
/// except the last, as `POSITION:BYTES`. A piece whose position directly follows the previous one's
/// is listed as just `BYTES`.
#[derive(Clone, Default)]
pub(super) struct Pieces {
    text: String,
    /// The position of the last piece that was added to `text`.
    last: Position,
}

impl Pieces {
    pub(super) fn push(&mut self, position: Position, bytes: usize) {
        _ = if self.text.is_empty() {
            write!(self.text, "{position}:{bytes}")
        } else if position == next_part(self.last) {
            write!(self.text, " {bytes}")
        } else {
            write!(self.text, " {position}:{bytes}")
        };
        self.last = position;
    }

    /// How many leading bytes of the payload belong to pieces at or before `end`.
    pub(super) fn bytes_until(&self, end: Position) -> usize {
        let pieces = self.text.split(' ').scan(Position::default(), |last, piece| {
            let bytes;
            (*last, bytes) = match piece.split_once(':') {
                Some((position, bytes)) => (position.parse().ok()?, bytes),
                None => (next_part(*last), piece),
            };
            bytes.parse::<usize>().ok().filter(|_| *last <= end)
        });
        pieces.fold(0, usize::saturating_add)
    }
}

/// The position of the next output of the same input message.
fn next_part(position: Position) -> Position {
    Position { part: position.part.saturating_add(1), ..position }
}

impl Envelope {
    pub(super) fn parse(message: &Message) -> Self {
        fn parse_header<T: std::str::FromStr>(message: &Message, name: &str) -> Option<T> {
            message.headers.get(name)?.parse().ok()
        }
        let location = (parse_header(message, FRAGMENT_INDEX_HEADER).map(Location::Fragment))
            .or_else(|| parse_header(message, FRAGMENT_COUNT_HEADER).map(Location::Fragments))
            .or_else(|| parse_header(message, BLOB_HEADER).map(Location::Blob));
        // A position orders a writer's outputs, and is derived from a time. Ignore one that lies in
        // the future, which another NATS client might write: it would make all later messages look
        // like repeats.
        let latest = serial_after(0, message.stored_ms + MAX_AHEAD_MS);
        let position =
            parse_header(message, POSITION_HEADER).filter(|it: &Position| it.input <= latest);
        Self {
            position,
            follows: position.and(parse_header(message, FOLLOWS_HEADER)),
            previous: parse_header(message, PREVIOUS_HEADER).unwrap_or(0),
            pieces: Pieces {
                text: parse_header(message, PIECES_HEADER).unwrap_or_default(),
                ..Pieces::default()
            },
            location: location.unwrap_or_default(),
            provenance: Provenance {
                arrival_ms: parse_header(message, ARRIVAL_TIME_HEADER),
                trace: message.headers.get(TRACE_HEADER).and_then(|text| Trace::from_header(text)),
            },
        }
    }

    pub(super) fn into_headers(self) -> Headers {
        let location = match self.location {
            Location::Inline => (BLOB_HEADER, None),
            Location::Fragment(index) => (FRAGMENT_INDEX_HEADER, Some(index.to_string())),
            Location::Fragments(count) => (FRAGMENT_COUNT_HEADER, Some(count.to_string())),
            Location::Blob(name) => (BLOB_HEADER, Some(name)),
        };
        let headers = [
            (POSITION_HEADER, self.position.map(|position| position.to_string())),
            (FOLLOWS_HEADER, self.follows.map(|position| position.to_string())),
            (PREVIOUS_HEADER, Some(self.previous.to_string())),
            (PIECES_HEADER, Some(self.pieces.text).filter(|text| !text.is_empty())),
            location,
            (
                ARRIVAL_TIME_HEADER,
                self.provenance.arrival_ms.map(|arrival_ms| arrival_ms.to_string()),
            ),
            (TRACE_HEADER, self.provenance.trace.map(|trace| trace.to_header())),
        ];
        headers.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}
