//! Syntax tree to plan: resolves names, checks types and decides where state lives.

mod aggregate;
mod alarm;
mod allowance;
mod annotation;
mod anticipation;
mod budget;
mod call;
mod condition;
mod declare;
mod expr;
mod foreign;
mod lint;
mod names;
mod output;
mod pattern;
mod placement;
mod prediction;
mod scope;
mod select;
mod types;
mod variable;
pub(crate) mod vocabulary;
mod watch;
mod window;
mod wording;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashSet};

use portent_event::{EventType, Schemas};

use self::declare::Context;
use self::scope::Scope;
use crate::diagnostic::{Diagnostic, MAX_ERRORS, Severity, Span};
use crate::plan::{
    Anticipation, Expr, Input, Output, Placement, Role, Rule, Source, Stage, Wording,
};
use crate::syntax::Parsed;
use crate::syntax::ast::{Declaration, Name, Statement, StatementKind};
use crate::{Options, Program, Variable};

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
    variables: Vec<(&'a str, Expr)>,
    described_variables: Vec<Variable>,
    declarations: Vec<&'a Declaration>,
    contexts: Vec<Context<'a>>,
    /// Names whose declaration had an error.
    broken: HashSet<&'a str>,
    rule_names: HashSet<String>,
    /// How many rules without a name derive each type.
    feeders: BTreeMap<EventType, usize>,
    /// In a file with no `@name` at all, every rule reports.
    any_named: bool,
    rules: Vec<Rule>,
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
    source: Source,
    stage: Stage,
    output: Output,
    anticipation: Option<Anticipation>,
    wording: Wording,
}

pub(crate) fn check(
    source: &str,
    parsed: &Parsed,
    options: &Options,
) -> (Program, Vec<Diagnostic>) {
    let mut checker = Checker {
        broken: parsed.broken_names.iter().map(String::as_str).collect(),
        any_named: parsed.statements.iter().any(annotation::names_a_rule),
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
    checker.link_alarms();
    if options.raises_no_alarms {
        checker.rules.iter_mut().for_each(|rule| rule.alarm = None);
    }
    checker.report_excess();
    let cascade = checker.set_apart_readers();
    checker.refuse_clearing_across_predictions();
    checker.refuse_unknown_settings();
    if parsed.statements.is_empty() && parsed.errors.is_empty() {
        let warning = Diagnostic::warning("empty", Span::default(), "there are no statements here");
        checker.report(warning.help("start with `create schema Type(field double);`"));
    }
    let Checker { schemas, rules, described_variables: variables, diagnostics, .. } = checker;
    (Program { schemas, rules, cascade, variables }, diagnostics.into_inner())
}

fn declared_names(statement: &Statement) -> impl Iterator<Item = &Name> {
    match &statement.kind {
        StatementKind::Schema { name, .. }
        | StatementKind::Variable { name, .. }
        | StatementKind::Context { name, .. } => vec![name],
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
            broken: HashSet::new(),
            rule_names: HashSet::new(),
            feeders: BTreeMap::new(),
            any_named: false,
            rules: Vec::new(),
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
        self.add_statement(statement, annotations)?;
        self.set_budget(first, budget, statement.keyword)
    }

    fn add_statement(
        &mut self,
        statement: &'a Statement,
        annotations: annotation::Annotations,
    ) -> Check<()> {
        let (mut draft, insert) = match &statement.kind {
            StatementKind::Schema { name, fields } => return self.schema(name, fields),
            StatementKind::Variable { name, ty, value } => {
                return self.variable(statement, name, ty, value, annotations.tune);
            }
            StatementKind::Expression(declaration) => return self.declaration(declaration),
            StatementKind::Context { name, partitions } => {
                return self.context(statement, name, partitions);
            }
            StatementKind::Split(split) => return self.split(statement, split, &annotations),
            StatementKind::Select(select) => {
                let draft = Scope::new(self, statement)?.select(select)?;
                (draft, select.insert.as_ref().map(|insert| (&insert.ty, insert.streams)))
            }
            StatementKind::Condition(condition) => {
                let draft = Scope::new(self, statement)?.condition(condition)?;
                (draft, Some((&condition.action, crate::plan::Streams::Insert)))
            }
        };
        if let Some((name, streams)) = insert {
            self.insert_into(name, streams, &mut draft.output);
        }
        self.apply_anticipate(&annotations, &mut draft);
        let is_select = matches!(statement.kind, StatementKind::Select(_));
        let is_result = !is_select || insert.is_none();
        if self.any_named && annotations.name.is_none() && insert.is_none() {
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
        let Draft { placement, inputs, source, stage, output, anticipation, wording } = draft;
        let reports = name.is_some() || (is_result && !self.any_named);
        let mut rule = Rule {
            name: match (name, output.insert) {
                (Some(name), _) => name.text.clone(),
                (None, Some(insert)) if !reports => self.name_feeder(insert.ty),
                (None, _) => format!("rule_{}", self.rules.len() + 1),
            },
            reports,
            role: Role::Plain,
            alarm: alarm::implied(&output),
            placement,
            inputs,
            source,
            stage,
            output,
            anticipation,
            wording,
            budget: Default::default(),
        };
        self.spend_on_copies(&rule, statement.keyword)?;
        window::plan_storage(&mut rule);
        self.declare_predicted_type(&rule);
        self.rules.push(rule);
        Ok(())
    }

    /// A rule finds its state by its name, so that should not change with its place in the file.
    fn name_feeder(&mut self, ty: EventType) -> String {
        let (count, ty) = (self.feeders.entry(ty).or_default(), &self.schemas[ty].name);
        *count += 1;
        if *count == 1 { format!("into:{ty}") } else { format!("into:{ty}:{count}") }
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
