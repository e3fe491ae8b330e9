//! How a condition changes, in terms that depend on nothing but the events.

use std::sync::Arc;

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

/// What one of an entity's conditions is about.
///
/// The order of the fields keeps together what one match or reading may end.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are the rule's name, and those of `Signal`")]
pub struct Subject {
    pub rule: String,
    pub key: String,
    pub sensor: String,
    pub quantity: String,
}

/// One occurrence of a condition, from its raising to its end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode<T> {
    /// No other episode of its subject has the same.
    pub raised: Timestamp,
    /// That of its latest match.
    pub level: u32,
    /// How many matches it stands for.
    pub matches: u64,
    /// Whether its readings have stopped coming.
    pub is_stale: bool,
    /// Whether its condition keeps coming back soon after ending.
    pub is_chattering: bool,
    /// When and why it has ended, if it has.
    pub end: Option<(Timestamp, Reason)>,
    /// That of the match which last raised it, changed its level or repeated it.
    pub detail: T,
}

/// A change to an episode. It carries all of that episode's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transition<T> {
    /// What the episode is about.
    pub subject: Arc<Subject>,
    /// What has happened.
    pub kind: Kind,
    /// When, in event time.
    pub time: Timestamp,
    /// As it is afterwards.
    pub episode: Episode<T>,
}

/// What has happened to an episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// It has begun.
    Raised,
    /// Its level has risen or fallen.
    Level,
    /// Its readings have stopped coming.
    Stale,
    /// It was stale, and a reading shows that it still holds.
    Repeated,
    /// It is over.
    Ended,
    /// Later events have shown that it went otherwise.
    Corrected {
        /// [`Episode::raised`] as it has been told so far.
        was_raised: Timestamp,
    },
    /// Later events have shown that it never was.
    Cancelled,
}

/// Why an episode or an alarm has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// No match came for its off delay.
    Lapsed,
    /// A match said that its condition had ended.
    Matched,
    /// Readings were normal for its off delay.
    Normal,
    /// It was stale for a day.
    Stale,
    /// An operator said so.
    Operator,
    /// Its rule no longer raises alarms.
    RuleRemoved,
    /// There was no room for it, or for the state of its rule that it rested on.
    Evicted,
    /// A new alarm has the same identity.
    Superseded,
    /// Nobody acknowledged it within a day.
    Expired,
    /// Another partition had an alarm with the same identity, and the two are now one.
    Merged,
    /// Its condition no longer holds, and the news of its end has been lost.
    Lost,
    /// Its condition seems to have ended, but its rule had lost some of its state.
    InDoubt,
    /// The partitions have changed, and it is not known in which its condition is now followed.
    Untraced,
}

impl Reason {
    /// For people.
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
            Self::Expired => "nobody acknowledged it within a day",
            Self::Merged => "a change of partitions merged it with another alarm",
            Self::Untraced => {
                "a change of partitions lost track of it; its next match raises another"
            }
            Self::Lost => "NATS has lost what became of it",
            Self::InDoubt => "its rule had lost state to a limit, so its condition may still hold",
        }
    }
}
