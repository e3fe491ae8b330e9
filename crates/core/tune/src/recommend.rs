//! Turns the best point (set of values) on the training data into the recommended one, to reduce
//! overfitting.
//!
//! The best point often owes the last bit of its score to a condition that fits a few events, and
//! it may lie at the very edge of what works. So such conditions are switched off (*pruned*), and
//! each value moves to the middle of its *plateau*: the interval over which the score holds.

use fastrand::Rng;

use crate::problem::TuningProblem;
use crate::search::{Trial, sweep_to_best};
use crate::shape::MeanShape;
use crate::sweep::ScoredSegment;

/// The fraction of the score that pruning may sacrifice for a simpler rule.
const PRUNING_SLACK: f64 = 0.005;
/// The most bisection steps used to find each end of a plateau.
const BISECTIONS: usize = 6;

/// Returns the recommended point: `best` after pruning, with each value centred in its plateau.
/// Arrays of `pattern_distance` first become their mean shapes, unless that scores lower.
pub(crate) fn recommend(problem: &TuningProblem, shapes: &[MeanShape], best: &Trial) -> Vec<f64> {
    let mut trial = with_mean_shapes(problem, shapes, best).unwrap_or_else(|| best.clone());
    // Do not prune a rule with a perfect score: switching conditions off could only add mistakes.
    if trial.score < 1.0 {
        trial = pruned(problem, trial);
    }
    let Trial { mut point, score } = trial;
    let scalars = problem.space.variables.iter().filter(|variable| !variable.is_array);
    for dimension in scalars.map(|variable| variable.dimensions.start) {
        if !problem.swept_dimensions.contains(&dimension) {
            centre_by_bisection(problem, &mut point, dimension, score);
        }
    }
    for &dimension in problem.swept_dimensions.iter().chain(&problem.swept_dimensions) {
        centre_by_sweep(problem, &mut point, dimension, score);
    }
    point
}

/// The best point, with each `pattern_distance` array replaced by the mean of the labelled windows.
/// `None` if that changes nothing or scores lower.
fn with_mean_shapes(problem: &TuningProblem, shapes: &[MeanShape], best: &Trial) -> Option<Trial> {
    let mut point = best.point.clone();
    shapes.iter().for_each(|shape| shape.write_mean_into(&mut point));
    if point == best.point {
        return None;
    }
    for &dimension in &problem.swept_dimensions {
        sweep_to_best(problem, &mut point, dimension, &mut Rng::with_seed(0));
    }
    Some(Trial { score: problem.score(&point), point }).filter(|trial| trial.score >= best.score)
}

/// Switches conditions off, least useful first, by moving their thresholds to an end of the range.
fn pruned(problem: &TuningProblem, mut trial: Trial) -> Trial {
    let floor = trial.score - PRUNING_SLACK * trial.score.abs();
    let mut free = problem.swept_dimensions.clone();
    loop {
        let ends = free.iter().flat_map(|&dimension| {
            let range = problem.space.dimensions[dimension];
            [range.low, range.high].map(|end| {
                let mut point = trial.point.clone();
                point[dimension] = end;
                (dimension, Trial { score: problem.score(&point), point })
            })
        });
        match ends.max_by(|a, b| a.1.score.total_cmp(&b.1.score)) {
            Some((dimension, simpler)) if simpler.score >= floor => {
                free.retain(|&other| other != dimension);
                trial = simpler;
            }
            _ => return trial,
        }
    }
}

/// Moves a threshold to the middle of its plateau, which is found by scoring all the threshold's
/// values. The score stays at least `floor`.
fn centre_by_sweep(problem: &TuningProblem, point: &mut [f64], dimension: usize, floor: f64) {
    let segments = problem.sweep(point, dimension).unwrap_or_default();
    let here = segments.partition_point(|segment| segment.high < point[dimension]);
    // Use only the segment (interval of equal score) that contains the current value. A nearby
    // segment with a higher score is a narrow peak, which pruning has rejected on purpose.
    if let Some(plateau) = segments.get(here).filter(|segment| segment.score >= floor) {
        move_to_middle(problem, point, dimension, ScoredSegment { score: floor, ..*plateau });
    }
}

/// Moves a value to the middle of the interval that scores at least `floor`, whose ends are found
/// by bisection.
fn centre_by_bisection(problem: &TuningProblem, point: &mut [f64], dimension: usize, floor: f64) {
    let range = problem.space.dimensions[dimension];
    let start = point[dimension];
    let mut tried = point.to_vec();
    let mut holds = |value: f64| {
        tried[dimension] = value;
        problem.score(&tried) >= floor
    };
    let [low, high] = [range.low, range.high].map(|end| {
        if holds(end) {
            return end;
        }
        let (mut good, mut bad) = (start, end);
        for _ in 0..BISECTIONS {
            match range.nearest(good.midpoint(bad)) {
                middle if middle == good || middle == bad => break,
                middle if holds(middle) => good = middle,
                middle => bad = middle,
            }
        }
        good
    });
    move_to_middle(problem, point, dimension, ScoredSegment { low, high, score: floor });
}

/// Moves a value to the middle of a plateau, unless the score there is below `plateau.score`. That
/// can happen if bisection has skipped over an interval with a lower score.
fn move_to_middle(
    problem: &TuningProblem,
    point: &mut [f64],
    dimension: usize,
    plateau: ScoredSegment,
) {
    let ScoredSegment { low, high, score: floor } = plateau;
    let middle = problem.space.dimensions[dimension].near(low.midpoint(high), 0.1 * (high - low));
    let before = std::mem::replace(&mut point[dimension], middle);
    if middle != before && problem.score(point) < floor {
        point[dimension] = before;
    }
}
