//! Fits linear trends to the margins of a window or threshold rule's comparisons.
//!
//! A **margin** is how far a comparison is past its limit, and is negative while it does not hold.
//! Each margin gets two trend lines: a **quick** one with a short memory, and a **slow** one with a
//! long memory. Time is measured in **forecast horizons**: multiples of the `within` of
//! `@anticipate`.

use portent_event::Timestamp;
use portent_plan::ForecastHorizon;
use serde::{Deserialize, Serialize};

use crate::learn::ModelInput;

/// How long the quick line and the slow line remember a reading (the time constant of its decay),
/// in forecast horizons.
const MEMORIES: [f64; 2] = [0.25, 2.0];

/// The largest magnitude that [`TrendLine::score`] returns, in standard errors.
const MAX_SCORE: f64 = 6.0;

/// This many consecutive outliers are taken for a level shift, such as a refilled tank, and restart
/// the trend lines. Fewer are ignored.
const JUMP_READINGS: u8 = 3;

/// A least-squares line with exponentially decaying weights. Times are in forecast horizons,
/// relative to the latest reading.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct TrendLine {
    /// The sum of the readings' weights.
    weight: f64,
    /// The weighted mean of the readings' times.
    time: f64,
    /// The weighted mean of the readings' values.
    value: f64,
    /// The weighted sum of squared deviations from the mean time.
    time_time: f64,
    /// The weighted sum of products of the deviations from the mean time and the mean value.
    time_value: f64,
    /// The weighted sum of squared deviations from the mean value.
    value_value: f64,
}

impl TrendLine {
    /// Advances the time origin by `elapsed`, and decays the weights with time constant `memory`.
    fn age(&mut self, elapsed: f64, memory: f64) {
        // Keep at least 80% of the weight, so that the line is fitted to several readings even if
        // they are far apart.
        let kept = (-elapsed / memory).exp().max(0.8);
        self.time -= elapsed;
        self.weight *= kept;
        self.time_time *= kept;
        self.time_value *= kept;
        self.value_value *= kept;
    }

    /// Adds a reading at time 0.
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

    /// The line's value at `time`.
    fn at(&self, time: f64) -> f64 {
        self.value + self.slope() * (time - self.time)
    }

    /// The standard error of prediction for a reading at `time`. `None` until there are enough
    /// readings.
    fn std_error(&self, time: f64) -> Option<f64> {
        (self.weight > 3.0 && self.time_time > 0.0).then(|| {
            let scatter = (self.value_value - self.slope() * self.time_value).max(0.0);
            let leverage = 1.0 + 1.0 / self.weight + (time - self.time).powi(2) / self.time_time;
            let variance = scatter / (self.weight - 2.0) * leverage;
            variance.sqrt().max(1e-9 * self.value.abs()).max(1e-100)
        })
    }

    /// How many standard errors the line is above zero at `time`.
    fn score(&self, time: f64) -> Option<f64> {
        Some((self.at(time) / self.std_error(time)?).clamp(-MAX_SCORE, MAX_SCORE))
    }
}

/// The trend of one comparison's margin, which is positive where the comparison holds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct MarginTrend {
    /// The latest margin. `None` if there is none yet, or if it was NaN or too large to use.
    latest: Option<f64>,
    /// The quick line and the slow line.
    lines: [TrendLine; 2],
    /// The number of consecutive outliers up to the latest reading.
    outliers: u8,
}

impl MarginTrend {
    /// Adds the margin `value`, measured `elapsed` forecast horizons after the previous one.
    fn add(&mut self, elapsed: f64, value: f64) {
        self.lines.iter_mut().zip(MEMORIES).for_each(|(line, memory)| line.age(elapsed, memory));
        self.latest = Some(value).filter(|value| value.abs() < 1e100);
        let Some(value) = self.latest else { return };
        let slow = &self.lines[1];
        let is_outlier =
            |error: f64| slow.weight > 10.0 && (value - slow.at(0.0)).abs() > 10.0 * error;
        self.outliers =
            if slow.std_error(0.0).is_some_and(is_outlier) { self.outliers + 1 } else { 0 };
        if self.outliers == JUMP_READINGS {
            *self = Self { latest: self.latest, ..Self::default() };
        }
        if self.outliers == 0 {
            self.lines.iter_mut().for_each(|line| line.add(value));
        }
    }

    /// How many standard errors the margin is above zero, now or one forecast horizon ahead,
    /// whichever is more. With too few readings, 1 if the latest margin is positive and otherwise
    /// -1. `line` is 0 for the quick line and 1 for the slow.
    fn firing_score(&self, line: usize) -> f64 {
        let line = &self.lines[line];
        match line.score(0.0).zip(line.score(1.0)) {
            Some((now, then)) => now.max(then),
            None if self.latest.is_some_and(|margin| margin > 0.0) => 1.0,
            None => -1.0,
        }
    }

    /// How many forecast horizons the slow line needs to rise to zero, and the standard error of
    /// that. Both are 0 if it is there already. Otherwise `None` if it is not rising, or has too
    /// few readings.
    fn crossing(&self) -> Option<(f64, f64)> {
        let line = &self.lines[1];
        if line.at(0.0) >= 0.0 {
            return Some((0.0, 0.0));
        }
        let time = -line.at(0.0) / line.slope();
        let std_error = line.std_error(time)? / line.slope();
        (line.slope() > 0.0).then_some((time, std_error))
    }
}

/// The trends of one series: one for each of the rule's comparisons.
#[derive(Serialize, Deserialize)]
pub(crate) struct Trends {
    margins: Vec<MarginTrend>,
    /// The time of the latest reading.
    pub(crate) time: Timestamp,
    /// The time between the last two readings, in forecast horizons.
    gap: f64,
}

/// The indexes in `way`, a bit set of comparisons that together make the rule fire.
fn comparisons_of(way: u32) -> impl Iterator<Item = usize> {
    (0..u32::BITS as usize).filter(move |comparison| way >> comparison & 1 == 1)
}

impl Trends {
    /// How many numbers [`Self::inputs`] gives for each comparison.
    pub(crate) const INPUTS: usize = 3;

    pub(crate) fn new(time: Timestamp, horizon: &ForecastHorizon) -> Self {
        Self { margins: vec![MarginTrend::default(); horizon.comparisons.len()], time, gap: 0.0 }
    }

    /// Adds one reading. `values` has its margin for each comparison.
    pub(crate) fn add(&mut self, time: Timestamp, values: &[f64], horizon: &ForecastHorizon) {
        let elapsed = (time - self.time).millis().max(0) as f64 / horizon.within.millis() as f64;
        (self.time, self.gap) = (self.time.max(time), elapsed);
        self.margins.iter_mut().zip(values).for_each(|(margin, value)| margin.add(elapsed, *value));
    }

    /// The trends of the comparisons whose bits are set in `way`.
    fn of_way(&self, way: u32) -> impl Iterator<Item = &MarginTrend> {
        comparisons_of(way).filter_map(|comparison| self.margins.get(comparison))
    }

    /// How strongly the trends point to a firing, in standard errors. Each set of comparisons that
    /// can fire the rule takes its lowest [`MarginTrend::firing_score`], and the highest set wins.
    pub(crate) fn firing_score(&self, horizon: &ForecastHorizon, line: usize) -> f64 {
        let weakest =
            |way: &u32| self.of_way(*way).map(|m| m.firing_score(line)).fold(MAX_SCORE, f64::min);
        horizon.alternatives.iter().map(weakest).fold(-MAX_SCORE, f64::max)
    }

    /// The inputs for the learner. For each comparison: the latest margin, the quick line's slope
    /// and the slow line's standard error.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = ModelInput> {
        let numbers =
            self.margins.iter().flat_map(|MarginTrend { latest, lines: [quick, slow], .. }| {
                [*latest, Some(quick.slope()), slow.std_error(0.0)]
            });
        numbers.map(|number| ModelInput::Number(number.unwrap_or(f64::NAN)))
    }

    /// The 10%, 50% and 90% quantiles of the wait until the rule fires, in forecast horizons.
    /// `None` unless the lines clearly lead to a firing.
    pub(crate) fn wait(&self, horizon: &ForecastHorizon) -> Option<[f64; 3]> {
        let slowest = |way: &u32| {
            self.of_way(*way).try_fold((0.0, 0.0), |slowest: (f64, f64), margin| {
                margin.crossing().map(|own| if own.0 > slowest.0 { own } else { slowest })
            })
        };
        let (time, std_error) =
            horizon.alternatives.iter().filter_map(slowest).min_by(|a, b| a.0.total_cmp(&b.0))?;
        // The 10% and 90% quantiles of a normal distribution are 1.28 standard errors from its
        // mean. The rule fires on the first reading after the trend line crosses zero, so add up to
        // one `gap`, the time between readings.
        let spread = 1.28 * std_error;
        let quantiles = [time - spread, time + self.gap / 2.0, time + spread + self.gap];
        (time > 0.0 && time < 1.0 + spread && std_error < 0.25).then_some(quantiles)
    }
}
