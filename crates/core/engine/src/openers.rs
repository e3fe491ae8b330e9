//! Remembers whose event began each key, for rules whose keys do not name their entity. So a device
//! that sends ever-new sensor names is over its share under `group by mac` too.

use portent_event::Value;
use portent_plan::{Placement, Program};

use crate::checkpoint::encode;
use crate::engine::Engine;

/// Those of one rule's keys.
pub(crate) struct Openers {
    /// The entity of the event at hand.
    sender: Value,
    /// Null where it is not known.
    by_slot: Vec<Value>,
}

impl Openers {
    /// For a key that has just been added.
    pub(crate) fn note(&mut self, slot: usize) {
        if self.by_slot.len() <= slot {
            self.by_slot.resize(slot + 1, Value::Null);
        }
        self.by_slot[slot] = self.sender.clone();
    }

    pub(crate) fn of(&self, slot: usize) -> Option<&Value> {
        self.by_slot.get(slot).filter(|entity| !entity.is_null())
    }
}

// Shared with the matcher. They change freely and are no part of the interface.
#[doc(hidden)]
impl Engine {
    /// Has the rules for which no [entity is indexed](Self::index_entities) remember openers.
    /// `saved` gives what [`Self::save_openers`] gave for a rule's name, along with the checkpoint.
    pub fn follow_openers<'a>(
        &mut self,
        program: &Program,
        saved: impl Fn(&str) -> Option<&'a [u8]>,
    ) {
        for (rule, plan) in self.rules.iter_mut().zip(program.rules()) {
            let is_divided = matches!(plan.placement, Placement::PerKey(_));
            if is_divided && !rule.is_tied && rule.entity_part.is_none() {
                let by_slot = saved(&plan.name).and_then(|saved| postcard::from_bytes(saved).ok());
                let by_slot = by_slot.unwrap_or_default();
                rule.openers = Some(Box::new(Openers { sender: Value::Null, by_slot }));
            }
        }
    }

    /// Says whose the next event is. Null stands for nobody.
    pub fn note_sender(&mut self, entity: &Value) {
        let all = self.rules.iter_mut().flat_map(|rule| &mut rule.openers);
        all.for_each(|openers| openers.sender = entity.clone());
    }

    /// Each rule that remembers openers, with them.
    pub fn save_openers(&self) -> impl Iterator<Item = (usize, Vec<u8>)> {
        let all = self.rules.iter().enumerate();
        all.filter_map(|(number, rule)| Some((number, encode(&rule.openers.as_ref()?.by_slot))))
    }
}
