//! Lists that come a page at a time, from the newest item back.

use portent_proto::console::v1::Page;
use tonic::Status;

const DEFAULT_SIZE: usize = 100;
const MAX_SIZE: usize = 1_000;

/// An item's place in its list: a message's sequence or a version's number, then an index in it.
pub(crate) type Mark = (u64, usize);

/// A request for a page, checked.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub(crate) size: usize,
    pub(crate) before: Mark,
}

/// Newest first.
pub(crate) struct Found<T> {
    pub(crate) items: Vec<T>,
    /// Empty at the end of the list.
    pub(crate) next_page_token: String,
}

impl Wanted {
    pub(crate) fn of(page: Option<&Page>) -> Result<Self, Status> {
        let size = match page.map_or(0, |page| page.size) {
            0 => DEFAULT_SIZE,
            size => MAX_SIZE.min(size as usize),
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

impl<T> Found<T> {
    /// The next page, if there is one, has what comes before `next`.
    pub(crate) fn new(items: Vec<T>, next: Option<Mark>) -> Self {
        let token = |(major, minor)| format!("{major}.{minor}");
        Self { items, next_page_token: next.map(token).unwrap_or_default() }
    }
}
