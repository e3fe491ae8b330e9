//! Decodes the rows of any format, and passes them to a builder of events or readings.
//!
//! A row may be ambiguous, as the date `03/04/2024` is. The decoder then does a **lookahead**: it
//! scans later rows until one resolves the ambiguity, and reads the row again.

use std::ops::Range;

use super::records::{Decoded, Records};
use crate::cell::Cell;
use crate::error::{Ambiguity, BadLine, ErrorKind, Fault, ReadError, Recovery};
use crate::schema::layout::Layout;
use crate::schema::resolver::ColumnResolver;
use crate::syntax::csv::table::CsvParser;
use crate::syntax::detect::{Detected, detect_format};
use crate::syntax::parquet::file::ParquetFile;
use crate::syntax::parquet::frames::Frame;
use crate::syntax::parquet::rows::ParquetRows;
use crate::syntax::parser::RowParser;
use crate::syntax::row::ParsedRow;
use crate::text::lines::Lines;
use crate::time::parser::TimeParser;

/// The number of rows after which a batch is full.
pub(crate) const BATCH_ROWS: usize = 4096;

/// How much text may be buffered while later rows are searched to resolve an [`Ambiguity`].
const MAX_LOOKAHEAD_BYTES: usize = 256 << 20;

/// Decodes one input incrementally, as its text or its Parquet frames (batches of rows) arrive.
pub(crate) trait Decode {
    type Output: Records;

    /// Whether a top-level JSON array should be rewritten to one element on each line.
    fn splits_arrays(&self) -> bool;

    /// Appends the records of `lines` to `out`. The caller must pass any unconsumed text again.
    fn decode(
        &mut self,
        lines: &mut Lines<'_>,
        out: &mut Decoded<Self::Output>,
    ) -> Result<StopReason, ReadError>;

    /// Prepares to decode the rows of a Parquet file.
    fn open_parquet(&mut self, file: ParquetFile) -> Result<ParquetRows, ReadError>;

    /// Appends the records of the batch of rows that `rows` currently holds.
    fn decode_frame(
        &mut self,
        rows: &mut ParquetRows,
        out: &mut Decoded<Self::Output>,
    ) -> Result<(), ReadError>;

    /// Runs the checks that need the whole input.
    fn finish(&self) -> Result<(), ReadError>;

    /// While a lookahead waits for more text, the error that it will fail with if the text does not
    /// resolve the ambiguity.
    fn pending_ambiguity(&self) -> Option<&ReadError>;
}

/// Builds records from rows: events or readings, depending on the implementation.
pub(crate) trait Build {
    type Output: Records;

    fn resolver(&mut self) -> &mut ColumnResolver;

    /// Tells the builder that the comma is likely to be the decimal mark, so that it treats `1.234`
    /// as ambiguous.
    fn expect_decimal_comma(&mut self);

    /// Appends the row's record to `out.records`, and any bad values to `out.bad_lines`.
    fn build(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
        out: &mut Decoded<Self::Output>,
    ) -> Result<(), Fault>;

    /// The fast path for JSON lines. If the next line has the same keys as a [learned
    /// template](Build::learn_template), appends its record and advances past it. Otherwise returns
    /// `None` and consumes nothing.
    fn build_from_template(&mut self, _: &mut Lines<'_>, _: &mut Self::Output) -> Option<()> {
        None
    }

    /// Offers the line that was just built as a template, so that later lines with the same keys
    /// can take the fast path. The first argument is the text from that line on.
    fn learn_template(&mut self, _: Lines<'_>, _: &[Cell<'_>], _: &mut Layout) {}

    /// The fast path for Parquet. Appends the record of one row of `frame` if its values need no
    /// conversion. Otherwise returns `None`.
    fn build_typed(
        &mut self,
        frame: &Frame,
        row: usize,
        layout: &mut Layout,
        records: &mut Self::Output,
    ) -> Option<()>;

    /// The builder's time parser, which a lookahead informs about date order and repeated hours.
    fn times(&mut self) -> &mut TimeParser;

    /// Learns the decimal mark from a later row during a lookahead, without building the row.
    fn learn_decimal_mark(&mut self, cells: &[Cell<'_>], layout: &mut Layout);

    fn knows_decimal_mark(&self) -> bool;

    /// Learns from a later row during a lookahead. Returns true if the lookahead can stop.
    fn learn_ahead(
        &mut self,
        ambiguity: Ambiguity,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
    ) -> bool {
        if ambiguity != Ambiguity::DecimalMark {
            return self.times().learn_ahead(ambiguity, (&layout.time, cells), line);
        }
        self.learn_decimal_mark(cells, layout);
        self.knows_decimal_mark()
    }

    /// Ends the lookahead. Returns true if `ambiguity` is resolved.
    fn end_lookahead(&mut self, ambiguity: Ambiguity) -> bool {
        match ambiguity {
            Ambiguity::DecimalMark => self.knows_decimal_mark(),
            _ => self.times().end_lookahead(ambiguity),
        }
    }

    /// Runs the checks that need the whole input.
    fn finish(&self) -> Result<(), ReadError> {
        Ok(())
    }
}

/// Decodes an input that has one record in each row, without a mapping.
pub(crate) struct RowDecoder<B> {
    pub(crate) builder: B,
    /// The parser for the input's format. `None` until the format has been detected.
    parser: Option<RowParser>,
    lookahead: Option<Lookahead>,
}

/// A scan of later rows, to resolve an ambiguity that blocks the next row.
struct Lookahead {
    ambiguity: Ambiguity,
    /// The error to fail with if the ambiguity is not resolved.
    error: ReadError,
    /// A separate parser for the later rows, so that the main parser's state is not changed.
    parser: RowParser,
    /// How far the scan has got, in bytes from the start of the ambiguous row.
    bytes_searched: usize,
    next_line: u64,
}

/// Why [`Decode::decode`] returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StopReason {
    BatchIsFull,
    OutOfText,
}

impl<R> Decoded<R> {
    /// Records the result of building a row. Returns the ambiguity if the row needs a lookahead,
    /// and fails if reading must stop.
    #[inline]
    fn record_result(&mut self, built: Result<(), Fault>, line: u64) -> RowOutcome {
        let Err(fault) = built else {
            self.lines.push(line);
            return Ok(None);
        };

        let error = |kind, fault: Fault| ReadError::new(kind, Some(line), fault.into_problem());
        Ok(match fault.recovery() {
            Recovery::Stop(kind) => return Err(error(kind, fault)),
            Recovery::LookAhead(ambiguity) => Some((ambiguity, error(ErrorKind::Ambiguous, fault))),
            _ => {
                self.bad_lines.push(BadLine::skipped(line, fault.into_problem()));
                None
            }
        })
    }
}

/// The result of building a row. `Some` means that the row needs a lookahead, and holds the
/// ambiguity and the error to fail with if later rows do not resolve it.
type RowOutcome = Result<Option<(Ambiguity, ReadError)>, ReadError>;

impl<B: Build> Decode for RowDecoder<B> {
    type Output = B::Output;

    fn splits_arrays(&self) -> bool {
        true
    }

    fn decode(
        &mut self,
        lines: &mut Lines<'_>,
        out: &mut Decoded<B::Output>,
    ) -> Result<StopReason, ReadError> {
        if self.parser.is_none() {
            self.parser = self.choose_parser(lines)?;
        }
        let Some(parser) = &mut self.parser else { return Ok(StopReason::OutOfText) };
        let mut cells = Vec::new();
        let mut rows_left = BATCH_ROWS;
        while rows_left > 0 {
            if let Some(lookahead) = &mut self.lookahead {
                if !lookahead.search(*lines, &mut self.builder)? {
                    return Ok(StopReason::OutOfText);
                }
                self.lookahead = None;
            }
            if let RowParser::Json(_) = parser {
                rows_left -= build_template_run(&mut self.builder, lines, out, rows_left);
            }
            if rows_left == 0 {
                break;
            }
            rows_left -= 1;
            if lines.rest.is_empty() {
                return Ok(StopReason::OutOfText);
            }
            let start = *lines;
            let built = match parser.next_row(lines, &mut cells, self.builder.resolver()) {
                Ok(ParsedRow::Cells(layout)) => {
                    build_row(&mut self.builder, &cells, layout, start.number, out)
                        .inspect(|()| self.builder.learn_template(start, &cells, layout))
                }
                Ok(ParsedRow::Header) => {
                    if parser.has_semicolons() {
                        self.builder.expect_decimal_comma();
                    }
                    continue;
                }
                Ok(ParsedRow::Units | ParsedRow::Skipped) => continue,
                Ok(ParsedRow::Unfinished) => return Ok(StopReason::OutOfText),
                Err(fault) => Err(fault),
            };
            if let Some((ambiguity, error)) = out.record_result(built, start.number)? {
                let parser = parser.lookahead_parser();
                let next_line = start.number;
                self.lookahead =
                    Some(Lookahead { ambiguity, error, parser, bytes_searched: 0, next_line });
                *lines = start;
            }
        }
        Ok(StopReason::BatchIsFull)
    }

    fn open_parquet(&mut self, file: ParquetFile) -> Result<ParquetRows, ReadError> {
        ParquetRows::new(file, self.builder.resolver())
    }

    fn decode_frame(
        &mut self,
        rows: &mut ParquetRows,
        out: &mut Decoded<B::Output>,
    ) -> Result<(), ReadError> {
        let mut rest = 0..rows.frame.len;
        let mut cells = Vec::new();
        while let Some(row) =
            build_typed_run(&mut self.builder, (&rows.frame, &mut rows.layout), &mut rest, out)
        {
            let line = rows.frame.line_of(row);
            rows.frame.fill_cells(row, &mut cells);
            if cells.iter().all(Cell::is_blank) {
                continue;
            }
            let built = build_row(&mut self.builder, &cells, &mut rows.layout, line, out);
            if let Some((ambiguity, error)) = out.record_result(built, line)? {
                let mut layout = rows.layout.clone();
                rows.look_ahead(row, |cells, line| {
                    self.builder.learn_ahead(ambiguity, cells, &mut layout, line)
                })?;
                if !self.builder.end_lookahead(ambiguity) {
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

    fn pending_ambiguity(&self) -> Option<&ReadError> {
        self.lookahead.as_ref().map(|lookahead| &lookahead.error)
    }
}

impl<B: Build> RowDecoder<B> {
    pub(crate) fn new(builder: B) -> Self {
        Self { builder, parser: None, lookahead: None }
    }

    /// Detects the format, and consumes any CSV header. `None` if more text is needed, or the input
    /// is empty.
    fn choose_parser(&mut self, lines: &mut Lines<'_>) -> Result<Option<RowParser>, ReadError> {
        let parser = match detect_format(*lines, self.builder.resolver())? {
            None => return Ok(None),
            Some(Detected::JsonLines) => RowParser::Json(Default::default()),
            Some(Detected::LineProtocol) => RowParser::Points(Default::default()),
            Some(Detected::Csv(header)) => {
                let unusable = |why| ReadError::new(ErrorKind::Columns, Some(header.line), why);
                let table = CsvParser::after_header(&header, lines, self.builder.resolver());
                RowParser::Csv(table.map_err(unusable)?.into())
            }
        };
        if parser.has_semicolons() {
            self.builder.expect_decimal_comma();
        }
        Ok(Some(parser))
    }
}

/// Builds one row's record. On a layout's first row, also checks the choice of time column.
#[inline]
fn build_row<B: Build>(
    builder: &mut B,
    cells: &[Cell<'_>],
    layout: &mut Layout,
    line: u64,
    out: &mut Decoded<B::Output>,
) -> Result<(), Fault> {
    if layout.is_new {
        builder.resolver().check_first_row(layout, cells)?;
    }
    builder.build(cells, layout, line, out)
}

/// Builds up to `limit` consecutive JSON lines with [`Build::build_from_template`]. Returns how
/// many were built.
#[inline(never)]
fn build_template_run<B: Build>(
    builder: &mut B,
    lines: &mut Lines<'_>,
    out: &mut Decoded<B::Output>,
    limit: usize,
) -> usize {
    let first = lines.number;
    let count =
        (0..limit).map_while(|_| builder.build_from_template(lines, &mut out.records)).count();
    out.lines.extend(first..lines.number);
    count
}

/// Builds the rows in `rest` on the Parquet fast path. Returns the first row that needs the general
/// path, and advances `rest` past it.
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

impl Lookahead {
    /// Continues the scan where it last stopped. Returns true once the ambiguity is resolved, and
    /// false if more text is needed.
    #[cold]
    fn search(&mut self, held: Lines<'_>, builder: &mut impl Build) -> Result<bool, ReadError> {
        let mut lines =
            Lines { rest: &held.rest[self.bytes_searched..], number: self.next_line, ..held };
        let mut cells = Vec::new();
        let mut has_seen_enough = false;
        while !has_seen_enough && !lines.rest.is_empty() {
            let line = lines.number;
            match self.parser.next_row(&mut lines, &mut cells, builder.resolver()) {
                Ok(ParsedRow::Cells(layout)) => {
                    has_seen_enough = builder.learn_ahead(self.ambiguity, &cells, layout, line);
                }
                Ok(ParsedRow::Unfinished) => break,
                // Skip any other line. A bad one is reported when decoding, rather than this
                // lookahead, reaches it.
                Ok(_) | Err(_) => {}
            }
        }
        (self.bytes_searched, self.next_line) = (held.rest.len() - lines.rest.len(), lines.number);

        if !has_seen_enough && !held.is_final && self.bytes_searched < MAX_LOOKAHEAD_BYTES {
            return Ok(false);
        }
        if builder.end_lookahead(self.ambiguity) { Ok(true) } else { Err(self.error.clone()) }
    }
}
