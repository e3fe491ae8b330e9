//! Prefetches the state of upcoming events while earlier ones are processed.
//!
//! Reaching a key's state takes several pointer hops, and with thousands of keys each hop is a
//! cache miss. So a chunk's keys are looked up first, and the state for each [`Hit`] (an event that
//! has passed a rule's filter) is prefetched a few hits before it runs. The key's slot that is
//! found in advance is only a *slot hint*, which the rule verifies.

use crate::collections::{CHUNK_LEN, Chunk, SelectionsByType};
use crate::filter::{FilterIndex, Hit, NO_HINT, sort_hits};
use crate::rule::{Keys, ONLY_SLOT, PREFETCH_DISTANCE, Rule};

/// The hits of the current chunk, and the buffers for finding them.
#[derive(Default)]
pub(super) struct LookAhead {
    pub(super) by_type: SelectionsByType,
    /// The chunk's hits, ordered by event and then by rule.
    pub(super) hits: Vec<Hit>,
    /// How many of `hits` have been delivered or skipped by `Engine::handle_prepared`.
    pub(super) consumed: usize,
    /// A reused buffer for the hits while they are sorted.
    unsorted: Vec<Hit>,
    /// A reused buffer for the hash of each hit's key.
    hashes: Vec<u64>,
}

impl LookAhead {
    /// Finds a chunk's hits, sets their slot hints, and prefetches the state for the first few.
    pub(super) fn scan(&mut self, chunk: &Chunk, filters: &FilterIndex, rules: &[Rule]) {
        self.hits.clear();
        self.consumed = 0;
        let mut sorted_runs = 0;
        for (ty, selection) in self.by_type.iter() {
            sorted_runs += filters.find_all(ty, selection, chunk, &mut self.hits);
        }
        self.hashes.clear();
        for same_input in self.hits.chunk_by(|a, b| (a.rule, a.input) == (b.rule, b.input)) {
            hash_keys(&rules[same_input[0].rule], same_input, chunk, &mut self.hashes);
        }
        // Look up all keys in one tight loop, so that the processor overlaps their cache misses.
        for (hit, hash) in self.hits.iter_mut().zip(&self.hashes) {
            hit.slot_hint = slot_hint(&rules[hit.rule].keys, *hash);
        }
        if sorted_runs > 1 {
            self.sort();
        }
        for hit in self.hits.iter().take(2 * PREFETCH_DISTANCE) {
            rules[hit.rule].prefetch(hit.slot_hint);
        }
    }

    /// Sorts the hits by event and then by rule. It uses a counting sort, since a comparison sort
    /// would mispredict about half of its branches.
    fn sort(&mut self) {
        let mut starts = [0; CHUNK_LEN];
        let mut count = 0;
        self.hits.iter().for_each(|hit| starts[usize::from(hit.index)] += 1);
        starts.iter_mut().for_each(|start| count += std::mem::replace(start, count));
        self.unsorted.clone_from(&self.hits);
        for hit in &self.unsorted {
            let start: &mut usize = &mut starts[usize::from(hit.index)];
            self.hits[*start] = *hit;
            *start += 1;
        }
        if !self.hits.is_sorted_by_key(Hit::sort_key) {
            self.hits.chunk_by_mut(|a, b| a.index == b.index).for_each(sort_hits);
        }
    }

    /// Prefetches state for upcoming hits, in two phases: a distant hit gets its key's state, and a
    /// nearer one the data that this state points to. Call it as each hit runs, with the hits that
    /// follow as `later`.
    #[inline(always)]
    pub(super) fn prefetch(later: &[Hit], rules: &[Rule]) {
        if let Some([nearer, .., further]) = later.get(PREFETCH_DISTANCE - 1..2 * PREFETCH_DISTANCE)
        {
            rules[further.rule].prefetch(further.slot_hint);
            rules[nearer.rule].prefetch_further(nearer.slot_hint);
        }
    }
}

/// Appends the hashes of the keys of some hits, which are all for one input of the rule.
#[inline(always)]
fn hash_keys(rule: &Rule, hits: &[Hit], chunk: &Chunk, hashes: &mut Vec<u64>) {
    let keys = &rule.keys.state.keys;
    let events = hits.iter().map(|hit| chunk.values[usize::from(hit.index)]);
    // Most keys have a single field, so give that case its own, faster loop.
    match rule.router.key_fields(hits[0].input).filter(|_| rule.keys.is_keyed) {
        Some(&[field]) => hashes.extend(events.map(|event| keys.hash_of([&event[field]]))),
        Some(fields) => {
            hashes.extend(events.map(|event| keys.hash_of(fields.iter().map(|at| &event[*at]))))
        }
        None => hashes.extend(hits.iter().map(|_| 0)),
    }
}

/// Finds and prefetches the slot that most likely holds the key with this hash.
#[inline(always)]
fn slot_hint(keys: &Keys, hash: u64) -> u32 {
    if keys.is_keyed {
        return keys.state.keys.slot_hint(hash).unwrap_or(NO_HINT);
    }
    keys.state.keys.prefetch(ONLY_SLOT);
    ONLY_SLOT as u32
}
