//! An *episode* is one occurrence of an alarm's condition, and a *transition* is a change to an
//! episode. Both depend only on the events, and not on operators' actions.

use std::sync::Arc;

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

/// Identifies one of an entity's conditions: its rule, key, sensor and quantity.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "besides the rule's name, the fields are as in `Signal`")]
pub struct Subject {
    pub rule: String,
    pub key: String,
    pub sensor: String,
    pub quantity: String,
}

impl Subject {
    /// A subject with this rule name and all other fields empty. It sorts before the rule's other
    /// subjects.
    pub(crate) fn of_rule(rule: impl Into<String>) -> Self {
        Self { rule: rule.into(), ..Self::default() }
    }
}

/// One occurrence of a condition, from its raising to its end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode<T> {
    /// When the episode was raised. This is unique among the episodes of one subject.
    pub raised: Timestamp,
    /// The severity level of the latest match.
    pub level: u32,
    /// How many matches the episode has counted.
    pub matches: u64,
    /// Whether the readings behind the condition have stopped coming.
    pub is_stale: bool,
    /// Whether the condition keeps coming back soon after ending.
    pub is_chattering: bool,
    /// When and why the episode ended. `None` while it is open.
    pub end: Option<(Timestamp, Reason)>,
    /// The caller's data from the last match that raised or repeated the episode, or changed its
    /// level.
    pub detail: T,
}

impl<T> Episode<T> {
    /// An open episode that has counted one match.
    pub(crate) fn new(raised: Timestamp, level: u32, detail: T) -> Self {
        Self { raised, level, matches: 1, is_stale: false, is_chattering: false, end: None, detail }
    }
}

/// A change to an episode, with the episode's whole state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transition<T> {
    /// The condition that the episode is an occurrence of.
    pub subject: Arc<Subject>,
    /// The kind of change.
    pub kind: Kind,
    /// When the change happened, in event time.
    pub time: Timestamp,
    /// The episode after the change.
    pub episode: Episode<T>,
}

/// What has happened to an episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The episode has begun.
    Raised,
    /// The severity level has risen or fallen.
    Level,
    /// The readings behind the condition have stopped coming.
    Stale,
    /// The episode was stale, and a new reading shows that the condition still holds.
    Repeated,
    /// The episode is over.
    Ended,
    /// Late events have changed the episode.
    Corrected {
        /// The value of [`Episode::raised`] before the correction, which the receiver needs to find
        /// the episode.
        was_raised: Timestamp,
    },
    /// Late events have shown that the episode never happened.
    Cancelled,
}

/// Why an episode or an alarm has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// The condition ended because no match came for the whole off delay.
    Lapsed,
    /// A clearing match ended the condition.
    Matched,
    /// Readings were normal throughout the off delay.
    Normal,
    /// The alarm was stale (it got no readings) for a day.
    Stale,
    /// An operator cleared the alarm.
    Operator,
    /// The rule was removed, or no longer raises alarms.
    RuleRemoved,
    /// The alarm, or the rule state behind it, was evicted because a limit was reached.
    Evicted,
    /// The condition came back as a new alarm, which replaces this one.
    Superseded,
    /// Nobody acknowledged the cleared alarm within a day.
    Unacknowledged,
    /// A repartition brought together two alarms with the same identity, and merged this alarm into
    /// the other.
    Merged,
    /// The condition no longer holds, and the transition that ended it was lost.
    Lost,
    /// The condition seems to have ended, but the rule had lost some of its state.
    InDoubt,
    /// After a repartition, it is unknown which partition now evaluates the alarm's condition.
    Untraced,
}

impl Reason {
    /// The reason as users see it in an alarm's audit trail.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Lapsed => "no match came for its off delay",
            Self::Matched => "a match ended its condition",
            Self::Normal => "its readings were back to normal",
            Self::Stale => "it was stale for a day, with no reading",
            Self::Operator => "an operator cleared it",
            Self::RuleRemoved => "its rule was removed",
            Self::Evicted => "there was no room for it, or for its rule's state",
            Self::Superseded => "its condition came back as a new alarm",
            Self::Unacknowledged => "nobody acknowledged it within a day",
            Self::Merged => "a change of partitions merged it with another alarm",
            Self::Untraced => {
                "a change of partitions lost track of it; its next match raises another"
            }
            Self::Lost => "NATS has lost what became of it",
            Self::InDoubt => "its rule had lost state to a limit, so its condition may still hold",
        }
    }
}
