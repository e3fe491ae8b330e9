//! Which fields of which events the rules read.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::EventType;

use crate::expr::Expr;
use crate::expr::aggregate::AccumulatorSpec;
use crate::pattern::Binding;
use crate::program::Program;
use crate::rule::{MatchSpec, Rule};
use crate::window::ExpiryPolicy;

impl Program {
    /// For each type that the rules read: the number of the first rule that reads it, and for each
    /// slot that is read, the number of the first rule that reads that slot.
    pub fn fields_read(&self) -> BTreeMap<EventType, (usize, BTreeMap<usize, usize>)> {
        let mut reads = BTreeMap::new();
        for (number, rule) in self.rules.iter().enumerate() {
            for (input_number, input) in rule.inputs.iter().enumerate() {
                let (_, readers) = reads.entry(input.ty).or_insert((number, BTreeMap::new()));
                let mut slots = rule.slots_read(input_number);
                slots.extend(self.slots_joined(rule));
                // Ignore the slots beyond the event's own fields, which hold `prior` values.
                for slot in slots.range(..self.schemas[input.ty].fields.len()) {
                    readers.entry(*slot).or_insert(number);
                }
            }
        }
        reads
    }

    /// If `rule` stores events for a join, the event slots that joins copy or its indexes read.
    fn slots_joined(&self, rule: &Rule) -> Vec<usize> {
        let (Some(store), MatchSpec::Stream) = (&rule.stores.own, &rule.matching) else {
            return Vec::new();
        };
        let sides =
            self.rules.iter().filter_map(|it| it.matching.as_join()).flat_map(|it| &it.sides);
        let own = sides.filter(|side| side.store.id == store.id);
        let keys = store.indexes.iter().flatten().flat_map(Expr::fields);
        own.flat_map(|side| bound_fields(&side.bindings)).chain(keys).collect()
    }
}

/// The event slots that these bindings copy from.
fn bound_fields(bindings: &[Binding]) -> impl Iterator<Item = usize> {
    bindings.iter().filter_map(|binding| binding.field)
}

impl Rule {
    /// The name of the statement that the rule was planned for. For a rule that the compiler added,
    /// named `statement#n`, that is the part before the `#`.
    pub fn statement_name(&self) -> &str {
        let owner = self.name.rsplit_once('#').filter(|_| !self.is_reported);
        owner.map_or(&self.name, |(owner, _)| owner)
    }

    /// The slots that the rule reads from the events of one input.
    fn slots_read(&self, input_number: usize) -> BTreeSet<usize> {
        let input = &self.inputs[input_number];
        let windowing = &self.windowing;
        let mut slots = BTreeSet::from_iter(input.key.iter().flatten().copied());
        let mut exprs = Vec::from_iter(input.filter.iter().chain(&input.guard));
        match &self.matching {
            _ if input_number >= self.matching.matched_input_count() => {}
            MatchSpec::Stream => {
                exprs.extend(self.measured_filter().into_iter().flat_map(|it| &it.conditions));
                exprs.extend(windowing.filter.iter().chain(&windowing.group_by));
                exprs.extend(windowing.priors.iter().map(|prior| &prior.value));
                exprs.extend(windowing.windows.policies().flat_map(ExpiryPolicy::exprs));
                exprs.extend(windowing.windows.batch().and_then(|batch| batch.clock.as_ref()));
                exprs.extend(&windowing.windows.group_by);
                exprs.extend(windowing.accumulators.iter().flat_map(AccumulatorSpec::exprs));
                exprs.extend(self.output.result_exprs());
            }
            MatchSpec::Pattern(pattern) => {
                let atom = &pattern.atoms[input_number];
                exprs.extend(&atom.conditions);
                slots.extend(bound_fields(&atom.bindings));
                slots.extend(atom.correlation.iter().map(|(slot, _)| slot));
            }
            MatchSpec::Steps(steps) => {
                slots.extend(bound_fields(&steps.steps[input_number].bindings))
            }
            MatchSpec::Recognize(rule) => {
                exprs.extend(rule.partition.iter().chain(rule.conditions.iter().flatten()));
                exprs.extend(rule.previous.iter().map(|prior| &prior.value));
                slots.extend(rule.captures.iter().filter_map(|capture| capture.field));
            }
            MatchSpec::Join(_) => {}
        }
        slots.extend(exprs.into_iter().flat_map(Expr::fields));
        slots
    }
}
