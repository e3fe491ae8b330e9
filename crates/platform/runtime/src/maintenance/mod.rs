//! Backup, restore and repartition. `docs/guides/operations.md` is the manual.
//!
//! Each command is given every stage of the installation, in the order that data flows through
//! them.

mod archive;
mod backup;
mod offline_run;
mod repartition;
mod restore;

use std::sync::Arc;

use anyhow::{Context, bail};
use portent_bus::Bus;
use portent_proto::state::v1::{Cursor, PartitionState};
use portent_proto::status::v1::Replica;
use prost::Message;
use tokio::time::timeout;

pub use self::archive::BackupContents;
pub use self::backup::back_up;
pub use self::repartition::repartition;
pub use self::restore::restore;
use crate::components::partitions_of;
use crate::platform::Platform;
use crate::stage::checkpoint_storage::CheckpointStorage;
use crate::stage::{Outbox, StageSpec};
use crate::status::STATUS_INTERVAL;
use crate::streams::{STATE, STATUS};

/// The key of the maintenance lock, which names a command that must finish before the services may
/// start.
const MAINTENANCE: &str = "setting.maintenance";

/// Each partition of each stage.
fn every_partition(
    stages: &[StageSpec],
    partitions: u32,
) -> impl Iterator<Item = (&StageSpec, u32)> {
    let numbers = move |spec: &StageSpec| 0..partitions_of(spec.name, partitions);
    stages.iter().flat_map(move |spec| numbers(spec).map(move |number| (spec, number)))
}

impl Platform {
    /// Opens an existing installation, even during maintenance.
    async fn existing(bus: Arc<dyn Bus>) -> anyhow::Result<Self> {
        // Without this check, reading a setting from a missing stream would retry for ever.
        bus.usage(STATE.name).await.context("found no installation; check --nats and --prefix")?;
        Self::without_settings(bus).load_settings(None).await
    }

    /// The maintenance command that has begun and not finished, if any. The maintenance lock is a
    /// key-value entry that holds the command's name, and any other text in it is ignored.
    pub(crate) async fn unfinished_maintenance(&self) -> anyhow::Result<Option<&'static str>> {
        let stored = self.kv_entry(MAINTENANCE).read().await?.unwrap_or_default();
        Ok([restore::COMMAND, repartition::COMMAND].into_iter().find(|command| stored == *command))
    }

    /// Sets the maintenance lock, which keeps the services from starting. An empty `command` clears
    /// it.
    async fn set_maintenance(&self, command: &'static str) -> anyhow::Result<()> {
        Ok(self.overwrite(MAINTENANCE, command).await?)
    }

    /// Sets the maintenance lock. Fails if any replica is still sending status reports.
    async fn begin_maintenance(&self, command: &'static str) -> anyhow::Result<()> {
        let usage = self.usage_of(STATUS).await?;
        let end = Cursor { sequence: usage.last_sequence, ..Cursor::default() };
        let mut reports = self.read(&STATUS.all(), end);
        let running = async {
            loop {
                let replica = Replica::decode(reports.next().await?.payload)?;
                if !replica.stopped {
                    return anyhow::Ok(replica);
                }
            }
        };
        // Wait briefly for a running replica's status report. Reports stay in their stream for a
        // minute, so if the stream is empty, no replica is running and there is no need to wait.
        if usage.bytes > 0
            && let Ok(replica) = timeout(3 * STATUS_INTERVAL, running).await
        {
            let Replica { component, host, .. } = replica?;
            let on_host = if host.is_empty() { host } else { format!(" on {host}") };
            bail!("{component} is running{on_host}; stop every component first");
        }
        self.set_maintenance(command).await
    }

    /// Publishes what the stage [announces](crate::Stage::announce) for a state, and stores that
    /// state as the partition's checkpoint, with the cursor at the end of its input.
    async fn install_checkpoint(
        &self,
        stages: &[StageSpec],
        state: PartitionState,
    ) -> anyhow::Result<()> {
        let PartitionState { stage, partition, state } = state;
        let spec = stages.iter().find(|spec| spec.name == stage);
        let spec = spec.with_context(|| format!("this release has no stage {stage:?}"))?;
        let mut outbox = Outbox::default();
        (spec.open)(self.partition_info(partition), state.clone())?.announce(&mut outbox);
        for (subject, payload) in outbox.drain() {
            self.put(&subject, self.end_of(&subject).await?, payload).await?;
        }
        let mut storage = CheckpointStorage::open(self, spec.name, partition).await?;
        let sequence = storage.cursor().sequence.max(self.end_of(&(spec.input)(partition)).await?);
        storage.stored.cursor = Some(Cursor { sequence, ..storage.cursor() });
        // Forget the writers' stored positions, as some of their subjects may belong to partitions
        // that no longer exist.
        storage.stored.outputs.clear();
        storage.store(state).await
    }
}
