//! Runs the commands in `docs/guides/tutorial.md`, and compares what they print with the page.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use portent_testing::wait_for;
use serde_json::Value;

use crate::harness::Installation;
use crate::webhook::{SECRET, Webhook};

/// The text of the page's code blocks in one language.
fn blocks<'p>(page: &'p str, language: &'p str) -> impl Iterator<Item = &'p str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

/// Each `$ command` in a `console` block, with the lines shown below it.
fn commands(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let commands = blocks(page, "console").flat_map(|block| block.split("\n$ ").skip(1));
    commands.map(|text| text.split_once('\n').unwrap_or((text, "")))
}

#[test]
fn the_tutorial_prints_what_it_shows() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let folder = tempfile::tempdir().unwrap();
    for name in ["export.csv", "thefts.csv", "theft.epl"] {
        fs::copy(root.join("examples/telematics").join(name), folder.path().join(name)).unwrap();
    }
    let binaries = Path::new(env!("CARGO_BIN_EXE_portent")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), env::var("PATH").unwrap());

    // Start the services as the page does, but on free ports.
    let webhook = Webhook::answering(204);
    let installation = Installation::new(&["--key-field", "Truck", "--webhook", &webhook.url()]);
    let secret = installation.file("secret", SECRET);
    let service = installation.serve(&["all", "--webhook-secret-file", &secret]);

    let page = fs::read_to_string(root.join("docs/guides/tutorial.md")).unwrap();
    for (command, shown) in commands(&page) {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec 2>&1; {command}")]).env("PATH", &path);
        shell.env("PORTENT_SERVER", service.url("api")).env("PORTENT_TO", service.url("http"));
        let output = shell.current_dir(&folder).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{command}\n{printed}");
        // A last line of `…` stands for any further lines.
        match shown.trim_end().strip_suffix('…') {
            Some(start) => assert!(printed.starts_with(start), "{command}\n{printed}"),
            None => assert_eq!(printed.trim_end(), shown.trim_end(), "{command}"),
        }
    }

    let delivered = wait_for("the alarm", || webhook.deliveries().pop()).event();
    let shown: Value = serde_json::from_str(blocks(&page, "json").next().unwrap()).unwrap();
    for (key, value) in shown.as_object().unwrap() {
        assert_eq!(&delivered["data"][key], value, "{key}");
    }
}
