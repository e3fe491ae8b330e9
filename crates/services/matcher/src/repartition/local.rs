//! Repartitions the local stage: each entity moves with its journal, its buffered events and its
//! state in the rules.

use std::collections::BTreeSet;

use anyhow::Context;
use bytes::Bytes;
use portent_formats::Attributes;
use portent_proto::state::v1::LocalState;
use portent_runtime::streams::{LOCAL_MATCHER, partition_of};
use prost::Message;

use super::rules::deployments;
use crate::deployment::Deployment;
use crate::live::LiveMatcher;
use crate::partition_id::PartitionId;

/// Converts the old partitions' checkpoints into checkpoints for `partitions` new partitions.
pub(crate) fn repartition(saved: Vec<Bytes>, partitions: u32) -> anyhow::Result<Vec<Vec<u8>>> {
    let old: Vec<_> = saved.into_iter().map(LocalState::decode).collect::<Result<_, _>>()?;
    let watermark = old.iter().filter_map(|state| state.watermark).max();
    let clock = old.iter().map(|state| state.clock).max().context("there is no state")?;
    let broker_types = BTreeSet::from_iter(old.iter().flat_map(|it| it.broker_types.clone()));
    let partition_id = PartitionId { stage: LOCAL_MATCHER, partition: 0, partitions };
    let (mut matchers, mut rules) = (Vec::new(), Vec::new());
    let mut attributes = Attributes::default();
    for mut state in old {
        attributes.merge(state.attributes.take().unwrap_or_default().try_into()?);
        let own = state.deployment.take().unwrap_or_default();
        let deployment = Deployment::restore(partition_id, own.clone())?;
        matchers.push(LiveMatcher::restore(state, &deployment)?);
        rules.push(own);
    }
    let (targets, clock_moves) = LiveMatcher::repartition(matchers, partitions);
    let rules = deployments(&Vec::from_iter(rules.into_iter().zip(clock_moves)), partitions)?;
    let save = |((live, rules), partition): ((LiveMatcher, _), u32)| {
        let mut own = attributes.clone();
        own.retain(|entity| partition_of(entity, partitions) == partition);
        let attributes = Some((&own).into());
        let broker_types = broker_types.iter().cloned().collect();
        let deployment = Some(rules);
        let rest = live.save();
        LocalState { deployment, watermark, clock, broker_types, attributes, ..rest }
            .encode_to_vec()
    };
    Ok(targets.into_iter().zip(rules).zip(0..).map(save).collect())
}
