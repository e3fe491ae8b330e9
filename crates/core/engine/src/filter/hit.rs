//! A *hit* records that an event has passed the filter of one of a rule's inputs (event streams).

use portent_plan::{self as plan, MatchSpec, StepSet};

use crate::collections::ChunkIndex;

/// The `slot_hint` of a hit whose key has not been found ahead of time.
pub(crate) const NO_HINT: u32 = u32::MAX;

/// An event that has passed the filter of one input of a rule.
#[derive(Clone, Copy)]
pub(crate) struct Hit {
    pub(crate) rule: usize,
    /// The input's index among the rule's inputs. An input is one event stream with its filter.
    pub(crate) input: usize,
    /// The pattern steps that the event is offered to: the input's own, and those of inputs with
    /// the same filter and key.
    pub(crate) steps: StepSet,
    /// The event's position in its chunk.
    pub(crate) index: ChunkIndex,
    /// The slot in the rule's key table that probably holds the event's key, or [`NO_HINT`].
    pub(crate) slot_hint: u32,
}

impl Hit {
    /// Orders hits by event, then by rule, and then by input.
    #[inline(always)]
    pub(crate) fn sort_key(&self) -> u64 {
        u64::from(self.index) << 56 | (self.rule as u64) << 24 | self.input as u64
    }
}

#[inline(always)]
pub(crate) fn sort_hits(hits: &mut [Hit]) {
    if hits.len() > 1 {
        hits.sort_unstable_by_key(Hit::sort_key);
    }
}

/// The hits that a rule's inputs give when an event passes their filters. A pattern's steps with
/// the same filter and key share one hit.
pub(super) fn hits_of(rule: usize, plan: &plan::Rule) -> Vec<Hit> {
    let mut hits: Vec<Hit> = Vec::new();
    let steps = plan.matching.matched_input_count();
    let may_share = plan.stores.is_empty() && matches!(plan.matching, MatchSpec::Pattern(_));
    for (number, input) in plan.inputs.iter().enumerate() {
        let own = if number < steps { 1 << number } else { 0 };
        let is_alike = |hit: &&mut Hit| {
            let other = &plan.inputs[hit.input];
            (other.ty, &other.filter, &other.key) == (input.ty, &input.filter, &input.key)
        };
        match hits.iter_mut().find(is_alike).filter(|_| may_share && number < steps) {
            Some(hit) if input.creates_state => (hit.input, hit.steps) = (number, hit.steps | own),
            Some(hit) => hit.steps |= own,
            None => {
                hits.push(Hit { rule, input: number, steps: own, index: 0, slot_hint: NO_HINT })
            }
        }
    }
    hits
}
