//! Splits one CSV row into cells.
//!
//! The `csv` crate would let one stray quote swallow the rest of a file, and it treats a quote
//! after `, ` as text. Both are common in files that were edited by hand.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter};

use crate::cell::{Cell, Syntax};
use crate::text::lines::{Lines, MAX_LINE_BYTES, MAX_LINES_IN_ROW};

pub(crate) const DELIMITERS: [u8; 4] = *b",;\t|";

pub(crate) fn is_delimiter(c: char) -> bool {
    u8::try_from(c).is_ok_and(|byte| DELIMITERS.contains(&byte))
}

/// Why a row cannot be split into cells.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum BadQuote {
    /// A quote is still open at the end of the text.
    OpenAtEnd,
    /// A quoted value exceeds the limit of lines or bytes.
    OpenTooLong,
    /// A closing quote is followed by text instead of a delimiter.
    FollowedByText,
}

/// Splits the first row of `text`, which must end in a line feed, into `cells`. Returns the row's
/// length in bytes and in lines.
pub(crate) fn split_row<'a>(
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
            let has_quotes = inside.contains('"');
            content = if has_quotes { inside.replace("\"\"", "\"").into() } else { inside.into() };
        }
        cells.push(Cell::new(content, Syntax::Untyped));
        if bytes[end] == b'\n' {
            return Ok((end + 1, line_count));
        }
        start = end + 1;
    }
}

/// Splits the next row into owned strings, without trailing blank cells, and advances `lines` past
/// it. `None` if its quotes are invalid.
pub(crate) fn take_row(lines: &mut Lines<'_>, delimiter: u8) -> Option<Vec<String>> {
    let mut cells = Vec::new();
    let (bytes, line_count) = split_row(lines.rest, delimiter, &mut cells).ok()?;
    lines.advance(bytes, line_count);
    while cells.pop_if(|cell| cell.is_blank()).is_some() {}
    Some(cells.into_iter().map(|cell| cell.text.into_owned()).collect())
}

/// The position of the quote that closes the one at `opening`. A doubled quote is an escape.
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
