//! `portent demo`: every service on the in-memory bus, fed by a simulated fleet that is sped up.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::bail;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use portent_access::AccessGate;
use portent_bus::Memory;
use portent_event::Batch;
use portent_ingest::Ingest;
use portent_proto::console::v1::{
    ApplyCatalogRequest, ApplyRuleSetRequest, Draft, ForecastSelection, WatchRequest,
};
use portent_runtime::{CLOCK, KEY_FIELD, Platform, PlatformOptions};
use portent_simulator::{Fleet, FleetOptions, Incident};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::client::{DEFAULT_PORT, Server};
use crate::flags::parse_duration;
use crate::report::{Columns, ResultLine, ResultTable, counted};
use crate::runtime::shutdown_signal;
use crate::simulate::{MAX_TRUCKS, readings_of};
use crate::tail::{WatchClient, lines};

const RULES: &str = include_str!("../demo/fleet.epl");
const CATALOG: &str = include_str!("../demo/fleet-catalog.toml");

const PARTITIONS: u32 = 2;
/// The size limit of the `readings` stream.
const STREAM_BYTES: u64 = 128 << 20;

/// A match is hidden if the same rule matched for the same truck less than this long before, since
/// some rules match on every reading of an incident.
const REPEAT_SUPPRESSION_MS: i64 = 60_000;

#[derive(clap::Args)]
pub(crate) struct DemoArgs {
    /// How long to run, such as 10s or 5min [default: until Ctrl-C]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    duration: Option<Duration>,

    /// Where to serve the console [default: 127.0.0.1:7400, or any free port if that is taken]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,

    /// Allow --listen beyond loopback, which gives full access to anyone who can connect
    #[arg(long)]
    allow_unauthenticated: bool,

    /// The number of simulated trucks
    #[arg(long, value_name = "N", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MAX_TRUCKS))]
    trucks: u32,

    /// The number of simulated seconds per real second
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000))]
    speed: u32,

    #[command(flatten)]
    console: portent_console::Options,
}

/// The simulated fleet, behind a mutex so that the console's web page can start incidents in it
/// while it runs.
struct DemoFleet(Mutex<Fleet>);

impl DemoFleet {
    fn fleet(&self) -> MutexGuard<'_, Fleet> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl portent_console::Incidents for DemoFleet {
    fn start(&self, name: &str, vehicle: Option<&str>) -> Result<String, String> {
        let incident = Incident::ALL.iter().find(|incident| incident.name() == name);
        let incident = incident.ok_or_else(|| format!("there is no incident {name:?}"))?;
        let truck = self.fleet().inject_incident(*incident, vehicle);
        let unfit = || "no such truck is free for that just now; try again, or another".to_owned();
        truck.map(|truck| truck.as_str().to_owned()).ok_or_else(unfit)
    }
}

/// The number of matches and the number of alarms, by rule.
type CountsByRule = BTreeMap<String, [u64; 2]>;

pub(crate) async fn demo(args: &DemoArgs) -> anyhow::Result<()> {
    let stop = shutdown_signal()?;
    let mut options = PlatformOptions::default();
    (options.partitions, options.stream_bytes) = (Some(PARTITIONS), STREAM_BYTES);
    let platform =
        Platform::open(Arc::new(Memory::default()), &options, Default::default()).await?;
    platform.init_setting(CLOCK, None, "replay").await?;
    platform.init_setting(KEY_FIELD, None, "vehicle").await?;

    let access = portent_access::Args::unauthenticated(args.allow_unauthenticated);
    let gate = AccessGate::open(&access, platform.health())?;
    let on_loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let listener = match gate.listen("", args.listen.unwrap_or(on_loopback(DEFAULT_PORT))).await {
        Err(_) if args.listen.is_none() => gate.listen("", on_loopback(0)).await?,
        listening => listening?,
    };
    let address = listener.address();
    let mut fleet = FleetOptions::default();
    fleet.trucks = args.trucks;
    let trucks = Arc::new(DemoFleet(Mutex::new(Fleet::new(&fleet))));
    let mut console = args.console.clone();
    console.incidents = Some(trucks.clone());

    let mut services = JoinSet::new();
    let mut start = |name, serve: fn(Platform) -> BoxFuture<'static, anyhow::Result<()>>| {
        let own = platform.for_component(name);
        services.spawn(own.clone().report_while(serve(own)));
    };
    start("semantic", |own| portent_semantic::serve(own).boxed());
    start("matcher", |own| portent_matcher::serve(own).boxed());
    start("predictor", |own| portent_predictor::serve(own).boxed());
    start("optimizer", |own| portent_optimizer::serve(own).boxed());
    start("alarm-sink", |own| portent_alarm_sink::serve(own, Default::default()).boxed());
    let own = platform.for_component("console");
    let serving = portent_console::serve_on(own.clone(), listener, gate, console);
    services.spawn(own.report_while(serving));
    let own = platform.for_component("ingest");
    let ingest = Ingest::start(&own, Default::default()).await?;
    services.spawn(own.report_while(std::future::pending()));

    eprintln!("The console is at http://{address}\n");
    portent_console::NO_PAGE.inspect(|advice| eprintln!("warning: {advice}\n"));
    let until = args.duration.map(|it| format!("for {}", humantime::format_duration(it)));
    eprintln!(
        "{} around Göteborg, at {} times real speed, {}.\n\
         A match that repeats for the same truck within a minute is counted but not shown.\n",
        counted(args.trucks.into(), "simulated truck"),
        args.speed,
        until.as_deref().unwrap_or("until Ctrl-C"),
    );
    let driver = run_fleet(ingest, trucks, args.speed, args.duration.unwrap_or(Duration::MAX));
    let mut counts = CountsByRule::new();
    tokio::select! {
        shown = apply_and_watch(address.into(), driver, &mut counts) => shown?,
        Some(ending) = services.join_next() => {
            ending??;
            bail!("a service has stopped")
        }
        () = stop => {}
    }
    let alarms = counts.values().map(|[_, alarms]| alarms).sum();
    let rows = counts.into_iter().map(|(rule, [a, b])| [rule, a.to_string(), b.to_string()]);
    eprintln!();
    Columns::new(["rule", "matches", "alarms"]).write(&mut io::stderr(), rows)?;
    eprintln!("\n{} stored", counted(alarms, "alarm"));
    Ok(())
}

/// Applies the demo's catalog and rules, spawns `driver` (the task that sends the fleet's
/// readings), and prints results until it has ended and no more results come.
async fn apply_and_watch(
    server: Server,
    driver: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    counts: &mut CountsByRule,
) -> anyhow::Result<()> {
    let mut console = server.connect().await?;
    let request = ApplyCatalogRequest { source: CATALOG.to_owned(), ..Default::default() };
    server.answer(console.apply_catalog(request).await)?;
    let draft = Some(Draft { source: RULES.to_owned(), ..Draft::default() });
    let request = ApplyRuleSetRequest { name: "fleet".to_owned(), draft, ..Default::default() };
    server.answer(console.apply_rule_set(request).await)?;
    let forecasts = ForecastSelection::First.into();
    let request = WatchRequest { matches: true, alarms: true, forecasts, ..Default::default() };
    let mut watch = WatchClient::start(&server, request).await?;

    let driver = tokio::spawn(driver);
    let mut table = ResultTable::with_rule_width("low_washer_fluid".len());
    let mut last_match = HashMap::new();
    while !driver.is_finished() || watch.idle().is_zero() {
        let mut response = watch.next().await?;
        let raised = response.alarms.drain(..).filter(|alarm| alarm.revision == 1);
        raised.for_each(|alarm| counts.entry(alarm.rule).or_default()[1] += 1);
        response.matches.retain(|row| {
            counts.entry(row.rule.clone()).or_default()[0] += 1;
            let last_ms = last_match.insert((row.rule.clone(), row.entity.clone()), row.time_ms);
            last_ms.is_none_or(|last_ms| row.time_ms - last_ms >= REPEAT_SUPPRESSION_MS)
        });
        for cancelled in &response.cancellations {
            let [matches, _] = counts.entry(cancelled.rule.clone()).or_default();
            *matches = matches.saturating_sub(1);
        }
        let mut out = io::stdout().lock();
        lines(&response)
            .try_for_each(|line| table.write(&mut out, ResultLine { origin: None, ..line }))?;
        out.flush()?;
    }
    driver.await?
}

/// Steps the fleet at `speed` times real time, and submits its readings to ingest.
async fn run_fleet(
    ingest: Ingest,
    trucks: Arc<DemoFleet>,
    speed: u32,
    duration: Duration,
) -> anyhow::Result<()> {
    let (started, mut batch) = (Instant::now(), Batch::default());
    let steps = (1..u32::MAX).map(|step| Duration::from_secs(1) * step / speed);
    for due in steps.take_while(|due| *due <= duration) {
        batch.clear();
        trucks.fleet().step(&mut batch);
        let readings = readings_of(&trucks.fleet(), &batch);
        ingest.submit(&readings).await?;
        sleep_until(started + due).await;
    }
    Ok(())
}
