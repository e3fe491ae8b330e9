//! Drives an input through every stage.

use std::mem;
use std::time::{Duration, Instant};

use portent_event::{Batch, Schemas};

use crate::decoder::{BATCH_ROWS, Decode, Decoded, Decoder, Pause};
use crate::input::Content;
use crate::layout::Columns;
use crate::order::{Outlook, Records, Sequencer, Sorter};
use crate::parquet::ParquetRows;
use crate::read_ahead::ReadAhead;
use crate::record::RecordBuilder;
use crate::text::{Lines, TextSource};
use crate::{BadLine, Census, ErrorKind, Input, Problem, ReadError, ReadOptions};

/// How long a record from a live input waits for those that would show its date to be wrong.
const MAX_HOLD: Duration = Duration::from_millis(250);

/// Reads a file of events into batches. See the [crate's example](crate).
///
/// The records do not depend on how the input cuts its bytes into reads.
pub struct EventReader(Reader<Decoder<RecordBuilder>>);

/// What the readers of events and of readings share.
pub(crate) struct Reader<D: Decode> {
    feed: Feed,
    options: ReadOptions,
    pub(crate) decoder: D,
    decoded: Decoded<D::Output>,
    order: Order<D::Output>,
    /// When the records that wait for later ones must go on, if the input is live.
    deadline: Option<Instant>,
    /// How decoding ended, once it has. Records go out before an error does.
    outcome: Option<Result<(), ReadError>>,
}

enum Feed {
    /// Opening it may block, so that is left to the first read.
    Unopened(Option<Input>),
    Text(Box<TextFeed>),
    Parquet(Box<ParquetRows>),
}

enum Order<R: Records> {
    AsItComes(Sequencer<R>),
    Sorted(Sorter<R>),
    Ignored,
}

struct TextFeed {
    source: Source,
    is_live: bool,
    /// Whole lines, of which the decoder has used `text[..bytes_used]`.
    text: String,
    bytes_used: usize,
    next_line: u64,
    needs_text: bool,
    /// How the source ended, once it has.
    end: Option<Result<(), ReadError>>,
}

/// The thread that turns bytes into text.
enum Source {
    Here(TextSource),
    Beside(ReadAhead<(String, Vec<BadLine>)>),
}

impl Source {
    fn beside(mut source: TextSource) -> Result<Self, ReadError> {
        /// Enough to last while the thread waits for a core.
        const CHUNKS_IN_FLIGHT: usize = 8;
        let fill = move |(text, bad_lines): &mut (String, _)| {
            text.clear();
            source.fill(text, bad_lines)
        };
        ReadAhead::start("text", CHUNKS_IN_FLIGHT, fill).map(Self::Beside)
    }

    /// Does what [`TextSource::fill`] does.
    fn fill(&mut self, text: &mut String, bad_lines: &mut Vec<BadLine>) -> Result<bool, ReadError> {
        match self {
            Self::Here(source) => source.fill(text, bad_lines),
            Self::Beside(chunks) => chunks.take(|(chunk, bad_in_chunk)| {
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

impl EventReader {
    /// Prepares to read events of these types.
    pub fn new(input: impl Into<Input>, schemas: &Schemas, options: &ReadOptions) -> Self {
        let builder = RecordBuilder::new(Columns::new(schemas, options), options);
        Self(Reader::new(input.into(), Decoder::new(builder), options))
    }

    /// Replaces the contents of `batch` and `bad_lines` with what comes next.
    ///
    /// `Ok(true)` means to use both, though they may be empty, and to call again. A batch has a few
    /// thousand records at most, and fewer as soon as more would mean waiting for the input.
    /// `Ok(false)` and an error both end the input, and leave both empty.
    pub fn read(
        &mut self,
        batch: &mut Batch,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<bool, ReadError> {
        self.0.read(batch, bad_lines)
    }

    /// What the user should hear of since the last call, such as a field that has no column.
    pub fn take_warnings(&mut self) -> Vec<Problem> {
        self.0.decoder.builder.columns.take_warnings()
    }

    /// What has not fitted the schemas so far.
    pub fn census(&self) -> &Census {
        &self.0.decoder.builder.columns.census
    }

    /// The ambiguity that holds records back while later lines are searched for the answer.
    /// On a live input that may take long, so the user should know.
    pub fn open_question(&self) -> Option<&ReadError> {
        self.0.open_question()
    }
}

impl<D: Decode> Reader<D> {
    pub(crate) fn new(input: Input, decoder: D, options: &ReadOptions) -> Self {
        Self {
            feed: Feed::Unopened(Some(input)),
            options: options.clone(),
            decoder,
            decoded: Decoded::default(),
            order: match (options.sort, options.ignores_order) {
                (true, _) => Order::Sorted(Sorter::new(options)),
                (false, true) => Order::Ignored,
                (false, false) => Order::AsItComes(Sequencer::new(options)),
            },
            deadline: None,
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
            self.decode_batch(batch);
            mem::swap(bad_lines, &mut self.decoded.bad_lines);
            return Ok(true);
        };
        if let Order::Sorted(sorter) = &mut self.order {
            sorter.release(batch, BATCH_ROWS);
        }
        if batch.is_empty() { outcome.clone().map(|()| false) } else { Ok(true) }
    }

    pub(crate) fn open_question(&self) -> Option<&ReadError> {
        self.decoder.open_question().filter(|_| self.outcome.is_none())
    }

    fn decode_batch(&mut self, batch: &mut D::Output) {
        self.outcome = self.step(batch);
        // Records that look unordered wait for the verdict, so that no match is made from them.
        while self.outcome.is_none()
            && matches!(&self.order, Order::AsItComes(it) if it.suspects_disorder())
            && self.decoded.bad_lines.len() < BATCH_ROWS
        {
            self.outcome = self.step(batch);
        }
        self.decoded.bad_lines.sort_by_key(|bad| bad.line);

        match self.outcome.as_ref().map(|outcome| outcome.as_ref().map_err(ReadError::kind)) {
            Some(Err(ErrorKind::Unordered)) => batch.clear(),
            // One line that is not text says enough about a binary file.
            Some(Err(ErrorKind::Format)) => self.decoded.bad_lines.truncate(1),
            _ => {}
        }
    }

    /// Reads at most once, and appends what is ready. Returns the outcome if that was the end.
    fn step(&mut self, batch: &mut D::Output) -> Option<Result<(), ReadError>> {
        let has_paused = match (&mut self.feed, self.deadline) {
            (Feed::Text(feed), Some(deadline)) => feed.is_silent_until(deadline),
            _ => false,
        };
        let ending = if has_paused { None } else { self.decode_more().transpose() };
        let outlook = match &ending {
            Some(Ok(())) => Outlook::End,
            None if !has_paused => Outlook::More,
            _ => Outlook::Unknown,
        };
        let ordered = match &mut self.order {
            Order::AsItComes(sequencer) => {
                let admitted = sequencer.admit(&mut self.decoded, outlook, batch);
                let is_live = matches!(&self.feed, Feed::Text(feed) if feed.is_live);
                self.deadline = (is_live && sequencer.is_waiting())
                    .then(|| self.deadline.unwrap_or_else(|| Instant::now() + MAX_HOLD));
                admitted
            }
            Order::Ignored => {
                mem::swap(batch, &mut self.decoded.records);
                self.decoded.lines.clear();
                Ok(())
            }
            Order::Sorted(sorter) => sorter.hold(&mut self.decoded).inspect(|()| {
                if let Some(Ok(()) | Err(ErrorKind::Io)) =
                    ending.as_ref().map(|it| it.as_ref().map_err(ReadError::kind))
                {
                    sorter.sort(&mut self.decoded.bad_lines);
                }
            }),
        };
        ordered.err().map(Err).or(ending)
    }

    /// `Some` at the end.
    fn decode_more(&mut self) -> Result<Option<()>, ReadError> {
        let goes_on = match &mut self.feed {
            Feed::Unopened(input) => {
                let input = input.take().expect("it is opened once");
                self.feed = self.open(input)?;
                true
            }
            Feed::Text(feed) => feed.decode(&mut self.decoder, &mut self.decoded)?,
            Feed::Parquet(rows) => {
                let has_frame = rows.advance()?;
                self.decoder.decode_frame(rows, &mut self.decoded).map(|()| has_frame)?
            }
        };
        if goes_on { Ok(None) } else { self.decoder.finish().map(Some) }
    }

    fn open(&mut self, input: Input) -> Result<Feed, ReadError> {
        let is_live = input.is_live;
        let text = match input.open()? {
            Content::Text(bytes) => TextSource::new(bytes, self.decoder.splits_arrays()),
            Content::Parquet(file) => {
                return Ok(Feed::Parquet(self.decoder.open_parquet(file, &self.options)?.into()));
            }
        };
        let source = match is_live || self.options.reads_ahead {
            true => Source::beside(text)?,
            false => Source::Here(text),
        };
        let text = String::new();
        let feed = TextFeed {
            source,
            is_live,
            text,
            bytes_used: 0,
            next_line: 1,
            needs_text: true,
            end: None,
        };
        Ok(Feed::Text(feed.into()))
    }
}

impl TextFeed {
    /// Waits for text if it needs some, but no longer than until then.
    fn is_silent_until(&mut self, deadline: Instant) -> bool {
        let Source::Beside(source) = &mut self.source else { return false };
        self.needs_text && !source.is_ready_by(deadline)
    }

    /// Reads the source at most once, and decodes. Returns false at the end.
    fn decode<D: Decode>(
        &mut self,
        decoder: &mut D,
        out: &mut Decoded<D::Output>,
    ) -> Result<bool, ReadError> {
        if self.needs_text {
            self.text.drain(..self.bytes_used);
            self.bytes_used = 0;
            let goes_on = self.source.fill(&mut self.text, &mut out.bad_lines);
            self.end = goes_on.map(|goes_on| (!goes_on).then_some(())).transpose();
        }
        let rest = &self.text[self.bytes_used..];
        let mut lines = Lines { rest, number: self.next_line, is_final: self.end.is_some() };
        let pause = decoder.decode(&mut lines, out)?;
        (self.bytes_used, self.next_line) = (self.text.len() - lines.rest.len(), lines.number);
        self.needs_text = pause == Pause::OutOfText;
        self.end.take_if(|_| self.needs_text).map_or(Ok(true), |end| end.map(|()| false))
    }
}
