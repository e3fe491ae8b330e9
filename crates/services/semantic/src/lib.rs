//! Turns readings into events: each counted once, in one order, and with the catalog's meaning.

mod order;
mod regroup;
mod retries;
mod seen;
mod stage;
#[cfg(test)]
mod tests;
mod uptime;

use portent_runtime::streams::{READINGS, SEMANTIC};
use portent_runtime::{Platform, StageSpec};

use crate::stage::Semantic;

/// The service's one stage.
pub const STAGE: StageSpec = StageSpec {
    name: SEMANTIC,
    input: |partition| READINGS.partition(partition),
    open: |place, saved| Ok(Box::new(Semantic::open(place.partition, place.partitions, saved)?)),
    regroup: regroup::regroup,
};

/// Runs the service until shutdown.
pub async fn serve(platform: Platform) -> anyhow::Result<()> {
    platform.run_stage(STAGE).await
}
