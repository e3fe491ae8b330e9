//! The engine's evidence and accounts as messages.

use portent_engine as engine;
use portent_event::{Timestamp, Value};
use portent_plan as plan;

use crate::event::v1::Field;
use crate::evidence::v1::{Account, Clause, Condition, Evidence, Finding, FindingKind, Reading};
use crate::to_wire;

fn fields(values: &[(String, Value)]) -> Vec<Field> {
    let field =
        |(name, value): &(String, Value)| Field { name: name.clone(), value: Some(to_wire(value)) };
    values.iter().map(field).collect()
}

impl From<&engine::Evidence> for Evidence {
    fn from(evidence: &engine::Evidence) -> Self {
        let condition = |condition: &engine::Condition| Condition {
            clause: match condition.clause {
                plan::Clause::Filter => Clause::Filter,
                plan::Clause::Pattern => Clause::Pattern,
                plan::Clause::Where => Clause::Where,
                plan::Clause::Having => Clause::Having,
            }
            .into(),
            text: condition.text.clone(),
            holds: condition.holds,
            values: fields(&condition.values),
        };
        let reading = |reading: &engine::Reading| Reading {
            source: reading.source.clone(),
            time_ms: reading.time.map(Timestamp::millis),
            values: fields(&reading.values),
        };
        Self {
            conditions: evidence.conditions.iter().map(condition).collect(),
            readings: evidence.readings.iter().map(reading).collect(),
            omitted_conditions: evidence.omitted_conditions as u64,
            omitted_readings: evidence.omitted_readings as u64,
        }
    }
}

impl From<&engine::Account> for Account {
    fn from(account: &engine::Account) -> Self {
        let finding = |finding: &engine::Finding| Finding {
            kind: FindingKind::from(finding.kind).into(),
            subject: finding.subject.clone(),
            time_ms: finding.time.millis(),
            count: finding.count,
            due_ms: finding.due.map(Timestamp::millis),
            evidence: Some((&finding.evidence).into()),
        };
        Self {
            time_ms: account.time.millis(),
            events: account.events,
            last_event_ms: account.last_event.map(Timestamp::millis),
            matches: account.matches,
            last_match_ms: account.last_match.map(Timestamp::millis),
            findings: account.findings.iter().map(finding).collect(),
        }
    }
}

impl From<engine::FindingKind> for FindingKind {
    fn from(kind: engine::FindingKind) -> Self {
        match kind {
            engine::FindingKind::Taken => Self::Taken,
            engine::FindingKind::Refused => Self::Refused,
            engine::FindingKind::Unawaited => Self::Unawaited,
            engine::FindingKind::Forbidden => Self::Forbidden,
            engine::FindingKind::TimedOut => Self::TimedOut,
            engine::FindingKind::Superseded => Self::Superseded,
            engine::FindingKind::Held => Self::Held,
            engine::FindingKind::Failed => Self::Failed,
            engine::FindingKind::Reset => Self::Reset,
            engine::FindingKind::Suspended => Self::Suspended,
            engine::FindingKind::Abandoned => Self::Abandoned,
            engine::FindingKind::Missing => Self::Missing,
            engine::FindingKind::Window => Self::Window,
            engine::FindingKind::Waiting => Self::Waiting,
            engine::FindingKind::Guarding => Self::Guarding,
        }
    }
}
