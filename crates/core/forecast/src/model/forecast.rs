//! Makes the forecast for an attempt's latest point.

use portent_engine::AttemptId;
use portent_event::{Period, Timestamp, Value};
use portent_plan::StepSet;

use super::attempt::{Attempt, Point};
use super::knowledge::Lore;
use super::{Method, Model, NO_BOUND, News, Notice, Observation, Sink};
use crate::learn::{logit, sigmoid};

/// A prediction is withdrawn once its probability is under this share of the threshold. The gap
/// keeps one that has only just been made from being taken back at once.
const WITHDRAW_BELOW: f64 = 0.5;

const MAX_REASONS: usize = 3;
const LEAST_EFFECT: f64 = 0.01;

/// The chance that an open attempt fires, when, why, and with what.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Estimate {
    /// The chance that it fires.
    pub probability: f64,
    /// If it fires, there is an 80% chance that it does so from this time to `latest`.
    pub earliest: Timestamp,
    /// It is as likely to fire before this time as after.
    pub expected: Timestamp,
    /// The end of the range. It is the end of the year 9999 if nothing bounds the wait.
    pub latest: Timestamp,
    /// The names of the steps that have yet to come.
    pub missing: Vec<String>,
    /// What weighs most, the heaviest first.
    pub reasons: Vec<Reason>,
    /// The row that the rule would give, with null for what is neither known nor estimated.
    pub values: Vec<Value>,
    /// Bit `n` is set if value `n` is an estimate.
    pub estimated: u64,
}

/// Something that makes a firing more likely, or less.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reason {
    /// A step's field, a comparison, or a few words.
    pub name: String,
    /// The probability, less what it would be without this.
    pub effect: f64,
}

impl Estimate {
    /// Of the rule's columns, those whose values are estimates.
    pub fn estimated_among<'a, T>(
        &self,
        columns: &'a [T],
    ) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let (estimated, numbered) = (self.estimated, columns.iter().zip(0..u64::BITS));
        numbered.filter(move |(_, bit)| estimated >> bit & 1 == 1).map(|(column, _)| column)
    }
}

/// Fills a list again, and keeps the memory that its items hold.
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

fn time_left(point: &Point) -> Period {
    point.deadline.unwrap_or(NO_BOUND).max(point.time) - point.time
}

/// The wait by which a share of the firings that there is still time for have come.
fn quantile(lore: Option<&Lore>, point: &Point, share: f64) -> Option<Period> {
    let (lore, left) = (lore?, time_left(point));
    lore.waits.quantile(share, left).or_else(|| lore.quantile(share as f32, left))
}

impl Model {
    /// `trend` is the 10%, 50% and 90% points of the wait, where a window rule's trend tells them.
    pub(super) fn forecast(
        &mut self,
        id: AttemptId,
        mut attempt: Box<Attempt>,
        seen: &Observation,
        trend: Option<[Period; 3]>,
        sink: Sink,
    ) {
        let (state, at) = (&mut self.state, attempt.points.len() - 1);
        let (knowledge, scratch) = (&state.knowledge, &mut self.scratch);
        attempt.timers(id).for_each(|timer| _ = state.timers.remove(&timer));
        let lore = knowledge.states.get(&attempt.state());
        let left = time_left(attempt.last());
        let mut waits = trend;
        if self.method == Method::Paper {
            attempt.points[at].probability = state.graph.probability(attempt.state());
            waits = lore.and_then(|lore| lore.waits.deciles());
        } else {
            knowledge.encode(&attempt, at, &self.layout, &mut scratch.inputs, &mut scratch.case);
            let (probability, opinions) = knowledge.learner.predict(&scratch.case);
            let point = &mut attempt.points[at];
            // Further digits would be noise, and long to print.
            point.probability = (f64::from(probability) * 1e4).round() / 1e4;
            point.opinions = opinions;
            let wait = |share| quantile(lore, point, share);
            waits = waits.or_else(|| Some([wait(0.1)?, wait(0.5)?, wait(0.9)?]));
            state.unrefreshed += usize::from(attempt.sample.is_none());
        }
        let whole = [Period::default(), Period::from_millis(left.millis() / 2), left];
        let [earliest, expected, latest] =
            waits.unwrap_or(whole).map(|wait| seen.time + wait.clamp(Period::default(), left));
        (attempt.points[at].earliest, attempt.points[at].latest) = (earliest, latest);

        let (probability, threshold) = (attempt.last().probability, state.scorecard.threshold);
        let may_be_first =
            attempt.predicted_at.is_none() && !attempt.sample.is_some_and(|s| s.is_preceded);
        let predicted = may_be_first && probability >= threshold;
        if predicted {
            attempt.predicted_at = Some(seen.time);
        }
        let is_revocable = attempt.stands() && self.method == Method::Learned;
        let least = self.least_probability();
        attempt.stale_at = None;
        if is_revocable && attempt.sample.is_none() && probability >= least && least > 0.0 {
            // By Bayes' rule, the odds shrink with the share of the firings that are still to come.
            let to_come = least / (1.0 - least) * (1.0 - probability) / probability;
            let lore = self.state.knowledge.states.get(&attempt.state());
            let wait = quantile(lore, attempt.last(), 1.0 - to_come).filter(|wait| *wait < left);
            attempt.stale_at = wait.map(|wait| (seen.time + wait).max(expected));
        }
        if predicted || self.tells_all {
            let estimate = &mut self.estimate;
            (estimate.probability, estimate.earliest) = (probability, earliest);
            (estimate.expected, estimate.latest) = (expected, latest);
            self.describe(&attempt, seen);
            sink(Notice {
                attempt: id,
                time: seen.time,
                predicted,
                news: News::Forecast(&self.estimate),
            });
        }
        self.state.timers.extend(attempt.timers(id));
        self.state.open.insert(id, attempt);
        if is_revocable && probability < least {
            self.withdraw(id, seen.time, "it has become unlikely", sink);
        }
    }

    /// Below this, a prediction is withdrawn.
    pub(super) fn least_probability(&self) -> f64 {
        self.state.scorecard.threshold * WITHDRAW_BELOW
    }

    /// Works out the parts of the estimate that only a reader needs.
    fn describe(&mut self, attempt: &Attempt, seen: &Observation) {
        let (estimate, taken) = (&mut self.estimate, attempt.state());
        let branch = self.outline.branches.iter().find(|branch| *branch & taken != 0);
        let missing = branch.map_or(0, |branch| branch & !taken);
        let steps = self.outline.steps.iter().zip(0..StepSet::BITS);
        let names = steps.filter(|(_, bit)| missing >> bit & 1 == 1).map(|(step, _)| &step.name);
        refill(&mut estimate.missing, names, String::clone_from);
        seen.values.clone_into(&mut estimate.values);
        estimate.estimated = 0;
        if self.method == Method::Paper {
            return;
        }
        let knowledge = &self.state.knowledge;
        if let Some(lore) = knowledge.states.get(&taken).filter(|_| seen.pending != 0) {
            self.scratch.gather_numbers(seen.time);
            estimate.estimated =
                lore.estimates.fill(seen.pending, &self.scratch.numbers, &mut estimate.values);
        }

        let start = if attempt.sample.is_some() { "the trend" } else { "the steps so far" };
        let mut effects: smallvec::SmallVec<[(&str, f32); 16]> = smallvec::smallvec![];
        for (input, effect) in knowledge.learner.effects(&self.scratch.case) {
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
        let telling = reasons.filter(|(_, effect)| effect.abs() >= LEAST_EFFECT);
        refill(&mut estimate.reasons, telling, |reason: &mut Reason, (name, effect)| {
            name.clone_into(&mut reason.name);
            reason.effect = effect;
        });
    }
}
