//! A child process whose output is captured.

use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use crate::wait::wait_for;

const LINES_SHOWN_ON_FAILURE: usize = 25;

/// A child process that is killed when dropped. If the test is panicking, the end of the child's
/// log is printed.
pub struct Process {
    name: String,
    child: Child,
    /// The file that captures standard output.
    output: NamedTempFile,
    /// The file that captures standard error.
    log: NamedTempFile,
}

impl Process {
    /// Starts a command, or panics with a message that names the missing program.
    pub fn start(command: &mut Command) -> Self {
        Self::spawn(command.stdin(Stdio::null()))
    }

    /// As [`Self::start`], and also returns the child's standard input.
    pub fn start_with_input(command: &mut Command) -> (Self, ChildStdin) {
        let mut process = Self::spawn(command.stdin(Stdio::piped()));
        let input = process.child.stdin.take().unwrap();
        (process, input)
    }

    fn spawn(command: &mut Command) -> Self {
        let [output, log] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(output.reopen().unwrap()).stderr(log.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| {
            let program = command.get_program().display();
            panic!(
                "cannot start {program}: {error}; run the tests with tests/run, which sees to it"
            )
        });
        Self { name: format!("{command:?}"), child, output, log }
    }

    /// The child's process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What the child has written to standard output.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.output).unwrap()).into_owned()
    }

    /// What the child has written to standard error.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }

    /// Sends the child a signal, unless it has ended.
    pub fn signal(&mut self, signal: Signal) {
        if self.status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// The child's exit status. `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Waits for the child to end.
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} to end", self.name), || self.status())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let skipped = log.lines().count().saturating_sub(LINES_SHOWN_ON_FAILURE);
            let end: Vec<_> = log.lines().skip(skipped).collect();
            eprintln!("--- {}\n{}", self.name, end.join("\n"));
        }
    }
}
