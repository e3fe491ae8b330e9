use portent_engine::Engine;
use portent_event::{Event, Period, Record};

use super::*;

/// An engine and a forecaster for one rule over the field-less types `E1`, `E2` and `E3`.
struct Rig {
    program: Program,
    engine: Engine,
    forecaster: Forecaster,
}

impl Rig {
    fn new(rule: &str, options: &Options) -> Self {
        let source = format!("create schema E1(); create schema E2(); create schema E3(); {rule}");
        let program = portent_epl::compile(&source, &Default::default()).program.unwrap();
        let mut progress = portent_engine::Options::default();
        progress.progress = true;
        Self {
            engine: Engine::new(&program, &progress),
            forecaster: Forecaster::new(&program, options),
            program,
        }
    }

    /// The probability and the range, in milliseconds, of the forecast that the event gives.
    fn send(&mut self, step: u8, time_ms: i64) -> Option<(f64, i64, i64)> {
        let ty = self.program.schemas().find(&format!("E{step}")).unwrap();
        let record = Record {
            time: Timestamp::from_millis(time_ms),
            event: Some(Event { ty, values: &[] }),
        };
        let mut last = None;
        self.engine.handle(record, &mut |output| {
            if let Some(Report::Forecast(forecast)) = self.forecaster.handle(output) {
                last = Some((
                    forecast.probability,
                    forecast.earliest.millis(),
                    forecast.latest.millis(),
                ));
            }
        });
        last
    }

    fn edge(&self, steps: &[&str]) -> (u64, u64) {
        let edge = self.forecaster.graph(0).into_iter().find(|edge| edge.steps == steps).unwrap();
        (edge.fires, edge.frequency)
    }
}

const INTERSECTION: &str = "CONDITION E1 AND E2 AND E3 ACTION new Derived()";
const REPORT_ALL: Options = Options { min_probability: None, report_all: true };

#[test]
fn reproduces_table_1_and_the_worked_example() {
    let mut rig =
        Rig::new(INTERSECTION, &Options { min_probability: Some(0.75), report_all: false });
    let graph = &mut rig.forecaster.models[0].as_mut().unwrap().graph;
    for (state, frequency) in [(0b001, 55), (0b010, 34), (0b100, 42), (0b011, 30), (0b111, 24)] {
        graph.seed(state, 24, frequency);
    }

    assert_eq!(rig.send(2, 0), None);
    assert_eq!(rig.edge(&["E2"]), (24, 35));

    let (probability, ..) = rig.send(1, 1).unwrap();
    assert_eq!(rig.edge(&["E1"]), (24, 56));
    assert_eq!(rig.edge(&["E1", "E2"]), (24, 31));
    // The paper's 24/31 counts this very attempt, which is still open, as a failure.
    assert_eq!(probability, 24.0 / 30.0);

    // The table has a row for the third event and another for the firing. Here they are one step.
    rig.send(3, 2);
    assert_eq!(rig.edge(&["E3"]), (25, 43));
    assert_eq!(rig.edge(&["E1", "E2", "E3"]), (25, 25));
    assert!(rig.forecaster.graph(0).iter().all(|edge| edge.fires == 25));

    rig.send(1, 4);
    assert_eq!(rig.edge(&["E1"]), (25, 57));
}

#[test]
fn a_state_is_credited_only_with_its_own_firings() {
    // As printed, the algorithm ends this stream with p = 2.
    let mut rig = Rig::new(INTERSECTION, &REPORT_ALL);
    let forecasts: Vec<_> =
        (0..).zip([1, 2, 3, 1, 2, 3, 1, 3]).map(|(time, step)| rig.send(step, time)).collect();
    assert_eq!(forecasts[7].unwrap().0, 0.5);
    assert_eq!(rig.edge(&["E1", "E3"]), (0, 1));
}

#[test]
fn the_range_is_the_middle_of_past_waits_cut_at_the_deadline() {
    let mut rig =
        Rig::new("CONDITION E1 -> E2 -> E3 WITHIN 100 msec ACTION new Derived()", &REPORT_ALL);
    assert_eq!(rig.send(1, 0), Some((0.5, 0, 100)));
    for wait in 1..=29 {
        rig.send(1, wait * 1000);
        rig.send(2, wait * 1000);
        rig.send(3, wait * 1000 + wait);
    }
    assert_eq!(rig.send(1, 50_000), Some((29.0 / 30.0, 50_003, 50_027)));
    assert_eq!(rig.send(2, 50_090), Some((1.0, 50_093, 50_100)));
}

#[test]
fn scores_each_attempt_at_its_first_forecast_over_the_threshold() {
    let rule =
        "@anticipate(min_probability=0.6) CONDITION E1 -> E2 WITHIN 10 msec ACTION new Derived()";
    let mut rig = Rig::new(rule, &Options::default());
    // Forecast 1/2 and fired, 1 and fired, 1 and failed, 2/3 and fired, 3/4 and still open.
    for (step, time) in [(1, 0), (2, 1), (1, 20), (2, 22), (1, 40), (1, 60), (2, 66), (1, 80)] {
        rig.send(step, time);
    }
    let score = rig.forecaster.scorecard(0).unwrap();
    assert_eq!((score.attempts, score.fired, score.failed), (5, 3, 1));
    assert_eq!((score.precision(), score.recall()), (Some(2.0 / 3.0), Some(2.0 / 3.0)));
    assert_eq!(score.anticipation(), Some(Period::from_millis(4)));
    assert!((score.brier_score().unwrap() - (0.25 + 1.0 + 1.0 / 9.0) / 4.0).abs() < 1e-12);
}

#[test]
fn a_pattern_is_forecast_like_the_condition_of_the_same_shape() {
    let stream = [1, 2, 3, 1, 2, 2, 3, 3, 1, 3, 2, 3, 1];
    for (condition, pattern) in [
        ("E1 -> E2 -> E3", "every (E1 -> E2 -> E3)"),
        ("E1 -> E2 -> E3 WITHIN 3 msec", "every E1 -> (E2 -> E3) where timer:within(3 msec)"),
        ("E1 AND E2 AND E3 WITHIN 1 day", "every (E1 and E2 and E3)"),
    ] {
        let probabilities = |rule: String| {
            let mut rig = Rig::new(&rule, &REPORT_ALL);
            (0..)
                .zip(stream)
                .map(|(time, step)| rig.send(step, time).map(|f| f.0))
                .collect::<Vec<_>>()
        };
        let expected = probabilities(format!("CONDITION {condition} ACTION new Derived()"));
        assert!(expected.iter().flatten().count() >= 7);
        assert_eq!(
            probabilities(format!("select 1 from pattern [{pattern}]")),
            expected,
            "{pattern}"
        );
    }
}
