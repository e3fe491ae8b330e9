//! Parses InfluxDB's line protocol into rows of cells.
//!
//! Each line is a **point**. It becomes a row of its time, its measurement name, its tags and its
//! fields, in that order.

use foldhash::HashMap;
use influxdb_line_protocol::{Error, EscapedStr, FieldValue, ParsedLine, parse_lines, split_lines};

use super::row::ParsedRow;
use crate::cell::{Cell, MAX_FIELDS, Syntax};
use crate::error::{Fault, Quoted};
use crate::json::lenient::is_non_finite;
use crate::schema::layout::Layout;
use crate::schema::resolver::ColumnResolver;
use crate::text::lines::{Lines, MAX_LINE_BYTES, MAX_LINES_IN_ROW};

/// The name of the measurement's column. InfluxDB reserves names that start with an underscore, so
/// no tag can clash with it.
const MEASUREMENT: &str = "_measurement";

/// The cache of layouts is cleared at this size, so that input whose keys never repeat cannot
/// exhaust memory.
const MAX_CACHE_BYTES: usize = 256 << 10;

/// How many lines are sampled to detect line protocol.
const SAMPLE_LINES: usize = 8;

#[derive(Default)]
pub(crate) struct PointParser {
    /// A cache of column layouts, keyed by text in the form of `keys`.
    layouts: HashMap<String, Layout>,
    /// The approximate size of `layouts`.
    cache_bytes: usize,
    /// The current point's tag and field keys, each followed by a line feed.
    keys: String,
}

/// Whether a line is blank, a comment, or the statement that `influx_inspect export` starts with.
fn holds_no_point(line: &str) -> bool {
    let line = line.trim_start();
    line.is_empty() || line.starts_with('#') || line.starts_with("CREATE DATABASE ")
}

fn parse(line: &str) -> Result<ParsedLine<'_>, Error> {
    let line = line.trim_start_matches('\u{feff}').trim_end();
    parse_lines(line).next().unwrap_or(Err(Error::FieldSetMissing))
}

/// Whether the line is a point with a timestamp. A table's title row is never one.
pub(crate) fn is_dated_point(line: &str) -> bool {
    line.contains('=') && parse(line).is_ok_and(|point| point.timestamp.is_some())
}

/// Whether most of the first lines are valid points, or all of them look like points.
pub(crate) fn is_line_protocol(text: &str) -> bool {
    let lines = text.lines().filter(|line| !holds_no_point(line)).take(SAMPLE_LINES);
    let has_fields =
        |line: &str| line.trim().split_once(' ').is_some_and(|(_, it)| it.contains('='));
    let points = lines.clone().filter(|line| line.len() <= MAX_LINE_BYTES && parse(line).is_ok());
    let count = lines.clone().count();
    count > 0 && (2 * points.count() > count || { lines }.all(has_fields))
}

impl PointParser {
    /// Parses the next point into `cells`, and advances `lines` unless the row is unfinished.
    pub(crate) fn next_row<'a>(
        &mut self,
        lines: &mut Lines<'a>,
        cells: &mut Vec<Cell<'a>>,
        resolver: &mut ColumnResolver,
    ) -> Result<ParsedRow<'_>, Fault> {
        let start = *lines;
        let line = lines.next().expect("the text ends in a line feed");
        if holds_no_point(line) {
            return Ok(ParsedRow::Skipped);
        }
        if line.len() > MAX_LINE_BYTES + 1 {
            return Err(Fault::bad_line("the line is longer than the limit of 1 MiB"));
        }
        match parse(line) {
            Ok(point) => self.fill_cells(point, cells),
            Err(_) if let Some(Ok(point)) = with_quoted_nans(line).as_deref().map(parse) => {
                let mut borrowed = Vec::new();
                self.fill_cells(point, &mut borrowed);
                let owned = |cell: Cell<'_>| Cell::new(cell.text.into_owned(), cell.syntax);
                *cells = borrowed.into_iter().map(owned).collect();
            }
            Err(error) => match parse_multiline(start) {
                Continuation::Point(point, after) => {
                    *lines = after;
                    self.fill_cells(*point, cells);
                }
                Continuation::Unfinished => {
                    *lines = start;
                    return Ok(ParsedRow::Unfinished);
                }
                Continuation::Invalid => return Err(syntax_fault(&error)),
            },
        }
        if cells.len() > MAX_FIELDS + 2 {
            return Err(Fault::bad_line(format!("there are over {MAX_FIELDS} fields, the limit")));
        }
        if !self.layouts.contains_key(&self.keys) {
            self.add_layout(resolver)?;
        }
        Ok(ParsedRow::Cells(
            self.layouts.get_mut(&self.keys).expect("it was there, or has been added"),
        ))
    }

    fn fill_cells<'a>(&mut self, point: ParsedLine<'a>, cells: &mut Vec<Cell<'a>>) {
        let number = |text: String| Cell::new(text, Syntax::Number);
        cells.clear();
        let time = point.timestamp.map(|time| number(time.to_string()));
        cells.push(time.unwrap_or(Cell::new("null", Syntax::Null)));
        cells.push(string_cell(point.series.measurement));
        self.keys.clear();
        for (key, value) in point.series.tag_set.into_iter().flatten() {
            self.keys.extend([key.as_str(), "\n"]);
            cells.push(string_cell(value));
        }
        for (key, value) in point.field_set {
            self.keys.extend([key.as_str(), "\n"]);
            cells.push(match value {
                FieldValue::I64(value) => number(value.to_string()),
                FieldValue::U64(value) => number(value.to_string()),
                FieldValue::F64(value) if value.is_finite() => number(format!("{value:?}")),
                FieldValue::F64(value) => Cell::new(value.to_string(), Syntax::NotANumber),
                FieldValue::String(value) => string_cell(value),
                FieldValue::Boolean(value) => Cell::new(value.to_string(), Syntax::Boolean),
            });
        }
    }

    /// Builds and caches the column layout for the current point's keys.
    #[cold]
    fn add_layout(&mut self, resolver: &mut ColumnResolver) -> Result<(), Fault> {
        if self.cache_bytes > MAX_CACHE_BYTES {
            (self.layouts, self.cache_bytes) = Default::default();
        }
        self.cache_bytes += self.keys.len() + size_of::<Layout>();
        let names = ["time", MEASUREMENT].into_iter().chain(self.keys.split_terminator('\n'));
        let layout = resolver.point_layout(names.map(str::to_owned).collect());
        self.layouts.insert(self.keys.clone(), layout.map_err(Fault::bad_line)?);
        Ok(())
    }
}

fn string_cell(text: EscapedStr<'_>) -> Cell<'_> {
    match text {
        EscapedStr::SingleSlice(text) => Cell::new(text, Syntax::String),
        EscapedStr::CopiedValue(text) => Cell::new(text, Syntax::String),
    }
}

/// Rewrites fields such as `temp=nan` as `temp="nan"`. `None` if there are none. The protocol has
/// no NaN, but firmware prints one.
#[cold]
fn with_quoted_nans(line: &str) -> Option<String> {
    let (series, fields) = line.split_at(line.find(' ')?);
    let mut quoted = series.to_owned();
    for field in fields.split_inclusive([',', ' ', '\n']) {
        let end = field.trim_end_matches([',', ' ', '\r', '\n']).len();
        match field[..end].split_once('=').filter(|(_, value)| is_non_finite(value)) {
            Some((key, value)) => quoted.extend([key, "=\"", value, "\"", &field[end..]]),
            None => quoted += field,
        }
    }
    (quoted.len() > line.len()).then_some(quoted)
}

/// The result of parsing an invalid line together with the following lines, since a string may
/// contain line feeds.
enum Continuation<'a> {
    /// The lines form a valid point. Also holds the cursor after it.
    Point(Box<ParsedLine<'a>>, Lines<'a>),
    /// The point may continue in text that has not arrived yet.
    Unfinished,
    /// The lines do not form a valid point either.
    Invalid,
}

/// Parses the point at `start`, allowing its string values to span several lines.
#[cold]
fn parse_multiline(start: Lines<'_>) -> Continuation<'_> {
    let mut end = start;
    let taken = |end: &Lines<'_>| start.rest.len() - end.rest.len();
    while end.number - start.number < MAX_LINES_IN_ROW && taken(&end) <= MAX_LINE_BYTES {
        let Some(line) = end.next() else {
            return if start.is_final { Continuation::Invalid } else { Continuation::Unfinished };
        };
        let text = &start.rest[..taken(&end)];
        let is_first = end.number == start.number + 1;
        let is_closed = || split_lines(text).next().is_some_and(|point| point.len() < text.len());
        if (is_first || line.contains('"')) && is_closed() {
            let point = parse(text).ok().filter(|_| !is_first && text.len() <= MAX_LINE_BYTES);
            let has_plain_keys = |point: &ParsedLine<'_>| {
                point.field_set.iter().all(|(key, _)| !key.as_str().contains('\n'))
            };
            return point
                .filter(has_plain_keys)
                .map_or(Continuation::Invalid, |it| Continuation::Point(it.into(), end));
        }
    }
    Continuation::Invalid
}

/// Turns a parse error into a short message. The library's own messages are unfit for users: they
/// may include any amount of the input, or its parser's state.
fn syntax_fault(error: &Error) -> Fault {
    let cause = match error {
        Error::DuplicateTag { tag_key } => format!("the tag {} is repeated", Quoted(tag_key)),
        Error::IntegerValueInvalid { value, .. }
        | Error::UIntegerValueInvalid { value, .. }
        | Error::FloatValueInvalid { value, .. }
        | Error::TimestampValueInvalid { value, .. } => {
            format!("{} is out of range", Quoted(value))
        }
        Error::CannotParseEntireLine { trailing_content } => {
            format!("cannot read {}", Quoted(trailing_content.trim()))
        }
        _ => "expected a line such as `tank,truck=T1 fuel=93.5 1700000000000000000`".to_owned(),
    };
    Fault::bad_line(format!("invalid line protocol: {cause}"))
}
