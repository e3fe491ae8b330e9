//! Finds one key that divides a whole chain of rules.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::EventType;

use crate::{Binding, MatchSpec, Node, Op, Pattern, Placement, Rule};

/// Which rules read and derive each type.
pub(super) struct Flow<'p> {
    rules: &'p [Rule],
    readers: BTreeMap<EventType, Vec<usize>>,
    writers: BTreeMap<EventType, Vec<usize>>,
    /// The rules that have to do with each store.
    users: BTreeMap<usize, Vec<usize>>,
}

fn rules_of(index: &BTreeMap<EventType, Vec<usize>>, ty: EventType) -> &[usize] {
    index.get(&ty).map_or(&[], Vec::as_slice)
}

impl<'p> Flow<'p> {
    pub(super) fn of(rules: &'p [Rule]) -> Self {
        let (readers, writers, users) = Default::default();
        let mut flow = Self { rules, readers, writers, users };
        for (number, rule) in rules.iter().enumerate() {
            for input in &rule.inputs {
                flow.readers.entry(input.ty).or_default().push(number);
            }
            rule.derived_types().for_each(|ty| flow.writers.entry(ty).or_default().push(number));
            rule.stores.all().for_each(|store| flow.users.entry(store).or_default().push(number));
        }
        flow
    }

    /// A store's users, and a user's stores.
    fn fellows(&self, number: usize) -> impl Iterator<Item = usize> {
        self.rules[number].stores.all().flat_map(move |store| {
            let users = &self.users[&store];
            users.iter().copied().take(if users[0] == number { usize::MAX } else { 1 })
        })
    }

    /// The rules that clear this one's alarms, or whose alarms it clears. They run together, so
    /// that their matches reach the alarm in order.
    fn partners(&self, number: usize) -> impl Iterator<Item = usize> {
        let rule = &self.rules[number];
        let has_any = rule.alarm.as_ref().is_some_and(|a| a.policy.latches || !a.clears.is_empty());
        let others = (0..if has_any { self.rules.len() } else { 0 }).zip(self.rules);
        let tied =
            others.filter(|(_, other)| rule.is_cleared_by(other) || other.is_cleared_by(rule));
        tied.map(|(number, _)| number)
    }

    /// The sets of rules that derived events, stores and `cleared_by` connect.
    pub(super) fn chains(&self) -> Vec<Vec<usize>> {
        let mut unplaced: BTreeSet<usize> = (0..self.rules.len()).collect();
        let mut links: BTreeSet<EventType> =
            self.writers.keys().filter(|ty| self.readers.contains_key(ty)).copied().collect();
        let mut chains = Vec::new();
        while let Some(first) = unplaced.pop_first() {
            let (mut chain, mut next) = (vec![first], 0);
            while let Some(rule) = chain.get(next).map(|number| &self.rules[*number]) {
                let read = rule.inputs.iter().map(|input| input.ty);
                let types = read.chain(rule.derived_types());
                for ty in types.filter(|ty| links.remove(ty)) {
                    let linked =
                        rules_of(&self.readers, ty).iter().chain(rules_of(&self.writers, ty));
                    chain.extend(linked.filter(|rule| unplaced.remove(rule)));
                }
                let tied = self.partners(chain[next]).chain(self.fellows(chain[next]));
                chain.extend(tied.filter(|rule| unplaced.remove(rule)));
                next += 1;
            }
            chain.sort_unstable();
            chains.push(chain);
        }
        chains
    }
}

/// For each type, the slot that holds the key; and for each rule, its choice of key. That is a part
/// of its own key, or for a stateless rule a slot of its event.
#[derive(Clone, Default)]
pub(super) struct Route {
    pub(super) slots: BTreeMap<EventType, usize>,
    pub(super) choices: BTreeMap<usize, usize>,
}

impl Route {
    /// Its slots are those of the types whose events must go to the partition of their key.
    pub(super) fn find(
        chain: &[usize],
        flow: &Flow,
        is_preferred: impl Fn(EventType, usize) -> bool,
    ) -> Option<Self> {
        if chain.iter().any(|rule| matches!(flow.rules[*rule].placement, Placement::Shared(_))) {
            return None;
        }
        let mut route = Self::default();
        for &number in chain {
            let rule = &flow.rules[number];
            match (&rule.placement, rule.inputs.first()) {
                (Placement::PerKey(_), None) if !rule.stores.is_empty() => {}
                (Placement::PerKey(_), input) if !route.choices.contains_key(&number) => {
                    let input = input?;
                    let mut parts: Vec<_> = input.key.as_ref()?.iter().enumerate().collect();
                    parts.sort_by_key(|(_, slot)| !is_preferred(input.ty, **slot));
                    let mut tries = parts.into_iter();
                    route = tries
                        .find_map(|(part, _)| route.clone().choose(number, part, chain, flow))?;
                }
                _ => {}
            }
        }
        let is_placed = |rule: &usize| {
            flow.rules[*rule].placement == Placement::Stateless || route.choices.contains_key(rule)
        };
        chain.iter().all(is_placed).then_some(route)
    }

    /// Gives a choice to the stateless rules that need none, but whose events hold the key all the
    /// same. It moves no event, and tells where their alarms belong.
    pub(super) fn trace_key(&mut self, chain: &[usize], flow: &Flow) {
        let key_column = |choices: &BTreeMap<usize, usize>, writer: usize| {
            let (rule, choice) = (&flow.rules[writer], *choices.get(&writer)?);
            (0..rule.output.columns.len()).find(|it| rule.choice_behind(*it) == Some(choice))
        };
        let slot_of = |choices: &_, reader: usize| {
            let ty = flow.rules[reader].inputs.first()?.ty;
            let mut columns = rules_of(&flow.writers, ty).iter().map(|it| key_column(choices, *it));
            let agreed =
                columns.next().flatten().filter(|first| columns.all(|it| it == Some(*first)));
            self.slots.get(&ty).copied().or(agreed)
        };
        while let Some((rule, slot)) = (chain.iter())
            .filter(|rule| !self.choices.contains_key(rule))
            .find_map(|rule| Some((*rule, slot_of(&self.choices, *rule)?)))
        {
            self.choices.insert(rule, slot);
        }
    }

    /// Makes one choice and all that follow from it, unless they contradict one another.
    fn choose(mut self, rule: usize, choice: usize, chain: &[usize], flow: &Flow) -> Option<Self> {
        let mut forced = vec![(rule, choice)];
        while let Some((number, choice)) = forced.pop() {
            if let Some(earlier) = self.choices.insert(number, choice) {
                (earlier == choice).then_some(())?;
                continue;
            }
            let rule = &flow.rules[number];
            for partner in flow.partners(number) {
                forced.push((partner, flow.rules[partner].choice_like(rule, choice)?));
            }
            // A store that is not shared has the key of its users' context.
            forced.extend(flow.fellows(number).map(|fellow| (fellow, choice)));
            for input in &rule.inputs {
                let slot = match rule.placement {
                    Placement::Stateless => choice,
                    _ => input.key.as_ref()?[choice],
                };
                if let Some(earlier) = self.slots.insert(input.ty, slot) {
                    (earlier == slot).then_some(())?;
                    continue;
                }
                for &reader in rules_of(&flow.readers, input.ty) {
                    let Rule { placement, inputs, .. } = &flow.rules[reader];
                    if *placement != Placement::Stateless && chain.binary_search(&reader).is_ok() {
                        let key = inputs.iter().find(|own| own.ty == input.ty)?.key.as_ref()?;
                        forced.push((reader, key.iter().position(|part| *part == slot)?));
                    }
                }
                for &writer in rules_of(&flow.writers, input.ty) {
                    let rule = &flow.rules[writer];
                    rule.output.insert.filter(|insert| insert.ty == input.ty)?;
                    forced.push((writer, rule.choice_behind(slot)?));
                }
            }
        }
        Some(self)
    }
}

impl Rule {
    /// The choice of key that has the name of another rule's.
    fn choice_like(&self, other: &Self, choice: usize) -> Option<usize> {
        let mut columns = 0..other.output.columns.len();
        let column = columns.find(|column| other.choice_behind(*column) == Some(choice));
        let selected = column.map(|column| other.plain_name(column));
        let name = selected.or(other.key_fields().get(choice).map(String::as_str))?;
        let by_column = self.column_called(name).and_then(|column| self.choice_behind(column));
        by_column.or_else(|| self.key_fields().iter().position(|field| field == name))
    }

    /// The choice of key whose value this column always holds.
    pub fn choice_behind(&self, column: usize) -> Option<usize> {
        let part = |input: usize, field: usize| {
            self.inputs.get(input)?.key.as_ref()?.iter().position(|slot| *slot == field)
        };
        let bound = |bindings: &[Binding], slot| bindings.iter().find(|b| b.slot == slot)?.field;
        match (&self.output.values[column].op, &self.matching) {
            (Op::Key(part), _) => Some(*part),
            (Op::Field(slot), _) if self.placement == Placement::Stateless => Some(*slot),
            (Op::Field(slot), MatchSpec::Stream) => part(0, *slot),
            (Op::Field(slot) | Op::Bound(slot), MatchSpec::Steps(steps)) => {
                let mut steps = steps.steps.iter().enumerate();
                steps.find_map(|(input, step)| part(input, bound(&step.bindings, *slot)?))
            }
            (Op::Field(slot) | Op::Bound(slot), MatchSpec::Pattern(pattern)) => {
                let mut atoms = pattern.always_taken(pattern.root).into_iter();
                atoms.find_map(|atom| part(atom, bound(&pattern.atoms[atom].bindings, *slot)?))
            }
            (Op::Field(slot), MatchSpec::Recognize(recognize)) => {
                match recognize.measures[*slot].op {
                    Op::Key(part) => Some(part),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

impl Pattern {
    /// The atoms that have each taken one event whenever a node holds.
    pub fn always_taken(&self, node: usize) -> Vec<usize> {
        match &self.nodes[node] {
            Node::Atom(atom) => vec![*atom],
            Node::Or(_) | Node::Not(_) | Node::Repeat { .. } => Vec::new(),
            other => {
                other.children().into_iter().flat_map(|child| self.always_taken(child)).collect()
            }
        }
    }
}
