//! Causes every health condition in running services, and checks that it shows in `portent status`,
//! in a metric and as a Prometheus alert.

mod delivery;
mod edge;
mod platform;
mod rules;
mod timeliness;

use std::process::Command;

use portent_runtime::health::HealthCondition;
use portent_testing::{Process, http_get, wait_for};
use serde_json::{Value, json};

use crate::harness::{Service, command, wait_until};

const ALERTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart/files/alerts.yaml");

/// The problems that `portent status` lists, or none if it gets no answer. Given an answer, also
/// asserts that the command fails if and only if there are problems.
pub(crate) fn problems(console: &Service) -> Vec<Value> {
    let mut status = command(&["status", "--format", "json"]);
    let mut status = Process::start(status.env("PORTENT_SERVER", console.url("api")));
    let is_fine = status.wait().success();
    let Ok(answer) = serde_json::from_str::<Value>(&status.output()) else { return Vec::new() };
    let problems = answer["problems"].as_array().unwrap().clone();
    assert_eq!(is_fine, problems.is_empty());
    problems
}

impl Service {
    /// Waits until `portent status` shows the condition with `words` in its text.
    fn wait_for_problem(&self, condition: HealthCondition, words: &str) {
        let is_wanted = |it: &Value| {
            it["condition"] == condition.name() && it["text"].as_str().unwrap().contains(words)
        };
        let what = format!("`status` to show {condition:?} with {words:?}");
        wait_until(&what, || problems(self).iter().any(is_wanted));
    }

    /// Asserts that the condition shows in `portent status` with `words` in its text, is in this
    /// process's metrics, and fires its alert. This process must run the console.
    pub(crate) fn assert_raises(&self, condition: HealthCondition, words: &str) {
        self.assert_shows(self, condition, words);
    }

    /// Waits until `portent status` shows the condition with `words` in its text, and the metrics of
    /// `exporter` have it too. Then asserts that the metric fires the chart's alert of the same name.
    pub(crate) fn assert_shows(&self, exporter: &Service, condition: HealthCondition, words: &str) {
        self.wait_for_problem(condition, words);
        let series = wait_for(&format!("a metric of {condition:?}"), || {
            let (_, metrics) = http_get(exporter.address("ops"), "/metrics")?;
            let label = format!("condition={:?}", condition.name());
            let mut raised = metrics.lines().filter_map(|line| line.strip_suffix(" 1"));
            raised
                .find(|it| it.starts_with("portent_condition{") && it.contains(&label))
                .map(String::from)
        });
        assert_fires(&series, condition);
    }
}

/// Asserts with `promtool` that the Helm chart's alert for the condition fires once the Prometheus
/// `series` has been 1 for ten minutes.
fn assert_fires(series: &str, condition: HealthCondition) {
    let series = series.replacen('{', r#"{installation="test",component="any","#, 1);
    let firing = format!(
        r#"ALERTS{{alertname="Portent{condition:?}",alertstate="firing",component=~"any|"}}"#
    );
    let test = json!({
        "rule_files": [ALERTS],
        "tests": [{
            "interval": "1m",
            "input_series": [{ "series": series, "values": "1+0x10" }],
            "promql_expr_test": [{
                "expr": format!("count({firing})"),
                "eval_time": "10m",
                "exp_samples": [{ "labels": "{}", "value": 1 }],
            }],
        }],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, test.to_string()).unwrap();
    let output =
        Command::new("promtool").args(["test", "rules"]).arg(file.path()).output().unwrap();
    assert!(output.status.success(), "no alert for {series}: {output:?}");
}

#[test]
fn every_health_condition_has_an_alert_a_documented_remedy_and_a_test() {
    let manual = include_str!("../../../../../docs/guides/operations.md");
    let tests = [
        include_str!("delivery.rs"),
        include_str!("edge.rs"),
        include_str!("platform.rs"),
        include_str!("rules.rs"),
        include_str!("timeliness.rs"),
    ];
    for condition in HealthCondition::all() {
        let (name, variant) = (condition.name(), format!("Condition::{condition:?}"));
        let series = format!(r#"portent_condition{{condition="{name}",subject="any"}}"#);
        assert_fires(&series, condition);
        assert!(manual.contains(&format!("\n| `{name}` |")), "the manual lacks {name}");
        assert!(tests.iter().any(|it| it.contains(&variant)), "no test brings {name} about");
    }
}
