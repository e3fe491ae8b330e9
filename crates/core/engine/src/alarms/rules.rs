//! Turns an engine's matches and verdicts into updates of alarm conditions. The matcher, `portent
//! run` and backtests all use this code, and so agree.

use hashbrown::HashMap;
use portent_alarm::{Basis, Conditions, FleetConditions, ScopedVerdict, Signal, Transition};
use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, EvaluatedOn, Program};

use crate::context::{ConditionVerdict, Fault, Loss, Output, Row};
use crate::exec::engine::Engine;

/// The rules of a program that raise or clear alarms. The engine needs
/// [`Options::verdicts`](crate::Options::verdicts).
///
/// For each record, call [`Self::watch`], then [`Conditions::note_event`], then
/// [`Self::handle_output`] with each output of the engine, and finally [`Conditions::advance`].
pub struct AlarmRules {
    /// Each rule's name and alarm, by rule number. `None` if it neither raises nor clears alarms.
    rules: Vec<Option<(String, plan::AlarmSpec)>>,
    /// The number of each rule that raises or clears alarms, by name.
    numbers: HashMap<String, usize>,
    /// For each rule number, the numbers of the rules whose alarms depend on that rule's state.
    dependents: Vec<Vec<usize>>,
}

/// Alarms that might end only because a rule has lost state, and so must not count as cleared.
pub struct AlarmsInDoubt<'a> {
    /// The number of the rule that has lost state.
    pub lost_rule: usize,
    /// The key whose state was lost. Empty if it may be any key.
    pub key: &'a [Value],
    /// The entity whose event created the key, if the key itself names no entity and this is known.
    pub opener: Option<&'a Value>,
    /// The names of the rules whose alarms are in doubt.
    pub rules: Vec<&'a str>,
}

impl AlarmRules {
    /// Collects a program's alarm rules.
    pub fn new(program: &Program) -> Self {
        let rules = Vec::from_iter(program.rules().iter().map(|rule| {
            rule.alarm.clone().filter(|_| rule.is_reported).map(|alarm| (rule.name.clone(), alarm))
        }));
        let named = rules.iter().zip(0..);
        let numbers = named.filter_map(|(rule, number)| Some((rule.as_ref()?.0.clone(), number)));
        let numbers = HashMap::from_iter(numbers);
        let sources = 0..if numbers.is_empty() { 0 } else { rules.len() };
        let dependents = sources.map(|rule| program.alarms_depending_on(rule)).collect();
        Self { numbers, rules, dependents }
    }

    /// Whether no rule raises or clears alarms.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty()
    }

    /// Makes the engine give verdicts for the rules that one entity's `conditions` need.
    #[inline]
    pub fn watch<T>(&self, conditions: &Conditions<T>, engine: &mut Engine) {
        match conditions.is_empty() {
            true => engine.watch([]),
            false => self.watch_named(conditions.watched_rules(), engine),
        }
    }

    /// Now and then, resets the watched rules to those that any entity in `fleet` needs. Most calls
    /// do nothing. In between, rules become watched as they match, so none that is needed is
    /// missed.
    #[inline]
    pub fn watch_fleet<T>(&self, fleet: &mut FleetConditions<T>, engine: &mut Engine) {
        fleet.scan_watched_rules().into_iter().for_each(|names| self.watch_named(names, engine));
    }

    /// Applies one output of the engine to the conditions of the entity that is being processed.
    #[inline]
    pub fn handle_output<T: Clone>(
        &self,
        conditions: &mut Conditions<T>,
        output: Output,
        detail: impl FnOnce(Row) -> T,
        emit: &mut dyn FnMut(Transition<T>),
    ) {
        match output {
            Output::Match(row) if let Some((rule, signal)) = self.signal(row) => {
                conditions.handle_match(rule, signal, row.time, || detail(row), emit)
            }
            Output::Verdict(verdict) if self.is_arrival(verdict) => {
                if let Some((rule, scoped)) = self.new_group(Some(conditions), verdict) {
                    conditions.note_group(rule, &scoped, verdict.row.time);
                }
            }
            Output::Verdict(verdict) if let Some((rule, scoped)) = self.scoped_verdict(verdict) => {
                conditions.handle_verdict(rule, &scoped, verdict.row.time, emit)
            }
            Output::Loss(loss) if let Some((rule, scope)) = self.alarms_to_close(loss) => {
                conditions.handle_eviction(rule, &scope, loss.row.time, emit)
            }
            _ => {}
        }
    }

    /// Applies one output of the engine to the alarm conditions of a fleet: many entities that
    /// share the engine's clock. `entity` returns the name of a row's entity.
    #[inline]
    pub fn handle_fleet_output<T: Clone>(
        &self,
        fleet: &mut FleetConditions<T>,
        output: Output,
        entity: impl FnOnce(Row) -> String,
        detail: impl FnOnce(Row) -> T,
        emit: &mut dyn FnMut(&str, Transition<T>),
    ) {
        match output {
            Output::Match(row) if let Some((rule, signal)) = self.signal(row) => {
                fleet.handle_match((&entity(row), rule), signal, row.time, || detail(row), emit)
            }
            Output::Verdict(verdict) => {
                let entity = entity(verdict.row);
                if self.is_arrival(verdict) {
                    if let Some((rule, scoped)) = self.new_group(fleet.get(&entity), verdict) {
                        fleet.note_group((&entity, rule), &scoped, verdict.row.time);
                    }
                } else if !fleet.is_idle(&entity)
                    && let Some((rule, scoped)) = self.scoped_verdict(verdict)
                {
                    fleet.handle_verdict((&entity, rule), &scoped, verdict.row.time, emit);
                }
            }
            Output::Loss(loss) if let Some((rule, scope)) = self.alarms_to_close(loss) => {
                fleet.handle_eviction((&entity(loss.row), rule), &scope, loss.row.time, emit)
            }
            _ => {}
        }
    }

    /// Adapts an entity's conditions to this version of the program, after an edit. `has_restarted`
    /// says, by rule number, whether a rule is new or has lost its state.
    pub fn apply_edit<T: Clone>(
        &self,
        conditions: &mut Conditions<T>,
        time: Timestamp,
        has_restarted: impl Fn(usize) -> bool,
        emit: &mut dyn FnMut(Transition<T>),
    ) {
        let policy_of = |name: &str| Some(self.raising(*self.numbers.get(name)?)?.1.policy);
        conditions.keep_rules(policy_of, time, emit);
        let restarted = (0..self.rules.len()).filter(|number| has_restarted(*number));
        self.note_empty_windows(conditions, restarted, time);
    }

    /// Notes that the windows of `rules` start empty at `time`, so that the rules raise no alarm
    /// for lack of events while the windows fill.
    pub fn note_empty_windows<T: Clone>(
        &self,
        conditions: &mut Conditions<T>,
        rules: impl Iterator<Item = usize>,
        time: Timestamp,
    ) {
        for (name, alarm) in rules.filter_map(|rule| self.raising(rule)) {
            if let Basis::Lack { .. } = alarm.policy.basis {
                conditions.restart_rule(name, time);
            }
        }
    }

    /// A rule's name and alarm. `None` if it raises no alarm.
    fn raising(&self, rule: usize) -> Option<&(String, plan::AlarmSpec)> {
        self.rules[rule].as_ref().filter(|(_, alarm)| alarm.level.is_some())
    }

    /// Adapts the conditions of every entity in a fleet to this version of the program.
    pub fn apply_edit_to_fleet<T: Clone>(
        &self,
        fleet: &mut FleetConditions<T>,
        time: Timestamp,
        has_restarted: impl Fn(usize) -> bool,
        emit: &mut dyn FnMut(&str, Transition<T>),
    ) {
        fleet.advance(time, emit);
        fleet.edit_all(emit, |it, emit| self.apply_edit(it, time, &has_restarted, emit));
    }

    /// For a loss of state that closes alarms: the rule's name, and a [`ScopedVerdict`] that selects
    /// the alarms to close. `None` if the loss closes no alarm.
    pub fn alarms_to_close(&self, loss: Loss) -> Option<(&str, ScopedVerdict)> {
        let Loss { row, known, closes_alarms, .. } = loss;
        let (name, alarm) = self.rules.get(row.rule)?.as_ref().filter(|_| closes_alarms)?;
        Some((name, alarm.verdict_scope(row.values, |column| known[column])))
    }

    /// The alarms that are in doubt because of the lost state that `output` reports. Alarms that
    /// the loss closes are left out. `None` for other kinds of output.
    #[inline]
    pub fn alarms_in_doubt<'a>(&'a self, output: Output<'a>) -> Option<AlarmsInDoubt<'a>> {
        let (source, key, opener, spared) = match output {
            Output::Loss(Loss { row, opener, closes_alarms, .. }) => {
                (row.rule, row.key, opener, closes_alarms.then_some(row.rule))
            }
            Output::Fault(Fault::Suspended { rule, .. } | Fault::StateLost { rule }) => {
                (rule, &[][..], None, None)
            }
            _ => return None,
        };
        let doubted = self.dependents.get(source)?.iter().filter(|rule| spared != Some(**rule));
        let rules = doubted.filter_map(|rule| Some(self.rules[*rule].as_ref()?.0.as_str()));
        Some(AlarmsInDoubt { lost_rule: source, key, opener, rules: rules.collect() })
    }

    /// Makes the engine give verdicts for only the rules with these names.
    fn watch_named<'a>(&self, names: impl IntoIterator<Item = &'a str>, engine: &mut Engine) {
        engine.watch(names.into_iter().filter_map(|name| self.numbers.get(name).copied()));
    }

    /// The name of a match's rule, and what the match means for alarms. `None` if the rule neither
    /// raises nor clears any.
    fn signal(&self, row: Row) -> Option<(&str, Signal)> {
        let (name, alarm) = self.rules.get(row.rule)?.as_ref()?;
        Some((name, alarm.signal(row.values)))
    }

    /// Whether a verdict only announces an event's arrival in a group, and judges no condition.
    fn is_arrival(&self, ConditionVerdict { row, criterion, .. }: ConditionVerdict) -> bool {
        let Some(Some((_, alarm))) = self.rules.get(row.rule) else { return false };
        alarm.criteria[criterion].evaluated_on == EvaluatedOn::Arrival
    }

    /// For a verdict that announces a group's first event: the rule's name, and a [`ScopedVerdict`]
    /// that identifies the group. `None` if `conditions` already know the group.
    fn new_group<T>(
        &self,
        conditions: Option<&Conditions<T>>,
        verdict: ConditionVerdict,
    ) -> Option<(&str, ScopedVerdict)> {
        let (name, _) = self.rules[verdict.row.rule].as_ref()?;
        let is_new = !conditions.is_some_and(|it| it.knows_group(name, verdict.series));
        is_new.then(|| self.scoped_verdict(verdict)).flatten()
    }

    /// Converts a verdict to its rule's name and a [`ScopedVerdict`]. `None` if there is no alarm.
    fn scoped_verdict(&self, verdict: ConditionVerdict) -> Option<(&str, ScopedVerdict)> {
        let ConditionVerdict { row, verdict, criterion, series } = verdict;
        let (name, alarm) = self.rules.get(row.rule)?.as_ref()?;
        Some((name, alarm.scoped_verdict(&alarm.criteria[criterion], row.values, verdict, series)))
    }
}
