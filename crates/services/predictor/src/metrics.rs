//! Metrics of how accurate each rule's forecasts have been.

use std::sync::LazyLock;

use opentelemetry::KeyValue;
use opentelemetry::metrics::Gauge;
use portent_forecast::model::Model;
use portent_proto::progress::v1::AnticipatedRule;
use portent_runtime::telemetry::meter;

/// Reads one metric from a model. `None` if it has no value yet.
type MetricFn = fn(&Model) -> Option<f64>;

/// Each metric's name and description, and the function that reads it from a model.
const METRICS: [(&str, &str, MetricFn); 9] = [
    ("threshold", "The probability at which a forecast becomes a prediction", |m| {
        Some(m.scorecard().threshold)
    }),
    ("precision", "The fraction of predictions that fired", |m| m.scorecard().precision()),
    ("recall", "The fraction of firings that were predicted", |m| m.scorecard().recall()),
    ("anticipation_seconds", "The mean time from a prediction to its firing", |m| {
        Some(m.scorecard().anticipation()?.millis() as f64 / 1e3)
    }),
    ("brier_score", "The mean squared error of the forecasts", |m| m.scorecard().brier_score()),
    ("calibration_error", "The mean gap between forecast and observed frequency", |m| {
        m.scorecard().calibration_error()
    }),
    ("coverage", "The fraction of firings in the forecast range", |m| m.scorecard().coverage()),
    ("open_attempts", "Partial matches being tracked", |m| Some(m.open_attempts() as f64)),
    ("unfollowed", "Steps, readings and cancellations ignored at a model's limit", |m| {
        Some(m.scorecard().unfollowed as f64)
    }),
];

static GAUGES: LazyLock<[(Gauge<f64>, MetricFn); 9]> = LazyLock::new(|| {
    METRICS.map(|(name, about, measure)| {
        let name = format!("portent.forecast.{name}");
        (meter().f64_gauge(name).with_description(about).build(), measure)
    })
});

/// The attributes under which one rule's gauges are recorded. Dropping this sets the gauges to NaN,
/// since another replica may take the rule over.
pub(crate) struct RuleMetrics([KeyValue; 2]);

impl RuleMetrics {
    pub(crate) fn new(rule: &AnticipatedRule) -> Self {
        Self([
            KeyValue::new("rule_set", rule.rule_set.clone()),
            KeyValue::new("rule", rule.name.clone()),
        ])
    }

    /// Sets the rule's gauges from its model.
    pub(crate) fn record(&self, model: &Model) {
        for (gauge, measure) in &*GAUGES {
            gauge.record(measure(model).unwrap_or(f64::NAN), &self.0);
        }
    }
}

impl Drop for RuleMetrics {
    fn drop(&mut self) {
        GAUGES.iter().for_each(|(gauge, _)| gauge.record(f64::NAN, &self.0));
    }
}
