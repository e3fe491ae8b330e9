//! The metrics of rules that have reached a limit.

use std::sync::LazyLock;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, UpDownCounter};

use super::metrics::{counter, meter};

static EVICTIONS: LazyLock<Counter<u64>> =
    LazyLock::new(|| counter("portent.rule.evictions", "Keys and attempts that a cap pushed out"));

static SUSPENDED: LazyLock<UpDownCounter<i64>> = LazyLock::new(|| {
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
        SUSPENDED.add(1, &labels);
        Self(labels)
    }
}

impl Drop for SuspendedRuleGauge {
    fn drop(&mut self) {
        SUSPENDED.add(-1, &self.0);
    }
}
