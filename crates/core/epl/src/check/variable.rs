//! `create variable`, and the settings that replace a variable's value.

use std::ops::RangeInclusive;

use portent_event::{Type, Value};

use super::scope::Scope;
use super::types::described;
use super::{Check, Checker, all};
use crate::Variable;
use crate::diagnostic::Diagnostic;
use crate::plan::{Expr, Op};
use crate::syntax::ast::{Initial, Name, Statement};

impl<'a> Checker<'a> {
    pub(super) fn variable(
        &mut self,
        statement: &'a Statement,
        name: &'a Name,
        ty: &Name,
        initial: &'a Initial,
        tune: Option<RangeInclusive<f64>>,
    ) -> Check<()> {
        if self.variables.iter().any(|(known, _)| *known == name.text) {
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
            Op::Unfolded(self.variables.len(), value.clone())
        } else {
            Op::Const(value.clone())
        };
        self.variables.push((&name.text, Expr::leaf(op, ty.clone())));
        let name = name.text.clone();
        self.described_variables.push(Variable { name, ty, value, tune, written_at });
        Ok(())
    }

    pub(super) fn refuse_unknown_settings(&self) {
        let known = || self.variables.iter().map(|(name, _)| *name);
        for (name, _) in &self.options.variables {
            if !known().any(|known| known == name) {
                let message = format!("there is no variable `{name}` to set");
                self.unknown(name, Diagnostic::unplaced("setting", message).suggest(name, known()));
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
