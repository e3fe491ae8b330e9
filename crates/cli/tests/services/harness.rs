//! Helpers that start NATS and the services, and run commands and requests against them.

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::ops::{Deref, DerefMut};
use std::process::Command;

use portent_testing::{Nats, Process, Signal, http_get, wait_for};
use serde_json::Value;
use tempfile::TempDir;

/// A command that runs `portent` with these arguments.
pub(crate) fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_portent"));
    command.args(args);
    command
}

/// Starts `portent`, without waiting for it to end.
pub(crate) fn spawn(args: &[&str]) -> Process {
    Process::start(&mut command(args))
}

/// The standard output of a command that must succeed.
#[track_caller]
pub(crate) fn portent(args: &[&str]) -> String {
    let mut process = spawn(args);
    assert!(process.wait().success(), "portent {args:?} failed");
    process.output()
}

/// The standard error of a command that must fail with status 1.
#[track_caller]
pub(crate) fn error_of(args: &[&str]) -> String {
    let mut process = spawn(args);
    assert_eq!(process.wait().code(), Some(1), "portent {args:?}");
    process.log()
}

/// Sends SIGTERM, and asserts that the process ends cleanly.
#[track_caller]
pub(crate) fn terminate(process: &mut Process) {
    process.signal(Signal::TERM);
    assert!(process.wait().success());
}

/// Splits a command line at its spaces.
pub(crate) fn split_args(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no `{wanted}` in:\n{text}");
}

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(work)
}

/// Parses lines of JSON. An unfinished last line is left out.
pub(crate) fn json_lines(text: &str) -> Vec<Value> {
    let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// An object's values for these keys, as an array.
pub(crate) fn pick(object: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| object[key].clone()).collect()
}

/// Sends a POST, and returns the response's status and JSON body.
pub(crate) fn post(
    url: &str,
    headers: &[(&str, &str)],
    body: impl Into<reqwest::Body>,
) -> (u16, Value) {
    portent_runtime::prepare_tls();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request =
        headers.iter().fold(client.post(url), |post, (name, value)| post.header(*name, *value));
    block_on(async {
        let response = request.body(body).send().await.unwrap();
        let status = response.status().as_u16();
        let body = response.bytes().await.unwrap();
        (status, if body.is_empty() { Value::Null } else { serde_json::from_slice(&body).unwrap() })
    })
}

/// Waits until `condition` is true. `what` describes the condition in the failure message.
#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits until `list` gives at least `count` items, and returns them.
#[track_caller]
pub(crate) fn wait_for_items<T>(what: &str, count: usize, list: impl Fn() -> Vec<T>) -> Vec<T> {
    wait_for(what, || Some(list()).filter(|items| items.len() >= count))
}

/// The path of a file in `examples/`.
pub(crate) fn example(name: &str) -> String {
    format!("{}/../../examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// A NATS server or cluster, and the flags that every service on it gets.
pub(crate) struct Installation {
    pub(crate) nats: Nats,
    pub(crate) flags: Vec<String>,
    /// The folder for the files that [`Self::file`] writes.
    files: TempDir,
}

impl Installation {
    pub(crate) fn new(flags: &[&str]) -> Self {
        Self::on(Nats::start(), flags)
    }

    /// An installation on a NATS that is already running.
    pub(crate) fn on(nats: Nats, flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        Self { nats, flags, files: TempDir::new().unwrap() }
    }

    /// Runs `portent serve` with these components and flags. Listeners that are not given an
    /// address get a free port.
    pub(crate) fn spawn(&self, args: &[&str]) -> Service {
        let mut serve = command(&["serve", "--nats", &self.nats.url()]);
        serve.args(args).args(&self.flags);
        for listener in ["API", "HTTP", "TCP", "GRPC"] {
            serve.env(format!("PORTENT_{listener}_LISTEN"), "127.0.0.1:0");
        }
        Service::start(&mut serve)
    }

    /// As [`Self::spawn`], and waits until it is ready.
    pub(crate) fn serve(&self, args: &[&str]) -> Service {
        let mut service = self.spawn(args);
        service.wait_until_ready();
        service
    }

    /// Writes events as a file of JSON lines, and returns its path.
    pub(crate) fn events_file(&self, events: impl IntoIterator<Item = Value>) -> String {
        self.file("events.jsonl", String::from_iter(events.into_iter().map(|it| format!("{it}\n"))))
    }

    /// Makes `url` the webhook of every service that starts from now on.
    pub(crate) fn add_webhook(&mut self, url: String, secret: &str) {
        let secret = self.file("secret", secret);
        self.flags.extend(["--webhook".into(), url, "--webhook-secret-file".into(), secret]);
    }

    /// Gives every service that starts from now on a file of destinations with these TOML tables.
    /// Also writes `secret` to a file named `secret` in the same folder.
    pub(crate) fn add_destinations(&mut self, tables: &str, secret: &str) {
        self.file("secret", secret);
        let file = self.file("destinations.toml", format!("version = 1\n{tables}"));
        self.flags.extend(["--destinations".to_owned(), file]);
    }

    /// Writes a temporary file, and returns its path.
    pub(crate) fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.files.path().join(name);
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    }
}

/// A running `portent serve` process.
pub(crate) struct Service(pub(crate) Process);

impl Service {
    pub(crate) fn start(serve: &mut Command) -> Self {
        Self(Process::start(serve))
    }

    pub(crate) fn wait_until_ready(&mut self) {
        wait_for("a service to be ready", || {
            assert_eq!(self.status(), None, "the service has ended");
            let (status, _) = http_get(self.logged_address("ops")?, "/readyz")?;
            (status == 200).then_some(())
        });
    }

    /// The entries of the service's log, which must be JSON lines.
    pub(crate) fn log_entries(&self) -> Vec<Value> {
        json_lines(&self.log())
    }

    /// The address of a listener, if the service has logged it yet.
    fn logged_address(&self, listener: &str) -> Option<SocketAddr> {
        let event = self.log_entries().into_iter().find(|event| event["listener"] == listener)?;
        event["address"].as_str()?.parse().ok()
    }

    /// The address that the service has opened for `--LISTENER-listen`.
    pub(crate) fn address(&self, listener: &str) -> SocketAddr {
        wait_for(&format!("the {listener} listener"), || self.logged_address(listener))
    }

    /// The URL of a listener, such as `api`, `http` or `grpc`.
    pub(crate) fn url(&self, listener: &str) -> String {
        let scheme = if ["tcp", "grpc"].contains(&listener) { listener } else { "http" };
        format!("{scheme}://{}", self.address(listener))
    }

    pub(crate) fn events_url(&self) -> String {
        self.url("http") + "/v1/events"
    }

    /// Posts readings to this service's ingest, which must answer 200.
    #[track_caller]
    pub(crate) fn send(&self, readings: impl ToString) {
        assert_eq!(post(&self.events_url(), &[], readings.to_string()).0, 200);
    }

    /// Sends text to this service's TCP listener, and returns the answer.
    pub(crate) fn send_over_tcp(&self, text: &str) -> String {
        let mut connection = TcpStream::connect(self.address("tcp")).unwrap();
        connection.write_all(text.as_bytes()).unwrap();
        connection.shutdown(Shutdown::Write).unwrap();
        io::read_to_string(connection).unwrap()
    }

    /// Runs a command against this service's console, and returns its output.
    #[track_caller]
    pub(crate) fn manage(&self, args: &[&str]) -> String {
        portent(&[args, &["--server", &self.url("api")]].concat())
    }

    /// The results that this service's console has so far.
    pub(crate) fn results(&self) -> Vec<Value> {
        json_lines(&self.manage(&split_args("tail --from-start --format jsonl --idle-exit 1s")))
    }

    /// The sum of a Prometheus metric's series that have `label`, such as `stage="matcher"`.
    pub(crate) fn metric(&self, name: &str, label: &str) -> f64 {
        let (_, text) = wait_for("metrics", || http_get(self.address("ops"), "/metrics"));
        let is_wanted =
            |line: &&str| line.split(['{', ' ']).next() == Some(name) && line.contains(label);
        let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        text.lines().filter(is_wanted).map(value).sum()
    }
}

impl Deref for Service {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl DerefMut for Service {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.0
    }
}
