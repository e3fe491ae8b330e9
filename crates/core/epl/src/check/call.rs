//! Calls of functions, methods and declared expressions, and `prev` and `prior`.

use portent_event::Type;
use portent_plan::{
    Arithmetic, ExpiryPolicy, Expr, Form, Function, Op, Previous, Prior, Signature,
};

use super::expr::{Operand, arithmetic};
use super::scope::{Argument, Owner, Place, Scope};
use super::types::is_number;
use super::{Check, Reported, aggregate, all, foreign};
use crate::diagnostic::{Diagnostic, Span, nearest};
use crate::syntax::MAX_DEPTH;
use crate::syntax::ast::{self, Call, Declaration, ExprKind, Name};

const PREVIOUS: [(&str, Previous); 4] = [
    ("prev", Previous::FromNewest),
    ("prevtail", Previous::FromOldest),
    ("prevcount", Previous::Count),
    ("prevwindow", Previous::All),
];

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

/// The functions that are in no table of their own.
pub(super) fn special_names() -> impl Iterator<Item = &'static str> {
    PREVIOUS.into_iter().map(|(name, _)| name).chain(["cast", "grouping", "prior"])
}

impl<'a> Scope<'_, 'a> {
    pub(super) fn call(&mut self, call: &Call, span: Span) -> Check<Expr> {
        let name = call.name.text.to_lowercase();
        let declared = self.declared(&call.name.text).filter(|_| call.receiver.is_none());
        // With two or more arguments, `min` and `max` compare them instead.
        let scalar = matches!(name.as_str(), "min" | "max") && call.args.len() > 1;
        if call.receiver.is_none() && declared.is_none() && !scalar && aggregate::exists(&name) {
            return self.aggregate(&name, call, None, span);
        }
        if call.distinct || call.filter.is_some() {
            let message = "only an aggregate takes `distinct` or `filter:`".to_owned();
            return self.fail("arguments", span, message, "remove it");
        }
        if let Some(declaration) = declared {
            return self.expand(declaration, &call.args, span);
        }
        match (call.receiver.as_deref(), name.as_str(), call.args.as_slice()) {
            (Some(ast::Expr { kind: ExprKind::Name(class), .. }), ..) if class == "Math" => {
                let args = self.operands(&call.args)?;
                self.function(Form::Math, &call.name, args, span)
            }
            (Some(receiver), ..) => {
                let value = match self.owner(receiver)? {
                    Some(list @ Owner::Tag(_)) if name == "countof" => self.read(list, None),
                    _ => self.expr(receiver)?,
                };
                let mut args = self.operands(&call.args)?;
                args.insert(0, (value, receiver));
                self.function(Form::Method, &call.name, args, span)
            }
            (None, "current_timestamp", []) => Ok(Expr::leaf(Op::Now, Type::Long)),
            (None, "prior", [back, value]) => self.prior(back, value, span),
            (None, "prior", _) => Err(self.wrong_arguments(span, "prior(1, value)")),
            (None, "prev", args) if self.recognizes && self.place == Place::Filter => {
                self.earlier_row(args, span)
            }
            (None, "grouping", [key]) => self.grouping(key),
            (None, ..)
                if let Some((_, kind)) = PREVIOUS.iter().find(|(known, _)| *known == name) =>
            {
                self.previous(*kind, &name, &call.args, span)
            }
            (None, ..) if UNSUPPORTED.contains(&name.as_str()) => {
                Err(self.report(Diagnostic::unsupported(call.name.span, &format!("`{name}`"))))
            }
            (None, ..) => {
                let args = self.operands(&call.args)?;
                self.function(Form::Plain, &call.name, args, span)
            }
        }
    }

    pub(super) fn wrong_arguments(&self, span: Span, usage: &str) -> Reported {
        let name = usage.split('(').next().unwrap_or(usage);
        let message = format!("`{name}` does not take these arguments");
        self.report(Diagnostic::error("arguments", span, message).help(format!("write `{usage}`")))
    }

    fn function(&mut self, form: Form, name: &Name, args: Vec<Operand>, span: Span) -> Check<Expr> {
        let named = Function::all(form).filter(|function| match form {
            Form::Plain => function.name().eq_ignore_ascii_case(&name.text),
            _ => function.name() == name.text,
        });
        let named: Vec<Function> = named.collect();
        let Some(first) = named.first() else {
            return Err(self.unknown_function(form, name, &args));
        };
        let Some(function) = named.iter().find(|function| function.signature().takes(args.len()))
        else {
            return Err(self.wrong_arguments(span, &first.usage()));
        };
        let (args, ty) = match function.signature() {
            Signature::Fixed(types, result) => (
                all(args.into_iter().zip(*types).map(|(arg, ty)| self.widened(arg, ty)))?,
                result.clone(),
            ),
            Signature::Alike => self.unified(args)?,
            Signature::Numbers(_) => match args.iter().find(|(value, _)| !is_number(&value.ty)) {
                Some((value, source)) => return Err(self.mismatch(source, &value.ty, "a number")),
                None => self.unified(args)?,
            },
            Signature::Series => {
                let checked = args.into_iter().enumerate().map(|(position, arg)| match &arg.0.ty {
                    _ if position == 2 => self.widened(arg, &Type::Double),
                    Type::List(item) if is_number(item) => Ok(arg.0),
                    _ => Err(self.wrong_arguments(arg.1.span, &function.usage())),
                });
                (all(checked)?, Type::Double)
            }
            Signature::Fence(place, result) => {
                let checked = args.into_iter().enumerate().map(|(at, arg)| match &arg.0.ty {
                    _ if at < place.len() => self.widened(arg, &place[at]),
                    Type::List(item) if is_number(item) => Ok(arg.0),
                    other => Err(self.mismatch(arg.1, other, "a list of numbers")),
                });
                (all(checked)?, result.clone())
            }
            Signature::List(result) => match &args[0] {
                (list @ Expr { ty: Type::List(item), .. }, _) => {
                    (vec![list.clone()], result.as_ref().unwrap_or(item).clone())
                }
                (value, source) => return Err(self.mismatch(source, &value.ty, "a list")),
            },
        };
        Ok(Expr::new(Op::Call(*function), args, ty))
    }

    fn unknown_function(&self, form: Form, name: &Name, args: &[Operand]) -> Reported {
        let Name { text, span } = name;
        let kind = if form == Form::Method { "method" } else { "function" };
        let error =
            Diagnostic::error("unknown-function", *span, format!("there is no {kind} `{text}`"));
        let mut known: Vec<&str> = Function::all(form).map(Function::name).collect();
        let lower = text.to_lowercase();
        let error = if form == Form::Method && nearest(text, &known).is_none() {
            foreign::method(text, &args[0].0.ty, *span)
        } else if form == Form::Math && nearest(text, &known).is_none() {
            Diagnostic::unsupported(*span, &format!("`Math.{text}`"))
        } else if form != Form::Plain {
            error.suggest(text, known)
        } else if let Some(ours) = foreign::our_function(text) {
            error.help(format!("did you mean `{ours}`?"))
        } else if Function::all(Form::Math).any(|function| function.name() == lower) {
            error.help(format!("did you mean `Math.{lower}`?"))
        } else {
            known.extend(aggregate::names().chain(PREVIOUS.map(|(name, _)| name)).chain(["prior"]));
            known.extend(self.declarations().map(|declaration| declaration.name.text.as_str()));
            error.suggest(text, known)
        };
        self.checker.unknown(text, error)
    }

    fn declarations(&self) -> impl Iterator<Item = &'a Declaration> {
        self.statement.declarations.iter().chain(self.checker.declarations.iter().copied())
    }

    pub(super) fn declared(&self, name: &str) -> Option<&'a Declaration> {
        self.declarations().find(|declaration| declaration.name.text == name)
    }

    /// Checks a declared expression's body with these arguments in place of its parameters.
    pub(super) fn expand(
        &mut self,
        declaration: &'a Declaration,
        args: &[ast::Expr],
        span: Span,
    ) -> Check<Expr> {
        let names: Vec<&str> =
            declaration.parameters.iter().map(|name| name.text.as_str()).collect();
        if names.len() != args.len() {
            let usage = format!("{}({})", declaration.name.text, names.join(", "));
            return Err(self.wrong_arguments(span, &usage));
        }
        let args = all(args.iter().map(|arg| match (self.owner(arg)?, &arg.kind, self.event) {
            (Some(event), ..) => Ok(Argument::Event(event)),
            (None, ExprKind::Star, Some((ty, _))) => Ok(Argument::Event(Owner::Event(ty))),
            _ => self.expr(arg).map(Argument::Value),
        }))?;
        let outer = std::mem::replace(&mut self.parameters, names.into_iter().zip(args).collect());
        let body = self.expr(&declaration.body);
        self.parameters = outer;
        // Arguments were checked at their own depth, but now hang below the body.
        if body.as_ref().is_ok_and(|body| depth(body) > 2 * MAX_DEPTH) {
            self.grow(usize::MAX / 2, span)?;
        }
        body
    }

    fn refuse_outside_rows(&self, name: &str, span: Span) -> Check<()> {
        let clause = match self.place {
            _ if self.is_composed || self.found.is_some() => {
                let feature = format!("`{name}` in a join, a subquery or on a named window");
                return Err(self.report(Diagnostic::unsupported(span, &feature)));
            }
            Place::Filter => "a filter",
            Place::Row(clause) => clause,
            Place::Where | Place::Select | Place::AggregateArgument => return Ok(()),
        };
        self.fail(
            "misplaced",
            span,
            format!("`{name}` cannot be used in {clause}"),
            "move it to `where` or `select`",
        )
    }

    fn previous(
        &mut self,
        kind: Previous,
        name: &str,
        args: &[ast::Expr],
        span: Span,
    ) -> Check<Expr> {
        self.refuse_outside_rows(name, span)?;
        let ordered = |limit: &ExpiryPolicy| {
            !matches!(limit, ExpiryPolicy::Unique(_) | ExpiryPolicy::FirstUnique(_))
        };
        if !matches!(self.windows.buffers.as_slice(), [pane] if pane.policies.len() + usize::from(pane.batch.is_some()) <= 1)
            || !self.windows.policies().all(ordered)
        {
            let message = format!("`{name}` needs one window that holds rows in order");
            let help = "add one such as `#length(2)`, or use `prior(1, …)`, which needs none";
            return self.fail("window-required", span, message, help);
        }
        let indexed = matches!(kind, Previous::FromNewest | Previous::FromOldest);
        let (index, value) = match args {
            [value] => (None, value),
            // Esper also takes the index second, if it is a literal.
            [value, index @ ast::Expr { kind: ExprKind::Literal(..), .. }] | [index, value]
                if indexed =>
            {
                (Some(index), value)
            }
            _ => return Err(self.wrong_arguments(span, &format!("{name}(value)"))),
        };
        let value = self.at(Place::Row("`prev`"), |scope| match scope.owner(value)? {
            Some(event) if kind == Previous::Count => Ok(scope.read(event, None)),
            _ => scope.expr(value),
        })?;
        let default = Expr::constant(i64::from(kind == Previous::FromNewest), Type::Long);
        let index = index.map_or(Ok(default), |index| self.typed(index, &Type::Long))?;
        let ty = match kind {
            Previous::Count => Type::Long,
            Previous::All => Type::List(Box::new(value.ty.clone())),
            _ => value.ty.clone(),
        };
        Ok(Expr::new(Op::Previous(kind), vec![value, index], ty))
    }

    fn prior(&mut self, back: &ast::Expr, value: &ast::Expr, span: Span) -> Check<Expr> {
        self.refuse_outside_rows("prior", span)?;
        if self.windows.batch().is_some() && !self.windows.group_by.is_empty() {
            return Err(self.report(Diagnostic::unsupported(span, "`prior` on grouped batches")));
        }
        let back = self.count(back, 0, "the distance of `prior`");
        let (value, back) = (self.at(Place::Row("`prior`"), |scope| scope.expr(value))?, back?);
        if back == 0 {
            return Ok(value);
        }
        let ty = value.ty.clone();
        let known = self.priors.iter().find(|prior| prior.back == back && prior.value == value);
        let slot = known.map(|prior| prior.slot).unwrap_or_else(|| {
            let slot = self.claim_slot();
            self.priors.push(Prior { back, value, slot });
            slot
        });
        Ok(Expr::leaf(Op::Field(slot), ty))
    }

    /// 1 in the rows of a rollup that leave this key out, and 0 in the others.
    fn grouping(&mut self, key: &ast::Expr) -> Check<Expr> {
        let value = self.expr(key)?;
        let position = self.group_by.iter().position(|known| *known == value);
        let Some(position) = position.filter(|_| self.rolls_up() && self.place == Place::Select)
        else {
            let message =
                "`grouping` takes a key of `rollup`, `cube` or `grouping sets`".to_owned();
            return self.fail("arguments", key.span, message, "add it to `group by rollup(…)`");
        };
        let int = |number: i64| Expr::constant(number, Type::Int);
        let level = Expr::leaf(Op::GroupKey(self.group_by.len()), Type::Int);
        let shifted = arithmetic(Arithmetic::Divide, level, int(1 << position));
        Ok(arithmetic(Arithmetic::Remainder, shifted, int(2)))
    }
}

fn depth(expr: &Expr) -> usize {
    1 + expr.args.iter().map(depth).max().unwrap_or(0)
}
