//! What the forecaster needs to know about each rule, and the rules that run on its predictions.

use std::collections::BTreeMap;

use portent_event::{EventType, Period};

use crate::expr::Expr;
use crate::pattern::StepSet;
use crate::program::Program;
use crate::rule::Rule;

/// How a rule is forecast.
#[derive(Clone, Debug, Default)]
pub struct ForecastSpec {
    /// The rule's steps and settings, from which its forecasting model is built.
    pub outline: RuleOutline,
    /// For each output column, a list of step sets, which tells a forecast when the column's value
    /// is known: once a step of each set has been taken. With an empty list the value is always
    /// known. If the list holds an empty set, the value is unknown until the rule matches.
    pub column_dependencies: Vec<Vec<StepSet>>,
    /// How to measure how close the rule is to matching. Set only for a rule with no steps, which
    /// compares a value or a window's aggregate with a threshold.
    pub threshold: Option<ThresholdForecast>,
    /// Whether the rule has an `@anticipate`.
    pub is_requested: bool,
    /// Whether the rule's forecast may treat a predicted event as having taken one of its steps.
    pub takes_predictions: bool,
}

/// Whether a rule produces or consumes predictions that pass between rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PredictionRole {
    /// The rule reads no predictions, and no other rule reads its predictions.
    #[default]
    Plain,
    /// The rule's predictions are sent to the [`Cascade`]: either other rules read them, or the
    /// rule has a [speculative copy](Cascade::speculative) there.
    Producer,
    /// The compiler added the rule, to forward real events to the [`Cascade`].
    Forwarder,
    /// The rule reads predictions, so it runs in the [`Cascade`]. In the main program, a
    /// placeholder with no inputs takes its position.
    Reader,
}

/// The rules that run after the forecaster, on its predictions.
///
/// In both lists, a rule has the same index as in the program. The other positions hold placeholder
/// rules that have no inputs.
#[derive(Clone, Debug)]
pub struct Cascade {
    /// The rules that read predictions.
    pub readers: Vec<Rule>,
    /// Copies of the rules whose forecasts let a predicted event take a step. Each copy has an
    /// extra column for each such step, with the prediction's id.
    pub speculative: Vec<Rule>,
    /// For each event type that a forecast rule derives, the event type that its predictions have.
    pub predicted_types: BTreeMap<EventType, EventType>,
}

/// All that a forecasting model needs to know about its rule.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleOutline {
    /// The rule's steps. Empty for a rule that only compares values or aggregates with thresholds.
    pub steps: Vec<OutlineStep>,
    /// The sets of steps that complete the rule. There are several if a pattern has an `or`.
    pub branches: Vec<StepSet>,
    /// How far ahead a rule without steps is forecast. `None` for a rule with steps.
    pub horizon: Option<ForecastHorizon>,
    /// The probability at which a forecast becomes a prediction, if `@anticipate` fixes it.
    pub min_probability: Option<f64>,
    /// The target fraction of correct predictions, which the probability threshold adapts to.
    pub precision: Option<f64>,
}

/// One step of a rule that is forecast.
#[derive(Clone, Debug, PartialEq)]
pub struct OutlineStep {
    /// The step's event type or pattern variable, numbered if it occurs more than once.
    pub name: String,
    /// The fields that the model may learn from.
    pub attributes: Vec<Attribute>,
}

/// A field of a step's event that may help to predict whether the rule will match.
#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    /// The field's name.
    pub name: String,
    /// The field's slot in the event.
    pub slot: usize,
    /// Whether the field is numeric, rather than categorical.
    pub is_number: bool,
}

/// How far ahead a rule without steps is forecast, and how its condition combines comparisons.
#[derive(Clone, Debug, PartialEq)]
pub struct ForecastHorizon {
    /// How far ahead the forecast looks.
    pub within: Period,
    /// A name for each comparison that the rule's condition is made of.
    pub comparisons: Vec<String>,
    /// The rule's condition as an `or` of `and`s. Each entry is one `and`, as a bit set with bit
    /// `i` for `comparisons[i]`.
    pub alternatives: Vec<u32>,
}

/// How the engine measures how close a rule without steps is to matching.
#[derive(Clone, Debug)]
pub struct ThresholdForecast {
    /// For each comparison of the rule's condition, its margin: a number that is positive when the
    /// comparison holds.
    pub margins: Vec<Expr>,
    /// Set if the rule's comparisons are in its input's filter rather than in `having`.
    pub measured_filter: Option<MeasuredFilter>,
}

/// The numeric comparisons in the filter of a rule that is forecast. The engine does not discard
/// the events that fail them: the rule tests them itself, to measure how close each event comes to
/// passing.
#[derive(Clone, Debug)]
pub struct MeasuredFilter {
    /// The comparisons, all of which must be true.
    pub conditions: Vec<Expr>,
    /// For a rule with no state, and so no key: the slots of the event fields that identify a
    /// series, such as the entity and the sensor.
    pub series: Vec<usize>,
}

impl Program {
    /// The rules that run on predictions. `None` if no rule reads predictions.
    pub fn cascade(&self) -> Option<&Cascade> {
        self.cascade.as_ref()
    }

    /// A program with this one's event types and variables, the given rules, and no [`Cascade`].
    pub fn with_rules(&self, rules: Vec<Rule>) -> Self {
        Self::new(self.schemas.clone(), rules, None, self.variables.clone())
    }
}

impl Rule {
    /// How the rule is forecast. `None` if it cannot be, or if its rows are not reported.
    pub fn forecast(&self) -> Option<&ForecastSpec> {
        self.forecast_spec.as_ref().filter(|_| self.is_reported)
    }

    /// The comparisons of the rule's filter that are measured for its forecast, if any.
    pub fn measured_filter(&self) -> Option<&MeasuredFilter> {
        self.forecast_spec.as_ref()?.threshold.as_ref()?.measured_filter.as_ref()
    }
}
