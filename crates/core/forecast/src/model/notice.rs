//! A model's output: forecasts, outcomes and withdrawals.

use portent_engine::AttemptId;
use portent_event::{Timestamp, Value};

/// A model's output about one attempt.
#[derive(Clone, Copy)]
pub struct Notice<'a> {
    /// The attempt that the notice is about.
    pub attempt: AttemptId,
    /// The engine's time when the update occurred.
    pub time: Timestamp,
    /// For a forecast, whether it is the attempt's prediction: its first at or above the threshold.
    /// For an outcome or a withdrawal, whether it concerns a prediction.
    pub predicted: bool,
    /// The forecast, outcome or withdrawal.
    pub update: AttemptUpdate<'a>,
}

/// What has happened to an attempt.
#[derive(Clone, Copy, Debug)]
pub enum AttemptUpdate<'a> {
    /// The attempt has a new forecast.
    Forecast(&'a Estimate),
    /// The attempt has ended.
    Outcome {
        /// Whether it ended in a match.
        fired: bool,
    },
    /// The attempt's prediction no longer holds, for this reason.
    Withdrawal(&'a str),
}

/// Receives a model's notices.
pub type Sink<'s> = &'s mut dyn FnMut(Notice<'_>);

/// A forecast: the probability that an open attempt fires, when, why, and with what values.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Estimate {
    /// The probability that the attempt fires.
    pub probability: f64,
    /// The start of the 80% prediction interval of the firing time, given that the attempt fires.
    pub earliest: Timestamp,
    /// The median firing time.
    pub expected: Timestamp,
    /// The end of the firing time's 80% prediction interval. The year 9999 means no bound.
    pub latest: Timestamp,
    /// The names of the steps that have yet to come.
    pub missing: Vec<String>,
    /// The model inputs that affect the probability most, in descending order of effect.
    pub reasons: Vec<Reason>,
    /// The row that the rule would give, with null for what is neither known nor estimated.
    pub values: Vec<Value>,
    /// Bit `n` is set if `values[n]` is estimated rather than known.
    pub estimated: u64,
}

/// The effect of one model input, such as an event's field, on a forecast's probability.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reason {
    /// The input's name: a step's field such as `A.x`, a comparison, or a phrase such as "the time
    /// of day".
    pub name: String,
    /// The probability, minus what it would be without this input.
    pub effect: f64,
}

impl Estimate {
    /// Filters `columns`, which has one item for each of [`Self::values`], to those whose values
    /// are estimates.
    pub fn estimated_among<'a, T>(
        &self,
        columns: &'a [T],
    ) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let (estimated, numbered) = (self.estimated, columns.iter().zip(0..u64::BITS));
        numbered.filter(move |(_, bit)| estimated >> bit & 1 == 1).map(|(column, _)| column)
    }
}
