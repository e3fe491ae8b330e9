//! Alarms and their updates, as a table or as JSON lines.

use std::io::{BufWriter, Write};

use portent_event::Timestamp;
use portent_proto::alarm::v1::{Alarm, Update};

use crate::report::{Columns, Fields, Format, timestamp, write_json};

pub(super) enum Printer {
    Alarms(Columns<9>),
    Trail(Columns<9>),
    Jsonl,
}

#[derive(serde::Serialize)]
struct JsonAlarm<'a> {
    id: &'a str,
    time: i64,
    entity: &'a str,
    sensor: &'a str,
    quantity: &'a str,
    level: u32,
    set: &'a str,
    version: u64,
    rule: &'a str,
    fields: Fields<'a>,
    #[serde(flatten)]
    life: serde_json::Map<String, serde_json::Value>,
}

impl Printer {
    pub(super) fn new(format: Format, is_trail: bool) -> Self {
        match format {
            Format::Jsonl => Self::Jsonl,
            Format::Table if is_trail => Self::Trail(Columns::new([
                "time", "id", "change", "state", "level", "entity", "rule", "operator", "why",
            ])),
            Format::Table => Self::Alarms(Columns::new([
                "raised", "id", "state", "level", "entity", "sensor", "quantity", "rule", "details",
            ])),
        }
    }

    pub(super) fn write(&mut self, out: impl Write, alarms: &[Alarm]) -> anyhow::Result<()> {
        let mut out = BufWriter::new(out);
        match self {
            Self::Alarms(table) => table.write(&mut out, alarms.iter().map(alarm_cells))?,
            Self::Trail(table) => table.write(&mut out, alarms.iter().map(update_cells))?,
            Self::Jsonl => alarms.iter().try_for_each(|it| write_json(&mut out, &json(it)))?,
        }
        Ok(out.flush()?)
    }
}

fn time(time_ms: i64) -> String {
    timestamp(Timestamp::from_millis(time_ms))
}

/// With whatever else an operator should know of it.
fn state(alarm: &Alarm) -> String {
    let remarks = [
        alarm
            .warning
            .as_ref()
            .map(|it| format!(" early warning, {:.0}% likely", 100.0 * it.probability)),
        alarm.shelved_until_ms.map(|until_ms| format!(" until {}", time(until_ms))),
        alarm.late.then(|| ", late".to_owned()),
        alarm.chattering.then(|| ", chattering".to_owned()),
        (!alarm.flood.is_empty()).then(|| ", in a flood".to_owned()),
    ];
    alarm.state_name() + &String::from_iter(remarks.into_iter().flatten())
}

fn alarm_cells(alarm: &Alarm) -> [String; 9] {
    [
        time(alarm.time_ms),
        alarm.id.clone(),
        state(alarm),
        alarm.level.to_string(),
        alarm.entity.clone(),
        alarm.sensor.clone(),
        alarm.quantity.clone(),
        alarm.rule.clone(),
        Fields::Named(&alarm.fields).shown(|_| true),
    ]
}

fn update_cells(alarm: &Alarm) -> [String; 9] {
    let Update { operator, note, reason, .. } = alarm.update.clone().unwrap_or_default();
    [
        time(alarm.updated_ms()),
        alarm.thread().to_owned(),
        alarm.change_name(),
        state(alarm),
        alarm.level.to_string(),
        alarm.entity.clone(),
        alarm.rule.clone(),
        operator,
        if note.is_empty() { reason } else { note },
    ]
}

fn json(alarm: &Alarm) -> JsonAlarm<'_> {
    JsonAlarm {
        id: &alarm.id,
        time: alarm.time_ms,
        entity: &alarm.entity,
        sensor: &alarm.sensor,
        quantity: &alarm.quantity,
        level: alarm.level,
        set: &alarm.rule_set,
        version: alarm.rule_set_version,
        rule: &alarm.rule,
        fields: Fields::Named(&alarm.fields),
        life: alarm.life_json(),
    }
}
