//! Reports which of a partition's rules have reached a limit.
//!
//! A **shortage** is a report that a rule has dropped state to stay within a limit.

use portent_engine::{Evicted, RuleUsage};
use portent_plan::Rule;
use portent_proto::control::v1::{LimitReport, LimitedRule, Shortage, Suspension};
use portent_runtime::telemetry::SuspendedRuleGauge;

/// The most rules in one report, so that the report fits in a NATS message.
const MAX_RULES: usize = 1_000;
/// The most shortages in one report. The oldest are dropped first.
const MAX_SHORTAGES: usize = 20;
const MAX_NAME_BYTES: usize = 200;

/// A continuing shortage is reported again this often.
const REFRESH_MS: i64 = 60_000;

/// Cuts a name that came from a device to a length that is safe to report.
pub(crate) fn truncate_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// Builds the report that `rule` has dropped state to stay within a limit. `entity` is given if
/// only that entity was affected. The caller must fill in the arrival time.
pub(crate) fn shortage(set: &str, rule: &Rule, entity: Option<&str>, reason: String) -> Shortage {
    let (rule_set, rule) = (set.to_owned(), rule.statement_name().to_owned());
    let entity = entity.map(|entity| truncate_name(entity).to_owned());
    Shortage { rule_set, rule, entity, reason, ..Shortage::default() }
}

/// Adds a shortage to `latest`. Returns false, and adds nothing, if the same rule and entity were
/// reported less than [`REFRESH_MS`] ago.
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

/// The latest report of the rules that have reached a limit. The metrics show the report's
/// suspended rules until this value is dropped.
#[derive(Default)]
pub(crate) struct LimitStatus {
    pub(crate) report: LimitReport,
    /// Guards that keep each suspended rule in the metrics.
    _gauges: Vec<SuspendedRuleGauge>,
}

impl LimitStatus {
    /// Builds the status of one partition. `rules` gives each rule's set, name and resource usage.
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
        let _gauges =
            suspended.map(|rule| SuspendedRuleGauge::new(&rule.rule_set, &rule.rule)).collect();
        Self { report: LimitReport { rules, shortages: Vec::new() }, _gauges }
    }
}
