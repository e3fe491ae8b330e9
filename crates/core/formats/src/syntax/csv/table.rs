//! Parses the rows of a CSV table, and skips or interprets those that are not data.

use super::header::CsvHeader;
use super::other_rows;
use super::split::{BadQuote, split_row};
use crate::cell::{Cell, Syntax};
use crate::error::{ErrorKind, Fault, Problem, Recovery};
use crate::names;
use crate::schema::layout::Layout;
use crate::schema::resolver::{ColumnResolver, Purpose};
use crate::syntax::row::ParsedRow;
use crate::text::lines::Lines;
use crate::time::date::looks_like_time;

/// Parses the rows below a header, and switches to any later header.
#[derive(Clone, Default)]
pub(crate) struct CsvParser {
    pub(crate) delimiter: u8,
    layout: Layout,
    /// Whether each row starts with a row name that has no column in the header, as R writes it.
    /// Detected from the first row.
    has_row_names: Option<bool>,
    /// The first word of each title row above the first header. Concatenated files repeat their
    /// titles.
    titles: Vec<String>,
    previous_row: CsvRowKind,
    /// Whether a row with a time has been seen under the current header.
    has_dated_rows: bool,
}

/// The kind of a row that was not skipped.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum CsvRowKind {
    #[default]
    Header,
    Units,
    Data,
}

impl CsvParser {
    pub(crate) fn new(delimiter: u8, layout: Layout) -> Self {
        Self { delimiter, layout, ..Self::default() }
    }

    /// Creates the parser for `header`, and advances `lines` to the row below that header.
    pub(crate) fn after_header<'a>(
        header: &CsvHeader<'a>,
        lines: &mut Lines<'a>,
        resolver: &mut ColumnResolver,
    ) -> Result<Self, Problem> {
        let table = Self::new(header.delimiter, resolver.header_layout(header.names.clone())?);
        let titles = lines.take((header.line - lines.number) as usize).map(other_rows::first_word);
        let titles = titles.filter(|word| word.starts_with(char::is_alphabetic)).collect();
        *lines = header.body;
        Ok(Self { titles, ..table })
    }

    /// Parses the next row into `cells`, and advances `lines` unless the row is unfinished.
    #[inline(never)]
    pub(crate) fn next_row<'a>(
        &mut self,
        lines: &mut Lines<'a>,
        cells: &mut Vec<Cell<'a>>,
        resolver: &mut ColumnResolver,
    ) -> Result<ParsedRow<'_>, Fault> {
        let start = *lines;
        let reason = match split_row(lines.rest, self.delimiter, cells) {
            Ok((bytes, line_count)) => {
                lines.advance(bytes, line_count);
                if line_count > 1 && self.has_swallowed_row(&start.rest[..bytes]) {
                    let line = start.number;
                    resolver.warn(format!(
                        "a quote on line {line} makes one value of lines that look like rows"
                    ));
                }
                if !self.is_clearly_data(cells)
                    && let Some(row) = self.classify_non_data(start, lines, cells, resolver)?
                {
                    return Ok(row);
                }
                if self.fit_to_header(start.rest, cells) {
                    self.previous_row = CsvRowKind::Data;
                    return Ok(ParsedRow::Cells(&mut self.layout));
                }
                let (expected, found) = (self.layout.names.len(), cells.len());
                format!("expected {expected} values as in the header, but found {found}")
            }
            Err(BadQuote::OpenAtEnd) if !lines.is_final => return Ok(ParsedRow::Unfinished),
            // A later header may use another delimiter, and so fail to split with this one.
            Err(_) if self.try_switch_header(start, lines, resolver)? => {
                return Ok(ParsedRow::Header);
            }
            Err(BadQuote::OpenAtEnd | BadQuote::OpenTooLong) => "a quote is not closed".to_owned(),
            Err(BadQuote::FollowedByText) => {
                "a quote is not closed at the end of its value".to_owned()
            }
        };
        // A stray quote may have swallowed later lines, so skip only the first line.
        *lines = start;
        lines.next();
        Err(Fault::bad_line(reason))
    }

    /// Whether the second line of a multi-line row would be a valid row by itself. That happens
    /// when a lone `"`, meant as "same as above", opens a quote.
    #[cold]
    fn has_swallowed_row(&self, row: &str) -> bool {
        let second = row.lines().nth(1).unwrap_or_default();
        let cells = Vec::from_iter(second.split(char::from(self.delimiter)));
        cells.len() == self.layout.names.len()
            && cells.get(self.layout.time.main).is_some_and(|time| looks_like_time(time.trim()))
    }

    /// A quick test that most data rows pass: the time starts with a digit, and the previous row
    /// was data.
    #[inline]
    fn is_clearly_data(&self, cells: &[Cell<'_>]) -> bool {
        let time = cells.get(self.layout.time.main);
        time.is_some_and(|cell| cell.text.starts_with(|c: char| c.is_ascii_digit()))
            && self.previous_row == CsvRowKind::Data
    }

    /// Classifies a row that may not be data, and applies it if it is a header or a row of units.
    /// Returns `None` if it is data after all. `start` is at the row, and `lines` is after it.
    fn classify_non_data<'a>(
        &mut self,
        start: Lines<'a>,
        lines: &mut Lines<'a>,
        cells: &[Cell<'_>],
        resolver: &mut ColumnResolver,
    ) -> Result<Option<ParsedRow<'static>>, Fault> {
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
            return Ok(Some(ParsedRow::Skipped));
        }
        if other_rows::is_header_again(cells, names) {
            self.previous_row = CsvRowKind::Header;
            return Ok(Some(ParsedRow::Header));
        }
        // In a device's message, rows may lack a time. So a row without one may be data, unless
        // earlier rows had one.
        let could_be_data = resolver.purpose == Purpose::Messages
            && time_text.is_empty()
            && !self.has_dated_rows
            && cells.len() >= names.len();
        let has_only_words = other_rows::has_only_words(cells.iter().map(|cell| cell.text.trim()));
        let follows_units = self.previous_row == CsvRowKind::Units && *has_time;
        let is_units = || follows_units || other_rows::is_units(cells, could_be_data);
        let is_next_header = names::are_alike(time_text, &names[time.main]);
        if has_only_words && self.previous_row != CsvRowKind::Data && !is_next_header && is_units()
        {
            self.layout.time.notation.learn(time_text);
            if self.previous_row == CsvRowKind::Header {
                self.layout.learn_units(cells);
            }
            self.previous_row = CsvRowKind::Units;
            return Ok(Some(ParsedRow::Units));
        }
        if !has_time && has_only_words && other_rows::shares_names(cells, names) {
            let names = cells.iter().map(|cell| cell.text.to_string()).collect();
            self.layout = resolver.header_layout(names).map_err(Fault::bad_line)?;
            self.previous_row = CsvRowKind::Header;
            return Ok(Some(ParsedRow::Header));
        }
        if *has_time && self.try_switch_header(start, lines, resolver)? {
            return Ok(Some(ParsedRow::Header));
        }
        let is_title = other_rows::is_title_again(cells, &self.titles, self.layout.names.len());
        let is_total =
            self.previous_row == CsvRowKind::Data && other_rows::is_total(cells, at_time);
        let is_skippable = is_title || is_total || other_rows::is_remark(cells);
        Ok((is_skippable && !could_be_data).then_some(ParsedRow::Skipped))
    }

    /// Switches to a new header if the row at `start` is one. Returns true if it did.
    fn try_switch_header<'a>(
        &mut self,
        start: Lines<'a>,
        lines: &mut Lines<'a>,
        resolver: &mut ColumnResolver,
    ) -> Result<bool, Fault> {
        let Some(header) = CsvHeader::parse_later(start, self.delimiter, resolver) else {
            return Ok(false);
        };
        let unusable = |problem| Fault::new(Recovery::Stop(ErrorKind::Columns), problem);
        *lines = header.body;
        let table =
            Self::new(header.delimiter, resolver.header_layout(header.names).map_err(unusable)?);
        *self = Self { titles: std::mem::take(&mut self.titles), ..table };
        Ok(true)
    }

    /// Pads or trims `cells` to one for each column, and drops any row name. Returns false if the
    /// row does not fit the header.
    fn fit_to_header(&mut self, row: &str, cells: &mut Vec<Cell<'_>>) -> bool {
        let width = self.layout.names.len();
        let time = self.layout.time.main;
        if cells.len() < width {
            // A row with only a time (a tick) may leave out its trailing empty cells.
            let is_tick = self.layout.has_time
                && !(cells.len()..width).any(|at| self.layout.time.contains(at))
                && self.layout.time.is_only_content_of(cells);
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

/// Whether a row's extra cell is a leading row name, and not a trailing delimiter or an unquoted
/// decimal comma.
fn starts_with_row_name(row: &str, cells: &[Cell<'_>], width: usize, time: usize) -> bool {
    cells.len() > width
        && !looks_like_time(&cells[time].text)
        && (looks_like_time(&cells[time + 1].text)
            || row.starts_with("\"1\"") && !cells[width].is_blank())
}
