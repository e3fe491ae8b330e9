//! Opens an input: decompresses it, and tells text from Parquet and from unsupported formats.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{ErrorKind, ReadError};
use crate::syntax::parquet::file::{ParquetBytes, ParquetFile};
use crate::text::stream::{ByteStream, gunzip, is_parquet, peek};

/// The size limit for a Parquet stream that cannot seek, and so must be buffered whole.
const MAX_HELD_PARQUET_BYTES: usize = 256 << 20;

/// The magic bytes of unsupported formats, each with the end of its error message.
const OTHER_FORMATS: [(&[u8], &str); 8] = [
    (b"PK\x03\x04", "a ZIP archive or a workbook; unpack it, or save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "a workbook; save the sheet as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it, or use gzip"),
    (b"\xfd7zXZ", "compressed with xz; unpack it, or use gzip"),
    (b"BZh91", "compressed with bzip2; unpack it, or use gzip"),
    (b"Obj\x01", "Avro; convert it to Parquet"),
    (b"PARE\x15", "encrypted Parquet; decrypt it"),
    (b"\xff\xff\xff\xff", "an Arrow stream; convert it to Parquet"),
];

/// A file or a stream to read. Any [`Read`] converts into one, and need not be buffered.
pub struct ByteInput {
    stream: ByteStream,
    /// The same content as `stream`, if it is a seekable file.
    file: Option<File>,
    /// Whether the input is a stream that may pause for a long time, such as a pipe.
    pub(crate) is_live: bool,
    bytes_read: Arc<AtomicU64>,
}

/// What an input holds after decompression.
pub(crate) enum InputContent {
    Text(ByteStream),
    Parquet(ParquetFile),
}

impl<R: Read + Send + 'static> From<R> for ByteInput {
    fn from(stream: R) -> Self {
        Self { stream: Box::new(stream), file: None, is_live: false, bytes_read: Arc::default() }
    }
}

impl ByteInput {
    /// An open file. If it is a pipe or a device, the input is [live](Self::live).
    pub fn file(file: File) -> io::Result<Self> {
        if !file.metadata()?.is_file() {
            return Ok(Self::live(file));
        }
        Ok(Self { file: Some(file.try_clone()?), ..file.into() })
    }

    /// An input from a stream that may pause for a long time. If a record's date must be checked
    /// against later records, the reader waits only briefly for them.
    pub fn live(stream: impl Read + Send + 'static) -> Self {
        Self { is_live: true, ..stream.into() }
    }

    /// A counter of the bytes read so far, for showing progress.
    pub fn progress(&self) -> Arc<AtomicU64> {
        self.bytes_read.clone()
    }

    /// Decompresses the input if it is gzip, and detects whether it is text or Parquet.
    pub(crate) fn open(self) -> Result<InputContent, ReadError> {
        let Self { stream, file, bytes_read, .. } = self;
        let counted = Box::new(Counted { stream, count: bytes_read.clone() });
        let (plain, was_packed) = gunzip(counted).map_err(io_error)?;
        let (start, mut whole) = peek(plain, 5).map_err(io_error)?;
        if let Some((_, what)) = OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(ReadError::new(ErrorKind::Format, None, format!("this is {what}")));
        }
        if !is_parquet(&start) {
            return Ok(InputContent::Text(whole));
        }
        let storage = match file.filter(|_| !was_packed) {
            Some(file) => ParquetBytes::File(file),
            None => {
                let mut bytes = Vec::new();
                let limit = MAX_HELD_PARQUET_BYTES as u64 + 1;
                whole.by_ref().take(limit).read_to_end(&mut bytes).map_err(io_error)?;
                if bytes.len() > MAX_HELD_PARQUET_BYTES {
                    let cause =
                        "Parquet from a pipe or in gzip may have 256 MiB; give it as a plain file";
                    return Err(ReadError::new(ErrorKind::TooLarge, None, cause));
                }
                ParquetBytes::Memory(bytes.into())
            }
        };
        ParquetFile::open(storage, bytes_read).map(InputContent::Parquet)
    }
}

fn io_error(error: io::Error) -> ReadError {
    ReadError::new(ErrorKind::Io, None, format!("cannot be read: {error}"))
}

struct Counted {
    stream: ByteStream,
    count: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.count.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}
