//! Reads stored matches and their cancellations.

use portent_proto::console::v1::{ListMatchesRequest, ListMatchesResponse, ListedMatch};
use portent_proto::r#match::v1::match_entry::Kind;
use portent_proto::r#match::v1::{Match, MatchLog};
use portent_proto::state::v1::Cursor;
use portent_runtime::Platform;
use portent_runtime::streams::MATCHES;
use prost::Message;
use tonic::Result;

use crate::history::search;
use crate::pagination::PageRequest;
use crate::status::{last_sequence, with_timeout};

pub(crate) async fn list(
    platform: &Platform,
    ListMatchesRequest { page, entity }: ListMatchesRequest,
) -> Result<ListMatchesResponse> {
    let items_of = |log| matches_of(log).map(|(row, cancelled)| listed(row, cancelled)).collect();
    let is_wanted = |listed: &ListedMatch| {
        entity.is_none() || listed.r#match.as_ref().map(|row| &row.entity) == entity.as_ref()
    };
    let page = PageRequest::parse(page.as_ref())?;
    let found = search(platform, MATCHES, page, items_of, is_wanted, |_| false).await?;
    Ok(ListMatchesResponse { matches: found.items, next_page_token: found.next_page_token })
}

/// Converts a match to the form that the API lists, which omits the evidence.
pub(crate) fn listed(row: Match, cancelled: bool) -> ListedMatch {
    ListedMatch { r#match: Some(Match { evidence: None, ..row }), cancelled }
}

/// Calls `visit` with each match and cancellation on the subjects of `filter`, in stored order. The
/// second argument is `true` for a cancellation.
pub(crate) async fn read(
    platform: &Platform,
    filter: &str,
    mut visit: impl FnMut(Match, bool),
) -> Result<()> {
    let end = last_sequence(platform, filter).await?;
    let mut reader = platform.read(filter, Cursor::default());
    while reader.cursor().sequence < end {
        // Skip a malformed message: the alarm sink has already stored it as a dead letter.
        let log = MatchLog::decode(with_timeout(reader.next()).await?.payload).unwrap_or_default();
        matches_of(log).for_each(|(row, cancelled)| visit(row, cancelled));
    }
    Ok(())
}

/// A log's matches and cancellations, each with whether it is a cancellation.
pub(crate) fn matches_of(log: MatchLog) -> impl Iterator<Item = (Match, bool)> {
    log.entries.into_iter().filter_map(|entry| match entry.kind? {
        Kind::Match(row) => Some((row, false)),
        Kind::Cancellation(row) => Some((row, true)),
        _ => None,
    })
}
