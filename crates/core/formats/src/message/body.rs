//! Decodes a message's bytes into text.

use std::borrow::Cow;
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::payload::MAX_PAYLOAD_BYTES;
use crate::error::Fault;
use crate::mapping::topic::Topic;
use crate::text::lines::Lines;
use crate::text::stream::{GZIP_MAGIC, is_parquet};

/// The character that replaces each byte that is not valid UTF-8. It is one byte long, so offsets
/// are preserved, and it is invalid anywhere in JSON.
const SUBSTITUTE: char = '\u{1a}';

/// Decompresses gzip, converts UTF-16, and drops a byte-order mark.
pub(super) fn unpack(bytes: &[u8]) -> Result<Cow<'_, [u8]>, Fault> {
    let mut plain = Cow::Borrowed(within_limit(bytes)?);
    if plain.starts_with(&GZIP_MAGIC) {
        plain = read_all(MultiGzDecoder::new(bytes))?.into();
    }
    if let [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = *plain {
        let decoder =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(&*plain);
        plain = read_all(decoder)?.into();
    }
    Ok(plain)
}

/// Reads `reader` to its end. Fails beyond [`MAX_PAYLOAD_BYTES`].
fn read_all(reader: impl Read) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    let read = reader.take(MAX_PAYLOAD_BYTES as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| Fault::bad_line(format!("the gzip data is damaged: {error}")))?;
    within_limit(&bytes)?;
    Ok(bytes)
}

fn within_limit(bytes: &[u8]) -> Result<&[u8], Fault> {
    if bytes.len() > MAX_PAYLOAD_BYTES {
        return Err(Fault::bad_line("the message is larger than the limit of 16 MiB, unpacked"));
    }
    Ok(bytes)
}

/// A message as whole lines of text. Each byte keeps its offset, so a slice of the text maps back
/// to the original bytes.
pub(super) struct Body<'a> {
    pub(super) text: Cow<'a, str>,
    /// The original bytes, which may not be valid UTF-8.
    bytes: &'a [u8],
    is_utf8: bool,
}

impl<'a> Body<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        let valid = simdutf8::basic::from_utf8(bytes).ok();
        let mut text = valid.map_or_else(|| substitute(bytes).into(), Cow::Borrowed);
        if !text.contains('\n') && text.contains('\r') {
            text = text.replace('\r', "\n").into();
        }
        if !text.ends_with('\n') {
            text = [&text, "\n"].concat().into();
        }
        Self { text, bytes, is_utf8: valid.is_some() }
    }

    /// Fails if the message is binary, as opposed to text with a few bad bytes.
    pub(super) fn refuse_binary(&self, topic: Option<Topic<'_>>) -> Result<(), Fault> {
        /// How many bytes at the start of the message are inspected.
        const SAMPLE_BYTES: usize = 256;
        let start = &self.bytes[..self.bytes.len().min(SAMPLE_BYTES)];
        let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
        let first_line =
            start.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default();
        let is_binary = !first_line.starts_with(b"{") && first_line.iter().any(is_control)
            || 16 * start.iter().filter(|byte| is_control(byte)).count() > start.len();
        Err(Fault::bad_line(match topic {
            _ if !is_binary => return Ok(()),
            _ if is_parquet(start) => "Parquet is read from files; send it with `portent send`",
            Some(Topic::Mqtt(topic)) if topic.starts_with("spBv1.0/") => {
                "this is Sparkplug B, which is not read; have a gateway publish it as JSON"
            }
            _ => "this is binary data; a message must be JSON, CSV or line protocol",
        }))
    }

    pub(super) fn lines(&self) -> Lines<'_> {
        Lines { rest: &self.text, number: 1, is_final: true }
    }

    /// The bytes that a slice of the text came from.
    pub(super) fn original(&self, piece: &str) -> &'a [u8] {
        let start = piece.as_ptr().addr() - self.text.as_ptr().addr();
        &self.bytes[start..self.bytes.len().min(start + piece.len())]
    }

    /// Fails if the original bytes of a slice of the text were not valid UTF-8.
    #[inline]
    pub(super) fn check(&self, piece: &str) -> Result<(), Fault> {
        if self.is_utf8 || str::from_utf8(self.original(piece)).is_ok() {
            return Ok(());
        }
        Err(Fault::bad_line("this is not UTF-8 text"))
    }
}

/// The bytes as text, with [`SUBSTITUTE`] for each byte that is not valid UTF-8.
fn substitute(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len() + 1);
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| SUBSTITUTE));
    }
    text
}
