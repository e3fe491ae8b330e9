//! Decodes a file of devices' messages through a mapping.

use portent_event::Readings;

use super::decoder::PayloadDecoder;
use super::envelope::Envelope;
use super::parser::spans_lines;
use super::payload::{Payload, Rejected};
use super::tabular::TabularParser;
use crate::cell::Cell;
use crate::error::{BadLine, ErrorKind, Fault, Problem, ReadError, Setting};
use crate::file::decoder::{BATCH_ROWS, Decode, StopReason};
use crate::file::records::Decoded;
use crate::json::document;
use crate::mapping::topic::Topic;
use crate::syntax::format::Format;
use crate::syntax::parquet::file::ParquetFile;
use crate::syntax::parquet::rows::ParquetRows;
use crate::text::lines::Lines;
use crate::value::number;

/// In a file of `<topic> <message>` lines, only this many spaces are tried as the end of the topic.
const MAX_SPACES_IN_TOPIC: usize = 16;
/// The maximum size of a file that is a single JSON document, which must be buffered whole.
const MAX_DOCUMENT_BYTES: usize = 64 << 20;

/// Detects how a file holds its messages, and passes them to a [`PayloadDecoder`].
pub(crate) struct MappedFile {
    decoder: PayloadDecoder,
    /// The index of the source to read with, or why none can be chosen. Unused if lines start with
    /// their topics.
    source: Result<usize, Problem>,
    /// How the file holds its messages. `None` until that has been detected.
    form: Option<FileForm>,
}

/// How a file holds its messages. Each `usize` is the index of the mapping's source.
enum FileForm {
    /// Each line is a topic, a space and a message, as `mosquitto_sub -v` prints them.
    Recording,
    /// Each line is one message.
    Lines(usize, Format),
    /// Each row of CSV or line protocol is one message.
    Tabular(usize, Box<TabularParser>),
    /// The whole file is one JSON document.
    Document(usize, Format),
}

impl MappedFile {
    pub(crate) fn new(decoder: PayloadDecoder, source: Option<&str>) -> Self {
        let mapping = &decoder.options.mapping;
        let source = match (source, mapping.sources.len()) {
            (Some(name), _) => mapping.position(name).map_err(Problem::from),
            (None, 1) => Ok(0),
            (None, _) => {
                Err(Problem::with_hint("the mapping has several sources", Setting::Source))
            }
        };
        Self { decoder, source, form: None }
    }

    /// Detects the file's form. `None` if more text is needed.
    fn choose_form(&mut self, lines: &mut Lines<'_>) -> Result<Option<FileForm>, Fault> {
        let mut filled = (*lines).filter(|line| !line.trim().is_empty());
        let Some(first) = filled.next() else { return Ok(None) };
        if self.split_topic(first).is_some() {
            return Ok(Some(FileForm::Recording));
        }
        let source = self.source.clone().map_err(Fault::bad_line)?;
        let parser = self.decoder.parser(Some(source));
        let opens_json = first.trim_start().starts_with(['{', '[']);
        let is_whole = opens_json && document::check(first).is_ok();
        if !is_whole && !lines.is_final && parser.format().is_none() && filled.nth(8).is_none() {
            return Ok(None);
        }
        let format = parser.format().or_else(|| parser.guess(lines.rest)).unwrap_or(Format::Csv);
        Ok(match format {
            Format::Csv | Format::LineProtocol(_) => parser
                .open_tabular(lines, format)?
                .map(|tabular| FileForm::Tabular(source, tabular.into())),
            Format::Text | Format::JsonLines => Some(FileForm::Lines(source, format)),
            _ if spans_lines(lines.rest) => Some(FileForm::Document(source, format)),
            _ => Some(FileForm::Lines(source, format)),
        })
    }

    /// Splits a `<topic> <message>` line into its two parts. An MQTT topic may contain spaces, so
    /// the split is where JSON or a lone number starts, or else at the first space that gives a
    /// known topic.
    fn split_topic<'a>(&self, line: &'a str) -> Option<(Topic<'a>, &'a str)> {
        let mapping = &self.decoder.options.mapping;
        let opens_json = line.starts_with(['{', '[']);
        let spaces = line.match_indices(' ').take(MAX_SPACES_IN_TOPIC).filter(|_| !opens_json);
        let splits = Vec::from_iter(spaces.filter_map(|(at, _)| {
            let topics = [Topic::Mqtt(&line[..at]), Topic::Nats(&line[..at])];
            let (topic, source) =
                topics.into_iter().find_map(|it| Some((it, mapping.position_for(it)?)))?;
            Some((topic, &line[at + 1..], mapping.sources[source].format))
        }));
        let is_whole = |(_, message, format): &&(_, &str, _)| match format {
            Some(Format::Text) => !message.trim().contains(' ') && number::is_bare_number(message),
            _ => message.starts_with(['{', '[']),
        };
        let (topic, message, _) = splits.iter().find(is_whole).or(splits.first())?;
        Some((*topic, message))
    }

    /// Reads one line, row or document. Returns false if no complete one is available.
    fn read_next(
        &mut self,
        form: &mut FileForm,
        lines: &mut Lines<'_>,
        readings: &mut Readings,
        rejected: &mut Vec<Rejected>,
    ) -> Result<bool, Fault> {
        let envelope = Envelope::default();
        let (source, added) = match form {
            FileForm::Recording => {
                let line = lines.next().unwrap_or_default();
                if let Some((topic, message)) = self.split_topic(line) {
                    let now = self.decoder.options.read_options.now.unwrap_or_default();
                    let mut payload = Payload::new(message.as_bytes(), now);
                    payload.topic = Some(topic);
                    self.decoder.decode(&payload, readings, rejected);
                } else if !line.trim().is_empty() {
                    return Err(Fault::bad_line("the line starts with no topic of the mapping"));
                }
                return Ok(true);
            }
            FileForm::Lines(source, format) => {
                let parser = self.decoder.parser(Some(*source));
                (*source, parser.add_line(lines, &mut Vec::new(), *format, &envelope))
            }
            FileForm::Tabular(source, tabular) => {
                if !self.decoder.parser(Some(*source)).add_row(tabular, lines, None, &envelope) {
                    return Ok(false);
                }
                (*source, Ok(()))
            }
            FileForm::Document(..) if !lines.is_final => return Ok(false),
            FileForm::Document(source, format) => {
                let text = std::mem::take(&mut lines.rest);
                (*source, self.decoder.parser(Some(*source)).add_document(text, *format, &envelope))
            }
        };
        self.decoder.parser(Some(source)).finish_message(added, readings, rejected).map(|_| true)
    }
}

/// The error for a file whose format cannot be read with the mapping.
fn unreadable(problem: impl Into<Problem>) -> ReadError {
    ReadError::new(ErrorKind::Format, None, problem)
}

impl Decode for MappedFile {
    type Output = Readings;

    fn splits_arrays(&self) -> bool {
        let source = self.source.as_ref().map(|&at| &self.decoder.options.mapping.sources[at]);
        source.is_ok_and(|it| matches!(it.format, None | Some(Format::Json)) && !it.takes_arrays())
    }

    fn decode(
        &mut self,
        lines: &mut Lines<'_>,
        out: &mut Decoded<Readings>,
    ) -> Result<StopReason, ReadError> {
        if self.form.is_none() {
            self.form =
                self.choose_form(lines).map_err(|fault| unreadable(fault.into_problem()))?;
        }
        let Some(mut form) = self.form.take() else { return Ok(StopReason::OutOfText) };
        if matches!(form, FileForm::Document(..)) && lines.rest.len() > MAX_DOCUMENT_BYTES {
            return Err(unreadable(
                "the JSON document is over 64 MiB; put one message on each line",
            ));
        }
        let (mut readings, mut rejected) = (Readings::default(), Vec::new());
        let mut stop_reason = StopReason::OutOfText;
        while !lines.rest.is_empty() && stop_reason == StopReason::OutOfText {
            let line = lines.number;
            match self.read_next(&mut form, lines, &mut readings, &mut rejected) {
                Ok(true) => {}
                Ok(false) => break,
                Err(fault) => rejected.push(Rejected::new(fault, Vec::new(), None, "")),
            }
            out.bad_lines.extend(rejected.drain(..).map(|it| BadLine::skipped(line, it.problem)));
            out.append(&mut readings, line);
            if out.lines.len() + out.bad_lines.len() >= BATCH_ROWS {
                stop_reason = StopReason::BatchIsFull;
            }
        }
        self.form = Some(form);
        Ok(stop_reason)
    }

    fn open_parquet(&mut self, file: ParquetFile) -> Result<ParquetRows, ReadError> {
        let parser = self.decoder.parser(Some(self.source.clone().map_err(unreadable)?));
        let mut rows = ParquetRows::new(file, &mut parser.collector.resolver)?;
        rows.read_instants_as_text();
        Ok(rows)
    }

    fn decode_frame(
        &mut self,
        ParquetRows { frame, layout, .. }: &mut ParquetRows,
        out: &mut Decoded<Readings>,
    ) -> Result<(), ReadError> {
        let parser = self.decoder.parser(Some(self.source.clone().map_err(unreadable)?));
        let mut cells = Vec::new();
        let mut readings = Readings::default();
        for (row, line) in (0..frame.len).zip(frame.line_of(0)..) {
            frame.fill_cells(row, &mut cells);
            if cells.iter().all(Cell::is_blank) {
                continue;
            }
            let added = parser.add_cells(&cells, layout, &Envelope::default());
            match parser.finish_message(added, &mut readings, &mut Vec::new()) {
                Ok(_) => out.append(&mut readings, line),
                Err(fault) => out.bad_lines.push(BadLine::skipped(line, fault.into_problem())),
            }
        }
        Ok(())
    }

    fn finish(&self) -> Result<(), ReadError> {
        Ok(())
    }

    fn pending_ambiguity(&self) -> Option<&ReadError> {
        None
    }
}
