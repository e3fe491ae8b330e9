//! The report's charts: the measured signal with its alarms, the search's progress, the values that
//! score well, and the tuned arrays.

use std::cmp::Reverse;

use portent_event::{EventType, Type};

use super::chart::{Axis, Chart};
use crate::error::format_utc;
use crate::parameters::{Parameters, Setting};
use crate::problem::TuningProblem;
use crate::search::Trial;
use crate::space::TunedVariable;
use crate::timeline::ScoredAlarm;
use crate::tuning::{AlarmComparison, Tuning};

/// The width and height of a full-width chart, in pixels.
const WIDE: (f64, f64) = (940.0, 220.0);
/// The width and height of a small chart, in pixels.
const SMALL: (f64, f64) = (310.0, 260.0);
const MAX_PLOTTED_ENTITIES: usize = 4;
/// The most pairs of variables that get a scatter plot.
const MAX_PAIRS: usize = 15;
/// In the scatter plots, a trial (evaluated set of values) is highlighted if its score is within
/// this distance of the best score.
pub(super) const GOOD_WITHIN: f64 = 0.01;

/// The event type and field index of the signal to plot: the first numeric field that the first
/// rule aggregates or tests, or else the first numeric field of its input.
fn signal_field(problem: &TuningProblem) -> Option<(EventType, usize)> {
    let rule = problem.target.program.rules().first()?;
    let input = rule.inputs.first()?;
    let fields = &problem.target.rules.schemas()[input.ty].fields;
    let accumulators = rule.windowing.accumulators.iter().map(|accumulator| &accumulator.value);
    let is_stream = matches!(rule.matching, portent_plan::MatchSpec::Stream);
    let read = accumulators.chain(&rule.output.having).filter(|_| is_stream).chain(&input.filter);
    let read = read.flat_map(|expr| expr.walk()).filter_map(|expr| expr.as_field());
    let is =
        |slot: &usize, types: &[Type]| fields.get(*slot).is_some_and(|f| types.contains(&f.ty));
    let slot = (read.into_iter().find(|slot| is(slot, &[Type::Double, Type::Int, Type::Long])))
        .or_else(|| (0..fields.len()).find(|slot| is(slot, &[Type::Double, Type::Int])))?;
    Some((input.ty, slot))
}

/// Charts of the measured value over time, with labels and alarms, for the most labelled entities.
pub(super) fn signals(problem: &TuningProblem, comparison: &AlarmComparison) -> String {
    let timeline = comparison.timeline;
    let field = signal_field(problem);
    let mut levels = vec![f64::NAN; timeline.samples.len()];
    for (record, sample) in timeline.records() {
        if let (Some((ty, slot)), Some(event), Some(sample)) = (field, record.event, sample)
            && event.ty == ty
        {
            levels[sample as usize] = event.values[slot].as_double().unwrap_or(f64::NAN);
        }
    }
    let mut labelled = vec![0; timeline.entities.len()];
    timeline.labels.iter().filter_map(|l| l.entity).for_each(|e| labelled[e as usize] += 1);
    let mut entities: Vec<u32> = (0..labelled.len() as u32).collect();
    entities.sort_by_key(|&entity| Reverse(labelled[entity as usize]));

    let name = field.map(|(ty, slot)| problem.target.rules.schemas()[ty].fields[slot].name.clone());
    let charts = entities.into_iter().take(MAX_PLOTTED_ENTITIES).map(|entity| {
        let own = timeline.samples_of(entity);
        let (first_ms, last_ms) = timeline.extent_ms(own.clone());
        let points = own.map(|at| (timeline.samples[at].time_ms as f64, levels[at]));
        let points = points.filter(|(_, level)| level.is_finite());
        let title =
            Vec::from_iter(name.clone().into_iter().chain(timeline.entities.name_of(entity)));
        let y = spanning(title.join(" of "), points.clone().map(|(_, level)| level));
        let mut x = Axis::new("time (UTC)", first_ms as f64, last_ms as f64);
        x.format_tick = |time_ms| format_utc(time_ms as i64);

        let mut chart = Chart::new(x, y, WIDE, 2);
        let labels = timeline.labels.iter().filter(|label| {
            label.entity.is_none_or(|owner| owner == entity)
                && (label.start_ms <= last_ms && label.end_ms >= first_ms)
        });
        chart.bands(labels.map(|label| (label.start_ms as f64, label.end_ms as f64)));
        chart.line("signal", points);
        let strips = [("before", &comparison.before_tuning), ("after", &comparison.after_tuning)];
        for (strip, (class, alarms)) in strips.into_iter().enumerate() {
            let own = alarms.iter().filter(|alarm| timeline.entity_of(**alarm) == entity);
            chart.strip(strip, class, own.map(|alarm: &ScoredAlarm| alarm.time_ms as f64));
        }
        chart.svg()
    });
    charts.collect()
}

/// An axis from the least of `values` to the greatest.
fn spanning(title: String, values: impl Iterator<Item = f64> + Clone) -> Axis {
    let low = values.clone().fold(f64::INFINITY, f64::min);
    Axis::new(title, low, values.fold(f64::NEG_INFINITY, f64::max))
}

/// A chart of each evaluation's score, and of the best score so far.
pub(super) fn convergence(tuning: &Tuning, trials: &[Trial]) -> String {
    let scores = (1..).zip(trials).map(|(number, trial)| (f64::from(number), trial.score));
    let scores = scores.filter(|(_, score)| score.is_finite());
    let x = Axis::new("evaluations", 0.0, trials.len() as f64);
    let y = Axis::new(format!("{} {}", tuning.unit, tuning.objective), tuning.score.min(0.0), 1.0);
    let mut chart = Chart::new(x, y, WIDE, 0);
    chart.draw_dots("tried", scores.clone());
    chart.line("before", [0.0, trials.len() as f64].map(|x| (x, tuning.present_score)).into_iter());
    let best_so_far = scores.scan(f64::NEG_INFINITY, |best, (number, score)| {
        *best = score.max(*best);
        Some((number, *best))
    });
    chart.line("after", best_so_far);
    chart.svg()
}

/// A variable's value in `values`, as a list of numbers.
fn numbers(values: &Parameters, variable: &TunedVariable) -> Vec<f64> {
    fn flatten(setting: &Setting) -> Vec<f64> {
        match setting {
            Setting::Whole(number) => vec![*number as f64],
            Setting::Real(number) => vec![*number],
            Setting::List(items) => items.iter().flat_map(flatten).collect(),
        }
    }
    values.get(&variable.name).map(flatten).unwrap_or_default()
}

/// Scatter plots of the trials (evaluated sets of values), one for each pair of scalar variables. A
/// sole variable is plotted against the score.
pub(super) fn regions(tuning: &Tuning, problem: &TuningProblem, trials: &[Trial]) -> String {
    let space = problem.space;
    let scalars: Vec<&TunedVariable> = space.variables.iter().filter(|v| !v.is_array).collect();
    let pairs_with = |a| (a + 1..scalars.len()).map(move |b| (a, Some(b)));
    let mut pairs = Vec::from_iter((0..scalars.len()).flat_map(pairs_with).take(MAX_PAIRS));
    pairs.extend((scalars.len() == 1).then_some((0, None)));
    let axis = |at: usize| {
        let range = space.dimensions[scalars[at].dimensions.start];
        Axis::new(&scalars[at].name, range.low, range.high)
    };
    let top = trials.iter().map(|trial| trial.score).fold(f64::NEG_INFINITY, f64::max);
    let charts = pairs.into_iter().map(|(a, b)| {
        let y = b.map_or_else(|| Axis::new("score", tuning.score.min(0.0), 1.0), axis);
        let mut chart = Chart::new(axis(a), y, SMALL, 0);
        for (class, is_good) in [("tried", false), ("after", true)] {
            let shown = trials.iter().filter(|trial| (trial.score >= top - GOOD_WITHIN) == is_good);
            let place = |trial: &Trial| {
                let value = |at: usize| trial.point[scalars[at].dimensions.start];
                (value(a), b.map_or(trial.score, value))
            };
            chart.draw_dots(class, shown.map(place));
        }
        let chosen = |at: usize| numbers(&tuning.parameters, scalars[at]);
        chart.draw_dots("chosen", chosen(a).into_iter().zip(b.map_or(vec![tuning.score], chosen)));
        chart.svg()
    });
    charts.collect()
}

/// A chart of each array variable's items, before and after tuning.
pub(super) fn arrays(tuning: &Tuning, problem: &TuningProblem) -> String {
    let charts = problem.space.variables.iter().filter(|v| v.is_array).map(|variable| {
        let range = problem.space.dimensions[variable.dimensions.start];
        let x = Axis::new("position", 0.0, variable.dimensions.len() as f64 - 1.0);
        let mut chart = Chart::new(x, Axis::new(&variable.name, range.low, range.high), SMALL, 0);
        let items = |values| (0..).map(f64::from).zip(numbers(values, variable));
        chart.line("before", items(&tuning.present_parameters));
        chart.line("after", items(&tuning.parameters));
        chart.svg()
    });
    charts.collect()
}
