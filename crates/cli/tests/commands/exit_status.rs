//! Tests the exit status: 0 on success, 1 on a fault in rules or data, 2 on wrong usage.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{LOW_TANK, TestDir, run};

const EVENTS: &str = "time,truck,litres\n1000,T1,80\n2000,T1,40\n";

#[test]
fn results_go_to_standard_output_and_the_summary_to_standard_error() {
    let done = run(LOW_TANK, EVENTS, "").exits(0).says("2 events");
    let line = r#"{"kind":"match","rule":"low","time":2000,"fields":{"truck":"T1","litres":40.0}}"#;
    assert_eq!(done.stdout, format!("{line}\n"));
    assert_eq!(done.summary("low"), ["1"]);
}

#[test]
fn the_default_format_is_a_table() {
    let folder = TestDir::new().with("rules.epl", LOW_TANK).with("events.csv", EVENTS);
    assert_eq!(
        folder.portent("run --rules rules.epl --events events.csv").exits(0).stdout,
        "time                      kind        rule  details\n\
         1970-01-01T00:00:02.000Z  match       low   truck=T1 litres=40\n"
    );
}

#[test]
fn check_passes_valid_rules_even_with_warnings() {
    let warned = "select truck from Tank#length(5) having litres < avg(litres);";
    let folder = TestDir::new().with("rules.epl", format!("\u{feff}{LOW_TANK} {warned}"));
    folder.portent("check rules.epl").exits(0).says("warning[mixed-entities]").says("no errors");
}

#[test]
fn faulty_rules_are_shown_and_nothing_runs() {
    let rules = LOW_TANK.replace("select truck, litres", "select truk, liters");
    let checked = TestDir::new().with("rules.epl", &rules).portent("check rules.epl");
    for done in [checked, run(&rules, EVENTS, "")] {
        let done = done.exits(1).says("rules.epl:4:").says("did you mean `truck`").says("2 errors");
        assert_eq!(done.stdout, "");
    }
}

#[test]
fn the_error_for_a_missing_file_names_it() {
    let folder = TestDir::new().with("rules.epl", LOW_TANK);
    folder.portent("check absent.epl").exits(1).says("absent.epl");
    folder.portent("run --rules rules.epl --events absent.csv").exits(1).says("absent.csv");
}

#[test]
fn rules_that_feed_one_another_without_end_are_a_fault() {
    let rules = format!("{LOW_TANK} insert into Tank select * from Tank(litres > 60);");
    let events = "type,time,truck,litres\nTank,1000,T1,80\nTank,2000,T1,40\n";
    assert_eq!(run(&rules, events, "").exits(1).says("`Tank`").match_times().last(), Some(&2000));
}

#[test]
fn wrong_usage_exits_2() {
    let folder = TestDir::new();
    for arguments in
        ["", "fly", "check", "run --rules r", "simulate --trucks 0", "demo --duration 0"]
    {
        assert_eq!(folder.portent(arguments).exits(2).stdout, "", "{arguments}");
    }
    for (flag, named) in [
        ("--colour", "--colour"),
        ("--time-zone Mars/Olympus", "--time-zone"),
        ("--time-unit hours", "--time-unit"),
        ("--min-probability 1.5", "--min-probability"),
        ("--threads 0", "--threads"),
        ("--set reserve", "NAME=VALUE"),
        ("--set reserv=1", "`reserve`"),
        ("--set reserve=plenty", "plenty"),
    ] {
        assert_eq!(run(LOW_TANK, EVENTS, flag).exits(2).says(named).stdout, "", "{flag}");
    }
}

#[test]
fn the_set_flag_replaces_a_variables_value() {
    assert_eq!(run(LOW_TANK, EVENTS, "--set reserve=90").exits(0).match_times(), [1000, 2000]);
    assert_eq!(run(LOW_TANK, EVENTS, "--set reserve=-0.5").exits(0).stdout, "");
}

#[test]
fn a_closed_output_pipe_exits_0() {
    let events = format!("time,truck,litres\n{}", "1000,T1,1\n".repeat(50_000));
    let folder = TestDir::new().with("rules.epl", LOW_TANK).with("events.csv", events);
    for arguments in [
        "simulate",
        "run --rules rules.epl --events events.csv",
        "run --rules rules.epl --events events.csv --format jsonl",
    ] {
        let mut child = folder.command(arguments).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(0), "{arguments}");
    }
}

#[test]
fn the_alarms_command_refuses_flags_that_it_would_have_to_ignore() {
    TestDir::new().portent("alarms --entity T1 trail").exits(2).says("has no effect");
    TestDir::new().portent("alarms shelve ID").exits(2).says("--for");
    TestDir::new().portent("alarms shelve ID --for 1h --until 2030-01-01").exits(2).says("--until");
}
