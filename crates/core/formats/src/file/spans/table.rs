//! Reads small tables whose rows are time intervals (**spans**), such as a list of known incidents.

use std::collections::BTreeSet;

use portent_event::{Period, Timestamp};

use super::header::{SpanHeader, WANTED_COLUMNS, normalize};
use crate::cell::{Cell, Syntax};
use crate::error::{ErrorKind, Fault, Problem, Quoted, ReadError, quoted_list};
use crate::file::input::{ByteInput, InputContent};
use crate::options::ReadOptions;
use crate::syntax::csv::header::declared_delimiter;
use crate::syntax::csv::other_rows;
use crate::syntax::csv::split::{DELIMITERS, is_delimiter, take_row};
use crate::syntax::parquet::file::ParquetFile;
use crate::text::decoder::TextDecoder;
use crate::text::lines::Lines;
use crate::text::stream::ByteStream;
use crate::time::date::{is_midnight, looks_like_time};
use crate::time::notation::{Notation, TimeName};
use crate::time::parser::{date_order_among, read_standalone};

/// The maximum size of a table's text.
const MAX_BYTES: usize = 16 << 20;
/// How many lines at the start of the file are searched for the header.
const MAX_TITLE_ROWS: usize = 100;

/// A table that [`read_spans`] has read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SpanTable {
    /// The names of the columns that hold no time.
    pub columns: Vec<String>,
    /// The rows, in the file's order.
    pub rows: Vec<TimeSpan>,
    /// Warnings about unused columns that may affect the times.
    pub warnings: Vec<String>,
}

/// One row of [`SpanTable`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TimeSpan {
    /// The first instant of the span.
    pub start: Timestamp,
    /// The last instant of the span, inclusive.
    pub end: Timestamp,
    /// Whether the span was given as dates, and so covers those days from midnight to midnight.
    pub whole_days: bool,
    /// A text for each of [`SpanTable::columns`].
    pub cells: Vec<String>,
}

/// The data rows, each with its line number and a cell for every column.
type DataRows = Vec<(u64, Vec<String>)>;

/// Reads CSV or Parquet with `start` and `end` columns, or with one column of instants or of dates.
///
/// Such a table is short and every row counts, so a bad row is an error and is not skipped.
pub fn read_spans(
    input: impl Into<ByteInput>,
    options: &ReadOptions,
) -> Result<SpanTable, ReadError> {
    let (header, rows) = match input.into().open()? {
        InputContent::Parquet(file) => read_parquet(file, options)?,
        InputContent::Text(bytes) => {
            let text = whole_text(bytes)?;
            let mut lines = Lines { rest: &text, number: 1, is_final: true };
            let (header, delimiter) = SpanHeader::find(&mut lines, options)?;
            let rows = header.rows(lines, delimiter)?;
            (header, rows)
        }
    };
    let times: Vec<[String; 2]> = rows.iter().map(|(_, cells)| header.times(cells)).collect();

    let mut options = options.clone();
    options.date_order =
        options.date_order.or_else(|| date_order_among(times.iter().flatten(), &options));
    // A unit or zone in the start column's name overrides `options`, since the user gave those for
    // the events file and not for this table.
    let notation = TimeName::parse(&header.names[header.start.column]).notation;
    notation.clear_overridden(&mut options);
    // If every start is at midnight and the table has no end, duration or hour column, treat the
    // times as whole days: spreadsheets and data frames write dates that way.
    let are_days = !header.gives_length() && times.iter().all(|[start, _]| is_midnight(start));
    let others = |cells: &[String]| -> Vec<String> {
        (0..cells.len()).filter(|&at| !header.is_time(at)).map(|at| cells[at].clone()).collect()
    };
    let spans = rows.iter().zip(&times).map(|((line, cells), times)| {
        let (start, end, whole_days) = parse_span(times, are_days, &notation, &options)
            .map_err(|fault| format_error(Some(*line), fault.into_problem()))?;
        let length = header.duration(cells);
        let (end, whole_days) = length.map_or((end, whole_days), |length| (start + length, false));
        Ok(TimeSpan { start, end, whole_days, cells: others(cells) })
    });
    let warnings =
        BTreeSet::from_iter(rows.iter().filter_map(|(_, it)| header.warning(it, &options)));
    Ok(SpanTable {
        columns: others(&header.names),
        rows: spans.collect::<Result<_, _>>()?,
        warnings: warnings.into_iter().collect(),
    })
}

/// A span's first and last instants, and whether it covers whole days. If `are_days` is set, a time
/// at midnight means that whole day.
fn parse_span(
    [start, end]: &[String; 2],
    are_days: bool,
    notation: &Notation,
    options: &ReadOptions,
) -> Result<(Timestamp, Timestamp, bool), Fault> {
    const DAY: Period = Period::from_millis(86_400_000);
    let read = |text: &str| read_standalone(&Cell::new(text, Syntax::Untyped), notation, options);
    // The midnight that ends the day `text`. `None` unless `text` is a date without a time.
    let day_after = |text: &str| read(&format!("{text} 24:00")).ok();
    let (first, last) = (read(start)?, read(end)?);
    let after = day_after(end).or(are_days.then_some(last + DAY));
    let last = after.map_or(last, |after| after + Period::from_millis(-1));
    if last < first {
        return Err(Fault::bad_value(end, format_args!("is before the start, {}", Quoted(start))));
    }
    Ok((first, last, are_days || (after.is_some() && day_after(start).is_some())))
}

fn format_error(line: Option<u64>, message: impl Into<Problem>) -> ReadError {
    ReadError::new(ErrorKind::Format, line, message)
}

fn too_large() -> ReadError {
    format_error(None, "the table is longer than the limit of 16 MiB")
}

fn read_parquet(
    file: ParquetFile,
    options: &ReadOptions,
) -> Result<(SpanHeader, DataRows), ReadError> {
    let names = file.names();
    let found = quoted_list(&names);
    let unusable = format!("expected columns with {WANTED_COLUMNS}, but they are {found}");
    let header = SpanHeader::new(names, options).ok_or_else(|| format_error(None, unusable))?;
    let mut rows = Vec::new();
    let mut bytes = 0;
    file.for_each_row(|cells, line| {
        let text = |cell: &Cell<'_>| if cell.is_blank() { "" } else { cell.text.trim() }.to_owned();
        bytes += cells.iter().map(|cell| cell.text.len() + 1).sum::<usize>().max(1);
        if !cells.iter().all(Cell::is_blank) {
            rows.push((line, cells.iter().map(text).collect()));
        }
        if bytes > MAX_BYTES { Err(too_large()) } else { Ok(()) }
    })?;
    Ok((header, rows))
}

/// Reads the whole stream as text. Fails on a bad line, or beyond [`MAX_BYTES`].
fn whole_text(bytes: ByteStream) -> Result<String, ReadError> {
    let mut decoder = TextDecoder::new(bytes, false);
    let (mut text, mut bad_lines) = (String::new(), Vec::new());
    loop {
        let has_more = decoder.fill(&mut text, &mut bad_lines)?;
        if let Some(bad) = bad_lines.first() {
            return Err(format_error(Some(bad.line), bad.problem.clone()));
        }
        if text.len() > MAX_BYTES {
            return Err(too_large());
        }
        if !has_more {
            return Ok(text);
        }
    }
}

/// The next row's trimmed cells, without trailing blank ones. `None` if a quote is not closed.
fn next_row(lines: &mut Lines<'_>, delimiter: u8) -> Option<Vec<String>> {
    Some(take_row(lines, delimiter)?.iter().map(|cell| cell.trim().to_owned()).collect())
}

impl SpanHeader {
    /// Finds the header and its delimiter, and advances `lines` past it. The header is the last row
    /// before the data that has the name of a time column.
    fn find(lines: &mut Lines<'_>, options: &ReadOptions) -> Result<(Self, u8), ReadError> {
        let mut ahead = *lines;
        let mut delimiters = &DELIMITERS[..];
        let first_row = { ahead }.map(str::trim).find(|line| !line.is_empty());
        let mut best: Option<(Self, u8)> = None;
        for _ in 0..MAX_TITLE_ROWS {
            let start = ahead;
            let Some(line) = ahead.next() else { break };
            delimiters = declared_delimiter(line).unwrap_or(delimiters);
            let splits = delimiters.iter().rev().filter_map(|&delimiter| {
                let mut body = start;
                Some((next_row(&mut body, delimiter)?, delimiter, body))
            });
            let widest = splits.max_by_key(|(cells, ..)| cells.len());
            let Some((cells, delimiter, body)) = widest else { continue };
            if cells.iter().any(|cell| looks_like_time(cell)) {
                if best.is_some() {
                    break;
                }
            } else if let Some(header) = Self::new(cells, options) {
                (best, *lines) = (Some((header, delimiter)), body);
            }
        }
        best.ok_or_else(|| {
            let found = first_row.map_or("the file is empty".to_owned(), |row| {
                format!("the file starts with {}", Quoted(row))
            });
            format_error(None, format!("expected a CSV header with {WANTED_COLUMNS}, but {found}"))
        })
    }

    /// Reads the data rows below the header. Skips blank rows, remarks, totals and repeated
    /// headers.
    fn rows(&self, mut lines: Lines<'_>, delimiter: u8) -> Result<DataRows, ReadError> {
        // Keep the lines of a one-column table whole, by splitting only at tabs. The detected
        // delimiter is then only a guess, and a date may contain a comma.
        let delimiter = if self.names.len() == 1 { b'\t' } else { delimiter };
        let mut rows = Vec::new();
        while !lines.rest.is_empty() {
            let line = lines.number;
            let mut cells = next_row(&mut lines, delimiter)
                .ok_or_else(|| format_error(Some(line), "a quote is not closed"))?;
            if self.names.len() == 1 {
                for cell in &mut cells {
                    cell.truncate(cell.trim_end_matches(is_delimiter).len());
                }
            }
            let repeats_header =
                cells.iter().map(|c| normalize(c)).eq(self.names.iter().map(|n| normalize(n)));
            let has_time = cells.iter().any(|cell| looks_like_time(cell));
            let row = Vec::from_iter(cells.iter().map(|text| Cell::new(&**text, Syntax::Untyped)));
            let is_non_data = || other_rows::is_non_data(&row, self.start.column, rows.is_empty());
            if cells.iter().all(String::is_empty) || repeats_header || !has_time && is_non_data() {
                continue;
            }
            if cells.len() > self.names.len() {
                let (found, names) = (cells.len(), quoted_list(&self.names));
                let message = format!("found {found} values under the header {names}");
                return Err(format_error(Some(line), message));
            }
            cells.resize(self.names.len(), String::new());
            rows.push((line, cells));
        }
        Ok(rows)
    }
}
