//! Rewrites a JSON array as JSON lines while it streams, so that the array may have any size.
//!
//! Each element is put on the line where it starts, so line numbers in errors stay right. Elements
//! that share a line get one line each.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use super::lines::is_comment;
use super::stream::ByteStream;

/// How much whitespace and comment may precede the first element.
const MAX_LEADING_BYTES: usize = 4096;

/// Converts `text` to one element on each line, if it starts like a JSON array of objects.
/// Otherwise returns it unchanged.
pub(crate) fn as_lines(mut text: ByteStream) -> io::Result<ByteStream> {
    let mut start = Vec::<u8>::new();
    let mut buffer = [0; 64];
    let is_array = loop {
        let lines = start.split(|&byte| byte == b'\n');
        // Skip comment lines, and a `//` or a code fence that has only partly arrived.
        let is_skippable = |line: &&[u8]| {
            is_comment(&String::from_utf8_lossy(line)) || [&b"/"[..], b"`", b"``"].contains(line)
        };
        let mut non_blank = lines
            .skip_while(|line| is_skippable(line) || line.trim_ascii().is_empty())
            .flatten()
            .filter(|byte| !byte.is_ascii_whitespace());
        match (non_blank.next(), non_blank.next()) {
            (Some(b'['), Some(second)) => break b"{]".contains(second),
            (None | Some(b'['), _) if start.len() < MAX_LEADING_BYTES => {}
            _ => break false,
        }
        match text.read(&mut buffer)? {
            0 => break false,
            count => start.extend_from_slice(&buffer[..count]),
        }
    };
    let whole: ByteStream = Box::new(Cursor::new(start).chain(text));
    Ok(if is_array { Box::new(ElementLines::new(whole)) } else { whole })
}

/// A stream of a JSON array's elements, one on each line.
struct ElementLines {
    source: BufReader<ByteStream>,
    rewriter: Rewriter,
    /// Rewritten text that has not been read yet.
    output: Cursor<Vec<u8>>,
}

/// The state of the byte-by-byte rewriting of an array as lines.
#[derive(Default)]
struct Rewriter {
    /// The nesting depth: 0 outside the array, and 1 between its elements.
    depth: usize,
    is_in_element: bool,
    is_in_string: bool,
    /// Whether the previous byte was a backslash that escapes the next one.
    is_escaped: bool,
    /// Whether whitespace has been skipped since the last byte that was copied.
    follows_space: bool,
    /// The number of line ends read minus the number written. That many are written before the next
    /// element, so that it keeps its line number. Negative if elements have shared a line.
    pending_line_ends: i64,
}

impl ElementLines {
    fn new(source: ByteStream) -> Self {
        let source = BufReader::with_capacity(64 << 10, source);
        Self { source, rewriter: Rewriter::default(), output: Cursor::default() }
    }
}

impl Read for ElementLines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let count @ 1.. = self.output.read(buffer)? {
                return Ok(count);
            }
            let input = self.source.fill_buf()?;
            let count = input.len();
            if count == 0 {
                let is_whole = self.rewriter.depth == 0;
                return if is_whole { Ok(0) } else { Err(io::ErrorKind::UnexpectedEof.into()) };
            }
            self.output.set_position(0);
            let output = self.output.get_mut();
            output.clear();
            input.iter().for_each(|&byte| self.rewriter.feed(byte, output));
            self.source.consume(count);
        }
    }
}

impl Rewriter {
    /// Processes one byte of input, and appends what it becomes to `output`.
    #[inline]
    fn feed(&mut self, byte: u8, output: &mut Vec<u8>) {
        if self.is_in_string && byte != b'\n' {
            let was_escaped = std::mem::take(&mut self.is_escaped);
            self.is_escaped = byte == b'\\' && !was_escaped;
            self.is_in_string = byte != b'"' || was_escaped;
            return output.push(if byte == b'\r' { b' ' } else { byte });
        }
        match (byte, self.depth) {
            (b'\n', _) => {
                (self.pending_line_ends, self.is_in_string, self.follows_space) =
                    (self.pending_line_ends + 1, false, true);
                if self.depth == 0 {
                    self.end_element(output);
                }
            }
            (b' ' | b'\t' | b'\r', _) => self.follows_space = true,
            (b'[', 0) if !self.is_in_element => self.depth = 1,
            (b',' | b']', 1) => {
                self.end_element(output);
                self.depth -= usize::from(byte == b']');
            }
            _ => self.copy(byte, output),
        }
    }

    /// Copies a byte of an element to `output`, and tracks strings and nesting.
    #[inline]
    fn copy(&mut self, byte: u8, output: &mut Vec<u8>) {
        let follows_space = std::mem::take(&mut self.follows_space);
        if !std::mem::replace(&mut self.is_in_element, true) {
            let lines = std::mem::take(&mut self.pending_line_ends).max(0);
            output.extend(std::iter::repeat_n(b'\n', lines as usize));
        } else if follows_space {
            output.push(b' ');
        }
        output.push(byte);
        match (byte, self.depth) {
            (b'"', _) => self.is_in_string = true,
            (b'{' | b'[', 1..) => self.depth += 1,
            (b'}' | b']', 2..) => {
                self.depth -= 1;
                if self.depth == 1 {
                    self.end_element(output);
                }
            }
            _ => {}
        }
    }

    fn end_element(&mut self, output: &mut Vec<u8>) {
        if std::mem::take(&mut self.is_in_element) {
            output.push(b'\n');
            self.pending_line_ends -= 1;
        }
    }
}
