//! Where a window or threshold rule's comparisons stand, and where they are heading.

use portent_event::Timestamp;
use portent_plan::Horizon;
use serde::{Deserialize, Serialize};

use crate::learn::Input;

/// How far back the quick line and the slow line look, in horizons.
const MEMORIES: [f64; 2] = [0.25, 2.0];

/// A line is trusted no further than this many standard deviations.
const MAX_SCORE: f64 = 6.0;

/// This many readings in a row, far off the line, are a jump, such as a refill. Fewer are glitches.
const JUMP_READINGS: u8 = 3;

/// A straight line through readings that fade with age. Time is in horizons, and now is 0.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Line {
    weight: f64,
    time: f64,
    value: f64,
    /// Sums of products of the distances from those means.
    time_time: f64,
    time_value: f64,
    value_value: f64,
}

impl Line {
    fn age(&mut self, elapsed: f64, memory: f64) {
        // Sparse readings fade by their number instead, so that a line always rests on several.
        let kept = (-elapsed / memory).exp().max(0.8);
        self.time -= elapsed;
        for sum in
            [&mut self.weight, &mut self.time_time, &mut self.time_value, &mut self.value_value]
        {
            *sum *= kept;
        }
    }

    fn add(&mut self, value: f64) {
        self.weight += 1.0;
        let (time_step, value_step) = (-self.time, value - self.value);
        self.time += time_step / self.weight;
        self.value += value_step / self.weight;
        self.time_time -= time_step * self.time;
        self.time_value += time_step * (value - self.value);
        self.value_value += value_step * (value - self.value);
    }

    fn slope(&self) -> f64 {
        if self.time_time > 0.0 { self.time_value / self.time_time } else { 0.0 }
    }

    fn at(&self, time: f64) -> f64 {
        self.value + self.slope() * (time - self.time)
    }

    /// The standard deviation of a reading about the line at a time. None until it can be told.
    fn doubt(&self, time: f64) -> Option<f64> {
        (self.weight > 3.0 && self.time_time > 0.0).then(|| {
            let scatter = (self.value_value - self.slope() * self.time_value).max(0.0);
            let reach = 1.0 + 1.0 / self.weight + (time - self.time).powi(2) / self.time_time;
            (scatter / (self.weight - 2.0) * reach).sqrt().max(1e-9 * self.value.abs()).max(1e-100)
        })
    }

    /// How many standard deviations the line is above zero at a time.
    fn score(&self, time: f64) -> Option<f64> {
        Some((self.at(time) / self.doubt(time)?).clamp(-MAX_SCORE, MAX_SCORE))
    }
}

/// One comparison's margin, which is positive where the comparison holds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Margin {
    latest: Option<f64>,
    lines: [Line; 2],
    strays: u8,
}

impl Margin {
    fn add(&mut self, elapsed: f64, value: f64) {
        self.lines.iter_mut().zip(MEMORIES).for_each(|(line, memory)| line.age(elapsed, memory));
        self.latest = Some(value).filter(|value| value.abs() < 1e100);
        let Some(value) = self.latest else { return };
        let slow = &self.lines[1];
        let is_stray =
            |doubt: f64| slow.weight > 10.0 && (value - slow.at(0.0)).abs() > 10.0 * doubt;
        self.strays = if slow.doubt(0.0).is_some_and(is_stray) { self.strays + 1 } else { 0 };
        if self.strays == JUMP_READINGS {
            *self = Self { latest: self.latest, ..Self::default() };
        }
        if self.strays == 0 {
            self.lines.iter_mut().for_each(|line| line.add(value));
        }
    }

    /// By one line, how sure it is that the comparison holds at some time within the horizon.
    fn prospect(&self, line: usize) -> f64 {
        let line = &self.lines[line];
        match line.score(0.0).zip(line.score(1.0)) {
            Some((now, then)) => now.max(then),
            None if self.latest.is_some_and(|margin| margin > 0.0) => 1.0,
            None => -1.0,
        }
    }

    /// When the slow line reaches zero, and the standard deviation of that time.
    fn crossing(&self) -> Option<(f64, f64)> {
        let line = &self.lines[1];
        if line.at(0.0) >= 0.0 {
            return Some((0.0, 0.0));
        }
        let time = -line.at(0.0) / line.slope();
        let doubt = line.doubt(time)? / line.slope();
        (line.slope() > 0.0).then_some((time, doubt))
    }
}

/// The margins of one key and group.
#[derive(Serialize, Deserialize)]
pub(crate) struct Trends {
    margins: Vec<Margin>,
    pub(crate) time: Timestamp,
    /// The time between the last two readings, in horizons.
    gap: f64,
}

fn members(way: u32) -> impl Iterator<Item = usize> {
    (0..u32::BITS as usize).filter(move |comparison| way >> comparison & 1 == 1)
}

impl Trends {
    /// How many inputs each comparison gives.
    pub(crate) const INPUTS: usize = 3;

    pub(crate) fn new(time: Timestamp, horizon: &Horizon) -> Self {
        Self { margins: vec![Margin::default(); horizon.comparisons.len()], time, gap: 0.0 }
    }

    pub(crate) fn add(&mut self, time: Timestamp, values: &[f64], horizon: &Horizon) {
        let elapsed = (time - self.time).millis().max(0) as f64 / horizon.within.millis() as f64;
        (self.time, self.gap) = (self.time.max(time), elapsed);
        self.margins.iter_mut().zip(values).for_each(|(margin, value)| margin.add(elapsed, *value));
    }

    fn of_way(&self, way: u32) -> impl Iterator<Item = &Margin> {
        members(way).filter_map(|comparison| self.margins.get(comparison))
    }

    /// The prospect of the likeliest way, which is that of its least likely comparison.
    pub(crate) fn prospect(&self, horizon: &Horizon, line: usize) -> f64 {
        let weakest =
            |way: &u32| self.of_way(*way).map(|m| m.prospect(line)).fold(MAX_SCORE, f64::min);
        horizon.ways.iter().map(weakest).fold(-MAX_SCORE, f64::max)
    }

    /// For each comparison: its margin, how fast that moves, and how much it scatters.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = Input> {
        let numbers =
            self.margins.iter().flat_map(|Margin { latest, lines: [quick, slow], .. }| {
                [*latest, Some(quick.slope()), slow.doubt(0.0)]
            });
        numbers.map(|number| Input::Number(number.unwrap_or(f64::NAN)))
    }

    /// The 10%, 50% and 90% points of the wait, in horizons, if the lines clearly lead to a firing.
    pub(crate) fn wait(&self, horizon: &Horizon) -> Option<[f64; 3]> {
        let slowest = |way: &u32| {
            self.of_way(*way).try_fold((0.0, 0.0), |slowest: (f64, f64), margin| {
                margin.crossing().map(|own| if own.0 > slowest.0 { own } else { slowest })
            })
        };
        let (time, doubt) =
            horizon.ways.iter().filter_map(slowest).min_by(|a, b| a.0.total_cmp(&b.0))?;
        // The rule fires on the first reading after the crossing.
        let spread = 1.28 * doubt;
        (time > 0.0 && time < 1.0 + spread && doubt < 0.25).then_some([
            time - spread,
            time + self.gap / 2.0,
            time + spread + self.gap,
        ])
    }
}
