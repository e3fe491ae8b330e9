//! Finds the state of an event's key ahead of its turn, and takes the short way to it then.

use portent_event::Value;

use super::{Instance, ONLY, Rule};
use crate::index::{Hit, NO_GUESS};
use crate::output::Turn;
use crate::source::{Source, SourceState};
use crate::stretch::Stretch;

impl Rule {
    /// Looks up the keys of events that are about to come to one input. See [`crate::store::Keyed::guess`].
    #[inline(always)]
    pub(crate) fn guess(&self, hits: &mut [Hit], stretch: &Stretch) {
        let instances = &self.state.instances;
        if !self.keyed {
            instances.prefetch(ONLY);
            return hits.iter_mut().for_each(|hit| hit.guess = ONLY as u32);
        }
        let Some(key) = &self.inputs[hits[0].input].key else { return };
        for hit in hits {
            let event = stretch.rows[usize::from(hit.place)];
            let guess = match **key {
                [field] => instances.guess([&event[field]]),
                _ => instances.guess(key.iter().map(|field| &event[*field])),
            };
            hit.guess = guess.unwrap_or(NO_GUESS);
        }
    }

    /// Starts to load what a slot points to.
    #[inline(always)]
    pub(crate) fn prefetch(&self, slot: u32) {
        // There may have been no guess, or the rule may have been suspended since.
        let Some(instance) = self.state.instances.get(slot as usize) else { return };
        match instance {
            Instance { source: SourceState::Stream, stage, .. } => stage.prefetch(),
            Instance { source, .. } => source.prefetch(),
        }
    }

    /// Starts to load what that points to in turn.
    #[inline]
    pub(crate) fn prefetch_further(&self, slot: u32) {
        if let Source::Pattern(_) | Source::Recognize(_) = self.source
            && let Some(instance) = self.state.instances.get(slot as usize)
        {
            instance.source.prefetch_further();
        }
    }

    /// Does all that there is to do for an event that only moves a window on. For any other, gives
    /// its slot if that was guessed right.
    #[inline(always)]
    pub(super) fn slide(
        &mut self,
        event: &[Value],
        hits: &[Hit],
        turn: &mut Turn,
    ) -> Result<(), Option<usize>> {
        let &[Hit { input, steps: 1.., guess, .. }] = hits else { return Err(None) };
        let (slot, (key, instance)) = if self.is_bare {
            (ONLY, self.state.instances.entry(ONLY))
        } else {
            let part = &event[self.sole_keys[input].ok_or(None)? as usize];
            let (key, instance) = self.state.instances.confirm(guess, part).ok_or(None)?;
            instance.last_event = turn.now;
            (guess as usize, (key, instance))
        };
        let is_stream = matches!(self.source, Source::Stream);
        if is_stream && self.stage.slide(&mut instance.stage, key, event, turn) {
            Ok(())
        } else {
            Err(Some(slot))
        }
    }
}
