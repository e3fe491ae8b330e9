//! Reports shortages: cases in which a rule has recently dropped state to stay within a limit.

use std::collections::BTreeMap;

use portent_proto::control::v1::{Applied, Shortage};
use portent_runtime::health::HealthCondition;

use super::problem::HealthProblem;

/// How long after a shortage (a rule dropping state at a limit) it is still reported.
const SHOWN_FOR_MS: i64 = 20 * 60_000;
const MAX_SHORTAGES_SHOWN: usize = 20;

/// A health condition for each rule and entity that has recently lost state to a limit.
pub(super) fn problems(reports: &[Applied], now_ms: i64) -> Vec<HealthProblem> {
    let all = reports.iter().filter_map(|it| it.limits.last()).flat_map(|it| &it.shortages);
    let recent = all.filter(|it| now_ms - it.arrival_ms < SHOWN_FOR_MS);
    let distinct = BTreeMap::from_iter(recent.map(|it| ((&it.entity, &it.rule_set, &it.rule), it)));
    distinct.into_values().take(MAX_SHORTAGES_SHOWN).map(problem).collect()
}

fn problem(
    Shortage { rule_set, rule, entity, reason, lost_at_upgrade, .. }: &Shortage,
) -> HealthProblem {
    if *lost_at_upgrade {
        let text = format!("has lost the state of `{rule}` of `{rule_set}`: {reason}");
        return HealthProblem::of_rule(HealthCondition::StateLost, rule_set, rule, text);
    }
    let Some(entity) = entity else {
        let text = format!("has dropped keys of `{rule}` of `{rule_set}`: {reason}");
        return HealthProblem::of_rule(HealthCondition::OutOfRoom, rule_set, rule, text);
    };
    let text = format!(
        "has dropped state or events of `{entity}`, which is over its share of `{rule}` of `{rule_set}`. See \
         what it sends. If that is as it should be, look to the rule: {reason}"
    );
    HealthProblem::of_rule(HealthCondition::EntityOverShare, rule_set, rule, text)
}
