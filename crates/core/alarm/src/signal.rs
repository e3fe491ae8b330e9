//! What a rule's matches and readings mean for alarms.

use portent_event::Period;
use serde::{Deserialize, Serialize};

use crate::transition::Subject;

pub(crate) const DEFAULT_OFF_DELAY: Period = Period::from_millis(5 * 60_000);

/// What a match means for its own rule's alarm, and for the alarms of rules that it clears.
#[derive(Clone, Debug, Default)]
pub struct Signal {
    /// The verdict on the rule's own condition. `None` if the rule only clears other rules' alarms.
    pub verdict: Option<Verdict>,
    /// What the rule is grouped by besides the entity and the sensor, such as `road=E6`.
    pub key: String,
    /// The sensor's MAC, if the rule names one.
    pub sensor: String,
    /// The quantity that is at fault, such as `fuel`.
    pub quantity: String,
    /// The severity, from 0 to 6.
    pub level: u32,
    /// The policy of the rule version that matched.
    pub policy: Policy,
    /// The conditions of other rules that the match ends.
    pub clears: Vec<Clearance>,
}

/// What a match or a reading says of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The condition holds.
    Abnormal,
    /// The value is in the deadband: a condition that holds goes on, but none begins.
    Deadband,
    /// The condition does not hold.
    Normal,
    /// The value is missing, so the condition is left as it is.
    Unknown,
}

/// The delays and latching with which an alarm follows its condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// How long the condition must last to raise the alarm.
    pub on_delay: Period,
    /// How long the condition must be gone to clear the alarm. `None` means five minutes, or no
    /// delay if the alarm latches.
    pub off_delay: Option<Period>,
    /// Whether the alarm lasts until a match ends it.
    pub latches: bool,
    /// What decides whether the condition holds.
    pub basis: Basis,
}

/// What decides whether a rule's condition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    /// The rule describes an instant, as a pattern does. The condition holds while matches keep
    /// coming.
    #[default]
    Matches,
    /// Readings make the condition true or false, one by one or in batches.
    Readings {
        /// The period of a time batch. Zero if the rule has none.
        batch_period: Period,
        /// The number of readings in a length batch. 1 if the rule has none.
        batch_length: u32,
    },
    /// The condition is that a window has too few events, so only events make it false.
    Lack {
        /// The window's length.
        window: Period,
        /// Whether the window is counted only when it ends.
        is_batch: bool,
    },
}

/// Selects the alarms that a match clears: those of another rule in the set, for the same entity.
#[derive(Clone, Debug, Default)]
pub struct Clearance {
    /// The name of the rule whose alarms are cleared.
    pub rule: String,
    /// As in [`Signal::key`].
    pub key: String,
    /// The sensor whose alarm is cleared. `None` for any sensor.
    pub sensor: Option<String>,
}

/// What a reading says of a rule's condition, whether or not the rule matches.
#[derive(Clone, Debug)]
pub struct Observation {
    /// Whether the condition holds.
    pub verdict: Verdict,
    /// The keys of the alarms that the reading is about.
    pub key: KeyPattern,
    /// The sensor that the reading is about. `None` for any.
    pub sensor: Option<String>,
    /// The quantity that the reading is about. `None` for any.
    pub quantity: Option<String>,
    /// Identifies the sensor or group among those that share one alarm. The alarm holds while the
    /// condition of any of its series does.
    pub series: u64,
    /// How long the rule's window retains the readings that made the condition true.
    pub retention: Period,
}

/// The keys that a reading is about.
#[derive(Clone, Debug)]
pub enum KeyPattern {
    /// Exactly this key.
    Exact(String),
    /// Any key that has all these parts, such as `road=E6`.
    Parts(Vec<String>),
}

impl Policy {
    /// Whether the condition ends when matches stop.
    pub(crate) fn lapses(&self) -> bool {
        self.basis == Basis::Matches && !self.latches
    }

    /// The off delay, with the default filled in.
    pub(crate) fn off_delay(&self) -> Period {
        self.off_delay.unwrap_or(if self.latches { Period::default() } else { DEFAULT_OFF_DELAY })
    }
}

impl Observation {
    /// Whether the reading's key, sensor and quantity select this subject.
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
