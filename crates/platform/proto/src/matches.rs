//! The log of matches.

use crate::r#match::v1::match_entry::Kind;
use crate::r#match::v1::{Match, MatchEntry, MatchLog};

impl MatchLog {
    /// A log of one entry.
    pub fn of(source: &str, clock_ms: Option<i64>, kind: Kind) -> Self {
        Self { entries: vec![MatchEntry { source: source.to_owned(), clock_ms, kind: Some(kind) }] }
    }

    /// Its matches, without what only alarms need.
    pub fn into_matches(self) -> impl Iterator<Item = Match> {
        self.entries.into_iter().filter_map(|entry| match entry.kind? {
            Kind::Match(row) => Some(row),
            _ => None,
        })
    }
}
