//! Runs the rules, in two stages.
//!
//! The first reads a partition's events and runs the rules that are local to an entity. What the
//! other rules need, it forwards to the partition of their key. The second stage merges those
//! events into time order and runs them there.

mod census;
mod compiled;
mod deployment;
mod finding;
mod group;
mod lane;
mod limits;
mod live;
mod local;
mod outages;
mod past;
mod regroup;
mod reporter;
mod rescue;
mod results;
mod room;
mod runner;
mod shared;
mod throttle;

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

impl Place {
    fn of(stage: &'static str, place: portent_runtime::Place) -> Self {
        Self { stage, partition: place.partition, partitions: place.partitions }
    }
}

/// The first stage, and the second.
pub const STAGES: [StageSpec; 2] = [
    StageSpec {
        name: LOCAL_MATCHER,
        input: |partition| EVENTS.partition(partition),
        open: |place, saved| Ok(Box::new(Local::open(Place::of(LOCAL_MATCHER, place), saved)?)),
        regroup: regroup::local,
    },
    StageSpec {
        name: SHARED_MATCHER,
        input: |partition| FORWARDED.partition(partition),
        open: |place, saved| Ok(Box::new(Shared::open(Place::of(SHARED_MATCHER, place), saved)?)),
        regroup: regroup::shared,
    },
];

/// Runs the service until shutdown.
pub async fn serve(platform: Platform) -> anyhow::Result<()> {
    live::start_metrics();
    let [local, shared] = STAGES.map(|stage| platform.run_stage(stage));
    tokio::try_join!(local, shared).map(drop)
}

/// State that only the matcher reads is saved in postcard.
fn encode(state: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_io(state, Vec::new()).expect(ENCODABLE)
}

const ENCODABLE: &str = "the matcher's state holds nothing that postcard refuses";
