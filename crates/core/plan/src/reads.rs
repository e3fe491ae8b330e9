//! Which fields of which events the rules read.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::EventType;

use super::{AccumulatorSpec, Binding, ExpiryPolicy, Expr, MatchSpec, Rule};
use crate::Program;

impl Program {
    /// Each type that a rule takes, with the first that does, and likewise each slot that is read.
    pub fn reads(&self) -> BTreeMap<EventType, (usize, BTreeMap<usize, usize>)> {
        let mut reads = BTreeMap::new();
        for (number, rule) in self.rules.iter().enumerate() {
            for (place, input) in rule.inputs.iter().enumerate() {
                let (_, readers) = reads.entry(input.ty).or_insert((number, BTreeMap::new()));
                let mut slots = rule.slots_read(place);
                slots.extend(self.slots_joined(rule));
                // Slots beyond the event's own hold earlier values.
                for slot in slots.range(..self.schemas[input.ty].fields.len()) {
                    readers.entry(*slot).or_insert(number);
                }
            }
        }
        reads
    }

    /// If the rule is a store of events, the slots that joins take from them.
    fn slots_joined(&self, rule: &Rule) -> Vec<usize> {
        let (Some(store), MatchSpec::Stream) = (&rule.stores.own, &rule.matching) else {
            return Vec::new();
        };
        let sides =
            self.rules.iter().filter_map(|it| it.matching.as_join()).flat_map(|it| &it.sides);
        let own = sides.filter(|side| side.store.id == store.id);
        let keys = store.indexes.iter().flatten().flat_map(Expr::fields);
        own.flat_map(|side| bound(&side.bindings)).chain(keys).collect()
    }
}

fn bound(bindings: &[Binding]) -> impl Iterator<Item = usize> {
    bindings.iter().filter_map(|binding| binding.field)
}

impl Rule {
    /// The name of the statement that it is a part of.
    pub fn statement(&self) -> &str {
        let owner = self.name.rsplit_once('#').filter(|_| !self.reports);
        owner.map_or(&self.name, |(owner, _)| owner)
    }

    fn slots_read(&self, place: usize) -> BTreeSet<usize> {
        let (input, stage) = (&self.inputs[place], &self.windowing);
        let mut slots = BTreeSet::from_iter(input.key.iter().flatten().copied());
        let mut exprs = Vec::from_iter(input.filter.iter().chain(&input.guard));
        match &self.matching {
            _ if place >= self.matching.steps() => {}
            MatchSpec::Stream => {
                exprs.extend(self.measured_filter().into_iter().flat_map(|gate| &gate.conditions));
                exprs.extend(stage.filter.iter().chain(&stage.group_by));
                exprs.extend(stage.priors.iter().map(|prior| &prior.value));
                exprs.extend(stage.windows.policies().flat_map(ExpiryPolicy::exprs));
                exprs.extend(stage.windows.batch().and_then(|batch| batch.clock.as_ref()));
                exprs.extend(&stage.windows.group_by);
                exprs.extend(
                    stage
                        .accumulators
                        .iter()
                        .flat_map(AccumulatorSpec::exprs)
                        .chain(self.output.results()),
                );
            }
            MatchSpec::Pattern(pattern) => {
                let atom = &pattern.atoms[place];
                exprs.extend(&atom.conditions);
                slots.extend(bound(&atom.bindings).chain(atom.correlation.iter().map(|it| it.0)));
            }
            MatchSpec::Steps(steps) => slots.extend(bound(&steps.steps[place].bindings)),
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
