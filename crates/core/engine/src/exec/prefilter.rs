//! Tests events against a program's filters, without running its rules.

use portent_event::{Event, Timestamp};
use portent_plan::Program;

use crate::filter::{FilterIndex, Hit};
use crate::operator::report::criterion::EventCriterion;

/// Tells whether an event could affect any rule of a program, without running an engine.
pub struct Prefilter {
    index: FilterIndex,
    /// The tests of alarm conditions that run even on events which fail their rule's filter.
    criteria: Vec<EventCriterion>,
    /// A reused buffer for the filters that an event passes.
    hits: Vec<Hit>,
}

impl Prefilter {
    /// A prefilter for the rules of this program.
    pub fn new(program: &Program) -> Self {
        let rules = program.rules().iter().enumerate();
        let criteria =
            rules.filter_map(|(number, plan)| EventCriterion::new(number, plan)).collect();
        Self { index: FilterIndex::new(program), criteria, hits: Vec::new() }
    }

    /// Whether the event passes any filter, or may show that an alarm's condition is false.
    pub fn passes(&mut self, event: Event<'_>, now: Timestamp) -> bool {
        self.hits.clear();
        self.index.find(event, now, &mut self.hits);
        !self.hits.is_empty()
            || self.criteria.iter().any(|criterion| criterion.may_give_verdict(event, now))
    }
}
