//! Simulates power losses, in which each stream loses a different number of its latest messages,
//! and some or all of the processes go down with NATS.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use portent_bus::Memory;
use portent_event::{Reading, Readings, Shape, Timestamp, Value};
use portent_ingest::Ingest;
use portent_proto::alarm::v1::AlarmLog;
use portent_proto::control::v1::Change;
use portent_proto::reading::v1::{DeadLetterLog, Loss};
use portent_runtime::streams::{self, ALARMS, CHANGES, LOSSES};
use portent_runtime::{KEY_FIELD, Platform};
use prost::Message;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::cluster::{open_platform, simulate};
use super::faulty_bus::FaultyBus;
use super::fleet::rule_set;
use super::script::START_MS;
use super::seeds;

const SECOND: Duration = Duration::from_secs(1);

/// Two rules that raise an alarm for every reading, since each reading has a new truck and road.
/// `local` is a local rule, and `shared` a rule across entities.
const RULES: &str = "create schema Fuel(truck string, road string);
    @name('local') @alarm(level=3, off_delay='1 hour') select truck from Fuel;
    @name('shared') @alarm(level=3, off_delay='1 hour') select road, count(*) as trucks
    from Fuel#length(1000) group by road;";

/// The longest that the rule `shared` waits for the watermark in this simulation: the grace plus
/// what remains of an outage.
const WATERMARK_WAIT_MS: i64 = 25_000;

const COMPONENTS: [&str; 5] = ["ingest", "semantic", "matcher", "alarm-sink", "console"];

/// What devices and destinations have observed. A power loss does not affect it.
#[derive(Default)]
struct ExternalLog {
    /// For each truck whose reading was acknowledged: the range from when the reading was sent to
    /// when it was acknowledged, in simulated milliseconds.
    acknowledged: BTreeMap<String, RangeInclusive<i64>>,
    /// The alarms' ids, by rule and truck.
    alarms: BTreeMap<(String, String), BTreeSet<String>>,
    /// The losses of stored messages that the services have reported.
    losses: Vec<Loss>,
    /// When the last power loss happened.
    last_loss_ms: i64,
}

/// What the simulated processes and devices share: the bus, the clock and the log.
struct World {
    bus: Arc<Memory>,
    started: Instant,
    log: Mutex<ExternalLog>,
    /// The running ingest, or `None` while it is down.
    ingest: watch::Sender<Option<Ingest>>,
}

/// A simulated process. Dropping it kills it.
struct Process {
    /// The process's connection to the bus.
    link: FaultyBus,
    _tasks: JoinSet<()>,
}

impl Drop for Process {
    fn drop(&mut self) {
        self.link.is_up.send_replace(false);
    }
}

impl World {
    fn now_ms(&self) -> i64 {
        START_MS + self.started.elapsed().as_millis() as i64
    }

    fn start(self: &Arc<Self>, component: &'static str, rng: &mut Rng) -> Process {
        let world = self.clone();
        let link = FaultyBus::new(self.bus.clone(), Some(rng.fork()));
        let (bus, mut tasks) = (link.clone(), JoinSet::new());
        tasks.spawn(async move {
            let platform = open_platform(bus).await.for_component(component);
            let own = platform.clone();
            let service = async move {
                match component {
                    "semantic" => portent_semantic::serve(own).await,
                    "matcher" => portent_matcher::serve(own).await,
                    "alarm-sink" => portent_alarm_sink::serve(own, Default::default()).await,
                    "console" => own.run_stage(portent_console::STAGE).await,
                    _ => {
                        let ingest = Ingest::start(&own, Default::default()).await?;
                        world.ingest.send_replace(Some(ingest));
                        Ok(own.detect_power_loss().await?)
                    }
                }
            };
            panic!("{component} has ended: {:?}", platform.report_while(service).await);
        });
        Process { link, _tasks: tasks }
    }

    /// Sends one reading for this truck, and records it in the log if ingest acknowledges it.
    async fn send(self: Arc<Self>, truck: String) {
        let (sent_ms, mut readings) = (self.now_ms(), Readings::default());
        let Some(ingest) = self.ingest.borrow().clone() else { return };
        let shape = Shape::new("Fuel", ["truck", "road"]);
        let name = Value::from(truck.as_str());
        readings.push(Reading::new(Timestamp::from_millis(sent_ms), shape), [name.clone(), name]);
        if ingest.submit(&readings).await.is_ok_and(|counts| counts.accepted == 1) {
            self.log.lock().unwrap().acknowledged.insert(truck, sent_ms..=self.now_ms());
        }
    }

    /// Records alarms and reported losses in the log, for ever.
    async fn log_outputs(self: Arc<Self>, platform: Platform) {
        let [mut alarms, mut losses] =
            [&ALARMS.all(), LOSSES].map(|filter| platform.read(filter, Default::default()));
        loop {
            tokio::select! {
                entry = alarms.next() => {
                    let mut log = self.log.lock().unwrap();
                    for alarm in AlarmLog::decode(entry.unwrap().payload).unwrap().alarms {
                        let truck = alarm.key.strip_prefix("road=").unwrap_or(&alarm.entity).to_owned();
                        log.alarms.entry((alarm.rule, truck)).or_default().insert(alarm.id);
                    }
                }
                entry = losses.next() => {
                    let letters = DeadLetterLog::decode(entry.unwrap().payload).unwrap().letters;
                    let losses = letters.into_iter().filter_map(|letter| letter.loss);
                    self.log.lock().unwrap().losses.extend(losses);
                }
            }
        }
    }
}

/// Sends readings through random power losses, and returns what was observed from outside.
async fn run_simulation(mut rng: Rng) -> ExternalLog {
    let (bus, started) = (Arc::new(Memory::starting_at(START_MS)), Instant::now());
    let world =
        Arc::new(World { bus, started, log: Mutex::default(), ingest: watch::Sender::new(None) });
    let platform = open_platform(FaultyBus::new(world.bus.clone(), None)).await;
    platform.init_setting(KEY_FIELD, None, "truck").await.unwrap();
    let kind = Some(rule_set(1, RULES.to_owned(), "truck"));
    let change = Change { number: 1, kind, ..Change::default() };
    platform.append_once(CHANGES, change.encode_to_vec().into()).await.unwrap();
    let mut outside = JoinSet::new();
    outside.spawn(world.clone().log_outputs(platform));
    let mut processes = COMPONENTS.map(|component| Some(world.start(component, &mut rng)));
    sleep(8 * SECOND).await;

    let mut trucks = (0..).map(|number| format!("T{number}"));
    for is_last in [false, rng.bool(), true] {
        // For each stream, pick the iteration (`step`) of the loop below at which it is last synced
        // to disk: the power loss undoes what it stores later. A stream for which the loop ends
        // sooner loses nothing.
        let steps = rng.u32(50..70);
        let synced_at = streams::ALL.map(|stream| (stream, steps + 8 - rng.u32(0..32)));
        let mut snapshots = Vec::new();
        for step in 0..steps {
            let due = synced_at.iter().filter(|(_, at)| *at == step);
            snapshots.extend(due.filter_map(|(stream, _)| world.bus.snapshot(stream.name)));
            outside.spawn(world.clone().send(trucks.next().unwrap()));
            if rng.u8(..20) == 0 {
                processes[rng.usize(..COMPONENTS.len())].iter().for_each(|it| it.link.reset());
            }
            sleep(SECOND / 3).await;
        }
        if is_last {
            break;
        }
        let is_total = rng.u8(..3) == 0;
        for (process, component) in processes.iter_mut().zip(COMPONENTS) {
            if process.take_if(|_| is_total || rng.bool()).is_some() && component == "ingest" {
                world.ingest.send_replace(None);
            }
        }
        processes.iter().flatten().for_each(|it| _ = it.link.is_up.send_replace(false));
        // Wait until delayed writes have been stored, so that reverting the bus undoes them too.
        sleep(9 * SECOND).await;
        world.bus.revert(snapshots);
        world.log.lock().unwrap().last_loss_ms = world.now_ms();
        for (process, component) in processes.iter_mut().zip(COMPONENTS) {
            let link = &process.get_or_insert_with(|| world.start(component, &mut rng)).link;
            link.reset();
            link.is_up.send_replace(true);
        }
    }
    sleep(45 * SECOND).await;
    std::mem::take(&mut world.log.lock().unwrap())
}

#[test]
fn every_acknowledged_reading_is_counted_or_reported_as_lost() {
    let (mut counted, mut reported) = (0, 0);
    for seed in seeds(12) {
        let log = simulate(seed, run_simulation(Rng::with_seed(seed)));
        for (truck, time_ms) in &log.acknowledged {
            for rule in ["local", "shared"] {
                let alarms = log.alarms.get(&(rule.into(), truck.clone())).map_or(0, BTreeSet::len);
                let covers = |it: &Loss| {
                    let is_result = ["matches", "transitions", "alarms"].contains(&&*it.stream);
                    let wait_ms = if is_result && rule == "shared" { WATERMARK_WAIT_MS } else { 0 };
                    it.from_ms <= time_ms.end() + wait_ms && *time_ms.start() <= it.to_ms
                };
                let is_reported = log.losses.iter().any(covers);
                let is_afterwards = *time_ms.start() >= log.last_loss_ms;
                assert!(
                    if is_afterwards { alarms == 1 } else { alarms > 0 || is_reported },
                    "seed {seed}: {truck} of {time_ms:?} has {alarms} {rule} alarms, with the last \
                     power loss at {} and {:#?}",
                    log.last_loss_ms,
                    log.losses,
                );
                *(if alarms == 0 { &mut reported } else { &mut counted }) += 1;
            }
        }
    }
    println!("{counted} alarms came, and {reported} were reported as lost");
    assert!(reported > 0 && counted > 5 * reported);
}
