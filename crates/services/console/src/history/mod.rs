//! Searches a stream from its end, newest message first.
//!
//! The bus reads only forwards. So a search reads a short range of sequence numbers at the end, and
//! then ever longer ranges before it, keeping at most one page of items from each. This relies on
//! each stream holding one kind of message, and on only its oldest messages being deleted.

use std::collections::{HashSet, VecDeque};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use portent_proto::console::v1::*;
use portent_proto::reading::v1::{DeadLetter, DeadLetterLog};
use portent_proto::state::v1::Cursor;
use portent_runtime::Platform;
use portent_runtime::streams::{DEAD, Stream};
use prost::Message;
use tonic::Result;

use crate::pagination::{ItemPosition, PageRequest, ResultPage};
use crate::status::{last_sequence, with_timeout};

/// How many messages the first range of a search covers.
const FIRST_RANGE_LENGTH: u64 = 2;
/// The most messages that one range of a search covers.
const MAX_RANGE_LENGTH: u64 = 16_384;

/// The size limit of a page of several items. It is below gRPC clients' default limit of 4 MiB.
const MAX_PAGE_BYTES: usize = 3 << 20;

/// A search that has taken this long returns what it has, and the next page goes on from there.
const PAGE_TIME_LIMIT: Duration = Duration::from_secs(2);

pub(crate) async fn dead_letters(
    platform: &Platform,
    request: ListDeadLettersRequest,
) -> Result<ListDeadLettersResponse> {
    let ids: HashSet<_> = request.ids.iter().collect();
    let is_wanted = |letter: &DeadLetter| {
        is_between(letter.time_ms, request.since_ms, request.until_ms)
            && matches_filter(&letter.source, &request.source)
            && matches_filter(&letter.topic, &request.topic)
            && letter.reason.contains(&request.reason)
            && (ids.is_empty() || ids.contains(&letter.id))
    };
    let page = PageRequest::parse(request.page.as_ref())?;
    let found =
        search(platform, DEAD, page, |log: DeadLetterLog| log.letters, is_wanted, |_| false)
            .await?;
    Ok(ListDeadLettersResponse { letters: found.items, next_page_token: found.next_page_token })
}

/// Whether a time is at or after `since_ms`, and before `until_ms`. `None` is no bound.
pub(crate) fn is_between(time_ms: i64, since_ms: Option<i64>, until_ms: Option<i64>) -> bool {
    since_ms.is_none_or(|since| since <= time_ms) && until_ms.is_none_or(|until| time_ms < until)
}

/// Whether a value equals a filter. An empty filter matches any value.
pub(crate) fn matches_filter(value: &str, filter: &str) -> bool {
    filter.is_empty() || value == filter
}

/// Finds one page of the wanted items in a stream, newest first. Each message is decoded as an `L`,
/// from which `items_of` takes the items. The search goes no further back than an item for which
/// `is_earliest` is true.
pub(crate) async fn search<L: Message + Default, T: Message>(
    platform: &Platform,
    stream: Stream,
    page: PageRequest,
    items_of: impl Fn(L) -> Vec<T>,
    is_wanted: impl Fn(&T) -> bool,
    is_earliest: impl Fn(&T) -> bool,
) -> Result<ResultPage<T>> {
    let started = Instant::now();
    let filter = stream.all();
    let mut end = last_sequence(platform, &filter).await?.min(page.before.0);
    let mut newest = PageBuffer::new(page.size);
    let mut length = FIRST_RANGE_LENGTH;
    while end > 0 {
        let start = end.saturating_sub(length) + 1;
        let mut in_range = PageBuffer::new(page.size);
        let mut has_earliest = false;
        let has_earlier = read_range(platform, &filter, start..=end, |sequence, log| {
            for (index, item) in items_of(log).into_iter().enumerate() {
                has_earliest |= is_earliest(&item);
                if (sequence, index) < page.before && is_wanted(&item) {
                    in_range.push((sequence, index), item);
                }
            }
        });
        end = if has_earlier.await? && !has_earliest { start - 1 } else { 0 };
        newest = in_range.followed_by(newest);
        if newest.overflowed {
            let next = newest.items.front().map(|(position, _)| *position);
            return Ok(newest.into_page(next));
        }
        if end > 0 && (newest.items.len() == page.size || started.elapsed() > PAGE_TIME_LIMIT) {
            return Ok(newest.into_page(Some((start, 0))));
        }
        length = MAX_RANGE_LENGTH.min(length * 8);
    }
    Ok(newest.into_page(None))
}

/// Makes one page from items in memory, which are given oldest first with their positions.
pub(crate) fn page_of<T: Message>(
    page: PageRequest,
    items: impl Iterator<Item = (ItemPosition, T)>,
) -> ResultPage<T> {
    let mut newest = PageBuffer::new(page.size);
    items
        .filter(|(position, _)| *position < page.before)
        .for_each(|(position, item)| newest.push(position, item));
    let next = newest.items.front().map(|(position, _)| *position).filter(|_| newest.overflowed);
    newest.into_page(next)
}

/// Visits the messages in a range of sequence numbers. Returns whether the range's first message is
/// still stored; if not, there is nothing earlier to read.
async fn read_range<L: Message + Default>(
    platform: &Platform,
    filter: &str,
    range: RangeInclusive<u64>,
    mut visit: impl FnMut(u64, L),
) -> Result<bool> {
    let cursor = Cursor { sequence: range.start() - 1, ..Cursor::default() };
    let mut reader = platform.read(filter, cursor);
    let mut has_start = false;
    while reader.cursor().sequence < *range.end() {
        let entry = with_timeout(reader.next()).await?;
        has_start |= entry.sequence == *range.start();
        match L::decode(entry.payload) {
            Ok(log) if range.contains(&entry.sequence) => visit(entry.sequence, log),
            Ok(_) => {}
            Err(error) => {
                tracing::error!(entry.subject, entry.sequence, "a message is malformed: {error}")
            }
        }
    }
    Ok(has_start)
}

/// A buffer that keeps as many of the last items pushed as fit in a page.
struct PageBuffer<T> {
    /// The page's items with their positions, oldest first.
    items: VecDeque<(ItemPosition, T)>,
    /// The most items in a page.
    size: usize,
    /// The encoded size of `items`.
    bytes: usize,
    /// Whether an older item has been dropped because the page was full.
    overflowed: bool,
}

impl<T: Message> PageBuffer<T> {
    fn new(size: usize) -> Self {
        Self { items: VecDeque::new(), size, bytes: 0, overflowed: false }
    }

    fn push(&mut self, position: ItemPosition, item: T) {
        self.bytes += item.encoded_len();
        self.items.push_back((position, item));
        while self.items.len() > if self.bytes > MAX_PAGE_BYTES { 1 } else { self.size } {
            self.bytes -= self.items.pop_front().map_or(0, |(_, oldest)| oldest.encoded_len());
            self.overflowed = true;
        }
    }

    /// Appends the items of `later`, dropping the oldest that then no longer fit.
    fn followed_by(mut self, later: Self) -> Self {
        later.items.into_iter().for_each(|(position, item)| self.push(position, item));
        self
    }

    fn into_page(self, next: Option<ItemPosition>) -> ResultPage<T> {
        ResultPage::new(self.items.into_iter().rev().map(|(_, item)| item).collect(), next)
    }
}

#[cfg(test)]
mod tests;
