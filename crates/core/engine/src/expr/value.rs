//! Expressions of any type, which give a [`Value`].

use std::borrow::Cow;

use portent_event::Value;
use portent_plan::{Expr, Op, Previous};
use smallvec::SmallVec;

use super::env::{Closure, Env};
use super::lookup::compile_lookup;
use super::number::compile_double;
use super::predicate::compile_condition;
use crate::collections::{IndexKey, Key};

/// An expression of any type.
pub(crate) enum CompiledExpr {
    /// The field at this position in the current row.
    Field(usize),
    /// The value at this position among those that earlier steps of the attempt have bound.
    Bound(usize),
    Const(Value),
    Computed(Closure<Value>),
}

impl CompiledExpr {
    pub(crate) fn new(expr: &Expr) -> Self {
        match expr.op {
            Op::Field(slot) => Self::Field(slot),
            Op::Bound(slot) => Self::Bound(slot),
            Op::Const(ref value) => Self::Const(value.clone()),
            _ => Self::Computed(compile_closure(expr)),
        }
    }

    pub(crate) fn all<'e>(exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<Self> {
        exprs.into_iter().map(Self::new).collect()
    }

    /// Evaluates the expression, and borrows the value where that saves a copy.
    #[inline]
    pub(crate) fn peek<'a>(&'a self, env: &Env<'a>) -> Cow<'a, Value> {
        match self {
            Self::Field(slot) => Cow::Borrowed(&env.row[*slot]),
            Self::Bound(slot) => Cow::Borrowed(&env.bound[*slot]),
            Self::Const(value) => Cow::Borrowed(value),
            Self::Computed(closure) => Cow::Owned(closure(env)),
        }
    }

    #[inline]
    pub(crate) fn get(&self, env: &Env) -> Value {
        self.peek(env).into_owned()
    }
}

/// Evaluates each part of a key.
pub(crate) fn key_of(parts: &[CompiledExpr], env: &Env) -> Key {
    parts.iter().map(|part| part.get(env)).collect()
}

impl IndexKey for Vec<CompiledExpr> {
    fn key_of(&self, row: &[Value]) -> Option<Key> {
        (!self.is_empty()).then(|| key_of(self, &Env { row, ..Env::default() }))
    }
}

/// Compiles an expression to a closure. Plain field reads and constants need none, and do not come
/// here.
fn compile_closure(expr: &Expr) -> Closure<Value> {
    if let Some(test) = compile_condition(expr) {
        return Box::new(move |env| test(env).into());
    }
    if let Some(number) = compile_double(expr) {
        return Box::new(move |env| number.get(env).into());
    }
    if let Op::Lookup(plan) = &expr.op {
        return compile_lookup(plan, expr);
    }
    let args = CompiledExpr::all(&expr.args);
    let ty = expr.ty.clone();
    match expr.op.clone() {
        Op::Key(part) => Box::new(move |env| env.key[part].clone()),
        Op::GroupKey(part) => Box::new(move |env| env.group_key[part].clone()),
        Op::Now => Box::new(|env| env.now.millis().into()),
        Op::Aggregate { accumulator, function } => Box::new(move |env| {
            let index = args.first().map_or(Some(0), |index| position(index, env));
            index.map(|index| env.accumulators.value(accumulator, function, index, &ty)).into()
        }),
        Op::Previous(kind) => Box::new(move |env| previous(kind, &args, env).into()),
        Op::TerminatingField(slot) => {
            Box::new(move |env| env.stores.and_then(|it| it.ending.get(slot).cloned()).into())
        }
        Op::LookupField(slot) => {
            Box::new(move |env| env.stores.map(|it| it.found[slot].clone()).into())
        }
        pure => Box::new(move |env| {
            let values: SmallVec<[Value; 8]> = args.iter().map(|arg| arg.get(env)).collect();
            pure.apply(&ty, &values)
        }),
    }
}

/// Evaluates an index argument. `None` if it is null or negative.
pub(super) fn position(index: &CompiledExpr, env: &Env) -> Option<usize> {
    usize::try_from(index.peek(env).as_int()?).ok()
}

/// Evaluates a function of the `prev` family, which reads other rows of the window. `args` are the
/// expression to evaluate on such a row, and the row's index.
fn previous(kind: Previous, args: &[CompiledExpr], env: &Env) -> Option<Value> {
    let (value, index) = (&args[0], &args[1]);
    let history = env.history?;
    let at = |age| Some(value.get(&Env { row: &history.get(age)?.row, ..*env }));
    match kind {
        Previous::FromNewest => at(history.age.checked_add(position(index, env)?)?),
        Previous::FromOldest => {
            at(history.len().checked_sub(position(index, env)?)?.checked_sub(1)?)
        }
        Previous::Count => Some((history.len() as i64).into()),
        Previous::All => (history.len() > 0)
            .then(|| (0..history.len()).filter_map(at).collect::<Vec<_>>().into()),
    }
}
