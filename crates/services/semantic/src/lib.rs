//! The semantic service, which turns readings into events: it drops retries, gives each partition's
//! events one order, and applies the catalog.

mod recent_digests;
mod repartition;
mod retries;
mod sequence;
mod stage;
#[cfg(test)]
mod tests;
mod uptime;

use portent_runtime::streams::{READINGS, SEMANTIC};
use portent_runtime::{Platform, StageSpec};

use crate::stage::SemanticStage;

/// The specification of the service's only stage, for the runtime.
pub const STAGE: StageSpec = StageSpec {
    name: SEMANTIC,
    input: |partition| READINGS.partition(partition),
    open: |place, saved| Ok(Box::new(SemanticStage::open(place, saved)?)),
    repartition: repartition::repartition,
};

/// Runs the service until shutdown.
pub async fn serve(platform: Platform) -> anyhow::Result<()> {
    platform.run_stage(STAGE).await
}
