//! Tests that the services' output is unchanged when processes are killed, frozen or scaled.
//!
//! `PORTENT_TEST_ROUNDS` repeats the faults, and `PORTENT_TEST_SEED` changes their order and timing.

use std::collections::BTreeSet;
use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use portent_testing::{Nats, Process, Signal};

use crate::deployment::{COMPONENTS, Deployment};
use crate::harness::{command, wait_for_items, wait_until};
use crate::replay::FleetCase;

/// The components whose replicas share out partitions.
const PARTITIONED: [&str; 4] = ["semantic", "matcher", "predictor", "alarm-sink"];
/// The rules of `examples/fleet.epl` that raise alarms.
pub(crate) const ALARM_RULES: [&str; 8] = [
    "fuel_theft",
    "rough_road",
    "worn_brake",
    "low_fuel",
    "low_washer_fluid",
    "sensor_dropout",
    "weak_battery",
    "overheating",
];

/// How long to send events for, per injected fault.
const LOAD_TIME: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// Kills a replica of this component, and starts another.
    Kill(&'static str),
    /// Stops a replica of this component cleanly, and starts another.
    Restart(&'static str),
    /// Suspends a matcher until another has taken over its partitions, then resumes it, and finally
    /// stops the oldest of the other matchers.
    FreezeMatcher,
    /// Adds two replicas of a component, and then stops two.
    Scale(&'static str),
    RestartNats,
    /// Kills the NATS server that leads this stream, and restarts it once another leads.
    KillLeader(&'static str),
}

/// The number in an environment variable, or 1 if it is not set.
fn env_number(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().expect(name))
}

impl Fault {
    fn inject(self, deployment: &mut Deployment, nodes: usize) {
        match self {
            Self::Kill(component) => {
                drop(deployment.remove(component));
                deployment.add(component);
                deployment.wait_until_balanced(component);
            }
            Self::Restart(component) => {
                deployment.stop(component);
                deployment.add(component);
                deployment.wait_until_balanced(component);
            }
            Self::FreezeMatcher => {
                let mut frozen = deployment.remove("matcher");
                frozen.signal(Signal::STOP);
                deployment.add("matcher");
                deployment.wait_until_balanced("matcher");
                let losses = |log: String| log.matches("lost a lease").count();
                let before = losses(frozen.log());
                frozen.signal(Signal::CONT);
                wait_until("the loss to be noticed", || losses(frozen.log()) > before);
                deployment.replicas.entry("matcher").or_default().push(frozen);
                deployment.wait_until_balanced("matcher");
                stop_and_rebalance(deployment, "matcher");
            }
            Self::Scale(component) => {
                (0..2).for_each(|_| deployment.add(component));
                deployment.wait_until_balanced(component);
                (0..2).for_each(|_| stop_and_rebalance(deployment, component));
            }
            Self::RestartNats => {
                let nats = &mut deployment.installation.nats;
                (0..nodes).for_each(|node| nats.kill(node));
                nats.start_all();
            }
            Self::KillLeader(stream) => {
                let nats = &mut deployment.installation.nats;
                let stream = format!("portent_{stream}");
                let leader = nats.leader(&stream);
                nats.kill(leader);
                wait_until("a new leader", || nats.leader(&stream) != leader);
                nats.restart(leader);
            }
        }
    }
}

fn stop_and_rebalance(deployment: &mut Deployment, component: &'static str) {
    deployment.stop(component);
    deployment.wait_until_balanced(component);
}

/// Injects faults while a fleet's events are sent, and asserts that results and alarms are
/// unchanged. `nodes` is the number of NATS servers, and `round` gives one round's faults.
fn assert_survives(nodes: usize, round: impl Fn(&mut Rng) -> Vec<Fault>) {
    let (seed, rounds) = (env_number("PORTENT_TEST_SEED"), env_number("PORTENT_TEST_ROUNDS"));
    let mut rng = Rng::with_seed(seed);
    let mut faults: Vec<Fault> = (0..rounds).flat_map(|_| round(&mut rng)).collect();
    rng.shuffle(&mut faults);

    let mut deployment = Deployment::replay(Nats::cluster(nodes), "vehicle", 16);
    deployment.add("optimizer");
    let fleet = FleetCase::simulate(&deployment.installation, &format!("{}s", 40 * faults.len()));
    deployment.apply(&fleet.rules);
    let tail = deployment.tail(&[]);
    let send = &mut command(&["send", "--events", "-", "--to", &deployment.ingest_url()]);
    let (mut sender, mut input) = Process::start_with_input(send);

    let events = std::fs::read_to_string(&fleet.events).unwrap();
    let lines: Vec<&str> = events.split_inclusive('\n').collect();
    for (fault, part) in faults.iter().zip(lines.chunks(lines.len().div_ceil(faults.len()))) {
        thread::scope(|scope| {
            scope.spawn(|| {
                for burst in part.chunks(part.len().div_ceil(100)) {
                    input.write_all(burst.concat().as_bytes()).unwrap();
                    thread::sleep(LOAD_TIME / 100);
                }
            });
            thread::sleep(Duration::from_millis(rng.u64(100..2_000)));
            let injected = Instant::now();
            fault.inject(&mut deployment, nodes);
            println!("seed {seed}: {fault:?} was over after {:.1?}", injected.elapsed());
        });
    }
    drop(input);
    assert!(sender.wait().success());
    deployment.assert_results(&fleet.expected, &tail);

    let raised: usize = ALARM_RULES.iter().map(|rule| fleet.expected.alarm_count(rule)).sum();
    let query = format!("alarms --limit {}", raised + 1);
    let alarms = wait_for_items("every alarm to be stored", raised, || deployment.list(&query));
    let ids: BTreeSet<_> = alarms.iter().map(|alarm| alarm["id"].to_string()).collect();
    assert_eq!((alarms.len(), ids.len()), (raised, raised));
    let (faults, events, results) = (faults.len(), lines.len(), fleet.expected.0.len());
    println!("{faults} faults, {events} events, {results} results, {raised} alarms");
}

#[test]
fn results_survive_faults_on_one_nats_server() {
    assert_survives(1, |rng| {
        let scaled = PARTITIONED[rng.usize(..PARTITIONED.len())];
        let others = [
            Fault::FreezeMatcher,
            Fault::Scale("matcher"),
            Fault::Scale(scaled),
            Fault::RestartNats,
        ];
        COMPONENTS.into_iter().map(Fault::Kill).chain(others).collect()
    });
}

#[test]
fn results_survive_a_restart_of_every_component() {
    assert_survives(1, |_| {
        COMPONENTS.into_iter().chain(["optimizer"]).map(Fault::Restart).collect()
    });
}

#[test]
fn results_survive_faults_on_a_nats_cluster() {
    assert_survives(3, |rng| {
        let streams = ["readings", "events", "forwarded", "matches", "progress", "forecasts"];
        let stream = streams[rng.usize(..streams.len())];
        vec![Fault::KillLeader(stream), Fault::KillLeader("state"), Fault::Kill("matcher")]
    });
}
