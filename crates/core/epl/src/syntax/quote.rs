//! Pieces of the source, fit to be shown on one line.

use super::lexer::tokenize;

const MAX_BYTES: usize = 240;

/// How much is read, so that a long comment does not use up the room.
const MAX_BYTES_READ: usize = 4096;

/// Without comments, and with single spaces.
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

pub(crate) fn shortened(text: String) -> String {
    if text.len() <= MAX_BYTES {
        text
    } else {
        format!("{}…", &text[..text.floor_char_boundary(MAX_BYTES)])
    }
}
