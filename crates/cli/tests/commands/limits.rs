//! Tests what the commands print when they reach the limits in `docs/reference/limits.md`.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::{LOW_TANK, TestDir, run};

/// CSV events: one low reading for each of this many trucks.
fn one_reading_each(trucks: usize) -> String {
    let rows = (0..trucks).map(|truck| format!("Tank,{truck},T{truck},40\n"));
    format!("type,time,truck,litres\n{}", String::from_iter(rows))
}

#[test]
fn the_summary_counts_evictions() {
    let rules = format!(
        "{LOW_TANK}
         @name('again') @limit(attempts=10)
         select a.truck from pattern [every a=Tank -> Tank(truck = a.truck)];
         @limit(keys=10) insert into Seen select truck, count(*) as n from Tank group by truck;"
    );
    let done = run(&rules, one_reading_each(100), "").exits(0);
    done.says("again evicted 90 attempts").says("into:Seen evicted 90 keys");
}

#[test]
fn a_rule_over_its_budget_fails_the_run_but_the_other_rules_finish() {
    let rules = format!(
        "{LOW_TANK} @name('greedy') @limit(steps=5)
         select a.truck from pattern [every a=Tank -> Tank(litres + a.litres < 0)];"
    );
    let done = run(&rules, one_reading_each(500), "").exits(1);
    let done = done.says("`greedy` was suspended: it took more than 5 steps an event");
    assert_eq!(done.says("greedy was suspended at 1970").match_times().len(), 500);
}

#[test]
fn an_invalid_limit_annotation_is_refused() {
    for (annotation, why) in [
        ("@limit(keys=0)", "from 1 to"),
        ("@limit(state_mib=9999999999)", "from 1 to"),
        ("@limit(kees=5)", "keys"),
        ("@limit(idle='soon')", "takes a period"),
        ("@limit(idle='1 day')", "a state for each key"),
    ] {
        let rules = format!("{LOW_TANK} {annotation} select truck from Tank;");
        TestDir::new().with("rules.epl", rules).portent("check rules.epl").exits(1).says(why);
    }
}

/// A gzip file with each part repeated the given number of times. Gzip members may be concatenated,
/// so each part is compressed only once.
fn gzipped(parts: &[(&[u8], usize)]) -> Vec<u8> {
    let member = |&(bytes, times): &(&[u8], usize)| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap().repeat(times)
    };
    parts.iter().flat_map(member).collect()
}

#[test]
fn oversized_files_and_lines_are_refused_under_a_memory_cap() {
    let good = b"\n{\"time\":1,\"truck\":\"T1\",\"litres\":1}\n";
    let deep = format!("{{\"time\":1,\"a\":{}1{}}}", "[".repeat(200_000), "]".repeat(200_000));
    let blanks = vec![b' '; 1 << 20];
    let folder = TestDir::new()
        .with("rules.epl", LOW_TANK)
        .with("huge.gz", gzipped(&[(&blanks, 4_096)]))
        .with("long.gz", gzipped(&[(good, 1), (&blanks, 160), (good, 1)]))
        .with("deep", [good, deep.as_bytes(), good].concat());
    let capped = |arguments: &str| folder.portent_capped(128, arguments).exits(1);

    capped("check huge.gz").says("16 MiB");
    for flag in ["--catalog", "--mapping"] {
        capped(&format!("run --rules rules.epl --events deep {flag} huge.gz")).says(" MiB");
    }
    for (events, why) in [("long.gz", "1 MiB"), ("deep", "nest")] {
        let done = capped(&format!("run --rules rules.epl --events {events} --format jsonl"));
        assert_eq!(done.says(why).match_times(), [1, 1]);
    }
}
