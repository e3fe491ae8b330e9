//! Reads a column of text by the numbers of its dictionary's entries.
//!
//! Each entry then becomes a value once, rather than once for each row, which is several times
//! quicker. A writer gives up the dictionary when it grows large, so the two ways share the pages.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ::parquet::basic::{Encoding, Type as Physical};
use ::parquet::column::page::{Page, PageMetadata, PageReader};
use ::parquet::column::reader::ColumnReaderImpl;
use ::parquet::data_type::{ByteArrayType, Int32Type};
use ::parquet::errors::{ParquetError, Result as Parsed};
use ::parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, Type};
use portent_event::Value;

use super::scalar;
use super::schema::Meaning;
use crate::infer::Inference;

/// A column of byte arrays that is in no list.
pub(super) struct Texts {
    /// Gives the rows for as long as they are in the dictionary.
    pub(super) numbers: ColumnReaderImpl<Int32Type>,
    /// Gives the rest.
    pub(super) rest: ColumnReaderImpl<ByteArrayType>,
    shared: Arc<Mutex<Shared>>,
}

struct Shared {
    pages: Box<dyn PageReader>,
    meaning: Meaning,
    entries: Arc<Vec<Value>>,
    is_past_dictionary: bool,
    /// The page that showed that.
    first_of_rest: Option<Page>,
}

/// The pages of one of the two readers.
struct Share {
    shared: Arc<Mutex<Shared>>,
    is_rest: bool,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Texts {
    pub(super) fn new(
        column: ColumnDescPtr,
        meaning: Meaning,
        pages: Box<dyn PageReader>,
    ) -> Parsed<Self> {
        let number = Type::primitive_type_builder(column.name(), Physical::INT32).build()?;
        let numbered =
            ColumnDescriptor::new(number.into(), column.max_def_level(), 0, column.path().clone());
        let shared = Shared {
            pages,
            meaning,
            entries: Arc::default(),
            is_past_dictionary: false,
            first_of_rest: None,
        };
        let shared = Arc::new(Mutex::new(shared));
        let share = |is_rest| Box::new(Share { shared: shared.clone(), is_rest });
        let numbers = ColumnReaderImpl::new(numbered.into(), share(false));
        Ok(Self { numbers, rest: ColumnReaderImpl::new(column, share(true)), shared })
    }

    /// The dictionary, once a row has been read.
    pub(super) fn entries(&self) -> Arc<Vec<Value>> {
        lock(&self.shared).entries.clone()
    }
}

impl Shared {
    /// The next page for the reader of numbers, whose dictionary counts from 0.
    fn next_numbered(&mut self) -> Parsed<Option<Page>> {
        let Some(page) =
            (!self.is_past_dictionary).then(|| self.pages.get_next_page()).transpose()?.flatten()
        else {
            return Ok(None);
        };
        if let Page::DictionaryPage { buf, num_values, encoding, .. } = page {
            let damaged = || ParquetError::General("a dictionary is damaged".into());
            let (mut rest, mut texts) = (&buf[..], Inference::default());
            let mut entries = Vec::new();
            for _ in 0..num_values {
                let (length, after) = rest.split_first_chunk().ok_or_else(damaged)?;
                let entry;
                (entry, rest) = after
                    .split_at_checked(u32::from_le_bytes(*length) as usize)
                    .ok_or_else(damaged)?;
                entries.push(scalar::bytes(entry, self.meaning, &mut texts));
            }
            self.entries = entries.into();
            let buf = (0..num_values).flat_map(u32::to_le_bytes).collect();
            return Ok(Some(Page::DictionaryPage { buf, num_values, encoding, is_sorted: false }));
        }
        if matches!(page.encoding(), Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY) {
            return Ok(Some(page));
        }
        (self.is_past_dictionary, self.first_of_rest) = (true, Some(page));
        Ok(None)
    }
}

impl PageReader for Share {
    fn get_next_page(&mut self) -> Parsed<Option<Page>> {
        let mut shared = lock(&self.shared);
        match shared.first_of_rest.take_if(|_| self.is_rest) {
            None if self.is_rest => shared.pages.get_next_page(),
            None => shared.next_numbered(),
            first => Ok(first),
        }
    }

    fn peek_next_page(&mut self) -> Parsed<Option<PageMetadata>> {
        lock(&self.shared).pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Parsed<()> {
        self.get_next_page().map(drop)
    }

    /// Outside lists, each value is a row.
    fn at_record_boundary(&mut self) -> Parsed<bool> {
        Ok(true)
    }
}

impl Iterator for Share {
    type Item = Parsed<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
