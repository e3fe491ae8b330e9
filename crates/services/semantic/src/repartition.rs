//! Redistributes the semantic stage's state when the number of partitions changes.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use bytes::Bytes;
use portent_catalog::{Enricher, LivenessTracker};
use portent_proto::state::v1::{FormerNumbers, SemanticState, Sender};
use portent_runtime::streams::partition_of;
use prost::Message;

use crate::recent_digests::MAX_DIGESTS;
use crate::retries::RetryFilter;
use crate::sequence::latest_ms;

/// The most digests of recent readings (kept to detect retries) that are copied into all new
/// partitions together. Each takes 8 bytes.
const MAX_COPIED_DIGESTS: usize = 16_000_000;

/// Converts the old partitions' checkpoints into checkpoints for `partitions` new partitions.
pub(crate) fn repartition(saved: Vec<Bytes>, partitions: u32) -> anyhow::Result<Vec<Vec<u8>>> {
    let old: Vec<_> = saved.into_iter().map(SemanticState::decode).collect::<Result<_, _>>()?;
    let furthest = old.iter().max_by_key(|state| state.arrival_ms).context("there is no state")?;
    let targets = partitions as usize;
    let target_of = |name: &str| partition_of(name, partitions) as usize;
    let ahead_ms = |state: &SemanticState| furthest.uptime_ms - state.uptime_ms;
    let sensors = old.iter().map(|state| (&*state.sensors, ahead_ms(state)));
    let sensors = Enricher::repartition(sensors, targets, target_of)?;
    let rolls = old.iter().map(|state| (&*state.roll, ahead_ms(state)));
    let rolls = LivenessTracker::repartition(rolls, targets, target_of)?;

    ensure!(
        old.iter().all(|state| state.watermark == furthest.watermark),
        "some partitions lack the end of what was sent; start the services, and let the sender finish"
    );

    // Senders' sequence numbers and readings' digests are stored without entities' names, so they
    // cannot be divided. Every new partition gets a copy, with up to `most` digests.
    let names = BTreeSet::from_iter(old.iter().flat_map(|state| state.senders.keys()));
    let senders = names.into_iter().map(|name| (name.clone(), merge_sender(name, &old))).collect();
    let most = MAX_DIGESTS.min(MAX_COPIED_DIGESTS / targets);
    let retries = Some(RetryFilter::merged(&old, furthest.uptime_ms, most).save());
    let common = SemanticState { senders, retries, ..furthest.clone() };
    let common = SemanticState { seen: Vec::new(), attributes_due_ms: 0, ..common };
    let target = |(sensors, roll): (Vec<u8>, Vec<u8>)| {
        SemanticState { sensors: sensors.into(), roll: roll.into(), ..common.clone() }
            .encode_to_vec()
    };
    Ok(sensors.into_iter().zip(rolls).map(target).collect())
}

/// Combines what the old partitions know of the sender with this name.
fn merge_sender(name: &str, old: &[SemanticState]) -> Sender {
    let each =
        Vec::from_iter(old.iter().map(|it| it.senders.get(name).cloned().unwrap_or_default()));
    let by_partition = Vec::from_iter(each.iter().map(|sender| sender.last_number));
    let last_number = by_partition.iter().copied().min().unwrap_or_default();
    let earlier = each.iter().flat_map(|sender| &sender.former).map(|it| it.by_partition.clone());
    let mut former = BTreeSet::from_iter(earlier.chain([by_partition]));
    former.retain(|numbers| numbers.iter().any(|number| *number > last_number));
    Sender {
        last_number,
        arrival_ms: each.iter().map(|sender| sender.arrival_ms).max().unwrap_or_default(),
        latest_ms: each.iter().map(latest_ms).max(),
        former: former.into_iter().map(|by_partition| FormerNumbers { by_partition }).collect(),
    }
}
