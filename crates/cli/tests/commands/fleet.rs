//! Tests `examples/fleet.epl` on the simulator's events, and `portent demo`.

use crate::support::{CommandOutput, TestDir, example, run};

/// How long after an incident's end a match still counts as part of it, since a rule with a window
/// goes on matching for up to the window's length.
const MAX_MATCH_DELAY_MS: i64 = 15_000;

/// One row of the simulator's labels file: an incident, with its times in epoch milliseconds.
pub(crate) struct LabelRow {
    pub(crate) start: i64,
    pub(crate) end: i64,
    pub(crate) vehicle: String,
    pub(crate) kind: String,
}

/// Runs `portent simulate`, and returns its events and labels.
pub(crate) fn simulate(flags: &str) -> (String, Vec<LabelRow>) {
    let folder = TestDir::new();
    let events = folder.portent(&format!("simulate --labels labels.csv {flags}")).exits(0).stdout;
    let label = |row: &str| {
        let [start, end, vehicle, kind] = row.split(',').collect::<Vec<_>>().try_into().unwrap();
        let [start, end] = [start, end].map(|time| time.parse().unwrap());
        LabelRow { start, end, vehicle: vehicle.to_owned(), kind: kind.to_owned() }
    };
    (events, folder.read("labels.csv").lines().skip(1).map(label).collect())
}

/// The vehicle and time of each match of a rule.
fn matches_of(done: &CommandOutput, rule: &str) -> Vec<(String, i64)> {
    let matches = done.lines("match").into_iter().filter(|line| line["rule"] == rule);
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    matches.map(|line| (text(&line["fields"]["vehicle"]), line["time"].as_i64().unwrap())).collect()
}

#[test]
fn the_fleets_rules_find_every_labelled_incident_and_no_other() {
    const DURATION_MS: i64 = 15 * 60_000;
    let (events, labels) = simulate("--scenario mixed --trucks 9 --duration 15min");
    let done = run(&example("fleet.epl"), events, "").exits(0);
    assert!(!done.stderr.contains("warning"), "{}", done.stderr);
    for (rule, kind) in [
        ("fuel_theft", "fuel-theft"),
        ("rough_road", "rough-road"),
        ("sensor_dropout", "sensor-dropout"),
        ("worn_brake", "worn-brake"),
        ("low_washer_fluid", "washer-leak"),
        ("weak_battery", "weak-battery"),
        ("overheating", "overheating"),
    ] {
        let matches = matches_of(&done, rule);
        let incidents = || labels.iter().filter(|label| label.kind == kind);
        let explains = |label: &LabelRow, (vehicle, time): &(String, i64)| {
            label.vehicle == *vehicle
                && (label.start..=label.end + MAX_MATCH_DELAY_MS).contains(time)
        };
        assert!(!matches.is_empty(), "{rule} never matched");
        for matched in &matches {
            assert!(incidents().any(|label| explains(label, matched)), "false {rule}: {matched:?}");
        }
        // Skip the incidents that last until the end of the simulation: the rule may not have had
        // time to detect them.
        for label in incidents().filter(|label| label.end < labels[0].start + DURATION_MS - 5_000) {
            let found = matches.iter().any(|matched| explains(label, matched));
            assert!(found, "missed {kind} on {} at {}", label.vehicle, label.start);
        }
    }
}

#[test]
fn sloshing_fuel_fires_the_papers_theft_rule_but_not_that_of_fleet_epl() {
    let (events, _) = simulate("--scenario slosh --trucks 1 --duration 5min");
    assert_ne!(run(&example("truck-paper.epl"), &events, "").exits(0).summary("fuel_theft"), ["0"]);
    assert_eq!(run(&example("fleet.epl"), &events, "").exits(0).summary("fuel_theft"), ["0"]);
}

#[test]
fn the_output_is_the_same_on_any_number_of_threads() {
    let (events, _) = simulate("--duration 3min");
    let [one, two] = ["--threads 1", "--threads 2"]
        .map(|flag| run(&example("fleet.epl"), &events, flag).exits(0).stdout);
    assert!(one.contains(r#""kind":"forecast""#));
    assert_eq!(one, two);
}

#[test]
fn the_seed_decides_the_events() {
    let events = |seed| simulate(&format!("--duration 5s --seed {seed}")).0;
    assert_eq!(events(1), events(1));
    assert_ne!(events(1), events(2));
}

#[test]
fn the_demo_runs_in_an_empty_folder_and_shows_a_theft_and_a_forecast() {
    let done = TestDir::new().portent("demo --duration 2s --speed 30 --listen 127.0.0.1:0");
    let done = done.exits(0).says("The console is at http://127.0.0.1:").says(" alarms stored");
    for wanted in [["match", "fuel_theft"], ["forecast", "driver_present"]] {
        let shown = |line: &str| line.split_whitespace().skip(1).take(2).eq(wanted);
        assert!(done.stdout.lines().any(shown), "no {wanted:?} in:\n{}", done.stdout);
    }
}

#[test]
fn lasting_overheating_is_one_alarm_and_the_alarms_flag_changes_no_other_output() {
    let (events, _) = simulate("--scenario mixed --trucks 9 --duration 8min");
    let plain = run(&example("fleet.epl"), &events, "--key-field vehicle").exits(0);
    let done = run(&example("fleet.epl"), &events, "--key-field vehicle --alarms").exits(0);
    let others = done.stdout.lines().filter(|line| !line.starts_with(r#"{"kind":"alarm""#));
    assert!(others.eq(plain.stdout.lines()));

    let (matches, mut updates) = (matches_of(&done, "overheating"), done.lines("alarm"));
    let (vehicle, time) = &matches[0];
    assert!(matches.iter().filter(|(own, _)| own == vehicle).count() > 10);
    updates.retain(|line| line["rule"] == "overheating" && line["entity"] == *vehicle);
    let keys = ["id", "change", "time", "firing"];
    let brief = |line: &serde_json::Value| serde_json::json!(keys.map(|key| &line[key]));
    let id = &updates[0]["id"];
    let expected = serde_json::json!([[id, "raised", time, true], [id, "cleared", time, false]]);
    assert_eq!(serde_json::Value::from_iter(updates.iter().map(brief)), expected);
    assert_eq!(updates[1]["reason"], "its readings were back to normal");
}
