//! Tracks dependent forecasts. A **dependent forecast** is the probability that a rule fires, when
//! other rules' predictions stand in for its missing steps.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use portent_engine::Row;
use portent_event::{Period, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::input::InputKind;
use crate::encoding::mix;
use crate::model::{AttemptUpdate, Estimate, Notice, Reason};

/// How many of the latest predictions are remembered. An older one is treated as failed.
const MAX_PREDICTIONS: usize = 1_000_000;

/// Receives a notice, with the hash of its rule's name.
type Sink<'s> = &'s mut dyn FnMut(u64, Notice<'_>);

/// Identifies a forecast: the hash of its rule's name, the hash of its key, and its own id.
type ForecastId = (u64, u64, u64);

/// The open dependent forecasts, and the predictions that they depend on.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct DependentForecasts {
    predictions: BTreeMap<u64, OpenPrediction>,
    /// The ids of the predictions, oldest first.
    oldest_first: VecDeque<u64>,
    /// The forecasts that have no outcome yet.
    open: BTreeMap<ForecastId, DependentForecast>,
    /// The forecasts that will be closed as failed, unless their rule fires at the current time.
    /// For each, either a prediction that it depends on has failed, or none is left to wait for.
    failing: BTreeSet<ForecastId>,
}

/// A prediction that has not failed, and the forecasts that depend on it.
#[derive(Default, Serialize, Deserialize)]
struct OpenPrediction {
    probability: f64,
    /// The start of the predicted time interval, in milliseconds since 1970.
    earliest: i64,
    /// The end of the predicted time interval, in milliseconds since 1970.
    latest: i64,
    is_withdrawn: bool,
    is_confirmed: bool,
    /// The forecasts that depend on this prediction.
    forecasts: Vec<ForecastId>,
}

/// An open forecast that depends on one or more predictions.
#[derive(Serialize, Deserialize)]
struct DependentForecast {
    /// How many of the forecast's predictions have yet to come true.
    waiting: usize,
    /// Whether the forecast reached its rule's threshold, and so is itself a prediction.
    predicted: bool,
    is_withdrawn: bool,
}

/// Sends `sink` a notice about one dependent forecast.
fn notify(id: ForecastId, time: Timestamp, predicted: bool, update: AttemptUpdate, sink: Sink) {
    let (rule, _, attempt) = id;
    sink(rule, Notice { attempt: attempt.into(), time, predicted, update });
}

impl DependentForecasts {
    /// Records the prediction with the id `prediction`. `extras` are its probability, earliest time
    /// and latest time. Does nothing if `extras` is empty, as it is for a real event.
    pub(super) fn add_prediction(&mut self, prediction: u64, extras: &[Value]) {
        let &[Value::Double(probability), Value::Int(earliest), Value::Int(latest)] = extras else {
            return;
        };
        let new = OpenPrediction { probability, earliest, latest, ..Default::default() };
        self.predictions.insert(prediction, new);
        self.oldest_first.push_back(prediction);
        if self.oldest_first.len() > MAX_PREDICTIONS {
            let oldest =
                self.oldest_first.pop_front().and_then(|oldest| self.predictions.remove(&oldest));
            self.failing.extend(oldest.into_iter().flat_map(|prediction| prediction.forecasts));
        }
    }

    /// Opens a forecast from a match in which predictions stood in for some steps. `row` starts
    /// with the rule's `width` output columns. Then, for each step that a prediction may stand in
    /// for, it has that prediction's id or null.
    pub(super) fn open_forecast(
        &mut self,
        rule: u64,
        row: Row,
        width: usize,
        threshold: f64,
        sink: Sink,
    ) {
        let (values, ids) = row.values.split_at(width);
        let is_confirmed = |id: &u64| self.predictions.get(id).is_some_and(|it| it.is_confirmed);
        let numbers = ids.iter().filter_map(|id| Some(id.as_int()? as u64));
        let numbers = Vec::from_iter(numbers.filter(|number| !is_confirmed(number)));
        let active = |number| self.predictions.get(number).filter(|it| !it.is_withdrawn);
        let predictions: Option<Vec<_>> = numbers.iter().map(active).collect();
        let Some(predictions) = predictions.filter(|predictions| !predictions.is_empty()) else {
            return;
        };

        // The rule can fire only when all the predictions have come true, so use the latest time.
        let last = |time: fn(&OpenPrediction) -> i64| {
            let times = predictions.iter().map(|it| Timestamp::from_millis(time(it)));
            times.fold(row.time, Timestamp::max)
        };
        let earliest = last(|prediction| prediction.earliest);
        let latest = last(|prediction| prediction.latest);
        let probability = predictions.iter().map(|prediction| prediction.probability).product();
        let estimate = Estimate {
            probability,
            earliest,
            expected: earliest + Period::from_millis((latest - earliest).millis() / 2),
            latest,
            reasons: vec![Reason { name: "predicted steps".to_owned(), effect: probability }],
            values: values.to_vec(),
            ..Estimate::default()
        };
        let key = row.key_digest();
        let id = (rule, key, numbers.iter().fold(key, |id, number| mix(id, *number)));
        let predicted = probability >= threshold;
        notify(id, row.time, predicted, AttemptUpdate::Forecast(&estimate), sink);
        let waiting = numbers.len();
        self.open.insert(id, DependentForecast { waiting, predicted, is_withdrawn: false });
        for number in numbers {
            self.predictions.entry(number).and_modify(|prediction| prediction.forecasts.push(id));
        }
    }

    /// Records that the prediction with the id `number` was withdrawn, was confirmed or has failed,
    /// and updates the forecasts that depend on it.
    pub(super) fn update(&mut self, number: u64, kind: InputKind, time: Timestamp, sink: Sink) {
        let Some(prediction) = self.predictions.get_mut(&number) else { return };
        prediction.is_withdrawn |= kind == InputKind::Withdrawn;
        prediction.is_confirmed |= kind == InputKind::Confirmed;
        for id in &prediction.forecasts {
            let Some(forecast) = self.open.get_mut(id) else { continue };
            forecast.waiting =
                forecast.waiting.saturating_sub(usize::from(kind == InputKind::Confirmed));
            if kind == InputKind::Failed || forecast.waiting == 0 {
                self.failing.insert(*id);
            } else if kind == InputKind::Withdrawn
                && forecast.predicted
                && !std::mem::replace(&mut forecast.is_withdrawn, true)
            {
                let update = AttemptUpdate::Withdrawal("a predicted step was withdrawn");
                notify(*id, time, true, update, sink);
            }
        }
        if kind == InputKind::Failed {
            self.predictions.remove(&number);
        }
    }

    /// Ends a key's forecasts as fired, because the rule has really fired for that key.
    pub(super) fn confirm(&mut self, rule: u64, subject: u64, time: Timestamp, sink: Sink) {
        let of_key = (rule, subject, 0)..=(rule, subject, u64::MAX);
        for (id, forecast) in self.open.extract_if(of_key, |_, _| true) {
            notify(id, time, forecast.predicted, AttemptUpdate::Outcome { fired: true }, sink);
        }
    }

    /// Ends the forecasts in `failing` as failed. Call it after all inputs for `time`, so that a
    /// match at that time can still confirm them.
    pub(super) fn close_failing(&mut self, time: Timestamp, sink: Sink) {
        let failed = AttemptUpdate::Outcome { fired: false };
        for id in std::mem::take(&mut self.failing) {
            if let Some(forecast) = self.open.remove(&id) {
                notify(id, time, forecast.predicted, failed, sink);
            }
        }
    }

    pub(super) fn withdraw_all(&mut self, reason: &str, time: Timestamp, sink: Sink) {
        for (id, forecast) in std::mem::take(self).open {
            notify(id, time, forecast.predicted, AttemptUpdate::Withdrawal(reason), sink);
        }
    }
}
