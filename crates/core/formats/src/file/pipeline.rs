//! The reading loop for a file or stream: opens the input, decodes it in batches, and checks or
//! sorts the records' time order.

use std::mem;
use std::time::{Duration, Instant};

use super::decoder::{BATCH_ROWS, Decode, StopReason};
use super::input::{ByteInput, InputContent};
use super::order::sorter::Sorter;
use super::order::validator::OrderValidator;
use super::order::wrong_dates::Upcoming;
use super::records::{Decoded, Records};
use crate::error::{BadLine, ErrorKind, ReadError};
use crate::options::ReadOptions;
use crate::syntax::parquet::rows::ParquetRows;
use crate::text::decoder::TextDecoder;
use crate::text::lines::Lines;
use crate::text::read_ahead::ReadAhead;

/// How long a record from a live input may wait for later records to check its date against.
const MAX_HOLD: Duration = Duration::from_millis(250);

/// The pipeline behind both [`EventReader`](crate::EventReader) and
/// [`ReadingReader`](crate::ReadingReader).
pub(crate) struct FilePipeline<D: Decode> {
    input: InputState,
    options: ReadOptions,
    pub(crate) decoder: D,
    /// The records that have been decoded but not yet checked for time order.
    decoded: Decoded<D::Output>,
    order: OrderPolicy<D::Output>,
    /// For a live input, when to stop waiting for the later records that a date check needs.
    deadline: Option<Instant>,
    /// How decoding ended, once it has. The remaining records are delivered before an error is.
    outcome: Option<Result<(), ReadError>>,
}

/// The input before it is opened, or as the kind of content that it turned out to hold.
enum InputState {
    /// Opening an input may block, so it is deferred to the first read.
    Unopened(Option<ByteInput>),
    Text(Box<TextInput>),
    Parquet(Box<ParquetRows>),
}

/// What is done about the time order of the records.
enum OrderPolicy<R: Records> {
    Validated(OrderValidator<R>),
    Sorted(Sorter<R>),
    Ignored,
}

/// A text input, and the buffered text that has yet to be decoded.
struct TextInput {
    chunks: TextProducer,
    /// Whether the input is a stream that may pause for a long time, such as a pipe.
    is_live: bool,
    /// Whole lines, of which the decoder has consumed `text[..bytes_used]`.
    text: String,
    bytes_used: usize,
    next_line: u64,
    /// Whether the decoder has run out of text, so that another chunk must be read before it goes
    /// on.
    needs_text: bool,
    /// `Some` once the input has ended, with the error if it failed.
    end: Option<Result<(), ReadError>>,
}

/// Produces chunks of text, on the caller's thread or on a background thread.
enum TextProducer {
    Inline(TextDecoder),
    Threaded(ReadAhead<(String, Vec<BadLine>)>),
}

impl TextProducer {
    /// Starts a background thread that reads chunks from `reader`.
    fn threaded(mut reader: TextDecoder) -> Result<Self, ReadError> {
        /// How many chunks the background thread may read ahead: enough to keep the decoder busy
        /// while that thread waits for a core.
        const CHUNKS_IN_FLIGHT: usize = 8;
        let fill = move |(text, bad_lines): &mut (String, _)| {
            text.clear();
            reader.fill(text, bad_lines)
        };
        ReadAhead::start("text", CHUNKS_IN_FLIGHT, fill).map(Self::Threaded)
    }

    /// Appends the next chunk to `text`. Returns false at the end of the input.
    fn fill(&mut self, text: &mut String, bad_lines: &mut Vec<BadLine>) -> Result<bool, ReadError> {
        match self {
            Self::Inline(reader) => reader.fill(text, bad_lines),
            Self::Threaded(chunks) => chunks.take(|(chunk, bad_in_chunk)| {
                if text.is_empty() {
                    mem::swap(text, chunk);
                } else {
                    text.push_str(chunk);
                }
                bad_lines.append(bad_in_chunk);
            }),
        }
    }
}

impl<D: Decode> FilePipeline<D> {
    pub(crate) fn new(input: ByteInput, decoder: D, options: &ReadOptions) -> Self {
        Self {
            input: InputState::Unopened(Some(input)),
            options: options.clone(),
            decoder,
            decoded: Decoded::default(),
            order: match (options.sort, options.ignores_order) {
                (true, _) => OrderPolicy::Sorted(Sorter::new(options)),
                (false, true) => OrderPolicy::Ignored,
                (false, false) => OrderPolicy::Validated(OrderValidator::new(options)),
            },
            deadline: None,
            outcome: None,
        }
    }

    /// Reads the next batch of records. See [`EventReader::read`](crate::EventReader::read).
    pub(crate) fn read(
        &mut self,
        batch: &mut D::Output,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<bool, ReadError> {
        batch.clear();
        bad_lines.clear();
        let Some(outcome) = &self.outcome else {
            self.decode_batch(batch);
            mem::swap(bad_lines, &mut self.decoded.bad_lines);
            return Ok(true);
        };
        if let OrderPolicy::Sorted(sorter) = &mut self.order {
            sorter.release(batch, BATCH_ROWS);
        }
        if batch.is_empty() { outcome.clone().map(|()| false) } else { Ok(true) }
    }

    pub(crate) fn pending_ambiguity(&self) -> Option<&ReadError> {
        self.decoder.pending_ambiguity().filter(|_| self.outcome.is_none())
    }

    /// Decodes the next part of the input into `batch`, and sets `self.outcome` if the input ends.
    fn decode_batch(&mut self, batch: &mut D::Output) {
        self.outcome = self.read_once(batch);
        // While the input looks out of order, keep reading before delivering anything, so that no
        // rule matches on records that are then refused.
        while self.outcome.is_none()
            && matches!(&self.order, OrderPolicy::Validated(it) if it.suspects_disorder())
            && self.decoded.bad_lines.len() < BATCH_ROWS
        {
            self.outcome = self.read_once(batch);
        }
        self.decoded.bad_lines.sort_by_key(|bad| bad.line);

        match self.outcome.as_ref().map(|outcome| outcome.as_ref().map_err(ReadError::kind)) {
            Some(Err(ErrorKind::Unordered)) => batch.clear(),
            // Report only one bad line for an unsupported format, such as a binary file.
            Some(Err(ErrorKind::Format)) => self.decoded.bad_lines.truncate(1),
            _ => {}
        }
    }

    /// Reads the input at most once, and appends the records that are ready. Returns `Some` with
    /// the outcome if the input has ended.
    fn read_once(&mut self, batch: &mut D::Output) -> Option<Result<(), ReadError>> {
        let has_paused = match (&mut self.input, self.deadline) {
            (InputState::Text(text), Some(deadline)) => text.is_silent_until(deadline),
            _ => false,
        };
        let ending = if has_paused { None } else { self.decode_more().transpose() };
        let upcoming = match &ending {
            Some(Ok(())) => Upcoming::End,
            None if !has_paused => Upcoming::More,
            _ => Upcoming::Unknown,
        };
        let ordered = match &mut self.order {
            OrderPolicy::Validated(validator) => {
                let validated = validator.validate(&mut self.decoded, upcoming, batch);
                let is_live = matches!(&self.input, InputState::Text(text) if text.is_live);
                self.deadline = (is_live && validator.is_waiting())
                    .then(|| self.deadline.unwrap_or_else(|| Instant::now() + MAX_HOLD));
                validated
            }
            OrderPolicy::Ignored => {
                mem::swap(batch, &mut self.decoded.records);
                self.decoded.lines.clear();
                Ok(())
            }
            OrderPolicy::Sorted(sorter) => sorter.hold(&mut self.decoded).inspect(|()| {
                let kind = ending.as_ref().map(|it| it.as_ref().map_err(ReadError::kind));
                if let Some(Ok(()) | Err(ErrorKind::Io)) = kind {
                    sorter.sort(&mut self.decoded.bad_lines);
                }
            }),
        };
        ordered.err().map(Err).or(ending)
    }

    /// Opens the input or decodes its next part. Returns `Some` at the end of the input.
    fn decode_more(&mut self) -> Result<Option<()>, ReadError> {
        let has_more = match &mut self.input {
            InputState::Unopened(input) => {
                let input = input.take().expect("it is opened once");
                self.input = self.open(input)?;
                true
            }
            InputState::Text(text) => text.decode(&mut self.decoder, &mut self.decoded)?,
            InputState::Parquet(rows) => {
                let has_frame = rows.advance(self.options.reads_ahead)?;
                self.decoder.decode_frame(rows, &mut self.decoded).map(|()| has_frame)?
            }
        };
        if has_more { Ok(None) } else { self.decoder.finish().map(Some) }
    }

    fn open(&mut self, input: ByteInput) -> Result<InputState, ReadError> {
        let is_live = input.is_live;
        let text = match input.open()? {
            InputContent::Text(bytes) => TextDecoder::new(bytes, self.decoder.splits_arrays()),
            InputContent::Parquet(file) => {
                let rows = self.decoder.open_parquet(file)?;
                return Ok(InputState::Parquet(rows.into()));
            }
        };
        let chunks = match is_live || self.options.reads_ahead {
            true => TextProducer::threaded(text)?,
            false => TextProducer::Inline(text),
        };
        Ok(InputState::Text(TextInput::new(chunks, is_live).into()))
    }
}

impl TextInput {
    fn new(chunks: TextProducer, is_live: bool) -> Self {
        let text = String::new();
        Self { chunks, is_live, text, bytes_used: 0, next_line: 1, needs_text: true, end: None }
    }

    /// Waits until `deadline` for the text that the decoder needs. Returns true if none arrives.
    fn is_silent_until(&mut self, deadline: Instant) -> bool {
        let TextProducer::Threaded(reader) = &mut self.chunks else { return false };
        self.needs_text && !reader.is_ready_by(deadline)
    }

    /// Reads at most one more chunk of text, and decodes records into `out`. Returns false at the
    /// end of the input.
    fn decode<D: Decode>(
        &mut self,
        decoder: &mut D,
        out: &mut Decoded<D::Output>,
    ) -> Result<bool, ReadError> {
        if self.needs_text {
            self.text.drain(..self.bytes_used);
            self.bytes_used = 0;
            let has_more = self.chunks.fill(&mut self.text, &mut out.bad_lines);
            self.end = has_more.map(|has_more| (!has_more).then_some(())).transpose();
        }
        let rest = &self.text[self.bytes_used..];
        let mut lines = Lines { rest, number: self.next_line, is_final: self.end.is_some() };
        let stop_reason = decoder.decode(&mut lines, out)?;
        (self.bytes_used, self.next_line) = (self.text.len() - lines.rest.len(), lines.number);
        self.needs_text = stop_reason == StopReason::OutOfText;
        self.end.take_if(|_| self.needs_text).map_or(Ok(true), |end| end.map(|()| false))
    }
}
