//! Tests of forecasts for window and threshold rules, which are based on trends in the readings.

use super::*;

const MINUTE_MS: i64 = 60_000;

/// Runs `rule` on the levels of two tanks, and returns the output. One tank falls from 60 by 0.2
/// per reading, so it is under 10 after 250 readings. The other stays constant.
fn drain(rule: &str, step_ms: i64, noise: f64) -> Vec<(i64, Logged)> {
    let mut test = Harness::new(rule, &Options::default());
    let mut rng = fastrand::Rng::with_seed(3);
    for step in 0..260 {
        for (truck, level) in [("drains", 60.0 - 0.2 * step as f64), ("stays", 30.0)] {
            let is_dropout = step % 97 == 50 && rule.contains("x > 0");
            let level = if is_dropout { 0.0 } else { level + noise * (rng.f64() - 0.5) };
            test.truck_event("A", step * step_ms, truck, level);
        }
    }
    test.log
}

#[test]
fn a_draining_tanks_time_to_firing_is_forecast_within_ten_percent() {
    for (within, step_ms) in [("1 hour", MINUTE_MS), ("7 days", 168 * MINUTE_MS)] {
        for rule in [
            "select truck, x from A(x < 10)",
            "select truck, x from A where not (x >= 10)",
            "select truck, avg(x) from A#groupwin(truck)#length(3) group by truck having avg(x) < 10",
            "select truck, x from A(x > 0, x < 10)#time(30 days) group by truck having count(*) = 1",
        ] {
            for noise in [0.0, 0.5] {
                let log = drain(&format!("@anticipate(within='{within}') {rule}"), step_ms, noise);
                let [
                    (time, Logged::Forecast(forecast)),
                    (fired, Logged::Match(row)),
                    (_, Logged::Outcome(true)),
                    ..,
                ] = &log[..]
                else {
                    panic!("{rule} with {noise}: {log:?}")
                };
                let wait = fired - time;
                assert!(wait > 40 * step_ms, "{rule}: {wait}");
                assert!((forecast.expected.millis() - fired).abs() < wait / 10, "{rule}: {log:?}");
                assert_eq!([&forecast.values[0], &row[0]], [&"drains".into(); 2]);
            }
        }
    }
}

#[test]
fn forecasting_a_rule_changes_none_of_its_matches() {
    for rule in [
        "select truck, x from A(x between 20 and 30, truck = 'drains')",
        "select truck, count(*) from A(x < 29.9 or x > 55)#time(5 min) group by truck",
        "select sum(x) from A(x < 30)#length_batch(4)",
    ] {
        let matches = |rule: &str| {
            let mut log = drain(rule, MINUTE_MS, 1.0);
            log.retain(|(_, it)| matches!(it, Logged::Match(_)));
            assert!(log.len() > 10);
            format!("{log:?}")
        };
        assert_eq!(matches(&format!("@anticipate(within='1 hour') {rule}")), matches(rule));
    }
}

#[test]
fn refilling_a_tank_withdraws_the_prediction_that_it_will_run_low() {
    let rule = "@anticipate(within='1 hour') select truck from A(x < 10)";
    let mut test = Harness::new(rule, &Options::default());
    for step in 0..300 {
        let level = if step < 220 { 60.0 - 0.2 * step as f64 } else { 90.0 };
        test.truck_event("A", step * MINUTE_MS, "T", level);
    }
    let [(_, Logged::Forecast(_)), (withdrawn, Logged::Withdrawal), (_, Logged::Outcome(false))] =
        test.log[..]
    else {
        panic!("{:?}", test.log)
    };
    assert!((220 * MINUTE_MS..230 * MINUTE_MS).contains(&withdrawn));
}

#[test]
fn the_model_learns_that_a_trend_always_reverses_before_the_limit() {
    let mut test =
        Harness::new("@anticipate(within='30 min') select truck from A(x > 12)", &LEARN_ALL);
    let highest = |test: &mut Harness, hours: std::ops::Range<i64>| {
        let minutes = hours.start * 60..hours.end * 60;
        let forecasts = minutes
            .filter_map(|at| test.truck_event("A", at * MINUTE_MS, "T", (at % 120) as f64 / 11.0));
        forecasts.map(|forecast| forecast.probability).fold(0.0, f64::max)
    };
    assert!(highest(&mut test, 0..2) > 0.9);
    highest(&mut test, 2..100);
    assert!(highest(&mut test, 100..102) < 0.3);
}
