//! The API and the web page for operators: versions of the rules and the catalog, stored results and live ones.
//!
//! A replica has no state of its own. It reads what it needs from the bus, so any number may run.

mod alarms;
mod api;
mod attributes;
mod catalog;
mod changes;
mod demo;
mod effects;
mod files;
mod history;
mod limits;
mod matches;
mod models;
mod monitor;
mod origin;
mod page;
mod recovery;
mod relay;
mod resend;
mod roles;
mod rules;
mod status;
#[cfg(test)]
mod testing;
mod tuning;
mod voided;
mod watch;
mod web;
mod why;
mod words;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::middleware;
use portent_access::{Gate, Listener};
use portent_proto::console::v1::console_service_server::{self, ConsoleServiceServer};
use portent_proto::console::v1::demo_service_server::DemoServiceServer;
use portent_proto::console::v1::monitor_service_server::{self, MonitorServiceServer};
use portent_proto::console::v1::tuning_service_server::{self, TuningServiceServer};
use portent_runtime::Platform;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tonic_web::GrpcWebLayer;

use crate::api::Console;
use crate::changes::Changes;
pub use crate::demo::Incidents;
pub use crate::relay::STAGE;
pub use crate::tuning::{FILE_FIELD_KEY, MAX_FILE_BYTES};

/// Why this build has no web page, and what to do about it, if it has none.
pub const NO_PAGE: Option<&str> = option_env!("PORTENT_NO_PAGE");

const SERVICES: [&str; 3] = [
    console_service_server::SERVICE_NAME,
    monitor_service_server::SERVICE_NAME,
    tuning_service_server::SERVICE_NAME,
];

/// Its part in the readiness probe.
const PART: &str = "console";

/// Room for the longest rules, with their variables.
const MAX_REQUEST_BYTES: usize = portent_epl::MAX_SOURCE_BYTES + (1 << 20);

/// Room for the largest file, with its options.
const MAX_UPLOAD_BYTES: usize = MAX_FILE_BYTES + (1 << 20);

/// Finds clients that have gone without a word, so that their watches end.
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// How long shutdown waits for calls to end. A client that does not read would hold it for ever.
const GRACE: Duration = Duration::from_secs(1);

/// The service's flags.
#[derive(Clone, clap::Args)]
#[group(id = "console")]
#[command(next_help_heading = "Console")]
pub struct Args {
    /// Where to serve the gRPC API and the web page
    #[arg(long, env = "PORTENT_API_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7400")]
    api_listen: SocketAddr,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    files: files::Files,
}

/// What the page has besides the installation's data.
#[derive(Clone, Default, clap::Args)]
#[group(id = "console-options")]
pub struct Options {
    #[command(flatten)]
    origins: origin::Origins,

    #[command(flatten)]
    map: web::MapArgs,

    #[arg(skip)]
    files: files::Files,

    /// A simulated fleet, for which the page gets buttons.
    #[arg(skip)]
    pub incidents: Option<Arc<dyn Incidents>>,
}

/// Runs the service until shutdown.
pub async fn serve(platform: Platform, args: Args, gate: Gate) -> anyhow::Result<()> {
    platform.health().fail(PART, "not listening yet");
    let listener = gate.listen("api", args.api_listen).await?;
    serve_on(platform, listener, gate, Options { files: args.files, ..args.options }).await
}

/// As [`serve`], on a listener that the gate has opened.
pub async fn serve_on(
    platform: Platform,
    listener: Listener,
    gate: Gate,
    options: Options,
) -> anyhow::Result<()> {
    if let Some(advice) = NO_PAGE {
        tracing::warn!("{advice}");
    }
    platform.health().fail(PART, "reading the log of changes");
    let (changes, follower) = Changes::open(platform.clone());
    let (reporter, health) = tonic_health::server::health_reporter();
    report(&reporter, ServingStatus::NotServing).await;

    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(portent_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(tonic_health::pb::health_server::SERVICE_NAME);
        SERVICES.into_iter().fold(builder, |builder, name| builder.with_service_name(name))
    };
    let (page, origins) = (web::routes(&options.map, &gate), options.origins.clone());
    let calls = Arc::new(Console::new(platform.clone(), changes.clone(), options));
    let console = ConsoleServiceServer::from_arc(calls.clone()).accept_compressed(Gzip);
    let tuning = TuningServiceServer::from_arc(calls.clone()).accept_compressed(Gzip);
    let api = Routes::new(console.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(tuning.max_decoding_message_size(MAX_UPLOAD_BYTES))
        .add_service(MonitorServiceServer::from_arc(calls.clone()).accept_compressed(Gzip))
        .add_service(DemoServiceServer::from_arc(calls.clone()).accept_compressed(Gzip))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    let api = api.into_axum_router().layer(middleware::from_fn(roles::audit));
    let mut api = gate.guard(api, roles::role_for);
    if !gate.authenticates() {
        api = api.layer(middleware::from_fn_with_state(origins, origin::check));
    }
    let routes = api.layer(GrpcWebLayer::new()).merge(page);
    let server = Server::builder()
        .accept_http1(true)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .add_routes(routes.into())
        .serve_with_incoming_shutdown(listener.incoming(), platform.shutdown().cancelled());
    let life = async {
        if let Some(read) = platform.shutdown().run_until_cancelled(changes.catch_up()).await {
            read?;
            report(&reporter, ServingStatus::Serving).await;
            platform.health().pass(PART);
        }
        platform.shutdown().cancelled().await;
        report(&reporter, ServingStatus::NotServing).await;
        tokio::time::sleep(GRACE).await;
        anyhow::Ok(())
    };
    let api = async {
        tokio::select! {
            ended = server => Ok(ended?),
            ended = life => ended,
            error = follower.run() => Err(error),
            Err(error) = recovery::follow(&platform, &changes) => Err(error),
            never = monitor::keep_watch(&calls) => never,
            error = calls.open_jobs.follow(&platform) => Err(error),
        }
    };
    tokio::try_join!(api, platform.run_stage(STAGE), files::follow(calls.clone())).map(drop)
}

async fn report(reporter: &HealthReporter, status: ServingStatus) {
    for service in SERVICES.into_iter().chain([""]) {
        reporter.set_service_status(service, status).await;
    }
}
