//! Messages to the life cycle's types, and back.

use portent_alarm::{self as life, Identity, State};
use portent_event::Timestamp;
use portent_proto::alarm::v1::{Action, ActionKind, Alarm, AlarmState, Change, Update};
use portent_proto::r#match::v1::Match;
use prost::Message;

/// An encoded [`Alarm`] with just what it keeps of a match, and the life cycle does not look at.
pub(super) type Detail = Vec<u8>;

/// `None` if it has no bearing on alarms.
pub(super) fn read_match(
    row: Match,
    installation: &str,
    has_clock: bool,
) -> Option<life::Match<Detail>> {
    let signal = row.alarm.filter(|_| !row.retraction)?.into();
    let detail = Alarm {
        rule_set_version: row.rule_set_version,
        fields: row.fields,
        evidence: row.evidence,
        shard: row.shard,
        ..Alarm::default()
    };
    Some(life::Match {
        id: format!("{installation}-{}", row.id),
        time: Timestamp::from_millis(row.time_ms),
        rule_set: row.rule_set,
        rule: row.rule,
        entity: row.entity,
        late: row.late,
        is_off_clock: row.late || !has_clock,
        signal,
        detail: detail.encode_to_vec(),
    })
}

pub(super) fn read_detail(detail: &[u8]) -> Alarm {
    Alarm::decode(detail).expect("`read_match` has encoded it")
}

/// The alarm's identity and id, and what is to be done to it.
pub(super) fn read_action(action: &Action) -> Option<(Identity, &str, life::Action)> {
    let deed = match action.kind() {
        ActionKind::Unspecified => return None,
        ActionKind::Acknowledge => life::Action::Acknowledge,
        ActionKind::Shelve => life::Action::Shelve(Timestamp::from_millis(action.until_ms)),
        ActionKind::Unshelve => life::Action::Unshelve,
        ActionKind::Clear => life::Action::Clear,
    };
    let alarm = action.alarm.as_ref()?;
    let Alarm { rule_set, rule, late, entity, key, sensor, quantity, .. } = alarm.clone();
    Some((Identity { rule_set, rule, late, entity, key, sensor, quantity }, &alarm.id, deed))
}

pub(super) fn write_update(update: &life::Update<Detail>, partition: u32) -> Alarm {
    let life::Update { identity, alarm, change, time, is_quiet } = *update;
    let Identity { rule_set, rule, late, entity, key, sensor, quantity } = identity.clone();
    let (state, shelved_until) = match alarm.state {
        State::Raised => (AlarmState::Raised, None),
        State::Acknowledged => (AlarmState::Acknowledged, None),
        State::Cleared => (AlarmState::Cleared, None),
        State::Shelved(until) => (AlarmState::Shelved, Some(until)),
        State::Closed => (AlarmState::Closed, None),
    };
    let (change, previous_level, reason) = match change {
        life::Change::Raised => (Change::Raised, None, None),
        life::Change::Escalated { from } => (Change::Escalated, Some(from), None),
        life::Change::Acknowledged => (Change::Acknowledged, None, None),
        life::Change::Cleared(reason) => (Change::Cleared, None, Some(reason)),
        life::Change::Shelved => (Change::Shelved, None, None),
        life::Change::Recurred => (Change::Recurred, None, None),
        life::Change::Unshelved => (Change::Unshelved, None, None),
        life::Change::Closed(reason) => (Change::Closed, None, Some(reason)),
    };
    let update = Update {
        change: change.into(),
        time_ms: time.millis(),
        quiet: is_quiet,
        previous_level,
        reason: reason.map_or("", life::Reason::describe).to_owned(),
        ..Update::default()
    };
    Alarm {
        id: alarm.id.clone(),
        time_ms: alarm.time.millis(),
        entity,
        sensor,
        quantity,
        level: alarm.level,
        rule_set,
        rule,
        key,
        late,
        revision: alarm.revision,
        state: state.into(),
        shelved_until_ms: shelved_until.map(Timestamp::millis),
        matches: alarm.matches,
        chattering: alarm.is_chattering,
        update: Some(update),
        partition,
        ..read_detail(&alarm.detail)
    }
}
