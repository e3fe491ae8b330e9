//! Finds the stored matches of a why query's rule that a correction cancelled, or produced late.

use std::collections::BTreeMap;

use portent_proto::console::v1::{AskWhyRequest, ListedMatch};
use portent_runtime::Platform;
use tonic::Result;

use crate::matches;

/// The most cancelled or late matches in an answer.
const MAX_CORRECTIONS: usize = 20;

/// The latest cancelled or late matches up to the requested moment, oldest first. `filter` picks
/// subjects of the stream of matches.
pub(super) async fn read(
    platform: &Platform,
    filter: &str,
    AskWhyRequest { rule_set, rule, entity, at_ms }: &AskWhyRequest,
) -> Result<Vec<ListedMatch>> {
    let mut corrections = BTreeMap::new();
    matches::read(platform, filter, |row, cancelled| {
        let is_wanted = (&row.rule_set, &row.rule) == (rule_set, rule)
            && (entity.is_empty() || row.entity == *entity)
            && at_ms.is_none_or(|at_ms| row.time_ms <= at_ms)
            && !row.retraction;
        if is_wanted && (cancelled || row.late) {
            corrections.insert((row.time_ms, row.id.clone()), matches::listed(row, cancelled));
        }
        if corrections.len() > MAX_CORRECTIONS {
            corrections.pop_first();
        }
    })
    .await?;
    Ok(corrections.into_values().collect())
}
