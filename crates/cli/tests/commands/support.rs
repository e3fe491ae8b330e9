//! Helpers that run `portent` in a temporary folder and check its output.

use std::fs::{self, File};
use std::process::{Command, Output, Stdio};

use serde_json::Value as Json;
use tempfile::TempDir;

/// One rule, `low`, which matches when a tank has less than the variable `reserve`.
pub(crate) const LOW_TANK: &str = "
    create schema Tank(truck string, litres double);
    create constant variable double reserve = 50;
    @name('low') select truck, litres from Tank(litres < reserve);";

/// A temporary folder to run `portent` in.
pub(crate) struct TestDir(TempDir);

pub(crate) struct CommandOutput {
    /// The exit status. `None` if a signal ended the process.
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// The text of a file in `examples/`.
pub(crate) fn example(name: &str) -> String {
    fs::read_to_string(format!("{}/../../examples/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Runs `portent run` with JSON output and these flags.
pub(crate) fn run(rules: &str, events: impl AsRef<[u8]>, flags: &str) -> CommandOutput {
    let folder = TestDir::new().with("rules.epl", rules).with("events", events);
    folder.portent(&format!("run --rules rules.epl --events events --format jsonl {flags}"))
}

impl TestDir {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Adds a file to the folder.
    pub(crate) fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    /// Adds copies of these files of `examples/`.
    pub(crate) fn with_examples(self, names: &[&str]) -> Self {
        names.iter().fold(self, |folder, name| folder.with(name, example(name)))
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// A command that runs `portent` in the folder. `arguments` is split at spaces.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_portent"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("NO_COLOR", "1");
        command
    }

    /// Runs `portent` in the folder until it ends. `arguments` is split at spaces.
    pub(crate) fn portent(&self, arguments: &str) -> CommandOutput {
        run_to_end(&mut self.command(arguments))
    }

    /// Runs `portent` with its data segment limited to `mebibytes`.
    pub(crate) fn portent_capped(&self, mebibytes: u64, arguments: &str) -> CommandOutput {
        let script = format!("ulimit -d {} && exec \"$0\" {arguments}", mebibytes << 10);
        let mut shell = Command::new("sh");
        run_to_end(
            shell.args(["-c", &script, env!("CARGO_BIN_EXE_portent")]).current_dir(self.0.path()),
        )
    }

    pub(crate) fn portent_with_stdin(&self, file: &str, arguments: &str) -> CommandOutput {
        run_to_end(self.command(arguments).stdin(File::open(self.0.path().join(file)).unwrap()))
    }
}

fn run_to_end(command: &mut Command) -> CommandOutput {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    CommandOutput { status: status.code(), stdout, stderr }
}

impl CommandOutput {
    /// Asserts the exit status.
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self
    }

    /// Asserts that standard error contains `text`.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no `{text}` in:\n{}", self.stderr);
        self
    }

    /// Asserts that the command succeeded, and parses its standard output as one JSON value.
    #[track_caller]
    pub(crate) fn json(self) -> Json {
        serde_json::from_str(&self.exits(0).stdout).unwrap()
    }

    /// The JSON lines of standard output whose `kind` is this, such as `match`.
    pub(crate) fn lines(&self, kind: &str) -> Vec<Json> {
        let lines = self.stdout.lines().map(|line| serde_json::from_str::<Json>(line).unwrap());
        lines.filter(|line| line["kind"] == kind).collect()
    }

    pub(crate) fn match_times(&self) -> Vec<i64> {
        self.lines("match").iter().map(|line| line["time"].as_i64().unwrap()).collect()
    }

    /// The cells that follow the rule's name in the summary table of `portent run`.
    pub(crate) fn summary(&self, rule: &str) -> Vec<&str> {
        let row = self.stderr.lines().find_map(|line| line.strip_prefix(&format!("{rule} ")));
        row.unwrap_or_else(|| panic!("no {rule} in:\n{}", self.stderr)).split_whitespace().collect()
    }
}
