//! Takes readings from devices, and stores them. `docs/guides/ingest.md` is the manual.
//!
//! Each input protocol turns its messages into an `IngestBatch`, through `decode` for text or
//! `protobuf` for typed readings. It submits the batch to the one `queue`, and acknowledges the
//! messages once JetStream has all of the batch.
//!
//! `docs/internals/contributing.md` says how to add a protocol.

mod args;
mod batch;
mod context;
mod decode;
mod mapping;
mod metrics;
mod protobuf;
mod protocols;
mod queue;
mod settings;
mod topic_filters;
mod validator;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use portent_access::AccessGate;
use portent_event::Readings;
use portent_runtime::Platform;

pub use self::args::Args;
use self::batch::IngestBatch;
pub use self::batch::IngestCounts;
use self::context::IngestContext;
pub use self::mapping::load_mapping;
use self::protocols::NatsConnection;
use self::queue::IngestQueue;
pub use self::queue::max_encoded_size;
use self::settings::Settings;
use self::validator::Validator;

/// How long shutdown waits for queued input to be stored.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// The name under which the service reports whether it is ready.
const READINESS_NAME: &str = "ingest";

/// Runs the service until shutdown. With `nats`, it also reads plain NATS subjects.
pub async fn serve(
    platform: Platform,
    args: Args,
    gate: AccessGate,
    nats: Option<NatsConnection>,
) -> Result<()> {
    platform.health().mark_unready(READINESS_NAME, "it is not listening yet");
    let started = platform.shutdown().run_until_cancelled(Ingest::start(&platform, args)).await;
    let Some(ingest) = started else { return Ok(()) };
    let power_loss = async { Ok(platform.detect_power_loss().await?) };
    tokio::try_join!(ingest?.serve(&gate, nats), power_loss).map(drop)
}

/// Tries the MQTT broker, and describes what it supports. `None` if the flags name no broker.
pub async fn check_mqtt_broker(args: &Args) -> Result<Option<String>> {
    args.mqtt.check(&args.load_mapping()?).await
}

/// A handle on the ingest service, for a program that both runs it and submits readings in-process.
/// A process may start only one.
#[derive(Clone)]
pub struct Ingest {
    context: Arc<IngestContext>,
    args: Arc<Args>,
}

impl Ingest {
    /// Gets ready to store readings, and starts the live clock's ticks. This opens no listener.
    pub async fn start(platform: &Platform, args: Args) -> Result<Self> {
        metrics::start_at_zero(&protocols::NAMES);
        let mapping = args.load_mapping()?;
        let settings = Settings::load(platform, &args).await?;
        let queue = IngestQueue::start(platform, settings.batch_template(), args.mqtt.has_broker());
        let (platform, tcp_source) = (platform.clone(), args.tcp_source.clone());
        let context = IngestContext { platform, settings, mapping, tcp_source, queue };
        if let Some(name) = &context.tcp_source {
            context.mapping.check_source(name).map_err(anyhow::Error::msg)?;
        }
        Ok(Self { context: Arc::new(context), args: Arc::new(args) })
    }

    /// Submits readings, and waits until they are stored. A reading's `entity` may be left empty if
    /// its values include the key field.
    pub async fn submit(&self, readings: &Readings) -> Result<IngestCounts> {
        let mut batch = IngestBatch::new("process", &self.context.platform);
        let mut validator = Validator::new(&self.context.settings, &mut batch);
        for (reading, values) in readings.iter() {
            validator.admit(reading.clone(), values).map_err(anyhow::Error::msg)?;
        }
        batch.bytes =
            readings.iter().map(|(reading, values)| max_encoded_size(reading, values)).sum();
        Ok(self.context.queue.submit(batch).await.stored().await?)
    }

    /// Serves every protocol until shutdown, and then stores what is queued.
    pub async fn serve(self, gate: &AccessGate, nats: Option<NatsConnection>) -> Result<()> {
        let IngestContext { platform, queue, .. } = &*self.context;
        platform.health().mark_unready(READINESS_NAME, "it is not listening yet");
        let mut protocols = protocols::start_all(&self.context, &self.args, gate, nats).await?;
        platform.health().mark_ready(READINESS_NAME);

        let finished = async {
            while let Some(ending) = protocols.join_next().await {
                ending??;
            }
            platform.shutdown().cancelled().await;
            queue.flush().await;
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
}
