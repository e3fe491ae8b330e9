//! Manages a rule's keys: adds them, sets their timers, and drops or evicts them.
//!
//! A key's *slot* is its index in the rule's table of keys.

use portent_event::{Period, Timestamp, Value};
use portent_plan::{self as plan, MatchSpec, Placement, StepSet};

use super::context_index::ContextIndex;
use super::owners::Owners;
use super::pipeline::Pipeline;
use super::state::{KeyState, RuleState};
use crate::collections::{Key, earliest};
use crate::context::{BudgetTracker, RuleContext};
use crate::operator::matching::{MatchOperator, MatchState};
use crate::operator::pattern::tree::NodeHandle;
use crate::operator::report::loss::LossScope;

/// A function that gives how much the key in a slot counts towards a limit: its bytes, its number
/// of attempts, or simply 1.
pub(super) type KeyWeight = fn(&Keys, usize) -> usize;

/// The slot of the single state of a rule that has no key.
pub(crate) const ONLY_SLOT: usize = 0;

/// The state of all of a rule's keys, with the operators that update it.
pub(crate) struct Keys {
    pub(crate) state: RuleState,
    pub(crate) pipeline: Pipeline,
    /// Which entity each key counts against in the rule's limits.
    pub(crate) owners: Owners,
    /// Whether the rule has a key. If not, all events use the single state in [`ONLY_SLOT`].
    pub(crate) is_keyed: bool,
    /// Present if the keys are context partitions. Keys are then added and removed only when the
    /// context begins and ends a partition.
    pub(super) context: Option<Box<ContextIndex>>,
    pub(super) max_keys: usize,
    /// Whether a key is dropped as soon as its state equals the initial state.
    drops_empty_keys: bool,
    /// `@limit(idle)`: how long after its last event a key is evicted.
    idle_limit: Option<Period>,
    /// In a store, the keys that may have uncommitted changes.
    pub(super) changed: Vec<Key>,
}

impl Keys {
    pub(super) fn new(plan: &plan::Rule, pipeline: Pipeline) -> Self {
        let is_per_key = matches!(plan.placement, Placement::PerKey(_));
        let in_context = plan.stores.context.is_some();
        // A store passes an event that has no key to every existing key. It must therefore keep
        // even its empty keys, or they would miss such events.
        let takes_broadcasts =
            plan.stores.own.is_some() && plan.inputs.iter().any(|it| it.key.is_none());
        Self {
            state: RuleState { budget: BudgetTracker::new(&plan.budget), ..RuleState::default() },
            pipeline,
            owners: Owners::Unknown,
            is_keyed: is_per_key || in_context,
            context: in_context.then(|| Box::new(ContextIndex::new(&plan.inputs))),
            max_keys: match plan.matching {
                // In a context, each key is a context partition, and the context caps their number.
                _ if in_context => usize::MAX,
                // Each key of a `CONDITION` rule holds one attempt, so the limits on keys and on
                // attempts both apply.
                MatchSpec::Steps(_) => plan.budget.keys.min(plan.budget.attempts),
                _ => plan.budget.keys,
            },
            drops_empty_keys: is_per_key && !takes_broadcasts,
            idle_limit: plan.budget.idle,
            changed: Vec::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn is_suspended(&self) -> bool {
        self.state.budget.suspension.is_some()
    }

    /// Every key, oldest first.
    pub(crate) fn all_keys(&self) -> Vec<Key> {
        let keys = &self.state.keys;
        keys.oldest_first().into_iter().map(|slot| keys.key(slot).into()).collect()
    }

    /// The approximate size in bytes of the key in `slot` and its state.
    pub(crate) fn bytes_at(&self, slot: usize) -> usize {
        self.state.keys.bytes_at(slot, KeyState::bytes)
    }

    /// Estimates the state's size in bytes by visiting every key, and records it in the budget.
    pub(crate) fn estimate_size(&mut self) -> usize {
        let bytes = self.state.keys.bytes(KeyState::bytes);
        self.state.budget.record_size(bytes);
        bytes
    }

    /// The entity that exceeds its share, if any, with the sum of `measure` over its keys.
    pub(crate) fn over_share(&self, measure: KeyWeight) -> Option<(Value, usize)> {
        self.owners.over_share(&self.state.keys, |slot| measure(self, slot))
    }

    /// Creates the single state of a rule that has no key, unless that state exists already.
    pub(crate) fn start(&mut self, cx: &RuleContext) {
        if !self.is_keyed && self.state.keys.is_empty() && !self.is_suspended() {
            self.add(&[], cx);
            self.reschedule(ONLY_SLOT);
            // If starting the operators used up the budget, set an immediate timer. Firing it
            // enforces the limits, which suspends the rule without waiting for an event.
            if self.state.budget.is_exhausted() {
                self.state.keys.set_timer(ONLY_SLOT, Some(cx.now));
            }
        }
    }

    /// Adds a key and starts its operators. Returns its slot.
    pub(super) fn add(&mut self, key: &[Value], cx: &RuleContext) -> usize {
        let slot = self.state.keys.add(key, || self.pipeline.fresh(cx.now));
        self.state.keys[slot].last_event = cx.now;
        self.owners.note_new_key(slot);
        if self.state.keys.len() > self.max_keys {
            self.state.budget.check_soon();
        }
        self.pipeline.start(&mut self.state, slot, cx);
        slot
    }

    /// Records that a key has had an event, which postpones its eviction.
    #[inline(always)]
    pub(super) fn touch(&mut self, slot: usize, now: Timestamp) {
        self.state.keys.touch(slot);
        self.state.keys[slot].last_event = now;
    }

    /// Processes an event for the key in `slot`. `steps` are the rule's steps whose filters the
    /// event has passed. Returns true if the key's timer moved earlier.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        slot: usize,
        event: &[Value],
        steps: StepSet,
        cx: &mut RuleContext,
    ) -> bool {
        if steps != 0 {
            self.pipeline.push(&mut self.state, slot, event, steps, cx);
        }
        self.report_partial_loss(slot, cx);
        self.reschedule(slot)
    }

    pub(super) fn fire_timers(&mut self, slot: usize, cx: &mut RuleContext) {
        self.note_change(slot);
        self.pipeline.fire_timers(&mut self.state, slot, cx);
        self.report_partial_loss(slot, cx);
        self.reset_timer(slot);
        self.reschedule(slot);
        let keys = &self.state.keys;
        let has_timed_out = |idle| keys.is_in_use(slot) && keys[slot].last_event + idle <= cx.now;
        // Report no loss of state to the alarms: `@limit(idle)` declares that an idle key's history
        // no longer matters.
        if self.idle_limit.is_some_and(has_timed_out) {
            let attempts = self.discard(slot, cx);
            self.state.budget.count_evicted_attempts(attempts);
        }
    }

    #[inline(always)]
    fn next_due(&self, slot: usize) -> Option<Timestamp> {
        let KeyState { matching, window, last_event } = &self.state.keys[slot];
        let due = earliest(matching.next_due(), self.pipeline.window.next_due(window));
        self.idle_limit.map_or(due, |idle| earliest(due, Some(*last_event + idle)))
    }

    /// Sets a key's timer to exactly when it is next due, even if that is later than before.
    pub(crate) fn reset_timer(&mut self, slot: usize) {
        self.state.keys.set_timer(slot, self.next_due(slot));
    }

    /// Call this after changing a key's state. Drops the key if its state is empty, or else moves
    /// its timer earlier if necessary. Returns true if the timer moved earlier.
    #[inline(always)]
    pub(super) fn reschedule(&mut self, slot: usize) -> bool {
        let KeyState { matching, window, .. } = &self.state.keys[slot];
        if self.drops_empty_keys
            && self.pipeline.window.is_idle(window)
            && self.pipeline.matching.is_idle(matching)
        {
            self.state.keys.remove(slot);
            return false;
        }
        self.state.keys.set_timer_if_earlier(slot, self.next_due(slot))
    }

    /// Moves pattern timers and `@limit(idle)` deadlines later by `length`, so that an outage is
    /// not mistaken for an absence of events.
    pub(crate) fn postpone_timers(&mut self, length: Period) {
        for slot in Vec::from_iter(self.state.keys.timers().ids()) {
            let KeyState { matching, last_event, .. } = &mut self.state.keys[slot];
            *last_event = *last_event + length;
            if let MatchState::Pattern(state) = matching {
                state.postpone_timers(length);
            }
            self.reset_timer(slot);
        }
    }

    /// If the rule holds a store, adds the key to `changed`, so that the next commit visits it.
    #[inline]
    pub(super) fn note_change(&mut self, slot: usize) {
        let (key, state) = self.state.keys.entry(slot);
        if state.window.table_mut().is_some_and(|table| table.rows.mark_dirty()) {
            self.changed.push(key.into());
        }
    }

    /// Rebuilds the indexes that a checkpoint leaves out.
    pub(crate) fn reindex(&mut self, has_new_thresholds: bool) {
        self.context.iter_mut().for_each(|index| index.clear());
        for slot in Vec::from_iter(self.state.keys.slots()) {
            let (key, state) = self.state.keys.entry(slot);
            self.context.iter_mut().for_each(|index| index.set(slot, key, true));
            self.pipeline.reindex(key, state, has_new_thresholds);
        }
    }

    /// The open attempts of a key's pattern.
    pub(crate) fn attempts(&self, slot: usize) -> impl Iterator<Item = NodeHandle> {
        self.pipeline.matching.attempts(&self.state.keys[slot].matching)
    }

    /// Ends a key's attempts, reporting each as failed, and returns their number.
    pub(super) fn abandon_attempts(&mut self, slot: usize, cx: &mut RuleContext) -> usize {
        self.pipeline.run_and_forward(&mut self.state, slot, cx, MatchOperator::abandon)
    }

    /// Evicts a key because of a limit, and reports the loss so that its alarms close.
    pub(super) fn evict(&mut self, slot: usize, cx: &mut RuleContext) {
        self.report_loss(slot, LossScope::Key, cx);
        let attempts = self.discard(slot, cx);
        self.state.budget.count_evicted_attempts(attempts);
    }

    /// Ends one attempt because of a limit, as if it had timed out. May evict its whole key.
    pub(super) fn evict_attempt(&mut self, slot: usize, attempt: NodeHandle, cx: &mut RuleContext) {
        let has_set_timer =
            self.pipeline.run_and_forward(&mut self.state, slot, cx, |matching, state, cx| {
                matching.evict(state, attempt, cx)
            });
        // If ending the attempt has set a timer, that timer is relative to `cx.now`. But the key
        // may belong to another entity, whose clock shows a different time, so drop the whole key.
        // The only key of an unkeyed rule, and a context partition, are never dropped here.
        if has_set_timer && self.is_keyed && self.context.is_none() {
            self.report_loss(slot, LossScope::Key, cx);
            self.discard(slot, cx);
        } else {
            self.report_loss(slot, LossScope::Part, cx);
            self.reschedule(slot);
        }
    }

    /// Evicts a key without telling the alarms. Returns the number of attempts that were abandoned.
    fn discard(&mut self, slot: usize, cx: &mut RuleContext) -> usize {
        let attempts = self.abandon_attempts(slot, cx);
        // Reset the state before freeing the slot, since checkpoints also include the contents of
        // freed slots.
        self.state.keys[slot] = self.pipeline.fresh(cx.now);
        self.state.keys.force_remove(slot);
        self.state.budget.count_evicted_keys(1);
        attempts
    }

    /// Tells the alarms that the key has lost state, if an operator has just evicted some of its
    /// rows or groups.
    #[inline(always)]
    pub(super) fn report_partial_loss(&mut self, slot: usize, cx: &mut RuleContext) {
        if self.state.budget.take_lost_part() {
            self.report_loss(slot, LossScope::Part, cx);
        }
    }

    /// Tells the alarms, if any depend on this rule, that the key has lost state.
    fn report_loss(&self, slot: usize, scope: LossScope, cx: &mut RuleContext) {
        if let Some(reporter) = &self.pipeline.window.projection.losses {
            reporter.report((self.state.keys.key(slot), self.owners.opener(slot)), scope, cx);
        }
    }
}
