//! What a rule's matches and readings mean for alarms.

use portent_event::Period;
use serde::{Deserialize, Serialize};

use crate::Subject;

pub(crate) const DEFAULT_OFF_DELAY: Period = Period::from_millis(5 * 60_000);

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

/// What a match or a reading says of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It holds.
    Abnormal,
    /// It goes on if it holds, but does not begin.
    Deadband,
    /// It does not hold.
    Normal,
    /// Nothing, as the value is missing.
    Unknown,
}

/// When an alarm follows its condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// How long the condition must last to raise the alarm.
    pub on_delay: Period,
    /// How long it must be gone to clear the alarm. The default is five minutes, or none if it latches.
    pub off_delay: Option<Period>,
    /// Whether the alarm lasts until a match ends it.
    pub latches: bool,
    /// What tells whether the condition holds.
    pub basis: Basis,
}

/// What tells whether a rule's condition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    /// The rule is of an instant, like a pattern. Its condition holds while matches come.
    #[default]
    Matches,
    /// Readings make it true or false, each by itself or in batches.
    Readings {
        /// How long a batch lasts, or nothing.
        batch_period: Period,
        /// How many readings it has, or 1.
        batch_length: u32,
    },
    /// It is that a window has too few events, so only events make it false.
    Lack {
        /// The window's length.
        window: Period,
        /// Whether the window is counted only when it ends.
        is_batch: bool,
    },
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

/// What a reading says of a rule's condition, whether or not the rule matches.
#[derive(Clone, Debug)]
pub struct Observation {
    /// Whether the condition holds.
    pub verdict: Verdict,
    /// The alarms that it is about.
    pub key: KeyPattern,
    /// `None` for any.
    pub sensor: Option<String>,
    /// Likewise.
    pub quantity: Option<String>,
    /// Tells apart the sensors or groups that share an alarm. It holds while any of theirs does.
    pub series: u64,
    /// How long a window goes on holding the readings that made the condition true.
    pub lingers: Period,
}

/// The keys that a reading is about.
#[derive(Clone, Debug)]
pub enum KeyPattern {
    /// Just this one.
    Exact(String),
    /// Any that has all these parts, such as `road=E6`.
    Parts(Vec<String>),
}

impl Policy {
    /// Whether the condition ends when matches stop.
    pub(crate) fn lapses(&self) -> bool {
        self.basis == Basis::Matches && !self.latches
    }

    pub(crate) fn off_delay(&self) -> Period {
        self.off_delay.unwrap_or(if self.latches { Period::default() } else { DEFAULT_OFF_DELAY })
    }
}

impl Observation {
    pub(crate) fn is_about(&self, subject: &Subject) -> bool {
        let has_part = |part| format!(", {}, ", subject.key).contains(&format!(", {part}, "));
        let has_key = match &self.key {
            KeyPattern::Exact(key) => *key == subject.key,
            KeyPattern::Parts(parts) => parts.iter().all(has_part),
        };
        has_key
            && self.sensor.iter().all(|own| *own == subject.sensor)
            && self.quantity.iter().all(|own| *own == subject.quantity)
    }
}
