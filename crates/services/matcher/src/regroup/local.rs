//! The first stage: each entity moves with its clock, its backlog and its keys.

use anyhow::Context;
use bytes::Bytes;
use portent_proto::state::v1::{Entity, LocalState};
use portent_runtime::streams::partition_of;
use prost::Message;

use super::{Lanes, deployments};
use crate::live_clock::LiveClock;

pub(crate) fn local(saved: Vec<Bytes>, partitions: u32) -> anyhow::Result<Vec<Vec<u8>>> {
    let old: Vec<_> = saved.into_iter().map(LocalState::decode).collect::<Result<_, _>>()?;
    let clock_of = |state: &LocalState| LiveClock(state.live.unwrap_or_default());
    let foremost = old.iter().max_by_key(|state| clock_of(state).arrival_ms());
    let foremost = foremost.context("there is no state")?;
    let (mut common, clock) = (clock_of(foremost), foremost.clock);
    for own in old.iter().map(clock_of) {
        if own.0.latest_event_ms > common.0.latest_event_ms {
            common.0.latest_event_ms = own.0.latest_event_ms;
            common.0.heard_ms = own.0.heard_ms + common.uptime_ms() - own.uptime_ms();
        }
    }
    let watermark = old.iter().filter_map(|state| state.watermark).max();
    let blank = LocalState { watermark, clock, live: Some(common.0), ..LocalState::default() };
    let mut heirs = vec![blank; partitions as usize];
    let heir_of = |name: &str| partition_of(name, partitions) as usize;

    let mut rules = Vec::new();
    for state in old {
        let own = clock_of(&state);
        let (up_ms, down_ms) =
            (common.uptime_ms() - own.uptime_ms(), common.downtime_ms() - own.downtime_ms());
        let mut lanes = Lanes::new();
        for mut entity in state.entities {
            entity.wake_ms += up_ms;
            let clock = entity.clock.get_or_insert_default();
            clock.heard_ms += up_ms;
            clock.lagging_since_ms += up_ms;
            clock.passed_downtime_ms += down_ms;
            // Each partition has a nameless clock, for the entities that have none of their own.
            let home = heir_of(&entity.name);
            let homes = if entity.name.is_empty() { 0..heirs.len() } else { home..home + 1 };
            lanes.resize(lanes.len().max(entity.lane as usize + 1), Vec::new());
            lanes[entity.lane as usize] =
                homes.map(|heir| (heir, admit(&mut heirs[heir].entities, &entity))).collect();
        }
        for mut backlog in state.backlogs {
            (backlog.first_ms, backlog.last_ms) =
                (backlog.first_ms + up_ms, backlog.last_ms + up_ms);
            heirs[heir_of(&backlog.entity)].backlogs.push(backlog);
        }
        state.retired.into_iter().for_each(|name| heirs[heir_of(&name)].retired.push(name));
        rules.push((state.deployment.unwrap_or_default(), lanes));
    }
    let heirs = heirs.into_iter().zip(deployments(&rules, partitions)?);
    Ok(heirs
        .map(|(heir, rules)| LocalState { deployment: Some(rules), ..heir }.encode_to_vec())
        .collect())
}

/// Returns the entity's new lane.
fn admit(entities: &mut Vec<Entity>, new: &Entity) -> usize {
    let twin = new.name.is_empty().then(|| entities.iter_mut().find(|it| it.name.is_empty()));
    let Some(twin) = twin.flatten() else {
        entities.push(Entity { lane: entities.len() as u32, ..new.clone() });
        return entities.len() - 1;
    };
    twin.clock = std::cmp::max_by_key(twin.clock, new.clock, |clock| clock.map(|it| it.latest_ms));
    twin.wake_ms = twin.wake_ms.min(new.wake_ms);
    twin.lane as usize
}
