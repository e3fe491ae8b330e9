//! A harness for the forecaster, and tests of `ForecastMethod::Paper`: the counting method of the
//! paper that the crate's documentation cites.

mod cascade;
mod learned;
mod windows;

use portent_event::{Period, Value};

use super::*;
use crate::Estimate;

const SCHEMAS: &str = "create schema E1(); create schema E2(); create schema E3();
    create schema A(truck string, x double, colour string);
    create schema B(truck string, x double, colour string);";

/// An engine and a forecaster, with all their output.
struct Harness {
    program: Program,
    engine: Engine,
    forecaster: Forecaster,
    /// The output so far, each entry with its time in milliseconds.
    log: Vec<(i64, Logged)>,
}

/// One recorded output of the forecaster.
#[derive(Debug)]
enum Logged {
    Match(Vec<Value>),
    Forecast(Estimate),
    /// An attempt has ended. True if it fired.
    Outcome(bool),
    Withdrawal,
}

impl Harness {
    fn new(rules: &str, options: &Options) -> Self {
        let compiled = portent_epl::compile(&format!("{SCHEMAS} {rules}"), &Default::default());
        let program = compiled.program.unwrap_or_else(|| panic!("{:?}", compiled.diagnostics));
        let mut progress = portent_engine::Options::default();
        progress.progress = true;
        let engine = Engine::new(&program, &progress);
        Self { engine, forecaster: Forecaster::new(&program, options), program, log: Vec::new() }
    }

    /// Sends an event, and returns the last forecast that it gives.
    fn event(&mut self, ty: &str, time_ms: i64, values: Vec<Value>) -> Option<Estimate> {
        let (mut batch, mut last) = (Batch::default(), None);
        let ty = self.program.schemas().find(ty).unwrap();
        batch.push_event(Timestamp::from_millis(time_ms), ty, values);
        self.forecaster.process(&mut self.engine, &batch, &mut |report| {
            let (time, entry) = match report {
                ForecasterOutput::Result(Output::Match(row)) => {
                    (row.time, Logged::Match(row.values.to_vec()))
                }
                ForecasterOutput::Attempt {
                    time,
                    update: AttemptUpdate::Forecast(estimate),
                    ..
                } => (time, Logged::Forecast(last.insert(estimate.clone()).clone())),
                ForecasterOutput::Attempt {
                    time,
                    update: AttemptUpdate::Outcome { fired },
                    ..
                } => (time, Logged::Outcome(fired)),
                ForecasterOutput::Attempt { time, .. } => (time, Logged::Withdrawal),
                ForecasterOutput::Result(_) => return,
            };
            self.log.push((time.millis(), entry));
        });
        last
    }

    /// Sends an event of type `A`, `B` or `C`, and returns the last forecast that it gives.
    fn truck_event(&mut self, ty: &str, time_ms: i64, truck: &str, x: f64) -> Option<Estimate> {
        self.event(ty, time_ms, vec![truck.into(), x.into(), "red".into()])
    }

    /// Sends the event `E<step>`. Returns its forecast's probability and interval in milliseconds.
    fn send(&mut self, step: u8, time_ms: i64) -> Option<(f64, i64, i64)> {
        let forecast = self.event(&format!("E{step}"), time_ms, Vec::new())?;
        Some((forecast.probability, forecast.earliest.millis(), forecast.latest.millis()))
    }

    fn score(&self) -> &Scorecard {
        self.forecaster.scorecard(0).unwrap()
    }

    /// How often the first rule fired after these steps, and how often they occurred.
    fn edge(&self, steps: &[&str]) -> (u64, u64) {
        let edge = self.forecaster.graph(0).into_iter().find(|edge| edge.steps == steps).unwrap();
        (edge.fires, edge.frequency)
    }
}

/// A rule whose three steps may come in any order.
const INTERSECTION: &str = "CONDITION E1 AND E2 AND E3 ACTION new Derived()";
/// Options that select the paper's counting method, and report only predictions.
const PAPER: Options = Options {
    method: ForecastMethod::Paper,
    min_probability: None,
    precision: None,
    report_all: false,
};
/// Options that select the paper's counting method, and report every forecast.
const REPORT_ALL: Options = Options { report_all: true, ..PAPER };
/// Options that select the learned method, and report every forecast.
const LEARN_ALL: Options = Options { method: ForecastMethod::Learned, ..REPORT_ALL };

#[test]
fn reproduces_the_papers_table_1_and_worked_example() {
    let mut test = Harness::new(INTERSECTION, &Options { min_probability: Some(0.75), ..PAPER });
    let graph = test.forecaster.models[0].as_mut().unwrap().graph_mut();
    for (state, frequency) in [(0b001, 55), (0b010, 34), (0b100, 42), (0b011, 30), (0b111, 24)] {
        graph.seed(state, 24, frequency);
    }

    assert_eq!(test.send(2, 0), None);
    assert_eq!(test.edge(&["E2"]), (24, 35));

    let (probability, ..) = test.send(1, 1).unwrap();
    assert_eq!(test.edge(&["E1"]), (24, 56));
    assert_eq!(test.edge(&["E1", "E2"]), (24, 31));
    // The paper gives 24/31 here, because it counts this attempt, which is still open, as a
    // failure.
    assert_eq!(probability, 24.0 / 30.0);

    // The paper's Table 1 lists the third event and the firing separately. Here they happen
    // together.
    test.send(3, 2);
    assert_eq!(test.edge(&["E3"]), (25, 43));
    assert_eq!(test.edge(&["E1", "E2", "E3"]), (25, 25));
    assert!(test.forecaster.graph(0).iter().all(|edge| edge.fires == 25));

    test.send(1, 4);
    assert_eq!(test.edge(&["E1"]), (25, 57));
}

#[test]
fn a_set_of_steps_counts_only_firings_of_attempts_that_reached_it() {
    // For these events, the algorithm as printed in the paper gives the impossible probability 2.
    let mut test = Harness::new(INTERSECTION, &REPORT_ALL);
    let forecasts: Vec<_> =
        (0..).zip([1, 2, 3, 1, 2, 3, 1, 3]).map(|(time, step)| test.send(step, time)).collect();
    assert_eq!(forecasts[7].unwrap().0, 0.5);
    assert_eq!(test.edge(&["E1", "E3"]), (0, 1));
}

#[test]
fn the_graph_marks_the_minimal_sets_of_steps_that_reach_the_threshold() {
    let mut test = Harness::new(INTERSECTION, &Options { min_probability: Some(0.7), ..PAPER });
    let graph = test.forecaster.models[0].as_mut().unwrap().graph_mut();
    for (state, frequency) in [(1, 30), (2, 50), (4, 60), (3, 25), (6, 30), (7, 24)] {
        graph.seed(state, 24, frequency);
    }
    let smallest = test.forecaster.graph(0).into_iter().filter(|edge| edge.is_smallest);
    assert_eq!(Vec::from_iter(smallest.map(|edge| edge.steps.join(" "))), ["E1", "E2 E3"]);
}

#[test]
fn the_time_interval_spans_typical_past_waits_and_ends_by_the_deadline() {
    let mut test =
        Harness::new("CONDITION E1 -> E2 -> E3 WITHIN 100 msec ACTION new Derived()", &REPORT_ALL);
    assert_eq!(test.send(1, 0), Some((0.5, 0, 100)));
    for wait in 1..=29 {
        test.send(1, wait * 1000);
        test.send(2, wait * 1000);
        test.send(3, wait * 1000 + wait);
    }
    assert_eq!(test.send(1, 50_000), Some((29.0 / 30.0, 50_003, 50_027)));
    assert_eq!(test.send(2, 50_090), Some((1.0, 50_093, 50_100)));
}

#[test]
fn scores_each_attempt_at_its_first_forecast_over_the_threshold() {
    let rule =
        "@anticipate(min_probability=0.6) CONDITION E1 -> E2 WITHIN 10 msec ACTION new Derived()";
    let mut test = Harness::new(rule, &PAPER);
    // The five attempts get these probabilities: 1/2 (fires), 1 (fires), 1 (fails), 2/3 (fires) and
    // 3/4 (stays open).
    for (step, time) in [(1, 0), (2, 1), (1, 20), (2, 22), (1, 40), (1, 60), (2, 66), (1, 80)] {
        test.send(step, time);
    }
    let score = test.forecaster.scorecard(0).unwrap();
    assert_eq!((score.attempts, score.fired, score.failed), (5, 3, 1));
    assert_eq!((score.precision(), score.recall()), (Some(2.0 / 3.0), Some(2.0 / 3.0)));
    assert_eq!(score.anticipation(), Some(Period::from_millis(4)));
    assert!((score.brier_score().unwrap() - (0.25 + 1.0 + 1.0 / 9.0) / 4.0).abs() < 1e-12);
}

#[test]
fn a_pattern_gets_the_same_forecasts_as_the_equivalent_condition_rule() {
    let stream = [1, 2, 3, 1, 2, 2, 3, 3, 1, 3, 2, 3, 1];
    for (condition, pattern) in [
        ("E1 -> E2 -> E3", "every (E1 -> E2 -> E3)"),
        ("E1 -> E2 -> E3 WITHIN 3 msec", "every E1 -> (E2 -> E3) where timer:within(3 msec)"),
        ("E1 AND E2 AND E3 WITHIN 1 day", "every (E1 and E2 and E3)"),
    ] {
        let probabilities = |rule: String| {
            let mut test = Harness::new(&rule, &REPORT_ALL);
            let steps = (0..).zip(stream);
            Vec::from_iter(steps.map(|(time, step)| test.send(step, time).map(|f| f.0)))
        };
        let expected = probabilities(format!("CONDITION {condition} ACTION new Derived()"));
        assert!(expected.iter().flatten().count() >= 7);
        let found = probabilities(format!("select 1 from pattern [{pattern}]"));
        assert_eq!(found, expected, "{pattern}");
    }
}
