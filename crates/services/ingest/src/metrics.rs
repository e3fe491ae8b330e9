//! Ingest's own metrics. `docs/reference/telemetry.md` lists them.

use std::sync::LazyLock;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Gauge, Histogram, UpDownCounter};
use portent_runtime::telemetry::{counter, latency_histogram, meter};

struct Instruments {
    readings: Counter<u64>,
    refusals: Counter<u64>,
    retained: Counter<u64>,
    quarantined: Counter<u64>,
    connections: UpDownCounter<i64>,
    queue_fill: Gauge<f64>,
    latency: Histogram<f64>,
}

static INSTRUMENTS: LazyLock<Instruments> = LazyLock::new(|| {
    let meter = meter();
    let connections = meter.i64_up_down_counter("portent.ingest.connections");
    let queue_fill = meter.f64_gauge("portent.ingest.queue.fill");
    let latency = "The time from a batch's arrival until it is stored";
    Instruments {
        readings: counter("portent.ingest.readings", "Readings that were accepted"),
        refusals: counter("portent.ingest.refusals", "Requests or messages that were refused"),
        retained: counter("portent.ingest.retained", "Retained MQTT messages that were skipped"),
        quarantined: counter("portent.ingest.quarantined", "Readings with an impossible time"),
        connections: connections.with_description("Open connections and gRPC streams").build(),
        queue_fill: queue_fill.with_description("The fraction of the queue in use").build(),
        latency: latency_histogram("portent.ingest.latency", latency),
    }
});

fn attributes(protocol: &'static str) -> [KeyValue; 1] {
    [KeyValue::new("protocol", protocol)]
}

/// Exports the counters with the value 0 from the start. Otherwise a series would first appear as
/// 1, and Prometheus would miss that increase.
pub(crate) fn start_at_zero(protocols: &[&'static str]) {
    for protocol in protocols {
        INSTRUMENTS.refusals.add(0, &attributes(protocol));
    }
    INSTRUMENTS.quarantined.add(0, &[]);
}

pub(crate) fn count_readings(protocol: &'static str, count: u64) {
    INSTRUMENTS.readings.add(count, &attributes(protocol));
}

pub(crate) fn count_refusal(protocol: &'static str) {
    INSTRUMENTS.refusals.add(1, &attributes(protocol));
}

/// Counts a retained MQTT message that was skipped.
pub(crate) fn count_retained() {
    INSTRUMENTS.retained.add(1, &[]);
}

/// Counts a reading that was rejected for an impossible time.
pub(crate) fn count_quarantined() {
    INSTRUMENTS.quarantined.add(1, &[]);
}

pub(crate) fn record_queue_fill(fill: f64) {
    INSTRUMENTS.queue_fill.record(fill, &[]);
}

/// Records how long a batch took from its arrival until it was stored.
pub(crate) fn record_stored(latency_ms: i64) {
    INSTRUMENTS.latency.record(latency_ms.max(0) as f64 / 1e3, &[]);
}

/// A guard that adds one to the metric of open connections until it is dropped.
pub(crate) struct OpenConnection(&'static str);

impl OpenConnection {
    pub(crate) fn new(protocol: &'static str) -> Self {
        INSTRUMENTS.connections.add(1, &attributes(protocol));
        Self(protocol)
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        INSTRUMENTS.connections.add(-1, &attributes(self.0));
    }
}
