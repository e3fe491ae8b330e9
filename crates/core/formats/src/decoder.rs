//! Text to records: runs the rows of either format through the record builder.

use portent_event::Timestamp;

use crate::cell::{Cell, Row};
use crate::csv::Table;
use crate::error::{Fault, Question, Remedy};
use crate::json::JsonLines;
use crate::layout::{Binder, Layout};
use crate::order::{OrderCheck, Records};
use crate::sniff::{Sniffed, sniff};
use crate::text::Lines;
use crate::{BadLine, ErrorKind, ReadError, ReadOptions};

pub(crate) const BATCH_ROWS: usize = 4096;

/// How much text may be held while later rows are searched for the answer to a [`Question`].
const MAX_READ_AHEAD_BYTES: usize = 256 << 20;

/// Decodes one input, in as many pieces of text as it arrives in.
pub(crate) trait Decode {
    type Output: Records;

    /// Appends the records of `lines`. What it leaves of them must start the next call's text.
    fn decode(
        &mut self,
        lines: &mut Lines<'_>,
        batch: &mut Self::Output,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<Pause, ReadError>;

    /// Makes the checks that need the whole input.
    fn finish(&self) -> Result<(), ReadError>;

    fn suspects_disorder(&self) -> bool;

    fn open_question(&self) -> Option<&ReadError>;
}

/// Turns rows into events, or into readings.
pub(crate) trait Build {
    type Output: Records;

    fn binder(&mut self) -> &mut Binder;

    /// Where semicolons separate the columns, `1.234` is as likely to be a thousand as one.
    fn doubt_points(&mut self);

    /// Appends the row's record to `batch`, and returns its time.
    fn build(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
        batch: &mut Self::Output,
    ) -> Result<Timestamp, Fault>;

    /// Appends the next line's record and moves past it, if it is like one that was [built and
    /// shown](Build::show) before. Returns its time.
    fn build_alike(&mut self, _: &mut Lines<'_>, _: &mut Self::Output) -> Option<Timestamp> {
        None
    }

    /// Shows where the row that was just built starts, so that others like it can take a short cut.
    fn show(&mut self, _: Lines<'_>, _: &[Cell<'_>], _: &mut Layout) {}

    /// Learns from a row without building it. Returns whether reading ahead can stop.
    fn observe(
        &mut self,
        question: Question,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
    ) -> bool;

    /// Ends the reading ahead. Returns whether `question` has its answer.
    fn settle(&mut self, question: Question) -> bool;

    /// Makes the checks that need the whole input.
    fn finish(&self) -> Result<(), ReadError>;
}

/// Decodes flat rows.
pub(crate) struct Decoder<B> {
    pub(crate) builder: B,
    format: Option<Format>,
    /// Absent if the records will be sorted.
    order: Option<OrderCheck>,
    inquiry: Option<Inquiry>,
}

enum Format {
    Json(JsonLines),
    Csv(Table),
}

/// A search ahead of the next row, which cannot be read without the answer.
struct Inquiry {
    question: Question,
    /// The outcome if no answer is found.
    error: ReadError,
    bytes_searched: usize,
    next_line: u64,
}

/// Why [`Decode::decode`] returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    BatchIsFull,
    OutOfText,
}

impl<B: Build> Decode for Decoder<B> {
    type Output = B::Output;

    fn decode(
        &mut self,
        lines: &mut Lines<'_>,
        batch: &mut B::Output,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<Pause, ReadError> {
        if self.format.is_none() {
            self.format = self.choose_format(lines)?;
        }
        let Some(format) = &mut self.format else { return Ok(Pause::OutOfText) };
        let mut cells = Vec::new();
        let mut rows_left = BATCH_ROWS;
        while rows_left > 0 {
            if let Some(inquiry) = &mut self.inquiry {
                if !inquiry.search(*lines, format, &mut self.builder)? {
                    return Ok(Pause::OutOfText);
                }
                self.inquiry = None;
            }
            rows_left -= build_run(&mut self.builder, &mut self.order, lines, batch, rows_left)?;
            if rows_left == 0 {
                break;
            }
            rows_left -= 1;
            if lines.rest.is_empty() {
                return Ok(Pause::OutOfText);
            }
            let start = *lines;
            let line = start.number;
            let built = match format.next_row(lines, &mut cells, self.builder.binder()) {
                Ok(Row::Cells(layout)) => {
                    let built = self.builder.build(&cells, layout, line, batch);
                    built.inspect(|_| self.builder.show(start, &cells, layout))
                }
                Ok(Row::Skipped) => continue,
                Ok(Row::Unfinished) => return Ok(Pause::OutOfText),
                Err(fault) => Err(fault),
            };
            match built.map_err(Fault::into_parts) {
                Ok(time) => self.order.as_mut().map_or(Ok(()), |order| order.note(time, line))?,
                Err((Remedy::SkipLine, reason)) => bad_lines.push(BadLine { line, reason }),
                Err((Remedy::Stop(kind), message)) => {
                    return Err(ReadError::new(kind, Some(line), message));
                }
                Err((Remedy::ReadAhead(question), message)) => {
                    let error = ReadError::new(ErrorKind::Ambiguous, Some(line), message);
                    self.inquiry =
                        Some(Inquiry { question, error, bytes_searched: 0, next_line: line });
                    *lines = start;
                }
            }
        }
        Ok(Pause::BatchIsFull)
    }

    fn finish(&self) -> Result<(), ReadError> {
        self.builder.finish()?;
        self.order.as_ref().map_or(Ok(()), OrderCheck::finish)
    }

    fn suspects_disorder(&self) -> bool {
        self.order.as_ref().is_some_and(OrderCheck::is_suspect)
    }

    fn open_question(&self) -> Option<&ReadError> {
        self.inquiry.as_ref().map(|inquiry| &inquiry.error)
    }
}

impl<B: Build> Decoder<B> {
    pub(crate) fn new(builder: B, options: &ReadOptions) -> Self {
        Self {
            builder,
            format: None,
            order: (!options.sort).then(OrderCheck::default),
            inquiry: None,
        }
    }

    fn choose_format(&mut self, lines: &mut Lines<'_>) -> Result<Option<Format>, ReadError> {
        let header = match sniff(*lines, self.builder.binder())? {
            None => return Ok(None),
            Some(Sniffed::JsonLines) => return Ok(Some(Format::Json(JsonLines::default()))),
            Some(Sniffed::Csv(header)) => header,
        };
        let layout = self.builder.binder().header_layout(header.names);
        let layout =
            layout.map_err(|why| ReadError::new(ErrorKind::Columns, Some(header.line), why))?;
        if header.delimiter == b';' {
            self.builder.doubt_points();
        }
        *lines = header.body;
        Ok(Some(Format::Csv(Table::new(header.delimiter, layout))))
    }
}

/// Builds lines for as long as they take the short cut, but at most `limit`. Returns how many.
#[inline(never)]
fn build_run<B: Build>(
    builder: &mut B,
    order: &mut Option<OrderCheck>,
    lines: &mut Lines<'_>,
    batch: &mut B::Output,
    limit: usize,
) -> Result<usize, ReadError> {
    for count in 0..limit {
        let line = lines.number;
        let Some(time) = builder.build_alike(lines, batch) else { return Ok(count) };
        order.as_mut().map_or(Ok(()), |order| order.note(time, line))?;
    }
    Ok(limit)
}

impl Format {
    #[inline]
    fn next_row<'a>(
        &mut self,
        lines: &mut Lines<'a>,
        cells: &mut Vec<Cell<'a>>,
        binder: &mut Binder,
    ) -> Result<Row<'_>, Fault> {
        match self {
            Self::Json(json) => json.next_row(lines, cells, binder),
            Self::Csv(table) => table.next_row(lines, cells),
        }
    }
}

impl Inquiry {
    /// Goes on from where it last stopped. Returns false if it needs more text.
    #[cold]
    fn search(
        &mut self,
        held: Lines<'_>,
        format: &mut Format,
        builder: &mut impl Build,
    ) -> Result<bool, ReadError> {
        let mut lines =
            Lines { rest: &held.rest[self.bytes_searched..], number: self.next_line, ..held };
        let mut cells = Vec::new();
        let mut has_seen_enough = false;
        while !has_seen_enough && !lines.rest.is_empty() {
            let line = lines.number;
            match format.next_row(&mut lines, &mut cells, builder.binder()) {
                Ok(Row::Cells(layout)) => {
                    has_seen_enough = builder.observe(self.question, &cells, layout, line);
                }
                Ok(Row::Unfinished) => break,
                // A bad line is reported when its turn comes.
                Ok(Row::Skipped) | Err(_) => {}
            }
        }
        (self.bytes_searched, self.next_line) = (held.rest.len() - lines.rest.len(), lines.number);

        if !has_seen_enough && !held.is_final && self.bytes_searched < MAX_READ_AHEAD_BYTES {
            return Ok(false);
        }
        if builder.settle(self.question) { Ok(true) } else { Err(self.error.clone()) }
    }
}
