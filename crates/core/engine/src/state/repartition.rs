//! Moves keys between engines of one program, when the number of partitions changes.

use std::collections::BTreeMap;

use portent_event::Value;

use crate::collections::ParkedTimer;
use crate::exec::engine::Engine;
use crate::rule::{Keys, RuleState};

impl Engine {
    /// Distributes all keys among `targets`, which must be new engines. A suspended rule is resumed
    /// with empty state.
    ///
    /// `target_of` maps a rule's number and a key to an index into `targets`. `clocks` has an entry
    /// for each entity clock of this engine, which lists the clocks that continue it, each as a
    /// target's index and a clock's number in that target.
    pub fn redistribute(
        mut self,
        targets: &mut [Self],
        target_of: &dyn Fn(usize, &[Value]) -> usize,
        clocks: &[Vec<(usize, usize)>],
    ) {
        let mut moved_timers = Vec::new();
        for (number, rule) in self.scheduler.rules.iter_mut().enumerate() {
            let states = targets.iter_mut().map(|it| &mut it.scheduler.rules[number].keys.state);
            moved_timers
                .push(move_keys(&mut rule.keys, states.collect(), |key| target_of(number, key)));
        }
        for (clock, continuations) in self.entity_clocks.iter().zip(clocks) {
            for &(target, number) in continuations {
                targets[target].entity_clock(number).merge(clock, |timer, rule| {
                    let (to, timer) = *moved_timers[rule as usize].get(&timer)?;
                    (to == target).then_some(timer)
                });
            }
        }
        for target in targets {
            target.clock.now = target.clock.now.max(self.clock.now);
            target.resume();
        }
    }
}

/// Moves one rule's keys to their targets. Returns a map from each timer that an entity clock holds
/// to its target's index and the equivalent timer in that target.
///
/// A rule without a key has nothing to move: if it has state, it always runs in a single partition.
fn move_keys(
    from: &mut Keys,
    mut targets: Vec<&mut RuleState>,
    target_of: impl Fn(&[Value]) -> usize,
) -> BTreeMap<ParkedTimer, (usize, ParkedTimer)> {
    if !from.is_keyed {
        return BTreeMap::new();
    }
    for slot in from.state.keys.slots() {
        targets[target_of(from.state.keys.key(slot))].budget.attempts +=
            from.attempts(slot).count();
    }
    let RuleState { keys, attempt_ids, budget } = std::mem::take(&mut from.state);
    for target in &mut targets {
        target.attempt_ids.continue_from(&attempt_ids);
        target.budget.continue_from(&budget);
    }
    keys.redistribute(&mut Vec::from_iter(targets.into_iter().map(|it| &mut it.keys)), target_of)
}
