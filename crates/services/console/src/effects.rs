//! Predicts what an edit does to each rule's state, with the same comparison that the matcher will
//! make.

use std::collections::BTreeMap;

use portent_convert::compile_options;
use portent_engine::{Layout, layout};
use portent_forecast::model::Model;
use portent_plan::{Outline, Role};
use portent_proto::console::v1::{Effect, RuleEffect};
use portent_proto::control::v1::RuleSet;

/// The properties that decide whether a rule keeps its state and its model: where it runs, what it
/// stores, and what its model learns from.
struct RuleProperties {
    group: String,
    layout: Layout,
    outline: Option<Outline>,
}

/// The properties of each of a set's rules, with the rule's name, in source order. Empty if the set
/// does not compile.
fn properties_of(set: &RuleSet) -> Vec<(String, RuleProperties)> {
    let options = compile_options(set);
    let Some(program) = portent_epl::compile(&set.source, &options).program else {
        return Vec::new();
    };
    let mut by_number = BTreeMap::new();
    for group in program.groups(options.key_field.as_deref()) {
        for (number, _) in group.rules {
            let rule = match (&program.rules()[number], program.cascade()) {
                (rule, _) if rule.role == Role::Tap => continue,
                (rule, Some(cascade)) if rule.role == Role::Reader => &cascade.readers[number],
                (rule, _) => rule,
            };
            let properties = RuleProperties {
                group: group.name.clone(),
                layout: layout(&program, rule),
                outline: rule.forecast().map(|forecast| forecast.outline.clone()),
            };
            by_number.insert(number, (rule.name.clone(), properties));
        }
    }
    by_number.into_values().collect()
}

impl RuleProperties {
    fn effect_of_edit(&self, new: &Self) -> (Effect, String) {
        if let Some(part) = self.layout.difference(&new.layout) {
            return (Effect::Reset, format!("of a change to {part}"));
        }
        if self.group != new.group {
            return (Effect::Reset, "it moves to other partitions".to_owned());
        }
        match (&self.outline, &new.outline) {
            (Some(old), Some(new)) if !Model::carries_over(old, new) => {
                (Effect::ModelReset, "of a change to what is forecast".to_owned())
            }
            _ => (Effect::Kept, String::new()),
        }
    }
}

pub(crate) fn effects(old: &RuleSet, new: &RuleSet) -> Vec<RuleEffect> {
    let mut old: BTreeMap<_, _> = properties_of(old).into_iter().collect();
    let mut effects = Vec::new();
    for (rule, after) in properties_of(new) {
        let compared = old.remove(&rule).map(|before| before.effect_of_edit(&after));
        let (effect, reason) = compared.unwrap_or((Effect::Added, String::new()));
        effects.push(RuleEffect { rule, effect: effect.into(), reason });
    }
    let removed = |rule| RuleEffect { rule, effect: Effect::Removed.into(), reason: String::new() };
    effects.extend(old.into_keys().map(removed));
    effects
}
