//! Saves a model, either whole or just what it has learned.

use portent_plan::RuleOutline;
use xxhash_rust::xxh3::xxh3_64;

use super::learned::LearnedState;
use super::{Model, ModelState};
use crate::encoding::{UnreadableModel, encode, seal, unseal};
use crate::graph::Graph;

/// A hash of what a trained model depends on: the rule's steps and fields, how they combine, and
/// how far ahead it is forecast. The limits in comparisons are left out.
fn signature(outline: &RuleOutline) -> u64 {
    let horizon = outline.horizon.as_ref().map(|horizon| (horizon.within, &horizon.alternatives));
    // Exported models store this hash, so it is built from tuples, which stay the same when the
    // plan's structs change.
    let steps = Vec::from_iter(outline.steps.iter().map(|step| {
        let attributes = step.attributes.iter().map(|it| (&it.name, it.slot, it.is_number));
        (&step.name, Vec::from_iter(attributes))
    }));
    xxh3_64(&encode(&(steps, &outline.branches, horizon)))
}

impl Model {
    /// Whether a model that was trained for the rule described by `old` is valid for `new`.
    pub fn is_valid_after_edit(old: &RuleOutline, new: &RuleOutline) -> bool {
        signature(old) == signature(new)
    }

    /// Serializes the model's whole state, except for the journal of ended attempts.
    pub fn save(&self) -> Vec<u8> {
        seal(&self.state)
    }

    /// Restores the state that a model of the same rule has saved.
    pub fn restore(&mut self, saved: &[u8]) -> Result<(), UnreadableModel> {
        self.state = unseal::<ModelState>(saved)?;
        Ok(())
    }

    /// Serializes the journal of ended attempts. Empty if the model keeps no journal.
    pub fn save_journal(&self) -> Vec<u8> {
        self.journal.as_ref().map(seal).unwrap_or_default()
    }

    /// Restores the journal that was saved together with the restored state.
    pub fn restore_journal(&mut self, saved: &[u8]) -> Result<(), UnreadableModel> {
        self.journal = (!saved.is_empty()).then(|| unseal(saved)).transpose()?;
        Ok(())
    }

    /// Serializes what the model has learned, without its open attempts.
    pub fn export(&self) -> Vec<u8> {
        seal(&(signature(&self.outline), &self.state.learned, &self.state.graph))
    }

    /// Replaces what the model has learned with an export. Its open attempts continue.
    pub fn import(&mut self, exported: &[u8]) -> Result<(), UnreadableModel> {
        let (saved_signature, learned, graph): (u64, LearnedState, Graph) = unseal(exported)?;
        if saved_signature != signature(&self.outline) {
            return Err(UnreadableModel::OtherRule);
        }
        let has_valid_waits = learned.states.values().all(|stats| stats.waits.is_valid());
        if !(learned.learner.is_valid() && has_valid_waits) {
            return Err(UnreadableModel::Damaged);
        }
        self.journal.iter_mut().for_each(|journal| journal.start_from(&learned));
        self.state.learned = learned;
        self.state.graph.adopt(graph);
        self.update_threshold();
        Ok(())
    }
}
