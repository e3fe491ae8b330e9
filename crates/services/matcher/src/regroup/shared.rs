//! The second stage: each key moves with the events that wait for it.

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

use super::{Lanes, deployments};
use crate::Place;
use crate::deployment::Deployment;

pub(crate) fn shared(saved: Vec<Bytes>, partitions: u32) -> anyhow::Result<Vec<Vec<u8>>> {
    let mut old: Vec<_> = saved.into_iter().map(SharedState::decode).collect::<Result<_, _>>()?;
    ensure!(
        old.iter().all(|state| state.changes.is_empty()),
        "a change has yet to take effect; start the services, and try again"
    );
    let rules =
        old.iter_mut().map(|state| (state.deployment.take().unwrap_or_default(), Lanes::new()));
    let rules = deployments(&Vec::from_iter(rules), partitions)?;
    let held = Vec::from_iter(old.iter_mut().flat_map(|state| std::mem::take(&mut state.held)));

    // A partition that runs no rules hears no watermarks. The others have all come equally far.
    let sources = old.len() as u32;
    let reached =
        |state: &SharedState| Merge::<()>::new(sources, state.watermarks.clone()).watermark();
    let broker_types = BTreeSet::from_iter(old.iter().flat_map(|it| it.broker_types.clone()));
    let broker_types = Vec::from_iter(broker_types);
    let foremost = old.into_iter().max_by_key(reached).context("there is no state")?;
    let watermarks = (0..partitions).map(|source| (source, reached(&foremost))).collect();
    let mut heirs = vec![SharedState { watermarks, broker_types, ..foremost }; partitions as usize];

    let place = Place { stage: LOCAL_MATCHER, partition: 0, partitions };
    let mut router = Deployment::restore(place, rules[0].clone())?;
    for waiting in held.into_iter().flat_map(|entry| entry.groups) {
        let tables = route(&mut router, &waiting, partitions)?;
        for (heir, table) in heirs.iter_mut().zip(tables).filter(|(_, table)| !table.is_empty()) {
            let (rule_set, group) = (waiting.rule_set.clone(), waiting.group.clone());
            let groups = vec![ForwardedEvents { rule_set, group, events: Some(table.finish()) }];
            heir.held.push(ForwardEntry { groups, ..ForwardEntry::default() });
        }
    }
    let heirs = heirs.into_iter().zip(rules);
    Ok(heirs
        .map(|(heir, rules)| SharedState { deployment: Some(rules), ..heir }.encode_to_vec())
        .collect())
}

/// A table for each heir. As ever, an event of another version of the rules may have nowhere to go.
fn route(
    router: &mut Deployment,
    waiting: &ForwardedEvents,
    partitions: u32,
) -> anyhow::Result<Vec<TableWriter>> {
    let mut tables = Vec::from_iter((0..partitions).map(|_| TableWriter::default()));
    let Some(set) = router.sets.get_mut(&waiting.rule_set) else { return Ok(tables) };
    let Some(group) = set.groups.iter_mut().find(|group| group.name == waiting.group) else {
        return Ok(tables);
    };
    let (mut readings, mut bound) = (Readings::default(), Vec::new());
    waiting.events.clone().unwrap_or_default().read_into(&mut readings)?;
    for (reading, values) in readings.iter() {
        if let Ok(Some(ty)) = set.binder.bind(reading, values, &mut bound)
            && let Some((heir, _)) = group.route(Event { ty, values: &bound }, reading.time)
        {
            tables[heir as usize].push(reading, values);
        }
    }
    Ok(tables)
}
