//! Tests every ingest protocol except MQTT, and the resending of dead letters.

use portent_proto::ingest::v1::SendRequest;
use portent_proto::ingest::v1::ingest_service_client::IngestServiceClient;
use portent_testing::{Signal, wait_for};
use serde_json::{Value, json};
use tonic::codec::CompressionEncoding;

use crate::all_in_one::AllInOne;
use crate::harness::{
    Installation, assert_contains, block_on, error_of, portent, post, wait_for_items, wait_until,
};

const RULES: &str = "create schema Sensor(truck string, mac string, sensorValue double);
    @name('all') select truck, sensorValue from Sensor;";

/// Starts every service with `flags`, and applies [`RULES`].
fn start(flags: &[&str]) -> AllInOne {
    let system = AllInOne::start(flags);
    system.manage(&["rules", "apply", &system.installation.file("all.epl", RULES)]);
    system
}

/// Waits for the events that the rule `all` reports, and asserts that they are `expected`: sorted,
/// and each written as `truck=value`.
#[track_caller]
fn assert_events(system: &AllInOne, expected: &[&str]) {
    let lines = wait_for_items("the events", expected.len(), || system.service.results());
    let show =
        |line: &Value| format!("{}={}", line["fields"]["truck"], line["fields"]["sensorValue"]);
    let mut events = Vec::from_iter(lines.iter().map(|line| show(line).replace('"', "")));
    events.sort();
    assert_eq!(events, expected);
}

#[test]
fn every_protocol_and_format_counts_a_retry_once() {
    let system = start(&[]);
    let cloud_event = r#"{"specversion":"1.0","id":"1","source":"gw","type":"a.Sensor","subject":"event","data":{"sensorValue":5}}"#;
    let binary =
        [("ce-specversion", "1.0"), ("ce-id", "2"), ("ce-source", "binary"), ("ce-type", "Sensor")];
    let mirrored = [("content-type", "application/cloudevents+json"), binary[0], binary[1]];
    let typed = |content_type| [("content-type", content_type), ("idempotency-key", "k")];
    for _ in 0..2 {
        for (headers, body) in [
            (&[][..], r#"[{"truck":"json","sensorValue":1,"message_id":7}]"#),
            (
                &typed("application/x-ndjson"),
                "{\"truck\":\"lines\",\"sensorValue\":1}\n{\"truck\":\"lines\",\"sensorValue\":2}",
            ),
            (&typed("text/csv"), "Truck;SensorValue\ncsv;3,5"),
            (&typed("application/senml+json"), r#"[{"bn":"senml/","n":"AAA8","v":4}]"#),
            (&typed("application/cloudevents+json"), cloud_event),
            (&mirrored, cloud_event),
            (&binary, r#"{"sensorValue":6}"#),
        ] {
            let (status, answer) = post(&system.service.events_url(), headers, body);
            assert_eq!((status, &answer["rejected"]), (200, &json!(0)), "{body}: {answer}");
        }

        let lines = "{\"truck\":\"tcp\",\"sensorValue\":7,\"message_id\":7}\nnonsense\n";
        let answer = system.service.send_over_tcp(lines);
        assert!(answer.starts_with(r#"{"accepted":1,"rejected":1,"#), "{answer}");

        let answer = block_on(async {
            let client = async_nats::connect(system.installation.nats.url()).await.unwrap();
            let mut headers = async_nats::HeaderMap::new();
            headers.insert("Nats-Msg-Id", "7");
            let reading = r#"{"truck":"nats","sensorValue":8}"#.into();
            client.request_with_headers("portent.ingest.x", headers, reading).await.unwrap().payload
        });
        assert!(answer.starts_with(br#"{"accepted":1,"#), "{answer:?}");
    }
    for listener in ["grpc", "tcp"] {
        let file = format!("time,truck,sensorValue\n{},sent-{listener},9", portent_bus::now_ms());
        let file = system.installation.file("events.csv", file);
        portent(&["send", "--events", &file, "--to", &system.service.url(listener)]);
    }
    let expected = "binary=6.0 csv=3.5 event=5.0 json=1.0 lines=1.0 lines=2.0 nats=8.0 senml=4.0 \
        sent-grpc=9.0 sent-tcp=9.0 tcp=7.0";
    assert_events(&system, &Vec::from_iter(expected.split(' ')));
}

#[test]
fn a_dead_letter_is_resent_through_a_corrected_mapping() {
    let files = Installation::new(&[]);
    let mapping = |path| {
        let source = format!(
            "mqtt = 'up/{{unit}}'\nentity = '{{unit}}'\neach = '$.all'\nfields.sensorValue = '{path}'"
        );
        files.file("mapping.toml", format!("version = 1\n[sources.gateway]\n{source}"))
    };
    let system = start(&["--mapping", &mapping("@.v")]);
    let url = system.service.events_url() + "?topic=up/T1";
    let (status, answer) = post(&url, &[], r#"{"all":[{"v":1},{"value":2}]}"#);
    assert_eq!((status, &answer["accepted"], &answer["rejected"]), (200, &json!(1), &json!(1)));
    let letter = system.list(&["dead-letters", "list"]).remove(0);
    assert_eq!([&letter["source"], &letter["topic"]], ["gateway", "up/T1"]);
    let reason = "no field of the mapping is there, such as `@.v`; did you mean `@.value`?";
    assert_eq!(letter["reason"], reason);

    let api = system.service.url("api");
    let to = system.service.url("http");
    let rejected_again = error_of(&["dead-letters", "resend", "--server", &api, "--to", &to]);
    assert_contains(&rejected_again, "Ingest rejected 1 more");
    let corrected = system.installation.serve(&["ingest", "--mapping", &mapping("@.value")]);
    for _ in 0..2 {
        portent(&["dead-letters", "resend", "--server", &api, "--to", &corrected.url("http")]);
    }
    assert_events(&system, &["T1=1.0", "T1=2.0"]);
}

#[test]
fn a_reading_that_cannot_be_stored_is_not_acknowledged() {
    let mut installation = Installation::new(&["--partitions", "1", "--stream-size", "1MiB"]);
    let mut ingest = installation.serve(&["ingest"]);
    let url = ingest.events_url();
    assert_eq!(post(&url, &[], "nonsense").0, 422);
    assert_eq!(post(&(url.clone() + "?source=none"), &[], "{}").0, 400);
    assert_eq!(post(&url, &[], vec![b' '; (8 << 20) + 1]).0, 413);

    installation.nats.kill(0);
    assert_eq!(post(&url, &[], r#"{"x":1}"#).0, 503);
    installation.nats.restart(0);
    ingest.wait_until_ready();

    let reading = json!({ "note": "x".repeat(20_000) }).to_string();
    let answer = wait_for("a refusal", || {
        Some(post(&url, &[], reading.clone())).filter(|(status, _)| *status == 429)
    });
    assert_eq!(answer.1["error"], "the stream `readings` is full");
    ingest.signal(Signal::KILL);
}

#[test]
fn catalog_changes_apply_without_a_restart_and_unknown_sensors_are_listed() {
    let system = start(&[]);
    let api = system.service.url("api");
    let file = |name, text| system.installation.file(name, text);
    let manage = |args: &[&str]| system.manage(args);
    let rules = "create schema Sensor(truck string, value double);
        @name('all') select truck, value as sensorValue from Sensor;";
    manage(&["rules", "apply", &file("all.epl", rules)]);
    let report = || {
        post(&system.service.events_url(), &[], r#"{"truck":"T1","mac":"aa:a8","sensorValue":10}"#)
    };

    manage(&["catalog", "apply", &file("catalog.toml", "version = 1")]);
    report();
    wait_until("the unknown sensor", || manage(&["catalog", "unknown"]).contains("aa:a8"));
    manage(&["catalog", "import", &file("a.csv", "entity,sensor,mac,scale\nT1,fuel,AAA8,2")]);
    report();
    manage(&["catalog", "import", &file("b.csv", "entity,sensor,scale\nT1,fuel,3")]);
    report();
    assert_eq!(manage(&["catalog", "rollback"]), "catalog: version 4 is in effect\n");
    report();
    assert_events(&system, &["T1=20.0", "T1=20.0", "T1=30.0", "T1=null"]);
    assert_eq!(manage(&["catalog", "unknown"]), "");

    let faulty =
        error_of(&["rules", "apply", &file("all.epl", "select x from Nowhere"), "--server", &api]);
    assert_contains(&faulty, "all.epl:1:15");
    assert_eq!(manage(&["rules", "rollback", "all"]), "all: version 3 is in effect\n");
    assert_eq!(manage(&["rules", "show", "all"]), RULES);
}

#[test]
fn grpc_accepts_gzip_compressed_requests() {
    let installation = Installation::new(&["--partitions", "1"]);
    let ingest = installation.serve(&["ingest"]);
    let url = format!("http://{}", ingest.address("grpc"));
    let answer = block_on(async {
        let client = IngestServiceClient::connect(url).await.unwrap();
        let requests = futures_util::stream::iter([SendRequest::default()]);
        let mut client = client.send_compressed(CompressionEncoding::Gzip);
        client.send(requests).await.unwrap().into_inner().message().await.unwrap()
    });
    assert_eq!(answer.unwrap().rejected, 0);
}

#[test]
fn influxdb_writes_count_a_retry_once_and_malformed_lines_are_refused() {
    let system = start(&[]);
    let url = system.service.url("http") + "/api/v2/write?org=o&bucket=b&precision=";
    let headers = [("content-type", "text/plain; charset=utf-8"), ("authorization", "Token none")];
    let now_s = portent_bus::now_ms() / 1_000;
    let points =
        format!("Sensor,truck=A sensorValue=1 {now_s}\nsensor,truck=B sensorValue=2i {now_s}\n");
    for _ in 0..2 {
        assert_eq!(post(&format!("{url}s"), &headers, points.clone()), (204, Value::Null));
    }
    let (status, answer) =
        post(&url, &headers, "Sensor,truck=C sensorValue=3\nSensor,truck=D sensorValue");
    assert_eq!((status, &answer["code"]), (422, &json!("unprocessable entity")));
    assert!(answer["message"].as_str().unwrap().contains("1 stored, 1 rejected"), "{answer}");
    assert_eq!(post(&format!("{url}h"), &headers, points).0, 400);

    system.service.send("Sensor,truck=E sensorValue=4\nSensor,truck=E sensorValue=5");
    let binary = &b"\x08\x01\x12\n\x04fuel\x10\n\x03a,b"[..];
    assert_eq!(post(&system.service.events_url(), &[], binary).0, 422);
    assert_events(&system, &["A=1.0", "B=2.0", "C=3.0", "E=4.0", "E=5.0"]);
}
