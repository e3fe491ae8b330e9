//! Shares the partitions' states out among another number of them.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use bytes::Bytes;
use portent_catalog::{Enricher, RollCall};
use portent_proto::state::v1::{FormerNumbers, SemanticState, Sender};
use portent_runtime::streams::partition_of;
use prost::Message;

use crate::order::latest_ms;
use crate::retries::Retries;
use crate::seen::MAX_DIGESTS;

/// For all heirs together, at 8 bytes each.
const MAX_COPIED_DIGESTS: usize = 16_000_000;

pub(crate) fn regroup(saved: Vec<Bytes>, partitions: u32) -> anyhow::Result<Vec<Vec<u8>>> {
    let old: Vec<_> = saved.into_iter().map(SemanticState::decode).collect::<Result<_, _>>()?;
    let foremost = old.iter().max_by_key(|state| state.arrival_ms).context("there is no state")?;
    let (heirs, heir_of) =
        (partitions as usize, |name: &str| partition_of(name, partitions) as usize);
    let ahead_ms = |state: &SemanticState| foremost.uptime_ms - state.uptime_ms;
    let sensors = old.iter().map(|state| (&*state.sensors, ahead_ms(state)));
    let sensors = Enricher::regroup(sensors, heirs, heir_of)?;
    let rolls = old.iter().map(|state| (&*state.roll, ahead_ms(state)));
    let rolls = RollCall::regroup(rolls, heirs, heir_of)?;

    ensure!(
        old.iter().all(|state| state.watermark == foremost.watermark),
        "some partitions lack the end of what was sent; start the services, and let the sender finish"
    );

    // Neither a sender nor a digest tells its entities, so every heir knows them all.
    let names = BTreeSet::from_iter(old.iter().flat_map(|state| state.senders.keys()));
    let senders = names.into_iter().map(|name| (name.clone(), sender(name, &old))).collect();
    let most = MAX_DIGESTS.min(MAX_COPIED_DIGESTS / heirs);
    let retries = Some(Retries::merged(&old, foremost.uptime_ms, most).save());
    let common = SemanticState {
        senders,
        retries,
        seen: Vec::new(),
        attributes_due_ms: 0,
        ..foremost.clone()
    };
    let heir = |(sensors, roll): (Vec<u8>, Vec<u8>)| {
        SemanticState { sensors: sensors.into(), roll: roll.into(), ..common.clone() }
            .encode_to_vec()
    };
    Ok(sensors.into_iter().zip(rolls).map(heir).collect())
}

fn sender(name: &str, old: &[SemanticState]) -> Sender {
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
