//! Checks `create variable`, and applies the compile options that override a variable's value.

use std::ops::RangeInclusive;

use portent_event::{Field, Type, Value};
use portent_plan::{ExpiryPolicy, Expr, Op, StoreKind, StoreRef, Variable};

use crate::analyze::build::single_window;
use crate::analyze::symbols::DeclaredVariable;
use crate::analyze::types::described;
use crate::analyze::{Analyzer, Check, StatementContext, try_all};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{InitialValue, Name, Statement, StatementKind};

/// The variables that a statement sets.
pub(crate) fn assigned_by(statement: &Statement) -> impl Iterator<Item = &str> {
    let assignments = if let StatementKind::Set(_, all) = &statement.kind { &all[..] } else { &[] };
    assignments.iter().map(|assignment| assignment.name.text.as_str())
}

impl<'a> Analyzer<'a> {
    /// Declares a variable, with any value that the options give it. It is folded into expressions
    /// as a constant, unless a statement sets it or the options list it as `unfolded`.
    pub(crate) fn create_variable(
        &mut self,
        statement: &'a Statement,
        name: &'a Name,
        ty: &Name,
        initial: &'a InitialValue,
        tune: Option<RangeInclusive<f64>>,
    ) -> Check<()> {
        if self.env.variables.iter().any(|known| known.name == name.text) {
            return Err(self.env.report_duplicate("a variable", name));
        }
        let ty = self.env.named_type(ty)?;
        let constant =
            |value| self.planner(statement)?.exprs.constant(value, &ty, "a variable's value");
        let (mut value, ty, written_at) = match initial {
            InitialValue::Absent => (Value::Null, ty, name.span.end..name.span.end),
            InitialValue::Scalar(value) => (constant(value)?, ty, value.span.start..value.span.end),
            InitialValue::Array(items, span) => {
                let items = try_all(items.iter().map(constant))?;
                (items.into(), Type::List(Box::new(ty)), span.start..span.end)
            }
        };
        let settings = &self.env.options.variables;
        if let Some((_, text)) = settings.iter().rfind(|(set, _)| *set == name.text) {
            value = parse_setting(text, &ty).ok_or_else(|| {
                let message =
                    format!("`{}` is {}, and cannot be set to `{text}`", name.text, described(&ty));
                self.env.report(Diagnostic::without_span("setting", message))
            })?;
        }
        let op = if self.env.options.unfolded.contains(&name.text) {
            Op::Variable(self.env.variables.len(), value.clone())
        } else {
            Op::Const(value.clone())
        };
        let is_constant =
            matches!(statement.kind, StatementKind::Variable { is_constant: true, .. });
        let is_set = !is_constant && self.assigned_variables.contains(name.text.as_str());
        let store = is_set.then(|| self.variable_store(statement, name, &ty)).transpose()?;
        let initial = Expr::leaf(op, ty.clone());
        self.env.variables.push(DeclaredVariable { name: &name.text, initial, store });
        let name = name.text.clone();
        self.variables.push(Variable { name, ty, value, tune, written_at });
        Ok(())
    }

    /// Creates the one-row store of a variable that a statement sets. Also returns the name of its
    /// context, if any.
    fn variable_store(
        &mut self,
        statement: &'a Statement,
        name: &Name,
        ty: &Type,
    ) -> Check<(StoreRef, Option<&'a str>)> {
        let fields = [Field::new(&name.text, ty.clone())];
        let windows = single_window(ExpiryPolicy::Unique(Vec::new()));
        let (store, draft) =
            self.planner(statement)?.named_store_rule(name, StoreKind::Table, &fields, windows);
        self.env.index_on(&store, Vec::new(), name.span)?;
        self.add_hidden(format!("variable:{}", name.text), draft, statement.keyword)?;
        Ok((store, statement.context.as_ref().map(|context| context.text.as_str())))
    }

    /// Reports the variables that the options set, but the file does not declare.
    pub(crate) fn refuse_unknown_settings(&self) {
        let known = || self.env.variables.iter().map(|variable| variable.name);
        for (name, _) in &self.env.options.variables {
            if !known().any(|known| known == name) {
                let message = format!("there is no variable `{name}` to set");
                let error = Diagnostic::without_span("setting", message).suggest(name, known());
                self.env.report_unknown(name, error);
            }
        }
    }
}

impl StatementContext<'_, '_> {
    /// Whether `store` holds a variable's value, rather than the rows of a window or a table.
    pub(crate) fn is_variable(&self, store: &StoreRef) -> bool {
        self.env.variables.iter().flat_map(|it| &it.store).any(|(own, _)| own.id == store.id)
    }

    /// The store and type of a variable that the statement sets. Records the store's use.
    pub(crate) fn assignment_target(&self, Name { text, span }: &Name) -> Check<(StoreRef, Type)> {
        let variables = &self.env.variables;
        match variables.iter().find(|variable| variable.name == text) {
            Some(DeclaredVariable { initial, store: Some((store, context)), .. }) => {
                self.record_write(store);
                Ok((self.record_read(store, *context, *span)?, initial.ty.clone()))
            }
            Some(_) => {
                let message = format!("`{text}` is a constant, and cannot be set");
                self.fail("constant", *span, message, "declare it without `constant`")
            }
            None => {
                let message = format!("there is no variable `{text}`");
                let error = Diagnostic::error("unknown-field", *span, message)
                    .help(format!("declare it first: `create variable double {text} = 0;`"))
                    .suggest(text, variables.iter().map(|variable| variable.name));
                Err(self.env.report_unknown(text, error))
            }
        }
    }
}

/// Parses the text with which the options override a variable of type `ty`. A list is
/// comma-separated, and may be enclosed in braces or brackets.
fn parse_setting(text: &str, ty: &Type) -> Option<Value> {
    let Type::List(item_type) = ty else {
        return Some(Op::Cast.apply(ty, &[text.into()])).filter(|value| !value.is_null());
    };
    let items = text.trim().trim_start_matches(['{', '[']).trim_end_matches(['}', ']']).split(',');
    let values = items.map(|item| parse_setting(item.trim(), item_type));
    values.collect::<Option<Vec<_>>>().map(Value::from)
}
