//! Rows to records: runs the rows of any format through a builder.

use std::ops::Range;

use portent_event::Readings;

use crate::cell::{Cell, Row};
use crate::csv::Table;
use crate::cutter::Cutter;
use crate::error::{Fault, Problem, Question, Remedy};
use crate::layout::{Columns, Layout};
use crate::order::Records;
use crate::parquet::{Frame, ParquetFile, ParquetRows};
use crate::sniff::{Sniffed, sniff};
use crate::text::Lines;
use crate::{BadLine, ErrorKind, ReadError, ReadOptions};

pub(crate) const BATCH_ROWS: usize = 4096;

/// How much text may be held while later rows are searched for the answer to a [`Question`].
const MAX_READ_AHEAD_BYTES: usize = 256 << 20;

/// What some rows have given.
#[derive(Default)]
pub(crate) struct Decoded<R> {
    pub(crate) records: R,
    /// The line of each record.
    pub(crate) lines: Vec<u64>,
    pub(crate) bad_lines: Vec<BadLine>,
}

/// Decodes one input, in as many pieces as it arrives in.
pub(crate) trait Decode {
    type Output: Records;

    /// Whether each element of a JSON array is to be given as a line.
    fn splits_arrays(&self) -> bool;

    /// Appends the records of `lines`. What it leaves of them must start the next call's text.
    fn decode(
        &mut self,
        lines: &mut Lines<'_>,
        out: &mut Decoded<Self::Output>,
    ) -> Result<Pause, ReadError>;

    fn open_parquet(
        &mut self,
        file: ParquetFile,
        options: &ReadOptions,
    ) -> Result<ParquetRows, ReadError>;

    /// Appends the records of the frame that `rows` is at.
    fn decode_frame(
        &mut self,
        rows: &mut ParquetRows,
        out: &mut Decoded<Self::Output>,
    ) -> Result<(), ReadError>;

    /// Makes the checks that need the whole input.
    fn finish(&self) -> Result<(), ReadError>;

    fn open_question(&self) -> Option<&ReadError>;
}

/// Turns rows into events, or into readings.
pub(crate) trait Build {
    type Output: Records;

    fn columns(&mut self) -> &mut Columns;

    /// Where semicolons separate the columns, `1.234` is as likely to be a thousand as one.
    fn doubt_points(&mut self);

    /// Appends the row's record, and any of its values that are bad.
    fn build(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
        out: &mut Decoded<Self::Output>,
    ) -> Result<(), Fault>;

    /// Appends the next line's record and moves past it, if it is like one that was [built and
    /// shown](Build::show) before.
    fn build_alike(&mut self, _: &mut Lines<'_>, _: &mut Self::Output) -> Option<()> {
        None
    }

    /// Shows where the row that was just built starts, so that others like it can take a short cut.
    fn show(&mut self, _: Lines<'_>, _: &[Cell<'_>], _: &mut Layout) {}

    /// Appends the record of a frame's row, if its values need no more than copying.
    fn build_typed(
        &mut self,
        frame: &Frame,
        row: usize,
        layout: &mut Layout,
        records: &mut Self::Output,
    ) -> Option<()>;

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
    cutter: Option<Cutter>,
    inquiry: Option<Inquiry>,
}

/// A search ahead of the next row, which cannot be read without the answer.
struct Inquiry {
    question: Question,
    /// The outcome if no answer is found.
    error: ReadError,
    scout: Cutter,
    bytes_searched: usize,
    next_line: u64,
}

/// Why [`Decode::decode`] returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    BatchIsFull,
    OutOfText,
}

impl Decoded<Readings> {
    /// Moves the readings of one line here.
    pub(crate) fn append(&mut self, readings: &mut Readings, line: u64) {
        self.lines.extend(std::iter::repeat_n(line, readings.len()));
        self.records.append(readings);
    }
}

impl<R> Decoded<R> {
    /// Takes in what became of a row. Returns the question that it has raised, if it has.
    #[inline]
    fn note(&mut self, built: Result<(), Fault>, line: u64) -> Result<Option<Doubt>, ReadError> {
        let Err(fault) = built else {
            self.lines.push(line);
            return Ok(None);
        };
        let error = |kind, problem: Problem| ReadError::new(kind, Some(line), problem);
        match (fault.remedy(), fault.into_problem()) {
            (Remedy::Stop(kind), problem) => Err(error(kind, problem)),
            (Remedy::ReadAhead(question), problem) => {
                Ok(Some((question, error(ErrorKind::Ambiguous, problem))))
            }
            (_, problem) => {
                self.bad_lines.push(BadLine::skipped(line, problem));
                Ok(None)
            }
        }
    }
}

/// A question, and the outcome if it gets no answer.
type Doubt = (Question, ReadError);

impl<B: Build> Decode for Decoder<B> {
    type Output = B::Output;

    fn splits_arrays(&self) -> bool {
        true
    }

    fn decode(
        &mut self,
        lines: &mut Lines<'_>,
        out: &mut Decoded<B::Output>,
    ) -> Result<Pause, ReadError> {
        if self.cutter.is_none() {
            self.cutter = self.choose_cutter(lines)?;
        }
        let Some(cutter) = &mut self.cutter else { return Ok(Pause::OutOfText) };
        let mut cells = Vec::new();
        let mut rows_left = BATCH_ROWS;
        while rows_left > 0 {
            if let Some(inquiry) = &mut self.inquiry {
                if !inquiry.search(*lines, &mut self.builder)? {
                    return Ok(Pause::OutOfText);
                }
                self.inquiry = None;
            }
            if let Cutter::Json(_) = cutter {
                rows_left -= build_run(&mut self.builder, lines, out, rows_left);
            }
            if rows_left == 0 {
                break;
            }
            rows_left -= 1;
            if lines.rest.is_empty() {
                return Ok(Pause::OutOfText);
            }
            let start = *lines;
            let built = match cutter.next_row(lines, &mut cells, self.builder.columns()) {
                Ok(Row::Cells(layout)) => {
                    build_row(&mut self.builder, &cells, layout, start.number, out)
                        .inspect(|()| self.builder.show(start, &cells, layout))
                }
                Ok(Row::Header) => {
                    if cutter.has_semicolons() {
                        self.builder.doubt_points();
                    }
                    continue;
                }
                Ok(Row::Units | Row::Skipped) => continue,
                Ok(Row::Unfinished) => return Ok(Pause::OutOfText),
                Err(fault) => Err(fault),
            };
            if let Some((question, error)) = out.note(built, start.number)? {
                let (scout, next_line) = (cutter.scout(), start.number);
                self.inquiry =
                    Some(Inquiry { question, error, scout, bytes_searched: 0, next_line });
                *lines = start;
            }
        }
        Ok(Pause::BatchIsFull)
    }

    fn open_parquet(
        &mut self,
        file: ParquetFile,
        options: &ReadOptions,
    ) -> Result<ParquetRows, ReadError> {
        ParquetRows::new(file, self.builder.columns(), options)
    }

    fn decode_frame(
        &mut self,
        rows: &mut ParquetRows,
        out: &mut Decoded<B::Output>,
    ) -> Result<(), ReadError> {
        let (mut rest, mut cells) = (0..rows.frame.len, Vec::new());
        while let Some(row) =
            build_typed_run(&mut self.builder, (&rows.frame, &mut rows.layout), &mut rest, out)
        {
            let line = rows.frame.line_of(row);
            rows.frame.cut(row, &mut cells);
            if cells.iter().all(Cell::is_blank) {
                continue;
            }
            let built = build_row(&mut self.builder, &cells, &mut rows.layout, line, out);
            if let Some((question, error)) = out.note(built, line)? {
                let mut layout = rows.layout.clone();
                rows.search(row, |cells, line| {
                    self.builder.observe(question, cells, &mut layout, line)
                })?;
                if !self.builder.settle(question) {
                    return Err(error);
                }
                rest.start = row;
            }
        }
        Ok(())
    }

    fn finish(&self) -> Result<(), ReadError> {
        self.builder.finish()
    }

    fn open_question(&self) -> Option<&ReadError> {
        self.inquiry.as_ref().map(|inquiry| &inquiry.error)
    }
}

impl<B: Build> Decoder<B> {
    pub(crate) fn new(builder: B) -> Self {
        Self { builder, cutter: None, inquiry: None }
    }

    fn choose_cutter(&mut self, lines: &mut Lines<'_>) -> Result<Option<Cutter>, ReadError> {
        let cutter = match sniff(*lines, self.builder.columns())? {
            None => return Ok(None),
            Some(Sniffed::JsonLines) => Cutter::Json(Default::default()),
            Some(Sniffed::LineProtocol) => Cutter::Points(Default::default()),
            Some(Sniffed::Csv(header)) => {
                let unusable = |why| ReadError::new(ErrorKind::Columns, Some(header.line), why);
                let table = Table::below(&header, lines, self.builder.columns());
                Cutter::Csv(table.map_err(unusable)?.into())
            }
        };
        if cutter.has_semicolons() {
            self.builder.doubt_points();
        }
        Ok(Some(cutter))
    }
}

#[inline]
fn build_row<B: Build>(
    builder: &mut B,
    cells: &[Cell<'_>],
    layout: &mut Layout,
    line: u64,
    out: &mut Decoded<B::Output>,
) -> Result<(), Fault> {
    if layout.is_new {
        builder.columns().check_first_row(layout, cells)?;
    }
    builder.build(cells, layout, line, out)
}

/// Builds lines for as long as they take the short cut, but at most `limit`. Returns how many.
#[inline(never)]
fn build_run<B: Build>(
    builder: &mut B,
    lines: &mut Lines<'_>,
    out: &mut Decoded<B::Output>,
    limit: usize,
) -> usize {
    let first = lines.number;
    let count = (0..limit).map_while(|_| builder.build_alike(lines, &mut out.records)).count();
    out.lines.extend(first..lines.number);
    count
}

/// Likewise for the rest of a frame's rows. Returns the first that does not, and moves past it.
#[inline(never)]
fn build_typed_run<B: Build>(
    builder: &mut B,
    (frame, layout): (&Frame, &mut Layout),
    rest: &mut Range<usize>,
    out: &mut Decoded<B::Output>,
) -> Option<usize> {
    let first = rest.start;
    let declined =
        rest.find(|&row| builder.build_typed(frame, row, layout, &mut out.records).is_none());
    out.lines.extend(frame.line_of(first)..frame.line_of(declined.unwrap_or(frame.len)));
    declined
}

impl Inquiry {
    /// Goes on from where it last stopped. Returns false if it needs more text.
    #[cold]
    fn search(&mut self, held: Lines<'_>, builder: &mut impl Build) -> Result<bool, ReadError> {
        let mut lines =
            Lines { rest: &held.rest[self.bytes_searched..], number: self.next_line, ..held };
        let mut cells = Vec::new();
        let mut has_seen_enough = false;
        while !has_seen_enough && !lines.rest.is_empty() {
            let line = lines.number;
            match self.scout.next_row(&mut lines, &mut cells, builder.columns()) {
                Ok(Row::Cells(layout)) => {
                    has_seen_enough = builder.observe(self.question, &cells, layout, line);
                }
                Ok(Row::Unfinished) => break,
                // A bad line is reported when its turn comes.
                Ok(_) | Err(_) => {}
            }
        }
        (self.bytes_searched, self.next_line) = (held.rest.len() - lines.rest.len(), lines.number);

        if !has_seen_enough && !held.is_final && self.bytes_searched < MAX_READ_AHEAD_BYTES {
            return Ok(false);
        }
        if builder.settle(self.question) { Ok(true) } else { Err(self.error.clone()) }
    }
}
