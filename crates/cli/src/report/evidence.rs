//! Evidence, as lines for people and as JSON.

use std::io::{self, Write};

use portent_event::Timestamp;
use portent_proto::evidence::v1::{Condition, Evidence, Reading};
use serde_json::{Value as Json, json};

use super::{Fields, counted, printable, timestamp};

/// Beyond this, each of a condition's values gets a line of its own.
const MAX_WIDTH: usize = 100;

/// `FINDING_KIND_TIMED_OUT` after `FINDING_KIND_` is `timed_out`.
pub(crate) fn variant_name(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase()
}

/// The conditions and then the readings, indented.
pub(crate) fn write_evidence(out: &mut impl Write, evidence: &Evidence) -> io::Result<()> {
    let mut write = |line: String| writeln!(out, "    {}", printable(line.trim_end()));
    for Condition { text, holds, values, .. } in &evidence.conditions {
        let condition = format!("{:<5}{text}", if *holds { "yes" } else { "NO" });
        let together = format!("{condition}   [{}]", Fields::Named(values).shown(|_| true));
        if !values.is_empty() && together.chars().count() <= MAX_WIDTH {
            write(together)?;
            continue;
        }
        write(condition)?;
        for value in values.chunks(1) {
            write(format!("       [{}]", Fields::Named(value).shown(|_| true)))?;
        }
    }
    for (count, noun) in [
        (evidence.omitted_conditions, "more condition"),
        (evidence.omitted_readings, "earlier reading"),
    ] {
        if count > 0 {
            write(format!("     ({})", counted(count, noun)))?;
        }
    }
    evidence.readings.iter().try_for_each(|Reading { source, time_ms, values }| {
        let time = time_ms
            .map_or(String::new(), |time_ms| timestamp(Timestamp::from_millis(time_ms)) + " ");
        write(format!("     {time}{source}  {}", Fields::Named(values).shown(|_| true)))
    })
}

pub(crate) fn evidence_json(evidence: &Evidence) -> Json {
    let condition = |condition: &Condition| {
        let clause = variant_name(condition.clause().as_str_name(), "CLAUSE_");
        let Condition { text, holds, values, .. } = condition;
        json!({ "clause": clause, "text": text, "holds": holds, "values": Fields::Named(values) })
    };
    let reading = |Reading { source, time_ms, values }: &Reading| json!({ "source": source, "time": time_ms, "values": Fields::Named(values) });
    json!({
        "conditions": Json::from_iter(evidence.conditions.iter().map(condition)),
        "readings": Json::from_iter(evidence.readings.iter().map(reading)),
        "omitted_conditions": evidence.omitted_conditions,
        "omitted_readings": evidence.omitted_readings,
    })
}
