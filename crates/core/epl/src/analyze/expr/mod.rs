//! Type checking of expressions. To *check* an expression is to resolve its names and types, and
//! convert it to the plan's [`Expr`].

pub(crate) mod aggregate;
pub(crate) mod call;
mod coercion;
mod constant;
mod name;
mod nested;
pub(crate) mod operator;
mod previous;
pub(crate) mod source_text;
mod subquery;

use portent_event::{Type, Value};
use portent_plan::{AccumulatorSpec, Arithmetic, DataWindows, Expr, Op, Prior};

use crate::analyze::build::arithmetic;
use crate::analyze::limits::BYTES_PER_NODE;
use crate::analyze::scope::{ClauseKind, Scope};
use crate::analyze::types::is_number;
use crate::analyze::{Check, Environment, Reported, StatementContext, try_all};
use crate::diagnostic::Span;
use crate::syntax::MAX_DEPTH;
use crate::syntax::ast::{self, ExprKind, Statement};

/// Turns one rule's expressions into typed ones, and collects the accumulators and `prior` values
/// that they need.
pub(crate) struct ExprChecker<'c, 'a> {
    pub(crate) cx: StatementContext<'c, 'a>,
    pub(crate) scope: Scope<'c, 'a>,
    /// The windows that aggregates and `prev` read.
    pub(crate) windows: DataWindows,
    /// Whether the rows come from a join, a store or a `match_recognize`. These apply any windows
    /// themselves, so the rule's window operator has none, and `prev` and `prior` are refused.
    pub(crate) is_composed: bool,
    pub(crate) group_by: Vec<Expr>,
    pub(crate) accumulators: Vec<AccumulatorSpec>,
    /// Each accumulator's argument, as it was written.
    pub(crate) accumulator_texts: Vec<String>,
    /// The calls of EPL's `prior` that have been found so far.
    pub(crate) priors: Vec<Prior>,
    /// How deeply nested the current expression is.
    pub(crate) depth: usize,
    /// How many expression nodes have been checked. This is limited, since declared expressions
    /// that call one another could expand without end.
    size: usize,
}

/// How many nodes one statement may have, with its declared expressions expanded.
const MAX_SIZE: usize = 200_000;

/// A checked expression with the syntax that it came from, for error messages.
pub(crate) type Operand<'e> = (Expr, &'e ast::Expr);

impl<'c, 'a> ExprChecker<'c, 'a> {
    pub(crate) fn new(cx: StatementContext<'c, 'a>) -> Self {
        Self {
            cx,
            scope: Scope::new(cx),
            windows: DataWindows::default(),
            is_composed: false,
            group_by: Vec::new(),
            accumulators: Vec::new(),
            accumulator_texts: Vec::new(),
            priors: Vec::new(),
            depth: 0,
            size: 0,
        }
    }

    /// A checker for constants, outside any EPL context.
    pub(crate) fn without_context(env: &'c Environment<'a>, statement: &'a Statement) -> Self {
        Self::new(StatementContext { env, statement, context: None })
    }

    /// Runs `inside` with the current clause set to `clause`, which limits what names may refer to.
    pub(crate) fn in_clause<T>(
        &mut self,
        clause: ClauseKind,
        inside: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = std::mem::replace(&mut self.scope.clause, clause);
        let result = inside(self);
        self.scope.clause = outer;
        result
    }

    /// Runs `work`, and discards its diagnostics. For expressions that are also checked elsewhere.
    pub(crate) fn without_diagnostics<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let size = self.size;
        let reported = self.cx.env.diagnostics.borrow().len();
        let errors = self.cx.env.error_count.get();
        let done = work(self);
        self.size = size;
        self.cx.env.error_count.set(errors);
        self.cx.env.diagnostics.borrow_mut().truncate(reported);
        done
    }

    /// Checks an expression of any type.
    pub(crate) fn expr(&mut self, expr: &ast::Expr) -> Check<Expr> {
        self.count_nodes(1, expr.span)?;
        self.depth += 1;
        let checked = self.expr_kind(expr);
        self.depth -= 1;
        let checked = checked?;
        let text = checked.as_const().and_then(Value::as_str).unwrap_or_default();
        self.cx.env.spend(text.len() / BYTES_PER_NODE, expr.span).map(|()| checked)
    }

    /// Adds `nodes` to the statement's and the file's sizes. Fails beyond a limit on size or depth.
    pub(crate) fn count_nodes(&mut self, nodes: usize, span: Span) -> Check<()> {
        if self.size > MAX_SIZE {
            return Err(Reported);
        }
        self.size += nodes;
        if self.size > MAX_SIZE || self.depth > 2 * MAX_DEPTH {
            self.size = usize::MAX;
            let message = "this statement is too large or too deep";
            return self.cx.fail("limit", span, message, "does a declared expression call itself?");
        }
        self.cx.env.spend_on_names(nodes, span)
    }

    /// The body of [`Self::expr`]: dispatches on the kind of expression.
    fn expr_kind(&mut self, expr: &ast::Expr) -> Check<Expr> {
        match &expr.kind {
            ExprKind::Literal(value, ty) => Ok(Expr::constant(value.clone(), ty.clone())),
            ExprKind::Name(name) => self.name(name, expr.span),
            ExprKind::Member(owner, field) => {
                self.dotted_field(expr)?.map_or_else(|| self.field_access(owner, field), Ok)
            }
            ExprKind::Subquery(select) => self.scalar_subquery(select, expr.span),
            ExprKind::Exists(select) => self.exists(select, expr.span),
            ExprKind::Array(items) => {
                let (items, ty) = self.same_typed(items)?;
                Ok(Expr::new(Op::Array, items, Type::List(Box::new(ty))))
            }
            ExprKind::Call(call) => self.call(call, expr.span),
            ExprKind::Star => {
                self.cx.fail("arguments", expr.span, "`*` cannot stand here", "name a field")
            }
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
                let minus_one = Expr::constant(-1, Type::Int).cast(&value.ty);
                Ok(arithmetic(Arithmetic::Multiply, minus_one, value))
            }
            ExprKind::Not(value) => Ok(self.typed(value, &Type::Bool)?.negated()),
            ExprKind::Operator(operator, operands) => self.operator(*operator, operands, expr.span),
            ExprKind::Test { test, negated, operands } => self.test(*test, *negated, operands),
            ExprKind::Case { subject, arms, otherwise } => {
                self.case(subject.as_deref(), arms, otherwise.as_deref())
            }
        }
    }

    /// Checks an expression that must have type `ty`, or widen to it.
    pub(crate) fn typed(&mut self, expr: &ast::Expr, ty: &Type) -> Check<Expr> {
        let value = self.expr(expr)?;
        self.widened((value, expr), ty)
    }

    pub(crate) fn optional_condition(&mut self, clause: &Option<ast::Expr>) -> Check<Option<Expr>> {
        clause.as_ref().map(|condition| self.typed(condition, &Type::Bool)).transpose()
    }

    /// Checks an expression of any numeric type, and keeps its type.
    pub(crate) fn number(&mut self, expr: &ast::Expr) -> Check<Expr> {
        let value = self.expr(expr)?;
        if is_number(&value.ty) { Ok(value) } else { self.widened((value, expr), &Type::Double) }
    }

    /// Checks conditions that must all hold, and splits them at each `and`.
    pub(crate) fn conjuncts(
        &mut self,
        conditions: &[ast::Expr],
        clause: ClauseKind,
    ) -> Check<Vec<Expr>> {
        let checked = self.in_clause(clause, |this| this.all_typed(conditions, &Type::Bool))?;
        Ok(checked.into_iter().flat_map(Expr::conjuncts).collect())
    }

    /// Checks expressions, and pairs each with its syntax.
    pub(crate) fn operands<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e ast::Expr>,
    ) -> Check<Vec<Operand<'e>>> {
        try_all(exprs.into_iter().map(|expr| Ok((self.expr(expr)?, expr))))
    }
}
