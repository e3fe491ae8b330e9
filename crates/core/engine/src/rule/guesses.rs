//! Finds the state of an event's key ahead of its turn.

use super::{Instance, ONLY, Rule};
use crate::index::{Hit, NO_GUESS};
use crate::source::SourceState;
use crate::stretch::Stretch;

impl Rule {
    /// Appends the hashes of the keys of events that are about to come to one input.
    #[inline(always)]
    pub(crate) fn hash_keys(&self, hits: &[Hit], stretch: &Stretch, hashes: &mut Vec<u64>) {
        let (instances, events) =
            (&self.state.instances, hits.iter().map(|hit| stretch.rows[usize::from(hit.place)]));
        // Most keys have one part, and their loop is compiled apart.
        match self.inputs[hits[0].input].key.as_deref().filter(|_| self.keyed) {
            Some(&[field]) => hashes.extend(events.map(|it| instances.hash_of([&it[field]]))),
            Some(key) => {
                hashes.extend(events.map(|it| instances.hash_of(key.iter().map(|at| &it[*at]))))
            }
            None => hashes.extend(hits.iter().map(|_| 0)),
        }
    }

    /// See [`Keyed::guess`](crate::containers::Keyed::guess).
    #[inline(always)]
    pub(crate) fn guess(&self, hash: u64) -> u32 {
        if self.keyed {
            return self.state.instances.guess(hash).unwrap_or(NO_GUESS);
        }
        self.state.instances.prefetch(ONLY);
        ONLY as u32
    }

    /// Starts to load what a slot points to.
    #[inline(always)]
    pub(crate) fn prefetch(&self, slot: u32) {
        // There may have been no guess, or the rule may have been suspended since.
        if let Some(instance) = self.state.instances.get(slot as usize) {
            instance.prefetch();
        }
    }

    /// Starts to load what that points to in turn.
    #[inline]
    pub(crate) fn prefetch_further(&self, slot: u32) {
        if self.is_deep
            && let Some(instance) = self.state.instances.get(slot as usize)
        {
            instance.source.prefetch_further();
            instance.stage.prefetch_further();
        }
    }
}

impl Instance {
    #[inline(always)]
    pub(super) fn prefetch(&self) {
        match self.source {
            SourceState::Stream => self.stage.prefetch(),
            _ => self.source.prefetch(),
        }
    }
}
