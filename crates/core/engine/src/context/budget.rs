//! Counts what a rule takes against its budget. It counts steps and estimates bytes, and reads no
//! clock and no allocator, so a replay reaches each limit at the same event.

use portent_plan::Budget;
use serde::{Deserialize, Serialize};

use super::usage::{Evicted, ExceededLimit, Suspension, Usage};

/// A rule may get ahead of its steps by those of this many events, as when one event ends many
/// attempts.
const BURST_EVENTS: u64 = 1_000;

/// The state is weighed again before it could outgrow its budget, at its last rate or this.
const LEAST_BYTES_A_STEP: usize = 256;
const LEAST_STEPS_BETWEEN_WEIGHINGS: u64 = 64;

/// Rows may suddenly get larger, so it is also weighed as often as that costs next to nothing.
const BYTES_WEIGHED_A_STEP: usize = 16;
const STEPS_THAT_PAY_FOR_ANY_WEIGHING: usize = 4_096;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct BudgetTracker {
    steps: u64,
    /// The events and timers that have yet to earn their steps.
    events: u64,
    /// The step at which the rule must next be held to its budget.
    review_at: u64,
    pub(crate) suspension: Option<Suspension>,
    /// How many attempts of a pattern are open.
    pub(crate) attempts: usize,
    /// The step beyond which not even the event at hand is finished.
    give_up_at: u64,
    is_too_deep: bool,
    /// The steps that had been taken at the last review, and how many of those were not earned.
    reviewed: u64,
    debt: u64,
    /// The record that was at hand then. A checkpoint comes between two.
    #[serde(skip)]
    record: Option<u64>,
    weighing: Weighing,
    evicted: Evicted,
    reported: Evicted,
    /// Whether the key at hand has lost a part of its state. That is reported in the same turn.
    #[serde(skip)]
    has_lost_part: bool,
    /// Whether a cap within a key has been reached since the last review.
    #[serde(skip)]
    pub(crate) has_reached_cap: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Weighing {
    step: u64,
    bytes: usize,
    /// How many steps go by before the next.
    interval: u64,
}

impl BudgetTracker {
    pub(crate) fn new(budget: &Budget) -> Self {
        let mut tracker = Self::default();
        tracker.reopen(budget);
        tracker
    }

    /// Forgives the past, and has the next event reviewed, as the budget may be another.
    pub(crate) fn reopen(&mut self, budget: &Budget) {
        (self.suspension, self.debt, self.reviewed) = (None, 0, self.steps);
        self.is_too_deep = false;
        self.weighing = Weighing { step: self.steps, ..Weighing::default() };
        self.give_up_at = self.steps + 2 * BURST_EVENTS * budget.steps;
        self.review_soon();
    }

    /// Counts on from another's steps, which have numbered the nodes of patterns that move here.
    pub(crate) fn follow(&mut self, other: &Self) {
        self.steps = self.steps.max(other.steps);
    }

    /// Counts on from so many steps, if that is more, without charging for them.
    pub(crate) fn skip_to(&mut self, steps: u64) {
        let skipped = steps.saturating_sub(self.steps);
        let Self { steps, reviewed, give_up_at, weighing, .. } = self;
        for mark in [steps, reviewed, give_up_at, &mut weighing.step] {
            *mark += skipped;
        }
    }

    /// Returns the count so far, which is higher every time.
    #[inline(always)]
    pub(crate) fn step(&mut self) -> u64 {
        self.steps += 1;
        self.steps
    }

    #[inline(always)]
    pub(crate) fn spend(&mut self, steps: usize) {
        self.steps += steps as u64;
    }

    /// Counts an event or a timer that is done with, and says whether a review is due.
    #[inline(always)]
    pub(crate) fn end_turn(&mut self) -> bool {
        self.events += 1;
        self.step();
        self.is_review_due()
    }

    #[inline(always)]
    pub(crate) fn is_review_due(&self) -> bool {
        self.steps >= self.review_at
    }

    /// If so, work may be left half done: the review will drop the rule's state.
    #[inline(always)]
    pub(crate) fn is_exhausted(&self) -> bool {
        self.steps > self.give_up_at
    }

    pub(crate) fn steps_left(&self) -> usize {
        usize::try_from(self.give_up_at.saturating_sub(self.steps)).unwrap_or(usize::MAX)
    }

    /// Gives up, as the stack would not hold the rest.
    #[cold]
    pub(crate) fn note_too_deep(&mut self) {
        (self.is_too_deep, self.give_up_at) = (true, 0);
        self.review_soon();
    }

    pub(crate) fn review_soon(&mut self) {
        self.review_at = 0;
    }

    pub(crate) fn count_evicted_keys(&mut self, keys: usize) {
        self.evicted.keys += keys as u64;
        self.review_soon();
    }

    /// For rows, values or partitions that the key at hand has lost.
    pub(crate) fn count_evicted_parts(&mut self, parts: usize) {
        self.count_evicted_keys(parts);
        (self.has_lost_part, self.has_reached_cap) = (true, true);
    }

    /// Whether any have been counted since the last call.
    #[inline(always)]
    pub(crate) fn take_lost_part(&mut self) -> bool {
        self.has_lost_part && std::mem::take(&mut self.has_lost_part)
    }

    pub(crate) fn count_evicted_attempts(&mut self, attempts: usize) {
        self.evicted.attempts += attempts as u64;
    }

    /// Those since the last call, if there are any.
    pub(crate) fn take_evictions(&mut self) -> Option<Evicted> {
        let (now, before) = (self.evicted, std::mem::replace(&mut self.reported, self.evicted));
        let (keys, attempts) = (now.keys - before.keys, now.attempts - before.attempts);
        (now != before).then_some(Evicted { keys, attempts })
    }

    /// Holds the rule to its budget, and sets the next review. `weigh` estimates its state.
    pub(crate) fn review(
        &mut self,
        budget: &Budget,
        record: u64,
        weigh: impl FnOnce() -> usize,
    ) -> Result<(), ExceededLimit> {
        if self.is_too_deep {
            return Err(ExceededLimit::Depth);
        }
        // Or timers and derived events could pay for one another, and one record never end.
        let is_new_record = self.record.replace(record) != Some(record);
        let events = if is_new_record { std::mem::take(&mut self.events) } else { 0 };
        let taken = self.steps - std::mem::replace(&mut self.reviewed, self.steps);
        self.debt = (self.debt + taken).saturating_sub(events.saturating_mul(budget.steps));
        let burst = BURST_EVENTS * budget.steps;
        if self.debt > burst || self.is_exhausted() {
            return Err(ExceededLimit::Work { steps_an_event: budget.steps });
        }
        if self.steps >= self.weighing.next_step() {
            self.weighing = self.weighing.followed_by(self.steps, weigh(), budget.state_bytes);
            if self.weighing.bytes > budget.state_bytes {
                return Err(ExceededLimit::State { mebibytes: budget.state_bytes >> 20 });
            }
        }
        self.review_at = self.weighing.next_step().min(self.steps + burst - self.debt + 1);
        self.give_up_at = self.steps + 2 * burst;
        Ok(())
    }

    /// Lets the rule go on, now that what took too much has been dropped. Only a sixteenth of a
    /// burst is forgiven, so that doing so again and again costs little.
    pub(crate) fn pardon(&mut self, budget: &Budget) {
        let burst = BURST_EVENTS * budget.steps;
        self.debt = self.debt.min(burst - burst / 16);
        self.give_up_at = self.steps + 2 * burst;
        self.review_soon();
    }

    /// What the state weighed last, and what it may have gained since.
    pub(crate) fn weight(&self) -> (usize, usize) {
        let steps = self.steps.saturating_sub(self.weighing.step) as usize;
        let weight = (self.weighing.bytes, steps.saturating_mul(LEAST_BYTES_A_STEP));
        if self.suspension.is_some() { (0, 0) } else { weight }
    }

    /// Notes a weighing out of turn. The next stays where it was, so a rule's own go on as ever.
    pub(crate) fn note_weight(&mut self, bytes: usize) {
        let interval = self.weighing.next_step().saturating_sub(self.steps);
        self.weighing = Weighing { step: self.steps, bytes, interval };
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage { steps: self.steps, evicted: self.evicted, suspension: self.suspension }
    }
}

impl Weighing {
    fn next_step(&self) -> u64 {
        self.step + self.interval
    }

    /// Weighing visits every key, so near the budget it allows an eighth more rather than repeat.
    fn followed_by(&self, step: u64, bytes: usize, most_bytes: usize) -> Self {
        let growth = bytes.saturating_sub(self.bytes) / (step - self.step).max(1) as usize;
        let room = most_bytes.saturating_sub(bytes).max(most_bytes / 8);
        let safe = (room / growth.max(LEAST_BYTES_A_STEP)) as u64;
        let cheap = (STEPS_THAT_PAY_FOR_ANY_WEIGHING + bytes / BYTES_WEIGHED_A_STEP) as u64;
        let interval = safe.min(cheap).min(2 * self.interval).max(LEAST_STEPS_BETWEEN_WEIGHINGS);
        Self { step, bytes, interval }
    }
}
