//! Loads the state of coming events from memory while earlier ones are processed.
//!
//! A key's state is a few pointers deep, and with thousands of keys each of those is a cache miss.
//! So a stretch of events is filtered and has its keys looked up first, and each hit's pointers are
//! then followed a few hits before its turn. What is found ahead is a guess, and changes no result.

use crate::index::{FilterIndex, Hit, NO_GUESS};
use crate::rule::Rule;
use crate::stretch::{ByType, Stretch};

/// How many hits are processed while one load is under way.
const LAG: usize = 3;

#[derive(Default)]
pub(crate) struct LookAhead {
    pub(crate) by_type: ByType,
    /// By place, and then by rule.
    pub(crate) hits: Vec<Hit>,
}

impl LookAhead {
    pub(crate) fn scan(&mut self, stretch: &Stretch, index: &FilterIndex, rules: &[Rule]) {
        self.hits.clear();
        let mut runs = 0;
        for (ty, places) in self.by_type.iter() {
            runs += index.find_all(ty, places, stretch, &mut self.hits);
        }
        for alike in self.hits.chunk_by_mut(|a, b| (a.rule, a.input) == (b.rule, b.input)) {
            rules[alike[0].rule].guess(alike, stretch);
        }
        if runs > 1 {
            self.hits.sort_unstable_by_key(Hit::turn);
        }
        for hit in self.hits.iter().take(2 * LAG).filter(|hit| hit.guess != NO_GUESS) {
            rules[hit.rule].prefetch(hit.guess);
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
