//! Drives a source through every stage.

use std::io::{self, Read};

use portent_event::{Batch, Schemas};

use crate::decoder::{BATCH_ROWS, Decode, Decoder, Pause};
use crate::layout::Binder;
use crate::order::{Records, Sorter};
use crate::read_ahead::ReadAhead;
use crate::record::RecordBuilder;
use crate::text::{Lines, TextSource};
use crate::{BadLine, ErrorKind, ReadError, ReadOptions, UnknownTypes};

/// Reads JSON lines or CSV into batches. See the [crate's example](crate).
///
/// The records do not depend on how the source cuts its bytes into reads.
pub struct EventReader(Reader<Decoder<RecordBuilder>>);

/// What the readers of events and of readings share.
pub(crate) struct Reader<D: Decode> {
    source: Source,
    /// Whole lines, of which the decoder has used `text[..bytes_used]`.
    text: String,
    bytes_used: usize,
    next_line: u64,
    needs_text: bool,
    /// How the source ended, once it has.
    source_end: Option<Result<(), ReadError>>,
    pub(crate) decoder: D,
    sorter: Option<Sorter<D::Output>>,
    /// How decoding ended, once it has. Records go out before an error does.
    outcome: Option<Result<(), ReadError>>,
}

/// The thread that turns bytes into text.
enum Source {
    Here(TextSource),
    Beside(io::Result<ReadAhead>),
}

impl EventReader {
    /// Prepares to read events of these types. `source` needs no buffer.
    pub fn new(
        source: impl Read + Send + 'static,
        schemas: &Schemas,
        options: &ReadOptions,
    ) -> Self {
        let builder = RecordBuilder::new(Binder::new(schemas, options), options);
        Self(Reader::new(source, Decoder::new(builder, options), options))
    }

    /// Replaces the contents of `batch` and `bad_lines` with what comes next.
    ///
    /// `Ok(true)` means to use both, though they may be empty, and to call again. A batch has a few
    /// thousand records at most, and fewer as soon as more would mean waiting for the source.
    /// `Ok(false)` and an error both end the input, and leave both empty.
    pub fn read(
        &mut self,
        batch: &mut Batch,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<bool, ReadError> {
        self.0.read(batch, bad_lines)
    }

    /// What the user should hear of since the last call, such as a field that has no column.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.0.decoder.builder.binder.take_warnings()
    }

    /// The events so far whose type no schema declares.
    pub fn unknown_types(&self) -> &UnknownTypes {
        &self.0.decoder.builder.unknown_types
    }

    /// The ambiguity that holds records back while later lines are searched for the answer.
    /// On a live source that may take long, so the user should know.
    pub fn open_question(&self) -> Option<&ReadError> {
        self.0.open_question()
    }
}

impl Source {
    fn new(source: TextSource, options: &ReadOptions) -> Self {
        if options.reads_ahead {
            Self::Beside(ReadAhead::start(source))
        } else {
            Self::Here(source)
        }
    }

    fn fill(&mut self, text: &mut String, bad_lines: &mut Vec<BadLine>) -> Result<bool, ReadError> {
        match self {
            Self::Here(source) => source.fill(text, bad_lines),
            Self::Beside(Ok(source)) => source.fill(text, bad_lines),
            Self::Beside(Err(error)) => {
                let message = format!("cannot start a thread to read it: {error}");
                Err(ReadError::new(ErrorKind::Io, None, message))
            }
        }
    }
}

impl<D: Decode> Reader<D> {
    pub(crate) fn new(
        source: impl Read + Send + 'static,
        decoder: D,
        options: &ReadOptions,
    ) -> Self {
        Self {
            source: Source::new(TextSource::new(Box::new(source)), options),
            text: String::new(),
            bytes_used: 0,
            next_line: 1,
            needs_text: true,
            source_end: None,
            decoder,
            sorter: options.sort.then(|| Sorter::new(options.sort_limit)),
            outcome: None,
        }
    }

    pub(crate) fn read(
        &mut self,
        batch: &mut D::Output,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<bool, ReadError> {
        batch.clear();
        bad_lines.clear();
        let Some(outcome) = &self.outcome else {
            self.decode_batch(batch, bad_lines);
            return Ok(true);
        };
        if let Some(sorter) = &mut self.sorter {
            sorter.release(batch, BATCH_ROWS);
        }
        if batch.is_empty() { outcome.clone().map(|()| false) } else { Ok(true) }
    }

    pub(crate) fn open_question(&self) -> Option<&ReadError> {
        self.decoder.open_question().filter(|_| self.outcome.is_none())
    }

    fn decode_batch(&mut self, batch: &mut D::Output, bad_lines: &mut Vec<BadLine>) {
        self.outcome = self.step(batch, bad_lines);
        // Records that look unordered wait for the verdict, so that no match is made from them.
        while self.outcome.is_none()
            && self.decoder.suspects_disorder()
            && bad_lines.len() < BATCH_ROWS
        {
            self.outcome = self.step(batch, bad_lines);
        }
        bad_lines.sort_by_key(|bad| bad.line);

        let ending = self.outcome.as_ref().map(|outcome| outcome.as_ref().map_err(ReadError::kind));
        match ending {
            Some(Err(ErrorKind::Unordered)) => batch.clear(),
            // One line that is not text says enough about a binary file.
            Some(Err(ErrorKind::Format)) => bad_lines.truncate(1),
            _ => {}
        }
        if let Some(sorter) = &mut self.sorter {
            if let Err(error) = sorter.hold(batch) {
                self.outcome = Some(Err(error));
            } else if let Some(Ok(()) | Err(ErrorKind::Io)) = ending {
                sorter.sort();
            }
        }
    }

    /// Reads the source at most once, and decodes. Returns the outcome if that was the end.
    fn step(
        &mut self,
        batch: &mut D::Output,
        bad_lines: &mut Vec<BadLine>,
    ) -> Option<Result<(), ReadError>> {
        if self.needs_text {
            self.text.drain(..self.bytes_used);
            self.bytes_used = 0;
            self.source_end = match self.source.fill(&mut self.text, bad_lines) {
                Ok(true) => None,
                Ok(false) => Some(Ok(())),
                Err(error) => Some(Err(error)),
            };
        }
        let mut lines = Lines {
            rest: &self.text[self.bytes_used..],
            number: self.next_line,
            is_final: self.source_end.is_some(),
        };
        let pause = self.decoder.decode(&mut lines, batch, bad_lines);
        (self.bytes_used, self.next_line) = (self.text.len() - lines.rest.len(), lines.number);
        self.needs_text = matches!(pause, Ok(Pause::OutOfText));
        match pause {
            Ok(Pause::BatchIsFull) => None,
            Ok(Pause::OutOfText) => {
                Some(self.source_end.take()?.and_then(|()| self.decoder.finish()))
            }
            Err(error) => Some(Err(error)),
        }
    }
}
