//! Tests of parsing and importing catalogs, and of applying them to readings.

use std::sync::Arc;

use expect_test::expect;
use portent_event::{Reading, Readings, Shape, Timestamp, Value};
use portent_formats::write_json_line;

use crate::{Catalog, Enricher};

const CATALOG: &str = r#"version = 1 # kept
[models.truck]
attributes = { tank = 600 }
sensors.fuel = { mac = "AA:A8", path = "Vehicle.Fuel", calibration = [[0, 0], [10, 40], [20, 100]], raw_unit = "gal_us", unit = "l", range = [1, 600] }
sensors.door = { on_rise = "DoorOpened", threshold = [0.3, 0.7], initial = false }
[entities]
T1 = { model = "truck", sensors.door = "D1" }
T2 = { model = "truck", attributes.tank = 400, sensors.fuel = { scale = 2 } }
"#;

/// Enriches the readings, saving and restoring the enricher between them. Returns the given fields
/// and attributes of each result, and the unknown sensors.
fn observe(catalog: &str, readings: &[(&str, &str, Value)], fields: &[&str]) -> String {
    let catalog = Arc::new(Catalog::parse(catalog).unwrap());
    let mut saved = Vec::new();
    let mut lines = String::new();
    for (entity, mac, value) in readings {
        let (mut input, mut output, mut unknown): (Readings, _, _) = Default::default();
        let shape = Shape::new("Sensor", ["mac", "sensorValue"]);
        let mut reading = Reading::new(Timestamp::default(), shape);
        reading.entity = (*entity).into();
        input.push(reading, [(*mac).into(), value.clone()]);
        let mut enricher = Enricher::restore(catalog.clone(), &saved).unwrap();
        enricher.apply(&input, &mut output, &mut unknown);
        saved = enricher.save();
        for (event, values) in output.iter() {
            let mut line = Vec::new();
            write_json_line(&mut line, event, values);
            let mut event: serde_json::Value = serde_json::from_slice(&line).unwrap();
            let attributes = catalog.attributes(|_| true);
            let own = attributes.listed.get(&(*entity).into()).unwrap_or(&attributes.unlisted);
            for (name, value) in own.iter() {
                event[name.as_str()] = serde_json::json!(portent_formats::Json(value));
            }
            lines.extend(fields.iter().map(|field| format!("{} ", event[field])));
            lines += &format!("{entity}\n");
        }
        lines.extend(unknown.iter().map(|it| format!("unknown {} {}\n", it.entity, it.mac)));
    }
    lines
}

#[test]
fn a_raw_reading_is_calibrated_converted_and_given_a_quality() {
    let readings = [
        ("T1", "aaa8", 15.0.into()),
        ("T2", "AAA8", "5,0".into()),
        ("T1", "AAA8", 21.0.into()),
        ("T1", "AAA8", 0.0.into()),
        ("T1", "AAA8", "ERR".into()),
        ("T1", "AAA8", Value::Null),
        ("T2", "D1", 1.0.into()),
        ("T2", "d1", 1.0.into()),
    ];
    expect![[r#"
        "Vehicle.Fuel" 264.97882488 "l" "good" 600 T1
        "Vehicle.Fuel" 151.41647136 "l" "good" 400 T2
        "Vehicle.Fuel" null "l" "out_of_range" 600 T1
        "Vehicle.Fuel" null "l" "out_of_range" 600 T1
        "Vehicle.Fuel" null "l" "invalid" 600 T1
        "Vehicle.Fuel" null "l" "missing" 600 T1
        null null null "unknown" 400 T2
        unknown T2 D1
        null null null "unknown" 400 T2
    "#]]
    .assert_eq(&observe(CATALOG, &readings, &["path", "value", "unit", "quality", "tank"]));
}

#[test]
fn values_between_the_two_thresholds_do_not_repeat_a_door_event() {
    let readings = [0.9, 0.5, 0.8, 0.1, 0.5, 1.0].map(|value| ("T1", "D1", value.into()));
    let types = observe(CATALOG, &readings, &["type"]);
    let opened = types.lines().enumerate().filter(|(_, line)| line.contains("DoorOpened"));
    let opened = Vec::from_iter(opened.map(|(at, _)| at));
    assert_eq!((opened, types.lines().count()), (vec![1, 7], 8));
}

#[test]
fn every_fault_is_reported_with_its_fix() {
    let text = r#"version = 1
[models.truck.sensors]
fuel = { mac = "A", units = "l" }
oil = { mac = "a", raw_unit = "gal", unit = "l" }
air = { mac = "B", calibration = [[0, 0], [0, 1]], range = [5, 1] }
[entities]
T1 = { model = "trukc" }
T2 = { model = "truck", fleet = "north" }"#;
    expect![[r#"
        line 3: the key `units` is unknown here; did you mean `unit`?
        line 4: `fuel` and `oil` both have the MAC `a`; change one
        line 4: cannot convert `gal` to `l`: the unit `gal` is unknown; say which gallon: `gal_us` or `gal_uk`
        line 5: `range` must be the least and then the most, such as [0, 600] or [0, inf]
        line 5: in `calibration`, the reading 0 is repeated or out of order; the readings must all rise or all fall
        line 7: the model `trukc` is not under [models]; did you mean `truck`?
        line 8: the key `fleet` is unknown; put it in `attributes = { }`"#]].assert_eq(&Catalog::parse(text).unwrap_err().to_string());
}

#[test]
fn an_import_accepts_other_delimiters_decimal_marks_and_title_rows() {
    let clean = "vehicle,model,sensor,mac,scale,max,tank\nT3,truck,door,007,,,450.5\nT3,,fuel,,0.5,90,\nT1,,door,,2,,\n";
    let saved = "Sensor list\r\n\r\nVehicle;Model;Sensor;MAC;Scale;Max;Tank\r\nT3;truck;door;007;;;450,5\r\n;;;;;;\r\nT3;;fuel;;0,5;90;\r\nT1;;door;;2;;";
    let merged = Catalog::import(CATALOG, clean, "vehicle").unwrap();
    assert_eq!(Catalog::import(CATALOG, saved, "vehicle").unwrap(), merged);
    assert!(merged.starts_with("version = 1 # kept\n"));
    let readings =
        [("T3", "007", 1.0.into()), ("T3", "AAA8", 20.0.into()), ("T1", "D1", 0.1.into())];
    expect![[r#"
        "Sensor" 1.0 450.5 T3
        "DoorOpened" 1.0 450.5 T3
        "Sensor" null 450.5 T3
        "Sensor" 0.2 600 T1
    "#]]
    .assert_eq(&observe(&merged, &readings, &["type", "value", "tank"]));
}

#[test]
fn an_import_infers_the_decimal_mark_from_the_whole_table() {
    let import = |rows| Catalog::import("", &format!("entity;tank\n{rows}"), "entity");
    assert!(import("T1;1.200\nT2;0,5").unwrap().contains("tank = 1200.0"));
    assert!(import("T1;1.200\nT2;0.5").unwrap().contains("tank = 1.2"));
    assert!(import("T1;1.200").unwrap_err().to_string().starts_with("line 2: the mark in `1.200`"));
}

#[test]
fn import_faults_have_the_line_numbers_of_the_csv_rows() {
    let csv = "entity,model,sensor,mac,scale\nT3,van,,,\nT4,truck,door,AAA8,\nT5,truck,fuel,,big\nT4,bus,,,\n,,,X,";
    expect![[r#"
        line 2: the model `van` is not under [models]; there are `truck`
        line 3: `fuel` and `door` both have the MAC `AAA8`; change one
        line 4: in `scale`, `big` is not a number
        line 5: `model` differs from what line 3 says
        line 6: the row has no entity"#]]
    .assert_eq(&Catalog::import(CATALOG, csv, "entity").unwrap_err().to_string());
}

#[test]
fn an_import_reads_the_retired_and_silent_after_columns() {
    let csv = "Truck;Sensor;Silent after;Retired\nT1;;10 Min;no\nT1;fuel;1h;\nT2;;;YES\n";
    let text = Catalog::import(CATALOG, csv, "truck").unwrap();
    let catalog = Catalog::parse(&text).unwrap();
    assert_eq!(Vec::from_iter(catalog.retired()), ["T2"]);
    let truck = &catalog.entities[&"T1".into()];
    let sensors = truck.sensors.iter().filter_map(|sensor| sensor.spec.silent_after);
    let limits = truck.silent_after.into_iter().chain(sensors).map(|limit| limit.millis());
    assert_eq!(Vec::from_iter(limits), [600_000, 3_600_000]);

    let error = Catalog::import(CATALOG, "truck,silent_after\nT1,10\n", "truck").unwrap_err();
    assert!(error.to_string().starts_with("line 2: `silent_after` must be"), "{error}");
}
