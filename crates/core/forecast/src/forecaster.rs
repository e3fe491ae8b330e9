//! Follows each open attempt, forecasts it at every step, and learns from how it ends.

use portent_engine::{Advance, AttemptId, Outcome, Output, Row};
use portent_epl::Program;
use portent_event::Timestamp;

use crate::graph::Edge;
use crate::model::{Estimate, Model, NO_BOUND, Step};
use crate::scorecard::Scorecard;

/// How a [`Forecaster`] works.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The threshold for every rule. Otherwise each has that of its `@anticipate`, or 0.5.
    pub min_probability: Option<f64>,
    /// Report every forecast and outcome, not just each attempt's prediction and its outcome.
    pub report_all: bool,
}

/// What a [`Forecaster`] has to say.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Report<'a> {
    /// An attempt may fire.
    Forecast(Forecast<'a>),
    /// An attempt has ended.
    Outcome(Outcome),
}

/// The chance that an open attempt fires, and when.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Forecast<'a> {
    /// The row that the rule would give, with null for what is not known yet.
    pub row: Row<'a>,
    /// The attempt.
    pub attempt: AttemptId,
    /// The chance that it fires.
    pub probability: f64,
    /// If it fires, there is an 80% chance that it does so from this time to `latest`.
    pub earliest: Timestamp,
    /// The end of that range.
    pub latest: Timestamp,
}

impl Forecast<'_> {
    /// False if the rule has no time limit and has fired too seldom to give `latest` a meaning.
    pub fn is_bounded(&self) -> bool {
        self.latest < NO_BOUND
    }
}

/// Forecasts the sequence and intersection rules of one program. It learns as it goes.
pub struct Forecaster {
    /// By rule, for those that are anticipated.
    models: Vec<Option<Model>>,
    step_names: Vec<Vec<String>>,
    report_all: bool,
}

impl Forecaster {
    /// A forecaster that has learned nothing yet.
    pub fn new(program: &Program, options: &Options) -> Self {
        let models = program.plan().iter().map(|rule| {
            let anticipation = rule.anticipation.as_ref().filter(|_| rule.reports)?;
            let mut model = Model::default();
            model.set_threshold(options.min_probability.or(anticipation.min_probability));
            Some(model)
        });
        let anticipations = program.plan().iter().map(|rule| rule.anticipation.as_ref());
        let step_names = anticipations.map(|found| found.map_or(Vec::new(), |a| a.steps.clone()));
        Self {
            models: models.collect(),
            step_names: step_names.collect(),
            report_all: options.report_all,
        }
    }

    /// Takes the outputs, in order, of an engine that runs the same program and reports progress.
    pub fn handle<'a>(&mut self, output: Output<'a>) -> Option<Report<'a>> {
        match output {
            Output::Advance(Advance { row, attempt, taken, deadline, .. }) => {
                let step = Step { attempt, time: row.time, taken };
                let Estimate { probability, earliest, latest, is_prediction } =
                    self.models[row.rule].as_mut()?.advance(step, deadline);
                let forecast = Forecast { row, attempt, probability, earliest, latest };
                (is_prediction || self.report_all).then_some(Report::Forecast(forecast))
            }
            Output::Outcome(outcome @ Outcome { rule, time, attempt, taken, fired, .. }) => {
                let step = Step { attempt, time, taken };
                let was_predicted = self.models[rule].as_mut()?.resolve(step, fired);
                (was_predicted || self.report_all).then_some(Report::Outcome(outcome))
            }
            _ => None,
        }
    }

    /// A rule's score so far, if it is anticipated.
    pub fn scorecard(&self, rule: usize) -> Option<&Scorecard> {
        Some(&self.models.get(rule)?.as_ref()?.scorecard)
    }

    /// What has been learned of a rule.
    pub fn graph(&self, rule: usize) -> Vec<Edge> {
        self.models
            .get(rule)
            .into_iter()
            .flatten()
            .flat_map(|model| model.graph.edges(&self.step_names[rule]))
            .collect()
    }
}

#[cfg(test)]
mod tests;
