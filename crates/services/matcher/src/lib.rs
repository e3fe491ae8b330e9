//! The matcher service, which runs the rules in two stages.
//!
//! The **local stage** (`local`) reads a partition's events and runs the rules that are local to an
//! entity. On the live clock, `live` decides when each event runs. Events that other rules need are
//! forwarded to the partition of their key. The **shared stage** (`shared`) merges the forwarded
//! events into time order, and runs those rules.
//!
//! Both stages hold a `Deployment`. That has the rule sets, a set has `DeployedGroup`s, and a group
//! that runs in this partition has a `Runner`, which owns an engine. A `Reporter` converts the
//! engine's output, and `Results` collects it until the end of the input message.

mod census;
mod compiled;
mod deployment;
mod early_removal;
mod encoding;
mod entity_clock;
mod entity_rules;
mod group;
mod limits;
mod live;
mod local;
mod outages;
mod partition_id;
mod past;
mod repartition;
mod reporter;
mod results;
mod room;
mod rule_result;
mod runner;
mod shared;
mod throttle;

use portent_runtime::streams::{EVENTS, FORWARDED, LOCAL_MATCHER, SHARED_MATCHER};
use portent_runtime::{Platform, StageSpec};

use crate::local::LocalStage;
use crate::shared::SharedStage;

/// The local stage and the shared stage.
pub const STAGES: [StageSpec; 2] = [
    StageSpec {
        name: LOCAL_MATCHER,
        input: |partition| EVENTS.partition(partition),
        open: |place, saved| Ok(Box::new(LocalStage::open(place, saved)?)),
        repartition: repartition::local::repartition,
    },
    StageSpec {
        name: SHARED_MATCHER,
        input: |partition| FORWARDED.partition(partition),
        open: |place, saved| Ok(Box::new(SharedStage::open(place, saved)?)),
        repartition: repartition::shared::repartition,
    },
];

/// Runs the service until shutdown.
pub async fn serve(platform: Platform) -> anyhow::Result<()> {
    live::lateness::start_metrics();
    let [local, shared] = STAGES.map(|stage| platform.run_stage(stage));
    tokio::try_join!(local, shared).map(drop)
}
