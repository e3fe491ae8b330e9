//! Notices the selectors of fields that find nothing in any message.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::selector::Sample;
use super::{Mapping, Source};
use crate::cell::Cell;
use crate::error::Quoted;

/// What a source's selectors have found, over all its decoders.
#[derive(Debug, Default)]
pub(super) struct Finds {
    /// How many readings have lacked something that none has had.
    readings: AtomicU64,
    /// By selector.
    selectors: Vec<Find>,
}

#[derive(Debug, Default)]
struct Find {
    has_found: AtomicBool,
    /// From the first message that lacked it: a suggestion, and whether it looked misspelt.
    first_lack: OnceLock<(String, bool)>,
}

/// A field's selector that has found nothing in any message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Absence {
    /// A sentence that names it, and the nearest path that is there.
    pub text: String,
    /// Whether that differs only by a slip of the hand. Otherwise the field may just be rare.
    pub looks_misspelt: bool,
}

impl Finds {
    pub(super) fn new(selectors: usize) -> Self {
        Self { readings: 0.into(), selectors: (0..selectors).map(|_| Find::default()).collect() }
    }
}

impl Source {
    /// Takes in the value of each selector for one reading.
    pub(crate) fn note_finds(&self, found: &[Option<Cell<'_>>], sample: Sample<'_>) {
        let mut lacks_any = false;
        for ((find, cell), selector) in self.finds.selectors.iter().zip(found).zip(&self.selectors)
        {
            match cell {
                _ if find.has_found.load(Relaxed) => {}
                Some(_) => find.has_found.store(true, Relaxed),
                None => {
                    find.first_lack.get_or_init(|| {
                        (selector.suggestion(sample), selector.looks_misspelt(sample))
                    });
                    lacks_any = true;
                }
            }
        }
        if lacks_any {
            self.finds.readings.fetch_add(1, Relaxed);
        }
    }
}

impl Mapping {
    /// Those of the sources that have given at least so many readings. Copies of a mapping count together.
    pub fn absences(&self, min_readings: u64) -> Vec<Absence> {
        let mut absences = Vec::new();
        for source in
            self.sources.iter().filter(|it| it.finds.readings.load(Relaxed) >= min_readings)
        {
            let slots = source
                .fields
                .iter()
                .flat_map(|(name, slot)| slot.clone().map(move |at| (name, at)));
            for (field, at) in slots {
                let find = &source.finds.selectors[at];
                if let Some((suggestion, looks_misspelt)) =
                    find.first_lack.get().filter(|_| !find.has_found.load(Relaxed))
                {
                    let (name, selector, field) =
                        (Quoted(&source.name), &source.selectors[at], Quoted(field));
                    let text = format!(
                        "no message of {name} has {selector}, so {field} is null{suggestion}"
                    );
                    absences.push(Absence { text, looks_misspelt: *looks_misspelt });
                }
            }
        }
        absences
    }
}
