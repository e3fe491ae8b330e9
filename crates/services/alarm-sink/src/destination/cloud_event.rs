//! Encodes alarms' updates as CloudEvents, for webhooks and dead letters.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use portent_event::Value;
use portent_proto::alarm::v1::Alarm;
use ring::digest::{SHA256, digest};
use serde_json::{Map, Value as Json, json};

pub(crate) const CLOUD_EVENT_CONTENT_TYPE: &str = "application/cloudevents+json";

/// The largest event that the CloudEvents specification asks every receiver to accept.
const MAX_EVENT_BYTES: usize = 64 << 10;

/// A CloudEvent of the type `ty` that wraps `data`.
fn envelope(installation: &str, id: &str, ty: &str, time_ms: i64, data: Json) -> Json {
    let mut event = json!({
        "specversion": "1.0",
        "id": id,
        "source": format!("/portent/{installation}"),
        "type": ty,
        "datacontenttype": "application/json",
        "data": data,
    });
    if let Some(time) = rfc3339(time_ms) {
        event["time"] = time.into();
    }
    event
}

/// An update as the `data` of its CloudEvent.
fn data(alarm: &Alarm) -> Json {
    let fields = alarm.fields.iter().map(|field| (field.name.clone(), to_json(&field.get())));
    let mut data = json!({
        "id": alarm.id,
        "time": alarm.time_ms,
        "entity": alarm.entity,
        "sensor": alarm.sensor,
        "quantity": alarm.quantity,
        "level": alarm.level,
        "rule_set": alarm.rule_set,
        "rule_set_version": alarm.rule_set_version,
        "rule": alarm.rule,
        "fields": fields.collect::<Map<_, _>>(),
    });
    alarm.life_cycle_json().into_iter().for_each(|(key, value)| data[key] = value);
    data
}

/// One CloudEvent for several updates of a flood (a burst of one rule's alarms). Returns its id,
/// which depends only on the updates' ids, and its bytes.
pub(super) fn flood_event(installation: &str, alarms: &[&Alarm]) -> (String, Vec<u8>) {
    let ids = Vec::from_iter(alarms.iter().map(|alarm| alarm.update_id())).join(" ");
    let id = BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, ids.as_bytes()).as_ref()[..18]);
    let latest_ms = alarms.iter().map(|alarm| alarm.updated_ms()).max().unwrap_or_default();
    let data = json!({
        "flood": alarms.first().map(|alarm| &alarm.flood),
        "alarms": Vec::from_iter(alarms.iter().map(|alarm| data(alarm))),
    });
    let event = envelope(installation, &id, "portent.flood.v1", latest_ms, data);
    (id, event.to_string().into_bytes())
}

pub(super) const TEST_SUMMARY: &str = "A test notification from `portent doctor`";

pub(super) fn test_event(id: &str) -> Vec<u8> {
    let data = json!({ "summary": TEST_SUMMARY });
    envelope("doctor", id, "portent.test.v1", portent_runtime::now_ms(), data).to_string().into()
}

/// The CloudEvent for one update. The same update always gives the same bytes.
pub(crate) fn cloud_event(installation: &str, alarm: &Alarm) -> Vec<u8> {
    let ty = if alarm.warning.is_some() { "portent.warning.v1" } else { "portent.alarm.v1" };
    let mut event = envelope(installation, &alarm.update_id(), ty, alarm.updated_ms(), data(alarm));
    // CloudEvents forbids a subject that is empty or has control characters.
    if !alarm.entity.is_empty() && !alarm.entity.contains(char::is_control) {
        event["subject"] = alarm.entity.as_str().into();
    }
    let mut text = event.to_string();
    if text.len() > MAX_EVENT_BYTES {
        event["data"]["fields"] = json!({});
        event["data"]["truncated"] = true.into();
        text = event.to_string();
    }
    text.into_bytes()
}

/// Formats a time as RFC 3339. `None` outside the years 0 to 9999.
pub(super) fn rfc3339(time_ms: i64) -> Option<String> {
    let text = format!("{:.3}", Timestamp::from_millisecond(time_ms).ok()?);
    (!text.starts_with('-')).then_some(text)
}

/// A field's value as JSON. A number that is not finite becomes null.
pub(super) fn to_json(value: &Value) -> Json {
    json!(portent_formats::Json(value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::destination::Notification;
    use crate::destination::kinds::alertmanager;

    #[test]
    fn an_early_warning_is_marked_as_such_and_its_alert_ends_when_the_warning_does() {
        use portent_proto::alarm::v1::{Warning, WarningState};
        for (state, ends_ms) in [(WarningState::Raised, 9_000), (WarningState::Withdrawn, 1_000)] {
            let warning = Warning { state: state.into(), latest_ms: 9_000, ..Warning::default() };
            let alarm = Alarm { warning: Some(warning), ..Alarm::default() };
            let event: Json = serde_json::from_slice(&cloud_event("i", &alarm)).unwrap();
            assert_eq!(event["type"], "portent.warning.v1");
            assert_eq!(event["data"]["warning"]["latest"], 9_000);
            let lasts = std::time::Duration::from_secs(2);
            let notification =
                Notification { installation: "i", alarms: &[&alarm], min_end_ms: None };
            let alerts = alertmanager::alerts(notification, 1_000, lasts);
            let alert = &serde_json::from_str::<Json>(&alerts).unwrap()[0];
            assert_eq!(alert["labels"]["early_warning"], "true");
            assert_eq!(alert["endsAt"], json!(rfc3339(ends_ms)));
        }
    }

    #[test]
    fn an_alarm_with_an_invalid_time_and_subject_and_huge_fields_gives_a_valid_event() {
        let fields = portent_proto::fields(&["note".to_owned()], &["x".repeat(70_000)[..].into()]);
        let entity = "T\n1".to_owned();
        let alarm = Alarm { time_ms: i64::MIN, entity, fields, ..Alarm::default() };
        let event: Json = serde_json::from_slice(&cloud_event("i", &alarm)).unwrap();
        assert_eq!((event.get("time"), event.get("subject")), (None, None));
        let data = &event["data"];
        assert_eq!((&data["entity"], &data["truncated"]), (&json!("T\n1"), &json!(true)));
        assert_eq!(data["fields"], json!({}));
    }
}
