//! Benchmarks the services, each in its own process, on the live clock. It measures their cost when
//! idle, and then their throughput and the latency from a reading sent over TCP to its webhook.
//! With `handover`, it also measures how long partitions stand still when a matcher is stopped or
//! killed under that load. With `uploads`, the trucks upload once a minute.
//!
//!     cargo bench --bench services -- [READINGS_A_SECOND [SECONDS]] [handover | uploads]

#![allow(dead_code, reason = "the services' tests use more of the shared modules")]

#[path = "../../tests/services/deployment.rs"]
mod deployment;
#[path = "../../tests/services/harness.rs"]
mod harness;
mod load;
mod uploads;
mod usage;
#[path = "../../tests/services/webhook.rs"]
mod webhook;

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use portent_bus::now_ms;
use portent_testing::{Signal, wait_for};

use crate::deployment::Deployment;
use crate::harness::{Installation, example};
use crate::load::Load;
use crate::uploads::Uploads;
use crate::usage::ProcessUsage;
use crate::webhook::{SECRET, Webhook};

const PARTITIONS: u32 = 16;

/// How long the load runs for each handover, in which a matcher is stopped or killed.
const HANDOVER_SECONDS: usize = 14;

/// How long the services are measured without load.
const IDLE: Duration = Duration::from_secs(20);

/// How many bytes of `--stream-size` to allow for each reading a second of load: enough to hold
/// about 90 s of readings.
const STREAM_BYTES_PER_READING_RATE: usize = 4 << 10;

fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    let (rate, seconds) = (numbers.next().unwrap_or(100_000), numbers.next().unwrap_or(60));
    let has = |word| std::env::args().any(|argument| argument == word);
    let simulated_seconds = match (has("uploads"), has("handover")) {
        (true, _) => Uploads::SECONDS,
        (_, true) => seconds + 2 * HANDOVER_SECONDS,
        _ => seconds,
    };
    let mut load = Load::simulate(rate, simulated_seconds);
    println!("{} trucks", load.trucks);

    let webhook = Webhook::answering(204);
    let size = format!("{}MiB", (rate * STREAM_BYTES_PER_READING_RATE).max(1 << 30) >> 20);
    let flags = ["--key-field", "vehicle", "--stream-size", &size];
    let mut installation = Installation::new(&flags);
    installation.add_webhook(webhook.url(), SECRET);
    let mut deployment = Deployment::start(installation, PARTITIONS);
    deployment.apply(&example("fleet.epl"));

    measure_idle(&deployment);
    if has("uploads") {
        let mut uploads = Uploads::of(load);
        measure_load(&deployment, rate, seconds, |to| uploads.send(to, seconds));
        return print_correction_counts(&deployment);
    }
    let started_ms = now_ms();
    measure_load(&deployment, rate, seconds, |to| load.send(to, seconds));
    measure_latency(&webhook, started_ms);
    if has("handover") {
        measure_handovers(&mut deployment, &mut load, &webhook);
    }
}

fn measure_idle(deployment: &Deployment) {
    let usage = ProcessUsage::from_now(deployment);
    thread::sleep(IDLE);
    println!("idle for {IDLE:?}:");
    let private = usage.until_now("RssAnon:").into_iter().map(|(.., megabytes)| megabytes);
    for ((name, seconds, megabytes), private) in usage.until_now("VmRSS:").into_iter().zip(private)
    {
        let percent = 100.0 * seconds / IDLE.as_secs_f64();
        println!(
            "  {name:<12}{percent:5.2}% of a core, {megabytes:.0} MB, {private:.0} of them private"
        );
    }
}

/// Measures throughput, lag and each process's cost while `send` runs. `send` returns how many
/// readings it has sent.
fn measure_load(
    deployment: &Deployment,
    rate: usize,
    seconds: usize,
    send: impl FnOnce(SocketAddr) -> usize + Send,
) {
    let (usage, started) = (ProcessUsage::from_now(deployment), Instant::now());
    let (to, rate) = (deployment.first("ingest").address("tcp"), rate as f64);
    let ((sent, took), lags) = thread::scope(|scope| {
        let sending = scope.spawn(|| (send(to), started.elapsed()));
        let lag_at = |second: usize| {
            thread::sleep(Duration::from_secs(second as u64).saturating_sub(started.elapsed()));
            let due = started.elapsed().as_secs_f64().min(seconds as f64);
            format!("{:.2}", (due - readings_matched(deployment) / rate).max(0.0))
        };
        let lags = Vec::from_iter((10..=seconds).step_by(10).map(lag_at));
        (sending.join().unwrap(), lags)
    });
    wait_for("every reading to be matched", || {
        (readings_matched(deployment) as usize == sent).then_some(())
    });
    let all = started.elapsed();
    println!(
        "{sent} readings, sent in {took:.2?} and matched in {all:.2?}: {:.0} a second",
        sent as f64 / all.as_secs_f64(),
    );
    println!("seconds of readings that were due and not matched, every 10 s: {}", lags.join(" "));
    for (name, seconds, megabytes) in usage.until_now("VmHWM:") {
        let micros = 1e6 * seconds / sent as f64;
        println!(
            "  {name:<12}{micros:5.2} µs of processor time a reading, {megabytes:.0} MB at most"
        );
    }
}

/// Prints how many late readings the matcher corrected for, how many matches that cancelled, and
/// how many readings were too old to correct for (the backlog).
fn print_correction_counts(deployment: &Deployment) {
    let [corrected, cancelled, apart] = ["corrected_events", "cancellations", "backlog_events"]
        .map(|name| deployment.first("matcher").metric(&format!("portent_{name}_total"), ""));
    println!(
        "trucks went back for {corrected} readings, which cancelled {cancelled} matches; \
         {apart} were beyond the horizon"
    );
}

/// Prints the latency from reading to webhook, both with and without the first ten seconds, in
/// which all the sensors that are faulty from the start raise their alarms at once.
fn measure_latency(webhook: &Webhook, started_ms: i64) {
    thread::sleep(Duration::from_secs(1));
    for from_second in [0, 10] {
        let latencies = latencies_ms(webhook, started_ms + 1_000 * from_second);
        let at = |quantile: f64| latencies[((latencies.len() - 1) as f64 * quantile) as usize];
        let (count, [p50, p99, longest]) = (latencies.len(), [0.5, 0.99, 1.0].map(at));
        println!(
            "{count} alarms from second {from_second} on, from reading to webhook: \
             p50 {p50} ms, p99 {p99} ms, longest {longest} ms"
        );
    }
}

/// Under load, stops one matcher and then kills one, and prints how long each handover of
/// partitions takes.
fn measure_handovers(deployment: &mut Deployment, load: &mut Load, webhook: &Webhook) {
    for (what, signal) in [("stopped", Signal::TERM), ("killed", Signal::KILL)] {
        deployment.add("matcher");
        deployment.wait_until_balanced("matcher");
        let (to, since_ms) = (deployment.first("ingest").address("tcp"), now_ms());
        let resumed = thread::scope(|scope| {
            scope.spawn(|| load.send(to, HANDOVER_SECONDS));
            thread::sleep(Duration::from_secs(3));
            time_to_resume(deployment, signal)
        });
        thread::sleep(Duration::from_secs(2));
        let longest = latencies_ms(webhook, since_ms).pop().expect("there were alarms");
        println!(
            "a matcher {what}: its partitions ran again after {resumed:.2?}; the slowest alarm took {longest} ms"
        );
    }
}

/// How many readings the first matcher has processed.
fn readings_matched(deployment: &Deployment) -> f64 {
    deployment.first("matcher").metric("portent_processed_total", "stage=\"matcher\"")
}

/// Signals one matcher replica, and measures how long the other takes to restore its partitions.
fn time_to_resume(deployment: &mut Deployment, signal: Signal) -> Duration {
    let mut leaving = deployment.remove("matcher");
    let held = leaving.metric("portent_partitions", "stage=\"matcher") as usize;
    let restored = || deployment.first("matcher").log().matches("\"message\":\"running\"").count();
    let (before, signalled) = (restored(), Instant::now());
    leaving.signal(signal);
    wait_for("the partitions to run again", || (restored() >= before + held).then_some(()));
    signalled.elapsed()
}

/// The sorted latencies of the alarms raised since `since_ms`: from when the reading was due to be
/// sent, which is the alarm's time, to when the webhook received the alarm.
fn latencies_ms(webhook: &Webhook, since_ms: i64) -> Vec<i64> {
    let latency = |delivery: webhook::Delivery| {
        let event = Some(delivery.event()).filter(|event| event["data"]["change"] == "raised")?;
        let time_ms = event["data"]["time"].as_i64().filter(|time| *time >= since_ms)?;
        Some(delivery.received_ms - time_ms)
    };
    let mut latencies: Vec<_> = webhook.deliveries().into_iter().filter_map(latency).collect();
    latencies.sort_unstable();
    latencies
}
