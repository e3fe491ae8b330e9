//! Runs the rules in `examples/` that are taken from the research papers behind Portent.

use serde_json::json;

use crate::support::{CommandOutput, example, run};

fn run_example(name: &str) -> CommandOutput {
    let (rules, events) = (example(&format!("{name}.epl")), example(&format!("{name}.jsonl")));
    run(&rules, events, "--forecasts all").exits(0)
}

/// The positions (from 1) of the attempts that did not fire, and the total number of attempts.
fn failed_attempts(done: &CommandOutput) -> (Vec<usize>, usize) {
    let outcomes = done.lines("outcome");
    let failed = (1..).zip(&outcomes).filter(|(_, outcome)| outcome["fired"] == false);
    (failed.map(|(number, _)| number).collect(), outcomes.len())
}

#[test]
fn the_driver_rule_fires_on_9_of_12_attempts() {
    let done = run_example("driver");
    assert_eq!(failed_attempts(&done), (vec![3, 6, 8], 12));
    assert_eq!(done.summary("driver_occupant")[..2], ["9", "12"]);
}

#[test]
fn the_road_rule_fires_on_8_of_9_attempts() {
    let done = run_example("road");
    // The third attempt fails because its rain is 16 km from the crash, too far for the rule.
    assert_eq!(failed_attempts(&done), (vec![3], 9));
    assert_eq!(done.summary("dangerous_situation")[..2], ["8", "9"]);
    assert_eq!(done.lines("match")[0]["fields"], json!({"road": "57.727,11.983"}));
}

/// Runs `examples/truck-paper.epl` on readings 100 ms apart, each a sensor's MAC and its value.
fn run_truck_paper(readings: impl Iterator<Item = (&'static str, i32)>) -> CommandOutput {
    let rows = (0..).zip(readings).map(|(n, (mac, value))| format!("{},{mac},{value}\n", n * 100));
    let events = format!("time,mac,sensorValue\n{}", rows.collect::<String>());
    run(&example("truck-paper.epl"), events, "").exits(0)
}

#[test]
fn the_papers_fuel_rule_matches_nine_times_for_a_drop_and_never_for_a_refuelling() {
    let levels = [75, 33, 90].into_iter().flat_map(|level| [("AAA8", level); 20]);
    let done = run_truck_paper(levels);
    assert_eq!(done.match_times(), (2000..2900).step_by(100).collect::<Vec<_>>());
    let fields = json!({"mac": "AAA8", "\"sensor\"": "sensor", "4": 4});
    assert_eq!(done.lines("match")[0]["fields"], fields);
}

#[test]
fn the_papers_bumpy_road_rule_waits_until_every_sensor_has_a_deviation() {
    let round = |last| [("AAA4", last), ("AAA5", 100), ("AAA6", 100), ("AAA7", 100)];
    let rough = run_truck_paper([100, 160].into_iter().flat_map(round)).says("null-silences");
    assert_eq!(rough.match_times(), [700]);
    assert_eq!(rough.lines("match")[0]["rule"], "bumpy_road");
    assert_eq!(run_truck_paper([100, 105].into_iter().flat_map(round)).stdout, "");
}
