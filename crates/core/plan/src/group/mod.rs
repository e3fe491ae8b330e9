//! How a program's rules are spread over partitions.
//!
//! Rules that feed one another, or clear one another's alarms, stay together, since their order is
//! part of their meaning. So no event needs more than one hop beyond its entity's partition.

mod route;

use std::collections::{BTreeMap, BTreeSet};

use portent_event::{EventType, Type};

use self::route::{Flow, Route};
use super::Placement;
use crate::Program;

/// Rules that run in one engine.
#[derive(Clone, Debug)]
pub struct RuleGroup {
    /// Stays the same across edits, so that the rules find their state again.
    pub name: String,
    pub site: Site,
    /// Each rule's number in the whole program, in order, with why it is here.
    pub rules: Vec<(usize, String)>,
    /// By that number, what chooses a rule's partition: a part of its key, or else a slot of its
    /// event. A rule that no key ties to a partition has none.
    pub choices: BTreeMap<usize, usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Site {
    /// In every partition, on the events of its own entities.
    Entity,
    /// In the partition of the value that each type holds in this slot. Other types go anywhere.
    Keyed(BTreeMap<EventType, usize>),
    /// In one partition.
    Single,
}

impl Site {
    /// Takes in another's types, unless the two disagree on one.
    fn absorb(&mut self, other: &Self) -> bool {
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
    /// Every rule, in groups. `key_field` is the field by which events are partitioned.
    pub fn groups(&self, key_field: Option<&str>) -> Vec<RuleGroup> {
        let flow = Flow::of(&self.rules);
        let mut groups: Vec<RuleGroup> = Vec::new();
        for chain in flow.chains() {
            let mut group = self.place(&chain, &flow, key_field);
            if let Some(same) = groups.iter_mut().find(|known| known.name == group.name) {
                if same.site.absorb(&group.site) {
                    same.rules.append(&mut group.rules);
                    same.choices.append(&mut group.choices);
                    continue;
                }
                group.name += &format!(" for {}", self.rule_name(chain[0]));
            }
            groups.push(group);
        }
        groups.iter_mut().for_each(|group| group.rules.sort());
        groups
    }

    /// The program of one group alone.
    pub fn only(&self, group: &RuleGroup) -> Self {
        let rules = group.rules.iter().map(|(rule, _)| self.rules[*rule].clone());
        self.with_rules(rules.collect())
    }

    fn place(&self, chain: &[usize], flow: &Flow, key_field: Option<&str>) -> RuleGroup {
        let field = |ty: EventType, slot: usize| &self.schemas[ty].fields[slot];
        // Other types of key have several spellings, which would hash to different partitions.
        let is_entity = |ty, slot| {
            let field = field(ty, slot);
            Some(&*field.name) == key_field
                && matches!(field.ty, Type::Text | Type::Int | Type::Long)
        };
        let mut route = Route::find(chain, flow, is_entity);
        route.iter_mut().for_each(|route| route.trace_key(chain, flow));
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
        let culprit = chain.iter().find(is_shared).map(|rule| self.rule_name(*rule));
        let rules = chain.iter().map(|&rule| (rule, self.reason(rule, &site, culprit, key_field)));
        RuleGroup { name, rules: rules.collect(), site, choices: choices.unwrap_or_default() }
    }

    /// `culprit` is a rule of the same chain whose state cannot be divided.
    fn reason(
        &self,
        rule: usize,
        site: &Site,
        culprit: Option<&str>,
        key_field: Option<&str>,
    ) -> String {
        let rule = &self.rules[rule];
        match (&rule.placement, site, culprit) {
            (Placement::Shared(reason), ..) => (*reason).to_owned(),
            (_, Site::Single, Some(culprit)) => {
                let what = if rule.stores.is_empty() { "derived events" } else { "stored rows" };
                format!("{what} tie it to `{culprit}`, whose state cannot be divided")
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
