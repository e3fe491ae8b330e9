//! What the alarm sink, the console and the command line all need to know of an alarm.

use serde_json::{Map, Value as Json, json};

use crate::alarm::v1::{Alarm, AlarmState, Change, WarningState};

impl Alarm {
    /// What all its updates have in common. An early warning's each have an `id` of their own.
    pub fn thread(&self) -> &str {
        self.warning.as_ref().map_or(&self.id, |warning| &warning.id)
    }

    /// Unique to this update, and the alarm's own for the first.
    pub fn update_id(&self) -> String {
        if self.revision > 1 { format!("{}-r{}", self.id, self.revision) } else { self.id.clone() }
    }

    /// The time of this update.
    pub fn updated_ms(&self) -> i64 {
        self.update.as_ref().map_or(self.time_ms, |update| update.time_ms)
    }

    /// Whether this update is only for the audit trail.
    pub fn is_quiet(&self) -> bool {
        self.update.as_ref().is_some_and(|update| update.quiet)
            || self.warning.as_ref().is_some_and(|warning| warning.shelved)
    }

    /// Whether no update will follow, but for a correction.
    pub fn is_final(&self) -> bool {
        self.warning.as_ref().map_or(self.state() == AlarmState::Closed, |warning| {
            warning.state() != WarningState::Raised
        })
    }

    /// Whether it is a real alarm whose condition holds, and is not shelved.
    pub fn is_firing(&self) -> bool {
        matches!(self.state(), AlarmState::Raised | AlarmState::Acknowledged)
    }

    /// Whether later events have shown that it never was.
    pub fn is_cancelled(&self) -> bool {
        self.update.as_ref().is_some_and(|update| update.change() == Change::Cancelled)
    }

    /// As people and JSON have it.
    pub fn state_name(&self) -> String {
        match &self.warning {
            Some(warning) => warning.state_name().to_owned(),
            None => self.state().as_str_name().trim_start_matches("ALARM_STATE_").to_lowercase(),
        }
    }

    /// That of this update, as people and JSON have it. An early warning's is its state.
    pub fn change_name(&self) -> String {
        let name =
            |change: Change| change.as_str_name().trim_start_matches("CHANGE_").to_lowercase();
        self.update.as_ref().map_or_else(|| self.state_name(), |update| name(update.change()))
    }

    /// The keys of its life cycle, as webhooks and `portent alarms` show them.
    pub fn life_json(&self) -> Map<String, Json> {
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
