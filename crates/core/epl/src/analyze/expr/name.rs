//! Resolves expressions that are names: `name`, `tag.field` and `tag[0].field`.

use std::f64::consts::{E, PI};

use portent_event::Type;
use portent_plan::{CallForm, Expr, Function, Op};

use crate::analyze::scope::{Argument, EventRef};
use crate::analyze::types::described;
use crate::analyze::{Check, ExprChecker};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, Call, ExprKind, Name};

impl ExprChecker<'_, '_> {
    /// Resolves an expression that refers to a whole event, such as `a` or `a[0]`. `None` for any
    /// other expression.
    pub(crate) fn event_ref(&mut self, expr: &ast::Expr) -> Check<Option<EventRef>> {
        let (list, pick, index) = match &expr.kind {
            ExprKind::Name(name) => return Ok(self.scope.find_event(name)),
            ExprKind::Member(pattern, tag) => {
                let ExprKind::Name(alias) = &pattern.kind else { return Ok(None) };
                let is_pattern = self.scope.pattern_aliases.contains(&alias.as_str());
                return Ok(self.scope.find_tag(&tag.text).filter(|_| is_pattern));
            }
            ExprKind::Index(list, index) if index.len() == 1 => (list, Op::Item, index.first()),
            ExprKind::Call(Call { receiver: Some(list), name, args, .. })
                if args.is_empty() && ["firstOf", "lastOf"].contains(&name.text.as_str()) =>
            {
                (list, Op::Call(Function::named(CallForm::Method, &name.text)), None)
            }
            _ => return Ok(None),
        };
        let owner = match &list.kind {
            // In `match_recognize`, `A[0]` indexes the rows that the variable `A` has matched. So
            // resolve `A` as a tag, even in its own `define`, where it usually means the current
            // row.
            ExprKind::Name(name) if self.scope.in_recognize => self.scope.find_tag(name),
            _ => self.event_ref(list)?,
        };
        match owner {
            Some(EventRef::Tag(tag)) if self.scope.row.tags[tag].repeated_by.is_some() => {
                let index = index.map(|index| self.typed(index, &Type::Long)).transpose()?;
                Ok(Some(EventRef::Item(tag, pick, index.into_iter().collect())))
            }
            _ => Ok(None),
        }
    }

    /// Resolves a bare name. Its possible meanings are tried in order of precedence.
    pub(crate) fn name(&mut self, name: &str, span: Span) -> Check<Expr> {
        if let Some((_, Argument::Value(value))) =
            self.scope.parameters.iter().find(|(known, _)| *known == name)
        {
            let value = value.clone();
            return self.count_nodes(value.walk().count(), span).map(|()| value);
        }
        if let Some(value) = self.scope.bare_field(name, span)? {
            return Ok(value);
        }
        if let Some((_, value)) = self.scope.column_aliases.iter().find(|(known, _)| known == name)
        {
            let value = value.clone();
            return self.count_nodes(value.walk().count(), span).map(|()| value);
        }
        if let Some(position) = self.scope.keys.iter().position(|key| key.name == name) {
            return Ok(Expr::leaf(Op::Key(position), self.scope.keys[position].ty.clone()));
        }
        if let Some(value) = self.scope.variable(name, span) {
            return value;
        }
        if let Some(declaration) = self.scope.find_declaration(name) {
            return self.expand(declaration, &[], span);
        }
        if name.eq_ignore_ascii_case("current_timestamp") {
            return Ok(Expr::leaf(Op::Now, Type::Long));
        }
        Err(self.cx.env.report_unknown(name, self.scope.unknown_name(name, span)))
    }

    /// Checks `owner.field`, where the owner is an event, table, aggregate, `Math` or `context`.
    pub(crate) fn field_access(&mut self, owner: &ast::Expr, field: &Name) -> Check<Expr> {
        if let Some(event) = self.event_ref(owner)? {
            if matches!(event, EventRef::Tag(tag) if self.scope.is_listed(tag)) {
                let help = format!("pick one of its events, as in `{owner}[0].{}`", field.text);
                let message = format!("`{owner}` is repeated");
                return self.cx.fail("type-mismatch", owner.span, message, &help);
            }
            let slot =
                self.cx.env.field_slot(self.scope.type_of(&event), &field.text, field.span)?;
            return Ok(self.scope.read(event, Some(slot)));
        }
        if let Some(value) = self.table_value(owner, field)? {
            return Ok(value);
        }
        match (&owner.kind, field.text.as_str()) {
            (ExprKind::Name(name), which @ ("PI" | "E")) if name == "Math" => {
                Ok(Expr::constant(if which == "PI" { PI } else { E }, Type::Double))
            }
            (ExprKind::Name(name), _) if name.eq_ignore_ascii_case("context") => {
                self.scope.context_property(field)
            }
            _ if let Some(error) = self.scope.unknown_nested(owner, field) => {
                Err(self.cx.report(error))
            }
            (ExprKind::Name(name), _) => Err(self.scope.unknown_event(name, owner.span)),
            (ExprKind::Call(call), _)
                if let Some(picked) = self.picked_event_field(call, field, owner.span) =>
            {
                picked
            }
            _ => {
                let ty = described(&self.expr(owner)?.ty);
                let message = format!("`{owner}` is {ty}, and has no fields");
                let help = "a method needs parentheses, as in `.length()`";
                self.cx.fail("type-mismatch", field.span, message, help)
            }
        }
    }
}
