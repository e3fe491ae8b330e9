//! Puts an engine's output into messages.

use std::collections::BTreeMap;

use portent_engine::{Advance, Fault, Outcome, Output, Row};
use portent_epl::Program;
use portent_epl::plan::{self, Alarm, Placement, Site};
use portent_event::{Reading, Timestamp, Value};
use portent_proto::control::v1::RuleSet;
use portent_proto::event::v1::Stamp;
use portent_proto::r#match::v1::{Match, Signal};
use portent_proto::progress::v1::{AnticipatedRule, AttemptState, Step};

use crate::results::Results;

/// Why an engine is run, which places its output in the order of all events.
#[derive(Clone, Copy)]
pub(crate) enum Cause<'a> {
    Event(&'a Reading),
    Timers { since: Option<Timestamp> },
}

pub(crate) struct Reporter {
    set: String,
    version: u64,
    is_local: bool,
    rules: Vec<Rule>,
}

struct Rule {
    columns: Vec<String>,
    /// Where the key field is, in the rule's key and in its columns.
    entity_part: Option<usize>,
    entity_column: Option<usize>,
    anticipated: Option<AnticipatedRule>,
}

/// A key as text. Equal keys give equal text.
pub(crate) fn text_of(value: &Value) -> String {
    match value {
        Value::Text(text) => text.to_string(),
        Value::Int(integer) => integer.to_string(),
        Value::Double(number) => number.to_string(),
        Value::Bool(value) => value.to_string(),
        _ => String::new(),
    }
}

impl Cause<'_> {
    fn stamp(self, time: Timestamp) -> Stamp {
        let number = match self {
            Self::Event(reading) => reading.number,
            // A timer that was set for the present fires after the events of that instant.
            Self::Timers { since } if since == Some(time) => u64::MAX,
            Self::Timers { .. } => 0,
        };
        Stamp { time_ms: time.millis(), number }
    }
}

impl Reporter {
    pub(crate) fn new(
        program: &Program,
        site: &Site,
        set: &RuleSet,
        generations: &BTreeMap<String, u64>,
        partitions: u32,
    ) -> Self {
        let find_entity = |names: &[String]| names.iter().position(|name| *name == set.key_field);
        let rule = |rule: &plan::Rule| {
            let columns: Vec<_> = rule.output.columns.iter().map(|c| c.name.clone()).collect();
            let anticipation = rule.anticipation.as_ref().filter(|_| rule.reports);
            let anticipated = anticipation.map(|anticipation| AnticipatedRule {
                rule_set: set.name.clone(),
                rule_set_version: set.version,
                name: rule.name.clone(),
                generation: generations[&rule.name],
                sources: if *site == Site::Single { 1 } else { partitions },
                step_names: anticipation.steps.clone(),
                columns: columns.clone(),
                min_probability: anticipation.min_probability,
            });
            let keys = if let Placement::PerKey(keys) = &rule.placement { &**keys } else { &[] };
            Rule {
                entity_part: find_entity(keys),
                entity_column: find_entity(&columns),
                columns,
                anticipated,
            }
        };
        let rules = program.plan().iter().map(rule).collect();
        Self { set: set.name.clone(), version: set.version, is_local: *site == Site::Entity, rules }
    }

    pub(crate) fn anticipated(&self) -> impl Iterator<Item = &AnticipatedRule> {
        self.rules.iter().filter_map(|rule| rule.anticipated.as_ref())
    }

    pub(crate) fn report(
        &self,
        output: Output,
        program: &Program,
        cause: Cause,
        results: &mut Results,
    ) {
        let step = |time: Timestamp, attempt: u64, taken, state: AttemptState| Step {
            stamp: Some(cause.stamp(time)),
            time_ms: time.millis(),
            attempt,
            taken,
            state: state.into(),
            ..Step::default()
        };
        let (rule, step) = match output {
            Output::Match(row) => return results.add_match(self.to_match(row, program, cause)),
            Output::Retraction(row) => {
                let row = self.to_match(row, program, cause);
                return results.add_match(Match { retraction: true, alarm: None, ..row });
            }
            Output::Advance(Advance { row, attempt, taken, deadline, .. }) => {
                let step = Step {
                    entity: self.entity(row, cause),
                    deadline_ms: deadline.map(Timestamp::millis),
                    values: row.values.iter().map(portent_proto::to_wire).collect(),
                    ..step(row.time, attempt.into(), taken, AttemptState::Open)
                };
                (row.rule, step)
            }
            Output::Outcome(Outcome { rule, time, attempt, taken, fired, .. }) => {
                let state = if fired { AttemptState::Fired } else { AttemptState::Failed };
                (rule, step(time, attempt.into(), taken, state))
            }
            Output::Fault(Fault::EndlessFeedback { ty, .. }) => {
                let (set, ty) = (&self.set, &program.schemas()[ty].name);
                return results.add_fault(format!(
                    "the rules of `{set}` kept deriving `{ty}` events from one another, and the \
                     rest were dropped; give the loop a filter that ends it"
                ));
            }
            other => return results.add_fault(format!("{other:?}")),
        };
        if let Some(rule) = &self.rules[rule].anticipated {
            results.progress_of(rule).steps.push(step);
        }
    }

    fn to_match(&self, row: Row, program: &Program, cause: Cause) -> Match {
        let signal = |Alarm { sensor, quantity, level }: &Alarm| Signal {
            sensor: text_of(sensor.of(row.values)),
            quantity: text_of(quantity.of(row.values)),
            level: (level.of(row.values).as_double().unwrap_or(0.0).round() as u32)
                .min(Alarm::MAX_LEVEL as u32),
        };
        Match {
            rule_set: self.set.clone(),
            rule_set_version: self.version,
            rule: program.rule_name(row.rule).to_owned(),
            time_ms: row.time.millis(),
            entity: self.entity(row, cause),
            fields: portent_proto::fields(&self.rules[row.rule].columns, row.values),
            alarm: program.plan()[row.rule].alarm.as_ref().map(signal),
            ..Match::default()
        }
    }

    fn entity(&self, row: Row, cause: Cause) -> String {
        let Rule { entity_part, entity_column, .. } = self.rules[row.rule];
        let in_key = entity_part.and_then(|part| row.key.get(part));
        match (in_key.or(entity_column.map(|column| &row.values[column])), cause) {
            (Some(value), _) => text_of(value),
            (None, Cause::Event(reading)) if self.is_local => reading.entity.to_string(),
            (None, _) => String::new(),
        }
    }
}
