//! Decomposes a rule's final condition (its *test*, usually `having`) into comparisons that are
//! linear in each threshold (tuned variable). A *column* is a subexpression of the test that
//! contains no threshold, and that the engine computes for each row.

use portent_event::{Type, Value};
use portent_plan::{Arithmetic, Bitwise, Comparison, Expr, Op};

use crate::space::Space;

/// Which of a condition's comparisons hold, a bit for each.
pub(super) type Outcomes = u16;
const MAX_COMPARISONS: usize = 12;

/// A rule's final condition, as `and`s and `or`s of comparisons. Negations are pushed into the
/// comparisons, so a comparison that becomes true can never make the whole condition false.
pub(super) struct FinalCondition {
    pub(super) comparisons: Vec<Inequality>,
    /// How many columns (values that the engine computes for each row) the comparisons read.
    pub(super) columns: usize,
    /// Whether the whole condition holds, for each combination of the comparisons' [`Outcomes`].
    pub(super) holds: Vec<bool>,
}

/// A comparison `a > b`, stored as the difference `a - b`, which must be above zero. Null is
/// represented as NaN, which fails every comparison.
pub(super) struct Inequality {
    /// The difference `a - b`.
    pub(super) term: Term,
    /// Whether the comparison is `>=` rather than `>`, and so holds when the difference is zero.
    pub(super) or_zero: bool,
}

/// An arithmetic expression over the thresholds and the values that the engine computes for a row.
pub(super) enum Term {
    /// The value at this index among those that the engine computes for a row. A Boolean is 1 or 0.
    Column(usize),
    /// The threshold at this position among the tuned numbers.
    Dimension(usize),
    Arithmetic(Arithmetic, Box<[Term; 2]>),
}

/// A tree of `and` and `or` over comparisons, which are given by number.
enum Logic {
    Comparison(usize),
    All(Vec<Logic>),
    Any(Vec<Logic>),
}

/// Collects the comparisons and the columns (threshold-free subexpressions) of a final condition.
struct ConditionBuilder<'s> {
    space: &'s Space,
    comparisons: Vec<Inequality>,
    columns: Vec<Expr>,
}

impl FinalCondition {
    /// Decomposes `test`, a rule's final condition. Also returns the expression of each column.
    /// Returns `None` if there are too many comparisons, or if a threshold is used outside a linear
    /// inequality.
    pub(super) fn new(test: &Expr, space: &Space) -> Option<(Self, Vec<Expr>)> {
        let mut builder = ConditionBuilder { space, comparisons: Vec::new(), columns: Vec::new() };
        let logic = builder.logic(test, false)?;
        let ConditionBuilder { comparisons, columns, .. } = builder;
        let holds = (0..1 << comparisons.len()).map(|outcomes| logic.holds(outcomes)).collect();
        Some((Self { comparisons, columns: columns.len(), holds }, columns))
    }
}

impl Logic {
    fn holds(&self, outcomes: Outcomes) -> bool {
        match self {
            Self::Comparison(bit) => outcomes >> bit & 1 != 0,
            Self::All(parts) => parts.iter().all(|part| part.holds(outcomes)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(outcomes)),
        }
    }
}

impl Term {
    /// Whether the term reads any threshold whose dimension (index) satisfies `wanted`.
    pub(super) fn reads(&self, wanted: &dyn Fn(usize) -> bool) -> bool {
        match self {
            Self::Column(_) => false,
            Self::Dimension(dimension) => wanted(*dimension),
            Self::Arithmetic(_, operands) => operands.iter().any(|term| term.reads(wanted)),
        }
    }
}

/// A Boolean expression, built without constant folding.
fn condition(op: Op, args: Vec<Expr>) -> Expr {
    Expr { op, args, ty: Type::Bool }
}

/// The same expression with 1 in place of each threshold.
fn with_thresholds_as_one(expr: &Expr) -> Expr {
    let op = match &expr.op {
        Op::Variable(_, _) if expr.ty == Type::Double => Op::Const(Value::from(1.0)),
        Op::Variable(_, Value::List(items)) => {
            let one = |item: &Value| if item.as_int().is_some() { 1.into() } else { 1.0.into() };
            Op::Const(items.iter().map(one).collect::<Vec<Value>>().into())
        }
        Op::Variable(..) => Op::Const(Value::from(1)),
        other => other.clone(),
    };
    Expr { op, args: expr.args.iter().map(with_thresholds_as_one).collect(), ty: expr.ty.clone() }
}

impl ConditionBuilder<'_> {
    /// Converts a Boolean expression to a [`Logic`] tree that holds when `expr` is true, or with
    /// `negated` when it is false. The tree never holds when `expr` is null.
    fn logic(&mut self, expr: &Expr, negated: bool) -> Option<Logic> {
        if !has_threshold(expr) {
            return self.add_threshold_free(expr.clone(), negated);
        }
        match (&expr.op, expr.args.as_slice()) {
            (Op::Not, [operand]) => self.logic(operand, !negated),
            (Op::And | Op::Or, operands) => self.and_or_to_logic(&expr.op, operands, negated),
            // Unlike `and` and `or`, `&` and `|` are null if any operand is null, so add a check
            // for null. The thresholds' values do not affect that check.
            (Op::Bitwise(op @ (Bitwise::And | Bitwise::Or)), operands) => {
                let null = Expr { op: Op::Const(Value::Null), args: Vec::new(), ty: Type::Bool };
                let is_known = self.add_threshold_free(
                    condition(Op::Is, vec![with_thresholds_as_one(expr), null]),
                    true,
                )?;
                let op = if *op == Bitwise::And { Op::And } else { Op::Or };
                Some(Logic::All(vec![is_known, self.and_or_to_logic(&op, operands, negated)?]))
            }
            (Op::Compare(comparison), [left, right]) => {
                let (left_is_greater, or_equal) = match comparison {
                    Comparison::Greater => (true, false),
                    Comparison::GreaterOrEqual => (true, true),
                    Comparison::Less => (false, false),
                    Comparison::LessOrEqual => (false, true),
                    Comparison::Equal | Comparison::NotEqual => return None,
                };
                let pair = if left_is_greater != negated { [left, right] } else { [right, left] };
                self.add_greater_than(pair, or_equal != negated)
            }
            // `between` accepts its bounds in either order, so allow for both.
            (Op::Between { bounds, negated: false }, [subject, a, b])
                if !negated && bounds.includes_low && bounds.includes_high =>
            {
                let orders = [[a, b], [b, a]].into_iter().map(|[low, high]| {
                    let ends = [
                        self.add_greater_than([subject, low], true)?,
                        self.add_greater_than([high, subject], true)?,
                    ];
                    Some(Logic::All(ends.into()))
                });
                orders.collect::<Option<_>>().map(Logic::Any)
            }
            _ => None,
        }
    }

    /// Converts an `and` or an `or` to a [`Logic`] tree. The operands that contain no threshold are
    /// combined into one column.
    fn and_or_to_logic(&mut self, op: &Op, operands: &[Expr], negated: bool) -> Option<Logic> {
        let (moving, fixed): (Vec<&Expr>, Vec<&Expr>) =
            operands.iter().partition(|operand| has_threshold(operand));
        let mut parts = Vec::new();
        if !fixed.is_empty() {
            let together = condition(op.clone(), fixed.into_iter().cloned().collect());
            parts.push(self.add_threshold_free(together, negated)?);
        }
        for operand in moving {
            parts.push(self.logic(operand, negated)?);
        }
        Some(if (*op == Op::And) != negated { Logic::All(parts) } else { Logic::Any(parts) })
    }

    /// Adds a condition with no threshold, as a column of 1 or 0 that is compared with zero.
    fn add_threshold_free(&mut self, expr: Expr, negated: bool) -> Option<Logic> {
        let term = self.column(if negated { condition(Op::Not, vec![expr]) } else { expr });
        self.add_comparison(Inequality { term, or_zero: false })
    }

    /// Adds the comparison `greater > less`, or `>=` with `or_zero`.
    fn add_greater_than(&mut self, [greater, less]: [&Expr; 2], or_zero: bool) -> Option<Logic> {
        let operands = Box::new([self.numeric_term(greater)?, self.numeric_term(less)?]);
        self.add_comparison(Inequality {
            term: Term::Arithmetic(Arithmetic::Subtract, operands),
            or_zero,
        })
    }

    /// Adds a comparison. `None` if there are too many.
    fn add_comparison(&mut self, inequality: Inequality) -> Option<Logic> {
        self.comparisons.push(inequality);
        let count = self.comparisons.len();
        (count <= MAX_COMPARISONS).then_some(Logic::Comparison(count - 1))
    }

    /// Returns the [`Term`] for an expression that contains no threshold, adding the expression to
    /// `columns` if it is new.
    fn column(&mut self, expr: Expr) -> Term {
        let known = self.columns.iter().position(|column| *column == expr);
        Term::Column(known.unwrap_or_else(|| {
            self.columns.push(expr);
            self.columns.len() - 1
        }))
    }

    /// Converts a numeric expression to a [`Term`]. `None` unless it is linear in each threshold.
    fn numeric_term(&mut self, expr: &Expr) -> Option<Term> {
        if !matches!(expr.ty, Type::Int | Type::Long | Type::Double) {
            return None;
        }
        if !has_threshold(expr) {
            return Some(self.column(expr.clone()));
        }
        let dimensions = |number| Some(self.space.variable_numbered(number)?.dimensions.clone());
        match (&expr.op, expr.args.as_slice()) {
            (&Op::Variable(number, _), _) => dimensions(number)?.next().map(Term::Dimension),
            (Op::Item, [Expr { op: Op::Variable(number, _), .. }, index]) => {
                let index = usize::try_from(index.as_const()?.as_int()?).ok()?;
                dimensions(*number)?.nth(index).map(Term::Dimension)
            }
            (Op::Cast, [whole]) if matches!(whole.ty, Type::Int | Type::Long) => {
                self.numeric_term(whole)
            }
            (&Op::Arithmetic(op), [left, right]) => {
                let (left, right) = (self.numeric_term(left)?, self.numeric_term(right)?);
                let is_linear = match op {
                    Arithmetic::Add | Arithmetic::Subtract => true,
                    Arithmetic::Multiply => !left.reads(&|a| right.reads(&|b| a == b)),
                    Arithmetic::Divide => expr.ty == Type::Double && !right.reads(&|_| true),
                    Arithmetic::Remainder => false,
                };
                is_linear.then(|| Term::Arithmetic(op, Box::new([left, right])))
            }
            _ => None,
        }
    }
}

pub(super) fn has_threshold(expr: &Expr) -> bool {
    expr.contains(|op| matches!(op, Op::Variable(..)))
}
