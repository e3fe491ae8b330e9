//! Enforces a rule's budget: evicts keys and attempts that exceed its limits, and suspends the rule
//! if that is not enough.
//!
//! An entity that is over its share loses state before any other. All of this happens between
//! events, when no operator holds a key's slot or a pattern's node.

use portent_event::Value;
use portent_plan::{self as plan, Budget, ExpiryPolicy};

use super::keys::{KeyWeight, Keys};
use super::state::KeyState;
use crate::collections::{amount_to_evict, keep_smallest};
use crate::context::{ExceededLimit, Fault, Output, RuleContext, Suspension};

/// Looking at this many keys and attempts, to choose what to evict, costs one work step.
const ITEMS_SWEPT_PER_STEP: usize = 16;

/// Enforces the limits of one rule.
pub(crate) struct BudgetEnforcer {
    /// The rule's number in the program.
    rule: usize,
    pub(crate) budget: Budget,
    /// A cap on the rule's state, whatever its budget, so that the state fits in a checkpoint.
    pub(crate) room_bytes: Option<usize>,
    /// Whether `@limit(keys)` caps the number of the rule's rows, as it does in a `#unique` window.
    pub(crate) caps_rows: bool,
    /// Whether the rule uses stores. If so, an entity must be evicted from all such rules together,
    /// or a join would outlive its inputs.
    pub(crate) uses_stores: bool,
    /// An entity that the scheduler must evict from all rules with stores, after this event.
    pub(crate) pending_eviction: Option<Value>,
}

impl BudgetEnforcer {
    pub(super) fn new(rule: usize, plan: &plan::Rule) -> Self {
        let windows = &plan.windowing.windows;
        Self {
            rule,
            budget: plan.budget,
            caps_rows: windows.group_by.is_empty()
                && windows.policies().any(ExpiryPolicy::holds_row_per_key),
            room_bytes: None,
            uses_stores: !plan.stores.is_empty(),
            pending_eviction: None,
        }
    }

    /// Evicts keys and attempts beyond their limits, then enforces the limits on size and work.
    #[cold]
    #[inline(never)]
    pub(super) fn enforce(&mut self, keys: &mut Keys, cx: &mut RuleContext) {
        if !keys.state.budget.is_exhausted() {
            self.cap_keys(keys, cx);
            self.cap_attempts(keys, cx);
        }
        if std::mem::take(&mut keys.state.budget.has_reached_cap) {
            self.report_cap(keys, ExceededLimit::Keys { count: self.budget.keys }, cx);
        }
        self.report_evictions(keys, cx);
        let room_bytes = self.room_bytes.filter(|room| *room < self.budget.state_bytes);
        let state_bytes = room_bytes.unwrap_or(self.budget.state_bytes);
        let budget = Budget { state_bytes, ..self.budget };
        let state = &mut keys.state;
        match state.budget.check(&budget, cx.record, || state.keys.bytes(KeyState::bytes)) {
            Ok(()) => {}
            Err(ExceededLimit::State { .. }) if room_bytes.is_some() => {
                self.fit_room(keys, state_bytes, cx)
            }
            Err(limit @ ExceededLimit::State { .. }) => self.shrink(keys, state_bytes, limit, cx),
            Err(limit) => self.shed_work(keys, limit, cx),
        }
    }

    /// If there are too many keys, evicts those of an entity that is over its share, or else the
    /// least recently used.
    fn cap_keys(&mut self, keys: &mut Keys, cx: &mut RuleContext) {
        let count = keys.max_keys;
        if keys.state.keys.len() <= count {
            return;
        }
        let wanted = amount_to_evict(keys.state.keys.len(), count);
        if self.evict_over_share(keys, |_, _| 1, wanted, ExceededLimit::Keys { count }, cx) == 0 {
            self.report_cap(keys, ExceededLimit::Keys { count }, cx);
            keys.state.keys.eviction_candidates(count).iter().for_each(|it| keys.evict(*it, cx));
        }
    }

    /// If there are too many attempts, evicts those that have waited longest. If an entity is over
    /// its share, only its attempts are evicted.
    fn cap_attempts(&mut self, keys: &mut Keys, cx: &mut RuleContext) {
        let count = self.budget.attempts;
        let open = keys.state.budget.attempts;
        if open <= count {
            return;
        }
        let table = &keys.state.keys;
        let over_share = keys.over_share(|keys, slot| keys.attempts(slot).count());
        let slots = match &over_share {
            Some((entity, _)) => keys.owners.slots_of(table, entity),
            None => table.slots().collect(),
        };
        let of_key = |slot| keys.attempts(slot).map(move |attempt| (attempt, slot));
        let mut oldest = Vec::from_iter(slots.into_iter().flat_map(of_key));
        keys.state.budget.charge((table.len() + open) / ITEMS_SWEPT_PER_STEP);
        keep_smallest(&mut oldest, amount_to_evict(open, count));
        let limit = ExceededLimit::Attempts { count };
        match &over_share {
            Some((entity, _)) => self.report_shortage(Some(entity), limit, cx),
            None => self.report_cap(keys, limit, cx),
        }
        for (attempt, slot) in oldest {
            if keys.state.keys.is_in_use(slot) {
                keys.evict_attempt(slot, attempt, cx);
            }
        }
        let budget = &mut keys.state.budget;
        budget.count_evicted_attempts(open.saturating_sub(budget.attempts));
    }

    /// Handles a rule that has exceeded its limit on work. Since work grows with state, this evicts
    /// the entity that holds more than its share of the state. The rule is suspended if there is no
    /// such entity, if keys do not contain the entity, or if the budget ran out in mid-event.
    fn shed_work(&mut self, keys: &mut Keys, limit: ExceededLimit, cx: &mut RuleContext) {
        let may_go_on = keys.owners.key_part().is_some()
            && !keys.state.budget.is_exhausted()
            && self.pending_eviction.is_none();
        match may_go_on.then(|| keys.over_share(Keys::bytes_at)).flatten() {
            Some((entity, _)) => {
                self.evict_offender(keys, entity, limit, cx);
                keys.state.budget.reduce_debt(&self.budget);
            }
            None => self.suspend(keys, limit, cx),
        }
    }

    /// Shrinks the state to `max_bytes`, as the partition's rules have outgrown their room.
    pub(crate) fn fit_room(&mut self, keys: &mut Keys, max_bytes: usize, cx: &mut RuleContext) {
        let kibibytes = self.room_bytes.unwrap_or(max_bytes) >> 10;
        self.shrink(keys, max_bytes, ExceededLimit::Room { kibibytes }, cx);
    }

    /// Evicts until the state takes at most `max_bytes`, or else suspends the rule.
    fn shrink(
        &mut self,
        keys: &mut Keys,
        max_bytes: usize,
        limit: ExceededLimit,
        cx: &mut RuleContext,
    ) {
        // As entities come and go, their keys eventually fill the room (the shared memory limit).
        // Rather than suspend the rule for that, evict the least recently used keys of any entity.
        let may_evict_any =
            matches!(limit, ExceededLimit::Room { .. }) && keys.is_keyed && !self.uses_stores;
        let mut bytes = keys.estimate_size();
        while bytes > max_bytes {
            let wanted = amount_to_evict(bytes, max_bytes);
            let mut freed = 0;
            if self.pending_eviction.is_none() {
                freed = self.evict_over_share(keys, Keys::bytes_at, wanted, limit, cx);
            }
            if freed == 0 && may_evict_any {
                self.report_shortage(None, limit, cx);
                let slots = keys.state.keys.slots().collect();
                freed = self.evict_least_used(keys, slots, Keys::bytes_at, wanted, cx);
            }
            if freed == 0 {
                return self.suspend(keys, limit, cx);
            }
            bytes -= freed;
        }
        keys.state.budget.record_size(bytes);
        keys.state.budget.check_soon();
    }

    /// Tries to free `wanted`, in the units of `measure`, from the entity that is over its share.
    /// Returns the amount freed, or 0 if there is no such entity.
    fn evict_over_share(
        &mut self,
        keys: &mut Keys,
        measure: KeyWeight,
        wanted: usize,
        limit: ExceededLimit,
        cx: &mut RuleContext,
    ) -> usize {
        let Some((entity, total)) = keys.over_share(measure) else { return 0 };
        if self.uses_stores {
            self.evict_offender(keys, entity, limit, cx);
            return total;
        }
        self.report_shortage(Some(&entity), limit, cx);
        let slots = keys.owners.slots_of(&keys.state.keys, &entity);
        self.evict_least_used(keys, slots, measure, wanted, cx)
    }

    /// Evicts the keys in `slots`, least recently used first, until `wanted` is freed, in the units
    /// of `measure`. Returns the amount freed.
    fn evict_least_used(
        &self,
        keys: &mut Keys,
        mut slots: Vec<usize>,
        measure: KeyWeight,
        wanted: usize,
        cx: &mut RuleContext,
    ) -> usize {
        slots.sort_unstable_by_key(|slot| keys.state.keys.last_use(*slot));
        let mut freed = 0;
        for slot in slots {
            if freed >= wanted {
                break;
            }
            freed += measure(keys, slot);
            keys.evict(slot, cx);
        }
        self.report_evictions(keys, cx);
        freed
    }

    /// Reports that an entity has exceeded a limit, and evicts all of its keys. If the rule uses
    /// stores, the eviction is left to the scheduler.
    pub(crate) fn evict_offender(
        &mut self,
        keys: &mut Keys,
        entity: Value,
        limit: ExceededLimit,
        cx: &mut RuleContext,
    ) {
        self.report_shortage(Some(&entity), limit, cx);
        match self.uses_stores {
            true => self.pending_eviction = Some(entity),
            false => self.evict_entity(keys, &entity, cx),
        }
    }

    pub(crate) fn evict_entity(&self, keys: &mut Keys, entity: &Value, cx: &mut RuleContext) {
        let slots = keys.owners.slots_of(&keys.state.keys, entity);
        slots.into_iter().for_each(|slot| keys.evict(slot, cx));
        self.report_evictions(keys, cx);
    }

    /// Drops all of the rule's state, and stops it until it is resumed.
    pub(crate) fn suspend(&self, keys: &mut Keys, limit: ExceededLimit, cx: &mut RuleContext) {
        for slot in keys.state.keys.oldest_first() {
            keys.abandon_attempts(slot, cx);
        }
        keys.state.keys.discard();
        keys.reindex(false);
        keys.pipeline.release_memory();
        let suspension = Suspension { time: cx.now, exceeded: limit };
        keys.state.budget.suspension = Some(suspension);
        (cx.sink)(Output::Fault(Fault::Suspended { rule: self.rule, suspension }));
    }

    /// The most bytes of joined rows that the rule may build in one call from the scheduler, and
    /// the limit to report if it builds more. The limit on output applies only if a room is set.
    pub(crate) fn max_joined_bytes(&self) -> (usize, ExceededLimit) {
        let Budget { state_bytes, output_bytes, .. } = self.budget;
        match self.room_bytes.is_some() && output_bytes < state_bytes {
            true => (output_bytes, ExceededLimit::Output { mebibytes: output_bytes >> 20 }),
            false => (state_bytes, ExceededLimit::State { mebibytes: state_bytes >> 20 }),
        }
    }

    fn report_evictions(&self, keys: &mut Keys, cx: &mut RuleContext) {
        if let Some(evicted) = keys.state.budget.take_evictions() {
            (cx.sink)(Output::Eviction { rule: self.rule, evicted });
        }
    }

    /// Reports a shortage: the limit on keys or attempts was reached. It does so only if an alarm
    /// may depend on the rule, since the eviction may make that alarm be missed.
    fn report_cap(&self, keys: &Keys, limit: ExceededLimit, cx: &mut RuleContext) {
        if keys.pipeline.window.projection.losses.is_some() {
            self.report_shortage(None, limit, cx);
        }
    }

    /// Reports that state is being evicted because of `limit`. `entity` is the entity that loses
    /// state, or `None` if any entity may.
    fn report_shortage(&self, entity: Option<&Value>, limit: ExceededLimit, cx: &mut RuleContext) {
        (cx.sink)(Output::Shortage { rule: self.rule, entity, exceeded: limit });
    }
}
