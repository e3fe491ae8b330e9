//! The kinds of destination, with a module for each, and the parser of the destinations file, which
//! has a TOML table for each kind.

pub(crate) mod alertmanager;
pub(crate) mod webhook;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};
use portent_runtime::streams::is_destination_char;
use serde::Deserialize;

use super::Destination;
use super::settings::Settings;

const MAX_NAME_BYTES: usize = 64;

/// Builds the destinations of one entry from its settings, its name and the base folder for paths.
type Configure = fn(&Settings, &str, &Path) -> anyhow::Result<Vec<Destination>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DestinationsFile {
    version: u32,
    #[serde(default)]
    webhooks: BTreeMap<String, Settings>,
    #[serde(default)]
    alertmanagers: BTreeMap<String, Settings>,
}

/// Parses a destinations file. Paths in it are relative to `folder`.
pub(crate) fn parse(text: &str, folder: &Path) -> anyhow::Result<Vec<Destination>> {
    let file: DestinationsFile = portent_runtime::parse_private_toml(text)?;
    ensure!(file.version == 1, "it has version {}, and this release reads 1", file.version);
    let kinds: [(_, _, Configure); _] = [
        ("webhooks", &file.webhooks, webhook::configure),
        ("alertmanagers", &file.alertmanagers, alertmanager::configure),
    ];
    for name in kinds.iter().flat_map(|(_, entries, _)| entries.keys()) {
        ensure!(
            (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_destination_char),
            "the name {name:?} must be 1 to {MAX_NAME_BYTES} letters, digits, `-` and `_`"
        );
    }
    let mut all = Vec::new();
    for (table, entries, configure) in kinds {
        for (name, settings) in entries {
            all.extend(configure(settings, name, folder).context(format!("[{table}.{name}]"))?);
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_error(body: &str) -> String {
        format!("{:#}", parse(&format!("version = 1\n{body}"), Path::new("/absent")).err().unwrap())
    }

    #[test]
    fn each_replica_of_an_alertmanager_is_a_destination() {
        let text = "version = 1\n[alertmanagers.ops]\n\
                    url = ['http://127.0.0.1:9093/', 'http://[::1]/am/api/v2/alerts']";
        let names = parse(text, Path::new("")).unwrap().into_iter().map(|replica| replica.name);
        assert_eq!(names.collect::<Vec<_>>(), ["ops-127-0-0-1-9093", "ops----1--80"]);
    }

    #[test]
    fn errors_name_the_problem_without_quoting_secret_values() {
        let hook = "[webhooks.a]\nurl = 'http://127.0.0.1/hunter2'\n";
        let manager = "[alertmanagers.a]\nurl = 'http://127.0.0.1/hunter2'\n";
        for (body, expected) in [
            (format!("{hook}secret = 'hunter2'"), "[webhooks.a]: the secret: keep it out"),
            (format!("{hook}secret = {{ file = 'key' }}"), "cannot read /absent/key"),
            (format!("{hook}secret = {{ path = 'hunter2' }}"), "line 4: expected text, { file"),
            (format!("{hook}secrets = 'hunter2'"), "line 4: unknown field `secrets`"),
            (hook.to_owned(), "`secret` is missing"),
            ("[webhooks]\na = 'http://127.0.0.1/hunter2'".to_owned(), "line 3: expected"),
            ("[webhooks.a]\nurl = hunter2".to_owned(), "line 3: "),
            ("[webhooks.a]\nurl = '127.0.0.1/hunter2'".to_owned(), "starts with http://"),
            (format!("{manager}min_level = 7"), "`min_level` must be from 0 to 6"),
            (format!("{manager}rules = []"), "`rules` is empty"),
            (format!("{manager}attributes.fleet.x = 'hunter2'"), "line 4: expected text, a number"),
            (format!("{manager}group_floods = '1min'"), "is for webhooks"),
            ("[webhooks.'a.>']".to_owned(), "must be 1 to 64 letters"),
        ] {
            let refusal = parse_error(&body);
            assert!(refusal.contains(expected) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
