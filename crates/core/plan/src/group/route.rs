//! Finds one key that divides the state of a whole *component*: a set of rules linked by derived
//! events, stores or `cleared_by`.
//!
//! A rule's *key choice* is the part of its key that selects the partition, or for a stateless
//! rule, the slot (position) of that value in its event.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::EventType;

use crate::expr::Op;
use crate::pattern::Binding;
use crate::rule::{MatchSpec, Placement, Rule};

/// The data flow between rules: which rules read and derive each type, and use each store.
#[derive(Default)]
pub(super) struct Flow<'p> {
    rules: &'p [Rule],
    /// By event type, the numbers of the rules that read it.
    readers: BTreeMap<EventType, Vec<usize>>,
    /// By event type, the numbers of the rules that derive it.
    writers: BTreeMap<EventType, Vec<usize>>,
    /// By store id, the numbers of the rules that hold, read or write the store.
    users: BTreeMap<usize, Vec<usize>>,
}

/// The numbers of the rules that `index` lists for this event type.
fn rules_of(index: &BTreeMap<EventType, Vec<usize>>, ty: EventType) -> &[usize] {
    index.get(&ty).map_or(&[], Vec::as_slice)
}

impl<'p> Flow<'p> {
    pub(super) fn new(rules: &'p [Rule]) -> Self {
        let mut flow = Self { rules, ..Self::default() };
        for (number, rule) in rules.iter().enumerate() {
            for input in &rule.inputs {
                flow.readers.entry(input.ty).or_default().push(number);
            }
            rule.derived_types().for_each(|ty| flow.writers.entry(ty).or_default().push(number));
            rule.stores.all().for_each(|store| flow.users.entry(store).or_default().push(number));
        }
        flow
    }

    /// The rules that share a store with this one. To avoid a quadratic number of links, a store's
    /// first user is linked to all other users, and they only to the first.
    fn store_peers(&self, number: usize) -> impl Iterator<Item = usize> {
        self.rules[number].stores.all().flat_map(move |store| {
            let users = &self.users[&store];
            users.iter().copied().take(if users[0] == number { usize::MAX } else { 1 })
        })
    }

    /// The rules that clear this one's alarms, or whose alarms it clears. They run together, so
    /// that their matches reach the alarm in order.
    fn clearing_peers(&self, number: usize) -> impl Iterator<Item = usize> {
        let rule = &self.rules[number];
        let has_any = rule.alarm.as_ref().is_some_and(|a| a.policy.latches || !a.clears.is_empty());
        let others = (0..if has_any { self.rules.len() } else { 0 }).zip(self.rules);
        let is_peer = |other: &Rule| rule.is_cleared_by(other) || other.is_cleared_by(rule);
        others.filter(move |(_, other)| is_peer(other)).map(|(number, _)| number)
    }

    /// The sets of rules that are linked by derived events, stores and `cleared_by`.
    pub(super) fn connected_components(&self) -> Vec<Vec<usize>> {
        let mut unplaced: BTreeSet<usize> = (0..self.rules.len()).collect();
        let mut links: BTreeSet<EventType> =
            self.writers.keys().filter(|ty| self.readers.contains_key(ty)).copied().collect();
        let mut components = Vec::new();
        while let Some(first) = unplaced.pop_first() {
            let (mut component, mut next) = (vec![first], 0);
            while let Some(&number) = component.get(next) {
                let rule = &self.rules[number];
                let types = rule.inputs.iter().map(|input| input.ty).chain(rule.derived_types());
                for ty in types.filter(|ty| links.remove(ty)) {
                    let linked =
                        rules_of(&self.readers, ty).iter().chain(rules_of(&self.writers, ty));
                    component.extend(linked.filter(|rule| unplaced.remove(rule)));
                }
                let peers = self.clearing_peers(number).chain(self.store_peers(number));
                component.extend(peers.filter(|rule| unplaced.remove(rule)));
                next += 1;
            }
            component.sort_unstable();
            components.push(component);
        }
        components
    }
}

/// How the events of a set of linked rules are routed to partitions.
#[derive(Clone, Default)]
pub(super) struct Routing {
    /// For each type whose events must go to the partition of their key, the slot that holds the
    /// key.
    pub(super) slots: BTreeMap<EventType, usize>,
    /// Each rule's key choice: a part of its key, or for a stateless rule a slot of its event.
    pub(super) choices: BTreeMap<usize, usize>,
}

impl Routing {
    /// Finds a consistent key choice for every stateful rule, trying preferred slots first. `None`
    /// if the component cannot be divided.
    pub(super) fn find(
        component: &[usize],
        flow: &Flow,
        is_preferred: impl Fn(EventType, usize) -> bool,
    ) -> Option<Self> {
        if component.iter().any(|rule| matches!(flow.rules[*rule].placement, Placement::Shared(_)))
        {
            return None;
        }
        let mut route = Self::default();
        for &number in component {
            let rule = &flow.rules[number];
            match (&rule.placement, rule.inputs.first()) {
                (Placement::PerKey(_), None) if !rule.stores.is_empty() => {}
                (Placement::PerKey(_), input) if !route.choices.contains_key(&number) => {
                    let input = input?;
                    let mut parts: Vec<_> = input.key.as_ref()?.iter().enumerate().collect();
                    parts.sort_by_key(|(_, slot)| !is_preferred(input.ty, **slot));
                    let choose = |(part, _)| route.clone().choose(number, part, component, flow);
                    route = parts.into_iter().find_map(choose)?;
                }
                _ => {}
            }
        }
        let is_placed = |rule: &usize| {
            flow.rules[*rule].placement == Placement::Stateless || route.choices.contains_key(rule)
        };
        component.iter().all(is_placed).then_some(route)
    }

    /// Gives a key choice to each stateless rule whose events hold the key. Such a rule needs none
    /// for routing, but the choice tells which partition its alarms belong to.
    pub(super) fn infer_stateless_choices(&mut self, component: &[usize], flow: &Flow) {
        let key_column = |choices: &BTreeMap<usize, usize>, writer: usize| {
            let (rule, choice) = (&flow.rules[writer], *choices.get(&writer)?);
            (0..rule.output.columns.len()).find(|it| rule.key_choice_of(*it) == Some(choice))
        };
        let slot_of = |choices: &_, reader: usize| {
            let ty = flow.rules[reader].inputs.first()?.ty;
            let mut columns = rules_of(&flow.writers, ty).iter().map(|it| key_column(choices, *it));
            let agreed =
                columns.next().flatten().filter(|first| columns.all(|it| it == Some(*first)));
            self.slots.get(&ty).copied().or(agreed)
        };
        while let Some((rule, slot)) = (component.iter())
            .filter(|rule| !self.choices.contains_key(rule))
            .find_map(|rule| Some((*rule, slot_of(&self.choices, *rule)?)))
        {
            self.choices.insert(rule, slot);
        }
    }

    /// Sets the key choice of `rule`, and then the choices that this forces on the rules linked to
    /// it. `None` if two forced choices contradict each other.
    fn choose(
        mut self,
        rule: usize,
        choice: usize,
        component: &[usize],
        flow: &Flow,
    ) -> Option<Self> {
        let mut forced = vec![(rule, choice)];
        while let Some((number, choice)) = forced.pop() {
            if let Some(earlier) = self.choices.insert(number, choice) {
                (earlier == choice).then_some(())?;
                continue;
            }
            let rule = &flow.rules[number];
            for peer in flow.clearing_peers(number) {
                forced.push((peer, flow.rules[peer].same_named_choice(rule, choice)?));
            }
            // Rules that share a store all take their key from the same EPL context, so they get
            // the same key choice.
            forced.extend(flow.store_peers(number).map(|peer| (peer, choice)));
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
                    if *placement != Placement::Stateless
                        && component.binary_search(&reader).is_ok()
                    {
                        let key = inputs.iter().find(|own| own.ty == input.ty)?.key.as_ref()?;
                        forced.push((reader, key.iter().position(|part| *part == slot)?));
                    }
                }
                for &writer in rules_of(&flow.writers, input.ty) {
                    let rule = &flow.rules[writer];
                    rule.output.insert.filter(|insert| insert.ty == input.ty)?;
                    forced.push((writer, rule.key_choice_of(slot)?));
                }
            }
        }
        Some(self)
    }
}

impl Rule {
    /// The key choice of this rule that selects the same field, by name, as `choice` does in
    /// `other`.
    fn same_named_choice(&self, other: &Self, choice: usize) -> Option<usize> {
        let mut columns = 0..other.output.columns.len();
        let column = columns.find(|column| other.key_choice_of(*column) == Some(choice));
        let selected = column.map(|column| other.untagged_name(column));
        let name = selected.or(other.key_fields().get(choice).map(String::as_str))?;
        let by_column = self.find_column(name).and_then(|column| self.key_choice_of(column));
        by_column.or_else(|| self.key_fields().iter().position(|field| field == name))
    }

    /// If this output column always holds the value of a part of the rule's key (or for a stateless
    /// rule, of a slot of its event), returns that part or slot. See
    /// [`RuleGroup::key_choices`](crate::RuleGroup::key_choices).
    pub fn key_choice_of(&self, column: usize) -> Option<usize> {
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
