//! Reads a string column as indexes into its dictionary.
//!
//! Each dictionary entry is then converted once, rather than once for each row, which is several
//! times faster. Writers fall back to plain encoding when a dictionary grows large, so two readers
//! share the column's pages.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{ByteArrayType, Int32Type};
use parquet::errors::{ParquetError, Result as Parsed};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, Type};
use portent_event::Value;

use super::scalar;
use super::schema::ValueType;
use crate::value::infer::TypeInference;

/// Reads a string or binary column that is not inside a list, using its dictionary.
pub(super) struct DictionaryReader {
    /// Reads the dictionary-encoded pages, as indexes.
    pub(super) indexes: ColumnReaderImpl<Int32Type>,
    /// Reads the plain-encoded pages, which follow if the dictionary grew too large for the writer.
    pub(super) plain: ColumnReaderImpl<ByteArrayType>,
    shared: Arc<Mutex<SharedPages>>,
}

/// The column's pages and its converted dictionary, which both readers use.
struct SharedPages {
    pages: Box<dyn PageReader>,
    value_type: ValueType,
    /// The dictionary's values.
    entries: Arc<Vec<Value>>,
    /// Whether a plain-encoded page has been reached, which ends the dictionary-encoded pages.
    is_past_dictionary: bool,
    /// The first page that was not dictionary-encoded, until the plain reader takes it.
    first_plain_page: Option<Page>,
}

/// Gives the column's pages to one of the two readers of a [`DictionaryReader`].
struct PageView {
    shared: Arc<Mutex<SharedPages>>,
    /// Whether this is the view of the plain reader, rather than of the index reader.
    is_plain: bool,
}

fn lock(shared: &Mutex<SharedPages>) -> MutexGuard<'_, SharedPages> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl DictionaryReader {
    pub(super) fn new(
        column: ColumnDescPtr,
        value_type: ValueType,
        pages: Box<dyn PageReader>,
    ) -> Parsed<Self> {
        let index_type = Type::primitive_type_builder(column.name(), Physical::INT32).build()?;
        let path = column.path().clone();
        let index_column =
            ColumnDescriptor::new(index_type.into(), column.max_def_level(), 0, path);
        let shared = SharedPages {
            pages,
            value_type,
            entries: Arc::default(),
            is_past_dictionary: false,
            first_plain_page: None,
        };
        let shared = Arc::new(Mutex::new(shared));
        let view = |is_plain| Box::new(PageView { shared: shared.clone(), is_plain });
        let indexes = ColumnReaderImpl::new(index_column.into(), view(false));
        Ok(Self { indexes, plain: ColumnReaderImpl::new(column, view(true)), shared })
    }

    /// The dictionary's values. Empty until a row has been read.
    pub(super) fn entries(&self) -> Arc<Vec<Value>> {
        lock(&self.shared).entries.clone()
    }
}

impl SharedPages {
    /// The next page for the index reader. The dictionary page is replaced by one whose entries are
    /// 0, 1, 2 and so on, so that the `parquet` crate decodes each row to its index.
    fn next_index_page(&mut self) -> Parsed<Option<Page>> {
        let page = if self.is_past_dictionary { None } else { self.pages.get_next_page()? };
        let Some(page) = page else { return Ok(None) };
        if let Page::DictionaryPage { buf, num_values, encoding, .. } = page {
            let damaged = || ParquetError::General("a dictionary is damaged".into());
            let mut rest = &buf[..];
            let mut texts = TypeInference::default();
            let mut entries = Vec::new();
            for _ in 0..num_values {
                let (length, after) = rest.split_first_chunk().ok_or_else(damaged)?;
                let length = u32::from_le_bytes(*length) as usize;
                let entry;
                (entry, rest) = after.split_at_checked(length).ok_or_else(damaged)?;
                entries.push(scalar::bytes(entry, self.value_type, &mut texts));
            }
            self.entries = entries.into();
            let buf = (0..num_values).flat_map(u32::to_le_bytes).collect();
            return Ok(Some(Page::DictionaryPage { buf, num_values, encoding, is_sorted: false }));
        }
        if matches!(page.encoding(), Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY) {
            return Ok(Some(page));
        }
        (self.is_past_dictionary, self.first_plain_page) = (true, Some(page));
        Ok(None)
    }
}

impl PageReader for PageView {
    fn get_next_page(&mut self) -> Parsed<Option<Page>> {
        let mut shared = lock(&self.shared);
        match shared.first_plain_page.take_if(|_| self.is_plain) {
            None if self.is_plain => shared.pages.get_next_page(),
            None => shared.next_index_page(),
            first => Ok(first),
        }
    }

    fn peek_next_page(&mut self) -> Parsed<Option<PageMetadata>> {
        lock(&self.shared).pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Parsed<()> {
        self.get_next_page().map(drop)
    }

    /// Always true: outside lists, each value is a whole row, so no row spans two pages.
    fn at_record_boundary(&mut self) -> Parsed<bool> {
        Ok(true)
    }
}

impl Iterator for PageView {
    type Item = Parsed<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
