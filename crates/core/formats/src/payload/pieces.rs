//! Cuts a message into lines, documents and elements.

use std::borrow::Cow;
use std::sync::Arc;

use portent_event::Readings;

use super::body::{self, Body};
use super::mapped::Mapper;
use super::rows::{Envelope, Mapped, Objects, Rows, check_length};
use super::{Format, Rejected};
use crate::ReadOptions;
use crate::cell::Cell;
use crate::error::Fault;
use crate::json::document;
use crate::mapping::Source;
use crate::mapping::selector::Selector;
use crate::text::Lines;

/// Each `add_` method either fails and adds nothing, or adds readings and rejected parts.
pub(crate) struct Pieces {
    pub(super) rows: Rows,
    pub(super) mapper: Option<Mapper>,
    objects: Objects,
}

impl Pieces {
    /// What a source says of times and numbers goes over `options`.
    pub(super) fn new(source: Option<Arc<Source>>, options: &ReadOptions) -> Self {
        let (mut options, mut columns) = (options.clone(), Vec::new());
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
        let mut rows = Rows::new(options, &columns);
        let mapper = source.clone().map(|source| Mapper::new(source, &mut rows));
        Self { rows, mapper, objects: Objects::default() }
    }

    /// The format that the source states, if it does.
    pub(super) fn format(&self) -> Option<Format> {
        self.mapper.as_ref()?.source.format
    }

    /// A source may name the one column of a table.
    pub(super) fn guess(&self, text: &str) -> Option<Format> {
        Format::guess(text).or(self.mapper.as_ref().map(|_| Format::Csv))
    }

    /// Hands over what has been added, or drops it if it is too much. Returns the places in
    /// `readings` of those that are [undated](Rows::undated).
    pub(super) fn deliver(
        &mut self,
        readings: &mut Readings,
        rejected: &mut Vec<Rejected>,
    ) -> Result<Vec<usize>, Fault> {
        let (is_too_much, mut undated) =
            (self.rows.is_full(), std::mem::take(&mut self.rows.undated));
        self.rows.output_bytes = 0;
        if is_too_much {
            (self.rows.readings, self.rows.rejected) = Default::default();
            return Err(Fault::bad_line("the message decodes to over 256 MiB; send smaller ones"));
        }
        undated.iter_mut().for_each(|place| *place += readings.len());
        readings.append(&mut self.rows.readings);
        rejected.append(&mut self.rows.rejected);
        Ok(undated)
    }

    pub(super) fn add_payload(
        &mut self,
        bytes: &[u8],
        declared: Option<Format>,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        let bytes = body::unpack(bytes)?;
        let body = Body::new(&bytes);
        // Lines of a stream stand alone, whatever is on the first.
        if declared != Some(Format::JsonLines) {
            body.refuse_binary(envelope.topic)?;
        }
        let format = declared.or_else(|| self.guess(&body.text)).ok_or_else(not_understood)?;
        self.rows.assembler.marks.expects_commas = false;
        if matches!(format, Format::Csv | Format::LineProtocol(_)) {
            return self.add_sheet(&body, format, envelope);
        }
        if matches!(format, Format::JsonLines | Format::Text) || !spans_lines(&body.text) {
            self.add_lines(&body, format, envelope);
            return Ok(());
        }
        body.check(&body.text)?;
        self.add_document(&body.text, format, envelope)
    }

    fn add_lines(&mut self, body: &Body<'_>, format: Format, envelope: &Envelope<'_>) {
        let (mut lines, mut cells) = (body.lines(), Vec::new());
        while !lines.rest.is_empty() && !self.rows.is_full() {
            let (start, rejected_before) = (lines, self.rows.rejected.len());
            let id = line_id(envelope.id, start.number - 1);
            let envelope = Envelope { id: &id, ..*envelope };
            if let Err(fault) = self.add_line(&mut lines, &mut cells, format, &envelope) {
                let line = &start.rest[..start.rest.len() - lines.rest.len()];
                let fault = body.check(line).err().unwrap_or(fault);
                self.rows.reject(fault, body.original(line).trim_ascii_end().into(), format, &id);
            }
            for piece in &mut self.rows.rejected[rejected_before..] {
                piece.line = Some(start.number);
            }
        }
    }

    /// Moves past the line, whatever is on it.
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
            return self.objects.add_line(
                lines,
                cells,
                &mut self.rows,
                &Mapped::default(),
                envelope,
            );
        }
        let line = lines.next().unwrap_or_default().trim_start_matches('\u{feff}');
        if format == Format::JsonLines {
            check_length(line)?;
        }
        if line.trim().is_empty() { Ok(()) } else { self.add_document(line, format, envelope) }
    }

    pub(super) fn add_document(
        &mut self,
        text: &str,
        format: Format,
        envelope: &Envelope<'_>,
    ) -> Result<(), Fault> {
        if format == Format::Text {
            let no_mapping = || Fault::bad_line("bare values need a mapping");
            let mapper = self.mapper.as_mut().ok_or_else(no_mapping)?;
            return mapper.add_text(text.trim(), &mut self.rows, envelope);
        }
        let json = document::check(text.trim_ascii_end())?;
        let (add, format): (Add, _) = match format {
            Format::SenMl => return self.add_senml(json, envelope),
            Format::CloudEvents => (Self::add_cloud_event, format),
            _ if self.mapper.as_ref().is_some_and(|mapper| mapper.source.takes_arrays()) => {
                return self.add_message(json, envelope);
            }
            _ => (Self::add_message, Format::Json),
        };
        let Some(elements) = document::elements(json) else { return add(self, json, envelope) };
        for (index, element) in elements.into_iter().enumerate() {
            if self.rows.is_full() {
                break;
            }
            let id = element_id(envelope.id, index);
            if let Err(fault) = add(self, element, &Envelope { id: &id, ..*envelope }) {
                self.rows.reject(fault, element.into(), format, &id);
            }
        }
        Ok(())
    }

    /// Adds one valid JSON value.
    pub(super) fn add_message(&mut self, json: &str, envelope: &Envelope<'_>) -> Result<(), Fault> {
        match &mut self.mapper {
            Some(mapper) => mapper.add_json(json, &mut self.rows, envelope),
            None => self.objects.add(json, &mut self.rows, &Mapped::default(), envelope),
        }
    }
}

fn not_understood() -> Fault {
    Fault::bad_line(
        "this is neither JSON, CSV with a header nor line protocol; other text needs a mapping",
    )
}

type Add = fn(&mut Pieces, &str, &Envelope<'_>) -> Result<(), Fault>;

/// Whether this is one document on several lines, even a broken one, rather than one on each.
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

// The first piece keeps the id as it is, so a piece that is sent again alone keeps its own.

pub(super) fn line_id(id: &str, index: u64) -> Cow<'_, str> {
    if id.is_empty() || index == 0 { id.into() } else { format!("{id}#{index}").into() }
}

pub(super) fn element_id(id: &str, index: usize) -> Cow<'_, str> {
    if id.is_empty() || index == 0 { id.into() } else { format!("{id}[{index}]").into() }
}
