//! Formats the evidence behind a match, as text for people and as JSON.

use std::io::{self, Write};

use portent_proto::evidence::v1::{Condition, Evidence, Reading};
use serde_json::{Value as Json, json};

use super::line::Fields;
use super::text::{counted, printable, timestamp_ms, variant_name};

/// If a condition and its values need more characters than this, each value gets its own line.
const MAX_WIDTH: usize = 100;

/// Writes the conditions and then the readings, indented.
pub(crate) fn write_evidence(out: &mut impl Write, evidence: &Evidence) -> io::Result<()> {
    let mut write = |line: String| writeln!(out, "    {}", printable(line.trim_end()));
    for Condition { text, holds, values, .. } in &evidence.conditions {
        let condition = format!("{:<5}{text}", if *holds { "yes" } else { "NO" });
        let together = format!("{condition}   [{}]", Fields::Named(values).to_pairs());
        if !values.is_empty() && together.chars().count() <= MAX_WIDTH {
            write(together)?;
            continue;
        }
        write(condition)?;
        for value in values.chunks(1) {
            write(format!("       [{}]", Fields::Named(value).to_pairs()))?;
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
        let time = time_ms.map_or(String::new(), |time_ms| timestamp_ms(time_ms) + " ");
        write(format!("     {time}{source}  {}", Fields::Named(values).to_pairs()))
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
