//! The public types for decoding a message: the message, the options, and its rejected pieces. A
//! piece is a line, a row or an array element.

use portent_event::Timestamp;

use crate::error::{Fault, Problem, Recovery};
use crate::mapping::sources::Mapping;
use crate::mapping::topic::Topic;
use crate::options::ReadOptions;
use crate::syntax::format::Format;

/// The size of the largest message, before and after it is decompressed.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;

/// The options for all messages of one [`PayloadDecoder`](crate::PayloadDecoder).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PayloadOptions {
    /// Whether to reject a reading that has no time, rather than give it the arrival time.
    pub requires_time: bool,
    /// The mapping for devices with message layouts of their own.
    pub mapping: Mapping,
    /// The key field, and the defaults for times and numbers that a mapping's source may override.
    pub read_options: ReadOptions,
}

/// One message, or a batch of whole lines, with its transport metadata.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Payload<'a> {
    /// The content, gzipped or not.
    pub bytes: &'a [u8],
    /// When the message first arrived.
    pub arrival: Timestamp,
    /// The earliest and the latest time that a reading may have. Others are rejected.
    pub valid_times: Option<(Timestamp, Timestamp)>,
    /// The format of `bytes`, or `None` to detect it. For lines from a stream, give
    /// [`Format::JsonLines`].
    pub format: Option<Format>,
    /// The MQTT topic or NATS subject that the message was published on.
    pub topic: Option<Topic<'a>>,
    /// The name of the mapping's source to read it with. By default, the first source that matches
    /// `topic`.
    pub source: Option<&'a str>,
    /// The transport's id for the whole message, or empty. Readings without an id of their own get
    /// distinct ids derived from this one.
    pub id: &'a str,
    /// The transport's headers, as names and values. Names that start with `ce-` make the message a
    /// binary-mode CloudEvent.
    pub headers: &'a [(&'a str, &'a str)],
}

/// A piece of a message that gave no reading.
///
/// To retry it, decode `bytes` with this format and id, the original topic and arrival time, and no
/// headers. That repeats none of the readings that the rest of the message gave.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejected {
    /// What is wrong with the piece.
    pub problem: Problem,
    /// Whether the piece was rejected for a time outside [`Payload::valid_times`].
    pub is_time_out_of_range: bool,
    /// The piece as a message of its own, such as a line, or a CSV row below its header.
    pub bytes: Vec<u8>,
    /// The format of `bytes`.
    pub format: Option<Format>,
    /// The piece's id, derived from [`Payload::id`].
    pub id: String,
    /// The piece's line number, counted from 1, if the message was read line by line.
    pub line: Option<u64>,
}

impl<'a> Payload<'a> {
    /// A message with no metadata other than its arrival time.
    pub fn new(bytes: &'a [u8], arrival: Timestamp) -> Self {
        Self { bytes, arrival, ..Self::default() }
    }
}

impl Rejected {
    pub(super) fn new(fault: Fault, bytes: Vec<u8>, format: Option<Format>, id: &str) -> Self {
        let is_time_out_of_range = fault.recovery() == Recovery::TimeOutOfRange;
        let problem = fault.into_problem();
        Self { problem, is_time_out_of_range, bytes, format, id: id.to_owned(), line: None }
    }

    /// The message for the user, with any hint worded in terms of a mapping's keys.
    pub fn reason(&self) -> String {
        self.problem.to_message(Mapping::describe_hint)
    }
}
