//! Turns readings into events: each counted once, in one order, and with the catalog's meaning.

mod ids;
mod order;
mod stage;
mod uptime;

use portent_runtime::streams::READINGS;
use portent_runtime::{Platform, StageSpec};

use crate::stage::Semantic;

/// Runs the service until shutdown.
pub async fn serve(platform: Platform) -> anyhow::Result<()> {
    let partitions = platform.partitions();
    let spec = StageSpec {
        name: "semantic",
        partitions,
        input: |partition| READINGS.partition(partition),
    };
    platform
        .run_stage(spec, move |partition, saved| Semantic::open(partition, partitions, saved))
        .await
}
