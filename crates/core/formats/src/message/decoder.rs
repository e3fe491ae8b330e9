//! [`PayloadDecoder`]: chooses a message's source and format, and decodes it.

use portent_event::Readings;

use super::cloud_event;
use super::envelope::Envelope;
use super::parser::MessageParser;
use super::payload::{Payload, PayloadOptions, Rejected};
use crate::error::Fault;
use crate::syntax::format::Format;

/// Decodes messages into readings. A message's result never depends on earlier messages.
pub struct PayloadDecoder {
    pub(super) options: PayloadOptions,
    /// The parsers, each created on first use. Index 0 is for messages without a source, and index
    /// `n + 1` for the mapping's source `n`.
    parsers: Vec<Option<MessageParser>>,
}

impl PayloadDecoder {
    /// Creates a decoder. It caches what it derives from field names, so reuse it for all messages
    /// of a sender.
    pub fn new(options: &PayloadOptions) -> Self {
        let parsers = (0..=options.mapping.sources.len()).map(|_| None).collect();
        Self { options: options.clone(), parsers }
    }

    /// The name of the mapping's source that would be used to decode `payload`, if any.
    pub fn source_of(&self, payload: &Payload<'_>) -> Option<&str> {
        Some(&self.options.mapping.sources[self.choose_source(payload).ok()??].name)
    }

    /// Appends the message's readings, and its parts that were rejected. A line with only a time is
    /// a tick.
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
                // The source's format normally overrides the one that the message declares. These
                // cases are exceptions, because the declared format wraps the source's or is more
                // specific.
                (Some(Format::CloudEvents), _)
                | (Some(Format::JsonLines), Some(Format::Json))
                | (Some(Format::LineProtocol(Some(_))), Some(Format::LineProtocol(_))) => declared,
                (_, stated) => stated.or(declared),
            };
            let added = parser.add_payload(bytes, format, &envelope);
            parser.collector.resolve_repeated_times(payload.arrival);
            parser.finish_message(added, readings, rejected)
        });
        decoded.unwrap_or_else(|fault| {
            rejected.push(Rejected::new(fault, bytes.to_vec(), declared, payload.id));
            Vec::new()
        })
    }

    /// The index of the mapping's source that the message names, or else that matches its topic.
    /// `None` if no source matches. Fails if the named source does not exist.
    fn choose_source(&self, payload: &Payload<'_>) -> Result<Option<usize>, Fault> {
        let mapping = &self.options.mapping;
        match payload.source {
            Some(name) => mapping.position(name).map(Some).map_err(Fault::bad_line),
            None => Ok(payload.topic.and_then(|topic| mapping.position_for(topic))),
        }
    }

    /// The parser for the mapping's source with this index, or with `None` for unmapped messages.
    pub(super) fn parser(&mut self, source: Option<usize>) -> &mut MessageParser {
        let PayloadOptions { mapping, read_options: reading, .. } = &self.options;
        self.parsers[source.map_or(0, |at| at + 1)].get_or_insert_with(|| {
            let source = source.map(|at| mapping.sources[at].clone());
            MessageParser::new(source, reading)
        })
    }
}
