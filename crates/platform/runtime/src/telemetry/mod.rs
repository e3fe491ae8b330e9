//! Logs, metrics and traces.

mod metrics;
mod otlp;
mod trace;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
pub use metrics::{
    LATENCY_BOUNDS, SuspendedRuleGauge, count_dead_letter, count_evictions, counter,
    latency_histogram, meter, seconds_since, start_at_zero,
};
pub(crate) use metrics::{
    PartitionMetrics, count_merge_overflow, record_partitions, record_stream_fill,
};
use opentelemetry::global;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use prometheus::{Registry, TextEncoder};
pub use trace::{Span, Trace};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Logs Portent's own messages from this level up, and its libraries' errors, to standard error as
/// JSON lines.
pub fn log_as_json(level: Level) {
    let targets = Targets::new().with_default(Level::ERROR).with_target("portent", level);
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true);
    tracing_subscriber::registry().with(lines.with_writer(std::io::stderr)).with(targets).init();
}

/// The process's metrics and traces. Start it before anything that is measured.
pub struct Telemetry {
    registry: Registry,
    meters: SdkMeterProvider,
    tracers: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Starts collecting metrics. Also exports metrics and spans to an OTLP receiver, if `endpoint`
    /// or OpenTelemetry's environment variables name one.
    pub fn start(service: &str, endpoint: Option<&str>) -> anyhow::Result<Self> {
        let resource = otlp::resource(service);
        let registry = Registry::new();
        let scraped = opentelemetry_prometheus::exporter().with_registry(registry.clone());
        let mut meters = SdkMeterProvider::builder()
            .with_resource(resource.clone())
            .with_reader(scraped.scope_info_enabled(false).build()?);
        if let Some(exporter) = otlp::metrics(endpoint)? {
            meters = meters.with_periodic_exporter(exporter);
        }
        let tracers = SdkTracerProvider::builder().with_resource(resource);
        let tracers = otlp::traces(endpoint)?.map(|it| tracers.with_batch_exporter(it).build());
        tracers.iter().cloned().for_each(global::set_tracer_provider);
        let meters = meters.build();
        global::set_meter_provider(meters.clone());
        Ok(Self { registry, meters, tracers })
    }

    /// The HTTP route `/metrics`.
    pub fn routes(&self) -> Router {
        let registry = self.registry.clone();
        let metrics = async move || {
            let text = TextEncoder::new().encode_to_string(&registry.gather());
            let text = text.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
            text.map(|text| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
        };
        Router::new().route("/metrics", get(metrics))
    }

    /// Flushes the remaining metrics and spans. This blocks, and the Tokio runtime must keep
    /// running meanwhile.
    pub fn finish(self) {
        let results =
            [self.tracers.map_or(Ok(()), |tracers| tracers.shutdown()), self.meters.shutdown()];
        for error in results.into_iter().filter_map(Result::err) {
            tracing::warn!("cannot send the last telemetry: {error}");
        }
    }
}
