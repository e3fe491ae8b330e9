//! Byte streams: peeking at their start, and gzip decompression.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

pub(crate) const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Whether these first bytes are Parquet's. A CSV column may be called `PAR1`, but no control
/// character would follow that name.
pub(crate) fn is_parquet(start: &[u8]) -> bool {
    matches!(start, [b'P', b'A', b'R', b'1', next, ..] if next.is_ascii_control() && !next.is_ascii_whitespace())
}

/// Decompresses a stream if it is gzip. Also returns whether it was.
pub(crate) fn gunzip(source: ByteStream) -> io::Result<(ByteStream, bool)> {
    let (magic, whole) = peek(source, GZIP_MAGIC.len())?;
    let is_packed = magic == GZIP_MAGIC;
    Ok((if is_packed { Box::new(MultiGzDecoder::new(whole)) } else { whole }, is_packed))
}

/// The first `count` bytes of a stream, and the whole stream including them.
pub(crate) fn peek(mut source: ByteStream, count: usize) -> io::Result<(Vec<u8>, ByteStream)> {
    let mut start = Vec::new();
    source.by_ref().take(count as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}

pub(crate) type ByteStream = Box<dyn Read + Send>;
