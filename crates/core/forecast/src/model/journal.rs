//! What a model remembers of ended attempts and of firings, so that late events can undo them. A
//! **series** is one key and group of a window rule.
//!
//! A count can be decremented, but a training update cannot be undone. So the journal keeps the
//! training attempts in the order that they were learned, with periodic snapshots of the learned
//! state. The model restores the snapshot before a cancelled attempt, and learns the others again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use hashbrown::HashMap;
use portent_engine::AttemptId;
use portent_event::Timestamp;
use portent_plan::StepSet;
use serde::{Deserialize, Serialize};

use super::attempt::Attempt;
use super::learned::LearnedState;
use crate::encoding::encode;

/// The journal keeps at least this many of the latest training attempts, and as many firings.
pub(super) const CAPACITY: u64 = 65_536;

const ATTEMPTS_PER_SNAPSHOT: u64 = CAPACITY / 8;

/// The most attempts that are retrained on for each millisecond of event time, on average.
const ATTEMPTS_PER_MILLISECOND: u64 = 10;

/// A model's recent ended attempts and firings, and snapshots of its learned state.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct UndoJournal {
    endings: HashMap<AttemptId, Ending>,
    /// The learned attempts, by sequence number. `None` for an attempt that one event completed,
    /// which gives nothing to learn but still takes a number.
    training_set: BTreeMap<u64, (AttemptId, Option<Box<Attempt>>)>,
    /// The sequence number for the next attempt that is added to `training_set`.
    next_number: u64,
    /// Serialized copies of the learned state, keyed by the sequence number of the first attempt
    /// that each does not include.
    snapshots: BTreeMap<u64, Vec<u8>>,
    /// The sequence number of the earliest attempt that was removed after it had been learned from.
    /// `None` if the model needs no retraining.
    stale_from: Option<u64>,
    /// When the model was last retrained, and on how many attempts.
    relearned: (Timestamp, u64),
    /// A window rule's ended attempts, by series and opening time.
    ended_attempts: BTreeSet<(u64, Timestamp)>,
    /// A window rule's firings, by series and time.
    pub(super) firings: BTreeMap<(u64, Timestamp), Firing>,
}

/// How an attempt ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ending {
    pub(super) time: Timestamp,
    /// The steps that the attempt had taken when it ended.
    pub(super) taken: StepSet,
    /// Whether the attempt's final event reached a new set of steps. The [`crate::graph::Graph`]
    /// counted that, so a cancellation must subtract it.
    pub(super) is_counted: bool,
    pub(super) fired: bool,
    pub(super) location: Location,
}

/// Where an ended attempt is kept.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Location {
    /// In the model's `ModelState::ended`, until it is learned from at this time.
    Waiting(Timestamp),
    /// In [`UndoJournal::training_set`], under this sequence number.
    Learned(u64),
}

/// A series' firing at one time, which may have several rows.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Firing {
    /// How many rows the rule output at that time.
    pub(super) rows: u32,
    /// Whether this starts a run of matches: the rule's condition had been false at some time since
    /// the previous firing.
    pub(super) is_onset: bool,
}

impl UndoJournal {
    pub(super) fn add_ending(&mut self, id: AttemptId, ending: Ending, attempt: Option<&Attempt>) {
        self.endings.insert(id, ending);
        self.ended_attempts.extend(attempt.and_then(Attempt::sample_key));
    }

    pub(super) fn ending(&self, id: AttemptId) -> Option<Ending> {
        self.endings.get(&id).copied()
    }

    /// Removes and returns an attempt's ending, and the attempt. `waiting` is called to take an
    /// attempt that has not been learned yet out of `ModelState::ended`.
    pub(super) fn remove(
        &mut self,
        id: AttemptId,
        waiting: impl FnOnce(Timestamp) -> Option<Box<Attempt>>,
    ) -> Option<(Ending, Option<Box<Attempt>>)> {
        let ending = self.endings.remove(&id)?;
        let attempt = match ending.location {
            Location::Waiting(due) => Some(waiting(due)?),
            Location::Learned(number) => {
                let (_, attempt) = self.training_set.remove(&number)?;
                if attempt.is_some() && self.snapshots.range(..=number).next().is_some() {
                    self.stale_from = Some(self.stale_from.unwrap_or(number).min(number));
                }
                attempt
            }
        };
        if let Some(key) = attempt.as_deref().and_then(Attempt::sample_key) {
            self.ended_attempts.remove(&key);
        }
        Some((ending, attempt))
    }

    /// The opening times of a series' ended attempts, after `after` and up to `until`.
    pub(super) fn ended_attempts(
        &self,
        series: u64,
        after: Option<Timestamp>,
        until: Timestamp,
    ) -> impl Iterator<Item = Timestamp> {
        let after = (series, after.unwrap_or(Timestamp::from_millis(i64::MIN)));
        let later = self.ended_attempts.range((Excluded(after), Unbounded));
        later.take_while(move |key| **key <= (series, until)).map(|(_, time)| *time)
    }

    /// Records one row that a series output at `time`, and may forget firings beyond the latest
    /// [`CAPACITY`]. For `is_onset`, see [`Firing::is_onset`].
    pub(super) fn add_firing(&mut self, series: u64, time: Timestamp, is_onset: bool) {
        if self.firings.len() >= 2 * CAPACITY as usize {
            let mut ages = Vec::from_iter(self.firings.keys().map(|&(series, at)| (at, series)));
            let oldest_kept = *ages.select_nth_unstable(CAPACITY as usize).1;
            self.firings.retain(|&(series, time), _| (time, series) >= oldest_kept);
        }
        let firing = self.firings.entry((series, time)).or_default();
        firing.rows = firing.rows.saturating_add(1);
        firing.is_onset |= is_onset;
    }

    /// The times of a series' last firing up to `time`, and of its first firing after it.
    pub(super) fn firings_around(&self, series: u64, time: Timestamp) -> [Option<Timestamp>; 2] {
        let before = self.firings.range(..=(series, time)).next_back();
        let after = self.firings.range((Excluded((series, time)), Unbounded)).next();
        [before, after].map(|found| found.filter(|(key, _)| key.0 == series).map(|(key, _)| key.1))
    }

    pub(super) fn needs_snapshot(&self) -> bool {
        self.next_number.is_multiple_of(ATTEMPTS_PER_SNAPSHOT)
    }

    /// Takes a snapshot before the next attempt is learned, and forgets the oldest attempts.
    pub(super) fn take_snapshot(&mut self, learned: &LearnedState) {
        self.snapshots.insert(self.next_number, encode(learned));
        let first_kept = self.next_number.saturating_sub(CAPACITY);
        self.snapshots = self.snapshots.split_off(&first_kept);
        for (_, (id, attempt)) in self.training_set.extract_if(..first_kept, |_, _| true) {
            self.endings.remove(&id);
            if let Some(key) = attempt.as_deref().and_then(Attempt::sample_key) {
                self.ended_attempts.remove(&key);
            }
        }
    }

    /// Makes an imported learned state the only snapshot, so that cancelling earlier attempts does
    /// not change it.
    pub(super) fn start_from(&mut self, learned: &LearnedState) {
        self.snapshots = [(self.next_number, encode(learned))].into();
        self.stale_from = None;
    }

    /// Appends an attempt that has just been learned from to the training set.
    pub(super) fn add_learned(&mut self, id: AttemptId, attempt: Option<Box<Attempt>>) {
        if let Some(ending) = self.endings.get_mut(&id) {
            ending.location = Location::Learned(self.next_number);
        }
        self.training_set.insert(self.next_number, (id, attempt));
        self.next_number += 1;
    }

    /// Returns true if the caller should [relearn](Self::relearn) now, and records that it will.
    /// The more attempts one retraining replays, the longer the next must wait
    /// ([`ATTEMPTS_PER_MILLISECOND`]), so that one retraining can cover several cancellations.
    pub(super) fn try_start_relearning(&mut self, now: Timestamp) -> bool {
        let Some(from) = self.stale_from else { return false };
        let (then, attempts) = self.relearned;
        let is_due = (now - then).millis().unsigned_abs() >= attempts / ATTEMPTS_PER_MILLISECOND;
        if is_due {
            self.relearned = (now, self.next_number - from + from % ATTEMPTS_PER_SNAPSHOT);
        }
        is_due
    }

    /// Rebuilds the learned state without the removed attempts, by calling `learn` on the remaining
    /// ones from a snapshot on. `None` if no learned attempt has been removed.
    pub(super) fn relearn(
        &mut self,
        mut learn: impl FnMut(&mut LearnedState, &Attempt),
    ) -> Option<LearnedState> {
        let (&first, snapshot) = self.snapshots.range(..=self.stale_from.take()?).next_back()?;
        let mut learned = postcard::from_bytes(snapshot).ok()?;
        let mut training_set = self.training_set.range(first..).peekable();
        let mut learn_before = |end: u64, learned: &mut LearnedState| {
            while let Some((_, (_, attempt))) = training_set.next_if(|(number, _)| **number < end) {
                attempt.iter().for_each(|attempt| learn(learned, attempt));
            }
        };
        for (number, snapshot) in self.snapshots.range_mut(first + 1..) {
            learn_before(*number, &mut learned);
            *snapshot = encode(&learned);
        }
        learn_before(self.next_number, &mut learned);
        Some(learned)
    }
}
