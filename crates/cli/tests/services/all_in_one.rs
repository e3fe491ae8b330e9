//! A test helper that runs every component in one process.

use portent_testing::Process;
use serde_json::Value;

use crate::harness::{Installation, Service, command, json_lines, portent, wait_for_items};

/// Every service in one process, with trucks as entities.
pub(crate) struct AllInOne {
    pub(crate) service: Service,
    pub(crate) installation: Installation,
}

impl AllInOne {
    pub(crate) fn start(flags: &[&str]) -> Self {
        Self::on(Installation::new(&["--key-field", "truck", "--partitions", "2"]), flags)
    }

    /// Starts every service on an existing installation.
    pub(crate) fn on(installation: Installation, flags: &[&str]) -> Self {
        Self { service: installation.serve(&[&["all"], flags].concat()), installation }
    }

    /// The console's URL.
    pub(crate) fn server(&self) -> String {
        self.service.url("api")
    }

    /// Runs a command against the console, and returns its output.
    pub(crate) fn manage(&self, args: &[&str]) -> String {
        self.service.manage(args)
    }

    /// Runs a command against the console, and returns its output as JSON lines.
    pub(crate) fn list(&self, args: &[&str]) -> Vec<Value> {
        json_lines(&self.manage(&[args, &["--format", "jsonl"]].concat()))
    }

    /// Applies rules as the set `yard`.
    pub(crate) fn apply(&self, rules: &str, flags: &[&str]) -> String {
        let file = self.installation.file("yard.epl", rules);
        self.manage(&[&["rules", "apply", &file], flags].concat())
    }

    pub(crate) fn send(&self, events: impl IntoIterator<Item = Value>) {
        let file = self.installation.events_file(events);
        portent(&["send", "--events", &file, "--to", &self.service.url("http")]);
    }

    /// Starts `portent tail` for all results from the start, as JSON lines.
    pub(crate) fn tail(&self, flags: &[&str]) -> Process {
        let mut tail = command(&["tail", "--from-start", "--format", "jsonl"]);
        Process::start(tail.args(["--server", &self.server()]).args(flags))
    }
}

/// Waits until a `portent tail` process has printed at least `count` JSON lines, and returns them.
pub(crate) fn wait_for_lines(count: usize, tail: &Process) -> Vec<Value> {
    wait_for_items(&format!("{count} results"), count, || json_lines(&tail.output()))
}
