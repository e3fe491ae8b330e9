//! Sends alarms as alerts to Alertmanager's API, version 2.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use portent_proto::alarm::v1::Alarm;
use portent_runtime::now_ms;
use portent_runtime::streams::is_destination_char;
use reqwest::header::CONTENT_TYPE;
use reqwest::{RequestBuilder, Url};
use serde_json::{Value as Json, json};

use crate::destination::cloud_event::{TEST_SUMMARY, rfc3339, to_json};
use crate::destination::settings::{Settings, period};
use crate::destination::{Destination, Notification, Protocol};

/// The default time for which an alert keeps firing unless it is sent again.
const RESOLVE_AFTER: Duration = Duration::from_secs(5 * 60);
/// The longest value of a label or annotation that comes from an attribute or a field.
const MAX_VALUE_BYTES: usize = 1024;

/// An alert's labels or annotations, by name.
type TextMap = BTreeMap<String, String>;

struct Alertmanager {
    /// How long an alert keeps firing unless it is sent again.
    resolve_after: Duration,
}

/// Makes a destination for each Alertmanager URL in the settings. Each is named after its address,
/// so the URLs may be reordered.
pub(crate) fn configure(settings: &Settings, name: &str, base: &Path) -> Result<Vec<Destination>> {
    const ALERTS_PATH: &str = "/api/v2/alerts";
    ensure!(settings.secret.is_none(), "`secret` is for webhooks; use `authorization`");
    ensure!(settings.group_floods.is_none(), "`group_floods` is for webhooks; remove it");
    let resolve_after = period("resolve_after", &settings.resolve_after, RESOLVE_AFTER)?;
    let replica = |mut url: Url| {
        let prefix = url.path().trim_end_matches('/').trim_end_matches(ALERTS_PATH).to_owned();
        url.set_path(&(prefix + ALERTS_PATH));
        let host = url.host_str().unwrap_or_default().replace(|c| !is_destination_char(c), "-");
        let name = format!("{name}-{host}-{}", url.port_or_known_default().unwrap_or_default());
        settings.destination(name, url, Alertmanager { resolve_after }, base)
    };
    settings.urls(base)?.into_iter().map(replica).collect()
}

impl Protocol for Alertmanager {
    fn encode(&self, request: RequestBuilder, notification: Notification) -> RequestBuilder {
        let body = alerts(notification, now_ms(), self.resolve_after);
        request.header(CONTENT_TYPE, "application/json").body(body)
    }

    /// The test alert has no end time, so it lasts for Alertmanager's own `resolve_timeout`.
    fn encode_test(&self, request: RequestBuilder) -> RequestBuilder {
        let labels = json!({ "alertname": "PortentTest" });
        let body = json!([{ "labels": labels, "annotations": { "summary": TEST_SUMMARY } }]);
        request.header(CONTENT_TYPE, "application/json").body(body.to_string())
    }

    fn resolve_after(&self) -> Option<Duration> {
        Some(self.resolve_after)
    }
}

/// The JSON body for some alarms.
///
/// A firing alert ends `resolve_after` from now, however old its event is, because an alert that
/// arrives already ended notifies nobody. It is sent again before then. An alert that no longer
/// fires ends now, or at `min_end_ms` if that is later.
pub(crate) fn alerts(notification: Notification, now_ms: i64, resolve_after: Duration) -> String {
    let Notification { installation, alarms, min_end_ms } = notification;
    let lasting_ms = now_ms + resolve_after.as_millis() as i64;
    let mut alerts = Vec::new();
    for alarm in alarms {
        let ends_ms = match &alarm.warning {
            None if alarm.is_firing() => lasting_ms,
            Some(warning) if !alarm.is_final() => {
                rfc3339(warning.latest_ms).map_or(lasting_ms, |_| lasting_ms.max(warning.latest_ms))
            }
            _ => min_end_ms.unwrap_or(now_ms).max(now_ms),
        };
        // The level is one of the labels that identify an alert, so a change of level ends the old
        // level's alert and starts a new one.
        let previous = alarm.update.as_ref().and_then(|update| update.previous_level);
        let ended = previous.map(|level| (level, now_ms));
        for (level, ends_ms) in ended.into_iter().chain([(alarm.level, ends_ms)]) {
            alerts.push(json!({
                "labels": labels(installation, alarm, level),
                "annotations": annotations(alarm),
                "startsAt": rfc3339(alarm.time_ms.clamp(0, now_ms.max(0))),
                "endsAt": rfc3339(ends_ms),
            }));
        }
    }
    Json::from(alerts).to_string()
}

/// An alert's labels. Alertmanager identifies an alert by its labels, so none but the level may
/// change during an alarm's life.
fn labels(installation: &str, alarm: &Alarm, level: u32) -> TextMap {
    let flag = |is_set| if is_set { "true" } else { "" };
    let own = [
        ("alertname", alarm.rule.as_str()),
        ("alarm_id", alarm.thread_id()),
        ("installation", installation),
        ("rule_set", &alarm.rule_set),
        ("entity", &alarm.entity),
        ("key", &alarm.key),
        ("sensor", &alarm.sensor),
        ("quantity", &alarm.quantity),
        ("level", &level.to_string()),
        ("flood", &alarm.flood),
        ("late", flag(alarm.late)),
        ("early_warning", flag(alarm.warning.is_some())),
    ];
    let mut labels = TextMap::from(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
    for (name, value) in &alarm.attributes {
        add_user_named(&mut labels, "attribute", name, value.clone());
    }
    labels.retain(|_, value| !value.is_empty());
    labels
}

fn annotations(alarm: &Alarm) -> TextMap {
    let subject = [&alarm.entity, &alarm.key, &alarm.sensor].map(|part| format!(" {part}"));
    let subject: String = subject.iter().map(|part| part.trim_end()).collect();
    let warning = alarm.warning.as_ref();
    let forecast = warning.map_or("", |_| " is forecast");
    let own = [
        ("summary", Some(format!("{}{subject}: level {}{forecast}", alarm.rule, alarm.level))),
        ("rule_set_version", Some(alarm.rule_set_version.to_string())),
        ("time", rfc3339(alarm.time_ms)),
        ("state", Some(alarm.state_name())),
        ("chattering", alarm.chattering.then(|| "true".to_owned())),
        ("stale", alarm.stale.then(|| "true".to_owned())),
        ("cancelled", alarm.is_cancelled().then(|| "true".to_owned())),
        ("probability", warning.map(|warning| warning.probability.to_string())),
        ("earliest", warning.and_then(|warning| rfc3339(warning.earliest_ms))),
        ("latest", warning.and_then(|warning| rfc3339(warning.latest_ms))),
    ];
    let present = own.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text?)));
    let mut annotations = TextMap::from_iter(present);
    for field in &alarm.fields {
        let text = match to_json(&field.get()) {
            Json::String(text) => text,
            other => other.to_string(),
        };
        add_user_named(&mut annotations, "field", &field.name, text);
    }
    annotations
}

/// Adds a label or annotation whose name a user chose. The name is sanitised, as Alertmanager
/// refuses a whole alert for a name such as `max(value)`.
fn add_user_named(texts: &mut TextMap, prefix: &str, name: &str, mut text: String) {
    let mut name = format!("{prefix}_{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    while texts.contains_key(&name) {
        name.push('_');
    }
    text.truncate(text.floor_char_boundary(MAX_VALUE_BYTES));
    texts.insert(name, text);
}

#[cfg(test)]
mod tests {
    use portent_proto::alarm::v1::{AlarmState, Change, Update};

    use super::*;

    #[test]
    fn a_stale_alarm_keeps_firing_but_a_cancellation_or_a_level_change_ends_the_alert() {
        let brief = |change: Change, state: AlarmState, previous_level| {
            let update =
                Some(Update { change: change.into(), previous_level, ..Update::default() });
            let (stale, state) = (change == Change::Stale, state.into());
            let alarm = Alarm { level: 3, stale, state, update, ..Alarm::default() };
            let notification =
                Notification { installation: "i", alarms: &[&alarm], min_end_ms: None };
            let body = alerts(notification, 1_000, Duration::from_secs(60));
            let all: Vec<Json> = serde_json::from_str(&body).unwrap();
            Json::from_iter(all.iter().map(|alert| {
                let mark =
                    ["stale", "cancelled"].iter().find(|it| alert["annotations"][it] == "true");
                json!([alert["labels"]["level"], alert["endsAt"] != json!(rfc3339(1_000)), mark])
            }))
        };
        assert_eq!(brief(Change::Stale, AlarmState::Raised, None), json!([["3", true, "stale"]]));
        let cancelled = brief(Change::Cancelled, AlarmState::Closed, None);
        assert_eq!(cancelled, json!([["3", false, "cancelled"]]));
        let corrected = brief(Change::Corrected, AlarmState::Raised, Some(5));
        assert_eq!(corrected, json!([["5", false, null], ["3", true, null]]));
    }
}
