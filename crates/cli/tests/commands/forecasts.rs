//! Tests which forecasts `portent run` prints.

use serde_json::{Value as Json, json};

use crate::support::{CommandOutput, example, run};

/// Runs the example `driver.epl` on its events.
fn run_driver(flags: &str) -> CommandOutput {
    run(&example("driver.epl"), example("driver.jsonl"), flags).exits(0)
}

/// The value of `key` in each line.
fn column(lines: &[Json], key: &str) -> Vec<Json> {
    lines.iter().map(|line| line[key].clone()).collect()
}

#[test]
fn forecasts_off_prints_the_same_matches_and_nothing_else() {
    let done = run_driver("--forecasts off");
    assert_eq!(done.lines("match"), run_driver("--forecasts all").lines("match"));
    assert_eq!(done.stdout.lines().count(), 9);
}

#[test]
fn the_paper_model_forecasts_the_fraction_of_earlier_attempts_that_fired_from_each_state() {
    let forecasts = run_driver("--forecasts all --model paper").lines("forecast");
    assert_eq!(forecasts.len(), 12 + 10);
    let first = json!([0.5, 0.5, 1.0, 1.0, 1.0, 2.0 / 3.0, 1.0, 0.75]);
    assert_eq!(json!(column(&forecasts[..8], "probability")), first);
    for forecast in forecasts {
        let times = ["time", "earliest", "latest"].map(|key| forecast[key].as_i64().unwrap());
        assert!(times.is_sorted(), "{forecast}");
    }
}

#[test]
fn by_default_an_attempt_prints_its_first_forecast_to_reach_the_threshold_and_its_outcome() {
    let mut expected = run_driver("--forecasts all --model paper").lines("forecast");
    expected.retain(|forecast| forecast["probability"].as_f64().unwrap() >= 0.85);
    expected.dedup_by_key(|forecast| forecast["attempt"].clone());
    assert!((1..12).contains(&expected.len()));

    let done = run_driver("--min-probability 0.85 --model paper");
    assert_eq!(done.lines("forecast"), expected);
    assert_eq!(column(&done.lines("outcome"), "attempt"), column(&expected, "attempt"));
}

#[test]
fn the_summary_scores_the_predictions() {
    // With a threshold of 0, each of the 12 attempts is predicted at its first event, when the door
    // opens. Nine of them fire (a precision of 0.75, a recall of 1), on average 8.3 s later.
    let done = run_driver("--min-probability 0");
    assert_eq!(done.summary("driver_occupant")[..7], ["9", "12", "0", "0.75", "1.00", "8.3", "s"]);
}

#[test]
fn cutting_a_log_short_changes_no_earlier_forecast() {
    let events = example("driver.jsonl");
    let whole = run_driver("--forecasts all").stdout;
    for length in [7, 16, 25] {
        let start: String = events.split_inclusive('\n').take(length).collect();
        let cut = run(&example("driver.epl"), start, "--forecasts all").exits(0).stdout;
        assert!(cut.contains("forecast") && whole.starts_with(&cut));
    }
}

#[test]
fn a_run_loads_the_models_that_another_run_saved() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("models").display().to_string();
    let cold = run_driver(&format!("--forecasts all --save-models {file} --scorecards"));
    assert!(
        cold.stderr.contains("OpenDriverDoorEvent, Fasten") && cold.stderr.contains("happened")
    );
    let warm = run_driver(&format!("--forecasts all --load-models {file}"));
    let first = |done: &CommandOutput| done.lines("forecast")[0]["probability"].as_f64().unwrap();
    assert!(first(&cold) == 0.5 && first(&warm) > 0.6);

    std::fs::write(&file, "junk").unwrap();
    let refused = run(&example("driver.epl"), "", &format!("--load-models {file}")).exits(1);
    assert!(refused.stderr.contains("is not a file of models"));
}

#[test]
fn a_pattern_is_forecast_like_the_equivalent_condition_statement() {
    let schemas =
        "create schema A(k string); create schema B(k string); create schema C(k string);";
    let events = "type,time,k\nA,0,x\nA,1,y\nB,2,x\nC,3,x\nB,4,y\nA,2000,x\nB,2001,x\nC,2002,x\n";
    let [condition, pattern] = [
        "CONDITION A AS a -> B -> C PARTITION BY k WITHIN 1 sec ACTION new Done(a.k)",
        "select a.k as k from pattern
         [every a=A -> (B(k = a.k) -> C(k = a.k)) where timer:within(1 sec)]",
    ]
    .map(|rule| run(&format!("{schemas} @name('r') {rule};"), events, "--forecasts all").exits(0));
    assert_eq!(json!(column(&condition.lines("outcome"), "fired")), json!([true, false, true]));
    assert_eq!(pattern.stdout, condition.stdout);
}
