//! How well a rule's firings have been anticipated.

use portent_event::Period;
use serde::{Deserialize, Serialize};

/// The paper's measures for one rule, over the attempts that have ended.
///
/// An attempt counts as predicted from its first forecast at or above the threshold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scorecard {
    /// The least probability that makes a forecast a prediction.
    pub threshold: f64,
    /// Attempts that have opened.
    pub attempts: u64,
    /// Attempts that ended in a match.
    pub fired: u64,
    /// Attempts that ended without one.
    pub failed: u64,
    predicted: u64,
    predicted_and_fired: u64,
    total_lead_ms: f64,
    forecasts: u64,
    total_squared_error: f64,
}

fn share(part: f64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part / whole as f64)
}

impl Scorecard {
    /// `lead` is the time since the attempt was predicted, if it was.
    pub(crate) fn add(
        &mut self,
        fired: bool,
        lead: Option<Period>,
        probabilities: impl Iterator<Item = f64>,
    ) {
        *(if fired { &mut self.fired } else { &mut self.failed }) += 1;
        self.predicted += u64::from(lead.is_some());
        if let Some(lead) = lead.filter(|_| fired) {
            self.predicted_and_fired += 1;
            self.total_lead_ms += lead.millis() as f64;
        }
        for probability in probabilities {
            self.forecasts += 1;
            self.total_squared_error += (probability - f64::from(fired)).powi(2);
        }
    }

    /// The share of predicted attempts that fired.
    pub fn precision(&self) -> Option<f64> {
        share(self.predicted_and_fired as f64, self.predicted)
    }

    /// The share of firings that were predicted.
    pub fn recall(&self) -> Option<f64> {
        share(self.predicted_and_fired as f64, self.fired)
    }

    /// The mean time from a prediction to its firing.
    pub fn anticipation(&self) -> Option<Period> {
        share(self.total_lead_ms, self.predicted_and_fired)
            .map(|mean| Period::from_millis(mean.round() as i64))
    }

    /// The mean squared error of every forecast, whether or not it reached the threshold.
    pub fn brier_score(&self) -> Option<f64> {
        share(self.total_squared_error, self.forecasts)
    }
}
