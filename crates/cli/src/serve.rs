//! `portent serve`: runs one or more of the services, connected to NATS.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::bail;
use clap::ValueEnum;
use futures_util::FutureExt;
use portent_access::{AccessGate, Role};
use portent_bus::{Grant, JetStream, retry_while_unavailable};
use portent_runtime::health::Health;
use portent_runtime::telemetry::{self, Telemetry};
use portent_runtime::{CLOCK, KEY_FIELD, Platform, components};

use tokio::task::JoinSet;

use crate::exit::Exit;
use crate::nats::{NatsArgs, StreamArgs, report_outages};
use crate::runtime::{block_on, shutdown_signal};

#[derive(clap::Args)]
pub(crate) struct ServeArgs {
    /// The services to run in this process
    #[arg(required = true, value_name = "COMPONENT")]
    pub(crate) components: Vec<Component>,

    /// Let a partition start with empty state if its checkpoint cannot be restored
    #[arg(long, env = "PORTENT_ACCEPT_GAPS")]
    accept_gaps: bool,

    #[command(flatten)]
    pub(crate) nats: NatsArgs,

    #[command(flatten)]
    installation: InstallationArgs,

    #[command(flatten)]
    pub(crate) streams: StreamArgs,

    #[command(flatten)]
    pub(crate) access: portent_access::Args,

    #[command(flatten)]
    telemetry: TelemetryArgs,

    #[command(flatten)]
    pub(crate) ingest: portent_ingest::Args,

    #[command(flatten)]
    pub(crate) alarm_sink: portent_alarm_sink::Args,

    #[command(flatten)]
    console: portent_console::Args,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Fixed at the first start")]
struct InstallationArgs {
    /// The field that names each event's entity, such as `vehicle`
    #[arg(long, env = "PORTENT_KEY_FIELD", value_name = "NAME")]
    key_field: Option<String>,

    /// The number of partitions, which limits how many replicas can share the work [default: 16]
    #[arg(long, env = "PORTENT_PARTITIONS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=256))]
    partitions: Option<u32>,

    /// The clock mode; `replay` processes recorded events as `portent run` does [default: live]
    #[arg(long, env = "PORTENT_CLOCK", value_parser = ["live", "replay"])]
    clock: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Telemetry")]
struct TelemetryArgs {
    /// The address on which to serve /healthz, /readyz and /metrics
    #[arg(long, env = "PORTENT_OPS_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:0")]
    ops_listen: SocketAddr,

    /// An OTLP receiver for traces and metrics [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, env = "PORTENT_OTLP_ENDPOINT", value_name = "URL")]
    otlp_endpoint: Option<String>,

    /// The least severe level to log: error, warn, info or debug
    #[arg(long, env = "PORTENT_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

// A service that `portent serve` can run, or `All` of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum Component {
    Ingest,
    Semantic,
    Matcher,
    Predictor,
    Optimizer,
    AlarmSink,
    Console,
    All,
}

impl Component {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().map_or_else(String::new, |value| value.get_name().to_owned())
    }

    /// The requested components, each once and in order, with `all` expanded.
    pub(crate) fn expand(asked: &[Self]) -> impl Iterator<Item = Self> {
        let all = Self::value_variants().iter().copied().filter(|it| *it != Self::All);
        all.filter(|it| asked.contains(it) || asked.contains(&Self::All))
    }

    /// The name of a process that runs these components, in its telemetry and to NATS.
    pub(crate) fn process_name(asked: &[Self]) -> String {
        if asked.contains(&Self::All) {
            return Self::All.name();
        }
        Vec::from_iter(Self::expand(asked).map(Self::name)).join("+")
    }

    /// The NATS permissions that these components need.
    pub(crate) fn nats_grant(asked: &[Self]) -> Grant {
        let mut grant = Grant::default();
        let names = Vec::from_iter(Self::expand(asked).map(Self::name));
        let own = components::ALL.iter().filter(|it| names.iter().any(|name| name == it.name));
        own.for_each(|component| component.add_to_grant(&mut grant));
        grant
    }
}

impl ServeArgs {
    pub(crate) fn partitions(&self) -> Option<u32> {
        self.installation.partitions
    }
}

pub(crate) fn serve(args: ServeArgs) -> anyhow::Result<()> {
    telemetry::log_as_json(args.telemetry.log_level);
    block_on(async {
        let name = format!("portent-{}", Component::process_name(&args.components));
        let telemetry = Telemetry::start(&name, args.telemetry.otlp_endpoint.as_deref())?;
        let result = run(&args, &telemetry).await;
        tokio::task::spawn_blocking(|| telemetry.finish()).await?;
        result
    })
    .or_else(|error| {
        tracing::error!("{error:#}");
        bail!(Exit::Fault)
    })
}

/// Runs the components until one ends or a signal arrives, and then stops them all.
async fn run(args: &ServeArgs, telemetry: &Telemetry) -> anyhow::Result<()> {
    let health = Health::default();
    health.export();
    health.mark_unready("start", "waiting for NATS");
    let gate = AccessGate::open(&args.access, &health)?;
    let listener = gate.listen("ops", args.telemetry.ops_listen).await?;
    // Require a token only for the metrics: Kubernetes's probes send none to the health routes.
    let routes = health.routes().merge(gate.guard(telemetry.routes(), |_| Role::Metrics));
    tokio::spawn(axum::serve(listener, routes).into_future());
    tokio::spawn(args.nats.certificates(&health)?.watch());

    let mut shutdown_signal = Box::pin(shutdown_signal()?);
    let (bus, platform) = tokio::select! {
        joined = open_platform(args, &health) => joined?,
        () = &mut shutdown_signal => return Ok(()),
    };

    let mut services = JoinSet::new();
    for component in Component::expand(&args.components) {
        let own = platform.for_component(&component.name());
        let service = match component {
            Component::Ingest => {
                let nats = Some((bus.client(), args.nats.prefix.clone()));
                portent_ingest::serve(own.clone(), args.ingest.clone(), gate.clone(), nats).boxed()
            }
            Component::Semantic => portent_semantic::serve(own.clone()).boxed(),
            Component::Matcher => portent_matcher::serve(own.clone()).boxed(),
            Component::Predictor => portent_predictor::serve(own.clone()).boxed(),
            Component::Optimizer => portent_optimizer::serve(own.clone()).boxed(),
            Component::AlarmSink => {
                portent_alarm_sink::serve(own.clone(), args.alarm_sink.clone()).boxed()
            }
            Component::Console => {
                portent_console::serve(own.clone(), args.console.clone(), gate.clone()).boxed()
            }
            Component::All => continue,
        };
        services.spawn(own.report_while(service));
    }
    tracing::info!(replica = platform.replica(), partitions = platform.partitions(), "started");

    // Stay unready a little longer, so that each service has time to report its own readiness.
    health.mark_unready_for("start", "starting", std::time::Duration::from_millis(200));
    let options = args.streams.options();
    let first_ending = tokio::select! {
        ending = services.join_next() => ending,
        ending = platform.keep_repaired(&options) => Some(Ok(ending)),
        () = &mut shutdown_signal => None,
    };
    health.mark_unready("stop", "handing over");
    platform.shutdown().cancel();
    let later_endings = services.join_all().await;
    first_ending.transpose()?.into_iter().chain(later_endings).collect()
}

async fn open_platform(args: &ServeArgs, health: &Health) -> anyhow::Result<(JetStream, Platform)> {
    let InstallationArgs { key_field, partitions, clock } = &args.installation;
    let name = Component::process_name(&args.components);
    let connect = || async {
        let bus = args.nats.connect(&name, Some(&args.streams)).await;
        bus.inspect_err(|error| health.mark_unready("start", &format!("waiting for NATS: {error}")))
    };
    let bus = retry_while_unavailable(connect).await?;
    tokio::spawn(report_outages(bus.clone(), health.clone()));
    let mut options = args.streams.options();
    options.partitions = *partitions;
    options.accept_gaps = args.accept_gaps;
    let platform = Platform::open(Arc::new(bus.clone()), &options, health.clone()).await?;
    for (name, given) in [(KEY_FIELD, key_field), (CLOCK, clock)] {
        if let Some(given) = given {
            platform.init_setting(name, Some(given), given).await?;
        }
    }
    Ok((bus, platform))
}
