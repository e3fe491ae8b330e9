//! Runs the rules, in two stages.
//!
//! The first reads a partition's events and runs the rules that are local to an entity. What the
//! other rules need, it forwards to the partition of their key. The second stage merges those
//! events into time order and runs them there.

mod backlog;
mod deployment;
mod entities;
mod entity_clock;
mod group;
mod limits;
mod live;
mod live_clock;
mod local;
mod outages;
mod reporter;
mod results;
mod shared;

use portent_runtime::streams::{EVENTS, FORWARDED, LOCAL_MATCHER, SHARED_MATCHER};
use portent_runtime::{Platform, StageSpec};

use crate::local::Local;
use crate::shared::Shared;

/// One partition of one of the two stages.
#[derive(Clone, Copy)]
struct Place {
    stage: &'static str,
    partition: u32,
    partitions: u32,
}

/// Runs the service until shutdown.
pub async fn serve(platform: Platform) -> anyhow::Result<()> {
    let partitions = platform.partitions();
    let place = move |stage, partition| Place { stage, partition, partitions };
    let local = platform.run_stage(
        StageSpec { name: LOCAL_MATCHER, partitions, input: |p| EVENTS.partition(p) },
        move |partition, saved| Local::open(place(LOCAL_MATCHER, partition), saved),
    );
    let shared = platform.run_stage(
        StageSpec { name: SHARED_MATCHER, partitions, input: |p| FORWARDED.partition(p) },
        move |partition, saved| Shared::open(place(SHARED_MATCHER, partition), saved),
    );
    tokio::try_join!(local, shared).map(drop)
}
