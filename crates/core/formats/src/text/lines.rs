//! A cursor over lines of text, and the limits on their size.

use memchr::memchr;

pub(crate) const MAX_LINE_BYTES: usize = 1 << 20;

/// The most lines that a quoted value may span. A quote that stays open longer is taken to be
/// stray.
pub(crate) const MAX_LINES_IN_ROW: u64 = 100;

/// A cursor in text that consists of whole lines.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lines<'a> {
    /// The text that has not been consumed yet.
    pub(crate) rest: &'a str,
    /// The number of the line that `rest` starts with.
    pub(crate) number: u64,
    /// Whether no more text will follow `rest`.
    pub(crate) is_final: bool,
}

impl Lines<'_> {
    /// Moves the cursor forward by this many bytes, which make up this many lines.
    #[inline]
    pub(crate) fn advance(&mut self, bytes: usize, lines: u64) {
        self.rest = &self.rest[bytes..];
        self.number += lines;
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a str;

    /// The next line, with its `\n`.
    fn next(&mut self) -> Option<&'a str> {
        let line = &self.rest[..=memchr(b'\n', self.rest.as_bytes())?];
        self.advance(line.len(), 1);
        Some(line)
    }
}

/// Whether a line is a comment, or a code fence copied from Markdown.
pub(crate) fn is_comment(line: &str) -> bool {
    ["#", "//", "```"].iter().any(|start| line.trim_start().starts_with(start))
}
