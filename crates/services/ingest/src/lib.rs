//! Takes readings from devices, and stores them. `docs/ingest.md` is the manual.
//!
//! Each input protocol turns its messages into an `IngestBatch`, through `decode` for text or
//! `protobuf` for typed readings. It submits the batch to the one `queue`, and acknowledges the
//! messages once JetStream has all of the batch.
//!
//! # Adding an input protocol
//!
//! Add a file or folder under `protocols/`, name and start it in `protocols/mod.rs`, and add its
//! flags to `args.rs`. `protocols/nats.rs` is a short example, and `protocols/mqtt/` one with a
//! broker, leases and flags of its own. To select a mapping's sources by the protocol's topics,
//! also extend `Topic` in `portent_formats`, and its use in `decode.rs`.

mod args;
mod decode;
mod filters;
mod grpc;
mod http;
mod intake;
mod metrics;
mod mqtt;
mod nats;
mod protobuf;
mod run;
mod screen;
mod settings;
mod tcp;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use portent_access::{Gate, Role};
use portent_bus::Prefix;
use portent_event::Readings;
use portent_formats::Mapping;
use portent_runtime::Platform;
use tokio::task::JoinSet;

pub use self::args::Args;
#[doc(hidden)]
pub use self::decode::load_mapping;
use self::intake::Intake;
#[doc(hidden)]
pub use self::intake::size_of_row;
use self::mqtt::Mqtt;
pub use self::run::Counts;
use self::run::Run;
use self::screen::Screen;
use self::settings::Settings;

/// The largest HTTP body, gRPC request or MQTT packet.
const MAX_MESSAGE_BYTES: usize = 8 << 20;

/// How many batches of one connection may be queued and not yet stored.
const RUNS_AHEAD: usize = 64;

/// How long shutdown waits for queued input to be stored.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

const HEALTH_PART: &str = "ingest";

/// What the protocols share.
struct Context {
    platform: Platform,
    settings: Settings,
    mapping: Mapping,
    tcp_source: Option<String>,
    intake: Intake,
}

/// Runs the service until shutdown. With `nats`, it also reads plain NATS subjects.
pub async fn serve(
    platform: Platform,
    args: Args,
    gate: Gate,
    nats: Option<(async_nats::Client, Prefix)>,
) -> anyhow::Result<()> {
    platform.health().fail(HEALTH_PART, "it is not listening yet");
    let Some(ingest) =
        platform.shutdown().run_until_cancelled(Ingest::start(&platform, args)).await
    else {
        return Ok(());
    };
    let witness = async { Ok(platform.bear_witness().await?) };
    tokio::try_join!(ingest?.serve(&gate, nats), witness).map(drop)
}

/// Tries the MQTT broker, and describes what it supports. `None` if the flags name no broker.
pub async fn check_broker(args: &Args) -> anyhow::Result<Option<String>> {
    args.mqtt.check(&args.load_mapping()?).await
}

/// The service, for a program that also submits readings of its own. A process may start only one.
#[derive(Clone)]
pub struct Ingest {
    context: Arc<Context>,
    args: Arc<Args>,
}

impl Ingest {
    /// Gets ready to store readings, and starts the live clock's ticks. This opens no listener.
    pub async fn start(platform: &Platform, args: Args) -> anyhow::Result<Self> {
        metrics::start_at_zero();
        let mapping = args.load_mapping()?;
        let settings = Settings::settle(platform, &args).await?;
        let intake = Intake::start(platform, settings.blank_batch(), args.mqtt.has_broker());
        let (platform, tcp_source) = (platform.clone(), args.tcp_source.clone());
        let context = Context { platform, settings, mapping, tcp_source, intake };
        if let Some(name) = &context.tcp_source {
            context.mapping.check_source(name).map_err(anyhow::Error::msg)?;
        }
        Ok(Self { context: Arc::new(context), args: Arc::new(args) })
    }

    /// Submits readings, and waits until they are stored. A reading whose shape has the key field
    /// needs no entity.
    pub async fn submit(&self, readings: &Readings) -> anyhow::Result<Counts> {
        let mut run = Run::new("process", &self.context.platform);
        let mut screen = Screen::new(&self.context.settings, &mut run);
        for (reading, values) in readings.iter() {
            screen.admit(reading.clone(), values).map_err(anyhow::Error::msg)?;
        }
        run.bytes = readings.iter().map(|(reading, values)| size_of_row(reading, values)).sum();
        Ok(self.context.intake.submit(run).await.stored().await?)
    }

    /// Serves every protocol until shutdown, and then stores what is queued.
    pub async fn serve(
        self,
        gate: &Gate,
        nats: Option<(async_nats::Client, Prefix)>,
    ) -> anyhow::Result<()> {
        let Context { platform, intake, .. } = &*self.context;
        platform.health().fail(HEALTH_PART, "it is not listening yet");
        let mut protocols = self.open(gate, nats).await?;
        platform.health().pass(HEALTH_PART);

        let finished = async {
            while let Some(ending) = protocols.join_next().await {
                ending??;
            }
            platform.shutdown().cancelled().await;
            intake.flush().await;
            Ok(())
        };
        tokio::select! {
            ending = finished => ending,
            () = platform.shutdown().cancelled().then(|()| tokio::time::sleep(STOP_TIMEOUT)) => {
                tracing::warn!("stopping with input that is neither stored nor acknowledged");
                Ok(())
            }
        }
    }

    async fn open(
        &self,
        gate: &Gate,
        nats: Option<(async_nats::Client, Prefix)>,
    ) -> anyhow::Result<JoinSet<anyhow::Result<()>>> {
        let (context, mut protocols) = (&self.context, JoinSet::new());
        let mqtt = Mqtt::configure(context, &self.args.mqtt)?;
        if let Some((client, prefix)) = nats {
            let subjects =
                [self.args.nats_subject.clone(), context.mapping.nats_subjects()].concat();
            let subscriptions = nats::Subscriptions::open(client, &prefix, subjects).await?;
            protocols.spawn(subscriptions.serve(context.clone()).map(Ok));
        }
        if context.mapping.sources().len() > 0 {
            protocols.spawn(decode::watch_mapping(context.clone()).map(Ok));
        }
        let routes = http::routes(context.clone()).merge(grpc::routes(context.clone()).await?);
        let mut routes = gate.guard(routes.fallback(http::not_found), |_| Role::Ingest);
        if !gate.authenticates() {
            routes = routes.layer(axum::middleware::from_fn(http::refuse_pages));
        }
        for (name, address) in self.args.listeners() {
            let (context, listener) = (context.clone(), gate.listen(name, address).await?);
            match name {
                "tcp" => protocols.spawn(tcp::serve(context, gate.clone(), listener).map(Ok)),
                _ => protocols.spawn(http::serve(context, listener, routes.clone()).map(Ok)),
            };
        }
        if let Some(mqtt) = mqtt {
            protocols.spawn(mqtt.serve());
        }
        Ok(protocols)
    }
}
