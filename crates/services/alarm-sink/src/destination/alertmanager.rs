//! An alarm as an alert for Alertmanager's API, version 2.

use std::collections::BTreeMap;
use std::time::Duration;

use portent_proto::alarm::v1::{Alarm, WarningState};
use serde_json::{Value as Json, json};

use super::event::{rfc3339, to_json};

const MAX_VALUE_BYTES: usize = 1024;

/// The body of a request.
///
/// An alarm is a moment, but an alert lasts. It ends a while after it is sent, however old the
/// event was: one that arrives already ended notifies nobody.
pub(super) fn alerts(
    installation: &str,
    alarm: &Alarm,
    now_ms: i64,
    resolve_after: Duration,
) -> String {
    let level = alarm.level.to_string();
    let mut labels = BTreeMap::from([
        ("alertname", alarm.rule.as_str()),
        ("installation", installation),
        ("rule_set", &alarm.rule_set),
        ("entity", &alarm.entity),
        ("sensor", &alarm.sensor),
        ("quantity", &alarm.quantity),
        ("level", &level),
        ("early_warning", if alarm.warning.is_some() { "true" } else { "" }),
    ]);
    labels.retain(|_, value| !value.is_empty());

    let place = [&alarm.entity, &alarm.sensor].map(|part| format!(" {part}"));
    let place: String = place.iter().map(|part| part.trim_end()).collect();
    let mut annotations = BTreeMap::from([
        ("summary".to_owned(), format!("{}{place}: level {level}", alarm.rule)),
        ("alarm_id".to_owned(), alarm.id.clone()),
        ("rule_set_version".to_owned(), alarm.rule_set_version.to_string()),
    ]);
    annotations.extend(rfc3339(alarm.time_ms).map(|time| ("time".to_owned(), time)));
    for field in &alarm.fields {
        // Alertmanager refuses the whole alert for a name such as `max(value)`.
        let plain = field.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let mut name = format!("field_{plain}");
        while annotations.contains_key(&name) {
            name.push('_');
        }
        let mut text = match to_json(&field.get()) {
            Json::String(text) => text,
            other => other.to_string(),
        };
        text.truncate(text.floor_char_boundary(MAX_VALUE_BYTES));
        annotations.insert(name, text);
    }

    let mut ends_ms = now_ms + resolve_after.as_millis() as i64;
    if let Some(warning) = &alarm.warning {
        let summary = format!("{}{place}: level {level} is forecast", alarm.rule);
        annotations.insert("summary".to_owned(), summary);
        annotations.insert("probability".to_owned(), warning.probability.to_string());
        annotations.insert("state".to_owned(), warning.state_name().to_owned());
        let latest = rfc3339(warning.latest_ms);
        ends_ms = match (warning.state(), &latest) {
            (WarningState::Raised, Some(_)) => ends_ms.max(warning.latest_ms),
            (WarningState::Raised, None) => ends_ms,
            _ => now_ms,
        };
        annotations.extend(rfc3339(warning.earliest_ms).map(|time| ("earliest".to_owned(), time)));
        annotations.extend(latest.map(|time| ("latest".to_owned(), time)));
    }

    let alert = json!({
        "labels": labels,
        "annotations": annotations,
        "startsAt": rfc3339(alarm.time_ms.clamp(0, now_ms.max(0))),
        "endsAt": rfc3339(ends_ms),
    });
    json!([alert]).to_string()
}
