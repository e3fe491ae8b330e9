//! Stores alarms, and delivers them. `docs/alarms.md` is its manual.
//!
//! Each partition's [`Store`] turns matches into updates of alarms, and one register completes
//! them and writes the stream of alarms, exactly once. Each destination then reads that stream at
//! its own pace, at least once.

mod config;
mod delivery;
mod destination;
mod register;
mod store;

pub use config::Args;
use portent_runtime::Platform;
pub use store::Store;
use tokio::task::JoinSet;

const NAME: &str = "alarm-sink";

/// Runs the service until shutdown.
pub async fn serve(platform: Platform, args: Args) -> anyhow::Result<()> {
    platform.health().fail(NAME, "its destinations are not registered yet");
    let mut jobs = JoinSet::new();
    for destination in args.destinations()? {
        // Before this process stores any alarm, so that a new destination misses none.
        delivery::register(&platform, &destination).await?;
        jobs.spawn(delivery::serve(platform.clone(), destination));
    }
    platform.health().pass(NAME);
    jobs.spawn(register::serve(platform.clone()));
    jobs.spawn(store::serve(platform));
    while let Some(ending) = jobs.join_next().await {
        ending??;
    }
    Ok(())
}
