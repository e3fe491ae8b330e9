//! The part of `portent status` that shows how late events arrive.

use std::io::{self, Write};

use portent_event::Period;
use portent_proto::DELAY_BOUNDS_MS;
use portent_proto::control::v1::{MissedWatermark, Timeliness, Untimely};
use serde_json::{Value as Json, json};

use crate::report::{Columns, counted, period, printable, timestamp_ms, variant_name};

const DELAY_HEADINGS: [&str; DELAY_BOUNDS_MS.len() + 1] =
    ["up to 1 s", "10 s", "1 min", "10 min", "1 h", "more"];

/// Why an entity's events could not be put in time order, as a snake-case name.
fn cause_name(untimely: &Untimely) -> String {
    variant_name(untimely.cause().as_str_name(), "UNTIMELY_CAUSE_")
}

/// Writes the delays of recent events, the corrections made, and the entities whose events could
/// not be put in time order.
pub(super) fn write(out: &mut impl Write, all: &Timeliness) -> io::Result<()> {
    let length = |length_ms| period(Period::from_millis(length_ms));
    writeln!(out, "\nEvents of the last 10 to 20 minutes, by their delay:")?;
    let counts = std::array::from_fn(|at| all.events_by_delay.get(at).unwrap_or(&0).to_string());
    Columns::new(DELAY_HEADINGS).write(out, [counts].into_iter())?;
    let events = counted(all.corrected_events, "late event");
    writeln!(out, "Corrected for {events}, with {}.", counted(all.cancellations, "cancellation"))?;
    let whose = match all.slowest_entity.as_str() {
        "" => String::new(),
        entity => format!(" ({})", printable(entity)),
    };
    let [wait, delay] = [all.longest_wait_ms, all.watermark_delay_ms].map(length);
    writeln!(out, "Timers wait up to {wait}{whose}, and rules across entities {delay}.")?;
    if !all.untimely.is_empty() {
        writeln!(out)?;
    }
    let rows = all.untimely.iter().map(|it| {
        let (entity, events) = (it.entity.clone(), it.events.to_string());
        let [dated, arrived] = [it.time_ms, it.arrival_ms].map(timestamp_ms);
        [entity, cause_name(it).replace('_', " "), events, dated, arrived]
    });
    Columns::new(["entity", "cause", "events", "last dated", "arrived"]).write(out, rows)
}

pub(super) fn to_json(all: &Timeliness) -> Json {
    let ends_ms = DELAY_BOUNDS_MS.map(Some).into_iter().chain([None]);
    let delays = ends_ms.zip(&all.events_by_delay);
    let delays = delays.map(|(end_ms, events)| json!({ "up_to_ms": end_ms, "events": events }));
    let untimely = all.untimely.iter().map(|it| {
        json!({
            "entity": it.entity,
            "cause": cause_name(it),
            "events": it.events,
            "time": it.time_ms,
            "arrival": it.arrival_ms,
        })
    });
    let missed = all.missed.iter().map(|missed| {
        let MissedWatermark { rule_set, rules, events, longest_delay_ms } = missed;
        json!({ "set": rule_set, "rules": rules, "events": events, "longest_delay_ms": longest_delay_ms })
    });
    json!({
        "delays": Json::from_iter(delays),
        "corrected_events": all.corrected_events,
        "cancellations": all.cancellations,
        "longest_wait_ms": all.longest_wait_ms,
        "slowest_entity": all.slowest_entity,
        "watermark_delay_ms": all.watermark_delay_ms,
        "watermark_cap_ms": all.watermark_cap_ms,
        "shrunk_horizon_ms": all.shrunk_horizon_ms,
        "shrunk_gap_horizon_ms": all.shrunk_gap_horizon_ms,
        "untimely": Json::from_iter(untimely),
        "missed_watermark": Json::from_iter(missed),
    })
}
