//! Chooses the rules to score (the *target*), and the labels and the events (*samples*) to score
//! them on.

use portent_event::{Event, Period, Type};
use portent_plan::{AggregateFunction, Comparison, Expr, Input, MatchSpec, Op, Program};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, quote_names};
use crate::labels::{Label, Labels, is_same_name, name_letters};
use crate::parameters::Parameters;
use crate::rules::RuleSet;

/// Which rule's matches are scored as alarms, and against which labels.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Scoring {
    /// The rule whose matches are the alarms. By default it is the rule with the same name as the
    /// labels' kind, if they have just one, or else every rule that reports.
    pub rule: Option<String>,
    /// The kind of label to score against. By default, the kind named like the rule, or else all.
    pub kind: Option<String>,
    /// The time by which each label's period is extended at both ends.
    pub tolerance: Period,
}

/// The rules whose matches are scored as alarms.
pub(crate) struct Target<'a> {
    pub(crate) rules: &'a RuleSet,
    pub(crate) scoring: &'a Scoring,
    /// The names of the rules that are scored.
    pub(crate) names: Vec<String>,
    /// The untuned program, [reduced](isolate) to the rules in `names` and those that feed them.
    pub(crate) program: Program,
}

/// Decides which events are samples: those of the types that the rules read, and of the sensors
/// that they name.
pub(crate) struct Sampler(Vec<Input>);

impl<'a> Target<'a> {
    pub(crate) fn new(rules: &'a RuleSet, labels: &Labels, scoring: &'a Scoring) -> Result<Self> {
        let program = rules.program();
        let reporting: Vec<String> =
            program.reporting_rules().map(|rule| program.rule_name(rule).to_owned()).collect();
        if reporting.is_empty() {
            return Err(Error::Invalid("the file has no rule that reports".to_owned()));
        }
        if let Some(name) = scoring.rule.as_ref().filter(|name| !reporting.contains(name)) {
            let (name, known) = (quote_names([name]), quote_names(&reporting));
            return Err(Error::Invalid(format!("there is no rule {name}; choose from {known}")));
        }
        let kinds = kinds(labels);
        let kind =
            scoring.kind.as_deref().or(if let [only] = kinds[..] { Some(only) } else { None });
        let named = reporting.iter().find(|name| kind.is_some_and(|kind| is_same_name(name, kind)));
        let chosen = scoring.rule.as_ref().or(named);
        let names = chosen.map(|name| vec![name.clone()]).unwrap_or(reporting);
        Ok(Self { rules, scoring, program: isolate(&names, program.clone()), names })
    }

    /// Like [`RuleSet::compile`], but [isolates](isolate) the target's rules.
    pub(crate) fn compile(&self, values: &Parameters, unfolded: &[String]) -> Result<Program> {
        Ok(isolate(&self.names, self.rules.compile(values, unfolded)?))
    }

    /// Selects the labels of the kind that is scored. Also returns any warnings for the user.
    pub(crate) fn labels<'l>(&self, labels: &'l Labels) -> Result<(Vec<&'l Label>, Vec<String>)> {
        let (scoring, kinds) = (self.scoring, kinds(labels));
        let mut warnings = labels.warnings.clone();
        let same_name = match self.names.as_slice() {
            [name] => kinds.iter().copied().find(|kind| is_same_name(name, kind)),
            _ => None,
        };
        let Some(kind) = scoring.kind.as_deref().or(same_name) else {
            if kinds.len() > 1 {
                let kinds = quote_names(kinds);
                warnings.push(format!("labels of every kind count: {kinds}; choose with --kind"));
            }
            return Ok((labels.items.iter().collect(), warnings));
        };
        let is_wanted = |label: &&Label| {
            label.kind.as_deref().map_or(scoring.kind.is_none(), |own| is_same_name(own, kind))
        };
        let chosen: Vec<&Label> = labels.items.iter().filter(is_wanted).collect();
        if chosen.is_empty() {
            let known = if kinds.is_empty() { "none".to_owned() } else { quote_names(kinds) };
            let kind = quote_names([kind]);
            return Err(Error::Labels(format!("no label is of the kind {kind}; kinds: {known}")));
        }
        Ok((chosen, warnings))
    }
}

/// Reduces a program to the named rules and the rules that feed them, without their source text.
/// Only the named rules still report their matches.
pub(crate) fn isolate(names: &[String], mut program: Program) -> Program {
    let rules = program.rules_mut();
    rules.iter_mut().for_each(|rule| rule.is_reported &= names.contains(&rule.name));
    let mut needed: Vec<bool> = rules.iter().map(|rule| rule.is_reported).collect();
    let mut pending: Vec<usize> = (0..rules.len()).filter(|&rule| needed[rule]).collect();
    while let Some(reader) = pending.pop() {
        for (number, rule) in rules.iter().enumerate() {
            if !needed[number] && rule.feeds(&rules[reader]) {
                needed[number] = true;
                pending.push(number);
            }
        }
    }
    let mut needed = needed.into_iter();
    rules.retain(|_| needed.next() == Some(true));
    // Clear each rule's source text. It contains the thresholds' values, so `space::fingerprint`
    // would otherwise tell equal plans apart.
    rules.iter_mut().for_each(|rule| rule.text = Default::default());
    program
}

/// Whether some rule is a pattern, a `CONDITION` or a `match_recognize`.
pub(crate) fn has_sequence(program: &Program) -> bool {
    let mut rules = program.rules().iter();
    rules.any(|rule| !matches!(rule.matching, MatchSpec::Stream | MatchSpec::Join(_)))
}

/// Whether some rule is designed to match only once for many events: it has a pattern, a batch
/// window, an output rate or `count(*) = 1`.
pub(crate) fn reports_once(program: &Program) -> bool {
    let is_count =
        |expr: &Expr| matches!(expr.op, Op::Aggregate { function: AggregateFunction::Count, .. });
    let picks_a_count =
        |expr: &Expr| expr.op == Op::Compare(Comparison::Equal) && expr.args.iter().any(is_count);
    has_sequence(program)
        || program.rules().iter().any(|rule| {
            rule.windowing.windows.batch().is_some()
                || rule.output.has_state()
                || rule.output.having.iter().flat_map(Expr::walk).any(picks_a_count)
        })
}

fn kinds(labels: &Labels) -> Vec<&str> {
    let mut kinds: Vec<&str> = labels.items.iter().filter_map(|l| l.kind.as_deref()).collect();
    kinds.sort_by_cached_key(|kind| name_letters(kind).collect::<String>());
    kinds.dedup_by(|a, b| is_same_name(a, b));
    kinds
}

impl Sampler {
    /// Takes the event types and sensor names from the rules' filters. Numeric conditions play no
    /// part, so the samples do not depend on the tuned values.
    pub(crate) fn new(isolated: &Program) -> Self {
        let inputs = isolated.rules().iter().flat_map(|rule| {
            // In `select * from Log(level = 'error')` the filter is the rule's whole alarm
            // condition. It does not select a sensor, so every `Log` event is a sample.
            let is_test = rule.is_reported
                && matches!(rule.matching, MatchSpec::Stream)
                && !rule.windowing.has_state()
                && rule.output.having.is_none()
                && rule.stores.is_empty()
                && rule.measured_filter().is_none()
                && rule.inputs.iter().all(|input| input.filter.iter().all(names_a_sensor));
            rule.inputs.iter().cloned().map(move |mut input| {
                input.filter.retain(|condition| !is_test && names_a_sensor(condition));
                input
            })
        });
        Self(inputs.collect())
    }

    pub(crate) fn is_sample(&self, event: Event) -> bool {
        let holds = |condition: &Expr| {
            let value = condition.args[0].as_field().map(|slot| &event.values[slot]);
            condition.args[1..].iter().any(|item| item.as_const() == value)
        };
        self.0.iter().any(|input| input.ty == event.ty && input.filter.iter().all(holds))
    }
}

/// Whether a condition is like `mac = 'AAA8'` or `mac in ('AAA4', 'AAA5')`.
fn names_a_sensor(condition: &Expr) -> bool {
    let [subject, list @ ..] = condition.args.as_slice() else { return false };
    matches!(condition.op, Op::Compare(Comparison::Equal) | Op::In)
        && subject.ty == Type::Text
        && subject.as_field().is_some()
        && list.iter().all(|item| item.as_const().is_some())
}
