//! Reads the reports (`Applied`) of the matcher's partitions. A report gives the last change that
//! the partition has applied, the rules that have reached a limit, and how late events arrive.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use portent_bus::{BusError, retry_while_unavailable};
use portent_proto::console::v1::Laggard;
use portent_proto::control::v1::{Applied, LimitedRule};
use portent_runtime::Platform;
use portent_runtime::streams::{APPLIED, LOCAL_MATCHER, SHARED_MATCHER};
use prost::Message;

const STAGES: [&str; 2] = [LOCAL_MATCHER, SHARED_MATCHER];
const CONCURRENT_READS: usize = 32;
/// The most rules that [`limited_rules`] returns.
const MAX_LIMITED_RULES: usize = 1_000;
const INITIAL_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_millis(250);

/// Waits until every matcher partition has applied the change numbered `change`. Returns the
/// partitions that are still behind after `limit`, or at shutdown.
pub(super) async fn wait(platform: &Platform, change: u64, limit: Duration) -> Vec<Laggard> {
    let partitions = |stage| (0..platform.partitions()).map(move |partition| (stage, partition));
    let mut behind: BTreeSet<(usize, u32)> = (0..STAGES.len()).flat_map(partitions).collect();
    let polling = async {
        let mut pause = INITIAL_BACKOFF;
        loop {
            let read = |at: (usize, u32)| async move {
                (at, last_report(platform, STAGES[at.0], at.1).await)
            };
            let mut answers =
                stream::iter(behind.clone()).map(read).buffer_unordered(CONCURRENT_READS);
            while let Some((at, applied)) = answers.next().await {
                if applied.is_ok_and(|applied| applied.change >= change) {
                    behind.remove(&at);
                }
            }
            if behind.is_empty() {
                return;
            }
            tokio::time::sleep(pause).await;
            pause = MAX_BACKOFF.min(pause * 2);
        }
    };
    platform.shutdown().run_until_cancelled(tokio::time::timeout(limit, polling)).await;

    let laggards = STAGES.iter().enumerate().map(|(stage, name)| Laggard {
        stage: (*name).to_owned(),
        partitions: behind.range((stage, 0)..(stage + 1, 0)).map(|at| at.1).collect(),
    });
    laggards.filter(|laggard| !laggard.partitions.is_empty()).collect()
}

/// The last report of every partition of both matcher stages, by partition and then by stage.
pub(crate) async fn reports(platform: &Platform) -> Result<Vec<Applied>, BusError> {
    let all = 0..STAGES.len() as u32 * platform.partitions();
    let read = |at: u32| {
        last_report(platform, STAGES[at as usize % STAGES.len()], at / STAGES.len() as u32)
    };
    stream::iter(all).map(read).buffered(CONCURRENT_READS).try_collect().await
}

/// The highest change number that any matcher partition has applied. Retries while NATS is down.
pub(crate) async fn last_applied(platform: &Platform) -> Result<u64, BusError> {
    let reports = retry_while_unavailable(|| reports(platform)).await?;
    Ok(reports.iter().map(|applied| applied.change).max().unwrap_or_default())
}

/// The partition of the matcher's local stage that has applied the highest change number.
pub(super) async fn most_advanced_partition(platform: &Platform) -> Result<u32, BusError> {
    let local = reports(platform).await?.into_iter().step_by(STAGES.len()).zip(0..);
    Ok(local.max_by_key(|(applied, _)| applied.change).map_or(0, |(_, partition)| partition))
}

/// The rules that have reached a limit in any partition, the suspended ones first.
pub(crate) fn limited_rules(reports: &[Applied]) -> Vec<LimitedRule> {
    let mut rules = BTreeMap::new();
    for report in reports.iter().filter_map(|applied| applied.limits.last()) {
        for part in report.rules.iter().cloned() {
            let total: &mut LimitedRule = rules.entry((part.rule_set, part.rule)).or_default();
            total.evicted_keys += part.evicted_keys;
            total.evicted_attempts += part.evicted_attempts;
            total.suspensions.extend(part.suspensions);
        }
    }
    let named = |((rule_set, rule), total)| LimitedRule { rule_set, rule, ..total };
    let mut rules = Vec::from_iter(rules.into_iter().map(named));
    rules.sort_by_key(|rule| rule.suspensions.is_empty());
    rules.truncate(MAX_LIMITED_RULES);
    rules
}

/// A partition's last report, or an empty one (of change 0) if it has made none.
async fn last_report(
    platform: &Platform,
    stage: &str,
    partition: u32,
) -> Result<Applied, BusError> {
    let subject = format!("{}.{stage}.{partition}", APPLIED.name);
    let report = platform.bus().last(&subject).await?;
    Ok(report.and_then(|report| Applied::decode(report.payload).ok()).unwrap_or_default())
}
