//! Methods on alarm messages that the alarm sink, the console and the command line share.

use serde_json::{Map, Value as Json, json};

use crate::alarm::v1::{Alarm, AlarmState, Change, Warning, WarningState};

impl Alarm {
    /// The id that all updates of this alarm share. For an early warning it is `warning.id`, since
    /// each of its updates has a different `id`.
    pub fn thread_id(&self) -> &str {
        self.warning.as_ref().map_or(&self.id, |warning| &warning.id)
    }

    /// An id that is unique to this update of the alarm. For the first update it is the alarm's id.
    pub fn update_id(&self) -> String {
        if self.revision > 1 { format!("{}-r{}", self.id, self.revision) } else { self.id.clone() }
    }

    /// The time of this update of the alarm, in epoch milliseconds.
    pub fn updated_ms(&self) -> i64 {
        self.update.as_ref().map_or(self.time_ms, |update| update.time_ms)
    }

    /// Whether this update goes only to the audit trail, and is not delivered.
    pub fn is_quiet(&self) -> bool {
        self.update.as_ref().is_some_and(|update| update.quiet)
            || self.warning.as_ref().is_some_and(|warning| warning.shelved)
    }

    /// Whether this is the last update of the alarm, unless a correction follows.
    pub fn is_final(&self) -> bool {
        self.warning.as_ref().map_or(self.state() == AlarmState::Closed, |warning| {
            warning.state() != WarningState::Raised
        })
    }

    /// Whether this is an alarm (not an early warning) whose condition holds, and is not shelved.
    pub fn is_firing(&self) -> bool {
        matches!(self.state(), AlarmState::Raised | AlarmState::Acknowledged)
    }

    /// Whether this update cancels the alarm, because late events have disproved it.
    pub fn is_cancelled(&self) -> bool {
        self.update.as_ref().is_some_and(|update| update.change() == Change::Cancelled)
    }

    /// The name of the alarm's state, as tables and JSON show it.
    pub fn state_name(&self) -> String {
        match &self.warning {
            Some(warning) => warning.state_name().to_owned(),
            None => self.state().as_str_name().trim_start_matches("ALARM_STATE_").to_lowercase(),
        }
    }

    /// The name of what this update changed (such as `raised` or `cleared`), as tables and JSON
    /// show it. For an early warning it is the name of the state.
    pub fn change_name(&self) -> String {
        let name =
            |change: Change| change.as_str_name().trim_start_matches("CHANGE_").to_lowercase();
        self.update.as_ref().map_or_else(|| self.state_name(), |update| name(update.change()))
    }

    /// The JSON keys that describe the alarm's life cycle, for webhooks and `portent alarms`.
    pub fn life_cycle_json(&self) -> Map<String, Json> {
        let text = |text: &str| json!(Some(text).filter(|text| !text.is_empty()));
        let mut keys = vec![
            ("key", text(&self.key)),
            ("attributes", json!(self.attributes)),
            ("warning", json!(self.warning.as_ref().map(|warning| warning.to_json()))),
        ];
        if let Some(update) = &self.update {
            keys.extend([
                ("revision", json!(self.revision)),
                ("state", json!(self.state_name())),
                ("firing", json!(self.is_firing())),
                ("change", json!(self.change_name())),
                ("changed", json!(update.time_ms)),
                ("matches", json!(self.matches)),
                ("late", json!(self.late)),
                ("stale", json!(self.stale)),
                ("ended", json!(self.end_ms)),
                ("chattering", json!(self.chattering)),
                ("flood", text(&self.flood)),
                ("shelved_until", json!(self.shelved_until_ms)),
                ("previous_level", json!(update.previous_level)),
                ("reason", text(&update.reason)),
                ("operator", text(&update.operator)),
                ("note", text(&update.note)),
            ]);
        }
        let present = keys.into_iter().filter(|(_, value)| !value.is_null());
        present.map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

impl Warning {
    /// The early warning as webhooks and `portent alarms` show it.
    pub fn to_json(&self) -> Json {
        json!({
            "id": self.id,
            "state": self.state_name(),
            "probability": self.probability,
            "earliest": self.earliest_ms,
            "latest": self.latest_ms,
        })
    }

    /// The name of the early warning's state, as tables and JSON show it.
    pub fn state_name(&self) -> &'static str {
        match self.state() {
            WarningState::Confirmed => "confirmed",
            WarningState::Withdrawn => "withdrawn",
            WarningState::Raised | WarningState::Unspecified => "raised",
        }
    }
}
