//! One rule's model: its open attempts, and what has been learned from those that have ended.
//!
//! Timers of different keys that are due together reach a model in no fixed order. To keep
//! forecasts deterministic, [`ForecastMethod::Learned`] defers learning until the clock has
//! advanced, and then learns in the order of the attempts' ids.
//!
//! The predictor service uses models directly. For a whole program, use
//! [`Forecaster`](crate::Forecaster).

mod attempt;
mod cancellation;
mod forecast;
mod journal;
mod learned;
mod notice;
mod progress;
mod saved;
mod series;

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use portent_engine::AttemptId;
use portent_event::{Timestamp, Value};
use portent_plan::{RuleOutline, StepSet};
use serde::{Deserialize, Serialize};

use self::attempt::{Attempt, InputLayout, TimerEntry, TimerKind};
use self::journal::{Ending, Location, UndoJournal};
use self::learned::{LearnedState, Scratch};
use self::series::Series;
use crate::graph::{Edge, Graph};
use crate::scorecard::{Scorecard, Tally};

pub use self::attempt::NO_BOUND;
pub use self::notice::{AttemptUpdate, Estimate, Notice, Reason, Sink};
pub use self::progress::{ProgressKind, ProgressReport};

/// The probability at which a forecast becomes a prediction, unless the rule sets its own.
pub(crate) const DEFAULT_THRESHOLD: f64 = 0.5;

/// The most attempts that a rule has open, and the most that wait to be learned from.
const MAX_ATTEMPTS: usize = 1_000_000;

/// How probabilities are learned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ForecastMethod {
    /// Learns probabilities from the time left until the deadline, the fields of the attempt's
    /// events, and the time of day and week.
    #[default]
    Learned,
    /// Counts how often each set of steps led to a firing, as in the paper that the crate's
    /// documentation cites. This method does not forecast window rules.
    Paper,
}

/// Forecasts one rule's attempts, and learns from their outcomes.
pub struct Model {
    /// The description of the rule: its steps or comparisons, and its `@anticipate` settings.
    outline: RuleOutline,
    /// The ids and names of the values that the model predicts from.
    layout: InputLayout,
    method: ForecastMethod,
    /// Whether to give notices for all attempts, or only for predicted ones.
    reports_all: bool,
    state: ModelState,
    /// The history that is needed to undo attempts. `None` until [`Model::enable_journal`] is
    /// called.
    journal: Option<UndoJournal>,
    scratch: Scratch,
    /// The latest reported forecast, kept so that its buffers are reused.
    estimate: Estimate,
}

/// The part of a model that is saved.
#[derive(Default, Serialize, Deserialize)]
struct ModelState {
    learned: LearnedState,
    /// How often each set of steps occurred, and how often the rule then fired.
    graph: Graph,
    scorecard: Scorecard,
    /// The attempts that have begun and not ended.
    open: HashMap<AttemptId, Box<Attempt>>,
    /// Ended attempts that wait to be learned from, keyed by when that is due.
    ended: BTreeMap<(Timestamp, AttemptId), Box<Attempt>>,
    timers: BTreeSet<TimerEntry>,
    /// For a window rule, each series' state, keyed by [`ProgressReport::subject`].
    series: HashMap<u64, Series>,
    /// The time of the latest progress report.
    now: Option<Timestamp>,
    /// The number of forecasts since the last [`ModelState::refresh`].
    unrefreshed: usize,
}

impl ModelState {
    /// Recomputes the life tables, which give the chance of firing by time waited. They also count
    /// the attempts that have not been learned from yet, whether open or ended.
    fn refresh(&mut self, now: Timestamp) {
        let unfinished = self.open.values().chain(self.ended.values());
        self.learned.refresh(unfinished.map(|attempt| &**attempt), now);
        self.unrefreshed = 0;
    }
}

impl Model {
    /// An untrained model. With `reports_all` it gives notices for all attempts, predicted or not.
    pub fn new(outline: RuleOutline, method: ForecastMethod, reports_all: bool) -> Self {
        let mut model = Self {
            layout: InputLayout::new(&outline),
            outline,
            method,
            reports_all,
            state: ModelState::default(),
            journal: None,
            scratch: Scratch::default(),
            estimate: Estimate::default(),
        };
        model.update_threshold();
        model
    }

    /// Switches to the description of an edited rule. Returns false, and does nothing, if what has
    /// been learned does not apply to it.
    pub fn update_outline(&mut self, outline: &RuleOutline) -> bool {
        let fits = Self::is_valid_after_edit(&self.outline, outline);
        if fits {
            (self.outline, self.layout) = (outline.clone(), InputLayout::new(outline));
            self.update_threshold();
        }
        fits
    }

    /// Sets the prediction threshold: the rule's fixed one, or the learned one if the rule has a
    /// target precision, or the default if it has neither.
    fn update_threshold(&mut self) {
        let ModelState { learned, scorecard, .. } = &mut self.state;
        let followed =
            self.outline.precision.map(|wanted| learned.thresholds.lowest_reaching(wanted));
        scorecard.threshold =
            self.outline.min_probability.or(followed).unwrap_or(DEFAULT_THRESHOLD);
    }

    /// Takes one report from the engine, and sends the resulting notices to `sink`.
    pub fn handle(&mut self, progress: &ProgressReport, sink: Sink) {
        if self.state.now < Some(progress.time) {
            self.state.now = Some(progress.time);
            self.learn_due(progress.time);
        }
        match progress.kind {
            ProgressKind::Advance { attempt, taken, deadline, event } => {
                let Some(mut open) = self.take_or_open(attempt, progress.subject) else { return };
                let before = open.state();
                let is_counted = self.state.graph.enter(before, taken);
                open.add_point(progress, taken, deadline).counted = is_counted;
                open.set_inputs(&self.layout, taken & !before, event);
                self.forecast(attempt, open, progress, None, sink);
            }
            ProgressKind::End { attempt, taken, fired } => {
                self.state.scorecard.onsets += u64::from(fired);
                let row = fired.then_some(progress.values);
                self.resolve(attempt, progress.time, taken, row, sink)
            }
            ProgressKind::Margins { margins, holds } => {
                self.add_margins(progress, margins, holds, sink)
            }
            ProgressKind::Firing => self.fire(progress, sink),
            ProgressKind::Cancellation { attempt } => self.cancel(attempt, progress.time, sink),
            ProgressKind::FiringCancellation => self.cancel_firing(progress, sink),
        }
    }

    /// When the model's first timer is due. See [`Model::fire_timers`].
    pub fn next_due(&self) -> Option<Timestamp> {
        self.state.timers.first().map(|(due, ..)| *due)
    }

    /// Fires the timers that were due before `now`, and retrains the model if cancellations call
    /// for it. Every earlier progress report must have been handled.
    pub fn fire_timers(&mut self, now: Timestamp, sink: Sink) {
        while let Some(&(due, timer, id)) = self.state.timers.first().filter(|first| first.0 < now)
        {
            self.state.timers.pop_first();
            match timer {
                TimerKind::Deadline => self.resolve(id, due, 0, None, sink),
                TimerKind::Withdrawal => self.withdraw(id, due, "it has waited too long", sink),
            }
        }
        if self.journal.as_mut().is_some_and(|journal| journal.try_start_relearning(now)) {
            self.relearn();
        }
    }

    /// Removes and returns the open attempt `id`, or creates it if it is new. `None` if it is new
    /// and too many are open.
    fn take_or_open(&mut self, id: AttemptId, subject: u64) -> Option<Box<Attempt>> {
        let ModelState { open, scorecard, .. } = &mut self.state;
        open.remove(&id).or_else(|| {
            let has_room = open.len() < MAX_ATTEMPTS;
            scorecard.attempts += u64::from(has_room);
            scorecard.unfollowed += u64::from(!has_room);
            has_room.then(|| Attempt::open(subject, &self.layout))
        })
    }

    /// Withdraws an open attempt's prediction, and tells `sink`. The attempt stays open.
    fn withdraw(&mut self, id: AttemptId, time: Timestamp, reason: &str, sink: Sink) {
        if let Some(attempt) = self.state.open.get_mut(&id) {
            (attempt.is_withdrawn, attempt.stale_at) = (true, None);
            self.state.scorecard.withdrawn += 1;
            let update = AttemptUpdate::Withdrawal(reason);
            sink(Notice { attempt: id, time, predicted: true, update });
        }
    }

    /// Ends an attempt: scores it, reports its outcome, and queues it to be learned from. `row` is
    /// its match, or `None` if it failed.
    fn resolve(
        &mut self,
        id: AttemptId,
        time: Timestamp,
        taken: StepSet,
        row: Option<&[Value]>,
        sink: Sink,
    ) {
        let ModelState { open, graph, scorecard, timers, ended, .. } = &mut self.state;
        let fired = row.is_some();
        let found = open.remove(&id);
        let mut is_counted = false;
        if self.outline.horizon.is_none() {
            let state = found.as_deref().map_or(0, Attempt::state);
            is_counted = taken != state && graph.enter(state, taken);
            let path = found.iter().flat_map(|attempt| attempt.path());
            graph.resolve(path.chain(is_counted.then_some(taken)), taken, fired);
        }
        Attempt::score(found.as_deref(), time, fired, Tally::Add, scorecard);
        let predicted = found.as_ref().is_some_and(|attempt| attempt.predicted_at.is_some());
        if predicted || self.reports_all {
            sink(Notice { attempt: id, time, predicted, update: AttemptUpdate::Outcome { fired } });
        }
        // Delay learning until the attempt's deadline. Attempts that fire end sooner than those
        // that fail, so learning at once would overestimate the probability.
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
        if self.method == ForecastMethod::Paper {
            return self.state.learned.learn_waits(&attempt);
        }
        ended.insert((due, id), attempt);
    }

    /// Learns from the attempts whose deadlines were before `now`, and from any in excess of
    /// [`MAX_ATTEMPTS`]. Then updates the life tables and the threshold, if they need it.
    fn learn_due(&mut self, now: Timestamp) {
        let mut has_learned = false;
        while let Some(((due, _), _)) = self.state.ended.first_key_value()
            && (*due < now || self.state.ended.len() > MAX_ATTEMPTS)
            && let Some(((_, id), attempt)) = self.state.ended.pop_first()
        {
            self.learn(id, Some(attempt));
            has_learned = true;
        }
        let ModelState { learned, open, ended, unrefreshed, .. } = &self.state;
        let unfinished = open.len() + ended.len();
        if self.method == ForecastMethod::Learned && learned.is_stale(*unrefreshed, unfinished) {
            self.state.refresh(now);
        }
        if has_learned && self.outline.precision.is_some() {
            self.update_threshold();
        }
    }

    /// Trains on an ended attempt, and records that in the journal. `attempt` is `None` if one
    /// event completed it, which leaves nothing to learn.
    fn learn(&mut self, id: AttemptId, attempt: Option<Box<Attempt>>) {
        let needs_snapshot = self.journal.as_ref().is_some_and(UndoJournal::needs_snapshot);
        if needs_snapshot {
            // Retrain without any cancelled attempts first. That needs an old snapshot of the
            // learned state, which the journal may drop when it takes a new one.
            self.relearn();
        }
        let learned = &mut self.state.learned;
        if let Some(journal) = self.journal.as_mut().filter(|_| needs_snapshot) {
            journal.take_snapshot(learned);
        }
        if let Some(attempt) = &attempt {
            learned.learn(attempt, &self.outline, &self.layout, &mut self.scratch);
        }
        if let Some(journal) = &mut self.journal {
            journal.add_learned(id, attempt);
        }
    }

    /// Withdraws and forgets all open attempts, and forgets every series' trends. Used when the
    /// engine may never report the attempts' ends.
    pub fn withdraw_all(&mut self, reason: &str, sink: Sink) {
        let ModelState { open, graph, timers, series, now, scorecard, .. } = &mut self.state;
        timers.clear();
        series.clear();
        for (id, attempt) in open.drain().collect::<BTreeMap<_, _>>() {
            graph.withdraw(attempt.path());
            let (time, update) = (now.unwrap_or_default(), AttemptUpdate::Withdrawal(reason));
            scorecard.withdrawn += u64::from(attempt.is_active_prediction());
            sink(Notice { attempt: id, time, predicted: attempt.predicted_at.is_some(), update });
        }
    }

    /// The description of the rule that the model forecasts.
    pub fn outline(&self) -> &RuleOutline {
        &self.outline
    }

    /// How well the model has forecast so far.
    pub fn scorecard(&self) -> &Scorecard {
        &self.state.scorecard
    }

    /// The number of attempts that have begun and not ended.
    pub fn open_attempts(&self) -> usize {
        self.state.open.len()
    }

    /// For each set of the rule's steps, how often it occurred and how often the rule then fired.
    pub fn graph(&self) -> Vec<Edge> {
        self.state.graph.edges(&self.outline, self.state.scorecard.threshold)
    }

    #[cfg(test)]
    pub(crate) fn graph_mut(&mut self) -> &mut Graph {
        &mut self.state.graph
    }
}
