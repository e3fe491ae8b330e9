//! From live events to a tuned rule, through the optimizer.

use portent_testing::{Nats, Process, Signal, wait_for};
use serde_json::Value;

use crate::deployment::Deployment;
use crate::harness::{command, error_of, example, json_lines, portent, wait_until};

/// The fleet's theft threshold, and one so low that slosh and noise count as theft.
const THRESHOLDS: [&str; 2] = ["theft_litres = 25", "theft_litres = 0.5"];

struct System {
    deployment: Deployment,
    server: String,
}

impl System {
    /// An installation with a labelled data set `first`, of 20 minutes of a fleet.
    fn start() -> (Self, Vec<(String, i64, i64)>) {
        let deployment = Deployment::replay(Nats::start(), "vehicle", 4);
        let system = Self { server: deployment.server(), deployment };
        let rules = std::fs::read_to_string(example("fleet.epl")).unwrap();
        assert!(rules.contains(THRESHOLDS[0]));
        system
            .deployment
            .apply(&system.file("fleet.epl", &rules.replace(THRESHOLDS[0], THRESHOLDS[1])));
        let (labels, thefts) = system.send_fleet(1, "2025-03-03T07:00:00Z");
        system.manage("datasets capture first --type Sensor");
        system.manage(&format!("datasets label first {labels}"));
        (system, thefts)
    }

    fn file(&self, name: &str, content: &str) -> String {
        self.deployment.installation.file(name, content)
    }

    fn arguments<'a>(&'a self, line: &'a str) -> Vec<&'a str> {
        line.split(' ').chain(["--server", &self.server]).collect()
    }

    fn manage(&self, line: &str) -> String {
        portent(&self.arguments(line))
    }

    /// Sends a fleet's events, and waits until they are matched. Returns the file of labels, and
    /// each theft's vehicle, start and end.
    fn send_fleet(&self, seed: u32, start: &str) -> (String, Vec<(String, i64, i64)>) {
        let (labels, seed) = (self.file("labels.csv", ""), seed.to_string());
        let simulate = ["simulate", "--trucks", "20", "--duration", "20min", "--seed", &seed];
        let events = portent(&[&simulate[..], &["--start", start, "--labels", &labels]].concat());
        let matched = || {
            self.deployment.first("matcher").metric("portent_processed_total", "stage=\"matcher\"")
        };
        let all = matched() + events.lines().count() as f64;
        self.deployment.send(&self.file("events.jsonl", &events));
        wait_until("the events to be matched", || matched() == all);
        let theft = |row: &str| {
            let [start, end, vehicle, kind] = row.split(',').collect::<Vec<_>>()[..] else {
                panic!()
            };
            (kind == "fuel-theft")
                .then(|| (vehicle.into(), start.parse().unwrap(), end.parse().unwrap()))
        };
        let thefts = std::fs::read_to_string(&labels).unwrap().lines().filter_map(theft).collect();
        (labels, thefts)
    }

    /// For one version of the rules: how many matches are false, and how many thefts have a match.
    fn score_version(&self, version: u64, thefts: &[(String, i64, i64)]) -> (usize, usize) {
        let tail = "tail --from-start --ids --forecasts off --idle-exit 1s --format jsonl";
        let mut alarms = json_lines(&self.manage(tail));
        alarms.retain(|row| row["rule"] == "fuel_theft" && row["version"] == version);
        let shows = |alarm: &Value, (vehicle, start, end): &(String, i64, i64)| {
            alarm["entity"] == **vehicle
                && (*start..end + 60_000).contains(&alarm["time"].as_i64().unwrap())
        };
        let false_alarms =
            alarms.iter().filter(|alarm| !thefts.iter().any(|theft| shows(alarm, theft)));
        let found = thefts.iter().filter(|theft| alarms.iter().any(|alarm| shows(alarm, theft)));
        (false_alarms.count(), found.count())
    }

    fn wait_for_job(&self, number: usize, state: &str) -> Value {
        wait_for(&format!("job {number} to be {state}"), || {
            let jobs = json_lines(&self.manage("jobs list --format jsonl"));
            jobs.into_iter().find(|job| job["number"] == number && job["state"] == state)
        })
    }
}

#[test]
fn a_promoted_rule_raises_fewer_false_alarms() {
    let (mut system, thefts) = System::start();
    let (false_before, _) = system.score_version(1, &thefts);
    system.deployment.add("optimizer");
    let start = "jobs start --rule-set fleet --dataset first --rule fuel_theft --evaluations 30 --format json";
    let tuning: Value = serde_json::from_str(&system.manage(start)).unwrap();
    assert!(tuning["parameters"]["theft_litres"].as_f64().unwrap() > 4.0, "{tuning}");
    assert_eq!(system.manage("jobs promote 1"), "fleet: version 2 is in effect\n");
    assert!(system.manage("rules show fleet").contains("// The fuel level is falling"));

    let (_, thefts) = system.send_fleet(2, "2025-03-03T08:00:00Z");
    let (false_after, found) = system.score_version(2, &thefts);
    assert!(
        false_before > 50 && false_after < false_before / 10,
        "{false_before}, then {false_after}"
    );
    assert!(found > 0 && found == thefts.len(), "{found} of {} thefts", thefts.len());

    system.manage("rules rollback fleet");
    assert!(error_of(&system.arguments("jobs promote 1")).contains("has changed since"));
    let nothing = error_of(&system.arguments(
        "jobs start --rule-set fleet --dataset first --rule low_fuel --kind fuel-theft",
    ));
    assert!(nothing.contains("@tune"), "{nothing}");
    for (labels, error) in [
        ("time,vehicle\n2031-01-01 10:00,TRK-00001", "the labels match no event"),
        ("time,vehicle\n2025-03-03 07:10,TRK-99999", "TRK-99999"),
    ] {
        let label = format!("datasets label first --replace {}", system.file("wrong.csv", labels));
        let mut labelling = Process::start(&mut command(&system.arguments(&label)));
        let output = if labelling.wait().success() {
            error_of(&system.arguments(start))
        } else {
            labelling.log()
        };
        assert!(output.contains(error), "{output}");
    }
    system.manage("datasets remove first");
    assert_eq!(system.manage("datasets list"), "");
}

#[test]
fn an_uploaded_file_may_be_in_any_order_and_a_bad_line_refuses_it_unless_skipped() {
    let deployment = Deployment::replay(Nats::start(), "vehicle", 1);
    let system = System { server: deployment.server(), deployment };
    let rows = "time;vehicle;litres\n2025-03-03 07:02;T1;1,5\nsoon;T1;2\n2025-03-03 07:00;T2;3\n";
    let upload = format!("datasets upload tanks {}", system.file("tanks.csv", rows));
    let refused = error_of(&system.arguments(&upload));
    assert!(refused.contains("tanks.csv") && refused.contains("line 3"), "{refused}");
    assert_eq!(system.manage("datasets list"), "");

    let stored = system.manage(&format!("{upload} --skip-bad-lines"));
    let row = Vec::from_iter(stored.lines().last().unwrap().split_whitespace());
    for cell in ["tanks", "2", "2025-03-03T07:00:00.000Z", "2025-03-03T07:02:00.000Z"] {
        assert!(row.contains(&cell), "no {cell} in {stored}");
    }
    assert!(error_of(&system.arguments(&upload)).contains("remove it first"));

    let upload =
        format!("datasets upload days {}", system.file("days.csv", "time,x\n03/04/2024,1"));
    let refused = error_of(&system.arguments(&upload));
    assert!(refused.contains("set the date order to dmy or mdy, with --date-order"), "{refused}");
}

#[test]
fn a_job_outlives_its_worker_and_can_be_cancelled() {
    let (mut system, _) = System::start();
    let start =
        "jobs start --rule-set fleet --dataset first --rule fuel_theft --method harmony --no-wait";
    system.manage(&format!("{start} --evaluations 100000"));
    system.manage(&format!("{start} --evaluations 10"));
    let mut workers = Vec::new();
    for (signal, deaths) in [(Signal::TERM, 0), (Signal::KILL, 0), (Signal::CONT, 1)] {
        let mut worker = system.deployment.installation.serve(&["optimizer"]);
        wait_until("the worker to take the long job", || worker.log().contains("\"job\":1"));
        wait_until("progress", || system.wait_for_job(1, "running")["evaluations_done"] != 0);
        assert_eq!(system.wait_for_job(1, "running")["lost_workers"], deaths);
        worker.signal(signal);
        if signal != Signal::CONT {
            worker.wait();
        }
        workers.push(worker);
    }
    system.manage("jobs cancel 1");
    system.manage(&format!("{start} --evaluations 10"));
    system.wait_for_job(3, "done");
    system.wait_for_job(1, "cancelled");
    system.deployment.add("optimizer");
    let [second, third] =
        [2, 3].map(|number| system.manage(&format!("jobs show {number} --wait --format json")));
    assert_eq!(second, third);
}
