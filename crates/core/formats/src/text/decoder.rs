//! Decodes bytes into whole lines of valid UTF-8, each ending in `\n`.

use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr_iter, memrchr};

use super::json_array::as_lines;
use super::lines::MAX_LINE_BYTES;
use super::stream::{ByteStream, gunzip};
use crate::error::{BadLine, ErrorKind, ReadError};

/// How many bytes are read at a time: few enough that they and their records stay in the
/// processor's cache.
const READ_BYTES: usize = 256 << 10;

/// Converts a byte stream to UTF-8, normalises its line ends, and yields whole lines.
pub(crate) struct TextDecoder {
    source: ByteStream,
    /// Whether the input has yet to be checked for a JSON array, which is rewritten as lines.
    may_be_array: bool,
    buffer: Vec<u8>,
    /// How many bytes at the start of `buffer` belong to a line whose end has not arrived.
    unfinished: usize,
    /// Whether the rest of a line that was too long is being discarded.
    in_overlong_line: bool,
    /// Whether the last byte was a carriage return, so that a following line feed belongs to the
    /// same line end.
    after_carriage_return: bool,
    lines_emitted: u64,
}

impl TextDecoder {
    pub(crate) fn new(bytes: ByteStream, splits_arrays: bool) -> Self {
        Self {
            source: decode(bytes),
            may_be_array: splits_arrays,
            buffer: vec![0; MAX_LINE_BYTES + READ_BYTES],
            unfinished: 0,
            in_overlong_line: false,
            after_carriage_return: false,
            lines_emitted: 0,
        }
    }

    /// Reads once, and appends the completed lines to `text`. Returns false at the end of the
    /// input.
    ///
    /// A line that is invalid or too long is reported and left blank, so later lines keep their
    /// numbers.
    pub(crate) fn fill(
        &mut self,
        text: &mut String,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<bool, ReadError> {
        let count = self.read_more().map_err(|error| self.read_error(&error))?;
        let start = mem::take(&mut self.unfinished);
        let mut buffer = mem::take(&mut self.buffer);
        let mut end = start + self.unify_line_ends(&mut buffer[start..start + count]);
        if count == 0 && start > 0 {
            buffer[end] = b'\n';
            end += 1;
        }

        let bytes = self.skip_overlong_line(&buffer[..end], text, bad_lines);
        let (lines, unfinished) = bytes.split_at(memrchr(b'\n', bytes).map_or(0, |at| at + 1));
        self.append(lines, text, bad_lines);
        self.unfinished = unfinished.len();
        buffer.copy_within(end - self.unfinished..end, 0);
        self.buffer = buffer;
        Ok(count > 0)
    }

    fn read_more(&mut self) -> io::Result<usize> {
        if mem::take(&mut self.may_be_array) {
            self.source = as_lines(mem::replace(&mut self.source, Box::new(io::empty())))?;
        }
        loop {
            match self.source.read(&mut self.buffer[self.unfinished..][..READ_BYTES]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }

    fn read_error(&self, error: &io::Error) -> ReadError {
        let lines = self.lines_emitted;
        let message = match error.kind() {
            io::ErrorKind::UnexpectedEof => format!("the file is cut short after {lines} lines"),
            _ if lines == 0 => format!("cannot be read: {error}"),
            _ => format!("cannot be read beyond line {lines}: {error}"),
        };
        ReadError::new(ErrorKind::Io, None, message)
    }

    /// Turns `\r\n` and `\r` into `\n`, and returns the new length.
    fn unify_line_ends(&mut self, bytes: &mut [u8]) -> usize {
        let (mut from, mut to) = (0, 0);
        while from < bytes.len() {
            if mem::take(&mut self.after_carriage_return) && bytes[from] == b'\n' {
                from += 1;
            }
            let mut end = bytes.len();
            if let Some(at) = memchr(b'\r', &bytes[from..]) {
                bytes[from + at] = b'\n';
                end = from + at + 1;
                self.after_carriage_return = true;
            }
            if from != to {
                bytes.copy_within(from..end, to);
            }
            to += end - from;
            from = end;
        }
        to
    }

    /// Returns `bytes` without its first line, if that line is longer than [`MAX_LINE_BYTES`]. Only
    /// the first line can be, because one read is shorter than that limit.
    fn skip_overlong_line<'a>(
        &mut self,
        bytes: &'a [u8],
        text: &mut String,
        bad_lines: &mut Vec<BadLine>,
    ) -> &'a [u8] {
        let line_end = memchr(b'\n', bytes);
        if !self.in_overlong_line {
            if line_end.unwrap_or(bytes.len()) <= MAX_LINE_BYTES {
                return bytes;
            }
            self.reject_line("the line is longer than the limit of 1 MiB", text, bad_lines);
        }
        self.in_overlong_line = line_end.is_none();
        line_end.map_or(&[], |at| &bytes[at + 1..])
    }

    /// Appends whole lines to `text`. A line that is not UTF-8 is reported and left blank.
    fn append(&mut self, lines: &[u8], text: &mut String, bad_lines: &mut Vec<BadLine>) {
        if self.append_if_valid(lines, text) {
            return;
        }
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            if !self.append_if_valid(line, text) {
                let reason = "the line is not UTF-8 text; save the file as UTF-8";
                self.reject_line(reason, text, bad_lines);
            }
        }
    }

    /// Appends `lines` to `text` if they are valid UTF-8. Returns whether they were.
    fn append_if_valid(&mut self, lines: &[u8], text: &mut String) -> bool {
        let Ok(valid) = simdutf8::basic::from_utf8(lines) else { return false };
        text.push_str(valid);
        self.lines_emitted += memchr_iter(b'\n', lines).count() as u64;
        true
    }

    fn reject_line(&mut self, reason: &str, text: &mut String, bad_lines: &mut Vec<BadLine>) {
        text.push('\n');
        self.lines_emitted += 1;
        bad_lines.push(BadLine::skipped(self.lines_emitted, reason));
    }
}

/// Reads a text file in UTF-8 or UTF-16, gzipped or not. Stops at `limit + 1` bytes, so that the
/// caller can detect a file that is too large.
pub fn read_text(path: &Path, limit: usize) -> io::Result<String> {
    let (bytes, _) = gunzip(Box::new(File::open(path)?))?;
    io::read_to_string(decode(bytes).take(limit as u64 + 1))
}

/// Converts a stream that starts with a UTF-16 byte order mark to UTF-8, and strips any such mark.
fn decode(bytes: ByteStream) -> ByteStream {
    // UTF-8 passes through untouched: decoding it here would hide invalid bytes.
    Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
}
