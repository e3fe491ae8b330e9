//! Prints alarms and their updates, as a table or as JSON lines.

use std::io::{BufWriter, Write};

use portent_proto::alarm::v1::{Alarm, Update};

use crate::report::{
    Columns, Fields, ListFormat, evidence_json, timestamp_ms, write_evidence, write_json,
};

const ALARM_HEADINGS: [&str; 9] =
    ["raised", "id", "state", "level", "entity", "sensor", "quantity", "rule", "details"];
const TRAIL_HEADINGS: [&str; 9] =
    ["time", "id", "change", "state", "level", "entity", "rule", "operator", "why"];

/// Prints alarms in the format that `--format` selects.
pub(super) enum Printer {
    Table { table: Box<Columns<9>>, cells: fn(&Alarm) -> [String; 9], shows_evidence: bool },
    Jsonl,
}

/// An alarm as a line of JSON output.
#[derive(serde::Serialize)]
struct JsonAlarm<'a> {
    id: &'a str,
    /// When the alarm was raised, in epoch milliseconds.
    time: i64,
    entity: &'a str,
    sensor: &'a str,
    quantity: &'a str,
    level: u32,
    /// The rule set's name.
    set: &'a str,
    /// The rule set's version.
    version: u64,
    rule: &'a str,
    fields: Fields<'a>,
    /// The alarm's state and latest change, as further keys of the same object.
    #[serde(flatten)]
    life_cycle: serde_json::Map<String, serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    evidence: Option<serde_json::Value>,
}

impl Printer {
    pub(super) fn new(format: ListFormat, is_trail: bool, shows_evidence: bool) -> Self {
        let (headings, cells): (_, fn(&Alarm) -> _) = match format {
            ListFormat::Jsonl => return Self::Jsonl,
            ListFormat::Table if is_trail => (TRAIL_HEADINGS, update_cells),
            ListFormat::Table => (ALARM_HEADINGS, alarm_cells),
        };
        Self::Table { table: Box::new(Columns::new(headings)), cells, shows_evidence }
    }

    pub(super) fn write(&mut self, out: impl Write, alarms: &[Alarm]) -> anyhow::Result<()> {
        let mut out = BufWriter::new(out);
        match self {
            Self::Table { table, cells, shows_evidence: false } => {
                table.write(&mut out, alarms.iter().map(*cells))?
            }
            Self::Table { table, cells, shows_evidence: true } => {
                for alarm in alarms {
                    table.write(&mut out, [cells(alarm)].into_iter())?;
                    alarm.evidence.iter().try_for_each(|it| write_evidence(&mut out, it))?;
                }
            }
            Self::Jsonl => alarms.iter().try_for_each(|it| write_json(&mut out, &to_json(it)))?,
        }
        Ok(out.flush()?)
    }
}

/// An alarm's state, followed by remarks such as "stale" or "late".
fn describe_state(alarm: &Alarm) -> String {
    let remarks = [
        alarm
            .warning
            .as_ref()
            .map(|it| format!(" early warning, {:.0}% likely", 100.0 * it.probability)),
        alarm.shelved_until_ms.map(|until_ms| format!(" until {}", timestamp_ms(until_ms))),
        alarm.is_cancelled().then(|| ", cancelled".to_owned()),
        alarm.stale.then(|| ", stale".to_owned()),
        alarm.late.then(|| ", late".to_owned()),
        alarm.chattering.then(|| ", chattering".to_owned()),
        (!alarm.flood.is_empty()).then(|| ", in a flood".to_owned()),
    ];
    alarm.state_name() + &String::from_iter(remarks.into_iter().flatten())
}

fn alarm_cells(alarm: &Alarm) -> [String; 9] {
    [
        timestamp_ms(alarm.time_ms),
        alarm.id.clone(),
        describe_state(alarm),
        alarm.level.to_string(),
        alarm.entity.clone(),
        alarm.sensor.clone(),
        alarm.quantity.clone(),
        alarm.rule.clone(),
        Fields::Named(&alarm.fields).to_pairs(),
    ]
}

/// A row of the audit trail, in the order of [`TRAIL_HEADINGS`].
fn update_cells(alarm: &Alarm) -> [String; 9] {
    let Update { operator, note, reason, .. } = alarm.update.clone().unwrap_or_default();
    [
        timestamp_ms(alarm.updated_ms()),
        alarm.thread_id().to_owned(),
        alarm.change_name(),
        describe_state(alarm),
        alarm.level.to_string(),
        alarm.entity.clone(),
        alarm.rule.clone(),
        operator,
        if note.is_empty() { reason } else { note },
    ]
}

fn to_json(alarm: &Alarm) -> JsonAlarm<'_> {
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
        life_cycle: alarm.life_cycle_json(),
        evidence: alarm.evidence.as_ref().map(evidence_json),
    }
}
