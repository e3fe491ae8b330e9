//! The forecaster's types as messages.

use portent_event::Period;
use portent_forecast::Estimate;
use portent_plan::{self as plan, Outline, OutlineStep};

use crate::alarm::v1::{Warning, WarningState};
use crate::forecast::v1::{CalibrationBin, Edge, Forecast, Reason, Scorecard};
use crate::progress::v1::{AnticipatedRule, Attribute, Horizon};

impl AnticipatedRule {
    /// One with an outline's parts filled in.
    pub fn of(outline: &Outline) -> Self {
        let attributes = outline.steps.iter().zip(0..).flat_map(|(fields, step)| {
            fields.attributes.iter().map(move |field| Attribute {
                step,
                name: field.name.clone(),
                slot: field.slot as u32,
                is_number: field.is_number,
            })
        });
        Self {
            step_names: outline.steps.iter().map(|step| step.name.clone()).collect(),
            attributes: attributes.collect(),
            branches: outline.branches.clone(),
            horizon: outline.horizon.clone().map(|plan::Horizon { within, comparisons, ways }| {
                Horizon { within_ms: within.millis(), comparisons, ways }
            }),
            min_probability: outline.min_probability,
            precision: outline.precision,
            ..Self::default()
        }
    }

    /// What its model needs to know.
    pub fn outline(&self) -> Outline {
        let step = |(name, step): (&String, u32)| {
            let own = self.attributes.iter().filter(|field| field.step == step);
            let attributes = own.map(|field| plan::Attribute {
                name: field.name.clone(),
                slot: field.slot as usize,
                is_number: field.is_number,
            });
            OutlineStep { name: name.clone(), attributes: attributes.collect() }
        };
        Outline {
            steps: self.step_names.iter().zip(0..).map(step).collect(),
            branches: self.branches.clone(),
            horizon: self.horizon.clone().map(|Horizon { within_ms, comparisons, ways }| {
                plan::Horizon { within: Period::from_millis(within_ms.max(1)), comparisons, ways }
            }),
            min_probability: self.min_probability,
            precision: self.precision,
        }
    }
}

impl Forecast {
    /// An estimate for a rule with these columns.
    pub fn of(estimate: &Estimate, columns: &[String]) -> Self {
        let reason =
            |own: &portent_forecast::Reason| Reason { name: own.name.clone(), effect: own.effect };
        Self {
            probability: estimate.probability,
            earliest_ms: estimate.earliest.millis(),
            expected_ms: estimate.expected.millis(),
            latest_ms: estimate.latest.millis(),
            fields: crate::fields(columns, &estimate.values),
            estimated: estimate.estimated_among(columns).cloned().collect(),
            missing: estimate.missing.clone(),
            reasons: estimate.reasons.iter().map(reason).collect(),
        }
    }
}

impl Scorecard {
    /// A rule's scores and graph, with no set named.
    pub fn of(
        rule: &str,
        score: &portent_forecast::Scorecard,
        graph: Vec<portent_forecast::Edge>,
    ) -> Self {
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
        Self {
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
}

impl Warning {
    /// As webhooks and `portent alarms` show it.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "id": self.id,
            "state": self.state_name(),
            "probability": self.probability,
            "earliest": self.earliest_ms,
            "latest": self.latest_ms,
        })
    }

    /// Its state, as people and JSON have it.
    pub fn state_name(&self) -> &'static str {
        match self.state() {
            WarningState::Confirmed => "confirmed",
            WarningState::Withdrawn => "withdrawn",
            WarningState::Raised | WarningState::Unspecified => "raised",
        }
    }
}
