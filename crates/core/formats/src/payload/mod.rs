//! Messages from devices to readings.
//!
//! A message is cut into pieces: lines, elements or rows. Each gives readings or is rejected, and
//! nothing learned from one is applied to another, but for their order in autumn's repeated hour.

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
use self::pieces::Pieces;
use self::rows::Envelope;
use crate::error::{Fault, Remedy};
use crate::{Mapping, Problem, ReadOptions};

/// The size of the largest message, before and after it is decompressed.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;

/// What holds for all the messages of a [`PayloadDecoder`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PayloadOptions {
    /// Whether to reject a reading that has no time of its own, rather than give it its arrival.
    pub requires_time: bool,
    /// How to read devices' own shapes.
    pub mapping: Mapping,
    /// The key field, and how times and numbers are written where a source does not say.
    pub reading: ReadOptions,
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
    /// The source of the mapping that is to read it. By default, the first that has its topic.
    pub source: Option<&'a str>,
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
    pub problem: Problem,
    /// Whether its time is outside [`Payload::valid_times`].
    pub is_untimely: bool,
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
    options: PayloadOptions,
    /// For no source, and then for each of the mapping's, once it is needed.
    pieces: Vec<Option<Pieces>>,
}

impl<'a> Payload<'a> {
    /// A message of which nothing more is known.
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
        let is_untimely = fault.remedy() == Remedy::Quarantine;
        let (problem, id) = (fault.into_problem(), String::new());
        Self { problem, is_untimely, bytes, format: None, id, line: None }
    }

    /// What is wrong with it, and what a mapping could say to put that right.
    pub fn reason(&self) -> String {
        self.problem.worded(Mapping::advice)
    }
}

impl PayloadDecoder {
    /// A decoder remembers shapes, so keep it for as long as its sender.
    pub fn new(options: &PayloadOptions) -> Self {
        let pieces = (0..=options.mapping.sources.len()).map(|_| None).collect();
        Self { options: options.clone(), pieces }
    }

    /// The name of the source that reads a message, if one does.
    pub fn source_of(&self, payload: &Payload<'_>) -> Option<&str> {
        Some(&self.options.mapping.sources[self.choose_source(payload).ok()??].name)
    }

    /// Appends the message's readings and its rejected pieces. A line with only a time is a tick.
    ///
    /// Returns the places in `readings` of those with an id that are dated by their arrival, as a
    /// retry of one has another time.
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
            let pieces = self.pieces(source);
            pieces.rows.options.now = Some(payload.arrival);
            let format = match (declared, pieces.format()) {
                // These wrap what the source's format is about.
                (Some(Format::CloudEvents), _) | (Some(Format::JsonLines), Some(Format::Json)) => {
                    declared
                }
                (Some(Format::LineProtocol(Some(_))), Some(Format::LineProtocol(_))) => declared,
                (_, stated) => stated.or(declared),
            };
            pieces.add_payload(bytes, format, &envelope)?;
            pieces.rows.settle_times(payload.arrival);
            pieces.deliver(readings, rejected)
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

    fn pieces(&mut self, source: Option<usize>) -> &mut Pieces {
        let PayloadOptions { mapping, reading, .. } = &self.options;
        self.pieces[source.map_or(0, |at| at + 1)].get_or_insert_with(|| {
            let source = source.map(|at| mapping.sources[at].clone());
            Pieces::new(source, reading)
        })
    }
}
