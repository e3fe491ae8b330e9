//! Tracks what a rule uses against its budget. It counts work steps and estimates bytes, and reads
//! no clock and no allocator, so a replay reaches each limit at the same event.
//!
//! A *step* in this file is a work step. Each event earns the rule an *allowance* of steps. Steps
//! beyond that are a *debt*, which later events pay off.

use portent_plan::Budget;
use serde::{Deserialize, Serialize};

use super::usage::{Evicted, ExceededLimit, RuleUsage, Suspension};

/// The largest debt that a rule may have, in multiples of one event's allowance. It permits bursts
/// of work, as when one event ends many attempts.
const BURST_EVENTS: u64 = 1_000;

/// The state is assumed to grow by at least this many bytes per work step. The next size estimate
/// is scheduled early enough that such growth cannot go far past the budget.
const MIN_BYTES_PER_STEP: usize = 256;
const MIN_STEPS_BETWEEN_ESTIMATES: u64 = 64;

/// The longest interval between size estimates grows by one work step per this many bytes of state,
/// which keeps the cost of estimating negligible for a large state.
const BYTES_ESTIMATED_PER_STEP: usize = 16;
/// The fixed part of the longest interval between size estimates. The rest grows with the size.
const BASE_STEPS_BETWEEN_ESTIMATES: usize = 4_096;

/// One rule's work steps, size estimate, evictions and suspension.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct BudgetTracker {
    steps: u64,
    /// How many events and timers have been handled since their allowance was last credited.
    events: u64,
    /// The step count at which the rule must next be checked against its budget.
    next_check_at: u64,
    pub(crate) suspension: Option<Suspension>,
    /// How many pattern attempts the rule has open, over all its keys.
    pub(crate) attempts: usize,
    /// The step count beyond which the rule stops work even in the middle of an event.
    abort_at: u64,
    /// Whether a pattern has recursed too deeply, so that the next check fails.
    is_too_deep: bool,
    /// The step count at the last check.
    steps_at_check: u64,
    /// By how many steps the rule was over its allowance at the last check.
    debt: u64,
    /// The number of the record that was being processed at the last check. It is not saved, as
    /// checkpoints come between records.
    #[serde(skip)]
    record: Option<u64>,
    estimate: SizeEstimate,
    evicted: Evicted,
    /// The value of `evicted` when evictions were last reported.
    reported: Evicted,
    /// Whether part of the current key's state has been evicted, and that is not yet reported.
    #[serde(skip)]
    has_lost_part: bool,
    /// Whether `@limit(keys)` has evicted a row or a group within a key since the last check. The
    /// next check may then report a shortage.
    #[serde(skip)]
    pub(crate) has_reached_cap: bool,
}

/// The estimated size of a rule's state, and the step count at which it was made.
#[derive(Default, Serialize, Deserialize)]
struct SizeEstimate {
    step: u64,
    bytes: usize,
    /// The number of steps until the next estimate.
    interval: u64,
}

impl BudgetTracker {
    pub(crate) fn new(budget: &Budget) -> Self {
        let mut tracker = Self::default();
        tracker.reset(budget);
        tracker
    }

    /// Lifts any suspension and clears the debt. The rule is checked again at its next event, since
    /// the budget may have changed.
    pub(crate) fn reset(&mut self, budget: &Budget) {
        (self.suspension, self.debt, self.steps_at_check) = (None, 0, self.steps);
        self.is_too_deep = false;
        self.estimate = SizeEstimate { step: self.steps, ..SizeEstimate::default() };
        self.abort_at = self.steps + 2 * BURST_EVENTS * budget.work_steps;
        self.check_soon();
    }

    /// Raises the step count to at least that of `other`, whose keys are moving here. Pattern nodes
    /// take their serial numbers from the count, and new nodes must be numbered after the moved
    /// ones.
    pub(crate) fn continue_from(&mut self, other: &Self) {
        self.steps = self.steps.max(other.steps);
    }

    /// Raises the step count to at least `steps`, without charging for the difference. Call it
    /// before restoring keys that were saved at that count: pattern nodes take their serial numbers
    /// from the count, and new nodes must be numbered after the restored ones.
    pub(crate) fn skip_to(&mut self, steps: u64) {
        let skipped = steps.saturating_sub(self.steps);
        let Self { steps, steps_at_check, abort_at, estimate, .. } = self;
        for mark in [steps, steps_at_check, abort_at, &mut estimate.step] {
            *mark += skipped;
        }
    }

    /// Charges one step, and returns the new count, which also serves as an increasing id.
    #[inline(always)]
    pub(crate) fn charge_step(&mut self) -> u64 {
        self.steps += 1;
        self.steps
    }

    #[inline(always)]
    pub(crate) fn charge(&mut self, steps: usize) {
        self.steps += steps as u64;
    }

    /// Counts a finished event or timer. Returns true if a [check](Self::check) is due.
    #[inline(always)]
    pub(crate) fn end_event(&mut self) -> bool {
        self.events += 1;
        self.charge_step();
        self.is_check_due()
    }

    #[inline(always)]
    pub(crate) fn is_check_due(&self) -> bool {
        self.steps >= self.next_check_at
    }

    /// Whether the rule is so far over budget that it should stop in the middle of an event. That
    /// is safe because the next check will drop its state.
    #[inline(always)]
    pub(crate) fn is_exhausted(&self) -> bool {
        self.steps > self.abort_at
    }

    /// How many more steps the rule may take before it is [exhausted](Self::is_exhausted).
    pub(crate) fn steps_left(&self) -> usize {
        usize::try_from(self.abort_at.saturating_sub(self.steps)).unwrap_or(usize::MAX)
    }

    /// Exhausts the budget, because deeper recursion would overflow the stack.
    #[cold]
    pub(crate) fn note_too_deep(&mut self) {
        (self.is_too_deep, self.abort_at) = (true, 0);
        self.check_soon();
    }

    /// Makes a check against the budget due at once.
    pub(crate) fn check_soon(&mut self) {
        self.next_check_at = 0;
    }

    pub(crate) fn count_evicted_keys(&mut self, keys: usize) {
        self.evicted.keys += keys as u64;
        self.check_soon();
    }

    /// Counts the rows, values or `partition by` partitions evicted from within the current key.
    pub(crate) fn count_evicted_parts(&mut self, parts: usize) {
        self.count_evicted_keys(parts);
        (self.has_lost_part, self.has_reached_cap) = (true, true);
    }

    /// Whether something has been evicted from within the current key's state since the last call.
    #[inline(always)]
    pub(crate) fn take_lost_part(&mut self) -> bool {
        self.has_lost_part && std::mem::take(&mut self.has_lost_part)
    }

    pub(crate) fn count_evicted_attempts(&mut self, attempts: usize) {
        self.evicted.attempts += attempts as u64;
    }

    /// The evictions since the last call, if there are any.
    pub(crate) fn take_evictions(&mut self) -> Option<Evicted> {
        let (now, before) = (self.evicted, std::mem::replace(&mut self.reported, self.evicted));
        let (keys, attempts) = (now.keys - before.keys, now.attempts - before.attempts);
        (now != before).then_some(Evicted { keys, attempts })
    }

    /// Checks the rule against its budget, and schedules the next check. `estimate_size` is called
    /// only when a new estimate is due.
    pub(crate) fn check(
        &mut self,
        budget: &Budget,
        record: u64,
        estimate_size: impl FnOnce() -> usize,
    ) -> Result<(), ExceededLimit> {
        if self.is_too_deep {
            return Err(ExceededLimit::Depth);
        }
        // Credit the allowance only at a new record. Otherwise timers and derived events could keep
        // earning steps for one another, and processing one record might never end.
        let is_new_record = self.record.replace(record) != Some(record);
        let events = if is_new_record { std::mem::take(&mut self.events) } else { 0 };
        let taken = self.steps - std::mem::replace(&mut self.steps_at_check, self.steps);
        self.debt = (self.debt + taken).saturating_sub(events.saturating_mul(budget.work_steps));
        let burst = BURST_EVENTS * budget.work_steps;
        if self.debt > burst || self.is_exhausted() {
            return Err(ExceededLimit::Work { steps_per_event: budget.work_steps });
        }
        if self.steps >= self.estimate.next_step() {
            self.estimate =
                self.estimate.followed_by(self.steps, estimate_size(), budget.state_bytes);
            if self.estimate.bytes > budget.state_bytes {
                return Err(ExceededLimit::State { mebibytes: budget.state_bytes >> 20 });
            }
        }
        self.next_check_at = self.estimate.next_step().min(self.steps + burst - self.debt + 1);
        self.abort_at = self.steps + 2 * burst;
        Ok(())
    }

    /// Lets the rule continue after the entity that overloaded it has been evicted. The debt is
    /// reduced only to 15/16 of the maximum, so that a repeated overload is soon stopped.
    pub(crate) fn reduce_debt(&mut self, budget: &Budget) {
        let burst = BURST_EVENTS * budget.work_steps;
        self.debt = self.debt.min(burst - burst / 16);
        self.abort_at = self.steps + 2 * burst;
        self.check_soon();
    }

    /// The last estimate of the state's size, and the bytes that it may have gained since. Both are
    /// 0 while the rule is suspended.
    pub(crate) fn size_estimate(&self) -> (usize, usize) {
        let steps = self.steps.saturating_sub(self.estimate.step) as usize;
        let estimate = (self.estimate.bytes, steps.saturating_mul(MIN_BYTES_PER_STEP));
        if self.suspension.is_some() { (0, 0) } else { estimate }
    }

    /// Records an unscheduled estimate of the size. The next scheduled one stays where it was.
    pub(crate) fn record_size(&mut self, bytes: usize) {
        let interval = self.estimate.next_step().saturating_sub(self.steps);
        self.estimate = SizeEstimate { step: self.steps, bytes, interval };
    }

    pub(crate) fn usage(&self) -> RuleUsage {
        RuleUsage { steps: self.steps, evicted: self.evicted, suspension: self.suspension }
    }
}

impl SizeEstimate {
    /// The step count at which the next estimate is due.
    fn next_step(&self) -> u64 {
        self.step + self.interval
    }

    /// The estimate that follows this one, for a size of `bytes` measured at `step`. Its interval
    /// is chosen so that the state should not outgrow `max_bytes` unnoticed. Estimating is costly,
    /// so near that limit an overshoot of one eighth is tolerated.
    fn followed_by(&self, step: u64, bytes: usize, max_bytes: usize) -> Self {
        let growth = bytes.saturating_sub(self.bytes) / (step - self.step).max(1) as usize;
        let headroom = max_bytes.saturating_sub(bytes).max(max_bytes / 8);
        let safe = (headroom / growth.max(MIN_BYTES_PER_STEP)) as u64;
        let cheap = (BASE_STEPS_BETWEEN_ESTIMATES + bytes / BYTES_ESTIMATED_PER_STEP) as u64;
        let interval = safe.min(cheap).min(2 * self.interval).max(MIN_STEPS_BETWEEN_ESTIMATES);
        Self { step, bytes, interval }
    }
}
