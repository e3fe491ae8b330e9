//! Converts protobuf messages to the types of `portent_alarm`.

use portent_alarm::{self as life, Identity, Origin, Subject};
use portent_event::Timestamp;
use portent_proto::AlarmDetail;
use portent_proto::alarm::v1::{Action, ActionKind, Alarm};
use portent_proto::r#match::v1::{Match, Transition};

/// `None` if the match neither raises nor clears alarms, or is a retraction.
pub(super) fn read_match(mut row: Match, installation: &str) -> Option<life::Match<AlarmDetail>> {
    let signal = row.alarm.take().filter(|_| !row.retraction)?;
    let (id, detail) = (format!("{installation}-{}", row.id), row.alarm_detail());
    Some(life::Match {
        origin: Origin { id, rule_set: row.rule_set, entity: row.entity, is_late: row.late },
        time: Timestamp::from_millis(row.time_ms),
        rule: row.rule,
        is_tracked: signal.tracked,
        signal: signal.into(),
        detail,
    })
}

pub(super) fn read_transition(
    transition: Transition,
    installation: &str,
) -> Option<(Origin, life::Transition<AlarmDetail>)> {
    Transition { id: format!("{installation}-{}", transition.id), ..transition }.read()
}

/// The alarm's identity and id, and the action on it. `None` if the message is incomplete.
pub(super) fn read_action(action: &Action) -> Option<(Identity, &str, life::Action)> {
    let deed = match action.kind() {
        ActionKind::Unspecified => return None,
        ActionKind::Acknowledge => life::Action::Acknowledge,
        ActionKind::Shelve => life::Action::Shelve(Timestamp::from_millis(action.until_ms)),
        ActionKind::Unshelve => life::Action::Unshelve,
        ActionKind::Clear => life::Action::Clear,
    };
    let alarm = action.alarm.as_ref()?;
    let Alarm { rule_set, rule, entity, key, sensor, quantity, .. } = alarm.clone();
    let subject = Subject { rule, key, sensor, quantity };
    Some((Identity { rule_set, entity, subject }, &alarm.id, deed))
}
