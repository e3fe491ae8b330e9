//! Converts the forecaster's estimates and scorecards to protobuf messages.

use portent_event::Period;
use portent_forecast::Estimate;
use portent_proto::forecast::v1::{CalibrationBin, Edge, Forecast, Reason, Scorecard};

/// Converts an estimate to a `Forecast` message. `columns` are the names in the rule's select list.
pub(crate) fn forecast_message(estimate: &Estimate, columns: &[String]) -> Forecast {
    let reason = |reason: &portent_forecast::Reason| Reason {
        name: reason.name.clone(),
        effect: reason.effect,
    };
    Forecast {
        probability: estimate.probability,
        earliest_ms: estimate.earliest.millis(),
        expected_ms: estimate.expected.millis(),
        latest_ms: estimate.latest.millis(),
        fields: portent_proto::fields(columns, &estimate.values),
        estimated: estimate.estimated_among(columns).cloned().collect(),
        missing: estimate.missing.clone(),
        reasons: estimate.reasons.iter().map(reason).collect(),
    }
}

/// Builds a `Scorecard` message from `score` (how accurate a rule's forecasts have been) and
/// `graph` (how often each set of pattern steps has led to a firing). The message's `rule_set` is
/// left empty.
pub fn scorecard_message(
    rule: &str,
    score: &portent_forecast::Scorecard,
    graph: Vec<portent_forecast::Edge>,
) -> Scorecard {
    let bin = |bin: &portent_forecast::CalibrationBin| CalibrationBin {
        forecasts: bin.forecasts,
        expected: bin.expected,
        fired: bin.fired,
    };
    let edge = |edge: portent_forecast::Edge| Edge {
        steps: edge.steps,
        frequency: edge.frequency,
        fires: edge.fires,
        probability: edge.probability,
        smallest: edge.is_smallest,
    };
    Scorecard {
        rule_set: String::new(),
        rule: rule.to_owned(),
        threshold: score.threshold,
        attempts: score.attempts,
        fired: score.fired,
        failed: score.failed,
        withdrawn: score.withdrawn,
        unfollowed: score.unfollowed,
        precision: score.precision(),
        recall: score.recall(),
        anticipation_ms: score.anticipation().map(Period::millis),
        brier_score: score.brier_score(),
        calibration_error: score.calibration_error(),
        coverage: score.coverage(),
        calibration: score.calibration.iter().map(bin).collect(),
        edges: graph.into_iter().map(edge).collect(),
    }
}
