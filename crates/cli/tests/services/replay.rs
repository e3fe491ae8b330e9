//! Tests that on the replay clock, the services give the same output as `portent run`.

use portent_testing::Nats;

use crate::deployment::{Deployment, Results};
use crate::harness::{Installation, error_of, example, portent};

/// The paths of a simulated fleet's rules and events, and what `portent run` gives for them. The
/// rules are `examples/fleet.epl` and some rules across entities.
pub(crate) struct FleetCase {
    pub(crate) rules: String,
    pub(crate) events: String,
    pub(crate) expected: Results,
}

impl FleetCase {
    pub(crate) fn simulate(installation: &Installation, duration: &str) -> Self {
        let rules = std::fs::read_to_string(example("fleet.epl")).unwrap();
        let rules = installation.file("fleet.epl", rules + include_str!("shared_rules.epl"));
        let events = portent(&["simulate", "--trucks", "40", "--duration", duration]);
        let events = installation.file("events.jsonl", events);
        Self { expected: Results::of_run(&rules, &events, "vehicle"), rules, events }
    }
}

fn assert_fleet_gives_the_output_of_run(partitions: u32) {
    let deployment = Deployment::replay(Nats::start(), "vehicle", partitions);
    let FleetCase { rules, events, expected } =
        FleetCase::simulate(&deployment.installation, "4min");
    for (kind, rule) in [
        ("match", "fuel_theft"),
        ("forecast", "driver_present"),
        ("match", "hottest_of_its_kind"),
        ("forecast", "fuel_swing"),
        ("retraction", "swings"),
        ("match", "last_three_doors"),
        ("match", "fleet_speed"),
        ("outcome", "any_start"),
        ("match", "heartbeat"),
        ("forecast", "belted_late"),
        ("match", "expected_drivers"),
        ("match", "expected_and_heard"),
        ("outcome", "ready"),
        ("outcome", "speeding"),
        ("outcome", "slow"),
        ("withdrawal", "slow"),
    ] {
        assert!(expected.count(kind, rule) >= 5, "{rule} gives too few of {kind} to tell much");
    }
    let placements = portent(&["explain", &rules, "--key-field", "vehicle"]);
    for placement in ["own partition", "partitioned by mac", "a single partition"] {
        assert!(placements.matches(placement).count() >= 3, "{placements}");
    }
    deployment.apply(&rules);
    deployment.send(&events);
    deployment.assert_results(&expected, &deployment.tail(&[]));
}

#[test]
fn the_fleet_gives_the_output_of_run_in_one_partition() {
    assert_fleet_gives_the_output_of_run(1);
}

#[test]
fn the_fleet_gives_the_output_of_run_in_sixteen_partitions() {
    assert_fleet_gives_the_output_of_run(16);
}

#[test]
fn late_events_ticks_and_a_rule_edit_give_the_output_of_run() {
    let deployment = Deployment::replay(Nats::start(), "truck", 4);
    let file = |name, content: &str| deployment.file(name, content);
    let rules = |limit: u32| {
        let text = format!(
            "create schema E(truck long, road string, x int);
             @name('truck') select truck, sum(x) as x from E#time(1 min) group by truck
                 having sum(x) > {limit};
             @name('road') select road, sum(x) as x from E#time(1 min) group by road
                 having sum(x) > {limit};
             @name('pair') CONDITION E(x = 1) AS e -> E(x = 2) PARTITION BY road WITHIN 1 min
                 ACTION new Pair(e.road);"
        );
        file("rules.epl", &text)
    };
    let first = r#"{"time":1000,"truck":7,"road":"E6","x":1}
        {"time":5000,"truck":8,"road":"E20","x":1}
        {"time":4000,"truck":"007","road":"E6","x":5}
        {"time":6000}
        "#;
    let second = r#"{"time":5500,"truck":7,"road":"E20","x":2}
        {"time":7000,"truck":8,"road":"E6","x":9}
        {"time":70000}
        "#;
    // No sum exceeds 6 until the second file. So lowering the rules' threshold from 100 to 6
    // between the files, if the rules keep their state, gives the same results as 6 all along.
    let whole = file("whole.jsonl", &format!("{first}{second}"));
    let expected = Results::of_run(&rules(6), &whole, "truck");
    assert_eq!([expected.count("match", "truck"), expected.count("match", "pair")], [4, 1]);

    deployment.apply(&rules(100));
    deployment.send(&file("first.jsonl", first));
    let preview = |file: &str| {
        let flags = ["--name", "rules", "--dry-run", "--server", &deployment.server()];
        let table = portent(&[&["rules", "apply", file][..], &flags].concat());
        table.split_whitespace().skip(3).collect::<Vec<_>>().join(" ")
    };
    let edited = std::fs::read_to_string(rules(6)).unwrap();
    let edited = edited.replacen("1 min", "2 min", 1).replace("'pair'", "'two'");
    let effects = "truck reset of a change to its window road kept - two added - pair removed -";
    assert_eq!(preview(&file("edited.epl", &edited)), effects);
    assert_eq!(preview(&rules(6)), "truck kept - road kept - pair kept -");
    deployment.apply(&rules(6));
    deployment.send(&file("second.jsonl", second));
    deployment.assert_results(&expected, &deployment.tail(&[]));
}

#[test]
fn csv_cells_are_typed_by_the_schema_and_only_an_oversized_line_is_rejected() {
    let deployment = Deployment::replay(Nats::start(), "v", 4);
    let file = |name, content: &str| deployment.file(name, content);
    let rules = "create schema A(v string, s string, x double);
        @name('r') select v, s, x, count(*) as c from A#time(1 min) group by v;";
    let rows =
        "time;v;s;x\n1000;1.234;1.234;1.234,5\n1001;1234;1.000;2,500\n1002;1234;1,000;1.234\n";
    let expected = Results::of_run(&file("rules.epl", rules), &file("good.csv", rows), "v");
    assert!(expected.0.iter().any(|line| line.contains(r#""s":"1,000","v":"1234","x":1234.0"#)));

    deployment.apply(&file("rules.epl", rules));
    let all = file("all.csv", &format!("{rows}1003;{};a;1", "v".repeat(600)));
    let output = error_of(&["send", "--events", &all, "--to", &deployment.ingest_url()]);
    assert!(output.contains("Sent 3 readings") && output.contains("over 512 bytes"), "{output}");
    deployment.assert_results(&expected, &deployment.tail(&[]));
}
