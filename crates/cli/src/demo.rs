//! `portent demo`: every service on the in-memory bus, fed by a simulated fleet that is sped up.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use portent_bus::Memory;
use portent_event::Batch;
use portent_ingest::Ingest;
use portent_proto::console::v1::{ApplyRuleSetRequest, Draft, ForecastSelection, WatchRequest};
use portent_runtime::{CLOCK, KEY_FIELD, Platform, PlatformOptions};
use portent_simulator::{Fleet, FleetOptions};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::client::Server;
use crate::report::{Columns, Line, Table, counted};
use crate::serve::told_to_stop;
use crate::simulate::{parse_duration, readings_of};
use crate::tail::{Follower, lines};

const RULES: &str = include_str!("../../../examples/fleet.epl");

/// Simulated seconds in a real one.
const SPEED: u32 = 60;

const PARTITIONS: u32 = 2;
const STREAM_BYTES: u64 = 32 << 20;

/// The paper's rules match on every reading of an incident. One line is shown until this much quiet.
const QUIET_MS: i64 = 60_000;

#[derive(clap::Args)]
pub(crate) struct DemoArgs {
    /// How long to run, such as 10s or 5min
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "20s")]
    duration: Duration,

    /// Where to serve the console's API
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
}

/// For each rule, its matches and its alarms.
type Tally = BTreeMap<String, [u64; 2]>;

pub(crate) async fn demo(args: &DemoArgs) -> anyhow::Result<()> {
    let stop = told_to_stop()?;
    let mut options = PlatformOptions::default();
    (options.partitions, options.stream_bytes) = (Some(PARTITIONS), STREAM_BYTES);
    let platform =
        Platform::open(Arc::new(Memory::default()), &options, Default::default()).await?;
    platform.settle(CLOCK, None, "replay").await?;
    platform.settle(KEY_FIELD, None, "vehicle").await?;

    let listener = tokio::net::TcpListener::bind(args.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", args.listen))?;
    let address = listener.local_addr()?;
    let mut services = JoinSet::new();
    services.spawn(portent_semantic::serve(platform.clone()));
    services.spawn(portent_matcher::serve(platform.clone()));
    services.spawn(portent_predictor::serve(platform.clone()));
    services.spawn(portent_optimizer::serve(platform.clone()));
    services.spawn(portent_alarm_sink::serve(platform.clone(), Default::default()));
    services.spawn(portent_console::serve_on(platform.clone(), listener));
    let ingest = Ingest::start(&platform, Default::default()).await?;

    eprintln!(
        "{} simulated trucks around Göteborg, at {SPEED} times real speed, for {}.\n\
         Meanwhile, try `portent alarms --server {address}`.\n\
         A match that repeats for the same truck within a minute is counted but not shown.\n",
        FleetOptions::default().trucks,
        humantime::format_duration(args.duration)
    );
    let mut tally = Tally::new();
    tokio::select! {
        shown = show(address.into(), ingest, args.duration, &mut tally) => shown?,
        Some(ending) = services.join_next() => {
            ending??;
            bail!("a service has stopped")
        }
        () = stop => {}
    }
    let alarms = tally.values().map(|[_, alarms]| alarms).sum();
    let rows = tally.into_iter().map(|(rule, [a, b])| [rule, a.to_string(), b.to_string()]);
    eprintln!();
    Columns::new(["rule", "matches", "alarms"]).write(&mut io::stderr(), rows)?;
    eprintln!("\n{} stored", counted(alarms, "alarm"));
    Ok(())
}

async fn show(
    server: Server,
    ingest: Ingest,
    duration: Duration,
    tally: &mut Tally,
) -> anyhow::Result<()> {
    let draft = Some(Draft { source: RULES.to_owned(), ..Draft::default() });
    let request = ApplyRuleSetRequest { name: "fleet".to_owned(), draft, ..Default::default() };
    server.answer(server.connect().await?.apply_rule_set(request).await)?;
    let forecasts = ForecastSelection::First.into();
    let request = WatchRequest { matches: true, alarms: true, forecasts, ..Default::default() };
    let mut follower = Follower::start(&server, request).await?;

    let driver = tokio::spawn(drive(ingest, duration));
    let (mut table, mut last_match) =
        (Table::with_rule_width("low_washer_fluid".len()), HashMap::new());
    while !driver.is_finished() || follower.idle().is_zero() {
        let mut response = follower.next().await?;
        let raised = response.alarms.drain(..).filter(|alarm| alarm.revision == 1);
        raised.for_each(|alarm| tally.entry(alarm.rule).or_default()[1] += 1);
        response.matches.retain(|row| {
            tally.entry(row.rule.clone()).or_default()[0] += 1;
            let last_ms = last_match.insert((row.rule.clone(), row.entity.clone()), row.time_ms);
            last_ms.is_none_or(|last_ms| row.time_ms - last_ms >= QUIET_MS)
        });
        let mut out = io::stdout().lock();
        lines(&response)
            .try_for_each(|line| table.write(&mut out, Line { origin: None, ..line }))?;
        out.flush()?;
    }
    driver.await?
}

async fn drive(ingest: Ingest, duration: Duration) -> anyhow::Result<()> {
    let (mut fleet, mut batch) = (Fleet::new(&FleetOptions::default()), Batch::default());
    let started = Instant::now();
    let steps = (1..u32::MAX).map(|step| Duration::from_secs(1) * step / SPEED);
    for due in steps.take_while(|due| *due <= duration) {
        batch.clear();
        fleet.step(&mut batch);
        ingest.submit(&readings_of(&fleet, &batch)).await?;
        sleep_until(started + due).await;
    }
    Ok(())
}
