//! Changes the number of partitions: drains the stages (runs them until no input is left), and then
//! redistributes their checkpoints.
//!
//! The new checkpoints are first stored together as a plan, so that an interrupted run can be
//! finished.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use portent_bus::{Bus, blob, remove_all};
use portent_proto::state::v1::{PartitionState, Repartition};
use prost::Message;

use super::every_partition;
use crate::components::partitions_of;
use crate::platform::Platform;
use crate::settings::PARTITIONS;
use crate::stage::StageSpec;
use crate::stage::checkpoint_storage::{CheckpointStorage, compress, decompress, key_of};
use crate::streams::{APPLIED, BLOBS, STATE};

/// The command's name in the maintenance lock. Also the key and the blob group of the stored plan.
pub(super) const COMMAND: &str = "repartition";
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Changes the number of partitions, and returns the previous number.
pub async fn repartition(bus: Arc<dyn Bus>, stages: &[StageSpec], partitions: u32) -> Result<u32> {
    let mut platform = Platform::existing(bus.clone()).await?;
    let before = platform.partitions();
    let unfinished = platform.unfinished_maintenance().await?;
    if let Some(other) = unfinished.filter(|command| *command != COMMAND) {
        bail!("`portent {other}` has not finished; run it again first");
    }
    if before == partitions && unfinished.is_none() {
        return Ok(before);
    }
    platform.begin_maintenance(COMMAND).await?;
    loop {
        if let Some(name) = platform.kv_entry(COMMAND).read().await?.filter(|it| !it.is_empty()) {
            let name = str::from_utf8(&name)?;
            let plan = Repartition::decode(decompress(&blob::get(&*bus, name).await?)?)?;
            platform = carry_out(platform, stages, plan).await?;
            platform.overwrite(COMMAND, "").await?;
            blob::remove_group(&*bus, name).await?;
        }
        if platform.partitions() == partitions {
            return platform.set_maintenance("").await.map(|()| before);
        }
        match prepare(&platform, stages, partitions).await {
            Ok(name) => platform.overwrite(COMMAND, name).await?,
            // Release the maintenance lock: the stages have only been drained, so the services may
            // restart.
            Err(error) => {
                blob::remove_group(&*bus, COMMAND).await?;
                return platform.set_maintenance("").await.and(Err(error));
            }
        }
    }
}

/// Computes the new partitions' checkpoints (the plan), stores them as one blob, and returns its
/// name. Fails if there is no space to install them.
async fn prepare(platform: &Platform, stages: &[StageSpec], partitions: u32) -> Result<String> {
    let bus = &**platform.bus();
    let plan = compress(&plan(platform, stages, partitions).await?.encode_to_vec())?;
    blob::remove_group(bus, COMMAND).await?;
    let usage = platform.usage_of(BLOBS).await?;
    // Require three times the plan's size: it is stored once itself, and its checkpoints compress
    // less well separately than together.
    let (needed, free) = (3 * plan.len() as u64, usage.max_bytes.saturating_sub(usage.bytes));
    ensure!(
        needed <= free,
        "the stream `blobs` needs {} MiB free, and has {}; raise its limit, or remove data sets",
        needed.div_ceil(1 << 20),
        free >> 20
    );
    Ok(blob::put(bus, COMMAND, &plan).await?.name)
}

/// Drains the stages, and computes every stage's states for the new number of partitions.
async fn plan(platform: &Platform, stages: &[StageSpec], partitions: u32) -> Result<Repartition> {
    drain(platform, stages).await?;
    let mut states = Vec::new();
    for spec in stages {
        let mut saved = Vec::new();
        for partition in 0..partitions_of(spec.name, platform.partitions()) {
            saved.push(platform.saved_state(spec.name, partition).await?);
        }
        let repartitioned = (spec.repartition)(saved, partitions).context(spec.name)?;
        states.extend((0..).zip(repartitioned).map(|(partition, state)| PartitionState {
            stage: spec.name.to_owned(),
            partition,
            state: Bytes::from(state),
        }));
    }
    Ok(Repartition { partitions, states })
}

/// Runs every stage until each has checkpointed all of its input.
async fn drain(platform: &Platform, stages: &[StageSpec]) -> Result<()> {
    let mut draining = Platform::existing(platform.bus().clone()).await?;
    draining.is_draining = true;
    let watch = async {
        let _stop = draining.shutdown().clone().drop_guard();
        // A partition that had no input left may have received more since, so wait until two polls
        // in a row find the same last sequences.
        let mut last_seen = None;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let is_a_partition = |failure: &String| {
                stages.iter().any(|it| failure.starts_with(&format!("{} ", it.name)))
            };
            if let Some(failure) = draining.health().failures().into_iter().find(is_a_partition) {
                bail!("cannot drain {failure}");
            }
            let seen = ends_if_drained(&draining, stages).await?;
            if seen.is_some() && seen == last_seen {
                return Ok(());
            }
            last_seen = seen;
        }
    };
    tokio::try_join!(watch, try_join_all(stages.iter().map(|spec| draining.run_stage(*spec))))
        .map(drop)
}

/// The last sequence of each partition's input. `None` if any has input beyond its checkpoint.
async fn ends_if_drained(platform: &Platform, stages: &[StageSpec]) -> Result<Option<Vec<u64>>> {
    let mut ends = Vec::new();
    for (spec, partition) in every_partition(stages, platform.partitions()) {
        let end = platform.end_of(&(spec.input)(partition)).await?;
        if CheckpointStorage::open(platform, spec.name, partition).await?.cursor().sequence < end {
            return Ok(None);
        }
        ends.push(end);
    }
    Ok(Some(ends))
}

/// Installs the planned checkpoints, and removes the data of dropped partitions. Idempotent.
async fn carry_out(
    platform: Platform,
    stages: &[StageSpec],
    plan: Repartition,
) -> Result<Platform> {
    let Repartition { partitions, states } = plan;
    let all = every_partition(stages, platform.partitions());
    for (StageSpec { name, input, .. }, gone) in all.filter(|(_, number)| *number >= partitions) {
        for filter in [
            input(gone),
            format!("{}.{}", STATE.name, key_of(name, gone)),
            format!("{}.{name}-{gone}.>", BLOBS.name),
            format!("{}.{name}.{gone}", APPLIED.name),
        ] {
            remove_all(&**platform.bus(), &filter).await?;
        }
    }
    platform.store_setting(PARTITIONS, &partitions.to_string()).await?;
    let platform = platform.load_settings(None).await?;
    for state in states {
        platform.install_checkpoint(stages, state).await?;
    }
    Ok(platform)
}
