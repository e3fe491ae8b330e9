//! Tests what the services do and report in outages, with full streams and after lost data.

use portent_bus::{Bus, JetStream, now_ms};
use portent_testing::{Nats, http_get, wait_for};

use crate::deployment::{Deployment, Results};
use crate::harness::{
    Installation, assert_contains, block_on, example, json_lines, portent, spawn, split_args,
    terminate, wait_until,
};
use crate::replay::FleetCase;

/// One rule, which keeps each truck's running sum of `x`.
const SUM_RULE: &str = "create schema E(truck string, x int);
    @name('sum') select truck, sum(x) as x from E group by truck;";

/// Runs `work` with a direct connection to the installation's NATS.
pub(crate) fn with_bus<T>(
    installation: &Installation,
    work: impl AsyncFnOnce(JetStream) -> T,
) -> T {
    block_on(async {
        let (url, prefix) = (installation.nats.url(), "portent".parse().unwrap());
        work(JetStream::connect(&url, prefix, None).await.unwrap()).await
    })
}

/// Waits until `portent status` prints `words`, and returns its output. Also asserts that the
/// command succeeds only when it reports no problem.
pub(crate) fn wait_for_status(deployment: &Deployment, words: &str) -> String {
    wait_for(words, || {
        let mut status = spawn(&["status", "--server", &deployment.server()]);
        let (succeeded, printed) = (status.wait().success(), status.output());
        assert_eq!(succeeded, printed.contains("Nothing is behind."), "{printed}");
        printed.contains(words).then_some(printed)
    })
}

#[test]
fn a_partition_reports_lost_messages_and_continues() {
    let mut deployment = Deployment::replay(Nats::start(), "truck", 1);
    let send = |deployment: &Deployment, x: u32| {
        let event = format!(r#"{{"time":{x},"truck":"T1","x":{x}}}"#);
        deployment.send(&deployment.file("event.jsonl", event));
    };
    deployment.apply(&deployment.file("count.epl", SUM_RULE));
    let tail = deployment.tail(&[]);
    let sums = || {
        Vec::from_iter(json_lines(&tail.output()).iter().map(|line| line["fields"]["x"].clone()))
    };
    send(&deployment, 1);
    wait_until("the first sum", || sums() == [1]);

    deployment.stop("semantic");
    send(&deployment, 20);
    with_bus(&deployment.installation, async |bus| {
        bus.trim("readings.>", u64::MAX >> 1).await.unwrap()
    });
    send(&deployment, 300);
    deployment.add("semantic");
    wait_until("the sum without the lost event", || sums() == [1, 301]);
    wait_for_status(&deployment, "NATS has lost messages of `readings`");
    assert_eq!(deployment.first("semantic").metric("portent_gaps_total", "semantic"), 1.0);
}

#[test]
fn streams_far_smaller_than_the_input_apply_backpressure_and_lose_nothing() {
    // Use no less than 2 MiB: a smaller stream may refuse a large message before it counts as full.
    let flags = split_args("--clock replay --key-field vehicle --partitions 2 --stream-size 2MiB");
    let mut deployment = Deployment::start(Installation::new(&flags), 2);
    let events = portent(&["simulate", "--trucks", "80", "--duration", "8min"]);
    let events = deployment.file("events.jsonl", events);
    // Raise the threshold of `rough_road`, or it would match so often that the small stream would
    // drop matches before `tail` reads them.
    let rules = std::fs::read_to_string(example("fleet.epl")).unwrap();
    let rules = deployment.file("fleet.epl", rules.replace("mm = 10", "mm = 50"));
    let expected = Results::of_run(&rules, &events, "vehicle");
    deployment.apply(&rules);

    deployment.stop("matcher");
    let send = ["send", "--events", &events, "--to", &deployment.ingest_url()];
    let mut sender = spawn(&send);
    wait_until("the stream of readings to fill", || {
        deployment.first("semantic").metric("portent_stream_fill", "readings") > 0.8
    });
    assert_eq!(sender.status(), None);
    let held_up = "semantic is held up by matcher, whose stream `events` is full.";
    let printed = wait_for_status(&deployment, held_up);
    assert_contains(&printed, "\nmatcher is not running.\n");
    deployment.add("matcher");
    assert!(sender.wait().success());
    deployment.assert_results(&expected, &deployment.tail(&[]));
    wait_for_status(&deployment, "Nothing is behind.");
}

#[test]
fn alarms_go_on_without_the_predictor_and_it_catches_up() {
    let mut deployment = Deployment::replay(Nats::start(), "vehicle", 4);
    let FleetCase { rules, events, expected } =
        FleetCase::simulate(&deployment.installation, "1min");
    drop(deployment.remove("predictor"));
    deployment.apply(&rules);
    deployment.send(&events);

    let raised = expected.alarm_count("fuel_theft");
    assert!(raised > 0);
    wait_until("every alarm", || deployment.list("alarms --rule fuel_theft").len() == raised);

    deployment.add("predictor");
    deployment.assert_results(&expected, &deployment.tail(&[]));
}

#[test]
fn on_the_live_clock_timers_fire_without_further_input() {
    let flags = ["--key-field", "truck", "--partitions", "4"];
    let deployment = Deployment::start(Installation::new(&flags), 4);
    let rules = "create schema Open(truck string, road string); create schema Shut(truck string);
        @name('left_open') select o.truck as truck from pattern
            [every o=Open -> (timer:interval(1 sec) and not Shut(truck = o.truck))];
        @name('order') select road, window(truck) as trucks from Open#time(1 hour) group by road
            having count(*) = 3;";
    deployment.apply(&deployment.file("doors.epl", rules));
    let (tail, now) = (deployment.tail(&[]), now_ms());
    // Each truck's own events are in time order, but the events of different trucks are not.
    for (kind, truck, age) in
        [("Open", "T1", 200), ("Open", "T2", 0), ("Open", "T3", 100), ("Shut", "T2", 0)]
    {
        let event =
            format!(r#"{{"type":"{kind}","time":{},"truck":"{truck}","road":"E6"}}"#, now - age);
        deployment.send(&deployment.file("event.jsonl", event));
    }
    let lines = wait_for("three matches", || {
        Some(json_lines(&tail.output())).filter(|lines| lines.len() == 3)
    });
    let mut found: Vec<_> =
        lines.iter().map(|line| format!("{} {}", line["entity"], line["fields"])).collect();
    found.sort();
    let by_event_time = r#""" {"road":"E6","trucks":["T1","T3","T2"]}"#;
    assert_eq!(found, [by_event_time, r#""T1" {"truck":"T1"}"#, r#""T3" {"truck":"T3"}"#]);
    let first = lines.iter().find(|line| line["entity"] == "T1").unwrap();
    assert_eq!(first["time"], now - 200 + 1_000);
}

#[test]
fn an_installation_keeps_its_first_settings_and_shares_nats_by_prefix() {
    let installation = Installation::new(&[]);
    let _first = installation.serve(&["predictor", "--partitions", "2"]);
    let mut second = installation.spawn(&["predictor", "--partitions", "3"]);
    assert_eq!(second.wait().code(), Some(1));
    assert_contains(&second.log(), "this installation was started with \\\"2\\\"");

    let other = installation.serve(&["predictor", "--partitions", "3", "--prefix", "other"]);
    assert_eq!(other.metric("portent_partitions", "predictor"), 3.0);
}

#[test]
fn a_service_is_alive_but_not_ready_while_nats_is_away() {
    let mut installation = Installation::new(&["--partitions", "1"]);
    installation.nats.kill(0);
    let mut service = installation.spawn(&["matcher"]);
    let ops = service.address("ops");
    assert_eq!(http_get(ops, "/healthz").unwrap().0, 200);
    assert_eq!(http_get(ops, "/readyz").unwrap(), (503, "start: waiting for NATS\n".to_owned()));
    installation.nats.restart(0);
    service.wait_until_ready();

    installation.nats.kill(0);
    wait_for("the outage to show", || {
        http_get(ops, "/readyz").filter(|(status, _)| *status == 503)
    });
    terminate(&mut service);
}

#[test]
fn a_malformed_message_becomes_a_dead_letter() {
    let deployment = Deployment::replay(Nats::start(), "truck", 1);
    let rules = deployment.file("count.epl", SUM_RULE);
    deployment.apply(&rules);
    with_bus(&deployment.installation, async |bus| {
        bus.append("events.0.stranger", 0, &Default::default(), "no protobuf".into()).await.unwrap()
    });
    let file = |content| deployment.file("event.jsonl", content);
    deployment.send(&file("time,truck,x\n1,T1,many\n2,T1,2"));
    let as_read = file("time,truck,x\n1,T1,\n2,T1,2");
    deployment.assert_results(&Results::of_run(&rules, &as_read, "truck"), &deployment.tail(&[]));

    let letters = portent(&["dead-letters", "list", "--server", &deployment.server()]);
    assert_contains(&letters, "a message is malformed");
    assert_contains(&letters, "for the rule set `count`");
}

#[test]
fn a_key_field_cannot_be_set_once_rules_have_been_applied_without_one() {
    let installation = Installation::new(&[]);
    let console = installation.serve(&["console"]);
    let rules = installation.file("count.epl", SUM_RULE);
    console.manage(&["rules", "apply", &rules, "--no-wait"]);
    let mut ingest = installation.spawn(&["ingest", "--key-field", "truck"]);
    assert_eq!(ingest.wait().code(), Some(1));
    assert_contains(&ingest.log(), "this installation was started with");
}
