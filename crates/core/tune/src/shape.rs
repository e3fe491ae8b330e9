//! Learns the shape of a `pattern_distance`: the array that it compares each window of values with.
//! *Epsilon* is the rule's limit on that distance.
//!
//! The shape that is nearest to the labelled windows is their mean, so no search is needed.

use std::ops::Range;

use portent_event::Value;
use portent_plan::{Comparison, Expr, Op, PATTERN_DISTANCE, normalised};

use crate::error::Error;
use crate::parameters::{Parameters, Setting};
use crate::problem::TuningProblem;
use crate::sweep::{replace_select_list, sole_rule, take_final_condition};

/// Epsilon (the limit on the distance) is set to the largest distance of any labelled window,
/// multiplied by this factor, plus [`EPSILON_FLOOR`].
const EPSILON_FACTOR: f64 = 1.1;
/// Added to epsilon (the limit on the distance). On noise-free training data epsilon would
/// otherwise be 0, which any later noise would exceed.
const EPSILON_FLOOR: f64 = 0.001;

/// The mean of the labelled windows, for one array that a `pattern_distance` compares with.
pub(crate) struct MeanShape {
    /// The positions of the array's items among the numbers that are tuned.
    pub(crate) dimensions: Range<usize>,
    /// The name of the array variable.
    variable: String,
    mean: Vec<f64>,
    /// The `pattern_distance` from the mean to the farthest labelled window.
    farthest: f64,
    /// The name of the tuned variable that the rule compares the distance with, if there is one.
    epsilon: Option<String>,
}

impl MeanShape {
    /// Learns a shape for each tuned array that `pattern_distance` uses. An array is skipped if no
    /// labelled window has its length.
    pub(crate) fn learn_all(problem: &TuningProblem) -> Vec<Self> {
        let arrays = problem.space.variables.iter().filter(|variable| variable.is_array);
        arrays.filter_map(|variable| Self::learn(problem, variable.number)).collect()
    }

    /// Learns the shape for the program's variable with the index `number`.
    fn learn(problem: &TuningProblem, number: usize) -> Option<Self> {
        let (space, timeline) = (problem.space, problem.timeline);
        let variable = space.variable_numbered(number)?;
        let unfolded =
            [problem.swept_names.as_slice(), std::slice::from_ref(&variable.name)].concat();
        let mut program = problem.target.compile(&Parameters::new(), &unfolded).ok()?;
        let rule = sole_rule(&mut program)?;
        let test = take_final_condition(rule);
        let call = test.walk().find(|expr| is_distance_from(expr, number))?;
        let columns = vec![call.args[0].clone(), call.args[2].clone()];
        replace_select_list(rule, columns, &timeline.entities);

        let length = variable.dimensions.len();
        let mut labelled: Vec<(Value, f64)> = Vec::new();
        timeline.run(&program, |alarm, values| {
            if problem.bins.is_labelled(problem.bins.bin_of(timeline, alarm))
                && values[0].as_list().is_some_and(|window| window.len() == length)
            {
                labelled.push((values[0].clone(), values[1].as_double().unwrap_or(0.0)));
            }
        });
        let windows = |keeps_least_range: bool| -> Vec<Vec<f64>> {
            let shaped = labelled.iter().filter_map(|(window, least_range)| {
                let least_range = if keeps_least_range { *least_range } else { 0.0 };
                Some(normalised(window.as_list()?, least_range)?.collect())
            });
            shaped.collect()
        };
        // `pattern_distance` ignores windows that vary by no more than its `least_range` argument.
        // That argument still has its untuned value, so retry without it if it excludes every
        // window.
        let windows = [true, false].into_iter().map(windows).find(|found| !found.is_empty())?;

        let mean: Vec<f64> = (variable.dimensions.clone().enumerate())
            .map(|(place, dimension)| {
                let total: f64 = windows.iter().map(|window| window[place]).sum();
                space.dimensions[dimension].near(total / windows.len() as f64, 5e-4)
            })
            .collect();
        let distance = |window: &Vec<f64>| {
            window.iter().zip(&mean).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / length as f64
        };
        let epsilon = test.walk().find_map(|expr| epsilon_of(expr, number));
        Some(Self {
            dimensions: variable.dimensions.clone(),
            variable: variable.name.clone(),
            farthest: windows.iter().map(distance).fold(0.0, f64::max),
            epsilon: epsilon.and_then(|at| Some(space.variable_numbered(at)?.name.clone())),
            mean,
        })
    }

    /// Copies the mean window into the array variable's dimensions of `point`.
    pub(crate) fn write_mean_into(&self, point: &mut [f64]) {
        point[self.dimensions.clone()].copy_from_slice(&self.mean);
    }
}

/// Computes the variables' values for `Method::PaperShape`: each array is set to its mean window,
/// and its epsilon is made just large enough for every labelled window to match.
pub(crate) fn fit_as_in_paper(
    problem: &TuningProblem,
    shapes: &[MeanShape],
) -> Result<Parameters, Error> {
    if shapes.is_empty() {
        return Err(Error::NothingToTune(format!(
            "there is no shape to fit: the rule needs `{PATTERN_DISTANCE}` with a `@tune` array, \
             and a labelled window that is as long as the array and is not flat"
        )));
    }
    let mut values = problem.space.present(problem.target.rules);
    for shape in shapes {
        let mut point = vec![0.0; problem.space.dimensions.len()];
        shape.write_mean_into(&mut point);
        values.extend(problem.space.parameters(&point).remove_entry(&shape.variable));
        if let Some(Setting::Real(epsilon)) = shape.epsilon.as_ref().and_then(|e| values.get_mut(e))
        {
            *epsilon = ((shape.farthest * EPSILON_FACTOR + EPSILON_FLOOR) * 1e6).round() / 1e6;
        }
    }
    Ok(values)
}

/// Whether `expr` is a `pattern_distance` from the variable with the index `shape`.
fn is_distance_from(expr: &Expr, shape: usize) -> bool {
    matches!(&expr.op, Op::Call(function) if function.name() == PATTERN_DISTANCE)
        && matches!(expr.args[1].op, Op::Variable(number, _) if number == shape)
}

/// If `expr` is `pattern_distance(…) <= limit` or `< limit`, written either way round, for the
/// array variable with the index `shape`, returns the index of the variable `limit`.
fn epsilon_of(expr: &Expr, shape: usize) -> Option<usize> {
    use Comparison::{Greater, GreaterOrEqual, Less, LessOrEqual};
    let (distance, limit) = match (&expr.op, expr.args.as_slice()) {
        (Op::Compare(Less | LessOrEqual), [distance, limit]) => (distance, limit),
        (Op::Compare(Greater | GreaterOrEqual), [limit, distance]) => (distance, limit),
        _ => return None,
    };
    let Op::Variable(number, _) = limit.op else { return None };
    is_distance_from(distance, shape).then_some(number)
}
