//! Compiles expressions to closures, one kind for each type of result, so that numbers and
//! conditions are never wrapped in a [`Value`] on the way.

/// Makes one closure for each of an operator's variants, so that none asks at run time which it is.
macro_rules! specialised {
    ($op:ident: $kind:ident::{$($variant:ident),+} => $closure:expr) => {
        match $op {
            $($kind::$variant => {
                const OP: $kind = $kind::$variant;
                Box::new($closure)
            })+
        }
    };
}

mod condition;
mod field;
mod lookup;
mod number;
mod texts;
mod thresholds;

use std::borrow::Cow;

use portent_event::{Timestamp, Value};
use portent_plan::{Expr, Op, Previous};
use smallvec::SmallVec;

use self::condition::condition;
pub(crate) use self::condition::{Test, passes};
pub(crate) use self::field::{FieldTest, Wanted};
pub(crate) use self::number::Number;
use self::number::double;
pub(crate) use self::texts::Texts;
pub(crate) use self::thresholds::Screen;
use crate::aggregate::Lanes;
use crate::containers::Key;
use crate::stage::History;
use crate::ties::Stores;

/// Everything that an expression can read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Env<'a> {
    pub(crate) now: Timestamp,
    pub(crate) row: &'a [Value],
    pub(crate) bound: &'a [Value],
    pub(crate) key: &'a [Value],
    pub(crate) group_key: &'a [Value],
    pub(crate) lanes: Lanes<'a>,
    /// Absent for rows that are leaving, whose `prev` is null.
    pub(crate) history: Option<&'a History<'a>>,
    /// Absent in a program that has none.
    pub(crate) stores: Option<&'a Stores<'a>>,
}

type Closure<T> = Box<dyn Fn(&Env) -> T + Send + Sync>;

/// An expression of any type.
pub(crate) enum Getter {
    Field(usize),
    Bound(usize),
    Const(Value),
    Computed(Closure<Value>),
}

impl Getter {
    pub(crate) fn new(expr: &Expr) -> Self {
        match expr.op {
            Op::Field(slot) => Self::Field(slot),
            Op::Bound(slot) => Self::Bound(slot),
            Op::Const(ref value) => Self::Const(value.clone()),
            _ => Self::Computed(compute(expr)),
        }
    }

    pub(crate) fn all<'e>(exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<Self> {
        exprs.into_iter().map(Self::new).collect()
    }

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

pub(crate) fn key_of(parts: &[Getter], env: &Env) -> Key {
    parts.iter().map(|part| part.get(env)).collect()
}

fn compute(expr: &Expr) -> Closure<Value> {
    if let Some(test) = condition(expr) {
        return Box::new(move |env| test(env).into());
    }
    if let Some(number) = double(expr) {
        return Box::new(move |env| number.get(env).into());
    }
    if let Op::Lookup(plan) = &expr.op {
        return lookup::compile(plan, expr);
    }
    let (args, ty) = (Getter::all(&expr.args), expr.ty.clone());
    match expr.op.clone() {
        Op::Key(part) => Box::new(move |env| env.key[part].clone()),
        Op::GroupKey(part) => Box::new(move |env| env.group_key[part].clone()),
        Op::Now => Box::new(|env| env.now.millis().into()),
        Op::Aggregate { accumulator: lane, function: reading } => Box::new(move |env| {
            let index = args.first().map_or(Some(0), |index| position(index, env));
            index.map_or(Value::Null, |index| env.lanes.value(lane, reading, index, &ty))
        }),
        Op::Previous(kind) => {
            Box::new(move |env| previous(kind, &args[0], &args[1], env).unwrap_or_default())
        }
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

fn position(index: &Getter, env: &Env) -> Option<usize> {
    usize::try_from(index.peek(env).as_int()?).ok()
}

fn previous(kind: Previous, value: &Getter, index: &Getter, env: &Env) -> Option<Value> {
    let history = env.history?;
    let at = |age| Some(value.get(&Env { row: history.row(age)?, ..*env }));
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
