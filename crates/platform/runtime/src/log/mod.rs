//! Logs in which each message occurs once, and in which a missing one is noticed.

mod append;
mod reader;
mod writer;

use portent_bus::{Headers, Message};
pub use reader::{Entry, Reader};
pub use writer::{Stored, Writer, Writers};

use crate::telemetry::Trace;

const POSITION: &str = "Portent-Position";
const PREVIOUS: &str = "Portent-Previous";
const ARRIVAL: &str = "Portent-Arrival";
const BLOB: &str = "Portent-Blob";
const TRACE: &str = "traceparent";

/// Orders all that one writer has to say, however it is cut into messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The sequence of the input message that it came from, or any other count from 1.
    pub input: u64,
    /// Its place among that message's outputs.
    pub part: u64,
}

/// Where a message's content came from. It is passed on from stage to stage.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    /// When ingest took in the oldest of it, in epoch milliseconds.
    pub arrival_ms: Option<i64>,
    /// The trace that follows it, if one does.
    pub trace: Option<Trace>,
}

/// A message's headers.
#[derive(Default)]
struct Envelope {
    /// Absent from the messages of a client that does not fence its writes.
    position: Option<Position>,
    /// The sequence of the subject's message before this one, or 0 if the writer knew of none.
    previous: u64,
    /// The blob that holds a payload too large for the message.
    blob: Option<String>,
    provenance: Provenance,
}

impl Envelope {
    fn of(message: &Message) -> Self {
        let header = |name| message.headers.get(name).map(String::as_str);
        let position = || {
            let (input, part) = header(POSITION)?.split_once('.')?;
            Some(Position { input: input.parse().ok()?, part: part.parse().ok()? })
        };
        Self {
            position: position(),
            previous: header(PREVIOUS).and_then(|text| text.parse().ok()).unwrap_or(0),
            blob: header(BLOB).map(str::to_owned),
            provenance: Provenance {
                arrival_ms: header(ARRIVAL).and_then(|text| text.parse().ok()),
                trace: header(TRACE).and_then(Trace::from_header),
            },
        }
    }

    fn into_headers(self) -> Headers {
        let headers = [
            (POSITION, self.position.map(|Position { input, part }| format!("{input}.{part}"))),
            (PREVIOUS, Some(self.previous.to_string())),
            (BLOB, self.blob),
            (ARRIVAL, self.provenance.arrival_ms.map(|arrival_ms| arrival_ms.to_string())),
            (TRACE, self.provenance.trace.map(|trace| trace.to_header())),
        ];
        headers.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}
