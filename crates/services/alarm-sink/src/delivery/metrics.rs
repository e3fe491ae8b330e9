//! One destination's metrics. `docs/reference/telemetry.md` lists them.

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Gauge, Histogram};
use portent_runtime::telemetry::{latency_histogram, meter, seconds_since};

use super::update::QueuedUpdate;

/// The values of a destination's gauges. The default is for a replica that does not deliver to it.
#[derive(Default)]
pub(super) struct GaugeValues {
    pub(super) is_down: bool,
    /// How many updates are in the retry queue: being sent, or waiting for a try.
    pub(super) unfinished: usize,
    /// How many messages of the stream `alarms` have not been read yet.
    pub(super) waiting_messages: u64,
    /// When the oldest undelivered update was stored. `None` if there is none.
    pub(super) oldest_ms: Option<i64>,
}

/// One destination's OpenTelemetry instruments. [`Metrics::new`] describes each.
pub(super) struct Metrics {
    labels: [KeyValue; 1],
    delivered: Counter<u64>,
    failed: Counter<u64>,
    abandoned: Counter<u64>,
    gaps: Counter<u64>,
    latency: Histogram<f64>,
    down: Gauge<u64>,
    unfinished: Gauge<u64>,
    lag_messages: Gauge<u64>,
    lag_seconds: Gauge<f64>,
}

impl Metrics {
    pub(super) fn new(destination: &str) -> Self {
        let meter = meter();
        let labels = [KeyValue::new("destination", destination.to_owned())];
        let name = |name| format!("portent.delivery.{name}");
        let counter = |suffix, about: &'static str| {
            let counter = meter.u64_counter(name(suffix)).with_description(about).build();
            counter.add(0, &labels);
            counter
        };
        let gauge = |suffix, about: &'static str| {
            meter.u64_gauge(name(suffix)).with_description(about).build()
        };
        let latency = "The time from ingest until a destination has accepted an alarm";
        Self {
            delivered: counter("delivered", "Alarm updates that a destination has accepted"),
            failed: counter("failed", "Failed attempts to deliver alarm updates"),
            abandoned: counter("abandoned", "Alarm updates abandoned and stored as dead letters"),
            gaps: counter("gaps", "Times that alarm updates were deleted before their delivery"),
            latency: latency_histogram("portent.delivery.latency", latency),
            down: gauge("down", "1 while a destination is unavailable or gone, or accepts nothing"),
            unfinished: gauge("unfinished", "Alarm updates being sent or queued for sending"),
            lag_messages: gauge("lag.messages", "Unread messages in the stream of alarms"),
            lag_seconds: (meter.f64_gauge(name("lag")).with_unit("s"))
                .with_description("How long ago the oldest undelivered alarm was stored")
                .build(),
            labels,
        }
    }

    pub(super) fn count_delivery(&self, update: &QueuedUpdate) {
        self.delivered.add(1, &self.labels);
        let arrival_ms = update.provenance.arrival_ms.unwrap_or(update.stored_ms);
        self.latency.record(seconds_since(arrival_ms), &self.labels);
    }

    pub(super) fn count_failure(&self) {
        self.failed.add(1, &self.labels);
    }

    pub(super) fn count_abandoned(&self) {
        self.abandoned.add(1, &self.labels);
    }

    pub(super) fn count_gap(&self) {
        self.gaps.add(1, &self.labels);
    }

    pub(super) fn record(&self, values: &GaugeValues) {
        self.down.record(values.is_down.into(), &self.labels);
        self.unfinished.record(values.unfinished as u64, &self.labels);
        self.lag_messages.record(values.waiting_messages, &self.labels);
        self.lag_seconds.record(values.oldest_ms.map_or(0.0, seconds_since), &self.labels);
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        self.record(&GaugeValues::default());
    }
}
