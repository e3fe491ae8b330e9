//! How a program's rules are spread over partitions.
//!
//! Rules that feed one another, or clear one another's alarms, run in one engine, since their
//! results depend on their order. So an input event is forwarded from its entity's partition at
//! most once, and a derived event is never forwarded.

mod route;

use std::collections::{BTreeMap, BTreeSet};

use portent_event::{EventType, Type};

use self::route::{Flow, Routing};
use crate::program::Program;
use crate::rule::Placement;

/// Rules that run together in one engine.
#[derive(Clone, Debug)]
pub struct RuleGroup {
    /// A name that stays the same across edits, so that the rules find their state again.
    pub name: String,
    /// Which partitions the group runs in, and how its events are routed to them.
    pub site: Site,
    /// Each rule's number in the whole program, in order, with a text that explains its `site`.
    pub rules: Vec<(usize, String)>,
    /// By rule number, the rule's key choice: which part of its key selects the partition, or for a
    /// stateless rule, which slot of its event. Absent if no key ties the rule to a partition.
    pub key_choices: BTreeMap<usize, usize>,
}

/// The partitions in which a group of rules runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Site {
    /// The group runs in every partition, on the events of that partition's entities.
    Entity,
    /// The group runs in every partition. The map gives, by event type, the slot whose value
    /// selects an event's partition. Events of other types may go to any partition.
    Keyed(BTreeMap<EventType, usize>),
    /// The group runs in just one partition.
    Single,
}

impl Site {
    /// Merges another site into this one. Returns `false`, and changes nothing, if the two
    /// conflict.
    fn merge(&mut self, other: &Self) -> bool {
        let (Self::Keyed(slots), Self::Keyed(others)) = (&mut *self, other) else {
            return self == other;
        };
        let agree = others.iter().all(|(ty, slot)| slots.get(ty).is_none_or(|own| own == slot));
        if agree {
            slots.extend(others);
        }
        agree
    }
}

impl Program {
    /// Divides all rules into groups. `key_field` is the field by which events are partitioned.
    pub fn groups(&self, key_field: Option<&str>) -> Vec<RuleGroup> {
        let flow = Flow::new(&self.rules);
        let mut groups: Vec<RuleGroup> = Vec::new();
        for component in flow.connected_components() {
            let mut group = self.place(&component, &flow, key_field);
            if let Some(same) = groups.iter_mut().find(|known| known.name == group.name) {
                if same.site.merge(&group.site) {
                    same.rules.append(&mut group.rules);
                    same.key_choices.append(&mut group.key_choices);
                    continue;
                }
                group.name += &format!(" for {}", self.rule_name(component[0]));
            }
            groups.push(group);
        }
        groups.iter_mut().for_each(|group| group.rules.sort());
        groups
    }

    /// A program with just the rules of one group.
    pub fn for_group(&self, group: &RuleGroup) -> Self {
        let rules = group.rules.iter().map(|(rule, _)| self.rules[*rule].clone());
        self.with_rules(rules.collect())
    }

    /// Makes a group of rules that must stay together (`component`), and chooses its partitions.
    fn place(&self, component: &[usize], flow: &Flow, key_field: Option<&str>) -> RuleGroup {
        let field = |ty: EventType, slot: usize| &self.schemas[ty].fields[slot];
        // Only a text or integer key field counts as the entity. A value of another type can be
        // written in several ways, such as `1.5` and `1.50`, which would hash to different
        // partitions.
        let is_entity = |ty, slot| {
            let field = field(ty, slot);
            Some(&*field.name) == key_field
                && matches!(field.ty, Type::Text | Type::Int | Type::Long)
        };
        let mut route = Routing::find(component, flow, is_entity);
        route.iter_mut().for_each(|route| route.infer_stateless_choices(component, flow));
        let (slots, choices) = route.map(|route| (route.slots, route.choices)).unzip();
        let (name, site) = match slots {
            Some(slots) if slots.iter().all(|(ty, slot)| is_entity(*ty, *slot)) => {
                ("entity".to_owned(), Site::Entity)
            }
            Some(slots) => {
                let names: BTreeSet<_> =
                    slots.iter().map(|(ty, s)| &*field(*ty, *s).name).collect();
                (format!("by {}", Vec::from_iter(names).join(", ")), Site::Keyed(slots))
            }
            None => ("single".to_owned(), Site::Single),
        };
        let is_shared =
            |rule: &&usize| matches!(self.rules[**rule].placement, Placement::Shared(_));
        let shared_rule = component.iter().find(is_shared).map(|rule| self.rule_name(*rule));
        let rules = component
            .iter()
            .map(|&rule| (rule, self.explain_site(rule, &site, shared_rule, key_field)));
        RuleGroup { name, rules: rules.collect(), site, key_choices: choices.unwrap_or_default() }
    }

    /// Explains to the user why a rule runs at `site`. `shared_rule` names a rule that must run
    /// with it, and whose state cannot be divided.
    fn explain_site(
        &self,
        rule: usize,
        site: &Site,
        shared_rule: Option<&str>,
        key_field: Option<&str>,
    ) -> String {
        let rule = &self.rules[rule];
        match (&rule.placement, site, shared_rule) {
            (Placement::Shared(reason), ..) => (*reason).to_owned(),
            (_, Site::Single, Some(shared_rule)) => {
                let what = if rule.stores.is_empty() { "derived events" } else { "stored rows" };
                format!("{what} tie it to `{shared_rule}`, whose state cannot be divided")
            }
            (_, Site::Single, None) => "no one key divides it and the rules that it is tied to by \
                                        derived events or that read the same events"
                .to_owned(),
            (Placement::Stateless, Site::Entity, _) => "it judges each event alone".to_owned(),
            (_, Site::Entity, _) => "no entity's events affect another's".to_owned(),
            (Placement::PerKey(keys), ..) => match key_field {
                None => "there is no key field".to_owned(),
                Some(key) if !keys.iter().any(|name| name == key) => {
                    format!("its state is not divided by the key field `{key}`")
                }
                Some(key) => format!("`{key}` is not the key of every event that it is tied to"),
            },
            (Placement::Stateless, ..) => "derived events tie it to a rule with a key".to_owned(),
        }
    }
}
