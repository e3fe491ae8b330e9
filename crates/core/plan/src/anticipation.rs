//! What makes a rule one that is forecast.

use std::collections::BTreeMap;

use portent_event::{EventType, Period};
use serde::{Deserialize, Serialize};

use super::{Expr, Rule, StepSet};
use crate::Program;

/// What the anticipation paper's syntax analyser finds in a rule.
#[derive(Clone, Debug, Default)]
pub struct ForecastSpec {
    pub outline: Outline,
    /// For each column, the sets of steps of which one each must be taken before it is known.
    /// An empty set is never taken.
    pub needs: Vec<Vec<StepSet>>,
    /// Set for a window or threshold rule, which has no steps.
    pub threshold: Option<ThresholdForecast>,
    /// Whether the rule has an `@anticipate`.
    pub is_asked: bool,
    /// Whether predictions may stand in for its steps, to give a forecast.
    pub takes_predictions: bool,
}

/// A rule's part in the flow of predictions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// Its predictions are read, or it takes others' as steps.
    Feeder,
    /// The compiler has added it, to pass real events on to the [`Cascade`].
    Tap,
    /// It reads predictions. It runs in the [`Cascade`], and elsewhere it is a blank.
    Reader,
}

/// What runs after the forecaster. Each list has a blank for every other rule of the program.
#[derive(Clone, Debug)]
pub struct Cascade {
    pub readers: Vec<Rule>,
    /// Copies of the rules that take predicted steps, with a last column for each such step.
    pub shadows: Vec<Rule>,
    /// For each type that a forecast rule derives, the type of its predictions.
    pub predicted_types: BTreeMap<EventType, EventType>,
}

/// All that a model needs to know of its rule.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    pub steps: Vec<OutlineStep>,
    /// The sets of steps that complete the rule. There are several if a pattern has an `or`.
    pub branches: Vec<StepSet>,
    pub horizon: Option<Horizon>,
    /// The threshold that `@anticipate` sets.
    pub min_probability: Option<f64>,
    /// The precision that the threshold is to follow.
    pub precision: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutlineStep {
    pub name: String,
    pub attributes: Vec<Attribute>,
}

/// A field of a step's event that may tell whether the rule will fire.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    pub name: String,
    pub slot: usize,
    pub is_number: bool,
}

/// How far ahead a window or threshold rule is forecast, and what it waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Horizon {
    pub within: Period,
    /// A name for each comparison that the rule's condition is made of.
    pub comparisons: Vec<String>,
    /// The condition holds once all comparisons of any one of these bit sets do.
    pub ways: Vec<u32>,
}

/// How the engine measures a rule's distance from firing.
#[derive(Clone, Debug)]
pub struct ThresholdForecast {
    /// For each comparison, a number that is positive where it holds.
    pub margins: Vec<Expr>,
    /// Set if the comparisons are not in `having`, but in the filter.
    pub measured_filter: Option<MeasuredFilter>,
}

/// The part of a filter that is watched. It is tested by the rule rather than by the filter index,
/// so that events which fall short are measured too.
#[derive(Clone, Debug)]
pub struct MeasuredFilter {
    pub conditions: Vec<Expr>,
    /// For a rule with no state, and so no key, the slots that tell one series from another.
    pub series: Vec<usize>,
}

impl Program {
    pub fn cascade(&self) -> Option<&Cascade> {
        self.cascade.as_ref()
    }

    /// The program with other rules, such as those of its cascade.
    pub fn with_rules(&self, rules: Vec<Rule>) -> Self {
        Self {
            schemas: self.schemas.clone(),
            rules,
            cascade: None,
            variables: self.variables.clone(),
        }
    }
}

impl Rule {
    /// How the rule is forecast, if it is.
    pub fn forecast(&self) -> Option<&ForecastSpec> {
        self.forecast_spec.as_ref().filter(|_| self.reports)
    }

    pub fn measured_filter(&self) -> Option<&MeasuredFilter> {
        self.forecast_spec.as_ref()?.threshold.as_ref()?.measured_filter.as_ref()
    }
}
