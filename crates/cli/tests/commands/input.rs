//! Events as people save them.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::support::{Folder, LOW_TANK, run};

/// Its rows depend on the order of the events across trucks.
const FLEET_TOTAL: &str = "
    create schema Tank(truck string, litres double);
    @name('total') select sum(litres) as litres from Tank#time(1 hour);";

/// 2024-03-09 14:00 UTC
const START_MS: i64 = 1_709_992_800_000;

/// Two trucks by turns, a minute apart, with the time as `stamp` writes that minute.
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
    let csv = "time,truck,litres\nsoon,T1,2\n3,T1,low\n1,T1,1\n4,T1,4\n";
    for events in [json, csv] {
        let done = run(LOW_TANK, events, "").exits(1);
        let done = done.says("events:2: ").says("events:3: ").says("skipped 2 bad lines");
        assert_eq!(done.match_times(), [1, 4]);
    }
}

#[test]
fn events_of_unknown_types_are_counted_and_no_fault() {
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
fn an_ambiguity_names_the_flag_that_settles_it() {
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
    let folder = Folder::new().with("rules.epl", LOW_TANK).with("events.csv", events);
    let done =
        folder.portent_reading("events.csv", "run --rules rules.epl --events - --format jsonl");
    assert_eq!(done.exits(1).says("<stdin>:3: ").match_times(), [1, 3]);
}

#[test]
fn a_match_is_printed_while_its_pipe_is_still_open() {
    // Only there so that a fault fails the test instead of hanging it.
    const PATIENCE: Duration = Duration::from_secs(120);
    let folder = Folder::new().with("rules.epl", LOW_TANK);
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
        let line = first_line.recv_timeout(PATIENCE);
        drop(events);
        assert!(child.wait().unwrap().success());
        assert!(line.unwrap().unwrap().unwrap().contains(r#""rule":"low""#));
    }
}
