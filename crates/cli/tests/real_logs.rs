//! Runs four public event logs through the services, and compares the results with `portent run`.
//!
//!     cargo test --test real-logs -- DATA_FOLDER

#![allow(dead_code, reason = "the services' tests use more of the shared modules")]

#[path = "services/deployment.rs"]
mod deployment;
#[path = "services/harness.rs"]
mod harness;

use portent_testing::Nats;

use crate::deployment::{Deployment, Results};

/// For each log: its name, its key field, one of its event types, and another field of that type,
/// by which an added rule is partitioned.
const LOGS: [(&str, &str, &str, &str); 4] = [
    ("driving", "trip", "Slowed", "level"),
    ("flights", "aircraft", "Pushback", "destination"),
    ("incidents", "incident", "New", "category"),
    ("retail", "customer", "Purchase", "country"),
];

fn main() {
    let data = std::env::args().nth(1).expect("the folder that holds `forecast`");
    for (log, key_field, ty, other_key) in LOGS {
        let events = format!("{data}/forecast/{log}/events.jsonl.gz");
        let rules = std::fs::read_to_string(format!("{data}/forecast/{log}/rules.epl")).unwrap()
            + &format!(
                "@name('other_key') CONDITION {ty} AS a -> {ty} -> {ty} PARTITION BY {other_key}
                     WITHIN 1 hour ACTION new Third(a.{key_field});
                 @name('everyone') select first({key_field}) as oldest, count(*) as events
                     from {ty}#length_batch(7);"
            );
        for partitions in [1, 16] {
            let deployment = Deployment::replay(Nats::start(), key_field, partitions);
            let rules = deployment.installation.file("rules.epl", &rules);
            let expected = Results::of_run(&rules, &events, key_field);
            assert!(
                expected.count("match", "other_key") > 0 && expected.count("match", "everyone") > 0
            );
            deployment.apply(&rules);
            deployment.send(&events);
            deployment.assert_results(&expected, &deployment.tail(&[]));
            println!("ok     {log} in {partitions} partitions: {} equal results", expected.0.len());
        }
    }
}
