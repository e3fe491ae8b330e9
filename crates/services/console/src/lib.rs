//! The console service: the gRPC API and the web page for operators. It manages the versions of the
//! rules and the catalog, lists stored results, and streams live ones.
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
mod options;
mod origin;
mod pagination;
mod recovery;
mod relay;
mod replica;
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
use portent_access::{AccessGate, Listener};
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

use crate::changes::Changes;
use crate::options::WatchedFiles;
pub use crate::options::{Incidents, Options};
pub use crate::relay::STAGE;
use crate::replica::Console;
pub use crate::tuning::upload::{FILE_FIELD_KEY, MAX_FILE_BYTES};

/// Why this build has no web page, and how to fix that. `None` if the page was built.
pub const NO_PAGE: Option<&str> = option_env!("PORTENT_NO_PAGE");

/// The gRPC services that health checks and reflection report on.
const SERVICES: [&str; 3] = [
    console_service_server::SERVICE_NAME,
    monitor_service_server::SERVICE_NAME,
    tuning_service_server::SERVICE_NAME,
];

/// The console's name in the readiness probe.
const READINESS_NAME: &str = "console";

/// The largest `ConsoleService` request: the longest rule text, plus 1 MiB for its variables.
const MAX_REQUEST_BYTES: usize = portent_epl::MAX_SOURCE_BYTES + (1 << 20);

/// The largest `TuningService` request: the largest uploaded file, plus 1 MiB for its options.
const MAX_UPLOAD_BYTES: usize = MAX_FILE_BYTES + (1 << 20);

/// How often HTTP/2 pings are sent. They detect clients that vanished without closing the
/// connection, so that their streaming calls end.
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// How long shutdown waits for calls to end. Without a limit, a client that does not read would
/// block it for ever.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// The console's command-line flags.
#[derive(Clone, clap::Args)]
#[group(id = "console")]
#[command(next_help_heading = "Console")]
pub struct Args {
    /// The address on which to serve the gRPC API and the web page
    #[arg(long, env = "PORTENT_API_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7400")]
    api_listen: SocketAddr,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    files: WatchedFiles,
}

/// Runs the service until shutdown.
pub async fn serve(platform: Platform, args: Args, gate: AccessGate) -> anyhow::Result<()> {
    platform.health().mark_unready(READINESS_NAME, "not listening yet");
    let listener = gate.listen("api", args.api_listen).await?;
    serve_on(platform, listener, gate, Options { files: args.files, ..args.options }).await
}

/// As [`serve`], on a listener that `gate` has already opened.
pub async fn serve_on(
    platform: Platform,
    listener: Listener,
    gate: AccessGate,
    options: Options,
) -> anyhow::Result<()> {
    if let Some(advice) = NO_PAGE {
        tracing::warn!("{advice}");
    }
    platform.health().mark_unready(READINESS_NAME, "reading the log of changes");
    let (changes, follower) = Changes::open(platform.clone());
    let (reporter, health) = tonic_health::server::health_reporter();
    set_serving_status(&reporter, ServingStatus::NotServing).await;

    let reflection = || {
        let builder = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(portent_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(tonic_health::pb::health_server::SERVICE_NAME);
        SERVICES.into_iter().fold(builder, |builder, name| builder.with_service_name(name))
    };
    let page = web::routes(&options.map, &gate);
    let origins = options.origins.clone();
    let replica = Arc::new(Console::new(platform.clone(), changes.clone(), options));
    let console = ConsoleServiceServer::from_arc(replica.clone()).accept_compressed(Gzip);
    let tuning = TuningServiceServer::from_arc(replica.clone()).accept_compressed(Gzip);
    let api = Routes::new(console.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(tuning.max_decoding_message_size(MAX_UPLOAD_BYTES))
        .add_service(MonitorServiceServer::from_arc(replica.clone()).accept_compressed(Gzip))
        .add_service(DemoServiceServer::from_arc(replica.clone()).accept_compressed(Gzip))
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
    let readiness = async {
        if let Some(read) = platform.shutdown().run_until_cancelled(changes.catch_up()).await {
            read?;
            set_serving_status(&reporter, ServingStatus::Serving).await;
            platform.health().mark_ready(READINESS_NAME);
        }
        platform.shutdown().cancelled().await;
        set_serving_status(&reporter, ServingStatus::NotServing).await;
        tokio::time::sleep(SHUTDOWN_GRACE).await;
        anyhow::Ok(())
    };
    let api = async {
        tokio::select! {
            ended = server => Ok(ended?),
            ended = readiness => ended,
            error = follower.run() => Err(error),
            Err(error) = recovery::follow(&platform, &changes) => Err(error),
            never = monitor::diagnosis::diagnose_periodically(&replica) => never,
            error = replica.open_jobs.follow(&platform) => Err(error),
        }
    };
    tokio::try_join!(api, platform.run_stage(STAGE), files::follow(replica.clone())).map(drop)
}

async fn set_serving_status(reporter: &HealthReporter, status: ServingStatus) {
    for service in SERVICES.into_iter().chain([""]) {
        reporter.set_service_status(service, status).await;
    }
}
