//! Turns readings into events: each counted once, in one order, and with the catalog's meaning.

mod ids;
mod order;
mod stage;

use portent_runtime::streams::READINGS;
use portent_runtime::{Platform, StageSpec};

use crate::stage::Semantic;

/// Runs the service until shutdown.
pub async fn serve(platform: Platform) -> anyhow::Result<()> {
    let spec = StageSpec {
        name: "semantic",
        partitions: platform.partitions(),
        input: |partition| READINGS.partition(partition),
    };
    platform.run_stage(spec, Semantic::open).await
}
