use portent_event::{Type, Value};
use serde::Serialize;

use super::{
    AggregateFunction, Arithmetic, Bitwise, Bounds, Comparison, Function, Lookup, TextPattern,
};

/// A typed expression. The operands of an operator already have one common type.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Op {
    Const(Value),
    /// A variable that was kept from being folded: its number and its value.
    Variable(usize, Value),
    /// A slot of the row or event at hand.
    Field(usize),
    /// A slot of what an attempt has bound so far.
    Bound(usize),
    /// A part of the key whose state is in use.
    Key(usize),
    /// A part of a rollup group's key. After the keys comes the group's level.
    GroupKey(usize),
    Now,
    /// Reads a lane. `first` and `last` have their index as argument.
    Aggregate {
        accumulator: usize,
        function: AggregateFunction,
    },
    /// Evaluates the first argument on other rows of the window. The second is the index.
    Previous(Previous),

    And,
    Or,
    Not,
    Arithmetic(Arithmetic),
    Bitwise(Bitwise),
    Compare(Comparison),
    /// Equality in which null equals null.
    Is,
    /// The subject, then the list.
    In,
    /// The subject, then both bounds. False, negated or not, if the subject is null.
    Between {
        bounds: Bounds,
        negated: bool,
    },
    /// The subject, then the pattern.
    Like {
        escape: char,
    },
    Regexp(TextPattern),
    Concat,
    /// The subject, pairs of a candidate and a result, then the default.
    Case,
    /// To the expression's type.
    Cast,
    /// A list, then an index.
    Item,
    Call(Function),
    /// Its arguments as a list.
    Array,
    /// The subject, then values and lists of them: `any`, or else `all`.
    Quantified {
        comparison: Comparison,
        is_any: bool,
        if_empty: Option<bool>,
    },

    Lookup(Box<Lookup>),
    /// A slot of the row that the nearest lookup has found.
    LookupField(usize),
    /// A field of the event that is ending the partition, and otherwise null.
    TerminatingField(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Previous {
    FromNewest,
    FromOldest,
    Count,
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
    /// Applies `op`, at once if its arguments are constants.
    pub fn new(op: Op, args: Vec<Self>, ty: Type) -> Self {
        let constants: Option<Vec<Value>> =
            args.iter().map(|arg| arg.as_const().cloned()).collect();
        match constants.filter(|_| op.is_pure()) {
            Some(values) => Self::constant(op.apply(&ty, &values), ty),
            None => Self { op, args, ty },
        }
    }

    pub fn leaf(op: Op, ty: Type) -> Self {
        Self { op, args: Vec::new(), ty }
    }

    pub fn constant(value: impl Into<Value>, ty: Type) -> Self {
        Self::leaf(Op::Const(value.into()), ty)
    }

    pub fn cast(self, ty: &Type) -> Self {
        if self.ty == *ty { self } else { Self::new(Op::Cast, vec![self], ty.clone()) }
    }

    pub fn negated(self) -> Self {
        Self::new(Op::Not, vec![self], Type::Bool)
    }

    pub fn as_const(&self) -> Option<&Value> {
        if let Op::Const(value) = &self.op { Some(value) } else { None }
    }

    /// The slot that this reads, if it is a field's value unchanged.
    pub fn as_field(&self) -> Option<usize> {
        match (&self.op, self.args.as_slice()) {
            (Op::Field(slot), _) => Some(*slot),
            (Op::Cast, [int]) if int.ty == Type::Int && self.ty == Type::Long => int.as_field(),
            _ => None,
        }
    }

    /// This expression and all inside it.
    pub fn walk(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|next| pending.extend(&next.args)))
    }

    pub fn contains(&self, wanted: impl Fn(&Op) -> bool) -> bool {
        self.walk().any(|expr| wanted(&expr.op))
    }

    pub fn reads_stores(&self) -> bool {
        self.contains(|op| matches!(op, Op::Lookup(_)))
    }

    /// The two sides of an equality, both ways round, as keys: with -0 made 0.
    pub fn as_keys(&self) -> impl Iterator<Item = (Self, Self)> {
        let is_equality = matches!(self.op, Op::Compare(Comparison::Equal) | Op::Is | Op::In)
            && self.args.len() == 2;
        let sides = is_equality.then(|| [0, 1].map(|side| self.args[side].clone().into_key()));
        sides.into_iter().flat_map(|[a, b]| [(a.clone(), b.clone()), (b, a)])
    }

    pub fn into_key(self) -> Self {
        if self.ty != Type::Double {
            return self;
        }
        let args = vec![self, Self::constant(0.0, Type::Double)];
        Self::new(Op::Arithmetic(Arithmetic::Add), args, Type::Double)
    }

    /// Whether it reads something that is wanted, and nothing else.
    pub fn reads_only(&self, is_wanted: impl Fn(&Op) -> bool) -> bool {
        self.contains(&is_wanted) && !self.contains(|op| !op.is_pure() && !is_wanted(op))
    }

    /// Whether it uses `prev` or its kin.
    pub fn looks_back(&self) -> bool {
        self.contains(|op| matches!(op, Op::Previous(_)))
    }

    pub fn fields(&self) -> impl Iterator<Item = usize> {
        self.walk().filter_map(|expr| if let Op::Field(slot) = expr.op { Some(slot) } else { None })
    }

    pub fn bound_slots(&self) -> impl Iterator<Item = usize> {
        self.walk().filter_map(|expr| if let Op::Bound(slot) = expr.op { Some(slot) } else { None })
    }

    /// Puts a replacement in place of each outermost part that has one.
    pub fn replace(&mut self, replacement: &mut impl FnMut(&Self) -> Option<Self>) {
        match replacement(self) {
            Some(new) => *self = new,
            None => self.args.iter_mut().for_each(|arg| arg.replace(replacement)),
        }
    }

    /// The parts that must all be true for this to be true.
    pub fn conjuncts(self) -> Vec<Self> {
        match self.op {
            Op::And => self.args.into_iter().flat_map(Self::conjuncts).collect(),
            _ => vec![self],
        }
    }

    /// A comparison of a field with something else, turned so that the field is on the left.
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

    /// `field = other`, where values that are equal are also the same key. Doubles are not: 0 = -0.
    pub fn as_key_equality(&self) -> Option<(usize, &Self)> {
        let (slot, comparison, other) = self.as_field_comparison()?;
        (comparison == Comparison::Equal && other.ty != Type::Double).then_some((slot, other))
    }
}
