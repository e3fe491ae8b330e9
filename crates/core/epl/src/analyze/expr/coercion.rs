//! Converts between types, implicitly or by `cast`, and reports type mismatches.

use portent_event::{Type, Value};
use portent_plan::Expr;

use crate::analyze::expr::Operand;
use crate::analyze::types::{common_type, described, widens};
use crate::analyze::{Check, ExprChecker, Reported, try_all};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{self, ExprKind};

/// Advice for a string literal where another type is wanted.
const UNQUOTE: &str = "remove the quotes";

/// Advice for a condition that is compared with a value, as in `1 < x < 5`.
const USE_BETWEEN: &str =
    "a condition is `true` or `false`; for a range, write `x between a and b`";

impl ExprChecker<'_, '_> {
    /// Reports a type mismatch, with advice on converting.
    pub(crate) fn report_mismatch(&self, expr: &ast::Expr, found: &Type, wanted: &str) -> Reported {
        let message = format!("expected {wanted}, but this is {}", described(found));
        let help = match (wanted, found) {
            ("a condition", Type::Int) if matches!(expr.kind, ExprKind::Literal(..)) => {
                "`,` separates conditions; a number takes a decimal point".to_owned()
            }
            ("a condition", _) => "compare it with something, as in `… > 0`".to_owned(),
            ("a condition or a whole number", _) => {
                "`&`, `|` and `^` work on bits; for a power, write `Math.pow(a, b)`".to_owned()
            }
            (_, Type::List(_)) => "pick one item, as in `…[0]`".to_owned(),
            ("a string", _) => format!("convert it with `cast({expr}, string)`"),
            (_, Type::Text) if matches!(expr.kind, ExprKind::Literal(..)) => UNQUOTE.to_owned(),
            ("a number", Type::Text) => {
                format!("convert it with `cast({expr}, double)`; strings are joined with `||`")
            }
            (_, Type::Bool) => format!("write `case when {expr} then 1 else 0 end`"),
            _ if matches!(expr.kind, ExprKind::Period(_)) => {
                "this takes a count; a period goes in a window such as `#time`".to_owned()
            }
            ("a whole number" | "an int", _) => format!("convert it with `cast({expr}, int)`"),
            _ => format!("put {wanted} here"),
        };
        self.cx.report(Diagnostic::error("type-mismatch", expr.span, message).help(help))
    }

    /// Converts a value to `ty`, if EPL does that implicitly.
    pub(crate) fn widened(&self, (value, source): Operand, ty: &Type) -> Check<Expr> {
        if widens(&value.ty, ty) {
            return Ok(value.cast(ty));
        }
        let wanted = match ty {
            Type::Bool => "a condition".to_owned(),
            Type::Double => "a number".to_owned(),
            Type::Long => "a whole number".to_owned(),
            other => described(other),
        };
        Err(self.report_mismatch(source, &value.ty, &wanted))
    }

    /// Casts values to the one type that they all fit.
    pub(crate) fn unified(&self, operands: Vec<Operand>) -> Check<(Vec<Expr>, Type)> {
        let mut ty = &Type::Null;
        for (value, source) in &operands {
            ty = common_type(ty, &value.ty).ok_or_else(|| {
                let message =
                    format!("this is {}, but is used with {}", described(&value.ty), described(ty));
                let involves_condition =
                    value.ty == Type::Bool || (*ty == Type::Bool && value.ty != Type::Text);
                let help = match (ty, value.as_const()) {
                    (Type::Text, Some(_)) => format!("put it in quotes: `'{source}'`"),
                    (_, Some(Value::Text(_))) => UNQUOTE.to_owned(),
                    _ if involves_condition => USE_BETWEEN.to_owned(),
                    _ => format!("convert it with `cast({source}, {ty})`"),
                };
                self.cx.report(Diagnostic::error("type-mismatch", source.span, message).help(help))
            })?;
        }
        let ty = ty.clone();
        Ok((operands.into_iter().map(|(value, _)| value.cast(&ty)).collect(), ty))
    }

    /// Checks expressions, and casts them to their common type.
    pub(crate) fn same_typed(&mut self, exprs: &[ast::Expr]) -> Check<(Vec<Expr>, Type)> {
        let operands = self.operands(exprs)?;
        self.unified(operands)
    }

    /// Checks expressions, and casts them to their common type, which must support `<`.
    pub(crate) fn ordered(&mut self, exprs: &[ast::Expr]) -> Check<Vec<Expr>> {
        let (values, ty) = self.same_typed(exprs)?;
        match ty {
            Type::Bool | Type::List(_) => {
                Err(self.report_mismatch(&exprs[0], &ty, "a number or a string"))
            }
            _ => Ok(values),
        }
    }

    /// Checks expressions that must each have type `ty`, or widen to it.
    pub(crate) fn all_typed(&mut self, exprs: &[ast::Expr], ty: &Type) -> Check<Vec<Expr>> {
        try_all(exprs.iter().map(|expr| self.typed(expr, ty)))
    }

    pub(crate) fn cast(&mut self, expr: &ast::Expr, ty: &ast::Name) -> Check<Expr> {
        let (value, ty) = (self.expr(expr), self.cx.env.named_type(ty));
        let (value, ty) = (value?, ty?);
        let scalar = !matches!(value.ty, Type::List(_));
        let via_text = ty == Type::Text || value.ty == Type::Text;
        if scalar && (via_text || common_type(&value.ty, &ty).is_some()) {
            return Ok(value.cast(&ty));
        }
        let message = format!("{} cannot be cast to {ty}", described(&value.ty));
        self.cx.fail("type-mismatch", expr.span, message, "use `case when … then … else … end`")
    }
}
