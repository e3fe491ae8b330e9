//! Dispatches on the kind of a statement, and adds its declarations and rules to the program.

mod condition;
mod context;
mod dynamic_context;
mod schema;
mod select;
mod split;
mod trigger;
pub(crate) mod variable;

use portent_plan::StreamSelector;

use crate::analyze::annotation::{AnnotationReader, Annotations};
use crate::analyze::{Analyzer, Check};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{Name, Statement, StatementKind};

impl<'a> Analyzer<'a> {
    /// Checks and plans each statement, going on after errors.
    pub(crate) fn add_statements(&mut self, statements: &'a [Statement]) {
        for statement in statements {
            if self.add_statement(statement).is_err() {
                self.env.broken_names.extend(declared_names(statement).map(|name| &*name.text));
            }
            self.rule_spans.resize(self.rules.len(), statement.keyword);
        }
    }

    /// Checks one statement, and adds the rules that it is planned as.
    fn add_statement(&mut self, statement: &'a Statement) -> Check<()> {
        self.env.check_limits()?;
        let annotations = AnnotationReader::read(&self.env, statement);
        let first = self.rules.len();
        let budget = annotations.budget;
        let added = self.plan_statement(statement, annotations);
        self.record_store_usage(first);
        added?;
        self.set_budget(first, budget, statement.keyword)
    }

    fn plan_statement(&mut self, statement: &'a Statement, annotations: Annotations) -> Check<()> {
        let (mut draft, insert) = match &statement.kind {
            StatementKind::Schema { name, fields } => return self.create_schema(name, fields),
            StatementKind::Variable { name, ty, value, .. } => {
                return self.create_variable(statement, name, ty, value, annotations.tune);
            }
            StatementKind::Expression(declaration) => return self.create_expression(declaration),
            StatementKind::Context { name, levels } => {
                return self.create_context(statement, name, levels);
            }
            StatementKind::Table { name, columns } => {
                return self.create_table(statement, name, columns);
            }
            StatementKind::Index { store, fields } => return self.create_index(store, fields),
            StatementKind::Window(window) => {
                self.create_window(statement, window)?;
                if annotations.name.is_none() {
                    return Ok(());
                }
                (self.planner(statement)?.window_changes_rule(&window.name)?, None)
            }
            StatementKind::Split(split) => return self.split(statement, split, &annotations),
            StatementKind::Set(trigger, assignments) => {
                (self.planner(statement)?.set(trigger, assignments)?, None)
            }
            StatementKind::Modify(modify) => (self.modify(statement, modify)?, None),
            StatementKind::Select(select) => {
                if let Some(table) = &select.into_table {
                    self.aggregate_into(statement, table, select)?;
                    if annotations.name.is_none() && select.insert.is_none() {
                        return Ok(());
                    }
                }
                let draft = self.planner(statement)?.select(select)?;
                (draft, select.insert.as_ref().map(|insert| (&insert.ty, insert.streams)))
            }
            StatementKind::Condition(condition) => {
                let draft = self.planner(statement)?.condition(condition)?;
                (draft, Some((&condition.action, StreamSelector::Insert)))
            }
        };
        if let Some((name, streams)) = insert {
            self.insert_into(statement, name, streams, &mut draft.output)?;
        }
        self.apply_anticipate(&annotations, &mut draft);
        let (is_result, has_no_effect) = match &statement.kind {
            StatementKind::Select(select) if insert.is_none() => {
                (true, select.deletes != Some(true))
            }
            other => (matches!(other, StatementKind::Condition(_)), false),
        };
        if self.any_named && annotations.name.is_none() && has_no_effect {
            let message = "this rule reports nothing, because it has no name";
            let warning = Diagnostic::warning("unnamed-rule", statement.keyword, message);
            self.env.report(warning.help("put `@name('…')` before it"));
        }
        self.add_rule(statement, annotations.name.as_ref(), is_result, draft)?;
        if let Some(alarm) = annotations.alarm {
            // Ignore the result: any error in `@alarm` has been reported, and the rule itself is
            // valid, so the rules that read its events can still be checked.
            _ = self.declare_alarm(alarm);
        }
        Ok(())
    }
}

/// The names that a statement declares.
fn declared_names(statement: &Statement) -> impl Iterator<Item = &Name> {
    match &statement.kind {
        StatementKind::Schema { name, .. }
        | StatementKind::Variable { name, .. }
        | StatementKind::Table { name, .. }
        | StatementKind::Context { name, .. } => vec![name],
        StatementKind::Window(window) => vec![&window.name],
        StatementKind::Index { .. } | StatementKind::Set(..) => Vec::new(),
        StatementKind::Modify(modify) => trigger::inserted_types(modify).collect(),
        StatementKind::Expression(declaration) => vec![&declaration.name],
        StatementKind::Select(select) => select.insert.iter().map(|insert| &insert.ty).collect(),
        StatementKind::Split(split) => split.branches.iter().map(|b| &b.insert.ty).collect(),
        StatementKind::Condition(condition) => vec![&condition.action],
    }
    .into_iter()
}
