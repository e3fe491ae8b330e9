//! Lets a service keep the rules of several engines within one shared memory limit, their *room*.

use super::engine::Engine;
use super::scheduler::Trigger;
use crate::context::{ExceededLimit, Output, RuleContext, Sink, Suspension};
use crate::operator::matching::MatchState;
use crate::rule::{KeyState, Keys, ONLY_SLOT, Owners, Rule};

/// Whether `used` is over 5/6 of `limit`. This gives warning a little before 7/8, the point at
/// which the matcher service makes rules evict state.
fn is_near(used: usize, limit: usize) -> bool {
    used > limit / 6 * 5
}

/// # Room
impl Engine {
    /// Limits each rule's state to `bytes`, even if its budget allows more. `None` lifts the limit.
    /// The setting is not saved in a checkpoint.
    pub fn set_room(&mut self, bytes: Option<usize>) {
        self.scheduler.rules.iter_mut().for_each(|rule| rule.limits.room_bytes = bytes);
    }

    /// For each rule, the last estimate of its size, and the bytes that it may have gained since.
    pub fn size_estimates(&self) -> impl Iterator<Item = (usize, usize)> {
        self.scheduler.rules.iter().map(|rule| rule.keys.state.budget.size_estimate())
    }

    /// Estimates the size of a rule's state anew, by visiting every key.
    pub fn estimate_size(&mut self, rule: usize) -> usize {
        self.scheduler.rules[rule].keys.estimate_size()
    }

    /// The bytes that a rule holds for an entity which has far more than its fair share of the
    /// rule's state. 0 if there is no such entity.
    pub fn bytes_over_share(&self, rule: usize) -> usize {
        self.scheduler.rules[rule].keys.over_share(Keys::bytes_at).map_or(0, |(_, bytes)| bytes)
    }

    /// The numbers of the rules whose keys cannot be attributed to entities. When such a rule
    /// reaches a limit, no single entity can be blamed.
    pub fn rules_without_owners(&self) -> impl Iterator<Item = usize> {
        let rules = &self.scheduler.rules;
        (0..rules.len()).filter(|rule| matches!(rules[*rule].keys.owners, Owners::Unknown))
    }

    /// The number of a rule's keys (or without a key, its rows or groups) and open attempts. It
    /// shows whether the state has grown, much more cheaply than estimating its size.
    pub fn item_count(&self, rule: usize) -> usize {
        let keys = &self.scheduler.rules[rule].keys;
        count_items(keys, true) + keys.state.budget.attempts
    }

    /// The name of a limit that the rule is close to reaching, if any. `room_used` is the total
    /// size in bytes of all rules that share its room.
    pub fn near_limit(&self, rule: usize, room_used: usize) -> Option<&'static str> {
        let Rule { keys, limits, .. } = &self.scheduler.rules[rule];
        let (bytes, _) = keys.state.budget.size_estimate();
        let own = [
            (count_items(keys, limits.caps_rows), limits.budget.keys, "`@limit(keys)`"),
            (keys.state.budget.attempts, limits.budget.attempts, "`@limit(attempts)`"),
            (bytes, limits.budget.state_bytes, "`@limit(state_mib)`"),
        ];
        let own = own.into_iter().find(|(used, limit, _)| is_near(*used, *limit));
        let crowds_room =
            limits.room_bytes.is_some_and(|room| is_near(room_used, room) && bytes > room / 8);
        own.map(|(.., name)| name)
            .or(crowds_room.then_some("its room, which the limit of `blobs` sets"))
    }

    /// Makes a rule evict keys until it holds at most `bytes`. If it cannot, it is suspended.
    pub fn shrink(&mut self, rule: usize, bytes: usize, sink: &mut dyn FnMut(Output)) {
        self.between_records(rule, sink, |it, cx| it.limits.fit_room(&mut it.keys, bytes, cx));
    }

    /// Keeps a rule of a new engine from running until [`Self::resume`], by marking it as suspended
    /// without reporting a fault. A service uses this for a rule that has since been removed, when
    /// it runs past events through an earlier version of the rules.
    pub fn disable_rule(&mut self, rule: usize) {
        let suspension =
            Suspension { time: Default::default(), exceeded: ExceededLimit::Room { kibibytes: 0 } };
        self.scheduler.rules[rule].keys.state.budget.suspension = Some(suspension);
    }

    /// Calls `work` on a rule at the engine's current time, outside the handling of any record.
    /// Does nothing if the rule is suspended.
    pub(super) fn between_records(
        &mut self,
        rule: usize,
        sink: Sink,
        work: impl FnOnce(&mut Rule, &mut RuleContext),
    ) {
        if !self.scheduler.rules[rule].keys.is_suspended() {
            let trigger = &mut Trigger::at(self.clock.now.unwrap_or_default(), sink);
            self.scheduler.run(rule, trigger, work);
            self.scheduler.finish(trigger);
        }
    }
}

/// The number of a rule's keys. For a rule without a key, the number of its groups, windows,
/// `match_recognize` partitions or, if `counts_rows`, rows.
fn count_items(keys: &Keys, counts_rows: bool) -> usize {
    let within = |KeyState { matching, window, .. }: &KeyState| match matching {
        MatchState::Recognize(state) => state.partition_count().max(window.item_count(counts_rows)),
        _ => window.item_count(counts_rows),
    };
    let table = &keys.state.keys;
    if keys.is_keyed { table.len() } else { table.get(ONLY_SLOT).map_or(0, within) }
}
