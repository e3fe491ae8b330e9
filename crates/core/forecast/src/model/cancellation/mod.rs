//! Undoes what was counted and learned from steps that late events have cancelled.

use portent_engine::AttemptId;
use portent_event::Timestamp;

use super::attempt::Attempt;
use super::journal::Ending;
use super::{AttemptUpdate, Model, ModelState, Notice, Sink};
use crate::scorecard::Tally;

/// The reason given when a cancellation withdraws a forecast or an outcome.
pub(super) const CANCELLED: &str = "late events have changed its steps";

impl Model {
    /// Starts to remember ended attempts, so that a
    /// [cancellation](super::ProgressKind::Cancellation) can undo them.
    pub fn enable_journal(&mut self) {
        self.journal.get_or_insert_default();
    }

    /// Whether an attempt has begun and not ended.
    pub fn is_open(&self, attempt: AttemptId) -> bool {
        self.state.open.contains_key(&attempt)
    }

    /// Rolls an attempt back to its state just before the time `from`: open, or not yet begun.
    /// Sends `sink` a withdrawal, unless there was nothing to roll back.
    pub(super) fn cancel(&mut self, id: AttemptId, from: Timestamp, sink: Sink) {
        let ending = self.journal.as_ref().and_then(|journal| journal.ending(id));
        let had_ended = ending.is_some_and(|ending| ending.time >= from) && self.reopen(id);
        let ModelState { open, graph, scorecard, timers, .. } = &mut self.state;
        // Whether the notice sent below concerns a prediction: true if this cancels a prediction,
        // or the outcome of a predicted attempt.
        let mut predicted = false;
        if let Some(mut attempt) = open.remove(&id) {
            attempt.timers(id).for_each(|timer| _ = timers.remove(&timer));
            predicted = attempt.predicted_at.is_some_and(|time| had_ended || time >= from);
            if attempt.predicted_at.take_if(|time| *time >= from).is_some() {
                scorecard.withdrawn -= u64::from(std::mem::take(&mut attempt.is_withdrawn));
            }
            while let Some(point) = attempt.pop_point(from, &self.layout) {
                if attempt.sample.is_none() {
                    graph.undo_enter(attempt.state(), point.state, point.counted);
                }
            }
            if attempt.points.is_empty() {
                scorecard.attempts -= 1;
            } else {
                timers.extend(attempt.timers(id));
                open.insert(id, attempt);
            }
        } else if !had_ended {
            return scorecard.unfollowed += u64::from(ending.is_none());
        }
        let update = AttemptUpdate::Withdrawal(CANCELLED);
        sink(Notice { attempt: id, time: from, predicted, update });
    }

    /// Undoes [`Model::resolve`]. Returns false if the journal no longer has the attempt's end.
    pub(super) fn reopen(&mut self, id: AttemptId) -> bool {
        let ModelState { open, graph, scorecard, timers, ended, .. } = &mut self.state;
        let waiting = |due| ended.remove(&(due, id));
        let removed = self.journal.as_mut().and_then(|journal| journal.remove(id, waiting));
        let Some((ending, found)) = removed else { return false };
        let Ending { taken, is_counted, fired, .. } = ending;
        if self.outline.horizon.is_none() {
            let state = found.as_deref().map_or(0, Attempt::state);
            let path = found.iter().flat_map(|attempt| attempt.path());
            graph.reopen(path.chain(is_counted.then_some(taken)), taken, fired);
            graph.undo_enter(state, taken, is_counted);
            scorecard.onsets -= u64::from(fired);
        }
        Attempt::score(found.as_deref(), ending.time, fired, Tally::Remove, scorecard);
        if let Some(mut attempt) = found {
            (attempt.ended_at, attempt.row) = (None, None);
            timers.extend(attempt.timers(id));
            open.insert(id, attempt);
        }
        true
    }

    /// Retrains the model from a snapshot, leaving out the attempts whose end has been cancelled.
    pub(super) fn relearn(&mut self) {
        let Self { journal, state, outline, layout, scratch, .. } = self;
        let Some(journal) = journal else { return };
        let (now, mut unrefreshed) = (state.now.unwrap_or_default(), 0);
        let relearned = journal.relearn(|learned, attempt| {
            learned.learn(attempt, outline, layout, scratch);
            unrefreshed += attempt.points.len();
            if learned.is_stale(unrefreshed, 0) {
                unrefreshed = 0;
                learned.refresh(std::iter::empty(), now);
            }
        });
        if let Some(learned) = relearned {
            state.learned = learned;
            state.refresh(now);
            self.update_threshold();
        }
    }
}

#[cfg(test)]
mod tests;
