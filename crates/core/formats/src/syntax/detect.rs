//! Detects the format of a text input, and finds a CSV header below any title rows.

use super::csv::header::{CsvHeader, declared_delimiter};
use super::csv::split::DELIMITERS;
use super::line_protocol;
use crate::error::{ErrorKind, ReadError, quoted_list};
use crate::schema::resolver::{ColumnResolver, Purpose};
use crate::text::lines::Lines;

/// How many non-blank lines are searched for the CSV header.
const MAX_TITLE_ROWS: usize = 100;
/// How much text is buffered at most while searching for the CSV header.
const MAX_TITLE_BYTES: usize = 4 << 20;

/// The detected format of a text input.
pub(crate) enum Detected<'a> {
    JsonLines,
    LineProtocol,
    Csv(CsvHeader<'a>),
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
    let mut best: Option<CsvHeader<'a>> = None;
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
        let headers = delimiters.iter().filter_map(|&it| CsvHeader::read(start, it, resolver));
        let header = headers.rev().max_by_key(|header| (header.known_names, header.names.len()));
        let Some(header) = header else { continue };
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
        // Unless the input is read as events, accept a header that has no known column name.
        // Whether the table may lack a time column is checked later, when its columns are resolved.
        Some(header) if resolver.purpose != Purpose::Events && header.could_name_fields() => {
            Ok(Some(Detected::Csv(header)))
        }
        _ => Err(no_header_error(best)),
    }
}

/// Whether the line starts a multi-line JSON document, rather than being one whole JSON object.
fn opens_json_document(line: &str) -> bool {
    let opens_object = |item: &str| item.is_empty() || item.starts_with('{');
    line == "{" || line.strip_prefix('[').is_some_and(|items| opens_object(items.trim_start()))
}

fn no_header_error(first_row: Option<CsvHeader<'_>>) -> ReadError {
    let cause = "found no JSON, no line protocol, and no CSV header that names the time or a \
                 field of the schemas";
    let start = first_row.as_ref().map(|row| quoted_list(&row.names));
    let start = start.map(|names| format!("; the input starts with {names}")).unwrap_or_default();
    ReadError::new(ErrorKind::Format, first_row.map(|row| row.line), [cause, &start].concat())
}
