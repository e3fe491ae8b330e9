//! `--format jsonl`: one JSON object for each result.

use std::io::{self, Write};

use portent_formats::Json;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::line::{Fields, LineBody, ResultLine, ResultOrigin};

pub(crate) fn write_json(out: &mut impl Write, item: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, item)?;
    out.write_all(b"\n")
}

impl Serialize for ResultLine<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let id = |attempt: u64| format!("{}/{attempt:016x}", self.rule);
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("kind", self.kind())?;
        object.serialize_entry("rule", self.rule)?;
        // An alarm's `time` is when it was raised, even in a later update. A webhook's payload does
        // the same.
        let time_ms =
            if let LineBody::Alarm(it) = self.body { it.time_ms } else { self.time.millis() };
        object.serialize_entry("time", &time_ms)?;
        match &self.body {
            LineBody::Match(fields)
            | LineBody::Retraction(fields)
            | LineBody::Cancellation(fields)
            | LineBody::CancelledRetraction(fields) => object.serialize_entry("fields", fields)?,
            LineBody::Forecast(forecast) => {
                object.serialize_entry("attempt", &id(forecast.attempt))?;
                object.serialize_entry("probability", &forecast.probability)?;
                object.serialize_entry("earliest", &forecast.earliest.millis())?;
                object.serialize_entry("latest", &forecast.latest.millis())?;
                object.serialize_entry("fields", &forecast.fields)?;
                object.serialize_entry("expected", &forecast.expected.millis())?;
                object.serialize_entry("estimated", &forecast.estimated())?;
                object.serialize_entry("missing", forecast.missing)?;
                object.serialize_entry("reasons", &forecast.reasons())?;
            }
            LineBody::Outcome { attempt, fired } => {
                object.serialize_entry("attempt", &id(*attempt))?;
                object.serialize_entry("fired", fired)?;
            }
            LineBody::Withdrawal { attempt, reason } => {
                object.serialize_entry("attempt", &id(*attempt))?;
                object.serialize_entry("reason", reason)?;
            }
            LineBody::Alarm(alarm) => {
                object.serialize_entry("id", &alarm.id)?;
                object.serialize_entry("entity", &alarm.entity)?;
                object.serialize_entry("sensor", &alarm.sensor)?;
                object.serialize_entry("quantity", &alarm.quantity)?;
                object.serialize_entry("level", &alarm.level)?;
                object.serialize_entry("fields", &Fields::Named(&alarm.fields))?;
                let life_cycle = alarm.life_cycle_json();
                life_cycle.iter().try_for_each(|(key, it)| object.serialize_entry(key, it))?;
            }
        }
        if self.is_shadow {
            object.serialize_entry("shadow", &true)?;
        }
        if self.is_late {
            object.serialize_entry("late", &true)?;
        }
        if let Some(ResultOrigin { id, set, version, entity }) = &self.origin {
            object.serialize_entry("id", id)?;
            object.serialize_entry("set", set)?;
            object.serialize_entry("version", version)?;
            object.serialize_entry("entity", entity)?;
        }
        object.end()
    }
}

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        self.visit(|name, value| object.serialize_entry(name, &Json(value)))?;
        object.end()
    }
}
