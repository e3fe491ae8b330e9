//! Moves keys between engines of one program, when the number of partitions changes.

use std::collections::BTreeMap;

use portent_event::Value;

use crate::collections::ParkedTimer;
use crate::exec::engine::Engine;
use crate::rule::{Keys, RuleState};

impl Engine {
    /// Shares out every key among `targets`, which have had no record. A suspended rule starts
    /// afresh.
    ///
    /// `target_of` is given a rule's number and a key. `clocks` has, for each entity clock here,
    /// the targets that continue it, each with the clock's number there.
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

/// Moves one rule's keys to their targets. Returns, for each timer that is parked in an entity
/// clock, its target's index and the timer that replaces it there.
///
/// A rule without a key has nothing to move: if it has state, it runs in one partition whatever
/// their number.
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
