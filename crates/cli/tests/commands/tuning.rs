//! Tests `portent backtest` and `portent tune`.

use serde_json::json;

use crate::support::{LOW_TANK, TestDir, example};

/// The flags that name the rules and training data of `examples/paper-fuel`.
const PAPER_FLAGS: &str = "--rules rules.epl --events train.csv --labels train_labels.csv";

/// A test directory with the files of `examples/paper-fuel`.
fn paper_folder() -> TestDir {
    let names = ["rules.epl", "train.csv", "train_labels.csv", "test.csv", "test_labels.csv"];
    let add = |folder: TestDir, name| folder.with(name, example(&format!("paper-fuel/{name}")));
    names.into_iter().fold(TestDir::new(), add)
}

#[test]
fn a_backtest_compares_two_versions() {
    let flags = format!("backtest {PAPER_FLAGS} --set mu=21 --against rules.epl");
    let result = paper_folder().portent(&format!("{flags} --format json")).json();
    // The smallest theft is a drop of exactly 21, and the rule needs a drop of more than `mu`. So
    // with `mu=21` it misses that theft.
    assert_eq!(result["sample"]["precision"], json!(1.0));
    assert_eq!(result["episode"]["recall"], json!(0.75));
    assert_eq!(result["against"]["sample"]["f1"], 1.0);
    assert_eq!(result["lost"][0]["start"], 1_480_000_950_000_i64);
    assert_eq!(result["gained"], json!([]));
    let table = paper_folder().portent(&flags).exits(0).stdout;
    assert!(table.contains("Missed, and found by the other version: 1"), "{table}");
}

#[test]
fn the_tuned_file_scores_what_tune_reported() {
    let rules = example("paper-fuel/rules.epl").replace("mu = 10", "mu = 90");
    let folder = paper_folder().with("rules.epl", rules);
    let tune = format!(
        "tune {PAPER_FLAGS} --test-events test.csv --test-labels test_labels.csv --evaluations 20 \
         --format json --out tuned.epl --report report.html"
    );
    let result = folder.portent(&tune).json();
    assert_eq!(result["evaluations"], 20);
    assert_eq!(result["test"]["sample"]["f1"], json!(1.0));
    assert!(result["best_parameters"]["mu"].is_number());
    assert!(result["parameters"]["beta"].is_number());
    assert!(folder.read("tuned.epl").starts_with("// Equation 2"));
    assert!(folder.read("report.html").contains("Convergence"));
    let again = format!("backtest {} --format json", PAPER_FLAGS.replace("rules.epl", "tuned.epl"));
    assert_eq!(folder.portent(&again).json(), result["train"]);
}

#[test]
fn the_fleets_theft_rule_is_tuned_on_the_simulators_labels() {
    let folder = TestDir::new().with("fleet.epl", example("fleet.epl"));
    let simulate = "simulate --scenario fuel-theft --trucks 2 --duration 10min --labels labels.csv";
    let events = folder.portent(simulate).exits(0).stdout;
    let tune =
        "tune --rules fleet.epl --events events --labels labels.csv --evaluations 10 --format json";
    let result = folder.with("events", events).portent(tune).json();
    let tuned: Vec<_> = result["parameters"].as_object().unwrap().keys().collect();
    assert_eq!(tuned, ["theft_litres", "theft_readings"]);
    assert!(result["score"].as_f64() > result["present_score"].as_f64());
}

#[test]
fn labels_are_read_with_the_events_time_flags() {
    let folder = TestDir::new()
        .with("rules.epl", LOW_TANK)
        .with("events", "time,truck,litres\n2024-03-04T09:00:00Z,A,10\n")
        .with("labels", "time\n04/03/2024 10:00\n");
    let backtest = "backtest --rules rules.epl --events events --labels labels --format json";
    folder.portent(backtest).exits(1).says("labels:2: `04/03/2024 10:00` may have the day");
    let in_utc = folder.portent(&format!("{backtest} --date-order dmy"));
    in_utc.exits(1).says("no label matches an event");
    let result = folder.portent(&format!("{backtest} --date-order dmy --time-zone +01:00")).json();
    assert_eq!(result["sample"]["f1"], 1.0);
}

#[test]
fn faults_exit_1_and_wrong_usage_exits_2() {
    let folder =
        paper_folder().with("plain.epl", example("paper-fuel/rules.epl").replace("@tune", "@tag"));
    let tune = |flags: &str| folder.portent(&format!("tune {PAPER_FLAGS} --evaluations 2 {flags}"));
    let plain = format!("tune {}", PAPER_FLAGS.replace("rules.epl", "plain.epl"));
    folder.portent(&plain).exits(1).says("there is nothing to tune");
    tune("--out missing/tuned.epl").exits(1).says("cannot write missing/tuned.epl");
    tune("--objective accuracy").exits(2).says("expected f1");
    tune("--test-events test.csv").exits(2);
    tune("--set nu=1").exits(2).says("there is no variable `nu`");
}

#[test]
fn a_backtest_scores_alarms_as_they_would_be_delivered() {
    let delivered = |alarm: &str| {
        let rules = format!(
            "create schema Tank(truck string, litres double);
             @name('low') {alarm} select truck, litres from Tank(litres < 60);
             @name('full') select truck from Tank(litres > 95);"
        );
        // One reading a minute: a single low value, and later a labelled period in which `litres`
        // hovers around 50, the limit that the `@alarm` annotations below set.
        let litres = [90, 40, 90, 90, 90, 90, 40, 40, 55, 55, 55, 40, 40, 90];
        let rows =
            (0..).zip(litres).map(|(minute, litres)| format!("{},T1,{litres}\n", 60_000 * minute));
        let folder = TestDir::new()
            .with("rules.epl", rules)
            .with("events.csv", format!("time,truck,litres\n{}", String::from_iter(rows)))
            .with("labels.csv", "start,end\n360000,720000\n");
        folder.portent(
            "backtest --rules rules.epl --events events.csv --labels labels.csv --rule low \
             --time-unit ms --delivered --format json",
        )
    };
    let limit = "level=3, value='litres', below=50";
    for (more, [alarms, repeats, false_alarms, hits]) in [
        ("off_delay='90 sec'", [3, 1, 1, 1]),
        ("off_delay='90 sec', deadband=10", [2, 0, 1, 1]),
        ("off_delay='90 sec', deadband=10, on_delay='1 min'", [1, 0, 0, 1]),
        ("cleared_by='full'", [2, 0, 1, 1]),
        ("cleared_by='full', deadband=10", [1, 0, 1, 0]),
    ] {
        let score = &delivered(&format!("@alarm({limit}, {more})")).json()["delivered"];
        let found = ["alarms", "repeats", "false_alarms", "hits"].map(|key| &score[key]);
        assert_eq!(found, [alarms, repeats, false_alarms, hits], "{more}");
    }
    delivered("").exits(1).says("no alarm comes of `low`");
}
