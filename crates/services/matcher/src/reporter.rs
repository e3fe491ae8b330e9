//! Converts an engine's output into matches, progress for the predictor, and reports of faults.

use std::sync::Arc;

use portent_engine::{Advance, Fault, Margins, Outcome, Output, Row};
use portent_event::{Event, Reading, Timestamp, Value};
use portent_plan::{self as plan, Placement, PredictionRole, Program, Site};
use portent_proto::event::v1::Stamp;
use portent_proto::r#match::v1::{Match, Signal};
use portent_proto::progress::v1::{AnticipatedRule, AttemptState, Step};
use portent_proto::text_of;
use portent_runtime::telemetry::count_evictions;

use crate::compiled::GroupSpec;
use crate::limits::shortage;
use crate::results::Results;
use crate::rule_result::{ForecastRule, RuleResult};

/// How often the alarm sink is sent the live clock's time.
const TICK_INTERVAL_MS: i64 = 5_000;

/// What made an engine run: an event, or the passing of time. It decides where the output falls in
/// the order of all events.
#[derive(Clone, Copy)]
pub(crate) enum RunTrigger<'a> {
    Event(&'a Reading),
    /// The clock has advanced, and may fire timers. `since` is its previous time, if known.
    Timers {
        since: Option<Timestamp>,
    },
}

/// Converts the engine output of one rule group into results.
pub(crate) struct Reporter {
    rule_set: String,
    rule_set_version: u64,
    /// How the group is divided among partitions: by entity, by another key, or not at all.
    site: Site,
    rules: Vec<RuleInfo>,
    /// The names of the group's rules that raise alarms.
    alarm_rules: Vec<String>,
    /// The current event's routing key: the value that chose its partition. Set only for a group
    /// that is divided by a key other than the entity.
    event_key: Option<Value>,
}

/// What the reporter needs to know about one rule to convert its output.
struct RuleInfo {
    /// The names of the rule's output columns.
    columns: Vec<String>,
    /// The index of the entity among the values of the rule's key.
    entity_part: Option<usize>,
    /// The index of the entity among the rule's output columns.
    entity_column: Option<usize>,
    /// The index of the routing key (the value that chooses the partition) among the values of the
    /// rule's key.
    shard_part: Option<usize>,
    /// The index of the routing key among the rule's output columns.
    shard_column: Option<usize>,
    /// Set if the rule's progress is sent to the predictor.
    forecast: Option<Arc<ForecastRule>>,
}

impl RunTrigger<'_> {
    /// The stamp (the position in the order of all events) of an output that this trigger caused at
    /// `time`.
    fn stamp(self, time: Timestamp) -> Stamp {
        let number = match self {
            Self::Event(reading) => reading.number,
            // A timer that was set for the current instant fires after that instant's events.
            Self::Timers { since } if since == Some(time) => u64::MAX,
            Self::Timers { .. } => 0,
        };
        Stamp { time_ms: time.millis(), number }
    }
}

impl Reporter {
    pub(crate) fn new(spec: &GroupSpec, partitions: u32) -> Self {
        let GroupSpec { set, plan, program, generations } = *spec;
        let plan::RuleGroup { site, rules, key_choices: choices, .. } = plan;
        let find_entity = |names: &[String]| names.iter().position(|name| *name == set.key_field);
        let rule = |(rule, (number, _)): (&plan::Rule, &(usize, String))| {
            let columns: Vec<_> = rule.output.columns.iter().map(|c| c.name.clone()).collect();
            let is_tap = rule.role == PredictionRole::Forwarder;
            let outline = rule.forecast().map(|anticipation| anticipation.outline.clone());
            let anticipated =
                outline.or(is_tap.then(Default::default)).map(|outline| AnticipatedRule {
                    feeds: is_tap || rule.role == PredictionRole::Producer,
                    is_tap,
                    rule_set: set.name.clone(),
                    rule_set_version: set.version,
                    name: rule.name.clone(),
                    generation: generations[&rule.name],
                    sources: if *site == Site::Single { 1 } else { partitions },
                    columns: columns.clone(),
                    ..AnticipatedRule::of(&outline)
                });
            let keys = if let Placement::PerKey(keys) = &rule.placement { &**keys } else { &[] };
            let choice = choices.get(number).copied();
            let holds_choice =
                |column: &usize| choice.is_some() && rule.key_choice_of(*column) == choice;
            RuleInfo {
                shard_part: choice.filter(|_| !keys.is_empty()),
                shard_column: (0..columns.len()).find(holds_choice),
                entity_part: find_entity(keys),
                entity_column: find_entity(&columns),
                columns,
                forecast: anticipated.map(ForecastRule::of),
            }
        };
        let rules = program.rules().iter().zip(rules).map(rule).collect();
        let raising =
            program.rules().iter().filter(|rule| rule.is_reported && rule.alarm.is_some());
        let alarm_rules = raising.map(|rule| rule.name.clone()).collect();
        let (rule_set, rule_set_version) = (set.name.clone(), set.version);
        Self { rule_set, rule_set_version, site: site.clone(), rules, event_key: None, alarm_rules }
    }

    /// Remembers a forwarded event's routing key. Called before the event runs.
    pub(crate) fn note_event(&mut self, event: Event) {
        if let Site::Keyed(slots) = &self.site {
            self.event_key = slots.get(&event.ty).map(|slot| event.values[*slot].clone());
        }
    }

    pub(crate) fn alarm_rules(&self) -> impl Iterator<Item = &str> {
        self.alarm_rules.iter().map(String::as_str)
    }

    /// How often the alarm sink needs the live clock's time. `None` if these rules raise no alarms.
    pub(crate) fn tick_interval_ms(&self) -> Option<i64> {
        (!self.alarm_rules.is_empty()).then_some(TICK_INTERVAL_MS)
    }

    pub(crate) fn rule_set(&self) -> &str {
        &self.rule_set
    }

    /// The group's rules whose progress is sent to the predictor.
    pub(crate) fn forecast_rules(&self) -> impl Iterator<Item = &Arc<ForecastRule>> {
        self.rules.iter().filter_map(|rule| rule.forecast.as_ref())
    }

    /// Adds one output of the engine to `results`. For a match of an alarm rule, `is_tracked` is
    /// true if the matcher decides when the alarm begins and ends, and false if the alarm sink
    /// does.
    pub(crate) fn report(
        &self,
        output: Output,
        program: &Program,
        trigger: RunTrigger,
        is_tracked: bool,
        results: &mut Results,
    ) {
        let step = |time: Timestamp, attempt: u64, taken, state: AttemptState| Step {
            stamp: Some(trigger.stamp(time)),
            time_ms: time.millis(),
            attempt,
            taken,
            state: state.into(),
            ..Step::default()
        };
        let wire = |values: &[Value]| values.iter().map(portent_proto::to_wire).collect();
        let preview = |row: Row, pending, subject, step: Step| {
            let rule = &program.rules()[row.rule];
            let warns = rule.forecast().is_some_and(|anticipation| anticipation.is_requested);
            let alarm =
                rule.alarm.as_ref().filter(|_| warns).map(|alarm| Signal::of(alarm, row.values));
            let (entity, values) = (self.entity(row, trigger), wire(row.values));
            (row.rule, Step { entity, values, pending, subject, alarm, ..step })
        };
        let (rule, step) = match output {
            Output::Match(row) => {
                let mut row = self.to_match(row, program, trigger);
                row.alarm.iter_mut().for_each(|signal| signal.tracked = is_tracked);
                return results.add(RuleResult::Match(row));
            }
            Output::Verdict(_) | Output::Loss(_) => return,
            Output::Retraction(row) => {
                let row = self.to_match(row, program, trigger);
                let retraction = Match { retraction: true, alarm: None, ..row };
                return results.add(RuleResult::Match(retraction));
            }
            Output::Advance(Advance { row, attempt, taken, deadline, pending, event, .. }) => {
                let open = step(row.time, attempt.into(), taken, AttemptState::Open);
                let deadline_ms = deadline.map(Timestamp::millis);
                let step = Step { deadline_ms, event: wire(event), ..open };
                preview(row, pending, row.key_digest(), step)
            }
            Output::Outcome(end @ Outcome { rule, time, attempt, taken, fired, .. }) => {
                let state = if fired { AttemptState::Fired } else { AttemptState::Failed };
                let step = step(time, attempt.into(), taken, state);
                (rule, Step { values: wire(end.values), subject: end.key_digest, ..step })
            }
            Output::Margins(Margins { row, pending, series, margins, holds, .. }) => {
                let state = if holds { AttemptState::Holding } else { AttemptState::Quiet };
                let step = Step { margins: margins.into(), ..step(row.time, 0, 0, state) };
                preview(row, pending, series, step)
            }
            Output::Firing { row, series } => {
                preview(row, 0, series, step(row.time, 0, 0, AttemptState::Firing))
            }
            Output::Tap(row) => preview(row, 0, 0, step(row.time, 0, 0, AttemptState::Tapped)),
            Output::Fault(Fault::EndlessFeedback { ty, .. }) => {
                let (set, ty) = (&self.rule_set, &program.schemas()[ty].name);
                return results.add_fault(format!(
                    "the rules of `{set}` kept deriving `{ty}` events from one another, and the \
                     rest were dropped; give the loop a filter that ends it"
                ));
            }
            Output::Eviction { rule, evicted } => {
                results.needs_report = true;
                let name = program.rule_name(rule);
                return count_evictions(&self.rule_set, name, evicted.keys, evicted.attempts);
            }
            Output::Shortage { rule, entity, exceeded } => {
                let (rule, entity) = (&program.rules()[rule], entity.map(text_of));
                let reason = exceeded.to_string();
                return results.add_shortage(shortage(
                    &self.rule_set,
                    rule,
                    entity.as_deref(),
                    reason,
                ));
            }
            Output::Fault(Fault::Suspended { rule, suspension }) => {
                results.needs_report = true;
                let (set, name) = (&self.rule_set, program.rule_name(rule));
                return results
                    .add_fault(format!("`{name}` of `{set}` was suspended: {suspension}"));
            }
            Output::Fault(Fault::StateLost { rule }) => {
                let (set, rule) = (&self.rule_set, &program.rules()[rule]);
                let (name, reason) = (rule.statement_name(), Fault::STATE_LOST_CAUSE);
                results.add_fault(format!("`{name}` of `{set}` has lost its state: {reason}"));
                let mut loss = shortage(set, rule, None, reason.to_owned());
                loss.lost_at_upgrade = true;
                return results.add_shortage(loss);
            }
            other => return results.add_fault(format!("{other:?}")),
        };
        if let Some(rule) = &self.rules[rule].forecast {
            results.add(RuleResult::Step(rule.clone(), step));
        }
    }

    pub(crate) fn to_match(&self, row: Row, program: &Program, trigger: RunTrigger) -> Match {
        let alarm = program.rules()[row.rule].alarm.as_ref();
        Match {
            rule_set: self.rule_set.clone(),
            rule_set_version: self.rule_set_version,
            rule: program.rule_name(row.rule).to_owned(),
            time_ms: row.time.millis(),
            entity: self.entity(row, trigger),
            fields: portent_proto::fields(&self.rules[row.rule].columns, row.values),
            alarm: alarm.map(|alarm| Signal::of(alarm, row.values)),
            shard: alarm.map(|_| self.shard(row, trigger)).unwrap_or_default(),
            evidence: row.evidence.map(portent_convert::evidence_message),
            ..Match::default()
        }
    }

    /// The row's routing key as text, whose hash gives its partition for any number of partitions.
    /// It is empty if a timer caused the row, and the row does not carry the routing key.
    fn shard(&self, row: Row, trigger: RunTrigger) -> String {
        let RuleInfo { shard_part, shard_column, .. } = self.rules[row.rule];
        let in_key = shard_part.and_then(|part| row.key.get(part));
        match (&self.site, trigger, in_key.or(shard_column.map(|column| &row.values[column]))) {
            (Site::Single, ..) => self.rule_set.clone(),
            (_, _, Some(value)) => text_of(value),
            (Site::Entity, RunTrigger::Event(reading), None) => reading.entity.to_string(),
            (Site::Keyed(_), RunTrigger::Event(_), None) if let Some(key) = &self.event_key => {
                text_of(key)
            }
            (Site::Keyed(_), RunTrigger::Timers { .. }, None) => String::new(),
            _ => self.entity(row, trigger),
        }
    }

    /// The entity that a row names, or else, for a local rule, the triggering event's entity.
    pub(crate) fn entity(&self, row: Row, trigger: RunTrigger) -> String {
        let RuleInfo { entity_part, entity_column, .. } = self.rules[row.rule];
        let in_key = entity_part.and_then(|part| row.key.get(part));
        match (in_key.or(entity_column.map(|column| &row.values[column])), trigger) {
            (Some(value), _) => text_of(value),
            (None, RunTrigger::Event(reading)) if self.site == Site::Entity => {
                reading.entity.to_string()
            }
            (None, _) => String::new(),
        }
    }
}
