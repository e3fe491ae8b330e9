//! What an edit does to each rule's state, by the test that the matcher will apply.

use std::collections::BTreeMap;

use portent_epl::Options;
use portent_proto::console::v1::{Effect, RuleEffect};
use portent_proto::control::v1::RuleSet;

/// Each rule's name, with where it runs and what it stores.
fn layouts(set: &RuleSet) -> Vec<(String, (String, Vec<u8>))> {
    let mut options = Options::default();
    options.key_field = Some(set.key_field.clone()).filter(|field| !field.is_empty());
    options.variables = set.variables.iter().map(|v| (v.name.clone(), v.value.clone())).collect();
    let Some(program) = portent_epl::compile(&set.source, &options).program else {
        return Vec::new();
    };
    let mut by_number = BTreeMap::new();
    for group in program.groups(options.key_field.as_deref()) {
        for (number, _) in group.rules {
            let rule = &program.plan()[number];
            let layout = (group.name.clone(), portent_engine::layout(&program, rule));
            by_number.insert(number, (rule.name.clone(), layout));
        }
    }
    by_number.into_values().collect()
}

pub(crate) fn effects(old: &RuleSet, new: &RuleSet) -> Vec<RuleEffect> {
    let mut old: BTreeMap<_, _> = layouts(old).into_iter().collect();
    let mut effects = Vec::new();
    for (rule, layout) in layouts(new) {
        let effect = match old.remove(&rule) {
            None => Effect::Added,
            Some(before) if before == layout => Effect::Kept,
            Some(_) => Effect::Reset,
        };
        effects.push(RuleEffect { rule, effect: effect.into() });
    }
    effects.extend(old.into_keys().map(|rule| RuleEffect { rule, effect: Effect::Removed.into() }));
    effects
}
