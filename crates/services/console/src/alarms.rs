//! The API's calls on alarms: listing them, and acting on them. An operator's action is appended to
//! the stream of matches, where the alarm sink reads it.

use std::time::Duration;

use portent_proto::alarm::v1::{Action, ActionKind, Alarm, AlarmLog, AlarmState};
use portent_proto::console::v1::*;
use portent_proto::r#match::v1::{MatchLog, match_entry};
use portent_proto::state::v1::Cursor;
use portent_runtime::streams::{ALARMS, MATCHES};
use portent_runtime::{CLOCK, OpenAlarms, Platform, now_ms};
use prost::Message;
use tonic::{Result, Status};

use crate::history::{is_between, matches_filter, page_of, search};
use crate::pagination::PageRequest;
use crate::status::{from_bus, with_timeout};

const MAX_OPERATOR_BYTES: usize = 256;
const MAX_NOTE_BYTES: usize = 1_024;

/// How long a call waits for its action to take effect, a failover included.
const ACTION_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) async fn list(
    platform: &Platform,
    request: ListAlarmsRequest,
) -> Result<ListAlarmsResponse> {
    let is_wanted = |alarm: &Alarm, time_ms| {
        is_between(time_ms, request.since_ms, request.until_ms)
            && alarm.level >= request.min_level
            && (matches_filter(&alarm.id, &request.id) || alarm.thread_id() == request.id)
            && matches_filter(&alarm.entity, &request.entity)
            && matches_filter(&alarm.rule_set, &request.rule_set)
            && matches_filter(&alarm.rule, &request.rule)
            && matches_filter(&alarm.sensor, &request.sensor)
    };
    let (mut page, updates) =
        (PageRequest::parse(request.page.as_ref())?, |log: AlarmLog| log.alarms);
    let found = match request.view() {
        AlarmView::Trail => {
            let is_wanted = |update: &Alarm| is_wanted(update, update.updated_ms());
            let is_earliest = |update: &Alarm| update.revision == 1 && update.id == request.id;
            search(platform, ALARMS, page, updates, is_wanted, is_earliest).await?
        }
        AlarmView::Open => {
            let (open, _) = with_timeout(platform.open_alarms()).await?;
            let alarms = open.iter().filter(|alarm| alarm.warning.is_none());
            let mut wanted = Vec::from_iter(alarms.filter(|alarm| is_wanted(alarm, alarm.time_ms)));
            wanted.sort_by_key(|alarm| alarm.serial);
            page_of(page, wanted.into_iter().map(|alarm| ((alarm.serial, 0), alarm.clone())))
        }
        AlarmView::Unspecified => {
            let (open, sequence) = with_timeout(platform.open_alarms()).await?;
            page.before = page.before.min((sequence + 1, 0));
            let is_listed = |update: &Alarm| {
                listed_at(update, &open).is_some_and(|alarm| is_wanted(alarm, alarm.time_ms))
            };
            let mut found = search(platform, ALARMS, page, updates, is_listed, |_| false).await?;
            for alarm in found.items.iter_mut().filter(|alarm| alarm.warning.is_none()) {
                match open.get(&alarm.id) {
                    Some(latest) => alarm.clone_from(latest),
                    None => alarm.set_state(AlarmState::Closed),
                }
            }
            found
        }
    };
    Ok(ListAlarmsResponse { alarms: found.items, next_page_token: found.next_page_token })
}

/// Finds an alarm by id, in its current state. Early warnings are not found.
pub(crate) async fn find(platform: &Platform, id: &str) -> Result<Alarm> {
    let unknown = || Status::not_found(format!("no alarm has the id {id:?}"));
    let mut page = Some(Page { size: 1, token: String::new() }).filter(|_| !id.is_empty());
    while page.is_some() {
        let request = ListAlarmsRequest { page, id: id.to_owned(), ..Default::default() };
        let ListAlarmsResponse { mut alarms, next_page_token } = list(platform, request).await?;
        if let Some(alarm) = alarms.pop() {
            return Some(alarm).filter(|alarm| alarm.warning.is_none()).ok_or_else(unknown);
        }
        page = Some(Page { size: 1, token: next_page_token }).filter(|it| !it.token.is_empty());
    }
    Err(unknown())
}

/// Decides whether the list of alarms gets a row for `update`, and returns the alarm to show in it.
/// Each alarm gets one row, at the update that `OpenAlarms::listed_revision` chooses, and `None` is
/// returned for its other updates. An early warning gets a row for every update.
fn listed_at<'a>(update: &'a Alarm, open: &'a OpenAlarms) -> Option<&'a Alarm> {
    if update.warning.is_some() {
        return Some(update);
    }
    let is_listed_here = update.revision == open.listed_revision(update);
    is_listed_here.then(|| open.get(&update.id).unwrap_or(update))
}

/// Stores an operator's action, and waits for it to take effect. `caller` is the authenticated
/// name, if there is one, and replaces the name in the request.
pub(crate) async fn act(
    platform: &Platform,
    mut request: ActOnAlarmRequest,
    caller: String,
) -> Result<ActOnAlarmResponse> {
    if !caller.is_empty() {
        request.operator = caller;
    }
    let (open, sequence) = with_timeout(platform.open_alarms()).await?;
    let clock = with_timeout(platform.setting(CLOCK)).await?;
    validate_action(&request, clock.as_deref() == Some("replay"))
        .map_err(Status::invalid_argument)?;
    let ActOnAlarmRequest { id, kind, until_ms, operator, note } = request;
    let alarm = open.get(&id).filter(|alarm| alarm.warning.is_none()).ok_or_else(|| {
        Status::not_found(format!("no open alarm has the id {id:?}; see `portent alarms --open`"))
    })?;

    let action_id = format!("{:032x}", fastrand::u128(..));
    let action = Action {
        id: action_id.clone(),
        alarm: Some(alarm.clone()),
        kind,
        until_ms: until_ms.unwrap_or_default(),
        time_ms: now_ms(),
        operator,
        note,
    };
    let log = MatchLog::of("", None, match_entry::Kind::Action(action)).encode_to_vec();
    with_timeout(platform.append_once(&MATCHES.subject(alarm.partition, "console"), log.into()))
        .await?;
    let effect =
        tokio::time::timeout(ACTION_TIMEOUT, wait_for_effect(platform, sequence, &id, &action_id));
    let pending = |_| {
        Status::deadline_exceeded("the action is stored, and waits for the alarm sink to reach it")
    };
    Ok(ActOnAlarmResponse { alarm: Some(effect.await.map_err(pending)??) })
}

/// Validates an operator's action. Shelving must end in the future, except on the replay clock,
/// where its end is an event time.
fn validate_action(request: &ActOnAlarmRequest, is_replay: bool) -> Result<(), String> {
    let fault = match (request.kind(), request.until_ms) {
        _ if request.operator.len() > MAX_OPERATOR_BYTES => {
            &format!("an operator's name may have at most {MAX_OPERATOR_BYTES} bytes")
        }
        _ if request.note.len() > MAX_NOTE_BYTES => {
            &format!("a note may have at most {MAX_NOTE_BYTES} bytes")
        }
        (ActionKind::Unspecified, _) => "say what is to be done to the alarm",
        (ActionKind::Shelve, None) => "a shelf needs a time at which it ends",
        (ActionKind::Shelve, Some(until_ms)) if until_ms <= now_ms() && !is_replay => {
            "a shelf must end in the future"
        }
        (ActionKind::Shelve, _) | (_, None) => return Ok(()),
        (_, Some(_)) => "only a shelf has an end",
    };
    Err(fault.to_owned())
}

/// Waits for the alarm update that an action causes, reading the messages after `sequence`.
async fn wait_for_effect(
    platform: &Platform,
    sequence: u64,
    alarm_id: &str,
    action_id: &str,
) -> Result<Alarm> {
    let mut reader = platform.read(&ALARMS.all(), Cursor { sequence, ..Cursor::default() });
    loop {
        let log = AlarmLog::decode(reader.next().await.map_err(from_bus)?.payload);
        for alarm in log.into_iter().flat_map(|log| log.alarms).filter(|it| it.id == alarm_id) {
            if alarm.update.as_ref().is_some_and(|update| update.action_id == action_id) {
                return Ok(alarm);
            }
            if alarm.is_final() {
                return Err(Status::failed_precondition("the alarm has closed meanwhile"));
            }
        }
    }
}
