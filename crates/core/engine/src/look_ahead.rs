//! Loads the state of coming events from memory while earlier ones are processed.
//!
//! A key's state is a few pointers deep, and with thousands of keys each of those is a cache miss.
//! So a stretch of events is filtered and has its keys looked up first, and each hit's pointers are
//! then followed a few hits before its turn. What is found ahead is a guess, and changes no result.

use portent_event::{Record, Timestamp};

use crate::index::{FilterIndex, Hit};
use crate::rule::Rule;

/// Few enough that the slots loaded for the last hit do not push out those of the first.
const MAX_HITS: usize = 256;
const MAX_RECORDS: usize = 1024;

/// How many hits are processed while one load is under way.
const LAG: usize = 4;

#[derive(Default)]
pub(crate) struct LookAhead {
    pub(crate) hits: Vec<Hit>,
    /// For each record of the stretch, where its hits end.
    pub(crate) ends: Vec<usize>,
}

impl LookAhead {
    /// Finds the hits of the next stretch of records.
    pub(crate) fn scan<'b>(
        &mut self,
        records: impl Iterator<Item = Record<'b>>,
        index: &FilterIndex,
        rules: &[Rule],
        mut clock: Timestamp,
    ) {
        self.hits.clear();
        self.ends.clear();
        for record in records.take(MAX_RECORDS) {
            clock = clock.max(record.time);
            if let Some(event) = record.event {
                let first = self.hits.len();
                index.find(event, clock, &mut self.hits);
                for hit in &mut self.hits[first..] {
                    hit.guess = rules[hit.rule].guess(event.values, hit);
                }
            }
            self.ends.push(self.hits.len());
            if self.hits.len() >= MAX_HITS {
                break;
            }
        }
        (0..2 * LAG).for_each(|position| self.prefetch(position, rules, Rule::prefetch));
    }

    /// Starts the loads that fall due when the hit at this position has its turn.
    #[inline(always)]
    pub(crate) fn reach(&self, position: usize, rules: &[Rule]) {
        self.prefetch(position + 2 * LAG, rules, Rule::prefetch);
        self.prefetch(position + LAG, rules, Rule::prefetch_further);
    }

    #[inline(always)]
    fn prefetch(&self, position: usize, rules: &[Rule], load: impl FnOnce(&Rule, u32)) {
        if let Some(&Hit { rule, guess: Some(slot), .. }) = self.hits.get(position) {
            load(&rules[rule], slot);
        }
    }
}
