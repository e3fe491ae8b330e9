//! One rule's open attempts, and what has been learned from those that have ended.

use hashbrown::HashMap;
use portent_engine::AttemptId;
use portent_epl::plan::StepSet;
use portent_event::Timestamp;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::graph::Graph;
use crate::scorecard::Scorecard;
use crate::waits::Waits;

const DEFAULT_THRESHOLD: f64 = 0.5;

/// The last millisecond of the year 9999, which bounds a wait that nothing else does.
pub const NO_BOUND: Timestamp = Timestamp::from_millis(253_402_300_799_999);

/// A saved model is this byte, and then the model in postcard.
const FORMAT: u8 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct Model {
    pub(crate) graph: Graph,
    waits: HashMap<StepSet, Waits>,
    open: HashMap<AttemptId, Attempt>,
    pub(crate) scorecard: Scorecard,
}

#[derive(Default, Serialize, Deserialize)]
struct Attempt {
    points: SmallVec<[Point; 3]>,
    predicted_at: Option<Timestamp>,
}

/// A state that an attempt reached, and the forecast made there.
#[derive(Serialize, Deserialize)]
struct Point {
    state: StepSet,
    /// Whether the graph had room for the state.
    counted: bool,
    time: Timestamp,
    probability: f64,
}

/// An attempt at one moment.
#[derive(Clone, Copy)]
pub struct Step {
    pub attempt: AttemptId,
    pub time: Timestamp,
    pub taken: StepSet,
}

pub struct Estimate {
    pub probability: f64,
    pub earliest: Timestamp,
    pub latest: Timestamp,
    /// Whether it is the attempt's first at or above the threshold.
    pub is_prediction: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the saved model is damaged, or from a later release")]
pub struct UnreadableModel;

impl Attempt {
    fn state(&self) -> StepSet {
        self.points.last().map_or(0, |point| point.state)
    }

    fn counted(&self) -> impl Iterator<Item = &Point> {
        self.points.iter().filter(|point| point.counted)
    }
}

impl Model {
    pub fn set_threshold(&mut self, min_probability: Option<f64>) {
        self.scorecard.threshold = min_probability.unwrap_or(DEFAULT_THRESHOLD);
    }

    pub fn advance(&mut self, step: Step, deadline: Option<Timestamp>) -> Estimate {
        let Step { attempt: id, time, taken } = step;
        let attempt = self.open.entry(id).or_default();
        self.scorecard.attempts += u64::from(attempt.points.is_empty());
        let counted = self.graph.reach(attempt.state(), taken);
        let probability = self.graph.probability(taken);
        attempt.points.push(Point { state: taken, counted, time, probability });
        let is_prediction =
            attempt.predicted_at.is_none() && probability >= self.scorecard.threshold;
        if is_prediction {
            attempt.predicted_at = Some(time);
        }
        let limit = deadline.unwrap_or(NO_BOUND).max(time);
        let (earliest, latest) = match self.waits.get(&taken).and_then(Waits::middle_80_percent) {
            Some((short, long)) => (limit.min(time + short), limit.min(time + long)),
            None => (time, limit),
        };
        Estimate { probability, earliest, latest, is_prediction }
    }

    /// Says whether the attempt had been predicted.
    pub fn resolve(&mut self, Step { attempt: id, time, taken }: Step, fired: bool) -> bool {
        // One event can take every step of a pattern, and then there was nothing to forecast.
        let attempt = self.open.remove(&id).unwrap_or_default();
        self.scorecard.attempts += u64::from(attempt.points.is_empty());
        let last =
            (taken != attempt.state() && self.graph.reach(attempt.state(), taken)).then_some(taken);
        self.graph.resolve(attempt.counted().map(|point| point.state).chain(last), taken, fired);
        for point in attempt.counted().filter(|_| fired) {
            self.waits.entry(point.state).or_default().add(time - point.time);
        }
        let lead = attempt.predicted_at.map(|predicted| time - predicted);
        self.scorecard.add(fired, lead, attempt.points.iter().map(|point| point.probability));
        lead.is_some()
    }

    /// Forgets an attempt whose end will never be known. Says whether it had been predicted.
    pub fn withdraw(&mut self, id: AttemptId) -> bool {
        let Some(attempt) = self.open.remove(&id) else { return false };
        self.graph.withdraw(attempt.counted().map(|point| point.state));
        attempt.predicted_at.is_some()
    }

    pub fn save(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT])
            .expect("a model holds nothing that postcard refuses")
    }

    pub fn restore(saved: &[u8]) -> Result<Self, UnreadableModel> {
        let body = saved.strip_prefix(&[FORMAT]).ok_or(UnreadableModel)?;
        postcard::from_bytes(body).map_err(|_| UnreadableModel)
    }
}
