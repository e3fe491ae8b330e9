//! Detects a mapping's selectors (paths such as `$.fuel`) that have matched nothing in any message.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::selector::SelectorInput;
use super::sources::{Mapping, Source};
use crate::cell::Cell;
use crate::error::Quoted;

/// Which of a source's selectors have matched, shared by all decoders of the source.
#[derive(Debug, Default)]
pub(super) struct SelectorStats {
    /// How many readings lacked a value for some selector that had not matched before.
    readings_with_misses: AtomicU64,
    /// One entry for each of [`Source::selectors`].
    selectors: Vec<SelectorStat>,
}

/// Whether one selector has ever matched, and a diagnosis of its first miss.
#[derive(Debug, Default)]
struct SelectorStat {
    has_matched: AtomicBool,
    /// Recorded for the first message in which the selector found nothing: a suggestion of a
    /// similar path, and whether the selector looked misspelt.
    first_miss: OnceLock<(String, bool)>,
}

/// A field's selector that has matched nothing in any message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnmatchedSelector {
    /// A message that names the selector, and suggests the most similar path in the input.
    pub text: String,
    /// Whether the input has a path that differs only by a typo. Otherwise the field may just be
    /// rare.
    pub looks_misspelt: bool,
}

impl SelectorStats {
    pub(super) fn new(selectors: usize) -> Self {
        let selectors = (0..selectors).map(|_| SelectorStat::default()).collect();
        Self { readings_with_misses: 0.into(), selectors }
    }
}

impl Source {
    /// Records which selectors matched for one reading. `found` has a value for each selector.
    pub(crate) fn record_matches(&self, found: &[Option<Cell<'_>>], input: SelectorInput<'_>) {
        let mut has_miss = false;
        for ((stat, cell), selector) in self.stats.selectors.iter().zip(found).zip(&self.selectors)
        {
            match cell {
                _ if stat.has_matched.load(Relaxed) => {}
                Some(_) => stat.has_matched.store(true, Relaxed),
                None => {
                    stat.first_miss.get_or_init(|| {
                        (selector.suggestion(input), selector.looks_misspelt(input))
                    });
                    has_miss = true;
                }
            }
        }
        if has_miss {
            self.stats.readings_with_misses.fetch_add(1, Relaxed);
        }
    }
}

impl Mapping {
    /// The field selectors that have never matched. A source is included only once such selectors
    /// have found nothing in at least `min_readings` of its readings. Clones of a mapping share
    /// their counts.
    pub fn unmatched_selectors(&self, min_readings: u64) -> Vec<UnmatchedSelector> {
        let mut unmatched = Vec::new();
        let has_enough =
            |source: &Source| source.stats.readings_with_misses.load(Relaxed) >= min_readings;
        for source in self.sources.iter().filter(|source| has_enough(source)) {
            let name = Quoted(&source.name);
            for (field, range) in &source.fields {
                let field = Quoted(field);
                for at in range.clone() {
                    let SelectorStat { has_matched, first_miss } = &source.stats.selectors[at];
                    let miss = first_miss.get().filter(|_| !has_matched.load(Relaxed));
                    let Some(&(ref advice, looks_misspelt)) = miss else { continue };
                    let selector = &source.selectors[at];
                    let text =
                        format!("no message of {name} has {selector}, so {field} is null{advice}");
                    unmatched.push(UnmatchedSelector { text, looks_misspelt });
                }
            }
        }
        unmatched
    }
}
