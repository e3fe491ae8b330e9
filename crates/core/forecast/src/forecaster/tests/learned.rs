//! Tests of `ForecastMethod::Learned` on rules that match a sequence of events.

use super::*;

const RULE: &str = "CONDITION A AS a -> B AS b PARTITION BY truck WITHIN 1 sec
    ACTION new Done(a.truck, b.x, b.colour)";

/// Runs attempts two seconds apart, each with a random `x`. With the probability `chance(x)`, `B`
/// comes after 100 to 300 ms, with twice that `x`.
fn train(test: &mut Harness, attempts: std::ops::Range<i64>, chance: impl Fn(f64) -> f64) {
    for attempt in attempts {
        let mut rng = fastrand::Rng::with_seed(attempt as u64);
        let (time, x) = (attempt * 2_000, rng.f64() * 100.0);
        test.truck_event("A", time, "T", x);
        if rng.f64() < chance(x) {
            test.truck_event("B", time + rng.i64(100..=300), "T", 2.0 * x);
        }
    }
}

/// A chance of firing that is high if `x` is over 50, and otherwise low.
fn if_high(x: f64) -> f64 {
    if x > 50.0 { 0.95 } else { 0.05 }
}

#[test]
fn a_forecast_depends_on_event_fields_and_names_them_as_reasons() {
    let mut test = Harness::new(RULE, &LEARN_ALL);
    train(&mut test, 0..1_000, if_high);
    assert!(test.truck_event("A", 2_000_000, "T", 15.0).unwrap().probability < 0.15);
    let high = test.truck_event("A", 2_002_000, "T", 85.0).unwrap();
    assert!(high.probability > 0.85, "{high:?}");
    assert!(high.reasons[0].name == "A.x" && high.reasons[0].effect > 0.2, "{high:?}");
    assert_eq!(high.missing, ["B"]);

    assert_eq!((&high.values[0], &high.values[2]), (&"T".into(), &"red".into()));
    assert!((high.values[1].as_double().unwrap() - 170.0).abs() < 1e-6);
    assert_eq!(high.estimated, 0b110);
    assert!((0.72..0.88).contains(&test.score().coverage().unwrap()));
    assert!(test.score().calibration_error().unwrap() < 0.08);
}

#[test]
fn the_model_adapts_when_a_fields_effect_reverses() {
    let mut test = Harness::new(RULE, &LEARN_ALL);
    train(&mut test, 0..2_000, if_high);
    train(&mut test, 2_000..4_000, |x| 1.0 - if_high(x));
    assert!(test.truck_event("A", 8_000_000, "T", 85.0).unwrap().probability < 0.25);
}

#[test]
fn early_firings_do_not_inflate_the_probability_before_the_first_deadline() {
    let rule = "CONDITION A -> B PARTITION BY truck WITHIN 1 hour ACTION new Done()";
    let last_forecast = |options| {
        let mut test = Harness::new(rule, options);
        for truck in 0..1_500 {
            test.truck_event("A", truck * 2_000, &truck.to_string(), 0.0);
            if truck % 5 == 0 {
                test.truck_event("B", truck * 2_000 + 1_000, &truck.to_string(), 0.0);
            }
        }
        test.truck_event("A", 3_000_000, "T", 0.0).unwrap().probability
    };
    assert_eq!(last_forecast(&REPORT_ALL), 1.0);
    assert!((last_forecast(&LEARN_ALL) - 0.2).abs() < 0.05);
}

#[test]
fn a_prediction_is_withdrawn_when_it_has_waited_too_long_and_then_fails() {
    let mut test = Harness::new(RULE, &Options::default());
    train(&mut test, 0..300, |_| 0.8);
    test.truck_event("A", 600_000, "T", 50.0).unwrap();
    test.log.clear();
    test.send(1, 602_000);
    let [(withdrawn, Logged::Withdrawal), (601_000, Logged::Outcome(false))] = test.log[..] else {
        panic!("{:?}", test.log)
    };
    assert!((600_250..=600_300).contains(&withdrawn));
}

#[test]
fn the_threshold_adapts_to_reach_the_target_precision() {
    for wanted in [0.7, 0.9] {
        let mut test = Harness::new(&format!("@anticipate(precision={wanted}) {RULE}"), &LEARN_ALL);
        train(&mut test, 0..4_000, |x| x / 100.0);
        let score = test.score();
        assert!((score.precision().unwrap() - wanted).abs() < 0.04, "{score:?}");
        assert!(score.threshold < wanted - 0.04, "{score:?}");
    }
}

#[test]
fn saving_and_restoring_a_model_does_not_change_its_output() {
    let [mut whole, mut stopped] = [(); 2].map(|()| Harness::new(RULE, &LEARN_ALL));
    train(&mut whole, 0..300, if_high);
    for attempt in 0..30 {
        train(&mut stopped, attempt * 10..attempt * 10 + 10, if_high);
        let model = stopped.forecaster.models[0].as_mut().unwrap();
        let saved = model.save();
        *model = Model::new(model.outline().clone(), ForecastMethod::Learned, true);
        model.restore(&saved).unwrap();
    }
    assert_eq!(format!("{:?}", whole.log), format!("{:?}", stopped.log));
}

#[test]
fn an_exported_model_can_be_imported_only_for_the_same_rule() {
    let [mut trained, mut fresh] = [(); 2].map(|()| Harness::new(RULE, &LEARN_ALL));
    train(&mut trained, 0..500, if_high);
    let exported = trained.forecaster.export(0).unwrap();
    assert_eq!(fresh.forecaster.import(0, &exported[..99]), Err(UnreadableModel::Damaged));
    fresh.forecaster.import(0, &exported).unwrap();
    assert!(fresh.truck_event("A", 0, "T", 85.0).unwrap().probability > 0.8);
    let mut other = Harness::new(INTERSECTION, &LEARN_ALL);
    assert_eq!(other.forecaster.import(0, &exported), Err(UnreadableModel::OtherRule));
}

#[test]
fn extreme_numbers_and_times_give_valid_forecasts() {
    let watch = "@anticipate(within='1 sec') select x from A(x > 7)";
    let mut test = Harness::new(&format!("{RULE}; {watch}"), &LEARN_ALL);
    let mut rng = fastrand::Rng::with_seed(1);
    let wild = [f64::NAN, f64::INFINITY, f64::MIN, 1e99, -1e99, 1e-300, 0.0, 5.0];
    for start in [i64::MIN, 0, i64::MAX - 200_000] {
        for step in 0..1_000 {
            let (ty, x) = (["A", "B"][rng.usize(..2)], wild[rng.usize(..wild.len())]);
            test.truck_event(ty, start + step * 200, ["T", "U"][rng.usize(..2)], x);
        }
    }
    assert!(test.log.len() > 1_000);
    for (time, entry) in &test.log {
        if let Logged::Forecast(Estimate { probability, earliest, expected, latest, .. }) = entry {
            assert!((0.0..=1.0).contains(probability), "{entry:?}");
            assert!([*time, earliest.millis(), expected.millis(), latest.millis()].is_sorted());
        }
    }
}
