//! Types the operators, and casts their operands to one common type.

use portent_event::{Period, Type, Value};
use portent_plan::{Arithmetic, Bounds, Comparison, Expr, Form, Function, Op, TextPattern};

use super::allowance::BYTES_A_NODE;
use super::scope::{Place, Scope};
use super::types::{common, described, is_number, widens};
use super::{Check, Reported, all};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::MAX_DEPTH;
use crate::syntax::ast::{self, ExprKind, Operator, Test};

/// How many nodes one statement may have, with its declared expressions expanded.
const MAX_SIZE: usize = 200_000;

const UNQUOTE: &str = "remove the quotes";

/// A checked expression beside the text that it came from, for error messages.
pub(super) type Operand<'e> = (Expr, &'e ast::Expr);

impl Scope<'_, '_> {
    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Check<Expr> {
        self.grow(1, expr.span)?;
        self.depth += 1;
        let checked = self.expr_kind(expr);
        self.depth -= 1;
        let checked = checked?;
        let text = checked.as_const().and_then(Value::as_str).unwrap_or_default();
        self.checker.spend(text.len() / BYTES_A_NODE, expr.span).map(|()| checked)
    }

    pub(super) fn grow(&mut self, nodes: usize, span: Span) -> Check<()> {
        if self.size > MAX_SIZE {
            return Err(Reported);
        }
        self.size += nodes;
        if self.size > MAX_SIZE || self.depth > 2 * MAX_DEPTH {
            self.size = usize::MAX;
            let message = "this statement is too large or too deep".to_owned();
            return self.fail("limit", span, message, "does a declared expression call itself?");
        }
        self.checker.spend_on_names(nodes, span)
    }

    fn expr_kind(&mut self, expr: &ast::Expr) -> Check<Expr> {
        match &expr.kind {
            ExprKind::Literal(value, ty) => Ok(Expr::constant(value.clone(), ty.clone())),
            ExprKind::Name(name) => self.name(name, expr.span),
            ExprKind::Member(owner, field) => {
                self.dotted(expr)?.map_or_else(|| self.member(owner, field), Ok)
            }
            ExprKind::Subquery(select) => self.only_value(select, expr.span),
            ExprKind::Exists(select) => self.exists(select, expr.span),
            ExprKind::Array(items) => {
                let (items, ty) = self.alike(items)?;
                Ok(Expr::new(Op::Array, items, Type::List(Box::new(ty))))
            }
            ExprKind::Call(call) => self.call(call, expr.span),
            ExprKind::Star => self.fail(
                "arguments",
                expr.span,
                "`*` cannot stand here".to_owned(),
                "name a field",
            ),
            ExprKind::Period(_) => {
                let thousand = Expr::constant(1000.0, Type::Double);
                Ok(arithmetic(Arithmetic::Divide, self.milliseconds(expr)?, thousand))
            }
            ExprKind::Index(list, indexes) => {
                let value = self.expr(list)?;
                indexes.iter().try_fold(value, |value, index| self.item(value, index, list.span))
            }
            ExprKind::Cast(value, ty) => self.cast(value, ty),
            ExprKind::Negate(value) => {
                let value = self.number(value)?;
                Ok(arithmetic(
                    Arithmetic::Multiply,
                    Expr::constant(-1, Type::Int).cast(&value.ty),
                    value,
                ))
            }
            ExprKind::Not(value) => Ok(self.typed(value, &Type::Bool)?.negated()),
            ExprKind::Operator(operator, operands) => self.operator(*operator, operands, expr.span),
            ExprKind::Test { test, negated, operands } => self.test(*test, *negated, operands),
            ExprKind::Case { subject, arms, otherwise } => {
                self.case(subject.as_deref(), arms, otherwise.as_deref())
            }
        }
    }

    pub(super) fn mismatch(&self, expr: &ast::Expr, found: &Type, wanted: &str) -> Reported {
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
        self.report(Diagnostic::error("type-mismatch", expr.span, message).help(help))
    }

    pub(super) fn widened(&self, (value, source): Operand, ty: &Type) -> Check<Expr> {
        if widens(&value.ty, ty) {
            return Ok(value.cast(ty));
        }
        let wanted = match ty {
            Type::Bool => "a condition".to_owned(),
            Type::Double => "a number".to_owned(),
            Type::Long => "a whole number".to_owned(),
            other => described(other),
        };
        Err(self.mismatch(source, &value.ty, &wanted))
    }

    pub(super) fn typed(&mut self, expr: &ast::Expr, ty: &Type) -> Check<Expr> {
        let value = self.expr(expr)?;
        self.widened((value, expr), ty)
    }

    pub(super) fn condition_in(&mut self, clause: &Option<ast::Expr>) -> Check<Option<Expr>> {
        clause.as_ref().map(|condition| self.typed(condition, &Type::Bool)).transpose()
    }

    /// A number of any type, unconverted.
    pub(super) fn number(&mut self, expr: &ast::Expr) -> Check<Expr> {
        let value = self.expr(expr)?;
        if is_number(&value.ty) { Ok(value) } else { self.widened((value, expr), &Type::Double) }
    }

    /// The parts of some conditions that must all hold.
    pub(super) fn conjuncts(&mut self, conditions: &[ast::Expr], place: Place) -> Check<Vec<Expr>> {
        let checked =
            all(conditions.iter().map(|c| self.at(place, |scope| scope.typed(c, &Type::Bool))))?;
        Ok(checked.into_iter().flat_map(Expr::conjuncts).collect())
    }

    pub(super) fn constant(&mut self, expr: &ast::Expr, ty: &Type, role: &str) -> Check<Value> {
        let value = self.typed(expr, ty)?;
        self.folded(&value, expr.span, role)
    }

    fn folded(&self, value: &Expr, span: Span, role: &str) -> Check<Value> {
        let help = "use a literal, or a variable that no statement sets";
        value.as_const().map_or_else(
            || self.fail("not-constant", span, format!("{role} must be a constant"), help),
            |value| Ok(value.clone()),
        )
    }

    /// A constant whole number that is at least `least`.
    pub(super) fn count(&mut self, expr: &ast::Expr, least: usize, role: &str) -> Check<usize> {
        let count = self.constant(expr, &Type::Long, role)?.as_int();
        match count.and_then(|count| usize::try_from(count).ok()) {
            Some(count) if count >= least => Ok(count),
            _ => self.fail(
                "arguments",
                expr.span,
                format!("{role} must be at least {least}"),
                "raise it",
            ),
        }
    }

    /// A period as a double of milliseconds. A bare number counts seconds.
    pub(super) fn milliseconds(&mut self, expr: &ast::Expr) -> Check<Expr> {
        let parts = match &expr.kind {
            ExprKind::Period(parts) => {
                parts.iter().map(|(amount, unit)| (amount, unit.length_ms)).collect()
            }
            _ => vec![(expr, 1000)],
        };
        let lengths = all(parts.into_iter().map(|(amount, unit_ms)| {
            self.grow(1, amount.span)?;
            let unit = Expr::constant(unit_ms as f64, Type::Double);
            Ok(arithmetic(Arithmetic::Multiply, self.typed(amount, &Type::Double)?, unit))
        }))?;
        Ok(lengths
            .into_iter()
            .reduce(|a, b| arithmetic(Arithmetic::Add, a, b))
            .expect("never empty"))
    }

    /// A constant period of at least a millisecond.
    pub(super) fn period(&mut self, expr: &ast::Expr, role: &str) -> Check<Period> {
        let length = self.milliseconds(expr)?;
        match self.folded(&length, expr.span, role)?.as_double().map(f64::round) {
            Some(length_ms) if length_ms >= 1.0 => Ok(Period::from_millis(length_ms as i64)),
            _ => self.fail(
                "arguments",
                expr.span,
                format!("{role} must be at least 1 msec"),
                "raise it",
            ),
        }
    }

    pub(super) fn operands<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e ast::Expr>,
    ) -> Check<Vec<Operand<'e>>> {
        all(exprs.into_iter().map(|expr| Ok((self.expr(expr)?, expr))))
    }

    /// Casts values to the one type that they all fit.
    pub(super) fn unified(&self, operands: Vec<Operand>) -> Check<(Vec<Expr>, Type)> {
        let mut ty = &Type::Null;
        for (value, source) in &operands {
            ty = common(ty, &value.ty).ok_or_else(|| {
                let message =
                    format!("this is {}, but is used with {}", described(&value.ty), described(ty));
                let help = match (ty, value.as_const()) {
                    (Type::Text, Some(_)) => format!("put it in quotes: `'{source}'`"),
                    (_, Some(Value::Text(_))) => UNQUOTE.to_owned(),
                    _ if value.ty == Type::Bool
                        || (*ty == Type::Bool && value.ty != Type::Text) =>
                    {
                        "a condition is `true` or `false`; for a range, write `x between a and b`"
                            .to_owned()
                    }
                    _ => format!("convert it with `cast({source}, {ty})`"),
                };
                self.report(Diagnostic::error("type-mismatch", source.span, message).help(help))
            })?;
        }
        let ty = ty.clone();
        Ok((operands.into_iter().map(|(value, _)| value.cast(&ty)).collect(), ty))
    }

    fn alike(&mut self, exprs: &[ast::Expr]) -> Check<(Vec<Expr>, Type)> {
        let operands = self.operands(exprs)?;
        self.unified(operands)
    }

    /// Values that have an order.
    fn ordered(&mut self, exprs: &[ast::Expr]) -> Check<Vec<Expr>> {
        let (values, ty) = self.alike(exprs)?;
        match ty {
            Type::Bool | Type::List(_) => {
                Err(self.mismatch(&exprs[0], &ty, "a number or a string"))
            }
            _ => Ok(values),
        }
    }

    fn all_typed(&mut self, exprs: &[ast::Expr], ty: &Type) -> Check<Vec<Expr>> {
        all(exprs.iter().map(|expr| self.typed(expr, ty)))
    }

    fn operator(&mut self, operator: Operator, exprs: &[ast::Expr], span: Span) -> Check<Expr> {
        Ok(match operator {
            Operator::And => Expr::new(Op::And, self.all_typed(exprs, &Type::Bool)?, Type::Bool),
            Operator::Or => Expr::new(Op::Or, self.all_typed(exprs, &Type::Bool)?, Type::Bool),
            Operator::Concat => {
                let operands = self.operands(exprs)?;
                if let Some((value, source)) =
                    operands.iter().find(|(value, _)| !widens(&value.ty, &Type::Text))
                {
                    let message =
                        format!("`||` joins strings, but this is {}", described(&value.ty));
                    let help =
                        format!("write `or` between conditions, or `cast({source}, string)`");
                    return self.fail("type-mismatch", source.span, message, &help);
                }
                let args = operands.into_iter().map(|(value, _)| value.cast(&Type::Text));
                Expr::new(Op::Concat, args.collect(), Type::Text)
            }
            Operator::Compare(comparison) => {
                let args = if comparison.is_equality() {
                    self.alike(exprs)?.0
                } else {
                    self.ordered(exprs)?
                };
                self.warn_of_idle_comparison(&args, exprs, span);
                Expr::new(Op::Compare(comparison), args, Type::Bool)
            }
            Operator::Arithmetic(op) => {
                let mut operands = self.operands(exprs)?;
                if op == Arithmetic::Add && operands.iter().all(|(value, _)| value.ty == Type::Text)
                {
                    let help = format!("join them with `{} || {}`", exprs[0], exprs[1]);
                    return self.fail(
                        "type-mismatch",
                        span,
                        "`+` cannot add strings".to_owned(),
                        &help,
                    );
                }
                let converts =
                    |(value, _): &Operand| op == Arithmetic::Divide || !is_number(&value.ty);
                if operands.iter().any(converts) {
                    let doubles = operands
                        .into_iter()
                        .map(|(v, e)| Ok((self.widened((v, e), &Type::Double)?, e)));
                    operands = all(doubles)?;
                }
                let (args, ty) = self.unified(operands)?;
                Expr::new(Op::Arithmetic(op), args, ty)
            }
            Operator::Bitwise(op) => {
                let (args, ty) = self.alike(exprs)?;
                if !matches!(ty, Type::Bool | Type::Int | Type::Long) {
                    return Err(self.mismatch(&exprs[0], &ty, "a condition or a whole number"));
                }
                self.warn_of_null_in_bar(op, &args, span);
                Expr::new(Op::Bitwise(op), args, ty)
            }
        })
    }

    fn test(&mut self, test: Test, negated: bool, exprs: &[ast::Expr]) -> Check<Expr> {
        let closed = Bounds { includes_low: true, includes_high: true };
        let (op, args) = match test {
            Test::Is => match self.owner(&exprs[0])? {
                Some(event) if matches!(exprs[1].kind, ExprKind::Literal(Value::Null, _)) => {
                    (Op::Is, vec![self.read(event, None), self.expr(&exprs[1])?])
                }
                _ => match self.is_absent(&exprs[0], &exprs[1])? {
                    Some(fields_are_null) => (Op::And, fields_are_null),
                    None => (Op::Is, self.alike(exprs)?.0),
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
                (
                    Op::Like { escape },
                    vec![self.text(&exprs[0])?, self.typed(&exprs[1], &Type::Text)?],
                )
            }
            Test::Regexp => (Op::Regexp(self.regexp(&exprs[1])?), vec![self.text(&exprs[0])?]),
        };
        let negate = negated && !matches!(op, Op::Between { .. });
        let tested = Expr::new(op, args, Type::Bool);
        Ok(if negate { tested.negated() } else { tested })
    }

    /// Compares the first with values, the items of lists, or the rows of a subquery.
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
        let (lists, values): (Vec<_>, Vec<_>) = operands
            .split_off(1)
            .into_iter()
            .flat_map(spread)
            .partition(|(it, _)| matches!(it.ty, Type::List(_)));
        operands.extend(values);
        let count = operands.len();
        operands.extend(lists.iter().filter_map(|(list, source)| match &list.ty {
            Type::List(item) => Some((Expr::constant(Value::Null, (**item).clone()), *source)),
            _ => None,
        }));
        let is_in = (comparison, is_any) == (Comparison::Equal, true) && lists.is_empty();
        let mut args = self.unified(operands)?.0;
        args.splice(
            count..,
            lists.into_iter().map(|(list, _)| {
                let (none, ty) = (Expr::constant(Vec::new(), list.ty.clone()), list.ty.clone());
                Expr::new(Op::Call(Function::named(Form::Plain, "coalesce")), vec![list, none], ty)
            }),
        );
        Ok(Expr::new(
            if is_in { Op::In } else { Op::Quantified { comparison, is_any, if_empty } },
            args,
            Type::Bool,
        ))
    }

    /// The subject of `like` or `regexp`, which may be a number.
    fn text(&mut self, expr: &ast::Expr) -> Check<Expr> {
        let value = self.expr(expr)?;
        if is_number(&value.ty) {
            Ok(value.cast(&Type::Text))
        } else {
            self.widened((value, expr), &Type::Text)
        }
    }

    fn escape(&mut self, expr: &ast::Expr) -> Check<char> {
        let text = self.constant(expr, &Type::Text, "an escape")?;
        text.as_str().and_then(|text| text.parse().ok()).map_or_else(
            || {
                self.fail(
                    "arguments",
                    expr.span,
                    "an escape is one character".to_owned(),
                    "write `escape '!'`",
                )
            },
            Ok,
        )
    }

    fn regexp(&mut self, expr: &ast::Expr) -> Check<TextPattern> {
        let source = self.constant(expr, &Type::Text, "a regular expression")?;
        let (pattern, bytes) = TextPattern::new(source.as_str().unwrap_or_default()).or_else(|error| {
            let help = "look-around, back-references and Unicode classes are not supported, nor \
                        are more than 50 levels or a few thousand characters, repeats counted";
            self.fail(
                "regexp",
                expr.span,
                format!("this regular expression is refused: {error}"),
                help,
            )
        })?;
        self.checker.spend(bytes / BYTES_A_NODE, expr.span).map(|()| pattern)
    }

    fn cast(&mut self, expr: &ast::Expr, ty: &ast::Name) -> Check<Expr> {
        let (value, ty) = (self.expr(expr), self.checker.named_type(ty));
        let (value, ty) = (value?, ty?);
        let scalar = !matches!(value.ty, Type::List(_));
        let via_text = ty == Type::Text || value.ty == Type::Text;
        if scalar && (via_text || common(&value.ty, &ty).is_some()) {
            return Ok(value.cast(&ty));
        }
        let message = format!("{} cannot be cast to {ty}", described(&value.ty));
        self.fail("type-mismatch", expr.span, message, "use `case when … then … else … end`")
    }

    fn case(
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
                all([Ok(Expr::constant(true, Type::Bool))].into_iter().chain(conditions))
            }
        };
        let results = self.operands(arms.iter().map(|(_, then)| then).chain(otherwise))?;
        let (mut results, ty) = self.unified(results)?;
        let default = results.split_off(arms.len()).pop();
        let mut tests = tests?.into_iter();
        let mut args = Vec::from_iter(tests.next());
        args.extend(tests.zip(results).flat_map(<[Expr; 2]>::from));
        args.push(default.unwrap_or_else(|| Expr::constant(Value::Null, ty.clone())));
        Ok(Expr::new(Op::Case, args, ty))
    }
}

/// The items of a constant array, or else the operand itself.
fn spread((value, source): Operand) -> Vec<Operand> {
    match (value.as_const().and_then(Value::as_list), &value.ty) {
        (Some(items), Type::List(ty)) => items
            .iter()
            .map(|item| (Expr::constant(item.clone(), (**ty).clone()), source))
            .collect(),
        _ => vec![(value, source)],
    }
}

/// Of two operands of one type.
pub(super) fn arithmetic(op: Arithmetic, left: Expr, right: Expr) -> Expr {
    let ty = left.ty.clone();
    Expr::new(Op::Arithmetic(op), vec![left, right], ty)
}

/// Whether a condition is true, taking null as false.
pub(super) fn is_true(condition: Expr) -> Expr {
    Expr::new(Op::Is, vec![condition, Expr::constant(true, Type::Bool)], Type::Bool)
}
