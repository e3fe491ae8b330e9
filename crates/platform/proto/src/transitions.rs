//! Converts the alarm life cycle's transitions and updates to and from messages.

use std::sync::Arc;

use portent_alarm::{self as alarms, Episode, Identity, Kind, Reason, State, Subject};
use portent_event::Timestamp;
use portent_plan as plan;
use prost::Message;

use crate::alarm::v1::{Alarm, AlarmState, Change, Update};
use crate::r#match::v1::{EndReason, Match, Transition, TransitionKind};

/// An encoded [`Alarm`] with only the fields that are copied from a match. `portent-alarm` carries
/// it as opaque bytes.
pub type AlarmDetail = Arc<[u8]>;

/// Each reason for which an alarm's condition can end, paired with its protobuf form.
const REASONS: [(Reason, EndReason); 6] = [
    (Reason::Lapsed, EndReason::Lapsed),
    (Reason::Matched, EndReason::Matched),
    (Reason::Normal, EndReason::Normal),
    (Reason::Stale, EndReason::Stale),
    (Reason::RuleRemoved, EndReason::RuleRemoved),
    (Reason::Evicted, EndReason::Evicted),
];

/// Returns the `shard` field of an [`AlarmDetail`]: the text that was hashed to choose the alarm
/// sink's partition for the alarm's match.
pub fn shard_of_detail(detail: &[u8]) -> String {
    Alarm::decode(detail).unwrap_or_default().shard
}

impl Match {
    /// The fields of this match that an alarm keeps.
    pub fn alarm_detail(&self) -> AlarmDetail {
        let detail = Alarm {
            rule_set_version: self.rule_set_version,
            fields: self.fields.clone(),
            evidence: self.evidence.clone(),
            shard: self.shard.clone(),
            ..Alarm::default()
        };
        detail.encode_to_vec().into()
    }
}

impl Transition {
    /// Converts a change in an alarm's condition to its protobuf message. The caller fills in `id`
    /// and `late`.
    pub fn of(rule_set: &str, entity: &str, transition: &alarms::Transition<AlarmDetail>) -> Self {
        let alarms::Transition { subject, kind, time, episode } = transition;
        let Subject { rule, key, sensor, quantity } = Subject::clone(subject);
        let (kind, was_raised) = match *kind {
            Kind::Raised => (TransitionKind::Raised, None),
            Kind::Level => (TransitionKind::Level, None),
            Kind::Stale => (TransitionKind::Stale, None),
            Kind::Repeated => (TransitionKind::Repeated, None),
            Kind::Ended => (TransitionKind::Ended, None),
            Kind::Corrected { was_raised } => (TransitionKind::Corrected, Some(was_raised)),
            Kind::Cancelled => (TransitionKind::Cancelled, None),
        };
        let (end, reason) = episode.end.unzip();
        let reason = REASONS.iter().find(|(own, _)| Some(*own) == reason);
        Self {
            id: String::new(),
            rule_set: rule_set.to_owned(),
            rule,
            entity: entity.to_owned(),
            key,
            sensor,
            quantity,
            kind: kind.into(),
            time_ms: time.millis(),
            late: false,
            raised_ms: episode.raised.millis(),
            was_raised_ms: was_raised.unwrap_or_default().millis(),
            level: episode.level,
            matches: episode.matches,
            stale: episode.is_stale,
            chattering: episode.is_chattering,
            end_ms: end.map(Timestamp::millis),
            end_reason: reason.map_or(EndReason::Unspecified, |(_, wire)| *wire).into(),
            detail: episode.detail.to_vec().into(),
        }
    }

    /// Converts back to the types of `portent-alarm`. Returns `None` for a kind of transition that
    /// this release does not know.
    pub fn into_life_cycle(self) -> Option<(alarms::Origin, alarms::Transition<AlarmDetail>)> {
        let at = Timestamp::from_millis;
        let kind = match self.kind() {
            TransitionKind::Unspecified => return None,
            TransitionKind::Raised => Kind::Raised,
            TransitionKind::Level => Kind::Level,
            TransitionKind::Stale => Kind::Stale,
            TransitionKind::Repeated => Kind::Repeated,
            TransitionKind::Ended => Kind::Ended,
            TransitionKind::Corrected => Kind::Corrected { was_raised: at(self.was_raised_ms) },
            TransitionKind::Cancelled => Kind::Cancelled,
        };
        let reason = REASONS.iter().find(|(_, wire)| *wire == self.end_reason());
        let episode = Episode {
            raised: at(self.raised_ms),
            level: self.level.min(plan::AlarmSpec::MAX_LEVEL as u32),
            matches: self.matches,
            is_stale: self.stale,
            is_chattering: self.chattering,
            end: self.end_ms.map(|ms| (at(ms), reason.map_or(Reason::Lapsed, |(own, _)| *own))),
            detail: self.detail[..].into(),
        };
        let Self { id, rule_set, rule, entity, key, sensor, quantity, late, time_ms, .. } = self;
        let subject = Arc::new(Subject { rule, key, sensor, quantity });
        let origin = alarms::Origin { id, rule_set, entity, is_late: late };
        Some((origin, alarms::Transition { subject, kind, time: at(time_ms), episode }))
    }
}

impl Alarm {
    /// Builds the message for an alarm's state after `update`. The partition is left unset, as are
    /// the fields that the alarm sink fills in when it stores the update.
    pub fn of(update: &alarms::Update<AlarmDetail>) -> Self {
        let alarms::Update { identity, alarm, change, time, previous_level, is_quiet } = *update;
        let Identity { rule_set, entity, subject } = identity.clone();
        let (state, shelved_until) = match alarm.state {
            State::Raised => (AlarmState::Raised, None),
            State::Acknowledged => (AlarmState::Acknowledged, None),
            State::Cleared => (AlarmState::Cleared, None),
            State::Shelved(until) => (AlarmState::Shelved, Some(until)),
            State::Closed => (AlarmState::Closed, None),
        };
        let (change, reason) = match change {
            alarms::Change::Raised => (Change::Raised, None),
            alarms::Change::Escalated => (Change::Escalated, None),
            alarms::Change::Deescalated => (Change::Deescalated, None),
            alarms::Change::Stale => (Change::Stale, None),
            alarms::Change::Repeated => (Change::Repeated, None),
            alarms::Change::Corrected => (Change::Corrected, None),
            alarms::Change::Cancelled => (Change::Cancelled, None),
            alarms::Change::Acknowledged => (Change::Acknowledged, None),
            alarms::Change::Cleared(reason) => (Change::Cleared, Some(reason)),
            alarms::Change::Shelved => (Change::Shelved, None),
            alarms::Change::Recurred => (Change::Recurred, None),
            alarms::Change::Unshelved => (Change::Unshelved, None),
            alarms::Change::Closed(reason) => (Change::Closed, Some(reason)),
        };
        let update = Update {
            change: change.into(),
            time_ms: time.millis(),
            quiet: is_quiet,
            previous_level,
            reason: reason.map_or("", Reason::describe).to_owned(),
            ..Update::default()
        };
        Self {
            id: alarm.id.clone(),
            time_ms: alarm.time.millis(),
            entity,
            sensor: subject.sensor,
            quantity: subject.quantity,
            level: alarm.level,
            peak_level: alarm.peak_level,
            rule_set,
            rule: subject.rule,
            key: subject.key,
            late: alarm.is_late,
            revision: alarm.revision,
            state: state.into(),
            shelved_until_ms: shelved_until.map(Timestamp::millis),
            matches: alarm.matches,
            chattering: alarm.is_chattering,
            stale: alarm.is_stale,
            amended: alarm.is_amended,
            end_ms: alarm.ended.map(Timestamp::millis),
            update: Some(update),
            ..Self::decode(&*alarm.detail).unwrap_or_default()
        }
    }
}
