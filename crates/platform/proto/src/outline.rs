//! Converts between a rule's outline (the steps and settings from which its forecasts are made) and
//! `AnticipatedRule`, the message that describes the rule to the predictor.

use portent_event::Period;
use portent_plan::{self as plan, OutlineStep, RuleOutline};

use crate::progress::v1::{AnticipatedRule, Attribute, Horizon};

impl AnticipatedRule {
    /// The message for an outline. Fields that the outline does not determine keep their defaults.
    pub fn of(outline: &RuleOutline) -> Self {
        let attributes = outline.steps.iter().zip(0..).flat_map(|(fields, step)| {
            fields.attributes.iter().map(move |field| Attribute {
                step,
                name: field.name.clone(),
                slot: field.slot as u32,
                is_number: field.is_number,
            })
        });
        let horizon = |plan::ForecastHorizon { within, comparisons, alternatives: ways }| Horizon {
            within_ms: within.millis(),
            comparisons,
            ways,
        };
        Self {
            step_names: outline.steps.iter().map(|step| step.name.clone()).collect(),
            attributes: attributes.collect(),
            branches: outline.branches.clone(),
            horizon: outline.horizon.clone().map(horizon),
            min_probability: outline.min_probability,
            precision: outline.precision,
            ..Self::default()
        }
    }

    /// Converts the message back to a rule outline, from which the forecasting model is built.
    pub fn outline(&self) -> RuleOutline {
        let step = |(name, step): (&String, u32)| {
            let own = self.attributes.iter().filter(|field| field.step == step);
            let attributes = own.map(|field| plan::Attribute {
                name: field.name.clone(),
                slot: field.slot as usize,
                is_number: field.is_number,
            });
            OutlineStep { name: name.clone(), attributes: attributes.collect() }
        };
        RuleOutline {
            steps: self.step_names.iter().zip(0..).map(step).collect(),
            branches: self.branches.clone(),
            horizon: self.horizon.clone().map(|Horizon { within_ms, comparisons, ways }| {
                let within = Period::from_millis(within_ms.max(1));
                plan::ForecastHorizon { within, comparisons, alternatives: ways }
            }),
            min_probability: self.min_probability,
            precision: self.precision,
        }
    }
}
