//! Reads stored matches, and what has become of them.

use portent_bus::persist;
use portent_proto::console::v1::{ListMatchesRequest, ListMatchesResponse, ListedMatch};
use portent_proto::r#match::v1::match_entry::Kind;
use portent_proto::r#match::v1::{Match, MatchLog};
use portent_proto::state::v1::Cursor;
use portent_runtime::Platform;
use portent_runtime::streams::MATCHES;
use prost::Message;
use tonic::Status;

use crate::history::search;
use crate::page::Wanted;
use crate::status::patiently;

pub(crate) async fn list(
    platform: &Platform,
    ListMatchesRequest { page, entity }: ListMatchesRequest,
) -> Result<ListMatchesResponse, Status> {
    let items_of = |log| rows_of(log).map(|(row, cancelled)| listed(row, cancelled)).collect();
    let is_wanted = |listed: &ListedMatch| {
        entity.is_none() || listed.r#match.as_ref().map(|row| &row.entity) == entity.as_ref()
    };
    let page = Wanted::of(page.as_ref())?;
    let found = search(platform, MATCHES, page, items_of, is_wanted, |_| false).await?;
    Ok(ListMatchesResponse { matches: found.items, next_page_token: found.next_page_token })
}

pub(crate) fn listed(row: Match, cancelled: bool) -> ListedMatch {
    ListedMatch { r#match: Some(Match { evidence: None, ..row }), cancelled }
}

/// Visits the matches on some subjects in the order of storage, and each again, with `true`, where
/// it is cancelled.
pub(crate) async fn read(
    platform: &Platform,
    filter: &str,
    mut visit: impl FnMut(Match, bool),
) -> Result<(), Status> {
    let end = patiently(persist(|| platform.bus().last(filter))).await?;
    let mut reader = platform.read(filter, Cursor::default());
    while reader.cursor().sequence < end.as_ref().map_or(0, |end| end.sequence) {
        // The alarm sink has made dead letters of what is malformed.
        let log = MatchLog::decode(patiently(reader.next()).await?.payload).unwrap_or_default();
        rows_of(log).for_each(|(row, cancelled)| visit(row, cancelled));
    }
    Ok(())
}

/// Its matches and its cancellations, the second with `true`.
pub(crate) fn rows_of(log: MatchLog) -> impl Iterator<Item = (Match, bool)> {
    log.entries.into_iter().filter_map(|entry| match entry.kind? {
        Kind::Match(row) => Some((row, false)),
        Kind::Cancellation(row) => Some((row, true)),
        _ => None,
    })
}
