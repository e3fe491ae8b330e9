//! Waits for the matcher to report that it runs with a change.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use portent_proto::console::v1::Laggard;
use portent_proto::control::v1::Applied;
use portent_runtime::Platform;
use portent_runtime::streams::{APPLIED, LOCAL_MATCHER, SHARED_MATCHER};
use prost::Message;

const STAGES: [&str; 2] = [LOCAL_MATCHER, SHARED_MATCHER];
const QUESTIONS_AT_ONCE: usize = 32;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Returns those that are still behind after `limit`, or at shutdown.
pub(super) async fn wait(platform: &Platform, change: u64, limit: Duration) -> Vec<Laggard> {
    let partitions = |stage| (0..platform.partitions()).map(move |partition| (stage, partition));
    let mut behind: BTreeSet<(usize, u32)> = (0..STAGES.len()).flat_map(partitions).collect();
    let polling = async {
        let mut pause = FIRST_PAUSE;
        loop {
            let ask =
                |at: (usize, u32)| async move { (at, applied(platform, STAGES[at.0], at.1).await) };
            let mut answers =
                stream::iter(behind.clone()).map(ask).buffer_unordered(QUESTIONS_AT_ONCE);
            while let Some((at, applied)) = answers.next().await {
                if applied >= Some(change) {
                    behind.remove(&at);
                }
            }
            if behind.is_empty() {
                return;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    };
    platform.shutdown().run_until_cancelled(tokio::time::timeout(limit, polling)).await;

    let laggards = STAGES.iter().enumerate().map(|(stage, name)| Laggard {
        stage: (*name).to_owned(),
        partitions: behind.range((stage, 0)..(stage + 1, 0)).map(|at| at.1).collect(),
    });
    laggards.filter(|laggard| !laggard.partitions.is_empty()).collect()
}

/// The last change that a partition has reported, if that can be learned at the moment.
async fn applied(platform: &Platform, stage: &str, partition: u32) -> Option<u64> {
    let subject = format!("{}.{stage}.{partition}", APPLIED.name);
    let report = platform.bus().last(&subject).await.ok()??;
    Some(Applied::decode(report.payload).ok()?.change)
}
