//! Runs the real services on an in-memory bus in simulated time, with seeded random faults.

use std::sync::Arc;
use std::time::Duration;

use portent_bus::{Bus, Memory};
use portent_proto::alarm::v1::{Alarm, AlarmLog};
use portent_proto::r#match::v1::{Match, MatchLog, match_entry};
use portent_proto::reading::v1::reading_entry::Kind;
use portent_proto::reading::v1::{ReadingEntry, ReadingLog};
use portent_runtime::streams::{ALARMS, MATCHES, READINGS};
use portent_runtime::{CancellationToken, Platform, PlatformOptions};
use prost::Message;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::faulty_bus::FaultyBus;
use super::script::{PARTITIONS, START_MS, ScriptStep};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Component {
    Semantic,
    Matcher,
    Sink,
}

const COMPONENTS: [Component; 3] = [Component::Semantic, Component::Matcher, Component::Sink];

/// One simulated process of a component.
struct Replica {
    /// The replica's connection to the bus.
    link: FaultyBus,
    shutdown: CancellationToken,
    task: JoinHandle<()>,
}

/// Opens the [`Platform`] (a service's handle on the streams and settings) on a bus, as a starting
/// service does.
pub(super) async fn open_platform(bus: impl Bus + 'static) -> Platform {
    let mut options = PlatformOptions::default();
    options.partitions = Some(PARTITIONS);
    Platform::open(Arc::new(bus), &options, Default::default()).await.unwrap()
}

impl Replica {
    fn start(component: Component, link: FaultyBus) -> Self {
        let shutdown = CancellationToken::new();
        let (bus, signal) = (link.clone(), shutdown.clone());
        let task = tokio::spawn(async move {
            let platform = open_platform(bus).await;
            let stop = platform.shutdown().clone();
            tokio::spawn(async move { (signal.cancelled().await, stop.cancel()) });
            let ending = match component {
                Component::Semantic => portent_semantic::serve(platform).await,
                Component::Matcher => portent_matcher::serve(platform).await,
                Component::Sink => portent_alarm_sink::serve(platform, Default::default()).await,
            };
            ending.unwrap();
        });
        Self { link, shutdown, task }
    }

    /// Injects a fault: kills the replica, stops it cleanly, or cuts its connection, perhaps until
    /// its leases expire. Returns whether it is still running.
    fn inject_fault(&self, rng: &mut fastrand::Rng) -> bool {
        let (link, fault) = (self.link.is_up.clone(), rng.u8(..4));
        link.send_replace(fault == 0);
        match fault {
            0 => self.shutdown.cancel(),
            1 => {
                self.link.reset();
                let cut = sleep(SECOND * rng.u32(..10));
                tokio::spawn(async move { (cut.await, link.send_replace(true)) });
            }
            _ => self.task.abort(),
        }
        fault == 1
    }
}

/// The matches, cancellations and alarm updates that the services have published.
#[derive(Default)]
pub(super) struct SentResults {
    pub(super) matches: Vec<Match>,
    pub(super) cancellations: Vec<Match>,
    /// Every update of every alarm.
    pub(super) alarms: Vec<Alarm>,
}

/// Runs the services on a script, and returns their results. With `has_faults`, replicas crash or
/// lose their connections, and some batches of readings are logged twice.
pub(super) fn run(script: &[ScriptStep], seed: u64, has_faults: bool) -> SentResults {
    simulate(seed, run_simulation(script, has_faults.then(|| fastrand::Rng::with_seed(!seed))))
}

/// Runs `world` to its end on one thread, in simulated time and with seeded randomness.
pub(super) fn simulate<T>(seed: u64, world: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(world)
}

/// Appends the script's entries to the stream at their times, and collects the results. `rng`
/// drives the faults, and is `None` for a run without them.
async fn run_simulation(script: &[ScriptStep], mut rng: Option<fastrand::Rng>) -> SentResults {
    let (bus, started) = (Arc::new(Memory::starting_at(START_MS)), Instant::now());
    let platform = open_platform(FaultyBus::new(bus.clone(), None)).await;
    let start = |component, rng: &mut Option<fastrand::Rng>| {
        let link = FaultyBus::new(bus.clone(), rng.as_mut().map(fastrand::Rng::fork));
        (component, Replica::start(component, link))
    };
    let mut replicas = Vec::from(COMPONENTS.map(|component| start(component, &mut rng)));
    let mut last = [0; PARTITIONS as usize];
    for step in script {
        sleep_until(started + Duration::from_millis(step.after_ms as u64)).await;
        for (partition, kind) in &step.entries {
            let is_repeated =
                matches!(kind, Kind::Batch(_)) && rng.as_mut().is_some_and(|rng| rng.u8(..8) == 0);
            for _ in 0..=u8::from(is_repeated) {
                let log = ReadingLog { entries: vec![ReadingEntry { kind: Some(kind.clone()) }] };
                let subject = READINGS.subject(*partition, "ingest");
                let last = &mut last[*partition as usize];
                let payload = log.encode_to_vec().into();
                let stored = platform.append(&subject, *last, payload, Default::default());
                *last = stored.await.unwrap();
            }
        }
        if let Some(faults) = rng.as_mut().filter(|_| step.has_readings)
            && faults.u8(..10) == 0
        {
            let victim = faults.usize(..replicas.len());
            let (component, replica) = &replicas[victim];
            let (component, is_alive) = (*component, replica.inject_fault(faults));
            if !is_alive {
                replicas.remove(victim);
            }
            if !is_alive || replicas.len() < 6 {
                replicas.push(start(component, &mut rng));
            }
        }
    }
    let results = collect_results(&platform).await;
    assert!(replicas.iter().all(|(_, replica)| !replica.task.is_finished()), "a service ended");
    results
}

/// Reads all the alarm updates, matches and cancellations that the services have stored.
async fn collect_results(platform: &Platform) -> SentResults {
    let mut results = SentResults::default();
    let mut alarms = platform.read(&ALARMS.all(), Default::default());
    while let Ok(entry) = timeout(25 * SECOND, alarms.next()).await {
        results.alarms.extend(AlarmLog::decode(entry.unwrap().payload).unwrap().alarms);
    }
    let mut matches = platform.read(&MATCHES.all(), Default::default());
    while let Ok(entry) = timeout(SECOND, matches.next()).await {
        for entry in MatchLog::decode(entry.unwrap().payload).unwrap().entries {
            match entry.kind {
                Some(match_entry::Kind::Match(row)) => results.matches.push(row),
                Some(match_entry::Kind::Cancellation(row)) => results.cancellations.push(row),
                _ => {}
            }
        }
    }
    results
}
