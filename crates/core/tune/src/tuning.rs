//! The entry point [`tune`], which searches for the best values of the rules' variables, tests them
//! on unseen events, and assembles the result. The *present* values are those before tuning.

use std::ops::ControlFlow;

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

use crate::backtest::Backtest;
use crate::error::{Error, Result};
use crate::labels::History;
use crate::objective::{Bins, Objective, ScoringUnit};
use crate::options::{Method, TuneOptions};
use crate::parameters::Parameters;
use crate::problem::TuningProblem;
use crate::recommend::recommend;
use crate::report;
use crate::rules::RuleSet;
use crate::search::{Trial, best, search};
use crate::shape::{MeanShape, fit_as_in_paper};
use crate::space::Space;
use crate::target::{Target, reports_once};
use crate::timeline::{ScoredAlarm, Timeline};
use crate::verdict::{TuningVerdict, hold_out_from_ms, labels_wanted};

/// What [`tune`] found. Every score in it comes from a run of the engine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tuning {
    /// The recommended values.
    pub parameters: Parameters,
    /// The values with the highest training score that the search found.
    pub best_parameters: Parameters,
    /// The values that the variables had before tuning.
    pub present_parameters: Parameters,
    /// The names of the thresholds that were set by scoring all their values, not by random search.
    pub swept: Vec<String>,
    /// How many candidate sets of values the search scored.
    pub evaluations: usize,
    /// The measure that was maximised, such as F1.
    pub objective: Objective,
    /// Whether the objective was computed over single events or over episodes.
    pub unit: ScoringUnit,
    /// The objective's value for [`Tuning::parameters`], on the training data.
    pub score: f64,
    /// The objective's value for [`Tuning::best_parameters`], on the training data.
    pub best_score: f64,
    /// The objective's value for [`Tuning::present_parameters`], on the training data.
    pub present_score: f64,
    /// The backtest of the recommended values on the training data.
    pub train: Backtest,
    /// The backtest of the recommended values on the test data, or of [`Tuning::hold_out`]'s values
    /// on the held-out events.
    pub test: Option<Backtest>,
    /// The backtest of the values from before tuning, on the training data.
    pub present_train: Backtest,
    /// The backtest of the values from before tuning, on the events of [`Tuning::test`].
    pub present_test: Option<Backtest>,
    /// The second search, run if no test data was given, so that training data was held out.
    pub hold_out: Option<HoldOut>,
    /// Whether the tuned rule scores better than the original rule on the test events.
    pub verdict: TuningVerdict,
    /// Warnings for the user.
    pub warnings: Vec<String>,
    /// The rule text with the recommended values, and otherwise unchanged.
    pub tuned_rules: String,
    /// A self-contained HTML page. It is not serialised.
    #[serde(skip)]
    pub report: String,
}

/// The result of a second search that saw only the earlier training events, so that its values
/// could be tested on the later ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HoldOut {
    /// The events from this time on were held out.
    pub from: Timestamp,
    /// The values that the second search recommended.
    pub parameters: Parameters,
}

/// How far a tuning has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// How many candidate sets of values have been scored so far.
    pub done: usize,
    /// How many evaluations will be made. It is doubled if a second search runs, for a [`HoldOut`].
    pub total: usize,
    /// The best score of the search under way, once it has one.
    pub best_score: Option<f64>,
}

struct SearchResult {
    recommended: Parameters,
    /// The values with the highest training score.
    best: Parameters,
    trials: Vec<Trial>,
    /// Whether the search found nothing as good as the original values, which are then recommended.
    keeps_present: bool,
}

/// The alarms that the rules raise on the same events before and after tuning.
pub(crate) struct AlarmComparison<'a> {
    pub(crate) timeline: &'a Timeline<'a>,
    pub(crate) before_tuning: Vec<ScoredAlarm>,
    pub(crate) after_tuning: Vec<ScoredAlarm>,
}

/// Finds values for the `@tune` variables. `on_progress` is called often, and may cancel.
///
/// The values are tuned on all of `train`. Without `test`, the verdict comes from a second search
/// on the earlier part of `train`, tested on the rest.
pub fn tune(
    rules: &RuleSet,
    train: History,
    test: Option<History>,
    options: &TuneOptions,
    on_progress: &mut dyn FnMut(Progress) -> ControlFlow<()>,
) -> Result<Tuning> {
    options.check()?;
    let target = Target::new(rules, train.labels, &options.scoring)?;
    let space = Space::new(&target)?;
    let whole = Timeline::whole(&target, train)?;
    let given = test.map(|test| Timeline::whole(&target, test)).transpose();
    let given = given.map_err(|error| Error::Labels(format!("in the test data, {error}")))?;
    let parts = if test.is_none() { split(&target, train, &whole) } else { None };

    let unit = options
        .unit
        .unwrap_or_else(|| ScoringUnit::suited_to(&whole, reports_once(&target.program)));
    let bins = |timeline: &Timeline| Bins::new(timeline, options.objective, unit);
    let problem = |timeline| TuningProblem::new(&target, &space, timeline, bins(timeline));
    let total = options.evaluations * (1 + usize::from(parts.is_some()));
    let mut solve = |problem: &TuningProblem, earlier: usize| {
        run_search(problem, options, &mut |done, best| {
            let best_score = Some(best).filter(|score| score.is_finite());
            on_progress(Progress { done: earlier + done, total, best_score })
        })
    };
    let main = problem(&whole);
    let found = solve(&main, 0)?;
    let hold_out = match &parts {
        Some((from, [earlier, _])) => match solve(&problem(earlier), options.evaluations) {
            Ok(result) => Some(HoldOut { from: *from, parameters: result.recommended }),
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            // Skip the test on held-out (later) events: the earlier events alone may be too few to
            // tune on.
            Err(_) => None,
        },
        None => None,
    };

    let comparison = |timeline, values| AlarmComparison::new(&target, timeline, values);
    let trained = comparison(&whole, &found.recommended)?;
    let tested = match (&given, &parts, &hold_out) {
        (Some(timeline), ..) => Some(comparison(timeline, &found.recommended)?),
        (_, Some((_, [_, later])), Some(held)) => Some(comparison(later, &held.parameters)?),
        _ => None,
    };
    let verdict = tested.as_ref().map_or(TuningVerdict::Untested, |tested| {
        let bins = bins(tested.timeline);
        let score = |alarms| bins.score(tested.timeline, alarms);
        TuningVerdict::new(score(&tested.before_tuning), score(&tested.after_tuning))
    });
    let backtest =
        |on: &AlarmComparison, alarms: &[ScoredAlarm]| Backtest::new(&target, on.timeline, alarms);
    let mut tuning = Tuning {
        present_parameters: space.present(rules),
        swept: if options.method == Method::Sweep { main.swept_names.clone() } else { Vec::new() },
        evaluations: found.trials.len(),
        objective: options.objective,
        unit,
        score: main.bins.score(&whole, &trained.after_tuning),
        best_score: main.score_by_engine(&found.best),
        present_score: main.bins.score(&whole, &trained.before_tuning),
        train: backtest(&trained, &trained.after_tuning),
        test: tested.as_ref().map(|tested| backtest(tested, &tested.after_tuning)),
        present_train: backtest(&trained, &trained.before_tuning),
        present_test: tested.as_ref().map(|tested| backtest(tested, &tested.before_tuning)),
        hold_out,
        verdict,
        warnings: Vec::new(),
        tuned_rules: rules.rewritten(&found.recommended),
        report: String::new(),
        parameters: found.recommended,
        best_parameters: found.best,
    };
    tuning.warnings = warnings(&tuning, &main, found.keeps_present);
    tuning.report = report::html(&tuning, &main, &found.trials, &trained, tested.as_ref());
    Ok(tuning)
}

impl<'a> AlarmComparison<'a> {
    fn new(target: &Target, timeline: &'a Timeline<'a>, values: &Parameters) -> Result<Self> {
        let present = timeline.alarms(&target.program);
        let tuned = timeline.alarms(&target.compile(values, &[])?);
        Ok(Self { timeline, before_tuning: present, after_tuning: tuned })
    }
}

/// The time at which a history is cut, and its earlier and later part.
type SplitHistory<'a> = (Timestamp, [Timeline<'a>; 2]);

/// Cuts a history in two, so that values tuned on the earlier part can be tested on the later.
/// `None` unless both parts have labels.
fn split<'a>(target: &Target, history: History<'a>, whole: &Timeline) -> Option<SplitHistory<'a>> {
    let from = Timestamp::from_millis(hold_out_from_ms(&whole.labels)?);
    let cut = history.events.iter().position(|record| record.time >= from)?;
    let part = |records| {
        let mut part = Timeline::new(target, history, records).ok()?;
        // Drop this part's warnings. They would report the labels of the history's other part as
        // having no events.
        part.warnings.clear();
        Some(part)
    };
    Some((from, [part(0..cut)?, part(cut..history.events.len())?]))
}

/// Searches, and chooses the values to recommend. Except with `Method::PaperShape`, those are the
/// present values if nothing found scores as well.
fn run_search(
    problem: &TuningProblem,
    options: &TuneOptions,
    on_progress: &mut dyn FnMut(usize, f64) -> ControlFlow<()>,
) -> Result<SearchResult> {
    if !problem.bins.has_labelled() {
        let message = "no sample is inside a label; tune on episodes, with --per episode";
        return Err(Error::Labels(message.to_owned()));
    }
    let shapes =
        if options.method == Method::Harmony { vec![] } else { MeanShape::learn_all(problem) };
    if options.method == Method::PaperShape {
        let best = fit_as_in_paper(problem, &shapes)?;
        let recommended = best.clone();
        return Ok(SearchResult { recommended, best, trials: vec![], keeps_present: false });
    }
    let trials = search(problem, &shapes, options, on_progress)?;
    let top = best(&trials);
    let best = problem.space.parameters(&top.point);
    // If no candidate could be compiled, compiling the best one reports the compiler's error.
    problem.target.rules.compile(&best, &[])?;
    let finished = match options.method {
        Method::Sweep => problem.space.parameters(&recommend(problem, &shapes, top)),
        _ => best.clone(),
    };
    let present_score = problem.score_by_engine(&Parameters::new());
    let choice = [finished, best.clone()]
        .into_iter()
        .find(|values| problem.score_by_engine(values) >= present_score);
    let keeps_present = choice.is_none();
    let recommended = choice.unwrap_or_else(|| problem.space.present(problem.target.rules));
    Ok(SearchResult { recommended, best, trials, keeps_present })
}

fn warnings(tuning: &Tuning, problem: &TuningProblem, keeps_present: bool) -> Vec<String> {
    let mut warnings = tuning.train.warnings.clone();
    let of_test = tuning.test.iter().flat_map(|test| &test.warnings);
    let of_test = of_test.filter(|warning| !tuning.train.warnings.contains(warning));
    warnings.extend(of_test.map(|warning| format!("in the test data, {warning}")));

    let labels = problem.timeline.labels.len();
    let wanted = labels_wanted(problem.space.variables.len());
    if labels < wanted {
        warnings.push(format!(
            "too few labels: with {labels}, the values may fit by chance; {wanted} or more are wanted"
        ));
    }
    if keeps_present {
        let warning = "the search found nothing as good as the present values, so they are kept; \
                       try more evaluations or wider ranges";
        warnings.push(warning.to_owned());
    }
    if tuning.train.episode.hits == 0 {
        warnings.push("the tuned rule finds no label; check its conditions and ranges".to_owned());
    } else if matches!(tuning.objective, Objective::PrecisionAtRecall(_)) && tuning.score < 0.0 {
        warnings.push("no values were found that reach the least recall".to_owned());
    }
    let (before, after) = (tuning.present_train.episode, tuning.train.episode);
    if tuning.unit == ScoringUnit::Sample && after.f1 < before.f1 - 0.1 {
        warnings.push(format!(
            "episode F1 falls from {:.3} to {:.3}; if one alarm for each label is enough, tune with \
             --per episode",
            before.f1, after.f1
        ));
    }
    if matches!(tuning.verdict, TuningVerdict::Worse { .. } | TuningVerdict::Untested) {
        warnings.push(tuning.verdict.to_string());
    }
    warnings
}
