//! Compiles expressions to closures, one kind for each type of result, so that numbers and
//! conditions are never wrapped in a [`Value`] on the way.

use std::borrow::Cow;

use portent_epl::plan::{Arithmetic, Bitwise, Comparison, Expr, Op, Previous, Reading, decide};
use portent_event::{Timestamp, Type, Value};
use smallvec::SmallVec;

use crate::aggregate::Lanes;
use crate::stage::History;
use crate::store::Key;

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
}

type Closure<T> = Box<dyn Fn(&Env) -> T + Send + Sync>;

/// An expression of any type.
pub(crate) enum Getter {
    Field(usize),
    Bound(usize),
    Const(Value),
    Computed(Closure<Value>),
}

/// A numeric expression, read as a double.
pub(crate) enum Number {
    Field(usize),
    Const(f64),
    Aggregate(usize, Reading),
    Computed(Closure<Option<f64>>),
}

/// A condition.
pub(crate) struct Test(Closure<Option<bool>>);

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
    fn peek<'a>(&'a self, env: &Env<'a>) -> Cow<'a, Value> {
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
    let (args, ty) = (Getter::all(&expr.args), expr.ty.clone());
    match expr.op.clone() {
        Op::Key(part) => Box::new(move |env| env.key[part].clone()),
        Op::GroupKey(part) => Box::new(move |env| env.group_key[part].clone()),
        Op::Now => Box::new(|env| env.now.millis().into()),
        Op::Aggregate { lane, reading } => Box::new(move |env| {
            let index = args.first().map_or(Some(0), |index| position(index, env));
            index.map_or(Value::Null, |index| env.lanes.value(lane, reading, index, &ty))
        }),
        Op::Previous(kind) => {
            Box::new(move |env| previous(kind, &args[0], &args[1], env).unwrap_or_default())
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

impl Number {
    pub(crate) fn new(expr: &Expr) -> Self {
        double(expr).unwrap_or_else(|| match Getter::new(expr) {
            Getter::Field(slot) => Self::Field(slot),
            Getter::Const(value) if let Some(number) = value.as_double() => Self::Const(number),
            other => Self::Computed(Box::new(move |env| other.peek(env).as_double())),
        })
    }

    #[inline]
    pub(crate) fn get(&self, env: &Env) -> Option<f64> {
        match self {
            Self::Field(slot) => env.row[*slot].as_double(),
            Self::Const(number) => Some(*number),
            Self::Aggregate(lane, reading) => env.lanes.number(*lane, *reading),
            Self::Computed(closure) => closure(env),
        }
    }
}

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

/// The operators that give a double without going through values.
fn double(expr: &Expr) -> Option<Number> {
    if expr.ty != Type::Double {
        return None;
    }
    Some(match (&expr.op, expr.args.as_slice()) {
        (Op::Cast, [whole]) if matches!(whole.ty, Type::Int | Type::Long) => Number::new(whole),
        (Op::Aggregate { lane, reading }, []) => Number::Aggregate(*lane, *reading),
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

impl Test {
    pub(crate) fn new(expr: &Expr) -> Self {
        Self(condition(expr).unwrap_or_else(|| {
            let value = Getter::new(expr);
            Box::new(move |env| value.peek(env).as_bool())
        }))
    }

    /// One test for all the conditions, or none if there are none.
    pub(crate) fn of_all<'e>(conditions: impl IntoIterator<Item = &'e Expr>) -> Option<Self> {
        let mut tests: Vec<Self> = conditions.into_iter().map(Self::new).collect();
        match tests.len() {
            0 | 1 => tests.pop(),
            _ => Some(Self(Box::new(move |env| Some(tests.iter().all(|test| test.holds(env)))))),
        }
    }

    /// As [`Test::of_all`], for a clause in which null and false mean the same.
    pub(crate) fn of_clause(clause: &Option<Expr>) -> Option<Self> {
        match clause {
            Some(Expr { op: Op::And | Op::Bitwise(Bitwise::And), args, .. }) => Self::of_all(args),
            _ => Self::of_all(clause),
        }
    }

    pub(crate) fn get(&self, env: &Env) -> Option<bool> {
        (self.0)(env)
    }

    #[inline]
    pub(crate) fn holds(&self, env: &Env) -> bool {
        self.get(env) == Some(true)
    }
}

/// Whether a test that may be absent lets a row through.
#[inline]
pub(crate) fn passes(test: &Option<Test>, env: &Env) -> bool {
    test.as_ref().is_none_or(|test| test.holds(env))
}

/// The operators that give a condition without going through values.
fn condition(expr: &Expr) -> Option<Closure<Option<bool>>> {
    let tests = || expr.args.iter().map(Test::new).collect::<Vec<_>>();
    Some(match (&expr.op, expr.args.as_slice()) {
        (Op::And | Op::Or, _) => {
            let (decisive, tests) = (expr.op == Op::Or, tests());
            Box::new(move |env| decide(decisive, tests.iter().map(|test| test.get(env))))
        }
        (Op::Not, [operand]) => {
            let operand = Test::new(operand);
            Box::new(move |env| operand.get(env).map(|value| !value))
        }
        (&Op::Bitwise(op), _) if expr.ty == Type::Bool => {
            let (identity, tests) = (op == Bitwise::And, tests());
            Box::new(move |env| tests.iter().try_fold(identity, |a, b| Some(op.of(a, b.get(env)?))))
        }
        (Op::Compare(op), [a, b]) => comparison(*op, a, b),
        (Op::In, [subject, list @ ..]) if subject.ty != Type::Double => {
            let mut list: Vec<Value> =
                list.iter().map(|item| item.as_const().cloned()).collect::<Option<_>>()?;
            list.sort();
            let (subject, otherwise) =
                (Getter::new(subject), (!list[0].is_null()).then_some(false));
            Box::new(move |env| {
                let subject = subject.peek(env);
                let found = if list.len() <= 16 {
                    list.contains(&subject)
                } else {
                    list.binary_search(&subject).is_ok()
                };
                if subject.is_null() { None } else { found.then_some(true).or(otherwise) }
            })
        }
        _ => return None,
    })
}

fn comparison(op: Comparison, a: &Expr, b: &Expr) -> Closure<Option<bool>> {
    if let (Comparison::Equal, &Op::Field(slot), Op::Const(Value::Text(text))) = (op, &a.op, &b.op)
    {
        let wanted = text.clone();
        return Box::new(move |env| {
            if let Value::Text(text) = &env.row[slot] { Some(*text == wanted) } else { None }
        });
    }
    if a.ty != Type::Double {
        let (a, b) = (Getter::new(a), Getter::new(b));
        return Box::new(move |env| op.of_values(&a.peek(env), &b.peek(env)));
    }
    let (a, b) = (Number::new(a), Number::new(b));
    specialised!(op: Comparison::{Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual} =>
        move |env: &Env| Some(OP.holds(&a.get(env)?, &b.get(env)?)))
}
