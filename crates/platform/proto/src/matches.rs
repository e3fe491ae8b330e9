//! Methods on `MatchLog`, and conversions of `Signal`: the part of a match that says what it means
//! for the rule's alarm.

use portent_alarm as alarms;
use portent_event::{Period, Value};
use portent_plan as plan;

use crate::r#match::v1::match_entry::Kind;
use crate::r#match::v1::{Clearance, Match, MatchEntry, MatchLog, Signal, Verdict};

/// Each verdict on an alarm's condition, paired with its protobuf form.
const VERDICTS: [(alarms::Verdict, Verdict); 4] = [
    (alarms::Verdict::Abnormal, Verdict::Abnormal),
    (alarms::Verdict::Deadband, Verdict::Deadband),
    (alarms::Verdict::Normal, Verdict::Normal),
    (alarms::Verdict::Unknown, Verdict::Unknown),
];

impl MatchLog {
    /// A `MatchLog` message with one entry.
    pub fn of(source: &str, clock_ms: Option<i64>, kind: Kind) -> Self {
        Self { entries: vec![MatchEntry { source: source.to_owned(), clock_ms, kind: Some(kind) }] }
    }

    /// The log's matches, including any that are cancelled later.
    pub fn into_matches(self) -> impl Iterator<Item = Match> {
        self.entries.into_iter().filter_map(|entry| match entry.kind? {
            Kind::Match(row) => Some(row),
            _ => None,
        })
    }
}

impl Signal {
    /// Extracts the alarm's key, level, verdict and delays from one result row of its rule.
    pub fn of(alarm: &plan::AlarmSpec, row: &[Value]) -> Self {
        let alarms::Signal { verdict, key, sensor, quantity, level, policy, clears } =
            alarm.signal(row);
        let verdict = VERDICTS.iter().find(|(own, _)| Some(*own) == verdict);
        let clearance = |alarms::Clearance { rule, key, sensor }| Clearance { rule, key, sensor };
        Self {
            sensor,
            quantity,
            level,
            key,
            verdict: verdict.map_or(Verdict::Unspecified, |(_, wire)| *wire).into(),
            on_delay_ms: policy.on_delay.millis(),
            off_delay_ms: policy.off_delay.map(Period::millis),
            latches: policy.latches,
            tracked: false,
            clears: clears.into_iter().map(clearance).collect(),
        }
    }
}

impl From<Signal> for alarms::Signal {
    fn from(signal: Signal) -> Self {
        let verdict = VERDICTS.iter().find(|(_, wire)| *wire == signal.verdict());
        let clearance = |Clearance { rule, key, sensor }| alarms::Clearance { rule, key, sensor };
        let period = |length_ms: i64| Period::from_millis(length_ms.max(0));
        Self {
            verdict: verdict.map(|(own, _)| *own),
            key: signal.key,
            sensor: signal.sensor,
            quantity: signal.quantity,
            level: signal.level.min(plan::AlarmSpec::MAX_LEVEL as u32),
            policy: alarms::Policy {
                on_delay: period(signal.on_delay_ms),
                off_delay: signal.off_delay_ms.map(period),
                latches: signal.latches,
                basis: alarms::Basis::Matches,
            },
            clears: signal.clears.into_iter().map(clearance).collect(),
        }
    }
}
