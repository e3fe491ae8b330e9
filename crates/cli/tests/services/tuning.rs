//! Tests tuning in the services: capturing or uploading a data set, running a job in the optimizer,
//! and promoting the tuned rules.

use portent_testing::{Nats, Signal, wait_for};
use serde_json::Value;

use crate::deployment::Deployment;
use crate::harness::{
    assert_contains, example, json_lines, portent, spawn, split_args, wait_until,
};

/// The fleet's theft threshold, and one so low that sloshing fuel and noise count as theft.
const THRESHOLDS: [&str; 2] = ["theft_litres = 25", "theft_litres = 0.5"];

/// A labelled theft: its vehicle, start and end.
type Theft = (String, i64, i64);

/// Starts an installation with the too-low theft threshold, and captures 20 minutes of a fleet's
/// events as the labelled data set `first`. Also returns the thefts in them.
fn start() -> (Deployment, Vec<Theft>) {
    let deployment = Deployment::replay(Nats::start(), "vehicle", 4);

    let rules = std::fs::read_to_string(example("fleet.epl")).unwrap();
    assert!(rules.contains(THRESHOLDS[0]));
    deployment.apply(&deployment.file("fleet.epl", rules.replace(THRESHOLDS[0], THRESHOLDS[1])));
    let (labels, thefts) = send_fleet(&deployment, 1, "2025-03-03T07:00:00Z");
    deployment.manage("datasets capture first --type Sensor");
    deployment.manage(&format!("datasets label first {labels}"));
    (deployment, thefts)
}

/// Sends a fleet's events, and waits until they are matched. Returns the file of labels, and
/// each theft's vehicle, start and end.
fn send_fleet(deployment: &Deployment, seed: u32, start: &str) -> (String, Vec<Theft>) {
    let (labels, seed) = (deployment.file("labels.csv", ""), seed.to_string());
    let simulate = ["simulate", "--trucks", "20", "--duration", "20min", "--seed", &seed];
    let events = portent(&[&simulate[..], &["--start", start, "--labels", &labels]].concat());
    let matched =
        || deployment.first("matcher").metric("portent_processed_total", "stage=\"matcher\"");
    let all = matched() + events.lines().count() as f64;
    deployment.send(&deployment.file("events.jsonl", &events));
    wait_until("the events to be matched", || matched() == all);
    let theft = |row: &str| {
        let [start, end, vehicle, kind] = row.split(',').collect::<Vec<_>>()[..] else { panic!() };
        (kind == "fuel-theft")
            .then(|| (vehicle.into(), start.parse().unwrap(), end.parse().unwrap()))
    };
    let thefts = std::fs::read_to_string(&labels).unwrap().lines().filter_map(theft).collect();
    (labels, thefts)
}

/// For one version of the rules: how many `fuel_theft` matches belong to no theft, and how many
/// thefts have a match.
fn score_version(deployment: &Deployment, version: u64, thefts: &[Theft]) -> (usize, usize) {
    let tail = "tail --from-start --ids --forecasts off --idle-exit 1s --format jsonl";
    let mut matches = json_lines(&deployment.manage(tail));
    matches.retain(|row| row["rule"] == "fuel_theft" && row["version"] == version);
    let shows = |row: &Value, (vehicle, start, end): &Theft| {
        row["entity"] == **vehicle
            && (*start..end + 60_000).contains(&row["time"].as_i64().unwrap())
    };
    let false_alarms = matches.iter().filter(|row| !thefts.iter().any(|theft| shows(row, theft)));
    let found = thefts.iter().filter(|theft| matches.iter().any(|row| shows(row, theft)));
    (false_alarms.count(), found.count())
}

fn wait_for_job(deployment: &Deployment, number: usize, state: &str) -> Value {
    wait_for(&format!("job {number} to be {state}"), || {
        let jobs = deployment.list("jobs list");
        jobs.into_iter().find(|job| job["number"] == number && job["state"] == state)
    })
}

#[test]
fn a_promoted_rule_raises_fewer_false_alarms() {
    let (mut deployment, thefts) = start();
    let (false_before, _) = score_version(&deployment, 1, &thefts);
    deployment.add("optimizer");
    let start = "jobs start --rule-set fleet --dataset first --rule fuel_theft --evaluations 30 --format json";
    let tuning: Value = serde_json::from_str(&deployment.manage(start)).unwrap();
    assert!(tuning["parameters"]["theft_litres"].as_f64().unwrap() > 4.0, "{tuning}");
    assert_eq!(deployment.manage("jobs promote 1"), "fleet: version 2 is in effect\n");
    assert!(deployment.manage("rules show fleet").contains("// The fuel level is falling"));

    let (_, thefts) = send_fleet(&deployment, 2, "2025-03-03T08:00:00Z");
    let (false_after, found) = score_version(&deployment, 2, &thefts);
    let is_better = false_before > 50 && false_after < false_before / 10;
    assert!(is_better, "{false_before}, then {false_after}");
    assert!(found > 0 && found == thefts.len(), "{found} of {} thefts", thefts.len());

    deployment.manage("rules rollback fleet");
    assert!(deployment.refusal("jobs promote 1").contains("has changed since"));
    let nothing = deployment
        .refusal("jobs start --rule-set fleet --dataset first --rule low_fuel --kind fuel-theft");
    assert_contains(&nothing, "@tune");
    for (labels, error) in [
        ("time,vehicle\n2031-01-01 10:00,TRK-00001", "the labels match no event"),
        ("time,vehicle\n2025-03-03 07:10,TRK-99999", "TRK-99999"),
    ] {
        let label =
            format!("datasets label first --replace {}", deployment.file("wrong.csv", labels));
        let mut labelling =
            spawn(&split_args(&format!("{label} --server {}", deployment.server())));
        let is_stored = labelling.wait().success();
        let output = if is_stored { deployment.refusal(start) } else { labelling.log() };
        assert_contains(&output, error);
    }
    deployment.manage("datasets remove first");
    assert_eq!(deployment.manage("datasets list"), "");
}

#[test]
fn an_upload_may_be_unsorted_and_is_refused_for_a_bad_line_unless_told_to_skip() {
    let deployment = Deployment::replay(Nats::start(), "vehicle", 1);

    let rows = "time;vehicle;litres\n2025-03-03 07:02;T1;1,5\nsoon;T1;2\n2025-03-03 07:00;T2;3\n";
    let upload = format!("datasets upload tanks {}", deployment.file("tanks.csv", rows));
    let refused = deployment.refusal(&upload);
    assert!(refused.contains("tanks.csv") && refused.contains("line 3"), "{refused}");
    assert_eq!(deployment.manage("datasets list"), "");

    let stored = deployment.manage(&format!("{upload} --skip-bad-lines"));
    let row = Vec::from_iter(stored.lines().last().unwrap().split_whitespace());
    for cell in ["tanks", "2", "2025-03-03T07:00:00.000Z", "2025-03-03T07:02:00.000Z"] {
        assert!(row.contains(&cell), "no {cell} in {stored}");
    }
    assert!(deployment.refusal(&upload).contains("remove it first"));

    let upload =
        format!("datasets upload days {}", deployment.file("days.csv", "time,x\n03/04/2024,1"));
    let refused = deployment.refusal(&upload);
    assert_contains(&refused, "set the date order to dmy or mdy, with --date-order");
}

#[test]
fn a_job_survives_the_loss_of_its_optimizer_and_can_be_cancelled() {
    let (mut deployment, _) = start();
    let start =
        "jobs start --rule-set fleet --dataset first --rule fuel_theft --method harmony --no-wait";
    deployment.manage(&format!("{start} --evaluations 100000"));
    deployment.manage(&format!("{start} --evaluations 10"));
    let mut workers = Vec::new();
    for (signal, deaths) in [(Signal::TERM, 0), (Signal::KILL, 0), (Signal::CONT, 1)] {
        let mut worker = deployment.installation.serve(&["optimizer"]);
        wait_until("the worker to take the long job", || worker.log().contains("\"job\":1"));
        wait_until("progress", || wait_for_job(&deployment, 1, "running")["evaluations_done"] != 0);
        assert_eq!(wait_for_job(&deployment, 1, "running")["lost_workers"], deaths);
        worker.signal(signal);
        if signal != Signal::CONT {
            worker.wait();
        }
        workers.push(worker);
    }
    deployment.manage("jobs cancel 1");
    deployment.manage(&format!("{start} --evaluations 10"));
    wait_for_job(&deployment, 3, "done");
    wait_for_job(&deployment, 1, "cancelled");
    deployment.add("optimizer");
    let [second, third] =
        [2, 3].map(|number| deployment.manage(&format!("jobs show {number} --wait --format json")));
    assert_eq!(second, third);
}
