//! The inputs of the cascade, which runs the rules that read predictions: real events, predictions
//! and their outcomes.

use portent_event::{Timestamp, Value};

use crate::model::{AttemptUpdate, Notice, ProgressKind, ProgressReport};

/// A real event, or an update on a prediction, for the rules that read predictions. Partitions
/// deliver inputs in no fixed order, so the cascade sorts them by the derived `Ord` before it
/// handles them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CascadeInput {
    /// The time on the engine's clock when the input arose.
    pub time: Timestamp,
    /// Whether a model's timer produced this input. Such inputs sort after others of the same time.
    pub is_from_timer: bool,
    /// The index, in the whole program, of the rule that the input comes from.
    pub rule: usize,
    /// The attempt's id, or for [`InputKind::Match`] a hash of the key.
    pub id: u64,
    /// Whether this is a real event, a prediction, or an update on one.
    pub kind: InputKind,
    /// The fields of the real or predicted event. Empty for other kinds.
    pub values: Vec<Value>,
}

/// The kinds of [`CascadeInput`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InputKind {
    /// A real event.
    Event,
    /// A prediction, with the values of its predicted event.
    Prediction,
    /// A prediction was withdrawn.
    Withdrawn,
    /// A predicted attempt has fired.
    Confirmed,
    /// A predicted attempt has failed.
    Failed,
    /// A rule has really fired for a key, whether or not that was predicted. This ends, as fired,
    /// that key's forecasts in which predictions stood in for the rule's steps.
    Match,
}

impl CascadeInput {
    /// Creates an input with [`Self::is_from_timer`] set to false.
    pub fn new(rule: usize, time: Timestamp, kind: InputKind, id: u64, values: Vec<Value>) -> Self {
        Self { time, is_from_timer: false, rule, id, kind, values }
    }

    /// The input for a real event that `rule` forwards to the cascade.
    pub fn of_event(rule: usize, time: Timestamp, values: Vec<Value>) -> Self {
        Self::new(rule, time, InputKind::Event, 0, values)
    }

    /// Converts a model's notice to an input. `None` unless the notice is about a prediction.
    pub fn of_notice(rule: usize, notice: Notice, is_from_timer: bool) -> Option<Self> {
        let (kind, values) = match notice.update {
            _ if !notice.predicted => return None,
            AttemptUpdate::Forecast(estimate) => {
                let times = [estimate.earliest, estimate.latest].map(|time| time.millis().into());
                let values = [&estimate.values[..], &[estimate.probability.into()], &times];
                (InputKind::Prediction, values.concat())
            }
            AttemptUpdate::Withdrawal(_) => (InputKind::Withdrawn, Vec::new()),
            AttemptUpdate::Outcome { fired: true } => (InputKind::Confirmed, Vec::new()),
            AttemptUpdate::Outcome { fired: false } => (InputKind::Failed, Vec::new()),
        };
        let id = notice.attempt.into();
        Some(Self { time: notice.time, is_from_timer, rule, id, kind, values })
    }

    /// Converts an engine's report that an attempt has fired to an [`InputKind::Match`] input.
    /// `None` for any other report.
    pub fn of_progress(rule: usize, progress: &ProgressReport) -> Option<Self> {
        matches!(progress.kind, ProgressKind::End { fired: true, .. })
            .then(|| Self::new(rule, progress.time, InputKind::Match, progress.subject, Vec::new()))
    }
}
