//! Encodes and decodes a log message's headers. `docs/reference/nats.md` describes them. A message
//! may join several of a writer's payloads, which are called its pieces.

use std::fmt::Write as _;

use portent_bus::{Headers, Message};

use super::position::{Position, Provenance, serial_after};
use crate::telemetry::Trace;

const POSITION: &str = "Portent-Position";
const FOLLOWS: &str = "Portent-Follows";
const PREVIOUS: &str = "Portent-Previous";
const PIECES: &str = "Portent-Pieces";
const FRAGMENT: &str = "Portent-Fragment";
const FRAGMENTS: &str = "Portent-Fragments";
const BLOB: &str = "Portent-Blob";
const ARRIVAL: &str = "Portent-Arrival";
const TRACE: &str = "traceparent";

/// How far the time encoded in a position may be ahead of its message's storage time, as a
/// cluster's clocks may differ.
const MAX_AHEAD_MS: i64 = 3_600_000;

/// The headers with which a reader orders, deduplicates and reassembles messages.
#[derive(Clone, Default)]
pub(super) struct Envelope {
    /// The position of the last piece. `None` from a client that does not fence its writes.
    pub(super) position: Option<Position>,
    /// The writer's position before this message. `None` if the writer predates this header (format
    /// 1) or gives no position.
    pub(super) follows: Option<Position>,
    /// The sequence of the subject's previous message, or 0 if the writer knew of none.
    pub(super) previous: u64,
    pub(super) pieces: Pieces,
    pub(super) body: Body,
    pub(super) provenance: Provenance,
}

/// Where the payload is.
#[derive(Clone, Default)]
pub(super) enum Body {
    #[default]
    Inline,
    /// This message is the fragment with this index of a later message's payload.
    Fragment(usize),
    /// The payload is in this many preceding fragments.
    Fragments(usize),
    /// The payload is in the blob of this name.
    Blob(String),
}

/// A header that lists every piece of a message except the last, as `POSITION:BYTES`. A piece that
/// is the next part of the same input is listed as just `BYTES`.
#[derive(Clone, Default)]
pub(super) struct Pieces {
    text: String,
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
    pub(super) fn of(message: &Message) -> Self {
        fn parsed<T: std::str::FromStr>(message: &Message, name: &str) -> Option<T> {
            message.headers.get(name)?.parse().ok()
        }
        let body = (parsed(message, FRAGMENT).map(Body::Fragment))
            .or_else(|| parsed(message, FRAGMENTS).map(Body::Fragments))
            .or_else(|| parsed(message, BLOB).map(Body::Blob));
        // Positions encode a time. Ignore one from the future, as another NATS client might write:
        // it would make all later messages look like repeats.
        let latest = serial_after(0, message.stored_ms + MAX_AHEAD_MS);
        let position = parsed(message, POSITION).filter(|it: &Position| it.input <= latest);
        Self {
            position,
            follows: position.and(parsed(message, FOLLOWS)),
            previous: parsed(message, PREVIOUS).unwrap_or(0),
            pieces: Pieces {
                text: parsed(message, PIECES).unwrap_or_default(),
                ..Pieces::default()
            },
            body: body.unwrap_or_default(),
            provenance: Provenance {
                arrival_ms: parsed(message, ARRIVAL),
                trace: message.headers.get(TRACE).and_then(|text| Trace::from_header(text)),
            },
        }
    }

    pub(super) fn into_headers(self) -> Headers {
        let body = match self.body {
            Body::Inline => (BLOB, None),
            Body::Fragment(index) => (FRAGMENT, Some(index.to_string())),
            Body::Fragments(count) => (FRAGMENTS, Some(count.to_string())),
            Body::Blob(name) => (BLOB, Some(name)),
        };
        let headers = [
            (POSITION, self.position.map(|position| position.to_string())),
            (FOLLOWS, self.follows.map(|position| position.to_string())),
            (PREVIOUS, Some(self.previous.to_string())),
            (PIECES, Some(self.pieces.text).filter(|text| !text.is_empty())),
            body,
            (ARRIVAL, self.provenance.arrival_ms.map(|arrival_ms| arrival_ms.to_string())),
            (TRACE, self.provenance.trace.map(|trace| trace.to_header())),
        ];
        headers.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}
