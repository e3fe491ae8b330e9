//! The form in which a journal records the results that have been sent, so that a correction can
//! compare its results with them.
//!
//! A **step** here is one report to the predictor of a rule's progress towards firing.

use std::collections::BTreeSet;

use portent_proto::r#match::v1::Match;
use portent_proto::progress::v1::{AttemptState, Step};
use prost::Message;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::past::RemovedRules;
use crate::rule_result::{AlarmTransition, ForecastRule, ForecastRuleId, RuleResult};

/// A result that has been sent, as the journal keeps it.
#[derive(Serialize, Deserialize)]
pub(super) enum SentResult {
    Match(SentMatch),
    Transition { rule_set: String, transition: AlarmTransition },
    Step(SentStep),
}

#[derive(Serialize, Deserialize)]
pub(super) struct SentMatch {
    pub(super) id: String,
    /// The version of the rule set that gave the match.
    pub(super) version: u64,
    /// The fields by which matches are compared, as encoded by [`content_of`].
    #[serde(with = "serde_bytes")]
    pub(super) content: Vec<u8>,
}

/// A step that has been sent to the predictor, reduced to what is needed to compare it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct SentStep {
    pub(super) rule: ForecastRuleId,
    pub(super) kind: StepKind,
    pub(super) time_ms: i64,
    /// A digest of the whole step, except its stamp.
    digest: u32,
}

/// What a step of progress is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum StepKind {
    /// The attempt with this id.
    Attempt(u64),
    /// A firing of a rule that has no pattern, with a digest of the key and group that fired.
    Firing(u64),
    /// An event that the rule only passed on to the rules that read predictions.
    Tap,
}

/// The fields that decide whether two matches are the same, encoded as a protobuf `Match`.
pub(super) fn content_of(row: &Match) -> Vec<u8> {
    let Match { time_ms, retraction, .. } = *row;
    let [rule_set, rule, entity] = [&row.rule_set, &row.rule, &row.entity].map(String::clone);
    let fields = row.fields.clone();
    let content = Match { rule_set, rule, entity, fields, time_ms, retraction, ..Match::default() };
    content.encode_to_vec()
}

impl SentStep {
    /// The journal's record of a step. `None` for a report of how near a rule is to firing, which
    /// needs no correction because the next such report replaces it.
    pub(super) fn of(rule: &ForecastRule, step: &Step) -> Option<Self> {
        let kind = match step.state() {
            AttemptState::Quiet | AttemptState::Holding => return None,
            AttemptState::Firing => StepKind::Firing(step.subject),
            AttemptState::Tapped => StepKind::Tap,
            _ => StepKind::Attempt(step.attempt),
        };
        let digest = xxh3_64(&Step { stamp: None, ..step.clone() }.encode_to_vec()) as u32;
        Some(Self { rule: rule.id, kind, time_ms: step.time_ms, digest })
    }
}

impl SentResult {
    /// Whether one of the removed `rules` gave this result. `forecasts` has the digests of those
    /// rules' names, which is how steps identify their rule.
    pub(super) fn is_from_removed_rule(
        &self,
        rules: &RemovedRules,
        forecasts: &BTreeSet<u64>,
    ) -> bool {
        match self {
            Self::Match(sent) => Match::decode(&*sent.content)
                .is_ok_and(|row| rules.contains(&row.rule_set, &row.rule)),
            Self::Transition { rule_set, transition } => {
                rules.contains(rule_set, &transition.subject.rule)
            }
            Self::Step(step) => forecasts.contains(&step.rule.name_digest),
        }
    }

    /// The journal's record of a result. `None` for a result that corrections do not compare.
    pub(super) fn of(result: &RuleResult) -> Option<Self> {
        Some(match result {
            RuleResult::Match(row) => Self::Match(SentMatch {
                id: row.id.clone(),
                version: row.rule_set_version,
                content: content_of(row),
            }),
            RuleResult::Transition { rule_set, transition, .. } => {
                Self::Transition { rule_set: rule_set.clone(), transition: transition.clone() }
            }
            RuleResult::Step(rule, step) => Self::Step(SentStep::of(rule, step)?),
            RuleResult::Doubt(_) => return None,
        })
    }
}
