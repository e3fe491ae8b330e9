//! Makes the forecast for an attempt's latest point. A point is a set of steps that the attempt has
//! reached, with its time and deadline.

use portent_engine::AttemptId;
use portent_event::Period;
use portent_plan::StepSet;

use super::attempt::{Attempt, ForecastPoint, NO_BOUND};
use super::learned::StateStats;
use super::{AttemptUpdate, ForecastMethod, Model, Notice, ProgressReport, Reason, Sink};
use crate::learn::logistic::{logit, sigmoid};

/// A prediction is withdrawn once its probability is under this fraction of the threshold. The gap
/// is hysteresis: it keeps a new prediction from being withdrawn at once.
const WITHDRAW_BELOW: f64 = 0.5;

/// The most inputs that a forecast lists as its reasons.
const MAX_REASONS: usize = 3;
/// An input that changes the probability by less than this is not given as a reason.
const LEAST_EFFECT: f64 = 0.01;

/// Replaces the contents of `list` with `items`. `set` overwrites each old element in place, so
/// that its memory is reused.
fn refill<T: Default, S>(
    list: &mut Vec<T>,
    items: impl Iterator<Item = S>,
    set: impl Fn(&mut T, S),
) {
    let mut length = 0;
    for item in items {
        if length == list.len() {
            list.push(T::default());
        }
        set(&mut list[length], item);
        length += 1;
    }
    list.truncate(length);
}

/// The time from `point` until its deadline, or until [`NO_BOUND`] if it has none.
fn time_left(point: &ForecastPoint) -> Period {
    point.deadline.unwrap_or(NO_BOUND).max(point.time) - point.time
}

/// The `q` quantile of the wait from `point` until a firing, given that the attempt fires by its
/// deadline. `None` if too little has been learned.
fn quantile(stats: Option<&StateStats>, point: &ForecastPoint, q: f64) -> Option<Period> {
    let (stats, left) = (stats?, time_left(point));
    stats.waits.quantile(q, left).or_else(|| stats.quantile(q as f32, left))
}

impl Model {
    /// Forecasts an attempt's latest point, and stores the attempt as open. Sends `sink` the
    /// forecast if it is to be reported, and makes or schedules any withdrawal. `trend` has the
    /// 10%, 50% and 90% quantiles of the wait, if a window rule's trend gives them.
    pub(super) fn forecast(
        &mut self,
        id: AttemptId,
        mut attempt: Box<Attempt>,
        progress: &ProgressReport,
        trend: Option<[Period; 3]>,
        sink: Sink,
    ) {
        let state = &mut self.state;
        let at = attempt.points.len() - 1;
        let (learned, scratch) = (&state.learned, &mut self.scratch);
        attempt.timers(id).for_each(|timer| _ = state.timers.remove(&timer));
        let stats = learned.states.get(&attempt.state());
        let left = time_left(attempt.last());
        let mut waits = trend;
        if self.method == ForecastMethod::Paper {
            attempt.points[at].probability = state.graph.probability(attempt.state());
            waits = stats.and_then(|stats| stats.waits.deciles());
        } else {
            learned.encode(&attempt, at, &self.layout, &mut scratch.inputs, &mut scratch.example);
            let (probability, expert_outputs) = learned.learner.predict(&scratch.example);
            let point = &mut attempt.points[at];
            // Round to four decimals. Further digits would be noise, and long to print.
            point.probability = (f64::from(probability) * 1e4).round() / 1e4;
            point.expert_outputs = expert_outputs;
            let wait = |q| quantile(stats, point, q);
            waits = waits.or_else(|| Some([wait(0.1)?, wait(0.5)?, wait(0.9)?]));
            state.unrefreshed += usize::from(attempt.sample.is_none());
        }
        let whole = [Period::default(), Period::from_millis(left.millis() / 2), left];
        let [earliest, expected, latest] =
            waits.unwrap_or(whole).map(|wait| progress.time + wait.clamp(Period::default(), left));
        (attempt.points[at].earliest, attempt.points[at].latest) = (earliest, latest);

        let (probability, threshold) = (attempt.last().probability, state.scorecard.threshold);
        let may_be_first =
            attempt.predicted_at.is_none() && !attempt.sample.is_some_and(|s| s.is_preceded);
        let predicted = may_be_first && probability >= threshold;
        if predicted {
            attempt.predicted_at = Some(progress.time);
        }
        let is_revocable = attempt.is_active_prediction() && self.method == ForecastMethod::Learned;
        let least = self.least_probability();
        attempt.stale_at = None;
        if is_revocable && attempt.sample.is_none() && probability >= least && least > 0.0 {
            // Schedule the prediction's withdrawal for when waiting has lowered its probability to
            // `least`. After a wait, the odds of firing are multiplied by the fraction of past
            // firings that took even longer. `to_come` is the fraction that gives `least`.
            let to_come = least / (1.0 - least) * (1.0 - probability) / probability;
            let stats = self.state.learned.states.get(&attempt.state());
            let wait = quantile(stats, attempt.last(), 1.0 - to_come).filter(|wait| *wait < left);
            attempt.stale_at = wait.map(|wait| (progress.time + wait).max(expected));
        }
        if predicted || self.reports_all {
            let estimate = &mut self.estimate;
            (estimate.probability, estimate.earliest) = (probability, earliest);
            (estimate.expected, estimate.latest) = (expected, latest);
            self.describe(&attempt, progress);
            let update = AttemptUpdate::Forecast(&self.estimate);
            sink(Notice { attempt: id, time: progress.time, predicted, update });
        }
        self.state.timers.extend(attempt.timers(id));
        self.state.open.insert(id, attempt);
        if is_revocable && probability < least {
            self.withdraw(id, progress.time, "it has become unlikely", sink);
        }
    }

    /// The probability below which a prediction is withdrawn.
    pub(super) fn least_probability(&self) -> f64 {
        self.state.scorecard.threshold * WITHDRAW_BELOW
    }

    /// Fills in the missing steps, the values and the reasons of `self.estimate`. These are
    /// computed only for a forecast that is reported.
    fn describe(&mut self, attempt: &Attempt, progress: &ProgressReport) {
        let estimate = &mut self.estimate;
        let taken = attempt.state();
        let branch = self.outline.branches.iter().find(|branch| *branch & taken != 0);
        let missing = branch.map_or(0, |branch| branch & !taken);
        let steps = self.outline.steps.iter().zip(0..StepSet::BITS);
        let names = steps.filter(|(_, bit)| missing >> bit & 1 == 1).map(|(step, _)| &step.name);
        refill(&mut estimate.missing, names, String::clone_from);
        progress.values.clone_into(&mut estimate.values);
        estimate.estimated = 0;
        if self.method == ForecastMethod::Paper {
            return;
        }
        let learned = &self.state.learned;
        if let Some(stats) = learned.states.get(&taken).filter(|_| progress.pending != 0) {
            self.scratch.gather_numbers(progress.time);
            estimate.estimated =
                stats.estimates.fill(progress.pending, &self.scratch.numbers, &mut estimate.values);
        }

        let start = if attempt.sample.is_some() { "the trend" } else { "the steps so far" };
        let mut effects: smallvec::SmallVec<[(&str, f32); 16]> = smallvec::smallvec![];
        for (input, effect) in learned.learner.effects(&self.scratch.example) {
            let name = input.and_then(|input| self.layout.names.get(usize::from(input)));
            let name = name.map_or(start, String::as_str);
            match effects.iter_mut().find(|(known, _)| *known == name) {
                Some((_, sum)) => *sum += effect,
                None => effects.push((name, effect)),
            }
        }
        effects.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
        let log_odds = logit(estimate.probability as f32);
        let reasons = effects.into_iter().take(MAX_REASONS).map(|(name, effect)| {
            let effect = f64::from(sigmoid(log_odds) - sigmoid(log_odds - effect));
            (name, (effect * 100.0).round() / 100.0)
        });
        let significant = reasons.filter(|(_, effect)| effect.abs() >= LEAST_EFFECT);
        refill(&mut estimate.reasons, significant, |reason: &mut Reason, (name, effect)| {
            name.clone_into(&mut reason.name);
            reason.effect = effect;
        });
    }
}
