//! The matches and origins that a board is given.

use portent_event::Timestamp;

use crate::signal::Signal;

/// Where a match or a transition comes from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The id of the match or transition, which any alarm that it raises inherits.
    pub id: String,
    /// The name of the rule set that has the rule.
    pub rule_set: String,
    /// The entity's name. Empty if the result is not about a single entity.
    pub entity: String,
    /// Whether the result was found only after its entity's clock had passed the result's time.
    pub is_late: bool,
}

/// One match of a rule that raises or clears alarms.
#[derive(Clone, Debug, Default)]
pub struct Match<T> {
    /// The match's id, rule set and entity.
    pub origin: Origin,
    /// The match's event time.
    pub time: Timestamp,
    /// The name of the rule that matched.
    pub rule: String,
    /// Whether the matcher sends transitions for this condition. If not, the board derives them.
    pub is_tracked: bool,
    /// What the match means for alarms.
    pub signal: Signal,
    /// The caller's data, which is returned as [`Alarm::detail`].
    pub detail: T,
}
