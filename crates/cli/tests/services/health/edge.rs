//! Tests the health conditions that report problems with listeners, certificates and MQTT.

use std::net::TcpStream;
use std::process::Command;

use portent_runtime::health::HealthCondition;
use portent_testing::{Nats, Process, free_address, http_get};

use super::problems;
use crate::certificates::{Authority, DAY, YEAR};
use crate::doctor::failed_checks;
use crate::harness::{Installation, Service, assert_contains, block_on, portent, post, wait_until};
use crate::mqtt::{HEARD_AND_SILENT, start_broker_with};

fn wait_until_cleared(console: &Service, condition: HealthCondition) {
    wait_until(&format!("{condition:?} to clear"), || {
        problems(console).iter().all(|it| it["condition"] != condition.name())
    });
}

#[test]
fn a_broker_that_refuses_the_login_is_reported_and_stops_no_timers_of_http_devices() {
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
    all.assert_raises(HealthCondition::BrokerUnavailable, "NotAuthorized");
    let failed = failed_checks(&installation, &flags);
    assert!(failed.len() == 2 && failed[1].starts_with("MQTT: cannot read"), "{failed:?}");
    assert!(failed[0].starts_with("health: ingest cannot read the MQTT broker"), "{failed:?}");

    post(&all.events_url(), &[], r#"{"type":"Sensor","vehicle":"H1"}"#);
    wait_until("its silence to count", || {
        let tail = portent(&["tail", "--from-start", "--idle-exit", "1s", "--server", &api]);
        tail.contains("silent") && tail.contains("deserted")
    });

    drop(refusing);
    let forgetful = start_broker_with(broker, &installation, "allow_anonymous true");
    wait_until_cleared(&all, HealthCondition::BrokerUnavailable);
    assert_eq!(failed_checks(&installation, &flags), [""; 0]);
    drop(forgetful);
    let _broker = start_broker_with(broker, &installation, "allow_anonymous true");
    all.assert_raises(HealthCondition::MessagesLost, "has forgotten its session");
}

#[test]
fn certificates_are_reported_before_they_expire() {
    let authority = Authority::new();
    let ([chain, key], ca) = (authority.issue("nats", DAY), authority.file());
    let tls =
        format!("tls {{ cert_file: {chain:?}, key_file: {key:?}, ca_file: {ca:?}, verify: true }}");
    let [chain, key] = authority.issue("client", 2 * DAY);
    let flags = ["--nats-ca", &ca, "--nats-cert", &chain, "--nats-key", &key];
    let installation = Installation::on(Nats::with_config(1, &tls), &flags);
    let console = installation.serve(&["console"]);
    console.assert_raises(HealthCondition::CertificateExpiring, "client.crt");
    console.assert_raises(HealthCondition::CertificateExpiring, "whose certificate expires at");

    let [own, own_key] = authority.issue("listener", DAY);
    let listening = ["semantic", "--tls-cert", &own, "--tls-key", &own_key];
    let _semantic = installation.spawn(&listening);
    console.assert_raises(HealthCondition::CertificateExpiring, "listener.crt");
    let failed = failed_checks(&installation, &[&listening[..], &flags].concat()).join("\n");
    for words in ["client.crt", "uses the NATS server", "listener.crt"] {
        assert_contains(&failed, words);
    }

    for name in ["client", "listener"] {
        authority.issue(name, YEAR);
    }
    wait_until("the renewals", || {
        let names_a_file = |it: &serde_json::Value| it["text"].as_str().unwrap().contains(".crt");
        !problems(&console).iter().any(names_a_file)
    });
}

#[test]
fn an_invalid_access_file_is_reported_until_it_is_fixed() {
    let installation = Installation::new(&["--partitions", "1"]);
    let file = installation.file("access.toml", "");
    let token = portent(&["token", "prometheus", "--role", "metrics", "--access", &file]);
    let sound = std::fs::read(&file).unwrap();
    let console = installation.serve(&["console"]);
    let guarded = installation.serve(&["semantic", "--access", &file]);
    installation.file("access.toml", "version = ");

    console.wait_for_problem(HealthCondition::AccessFileUnusable, &file);
    // The last valid access file is still in force, so its token is accepted.
    let url = guarded.url("ops") + "/metrics";
    let client = portent_runtime::http_client(&url.parse().unwrap()).build().unwrap();
    let scrape = async { client.get(url).bearer_auth(token.trim()).send().await?.text().await };
    let metrics = block_on(scrape).unwrap();
    let mut raised = metrics.lines().filter_map(|line| line.strip_suffix(" 1"));
    let series = raised.find(|it| it.contains("access_file_unusable")).unwrap();
    super::assert_fires(series, HealthCondition::AccessFileUnusable);

    installation.file("access.toml", sound);
    wait_until_cleared(&console, HealthCondition::AccessFileUnusable);
}

#[test]
fn too_many_connections_to_one_listener_leave_file_descriptors_for_the_others() {
    let installation = Installation::new(&["--partitions", "1"]);
    let console = installation.serve(&["console"]);
    let mut ingest = Command::new("sh");
    ingest.args(["-c", r#"ulimit -Sn 64 && ulimit -Hn 256 && exec "$@""#, "sh"]);
    ingest.arg(env!("CARGO_BIN_EXE_portent"));
    ingest.args(["serve", "ingest", "--nats", &installation.nats.url()]);
    ingest.args(["--http-listen", "127.0.0.1:0", "--tcp-listen", "127.0.0.1:0"]);
    let mut ingest = Service(Process::start(&mut ingest));
    ingest.wait_until_ready();

    let tcp = ingest.address("tcp");
    let crowd = Vec::from_iter((0..300).map(|_| TcpStream::connect(tcp).unwrap()));
    console.assert_shows(&ingest, HealthCondition::ConnectionsExhausted, "may open only 256 files");
    assert_eq!(http_get(ingest.address("ops"), "/readyz").unwrap().0, 200);
    ingest.send(r#"{"type":"E"}"#);

    // Check that the accepted connections use TCP keep-alive. In `/proc/net/tcp`, counting from 0,
    // column 1 is a socket's local address, and column 5 starts with the kind of its active timer,
    // where `02` is keep-alive.
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let own = format!(":{:04X}", tcp.port());
    let rows = sockets.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let kept_alive = rows.filter(|row| row[1].ends_with(&own) && row[5].starts_with("02"));
    assert!(kept_alive.count() > 128);

    drop(crowd);
    wait_until_cleared(&console, HealthCondition::ConnectionsExhausted);
}
