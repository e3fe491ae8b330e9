//! An alarm, and the ways in which it changes.

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

/// What an alarm is about. Each has at most one alarm that is not closed.
///
/// The order of the fields keeps together what one match may clear.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are those of `Match` and `Signal`")]
pub struct Identity {
    pub rule_set: String,
    pub rule: String,
    pub late: bool,
    pub entity: String,
    pub key: String,
    pub sensor: String,
    pub quantity: String,
}

/// One occurrence of a condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alarm<T> {
    /// That of the match which raised it.
    pub id: String,
    /// Counts its updates from 1.
    pub revision: u32,
    /// When it was raised, in event time.
    pub time: Timestamp,
    /// Where it stands.
    pub state: State,
    /// The highest that it has had.
    pub level: u32,
    /// How many matches it stands for.
    pub matches: u64,
    /// Whether its condition keeps coming back soon after clearing.
    pub is_chattering: bool,
    /// That of the match which last raised or escalated it.
    pub detail: T,
}

/// Where an alarm stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// Its condition holds, and nobody has acknowledged it.
    Raised,
    /// Its condition holds, and somebody has.
    Acknowledged,
    /// Its condition has ended, and nobody has acknowledged it.
    Cleared,
    /// It is silenced until this time on the board's clock.
    Shelved(Timestamp),
    /// It will never change again.
    Closed,
}

/// What has happened to an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It has begun.
    Raised,
    /// Its level has risen.
    Escalated {
        /// The level before.
        from: u32,
    },
    /// An operator has seen it.
    Acknowledged,
    /// Its condition has ended, or has been declared over.
    Cleared(Reason),
    /// An operator has silenced it.
    Shelved,
    /// Its condition has come back while it is shelved.
    Recurred,
    /// Its shelf has ended.
    Unshelved,
    /// It had cleared, and can no longer be acknowledged.
    Closed(Reason),
}

/// Why an alarm has cleared or closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// No match came for its off delay.
    Lapsed,
    /// A match said that its condition had ended.
    Matched,
    /// An operator said so.
    Operator,
    /// Its rule no longer raises alarms.
    RuleRemoved,
    /// The board was full.
    Evicted,
    /// A new alarm has the same identity.
    Superseded,
    /// Nobody acknowledged it within a day.
    Expired,
}

/// What an operator does to an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Says that it has been seen.
    Acknowledge,
    /// Silences it, and its condition's returns, until this time on the board's clock.
    Shelve(Timestamp),
    /// Ends its shelf.
    Unshelve,
    /// Closes it. If its condition goes on, the next match raises another.
    Clear,
}

/// One line of an alarm's audit trail.
#[derive(Debug)]
pub struct Update<'a, T> {
    /// What the alarm is about.
    pub identity: &'a Identity,
    /// As it is after the change.
    pub alarm: &'a Alarm<T>,
    /// What has happened.
    pub change: Change,
    /// When: in the entity's event time, or at the time of an action.
    pub time: Timestamp,
    /// Whether it is only for the record, and nobody is to be told.
    pub is_quiet: bool,
}

impl Reason {
    /// For people.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Lapsed => "no match came for its off delay",
            Self::Matched => "a match ended its condition",
            Self::Operator => "an operator cleared it",
            Self::RuleRemoved => "its rule was removed",
            Self::Evicted => "too many alarms were open",
            Self::Superseded => "its condition came back as a new alarm",
            Self::Expired => "nobody acknowledged it within a day",
        }
    }
}
