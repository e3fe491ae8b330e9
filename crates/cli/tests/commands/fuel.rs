//! Tests the fuel rules of `examples/fleet.epl` and `examples/fleet-catalog.epl`, on fixed series
//! of readings and on the simulator.

use serde_json::{Value as Json, json};

use crate::fleet::simulate;
use crate::support::TestDir;

const FUEL_RULES: [&str; 2] = ["fuel_theft", "fuel_siphoning"];

/// The matches from `fleet.epl`, and those from `fleet-catalog.epl`.
fn matches(events: &str) -> [Vec<Json>; 2] {
    lines("match", events)
}

/// The output lines of one kind from `fleet.epl`, and those from `fleet-catalog.epl`.
fn lines(kind: &str, events: &str) -> [Vec<Json>; 2] {
    let files = ["fleet.epl", "fleet-catalog.epl", "fleet-catalog.toml"];
    let folder = TestDir::new().with_examples(&files).with("events", events);
    let run =
        "run --events events --format jsonl --forecasts off --alarms --key-field vehicle --rules";
    ["fleet.epl", "fleet-catalog.epl --catalog fleet-catalog.toml"]
        .map(|rules| folder.portent(&format!("{run} {rules}")).exits(0).lines(kind))
}

/// One truck's fuel readings and positions, `step_seconds` apart.
fn tank_events(levels: impl IntoIterator<Item = f64>, step_seconds: usize, speed: f64) -> String {
    let report = |(litres, second): (f64, usize)| {
        let time = second * 1000;
        let position = json!({ "type": "Position", "time": time, "vehicle": "T", "speed": speed });
        let fuel = json!({
            "type": "Sensor", "time": time, "vehicle": "T", "mac": "AAA8", "sensorValue": litres,
        });
        format!("{position}\n{fuel}\n")
    };
    levels.into_iter().zip((0..).step_by(step_seconds)).map(report).collect()
}

/// Fuel levels: 60 readings of 300 litres, then `levels`, then 60 readings of the last level.
fn between_steady_levels(levels: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut all: Vec<f64> = [300.0; 60].into_iter().chain(levels).collect();
    all.extend([all[all.len() - 1]; 60]);
    all
}

/// Fuel levels that are steady, change evenly for `readings` readings, and are then steady again.
fn ramp(litres_per_reading: f64, readings: u32) -> Vec<f64> {
    between_steady_levels((1..=readings).map(|n| 300.0 + litres_per_reading * f64::from(n)))
}

/// Each fuel rule that matched, with the litres that it reported last.
fn losses<'a>(matches: impl DoubleEndedIterator<Item = &'a Json> + Clone) -> Vec<(&'a str, f64)> {
    let last = |rule| {
        let found = matches.clone().rfind(|found| found["rule"] == rule)?;
        Some((rule, found["fields"]["litres"].as_f64().unwrap()))
    };
    FUEL_RULES.into_iter().filter_map(last).collect()
}

#[test]
fn a_theft_is_reported_by_one_rule_with_the_litres_lost() {
    for (levels, litres) in [(between_steady_levels([220.0]), 80.0), (ramp(-5.0, 14), 70.0)] {
        for found in matches(&tank_events(levels, 1, 0.0)) {
            assert_eq!(losses(found.iter()), [("fuel_theft", litres)]);
        }
    }
}

#[test]
fn slosh_refuelling_idling_and_stray_readings_are_not_reported_as_fuel_loss() {
    let wave = |seconds: f64| {
        let angles = (0..=120).map(|n| f64::from(n) / seconds * std::f64::consts::TAU);
        between_steady_levels(angles.map(|angle| 300.0 + 20.0 * angle.sin()))
    };
    let splashing = (0..40).map(|n| if n % 2 == 0 { 430.0 } else { 410.0 }).chain([420.0]);
    for (case, levels, step_seconds) in [
        ("quick slosh", wave(4.0), 1),
        ("slow slosh", wave(20.0), 1),
        ("a pump", ramp(2.0, 100), 1),
        ("a splashing fill", between_steady_levels(splashing), 1),
        ("idling at 3 litres an hour", ramp(-3.0 / 360.0, 1440), 10),
        ("a low stray", between_steady_levels([90.0, 300.0]), 1),
        ("a high stray", between_steady_levels([500.0, 300.0]), 1),
        ("a low stray from a slow sensor", between_steady_levels([90.0, 300.0]), 60),
        ("a high stray from a slow sensor", between_steady_levels([500.0, 300.0]), 60),
    ] {
        for found in matches(&tank_events(levels, step_seconds, 0.0)) {
            assert_eq!(losses(found.iter()), [], "{case}");
        }
    }
}

#[test]
fn a_zero_between_full_readings_is_a_sensor_fault_and_nothing_else() {
    let long = between_steady_levels([0.0; 40].into_iter().chain([300.0]));
    for levels in [vec![300.0, 0.0, 300.0], long] {
        let zeros = levels.iter().filter(|litres| **litres == 0.0).count();
        let rules = matches(&tank_events(levels, 1, 0.0))
            .map(|found| Vec::from_iter(found.iter().map(|found| found["rule"].clone())));
        assert_eq!(rules, [vec!["sensor_dropout"; zeros], vec!["faulty_sensor"; zeros]]);
    }
}

#[test]
fn a_slow_fall_is_siphoning_when_parked_and_consumption_when_driving() {
    // The fuel level falls by half a litre a minute for an hour, and is reported every second or
    // every minute. The truck's speed is 0 in the first inner loop, and 80 in the second.
    for step_seconds in [1, 60] {
        let levels = ramp(-f64::from(step_seconds) / 120.0, 3600 / step_seconds);
        for found in matches(&tank_events(levels.clone(), step_seconds as usize, 0.0)) {
            let losses = losses(found.iter());
            assert!(matches!(losses[..], [("fuel_siphoning", 24.0..=30.0)]), "{losses:?}");
        }
        for found in matches(&tank_events(levels, step_seconds as usize, 80.0)) {
            assert_eq!(losses(found.iter()), []);
        }
    }
}

#[test]
fn each_simulated_fuel_loss_is_found_by_its_own_rule_with_no_false_matches() {
    const MAX_MATCH_DELAY_MS: i64 = 30_000;
    for (scenario, minutes, expected) in [
        ("fuel-theft", 8, Some(("fuel_theft", 45.0..150.0))),
        ("siphoning", 18, Some(("fuel_siphoning", 4.0..23.0))),
        ("slosh", 8, None),
        ("refuelling", 8, None),
        ("sensor-dropout", 8, None),
    ] {
        for seed in 1..=4 {
            let flags = format!("--scenario {scenario} --seed {seed} --duration {minutes}min");
            let (events, mut labels) = simulate(&format!("{flags} --trucks 2"));
            let end = labels[0].start + (minutes - 1) * 60_000;
            labels.retain(|label| label.kind == scenario && expected.is_some());
            for mut found in matches(&events) {
                for label in &labels {
                    let during = label.start..=label.end + MAX_MATCH_DELAY_MS;
                    let own = Vec::from_iter(found.extract_if(.., |found| {
                        found["fields"]["vehicle"] == *label.vehicle
                            && during.contains(&found["time"].as_i64().unwrap())
                    }));
                    let (losses, (rule, litres)) = (losses(own.iter()), expected.as_ref().unwrap());
                    let is_right =
                        matches!(losses[..], [(by, lost)] if by == *rule && litres.contains(&lost));
                    assert!(is_right || label.end > end, "{flags}: {losses:?} at {}", label.start);
                }
                assert_eq!(losses(found.iter()), [], "{flags}");
            }
            assert_eq!(labels.iter().any(|label| label.end <= end), expected.is_some(), "{flags}");
        }
    }
}

#[test]
fn lasting_low_fuel_is_one_alarm_until_the_readings_are_normal() {
    let levels = [40.0; 20].into_iter().chain([300.0; 8]);
    for updates in lines("alarm", &tank_events(levels, 60, 0.0)) {
        let own = updates.iter().filter(|line| line["rule"] == "low_fuel");
        let changes = Json::from_iter(own.map(|line| json!([line["change"], line["changed"]])));
        assert_eq!(changes, json!([["raised", 0], ["cleared", 25 * 60_000]]));
    }
}
