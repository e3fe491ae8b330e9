//! Predicts what an edit does to each rule's state, with the same comparison that the matcher will
//! make.

use std::collections::BTreeMap;

use portent_convert::compile_options;
use portent_engine::reset_reason;
use portent_forecast::model::Model;
use portent_plan::{PredictionRole, Program, Rule};
use portent_proto::console::v1::{Effect, RuleEffect};
use portent_proto::control::v1::RuleSet;

use crate::rules::program_of;

/// A rule with its program and its rule group, which together decide whether an edit keeps its
/// state.
struct PlacedRule<'p> {
    program: &'p Program,
    rule: &'p Rule,
    /// The name of the rule's group, which decides the partitions that the rule runs in.
    group: String,
}

/// A set's rules in source order, without the helper rules that the compiler adds to forward events
/// to the predictor.
fn rules_of<'p>(set: &RuleSet, program: Option<&'p Program>) -> Vec<PlacedRule<'p>> {
    let Some(program) = program else { return Vec::new() };
    let mut by_number = BTreeMap::new();
    for group in program.groups(compile_options(set).key_field.as_deref()) {
        for (number, _) in group.rules {
            let rule = match (&program.rules()[number], program.cascade()) {
                (rule, _) if rule.role == PredictionRole::Forwarder => continue,
                (rule, Some(cascade)) if rule.role == PredictionRole::Reader => {
                    &cascade.readers[number]
                }
                (rule, _) => rule,
            };
            by_number.insert(number, PlacedRule { program, rule, group: group.name.clone() });
        }
    }
    by_number.into_values().collect()
}

/// Whether an edit keeps or resets one rule's state. The string gives the reason for a reset,
/// worded to follow "because".
fn effect_of_edit(old: &PlacedRule, new: &PlacedRule) -> (Effect, String) {
    if let Some(part) = reset_reason((old.program, old.rule), (new.program, new.rule)) {
        return (Effect::Reset, format!("of a change to {part}"));
    }
    if old.group != new.group {
        return (Effect::Reset, "it moves to other partitions".to_owned());
    }
    match old.rule.forecast().zip(new.rule.forecast()) {
        Some((old, new)) if !Model::is_valid_after_edit(&old.outline, &new.outline) => {
            (Effect::ModelReset, "of a change to what is forecast".to_owned())
        }
        _ => (Effect::Kept, String::new()),
    }
}

/// One effect for each rule of the new version, and then one for each rule that is removed.
pub(crate) fn effects(old: &RuleSet, new: &RuleSet) -> Vec<RuleEffect> {
    let (old_program, new_program) = (program_of(old), program_of(new));
    let old_rules = rules_of(old, old_program.as_ref()).into_iter();
    let mut old_rules = BTreeMap::from_iter(old_rules.map(|it| (it.rule.name.clone(), it)));
    let mut effects = Vec::new();
    for after in rules_of(new, new_program.as_ref()) {
        let compared =
            old_rules.remove(&after.rule.name).map(|before| effect_of_edit(&before, &after));
        let (effect, reason) = compared.unwrap_or((Effect::Added, String::new()));
        effects.push(RuleEffect { rule: after.rule.name.clone(), effect: effect.into(), reason });
    }
    let removed = |rule| RuleEffect { rule, effect: Effect::Removed.into(), reason: String::new() };
    effects.extend(old_rules.into_keys().map(removed));
    effects
}
