//! Tests reading event files in different formats, time zones and orders, and with bad lines.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::support::{LOW_TANK, TestDir, run};

/// A rule whose rows depend on the order of the events across trucks.
const FLEET_TOTAL: &str = "
    create schema Tank(truck string, litres double);
    @name('total') select sum(litres) as litres from Tank#time(1 hour);";

/// The time of the first test event: 2024-03-09 14:00 UTC.
const START_MS: i64 = 1_709_992_800_000;

/// CSV rows from two trucks in turn, a minute apart. `stamp` formats the time of each minute.
fn readings(stamp: impl Fn(i64) -> String) -> Vec<String> {
    (0..240).map(|minute| format!("{},T{},{minute}\n", stamp(minute), minute % 2)).collect()
}

fn csv(rows: &[String]) -> String {
    format!("time,truck,litres\n{}", rows.concat())
}

#[test]
fn a_bad_line_is_reported_by_number_and_the_rest_is_processed() {
    let json = r#"{"time":1,"truck":"T1","litres":1}
{"time":2,"truck":"T1","litres":
{"time":3,"truck":"T1","litres":"low"}
{"time":4,"truck":"T1","litres":4}
"#;
    let csv = "time,truck,litres\nsoon,T1,2\n0,T1,low\n1,T1,1\n4,T1,4\n";
    for events in [json, csv] {
        let done = run(LOW_TANK, events, "").exits(1).says("events:2: ").says("events:3: ");
        let done = done.says("skipped 1 bad line").says("read 1 bad value");
        assert_eq!(done.match_times(), [1, 4]);
    }
}

#[test]
fn events_of_unknown_types_are_counted_and_exit_0() {
    let events = "type,time,truck,litres\nTank,1,T1,1\nDoor,2,T1,\nDoor,3,T1,\n";
    assert_eq!(run(LOW_TANK, events, "").exits(0).says("Door 2").match_times(), [1]);
}

#[test]
fn a_spreadsheets_export_is_read_as_it_is() {
    let events =
        "\u{feff}Fuel report\r\n\r\nTime; Truck ;LITRES\r\n2024-03-09 14:00;T1;12,5\r\n;;\r\n";
    let matches = run(LOW_TANK, events, "").exits(0).lines("match");
    assert_eq!(matches.len(), 1);
    assert_eq!(matches[0]["time"], START_MS);
    assert_eq!(matches[0]["fields"]["litres"], 12.5);
}

#[test]
fn exports_in_local_time_and_any_order_give_the_sorted_files_matches() {
    let sorted = readings(|minute| (START_MS + minute * 60_000).to_string());
    let expected = run(FLEET_TOTAL, csv(&sorted), "").exits(0).stdout;
    assert!(expected.lines().count() >= sorted.len());

    let local = readings(|minute| format!("2024-03-09 {}:{:02}", 15 + minute / 60, minute % 60));
    let zone = "--time-zone Europe/Stockholm";
    assert_eq!(run(FLEET_TOTAL, csv(&local), zone).exits(0).stdout, expected);
    assert_eq!(run(FLEET_TOTAL, csv(&local), "--time-zone +01:00").exits(0).stdout, expected);

    let (mut newest_first, mut by_truck) = (local.clone(), local);
    newest_first.reverse();
    by_truck.sort_by_key(|row| row.contains("T1"));
    for rows in [newest_first, by_truck] {
        run(FLEET_TOTAL, csv(&rows), zone).exits(1).says("--sort");
        let done = run(FLEET_TOTAL, csv(&rows), &format!("{zone} --sort")).exits(0);
        assert_eq!(done.stdout, expected);
    }
}

#[test]
fn a_few_late_events_are_processed_and_counted() {
    let events = "time,truck,litres\n1000,T1,1\n3000,T1,1\n2000,T1,1\n4000,T1,1\n";
    let done = run(LOW_TANK, events, "").exits(0).says("1 late event");
    assert_eq!(done.match_times(), [1000, 3000, 3000, 4000]);
}

#[test]
fn the_error_for_ambiguous_input_names_the_flag_that_resolves_it() {
    let events = "time,truck,litres\n09/03/2024 14:00,T1,1\n";
    assert_eq!(run(LOW_TANK, events, "").exits(1).says("--date-order").stdout, "");
    assert_eq!(run(LOW_TANK, events, "--date-order dmy").exits(0).match_times(), [START_MS]);
}

#[test]
fn flags_name_the_columns_and_the_unit() {
    let events = "what,logged,truck,litres\nTank,1709992800,T1,1\n";
    run(LOW_TANK, events, "--type-field what").exits(1).says("--time-field");
    let flags = "--type-field what --time-field logged --time-unit s";
    assert_eq!(run(LOW_TANK, events, flags).exits(0).match_times(), [START_MS]);
}

#[test]
fn standard_input_is_read_like_a_file() {
    let events = "time,truck,litres\n1,T1,1\n2,T1,low\n3,T1,3\n";
    let folder = TestDir::new().with("rules.epl", LOW_TANK).with("events.csv", events);
    let done =
        folder.portent_with_stdin("events.csv", "run --rules rules.epl --events - --format jsonl");
    assert_eq!(done.exits(1).says("<stdin>:3: ").match_times(), [1, 3]);
}

#[test]
fn a_match_is_printed_while_standard_input_is_still_open() {
    // A generous limit, so that a bug fails the test instead of hanging it.
    const TIMEOUT: Duration = Duration::from_secs(120);
    let folder = TestDir::new().with("rules.epl", LOW_TANK);
    for threads in [1, 2] {
        let arguments =
            format!("run --rules rules.epl --events - --format jsonl --threads {threads}");
        let mut command = folder.command(&arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let (mut events, results) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let (send, first_line) = mpsc::channel();
        thread::spawn(move || send.send(BufReader::new(results).lines().next()));

        writeln!(events, r#"{{"time":1,"truck":"T1","litres":1}}"#).unwrap();
        let line = first_line.recv_timeout(TIMEOUT);
        drop(events);
        assert!(child.wait().unwrap().success());
        assert!(line.unwrap().unwrap().unwrap().contains(r#""rule":"low""#));
    }
}

#[test]
fn a_placeholder_for_a_missing_value_is_reported_but_exits_0() {
    let rules =
        "create schema R(temp double, hum double); @name('hot') select temp from R(temp > 30);";
    let events = "time,temp,hum\n1,35,unavailable\n2,36,#DIV/0!\n";
    let done = run(rules, events, "").exits(0);
    let done = done.says("read 2 bad values as null, the first on line 2: in `hum`, `unavailable`");
    assert_eq!(done.match_times(), [1, 2]);
}

#[test]
fn a_type_or_field_that_never_occurs_is_reported_with_the_closest_name() {
    let rules = "create schema Plug(dev string, Power double, note string);
        create schema DoorOpened(dev string);
        @name('load') select dev from Plug(Power > 2000);
        @name('door') select dev from DoorOpened;";
    let events = r#"{"time":1,"type":"Plug","dev":"a","ENERGY":{"Power":2400}}
        {"time":2,"type":"door_open","dev":"a"}"#;
    let folder = TestDir::new()
        .with("rules.epl", rules)
        .with("events", events)
        .with("c.toml", "version = 1");
    for flags in ["", "--catalog c.toml"] {
        let done =
            folder.portent(&format!("run --rules rules.epl --events events {flags}")).exits(0);
        let done = done
            .says("no `Plug` has a value in `Power`, which `load` reads; did you mean `ENERGY.Power`?")
            .says("no event is a `DoorOpened`, which `door` reads; did you mean `door_open`?");
        assert!(!done.stderr.contains("note"), "{}", done.stderr);
    }
}

#[test]
fn an_event_gets_its_entitys_catalog_attribute_unless_it_has_that_field() {
    let rules = "create schema Position(bus string, kmh double, maxKmh double);
        @name('speeding') select bus from Position(kmh > maxKmh);";
    let catalog = "version = 1\ndefault_model = 'm'\nmodels.m.attributes.max_kmh = 50\n\
                   entities.B1.attributes.max_kmh = 100";
    let events = r#"{"time":1,"bus":"B1","kmh":90}
        {"time":2,"bus":"unlisted","kmh":90}
        {"time":3,"bus":"B1","kmh":90,"max_kmh":30}"#;
    let folder = TestDir::new().with("r.epl", rules).with("events", events).with("c.toml", catalog);
    let done = folder.portent(
        "run --rules r.epl --events events --catalog c.toml --key-field bus --format jsonl",
    );
    assert_eq!(done.exits(0).match_times(), [2, 3]);
}

#[test]
fn one_wrong_date_does_not_change_a_backtests_false_alarms_per_day() {
    let rows = readings(|minute| (START_MS + minute * 60_000).to_string());
    let labels = format!("start,end\n{START_MS},{}\n", START_MS + 600_000);
    let backtest = |rows: &[String]| {
        let folder =
            TestDir::new().with("r.epl", LOW_TANK).with("e.csv", csv(rows)).with("l.csv", &labels);
        folder.portent("backtest --rules r.epl --events e.csv --labels l.csv --key-field truck")
    };
    let clean = backtest(&rows).exits(0).stdout;
    for (place, time) in
        [(0, "3000"), (100, "3000"), (100, "4000000000000"), (240, "4000000000000")]
    {
        let rows = [&rows[..place], &[format!("{time},T1,1\n")], &rows[place..]].concat();
        let done = backtest(&rows).exits(1).says(&format!("e.csv:{}: the time", place + 2));
        assert_eq!(done.stdout, clean);
    }
    // Unlike the dates above, one that is six months after the other events could be real. So the
    // event is processed, with a warning, but the rates per day must not change.
    let rows = [&rows[..], &[format!("{},T1,99\n", START_MS + 180 * 86_400_000)]].concat();
    let rates = |scores: &str| String::from_iter(scores.lines().filter(|it| it.contains("a day")));
    let done = backtest(&rows).exits(0).says("is far from all others");
    assert!(!rates(&clean).is_empty() && rates(&done.stdout) == rates(&clean), "{}", done.stdout);
}

#[test]
fn schemas_inferred_from_a_file_can_read_that_file() {
    let events = r#"{"time":2,"type":"Plug","dev":"007","ENERGY":{"Power":2400,"Factor":0.9},"from":"ON","w":[{"bar":8.5}]}
        {"time":1,"type":"Plug","dev":"12","ENERGY":{"Power":nan},"codes":[1,2]}
        {"time":3,"type":"door-state","open":true}"#;
    let table = "Date;Time;Room Temp (°C);Wind;Count\n2024-03-09;14:05;21,5;3 m/s;1\n2024-03-09;14:06;#DIV/0!;4 m/s;2\n";
    let of_json = "create schema PlugENERGY(Power double, Factor double);
create schema PlugW(bar double);
create schema Plug(dev string, ENERGY PlugENERGY, `from` boolean, w PlugW[], codes long[]);
create schema `door-state`(open boolean);\n";
    let of_table = "create schema SiteLog(Room_Temp double, Wind double, Count long);\n";
    let parts = "Year,Month,Day,Hour,Minute,Second,T,t,mac\n2024,3,9,14,5,0,1,2.5,12E4\n";
    let of_parts = "create schema SiteLog(T long, t double, mac string);\n";
    for (content, expected) in [(events, of_json), (table, of_table), (parts, of_parts)] {
        let folder = TestDir::new().with("site-log-2024.txt", content);
        let schemas = folder.portent("schema site-log-2024.txt").exits(0).stdout;
        assert_eq!(schemas, expected);
        let folder = folder.with("r.epl", schemas);
        let done = folder.portent("run --rules r.epl --events site-log-2024.txt").exits(0);
        assert!(!done.stderr.contains("the field"), "{}", done.stderr);
    }
}

#[test]
fn parquet_is_read_from_a_file_or_a_pipe_and_as_labels() {
    let rules = "create schema Rig(truck string, fuel double); @name('low') select truck from Rig(fuel < 30);";
    let folder = TestDir::new()
        .with("r.epl", rules)
        .with("e", include_bytes!("../../../core/formats/src/tests/parquet/duckdb.parquet"))
        .with("l", include_bytes!("../../../core/formats/src/tests/parquet/labels.parquet"))
        .with("m.toml", "version = 1\n[sources.s]\ntime = '$.time'\nfields = { truck = '$.truck', fuel = '$.price' }");
    let expected = [START_MS + 300_000, START_MS + 480_000];
    let run = "run --rules r.epl --format jsonl --events";
    assert_eq!(folder.portent(&format!("{run} e")).exits(0).match_times(), expected);
    let piped = folder.portent_with_stdin("e", &format!("{run} -")).exits(0);
    assert_eq!(piped.match_times(), expected);
    let mapped = folder.portent(&format!("{run} e --mapping m.toml")).exits(0);
    assert_eq!(mapped.match_times(), expected[..1]);
    let scores =
        folder.portent("backtest --rules r.epl --events e --labels l --format json").json();
    assert_eq!(["found", "misses"].map(|it| scores[it].as_array().unwrap().len()), [1, 1]);
}
