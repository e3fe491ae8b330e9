//! Detects the format of a text input, and finds a CSV header below any title rows.

use crate::csv::{self, other_rows};
use crate::error::quoted_list;
use crate::layout::{ColumnResolver, Purpose};
use crate::text::Lines;
use crate::{ErrorKind, ReadError, line_protocol};

pub(crate) const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_TITLE_ROWS: usize = 100;
const MAX_TITLE_BYTES: usize = 4 << 20;

/// The detected format of a text input.
pub(crate) enum Detected<'a> {
    JsonLines,
    LineProtocol,
    Csv(Header<'a>),
}

/// A line that may be a CSV header.
pub(crate) struct Header<'a> {
    pub(crate) line: u64,
    pub(crate) names: Vec<String>,
    pub(crate) delimiter: u8,
    /// The text below the header.
    pub(crate) body: Lines<'a>,
    /// How many of the names are recognised as the time, the type or a field.
    known_names: usize,
    /// Whether the line names the time and another known column, and holds no data as
    /// `Date,2024-03-09` does.
    is_certain: bool,
}

/// Detects the format from the start of the text. Returns `None` if more text is needed, or if the
/// input is empty.
pub(crate) fn detect_format<'a>(
    mut lines: Lines<'a>,
    resolver: &ColumnResolver,
) -> Result<Option<Detected<'a>>, ReadError> {
    let is_enough = lines.is_final || lines.rest.len() > MAX_TITLE_BYTES;
    let whole = lines.rest;
    let mut delimiters = &DELIMITERS[..];
    let mut best: Option<Header<'a>> = None;
    let mut rows_seen = 0;

    while rows_seen < MAX_TITLE_ROWS {
        let start = lines;
        let Some(line) = lines.next().map(str::trim) else { break };
        if line.is_empty() {
            continue;
        }
        rows_seen += 1;
        if let Some(declared) = declared_delimiter(start.rest) {
            delimiters = declared;
            continue;
        }
        if best.as_ref().is_none_or(|header| !header.is_certain) {
            if opens_json_document(line) {
                let message = "this JSON is neither one object a line nor an array of them at the \
                               start of the file; pick the events out with `jq -c`, or with a mapping";
                return Err(ReadError::new(ErrorKind::Format, Some(start.number), message));
            }
            if line.starts_with('{') {
                return Ok(Some(Detected::JsonLines));
            }
            if line_protocol::is_dated_point(line) {
                return Ok(Some(Detected::LineProtocol));
            }
        }
        let Some(header) = delimiters
            .iter()
            .filter_map(|&delimiter| Header::read(start, delimiter, resolver))
            .rev()
            .max_by_key(|header| (header.known_names, header.names.len()))
        else {
            continue;
        };
        if best.as_ref().is_none_or(|best| header.known_names > best.known_names) {
            best = Some(header);
        } else if let Some(best) = best.take_if(|best| best.is_certain) {
            return Ok(Some(Detected::Csv(best)));
        }
    }

    match best {
        _ if !is_enough && rows_seen < MAX_TITLE_ROWS => Ok(None),
        None if rows_seen == 0 && lines.is_final => Ok(None),
        _ if line_protocol::is_line_protocol(whole) => Ok(Some(Detected::LineProtocol)),
        Some(header) if header.known_names > 0 => Ok(Some(Detected::Csv(header))),
        // The layout decides later whether the table may lack a time.
        Some(header) if resolver.purpose != Purpose::Events && header.could_name_fields() => {
            Ok(Some(Detected::Csv(header)))
        }
        _ => Err(no_header(best)),
    }
}

impl<'a> Header<'a> {
    /// Parses the first row of `lines` as the header of a following table. `None` unless it names a
    /// time and holds no data.
    pub(crate) fn parse_later_header(lines: Lines<'a>, delimiter: u8, resolver: &ColumnResolver) -> Option<Self> {
        let cuts = [delimiter]
            .into_iter()
            .chain(DELIMITERS)
            .filter_map(|it| Self::read(lines, it, resolver));
        { cuts }.find(|header| {
            header.known_names > 1
                && header.names.iter().any(|name| resolver.could_be_time(name))
                && other_rows::has_only_words(header.names.iter().map(|name| name.trim()))
        })
    }

    fn read(mut lines: Lines<'a>, delimiter: u8, resolver: &ColumnResolver) -> Option<Self> {
        let line = lines.number;
        let mut cells = Vec::new();
        let (bytes, line_count) = csv::split_row(lines.rest, delimiter, &mut cells).ok()?;
        lines.advance(bytes, line_count);
        while cells.pop_if(|cell| cell.is_blank()).is_some() {}

        let names: Vec<String> = cells.into_iter().map(|cell| cell.text.into_owned()).collect();
        let has_time = names.iter().any(|name| resolver.could_be_time(name));
        let takes_any_name = has_time && resolver.purpose != Purpose::Events;
        let is_known = |name: &&String| {
            resolver.could_be_time(name)
                || resolver.is_type_or_field(name)
                || takes_any_name && name.starts_with(char::is_alphabetic)
        };
        let known_names = names.iter().filter(is_known).count();
        let is_convincing = known_names > 1
            && has_time
            && !names.iter().any(|name| name.starts_with(|c: char| c.is_ascii_digit()));
        Some(Self { line, names, delimiter, body: lines, known_names, is_certain: is_convincing })
    }

    fn could_name_fields(&self) -> bool {
        let is_number = |name: &String| name.starts_with(|c: char| c.is_ascii_digit() || c == '-');
        let is_markup = |name: &String| name.starts_with('<') || name.contains(['=', '{']);
        !self.names.is_empty() && !self.names.iter().any(|name| is_number(name) || is_markup(name))
    }
}

/// Reads the `sep=;` line that tells Excel the delimiter.
pub(crate) fn declared_delimiter(text: &str) -> Option<&[u8]> {
    let declared = text.trim_start_matches('"').strip_prefix("sep=")?.as_bytes().get(..1)?;
    (declared[0].is_ascii() && !b"\"\n".contains(&declared[0])).then_some(declared)
}

fn opens_json_document(line: &str) -> bool {
    let opens_object = |item: &str| item.is_empty() || item.starts_with('{');
    line == "{" || line.strip_prefix('[').is_some_and(|items| opens_object(items.trim_start()))
}

fn no_header(first_row: Option<Header<'_>>) -> ReadError {
    let mut message =
        "found no JSON, no line protocol, and no CSV header that names the time or a \
                       field of the schemas"
            .to_owned();
    if let Some(row) = &first_row {
        message += &format!("; the input starts with {}", quoted_list(&row.names));
    }
    ReadError::new(ErrorKind::Format, first_row.map(|row| row.line), message)
}
