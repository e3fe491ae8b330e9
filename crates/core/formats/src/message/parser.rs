//! Splits a message into pieces (lines, documents and array elements), and dispatches on its
//! format.

use std::sync::Arc;

use portent_event::Readings;

use super::body::{self, Body};
use super::collector::{Collector, check_length};
use super::envelope::{Envelope, MappedHeader, element_id, line_id};
use super::flat_json::FlatJsonParser;
use super::mapper::Mapper;
use super::payload::Rejected;
use crate::cell::Cell;
use crate::error::Fault;
use crate::json::document;
use crate::mapping::selector::Selector;
use crate::mapping::sources::Source;
use crate::options::ReadOptions;
use crate::syntax::format::Format;
use crate::text::lines::Lines;

/// Parses the messages of one of a mapping's sources, or the messages that have no source. Each
/// `add_` method either fails and adds nothing, or adds readings and rejected pieces to
/// `collector`.
pub(crate) struct MessageParser {
    pub(super) collector: Collector,
    /// Applies the mapping's source. `None` for messages that have no source.
    pub(super) mapper: Option<Mapper>,
    flat_json: FlatJsonParser,
}

impl MessageParser {
    /// Creates a parser for `source`, whose options for times and numbers override those in
    /// `options`.
    pub(super) fn new(source: Option<Arc<Source>>, options: &ReadOptions) -> Self {
        let mut options = options.clone();
        let mut columns = Vec::new();
        if let Some(source) = &source {
            let own = source.options.clone();
            options.time_unit = own.time_unit.or(options.time_unit);
            options.time_zone = own.time_zone.or(options.time_zone);
            options.date_order = own.date_order.or(options.date_order);
            options.decimal_mark = own.decimal_mark.or(options.decimal_mark);
            options.repeated_hour = own.repeated_hour.or(options.repeated_hour);
            let time = source.selectors[source.time.clone()].first().and_then(Selector::column);
            options.time_field = time.map(str::to_owned).or(options.time_field);
            columns.extend(source.selectors.iter().filter_map(Selector::column));
        }
        let mut collector = Collector::new(options, &columns);
        let mapper = source.map(|source| Mapper::new(source, &mut collector));
        Self { collector, mapper, flat_json: FlatJsonParser::default() }
    }

    /// The format that the mapping's source specifies, if any.
    pub(super) fn format(&self) -> Option<Format> {
        self.mapper.as_ref()?.source.format
    }

    /// Detects a message's format. With a mapping, unrecognised text is taken for CSV, since it may
    /// be a table of one column.
    pub(super) fn guess(&self, text: &str) -> Option<Format> {
        Format::guess(text).or(self.mapper.as_ref().map(|_| Format::Csv))
    }

    /// Ends a message, given the result of adding it. Moves the collected output to `readings` and
    /// `rejected`, or drops it and fails if the message failed or is too large. Returns the indexes
    /// in `readings` of the readings that are [dated by their arrival](Collector::timed_by_arrival).
    pub(super) fn finish_message(
        &mut self,
        added: Result<(), Fault>,
        readings: &mut Readings,
        rejected: &mut Vec<Rejected>,
    ) -> Result<Vec<usize>, Fault> {
        let too_large =
            || Fault::bad_line("the message decodes to over 256 MiB; send smaller ones");
        let fault = added.err().or_else(|| self.collector.is_full().then(too_large));
        let mut timed_by_arrival = std::mem::take(&mut self.collector.timed_by_arrival);
        self.collector.output_bytes = 0;
        if let Some(fault) = fault {
            (self.collector.readings, self.collector.rejected) = Default::default();
            return Err(fault);
        }
        timed_by_arrival.iter_mut().for_each(|index| *index += readings.len());
        readings.append(&mut self.collector.readings);
        rejected.append(&mut self.collector.rejected);
        Ok(timed_by_arrival)
    }

    /// Adds the readings of a whole message. Its format is detected unless it is `declared`.
    pub(super) fn add_payload(
        &mut self,
        bytes: &[u8],
        declared: Option<Format>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let bytes = body::unpack(bytes)?;
        let body = Body::new(&bytes);
        // Skip the check for binary data on JSON lines: each line is accepted or rejected
        // separately, so a binary first line must not reject the rest.
        if declared != Some(Format::JsonLines) {
            body.refuse_binary(envelope.topic)?;
        }
        let format = declared.or_else(|| self.guess(&body.text));
        let format = format.ok_or_else(|| Fault::bad_line(NOT_UNDERSTOOD))?;
        self.collector.assembler.decimal_marks.expects_commas = false;
        if matches!(format, Format::Csv | Format::LineProtocol(_)) {
            return self.add_tabular(&body, format, envelope);
        }
        if matches!(format, Format::JsonLines | Format::Text) || !spans_lines(&body.text) {
            self.add_lines(&body, format, envelope);
            return Ok(());
        }
        body.check(&body.text)?;
        self.add_document(&body.text, format, envelope)
    }

    /// Adds the readings of each line of `body`, and rejects the lines that fail.
    fn add_lines(&mut self, body: &Body<'_>, format: Format, envelope: &Envelope<'_>) {
        let mut lines = body.lines();
        let mut cells = Vec::new();
        while !lines.rest.is_empty() && !self.collector.is_full() {
            let start = lines;
            let rejected_before = self.collector.rejected.len();
            let id = line_id(envelope.id, start.number - 1);
            let envelope = Envelope { id: &id, ..*envelope };
            if let Err(fault) = self.add_line(&mut lines, &mut cells, format, &envelope) {
                let line = &start.rest[..start.rest.len() - lines.rest.len()];
                let fault = body.check(line).err().unwrap_or(fault);
                let bytes = body.original(line).trim_ascii_end().into();
                self.collector.reject(fault, bytes, format, &id);
            }
            for piece in &mut self.collector.rejected[rejected_before..] {
                piece.line = Some(start.number);
            }
        }
    }

    /// Adds the readings of the next line, and advances `lines` past it even on an error.
    #[inline]
    pub(super) fn add_line<'a>(
        &mut self,
        lines: &mut Lines<'a>,
        cells: &mut Vec<Cell<'a>>,
        format: Format,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let is_flat = self.mapper.is_none() && matches!(format, Format::Json | Format::JsonLines);
        if is_flat && lines.rest.starts_with('{') {
            let unmapped = MappedHeader::default();
            return self.flat_json.add_line(lines, cells, &mut self.collector, &unmapped, envelope);
        }
        let line = lines.next().unwrap_or_default().trim_start_matches('\u{feff}');
        if format == Format::JsonLines {
            check_length(line)?;
        }
        if line.trim().is_empty() { Ok(()) } else { self.add_document(line, format, envelope) }
    }

    /// Adds the readings of one JSON document, or of one bare value if `format` is text.
    pub(super) fn add_document(
        &mut self,
        text: &str,
        format: Format,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        if format == Format::Text {
            let no_mapping = || Fault::bad_line("bare values need a mapping");
            let mapper = self.mapper.as_mut().ok_or_else(no_mapping)?;
            return mapper.add_text(text.trim(), &mut self.collector, envelope);
        }
        let json = document::check(text.trim_ascii_end())?;
        let (add, format): (AddElement, _) = match format {
            Format::SenMl => return self.add_senml(json, envelope),
            Format::CloudEvents => (Self::add_cloud_event, format),
            _ if self.mapper.as_ref().is_some_and(|mapper| mapper.source.takes_arrays()) => {
                return self.add_message(json, envelope);
            }
            _ => (Self::add_message, Format::Json),
        };
        let Some(elements) = document::elements(json) else { return add(self, json, envelope) };
        for (index, element) in elements.into_iter().enumerate() {
            if self.collector.is_full() {
                break;
            }
            let id = element_id(envelope.id, index);
            if let Err(fault) = add(self, element, &Envelope { id: &id, ..*envelope }) {
                self.collector.reject(fault, element.into(), format, &id);
            }
        }
        Ok(())
    }

    /// Adds the readings of one valid JSON value, through the mapping if there is one.
    pub(super) fn add_message(&mut self, json: &str, envelope: &Envelope<'_>) -> Result<(), Fault> {
        let collector = &mut self.collector;
        match &mut self.mapper {
            Some(mapper) => mapper.add_json(json, collector, envelope),
            None => self.flat_json.add(json, collector, &MappedHeader::default(), envelope),
        }
    }
}

/// The error for a message whose format is not recognised.
const NOT_UNDERSTOOD: &str =
    "this is neither JSON, CSV with a header nor line protocol; other text needs a mapping";

/// A method that adds one JSON value, either a whole message or an element of a top-level array.
type AddElement = fn(&mut MessageParser, &str, &Envelope<'_>) -> Result<(), Fault>;

/// Whether the text is one JSON document over several lines, even an invalid one, rather than one
/// document on each line.
pub(super) fn spans_lines(text: &str) -> bool {
    let text = text.trim();
    let Some((first, rest)) = text.split_once('\n') else { return false };
    let is_whole = |line: &str| line.starts_with(['{', '[']) && document::check(line).is_ok();
    if !text.starts_with(['{', '[']) || is_whole(first) {
        return false;
    }
    ["[", "{"].contains(&first.trim())
        || document::check(text).is_ok()
        || !rest.lines().any(is_whole)
}
