//! The conditions of listeners, certificates and the broker.

use std::net::TcpStream;
use std::process::Command;

use portent_runtime::health::Condition;
use portent_testing::{Nats, Process, free_address, http_get, wait_for};

use super::{expect, problems};
use crate::certificates::{Authority, DAY, YEAR};
use crate::doctor::failures;
use crate::harness::{Installation, Service, portent, post};
use crate::mqtt::{HEARD_AND_SILENT, start_broker_with};

fn expect_no(console: &Service, condition: Condition) {
    wait_for(&format!("{condition:?} to clear"), || {
        problems(console, &[]).iter().all(|it| it["condition"] != condition.name()).then_some(())
    });
}

#[test]
fn a_broker_that_refuses_us_is_named_and_stops_no_other_devices_timers() {
    let installation = Installation::new(&["--key-field", "vehicle", "--partitions", "1"]);
    let broker = free_address();
    let refusing = start_broker_with(broker, &installation, "allow_anonymous false");
    let flags = ["all", "--grace", "1s", "--mqtt", &broker.to_string(), "--mqtt-topic", "fleet/#"];
    let all = installation.serve(&flags);
    let api = all.url("api");
    let rules = format!(
        "{HEARD_AND_SILENT} @name('deserted') select s.vehicle from pattern
            [every s=Sensor -> (timer:interval(4 sec) and not Sensor)];"
    );
    portent(&["rules", "apply", &installation.file("a.epl", rules), "--server", &api]);
    expect(&all, &all, Condition::BrokerUnavailable, "NotAuthorized");
    let failed = failures(&installation, &flags);
    assert!(failed.len() == 2 && failed[1].starts_with("MQTT: cannot read"), "{failed:?}");
    assert!(failed[0].starts_with("health: ingest cannot read the MQTT broker"), "{failed:?}");

    post(&(all.url("http") + "/v1/events"), &[], r#"{"type":"Sensor","vehicle":"H1"}"#);
    wait_for("its silence to count", || {
        let tail = portent(&["tail", "--from-start", "--idle-exit", "1s", "--server", &api]);
        (tail.contains("silent") && tail.contains("deserted")).then_some(())
    });

    drop(refusing);
    let forgetful = start_broker_with(broker, &installation, "allow_anonymous true");
    expect_no(&all, Condition::BrokerUnavailable);
    assert_eq!(failures(&installation, &flags), [""; 0]);
    drop(forgetful);
    let _broker = start_broker_with(broker, &installation, "allow_anonymous true");
    expect(&all, &all, Condition::MessagesLost, "has forgotten its session");
}

#[test]
fn certificates_are_named_before_they_expire() {
    let authority = Authority::new();
    let ([chain, key], ca) = (authority.issue("nats", DAY), authority.file());
    let tls =
        format!("tls {{ cert_file: {chain:?}, key_file: {key:?}, ca_file: {ca:?}, verify: true }}");
    let [chain, key] = authority.issue("client", 2 * DAY);
    let flags = ["--nats-ca", &ca, "--nats-cert", &chain, "--nats-key", &key];
    let installation = Installation::on(Nats::with_config(1, &tls), &flags);
    let console = installation.serve(&["console"]);
    expect(&console, &console, Condition::CertificateExpiring, "client.crt");
    expect(&console, &console, Condition::CertificateExpiring, "whose certificate expires at");

    let [own, own_key] = authority.issue("listener", DAY);
    let listening = ["semantic", "--tls-cert", &own, "--tls-key", &own_key];
    let _semantic = installation.spawn(&listening);
    expect(&console, &console, Condition::CertificateExpiring, "listener.crt");
    let failed = failures(&installation, &[&listening[..], &flags].concat()).join("\n");
    for words in ["client.crt", "uses the NATS server", "listener.crt"] {
        assert!(failed.contains(words), "{failed}");
    }

    for name in ["client", "listener"] {
        authority.issue(name, YEAR);
    }
    wait_for("the renewals", || {
        let names_a_file = |it: &serde_json::Value| it["text"].as_str().unwrap().contains(".crt");
        (!problems(&console, &[]).iter().any(names_a_file)).then_some(())
    });
}

#[test]
fn an_access_file_is_unusable_until_it_is_mended() {
    let installation = Installation::new(&["--partitions", "1"]);
    let file = installation.file("access.toml", "");
    let token = portent(&["token", "prometheus", "--role", "metrics", "--access", &file]);
    let sound = std::fs::read(&file).unwrap();
    let (console, guarded) =
        (installation.serve(&["console"]), installation.serve(&["semantic", "--access", &file]));
    installation.file("access.toml", "version = ");

    wait_for("`status` to name the file", || {
        let is_it = |it: &serde_json::Value| {
            it["condition"] == "access_file_unusable"
                && it["text"].as_str().unwrap().contains(&file)
        };
        problems(&console, &[]).into_iter().find(is_it)
    });
    // The last good file still admits its token.
    let url = guarded.url("ops") + "/metrics";
    let client = portent_runtime::http_client(&url.parse().unwrap()).build().unwrap();
    let scrape = async { client.get(url).bearer_auth(token.trim()).send().await?.text().await };
    let metrics = tokio::runtime::Runtime::new().unwrap().block_on(scrape).unwrap();
    let mut raised = metrics.lines().filter_map(|line| line.strip_suffix(" 1"));
    let series = raised.find(|it| it.contains("access_file_unusable")).unwrap();
    super::assert_fires(series, Condition::AccessFileUnusable);

    installation.file("access.toml", sound);
    expect_no(&console, Condition::AccessFileUnusable);
}

#[test]
fn a_crowd_at_one_listener_leaves_the_others_their_files() {
    let installation = Installation::new(&["--partitions", "1"]);
    let console = installation.serve(&["console"]);
    let mut ingest = Command::new("sh");
    ingest.args(["-c", r#"ulimit -Sn 64 && ulimit -Hn 256 && exec "$@""#, "sh"]);
    ingest.args([
        env!("CARGO_BIN_EXE_portent"),
        "serve",
        "ingest",
        "--nats",
        &installation.nats.url(),
    ]);
    ingest.args(["--http-listen", "127.0.0.1:0", "--tcp-listen", "127.0.0.1:0"]);
    let mut ingest = Service(Process::start(&mut ingest));
    ingest.wait_until_ready();

    let tcp = ingest.address("tcp");
    let crowd = Vec::from_iter((0..300).map(|_| TcpStream::connect(tcp).unwrap()));
    expect(&console, &ingest, Condition::ConnectionsExhausted, "may open only 256 files");
    assert_eq!(http_get(ingest.address("ops"), "/readyz").unwrap().0, 200);
    assert_eq!(post(&(ingest.url("http") + "/v1/events"), &[], r#"{"type":"E"}"#).0, 200);

    // The kernel's table has each socket's own address, and which timer it runs: 2 is keep-alive.
    let (sockets, own) =
        (std::fs::read_to_string("/proc/net/tcp").unwrap(), format!(":{:04X}", tcp.port()));
    let rows = sockets.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let kept_alive = rows.filter(|row| row[1].ends_with(&own) && row[5].starts_with("02"));
    assert!(kept_alive.count() > 128);

    drop(crowd);
    expect_no(&console, Condition::ConnectionsExhausted);
}
