//! Tests that a stored installation on the live clock resumes, however long ago it stopped.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use portent_testing::WAIT_TIMEOUT;
use serde_json::{Value, json};

use super::{assert_has_alarms_and_models, from_backup, from_jetstream_files, project, versions};
use crate::deployment::{Deployment, Results};
use crate::harness::{Installation, json_lines, post, wait_until};

/// Reduces matches to rule, fields and time. The time is left out for the rule `visits`, whose
/// events are dated by their arrival.
fn comparable(matches: impl IntoIterator<Item = Value>) -> Results {
    let comparable = |it: Value| {
        json!([it["rule"], it["fields"], (it["rule"] != "visits").then_some(&it["time"])])
    };
    Results::sorted(matches.into_iter().map(comparable).collect())
}

/// The matches in `lines` that have not been cancelled, each once. Matches after `end_ms` are left
/// out: the expected matches come from a file, whose clock stops at its last event, while the live
/// clock goes on.
fn uncancelled(lines: &str, end_ms: Option<i64>) -> Results {
    let mut by_id = BTreeMap::new();
    for line in json_lines(lines) {
        match line["kind"].as_str() {
            Some("match") => _ = by_id.insert(line["id"].to_string(), line),
            Some("cancellation") => _ = by_id.remove(&line["id"].to_string()),
            _ => {}
        }
    }
    comparable(
        by_id.into_values().filter(|it| it["rule"] == "visits" || it["time"].as_i64() <= end_ms),
    )
}

/// Asserts that the matches from before and after the restore together equal those in
/// `matches.jsonl`, the result of running all the events in time order. Each of the fixture's rules
/// has a match that depends on restored state, such as a window, a timer or an attempt.
fn assert_resumes(installation: Installation, folder: &Path) {
    let text = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    let deployment = Deployment::start(installation, 2);
    assert_has_alarms_and_models(&deployment, folder);

    let (tail, url) = (deployment.tail(&[]), format!("{}/v1/events", deployment.ingest_url()));
    let headers = [("content-type", "application/x-ndjson")];
    // `retry.jsonl` repeats a reading that was sent before the installation was stored, and must
    // not count twice. `after.jsonl` has the new readings.
    for input in ["retry.jsonl", "after.jsonl"] {
        assert_eq!(post(&url, &headers, text(input)).0, 200);
    }
    let (expected, began) = (comparable(json_lines(&text("matches.jsonl"))), Instant::now());
    let end_ms = json_lines(&text("after.jsonl")).iter().filter_map(|it| it["time"].as_i64()).max();
    let found = || uncancelled(&(text("before-matches.jsonl") + &tail.output()), end_ms);
    while found().0 != expected.0 && began.elapsed() < WAIT_TIMEOUT {
        std::thread::sleep(Duration::from_millis(200));
    }
    found().assert_equals(&expected);

    let fired = |scorecards: &str| json_lines(scorecards)[0]["fired"].as_u64().unwrap();
    wait_until("the model to learn from the attempt that was open", || {
        let now = fired(&deployment.manage("models scorecards --format jsonl"));
        now == fired(&text("scorecards.jsonl")) + 1
    });
    let hot = |alarms: &str| {
        let all = project(alarms, &["rule", "id"]).0.into_iter();
        Vec::from_iter(all.filter(|alarm| alarm.starts_with(r#"["hot""#)))
    };
    let open = hot(&text("alarms.jsonl"));
    assert_eq!(open.len(), 1);
    assert_eq!(hot(&deployment.manage("alarms --format jsonl")), open);
}

#[test]
fn an_installation_resumes_from_a_backup() {
    for folder in versions().iter().map(|version| version.join("live")) {
        assert_resumes(from_backup(&folder), &folder);
    }
}

#[test]
fn an_installation_resumes_from_jetstream_files() {
    for folder in versions().iter().map(|version| version.join("live")) {
        assert_resumes(from_jetstream_files(&folder), &folder);
    }
}
