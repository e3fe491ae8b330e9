//! The options for tuning a rule's variables.

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::objective::{Objective, ScoringUnit};
use crate::target::Scoring;

/// The most [evaluations](TuneOptions::evaluations) that [`tune`](crate::tune) accepts.
pub const MAX_EVALUATIONS: usize = 100_000;

/// The settings of [`tune`](crate::tune): what to score, and how to search.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TuneOptions {
    /// Which rule's matches are scored, and against which labels.
    pub scoring: Scoring,
    /// The measure that the search maximises, such as F1.
    pub objective: Objective,
    /// Whether the objective counts events or episodes. The default depends on the labels and rule.
    pub unit: Option<ScoringUnit>,
    /// How the search chooses the candidate values to score.
    pub method: Method,
    /// How many candidates the search may score. Scoring all values of one threshold at once (a
    /// sweep) counts as one.
    pub evaluations: usize,
    /// The random seed of the search. The same seed gives the same result.
    pub seed: u64,
    /// How many threads score candidates.
    pub threads: usize,
}

/// How the search chooses the candidate values to score.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Method {
    /// Harmony Search, except that each threshold is set by scoring all its possible values at
    /// once, where the rule allows that.
    #[default]
    Sweep,
    /// Plain Harmony Search: a random search that mixes and adjusts the best candidates so far.
    Harmony,
    /// No search: sets the shape that `pattern_distance` compares with to the mean of the labelled
    /// windows, and its distance limit so that all those windows match. It ignores false alarms.
    PaperShape,
}

impl Default for TuneOptions {
    fn default() -> Self {
        Self {
            scoring: Scoring::default(),
            objective: Objective::default(),
            unit: None,
            method: Method::default(),
            evaluations: 500,
            seed: 0,
            threads: 1,
        }
    }
}

impl TuneOptions {
    /// Fails if an option is out of range.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if !(1..=MAX_EVALUATIONS).contains(&self.evaluations) {
            return Err(Error::Invalid(format!("evaluations are from 1 to {MAX_EVALUATIONS}")));
        }
        self.objective.check()
    }
}
