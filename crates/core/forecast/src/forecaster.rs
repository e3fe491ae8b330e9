//! Follows each open attempt, forecasts it at every step, and learns from how it ends.

use hashbrown::HashMap;
use portent_engine::{Advance, AttemptId, Outcome, Output, Row};
use portent_epl::Program;
use portent_epl::plan::StepSet;
use portent_event::Timestamp;
use smallvec::SmallVec;

use crate::graph::{Edge, Graph};
use crate::scorecard::Scorecard;
use crate::waits::Waits;

const DEFAULT_THRESHOLD: f64 = 0.5;

/// The last millisecond of the year 9999, which bounds a wait that nothing else does.
const NO_BOUND: Timestamp = Timestamp::from_millis(253_402_300_799_999);

/// How a [`Forecaster`] works.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The threshold for every rule. Otherwise each has that of its `@anticipate`, or 0.5.
    pub min_probability: Option<f64>,
    /// Report every forecast and outcome, not just each attempt's prediction and its outcome.
    pub report_all: bool,
}

/// What a [`Forecaster`] has to say.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Report<'a> {
    /// An attempt may fire.
    Forecast(Forecast<'a>),
    /// An attempt has ended.
    Outcome(Outcome),
}

/// The chance that an open attempt fires, and when.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Forecast<'a> {
    /// The row that the rule would give, with null for what is not known yet.
    pub row: Row<'a>,
    /// The attempt.
    pub attempt: AttemptId,
    /// The chance that it fires.
    pub probability: f64,
    /// If it fires, there is an 80% chance that it does so from this time to `latest`.
    pub earliest: Timestamp,
    /// The end of that range.
    pub latest: Timestamp,
}

impl Forecast<'_> {
    /// False if the rule has no time limit and has fired too seldom to give `latest` a meaning.
    pub fn is_bounded(&self) -> bool {
        self.latest < NO_BOUND
    }
}

/// Forecasts the sequence and intersection rules of one program. It learns as it goes.
pub struct Forecaster {
    /// By rule, for those that are anticipated.
    models: Vec<Option<Model>>,
    report_all: bool,
}

struct Model {
    steps: Vec<String>,
    graph: Graph,
    waits: HashMap<StepSet, Waits>,
    open: HashMap<AttemptId, Attempt>,
    scorecard: Scorecard,
}

#[derive(Default)]
struct Attempt {
    points: SmallVec<[Point; 3]>,
    predicted_at: Option<Timestamp>,
}

/// A state that an attempt reached, and the forecast made there.
struct Point {
    state: StepSet,
    /// Whether the graph had room for the state.
    counted: bool,
    time: Timestamp,
    probability: f64,
}

impl Attempt {
    fn state(&self) -> StepSet {
        self.points.last().map_or(0, |point| point.state)
    }
}

impl Forecaster {
    /// A forecaster that has learned nothing yet.
    pub fn new(program: &Program, options: &Options) -> Self {
        let models = program.plan().iter().map(|rule| {
            let anticipation = rule.anticipation.as_ref().filter(|_| rule.reports)?;
            let mut scorecard = Scorecard::default();
            scorecard.threshold = options
                .min_probability
                .or(anticipation.min_probability)
                .unwrap_or(DEFAULT_THRESHOLD);
            let (graph, waits, open) = Default::default();
            Some(Model { steps: anticipation.steps.clone(), graph, waits, open, scorecard })
        });
        Self { models: models.collect(), report_all: options.report_all }
    }

    /// Takes the outputs, in order, of an engine that runs the same program and reports progress.
    pub fn handle<'a>(&mut self, output: Output<'a>) -> Option<Report<'a>> {
        match output {
            Output::Advance(advance) => {
                let (forecast, is_prediction) =
                    self.models[advance.row.rule].as_mut()?.advance(advance);
                (is_prediction || self.report_all).then_some(Report::Forecast(forecast))
            }
            Output::Outcome(outcome) => {
                let was_predicted = self.models[outcome.rule].as_mut()?.resolve(outcome);
                (was_predicted || self.report_all).then_some(Report::Outcome(outcome))
            }
            _ => None,
        }
    }

    /// A rule's score so far, if it is anticipated.
    pub fn scorecard(&self, rule: usize) -> Option<&Scorecard> {
        Some(&self.models.get(rule)?.as_ref()?.scorecard)
    }

    /// What has been learned of a rule.
    pub fn graph(&self, rule: usize) -> Vec<Edge> {
        self.models
            .get(rule)
            .into_iter()
            .flatten()
            .flat_map(|model| model.graph.edges(&model.steps))
            .collect()
    }
}

impl Model {
    /// Also says whether this is the attempt's first forecast at or above the threshold.
    fn advance<'a>(
        &mut self,
        Advance { row, attempt: id, taken, deadline, .. }: Advance<'a>,
    ) -> (Forecast<'a>, bool) {
        let attempt = self.open.entry(id).or_default();
        self.scorecard.attempts += u64::from(attempt.points.is_empty());
        let counted = self.graph.reach(attempt.state(), taken);
        let probability = self.graph.probability(taken);
        attempt.points.push(Point { state: taken, counted, time: row.time, probability });
        let is_prediction =
            attempt.predicted_at.is_none() && probability >= self.scorecard.threshold;
        if is_prediction {
            attempt.predicted_at = Some(row.time);
        }
        let limit = deadline.unwrap_or(NO_BOUND).max(row.time);
        let (earliest, latest) = match self.waits.get(&taken).and_then(Waits::middle_80_percent) {
            Some((short, long)) => (limit.min(row.time + short), limit.min(row.time + long)),
            None => (row.time, limit),
        };
        (Forecast { row, attempt: id, probability, earliest, latest }, is_prediction)
    }

    /// Says whether the attempt had been predicted.
    fn resolve(&mut self, Outcome { attempt: id, time, taken, fired, .. }: Outcome) -> bool {
        // One event can take every step of a pattern, and then there was nothing to forecast.
        let attempt = self.open.remove(&id).unwrap_or_default();
        self.scorecard.attempts += u64::from(attempt.points.is_empty());
        let counted = || attempt.points.iter().filter(|point| point.counted);
        let last =
            (taken != attempt.state() && self.graph.reach(attempt.state(), taken)).then_some(taken);
        self.graph.resolve(counted().map(|point| point.state).chain(last), taken, fired);
        for point in counted().filter(|_| fired) {
            self.waits.entry(point.state).or_default().add(time - point.time);
        }
        let lead = attempt.predicted_at.map(|predicted| time - predicted);
        self.scorecard.add(fired, lead, attempt.points.iter().map(|point| point.probability));
        lead.is_some()
    }
}

#[cfg(test)]
mod tests;
