//! Loads the state of coming events from memory while earlier ones are processed.
//!
//! A key's state is a few pointers deep, and with thousands of keys each of those is a cache miss.
//! So a stretch of events is filtered and has its keys looked up first, and each hit's pointers are
//! then followed a few hits before its turn. What is found ahead is a guess, and changes no result.

use crate::index::{FilterIndex, Hit, order};
use crate::rule::Rule;
use crate::stretch::{ByType, PLACES, Stretch};

/// How many hits are processed while one load is under way.
pub(crate) const LAG: usize = 3;

#[derive(Default)]
pub(crate) struct LookAhead {
    pub(crate) by_type: ByType,
    /// By place, and then by rule.
    pub(crate) hits: Vec<Hit>,
    /// How many have had their turn, where records come one by one.
    pub(crate) reached: usize,
    /// The hits as the filters gave them.
    runs: Vec<Hit>,
    /// Those of their keys.
    hashes: Vec<u64>,
}

impl LookAhead {
    pub(crate) fn scan(&mut self, stretch: &Stretch, index: &FilterIndex, rules: &[Rule]) {
        self.hits.clear();
        self.reached = 0;
        let mut runs = 0;
        for (ty, places) in self.by_type.iter() {
            runs += index.find_all(ty, places, stretch, &mut self.hits);
        }
        self.hashes.clear();
        for alike in self.hits.chunk_by(|a, b| (a.rule, a.input) == (b.rule, b.input)) {
            rules[alike[0].rule].hash_keys(alike, stretch, &mut self.hashes);
        }
        // In a loop this short, many lookups wait for memory side by side.
        for (hit, hash) in self.hits.iter_mut().zip(&self.hashes) {
            hit.guess = rules[hit.rule].guess(*hash);
        }
        if runs > 1 {
            self.interleave();
        }
        for hit in self.hits.iter().take(2 * LAG) {
            rules[hit.rule].prefetch(hit.guess);
        }
    }

    /// A counting sort by place, since comparing would mispredict a branch for every other hit.
    fn interleave(&mut self) {
        let (mut starts, mut count) = ([0; PLACES], 0);
        self.hits.iter().for_each(|hit| starts[usize::from(hit.place)] += 1);
        starts.iter_mut().for_each(|start| count += std::mem::replace(start, count));
        self.runs.clone_from(&self.hits);
        for hit in &self.runs {
            let start: &mut usize = &mut starts[usize::from(hit.place)];
            self.hits[*start] = *hit;
            *start += 1;
        }
        if !self.hits.is_sorted_by_key(Hit::turn) {
            self.hits.chunk_by_mut(|a, b| a.place == b.place).for_each(order);
        }
    }

    /// Starts the loads that fall due when the hit before these has its turn.
    #[inline(always)]
    pub(crate) fn reach(later: &[Hit], rules: &[Rule]) {
        if let Some([nearer, .., further]) = later.get(LAG - 1..2 * LAG) {
            rules[further.rule].prefetch(further.guess);
            rules[nearer.rule].prefetch_further(nearer.guess);
        }
    }
}
