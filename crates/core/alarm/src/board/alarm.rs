//! The types with which callers use a [`Board`](super::Board): an alarm, the inputs that change it,
//! and the updates that result.
//!
//! An alarm's *level* is its severity. A *transition* is a change in a condition, such as its start
//! or end. `T` is the *detail*: data that the caller attaches to a match, such as its fields.

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

use crate::signal::Signal;
use crate::transition::{Reason, Subject};

/// What an alarm is about. Successive alarms for one condition share an identity.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    /// The name of the rule set that has the alarm's rule.
    pub rule_set: String,
    /// The entity's name. Empty if the alarm is not about a single entity.
    pub entity: String,
    /// The rule, key, sensor and quantity.
    pub subject: Subject,
}

/// An alarm as operators see it: one period in which a condition holds (an
/// [`Episode`](crate::Episode)), with an id and a state that operators can change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Alarm<T> {
    /// The id of the transition or match that raised the alarm.
    pub id: String,
    /// The number of the alarm's latest update, from 1.
    pub revision: u32,
    /// When the alarm was raised, in event time.
    pub time: Timestamp,
    /// The alarm's state in its life cycle.
    pub state: State,
    /// The severity level of the latest match.
    pub level: u32,
    /// The highest severity level that the alarm has had.
    pub peak_level: u32,
    /// How many matches the alarm has counted.
    pub matches: u64,
    /// Whether the condition keeps coming back soon after clearing.
    pub is_chattering: bool,
    /// Whether the readings behind the alarm have stopped coming.
    pub is_stale: bool,
    /// Whether late events raised the alarm, after its entity's clock had passed the alarm's time.
    pub is_late: bool,
    /// Whether a correction arrived after the alarm had ended.
    pub is_amended: bool,
    /// When the condition ended, or else when the alarm closed. `None` while the alarm goes on.
    pub ended: Option<Timestamp>,
    /// The caller's data from the last match that raised or repeated the alarm, or changed its
    /// level.
    pub detail: T,
}

/// The states of an alarm's life cycle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// The condition holds, and nobody has acknowledged the alarm.
    #[default]
    Raised,
    /// The condition holds, and an operator has acknowledged the alarm.
    Acknowledged,
    /// The condition has ended, and nobody has acknowledged the alarm.
    Cleared,
    /// The alarm is silenced until this time on the board's clock.
    Shelved(Timestamp),
    /// The alarm is over. Only a correction can still change it.
    Closed,
}

/// What has happened to an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The alarm has begun.
    Raised,
    /// The level has risen.
    Escalated,
    /// The level has fallen.
    Deescalated,
    /// The readings behind the alarm have stopped coming.
    Stale,
    /// The alarm was stale, and a new reading shows that its condition still holds.
    Repeated,
    /// Late events have changed the alarm's start, end or level, or shown that it has not ended.
    Corrected,
    /// Late events have shown that the alarm should never have been raised.
    Cancelled,
    /// An operator has acknowledged the alarm.
    Acknowledged,
    /// The condition has ended, or the alarm was ended for another reason, such as by an operator.
    Cleared(Reason),
    /// An operator has silenced the alarm.
    Shelved,
    /// The condition has come back while the alarm is shelved.
    Recurred,
    /// The alarm is no longer shelved.
    Unshelved,
    /// The alarm was closed with no claim that its condition has just ended: for example it was
    /// evicted, was stale for too long, or had cleared and was never acknowledged.
    Closed(Reason),
}

/// What an operator does to an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Confirms that the operator has seen the alarm. This closes an alarm that has cleared.
    Acknowledge,
    /// Silences the alarm, and any return of its condition, until this time on the board's clock.
    Shelve(Timestamp),
    /// Ends the shelving early. The alarm closes if its condition has ended meanwhile.
    Unshelve,
    /// Closes the alarm. If its condition goes on, the next match raises a new one.
    Clear,
}

/// One change to an alarm, as it is recorded in the audit trail.
#[derive(Debug)]
pub struct Update<'a, T> {
    /// What the alarm is about.
    pub identity: &'a Identity,
    /// The alarm after the change.
    pub alarm: &'a Alarm<T>,
    /// What has happened to the alarm.
    pub change: Change,
    /// When the change happened: in the entity's event time, or the time of an operator's action.
    pub time: Timestamp,
    /// The level in the previous update, if this update has a different one.
    pub previous_level: Option<u32>,
    /// Whether the update goes only into the audit trail, and is not delivered to destinations.
    pub is_quiet: bool,
}

impl<T: Default> Alarm<T> {
    /// An alarm at revision 0, before its first update is emitted.
    pub(super) fn new(id: String, time: Timestamp, level: u32, detail: T) -> Self {
        Self { id, time, level, peak_level: level, matches: 1, detail, ..Self::default() }
    }
}

/// Where a match or a transition comes from: its id, rule set and entity, and whether it is late.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The id of the match or transition, which any alarm that it raises inherits.
    pub id: String,
    /// The name of the rule set that has the rule.
    pub rule_set: String,
    /// The entity's name. Empty if the result is not about a single entity.
    pub entity: String,
    /// Whether late events produced the result after its entity's clock had passed its time. The
    /// board treats a match that is late and not [tracked](Match::is_tracked) as part of a backlog.
    pub is_late: bool,
}

/// One match of a rule that raises or clears alarms.
#[derive(Clone, Debug, Default)]
pub struct Match<T> {
    /// The match's id, rule set and entity, and whether it is late.
    pub origin: Origin,
    /// The match's event time.
    pub time: Timestamp,
    /// The name of the rule that matched.
    pub rule: String,
    /// Whether the matcher follows this condition, and reports its starts and ends as transitions.
    /// If not, the board derives them from the matches.
    pub is_tracked: bool,
    /// The match's effect on alarms: its verdict, level and delays, and the alarms that it clears.
    pub signal: Signal,
    /// The caller's data, which is returned as [`Alarm::detail`].
    pub detail: T,
}
