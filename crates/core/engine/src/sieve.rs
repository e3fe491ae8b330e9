//! The rules' filters without the rules.

use portent_epl::Program;
use portent_event::{Event, Timestamp};

use crate::index::{FilterIndex, Hit};

/// Tells which events an engine for a program would take any notice of.
pub struct Sieve {
    index: FilterIndex,
    hits: Vec<Hit>,
}

impl Sieve {
    /// For the filters of this program.
    pub fn new(program: &Program) -> Self {
        Self { index: FilterIndex::new(program), hits: Vec::new() }
    }

    /// Whether the event passes any of them.
    pub fn passes(&mut self, event: Event<'_>, now: Timestamp) -> bool {
        self.hits.clear();
        self.index.find(event, now, &mut self.hits);
        !self.hits.is_empty()
    }
}
