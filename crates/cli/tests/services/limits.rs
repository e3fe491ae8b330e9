//! Tests what the running services do when rules and requests reach their limits.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use portent_proto::Table;
use portent_proto::console::v1::console_service_client::ConsoleServiceClient;
use portent_proto::console::v1::{Draft, ValidateRuleSetRequest};
use portent_proto::ingest::v1::SendRequest;
use portent_proto::ingest::v1::ingest_service_client::IngestServiceClient;
use portent_runtime::health::HealthCondition;
use portent_testing::{Signal, wait_for};
use prost::Message;
use serde_json::{Value, json};

use crate::harness::{
    Installation, Service, assert_contains, block_on, json_lines, post, wait_until,
};

const RULES: &str = "create schema Tank(truck string, n int);
    @name('greedy') @limit(steps=5) select a.truck, b.n as n
    from pattern [every a=Tank -> b=Tank(n - a.n = 5000)];
    @name('capped') @limit(attempts=10) select a.truck
    from pattern [every a=Tank -> Tank(truck = a.truck, n < 0)];
    @name('shared') @limit(keys=10) select n, count(*) as c from Tank group by n having count(*) > 9;
    @name('plain') select truck, n from Tank(n >= 299);";

const FLAGS: [&str; 6] = ["--key-field", "truck", "--partitions", "1", "--grace", "1s"];

/// Sends a reading of truck T1 for each number, as its field `n`.
fn send(all: &Service, numbers: impl IntoIterator<Item = i64>) {
    all.send(Value::from_iter(numbers.into_iter().map(|n| json!({ "truck": "T1", "n": n }))));
}

/// Runs `portent rules` with these arguments.
fn rules(all: &Service, args: &[&str]) -> String {
    all.manage(&[&["rules"], args].concat())
}

/// Waits until a rule has a match with this value in its field `n`.
fn wait_for_match(all: &Service, rule: &str, n: i64) {
    wait_for(&format!("`{rule}` to match {n}"), || {
        let is_wanted = |line: &Value| {
            line["kind"] == "match" && line["rule"] == rule && line["fields"]["n"] == n
        };
        all.results().into_iter().find(is_wanted)
    });
}

#[test]
fn limits_are_shown_and_a_suspended_rule_can_be_resumed() {
    let installation = Installation::new(&FLAGS);
    let mut all = installation.serve(&["all"]);
    rules(&all, &["apply", &installation.file("tanks.epl", RULES)]);
    assert_eq!(rules(&all, &["status", "--format", "jsonl"]), "");

    send(&all, 0..300);
    let status = wait_for("all three limits", || {
        let status = json_lines(&rules(&all, &["status", "--format", "jsonl"]));
        Some(status).filter(|rules| rules.len() == 3 && rules[2]["evicted_keys"] == 290)
    });
    assert_eq!([&status[0]["rule"], &status[1]["rule"]], ["greedy", "capped"]);
    assert!(status[0]["suspensions"][0]["reason"].as_str().unwrap().contains("5 steps"));
    assert_eq!(status[1]["evicted_attempts"], 290);
    assert_eq!(all.metric("portent_rule_evictions_total", r#"rule="capped""#), 290.0);
    assert!(all.log().contains("`greedy` of `tanks` was suspended"));
    all.assert_raises(HealthCondition::RuleSuspended, "has suspended `greedy`");
    wait_for_match(&all, "plain", 299);

    all.signal(Signal::TERM);
    all.wait();
    let all = installation.serve(&["all"]);
    let suspended = || all.metric("portent_rule_suspended", r#"rule="greedy""#);
    wait_until("the suspension to be restored", || suspended() == 1.0);
    assert!(rules(&all, &["status"]).contains("suspended in 1 partition"));

    assert_eq!(rules(&all, &["resume", "tanks"]), "tanks: version 2 is in effect\n");
    assert!(!rules(&all, &["status"]).contains("greedy") && suspended() == 0.0);
    send(&all, [1_000, 6_000]);
    wait_for_match(&all, "greedy", 6_000);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn peak_mebibytes(service: &Service) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", service.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
}

#[test]
fn oversized_requests_are_refused_in_little_memory() {
    let installation = Installation::new(&["--partitions", "1"]);
    let service = installation.serve(&["ingest", "console"]);
    let url = service.events_url();
    let four_gibibytes = gzip(&[b' '; 1 << 20]).repeat(4_096);
    let nested = format!(r#"{{"a":{}1{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let mut shapes = Table::default();
    shapes.shapes = vec![Default::default(); 100_000];
    let shapes = SendRequest { table: Some(shapes), ..SendRequest::default() };
    let protobuf = [("content-type", "application/x-protobuf")];
    for (headers, body, status, why) in [
        (&[][..], gzip(&four_gibibytes), 422, "16 MiB, unpacked"),
        (&[], four_gibibytes, 413, "over 8 MiB"),
        (&[], nested.into_bytes(), 422, "nest"),
        (&[], json!({ "a": "x".repeat(2 << 20) }).to_string().into_bytes(), 422, "1 MiB"),
        // Each pair of bytes is an empty protobuf reading, so this is four million readings.
        (&protobuf, [0x0a, 0].repeat(4 << 20), 400, "500000 items"),
        (&protobuf, shapes.encode_to_vec(), 400, "65536 shapes"),
    ] {
        let (got, answer) = post(&url, headers, body);
        assert!(got == status && answer.to_string().contains(why), "{got} {answer} for `{why}`");
    }

    let answer = service.send_over_tcp(&("x".repeat(256 << 20) + "\n{\"a\":1}\n"));
    assert!(answer.starts_with(r#"{"accepted":1,"rejected":1,"#), "{answer}");
    assert_contains(&answer, "1 MiB");

    block_on(async {
        let address = format!("http://{}", service.address("grpc"));
        let mut ingest = IngestServiceClient::connect(address).await.unwrap();
        let many =
            SendRequest { ticks: vec![Default::default(); 500_001], ..SendRequest::default() };
        let mut answers =
            ingest.send(futures_util::stream::iter([many])).await.unwrap().into_inner();
        assert!(answers.message().await.unwrap_err().message().contains("500000 items"));

        let mut console = ConsoleServiceClient::connect(service.url("api")).await.unwrap();
        let draft = Some(Draft { source: "(".repeat(2 << 20), ..Draft::default() });
        let request = ValidateRuleSetRequest { draft, ..Default::default() };
        let validation = console.validate_rule_set(request).await.unwrap().into_inner().validation;
        assert_eq!(validation.unwrap().diagnostics[0].code, "limit");
    });
    let peak = peak_mebibytes(&service);
    assert!(peak < 256, "it took {peak} MiB");
}

#[test]
fn a_flood_of_sensor_names_evicts_only_its_own_device_even_if_grouped_by_sensor() {
    const RULES: &str = "create schema Heat(truck string, mac string, c double);
        @name('hot') @limit(keys=100) @alarm(level=3)
        select mac, count(*) as n from Heat#time(1 hour) group by mac having max(c) > 80;";
    let installation = Installation::new(&FLAGS);
    let mut all = installation.serve(&["all"]);
    rules(&all, &["apply", &installation.file("heat.epl", RULES)]);
    let send = |all: &Service, readings: &mut dyn Iterator<Item = (String, String, u32)>| {
        let readings =
            readings.map(|(truck, mac, c)| json!({ "truck": truck, "mac": mac, "c": c }));
        all.send(Value::from_iter(readings));
    };
    let fleet = || (0..10).map(|it| (format!("T{it}"), format!("M{it}"), 90));
    let flood = |first: u32| (first..first + 90).map(|it| ("BAD".into(), it.to_string(), 0));
    send(&all, &mut fleet().chain(flood(0)));
    wait_for_match(&all, "hot", 1);
    all.signal(Signal::TERM);
    all.wait();

    let all = installation.serve(&["all"]);
    send(&all, &mut flood(100).chain(flood(200)));
    all.assert_raises(HealthCondition::EntityOverShare, "BAD");
    send(&all, &mut fleet());
    wait_for_match(&all, "hot", 2);
    let alarms = all.manage(&["alarms", "--format", "jsonl"]);
    let firing = json_lines(&alarms).into_iter().map(|alarm| alarm["firing"] == true);
    assert_eq!(Vec::from_iter(firing), [true; 10]);
}

#[test]
fn the_alarm_of_a_suspended_rule_is_closed_and_never_cleared() {
    let alarming =
        RULES.replace("@limit(steps=5)", "@limit(steps=5) @alarm(level=3, off_delay='3 sec')");
    let installation = Installation::new(&FLAGS);
    let all = installation.serve(&["all"]);
    rules(&all, &["apply", &installation.file("tanks.epl", alarming)]);
    send(&all, [6_000, 11_000].into_iter().chain(0..300));
    let end = wait_for("the alarm to end", || {
        let trail = all.manage(&["alarms", "trail", "--format", "jsonl"]);
        json_lines(&trail).into_iter().find(|update| update["firing"] == false)
    });
    assert!(end["change"] == "closed" && end.to_string().contains("lost state"), "{end}");
}

#[test]
fn a_device_that_floods_shared_state_does_not_evict_the_other_devices() {
    const SCHEMAS: &str = "create schema Heat(truck string, mac string, c double);
        create schema Start(truck string, n int);";
    let started = "select s.truck as truck, s.n as n";
    let sets = [
        format!(
            "@name('join') @limit(keys=200) {started} from Start s unidirectional,
             Heat#unique(truck, mac) h where h.truck = s.truck and h.c > 50;"
        ),
        format!(
            "@limit(keys=200) create window Last#unique(truck, mac) as Heat;
             insert into Last select * from Heat; @name('window') {started} from Start s
             where exists (select * from Last l where l.truck = s.truck and l.c > 50);"
        ),
        // This rule has no `@limit`, so only the partition's total state limit applies to it.
        format!(
            "@name('room') {started} from Start s unidirectional,
             Heat#unique(truck, mac) h where h.truck = s.truck and h.c > 50;"
        ),
    ];

    let installation = Installation::new(&[&FLAGS[..], &["--stream-size", "64MiB"]].concat());
    let all = installation.serve(&["all"]);
    for (set, number) in sets.iter().zip(0..) {
        let file = installation.file(&format!("{number}.epl"), SCHEMAS.to_owned() + set);
        rules(&all, &["apply", &file]);
    }
    let send = |readings: Value| all.send(readings);
    let heat = |truck: String, mac: u32, c| json!({ "type": "Heat", "truck": truck, "mac": mac.to_string(), "c": c });
    send((0..9).map(|truck| heat(format!("T{truck}"), truck, 90)).collect());
    for first in (0..40_000).step_by(1_000) {
        send((first..first + 1_000).map(|mac| heat("BAD".to_owned(), mac, 0)).collect());
    }
    send(json!({ "type": "Start", "truck": "T0", "n": 7 }));
    ["join", "window", "room"].iter().for_each(|rule| wait_for_match(&all, rule, 7));
    all.assert_raises(HealthCondition::EntityOverShare, "`BAD`, which is over its share of `room`");
    assert_eq!(rules(&all, &["status", "--format", "jsonl"]), "");
}
