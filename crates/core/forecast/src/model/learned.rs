//! What a model has learned from a rule's ended attempts.
//!
//! A **state** is a set of steps taken, and a **point** is the moment at which an attempt reached
//! one. Each state has a **life table**, which gives the chance of firing by time waited.

use std::collections::BTreeMap;

use portent_event::{Period, Timestamp};
use portent_plan::{RuleOutline, StepSet};
use serde::{Deserialize, Serialize};

use super::attempt::{Attempt, ForecastPoint, InputLayout, NO_BOUND};
use crate::field_estimators::FieldEstimators;
use crate::learn::logistic::logit;
use crate::learn::{Encoded, Example, Learner, ModelInput};
use crate::life_table::{LifeTable, WaitCounts};
use crate::threshold::ThresholdStats;
use crate::waits::Waits;

/// The most states with statistics. Further states start from a probability of one half, and their
/// waiting times are not learned.
const MAX_STATES: usize = 4096;

/// A state's firing rate is a moving average over about this many outcomes. The rate is the prior
/// probability for attempts that have no deadline.
const RATE_MEMORY: f32 = 1_000.0;

/// Everything that a model has learned from ended attempts.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LearnedState {
    pub(super) states: BTreeMap<StepSet, StateStats>,
    /// Adjusts an attempt's probability according to its inputs, such as its events' fields.
    pub(super) learner: Learner,
    /// The precision that each candidate threshold would have had.
    pub(super) thresholds: ThresholdStats,
    /// The number of attempts that have been learned from.
    attempts: usize,
}

/// What has been learned about one state.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct StateStats {
    /// The chance of firing from this state, by time waited.
    pub(super) life: LifeTable,
    /// The time limit (from start to deadline) of the first attempt that had one in this state.
    /// `life` measures waiting times as fractions of it.
    limit: Option<Period>,
    /// How many attempts fired after being in this state. Older attempts count for less.
    fired: f32,
    /// How many attempts ended after being in this state, weighted like `fired`.
    ended: f32,
    /// How long recent attempts took to fire from this state.
    pub(super) waits: Waits,
    /// Estimates the output columns that are still unknown in this state.
    pub(super) estimates: FieldEstimators,
}

/// Buffers that are reused for each forecast.
#[derive(Default)]
pub(super) struct Scratch {
    /// The learner's inputs for one point, each with its id.
    pub(super) inputs: Vec<(u16, ModelInput)>,
    /// `inputs`, converted to the learner's features.
    pub(super) example: Encoded,
    /// The inputs of the regressions that estimate unknown output columns.
    pub(super) numbers: Vec<f64>,
    /// The features of each point of the attempt that is being learned from.
    examples: Vec<Encoded>,
}

impl Scratch {
    /// Fills `numbers` with `time` and the numeric values in `inputs`.
    pub(super) fn gather_numbers(&mut self, time: Timestamp) {
        let number = |(_, input): &(u16, ModelInput)| {
            if let ModelInput::Number(n) = input { Some(*n) } else { None }
        };
        self.numbers.clear();
        self.numbers.push(time.millis() as f64);
        self.numbers.extend(self.inputs.iter().filter_map(number));
    }
}

impl StateStats {
    /// `wait` as a fraction of the time limit. `None` if no attempt in this state has had a limit.
    pub(super) fn fraction_of_limit(&self, wait: Period) -> Option<f32> {
        Some(wait.millis() as f32 / self.limit?.millis() as f32)
    }

    /// The `q` quantile of the wait until a firing, given that the attempt fires within `left`.
    /// `None` if no attempt in this state has had a time limit.
    pub(super) fn quantile(&self, q: f32, left: Period) -> Option<Period> {
        let wait =
            self.life.quantile(q, self.fraction_of_limit(left)?) * self.limit?.millis() as f32;
        Some(Period::from_millis(wait as i64))
    }

    /// The probability of firing by the deadline of `point`, before the attempt's inputs are taken
    /// into account.
    fn probability(&self, point: &ForecastPoint) -> f32 {
        match point.deadline.and_then(|deadline| self.fraction_of_limit(deadline - point.time)) {
            Some(left) => self.life.probability(left),
            None => (self.fired + 0.5) / (self.ended + 1.0),
        }
    }

    /// How long the attempt has waited since `point` without firing, as a fraction of the limit.
    /// A failed or open attempt counts until `now` or its deadline, whichever is first. `None`
    /// without a deadline or a known limit.
    fn time_waited(&self, attempt: &Attempt, point: &ForecastPoint, now: Timestamp) -> Option<f32> {
        let until = attempt.ended_at.filter(|_| attempt.row.is_some()).unwrap_or(now);
        self.fraction_of_limit(until.min(point.deadline?) - point.time)
    }
}

impl LearnedState {
    /// The statistics of a point's state, added if the state is new. `None` if it is new and there
    /// are already [`MAX_STATES`].
    fn stats(&mut self, attempt: &Attempt, point: &ForecastPoint) -> Option<&mut StateStats> {
        let has_room = self.states.len() < MAX_STATES || self.states.contains_key(&point.state);
        let stats = has_room.then(|| self.states.entry(point.state).or_default())?;
        stats.limit = stats.limit.or(attempt.time_limit(point).filter(|limit| limit.millis() > 0));
        Some(stats)
    }

    /// Encodes the features of `attempt.points[at]` into `out`. Leaves the raw values in `inputs`.
    pub(super) fn encode(
        &self,
        attempt: &Attempt,
        at: usize,
        layout: &InputLayout,
        inputs: &mut Vec<(u16, ModelInput)>,
        out: &mut Encoded,
    ) {
        let point = &attempt.points[at];
        let prior = match (attempt.sample, self.states.get(&point.state)) {
            (Some(sample), _) => sample.prior,
            (None, Some(stats)) => logit(stats.probability(point)),
            (None, None) => 0.0,
        };
        attempt.inputs_at(at, layout, inputs);
        self.learner.encode(&Example { state: point.state, prior, inputs }, out);
    }

    /// If the attempt fired, records the time from each of its points to the firing.
    pub(super) fn learn_waits(&mut self, attempt: &Attempt) {
        let Some(fired_at) = attempt.ended_at.filter(|_| attempt.row.is_some()) else { return };
        for point in &attempt.points {
            if let Some(stats) = self.stats(attempt, point) {
                stats.waits.add(fired_at - point.time);
            }
        }
    }

    /// Updates the statistics and the learner with one ended attempt.
    pub(super) fn learn(
        &mut self,
        attempt: &Attempt,
        outline: &RuleOutline,
        layout: &InputLayout,
        scratch: &mut Scratch,
    ) {
        let fired = attempt.row.is_some();
        let count = attempt.points.len();
        self.attempts = self.attempts.saturating_add(1);
        self.learn_waits(attempt);
        if scratch.examples.len() < count {
            scratch.examples.resize_with(count, Encoded::default);
        }
        // Encode all points before training the learner on any. Otherwise the outcome would leak
        // into the features of the later points.
        for (at, point) in attempt.points.iter().enumerate() {
            self.encode(attempt, at, layout, &mut scratch.inputs, &mut scratch.examples[at]);
            self.learner.update_scalers(&scratch.inputs);
            let Some(stats) = self.stats(attempt, point) else { continue };
            stats.ended += 1.0 - stats.ended / RATE_MEMORY;
            stats.fired += f32::from(fired) - stats.fired / RATE_MEMORY;
            if let Some(wait) = stats.time_waited(attempt, point, NO_BOUND) {
                stats.life.fresh.add(wait, fired);
            }
            if let Some(row) = attempt.row.as_ref().filter(|_| point.pending != 0) {
                scratch.gather_numbers(point.time);
                stats.estimates.add(point.pending, &scratch.numbers, row);
            }
        }
        let weight = attempt.sample.map_or(1.0, |sample| sample.weight);
        for (point, example) in attempt.points.iter().zip(&scratch.examples) {
            self.learner.learn(example, point.expert_outputs, fired, weight);
        }
        if outline.precision.is_some() {
            let peak = attempt.points.iter().map(|point| point.probability).fold(0.0, f64::max);
            let floor = attempt.sample.map_or(0.0, |sample| sample.floor);
            self.thresholds.add(floor, peak as f32, fired);
        }
    }

    /// Whether [`Self::refresh`] is due. `unfinished` is the number of attempts that have not been
    /// learned from yet. A refresh reads them all, so the more there are, the more forecasts pass
    /// between refreshes. Refreshes are more frequent while few attempts have been learned from.
    pub(super) fn is_stale(&self, forecasts_since: usize, unfinished: usize) -> bool {
        let interval =
            if self.attempts < 4 * unfinished { unfinished / 16 } else { 2 * unfinished };
        forecasts_since > interval + (self.attempts / 32).min(64) + self.states.len() / 16
    }

    /// Recomputes each state's chance of firing by time waited. `unfinished` has the attempts that
    /// have not been learned from yet, whether open or ended. Each counts for its wait up to `now`,
    /// its deadline or its firing, whichever is first.
    pub(super) fn refresh<'a>(
        &mut self,
        unfinished: impl Iterator<Item = &'a Attempt>,
        now: Timestamp,
    ) {
        // A state that has no time limit yet takes it from the attempt with the longest one, so
        // that the choice does not depend on the order of the attempts.
        let mut first_seen: BTreeMap<StepSet, (Option<Period>, &Attempt, &ForecastPoint)> =
            BTreeMap::new();
        let mut counts: BTreeMap<StepSet, WaitCounts> = BTreeMap::new();
        for attempt in unfinished {
            let fired = attempt.row.is_some();
            for point in &attempt.points {
                let known = self.states.get(&point.state);
                match known.and_then(|stats| stats.time_waited(attempt, point, now)) {
                    Some(wait) => counts.entry(point.state).or_default().add(wait, fired),
                    None => {
                        let own = (attempt.time_limit(point), attempt, point);
                        let longest = first_seen.entry(point.state).or_insert(own);
                        if own.0 > longest.0 {
                            *longest = own;
                        }
                    }
                }
            }
        }
        for (_, attempt, point) in first_seen.into_values() {
            self.stats(attempt, point);
        }
        for (state, stats) in &mut self.states {
            stats.life.refresh(&counts.remove(state).unwrap_or_default());
        }
    }
}
