//! Saves a model, either whole or just what it has learned.
//!
//! Either is a format version, a digest of the rest, and then postcard.

use portent_plan::Outline;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::knowledge::Knowledge;
use super::{Model, State};
use crate::graph::Graph;

const FORMAT: u8 = 2;

/// Why a saved model cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UnreadableModel {
    /// It is cut short, altered, or in another format.
    #[error("the saved model is damaged, or from another release")]
    Damaged,
    /// It was learned for another rule.
    #[error("the saved model is of a rule with other steps, fields, comparisons or horizon")]
    OtherRule,
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a model holds nothing that postcard refuses")
}

pub(crate) fn seal(value: &impl Serialize) -> Vec<u8> {
    let body = encode(value);
    [&[FORMAT][..], &xxh3_64(&body).to_le_bytes(), &body].concat()
}

pub(crate) fn unseal<T: DeserializeOwned>(saved: &[u8]) -> Result<T, UnreadableModel> {
    let parts = saved.strip_prefix(&[FORMAT]).and_then(<[u8]>::split_first_chunk);
    let intact = parts.filter(|(digest, body)| **digest == xxh3_64(body).to_le_bytes());
    intact.and_then(|(_, body)| postcard::from_bytes(body).ok()).ok_or(UnreadableModel::Damaged)
}

/// A digest of what gives a model's numbers their meaning. A limit in a comparison does not.
pub(super) fn shape(outline: &Outline) -> u64 {
    let horizon = outline.horizon.as_ref().map(|horizon| (horizon.within, &horizon.ways));
    xxh3_64(&encode(&(&outline.steps, &outline.branches, horizon)))
}

impl Model {
    /// All of its state but the journal.
    pub fn save(&self) -> Vec<u8> {
        seal(&self.state)
    }

    /// Carries on from what a model of the same rule has saved.
    pub fn restore(&mut self, saved: &[u8]) -> Result<(), UnreadableModel> {
        self.state = unseal::<State>(saved)?;
        Ok(())
    }

    /// Empty if it keeps none.
    pub fn save_journal(&self) -> Vec<u8> {
        self.journal.as_ref().map(seal).unwrap_or_default()
    }

    /// Takes the journal that was saved with the restored state.
    pub fn restore_journal(&mut self, saved: &[u8]) -> Result<(), UnreadableModel> {
        self.journal = (!saved.is_empty()).then(|| unseal(saved)).transpose()?;
        Ok(())
    }

    /// What it has learned, without the attempts that are open.
    pub fn export(&self) -> Vec<u8> {
        seal(&(shape(&self.outline), &self.state.knowledge, &self.state.graph))
    }

    /// Puts what was exported in place of what it has learned. Open attempts go on.
    pub fn import(&mut self, exported: &[u8]) -> Result<(), UnreadableModel> {
        let (own_shape, knowledge, graph): (u64, Knowledge, Graph) = unseal(exported)?;
        if own_shape != shape(&self.outline) {
            return Err(UnreadableModel::OtherRule);
        }
        if !knowledge.learner.is_sound()
            || !knowledge.states.values().all(|lore| lore.waits.is_sound())
        {
            return Err(UnreadableModel::Damaged);
        }
        self.journal.iter_mut().for_each(|journal| journal.start_from(&knowledge));
        self.state.knowledge = knowledge;
        self.state.graph.adopt(graph);
        self.follow_threshold();
        Ok(())
    }
}
