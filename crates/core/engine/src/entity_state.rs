//! Saves one entity's share of an engine's state, and puts it back.
//!
//! Every rule must be local to an entity. The bytes are, for each rule that has keys of the entity,
//! the rule's number and its [`SavedKeys`], in postcard.

use portent_event::{Timestamp, Value};
use portent_plan::Program;

use crate::checkpoint::{RestoreError, encode};
use crate::containers::Key;
use crate::engine::Engine;
use crate::layout::layout;
use crate::rule::{Instance, SavedKeys};

/// Which rules of one version of a program keep their state in the next.
pub struct Succession(Vec<Option<Successor>>);

#[derive(Clone, Copy)]
struct Successor {
    rule: usize,
    /// Whether a pattern's waiting steps are indexed by other thresholds.
    must_reindex: bool,
}

impl Succession {
    /// Decides as [`Engine::restore`] does.
    pub fn between(old: &Program, new: &Program) -> Self {
        let successors = old.rules().iter().map(|before| {
            let rule = new.rules().iter().position(|after| after.name == before.name)?;
            let after = &new.rules()[rule];
            let must_reindex = encode(&before.matching) != encode(&after.matching);
            (layout(old, before) == layout(new, after)).then_some(Successor { rule, must_reindex })
        });
        Self(successors.collect())
    }
}

/// What has been [saved](Engine::save_entity) of an entity, less the keys of some rules.
pub fn without_rules(
    mut saved: &[u8],
    is_gone: impl Fn(usize) -> bool,
) -> Result<Vec<u8>, RestoreError> {
    let mut kept = Vec::new();
    while !saved.is_empty() {
        let ((rule, _), rest): ((usize, SavedKeys<Key, Instance>), _) =
            postcard::take_from_bytes(saved).map_err(|_| RestoreError::Damaged)?;
        if !is_gone(rule) {
            kept.extend(&saved[..saved.len() - rest.len()]);
        }
        saved = rest;
    }
    Ok(kept)
}

// Shared with the matcher. They change freely and are no part of the interface.
#[doc(hidden)]
impl Engine {
    /// Says which part of each rule's key is the entity. The methods below need it, and with it an
    /// entity that is over its share of a limit pays alone.
    pub fn index_entities(&mut self, program: &Program, part_of: impl Fn(usize) -> Option<usize>) {
        for (number, (rule, plan)) in self.rules.iter_mut().zip(program.rules()).enumerate() {
            rule.index_entities(plan, part_of(number));
        }
    }

    /// The state of an entity, which has one of these values in each key.
    pub fn save_entity(&self, entity: &[Value]) -> Vec<u8> {
        let saved = self
            .rules
            .iter()
            .enumerate()
            .filter_map(|(number, rule)| rule.save_keys(entity).map(|keys| (number, keys)));
        saved.fold(Vec::new(), |bytes, keys| {
            postcard::to_extend(&keys, bytes).expect("a state holds nothing that postcard refuses")
        })
    }

    /// Removes an entity's state, and frees its lane.
    pub fn drop_entity(&mut self, lane: usize, entity: &[Value]) {
        self.forget_lane(lane);
        self.rules.iter_mut().for_each(|rule| rule.remove_keys(entity));
    }

    /// Replaces an entity's state with a saved one, and sets its lane's clock, even to an earlier
    /// time. With a `succession`, the state was saved under the program's previous version.
    pub fn load_entity(
        &mut self,
        (lane, entity): (usize, &[Value]),
        now: Timestamp,
        mut saved: &[u8],
        succession: Option<&Succession>,
    ) -> Result<(), RestoreError> {
        self.drop_entity(lane, entity);
        let mut loaded = Vec::new();
        while !saved.is_empty() {
            let (old, keys): (usize, SavedKeys<_, _>);
            ((old, keys), saved) =
                postcard::take_from_bytes(saved).map_err(|_| RestoreError::Damaged)?;
            let successor = match succession {
                Some(Succession(successors)) => {
                    *successors.get(old).ok_or(RestoreError::Damaged)?
                }
                None if old < self.rules.len() => {
                    Some(Successor { rule: old, must_reindex: false })
                }
                None => return Err(RestoreError::Damaged),
            };
            loaded.extend(successor.map(|successor| (successor, keys)));
        }
        self.in_lane(lane, now, |engine| {
            for (Successor { rule: number, must_reindex }, keys) in loaded {
                let rule = &mut engine.rules[number];
                rule.load_keys(keys, must_reindex);
                engine.schedule.reset(number, rule.next_due(), number as u64);
            }
        });
        Ok(())
    }
}
