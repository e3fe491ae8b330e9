//! The metrics of stages and of rules' limits, and helpers with which services make their own.
//! `docs/reference/telemetry.md` lists them all.

use std::sync::LazyLock;

use opentelemetry::metrics::{Counter, Gauge, Histogram, Meter, UpDownCounter};
use opentelemetry::{KeyValue, global};
use portent_bus::now_ms;

use crate::log::Entry;

/// The buckets of a latency histogram, in seconds.
pub const LATENCY_BOUNDS: [f64; 13] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0];

/// The meter with which a service creates its own instruments.
pub fn meter() -> Meter {
    global::meter("portent")
}

/// Creates an OpenTelemetry counter.
pub fn counter(name: &'static str, description: &'static str) -> Counter<u64> {
    meter().u64_counter(name).with_description(description).build()
}

/// Makes a histogram of latencies, in seconds.
pub fn latency_histogram(name: &'static str, description: &'static str) -> Histogram<f64> {
    let meter = meter();
    let histogram = meter.f64_histogram(name).with_unit("s").with_description(description);
    histogram.with_boundaries(LATENCY_BOUNDS.into()).build()
}

/// The seconds from a time in epoch milliseconds until now, or 0 if that time is yet to come.
pub fn seconds_since(time_ms: i64) -> f64 {
    now_ms().saturating_sub(time_ms).max(0) as f64 / 1e3
}

/// Makes a counter report 0 before its first increment. Prometheus would otherwise miss that
/// increment, since the series would begin with it.
pub fn start_at_zero(counter: &Counter<u64>) {
    counter.add(0, &[]);
}

/// The OpenTelemetry instruments for stages and streams. [`INSTRUMENTS`] describes each.
struct Instruments {
    processed_items: Counter<u64>,
    gaps: Counter<u64>,
    dead_letters: Counter<u64>,
    /// How many items a full [`Merge`](crate::Merge) has released before its watermark passed them.
    merge_overflows: Counter<u64>,
    latency: Histogram<f64>,
    lag_messages: Gauge<u64>,
    lag_seconds: Gauge<f64>,
    state_bytes: Gauge<u64>,
    owned_partitions: Gauge<u64>,
    stream_fill: Gauge<f64>,
}

static INSTRUMENTS: LazyLock<Instruments> = LazyLock::new(|| {
    let meter = meter();
    let gauge = |name, about| meter.u64_gauge(name).with_description::<&str>(about);
    let real_gauge = |name, about| meter.f64_gauge(name).with_description::<&str>(about);
    let lag = real_gauge("portent.lag", "The age of a partition's oldest waiting message");
    let state = gauge("portent.state", "The size of a partition's checkpoint");
    let latency = "The time from ingest until a stage has processed a message";
    Instruments {
        processed_items: counter(
            "portent.processed",
            "Events or other items that a stage has processed",
        ),
        gaps: counter("portent.gaps", "Times that a stage found input messages missing"),
        dead_letters: counter("portent.dead_letters", "Pieces of input that were rejected"),
        merge_overflows: counter("portent.merge_overflows", "Items a full merge released early"),
        latency: latency_histogram("portent.latency", latency),
        lag_messages: gauge("portent.lag.messages", "A partition's unread messages").build(),
        lag_seconds: lag.with_unit("s").build(),
        state_bytes: state.with_unit("By").build(),
        owned_partitions: gauge("portent.partitions", "Partitions that this replica runs").build(),
        stream_fill: real_gauge("portent.stream.fill", "The fraction of a stream's limit in use")
            .build(),
    }
});

/// Counts a piece of rejected input.
pub fn count_dead_letter(source: &str) {
    INSTRUMENTS.dead_letters.add(1, &[KeyValue::new("source", source.to_owned())]);
}

pub(crate) fn count_merge_overflow() {
    INSTRUMENTS.merge_overflows.add(1, &[]);
}

pub(crate) fn record_partitions(stage: &str, count: usize) {
    INSTRUMENTS.owned_partitions.record(count as u64, &[KeyValue::new("stage", stage.to_owned())]);
}

pub(crate) fn record_stream_fill(stream: &'static str, fill: f64) {
    INSTRUMENTS.stream_fill.record(fill, &[KeyValue::new("stream", stream)]);
}

/// One partition's metrics. Dropping this zeroes the gauges, as another replica takes over.
pub(crate) struct PartitionMetrics {
    /// The metric labels `stage` and `partition`, in that order.
    labels: [KeyValue; 2],
}

impl PartitionMetrics {
    pub(crate) fn new(stage: &'static str, partition: u32) -> Self {
        let partition = KeyValue::new("partition", i64::from(partition));
        let metrics = Self { labels: [KeyValue::new("stage", stage), partition] };
        INSTRUMENTS.processed_items.add(0, metrics.stage_label());
        INSTRUMENTS.gaps.add(0, metrics.stage_label());
        INSTRUMENTS.dead_letters.add(0, &[KeyValue::new("source", stage)]);
        start_at_zero(&INSTRUMENTS.merge_overflows);
        metrics.record_lag(0, 0.0);
        metrics
    }

    fn stage_label(&self) -> &[KeyValue] {
        &self.labels[..1]
    }

    pub(crate) fn record_message(&self, entry: &Entry, items: usize) {
        let lag = if entry.pending > 0 { seconds_since(entry.stored_ms) } else { 0.0 };
        self.record_lag(entry.pending, lag);
        INSTRUMENTS.processed_items.add(items as u64, self.stage_label());
        if let Some(arrival_ms) = entry.provenance.arrival_ms.filter(|_| items > 0) {
            INSTRUMENTS.latency.record(seconds_since(arrival_ms), self.stage_label());
        }
    }

    fn record_lag(&self, messages: u64, seconds: f64) {
        INSTRUMENTS.lag_messages.record(messages, &self.labels);
        INSTRUMENTS.lag_seconds.record(seconds, &self.labels);
    }

    pub(crate) fn record_state(&self, bytes: usize) {
        INSTRUMENTS.state_bytes.record(bytes as u64, &self.labels);
    }

    pub(crate) fn count_gap(&self) {
        INSTRUMENTS.gaps.add(1, self.stage_label());
    }
}

impl Drop for PartitionMetrics {
    fn drop(&mut self) {
        self.record_lag(0, 0.0);
        self.record_state(0);
    }
}

static EVICTIONS: LazyLock<Counter<u64>> =
    LazyLock::new(|| counter("portent.rule.evictions", "Keys and attempts evicted at a limit"));

static SUSPENDED_RULES: LazyLock<UpDownCounter<i64>> = LazyLock::new(|| {
    let meter = meter();
    let gauge = meter.i64_up_down_counter("portent.rule.suspended");
    gauge.with_description("This replica's partitions in which a rule is suspended").build()
});

fn labels(rule_set: &str, rule: &str) -> [KeyValue; 2] {
    [KeyValue::new("rule_set", rule_set.to_owned()), KeyValue::new("rule", rule.to_owned())]
}

/// Counts the keys and attempts that a rule has just evicted.
pub fn count_evictions(rule_set: &str, rule: &str, keys: u64, attempts: u64) {
    for (kind, count) in [("key", keys), ("attempt", attempts)] {
        let [rule_set, rule] = labels(rule_set, rule);
        EVICTIONS.add(count, &[rule_set, rule, KeyValue::new("kind", kind)]);
    }
}

/// Counts a rule as suspended in one partition, until this guard is dropped.
pub struct SuspendedRuleGauge([KeyValue; 2]);

impl SuspendedRuleGauge {
    /// Adds the rule to the gauge of suspended rules.
    pub fn new(rule_set: &str, rule: &str) -> Self {
        let labels = labels(rule_set, rule);
        SUSPENDED_RULES.add(1, &labels);
        Self(labels)
    }
}

impl Drop for SuspendedRuleGauge {
    fn drop(&mut self) {
        SUSPENDED_RULES.add(-1, &self.0);
    }
}
