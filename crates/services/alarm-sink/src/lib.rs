//! Stores alarms, and delivers them. See `docs/guides/alarms.md` and `docs/guides/delivery.md`.
//!
//! In each partition, the `lifecycle` stage turns matches and transitions into updates of alarms.
//! One `register` stage completes the updates and writes the stream `alarms`, exactly once. A
//! `delivery` job for each destination then reads that stream at its own pace, at least once.
//!
//! # Adding a kind of destination
//!
//! Add a file or folder under `destination/kinds/` with a `configure` function and an
//! implementation of `Protocol`, and list it in `destination/kinds/mod.rs`. A new key in the
//! destinations file goes in `destination/settings.rs`, and a flag in `args.rs`. Routing, retries,
//! health and metrics need no change. `Protocol` builds HTTP requests, so a kind with another
//! transport also changes `destination/mod.rs`.

mod args;
mod delivery;
mod destination;
mod inventory;
mod lifecycle;
mod register;

pub use args::Args;
use portent_runtime::streams::SINK;
use portent_runtime::{Platform, StageSpec};
use tokio::task::JoinSet;

/// The service's stages, in the order that data flows through them.
pub const STAGES: [StageSpec; 2] = [lifecycle::STAGE, register::STAGE];

/// Sends a test notification to each destination. Returns each destination's name with the outcome.
pub async fn send_tests(args: &Args) -> anyhow::Result<Vec<(String, anyhow::Result<()>)>> {
    let mut outcomes = Vec::new();
    for destination in args.destinations()? {
        let outcome = destination.send_test().await.map_err(|it| anyhow::anyhow!(it.reason));
        outcomes.push((destination.name, outcome));
    }
    Ok(outcomes)
}

/// Runs the service until shutdown.
pub async fn serve(platform: Platform, args: Args) -> anyhow::Result<()> {
    platform.health().mark_unready(SINK, "its destinations are not registered yet");
    let mut jobs = JoinSet::new();
    for destination in args.destinations()? {
        // Save a new destination's starting position before this process stores any alarm, so that
        // the destination misses none.
        delivery::register(&platform, &destination).await?;
        jobs.spawn(delivery::serve(platform.clone(), destination));
    }
    platform.health().mark_ready(SINK);
    for stage in STAGES {
        let platform = platform.clone();
        jobs.spawn(async move { platform.run_stage(stage).await });
    }
    while let Some(ending) = jobs.join_next().await {
        ending??;
    }
    Ok(())
}
