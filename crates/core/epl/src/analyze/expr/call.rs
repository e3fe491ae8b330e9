//! Checks calls of functions, methods and declared expressions.

use portent_event::Type;
use portent_plan::{Arithmetic, CallForm, Expr, Function, Op, Previous, Signature};

use crate::analyze::build::arithmetic;
use crate::analyze::expr::{Operand, aggregate};
use crate::analyze::scope::{Argument, ClauseKind, EventRef};
use crate::analyze::types::is_number;
use crate::analyze::{Check, ExprChecker, Reported, foreign, try_all};
use crate::diagnostic::{Diagnostic, Span, nearest};
use crate::syntax::MAX_DEPTH;
use crate::syntax::ast::{self, Call, ExprDeclaration, ExprKind, Name};

/// The functions that read earlier rows of the window, by name.
const PREVIOUS: [(&str, Previous); 4] = [
    ("prev", Previous::FromNewest),
    ("prevtail", Previous::FromOldest),
    ("prevcount", Previous::Count),
    ("prevwindow", Previous::All),
];

/// Esper's functions that Portent lacks. They are reported as unsupported rather than unknown.
const UNSUPPORTED: [&str; 10] = [
    "exists",
    "grouping_id",
    "instanceof",
    "istream",
    "leaving",
    "nth",
    "rate",
    "sorted",
    "typeof",
    "current_evaluation_context",
];

/// The names of the functions that are neither aggregates nor in the table of scalar functions.
pub(crate) fn special_names() -> impl Iterator<Item = &'static str> {
    PREVIOUS.into_iter().map(|(name, _)| name).chain(["cast", "grouping", "prior"])
}

impl<'a> ExprChecker<'_, 'a> {
    pub(crate) fn call(&mut self, call: &Call, span: Span) -> Check<Expr> {
        let name = call.name.text.to_lowercase();
        let declared =
            self.scope.find_declaration(&call.name.text).filter(|_| call.receiver.is_none());
        // With two or more arguments, `min` and `max` are scalar functions, not aggregates.
        let scalar = matches!(name.as_str(), "min" | "max") && call.args.len() > 1;
        if call.receiver.is_none()
            && declared.is_none()
            && !scalar
            && aggregate::is_aggregate(&name)
        {
            return self.aggregate(&name, call, None, span);
        }
        if call.distinct || call.filter.is_some() {
            let message = "only an aggregate takes `distinct` or `filter:`";
            return self.cx.fail("arguments", span, message, "remove it");
        }
        if let Some(declaration) = declared {
            return self.expand(declaration, &call.args, span);
        }
        match (call.receiver.as_deref(), name.as_str(), call.args.as_slice()) {
            (Some(ast::Expr { kind: ExprKind::Name(class), .. }), ..) if class == "Math" => {
                let args = self.operands(&call.args)?;
                self.function(CallForm::Math, &call.name, args, span)
            }
            (Some(receiver), ..) => {
                let value = match self.event_ref(receiver)? {
                    Some(list @ EventRef::Tag(_)) if name == "countof" => {
                        self.scope.read(list, None)
                    }
                    _ => self.expr(receiver)?,
                };
                let mut args = self.operands(&call.args)?;
                args.insert(0, (value, receiver));
                self.function(CallForm::Method, &call.name, args, span)
            }
            (None, "current_timestamp", []) => Ok(Expr::leaf(Op::Now, Type::Long)),
            (None, "prior", [back, value]) => self.prior(back, value, span),
            (None, "prior", _) => Err(self.cx.wrong_arguments(span, "prior(1, value)")),
            (None, "prev", args)
                if self.scope.in_recognize && self.scope.clause == ClauseKind::Filter =>
            {
                self.prev_in_definition(args, span)
            }
            (None, "grouping", [key]) => self.grouping(key),
            (None, ..)
                if let Some((_, kind)) = PREVIOUS.iter().find(|(known, _)| *known == name) =>
            {
                self.previous(*kind, &name, &call.args, span)
            }
            (None, ..) if UNSUPPORTED.contains(&name.as_str()) => {
                self.cx.unsupported(call.name.span, &format!("`{name}`"))
            }
            (None, ..) => {
                let args = self.operands(&call.args)?;
                self.function(CallForm::Plain, &call.name, args, span)
            }
        }
    }

    /// Checks a call of a scalar function against its signature.
    fn function(&self, form: CallForm, name: &Name, args: Vec<Operand>, span: Span) -> Check<Expr> {
        let named = Vec::from_iter(Function::all(form).filter(|function| match form {
            CallForm::Plain => function.name().eq_ignore_ascii_case(&name.text),
            _ => function.name() == name.text,
        }));
        let Some(first) = named.first() else {
            return Err(self.unknown_function(form, name, &args));
        };
        let Some(function) = named.iter().find(|function| function.signature().takes(args.len()))
        else {
            return Err(self.cx.wrong_arguments(span, &first.usage()));
        };
        let (args, ty) = match function.signature() {
            Signature::Fixed(types, result) => (
                try_all(args.into_iter().zip(*types).map(|(arg, ty)| self.widened(arg, ty)))?,
                result.clone(),
            ),
            Signature::SameType => self.unified(args)?,
            Signature::Numbers(_) => match args.iter().find(|(value, _)| !is_number(&value.ty)) {
                Some((value, source)) => {
                    return Err(self.report_mismatch(source, &value.ty, "a number"));
                }
                None => self.unified(args)?,
            },
            Signature::PatternDistance => {
                let checked = args.into_iter().enumerate().map(|(position, arg)| match &arg.0.ty {
                    _ if position == 2 => self.widened(arg, &Type::Double),
                    Type::List(item) if is_number(item) => Ok(arg.0),
                    _ => Err(self.cx.wrong_arguments(arg.1.span, &function.usage())),
                });
                (try_all(checked)?, Type::Double)
            }
            Signature::Geofence(place, result) => {
                let checked = args.into_iter().enumerate().map(|(at, arg)| match &arg.0.ty {
                    _ if at < place.len() => self.widened(arg, &place[at]),
                    Type::List(item) if is_number(item) => Ok(arg.0),
                    other => Err(self.report_mismatch(arg.1, other, "a list of numbers")),
                });
                (try_all(checked)?, result.clone())
            }
            Signature::List(result) => match &args[0] {
                (list @ Expr { ty: Type::List(item), .. }, _) => {
                    (vec![list.clone()], result.as_ref().unwrap_or(item).clone())
                }
                (value, source) => return Err(self.report_mismatch(source, &value.ty, "a list")),
            },
        };
        Ok(Expr::new(Op::Call(*function), args, ty))
    }

    fn unknown_function(&self, form: CallForm, name: &Name, args: &[Operand]) -> Reported {
        let Name { text, span } = name;
        let kind = if form == CallForm::Method { "method" } else { "function" };
        let error =
            Diagnostic::error("unknown-function", *span, format!("there is no {kind} `{text}`"));
        let mut known: Vec<&str> = Function::all(form).map(Function::name).collect();
        let lower = text.to_lowercase();
        let error = if form == CallForm::Method && nearest(text, &known).is_none() {
            foreign::unknown_method_error(text, &args[0].0.ty, *span)
        } else if form == CallForm::Math && nearest(text, &known).is_none() {
            Diagnostic::unsupported(*span, &format!("`Math.{text}`"))
        } else if form != CallForm::Plain {
            error.suggest(text, known)
        } else if let Some(ours) = foreign::function_advice(text) {
            error.help(format!("did you mean `{ours}`?"))
        } else if Function::all(CallForm::Math).any(|function| function.name() == lower) {
            error.help(format!("did you mean `Math.{lower}`?"))
        } else {
            known.extend(aggregate::names().chain(PREVIOUS.map(|(name, _)| name)).chain(["prior"]));
            known.extend(self.scope.declarations().map(|it| it.name.text.as_str()));
            error.suggest(text, known)
        };
        self.cx.env.report_unknown(text, error)
    }

    /// Checks a declared expression's body with these arguments in place of its parameters.
    pub(crate) fn expand(
        &mut self,
        declaration: &'a ExprDeclaration,
        args: &[ast::Expr],
        span: Span,
    ) -> Check<Expr> {
        let names = Vec::from_iter(declaration.parameters.iter().map(|name| name.text.as_str()));
        if names.len() != args.len() {
            let usage = format!("{}({})", declaration.name.text, names.join(", "));
            return Err(self.cx.wrong_arguments(span, &usage));
        }
        let args = try_all(args.iter().map(|arg| {
            match (self.event_ref(arg)?, &arg.kind, self.scope.event) {
                (Some(event), ..) => Ok(Argument::Event(event)),
                (None, ExprKind::Star, Some((ty, _))) => Ok(Argument::Event(EventRef::Event(ty))),
                _ => self.expr(arg).map(Argument::Value),
            }
        }))?;
        let outer =
            std::mem::replace(&mut self.scope.parameters, names.into_iter().zip(args).collect());
        let body = self.expr(&declaration.body);
        self.scope.parameters = outer;
        // The body with the arguments substituted may be too deep, even if the body and each
        // argument are not. Passing a huge count makes `count_nodes` report a limit error.
        if body.as_ref().is_ok_and(|body| tree_depth(body) > 2 * MAX_DEPTH) {
            self.count_nodes(usize::MAX / 2, span)?;
        }
        body
    }

    /// `grouping(key)`: 1 in the rows of a rollup that leave this key out, and 0 in the others.
    fn grouping(&mut self, key: &ast::Expr) -> Check<Expr> {
        let value = self.expr(key)?;
        let position = self.group_by.iter().position(|known| *known == value);
        let is_allowed = self.cx.has_rollup() && self.scope.clause == ClauseKind::Select;
        let Some(position) = position.filter(|_| is_allowed) else {
            let message = "`grouping` takes a key of `rollup`, `cube` or `grouping sets`";
            return self.cx.fail("arguments", key.span, message, "add it to `group by rollup(…)`");
        };
        let int = |number: i64| Expr::constant(number, Type::Int);
        let level = Expr::leaf(Op::GroupKey(self.group_by.len()), Type::Int);
        let shifted = arithmetic(Arithmetic::Divide, level, int(1 << position));
        Ok(arithmetic(Arithmetic::Remainder, shifted, int(2)))
    }
}

fn tree_depth(expr: &Expr) -> usize {
    1 + expr.args.iter().map(tree_depth).max().unwrap_or(0)
}
