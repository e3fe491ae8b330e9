//! Assigns each of a rule's keys to an entity, its *owner*. When the rule exceeds a limit, only an
//! entity that owns more than its fair share then loses state.
//!
//! A key's *slot* is its index in the rule's table of keys.

use std::slice::from_ref;

use hashbrown::HashMap;
use portent_alarm::over_share;
use portent_event::Value;
use smallvec::SmallVec;

use super::state::KeyState;
use crate::collections::Keyed;

/// How to find the entity that owns a key.
#[derive(Default)]
pub(crate) enum Owners {
    /// Keys have no known owner, so evictions may hit any entity.
    #[default]
    Unknown,
    /// The entity is the value at this position in the key.
    KeyPart(usize),
    /// A key belongs to its opener: the entity whose event created it. So a device that keeps
    /// sending new sensor names exceeds its share even if the key, as in `group by mac`, omits the
    /// device.
    Openers {
        /// The entity of the event that is being processed.
        sender: Value,
        /// Each key's opener, by slot. Null where it is not known.
        by_slot: Vec<Value>,
    },
}

impl Owners {
    /// The entity's position in the key. `None` if keys do not contain it.
    pub(crate) fn key_part(&self) -> Option<usize> {
        if let Self::KeyPart(part) = self { Some(*part) } else { None }
    }

    /// Records the current sender as the opener of the new key in `slot`, if openers are tracked.
    pub(super) fn note_new_key(&mut self, slot: usize) {
        if let Self::Openers { sender, by_slot } = self {
            by_slot.resize(by_slot.len().max(slot + 1), Value::Null);
            by_slot[slot] = sender.clone();
        }
    }

    /// The entity whose event created the key in `slot`, if that is known.
    pub(super) fn opener(&self, slot: usize) -> Option<&Value> {
        let Self::Openers { by_slot, .. } = self else { return None };
        by_slot.get(slot).filter(|entity| !entity.is_null())
    }

    /// The slots of the keys that an entity owns.
    pub(super) fn slots_of(&self, keys: &Keyed<KeyState>, entity: &Value) -> Vec<usize> {
        match self {
            Self::KeyPart(_) => slots_naming(keys, from_ref(entity)).into_vec(),
            _ => keys.slots().filter(|slot| self.opener(*slot) == Some(entity)).collect(),
        }
    }

    /// The entity that holds more than its fair share, if any, with the sum of `amount` over the
    /// slots of its keys.
    pub(crate) fn over_share(
        &self,
        keys: &Keyed<KeyState>,
        amount: impl Fn(usize) -> usize,
    ) -> Option<(Value, usize)> {
        if matches!(self, Self::Unknown) {
            return None;
        }
        let mut totals = HashMap::<Option<&Value>, usize>::new();
        // A key with no known owner is counted separately, as if it were an entity by itself.
        let mut unowned = Vec::new();
        for slot in keys.slots() {
            match self.key_part().map(|part| &keys.key(slot)[part]).or(self.opener(slot)) {
                None => unowned.push((None, amount(slot))),
                owner => *totals.entry(owner).or_default() += amount(slot),
            }
        }
        let (entity, total) = over_share(totals.into_iter().chain(unowned))?;
        Some((entity?.clone(), total))
    }
}

/// The slots of the keys that name an entity, oldest first. `entity` has each value that may stand
/// for the entity in a key.
pub(crate) fn slots_naming(keys: &Keyed<KeyState>, entity: &[Value]) -> SmallVec<[usize; 2]> {
    let mut slots =
        SmallVec::<[usize; 2]>::from_iter(entity.iter().flat_map(|value| keys.find_by_part(value)));
    slots.sort_unstable_by_key(|slot| keys.creation_order(*slot));
    slots
}
