//! Converts the engine's evidence, and its explanations for why queries, to messages.

use portent_engine as engine;
use portent_event::{Timestamp, Value};
use portent_plan as plan;
use portent_proto::event::v1::Field;
use portent_proto::evidence::v1::{
    Account, Clause, Condition, Evidence, Finding, FindingKind, Reading,
};
use portent_proto::to_wire;

fn field_messages(values: &[(String, Value)]) -> Vec<Field> {
    let field =
        |(name, value): &(String, Value)| Field { name: name.clone(), value: Some(to_wire(value)) };
    values.iter().map(field).collect()
}

/// Converts the evidence behind a match, or behind one item of an explanation, to its message.
pub fn evidence_message(evidence: &engine::Evidence) -> Evidence {
    let condition = |condition: &engine::EvidenceCondition| Condition {
        clause: match condition.clause {
            plan::Clause::Filter => Clause::Filter,
            plan::Clause::Pattern => Clause::Pattern,
            plan::Clause::Where => Clause::Where,
            plan::Clause::Having => Clause::Having,
        }
        .into(),
        text: condition.text.clone(),
        holds: condition.holds,
        values: field_messages(&condition.values),
    };
    let reading = |reading: &engine::EvidenceReading| Reading {
        source: reading.source.clone(),
        time_ms: reading.time.map(Timestamp::millis),
        values: field_messages(&reading.values),
    };
    Evidence {
        conditions: evidence.conditions.iter().map(condition).collect(),
        readings: evidence.readings.iter().map(reading).collect(),
        omitted_conditions: evidence.omitted_conditions as u64,
        omitted_readings: evidence.omitted_readings as u64,
    }
}

/// Converts the answer to a why query. The API calls it an `Account`.
pub fn explanation_message(explanation: &engine::Explanation) -> Account {
    let finding = |finding: &engine::Finding| Finding {
        kind: finding_kind(finding.kind).into(),
        subject: finding.subject.clone(),
        time_ms: finding.time.millis(),
        count: finding.count,
        due_ms: finding.due.map(Timestamp::millis),
        evidence: Some(evidence_message(&finding.evidence)),
    };
    Account {
        time_ms: explanation.time.millis(),
        events: explanation.events,
        last_event_ms: explanation.last_event.map(Timestamp::millis),
        matches: explanation.matches,
        last_match_ms: explanation.last_match.map(Timestamp::millis),
        findings: explanation.findings.iter().map(finding).collect(),
    }
}

fn finding_kind(kind: engine::FindingKind) -> FindingKind {
    match kind {
        engine::FindingKind::Taken => FindingKind::Taken,
        engine::FindingKind::Refused => FindingKind::Refused,
        engine::FindingKind::Unawaited => FindingKind::Unawaited,
        engine::FindingKind::Forbidden => FindingKind::Forbidden,
        engine::FindingKind::TimedOut => FindingKind::TimedOut,
        engine::FindingKind::Superseded => FindingKind::Superseded,
        engine::FindingKind::Held => FindingKind::Held,
        engine::FindingKind::Failed => FindingKind::Failed,
        engine::FindingKind::Reset => FindingKind::Reset,
        engine::FindingKind::Suspended => FindingKind::Suspended,
        engine::FindingKind::Abandoned => FindingKind::Abandoned,
        engine::FindingKind::Missing => FindingKind::Missing,
        engine::FindingKind::Window => FindingKind::Window,
        engine::FindingKind::Waiting => FindingKind::Waiting,
        engine::FindingKind::Guarding => FindingKind::Guarding,
    }
}
