//! The engine's input to alarm conditions: what each match and each reading says about them.

use portent_event::Period;
use serde::{Deserialize, Serialize};

use crate::transition::Subject;

pub(crate) const DEFAULT_OFF_DELAY: Period = Period::from_millis(5 * 60_000);

/// What a match means for its own rule's alarm, and for the alarms of rules that it clears.
#[derive(Clone, Debug, Default)]
pub struct Signal {
    /// The verdict on the rule's own condition. `None` if the rule only clears other rules' alarms.
    pub verdict: Option<Verdict>,
    /// The rule's grouping values other than the entity and the sensor, such as `road=E6`.
    pub key: String,
    /// The sensor's MAC, if the rule names one.
    pub sensor: String,
    /// The measured quantity that the alarm is about, such as `fuel`.
    pub quantity: String,
    /// The severity, from 0 to 6.
    pub level: u32,
    /// The alarm policy of the rule, as it was deployed when it matched.
    pub policy: Policy,
    /// The conditions of other rules that the match ends.
    pub clears: Vec<Clearance>,
}

/// The result of judging an alarm's condition on one match or reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The condition holds.
    Abnormal,
    /// The value is in the deadband, just on the normal side of the threshold. An active condition
    /// continues, but no new one begins.
    Deadband,
    /// The condition does not hold.
    Normal,
    /// The value is missing, so the condition is left as it is.
    Unknown,
}

/// The settings that decide when a condition raises and clears its alarm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// How long the condition must last to raise the alarm.
    pub on_delay: Period,
    /// How long the condition must be gone to clear the alarm. `None` means five minutes, or no
    /// delay if the alarm latches.
    pub off_delay: Option<Period>,
    /// Whether the alarm stays raised until a clearing match arrives, even if matches stop.
    pub latches: bool,
    /// What decides whether the condition holds.
    pub basis: Basis,
}

/// What decides whether a rule's condition holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    /// The rule detects momentary occurrences, as a pattern does. The condition holds while matches
    /// keep coming.
    #[default]
    Matches,
    /// Readings make the condition true or false, one by one or in batches.
    Readings {
        /// The period of the rule's time batch window. Zero if the rule has none.
        batch_period: Period,
        /// The number of readings in the rule's length batch window. 1 if the rule has none.
        batch_length: u32,
    },
    /// The condition is that a window has too few events. Silence therefore never ends it: only
    /// arriving events do.
    Lack {
        /// The window's length.
        window: Period,
        /// Whether the window is a batch window, whose events are counted only when the batch ends.
        is_batch: bool,
    },
}

/// Selects the alarms that a match clears: those of another rule in the set, for the same entity.
#[derive(Clone, Debug, Default)]
pub struct Clearance {
    /// The name of the rule whose alarms are cleared.
    pub rule: String,
    /// The grouping values of the alarm that is cleared, in the form of [`Signal::key`].
    pub key: String,
    /// The sensor whose alarm is cleared. `None` for any sensor.
    pub sensor: Option<String>,
}

/// One reading's verdict on a rule's condition, and the alarms that it applies to. It is produced
/// whether or not the rule matches.
#[derive(Clone, Debug)]
pub struct ScopedVerdict {
    /// Whether the condition holds.
    pub verdict: Verdict,
    /// The keys of the alarms that the reading is about.
    pub key: KeyPattern,
    /// The sensor that the reading is about. `None` for any.
    pub sensor: Option<String>,
    /// The quantity that the reading is about. `None` for any.
    pub quantity: Option<String>,
    /// A hash that identifies the reading's series (its sensor or group). Several series can share
    /// one alarm, which holds while the condition holds for any of them.
    pub series: u64,
    /// The time after the last abnormal reading before which a `Normal` verdict does not take
    /// effect. It is the window's length if the verdict is on a single event but the rule
    /// aggregates over a window, which still holds the abnormal events. Otherwise it is zero.
    pub retention: Period,
}

/// Selects the alarms that a reading applies to, by their [key](Signal::key).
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

impl ScopedVerdict {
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
