//! The real services on a bus in memory, in simulated time, with seeded faults.
//!
//! `PORTENT_TEST_SEEDS=1000` tries more seeds, from `PORTENT_TEST_SEED` on.

mod script;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use portent_bus::{Bus, Memory};
use portent_proto::alarm::v1::{Alarm, AlarmLog};
use portent_proto::reading::v1::reading_entry::Kind;
use portent_proto::reading::v1::{ReadingEntry, ReadingLog};
use portent_runtime::streams::{ALARMS, READINGS};
use portent_runtime::{CancellationToken, Platform, PlatformOptions};
use prost::Message;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use self::script::{BUSY_SECONDS, PARTITIONS, Script};
use self::wire::Wire;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Component {
    Semantic,
    Matcher,
    Sink,
}

const COMPONENTS: [Component; 3] = [Component::Semantic, Component::Matcher, Component::Sink];

struct Replica {
    wire: Wire,
    shutdown: CancellationToken,
    task: JoinHandle<()>,
}

async fn join(bus: impl Bus + 'static) -> Platform {
    let mut options = PlatformOptions::default();
    options.partitions = Some(PARTITIONS);
    Platform::open(Arc::new(bus), &options, Default::default()).await.unwrap()
}

impl Replica {
    fn start(component: Component, wire: Wire) -> Self {
        let shutdown = CancellationToken::new();
        let (bus, signal) = (wire.clone(), shutdown.clone());
        let task = tokio::spawn(async move {
            let platform = join(bus).await;
            let stop = platform.shutdown().clone();
            tokio::spawn(async move { (signal.cancelled().await, stop.cancel()) });
            let ending = match component {
                Component::Semantic => portent_semantic::serve(platform).await,
                Component::Matcher => portent_matcher::serve(platform).await,
                Component::Sink => portent_alarm_sink::serve(platform, Default::default()).await,
            };
            ending.unwrap();
        });
        Self { wire, shutdown, task }
    }

    /// Kills it, stops it, or cuts it off for a while, perhaps past its leases. Says if it lives on.
    fn afflict(&self, dice: &mut fastrand::Rng) -> bool {
        let (wire, fault) = (self.wire.is_up.clone(), dice.u8(..4));
        wire.send_replace(fault == 0);
        match fault {
            0 => self.shutdown.cancel(),
            1 => {
                let cut = sleep(SECOND * dice.u32(1..10));
                tokio::spawn(async move { (cut.await, wire.send_replace(true)) });
            }
            _ => self.task.abort(),
        }
        fault == 1
    }
}

/// Every update of every alarm. With dice there are faults, and readings are delivered again.
async fn run(script: &Script, mut dice: Option<fastrand::Rng>) -> Vec<Alarm> {
    let bus = Arc::new(Memory::starting_at(script::START_MS));
    let platform = join(Wire::new(bus.clone(), None)).await;
    let start = |component, dice: &mut Option<fastrand::Rng>| {
        let wire = Wire::new(bus.clone(), dice.as_mut().map(fastrand::Rng::fork));
        (component, Replica::start(component, wire))
    };
    let mut replicas = Vec::from(COMPONENTS.map(|component| start(component, &mut dice)));
    let (mut last, mut number) = ([0; PARTITIONS as usize], 0);
    for (entries, second) in script.iter().zip(0..) {
        for (partition, kind) in entries {
            let is_repeated = matches!(kind, Kind::Batch(_))
                && dice.as_mut().is_some_and(|dice| dice.u8(..8) == 0);
            for _ in 0..=u8::from(is_repeated) {
                number += 1;
                let log = ReadingLog { entries: vec![ReadingEntry { kind: Some(kind.clone()) }] };
                let (subject, last) =
                    (READINGS.subject(*partition, "ingest"), &mut last[*partition as usize]);
                let payload = log.encode_to_vec().into();
                let stored = platform.append(&subject, *last, number, payload, Default::default());
                *last = stored.await.unwrap();
            }
        }
        sleep(SECOND).await;
        if let Some(faults) = dice.as_mut().filter(|_| second < BUSY_SECONDS + 10)
            && faults.u8(..4) == 0
        {
            let victim = faults.usize(..replicas.len());
            let (component, replica) = &replicas[victim];
            let (component, lives) = (*component, replica.afflict(faults));
            if !lives {
                replicas.remove(victim);
            }
            if !lives || replicas.len() < 6 {
                replicas.push(start(component, &mut dice));
            }
        }
    }
    let (mut updates, mut reader) = (Vec::new(), platform.read(&ALARMS.all(), Default::default()));
    while let Ok(entry) = timeout(25 * SECOND, reader.next()).await {
        updates.extend(AlarmLog::decode(entry.unwrap().payload).unwrap().alarms);
    }
    assert!(replicas.iter().all(|(_, replica)| !replica.task.is_finished()), "a service ended");
    updates
}

/// The updates by alarm, without the ids and numbers that depend on how the logs were cut.
fn histories(script: &Script, seed: u64, has_faults: bool) -> Vec<Alarm> {
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let dice = has_faults.then(|| fastrand::Rng::with_seed(!seed));
    let mut by_id: BTreeMap<String, Vec<Alarm>> = BTreeMap::new();
    for mut update in runtime.block_on(run(script, dice)) {
        let history = by_id.entry(std::mem::take(&mut update.id)).or_default();
        assert_eq!(update.revision as usize, history.len() + 1, "seed {seed}: {update:?}");
        history.push(Alarm { serial: 0, flood: String::new(), ..update });
    }
    let mut histories = Vec::from_iter(by_id.into_values());
    histories.sort_by_cached_key(|history| history[0].encode_to_vec());
    histories.concat()
}

#[test]
fn crashes_redeliveries_and_edits_give_the_alarms_of_a_run_without_faults() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) = (setting("PORTENT_TEST_SEED", 0), setting("PORTENT_TEST_SEEDS", 20));
    let (mut alarms, mut kinds) = (0, BTreeSet::new());
    for seed in first..first + count {
        let script = script::write(fastrand::Rng::with_seed(seed));
        let [expected, found] = [false, true].map(|faults| histories(&script, seed, faults));
        for at in 0..found.len().max(expected.len()) {
            assert_eq!(found.get(at), expected.get(at), "seed {seed}");
        }
        alarms += expected.iter().filter(|update| update.revision == 1).count();
        kinds.extend(expected.into_iter().map(|it| if it.late { "late".into() } else { it.rule }));
    }
    println!("{count} seeds gave {alarms} alarms");
    assert!(alarms > 0 && (count < 20 || kinds.len() == 6), "the script gave only {kinds:?}");
}
