//! [`PayloadDecoder`]: chooses a message's source and format, and decodes it.

mod body;
mod cloud_event;
pub(crate) mod file;
mod format;
mod mapped;
mod pieces;
mod reading_plan;
pub(crate) mod rows;
mod senml;
mod sheet;

use portent_event::{Readings, Timestamp};

pub use self::format::Format;
use self::pieces::MessageParser;
use self::rows::Envelope;
use crate::error::{Fault, Recovery};
use crate::{Mapping, Problem, ReadOptions};

/// The size of the largest message, before and after it is decompressed.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;

/// The options for all messages of one [`PayloadDecoder`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PayloadOptions {
    /// Whether to reject a reading that has no time of its own, rather than give it the arrival
    /// time.
    pub requires_time: bool,
    /// The mapping for devices with message layouts of their own.
    pub mapping: Mapping,
    /// The key field, and the defaults for times and numbers that a mapping's source may override.
    pub reading: ReadOptions,
}

/// One message, or a batch of whole lines, with its transport metadata.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Payload<'a> {
    /// The content, gzipped or not.
    pub bytes: &'a [u8],
    /// When the message first arrived.
    pub arrival: Timestamp,
    /// The earliest and the latest time that a reading may have. Others are rejected.
    pub valid_times: Option<(Timestamp, Timestamp)>,
    /// Detected from the content if `None`. For lines from a stream, give [`Format::JsonLines`].
    pub format: Option<Format>,
    /// Where the message was published.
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
/// To retry it, decode `bytes` with this format and id, the original topic and arrival time, and no
/// headers. That repeats none of the readings that the rest of the message gave.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejected {
    /// What is wrong with the piece.
    pub problem: Problem,
    /// Whether its time is outside [`Payload::valid_times`].
    pub is_untimely: bool,
    /// The piece as a message of its own, such as a line, or a CSV row below its header.
    pub bytes: Vec<u8>,
    /// The format of `bytes`.
    pub format: Option<Format>,
    /// The piece's id, derived from [`Payload::id`].
    pub id: String,
    /// Its line, counted from 1, if the message was read line by line.
    pub line: Option<u64>,
}

/// Decodes messages into readings. A message's result never depends on earlier messages.
pub struct PayloadDecoder {
    options: PayloadOptions,
    /// Index 0 is for messages without a source, and index `n + 1` for the mapping's source `n`.
    /// Each is created on first use.
    parsers: Vec<Option<MessageParser>>,
}

impl<'a> Payload<'a> {
    /// A message with no metadata other than its arrival time.
    pub fn new(bytes: &'a [u8], arrival: Timestamp) -> Self {
        Self {
            bytes,
            arrival,
            valid_times: None,
            format: None,
            topic: None,
            source: None,
            id: "",
            headers: &[],
        }
    }
}

impl Rejected {
    fn new(fault: Fault, bytes: Vec<u8>) -> Self {
        let is_untimely = fault.recovery() == Recovery::TimeOutOfRange;
        let (problem, id) = (fault.into_problem(), String::new());
        Self { problem, is_untimely, bytes, format: None, id, line: None }
    }

    /// The message for the user, with any hint worded in terms of a mapping's keys.
    pub fn reason(&self) -> String {
        self.problem.worded(Mapping::advice)
    }
}

impl PayloadDecoder {
    /// Creates a decoder. It caches layouts and shapes, so reuse it for all messages of a sender.
    pub fn new(options: &PayloadOptions) -> Self {
        let parsers = (0..=options.mapping.sources.len()).map(|_| None).collect();
        Self { options: options.clone(), parsers }
    }

    /// The name of the source that reads a message, if one does.
    pub fn source_of(&self, payload: &Payload<'_>) -> Option<&str> {
        Some(&self.options.mapping.sources[self.choose_source(payload).ok()??].name)
    }

    /// Appends the message's readings and its rejected pieces. A line with only a time is a tick.
    ///
    /// Returns the indexes in `readings` of the readings that have an id and took the arrival time
    /// as their time. A retry of such a reading has a different time.
    pub fn decode(
        &mut self,
        payload: &Payload<'_>,
        readings: &mut Readings,
        rejected: &mut Vec<Rejected>,
    ) -> Vec<usize> {
        let envelope = Envelope {
            arrival: (!self.options.requires_time).then_some(payload.arrival),
            valid_times: payload.valid_times,
            id: payload.id,
            topic: payload.topic,
            ..Envelope::default()
        };
        let event = cloud_event::structured(payload.headers, payload.bytes, payload.format);
        let bytes = event.as_deref().unwrap_or(payload.bytes);
        let declared = event.as_ref().map(|_| Format::CloudEvents).or(payload.format);
        let decoded = self.choose_source(payload).and_then(|source| {
            let parser = self.parser(source);
            parser.collector.options.now = Some(payload.arrival);
            let format = match (declared, parser.format()) {
                // These declared formats are wrappers around the source's format, so they take
                // precedence.
                (Some(Format::CloudEvents), _) | (Some(Format::JsonLines), Some(Format::Json)) => {
                    declared
                }
                (Some(Format::LineProtocol(Some(_))), Some(Format::LineProtocol(_))) => declared,
                (_, stated) => stated.or(declared),
            };
            parser.add_payload(bytes, format, &envelope)?;
            parser.collector.resolve_repeated_times(payload.arrival);
            parser.drain_into(readings, rejected)
        });
        decoded.unwrap_or_else(|fault| {
            let whole = Rejected::new(fault, bytes.to_vec());
            rejected.push(Rejected { format: declared, id: payload.id.to_owned(), ..whole });
            Vec::new()
        })
    }

    fn choose_source(&self, payload: &Payload<'_>) -> Result<Option<usize>, Fault> {
        let mapping = &self.options.mapping;
        match payload.source {
            Some(name) => mapping.position(name).map(Some).map_err(Fault::bad_line),
            None => Ok(payload.topic.and_then(|topic| mapping.position_for(topic))),
        }
    }

    fn parser(&mut self, source: Option<usize>) -> &mut MessageParser {
        let PayloadOptions { mapping, reading, .. } = &self.options;
        self.parsers[source.map_or(0, |at| at + 1)].get_or_insert_with(|| {
            let source = source.map(|at| mapping.sources[at].clone());
            MessageParser::new(source, reading)
        })
    }
}
