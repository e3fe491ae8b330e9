//! Converts protobuf messages to the types of `portent_alarm`.

use portent_alarm::{Identity, Origin, Subject};
use portent_event::Timestamp;
use portent_proto::AlarmDetail;
use portent_proto::alarm::v1::{Action, ActionKind, Alarm};
use portent_proto::r#match::v1::{Match, Transition};

/// Converts a protobuf match to a board's input. `None` if it neither raises nor clears alarms, or
/// is a retraction.
pub(super) fn read_match(
    mut matched: Match,
    installation: &str,
) -> Option<portent_alarm::Match<AlarmDetail>> {
    let signal = matched.alarm.take().filter(|_| !matched.retraction)?;
    let detail = matched.alarm_detail();
    let Match { id, rule_set, entity, late, time_ms, rule, .. } = matched;
    let origin = Origin { id: format!("{installation}-{id}"), rule_set, entity, is_late: late };
    let time = Timestamp::from_millis(time_ms);
    let is_tracked = signal.tracked;
    Some(portent_alarm::Match { origin, time, rule, is_tracked, signal: signal.into(), detail })
}

/// Converts a transition, and prefixes its id with the installation. `None` for an unknown kind.
pub(super) fn read_transition(
    transition: Transition,
    installation: &str,
) -> Option<(Origin, portent_alarm::Transition<AlarmDetail>)> {
    Transition { id: format!("{installation}-{}", transition.id), ..transition }.into_life_cycle()
}

/// The alarm's identity and id, and the action on it. `None` if the message is incomplete.
pub(super) fn read_action(action: &Action) -> Option<(Identity, &str, portent_alarm::Action)> {
    let until = Timestamp::from_millis(action.until_ms);
    let operation = match action.kind() {
        ActionKind::Unspecified => return None,
        ActionKind::Acknowledge => portent_alarm::Action::Acknowledge,
        ActionKind::Shelve => portent_alarm::Action::Shelve(until),
        ActionKind::Unshelve => portent_alarm::Action::Unshelve,
        ActionKind::Clear => portent_alarm::Action::Clear,
    };
    let alarm = action.alarm.as_ref()?;
    let Alarm { rule_set, rule, entity, key, sensor, quantity, .. } = alarm.clone();
    let subject = Subject { rule, key, sensor, quantity };
    Some((Identity { rule_set, entity, subject }, &alarm.id, operation))
}
