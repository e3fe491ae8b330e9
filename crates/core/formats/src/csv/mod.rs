//! Text to cells, for CSV.
//!
//! The `csv` crate would let one stray quote swallow the rest of a file, and it takes a quote after
//! `, ` for text. Both are common in files that were edited by hand.

pub(crate) mod other_rows;

use std::borrow::Cow;

use memchr::{memchr, memchr_iter};

use crate::cell::{Cell, Row, Syntax};
use crate::error::{Fault, Problem, Remedy};
use crate::layout::{Columns, Layout, Purpose};
use crate::sniff::Header;
use crate::text::{Lines, MAX_LINE_BYTES, MAX_LINES_IN_ROW};
use crate::time::looks_like_time;
use crate::{ErrorKind, names};

/// The rows below a header, and below any that follow it.
#[derive(Clone)]
pub(crate) struct Table {
    pub(crate) delimiter: u8,
    layout: Layout,
    /// R starts each row with a name that has no place in the header. The first row tells.
    has_row_names: Option<bool>,
    /// The first word of each row above the first header. Files that are joined repeat those.
    titles: Vec<String>,
    stage: Stage,
    has_dated_rows: bool,
}

/// What the last row that was not skipped has been.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Header,
    Units,
    Data,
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
        Self {
            delimiter,
            layout,
            has_row_names: None,
            titles: Vec::new(),
            stage: Stage::Header,
            has_dated_rows: false,
        }
    }

    /// Moves from the start of the text to the first row below its header.
    pub(crate) fn below<'a>(
        header: &Header<'a>,
        lines: &mut Lines<'a>,
        columns: &mut Columns,
    ) -> Result<Self, Problem> {
        let table = Self::new(header.delimiter, columns.header_layout(header.names.clone())?);
        let titles = lines.take((header.line - lines.number) as usize).map(other_rows::first_word);
        let titles = titles.filter(|word| word.starts_with(char::is_alphabetic)).collect();
        *lines = header.body;
        Ok(Self { titles, ..table })
    }

    /// Cuts the next row into `cells`, and moves past it unless it is unfinished.
    #[inline(never)]
    pub(crate) fn next_row<'a>(
        &mut self,
        lines: &mut Lines<'a>,
        cells: &mut Vec<Cell<'a>>,
        columns: &mut Columns,
    ) -> Result<Row<'_>, Fault> {
        let start = *lines;
        let reason = match split(lines.rest, self.delimiter, cells) {
            Ok((bytes, line_count)) => {
                lines.advance(bytes, line_count);
                if line_count > 1 && self.has_row_inside(&start.rest[..bytes]) {
                    let line = start.number;
                    columns.warn(format!(
                        "a quote on line {line} makes one value of lines that look like rows"
                    ));
                }
                if !self.is_plainly_data(cells)
                    && let Some(row) = self.other_row(start, lines, cells, columns)?
                {
                    return Ok(row);
                }
                if self.fit_to_header(start.rest, cells) {
                    self.stage = Stage::Data;
                    return Ok(Row::Cells(&mut self.layout));
                }
                let (expected, found) = (self.layout.names.len(), cells.len());
                format!("expected {expected} values as in the header, but found {found}")
            }
            Err(BadQuote::OpenAtEnd) if !lines.is_final => return Ok(Row::Unfinished),
            // A header with another delimiter may not split with this one.
            Err(_) if self.take_header(start, lines, columns)? => return Ok(Row::Header),
            Err(BadQuote::OpenAtEnd | BadQuote::OpenTooLong) => "a quote is not closed".to_owned(),
            Err(BadQuote::FollowedByText) => {
                "a quote is not closed at the end of its value".to_owned()
            }
        };
        // If a stray quote drew in more lines, they get their own chance.
        *lines = start;
        lines.next();
        Err(Fault::bad_line(reason))
    }

    /// Whether the second line of a row would be a row by itself, as after a ditto mark.
    #[cold]
    fn has_row_inside(&self, row: &str) -> bool {
        let second = row.lines().nth(1).unwrap_or_default();
        let cells = Vec::from_iter(second.split(char::from(self.delimiter)));
        cells.len() == self.layout.names.len()
            && cells.get(self.layout.time.main).is_some_and(|time| looks_like_time(time.trim()))
    }

    /// Times nearly always start with a digit, which spares most rows a closer look.
    #[inline]
    fn is_plainly_data(&self, cells: &[Cell<'_>]) -> bool {
        cells
            .get(self.layout.time.main)
            .is_some_and(|cell| cell.text.starts_with(|c: char| c.is_ascii_digit()))
            && self.stage == Stage::Data
    }

    /// What the row is if it is not data. `lines` has moved past it from `start`.
    fn other_row<'a>(
        &mut self,
        start: Lines<'a>,
        lines: &mut Lines<'a>,
        cells: &[Cell<'_>],
        columns: &mut Columns,
    ) -> Result<Option<Row<'static>>, Fault> {
        let Layout { names, time, has_time, .. } = &self.layout;
        let at_time = time.main + usize::from(self.has_row_names == Some(true));
        let time_text =
            cells.get(at_time).filter(|_| *has_time).map_or("", |cell| cell.text.trim());
        let is_dated = time_text.starts_with(|c: char| c.is_ascii_digit())
            || !other_rows::has_only_words([time_text].into_iter());
        if is_dated {
            self.has_dated_rows = true;
            return Ok(None);
        }
        if cells.iter().all(Cell::is_blank) || other_rows::is_decoration(cells) {
            return Ok(Some(Row::Skipped));
        }
        if other_rows::is_header_again(cells, names) {
            self.stage = Stage::Header;
            return Ok(Some(Row::Header));
        }
        // A message's row needs no time, so one that lacks it is data unless others have had one.
        let could_be_data = columns.purpose == Purpose::Messages
            && time_text.is_empty()
            && !self.has_dated_rows
            && cells.len() >= names.len();
        let has_only_words = other_rows::has_only_words(cells.iter().map(|cell| cell.text.trim()));
        let follows_units = self.stage == Stage::Units && *has_time;
        let is_units = || follows_units || other_rows::is_units(cells, could_be_data);
        let is_next_header = names::are_alike(time_text, &names[time.main]);
        if has_only_words && self.stage != Stage::Data && !is_next_header && is_units() {
            self.layout.time.notation.learn(time_text);
            if self.stage == Stage::Header {
                self.layout.learn_units(cells);
            }
            self.stage = Stage::Units;
            return Ok(Some(Row::Units));
        }
        if !has_time && has_only_words && other_rows::shares_names(cells, names) {
            let names = cells.iter().map(|cell| cell.text.to_string()).collect();
            self.layout = columns.header_layout(names).map_err(Fault::bad_line)?;
            self.stage = Stage::Header;
            return Ok(Some(Row::Header));
        }
        if *has_time && self.take_header(start, lines, columns)? {
            return Ok(Some(Row::Header));
        }
        let is_title = other_rows::is_title_again(cells, &self.titles, self.layout.names.len());
        let is_total = self.stage == Stage::Data && other_rows::is_total(cells, at_time);
        let is_aside = is_title || is_total || other_rows::is_remark(cells);
        Ok((is_aside && !could_be_data).then_some(Row::Skipped))
    }

    /// Goes on with the row at `start` as the header, if it is one.
    fn take_header<'a>(
        &mut self,
        start: Lines<'a>,
        lines: &mut Lines<'a>,
        columns: &mut Columns,
    ) -> Result<bool, Fault> {
        let Some(header) = Header::further(start, self.delimiter, columns) else {
            return Ok(false);
        };
        let unusable = |problem| Fault::new(Remedy::Stop(ErrorKind::Columns), problem);
        *lines = header.body;
        let table =
            Self::new(header.delimiter, columns.header_layout(header.names).map_err(unusable)?);
        *self = Self { titles: std::mem::take(&mut self.titles), ..table };
        Ok(true)
    }

    /// Leaves one cell for each column, if the row allows it.
    fn fit_to_header(&mut self, row: &str, cells: &mut Vec<Cell<'_>>) -> bool {
        let width = self.layout.names.len();
        let time = self.layout.time.main;
        if cells.len() < width {
            // A tick may leave out its empty cells.
            let is_tick = self.layout.has_time
                && !(cells.len()..width).any(|at| self.layout.time.contains(at))
                && self.layout.time.is_alone_in(cells);
            if is_tick {
                cells.resize(width, Cell::new("", Syntax::Untyped));
            }
            return is_tick;
        }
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
