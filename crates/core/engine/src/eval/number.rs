use portent_event::Type;
use portent_plan::{AggregateFunction, Arithmetic, Expr, Op};

use super::{Closure, Env, Getter};

/// A numeric expression, read as a double.
pub(crate) enum Number {
    Field(usize),
    Bound(usize),
    Const(f64),
    Aggregate(usize, AggregateFunction),
    Computed(Closure<Option<f64>>),
}

impl Number {
    pub(crate) fn new(expr: &Expr) -> Self {
        double(expr).unwrap_or_else(|| match Getter::new(expr) {
            Getter::Field(slot) => Self::Field(slot),
            Getter::Bound(slot) => Self::Bound(slot),
            Getter::Const(value) if let Some(number) = value.as_double() => Self::Const(number),
            other => Self::Computed(Box::new(move |env| other.peek(env).as_double())),
        })
    }

    #[inline(always)]
    pub(crate) fn get(&self, env: &Env) -> Option<f64> {
        match self {
            Self::Field(slot) => env.row[*slot].as_double(),
            Self::Bound(slot) => env.bound[*slot].as_double(),
            Self::Const(number) => Some(*number),
            Self::Aggregate(lane, reading) => read_lane(env, *lane, *reading),
            Self::Computed(closure) => closure(env),
        }
    }
}

/// Out of line, so that reading a field stays small enough to be in line everywhere.
#[inline(never)]
fn read_lane(env: &Env, lane: usize, reading: AggregateFunction) -> Option<f64> {
    env.lanes.number(lane, reading)
}

/// The operators that give a double without going through values.
pub(super) fn double(expr: &Expr) -> Option<Number> {
    if expr.ty != Type::Double {
        return None;
    }
    Some(match (&expr.op, expr.args.as_slice()) {
        (Op::Cast, [whole]) if matches!(whole.ty, Type::Int | Type::Long) => Number::new(whole),
        (Op::Aggregate { accumulator: lane, function: reading }, []) => {
            Number::Aggregate(*lane, *reading)
        }
        (Op::Arithmetic(op), [a, b]) => {
            let (a, b) = (Number::new(a), Number::new(b));
            Number::Computed(
                specialised!(op: Arithmetic::{Add, Subtract, Multiply, Divide, Remainder} =>
                move |env: &Env| Some(OP.of_doubles(a.get(env)?, b.get(env)?))),
            )
        }
        _ => return None,
    })
}
