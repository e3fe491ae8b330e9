//! Tests `portent mapping test`, `portent run` with a mapping and a catalog, and the rule placement
//! that `portent explain` prints. No service runs.

use serde_json::json;

use crate::support::TestDir;

/// A test directory with the example mapping, message, rules and catalog.
fn example_folder() -> TestDir {
    let names =
        ["gateway.toml", "gateway.json", "fleet.epl", "fleet-catalog.toml", "fleet-catalog.epl"];
    TestDir::new().with_examples(&names)
}

#[test]
fn a_mapping_is_previewed() {
    let test = "mapping test gateway.toml gateway.json --key-field vehicle";
    let done = example_folder().portent(&format!("{test} --topic fleet/T1/up")).exits(0);
    let first = r#"{"time":1740985200250,"type":"Sensor","message_id":"1041","mac":"AAA8","sensorValue":412.5,"battery":2.96,"thermistor":14.1,"vehicle":"T1"}"#;
    assert_eq!(done.says("2 readings, 0 rejected").stdout.lines().next(), Some(first));
    example_folder().portent(test).exits(1).says("`{truck}` needs one of the source's topics");
    let unknown_topic = example_folder().portent(&format!("{test} --topic fleet/up"));
    unknown_topic.exits(1).says("no source of the mapping has");
}

#[test]
fn a_recording_goes_through_the_mapping_and_the_catalog() {
    let message = |truck, address, value| {
        let sensors = json!([{ "address": address, "values": [value] }]);
        let message = json!({ "meta": { "ts": 5, "seq": 1 }, "sensors": sensors });
        format!("fleet/{truck}/up {message}\n")
    };
    let recording =
        [message("TRK-00001", "aa:a8", 59), message("T2", "AAA8", 61), message("T2", "B", 1)];
    let done = example_folder().with("up", recording.concat()).portent(
        "run --rules fleet-catalog.epl --events up --format jsonl --key-field vehicle \
         --mapping gateway.toml --catalog fleet-catalog.toml",
    );
    let done = done.exits(0).says("the catalog lacks 1 sensor, such as: T2 B");
    let fields: Vec<_> =
        done.lines("match").into_iter().map(|line| line["fields"].clone()).collect();
    let low = json!({ "vehicle": "TRK-00001", "mac": "AAA8", "fleet": "Borås", "litres": 59.0 });
    let unknown = json!({ "vehicle": "T2", "mac": "B", "sensor": null, "quality": "unknown" });
    assert_eq!(fields, [low, unknown]);
}

#[test]
fn explain_says_where_each_rule_runs() {
    let rules = "create schema E(truck string, road string);
        @name('own') select truck, count(*) from E#time(1 min) group by truck;
        @name('road') select road, count(*) from E#time(1 min) group by road;
        @name('all') select count(*) from E#length(5);";
    let done =
        TestDir::new().with("r.epl", rules).portent("explain r.epl --key-field truck").exits(0);
    let placements: Vec<_> =
        done.stdout.lines().filter_map(|line| line.strip_prefix("  placement  ")).collect();
    let expected = [
        "local, in each entity's own partition",
        "one more hop, partitioned by road",
        "one more hop, to a single partition",
    ];
    assert_eq!(placements, expected);
    assert!(
        done.stdout.contains("for each road: the events of the last 60.0 s, 1 running aggregate")
    );
}
