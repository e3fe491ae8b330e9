//! What a rule's attempts have taught, apart from any that is still open.

use std::collections::BTreeMap;

use portent_event::{Period, Timestamp};
use portent_plan::{Outline, StepSet};
use serde::{Deserialize, Serialize};

use super::attempt::{Attempt, Layout, Point};
use crate::estimates::Estimates;
use crate::learn::{Case, Encoded, Input, Learner, logit};
use crate::life_table::{LifeTable, Tally};
use crate::threshold::Thresholds;
use crate::waits::Waits;

/// States first seen after this many start from an even chance, and have no interval of their own.
const MAX_STATES: usize = 4096;

/// How many outcomes a state's rate is made of, where there is no deadline.
const RATE_MEMORY: f32 = 1_000.0;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Knowledge {
    pub(super) states: BTreeMap<StepSet, Lore>,
    pub(super) learner: Learner,
    pub(super) thresholds: Thresholds,
    attempts: usize,
}

/// What is known of one state.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Lore {
    pub(super) life: LifeTable,
    /// The life table's unit: the whole time limit of the first attempt that had one here.
    limit: Option<Period>,
    fired: f32,
    ended: f32,
    pub(super) waits: Waits,
    pub(super) estimates: Estimates,
}

/// Memory that is used again for each forecast.
#[derive(Default)]
pub(super) struct Scratch {
    pub(super) inputs: Vec<(u16, Input)>,
    pub(super) case: Encoded,
    pub(super) numbers: Vec<f64>,
    cases: Vec<Encoded>,
}

impl Scratch {
    /// Gathers the numbers that fields are estimated from: the time, and those among the inputs.
    pub(super) fn gather_numbers(&mut self, time: Timestamp) {
        let number =
            |(_, input): &(u16, Input)| if let Input::Number(n) = input { Some(*n) } else { None };
        self.numbers.clear();
        self.numbers.push(time.millis() as f64);
        self.numbers.extend(self.inputs.iter().filter_map(number));
    }
}

impl Lore {
    /// A wait as the life table measures it.
    pub(super) fn share(&self, wait: Period) -> Option<f32> {
        Some(wait.millis() as f32 / self.limit?.millis() as f32)
    }

    /// From the life table, the wait by which a share of the firings have come.
    pub(super) fn quantile(&self, share: f32, left: Period) -> Option<Period> {
        let wait = self.life.quantile(share, self.share(left)?) * self.limit?.millis() as f32;
        Some(Period::from_millis(wait as i64))
    }

    fn chance(&self, point: &Point) -> f32 {
        match point.deadline.and_then(|deadline| self.share(deadline - point.time)) {
            Some(left) => self.life.chance(left),
            None => (self.fired + 0.5) / (self.ended + 1.0),
        }
    }

    /// How long an attempt has been at risk of firing since a point. One that has failed would not
    /// have fired by its deadline either.
    fn exposure(&self, attempt: &Attempt, point: &Point, now: Timestamp) -> Option<f32> {
        let until = attempt.ended_at.filter(|_| attempt.row.is_some()).unwrap_or(now);
        self.share(until.min(point.deadline?) - point.time)
    }
}

impl Knowledge {
    fn lore(&mut self, attempt: &Attempt, point: &Point) -> Option<&mut Lore> {
        let has_room = self.states.len() < MAX_STATES || self.states.contains_key(&point.state);
        let lore = has_room.then(|| self.states.entry(point.state).or_default())?;
        let limit = point.deadline.map(|deadline| deadline - attempt.points[0].time);
        lore.limit = lore.limit.or(limit.filter(|limit| limit.millis() > 0));
        Some(lore)
    }

    /// Leaves the point's inputs in `inputs`.
    pub(super) fn encode(
        &self,
        attempt: &Attempt,
        at: usize,
        layout: &Layout,
        inputs: &mut Vec<(u16, Input)>,
        out: &mut Encoded,
    ) {
        let point = &attempt.points[at];
        let prior = match (attempt.sample, self.states.get(&point.state)) {
            (Some(sample), _) => sample.prior,
            (None, Some(lore)) => logit(lore.chance(point)),
            (None, None) => 0.0,
        };
        attempt.inputs_at(at, layout, inputs);
        self.learner.encode(&Case { state: point.state, prior, inputs }, out);
    }

    pub(super) fn learn_waits(&mut self, attempt: &Attempt) {
        let Some(fired_at) = attempt.ended_at.filter(|_| attempt.row.is_some()) else { return };
        for point in &attempt.points {
            if let Some(lore) = self.lore(attempt, point) {
                lore.waits.add(fired_at - point.time);
            }
        }
    }

    pub(super) fn learn(
        &mut self,
        attempt: &Attempt,
        outline: &Outline,
        layout: &Layout,
        scratch: &mut Scratch,
    ) {
        let (fired, count) = (attempt.row.is_some(), attempt.points.len());
        self.attempts = self.attempts.saturating_add(1);
        self.learn_waits(attempt);
        if scratch.cases.len() < count {
            scratch.cases.resize_with(count, Encoded::default);
        }
        // Every point is read before any is learned from, or the later ones would see the answer.
        for (at, point) in attempt.points.iter().enumerate() {
            self.encode(attempt, at, layout, &mut scratch.inputs, &mut scratch.cases[at]);
            self.learner.observe(&scratch.inputs);
            let Some(lore) = self.lore(attempt, point) else { continue };
            lore.ended += 1.0 - lore.ended / RATE_MEMORY;
            lore.fired += f32::from(fired) - lore.fired / RATE_MEMORY;
            if let Some(wait) = lore.exposure(attempt, point, super::NO_BOUND) {
                lore.life.fresh.add(wait, fired);
            }
            if let Some(row) = attempt.row.as_ref().filter(|_| point.pending != 0) {
                scratch.gather_numbers(point.time);
                lore.estimates.add(point.pending, &scratch.numbers, row);
            }
        }
        let weight = attempt.sample.map_or(1.0, |sample| sample.weight);
        for (point, case) in attempt.points.iter().zip(&scratch.cases) {
            self.learner.learn(case, point.opinions, fired, weight);
        }
        if outline.precision.is_some() {
            let peak = attempt.points.iter().map(|point| point.probability).fold(0.0, f64::max);
            let floor = attempt.sample.map_or(0.0, |sample| sample.floor);
            self.thresholds.add(floor, peak as f32, fired);
        }
    }

    /// A refresh reads every unsettled attempt, so it waits for forecasts in proportion to them. It
    /// is most often needed while they are most of what there is to go by.
    pub(super) fn is_stale(&self, forecasts_since: usize, unsettled: usize) -> bool {
        let share = if self.attempts < 4 * unsettled { unsettled / 16 } else { 2 * unsettled };
        forecasts_since > share + (self.attempts / 32).min(64) + self.states.len() / 16
    }

    /// Brings the life tables up to `now`.
    pub(super) fn refresh<'a>(
        &mut self,
        unsettled: impl Iterator<Item = &'a Attempt>,
        now: Timestamp,
    ) {
        // A state's unit must not depend on the order in which the attempts come.
        let mut first_seen: BTreeMap<StepSet, (Option<Period>, &Attempt, &Point)> = BTreeMap::new();
        let mut tallies: BTreeMap<StepSet, Tally> = BTreeMap::new();
        for attempt in unsettled {
            for point in &attempt.points {
                match self
                    .states
                    .get(&point.state)
                    .and_then(|lore| lore.exposure(attempt, point, now))
                {
                    Some(wait) => {
                        tallies.entry(point.state).or_default().add(wait, attempt.row.is_some())
                    }
                    None => {
                        let limit =
                            point.deadline.map(|deadline| deadline - attempt.points[0].time);
                        let longest =
                            first_seen.entry(point.state).or_insert((limit, attempt, point));
                        if limit > longest.0 {
                            *longest = (limit, attempt, point);
                        }
                    }
                }
            }
        }
        for (_, attempt, point) in first_seen.into_values() {
            self.lore(attempt, point);
        }
        for (state, lore) in &mut self.states {
            lore.life.refresh(&tallies.remove(state).unwrap_or_default());
        }
    }
}
