//! Quotes pieces of the source on one line, for evidence and explanations.

use super::lexer::tokenize;
use crate::diagnostic::truncated;

/// The length at which a quote is truncated.
const MAX_BYTES: usize = 240;

/// The most source text that is tokenized for one quote. It exceeds `MAX_BYTES` because comments
/// are dropped.
const MAX_BYTES_READ: usize = 4096;

/// The source without comments, with single spaces, and truncated if it is long.
pub(crate) fn quote(source: &str) -> String {
    let (mut text, mut end) = (String::new(), 0);
    let read = &source[..source.floor_char_boundary(MAX_BYTES_READ)];
    for token in tokenize(read) {
        text.extend((token.span.start > end).then_some(' '));
        text += token.text;
        end = token.span.end;
    }
    text.extend((read.len() < source.len()).then_some('…'));
    shortened(text)
}

/// Truncates text to the length allowed for a quote.
pub(crate) fn shortened(text: String) -> String {
    truncated(text, MAX_BYTES)
}
