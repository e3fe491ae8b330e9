//! Tests authentication, roles and the audit log.

mod oidc;
mod refusals;

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;

use portent_testing::{Process, wait_for};
use serde_json::json;

use crate::harness::{
    Installation, Service, assert_contains, command, error_of, json_lines, portent, post,
    split_args, wait_for_items, wait_until,
};
use crate::webhook::SECRET;

const ROLES: [&str; 5] = ["ingest", "metrics", "viewer", "operator", "admin"];
const RULES: &str = "create schema E(truck string, x int);
    @name('any') @alarm(level=1) select truck, x from E;";

/// Every component in one process, with a token named after each role, and a token `north` that may
/// send only for trucks named `N*`.
struct SecuredSystem {
    service: Service,
    installation: Installation,
    /// The path of the access file.
    file: String,
    /// The tokens, by name.
    tokens: BTreeMap<&'static str, String>,
}

impl SecuredSystem {
    /// Creates the tokens and starts the services with `flags`. `more_access` is TOML to add to the
    /// access file.
    fn start(more_access: &str, flags: &[&str]) -> Self {
        let installation = Installation::new(&["--key-field", "truck", "--partitions", "1"]);
        let file = installation.file("access.toml", format!("version = 1\n{more_access}"));
        let token = |name, flags: &[&str]| {
            let printed = portent(&[&["token", name, "--access", &file], flags].concat());
            (name, printed.trim().to_owned())
        };
        let mut tokens = BTreeMap::from(ROLES.map(|role| token(role, &["--role", role])));
        tokens.extend([token("north", &["--role", "ingest", "--entity", "N*"])]);
        let service = installation
            .serve(&[&["all", "--access", &file, "--log-level", "debug"], flags].concat());
        Self { service, installation, file, tokens }
    }

    /// Starts the command `line` against the console with this token, without waiting for it.
    fn start_as(&self, token: &str, line: &str) -> Process {
        let mut command = command(&split_args(line));
        command.env("PORTENT_TOKEN", token).env("PORTENT_SERVER", self.service.url("api"));
        Process::start(&mut command)
    }

    /// Runs a command with the token called `name`. If no token has that name, `name` itself is
    /// sent as the token. Returns the command's output, or its errors if it fails.
    fn run_as(&self, name: &str, line: &str) -> Result<String, String> {
        let mut process = self.start_as(self.tokens.get(name).map_or(name, String::as_str), line);
        if process.wait().success() { Ok(process.output()) } else { Err(process.log()) }
    }

    fn apply_rules(&self) {
        self.run_as("admin", &format!("rules apply {}", self.installation.file("a.epl", RULES)))
            .unwrap();
    }

    /// Sends one event for each truck to a listener, with the token called `name`.
    fn send_as(&self, name: &str, listener: &str, trucks: &[&str]) -> Result<String, String> {
        let now_ms = portent_bus::now_ms();
        let event = |truck| json!({ "type": "E", "time": now_ms, "truck": truck, "x": 1 });
        let file = self.installation.events_file(trucks.iter().map(event));
        self.run_as(name, &format!("send --events {file} --to {}", self.service.url(listener)))
    }
}

#[test]
fn an_entity_limited_token_sends_only_for_its_entities_over_every_protocol() {
    let system = SecuredSystem::start("", &[]);
    system.apply_rules();
    for listener in ["http", "grpc", "tcp"] {
        let refusal = system.send_as("north", listener, &["N0", "S1"]).unwrap_err();
        assert!(refusal.contains("this token may not send readings of \"S1\""), "{refusal}");
        system.send_as("north", listener, &[&format!("N-{listener}")]).unwrap();
    }
    system.send_as("ingest", "tcp", &["S2"]).unwrap();
    let mut trucks = wait_for_items("four alarms", 4, || {
        let alarms = json_lines(&system.run_as("viewer", "alarms --format jsonl").unwrap());
        alarms.iter().map(|it| it["entity"].to_string()).collect()
    });
    trucks.sort();
    assert_eq!(trucks.join(" ").replace('"', ""), "N-grpc N-http N-tcp S2");
}

#[test]
fn an_entity_limited_token_cannot_move_the_replay_clock() {
    let system = SecuredSystem::start("", &["--clock", "replay"]);
    for listener in ["http", "grpc", "tcp"] {
        let refusal = system.send_as("north", listener, &["N0"]).unwrap_err();
        assert_contains(&refusal, "moves every entity's time");
    }
    system.send_as("ingest", "http", &["N0"]).unwrap();
}

#[test]
fn changes_name_their_authors_and_no_secret_reaches_the_log() {
    let secrets = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&secrets, SECRET).unwrap();
    // Nothing listens on this address, so connecting fails, and the test can check that the logged
    // errors hold no password.
    let unused_address = portent_testing::free_address();
    let webhook = format!("http://user:hunter2@{unused_address}/hunter2");
    let secret_file = secrets.path().to_str().unwrap();
    let logins = format!(
        "--mqtt mqtt://{unused_address} --mqtt-topic a --mqtt-username u --mqtt-password hunter2 \
         --nats-user u --nats-password hunter2"
    );
    let flags =
        [vec!["--webhook", &webhook, "--webhook-secret-file", secret_file], split_args(&logins)];
    let system = SecuredSystem::start("", &flags.concat());
    system.apply_rules();
    system.send_as("ingest", "tcp", &["T1"]).unwrap();
    system.send_as("hunter2", "tcp", &["T1"]).unwrap_err();
    system.run_as("hunter2", "alarms").unwrap_err();
    let alarm = wait_for("the alarm", || {
        json_lines(&system.run_as("viewer", "alarms --format jsonl").unwrap()).pop()
    });
    let id = alarm["id"].as_str().unwrap();
    system.run_as("operator", &format!("alarms ack {id} --operator somebody-else")).unwrap();
    let trail = json_lines(&system.run_as("viewer", "alarms trail --format jsonl").unwrap());
    assert_eq!(trail[0]["operator"], "operator");
    let versions = json_lines(&system.run_as("viewer", "rules history a --format jsonl").unwrap());
    assert_eq!(versions[0]["author"], "admin");
    system.run_as("operator", "datasets remove none").unwrap_err();
    let audit =
        system.service.log_entries().into_iter().filter(|event| event["message"] == "audit");
    let audit = Vec::from_iter(
        audit.map(|it| format!("{} {} {}", it["by"], it["method"], it["outcome"]).replace('"', "")),
    );
    assert_eq!(
        audit,
        ["admin ApplyRuleSet Ok", "operator ActOnAlarm Ok", "operator RemoveDataset NotFound"]
    );

    std::fs::write(&system.file, "version = 1\ntokens.a = 'hunter2'").unwrap();
    let log = wait_for("the failures", || {
        let says = ["a delivery failed", "reconnecting to MQTT", "keeping what was read before"];
        Some(system.service.log()).filter(|log| says.iter().all(|words| log.contains(words)))
    });
    for secret in system.tokens.values().map(String::as_str).chain(["hunter2", &SECRET[6..]]) {
        assert!(!log.contains(secret), "{secret} is in {log}");
    }
    system.run_as("viewer", "alarms").unwrap();
}

#[test]
fn removing_a_token_closes_its_open_connections() {
    let system = SecuredSystem::start("", &[]);
    system.apply_rules();
    let mut tail = system.start_as(&system.tokens["viewer"], "tail --from-start");
    let mut sender = TcpStream::connect(system.service.address("tcp")).unwrap();
    let reading = json!({ "type": "E", "truck": "T1" });
    writeln!(sender, "Bearer {}\n{reading}", system.tokens["ingest"]).unwrap();
    wait_until("the match", || tail.output().contains("T1"));

    std::fs::write(&system.file, "version = 1").unwrap();
    assert_eq!(tail.wait().code(), Some(1));
    assert_contains(&tail.log(), "the token is not known");
    let answer = json_lines(&std::io::read_to_string(sender).unwrap());
    let error = "the token is not known";
    assert_eq!(answer, [json!({ "accepted": 1, "rejected": 0, "reasons": [], "error": error })]);
}

#[test]
fn without_authentication_a_listener_is_loopback_only_and_refuses_cross_origin_requests() {
    let installation = Installation::new(&["--partitions", "1"]);
    for listener in ["api", "http", "tcp", "grpc", "ops"] {
        let mut exposed = installation.spawn(&["all", &format!("--{listener}-listen=0.0.0.0:0")]);
        assert_eq!(exposed.wait().code(), Some(1));
        assert_contains(&exposed.log(), "refusing to listen on 0.0.0.0:0");
    }
    let demo = ["demo", "--listen", "0.0.0.0:0", "--duration", "1s"];
    assert!(error_of(&demo).contains("--allow-unauthenticated"));
    portent(&[&demo[..], &["--allow-unauthenticated"]].concat());

    let service = installation.serve(&["all"]);
    let from_elsewhere = [("origin", "http://elsewhere.example")];
    let event = json!({ "type": "E" }).to_string();
    assert_eq!(post(&service.events_url(), &from_elsewhere, event.clone()).0, 403);
    let call = "/portent.console.v1.ConsoleService/ListRuleSets";
    let origins = [("origin", &*service.url("api"))];
    for (headers, expected) in [(&from_elsewhere, refusals::FORBIDDEN), (&origins, 0)] {
        assert_eq!(refusals::call(service.address("api"), call, headers), expected);
    }
    let answer_to = |text: String| {
        let answer = json_lines(&service.send_over_tcp(&text)).remove(0);
        (answer["accepted"].clone(), answer["rejected"].clone())
    };
    for start in
        ["POST /".to_owned(), "OPTIONS /".to_owned(), format!("PUT /{}", "x".repeat(20_000))]
    {
        assert_eq!(answer_to(format!("{start} HTTP/1.1\r\n\r\n{event}\n")), (0.into(), 0.into()));
    }
    assert_eq!(answer_to(format!("Bearer hunter2\n{event}\n")), (1.into(), 0.into()));
}
