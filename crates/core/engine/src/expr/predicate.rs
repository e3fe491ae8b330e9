//! Compiles boolean expressions, with SQL's three-valued logic (true, false or null).

use portent_event::{Type, Value};
use portent_plan::{Bitwise, Comparison, Expr, Op, three_valued};

use super::env::{Closure, Env};
use super::field::FieldPredicate;
use super::number::NumberExpr;
use super::thresholds::Thresholds;
use super::value::CompiledExpr;

/// A compiled condition, which may be true, false or null.
#[repr(u8)]
pub(crate) enum Predicate {
    Field(FieldPredicate),
    Computed(Closure<Option<bool>>),
}

impl Predicate {
    pub(crate) fn new(expr: &Expr) -> Self {
        if let Some(test) = FieldPredicate::new(expr) {
            return Self::Field(test);
        }
        Self::Computed(compile_condition(expr).unwrap_or_else(|| {
            let value = CompiledExpr::new(expr);
            Box::new(move |env| value.peek(env).as_bool())
        }))
    }

    /// The conjunction of the conditions, in which null counts as false. `None` if there are none.
    pub(crate) fn of_all<'e>(conditions: impl IntoIterator<Item = &'e Expr>) -> Option<Self> {
        let mut tests: Vec<Self> = conditions.into_iter().map(Self::two_valued).collect();
        match tests.len() {
            0 | 1 => tests.pop(),
            _ => Some(Self::Computed(Box::new(move |env| {
                Some(tests.iter().all(|test| test.holds(env)))
            }))),
        }
    }

    /// Compiles a condition in which null may be treated as false, which speeds up `and` and `or`.
    fn two_valued(expr: &Expr) -> Self {
        match expr.op {
            Op::And | Op::Bitwise(Bitwise::And) if let Some(all) = Self::of_all(&expr.args) => all,
            _ if let Some(thresholds) = Thresholds::new(expr) => {
                Self::Computed(Box::new(move |env| Some(thresholds.hold(env.accumulators))))
            }
            Op::Or => {
                let tests: Vec<Self> = expr.args.iter().map(Self::two_valued).collect();
                Self::Computed(Box::new(move |env| Some(tests.iter().any(|test| test.holds(env)))))
            }
            _ => Self::new(expr),
        }
    }

    /// Evaluates the condition. `None` for null.
    pub(crate) fn get(&self, env: &Env) -> Option<bool> {
        match self {
            Self::Field(test) => (!env.row[test.slot].is_null()).then(|| test.holds(env.row)),
            Self::Computed(closure) => closure(env),
        }
    }

    /// Whether the condition is true. Null counts as false.
    #[inline(always)]
    pub(crate) fn holds(&self, env: &Env) -> bool {
        match self {
            Self::Field(test) => test.holds(env.row),
            Self::Computed(closure) => closure(env).unwrap_or(false),
        }
    }
}

/// Whether a row passes an optional predicate. With none, every row does.
#[inline(always)]
pub(crate) fn passes(test: &Option<Predicate>, env: &Env) -> bool {
    if let Some(test) = test { test.holds(env) } else { true }
}

/// Compiles a boolean operator straight to `Option<bool>`, without building a `Value`. `None` if it
/// has no such form.
pub(super) fn compile_condition(expr: &Expr) -> Option<Closure<Option<bool>>> {
    let tests = || expr.args.iter().map(Predicate::new).collect::<Vec<_>>();
    Some(match (&expr.op, expr.args.as_slice()) {
        (Op::And | Op::Or, _) => {
            let decisive = expr.op == Op::Or;
            let tests = tests();
            Box::new(move |env| three_valued(decisive, tests.iter().map(|test| test.get(env))))
        }
        (Op::Not, [operand]) => {
            let operand = Predicate::new(operand);
            Box::new(move |env| operand.get(env).map(|value| !value))
        }
        (&Op::Bitwise(op), _) if expr.ty == Type::Bool => {
            let identity = op == Bitwise::And;
            let tests = tests();
            Box::new(move |env| {
                tests.iter().try_fold(identity, |a, b| Some(op.apply(a, b.get(env)?)))
            })
        }
        (Op::Compare(op), [a, b]) => comparison(*op, a, b),
        (Op::In, [subject, list @ ..]) if subject.ty != Type::Double => {
            let mut list: Vec<Value> =
                list.iter().map(|item| item.as_const().cloned()).collect::<Option<_>>()?;
            list.sort();
            let subject = CompiledExpr::new(subject);
            let otherwise = (!list[0].is_null()).then_some(false);
            Box::new(move |env| {
                let subject = subject.peek(env);
                let found = list.binary_search(&subject).is_ok();
                if subject.is_null() { None } else { found.then_some(true).or(otherwise) }
            })
        }
        _ => return None,
    })
}

fn comparison(op: Comparison, a: &Expr, b: &Expr) -> Closure<Option<bool>> {
    if a.ty != Type::Double {
        let (a, b) = (CompiledExpr::new(a), CompiledExpr::new(b));
        return Box::new(move |env| op.apply(&a.peek(env), &b.peek(env)));
    }
    macro_rules! comparing {
        ($env:ident => $a:expr, $b:expr) => {
            specialised!(op: Comparison::{Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual} =>
                move |$env: &Env| Some(OP.holds(&$a?, &$b?)))
        };
    }
    match (NumberExpr::new(a), NumberExpr::new(b)) {
        // A fast path for the commonest test in a pattern, which compares a field of this event
        // with a field of an earlier event.
        (NumberExpr::Field(a), NumberExpr::Bound(b)) => {
            comparing!(env => env.row[a].as_double(), env.bound[b].as_double())
        }
        (a, b) => comparing!(env => a.get(env), b.get(env)),
    }
}
