//! `--format jsonl`

use std::io::{self, Write};

use portent_epl::Program;
use portent_event::{Field, Value};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::Line;
use crate::json::members;

pub(crate) fn write_json_line(
    out: &mut impl Write,
    program: &Program,
    line: Line,
) -> io::Result<()> {
    serde_json::to_writer(&mut *out, &JsonLine { program, line })?;
    out.write_all(b"\n")
}

struct JsonLine<'a> {
    program: &'a Program,
    line: Line<'a>,
}

struct Fields<'a>(&'a [Field], &'a [Value]);

impl Serialize for JsonLine<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (kind, rule, time) = self.line.heading();
        let fields = |values| Fields(self.program.columns(rule), values);
        let id = |attempt| format!("{}/{attempt}", self.program.rule_name(rule));
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("kind", kind)?;
        object.serialize_entry("rule", self.program.rule_name(rule))?;
        object.serialize_entry("time", &time.millis())?;
        match self.line {
            Line::Match(row) | Line::Retraction(row) => {
                object.serialize_entry("fields", &fields(row.values))?
            }
            Line::Forecast(forecast) => {
                object.serialize_entry("attempt", &id(forecast.attempt))?;
                object.serialize_entry("probability", &forecast.probability)?;
                object.serialize_entry("earliest", &forecast.earliest.millis())?;
                object.serialize_entry("latest", &forecast.latest.millis())?;
                object.serialize_entry("fields", &fields(forecast.row.values))?;
            }
            Line::Outcome(outcome) => {
                object.serialize_entry("attempt", &id(outcome.attempt))?;
                object.serialize_entry("fired", &outcome.fired)?;
            }
        }
        object.end()
    }
}

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(members(self.0, self.1))
    }
}
