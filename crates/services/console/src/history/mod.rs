//! Searches a stream from its end.
//!
//! The bus reads only forwards, so a search steps back through ever longer stretches of sequences
//! and keeps no more than a page of each. Nothing else is in these streams, and messages leave
//! them only from the front.

use std::collections::{HashSet, VecDeque};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use portent_bus::persist;
use portent_proto::console::v1::*;
use portent_proto::reading::v1::{DeadLetter, DeadLetterLog};
use portent_proto::state::v1::Cursor;
use portent_runtime::Platform;
use portent_runtime::streams::{DEAD, Stream};
use prost::Message;
use tonic::Status;

use crate::page::{Found, Mark, Wanted};
use crate::status::patiently;

const FIRST_STRETCH: u64 = 2;
const LONGEST_STRETCH: u64 = 16_384;

/// A page stays below the 4 MiB that gRPC clients take by default, unless one item is larger.
const MAX_PAGE_BYTES: usize = 3 << 20;

/// A search that has taken this long returns what it has, and the next page goes on from there.
const TIME_FOR_A_PAGE: Duration = Duration::from_secs(2);

pub(crate) async fn dead_letters(
    platform: &Platform,
    request: ListDeadLettersRequest,
) -> Result<ListDeadLettersResponse, Status> {
    let ids: HashSet<_> = request.ids.iter().collect();
    let is_wanted = |letter: &DeadLetter| {
        is_between(letter.time_ms, request.since_ms, request.until_ms)
            && passes(&letter.source, &request.source)
            && passes(&letter.topic, &request.topic)
            && letter.reason.contains(&request.reason)
            && (ids.is_empty() || ids.contains(&letter.id))
    };
    let page = Wanted::of(request.page.as_ref())?;
    let found =
        search(platform, DEAD, page, |log: DeadLetterLog| log.letters, is_wanted, |_| false)
            .await?;
    Ok(ListDeadLettersResponse { letters: found.items, next_page_token: found.next_page_token })
}

pub(crate) fn is_between(time_ms: i64, since_ms: Option<i64>, until_ms: Option<i64>) -> bool {
    since_ms.is_none_or(|since| since <= time_ms) && until_ms.is_none_or(|until| time_ms < until)
}

pub(crate) fn passes(value: &str, filter: &str) -> bool {
    filter.is_empty() || value == filter
}

/// One page of the wanted items of a stream whose messages are each an `L`. Nothing is wanted from
/// before an item that `is_earliest`.
pub(crate) async fn search<L: Message + Default, T: Message>(
    platform: &Platform,
    stream: Stream,
    page: Wanted,
    items_of: impl Fn(L) -> Vec<T>,
    is_wanted: impl Fn(&T) -> bool,
    is_earliest: impl Fn(&T) -> bool,
) -> Result<Found<T>, Status> {
    let (started, filter) = (Instant::now(), stream.all());
    let last = patiently(persist(|| platform.bus().last(&filter))).await?;
    let mut end = last.map_or(0, |last| last.sequence).min(page.before.0);
    let (mut newest, mut length) = (Newest::new(page.size), FIRST_STRETCH);
    while end > 0 {
        let start = end.saturating_sub(length) + 1;
        let (mut stretch, mut has_earliest) = (Newest::new(page.size), false);
        let has_earlier = read(platform, &filter, start..=end, |sequence, log| {
            for (index, item) in items_of(log).into_iter().enumerate() {
                has_earliest |= is_earliest(&item);
                if (sequence, index) < page.before && is_wanted(&item) {
                    stretch.push((sequence, index), item);
                }
            }
        });
        end = if has_earlier.await? && !has_earliest { start - 1 } else { 0 };
        newest = stretch.followed_by(newest);
        if newest.overflowed {
            let next = newest.items.front().map(|(mark, _)| *mark);
            return Ok(newest.into_page(next));
        }
        if end > 0 && (newest.items.len() == page.size || started.elapsed() > TIME_FOR_A_PAGE) {
            return Ok(newest.into_page(Some((start, 0))));
        }
        length = LONGEST_STRETCH.min(length * 8);
    }
    Ok(newest.into_page(None))
}

/// One page of items that are at hand, oldest first, each with its place.
pub(crate) fn page_of<T: Message>(
    page: Wanted,
    items: impl Iterator<Item = (Mark, T)>,
) -> Found<T> {
    let mut newest = Newest::new(page.size);
    items.filter(|(mark, _)| *mark < page.before).for_each(|(mark, item)| newest.push(mark, item));
    let next = newest.items.front().map(|(mark, _)| *mark).filter(|_| newest.overflowed);
    newest.into_page(next)
}

/// Says whether the stream reaches back to the start of the stretch.
async fn read<L: Message + Default>(
    platform: &Platform,
    filter: &str,
    stretch: RangeInclusive<u64>,
    mut visit: impl FnMut(u64, L),
) -> Result<bool, Status> {
    let cursor = Cursor { sequence: stretch.start() - 1, ..Cursor::default() };
    let (mut reader, mut has_start) = (platform.read(filter, cursor), false);
    while reader.cursor().sequence < *stretch.end() {
        let entry = patiently(reader.next()).await?;
        has_start |= entry.sequence == *stretch.start();
        match L::decode(entry.payload) {
            Ok(log) if stretch.contains(&entry.sequence) => visit(entry.sequence, log),
            Ok(_) => {}
            Err(error) => {
                tracing::error!(entry.subject, entry.sequence, "a message is malformed: {error}")
            }
        }
    }
    Ok(has_start)
}

/// As many of the last items pushed as fit a page.
struct Newest<T> {
    /// Oldest first.
    items: VecDeque<(Mark, T)>,
    size: usize,
    bytes: usize,
    overflowed: bool,
}

impl<T: Message> Newest<T> {
    fn new(size: usize) -> Self {
        Self { items: VecDeque::new(), size, bytes: 0, overflowed: false }
    }

    fn push(&mut self, mark: Mark, item: T) {
        self.bytes += item.encoded_len();
        self.items.push_back((mark, item));
        while self.items.len() > if self.bytes > MAX_PAGE_BYTES { 1 } else { self.size } {
            self.bytes -= self.items.pop_front().map_or(0, |(_, oldest)| oldest.encoded_len());
            self.overflowed = true;
        }
    }

    fn followed_by(mut self, later: Self) -> Self {
        later.items.into_iter().for_each(|(mark, item)| self.push(mark, item));
        self
    }

    fn into_page(self, next: Option<Mark>) -> Found<T> {
        Found::new(self.items.into_iter().rev().map(|(_, item)| item).collect(), next)
    }
}

#[cfg(test)]
mod tests;
