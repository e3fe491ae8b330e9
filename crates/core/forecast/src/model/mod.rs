//! One rule's open attempts, and what has been learned from those that have ended.
//!
//! Timers of different keys that are due together reach a model in no fixed order. So the learned
//! method changes nothing that a forecast reads until the clock has moved on, and then it learns in
//! the order of the attempts' ids.

mod attempt;
mod cancellation;
mod forecast;
mod journal;
mod knowledge;
pub(crate) mod saved;
mod series;

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use portent_engine::{AttemptId, Output};
use portent_event::{Timestamp, Value};
use portent_plan::{Outline, StepSet};
use serde::{Deserialize, Serialize};

use self::attempt::{Attempt, Layout};
pub use self::forecast::{Estimate, Reason};
use self::journal::{Ending, Journal, Location};
use self::knowledge::{Knowledge, Scratch};
pub use self::saved::UnreadableModel;
use self::series::Series;
use crate::graph::{Edge, Graph};
use crate::scorecard::{Entry, Scorecard};

pub(crate) const DEFAULT_THRESHOLD: f64 = 0.5;

/// The most attempts that a rule has open, and the most that wait to be learned from.
const MAX_ATTEMPTS: usize = 1_000_000;

/// The last millisecond of the year 9999, which bounds a wait that nothing else does.
pub const NO_BOUND: Timestamp = Timestamp::from_millis(253_402_300_799_999);

/// How probabilities are learned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// From the time left, the steps' fields and the clock.
    #[default]
    Learned,
    /// The anticipation paper's counts, repaired. It forecasts sequences and intersections only.
    Paper,
}

/// Something that the engine has said of a rule.
#[derive(Clone, Copy)]
pub struct Observation<'a> {
    pub time: Timestamp,
    /// The rule's row, as far as it is known.
    pub values: &'a [Value],
    /// A bit for each column that is not known yet.
    pub pending: u64,
    /// A digest of the attempt's key, or the series.
    pub subject: u64,
    pub kind: Observed<'a>,
}

#[derive(Clone, Copy)]
pub enum Observed<'a> {
    Advance { attempt: AttemptId, taken: StepSet, deadline: Option<Timestamp>, event: &'a [Value] },
    End { attempt: AttemptId, taken: StepSet, fired: bool },
    Gauge { margins: &'a [f64], holds: bool },
    Firing,
    // Late events have made void the attempt's steps from this time on, or the series' row at it.
    Cancellation { attempt: AttemptId },
    FiringCancellation,
}

/// What a model says of one attempt.
#[derive(Clone, Copy)]
pub struct Notice<'a> {
    pub attempt: AttemptId,
    pub time: Timestamp,
    /// For a forecast, whether it is the attempt's first at or above the threshold. Otherwise,
    /// whether the attempt has had such a forecast, which this is about.
    pub predicted: bool,
    pub news: News<'a>,
}

/// What there is to say of an attempt.
#[derive(Clone, Copy, Debug)]
pub enum News<'a> {
    /// It may fire.
    Forecast(&'a Estimate),
    /// It has ended.
    Outcome {
        /// Whether it did so in a match.
        fired: bool,
    },
    /// Its prediction no longer holds, for this reason.
    Withdrawal(&'a str),
}

pub type Sink<'s> = &'s mut dyn FnMut(Notice<'_>);

pub struct Model {
    outline: Outline,
    layout: Layout,
    method: Method,
    /// Whether to give notice of every forecast, or only of those of predicted attempts.
    tells_all: bool,
    state: State,
    /// Only where steps may be cancelled.
    journal: Option<Journal>,
    scratch: Scratch,
    estimate: Estimate,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    knowledge: Knowledge,
    graph: Graph,
    scorecard: Scorecard,
    open: HashMap<AttemptId, Box<Attempt>>,
    /// Attempts that have ended, by when they may be learned from.
    ended: BTreeMap<(Timestamp, AttemptId), Box<Attempt>>,
    timers: BTreeSet<(Timestamp, Timer, AttemptId)>,
    series: HashMap<u64, Series>,
    /// The time of the latest observation.
    now: Option<Timestamp>,
    /// Forecasts since the life tables were last refreshed.
    unrefreshed: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Timer {
    /// A window rule's horizon has passed.
    Expiry,
    /// A prediction has waited too long.
    Withdrawal,
}

impl State {
    /// Brings the life tables up to `now`.
    fn refresh(&mut self, now: Timestamp) {
        let unsettled = self.open.values().chain(self.ended.values());
        self.knowledge.refresh(unsettled.map(|attempt| &**attempt), now);
        self.unrefreshed = 0;
    }
}

impl<'a> Observation<'a> {
    /// With the number of its rule.
    #[inline]
    pub fn of(output: Output<'a>) -> Option<(usize, Self)> {
        let (row, pending, subject, kind) = match output {
            Output::Advance(step) => {
                let portent_engine::Advance { row, attempt, taken, deadline, event, .. } = step;
                let kind = Observed::Advance { attempt, taken, deadline, event };
                (row, step.pending, row.subject(), kind)
            }
            Output::Outcome(end) => {
                let portent_engine::Outcome { time, attempt, taken, fired, values, .. } = end;
                let kind = Observed::End { attempt, taken, fired };
                return Some((
                    end.rule,
                    Self { time, values, pending: 0, subject: end.subject, kind },
                ));
            }
            Output::Gauge(gauge) => {
                let kind = Observed::Gauge { margins: gauge.margins, holds: gauge.holds };
                (gauge.row, gauge.pending, gauge.series, kind)
            }
            Output::Firing { row, series } => (row, 0, series, Observed::Firing),
            _ => return None,
        };
        Some((row.rule, Self { time: row.time, values: row.values, pending, subject, kind }))
    }
}

impl Model {
    pub fn new(outline: Outline, method: Method, tells_all: bool) -> Self {
        let mut model = Self {
            layout: Layout::new(&outline),
            outline,
            method,
            tells_all,
            state: State::default(),
            journal: None,
            scratch: Scratch::default(),
            estimate: Estimate::default(),
        };
        model.follow_threshold();
        model
    }

    /// Whether what has been learned of a rule holds for a new description of it.
    pub fn carries_over(old: &Outline, new: &Outline) -> bool {
        saved::shape(old) == saved::shape(new)
    }

    /// Takes a new description of the rule. Says whether the model still fits it.
    pub fn revise(&mut self, outline: &Outline) -> bool {
        let fits = Self::carries_over(&self.outline, outline);
        if fits {
            (self.outline, self.layout) = (outline.clone(), Layout::new(outline));
            self.follow_threshold();
        }
        fits
    }

    fn follow_threshold(&mut self) {
        let State { knowledge, scorecard, .. } = &mut self.state;
        let followed = self.outline.precision.map(|wanted| knowledge.thresholds.reaching(wanted));
        scorecard.threshold =
            self.outline.min_probability.or(followed).unwrap_or(DEFAULT_THRESHOLD);
    }

    pub fn handle(&mut self, seen: &Observation, sink: Sink) {
        if self.state.now < Some(seen.time) {
            self.state.now = Some(seen.time);
            self.settle(seen.time);
        }
        match seen.kind {
            Observed::Advance { attempt, taken, deadline, event } => {
                self.advance(seen, attempt, taken, deadline, event, sink)
            }
            Observed::End { attempt, taken, fired } => {
                self.state.scorecard.onsets += u64::from(fired);
                self.resolve(attempt, seen.time, taken, fired.then_some(seen.values), sink)
            }
            Observed::Gauge { margins, holds } => self.gauge(seen, margins, holds, sink),
            Observed::Firing => self.fire(seen, sink),
            Observed::Cancellation { attempt } => self.cancel(attempt, seen.time, sink),
            Observed::FiringCancellation => self.cancel_firing(seen, sink),
        }
    }

    /// When [`Model::tick`] next has something to do.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.state.timers.first().map(|(due, ..)| *due)
    }

    /// Does what was due before `now`. Every earlier observation must have been handled.
    pub fn tick(&mut self, now: Timestamp, sink: Sink) {
        while let Some(&(due, timer, id)) = self.state.timers.first().filter(|first| first.0 < now)
        {
            self.state.timers.pop_first();
            match timer {
                Timer::Expiry => self.resolve(id, due, 0, None, sink),
                Timer::Withdrawal => self.withdraw(id, due, "it has waited too long", sink),
            }
        }
        if self.journal.as_mut().is_some_and(|journal| journal.is_relearning_due(now)) {
            self.relearn();
        }
    }

    fn advance(
        &mut self,
        seen: &Observation,
        id: AttemptId,
        taken: StepSet,
        deadline: Option<Timestamp>,
        event: &[Value],
        sink: Sink,
    ) {
        let State { open, graph, scorecard, .. } = &mut self.state;
        let mut attempt = match open.remove(&id) {
            Some(attempt) => attempt,
            None if open.len() >= MAX_ATTEMPTS => return scorecard.unfollowed += 1,
            None => {
                scorecard.attempts += 1;
                Attempt::open(seen.subject, &self.layout)
            }
        };
        let before = attempt.state();
        attempt.read(&self.outline, &self.layout, taken & !before, event, seen.time);
        attempt.reach(seen, taken, deadline).counted = graph.reach(before, taken);
        self.forecast(id, attempt, seen, None, sink);
    }

    fn withdraw(&mut self, id: AttemptId, time: Timestamp, reason: &str, sink: Sink) {
        if let Some(attempt) = self.state.open.get_mut(&id) {
            (attempt.is_withdrawn, attempt.stale_at) = (true, None);
            self.state.scorecard.withdrawn += 1;
            sink(Notice { attempt: id, time, predicted: true, news: News::Withdrawal(reason) });
        }
    }

    /// Ends an attempt, with the row of its match if it had one.
    fn resolve(
        &mut self,
        id: AttemptId,
        time: Timestamp,
        taken: StepSet,
        row: Option<&[Value]>,
        sink: Sink,
    ) {
        let State { open, graph, scorecard, timers, ended, .. } = &mut self.state;
        let (fired, found) = (row.is_some(), open.remove(&id));
        let mut is_counted = false;
        if self.outline.horizon.is_none() {
            let state = found.as_deref().map_or(0, Attempt::state);
            is_counted = taken != state && graph.reach(state, taken);
            let path = found.iter().flat_map(|attempt| attempt.path());
            graph.resolve(path.chain(is_counted.then_some(taken)), taken, fired);
        }
        Attempt::score(found.as_deref(), time, fired, Entry::Add, scorecard);
        let predicted = found.as_ref().is_some_and(|attempt| attempt.predicted_at.is_some());
        if predicted || self.tells_all {
            sink(Notice { attempt: id, time, predicted, news: News::Outcome { fired } });
        }
        // Firings end sooner than failures, so both are learned from at the deadline.
        let deadline = found.as_ref().and_then(|attempt| attempt.last().deadline);
        let due = deadline.map_or(time, |deadline| deadline.max(time));
        if let Some(journal) = &mut self.journal {
            let location = Location::Waiting(due);
            let ending = Ending { time, taken, is_counted, fired, location };
            journal.add_ending(id, ending, found.as_deref());
        }
        let Some(mut attempt) = found else { return self.learn(id, None) };
        attempt.timers(id).for_each(|timer| _ = timers.remove(&timer));
        attempt.end(time, row);
        if self.method == Method::Paper {
            return self.state.knowledge.learn_waits(&attempt);
        }
        ended.insert((due, id), attempt);
    }

    /// Learns from the attempts whose deadlines were before `now`.
    fn settle(&mut self, now: Timestamp) {
        let mut has_learned = false;
        while let Some(((due, _), _)) = self.state.ended.first_key_value()
            && (*due < now || self.state.ended.len() > MAX_ATTEMPTS)
            && let Some(((_, id), attempt)) = self.state.ended.pop_first()
        {
            self.learn(id, Some(attempt));
            has_learned = true;
        }
        let State { knowledge, open, ended, unrefreshed, .. } = &self.state;
        if self.method == Method::Learned
            && knowledge.is_stale(*unrefreshed, open.len() + ended.len())
        {
            self.state.refresh(now);
        }
        if has_learned && self.outline.precision.is_some() {
            self.follow_threshold();
        }
    }

    fn learn(&mut self, id: AttemptId, attempt: Option<Box<Attempt>>) {
        let needs_snapshot = self.journal.as_ref().is_some_and(Journal::needs_snapshot);
        if needs_snapshot {
            // The snapshot that a cancelled lesson needs may be about to go.
            self.relearn();
        }
        let knowledge = &mut self.state.knowledge;
        if let Some(journal) = self.journal.as_mut().filter(|_| needs_snapshot) {
            journal.take_snapshot(knowledge);
        }
        if let Some(attempt) = &attempt {
            knowledge.learn(attempt, &self.outline, &self.layout, &mut self.scratch);
        }
        if let Some(journal) = &mut self.journal {
            journal.add_lesson(id, attempt);
        }
    }

    /// Forgets the open attempts, for when their ends may never be heard of.
    pub fn withdraw_all(&mut self, reason: &str, sink: Sink) {
        let State { open, graph, timers, series, now, scorecard, .. } = &mut self.state;
        timers.clear();
        series.clear();
        for (id, attempt) in open.drain().collect::<BTreeMap<_, _>>() {
            graph.withdraw(attempt.path());
            let (time, news) = (now.unwrap_or_default(), News::Withdrawal(reason));
            scorecard.withdrawn += u64::from(attempt.stands());
            sink(Notice { attempt: id, time, predicted: attempt.predicted_at.is_some(), news });
        }
    }

    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    pub fn scorecard(&self) -> &Scorecard {
        &self.state.scorecard
    }

    pub fn open_attempts(&self) -> usize {
        self.state.open.len()
    }

    pub fn graph(&self) -> Vec<Edge> {
        self.state.graph.edges(&self.outline, self.state.scorecard.threshold)
    }

    #[cfg(test)]
    pub(crate) fn graph_mut(&mut self) -> &mut Graph {
        &mut self.state.graph
    }
}
