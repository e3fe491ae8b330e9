//! Tests that data stored in each format version still opens. `tests/formats/record` makes the
//! fixtures.

mod checkpoints;
mod live;

use std::path::{Path, PathBuf};
use std::process::Command;

use portent_testing::wait_for;

use crate::deployment::{Deployment, Results};
use crate::harness::{Installation, json_lines, pick, portent};

/// The folders of fixtures, one for each version of the stored format.
fn versions() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats");
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let versions = Vec::from_iter(entries.filter(|path| path.is_dir()));
    assert!(!versions.is_empty());
    versions
}

/// The path of the fixture file `name` in a format version's folder.
fn path(version: &Path, name: &str) -> String {
    version.join(name).display().to_string()
}

/// Reduces each JSON line to its values for these keys.
fn project(text: &str, keys: &[&str]) -> Results {
    let lines = json_lines(text).into_iter();
    Results::sorted(lines.map(|line| pick(&line, keys)).collect())
}

fn assert_has_alarms_and_models(deployment: &Deployment, folder: &Path) {
    for (line, file, keys) in [
        ("alarms --open --format jsonl", "alarms.jsonl", &["id", "state", "level", "fields"][..]),
        ("models scorecards --format jsonl", "scorecards.jsonl", &["rule", "attempts", "fired"]),
    ] {
        let expected = project(&std::fs::read_to_string(folder.join(file)).unwrap(), keys);
        assert!(!expected.0.is_empty() && !expected.0[0].contains("null"), "{:?}", expected.0);
        project(&deployment.manage(line), keys).assert_equals(&expected);
    }
}

/// Asserts that a restored installation has the rules, catalog, labels, job, alarms and models that
/// were stored, and then gives the same matches as an uninterrupted run.
fn assert_resumes(installation: Installation, version: &Path) {
    let text = |name| std::fs::read_to_string(version.join(name)).unwrap();
    let deployment = Deployment::start(installation, 2);
    assert_eq!(deployment.manage("rules show rules"), text("rules.epl"));
    assert_eq!(deployment.manage("catalog show"), text("catalog.toml"));
    assert_eq!(deployment.manage("datasets labels before"), text("labels.csv"));
    assert!(deployment.manage("jobs show 1").contains("theft_litres"));
    assert_has_alarms_and_models(&deployment, version);

    let keys = &["rule", "time", "fields"];
    let (expected, tail) = (project(&text("after-matches.jsonl"), keys), deployment.tail(&[]));
    let since =
        json_lines(&text("after-matches.jsonl")).iter().filter_map(|it| it["time"].as_i64()).min();
    deployment.send(&path(version, "after.jsonl.gz"));
    let found = wait_for("the later matches", || {
        let lines = json_lines(&tail.output()).into_iter();
        let later = lines.filter(|line| line["kind"] == "match" && line["time"].as_i64() >= since);
        let found = project(&String::from_iter(later.map(|line| format!("{line}\n"))), keys);
        (found.0.len() >= expected.0.len()).then_some(found)
    });
    found.assert_equals(&expected);
}

/// A new installation, restored from the backup in `folder`.
fn from_backup(folder: &Path) -> Installation {
    let installation = Installation::new(&[]);
    portent(&["restore", &path(folder, "portent.backup"), "--nats", &installation.nats.url()]);
    installation
}

/// A new installation, on the JetStream files that are archived in `folder`.
fn from_jetstream_files(folder: &Path) -> Installation {
    let mut installation = Installation::new(&[]);
    installation.nats.kill(0);
    let mut tar = Command::new("tar");
    tar.arg("-xzf")
        .arg(folder.join("jetstream.tar.gz"))
        .arg("-C")
        .arg(installation.nats.store_dir(0));
    assert!(tar.status().unwrap().success());
    installation.nats.restart(0);
    installation
}

#[test]
fn an_installation_resumes_from_a_backup() {
    for version in versions() {
        assert_resumes(from_backup(&version), &version);
    }
}

#[test]
fn an_installation_resumes_from_jetstream_files() {
    for version in versions() {
        assert_resumes(from_jetstream_files(&version), &version);
    }
}

#[test]
fn saved_models_and_configuration_files_still_load() {
    for version in versions() {
        let installation = Installation::new(&["--partitions", "1"]);
        let [rules, models, access, destinations, mapping] =
            ["rules.epl", "models", "access.toml", "destinations.toml", "mapping.toml"]
                .map(|name| path(&version, name));
        let events = installation.file("e.jsonl", portent(&["simulate", "--duration", "1min"]));
        let first_probability = |flags: &[&str]| {
            let run = ["run", "--rules", &rules, "--events", &events, "--format", "jsonl"];
            let lines = json_lines(&portent(&[&run[..], flags].concat()));
            lines.iter().find_map(|line| line["probability"].as_f64()).unwrap()
        };
        assert_eq!(first_probability(&[]), 0.5);
        assert!(first_probability(&["--load-models", &models]) > 0.6);
        let flags =
            ["all", "--access", &access, "--destinations", &destinations, "--mapping", &mapping];
        installation.serve(&flags);
    }
}
