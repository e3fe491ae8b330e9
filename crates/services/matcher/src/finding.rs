//! What the rules find, before it is decided whether that is news.

use std::sync::Arc;

use portent_alarm::Transition;
use portent_proto::AlarmDetail;
use portent_proto::r#match::v1::{Doubt, Match};
use portent_proto::progress::v1::{AnticipatedRule, Step};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) enum Finding {
    Match(Match),
    Transition { rule_set: String, entity: String, transition: Transition<AlarmDetail> },
    Step(Arc<Forecast>, Step),
    Doubt(Doubt),
}

/// A rule that the predictor hears of.
pub(crate) struct Forecast {
    pub(crate) id: ForecastId,
    pub(crate) rule: AnticipatedRule,
}

/// The same for as long as a rule keeps its state.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ForecastId {
    /// A digest of the names of the set and of the rule.
    pub(crate) name: u64,
    generation: u64,
}

impl ForecastId {
    pub(crate) fn digest_of(rule_set: &str, rule: &str) -> u64 {
        xxh3_64(format!("{rule_set}\0{rule}").as_bytes())
    }
}

impl Forecast {
    pub(crate) fn of(rule: AnticipatedRule) -> Arc<Self> {
        let name = ForecastId::digest_of(&rule.rule_set, &rule.name);
        Arc::new(Self { id: ForecastId { name, generation: rule.generation }, rule })
    }
}
