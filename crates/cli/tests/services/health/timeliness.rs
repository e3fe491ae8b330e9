//! Tests the health conditions that report late events.

use portent_bus::now_ms;
use portent_runtime::health::HealthCondition;

use crate::harness::{Installation, wait_until};

#[test]
fn events_behind_the_watermark_or_beyond_the_horizon_are_reported() {
    let installation = Installation::new(&["--partitions", "1", "--key-field", "truck"]);
    let all = installation.serve(&["all", "--journal-size", "4KiB"]);
    let rules = "create schema Fuel(truck string); select count(*) from Fuel#time(1 min);
        select truck, count(*) from Fuel#time(1 min) group by truck;";
    all.manage(&["rules", "apply", &installation.file("fuel.epl", rules)]);
    let send = |ages_in_minutes: &[i64]| {
        let reading =
            |age| format!(r#"{{"type":"Fuel","truck":"T1","time":{}}}"#, now_ms() - age * 60_000);
        let readings = Vec::from_iter(ages_in_minutes.iter().map(reading)).join("\n");
        all.send(readings);
    };
    send(&Vec::from_iter((0..600).rev()));
    let processed = || all.metric("portent_processed_total", r#"stage="matcher""#);
    wait_until("the matcher", || processed() == 600.0);
    send(&[0, 10]);
    all.assert_raises(HealthCondition::WatermarkMissed, "after the watermark");
    send(&[30 * 24 * 60]);
    all.assert_raises(HealthCondition::EventsTooLate, "`T1` too late to count");
}
