//! A file of messages, read through a mapping.

use portent_event::{Readings, Timestamp};

use super::pieces::spans_lines;
use super::rows::Envelope;
use super::sheet::Sheet;
use super::{Format, Payload, PayloadDecoder, Rejected, Topic};
use crate::decoder::{BATCH_ROWS, Decode, Pause};
use crate::error::Fault;
use crate::order::OrderCheck;
use crate::text::Lines;
use crate::{BadLine, ErrorKind, ReadError};

const MAX_DOCUMENT_BYTES: usize = 64 << 20;

pub(crate) struct MappedFile {
    decoder: PayloadDecoder,
    /// The source to read with, unless lines name their topics.
    source: Result<usize, String>,
    form: Option<Form>,
    /// Absent if the readings will be sorted.
    order: Option<OrderCheck>,
}

enum Form {
    /// Each line is a topic, a space and a message, as `mosquitto_sub -v` prints them.
    Recording,
    Lines(usize, Format),
    Table(usize, Box<Sheet>),
    Document(usize, Format),
}

impl MappedFile {
    pub(crate) fn new(decoder: PayloadDecoder, source: Option<&str>, checks_order: bool) -> Self {
        let mapping = &decoder.options.mapping;
        let source = match (source, mapping.sources.len()) {
            (Some(name), _) => mapping.position(name),
            (None, 1) => Ok(0),
            (None, _) => Err("name one of the mapping's sources with --source".to_owned()),
        };
        Self { decoder, source, form: None, order: checks_order.then(OrderCheck::default) }
    }

    /// `None` if it takes more text to tell.
    fn choose_form(&mut self, lines: &mut Lines<'_>) -> Result<Option<Form>, Fault> {
        let mut filled = (*lines).filter(|line| !line.trim().is_empty());
        let Some(first) = filled.next() else { return Ok(None) };
        if self.recorded(first).is_some() {
            return Ok(Some(Form::Recording));
        }
        let source = self.source.clone().map_err(Fault::bad_line)?;
        let pieces = self.decoder.pieces(Some(source));
        let opens_json = first.trim_start().starts_with(['{', '[']);
        let is_whole = opens_json && crate::json::document::check(first).is_ok();
        if !is_whole && !lines.is_final && pieces.format().is_none() && filled.nth(8).is_none() {
            return Ok(None);
        }
        let format = pieces.format().unwrap_or_else(|| Format::guess(lines.rest));
        Ok(match format {
            Format::Csv => pieces.open_sheet(lines)?.map(|sheet| Form::Table(source, sheet.into())),
            Format::Text | Format::JsonLines => Some(Form::Lines(source, format)),
            _ if spans_lines(lines.rest) => Some(Form::Document(source, format)),
            _ => Some(Form::Lines(source, format)),
        })
    }

    fn recorded<'a>(&self, line: &'a str) -> Option<(Topic<'a>, &'a str)> {
        let (topic, message) = line.split_once(' ').filter(|_| !line.starts_with(['{', '[']))?;
        let is_known = |topic: &Topic| self.decoder.options.mapping.position_for(*topic).is_some();
        Some(([Topic::Mqtt(topic), Topic::Nats(topic)].into_iter().find(is_known)?, message))
    }

    /// Reads one line, row or document. Returns false if there is no whole one.
    fn step(
        &mut self,
        form: &mut Form,
        lines: &mut Lines<'_>,
        readings: &mut Readings,
        rejected: &mut Vec<Rejected>,
    ) -> Result<bool, Fault> {
        let envelope = Envelope::default();
        let source = match form {
            Form::Recording => {
                let line = lines.next().unwrap_or_default();
                if let Some((topic, message)) = self.recorded(line) {
                    let payload = Payload::new(message.as_bytes(), Timestamp::default());
                    self.decoder.decode(
                        &Payload { topic: Some(topic), ..payload },
                        readings,
                        rejected,
                    );
                } else if !line.trim().is_empty() {
                    return Err(Fault::bad_line("the line starts with no topic of the mapping"));
                }
                return Ok(true);
            }
            Form::Lines(source, format) => {
                let pieces = self.decoder.pieces(Some(*source));
                pieces.add_line(lines, &mut Vec::new(), *format, &envelope)?;
                *source
            }
            Form::Table(source, sheet) => {
                if !self.decoder.pieces(Some(*source)).add_row(sheet, lines, None, &envelope) {
                    return Ok(false);
                }
                *source
            }
            Form::Document(..) if !lines.is_final => return Ok(false),
            Form::Document(source, format) => {
                let text = std::mem::take(&mut lines.rest);
                self.decoder.pieces(Some(*source)).add_document(text, *format, &envelope)?;
                *source
            }
        };
        self.decoder.pieces(Some(source)).deliver(readings, rejected).map(|_| true)
    }
}

impl Decode for MappedFile {
    type Output = Readings;

    fn decode(
        &mut self,
        lines: &mut Lines<'_>,
        batch: &mut Readings,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<Pause, ReadError> {
        let stop = |message: String| ReadError::new(ErrorKind::Format, None, message);
        if self.form.is_none() {
            self.form = self.choose_form(lines).map_err(|fault| stop(fault.into_parts().1))?;
        }
        let Some(mut form) = self.form.take() else { return Ok(Pause::OutOfText) };
        if matches!(form, Form::Document(..)) && lines.rest.len() > MAX_DOCUMENT_BYTES {
            return Err(stop(
                "the JSON document is over 64 MiB; put one message on each line".into(),
            ));
        }
        let (mut readings, mut rejected) = (Readings::default(), Vec::new());
        let mut pause = Pause::OutOfText;
        while !lines.rest.is_empty() && pause == Pause::OutOfText {
            let line = lines.number;
            match self.step(&mut form, lines, &mut readings, &mut rejected) {
                Ok(true) => {}
                Ok(false) => break,
                Err(fault) => rejected.push(Rejected::new(fault, Vec::new())),
            }
            bad_lines
                .extend(rejected.drain(..).map(|piece| BadLine { line, reason: piece.reason }));
            if let Some(order) = &mut self.order {
                readings.iter().try_for_each(|(reading, _)| order.note(reading.time, line))?;
            }
            batch.append(&mut readings);
            if batch.len() + bad_lines.len() >= BATCH_ROWS {
                pause = Pause::BatchIsFull;
            }
        }
        self.form = Some(form);
        Ok(pause)
    }

    fn finish(&self) -> Result<(), ReadError> {
        self.order.as_ref().map_or(Ok(()), OrderCheck::finish)
    }

    fn suspects_disorder(&self) -> bool {
        self.order.as_ref().is_some_and(OrderCheck::is_suspect)
    }

    fn open_question(&self) -> Option<&ReadError> {
        None
    }
}
