//! Messages from devices to readings.
//!
//! A message is cut into pieces: lines, elements or rows. Each gives readings or is rejected, and
//! nothing learned from one is applied to another.

mod body;
mod format;
mod pieces;
pub(crate) mod rows;

use portent_event::{Readings, Timestamp};

pub use self::format::Format;
use self::pieces::Pieces;
use self::rows::Envelope;
use crate::error::Fault;
use crate::{ReadOptions, TimeUnit};

/// The size of the largest message, before and after it is decompressed.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;

/// Where the advice for a file names a flag, that for a message names a mapping's key.
const FLAGS_AS_KEYS: [(&str, &str); 6] = [
    ("pass --", "set --"),
    ("--time-unit", "a mapping's time_unit"),
    ("--time-zone", "a mapping's time_zone"),
    ("--date-order", "a mapping's date_order"),
    ("--decimal", "a mapping's decimal"),
    ("--repeated-hour", "a mapping's repeated_hour"),
];

/// What holds for all the messages of a [`PayloadDecoder`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PayloadOptions {
    /// The field that names the entity.
    pub key_field: Option<String>,
    /// Whether to reject a reading that has no time of its own, rather than give it its arrival.
    pub requires_time: bool,
    /// The unit of times that are numbers. Without one they must be believable in milliseconds.
    pub time_unit: Option<TimeUnit>,
}

/// One message, or a run of whole lines, with what is known of it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Payload<'a> {
    /// The content, gzipped or not.
    pub bytes: &'a [u8],
    /// When it first arrived.
    pub arrival: Timestamp,
    /// The earliest and the latest time that a reading may have. Others are rejected.
    pub valid_times: Option<(Timestamp, Timestamp)>,
    /// Told from the content if absent. For lines from a stream, give [`Format::JsonLines`].
    pub format: Option<Format>,
    /// Where it was published.
    pub topic: Option<Topic<'a>>,
    /// The transport's id for the whole message, or nothing. Readings that have no id of their own
    /// get distinct ones from it.
    pub id: &'a str,
    /// Names and values. Those that start with `ce-` make the message a binary CloudEvent.
    pub headers: &'a [(&'a str, &'a str)],
}

/// Where a message was published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topic<'a> {
    /// An MQTT topic, whose segments slashes separate.
    Mqtt(&'a str),
    /// A NATS subject, whose segments dots separate.
    Nats(&'a str),
}

/// A piece of a message that gave no reading.
///
/// To try it again, decode `bytes` with this format and id, the first topic and arrival, and no
/// headers. That repeats no reading that the rest of the message gave.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejected {
    /// What is wrong with it.
    pub reason: String,
    /// The piece as a message of its own, such as a line, or a CSV row below its header.
    pub bytes: Vec<u8>,
    /// The format of `bytes`.
    pub format: Option<Format>,
    /// Its share of [`Payload::id`].
    pub id: String,
    /// Its line, counted from 1, if the message was read line by line.
    pub line: Option<u64>,
}

/// Decodes messages. What one gives never depends on those before it.
pub struct PayloadDecoder {
    pieces: Pieces,
    requires_time: bool,
}

impl<'a> Payload<'a> {
    /// A message of which nothing more is known.
    pub fn new(bytes: &'a [u8], arrival: Timestamp) -> Self {
        Self { bytes, arrival, valid_times: None, format: None, topic: None, id: "", headers: &[] }
    }
}

impl Rejected {
    fn new(fault: Fault, bytes: Vec<u8>) -> Self {
        let reword = |reason: String, (flag, key): (&str, &str)| reason.replace(flag, key);
        let reason = FLAGS_AS_KEYS.into_iter().fold(fault.into_parts().1, reword);
        Self { reason, bytes, format: None, id: String::new(), line: None }
    }
}

impl PayloadDecoder {
    /// A decoder remembers shapes, so keep it for as long as its sender.
    pub fn new(options: &PayloadOptions) -> Self {
        let reading = ReadOptions { time_unit: options.time_unit, ..ReadOptions::default() };
        Self {
            pieces: Pieces::new(reading, options.key_field.as_deref()),
            requires_time: options.requires_time,
        }
    }

    /// Appends the message's readings and its rejected pieces.
    ///
    /// A line with only a time is a tick. An id tells a reading from others of its entity.
    pub fn decode(
        &mut self,
        payload: &Payload<'_>,
        readings: &mut Readings,
        rejected: &mut Vec<Rejected>,
    ) {
        let envelope = Envelope {
            time: (!self.requires_time).then_some(payload.arrival),
            valid_times: payload.valid_times,
            id: payload.id,
            topic: payload.topic,
            ..Envelope::default()
        };
        let decoded = self.pieces.add_payload(payload.bytes, payload.format, &envelope);
        if let Err(fault) = decoded.and_then(|()| self.pieces.deliver(readings, rejected)) {
            let whole = Rejected::new(fault, payload.bytes.to_vec());
            rejected.push(Rejected { format: payload.format, id: payload.id.to_owned(), ..whole });
        }
    }
}
