//! Which alarms a destination wants.

use std::collections::BTreeMap;

use portent_proto::alarm::v1::Alarm;

/// A filter on alarms. An alarm must pass every field that is set, and passes a list by matching
/// any item.
///
/// An alarm's peak level never falls and the other fields never change, so a destination that is
/// sent an alarm is also sent its end.
#[derive(Clone, Default)]
pub(crate) struct AlarmRoute {
    pub(crate) rule_sets: Option<Vec<String>>,
    pub(crate) rules: Option<Vec<String>>,
    pub(crate) min_level: u32,
    /// By attribute name, the values that the alarm's entity may have for it.
    pub(crate) attributes: BTreeMap<String, Vec<String>>,
}

impl AlarmRoute {
    pub(crate) fn accepts(&self, alarm: &Alarm) -> bool {
        let has = |(name, wanted): (&String, &Vec<String>)| {
            alarm.attributes.get(name).is_some_and(|value| wanted.contains(value))
        };
        alarm.level.max(alarm.peak_level) >= self.min_level
            && self.rule_sets.as_ref().is_none_or(|sets| sets.contains(&alarm.rule_set))
            && self.rules.as_ref().is_none_or(|rules| rules.contains(&alarm.rule))
            && self.attributes.iter().all(has)
    }
}
