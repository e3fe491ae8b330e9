//! Text to cells, for CSV.
//!
//! The `csv` crate would let one stray quote swallow the rest of a file, and it takes a quote after
//! `, ` for text. Both are common in files that were edited by hand.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter};

use crate::cell::{Cell, Row, Syntax};
use crate::error::Fault;
use crate::layout::Layout;
use crate::names;
use crate::text::{Lines, MAX_LINE_BYTES};
use crate::time::looks_like_time;

/// A quote that stays open for longer than this was never meant to open.
const MAX_LINES_IN_ROW: u64 = 100;

/// The rows below one header.
pub(crate) struct Table {
    delimiter: u8,
    layout: Layout,
    /// R starts each row with a name that has no place in the header. The first row tells.
    has_row_names: Option<bool>,
}

/// Why text does not split into cells.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum BadQuote {
    /// It is open where the text ends.
    OpenAtEnd,
    OpenTooLong,
    FollowedByText,
}

impl Table {
    pub(crate) fn new(delimiter: u8, layout: Layout) -> Self {
        Self { delimiter, layout, has_row_names: None }
    }

    /// Cuts the next row into `cells`, and moves past it unless it is unfinished.
    #[inline(never)]
    pub(crate) fn next_row<'a>(
        &mut self,
        lines: &mut Lines<'a>,
        cells: &mut Vec<Cell<'a>>,
    ) -> Result<Row<'_>, Fault> {
        let reason = match split(lines.rest, self.delimiter, cells) {
            Ok((bytes, line_count)) => {
                let holds_no_data = cells.iter().all(Cell::is_blank) || self.repeats_header(cells);
                if holds_no_data || self.fit_to_header(lines.rest, cells) {
                    lines.advance(bytes, line_count);
                    return Ok(if holds_no_data {
                        Row::Skipped
                    } else {
                        Row::Cells(&mut self.layout)
                    });
                }
                let (expected, found) = (self.layout.names.len(), cells.len());
                format!("expected {expected} values as in the header, but found {found}")
            }
            Err(BadQuote::OpenAtEnd) if !lines.is_final => return Ok(Row::Unfinished),
            Err(BadQuote::OpenAtEnd | BadQuote::OpenTooLong) => "a quote is not closed".to_owned(),
            Err(BadQuote::FollowedByText) => {
                "a quote is not closed at the end of its value".to_owned()
            }
        };
        // If a stray quote drew in more lines, they get their own chance.
        lines.next();
        Err(Fault::bad_line(reason))
    }

    fn repeats_header(&self, cells: &[Cell<'_>]) -> bool {
        let header = &self.layout.names;
        // Times nearly always start with a digit, which spares most rows the comparison.
        let starts_with_digit =
            |cell: &Cell<'_>| cell.text.starts_with(|c: char| c.is_ascii_digit());
        cells.len() >= header.len()
            && !starts_with_digit(&cells[self.layout.time])
            && header.iter().zip(cells).all(|(name, cell)| names::are_alike(name, &cell.text))
    }

    /// Leaves one cell for each column, if the row allows it.
    fn fit_to_header(&mut self, row: &str, cells: &mut Vec<Cell<'_>>) -> bool {
        let width = self.layout.names.len();
        if cells.len() < width {
            return false;
        }
        let time = self.layout.time;
        if *self.has_row_names.get_or_insert_with(|| starts_with_row_name(row, cells, width, time))
        {
            cells.remove(0);
        }
        let fits = cells.get(width..).is_some_and(|surplus| surplus.iter().all(Cell::is_blank));
        if fits {
            cells.truncate(width);
        }
        fits
    }
}

/// One cell too many may also be a trailing delimiter or an unquoted decimal comma.
fn starts_with_row_name(row: &str, cells: &[Cell<'_>], width: usize, time: usize) -> bool {
    cells.len() > width
        && !looks_like_time(&cells[time].text)
        && (looks_like_time(&cells[time + 1].text)
            || row.starts_with("\"1\"") && !cells[width].is_blank())
}

/// Cuts the first row of `text`, which ends in `\n`, into `cells`. Returns its bytes and lines.
pub(crate) fn split<'a>(
    text: &'a str,
    delimiter: u8,
    cells: &mut Vec<Cell<'a>>,
) -> Result<(usize, u64), BadQuote> {
    let bytes = text.as_bytes();
    let cell_end = |from: usize| {
        let length = bytes[from..].iter().position(|&byte| byte == delimiter || byte == b'\n');
        from + length.expect("the text ends in a line feed")
    };
    let (mut start, mut line_count) = (0, 1);
    cells.clear();
    loop {
        let mut end = cell_end(start);
        let mut content = Cow::Borrowed(text[start..end].trim_ascii());
        if content.starts_with('"') {
            let opening = end - text[start..end].trim_ascii_start().len();
            let closing = closing_quote(bytes, opening);
            let inside = &text[opening + 1..closing.unwrap_or(text.len())];
            line_count += memchr_iter(b'\n', inside.as_bytes()).count() as u64;
            if line_count > MAX_LINES_IN_ROW || opening + inside.len() > MAX_LINE_BYTES {
                return Err(BadQuote::OpenTooLong);
            }
            let after = closing.ok_or(BadQuote::OpenAtEnd)? + 1;
            end = cell_end(after);
            if !text[after..end].trim_ascii().is_empty() {
                return Err(BadQuote::FollowedByText);
            }
            content = if inside.contains('"') {
                inside.replace("\"\"", "\"").into()
            } else {
                inside.into()
            };
        }
        cells.push(Cell::new(content, Syntax::Untyped));
        if bytes[end] == b'\n' {
            return Ok((end + 1, line_count));
        }
        start = end + 1;
    }
}

fn closing_quote(bytes: &[u8], opening: usize) -> Option<usize> {
    let mut from = opening + 1;
    loop {
        let quote = from + memchr(b'"', &bytes[from..])?;
        if bytes.get(quote + 1) != Some(&b'"') {
            return Some(quote);
        }
        from = quote + 2;
    }
}
