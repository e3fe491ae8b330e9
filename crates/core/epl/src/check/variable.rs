//! `create variable`, and the settings that replace a variable's value.

use std::ops::RangeInclusive;

use portent_event::{Field, Type, Value};
use portent_plan::{ExpiryPolicy, Expr, Op, StoreKind, StoreRef, Variable};

use super::scope::Scope;
use super::table::{holding, row_value};
use super::types::described;
use super::{Check, Checker, all};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Initial, Name, Statement, StatementKind};

pub(super) struct Declared<'a> {
    pub(super) name: &'a str,
    /// It has this until a statement sets it.
    initial: Expr,
    /// If one does, where the value is kept, and in which context.
    store: Option<(StoreRef, Option<&'a str>)>,
}

pub(super) fn assigned_by(statement: &Statement) -> impl Iterator<Item = &str> {
    let assignments = if let StatementKind::Set(_, all) = &statement.kind { &all[..] } else { &[] };
    assignments.iter().map(|assignment| assignment.name.text.as_str())
}

impl<'a> Checker<'a> {
    pub(super) fn variable(
        &mut self,
        statement: &'a Statement,
        name: &'a Name,
        ty: &Name,
        initial: &'a Initial,
        tune: Option<RangeInclusive<f64>>,
    ) -> Check<()> {
        if self.variables.iter().any(|known| known.name == name.text) {
            return Err(self.duplicate("a variable", name));
        }
        let ty = self.named_type(ty)?;
        let constant =
            |value| Scope::new(self, statement)?.constant(value, &ty, "a variable's value");
        let (mut value, ty, written_at) = match initial {
            Initial::Absent => (Value::Null, ty, name.span.end..name.span.end),
            Initial::Scalar(value) => (constant(value)?, ty, value.span.start..value.span.end),
            Initial::Array(items, span) => {
                let items = all(items.iter().map(constant))?;
                (items.into(), Type::List(Box::new(ty)), span.start..span.end)
            }
        };
        if let Some((_, text)) = self.options.variables.iter().rfind(|(set, _)| *set == name.text) {
            value = setting(text, &ty).ok_or_else(|| {
                let message =
                    format!("`{}` is {}, and cannot be set to `{text}`", name.text, described(&ty));
                self.report(Diagnostic::unplaced("setting", message))
            })?;
        }
        let op = if self.options.unfolded.contains(&name.text) {
            Op::Variable(self.variables.len(), value.clone())
        } else {
            Op::Const(value.clone())
        };
        let is_constant =
            matches!(statement.kind, StatementKind::Variable { is_constant: true, .. });
        let is_set = !is_constant && self.assigned.contains(name.text.as_str());
        let store = is_set.then(|| self.variable_store(statement, name, &ty)).transpose()?;
        self.variables.push(Declared {
            name: &name.text,
            initial: Expr::leaf(op, ty.clone()),
            store,
        });
        let name = name.text.clone();
        self.described_variables.push(Variable { name, ty, value, tune, written_at });
        Ok(())
    }

    fn variable_store(
        &mut self,
        statement: &'a Statement,
        name: &Name,
        ty: &Type,
    ) -> Check<(StoreRef, Option<&'a str>)> {
        let (fields, windows) =
            ([Field::new(&name.text, ty.clone())], holding(ExpiryPolicy::Unique(Vec::new())));
        let (store, draft) =
            Scope::new(self, statement)?.named_store(name, StoreKind::Table, &fields, windows);
        self.index_on(&store, Vec::new(), name.span)?;
        self.add_hidden(format!("variable:{}", name.text), draft, statement.keyword)?;
        Ok((store, statement.context.as_ref().map(|context| context.text.as_str())))
    }

    pub(super) fn refuse_unknown_settings(&self) {
        let known = || self.variables.iter().map(|variable| variable.name);
        for (name, _) in &self.options.variables {
            if !known().any(|known| known == name) {
                let message = format!("there is no variable `{name}` to set");
                self.unknown(name, Diagnostic::unplaced("setting", message).suggest(name, known()));
            }
        }
    }
}

impl Scope<'_, '_> {
    /// None if there is no such variable.
    pub(super) fn variable(&self, name: &str, span: Span) -> Option<Check<Expr>> {
        if let Some((_, value)) = self.assigned.iter().find(|(known, _)| *known == name) {
            return Some(Ok(value.clone()));
        }
        let Declared { initial, store, .. } =
            self.checker.variables.iter().find(|it| it.name == name)?;
        let Some((store, context)) = store else { return Some(Ok(initial.clone())) };
        let store = self.reach(store, *context, span);
        Some(store.map(|store| row_value(store, 0, Vec::new(), 0, initial.clone())))
    }

    pub(super) fn is_variable(&self, store: &StoreRef) -> bool {
        self.checker.variables.iter().flat_map(|it| &it.store).any(|(own, _)| own.id == store.id)
    }

    pub(super) fn settable(&self, Name { text, span }: &Name) -> Check<(StoreRef, Type)> {
        let variables = &self.checker.variables;
        match variables.iter().find(|variable| variable.name == text) {
            Some(Declared { initial, store: Some((store, context)), .. }) => {
                self.will_change(store);
                Ok((self.reach(store, *context, *span)?, initial.ty.clone()))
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
                Err(self.checker.unknown(text, error))
            }
        }
    }
}

/// A list is its items with commas between them, in braces, in brackets or bare.
fn setting(text: &str, ty: &Type) -> Option<Value> {
    let Type::List(item_type) = ty else {
        return Some(Op::Cast.apply(ty, &[text.into()])).filter(|value| !value.is_null());
    };
    let items = text.trim().trim_start_matches(['{', '[']).trim_end_matches(['}', ']']).split(',');
    items.map(|item| setting(item.trim(), item_type)).collect::<Option<Vec<_>>>().map(Value::from)
}
