//! Detects floods: a rule that raises more alarms than an operator can attend to.

use std::collections::BTreeMap;

use portent_proto::alarm::v1::Alarm;
use portent_proto::state::v1::RuleRate;

/// A flood begins when a rule has raised more than this many alarms within [`WINDOW_MS`].
const BEGINS_ABOVE: usize = 10;
/// A flood ends when fewer than this many of its rule's alarms are within [`WINDOW_MS`].
const ENDS_BELOW: usize = 5;
/// The period over which a rule's new alarms are counted.
const WINDOW_MS: i64 = 10 * 60_000;

/// The recent alarm times and current flood of each rule that has raised an alarm within
/// [`WINDOW_MS`], by rule set and rule name.
pub(super) struct FloodDetector(BTreeMap<(String, String), RuleRate>);

impl FloodDetector {
    pub(super) fn restore(rates: Vec<RuleRate>) -> Self {
        let keyed = |rate: RuleRate| ((rate.rule_set.clone(), rate.rule.clone()), rate);
        Self(rates.into_iter().map(keyed).collect())
    }

    pub(super) fn save(&self) -> Vec<RuleRate> {
        self.0.values().cloned().collect()
    }

    /// Forgets alarms older than [`WINDOW_MS`], and ends floods that fall below [`ENDS_BELOW`].
    pub(super) fn advance(&mut self, now_ms: i64) {
        self.0.retain(|_, rate| {
            rate.raised_ms.retain(|raised_ms| now_ms - raised_ms < WINDOW_MS);
            if rate.raised_ms.len() < ENDS_BELOW {
                rate.flood.clear();
            }
            !rate.raised_ms.is_empty()
        });
    }

    /// Counts a new alarm, and returns the id of its flood. Empty if there is no flood.
    pub(super) fn note_raised(&mut self, alarm: &Alarm, now_ms: i64) -> String {
        let Alarm { id, rule_set, rule, .. } = alarm;
        let rate = self.0.entry((rule_set.clone(), rule.clone())).or_default();
        (rate.rule_set, rate.rule) = (rule_set.clone(), rule.clone());
        rate.raised_ms.push(now_ms);
        if rate.raised_ms.len() > BEGINS_ABOVE {
            rate.raised_ms.remove(0);
            if rate.flood.is_empty() {
                rate.flood.clone_from(id);
            }
        }
        rate.flood.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_covers_one_rule_and_lasts_until_its_alarm_rate_drops() {
        let mut saved = Vec::new();
        let mut raise = |rule: &str, second: i64| {
            let mut floods = FloodDetector::restore(std::mem::take(&mut saved));
            let alarm = Alarm { id: second.to_string(), rule: rule.to_owned(), ..Alarm::default() };
            floods.advance(1_000 * second);
            let flood = floods.note_raised(&alarm, 1_000 * second);
            saved = floods.save();
            flood
        };
        assert!((0..10).all(|second| raise("a", second).is_empty()));
        assert_eq!([raise("a", 10), raise("b", 11)], ["10", ""]);
        assert!((1..20).all(|step| raise("a", 100 * step) == "10"));
        assert_eq!(raise("a", 2_200), "");
    }
}
