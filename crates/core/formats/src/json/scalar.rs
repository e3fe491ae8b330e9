//! A fast scanner for one JSON number, keyword or string.

use super::word::{self, SwarWord};
use crate::cell::{Cell, Syntax};

const POWERS_OF_TEN: [i32; SwarWord::BYTES] =
    [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000];

/// How many bytes a scan reads at once. Only long strings and numbers need more.
pub(super) const AHEAD_BYTES: usize = 24;

/// A fixed-size window of the input that begins at the value being scanned.
type Ahead = [u8; AHEAD_BYTES];

/// A valid JSON value that is not nested and has no escapes, and its position in a line.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scalar {
    pub(crate) content: Content,
    /// The byte offset in the line where the value's text starts. A string's quotes are excluded.
    start: usize,
    end: usize,
}

/// The kind of a [`Scalar`], with its value if it is a short number.
#[derive(Clone, Copy, Default)]
pub(crate) enum Content {
    #[default]
    Null,
    False,
    True,
    String,
    Integer(i64),
    Double(f64),
    /// A number that was not parsed: it has many digits or an exponent, or is `-0`.
    OtherNumber,
}

impl Scalar {
    #[inline(always)]
    pub(crate) fn text<'a>(&self, line: &'a str) -> &'a str {
        &line[self.start..self.end]
    }

    #[inline(always)]
    pub(crate) fn cell<'a>(&self, line: &'a str) -> Cell<'a> {
        let syntax = match self.content {
            Content::Null => Syntax::Null,
            Content::False | Content::True => Syntax::Boolean,
            Content::String => Syntax::String,
            Content::Integer(_) | Content::Double(_) | Content::OtherNumber => Syntax::Number,
        };
        Cell::new(self.text(line), syntax)
    }
}

/// Scans the scalar at `start`, and returns it with the offset after it. `ahead` holds the bytes
/// from `start` on. `None` if the value is invalid or nested, or has escapes.
#[inline(always)]
pub(super) fn scan(bytes: &[u8], start: usize, ahead: &Ahead) -> Option<(Scalar, usize)> {
    if ahead[0] == b'"' {
        let end = string_end(bytes, start, ahead)?;
        return Some((Scalar { content: Content::String, start: start + 1, end }, end + 1));
    }
    let (content, length) = match short_number(ahead) {
        Some(number) => number,
        None if ahead.starts_with(b"null") => (Content::Null, 4),
        None if ahead.starts_with(b"true") => (Content::True, 4),
        None if ahead.starts_with(b"false") => (Content::False, 5),
        None => (Content::OtherNumber, number_length(bytes.get(start..)?)?),
    };
    Some((Scalar { content, start, end: start + length }, start + length))
}

/// The offset of the closing quote of the string at `start`. `None` if the string has escapes.
#[inline(always)]
fn string_end(bytes: &[u8], start: usize, ahead: &Ahead) -> Option<usize> {
    for at in [1, 1 + SwarWord::BYTES] {
        if let Some(count) = SwarWord::at(ahead, at).find_special() {
            return (ahead[at + count] == b'"').then_some(start + at + count);
        }
    }
    long_string_end(bytes, start + 1 + 2 * SwarWord::BYTES)
}

/// Continues [`string_end`] from offset `at`, for a string that extends beyond the first window.
#[inline(never)]
fn long_string_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    let mut spare = None;
    loop {
        let ahead = word::bytes_ahead::<{ SwarWord::BYTES }>(bytes, at, &mut spare);
        if let Some(count) = SwarWord::at(ahead, 0).find_special() {
            return (ahead[count] == b'"').then_some(at + count);
        }
        at += SwarWord::BYTES;
    }
}

/// The value and length of an integer of up to 15 digits, or of a decimal with up to seven on each
/// side of its point.
#[inline(always)]
fn short_number(ahead: &Ahead) -> Option<(Content, usize)> {
    if ahead[0] != b'-' {
        return unsigned(ahead, 0);
    }
    match unsigned(ahead, 1)? {
        (Content::Integer(number @ 1..), end) => Some((Content::Integer(-number), end)),
        (Content::Double(number), end) => Some((Content::Double(-number), end)),
        _ => None,
    }
}

/// The value and end offset of the unsigned number at `start`. `None` unless it is valid and short
/// enough for [`short_number`].
#[inline(always)]
fn unsigned(ahead: &Ahead, start: usize) -> Option<(Content, usize)> {
    let head = SwarWord::at(ahead, start);
    let (content, end) = match head.find_non_digit() {
        Some(0) => return None,
        Some(2..) | None if ahead[start] == b'0' => return None,
        Some(count) if ahead[start + count] == b'.' => decimal(ahead, start, count)?,
        Some(count) => (Content::Integer(head.number(count)), start + count),
        None => {
            let tail = SwarWord::at(ahead, start + SwarWord::BYTES);
            let count = tail.find_non_digit()?;
            let number = append(head.number(SwarWord::BYTES), tail, count);
            (Content::Integer(number), start + SwarWord::BYTES + count)
        }
    };
    let has_more = ahead[end] == b'.' || ahead[end].eq_ignore_ascii_case(&b'e');
    (!has_more).then_some((content, end))
}

/// The value and end offset of the number at `start`, which has `whole_digits` before its point.
/// `None` unless one to seven digits follow the point.
#[inline(always)]
fn decimal(ahead: &Ahead, start: usize, whole_digits: usize) -> Option<(Content, usize)> {
    let (whole, fraction) =
        (SwarWord::at(ahead, start), SwarWord::at(ahead, start + whole_digits + 1));
    let places = fraction.find_non_digit().filter(|&places| places > 0)?;
    let digits = if whole_digits + places <= SwarWord::BYTES {
        whole.splice(whole_digits, SwarWord::at(ahead, start + 1)).number(whole_digits + places)
    } else {
        append(whole.number(whole_digits), fraction, places)
    };
    // Both operands are exact as doubles, so the quotient is correctly rounded.
    let number = digits as f64 / f64::from(POWERS_OF_TEN[places]);
    Some((Content::Double(number), start + whole_digits + 1 + places))
}

/// Appends the first `count` digits of `more` to `number`.
#[inline(always)]
fn append(number: i64, more: SwarWord, count: usize) -> i64 {
    if count == 0 { number } else { number * i64::from(POWERS_OF_TEN[count]) + more.number(count) }
}

/// The length of the JSON number that `bytes` starts with, if it is valid.
#[inline(never)]
fn number_length(bytes: &[u8]) -> Option<usize> {
    let digits_end = |start: usize| {
        let count = bytes[start..].iter().position(|byte| !byte.is_ascii_digit())?;
        (count > 0).then_some(start + count)
    };
    let mut at = usize::from(*bytes.first()? == b'-');
    at = if *bytes.get(at)? == b'0' { at + 1 } else { digits_end(at)? };
    if *bytes.get(at)? == b'.' {
        at = digits_end(at + 1)?;
    }
    if matches!(bytes.get(at)?, b'e' | b'E') {
        at = digits_end(at + 1 + usize::from(matches!(bytes.get(at + 1)?, b'+' | b'-')))?;
    }
    Some(at)
}
