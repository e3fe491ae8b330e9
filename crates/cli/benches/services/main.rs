//! Readings from TCP to a webhook on the live clock, with each component its own process; and
//! then how long a matcher's partitions stand still when it is stopped or killed.
//!
//!     cargo bench --bench services -- [READINGS_A_SECOND [SECONDS]]

#![allow(dead_code, reason = "the services' tests use more of the shared modules")]

#[path = "../../tests/services/deployment.rs"]
mod deployment;
#[path = "../../tests/services/harness.rs"]
mod harness;
mod load;
#[path = "../../tests/services/receiver.rs"]
mod receiver;

use std::thread;
use std::time::{Duration, Instant};

use portent_bus::now_ms;
use portent_testing::{Signal, wait_for};

use crate::deployment::Deployment;
use crate::harness::{Installation, example};
use crate::load::Load;
use crate::receiver::{SECRET, Webhook};

const PARTITIONS: u32 = 16;

/// The load goes on for this long around each change of matchers.
const CHANGE_SECONDS: usize = 14;

fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    let (rate, seconds) = (numbers.next().unwrap_or(200_000), numbers.next().unwrap_or(60));
    let mut load = Load::simulate(rate, seconds + 2 * CHANGE_SECONDS);

    let webhook = Webhook::answering(204);
    let mut installation =
        Installation::new(&["--key-field", "vehicle", "--webhook", &webhook.url()]);
    let secret = installation.file("secret", SECRET);
    installation.flags.extend(["--webhook-secret-file".to_owned(), secret]);
    let mut deployment = Deployment::start(installation, PARTITIONS);
    deployment.apply(&example("fleet.epl"));

    let processes = processes(&deployment);
    let busy_before = Vec::from_iter(processes.iter().map(|(_, id)| processor_seconds(*id)));
    let started = Instant::now();
    let took = load.send(deployment.first("ingest").address("tcp"), seconds);
    wait_until_matched(&deployment, load.sent);
    let behind = started.elapsed() - took;
    println!(
        "{} readings of {} trucks in {took:.2?}: {:.0} a second; the last was matched {behind:.0?} later",
        load.sent,
        load.trucks,
        load.sent as f64 / took.as_secs_f64(),
    );
    for ((name, id), before) in processes.into_iter().zip(busy_before) {
        println!(
            "  {name:<12}{:5.2} µs of processor time a reading, {} MiB at most",
            1e6 * (processor_seconds(id) - before) / load.sent as f64,
            peak_mebibytes(id)
        );
    }

    thread::sleep(Duration::from_secs(1));
    let latencies = latencies_ms(&webhook, 0);
    let at = |share: f64| latencies[((latencies.len() - 1) as f64 * share) as usize];
    let (count, [p50, p99, longest]) = (latencies.len(), [0.5, 0.99, 1.0].map(at));
    println!(
        "{count} alarms, from reading to webhook: p50 {p50} ms, p99 {p99} ms, longest {longest} ms"
    );

    for (what, signal) in [("stopped", Signal::TERM), ("killed", Signal::KILL)] {
        deployment.add("matcher");
        deployment.wait_until_settled("matcher");
        let (to, since_ms) = (deployment.first("ingest").address("tcp"), now_ms());
        let resumed = thread::scope(|scope| {
            scope.spawn(|| load.send(to, CHANGE_SECONDS));
            thread::sleep(Duration::from_secs(3));
            time_to_resume(&mut deployment, signal)
        });
        thread::sleep(Duration::from_secs(2));
        let longest = latencies_ms(&webhook, since_ms).pop().expect("there were alarms");
        println!(
            "a matcher {what}: its partitions ran again after {resumed:.2?}; the slowest alarm took {longest} ms"
        );
    }
}

fn wait_until_matched(deployment: &Deployment, readings: usize) {
    let matched =
        || deployment.first("matcher").metric("portent_processed_total", "stage=\"matcher\"");
    wait_for("every reading to be matched", || (matched() as usize == readings).then_some(()));
}

/// From the signal until the other replica has restored the last of the first one's partitions.
fn time_to_resume(deployment: &mut Deployment, signal: Signal) -> Duration {
    let mut leaving = deployment.remove("matcher");
    let held = leaving.metric("portent_partitions", "stage=\"matcher") as usize;
    let restored = || deployment.first("matcher").log().matches("\"message\":\"running\"").count();
    let (before, signalled) = (restored(), Instant::now());
    leaving.signal(signal);
    wait_for("the partitions to run again", || (restored() >= before + held).then_some(()));
    signalled.elapsed()
}

/// Sorted. An alarm has the time of its reading, which is when that was due to be sent.
fn latencies_ms(webhook: &Webhook, since_ms: i64) -> Vec<i64> {
    let latency = |delivery: receiver::Delivery| {
        let event = Some(delivery.event()).filter(|event| event["data"]["change"] == "raised")?;
        let time_ms = event["data"]["time"].as_i64().filter(|time| *time >= since_ms)?;
        Some(delivery.received_ms - time_ms)
    };
    let mut latencies: Vec<_> = webhook.deliveries().into_iter().filter_map(latency).collect();
    latencies.sort_unstable();
    latencies
}

fn processes(deployment: &Deployment) -> Vec<(&'static str, u32)> {
    let services = deployment.replicas.iter().map(|(name, replicas)| (*name, replicas[0].id()));
    let nats = ("nats-server", deployment.installation.nats.id(0).unwrap());
    services.chain([nats, ("benchmark", std::process::id())]).collect()
}

/// User and system time, from Linux's `/proc`, which counts in hundredths of a second.
fn processor_seconds(id: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
    let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

fn peak_mebibytes(id: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    let kibibytes = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
    kibibytes.unwrap().parse::<u64>().unwrap() >> 10
}
