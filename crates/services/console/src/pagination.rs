//! Pagination of lists, from the newest item back.

use portent_proto::console::v1::Page;
use tonic::{Result, Status};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1_000;

/// An item's position in its list: the sequence number of its message and its index in that
/// message. For a list of versions, it is the version number and 0.
pub(crate) type ItemPosition = (u64, usize);

/// A validated request for a page.
#[derive(Clone, Copy)]
pub(crate) struct PageRequest {
    pub(crate) size: usize,
    /// The page has only items before this position.
    pub(crate) before: ItemPosition,
}

/// One page of items, newest first.
pub(crate) struct ResultPage<T> {
    pub(crate) items: Vec<T>,
    /// The token with which to request the next page. Empty at the end of the list.
    pub(crate) next_page_token: String,
}

impl PageRequest {
    pub(crate) fn parse(page: Option<&Page>) -> Result<Self> {
        let size = match page.map_or(0, |page| page.size) {
            0 => DEFAULT_PAGE_SIZE,
            size => MAX_PAGE_SIZE.min(size as usize),
        };
        let before = match page.map_or("", |page| &page.token) {
            "" => (u64::MAX, 0),
            token => token
                .split_once('.')
                .and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)))
                .ok_or_else(|| {
                    Status::invalid_argument("the page token is not one of this API's")
                })?,
        };
        Ok(Self { size, before })
    }
}

impl<T> ResultPage<T> {
    /// Makes a page. The next page will have the items before `next`; `None` ends the list.
    pub(crate) fn new(items: Vec<T>, next: Option<ItemPosition>) -> Self {
        let token = |(major, minor)| format!("{major}.{minor}");
        Self { items, next_page_token: next.map(token).unwrap_or_default() }
    }
}
