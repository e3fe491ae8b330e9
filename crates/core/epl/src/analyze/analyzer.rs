//! Builds up the program: names each planned rule and adds it.
//!
//! A *hidden* rule is one that the compiler generates, to hold a store or to run a context. A
//! *helper* rule is a hidden rule that holds a store for a single statement, such as a join's
//! input.

use std::collections::{BTreeMap, HashSet};

use portent_event::EventType;
use portent_plan::{Effect, Insert, InsertTarget, Rule, Variable, Write};

use crate::analyze::annotation::alarm;
use crate::analyze::statement::variable;
use crate::analyze::{Check, Environment, RulePlanner, annotation, storage};
use crate::diagnostic::Span;
use crate::options::Options;
use crate::syntax::Parsed;
use crate::syntax::ast::{Name, Statement};

/// Builds a program, statement by statement.
#[derive(Default)]
pub(crate) struct Analyzer<'a> {
    pub(crate) env: Environment<'a>,
    pub(crate) rules: Vec<Rule>,
    /// For each rule, the span of its statement's first keyword, for diagnostics.
    pub(crate) rule_spans: Vec<Span>,
    pub(crate) rule_names: HashSet<String>,
    /// How many of `rules` are hidden rules.
    hidden_rules: usize,
    /// For each event type or store, how many unnamed rules write to it. Used to number their
    /// names.
    feeders: BTreeMap<String, usize>,
    /// Whether any rule has an `@name`. If none has, every `select` that inserts nowhere reports
    /// its results.
    pub(crate) any_named: bool,
    pub(crate) variables: Vec<Variable>,
    /// The variables that some statement of the file sets.
    pub(crate) assigned_variables: HashSet<&'a str>,
    /// For each type that a forecast rule derives, the type of its predictions.
    pub(crate) predicted_types: BTreeMap<EventType, EventType>,
}

impl<'a> Analyzer<'a> {
    pub(crate) fn new(source: &'a str, parsed: &'a Parsed, options: &'a Options) -> Self {
        let mut env = Environment { source, options: options.clone(), ..Environment::default() };
        env.broken_names.extend(parsed.broken_names.iter().map(String::as_str));
        env.diagnostics.get_mut().clone_from(&parsed.errors);
        env.errors.set(parsed.errors.len());
        let any_named = parsed.statements.iter().any(annotation::names_a_rule);
        let assigned_variables = parsed.statements.iter().flat_map(variable::assigned_by).collect();
        Self { env, any_named, assigned_variables, ..Self::default() }
    }

    /// A planner for one of a statement's rules, in the EPL context that the statement names.
    pub(crate) fn planner(&self, statement: &'a Statement) -> Check<RulePlanner<'_, 'a>> {
        let context = statement.context.as_ref().map(|name| self.env.find_context(name));
        Ok(RulePlanner::within(&self.env, statement, context.transpose()?))
    }

    /// Adds a rule that is written in the file, after its helper rules. `is_result` says whether it
    /// reports its results when no rule in the file has a name.
    pub(crate) fn add_rule(
        &mut self,
        statement: &Statement,
        name: Option<&Name>,
        is_result: bool,
        draft: Rule,
    ) -> Check<()> {
        if let Some(name) = name
            && !self.rule_names.insert(name.text.clone())
        {
            return Err(self.env.report_duplicate("a rule", name));
        }
        let reports = name.is_some() || (is_result && !self.any_named);
        let name = match (name, self.fed_name(&draft)) {
            (Some(name), _) => name.text.clone(),
            (None, Some(changed)) if !reports => self.name_feeder(changed),
            (None, _) => format!("rule_{}", self.rules.len() - self.hidden_rules + 1),
        };
        self.add_helpers(&name, statement.keyword)?;
        let alarm = alarm::implied_alarm(&draft.output);
        let mut rule = Rule { reports, alarm, name, ..draft };
        storage::plan_storage(&mut rule);
        self.env.spend_on_copies(&rule, statement.keyword)?;
        self.declare_predicted_type(&rule);
        self.rules.push(rule);
        Ok(())
    }

    /// The name of the event type or the store that a rule writes to, if any.
    fn fed_name(&self, Rule { output, matching, .. }: &Rule) -> Option<String> {
        let modified = matching.as_join().and_then(|join| match join.effect.as_ref()? {
            Effect::Select => None,
            Effect::Set(variables) => Some(&variables[0].0),
            _ => Some(&join.sides[1].store),
        });
        match (output.insert, &output.write) {
            (Some(Insert { ty, .. }), _)
            | (_, &Some(Write::Insert(InsertTarget { ty, .. }, _))) => {
                Some(self.env.schemas[ty].name.clone())
            }
            _ => modified.map(|store| store.label.clone()),
        }
    }

    /// Generates the name `into:X` for an unnamed rule that writes to the type or store `X`. Saved
    /// state is matched to rules by name, so the name should not depend on the rule's position in
    /// the file.
    pub(crate) fn name_feeder(&mut self, fed: String) -> String {
        let count = self.feeders.entry(fed.clone()).or_default();
        *count += 1;
        if *count == 1 { format!("into:{fed}") } else { format!("into:{fed}:{count}") }
    }

    /// Adds the rules that hold the current statement's own stores, and names them after `owner`.
    fn add_helpers(&mut self, owner: &str, span: Span) -> Check<()> {
        for (label, draft) in std::mem::take(&mut self.env.stores.get_mut().statement.helpers) {
            self.push_hidden(format!("{owner}#{label}"), draft, span)?;
        }
        Ok(())
    }

    /// Adds a compiler-generated rule, after its helper rules.
    pub(crate) fn add_hidden(&mut self, name: String, draft: Rule, span: Span) -> Check<()> {
        self.add_helpers(&name, span)?;
        self.push_hidden(name, draft, span)
    }

    /// Adds one compiler-generated rule, appending `_` to its name until the name is unique.
    fn push_hidden(&mut self, mut name: String, draft: Rule, span: Span) -> Check<()> {
        while !self.rule_names.insert(name.clone()) {
            name.push('_');
        }
        let mut rule = Rule { name, ..draft };
        storage::plan_storage(&mut rule);
        self.env.spend_on_copies(&rule, span)?;
        self.rules.push(rule);
        self.hidden_rules += 1;
        Ok(())
    }
}
