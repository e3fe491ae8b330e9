//! Harmony Search: each new *point* (a value for each number to tune) is *improvised*, by randomly
//! varying the best points so far, which are kept in a *memory*. To *sweep* a threshold is to score
//! all its values at once.
//!
//! Points come in batches whose size depends only on the number of evaluations allowed, and each
//! point has its own random seed. So the number of threads does not affect the result.

use std::f64::consts::TAU;
use std::ops::ControlFlow;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use fastrand::Rng;

use crate::error::Error;
use crate::options::{Method, TuneOptions};
use crate::problem::TuningProblem;
use crate::shape::MeanShape;
use crate::space::Dimension;

/// Sweeping a new point stops if it is this far below the best score after two thresholds.
const ABANDON_MARGIN: f64 = 0.05;

#[derive(Clone)]
pub(crate) struct Trial {
    pub(crate) point: Vec<f64>,
    pub(crate) score: f64,
}

struct HarmonySearch<'p> {
    problem: &'p TuningProblem<'p>,
    /// The mean labelled window of each `pattern_distance` array, used for the first points.
    shapes: &'p [MeanShape],
    /// Whether to run the textbook Harmony Search algorithm, without sweeps or other refinements.
    is_textbook: bool,
    /// The best trials so far, best first.
    memory: Vec<Trial>,
    memory_size: usize,
    /// The fraction of the allowed evaluations that is still unused. As it falls, more new points
    /// are derived from the best point.
    remaining: f64,
}

/// Runs the search, and returns every trial in order. `on_progress` is given the number of trials
/// so far and the best score.
pub(crate) fn search(
    problem: &TuningProblem,
    shapes: &[MeanShape],
    options: &TuneOptions,
    on_progress: &mut dyn FnMut(usize, f64) -> ControlFlow<()>,
) -> Result<Vec<Trial>, Error> {
    let is_textbook = options.method == Method::Harmony;
    let memory_size = if is_textbook || problem.swept_dimensions.is_empty() { 10 } else { 5 };
    let mut search = HarmonySearch {
        problem,
        shapes,
        is_textbook,
        memory: Vec::new(),
        memory_size,
        remaining: 1.0,
    };
    let generation = (options.evaluations / 125).clamp(2, 16);
    let mut rng = Rng::with_seed(options.seed);
    let mut trials = Vec::new();
    while trials.len() < options.evaluations {
        search.remaining = 1.0 - trials.len() as f64 / options.evaluations as f64;
        let seeds: Vec<u64> = (0..generation).map(|_| rng.u64(..)).collect();
        for new_trials in try_in_parallel(&search, &seeds, options.threads) {
            let left = options.evaluations - trials.len();
            trials.extend(new_trials.into_iter().take(left));
            search.remember(&trials[trials.len() - 1]);
        }
        if on_progress(trials.len(), search.memory[0].score).is_break() {
            return Err(Error::Cancelled);
        }
    }
    Ok(trials)
}

/// The first of the trials with the highest score.
pub(crate) fn best(trials: &[Trial]) -> &Trial {
    let best = trials.iter().rev().max_by(|a, b| a.score.total_cmp(&b.score));
    best.expect("the budget is at least one evaluation")
}

/// Tries a new point for each seed, on several threads. The results are in the seeds' order.
fn try_in_parallel(search: &HarmonySearch, seeds: &[u64], threads: usize) -> Vec<Vec<Trial>> {
    let results: Vec<OnceLock<_>> = seeds.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let take_jobs = || {
        loop {
            let number = next.fetch_add(1, Ordering::Relaxed);
            let Some(&seed) = seeds.get(number) else { break };
            results[number].get_or_init(|| search.try_new_point(seed));
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads.min(seeds.len()) {
            // If a thread cannot be started, the other threads take over its jobs.
            _ = thread::Builder::new().spawn_scoped(scope, take_jobs);
        }
        take_jobs();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

impl HarmonySearch<'_> {
    /// Adds a trial to the memory, if it is among the best.
    fn remember(&mut self, trial: &Trial) {
        // Once the memory is full, skip a trial whose score is already in it: such a trial nearly
        // always gives the same alarms, and would reduce the memory's diversity. The textbook
        // algorithm does not skip it.
        let is_known = self.memory.iter().any(|kept| kept.score == trial.score);
        if self.is_textbook || !is_known || !self.is_memory_full() {
            let place = self.memory.partition_point(|kept| kept.score >= trial.score);
            self.memory.insert(place, trial.clone());
            self.memory.truncate(self.memory_size);
        }
    }

    /// Improvises one point and evaluates it, with sweeps if any are possible.
    fn try_new_point(&self, seed: u64) -> Vec<Trial> {
        let rng = &mut Rng::with_seed(seed);
        let point =
            if self.is_textbook { self.improvise_textbook(rng) } else { self.improvise(rng) };
        let mut trials = Vec::new();
        if !self.is_textbook {
            self.sweep_all(point.clone(), rng, &mut trials);
        }
        if trials.is_empty() {
            trials.push(Trial { score: self.problem.score(&point), point });
        }
        trials
    }

    /// Moves each threshold in turn to its best value, and makes a second pass if the first beats
    /// the best score so far. Appends a trial to `trials` after each move. Returns `None` if the
    /// point is abandoned.
    fn sweep_all(&self, mut point: Vec<f64>, rng: &mut Rng, trials: &mut Vec<Trial>) -> Option<()> {
        let mut order = self.problem.swept_dimensions.clone();
        let best_score = self.memory.first().map_or(f64::INFINITY, |best| best.score);
        for _ in 0..order.len().min(2) {
            rng.shuffle(&mut order);
            for &dimension in &order {
                let score = sweep_to_best(self.problem, &mut point, dimension, rng)?;
                trials.push(Trial { point: point.clone(), score });
                if self.is_memory_full() && trials.len() == 2 && score < best_score - ABANDON_MARGIN
                {
                    return None;
                }
            }
            if trials.last()?.score <= best_score {
                break;
            }
        }
        Some(())
    }

    fn is_memory_full(&self) -> bool {
        self.memory.len() == self.memory_size
    }

    /// Improvises a point by textbook Harmony Search, with the usual rates from the literature.
    fn improvise_textbook(&self, rng: &mut Rng) -> Vec<f64> {
        /// The probability that a value is taken from the memory rather than drawn at random.
        const MEMORY_RATE: f64 = 0.9;
        /// The probability that a value from the memory is then moved by a random step.
        const ADJUSTMENT_RATE: f64 = 0.3;
        /// The largest random step, as a fraction of the dimension's range.
        const BANDWIDTH: f64 = 0.05;
        let value = |range: &Dimension| {
            if !self.is_memory_full() || rng.f64() >= MEMORY_RATE {
                return range.at(rng.f64());
            }
            let remembered = self.memory[rng.usize(..self.memory.len())].point[range.index];
            let reach = (BANDWIDTH * range.width()).max(range.is_integer.into());
            let step =
                if rng.f64() < ADJUSTMENT_RATE { reach * (2.0 * rng.f64() - 1.0) } else { 0.0 };
            range.nearest(remembered + step)
        };
        self.problem.space.dimensions.iter().map(value).collect()
    }

    /// Improvises by perturbing one point from the memory, which keeps related values together.
    ///
    /// The probabilities and step sizes were chosen by experiment on the benchmark's tasks.
    fn improvise(&self, rng: &mut Rng) -> Vec<f64> {
        let dimensions = &self.problem.space.dimensions;
        let mut point: Vec<f64> = (0..dimensions.len()).map(|at| self.draw(at, rng)).collect();
        if !self.is_memory_full() {
            self.shapes.iter().for_each(|shape| shape.write_mean_into(&mut point));
            return self.redraw(point, &self.problem.swept_dimensions, rng);
        }
        let mut member = || rng.usize(..self.memory.len());
        let [base, a, b] =
            [member().min(member()), member(), member()].map(|m| &self.memory[m].point);
        let base = if rng.f64() < self.remaining { base } else { &self.memory[0].point };
        let searched = dimensions.len() - self.problem.swept_dimensions.len();
        let mut drawn = Vec::new();
        let (keeps_shapes, follows_memory) = (rng.bool(), rng.bool());
        for (at, range) in dimensions.iter().enumerate() {
            let is_shape = self.shapes.iter().any(|shape| shape.dimensions.contains(&at));
            let is_swept = self.problem.swept_dimensions.contains(&at);
            let fresh = if is_swept { 0.16 } else { 0.24 / searched as f64 };
            if !is_shape && rng.f64() < fresh * self.remaining {
                drawn.extend(is_swept.then_some(at));
                continue;
            }
            let step = if is_shape {
                if keeps_shapes || rng.bool() { 0.0 } else { 0.1 * range.width() * normal(rng) }
            } else if is_swept {
                if rng.bool() { 0.0 } else { 0.02 * range.width() * normal(rng) }
            } else if follows_memory && searched > 1 {
                0.7 * (a[at] - b[at]) + 0.002 * range.width() * normal(rng)
            } else if rng.f64() < (1.5 / searched as f64).min(0.95) {
                self.adjustment(at, base[at], rng)
            } else {
                0.0
            };
            point[at] = if step == 0.0 { base[at] } else { range.nearest(base[at] + step) };
        }
        self.redraw(point, &drawn, rng)
    }

    /// Sets each dimension in `thresholds`, with probability 0.8, to a value from a labelled row. A
    /// uniform draw often lies beyond all the data, where the rule never fires.
    fn redraw(&self, mut point: Vec<f64>, thresholds: &[usize], rng: &mut Rng) -> Vec<f64> {
        for &at in thresholds {
            if rng.f64() < 0.8 {
                point[at] = self.problem.draw_value(&point, at, rng).unwrap_or(point[at]);
            }
        }
        point
    }

    /// Whether a dimension is searched on a logarithmic scale, as suits a window's size.
    fn is_log_scale(&self, at: usize) -> bool {
        let range = self.problem.space.dimensions[at];
        !self.problem.swept_dimensions.contains(&at)
            && range.low > 0.0
            && range.high >= 8.0 * range.low
    }

    fn draw(&self, at: usize, rng: &mut Rng) -> f64 {
        let range = self.problem.space.dimensions[at];
        if self.is_log_scale(at) {
            range.nearest(range.low * (range.high / range.low).powf(rng.f64()))
        } else {
            range.at(rng.f64())
        }
    }

    /// A random step to add to `value` in the dimension `at`.
    fn adjustment(&self, at: usize, value: f64, rng: &mut Rng) -> f64 {
        let range = self.problem.space.dimensions[at];
        let mut deviation = normal(rng);
        // If `value` is the best point's, and the other points in the memory mostly lie on one side
        // of it, favour a step to the opposite side, where better values are likely.
        let sides =
            self.memory.iter().map(|kept| f64::from(value.total_cmp(&kept.point[at]) as i8));
        let lean = sides.clone().sum::<f64>() / sides.map(f64::abs).sum::<f64>().max(1.0);
        if value == self.memory[0].point[at] && rng.f64() < 0.8 * lean * lean {
            deviation = (deviation.abs() + 0.3).copysign(lean);
        }
        let step = if self.is_log_scale(at) {
            value * (0.3 * deviation).exp_m1()
        } else {
            0.15 * 0.1_f64.powf(rng.f64()) * range.width() * deviation
        };
        if range.is_integer { step.abs().max(1.0).copysign(step) } else { step }
    }
}

/// Moves one threshold to a random value among those that score best, and returns that score.
pub(crate) fn sweep_to_best(
    problem: &TuningProblem,
    point: &mut [f64],
    dimension: usize,
    rng: &mut Rng,
) -> Option<f64> {
    let mut segments = problem.sweep(point, dimension)?;
    let top = segments.iter().map(|segment| segment.score).max_by(f64::total_cmp)?;
    segments.retain(|segment| segment.score == top);
    let chosen = rng.choice(segments)?;
    let width = chosen.high - chosen.low;
    let inside = chosen.low + width * (0.1 + 0.8 * rng.f64());
    point[dimension] = problem.space.dimensions[dimension].near(inside, 0.02 * width);
    Some(top)
}

/// A standard normal number, by the Box-Muller transform.
fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
}
