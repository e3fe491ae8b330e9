//! Scores one rule's forecasts against the outcomes of its attempts.

use portent_event::Period;
use serde::{Deserialize, Serialize};

/// Precision, recall and other measures of one rule's forecasts, over the attempts that have ended.
///
/// An attempt counts as predicted from its first forecast at or above the threshold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Scorecard {
    /// The least probability that makes a forecast a prediction.
    pub threshold: f64,
    /// The number of attempts that have begun.
    pub attempts: u64,
    /// Attempts that ended in a match.
    pub fired: u64,
    /// Attempts that ended without a match.
    pub failed: u64,
    /// Predictions that were withdrawn. They still count towards the precision.
    pub withdrawn: u64,
    /// Steps and readings that got no forecast, and cancellations that could not be applied,
    /// because the model had reached a limit on its memory.
    pub unfollowed: u64,
    /// The calibration table: forecasts grouped by probability, 0 to 0.1, 0.1 to 0.2, and so on.
    pub calibration: [CalibrationBin; 10],
    /// The number of firings, predicted or not, which is the denominator of the recall. A window
    /// rule's unbroken run of matches counts once.
    pub(crate) onsets: u64,
    /// Ended attempts that had a prediction.
    predicted: u64,
    predicted_and_fired: u64,
    /// The sum of the times from each correct prediction to its firing.
    total_lead_ms: f64,
    /// The sum of (probability − outcome)² over all forecasts, where an outcome is 1 or 0.
    total_squared_error: f64,
    /// Forecasts that came true within their predicted time interval.
    covered: u64,
}

/// The forecasts in one tenth of the range of probabilities.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CalibrationBin {
    /// How many forecasts fell in the bin.
    pub forecasts: u64,
    /// The sum of the forecasts' probabilities, which is how many were expected to come true.
    pub expected: f64,
    /// How many of the forecasts came true.
    pub fired: u64,
}

fn ratio(part: f64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part / whole as f64)
}

/// Whether a result is added to a scorecard, or removed again after a cancellation.
#[derive(Clone, Copy)]
pub(crate) enum Tally {
    Add,
    Remove,
}

impl Tally {
    /// Increments or decrements `count`, if `applies`.
    pub(crate) fn adjust(self, count: &mut u64, applies: bool) {
        match self {
            Self::Add => *count += u64::from(applies),
            Self::Remove => *count -= u64::from(applies),
        }
    }

    /// Adds `amount` to `sum`, or subtracts it.
    fn sum(self, sum: &mut f64, amount: f64) {
        match self {
            Self::Add => *sum += amount,
            // Rounding must not make the sum negative.
            Self::Remove => *sum = (*sum - amount).max(0.0),
        }
    }
}

impl Scorecard {
    /// Adds or removes an ended attempt. `lead` is the time from its prediction to its end, if it
    /// was predicted.
    pub(crate) fn tally_attempt(&mut self, tally: Tally, fired: bool, lead: Option<Period>) {
        tally.adjust(&mut self.fired, fired);
        tally.adjust(&mut self.failed, !fired);
        tally.adjust(&mut self.predicted, lead.is_some());
        if let Some(lead) = lead.filter(|_| fired) {
            tally.adjust(&mut self.predicted_and_fired, true);
            tally.sum(&mut self.total_lead_ms, lead.millis() as f64);
        }
    }

    /// Adds or removes a forecast. `on_time` means that the outcome came when predicted.
    pub(crate) fn tally_forecast(
        &mut self,
        tally: Tally,
        probability: f64,
        fired: bool,
        on_time: bool,
    ) {
        let bin = &mut self.calibration[((probability * 10.0) as usize).min(9)];
        tally.adjust(&mut bin.forecasts, true);
        tally.sum(&mut bin.expected, probability);
        tally.adjust(&mut bin.fired, fired);
        tally.sum(&mut self.total_squared_error, (probability - f64::from(fired)).powi(2));
        tally.adjust(&mut self.covered, fired && on_time);
    }

    /// The number of forecasts that have been scored.
    fn forecasts(&self) -> u64 {
        self.calibration.iter().map(|bin| bin.forecasts).sum()
    }

    /// The fraction of predicted attempts that fired.
    pub fn precision(&self) -> Option<f64> {
        ratio(self.predicted_and_fired as f64, self.predicted)
    }

    /// The fraction of firings that were predicted.
    pub fn recall(&self) -> Option<f64> {
        ratio(self.predicted_and_fired as f64, self.onsets)
    }

    /// The mean time from a prediction to its firing.
    pub fn anticipation(&self) -> Option<Period> {
        ratio(self.total_lead_ms, self.predicted_and_fired)
            .map(|mean| Period::from_millis(mean.round() as i64))
    }

    /// The mean squared error of every forecast, whether or not it reached the threshold.
    pub fn brier_score(&self) -> Option<f64> {
        ratio(self.total_squared_error, self.forecasts())
    }

    /// The expected calibration error: the mean gap between probability and frequency, over the ten
    /// bins.
    pub fn calibration_error(&self) -> Option<f64> {
        let errors = self.calibration.iter().map(|bin| (bin.expected - bin.fired as f64).abs());
        ratio(errors.sum(), self.forecasts())
    }

    /// Of the forecasts that came true, the fraction that did so within their predicted time
    /// interval.
    pub fn coverage(&self) -> Option<f64> {
        ratio(self.covered as f64, self.calibration.iter().map(|bin| bin.fired).sum())
    }
}
