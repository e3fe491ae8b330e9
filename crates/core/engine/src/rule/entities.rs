//! Saves, removes and loads the keys of one entity.

use portent_event::Value;
use portent_plan::{self as plan, Placement};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Instance, Rule};
use crate::containers::Key;
use crate::source::{Source, SourceState};

/// One entity's keys of one rule. It is saved from references, and loaded as values.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedKeys<K, I> {
    /// The rule's steps, which have numbered the nodes and rows in these states.
    steps: u64,
    /// Oldest first.
    keys: Vec<(K, I)>,
}

impl Rule {
    pub(crate) fn index_entities(&mut self, plan: &plan::Rule, part: Option<usize>) {
        if let (Placement::PerKey(fields), Some(part)) = (&plan.placement, part) {
            self.entity_part = Some(part);
            if fields.len() > 1 {
                self.state.instances.index_by_part(part);
            }
        }
    }

    /// Oldest first.
    pub(super) fn slots_of(&self, entity: &[Value]) -> SmallVec<[usize; 2]> {
        let instances = &self.state.instances;
        let mut slots = SmallVec::<[usize; 2]>::new();
        for value in entity.iter().filter(|_| self.keyed) {
            slots.extend(instances.find_by_part(value));
        }
        slots.sort_unstable_by_key(|slot| instances.birth(*slot));
        slots
    }

    /// `None` if it has no key of the entity.
    pub(crate) fn save_keys(&self, entity: &[Value]) -> Option<impl Serialize> {
        let instances = &self.state.instances;
        let slots = self.slots_of(entity).into_iter();
        let keys = Vec::from_iter(slots.map(|slot| (instances.key(slot), &instances[slot])));
        (!keys.is_empty()).then(|| SavedKeys { steps: self.usage().steps, keys })
    }

    /// Their attempts get no outcome, as they are about to run again.
    pub(crate) fn remove_keys(&mut self, entity: &[Value]) {
        self.slots_of(entity).into_iter().for_each(|slot| self.remove_key(slot));
        self.state.attempt_ids.forget_instant();
    }

    fn remove_key(&mut self, slot: usize) {
        let attempts = self.source.attempts(&self.state.instances[slot].source).count();
        self.state.meter.attempts -= attempts;
        self.state.instances.evict(slot);
    }

    /// Sets their timers too. A suspended rule takes nothing.
    pub(crate) fn load_keys(&mut self, saved: SavedKeys<Key, Instance>, must_reindex: bool) {
        if self.is_suspended() {
            return;
        }
        self.state.meter.skip_to(saved.steps);
        for (key, mut instance) in saved.keys {
            if let (true, Source::Pattern(pattern), SourceState::Pattern(state)) =
                (must_reindex, &self.source, &mut instance.source)
            {
                pattern.reindex(state, &key);
            }
            if let Some((shelf, rows)) = self.stage.shelf().zip(instance.stage.shelf_mut()) {
                shelf.reindex(rows);
            }
            // Two spellings of one number are two entities, with one key.
            self.state.instances.find(&key).into_iter().for_each(|slot| self.remove_key(slot));
            self.state.meter.attempts += self.source.attempts(&instance.source).count();
            let slot = self.state.instances.insert(&key, instance);
            self.state.instances.set_timer(slot, self.due(slot));
        }
    }
}
