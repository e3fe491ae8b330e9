//! Runs a why query: feeds past events to the rule in question (the *traced* rule), and gathers the
//! findings.

use portent_event::{Batch, Period, Record, Timestamp};
use portent_plan::{PredictionRole, Program, Site, TracePlan};

use super::entity::TargetEntity;
use super::explanation::{Explanation, Finding, FindingKind, FindingLog};
use super::traced_rule::TracedRule;
use crate::collections::earliest;
use crate::context::{Evidence, Output};
use crate::exec::engine::Engine;
use crate::state::carryover::Carryover;

/// The most distinct times at which timers may fire between two events. Beyond that the query gives
/// up, since a periodic timer could keep it busy for hours if the requested moment is years after
/// the last event.
const MAX_INSTANTS_BETWEEN_EVENTS: usize = 200_000;

/// What a [`WhyQuery`] is to find out.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WhyRequest {
    /// The rule's name.
    pub rule: String,
    /// The entity to explain: a value of the key field, or of the rule's own key. With `None`, the
    /// query covers all events.
    pub entity: Option<String>,
    /// The field that names an event's entity.
    pub key_field: Option<String>,
    /// The moment to explain. Events at exactly that time are included. With `None`, the time of
    /// the last record.
    pub at: Option<Timestamp>,
}

/// Why a [`WhyRequest`] has no answer.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WhyError {
    /// The rule does not exist. The fields are the requested name, and a list of the valid names.
    #[error("there is no rule `{0}`; there are {1}")]
    UnknownRule(String, String),
    /// The rule reads predictions, which are not stored.
    #[error("`{0}` reads predictions, which cannot be worked out again")]
    ReadsPredictions(String),
    /// The rule uses what why queries cannot trace: a store, an output clause or `match_recognize`.
    #[error(
        "`{0}` joins, looks up, recognizes or holds back rows, which only the evidence of its alarms accounts for"
    )]
    NotTraceable(String),
    /// An entity was asked about, but no field tells one entity's events from another's.
    #[error("`{0}` has no key and there is no key field, so no event belongs to an entity")]
    NoEntities(String),
}

/// Answers a [`WhyRequest`], from the past records that it is given one by one.
pub struct WhyQuery {
    request: WhyRequest,
    upstream: Upstream,
    traced: TracedRule,
    /// The name and program of the traced rule's group, for deciding if an edit keeps its state.
    group: (String, Program),
    log: FindingLog,
    /// Whether a record after the requested moment has arrived, so that the rest are ignored.
    is_over: bool,
}

/// Runs the rules that derive the traced rule's input events.
struct Upstream {
    program: Program,
    engine: Engine,
    /// The number of the first pass-through rule. Each rule from there on outputs the events of one
    /// type that the traced rule reads.
    first_pass_through: usize,
    /// A reused buffer for the events that the pass-through rules output for one record.
    events: Batch,
}

impl WhyQuery {
    /// Creates a query, to which [`Self::handle`] then gives the past records.
    pub fn new(program: &Program, request: WhyRequest) -> Result<Self, WhyError> {
        let name = || request.rule.clone();
        let rules = program.rules().iter().enumerate();
        let rules = rules.filter(|(_, rule)| rule.role != PredictionRole::Forwarder);
        let Some((number, rule)) = rules.clone().find(|(_, it)| it.name == request.rule) else {
            let names = Vec::from_iter(rules.map(|(_, rule)| format!("`{}`", rule.name)));
            let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            return Err(WhyError::UnknownRule(name(), names));
        };
        if rule.role == PredictionRole::Reader {
            return Err(WhyError::ReadsPredictions(name()));
        } else if !rule.is_traceable() {
            return Err(WhyError::NotTraceable(name()));
        }
        let mut groups = program.groups(request.key_field.as_deref()).into_iter();
        let group = groups.find(|group| group.rules.iter().any(|(own, _)| *own == number));
        let group = group.expect("every rule is in a group");
        let entity = TargetEntity::new(&request, program, rule, group.site == Site::Entity);
        let entity = entity.ok_or_else(|| WhyError::NoEntities(name()))?;
        let rules_of_group = program.for_group(&group);
        let TracePlan { upstream, first_pass_through, traced } = rules_of_group.trace_plan(rule);
        let engine = Engine::new(&upstream, &Default::default());
        Ok(Self {
            upstream: Upstream {
                program: upstream,
                engine,
                first_pass_through,
                events: Batch::default(),
            },
            traced: TracedRule::new(traced, &rules_of_group, entity),
            group: (group.name, rules_of_group),
            log: FindingLog::default(),
            is_over: false,
            request,
        })
    }

    /// Whether the rule is local, so that the caller may omit other entities' events.
    pub fn is_local(&self) -> bool {
        self.traced.entity.is_local
    }

    /// Switches to an edited version of the rules. They keep or lose their state just as they do
    /// when the edit is deployed.
    pub fn edit(&mut self, program: &Program) -> Result<(), WhyError> {
        let mut next = Self::new(program, self.request.clone())?;
        let Upstream { program: old, engine, .. } = &self.upstream;
        next.upstream.engine = engine.edited(old, &next.upstream.program);
        let ((old_name, old_rules), (new_name, new_rules)) = (&self.group, &next.group);
        if old_name == new_name
            && Carryover::between(old_rules, new_rules).keeps(&self.request.rule)
        {
            next.traced.take_over(&self.traced);
        } else if let Some(now) = engine.now() {
            next.traced.advance(now, &mut self.log);
            self.note(FindingKind::Reset);
        }
        next.traced.seen_types = std::mem::take(&mut self.traced.seen_types);
        *self = Self { log: std::mem::take(&mut self.log), is_over: self.is_over, ..next };
        Ok(())
    }

    /// Processes the next past record, as [`Engine::handle`] does. Ignores records after the
    /// requested moment.
    pub fn handle(&mut self, record: Record<'_>) {
        self.is_over |= self.request.at.is_some_and(|at| record.time > at);
        if !self.is_over && self.run_timers(record.time) {
            self.run_record(record);
        }
    }

    /// Fires the timers before `until` one instant at a time, so that their results never pile up.
    /// Returns false if it gave up, which ends the query at the time that it had reached.
    fn run_timers(&mut self, until: Timestamp) -> bool {
        for _ in 0..MAX_INSTANTS_BETWEEN_EVENTS {
            let due =
                earliest(self.upstream.engine.scheduler.timers.next_due(), self.traced.next_due());
            let soonest = self.upstream.engine.now().map(|now| now + Period::from_millis(1));
            let Some(time) = due.and(due.max(soonest)).filter(|time| *time < until) else {
                return true;
            };
            self.run_record(Record { time, event: None });
        }
        (self.request.at, self.is_over) = (self.upstream.engine.now(), true);
        self.note(FindingKind::Abandoned);
        false
    }

    /// Records a finding about the whole rule, at the current time.
    fn note(&mut self, kind: FindingKind) {
        let now = self.upstream.engine.now().unwrap_or_default();
        let finding = Finding::new(kind, &self.request.rule, now, Evidence::default());
        self.log.findings.note(Vec::new(), finding);
    }

    /// Runs a record through the upstream rules, and gives the resulting events to the traced rule.
    fn run_record(&mut self, record: Record<'_>) {
        let entity = &self.traced.entity;
        let event = record.event.filter(|event| !entity.is_local || entity.may_own(*event));
        let Upstream { program, engine, first_pass_through, events } = &mut self.upstream;
        events.clear();
        engine.handle(Record { event, ..record }, &mut |output| {
            if let Output::Match(row) = output
                && row.rule >= *first_pass_through
            {
                let ty = program.rules()[row.rule].inputs[0].ty;
                events.push_event(row.time, ty, row.values.iter().cloned());
            }
        });
        for Record { time, event } in events.iter() {
            self.traced.advance(time, &mut self.log);
            event.into_iter().for_each(|event| self.traced.handle(event, time, &mut self.log));
        }
        self.traced.advance(record.time, &mut self.log);
    }

    /// Advances time to the requested moment, and returns the explanation.
    pub fn finish(mut self) -> Explanation {
        let time = self.request.at.or(self.upstream.engine.now()).unwrap_or_default();
        self.is_over = false;
        self.handle(Record { time, event: None });
        let time = self.request.at.unwrap_or(time);
        let FindingLog { mut explanation, findings } = self.log;
        (explanation.time, explanation.findings) = (time, findings.into_findings().collect());
        self.traced.conclude(&mut explanation);
        explanation
    }
}
