//! What a model remembers of ended attempts and of firings, so that late events can undo them.
//!
//! A count can be taken back, but a step of the learner cannot. So the journal keeps the attempts in
//! the order that they were learned, with a snapshot of the knowledge now and then. The model goes
//! back to the snapshot before a cancelled attempt, and learns the others again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use hashbrown::HashMap;
use portent_engine::AttemptId;
use portent_event::Timestamp;
use portent_plan::StepSet;
use serde::{Deserialize, Serialize};

use super::attempt::Attempt;
use super::knowledge::Knowledge;
use super::saved::encode;

/// At least this many lessons are kept, and as many firings.
pub(super) const REMEMBERED: u64 = 65_536;

const LESSONS_A_SNAPSHOT: u64 = REMEMBERED / 8;

/// After learning this many attempts again, a model rests from that for a millisecond of the clock.
const LESSONS_A_MILLISECOND: u64 = 10;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Journal {
    endings: HashMap<AttemptId, Ending>,
    /// By number. An attempt that one event completed has nothing to teach, but takes its turn.
    lessons: BTreeMap<u64, (AttemptId, Option<Box<Attempt>>)>,
    next_lesson: u64,
    /// The knowledge just before the lesson of each number.
    snapshots: BTreeMap<u64, Vec<u8>>,
    /// The first lesson that has been removed, but is still part of the knowledge.
    stale_from: Option<u64>,
    /// When lessons were last learned again, and how many.
    relearned: (Timestamp, u64),
    /// A window rule's ended attempts, by series and opening time.
    samples: BTreeSet<(u64, Timestamp)>,
    /// Its firings, likewise.
    pub(super) firings: BTreeMap<(u64, Timestamp), Firing>,
}

/// How an attempt ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ending {
    pub(super) time: Timestamp,
    pub(super) taken: StepSet,
    /// Whether `taken` is a further state, which the graph had room for.
    pub(super) is_counted: bool,
    pub(super) fired: bool,
    pub(super) location: Location,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Location {
    /// Among the model's ended attempts, until this time.
    Waiting(Timestamp),
    Lesson(u64),
}

/// The rows that a series gave at one time.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Firing {
    pub(super) rows: u32,
    /// Whether the series had been quiet since its previous firing.
    pub(super) is_onset: bool,
}

impl Journal {
    pub(super) fn add_ending(&mut self, id: AttemptId, ending: Ending, attempt: Option<&Attempt>) {
        self.endings.insert(id, ending);
        self.samples.extend(attempt.and_then(Attempt::sample_key));
    }

    pub(super) fn ending(&self, id: AttemptId) -> Option<Ending> {
        self.endings.get(&id).copied()
    }

    /// Forgets how an attempt ended. `waiting` gives it up, unless it has been learned.
    pub(super) fn remove(
        &mut self,
        id: AttemptId,
        waiting: impl FnOnce(Timestamp) -> Option<Box<Attempt>>,
    ) -> Option<(Ending, Option<Box<Attempt>>)> {
        let ending = self.endings.remove(&id)?;
        let attempt = match ending.location {
            Location::Waiting(due) => Some(waiting(due)?),
            Location::Lesson(number) => {
                let (_, attempt) = self.lessons.remove(&number)?;
                if attempt.is_some() && self.snapshots.range(..=number).next().is_some() {
                    self.stale_from = Some(self.stale_from.unwrap_or(number).min(number));
                }
                attempt
            }
        };
        if let Some(key) = attempt.as_deref().and_then(Attempt::sample_key) {
            self.samples.remove(&key);
        }
        Some((ending, attempt))
    }

    /// The opening times of a series' ended attempts, after one time and up to another.
    pub(super) fn samples(
        &self,
        series: u64,
        after: Option<Timestamp>,
        until: Timestamp,
    ) -> impl Iterator<Item = Timestamp> {
        let after = (series, after.unwrap_or(Timestamp::from_millis(i64::MIN)));
        let later = self.samples.range((Excluded(after), Unbounded));
        later.take_while(move |key| **key <= (series, until)).map(|(_, time)| *time)
    }

    pub(super) fn add_firing(&mut self, series: u64, time: Timestamp, is_onset: bool) {
        if self.firings.len() >= 2 * REMEMBERED as usize {
            let mut ages =
                Vec::from_iter(self.firings.keys().map(|&(series, time)| (time, series)));
            let oldest_kept = *ages.select_nth_unstable(REMEMBERED as usize).1;
            self.firings.retain(|&(series, time), _| (time, series) >= oldest_kept);
        }
        let firing = self.firings.entry((series, time)).or_default();
        firing.rows = firing.rows.saturating_add(1);
        firing.is_onset |= is_onset;
    }

    /// The times of a series' last firing up to `time`, and of its first after that.
    pub(super) fn firings_around(&self, series: u64, time: Timestamp) -> [Option<Timestamp>; 2] {
        let before = self.firings.range(..=(series, time)).next_back();
        let after = self.firings.range((Excluded((series, time)), Unbounded)).next();
        [before, after].map(|found| found.filter(|(key, _)| key.0 == series).map(|(key, _)| key.1))
    }

    pub(super) fn needs_snapshot(&self) -> bool {
        self.next_lesson.is_multiple_of(LESSONS_A_SNAPSHOT)
    }

    /// Keeps the knowledge as it is before the next lesson, and forgets the oldest lessons.
    pub(super) fn take_snapshot(&mut self, knowledge: &Knowledge) {
        self.snapshots.insert(self.next_lesson, encode(knowledge));
        let first_kept = self.next_lesson.saturating_sub(REMEMBERED);
        self.snapshots = self.snapshots.split_off(&first_kept);
        for (_, (id, attempt)) in self.lessons.extract_if(..first_kept, |_, _| true) {
            self.endings.remove(&id);
            if let Some(key) = attempt.as_deref().and_then(Attempt::sample_key) {
                self.samples.remove(&key);
            }
        }
    }

    /// For knowledge that owes nothing to the lessons so far.
    pub(super) fn start_from(&mut self, knowledge: &Knowledge) {
        self.snapshots = [(self.next_lesson, encode(knowledge))].into();
        self.stale_from = None;
    }

    pub(super) fn add_lesson(&mut self, id: AttemptId, attempt: Option<Box<Attempt>>) {
        if let Some(ending) = self.endings.get_mut(&id) {
            ending.location = Location::Lesson(self.next_lesson);
        }
        self.lessons.insert(self.next_lesson, (id, attempt));
        self.next_lesson += 1;
    }

    /// Whether to [relearn](Self::relearn) now. Many cancellations in a row share the work.
    pub(super) fn is_relearning_due(&mut self, now: Timestamp) -> bool {
        let Some(from) = self.stale_from else { return false };
        let (then, lessons) = self.relearned;
        let is_due = (now - then).millis().unsigned_abs() >= lessons / LESSONS_A_MILLISECOND;
        if is_due {
            self.relearned = (now, self.next_lesson - from + from % LESSONS_A_SNAPSHOT);
        }
        is_due
    }

    /// The knowledge without the lessons that have been removed, if any have been.
    pub(super) fn relearn(
        &mut self,
        mut learn: impl FnMut(&mut Knowledge, &Attempt),
    ) -> Option<Knowledge> {
        let (&first, snapshot) = self.snapshots.range(..=self.stale_from.take()?).next_back()?;
        let mut knowledge = postcard::from_bytes(snapshot).ok()?;
        let mut lessons = self.lessons.range(first..).peekable();
        let mut learn_before = |end: u64, knowledge: &mut Knowledge| {
            while let Some((_, (_, attempt))) = lessons.next_if(|(number, _)| **number < end) {
                attempt.iter().for_each(|attempt| learn(knowledge, attempt));
            }
        };
        for (number, snapshot) in self.snapshots.range_mut(first + 1..) {
            learn_before(*number, &mut knowledge);
            *snapshot = encode(&knowledge);
        }
        learn_before(self.next_lesson, &mut knowledge);
        Some(knowledge)
    }
}
