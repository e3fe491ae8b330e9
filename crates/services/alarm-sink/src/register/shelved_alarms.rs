//! An index of shelved alarms, to silence the early warnings that predict them.

use std::collections::BTreeMap;

use portent_proto::alarm::v1::{Alarm, AlarmState};

/// The shelved alarms. The outer key is an alarm's rule set, rule and entity, the inner key is its
/// id, and the value is its key, sensor and quantity.
#[derive(Default)]
pub(super) struct ShelvedAlarms(BTreeMap<[String; 3], BTreeMap<String, [String; 3]>>);

/// An alarm's rule set, rule and entity.
fn rule_and_entity(alarm: &Alarm) -> [String; 3] {
    [&alarm.rule_set, &alarm.rule, &alarm.entity].map(String::clone)
}

/// An alarm's key, sensor and quantity, which tell apart one rule's alarms for one entity.
fn series_of(alarm: &Alarm) -> [String; 3] {
    [&alarm.key, &alarm.sensor, &alarm.quantity].map(String::clone)
}

impl ShelvedAlarms {
    /// Adds the alarm to the index if this update leaves it shelved, and otherwise removes it.
    pub(super) fn update(&mut self, alarm: &Alarm) {
        let mut shelved = self.0.remove(&rule_and_entity(alarm)).unwrap_or_default();
        shelved.remove(&alarm.id);
        if alarm.state() == AlarmState::Shelved {
            shelved.insert(alarm.id.clone(), series_of(alarm));
        }
        if !shelved.is_empty() {
            self.0.insert(rule_and_entity(alarm), shelved);
        }
    }

    /// Whether an early warning predicts a shelved alarm. A key, sensor or quantity that the
    /// warning does not know yet matches any value.
    pub(super) fn covers(&self, warning: &Alarm) -> bool {
        let predicted = series_of(warning);
        let mut shelved =
            self.0.get(&rule_and_entity(warning)).into_iter().flat_map(BTreeMap::values);
        shelved.any(|own| own.iter().zip(&predicted).all(|(own, it)| it.is_empty() || own == it))
    }
}
