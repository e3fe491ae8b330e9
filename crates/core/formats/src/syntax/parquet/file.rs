//! Opens a Parquet file, and limits what the `parquet` crate allocates for it.
//!
//! That crate trusts the sizes that a file states, and may panic where they are wrong.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use bytes::Bytes;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result as Parsed};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::durations::{self, ARROW_SCHEMA_KEY};
use super::error::{catch_panics, damaged, too_large};
use super::leaf::LeafReader;
use super::schema::{self, Column, Leaf};
use crate::error::ReadError;
use crate::options::TimeUnit;

const MAX_FOOTER_BYTES: usize = 32 << 20;

/// The most nodes that a schema may have. This bounds the stack use of the `parquet` crate, which
/// recurses once for each level of the schema.
const MAX_SCHEMA_NODES: u64 = 10_000;
/// The stack size of the thread that parses the schema.
const SCHEMA_STACK_BYTES: usize = 64 << 20;

/// The limit on the sum of the largest page of each open column.
const MAX_PAGE_BYTES: u64 = 512 << 20;

/// The most list items in one column of a row group. This bounds memory, since a single row may
/// hold them all.
const MAX_ITEMS: i64 = 1 << 26;

/// In Thrift's compact protocol, which encodes Parquet's metadata: the header of an `i32` field
/// whose id is one more than the previous field's.
const NEXT_I32: u8 = 0x15;
/// Like [`NEXT_I32`], for a field that is a list.
const NEXT_LIST: u8 = 0x19;
/// Thrift's header of a list of 15 or more structs. The count follows it.
const LONG_LIST: u8 = 0xfc;

/// Where a Parquet file's bytes are.
pub(crate) enum ParquetBytes {
    File(File),
    Memory(Bytes),
}

/// A file whose footer has been read.
pub(crate) struct ParquetFile {
    storage: Arc<ParquetBytes>,
    metadata: ParquetMetaData,
    pub(super) columns: Vec<Column>,
    /// An estimate of how many of the file's bytes have been read.
    progress: Arc<AtomicU64>,
}

impl ParquetBytes {
    fn len(&self) -> u64 {
        match self {
            Self::File(file) => Length::len(file),
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    fn bytes(&self, start: u64, length: usize) -> Parsed<Bytes> {
        if start.saturating_add(length as u64) > self.len() {
            return Err(ParquetError::EOF("it is cut short".to_owned()));
        }
        match self {
            Self::File(file) => file.get_bytes(start, length),
            Self::Memory(bytes) => bytes.get_bytes(start, length),
        }
    }
}

impl ParquetFile {
    pub(crate) fn open(storage: ParquetBytes, progress: Arc<AtomicU64>) -> Result<Self, ReadError> {
        let end = storage.len().saturating_sub(8);
        let [a, b, c, d, b'P', b'A', b'R', b'1'] = catch_panics(|| storage.bytes(end, 8))?[..]
        else {
            return Err(damaged("it is cut short, or is still being written"));
        };
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        if length > MAX_FOOTER_BYTES {
            return Err(too_large("a footer of over 32 MiB; write larger row groups"));
        }
        let footer = catch_panics(|| storage.bytes(end.saturating_sub(length as u64), length))?;
        if schema_nodes(&footer).ok_or_else(|| damaged("its footer is damaged"))? > MAX_SCHEMA_NODES
        {
            return Err(too_large("over 10,000 columns and groups of them"));
        }
        let parse = move || {
            let metadata = catch_panics(|| ParquetMetaDataReader::decode_metadata(&footer))?;
            let columns = schema::columns(metadata.file_metadata().schema_descr())?;
            Ok(Self { storage: storage.into(), metadata, columns, progress })
        };
        let parsing = thread::Builder::new().stack_size(SCHEMA_STACK_BYTES).spawn(parse);
        parsing.map_err(damaged)?.join().map_err(|_| damaged("its footer is damaged"))?
    }

    /// The unit of a column, if it is a duration.
    pub(super) fn duration_unit(&self, column: usize) -> Option<TimeUnit> {
        let notes = self.metadata.file_metadata().key_value_metadata()?;
        let schema = notes.iter().find(|note| note.key == ARROW_SCHEMA_KEY)?.value.as_deref()?;
        durations::unit_of(&self.columns.get(column)?.name, schema)
    }

    pub(super) fn row_group(&self, index: usize) -> Option<&RowGroupMetaData> {
        self.metadata.row_groups().get(index)
    }

    /// Updates the input's progress counter, given that `rows` rows have been read.
    pub(super) fn note_progress(&self, rows: u64) {
        let fraction = rows as f64 / self.metadata.file_metadata().num_rows().max(1) as f64;
        self.progress.fetch_max((fraction.min(1.0) * self.storage.len() as f64) as u64, Relaxed);
    }

    /// Opens one stored column of a row group. `page_bytes` is the sum of the largest page sizes of
    /// all open columns, which is kept under [`MAX_PAGE_BYTES`].
    pub(super) fn open_leaf(
        &self,
        group: &RowGroupMetaData,
        leaf: &Leaf,
        page_bytes: &Arc<AtomicU64>,
    ) -> Result<LeafReader, ReadError> {
        let chunk =
            group.columns().get(leaf.index).ok_or_else(|| damaged("a column is missing"))?;
        if chunk.column_descr().max_rep_level() > 0 && chunk.num_values() > MAX_ITEMS {
            return Err(too_large("over 67 million items in a row group; write smaller ones"));
        }
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        if start < 0 || chunk.compressed_size() < 0 {
            return Err(damaged("its footer is damaged"));
        }
        let sizes = Arc::new(PageSizes { largest: AtomicU64::new(0), total: page_bytes.clone() });
        let bytes = Arc::new(ChunkBytes { storage: self.storage.clone(), sizes });
        catch_panics(|| {
            let pages = SerializedPageReader::new(bytes, chunk, group.num_rows() as usize, None)?;
            let pages = CheckedPages { pages, values_left: chunk.num_values() };
            LeafReader::new(leaf, chunk.column_descr_ptr(), Box::new(pages))
        })
    }
}

/// Consumes a variable-length integer of up to five bytes.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..length)?;
    Some(digits.iter().rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

/// Consumes the next Thrift field, and returns its zigzag-encoded value without the sign bit.
/// `None` unless the field is an `i32`.
fn next_i32(bytes: &mut &[u8]) -> Option<u64> {
    bytes.split_off_first().filter(|header| **header == NEXT_I32)?;
    varint(bytes).map(|zigzag| zigzag >> 1)
}

/// The number of schema nodes that a footer declares, read without parsing the rest. A footer
/// starts with its version and the list of those nodes.
fn schema_nodes(mut footer: &[u8]) -> Option<u64> {
    next_i32(&mut footer)?;
    match *footer.split_off(..2)? {
        [NEXT_LIST, LONG_LIST] => varint(&mut footer),
        [NEXT_LIST, short] if short < 0xf0 => Some(u64::from(short >> 4)),
        _ => None,
    }
}

/// Tracks the memory that pages need, to enforce [`MAX_PAGE_BYTES`].
struct PageSizes {
    /// The size of this column's largest page so far, in bytes.
    largest: AtomicU64,
    /// The sum of `largest` over all open columns.
    total: Arc<AtomicU64>,
}

impl PageSizes {
    /// Counts the page with this header, and fails if that takes the total over [`MAX_PAGE_BYTES`].
    /// A page header starts with the type, the uncompressed size and the compressed size.
    fn check_header(&self, mut header: &[u8]) -> io::Result<()> {
        let fields = [(); 3].map(|()| next_i32(&mut header));
        let [Some(_), Some(unpacked), Some(packed)] = fields else {
            return Err(io::Error::other("a page is damaged"));
        };
        let bytes = unpacked.max(packed);
        let growth = bytes.saturating_sub(self.largest.fetch_max(bytes, Relaxed));
        if self.total.fetch_add(growth, Relaxed) + growth > MAX_PAGE_BYTES {
            return Err(io::Error::other("its pages take over 512 MiB; write smaller row groups"));
        }
        Ok(())
    }
}

/// Gives the `parquet` crate the bytes of one column chunk, and checks each page header on the way.
struct ChunkBytes {
    storage: Arc<ParquetBytes>,
    sizes: Arc<PageSizes>,
}

/// Reads a page header, and checks its sizes. The `parquet` crate also creates readers that it
/// never uses, so the check waits for the first read.
struct HeaderBytes {
    storage: Arc<ParquetBytes>,
    /// The sizes to check the header against. `None` once it has been checked.
    unchecked: Option<Arc<PageSizes>>,
    /// The file position of the next byte to buffer.
    next: u64,
    buffer: Cursor<Bytes>,
}

impl Length for ChunkBytes {
    fn len(&self) -> u64 {
        self.storage.len()
    }
}

impl ChunkReader for ChunkBytes {
    type T = HeaderBytes;

    fn get_read(&self, start: u64) -> Parsed<HeaderBytes> {
        let storage = self.storage.clone();
        let unchecked = Some(self.sizes.clone());
        Ok(HeaderBytes { storage, unchecked, next: start, buffer: Cursor::default() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Parsed<Bytes> {
        self.storage.bytes(start, length)
    }
}

impl Read for HeaderBytes {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.buffer.position() == self.buffer.get_ref().len() as u64 {
            let length = self.storage.len().saturating_sub(self.next).min(1024);
            let bytes = self.storage.bytes(self.next, length as usize).map_err(io::Error::other)?;
            self.unchecked.take().map_or(Ok(()), |sizes| sizes.check_header(&bytes))?;
            (self.next, self.buffer) = (self.next + length, Cursor::new(bytes));
        }
        self.buffer.read(out)
    }
}

/// Refuses pages that claim more values than their bytes or their column can have.
struct CheckedPages {
    pages: SerializedPageReader<ChunkBytes>,
    /// How many of the values that the column chunk declares have not yet appeared in a page.
    values_left: i64,
}

impl PageReader for CheckedPages {
    fn get_next_page(&mut self) -> Parsed<Option<Page>> {
        let Some(page) = self.pages.get_next_page()? else { return Ok(None) };
        let is_possible = if page.is_dictionary_page() {
            page.num_values() as usize <= page.buffer().len()
        } else {
            self.values_left -= i64::from(page.num_values());
            self.values_left >= 0
        };
        is_possible.then_some(Some(page)).ok_or(ParquetError::General("a page is damaged".into()))
    }

    fn peek_next_page(&mut self) -> Parsed<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Parsed<()> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Parsed<bool> {
        self.pages.at_record_boundary()
    }
}

impl Iterator for CheckedPages {
    type Item = Parsed<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
