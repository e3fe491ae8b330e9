//! Syntax tree to plan: resolves names, checks types and decides where state lives.

mod aggregate;
mod alarm;
mod allowance;
mod amend;
mod annotation;
mod anticipation;
mod automaton;
mod budget;
mod call;
mod condition;
mod context;
mod criteria;
mod declare;
mod delivery;
mod expr;
mod foreign;
mod join;
mod lifetimes;
mod lint;
mod names;
mod output;
mod path;
mod pattern;
mod placement;
mod prediction;
mod recognize;
mod scope;
mod select;
mod split;
mod store;
mod subquery;
mod table;
mod types;
mod variable;
pub(crate) mod vocabulary;
mod watch;
mod window;
mod wording;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};

use portent_event::{EventType, Schemas};
use portent_plan::{
    Effect, ForecastSpec, Input, Insert, InsertTarget, MatchSpec, OutputSpec, Placement, Program,
    Role, Rule, SourceText, StoreDeps, StreamSelector, Variable, WindowSpec, Write,
};

use self::context::Context;
use self::scope::Scope;
use self::store::{Named, Stores};
use crate::Options;
use crate::diagnostic::{Diagnostic, MAX_ERRORS, Severity, Span};
use crate::syntax::Parsed;
use crate::syntax::ast::{Declaration, Name, Statement, StatementKind};

/// Proof that an error has been recorded, so that callers need only stop.
#[derive(Clone, Copy, Debug)]
struct Reported;

type Check<T> = Result<T, Reported>;

/// Checks every item even after one has failed, so that all their errors are reported.
fn all<T>(results: impl IntoIterator<Item = Check<T>>) -> Check<Vec<T>> {
    results.into_iter().collect::<Vec<_>>().into_iter().collect()
}

/// What the statements so far have declared.
struct Checker<'a> {
    source: &'a str,
    options: &'a Options,
    schemas: Schemas,
    variables: Vec<variable::Declared<'a>>,
    described_variables: Vec<Variable>,
    declarations: Vec<&'a Declaration>,
    contexts: Vec<Context<'a>>,
    named: Vec<Named<'a>>,
    stores: RefCell<Stores>,
    /// The variables that some statement sets.
    assigned: HashSet<&'a str>,
    /// Names whose declaration had an error.
    broken: HashSet<&'a str>,
    rule_names: HashSet<String>,
    /// How many rules without a name feed each type or store.
    feeders: BTreeMap<String, usize>,
    /// In a file with no `@name` at all, every rule reports.
    any_named: bool,
    rules: Vec<Rule>,
    /// How many of them stand for no rule of the file's.
    hidden_rules: usize,
    /// The keyword of each rule's statement.
    rule_spans: Vec<Span>,
    /// For each type that a forecast rule derives, the type of its predictions.
    predicted_types: BTreeMap<EventType, EventType>,
    diagnostics: RefCell<Vec<Diagnostic>>,
    errors: Cell<usize>,
    /// How many have been planned so far.
    nodes: Cell<usize>,
    last_spent_on: Cell<Span>,
}

/// A rule but for its name.
struct Draft {
    placement: Placement,
    inputs: Vec<Input>,
    source: MatchSpec,
    stage: WindowSpec,
    output: OutputSpec,
    anticipation: Option<ForecastSpec>,
    wording: SourceText,
    ties: StoreDeps,
}

impl Draft {
    /// One that reports nothing.
    fn into_rule(self, name: String) -> Rule {
        let Self { placement, inputs, source, stage, output, anticipation, wording, ties } = self;
        let mut rule = Rule {
            name,
            reports: false,
            role: Role::Plain,
            alarm: None,
            placement,
            inputs,
            matching: source,
            windowing: stage,
            output,
            forecast_spec: anticipation,
            text: wording,
            budget: Default::default(),
            stores: ties,
        };
        window::plan_storage(&mut rule);
        rule
    }
}

pub(crate) fn check(
    source: &str,
    parsed: &Parsed,
    options: &Options,
) -> (Program, Vec<Diagnostic>) {
    let mut checker = Checker {
        broken: parsed.broken_names.iter().map(String::as_str).collect(),
        any_named: parsed.statements.iter().any(annotation::names_a_rule),
        assigned: parsed.statements.iter().flat_map(variable::assigned_by).collect(),
        diagnostics: RefCell::new(parsed.errors.clone()),
        errors: parsed.errors.len().into(),
        ..Checker::new(source, options)
    };
    for statement in &parsed.statements {
        if checker.statement(statement).is_err() {
            checker.broken.extend(declared_names(statement).map(|name| name.text.as_str()));
        }
        checker.rule_spans.resize(checker.rules.len(), statement.keyword);
    }
    checker.complete_stores();
    checker.link_alarms();
    if options.raises_no_alarms {
        checker.rules.iter_mut().for_each(|rule| rule.alarm = None);
    }
    checker.report_excess();
    let cascade = checker.set_apart_readers();
    checker.find_alarm_criteria();
    checker.refuse_clearing_across_predictions();
    checker.refuse_unknown_settings();
    if parsed.statements.is_empty() && parsed.errors.is_empty() {
        let warning = Diagnostic::warning("empty", Span::default(), "there are no statements here");
        checker.report(warning.help("start with `create schema Type(field double);`"));
    }
    let Checker { schemas, rules, described_variables: variables, diagnostics, .. } = checker;
    (Program::new(schemas, rules, cascade, variables), diagnostics.into_inner())
}

fn declared_names(statement: &Statement) -> impl Iterator<Item = &Name> {
    match &statement.kind {
        StatementKind::Schema { name, .. }
        | StatementKind::Variable { name, .. }
        | StatementKind::Table { name, .. }
        | StatementKind::Context { name, .. } => vec![name],
        StatementKind::Window(window) => vec![&window.name],
        StatementKind::Index { .. } | StatementKind::Set(..) => Vec::new(),
        StatementKind::Amend(amend) => amend::inserted_types(amend).collect(),
        StatementKind::Expression(declaration) => vec![&declaration.name],
        StatementKind::Select(select) => select.insert.iter().map(|insert| &insert.ty).collect(),
        StatementKind::Split(split) => split.branches.iter().map(|b| &b.insert.ty).collect(),
        StatementKind::Condition(condition) => vec![&condition.action],
    }
    .into_iter()
}

impl<'a> Checker<'a> {
    fn new(source: &'a str, options: &'a Options) -> Self {
        Self {
            source,
            options,
            schemas: Schemas::default(),
            variables: Vec::new(),
            described_variables: Vec::new(),
            declarations: Vec::new(),
            contexts: Vec::new(),
            named: Vec::new(),
            stores: RefCell::default(),
            assigned: HashSet::new(),
            broken: HashSet::new(),
            rule_names: HashSet::new(),
            feeders: BTreeMap::new(),
            any_named: false,
            rules: Vec::new(),
            hidden_rules: 0,
            rule_spans: Vec::new(),
            predicted_types: BTreeMap::new(),
            diagnostics: RefCell::default(),
            errors: Cell::default(),
            nodes: Cell::default(),
            last_spent_on: Cell::default(),
        }
    }

    fn statement(&mut self, statement: &'a Statement) -> Check<()> {
        self.goes_on()?;
        let (annotations, first) = (self.annotations(statement), self.rules.len());
        let budget = annotations.budget;
        let added = self.add_statement(statement, annotations);
        self.tie_rules(first);
        added?;
        self.set_budget(first, budget, statement.keyword)
    }

    fn add_statement(
        &mut self,
        statement: &'a Statement,
        annotations: annotation::Annotations,
    ) -> Check<()> {
        let (mut draft, insert) = match &statement.kind {
            StatementKind::Schema { name, fields } => return self.schema(name, fields),
            StatementKind::Variable { name, ty, value, .. } => {
                return self.variable(statement, name, ty, value, annotations.tune);
            }
            StatementKind::Expression(declaration) => return self.declaration(declaration),
            StatementKind::Context { name, levels } => {
                return self.context(statement, name, levels);
            }
            StatementKind::Table { name, columns } => return self.table(statement, name, columns),
            StatementKind::Index { store, fields } => return self.index(store, fields),
            StatementKind::Window(window) => {
                self.named_window(statement, window)?;
                if annotations.name.is_none() {
                    return Ok(());
                }
                (Scope::new(self, statement)?.every_change(&window.name)?, None)
            }
            StatementKind::Split(split) => return self.split(statement, split, &annotations),
            StatementKind::Set(trigger, assignments) => {
                (Scope::new(self, statement)?.set(trigger, assignments)?, None)
            }
            StatementKind::Amend(amend) => (self.amend(statement, amend)?, None),
            StatementKind::Select(select) => {
                if let Some(table) = &select.into_table {
                    self.aggregate_into(statement, table, select)?;
                    if annotations.name.is_none() && select.insert.is_none() {
                        return Ok(());
                    }
                }
                let draft = Scope::new(self, statement)?.select(select)?;
                (draft, select.insert.as_ref().map(|insert| (&insert.ty, insert.streams)))
            }
            StatementKind::Condition(condition) => {
                let draft = Scope::new(self, statement)?.condition(condition)?;
                (draft, Some((&condition.action, StreamSelector::Insert)))
            }
        };
        if let Some((name, streams)) = insert {
            self.insert_into(statement, name, streams, &mut draft.output)?;
        }
        self.apply_anticipate(&annotations, &mut draft);
        let (is_result, is_idle) = match &statement.kind {
            StatementKind::Select(select) if insert.is_none() => {
                (true, select.deletes != Some(true))
            }
            other => (matches!(other, StatementKind::Condition(_)), false),
        };
        if self.any_named && annotations.name.is_none() && is_idle {
            let message = "this rule reports nothing, because it has no name";
            self.report(
                Diagnostic::warning("unnamed-rule", statement.keyword, message)
                    .help("put `@name('…')` before it"),
            );
        }
        self.add_rule(statement, annotations.name.as_ref(), is_result, draft)?;
        if let Some(alarm) = annotations.alarm {
            // The rule itself is sound, so those that read its events can still be checked.
            _ = self.declare_alarm(alarm);
        }
        Ok(())
    }

    /// `is_result` says whether the rule reports in a file where none is named.
    fn add_rule(
        &mut self,
        statement: &Statement,
        name: Option<&Name>,
        is_result: bool,
        draft: Draft,
    ) -> Check<()> {
        if let Some(name) = name
            && !self.rule_names.insert(name.text.clone())
        {
            return Err(self.duplicate("a rule", name));
        }
        let reports = name.is_some() || (is_result && !self.any_named);
        let name = match (name, self.changed_by(&draft)) {
            (Some(name), _) => name.text.clone(),
            (None, Some(changed)) if !reports => self.name_feeder(changed),
            (None, _) => format!("rule_{}", self.rules.len() - self.hidden_rules + 1),
        };
        self.add_helpers(&name, statement.keyword)?;
        let alarm = alarm::implied(&draft.output);
        let rule = Rule { reports, alarm, ..draft.into_rule(name) };
        self.spend_on_copies(&rule, statement.keyword)?;
        self.declare_predicted_type(&rule);
        self.rules.push(rule);
        Ok(())
    }

    /// The name of the type or the store that a rule is there to feed.
    fn changed_by(&self, Draft { output, source, .. }: &Draft) -> Option<String> {
        let amended = source.as_join().and_then(|join| match join.effect.as_ref()? {
            Effect::Select => None,
            Effect::Set(variables) => Some(&variables[0].0),
            _ => Some(&join.sides[1].store),
        });
        match (output.insert, &output.write) {
            (Some(Insert { ty, .. }), _)
            | (_, &Some(Write::Insert(InsertTarget { ty, .. }, _))) => {
                Some(self.schemas[ty].name.clone())
            }
            _ => amended.map(|store| store.label.clone()),
        }
    }

    /// A rule finds its state by its name, so that should not change with its place in the file.
    fn name_feeder(&mut self, fed: String) -> String {
        let count = self.feeders.entry(fed.clone()).or_default();
        *count += 1;
        if *count == 1 { format!("into:{fed}") } else { format!("into:{fed}:{count}") }
    }

    fn report(&self, diagnostic: Diagnostic) -> Reported {
        if self.errors.get() < MAX_ERRORS {
            self.errors
                .update(|errors| errors + usize::from(diagnostic.severity() == Severity::Error));
            self.diagnostics.borrow_mut().push(diagnostic);
        }
        Reported
    }

    /// Reports an unknown name, unless its declaration already has an error.
    fn unknown(&self, name: &str, diagnostic: Diagnostic) -> Reported {
        if self.broken.contains(name) { Reported } else { self.report(diagnostic) }
    }

    fn duplicate(&self, kind: &str, Name { text, span }: &Name) -> Reported {
        let message = format!("there is already {kind} named `{text}`");
        self.report(Diagnostic::error("duplicate-name", *span, message).help("rename one of them"))
    }

    fn refuse_duplicates<'n>(
        &self,
        kind: &str,
        names: impl IntoIterator<Item = &'n Name>,
    ) -> Check<()> {
        let mut seen = HashSet::new();
        let repeated = names.into_iter().filter(|name| !seen.insert(&name.text));
        all(repeated.map(|name| Err::<(), _>(self.duplicate(kind, name)))).map(drop)
    }

    fn event_type(&self, Name { text, span }: &Name) -> Check<EventType> {
        self.spend(1, *span)?;
        self.schemas.find(text).ok_or_else(|| {
            let declare = format!("declare it before this rule: `create schema {text}(…);`");
            let error = Diagnostic::error(
                "unknown-type",
                *span,
                format!("there is no event type `{text}`"),
            );
            let known: Vec<&str> = self.schemas.iter().map(|(_, s)| s.name.as_str()).collect();
            let misspelt = crate::diagnostic::nearest(text, &known).is_some();
            self.unknown(
                text,
                if misspelt { error.suggest(text, known) } else { error.help(declare) },
            )
        })
    }

    fn field_slot(&self, ty: EventType, name: &str, span: Span) -> Check<usize> {
        self.spend(1, span)?;
        let schema = &self.schemas[ty];
        schema.slot(name).ok_or_else(|| {
            let message = format!("`{}` has no field `{name}`", schema.name);
            let known = schema.fields.iter().map(|field| field.name.as_str());
            self.report(Diagnostic::error("unknown-field", span, message).suggest(name, known))
        })
    }
}
