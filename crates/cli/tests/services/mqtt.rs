//! Tests ingest with devices that publish to a real MQTT broker.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use portent_testing::{Nats, Process, Signal, free_address, wait_for};
use rumqttc::{AsyncClient, Event, MqttOptions, Packet, QoS};
use serde_json::json;

use crate::certificates::{Authority, YEAR};
use crate::doctor::failed_checks;
use crate::harness::{
    Installation, Service, example, json_lines, portent, spawn, terminate, wait_until,
};

const DEVICES: usize = 5_000;

const RULES: &str = "create schema Sensor(vehicle string, sensorValue int);
    @name('all') select vehicle, sensorValue from Sensor;";

/// Two rules: `all` matches every reading, and `silent` a vehicle that then sends nothing for 4 s.
pub(crate) const HEARD_AND_SILENT: &str = "create schema Sensor(vehicle string);
    @name('all') select vehicle from Sensor;
    @name('silent') select s.vehicle from pattern
        [every s=Sensor -> (timer:interval(4 sec) and not Sensor(vehicle = s.vehicle))];";

/// Has `devices` devices each publish one message numbered `round`, and wait for the broker's
/// acknowledgement. Every tenth device publishes twice, as if it had missed the acknowledgement.
fn publish(broker: SocketAddr, devices: usize, round: usize, retain: bool) {
    let device = async |number: usize| {
        let options =
            MqttOptions::new(format!("T{number}"), broker.ip().to_string(), broker.port());
        let (client, mut events) = AsyncClient::new(options, 4);
        let message = json!({
            "meta": { "ts": portent_bus::now_ms() / 1_000, "seq": round },
            "sensors": [{ "address": "AAA8", "values": [round] }],
        });
        for _ in 0..if number.is_multiple_of(10) { 2 } else { 1 } {
            let topic = format!("fleet/T{number}/up");
            client.publish(topic, QoS::AtLeastOnce, retain, message.to_string()).await.unwrap();
            while !matches!(events.poll().await.unwrap(), Event::Incoming(Packet::PubAck(_))) {}
        }
    };
    let all = stream::iter(0..devices).for_each_concurrent(50, device);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(all);
}

fn start_broker(broker: SocketAddr, installation: &Installation) -> Process {
    start_broker_with(broker, installation, "allow_anonymous true\nmax_queued_messages 0")
}

pub(crate) fn start_broker_with(
    broker: SocketAddr,
    installation: &Installation,
    settings: &str,
) -> Process {
    // Without `user root`, a Mosquitto started by root drops to a user who cannot read our files.
    let config = format!("user root\nlistener {} 127.0.0.1\n{settings}", broker.port());
    let config = installation.file("mosquitto.conf", config);
    let mosquitto = Process::start(Command::new("mosquitto").args(["-c", &config]));
    wait_for("the broker", || TcpStream::connect(broker).ok());
    mosquitto
}

/// Waits until ingest has taken `count` readings from the broker, and asserts it took no more.
#[track_caller]
fn wait_for_readings(ingest: &Service, count: usize) {
    let taken = || ingest.metric("portent_ingest_readings_total", "mqtt") as usize;
    assert_eq!(wait_for("the readings", || Some(taken()).filter(|it| *it >= count)), count);
}

#[test]
fn readings_of_five_thousand_devices_count_once_while_ingest_scales() {
    let (broker, installation) = (free_address(), Installation::new(&["--key-field", "vehicle"]));
    let _mosquitto = start_broker(broker, &installation);
    publish(broker, 100, 0, true);

    let rest = installation.serve(&["semantic", "matcher", "console"]);
    rest.manage(&["rules", "apply", &installation.file("all.epl", RULES)]);
    let tail = ["tail", "--from-start", "--format", "jsonl", "--server", &rest.url("api")];
    let watcher = spawn(&tail);
    let (address, mapping) = (broker.to_string(), example("gateway.toml"));
    let flags = ["ingest", "--mqtt", &address, "--mqtt-shared", "--mapping", &mapping];
    let taken = |replica: &Service| replica.metric("portent_ingest_readings_total", "mqtt");

    let mut replicas = vec![installation.serve(&flags)];
    let mut round = 0;
    let mut during_a_round = |change: &mut dyn FnMut()| {
        round += 1;
        thread::scope(|scope| {
            scope.spawn(|| publish(broker, DEVICES, round, false));
            change();
        });
    };
    during_a_round(&mut || replicas.extend([(); 2].map(|()| installation.serve(&flags))));
    during_a_round(&mut || ());
    wait_until("each replica to have had a share", || replicas.iter().all(|r| taken(r) > 0.0));
    during_a_round(&mut || {
        replicas[0].signal(Signal::KILL);
        terminate(&mut replicas[1]);
    });
    during_a_round(&mut || ());

    wait_until("every reading", || watcher.output().lines().count() >= round * DEVICES);
    let lines = json_lines(&portent(&[&tail[..], &["--idle-exit", "2s"]].concat()));
    let mut found: Vec<_> = lines.iter().map(|line| line["fields"].to_string()).collect();
    let reading = |n: usize| json!({ "vehicle": format!("T{}", n % DEVICES), "sensorValue": 1 + n / DEVICES });
    let mut expected: Vec<_> = (0..round * DEVICES).map(|n| reading(n).to_string()).collect();
    found.sort();
    expected.sort();
    assert!(found == expected, "{} readings, where {} were sent", found.len(), expected.len());
}

#[test]
fn a_broker_outage_does_not_count_as_device_silence() {
    let installation = Installation::new(&["--key-field", "vehicle", "--partitions", "1"]);
    let broker = free_address();
    let mosquitto = start_broker(broker, &installation);
    let flags = ["all", "--mqtt", &broker.to_string(), "--mapping", &example("gateway.toml")];
    let all = installation.serve(&flags);
    let rules = installation.file("silent.epl", HEARD_AND_SILENT);
    all.manage(&["rules", "apply", &rules]);
    let tail = spawn(&["tail", "--from-start", "--server", &all.url("api")]);
    publish(broker, 1, 1, false);
    wait_until("the reading", || tail.output().contains("T0"));

    drop(mosquitto);
    // If the broker's outage counted as the device's silence, the rule `silent` would fire within
    // this sleep: after its 4 s plus the default grace of 5 s.
    thread::sleep(Duration::from_secs(12));
    assert!(!tail.output().contains("silent"), "{}", tail.output());
    let _mosquitto = start_broker(broker, &installation);
    wait_until("real silence to count", || tail.output().contains("silent"));
}

#[test]
fn a_mosquitto_restart_loses_nothing_and_an_old_shared_subscription_is_dropped() {
    let (broker, installation) = (free_address(), Installation::new(&["--partitions", "1"]));
    let store = installation.file("store.db", "");
    std::fs::remove_file(&store).unwrap();
    let settings = format!("allow_anonymous true\npersistence true\npersistence_file {store}");
    let mut mosquitto = start_broker_with(broker, &installation, &settings);
    let flags = ["ingest", "--mqtt", &broker.to_string(), "--mapping", &example("gateway.toml")];

    terminate(&mut installation.serve(&[&flags[..], &["--mqtt-shared"]].concat()));
    let mut ingest = installation.serve(&flags);
    publish(broker, 9, 1, false);
    wait_for_readings(&ingest, 10);
    terminate(&mut ingest);

    publish(broker, 9, 2, false);
    terminate(&mut mosquitto);
    let _mosquitto = start_broker_with(broker, &installation, &settings);
    publish(broker, 9, 3, false);
    let ingest = installation.serve(&flags);
    wait_for_readings(&ingest, 20);
    assert_eq!(ingest.metric("portent_condition", ""), 0.0);
}

#[test]
fn an_mqtt_3_1_1_broker_keeps_messages_while_ingest_is_down() {
    let broker = free_address();
    let nats = Nats::with_config(1, &format!("mqtt {{ listen: \"{broker}\" }}"));
    let installation = Installation::on(nats, &["--partitions", "1"]);
    let flags = ["ingest", "--mqtt", &broker.to_string(), "--mapping", &example("gateway.toml")];
    publish(broker, 9, 0, true);
    let mut ingest = installation.serve(&flags);
    publish(broker, 9, 1, false);
    wait_for_readings(&ingest, 10);
    ingest.signal(Signal::TERM);
    ingest.wait();

    publish(broker, 19, 2, false);
    wait_for_readings(&installation.serve(&flags), 21);
    let failed = failed_checks(&installation, &[&flags[..], &["--mqtt-shared"]].concat());
    assert!(failed[0].contains("does not answer in MQTT 5"), "{failed:?}");
}

#[test]
fn a_broker_may_ask_for_a_client_certificate() {
    let (installation, authority) = (Installation::new(&["--partitions", "1"]), Authority::new());
    let ([chain, key], ca) = (authority.issue("broker", YEAR), authority.file());
    let (broker, secured) = (free_address(), free_address());
    let settings = format!(
        "allow_anonymous true\nlistener {} 127.0.0.1\ncafile {ca}\ncertfile {chain}\nkeyfile {key}
require_certificate true",
        secured.port()
    );
    let _mosquitto = start_broker_with(broker, &installation, &settings);
    let (url, mapping) = (format!("mqtts://{secured}"), example("gateway.toml"));
    let flags = ["ingest", "--mqtt", &url, "--mqtt-ca", &ca, "--mapping", &mapping];
    assert_eq!(failed_checks(&installation, &flags).len(), 1);

    let [chain, key] = authority.issue("ingest", YEAR);
    let ingest =
        installation.serve(&[&flags[..], &["--mqtt-cert", &chain, "--mqtt-key", &key]].concat());
    publish(broker, 9, 1, false);
    wait_for_readings(&ingest, 10);
}

#[test]
fn the_tls_handshake_offers_the_configured_alpn_protocols() {
    let (installation, ca) = (Installation::new(&[]), Authority::new());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("mqtts://{}", listener.local_addr().unwrap());
    let flags = ["--mqtt", &url, "--mqtt-ca", &ca.file(), "--mqtt-alpn", "mqtt,other"];
    let _ingest = installation.spawn(&[&["ingest", "--mqtt-topic", "#"], &flags[..]].concat());
    listener.set_nonblocking(true).unwrap();
    let (mut stream, _) = wait_for("a connection", || listener.accept().ok());
    let mut acceptor = rustls::server::Acceptor::default();
    let hello = wait_for("its greeting", || {
        acceptor.read_tls(&mut stream).ok()?;
        acceptor.accept().ok()?
    });
    assert!(hello.client_hello().alpn().unwrap().eq([&b"mqtt"[..], b"other"]));
}
