//! Numeric expressions, evaluated as doubles.

use portent_event::Type;
use portent_plan::{AggregateFunction, Arithmetic, Expr, Op};

use super::env::{Closure, Env};
use super::value::CompiledExpr;

/// A numeric expression, read as a double.
pub(crate) enum NumberExpr {
    /// The field at this position in the current row.
    Field(usize),
    /// The value at this position among those that earlier steps of the attempt have bound.
    Bound(usize),
    Const(f64),
    /// An accumulator's index, and the function that is read from it.
    Aggregate(usize, AggregateFunction),
    Computed(Closure<Option<f64>>),
}

impl NumberExpr {
    pub(crate) fn new(expr: &Expr) -> Self {
        compile_double(expr).unwrap_or_else(|| match CompiledExpr::new(expr) {
            CompiledExpr::Field(slot) => Self::Field(slot),
            CompiledExpr::Bound(slot) => Self::Bound(slot),
            CompiledExpr::Const(value) if let Some(number) = value.as_double() => {
                Self::Const(number)
            }
            other => Self::Computed(Box::new(move |env| other.peek(env).as_double())),
        })
    }

    /// Evaluates the expression. `None` for null.
    #[inline(always)]
    pub(crate) fn get(&self, env: &Env) -> Option<f64> {
        match self {
            Self::Field(slot) => env.row[*slot].as_double(),
            Self::Bound(slot) => env.bound[*slot].as_double(),
            Self::Const(number) => Some(*number),
            Self::Aggregate(accumulator, function) => read_aggregate(env, *accumulator, *function),
            Self::Computed(closure) => closure(env),
        }
    }
}

/// Reads an aggregate as a double. Not inlined, so that [`NumberExpr::get`] stays small enough to
/// be inlined everywhere.
#[inline(never)]
fn read_aggregate(env: &Env, accumulator: usize, function: AggregateFunction) -> Option<f64> {
    env.accumulators.number(accumulator, function)
}

/// Compiles a cast, an aggregate or arithmetic straight to a double, without building a `Value`.
/// `None` if the expression has no such form.
pub(super) fn compile_double(expr: &Expr) -> Option<NumberExpr> {
    if expr.ty != Type::Double {
        return None;
    }
    Some(match (&expr.op, expr.args.as_slice()) {
        (Op::Cast, [whole]) if matches!(whole.ty, Type::Int | Type::Long) => NumberExpr::new(whole),
        (Op::Aggregate { accumulator, function }, []) => {
            NumberExpr::Aggregate(*accumulator, *function)
        }
        (Op::Arithmetic(op), [a, b]) => {
            let (a, b) = (NumberExpr::new(a), NumberExpr::new(b));
            NumberExpr::Computed(
                specialised!(op: Arithmetic::{Add, Subtract, Multiply, Divide, Remainder} =>
                move |env: &Env| Some(OP.apply_to_doubles(a.get(env)?, b.get(env)?))),
            )
        }
        _ => return None,
    })
}
