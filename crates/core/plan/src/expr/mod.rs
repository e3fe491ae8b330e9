//! Typed expressions. They read values by slot.

pub(crate) mod aggregate;
pub(crate) mod function;
mod geo;
pub(crate) mod lookup;
pub(crate) mod operator;
pub(crate) mod pattern_distance;

use portent_event::{Type, Value};

use crate::expr::aggregate::AggregateFunction;
use crate::expr::function::Function;
use crate::expr::lookup::Lookup;
use crate::expr::operator::{Arithmetic, Bitwise, Bounds, Comparison, TextPattern};

/// A typed expression. The operands of an operator already have one common type.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    /// The operator, or for a leaf, where the value comes from.
    pub op: Op,
    /// The operands, in the order that [`Op`] documents.
    pub args: Vec<Expr>,
    /// The type of the result.
    pub ty: Type,
}

/// What an expression computes from its arguments. Logic is three-valued, as in SQL.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// A constant.
    Const(Value),
    /// A variable that is being tuned, and so is not constant-folded: its number and its value.
    Variable(usize, Value),
    /// A slot of the current row or event.
    Field(usize),
    /// The value in this slot of the row that an attempt has filled from its earlier events.
    Bound(usize),
    /// The component with this index of the key whose state the rule is currently processing.
    Key(usize),
    /// Under `group by rollup`, the component with this index of the group's key. The index after
    /// the last component gives the group's rollup level.
    GroupKey(usize),
    /// `current_timestamp`
    Now,
    /// An aggregate's current value. `first` and `last` may have an index as argument.
    Aggregate {
        /// The accumulator's number in the rule.
        accumulator: usize,
        /// The result that is computed from the accumulator.
        function: AggregateFunction,
    },
    /// A function of the `prev` family: evaluates the first argument on other rows of the window.
    /// The second argument, if any, is the row's position.
    Previous(Previous),

    /// Whether all arguments are true.
    And,
    /// Whether any argument is true.
    Or,
    /// Logical negation.
    Not,
    /// Arithmetic on two numbers.
    Arithmetic(Arithmetic),
    /// A bitwise operator, on two or more integers or booleans.
    Bitwise(Bitwise),
    /// A comparison of two values.
    Compare(Comparison),
    /// Equality in which null equals null.
    Is,
    /// Whether the first argument equals any of the others.
    In,
    /// Whether the first argument lies between the other two. False, negated or not, if the first
    /// is null.
    Between {
        /// Which ends belong to the range.
        bounds: Bounds,
        /// Whether this is `not between`.
        negated: bool,
    },
    /// Whether the first argument matches the SQL pattern in the second.
    Like {
        /// The character that makes the next one literal.
        escape: char,
    },
    /// Whether the argument matches a regular expression.
    Regexp(TextPattern),
    /// `||` on strings.
    Concat,
    /// `case`. The arguments are the value to test, then each `when` value with its `then` result,
    /// and last the `else` result.
    Case,
    /// Converts the argument to the expression's type.
    Cast,
    /// An item of a list. The arguments are the list and the index.
    Item,
    /// A scalar function.
    Call(Function),
    /// A list of the arguments.
    Array,
    /// Compares the first argument with `any` or `all` of the others, which are values or lists.
    Quantified {
        /// The comparison that is made between the first argument and each other value.
        comparison: Comparison,
        /// Whether this is `any`, rather than `all`.
        is_any: bool,
        /// The result if there are no items to compare with. `None` stands for null.
        if_empty: Option<bool>,
    },

    /// Reads a store: for a subquery, a table, or a variable that rules change.
    Lookup(Box<Lookup>),
    /// A slot of the row that the innermost lookup has found.
    LookupField(usize),
    /// While a context partition ends, the value in this slot of the match that ends it. Null at
    /// any other time.
    TerminatingField(usize),
}

/// The functions of the `prev` family, which read a window's rows by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Previous {
    /// `prev`: counts rows from the newest.
    FromNewest,
    /// `prevtail`: counts rows from the oldest.
    FromOldest,
    /// `prevcount`: the number of rows in the window.
    Count,
    /// `prevwindow`: a list with a value from every row.
    All,
}

impl Op {
    /// Whether the result depends on the arguments alone.
    pub fn is_pure(&self) -> bool {
        !matches!(
            self,
            Self::Variable(..)
                | Self::Field(_)
                | Self::Bound(_)
                | Self::Key(_)
                | Self::GroupKey(_)
                | Self::Now
                | Self::Aggregate { .. }
                | Self::Previous(_)
                | Self::Lookup(_)
                | Self::LookupField(_)
                | Self::TerminatingField(_)
        )
    }
}

impl Expr {
    /// Builds an expression, folded to a constant if `op` is pure and all `args` are constant.
    pub fn new(op: Op, args: Vec<Self>, ty: Type) -> Self {
        let constants: Option<Vec<Value>> =
            args.iter().map(|arg| arg.as_const().cloned()).collect();
        match constants.filter(|_| op.is_pure()) {
            Some(values) => Self::constant(op.apply(&ty, &values), ty),
            None => Self { op, args, ty },
        }
    }

    /// An expression with no arguments.
    pub fn leaf(op: Op, ty: Type) -> Self {
        Self { op, args: Vec::new(), ty }
    }

    /// A constant of the given type.
    pub fn constant(value: impl Into<Value>, ty: Type) -> Self {
        Self::leaf(Op::Const(value.into()), ty)
    }

    /// Converts the expression to `ty`, unless it has that type already.
    pub fn cast(self, ty: &Type) -> Self {
        if self.ty == *ty { self } else { Self::new(Op::Cast, vec![self], ty.clone()) }
    }

    /// The logical negation of the expression.
    pub fn negated(self) -> Self {
        Self::new(Op::Not, vec![self], Type::Bool)
    }

    /// The value, if the expression is a constant.
    pub fn as_const(&self) -> Option<&Value> {
        if let Op::Const(value) = &self.op { Some(value) } else { None }
    }

    /// The slot that the expression reads, if it gives a field's value unchanged.
    pub fn as_field(&self) -> Option<usize> {
        match (&self.op, self.args.as_slice()) {
            (Op::Field(slot), _) => Some(*slot),
            (Op::Cast, [int]) if int.ty == Type::Int && self.ty == Type::Long => int.as_field(),
            _ => None,
        }
    }

    /// The expression and all its subexpressions.
    pub fn walk(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|next| pending.extend(&next.args)))
    }

    /// Whether any operator in the expression satisfies `wanted`.
    pub fn contains(&self, wanted: impl Fn(&Op) -> bool) -> bool {
        self.walk().any(|expr| wanted(&expr.op))
    }

    /// Whether the expression contains an [`Op::Lookup`].
    pub fn reads_stores(&self) -> bool {
        self.contains(|op| matches!(op, Op::Lookup(_)))
    }

    /// For an equality `a = b`, yields `(a, b)` and `(b, a)`, with each side made [fit for
    /// hashing](Self::into_key). Yields nothing for any other expression.
    pub fn equality_keys(&self) -> impl Iterator<Item = (Self, Self)> {
        let is_equality = matches!(self.op, Op::Compare(Comparison::Equal) | Op::Is | Op::In)
            && self.args.len() == 2;
        let sides = is_equality.then(|| [0, 1].map(|side| self.args[side].clone().into_key()));
        sides.into_iter().flat_map(|[a, b]| [(a.clone(), b.clone()), (b, a)])
    }

    /// Normalises the expression as a hash key: adds 0.0 to a double, which turns -0 into 0.
    pub fn into_key(self) -> Self {
        if self.ty != Type::Double {
            return self;
        }
        let args = vec![self, Self::constant(0.0, Type::Double)];
        Self::new(Op::Arithmetic(Arithmetic::Add), args, Type::Double)
    }

    /// Whether the expression reads the kind of input that `is_wanted` picks, such as fields, and
    /// no other kind: all its other operators are [pure](Op::is_pure). False for a constant.
    pub fn reads_only(&self, is_wanted: impl Fn(&Op) -> bool) -> bool {
        self.contains(&is_wanted) && !self.contains(|op| !op.is_pure() && !is_wanted(op))
    }

    /// Whether the expression calls a function of the `prev` family.
    pub fn uses_prev(&self) -> bool {
        self.contains(|op| matches!(op, Op::Previous(_)))
    }

    /// The slots that the expression reads through [`Op::Field`].
    pub fn fields(&self) -> impl Iterator<Item = usize> {
        self.walk().filter_map(|expr| if let Op::Field(slot) = expr.op { Some(slot) } else { None })
    }

    /// The slots that the expression reads through [`Op::Bound`].
    pub fn bound_slots(&self) -> impl Iterator<Item = usize> {
        self.walk().filter_map(|expr| if let Op::Bound(slot) = expr.op { Some(slot) } else { None })
    }

    /// Rewrites top-down: replaces each outermost subexpression for which `replacement` gives one.
    pub fn replace(&mut self, replacement: &mut impl FnMut(&Self) -> Option<Self>) {
        match replacement(self) {
            Some(new) => *self = new,
            None => self.args.iter_mut().for_each(|arg| arg.replace(replacement)),
        }
    }

    /// Splits nested `and`s into their operands.
    pub fn conjuncts(self) -> Vec<Self> {
        match self.op {
            Op::And => self.args.into_iter().flat_map(Self::conjuncts).collect(),
            _ => vec![self],
        }
    }

    /// For a comparison of a field with something else: the field's slot, the operator as if the
    /// field were on the left, and the other operand.
    pub fn as_field_comparison(&self) -> Option<(usize, Comparison, &Self)> {
        let (Op::Compare(comparison), [left, right]) = (&self.op, self.args.as_slice()) else {
            return None;
        };
        match (left.as_field(), right.as_field()) {
            (Some(slot), _) => Some((slot, *comparison, right)),
            (None, Some(slot)) => Some((slot, comparison.mirrored(), left)),
            (None, None) => None,
        }
    }

    /// For `field = other`, the field's slot and `other`, if a hash lookup can test the equality.
    /// It cannot for doubles, since 0 and -0 are equal but are different hash keys.
    pub fn as_key_equality(&self) -> Option<(usize, &Self)> {
        let (slot, comparison, other) = self.as_field_comparison()?;
        (comparison == Comparison::Equal && other.ty != Type::Double).then_some((slot, other))
    }
}
