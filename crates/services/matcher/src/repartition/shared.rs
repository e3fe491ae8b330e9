//! Repartitions the shared stage: each key's state moves together with that key's forwarded events
//! that have yet to run.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use bytes::Bytes;
use portent_event::{Event, Readings};
use portent_proto::TableWriter;
use portent_proto::event::v1::{ForwardEntry, ForwardedEvents};
use portent_proto::state::v1::SharedState;
use portent_runtime::Merge;
use portent_runtime::streams::LOCAL_MATCHER;
use prost::Message;

use super::rules::deployments;
use crate::deployment::Deployment;
use crate::partition_id::PartitionId;

/// Converts the old partitions' checkpoints into checkpoints for `partitions` new partitions.
pub(crate) fn repartition(saved: Vec<Bytes>, partitions: u32) -> anyhow::Result<Vec<Vec<u8>>> {
    let mut old: Vec<_> = saved.into_iter().map(SharedState::decode).collect::<Result<_, _>>()?;
    ensure!(
        old.iter().all(|state| state.changes.is_empty()),
        "a change has yet to take effect; start the services, and try again"
    );
    let saved_rules = old.iter_mut().map(|state| state.deployment.take().unwrap_or_default());
    let rules = saved_rules.map(|deployment| (deployment, Vec::new()));
    let rules = deployments(&Vec::from_iter(rules), partitions)?;
    let held = Vec::from_iter(old.iter_mut().flat_map(|state| std::mem::take(&mut state.held)));

    // Start every new partition from the furthest watermark. All old partitions have reached it,
    // except those that run no rules and so get no watermarks.
    let sources = old.len() as u32;
    let reached =
        |state: &SharedState| Merge::<()>::new(sources, state.watermarks.clone()).watermark();
    let broker_types = BTreeSet::from_iter(old.iter().flat_map(|it| it.broker_types.clone()));
    let broker_types = Vec::from_iter(broker_types);
    let furthest = old.into_iter().max_by_key(reached).context("there is no state")?;
    let watermarks = (0..partitions).map(|source| (source, reached(&furthest))).collect();
    let mut targets =
        vec![SharedState { watermarks, broker_types, ..furthest }; partitions as usize];

    let partition_id = PartitionId { stage: LOCAL_MATCHER, partition: 0, partitions };
    let mut router = Deployment::restore(partition_id, rules[0].clone())?;
    for waiting in held.into_iter().flat_map(|entry| entry.groups) {
        let tables = route(&mut router, &waiting, partitions)?;
        for (target, table) in targets.iter_mut().zip(tables).filter(|(_, table)| !table.is_empty())
        {
            let (rule_set, group) = (waiting.rule_set.clone(), waiting.group.clone());
            let groups = vec![ForwardedEvents { rule_set, group, events: Some(table.finish()) }];
            target.held.push(ForwardEntry { groups, ..ForwardEntry::default() });
        }
    }
    let targets = targets.into_iter().zip(rules);
    let state = |(target, rules)| SharedState { deployment: Some(rules), ..target };
    Ok(targets.map(|it| state(it).encode_to_vec()).collect())
}

/// Divides waiting events into a table for each new partition. An event that was forwarded under
/// another version of the rules may have no target, and is dropped.
fn route(
    router: &mut Deployment,
    waiting: &ForwardedEvents,
    partitions: u32,
) -> anyhow::Result<Vec<TableWriter>> {
    let mut tables = Vec::from_iter((0..partitions).map(|_| TableWriter::default()));
    let Some(set) = router.sets.get_mut(&waiting.rule_set) else { return Ok(tables) };
    let group = set.groups.iter_mut().find(|group| group.name == waiting.group);
    let Some(group) = group else { return Ok(tables) };
    let (mut readings, mut bound) = (Readings::default(), Vec::new());
    waiting.events.clone().unwrap_or_default().read_into(&mut readings)?;
    for (reading, values) in readings.iter() {
        if let Ok(Some(ty)) = set.binder.bind(reading, values, &mut bound)
            && let Some((target, _)) = group.route(Event { ty, values: &bound }, reading.time)
        {
            tables[target as usize].push(reading, values);
        }
    }
    Ok(tables)
}
