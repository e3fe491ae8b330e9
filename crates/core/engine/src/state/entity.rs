//! Assigns keys to entities, and saves and restores the keys of one entity.
//!
//! A *snapshot* of an entity is a sequence of postcard-encoded pairs of a rule's number and its
//! [`SavedKeys`], with a pair for each rule that holds state for the entity.

use portent_event::{Timestamp, Value};
use portent_plan::{Placement, Program};
use serde::{Deserialize, Serialize};

use super::carryover::{Carryover, Successor};
use super::checkpoint::{ENCODABLE, RestoreError};
use crate::collections::Key;
use crate::exec::engine::Engine;
use crate::rule::{KeyState, Keys, Owners, Rule, RuleState, slots_naming};

/// One entity's keys and their states, in one rule. The type parameters let it be serialised from
/// references, and deserialised as owned values.
#[derive(Serialize, Deserialize)]
struct SavedKeys<K = Key, S = KeyState> {
    /// The rule's count of work steps. Ids of pattern nodes and rows are taken from that count, so
    /// loading raises it to at least this value, to keep ids unique.
    steps: u64,
    /// Each key with its state, oldest first.
    keys: Vec<(K, S)>,
}

/// Decodes the first rule's number and keys, and advances `snapshot` past them.
fn take_rule(snapshot: &mut &[u8]) -> Result<(usize, SavedKeys), RestoreError> {
    let (rule, rest) = postcard::take_from_bytes(snapshot).map_err(|_| RestoreError::Damaged)?;
    *snapshot = rest;
    Ok(rule)
}

/// A copy of a [snapshot of an entity](Engine::save_entity), without the keys of the rules whose
/// numbers satisfy `is_gone`.
pub fn snapshot_without_rules(
    mut snapshot: &[u8],
    is_gone: impl Fn(usize) -> bool,
) -> Result<Vec<u8>, RestoreError> {
    let mut kept = Vec::new();
    while !snapshot.is_empty() {
        let before = snapshot;
        if !is_gone(take_rule(&mut snapshot)?.0) {
            kept.extend(&before[..before.len() - snapshot.len()]);
        }
    }
    Ok(kept)
}

/// # Entities
///
/// An `entity` parameter lists every value that can stand for the entity, such as `"7"` and `7`.
impl Engine {
    /// Tells the engine where the entity is in each rule's key: `part_of` maps a rule's number to
    /// the entity's index in the key. Required for snapshots of entities, and for evicting only
    /// from an entity that is over its share.
    pub fn index_entities(&mut self, program: &Program, part_of: impl Fn(usize) -> Option<usize>) {
        let rules = self.scheduler.rules.iter_mut().zip(program.rules());
        for (number, (rule, plan)) in rules.enumerate() {
            if let (Placement::PerKey(fields), Some(part)) = (&plan.placement, part_of(number)) {
                rule.keys.owners = Owners::KeyPart(part);
                if fields.len() > 1 {
                    rule.keys.state.keys.index_by_part(part);
                }
            }
        }
    }

    /// In keyed rules that use no store and whose key omits the entity, starts counting each key
    /// against its *opener*: the entity whose event created it. `saved` maps a rule's name to the
    /// bytes that [`Self::save_openers`] returned when the checkpoint was taken.
    pub fn track_openers<'a>(
        &mut self,
        program: &Program,
        saved: impl Fn(&str) -> Option<&'a [u8]>,
    ) {
        for (rule, plan) in self.scheduler.rules.iter_mut().zip(program.rules()) {
            let is_per_key = matches!(plan.placement, Placement::PerKey(_));
            if is_per_key && plan.stores.is_empty() && rule.keys.owners.key_part().is_none() {
                let by_slot = saved(&plan.name).and_then(|saved| postcard::from_bytes(saved).ok());
                rule.keys.owners =
                    Owners::Openers { sender: Value::Null, by_slot: by_slot.unwrap_or_default() };
            }
        }
    }

    /// Tells the engine which entity sent the next event, so that the keys that the event creates
    /// count against that entity. Null means that the sender is unknown.
    pub fn set_sender(&mut self, entity: &Value) {
        for rule in &mut self.scheduler.rules {
            if let Owners::Openers { sender, .. } = &mut rule.keys.owners {
                sender.clone_from(entity);
            }
        }
    }

    /// For each rule that [tracks which entity created each key](Self::track_openers), the rule's
    /// number and the serialised list of those entities.
    pub fn save_openers(&self) -> impl Iterator<Item = (usize, Vec<u8>)> {
        self.scheduler.rules.iter().enumerate().filter_map(|(number, rule)| {
            let Owners::Openers { by_slot, .. } = &rule.keys.owners else { return None };
            Some((number, postcard::to_stdvec(by_slot).expect(ENCODABLE)))
        })
    }

    /// A snapshot of one entity's state. Every rule must be local to an entity.
    pub fn save_entity(&self, entity: &[Value]) -> Vec<u8> {
        let mut snapshot = Vec::new();
        let rules = self.scheduler.rules.iter().enumerate();
        for (number, rule) in rules.filter(|(_, rule)| rule.keys.is_keyed) {
            let RuleState { keys, budget, .. } = &rule.keys.state;
            let slots = slots_naming(keys, entity).into_iter();
            let keys = Vec::from_iter(slots.map(|slot| (keys.key(slot), &keys[slot])));
            if !keys.is_empty() {
                let saved = SavedKeys { steps: budget.usage().steps, keys };
                snapshot = postcard::to_extend(&(number, saved), snapshot).expect(ENCODABLE);
            }
        }
        snapshot
    }

    /// Removes an entity's state, and frees its clock. No outcome is reported for its open
    /// attempts, since a correction may be about to replay its events.
    pub fn drop_entity(&mut self, clock: usize, entity: &[Value]) {
        self.free_entity_clock(clock);
        for Rule { keys, .. } in &mut self.scheduler.rules {
            if keys.is_keyed {
                let slots = slots_naming(&keys.state.keys, entity);
                slots.into_iter().for_each(|slot| remove_key(keys, slot));
            }
            keys.state.attempt_ids.forget_instant();
        }
    }

    /// Replaces an entity's state with a snapshot, and sets its clock, even to an earlier time.
    /// With a `carryover`, the snapshot is of the program's previous version. Suspended rules get
    /// no state, and after an error the entity has none at all.
    pub fn load_entity(
        &mut self,
        (clock, entity): (usize, &[Value]),
        now: Timestamp,
        mut snapshot: &[u8],
        carryover: Option<&Carryover>,
    ) -> Result<(), RestoreError> {
        self.drop_entity(clock, entity);
        let mut loaded = Vec::new();
        while !snapshot.is_empty() {
            let (old, saved) = take_rule(&mut snapshot)?;
            let successor = match carryover {
                Some(carryover) => *carryover.successors.get(old).ok_or(RestoreError::Damaged)?,
                None => Some(Successor { rule: old, has_new_thresholds: false }),
            };
            let Some(successor) = successor else { continue };
            let rule = self.scheduler.rules.get(successor.rule).ok_or(RestoreError::Damaged)?;
            if !saved.keys.iter().all(|(_, state)| rule.keys.pipeline.can_run(state)) {
                return Err(RestoreError::Damaged);
            }
            loaded.extend((!rule.keys.is_suspended()).then_some((successor, saved)));
        }
        self.with_entity_clock(clock, now, |engine| {
            for (Successor { rule, has_new_thresholds }, saved) in loaded {
                insert_keys(&mut engine.scheduler.rules[rule].keys, saved, has_new_thresholds);
                engine.scheduler.reschedule(rule);
            }
        });
        Ok(())
    }
}

fn remove_key(keys: &mut Keys, slot: usize) {
    keys.state.budget.attempts -= keys.attempts(slot).count();
    keys.state.keys.force_remove(slot);
}

fn insert_keys(keys: &mut Keys, saved: SavedKeys, has_new_thresholds: bool) {
    keys.state.budget.skip_to(saved.steps);
    for (key, mut state) in saved.keys {
        keys.pipeline.reindex(&key, &mut state, has_new_thresholds);
        // The key may exist already: entities such as "7" and "07" are distinct, but share one
        // numeric key. Replace its state.
        keys.state.keys.find(&key).into_iter().for_each(|slot| remove_key(keys, slot));
        let slot = keys.state.keys.insert(&key, state);
        keys.state.budget.attempts += keys.attempts(slot).count();
        keys.reset_timer(slot);
    }
}
