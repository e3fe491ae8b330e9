//! What a rule's match means for alarms.

use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};

/// One match of a rule that raises or clears alarms.
#[derive(Clone, Debug, Default)]
pub struct Match<T> {
    /// Becomes the id of the alarm that it raises, if it raises one.
    pub id: String,
    /// Its event time.
    pub time: Timestamp,
    /// The set of its rule.
    pub rule_set: String,
    /// The name of its rule.
    pub rule: String,
    /// Empty if it is not about one entity.
    pub entity: String,
    /// Whether it was found in a backlog. Such matches have alarms of their own.
    pub late: bool,
    /// Whether the board's clock says nothing of when it happened, as with a late match. Delays
    /// are then also measured between the matches' own times.
    pub is_off_clock: bool,
    /// What it says.
    pub signal: Signal,
    /// Whatever the caller wants back with the alarm.
    pub detail: T,
}

/// What a match says of its own rule's alarm, and of others'.
#[derive(Clone, Debug, Default)]
pub struct Signal {
    /// `None` if the rule only clears.
    pub verdict: Option<Verdict>,
    /// What the rule is grouped by besides the entity and the sensor, such as `road=E6`.
    pub key: String,
    /// The sensor's MAC, if the rule names one.
    pub sensor: String,
    /// What is at fault.
    pub quantity: String,
    /// From 0 to 6.
    pub level: u32,
    /// That of the rule's version which matched.
    pub policy: Policy,
    /// The conditions that it ends.
    pub clears: Vec<Clearance>,
}

/// What a match says of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It holds.
    Abnormal,
    /// It goes on if it holds, but does not begin.
    Deadband,
    /// It does not hold.
    Normal,
}

/// When an alarm follows its condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// How long the condition must last to raise the alarm.
    pub on_delay: Period,
    /// How long it must be gone to clear the alarm. The default is five minutes, or none if it latches.
    pub off_delay: Option<Period>,
    /// Whether the condition lasts until a match says otherwise, rather than while matches come.
    pub latches: bool,
}

/// The alarms of another rule of the set that a match ends, for its own entity.
#[derive(Clone, Debug, Default)]
pub struct Clearance {
    /// The name of that rule.
    pub rule: String,
    /// As in [`Signal::key`].
    pub key: String,
    /// `None` for any.
    pub sensor: Option<String>,
}
