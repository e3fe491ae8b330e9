//! The results of rules, before they are published or compared with earlier results.

use std::sync::Arc;

use portent_alarm::{ScopedVerdict, Transition};
use portent_event::Text;
use portent_proto::AlarmDetail;
use portent_proto::r#match::v1::{Doubt, Match};
use portent_proto::progress::v1::{AnticipatedRule, Step};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// A change in an alarm's condition.
pub(crate) type AlarmTransition = Transition<AlarmDetail>;

/// Receives the transitions of one entity's alarms.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(AlarmTransition);

/// Anything that a rule produces for the alarm sink or the predictor.
pub(crate) enum RuleResult {
    Match(Match),
    Transition {
        rule_set: String,
        entity: String,
        transition: AlarmTransition,
    },
    /// A rule's progress towards firing, for the predictor.
    Step(Arc<ForecastRule>, Step),
    /// Some alarms' conditions can no longer be trusted, since their rule has lost state.
    Doubt(Doubt),
}

/// A rule whose progress is sent to the predictor.
pub(crate) struct ForecastRule {
    pub(crate) id: ForecastRuleId,
    /// The rule's description, as the predictor receives it.
    pub(crate) rule: AnticipatedRule,
}

/// Identifies a [`ForecastRule`] across versions of its rule set, until an edit resets its state.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ForecastRuleId {
    /// A digest of the names of the set and of the rule.
    pub(crate) name_digest: u64,
    /// The version of the set at which the rule's state began.
    generation: u64,
}

impl ForecastRuleId {
    pub(crate) fn digest_of(rule_set: &str, rule: &str) -> u64 {
        xxh3_64(format!("{rule_set}\0{rule}").as_bytes())
    }
}

impl ForecastRule {
    pub(crate) fn of(rule: AnticipatedRule) -> Arc<Self> {
        let name = ForecastRuleId::digest_of(&rule.rule_set, &rule.name);
        Arc::new(Self {
            id: ForecastRuleId { name_digest: name, generation: rule.generation },
            rule,
        })
    }
}

/// A key that was evicted other than during its own entity's events. Its alarms must still be
/// closed.
pub(crate) struct EvictedKey {
    pub(crate) rule_set: String,
    pub(crate) rule: String,
    pub(crate) entity: Text,
    /// Which of the rule's alarms depended on the key.
    pub(crate) scope: ScopedVerdict,
}
