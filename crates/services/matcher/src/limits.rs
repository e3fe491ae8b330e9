//! Reports which of a partition's rules have reached a limit.

use portent_engine::{Evicted, RuleUsage};
use portent_plan::Rule;
use portent_proto::control::v1::{LimitReport, LimitedRule, Shortage, Suspension};
use portent_runtime::telemetry::SuspendedRuleGauge;

/// The most rules in a report, which keeps it well within a message.
const MAX_RULES: usize = 1_000;
const MAX_SHORTAGES: usize = 20;
const MAX_NAME_BYTES: usize = 200;

/// A continuing shortage is reported again this often.
const REFRESH_MS: i64 = 60_000;

/// Cuts a name that came from a device to a length that is safe to report.
pub(crate) fn truncate_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// A record that a rule has dropped state to stay within a limit. It names an entity if only that
/// one was affected. Its arrival time is not set.
pub(crate) fn shortage(set: &str, rule: &Rule, entity: Option<&str>, reason: String) -> Shortage {
    let (rule_set, rule) = (set.to_owned(), rule.statement_name().to_owned());
    let entity = entity.map(|entity| truncate_name(entity).to_owned());
    Shortage { rule_set, rule, entity, reason, ..Shortage::default() }
}

/// Adds a shortage to the list. Returns false, and adds nothing, if it was reported recently.
pub(crate) fn note_shortage(latest: &mut Vec<Shortage>, new: Shortage) -> bool {
    let is_same = |old: &Shortage| {
        (&old.rule_set, &old.rule, &old.entity) == (&new.rule_set, &new.rule, &new.entity)
    };
    if latest.iter().any(|old| is_same(old) && new.arrival_ms - old.arrival_ms < REFRESH_MS) {
        return false;
    }
    latest.retain(|old| !is_same(old));
    latest.push(new);
    latest.drain(..latest.len().saturating_sub(MAX_SHORTAGES));
    true
}

/// The latest report on limits. The metrics show its suspended rules until this is dropped.
#[derive(Default)]
pub(crate) struct LimitStatus {
    pub(crate) report: LimitReport,
    /// Keeps each suspended rule in the metrics.
    _shown: Vec<SuspendedRuleGauge>,
}

impl LimitStatus {
    /// `rules` gives each rule's set, name and usage.
    pub(crate) fn of<'a>(
        partition: u32,
        rules: impl Iterator<Item = (&'a str, &'a str, RuleUsage)>,
    ) -> Self {
        let limited = rules.filter(|(.., usage)| {
            usage.suspension.is_some() || usage.evicted != Evicted::default()
        });
        let mut rules = Vec::from_iter(limited.map(|(rule_set, rule, usage)| LimitedRule {
            rule_set: rule_set.to_owned(),
            rule: rule.to_owned(),
            evicted_keys: usage.evicted.keys,
            evicted_attempts: usage.evicted.attempts,
            suspensions: Vec::from_iter(usage.suspension.map(|since| Suspension {
                partition,
                time_ms: since.time.millis(),
                reason: since.to_string(),
            })),
        }));
        rules.sort_by_key(|rule| rule.suspensions.is_empty());
        rules.truncate(MAX_RULES);
        let suspended = rules.iter().take_while(|rule| !rule.suspensions.is_empty());
        let _shown =
            suspended.map(|rule| SuspendedRuleGauge::new(&rule.rule_set, &rule.rule)).collect();
        Self { report: LimitReport { rules, shortages: Vec::new() }, _shown }
    }
}
