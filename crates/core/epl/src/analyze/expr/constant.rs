//! Evaluates expressions that must be constants, such as counts and periods.

use portent_event::{Period, Type, Value};
use portent_plan::{Arithmetic, Expr};

use crate::analyze::build::arithmetic;
use crate::analyze::{Check, ExprChecker, try_all};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, Count, ExprKind};

impl ExprChecker<'_, '_> {
    /// Evaluates a constant expression. `role` names it in error messages.
    pub(crate) fn constant(&mut self, expr: &ast::Expr, ty: &Type, role: &str) -> Check<Value> {
        let value = self.typed(expr, ty)?;
        self.folded(&value, expr.span, role)
    }

    /// The value of a checked expression, or an error if it is not constant.
    fn folded(&self, value: &Expr, span: Span, role: &str) -> Check<Value> {
        let help = "use a literal, or a variable that no statement sets";
        let message = format!("{role} must be a constant");
        let fail = || self.cx.fail("not-constant", span, message, help);
        value.as_const().cloned().map_or_else(fail, Ok)
    }

    /// Evaluates a constant whole number, which must be at least `least`.
    pub(crate) fn constant_count(
        &mut self,
        expr: &ast::Expr,
        least: usize,
        role: &str,
    ) -> Check<usize> {
        let count = self.constant(expr, &Type::Long, role)?.as_int();
        match count.and_then(|count| usize::try_from(count).ok()) {
            Some(count) if count >= least => Ok(count),
            _ => {
                let message = format!("{role} must be at least {least}");
                self.cx.fail("arguments", expr.span, message, "raise it")
            }
        }
    }

    /// Checks a period, and returns a `double` expression for its length in milliseconds. A number
    /// without a unit means seconds.
    pub(crate) fn milliseconds(&mut self, expr: &ast::Expr) -> Check<Expr> {
        let parts = match &expr.kind {
            ExprKind::Period(parts) => {
                parts.iter().map(|(amount, unit)| (amount, unit.length_ms)).collect()
            }
            _ => vec![(expr, 1000)],
        };
        let lengths = try_all(parts.into_iter().map(|(amount, unit_ms)| {
            self.count_nodes(1, amount.span)?;
            let unit = Expr::constant(unit_ms as f64, Type::Double);
            Ok(arithmetic(Arithmetic::Multiply, self.typed(amount, &Type::Double)?, unit))
        }))?;
        let sum = lengths.into_iter().reduce(|a, b| arithmetic(Arithmetic::Add, a, b));
        Ok(sum.expect("never empty"))
    }

    /// Evaluates a constant period, which must be at least a millisecond.
    pub(crate) fn period(&mut self, expr: &ast::Expr, role: &str) -> Check<Period> {
        let length = self.milliseconds(expr)?;
        match self.folded(&length, expr.span, role)?.as_double().map(f64::round) {
            Some(length_ms) if length_ms >= 1.0 => Ok(Period::from_millis(length_ms as i64)),
            _ => {
                let message = format!("{role} must be at least 1 msec");
                self.cx.fail("arguments", expr.span, message, "raise it")
            }
        }
    }

    /// Evaluates a repeat's minimum and maximum counts. The maximum is `None` if unbounded.
    pub(crate) fn repeat_bounds(&mut self, count: &Count) -> Check<(usize, Option<usize>)> {
        let mut bound = |expr, least| self.constant_count(expr, least, "a repeat's count");
        match count {
            Count::Exactly(count) => bound(count, 1).map(|count| (count, Some(count))),
            Count::Range(low, high) => {
                let min = low.as_ref().map_or(Ok(0), |low| bound(low, 0))?;
                Ok((min, high.as_ref().map(|high| bound(high, min.max(1))).transpose()?))
            }
        }
    }
}
