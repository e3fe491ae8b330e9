//! Tests the live clock with silent devices, wrong device clocks, readings that are uploaded late,
//! and outages.

use std::thread::sleep;
use std::time::Duration;

use portent_bus::now_ms;
use portent_testing::{Process, wait_for};
use serde_json::{Value, json};

use crate::deployment::Deployment;
use crate::harness::{Installation, json_lines, pick, post, wait_for_items};

const MINUTE_MS: i64 = 60_000;

const SCHEMAS: &str = "
    create schema Open(truck string, yard string);
    create schema Shut(truck string, yard string);
    create schema Fuel(truck string, yard string, litres double);
    create schema Silence(truck string, silent boolean, fleet string);";

/// A rule that matches when a truck's door has been open for ten minutes.
const LEFT_OPEN: &str = "@name('left_open') select o.truck as truck from pattern
    [every o=Open -> (timer:interval(10 min) and not Shut(truck = o.truck))];";

/// A rule that matches when a truck has sent no fuel reading for 8 s.
const UNHEARD: &str = "@name('unheard') select f.truck as truck from pattern
    [every f=Fuel -> (timer:interval(8 sec) and not Fuel(truck = f.truck))];";

/// An installation with one partition, so that all trucks share a matcher and could interfere.
struct System {
    deployment: Deployment,
    tail: Process,
}

impl System {
    fn start(rules: &[&str]) -> Self {
        let flags = ["--key-field", "truck", "--partitions", "1", "--grace", "2s"];
        let deployment = Deployment::start(Installation::new(&flags), 1);
        let rules = format!("{SCHEMAS}{}", rules.concat());
        deployment.apply(&deployment.file("yard.epl", rules));
        Self { tail: deployment.tail(&[]), deployment }
    }

    /// Sends events, and returns how many were accepted.
    fn send(&self, events: impl IntoIterator<Item = Value>) -> Value {
        let lines: String = events.into_iter().map(|event| format!("{event}\n")).collect();
        let url = format!("{}/v1/events", self.deployment.ingest_url());
        let headers = [("content-type", "application/x-ndjson")];
        let mut answers = std::iter::repeat_with(|| post(&url, &headers, lines.clone()));
        wait_for("ingest", || answers.next().filter(|(status, _)| *status != 503)).1["accepted"]
            .take()
    }

    fn matches(&self, rule: &str) -> Vec<Value> {
        let mut lines = json_lines(&self.tail.output());
        lines.retain(|line| line["kind"] == "match" && line["rule"] == rule);
        lines
    }

    /// Waits until a rule has at least `count` matches, and returns them.
    fn wait_for(&self, count: usize, rule: &str) -> Vec<Value> {
        wait_for_items(rule, count, || self.matches(rule))
    }
}

fn event(ty: &str, truck: &str, time_ms: i64) -> Value {
    json!({ "type": ty, "truck": truck, "time": time_ms, "yard": "north" })
}

/// An event that reports a truck's fuel level.
fn fuel(truck: &str, time_ms: i64, litres: f64) -> Value {
    let mut reading = event("Fuel", truck, time_ms);
    reading["litres"] = litres.into();
    reading
}

/// Reduces each line to its values for these keys.
fn project<const N: usize>(lines: &[Value], keys: [&str; N]) -> Value {
    lines.iter().map(|line| pick(line, &keys)).collect()
}

#[test]
fn when_all_input_stops_timers_fire_at_their_times() {
    let batch = "create context Truck partition by truck from Fuel;
        @name('batch') context Truck select count(*) as count from Fuel#time_batch(3 sec)
            having count(*) > 0;
        @name('all') select count(*) as count from Fuel#time_batch(3 sec) having count(*) > 0;";
    let (system, now) = (System::start(&[LEFT_OPEN, batch]), now_ms());
    let opened = now - 10 * MINUTE_MS + 1_500;
    system.send([event("Open", "T1", opened), fuel("T1", now, 1.0), fuel("T1", now, 2.0)]);
    let left_open = system.wait_for(1, "left_open");
    assert_eq!(project(&left_open, ["entity", "time"]), json!([["T1", opened + 10 * MINUTE_MS]]));
    let batch = system.wait_for(1, "batch");
    assert_eq!(project(&batch, ["time", "fields"]), json!([[now + 3_000, { "count": 2 }]]));
    assert_eq!(project(&system.wait_for(1, "all"), ["fields"]), json!([[{ "count": 2 }]]));
}

#[test]
fn each_silent_device_is_reported_once_and_a_retired_one_never() {
    let silent = "@name('silent') select truck, silent, fleet from Silence;";
    let system = System::start(&[silent, UNHEARD]);
    system.send(["stopped", "retired"].map(|truck| fuel(truck, now_ms(), 1.0)));
    system.deployment.apply_catalog(
        r#"default_model = "truck"
        models.truck = { silent_after = "4 s", attributes.fleet = "north" }
        entities = { stopped = {}, never = {}, retired = { retired = true } }"#,
    );
    assert_eq!(project(&system.wait_for(1, "unheard"), ["entity"]), json!([["stopped"]]));
    system.send([fuel("never", now_ms(), 1.0)]);
    let report = |truck, silent| [json!({ "truck": truck, "silent": silent, "fleet": "north" })];
    let expected = [report("never", true), report("stopped", true), report("never", false)];
    assert_eq!(project(&system.wait_for(3, "silent")[..3], ["fields"]), json!(expected));
    assert_eq!(system.matches("unheard").len(), 1);
}

#[test]
fn a_reading_with_a_wrong_clock_is_rejected_or_advances_only_its_own_truck() {
    let seen = "@name('seen') select truck from Fuel;";
    let (system, now) = (System::start(&[LEFT_OPEN, seen]), now_ms());
    let opened = now - 10 * MINUTE_MS + 50_000;
    system.send([event("Open", "good", opened), event("Open", "fast", opened)]);
    let wrong = [fuel("ahead", now + 24 * 60 * MINUTE_MS, 1.0), fuel("unset", 12_000, 1.0)];
    let fast = [55_000, 56_000].map(|ahead| fuel("fast", now + ahead, 1.0));
    assert_eq!(system.send(wrong.into_iter().chain(fast)), 2);
    system.send([event("Shut", "good", now), fuel("good", now, 1.0)]);

    let seen = project(&system.wait_for(3, "seen"), ["entity"]);
    assert_eq!(seen, json!([["fast"], ["fast"], ["good"]]));
    assert_eq!(project(&system.matches("left_open"), ["entity"]), json!([["fast"]]));
    let ingest = system.deployment.first("ingest");
    assert_eq!(ingest.metric("portent_ingest_quarantined_total", ""), 2.0);
    let letters = system.deployment.manage("dead-letters list");
    assert_eq!(letters.matches("check the device's clock").count(), 2, "{letters}");
}

#[test]
fn readings_uploaded_late_cancel_an_absence_match_and_raise_a_late_alarm() {
    let theft = "create context Truck partition by truck from Fuel;
        @name('theft') @alarm(level=4) context Truck select truck, prev(1, litres) - litres as lost
            from Fuel#length(2) where prev(1, litres) - litres > 20;";
    let (system, now) = (System::start(&[theft, "@alarm(level=2)", UNHEARD]), now_ms());
    let (start, stolen) = (now - 30 * MINUTE_MS, now - 20 * MINUTE_MS);
    system.send([fuel("T1", start, 400.0), fuel("T1", now, 390.0)]);
    let absence = system.wait_for(1, "unheard").remove(0);
    let stored = (1..360).rev().map(|step| start + 5_000 * step);
    system.send(stored.map(|time| fuel("T1", time, if time < stolen { 400.0 } else { 330.0 })));

    let expected = json!([[stolen, true, { "truck": "T1", "lost": 70.0 }]]);
    assert_eq!(project(&system.wait_for(1, "theft"), ["time", "late", "fields"]), expected);
    let mut cancellations = json_lines(&system.tail.output());
    cancellations.retain(|line| line["kind"] == "cancellation");
    let keys = ["id", "rule", "time", "fields"];
    assert_eq!(project(&cancellations, keys), project(&[absence], keys));

    let alarms = wait_for("the theft's alarm", || {
        Some(system.deployment.list("alarms"))
            .filter(|all| all.iter().any(|it| it["rule"] == "theft"))
    });
    let at = |time| Vec::from_iter(alarms.iter().filter(|it| it["time"] == time).cloned());
    assert_eq!(project(&at(start + 8_000), ["change", "firing"]), json!([["cancelled", false]]));
    assert_eq!(project(&at(stolen), ["rule", "late"]), json!([["theft", true]]));
}

/// Causes an outage with `begin`, and ends it with `end`. Asserts that no rule that detects silence
/// fires because of the outage, and that each still fires on real silence afterwards.
fn assert_outage_is_not_silence(begin: fn(&mut Deployment), end: fn(&mut Deployment)) {
    let others = "@name('silent') select truck from Silence;
        @name('seen') select truck from Fuel;
        @name('quiet_yard') select f.yard as yard from pattern
            [every f=Fuel -> (timer:interval(8 sec) and not Fuel(yard = f.yard))];
        @name('none') select truck from Fuel#time(8 sec) group by truck having count(*) = 0;";
    let mut system = System::start(&[UNHEARD, others]);
    system.deployment.apply_catalog(r#"entities.T1.silent_after = "8 s""#);
    system.send([fuel("T1", now_ms(), 1.0)]);
    system.wait_for(1, "seen");
    begin(&mut system.deployment);
    sleep(Duration::from_secs(13));
    end(&mut system.deployment);
    let back = now_ms();
    system.send([fuel("T1", back, 1.0)]);

    for rule in ["silent", "unheard", "quiet_yard", "none"] {
        let time = system.wait_for(1, rule)[0]["time"].as_i64().unwrap();
        assert!(time > back + 4_000, "{rule} matched {} ms after the outage", time - back);
    }
}

#[test]
fn a_nats_outage_does_not_count_as_device_silence() {
    assert_outage_is_not_silence(
        |deployment| deployment.installation.nats.kill(0),
        |deployment| deployment.installation.nats.restart(0),
    );
}

#[test]
fn an_ingest_outage_does_not_count_as_device_silence() {
    assert_outage_is_not_silence(
        |deployment| drop(deployment.remove("ingest")),
        |deployment| {
            deployment.add("ingest");
            deployment.wait_until_ready();
        },
    );
}
