//! Checks operators, predicates and `case`.

use portent_event::{Type, Value};
use portent_plan::{Arithmetic, Bounds, CallForm, Comparison, Expr, Function, Op, TextPattern};

use crate::analyze::build::{bool_constant, null};
use crate::analyze::expr::Operand;
use crate::analyze::limits::BYTES_PER_NODE;
use crate::analyze::types::{described, is_number, widens};
use crate::analyze::{Check, ExprChecker, lint, try_all};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, ExprKind, InfixOp, Test};

impl ExprChecker<'_, '_> {
    pub(crate) fn operator(
        &mut self,
        operator: InfixOp,
        exprs: &[ast::Expr],
        span: Span,
    ) -> Check<Expr> {
        Ok(match operator {
            InfixOp::And => Expr::new(Op::And, self.all_typed(exprs, &Type::Bool)?, Type::Bool),
            InfixOp::Or => Expr::new(Op::Or, self.all_typed(exprs, &Type::Bool)?, Type::Bool),
            InfixOp::Concat => {
                let operands = self.operands(exprs)?;
                let not_text = operands.iter().find(|(value, _)| !widens(&value.ty, &Type::Text));
                if let Some((value, source)) = not_text {
                    let message =
                        format!("`||` joins strings, but this is {}", described(&value.ty));
                    let help =
                        format!("write `or` between conditions, or `cast({source}, string)`");
                    return self.cx.fail("type-mismatch", source.span, message, &help);
                }
                let args = operands.into_iter().map(|(value, _)| value.cast(&Type::Text));
                Expr::new(Op::Concat, args.collect(), Type::Text)
            }
            InfixOp::Compare(comparison) => {
                let args = if comparison.is_equality() {
                    self.same_typed(exprs)?.0
                } else {
                    self.ordered(exprs)?
                };
                lint::warn_of_pointless_comparison(self.cx, &args, exprs, span);
                Expr::new(Op::Compare(comparison), args, Type::Bool)
            }
            InfixOp::Arithmetic(op) => {
                let mut operands = self.operands(exprs)?;
                if op == Arithmetic::Add && operands.iter().all(|(value, _)| value.ty == Type::Text)
                {
                    let help = format!("join them with `{} || {}`", exprs[0], exprs[1]);
                    return self.cx.fail("type-mismatch", span, "`+` cannot add strings", &help);
                }
                let converts =
                    |(value, _): &Operand| op == Arithmetic::Divide || !is_number(&value.ty);
                if operands.iter().any(converts) {
                    let as_double =
                        |(it, source)| Ok((self.widened((it, source), &Type::Double)?, source));
                    operands = try_all(operands.into_iter().map(as_double))?;
                }
                let (args, ty) = self.unified(operands)?;
                Expr::new(Op::Arithmetic(op), args, ty)
            }
            InfixOp::Bitwise(op) => {
                let (args, ty) = self.same_typed(exprs)?;
                if !matches!(ty, Type::Bool | Type::Int | Type::Long) {
                    return Err(self.report_mismatch(
                        &exprs[0],
                        &ty,
                        "a condition or a whole number",
                    ));
                }
                lint::warn_of_null_in_or(self.cx, op, &args, span);
                Expr::new(Op::Bitwise(op), args, ty)
            }
        })
    }

    /// Checks `is`, `in`, `any`, `all`, `between`, `like` or `regexp`.
    pub(crate) fn test(&mut self, test: Test, negated: bool, exprs: &[ast::Expr]) -> Check<Expr> {
        let closed = Bounds { includes_low: true, includes_high: true };
        let (op, args) = match test {
            Test::Is => match self.event_ref(&exprs[0])? {
                Some(event) if matches!(exprs[1].kind, ExprKind::Literal(Value::Null, _)) => {
                    (Op::Is, vec![self.scope.read(event, None), self.expr(&exprs[1])?])
                }
                _ => match self.nested_is_null(&exprs[0], &exprs[1])? {
                    Some(fields_are_null) => (Op::And, fields_are_null),
                    None => (Op::Is, self.same_typed(exprs)?.0),
                },
            },
            Test::In => {
                let found = self.quantified(Comparison::Equal, true, Some(false), exprs)?;
                return Ok(if negated { found.negated() } else { found });
            }
            Test::Quantified { comparison, is_any } => {
                return self.quantified(comparison, is_any, None, exprs);
            }
            Test::Between => (Op::Between { bounds: closed, negated }, self.ordered(exprs)?),
            Test::Range(bounds) => (Op::Between { bounds, negated }, self.ordered(exprs)?),
            Test::Like => {
                let escape = exprs.get(2).map_or(Ok('\\'), |escape| self.escape(escape))?;
                let subject = self.text_operand(&exprs[0])?;
                (Op::Like { escape }, vec![subject, self.typed(&exprs[1], &Type::Text)?])
            }
            Test::Regexp => {
                (Op::Regexp(self.regexp(&exprs[1])?), vec![self.text_operand(&exprs[0])?])
            }
        };
        let negate = negated && !matches!(op, Op::Between { .. });
        let tested = Expr::new(op, args, Type::Bool);
        Ok(if negate { tested.negated() } else { tested })
    }

    /// Checks `in`, `any` or `all`, which compare the first expression with values, the items of
    /// lists, or the rows of a subquery.
    fn quantified(
        &mut self,
        comparison: Comparison,
        is_any: bool,
        if_empty: Option<bool>,
        exprs: &[ast::Expr],
    ) -> Check<Expr> {
        if let [subject, rows @ ast::Expr { kind: ExprKind::Subquery(select), .. }] = exprs {
            return self.compare_with_rows(subject, (comparison, is_any), select, rows);
        }
        let mut operands = self.operands(exprs)?;
        let items = operands.split_off(1).into_iter().flat_map(spread);
        let (lists, values) = items.partition::<Vec<_>, _>(|it| matches!(it.0.ty, Type::List(_)));
        operands.extend(values);
        let count = operands.len();
        operands.extend(lists.iter().filter_map(|(list, source)| match &list.ty {
            Type::List(item) => Some((Expr::constant(Value::Null, (**item).clone()), *source)),
            _ => None,
        }));
        let is_in = (comparison, is_any) == (Comparison::Equal, true) && lists.is_empty();
        let mut args = self.unified(operands)?.0;
        let coalesce = Function::named(CallForm::Plain, "coalesce");
        let or_empty = |(list, _): Operand| {
            let ty = list.ty.clone();
            Expr::new(Op::Call(coalesce), vec![list, Expr::constant(Vec::new(), ty.clone())], ty)
        };
        args.splice(count.., lists.into_iter().map(or_empty));
        let op = if is_in { Op::In } else { Op::Quantified { comparison, is_any, if_empty } };
        Ok(Expr::new(op, args, Type::Bool))
    }

    /// Checks the left operand of `like` or `regexp`. A number is cast to a string.
    fn text_operand(&mut self, expr: &ast::Expr) -> Check<Expr> {
        let value = self.expr(expr)?;
        let value = if is_number(&value.ty) { value.cast(&Type::Text) } else { value };
        self.widened((value, expr), &Type::Text)
    }

    /// Checks the escape character of a `like`.
    fn escape(&mut self, expr: &ast::Expr) -> Check<char> {
        let text = self.constant(expr, &Type::Text, "an escape")?;
        let message = "an escape is one character";
        let fail = || self.cx.fail("arguments", expr.span, message, "write `escape '!'`");
        text.as_str().and_then(|text| text.parse().ok()).map_or_else(fail, Ok)
    }

    fn regexp(&mut self, expr: &ast::Expr) -> Check<TextPattern> {
        let source = self.constant(expr, &Type::Text, "a regular expression")?;
        let compiled = TextPattern::new(source.as_str().unwrap_or_default());
        let (pattern, bytes) = compiled.or_else(|error| {
            let help = "look-around, back-references and Unicode classes are not supported, nor \
                        are more than 50 levels or a few thousand characters, repeats counted";
            let message = format!("this regular expression is refused: {error}");
            self.cx.fail("regexp", expr.span, message, help)
        })?;
        self.cx.env.spend(bytes / BYTES_PER_NODE, expr.span).map(|()| pattern)
    }

    pub(crate) fn case(
        &mut self,
        subject: Option<&ast::Expr>,
        arms: &[(ast::Expr, ast::Expr)],
        otherwise: Option<&ast::Expr>,
    ) -> Check<Expr> {
        let whens = arms.iter().map(|(when, _)| when);
        let tests = match subject {
            Some(_) => {
                self.operands(subject.into_iter().chain(whens)).and_then(|o| Ok(self.unified(o)?.0))
            }
            None => {
                let conditions = whens.map(|when| self.typed(when, &Type::Bool));
                try_all([Ok(bool_constant(true))].into_iter().chain(conditions))
            }
        };
        let results = self.operands(arms.iter().map(|(_, then)| then).chain(otherwise))?;
        let (mut results, ty) = self.unified(results)?;
        let default = results.split_off(arms.len()).pop();
        let mut tests = tests?.into_iter();
        let mut args = Vec::from_iter(tests.next());
        args.extend(tests.zip(results).flat_map(<[Expr; 2]>::from));
        args.push(default.unwrap_or_else(|| null(&ty)));
        Ok(Expr::new(Op::Case, args, ty))
    }
}

/// Expands a constant array into an operand for each item. Any other operand is returned alone.
fn spread((value, source): Operand) -> Vec<Operand> {
    let (Some(items), Type::List(ty)) = (value.as_const().and_then(Value::as_list), &value.ty)
    else {
        return vec![(value, source)];
    };
    items.iter().map(|item| (Expr::constant(item.clone(), (**ty).clone()), source)).collect()
}
