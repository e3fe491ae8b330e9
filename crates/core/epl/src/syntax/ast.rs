//! The syntax tree: what was written, and where.

use portent_event::{Type, Value};

use crate::diagnostic::Span;
use crate::plan::{Arithmetic, Bitwise, Bounds, Comparison, Streams};

#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub(crate) text: String,
    pub(crate) span: Span,
}

#[derive(Debug)]
pub(crate) struct Statement {
    pub(crate) annotations: Vec<Annotation>,
    /// Expressions declared for this statement alone.
    pub(crate) declarations: Vec<Declaration>,
    pub(crate) context: Option<Name>,
    pub(crate) kind: StatementKind,
    /// The keyword that opens the statement.
    pub(crate) keyword: Span,
}

#[derive(Debug)]
pub(crate) enum StatementKind {
    Schema { name: Name, fields: Vec<(Name, Name)> },
    Variable { name: Name, ty: Name, value: Initial },
    Expression(Declaration),
    Context { name: Name, partitions: Vec<Partition> },
    Select(Box<Select>),
    Split(Split),
    Condition(Condition),
}

/// The value that a variable is declared with.
#[derive(Debug)]
pub(crate) enum Initial {
    Absent,
    Scalar(Expr),
    /// `{1, 2}`
    Array(Vec<Expr>, Span),
}

#[derive(Debug)]
pub(crate) struct Annotation {
    pub(crate) name: Name,
    pub(crate) args: Vec<(Option<Name>, Expr)>,
}

/// `expression name { parameters => body }`
#[derive(Debug)]
pub(crate) struct Declaration {
    pub(crate) name: Name,
    pub(crate) parameters: Vec<Name>,
    pub(crate) body: Expr,
}

/// `keys from Type(conditions)`
#[derive(Debug)]
pub(crate) struct Partition {
    pub(crate) keys: Vec<Name>,
    pub(crate) filter: Filter,
}

/// `Type(conditions)`, with the name that its event goes by.
#[derive(Debug)]
pub(crate) struct Filter {
    pub(crate) ty: Name,
    pub(crate) conditions: Vec<Expr>,
    pub(crate) alias: Option<Name>,
}

#[derive(Debug)]
pub(crate) struct Select {
    pub(crate) insert: Option<Insert>,
    pub(crate) streams: Streams,
    pub(crate) columns: Vec<Column>,
    pub(crate) source: Source,
    pub(crate) windows: Vec<Window>,
    pub(crate) retain_union: bool,
    pub(crate) filter: Option<Expr>,
    pub(crate) group_by: Vec<Grouping>,
    pub(crate) having: Option<Expr>,
}

#[derive(Debug)]
pub(crate) struct Insert {
    pub(crate) streams: Streams,
    pub(crate) ty: Name,
    pub(crate) columns: Vec<Name>,
}

#[derive(Debug)]
pub(crate) enum Column {
    /// `*` or `stream.*`
    Wildcard(Option<Name>, Span),
    Value(Expr, Option<Name>),
}

#[derive(Debug)]
pub(crate) enum Source {
    Stream(Filter),
    Pattern(Pattern),
}

#[derive(Debug)]
pub(crate) struct Window {
    pub(crate) name: Name,
    pub(crate) args: Vec<WindowArg>,
    pub(crate) span: Span,
}

#[derive(Debug)]
pub(crate) struct WindowArg {
    pub(crate) value: Expr,
    pub(crate) descending: bool,
}

/// One item of `group by`. An inner list is a parenthesised set of keys.
#[derive(Debug)]
pub(crate) enum Grouping {
    Key(Expr),
    Rollup(Vec<Vec<Expr>>),
    Cube(Vec<Vec<Expr>>),
    Sets(Vec<Vec<Expr>>),
}

/// `on Type insert into … select … where … insert into …`
#[derive(Debug)]
pub(crate) struct Split {
    pub(crate) source: Filter,
    pub(crate) branches: Vec<Branch>,
    pub(crate) output_all: bool,
}

#[derive(Debug)]
pub(crate) struct Branch {
    pub(crate) insert: Insert,
    pub(crate) columns: Vec<Column>,
    pub(crate) filter: Option<Expr>,
}

/// `CONDITION … ACTION new Type(…)`
#[derive(Debug)]
pub(crate) struct Condition {
    /// The parts between `->`, each a list of steps in any order.
    pub(crate) stages: Vec<Vec<Filter>>,
    pub(crate) keys: Vec<Name>,
    pub(crate) within: Option<Expr>,
    /// Of all that comes before `ACTION`.
    pub(crate) span: Span,
    pub(crate) action: Name,
    pub(crate) columns: Vec<Column>,
}

#[derive(Debug)]
pub(crate) struct Pattern {
    pub(crate) kind: PatternKind,
    pub(crate) span: Span,
}

#[derive(Debug)]
pub(crate) enum PatternKind {
    Filter(Filter),
    Interval(Expr),
    Every { child: Box<Pattern>, distinct: Vec<Expr> },
    Not(Box<Pattern>),
    FollowedBy(Vec<Pattern>),
    And(Vec<Pattern>),
    Or(Vec<Pattern>),
    Within { child: Box<Pattern>, period: Expr, max: Option<Expr> },
    While { child: Box<Pattern>, condition: Expr },
    Repeat { child: Box<Pattern>, count: Box<Count>, until: Option<Box<Pattern>> },
}

#[derive(Debug)]
pub(crate) enum Count {
    Exactly(Expr),
    Range(Option<Expr>, Option<Expr>),
}

#[derive(Debug)]
pub(crate) struct Expr {
    pub(crate) kind: ExprKind,
    pub(crate) span: Span,
}

#[derive(Debug)]
pub(crate) enum ExprKind {
    Literal(Value, Type),
    Name(String),
    /// The `*` of `count(*)`.
    Star,
    /// Amounts with their units, as in `1 min 30 sec`.
    Period(Vec<(Expr, Unit)>),
    Member(Box<Expr>, Name),
    Index(Box<Expr>, Box<Expr>),
    Call(Call),
    Cast(Box<Expr>, Name),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    /// Two operands, or more where the operator is associative.
    Operator(Operator, Vec<Expr>),
    /// `subject [not] test`, where the subject is the first operand.
    Test {
        test: Test,
        negated: bool,
        operands: Vec<Expr>,
    },
    Case {
        subject: Option<Box<Expr>>,
        arms: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Unit {
    pub(crate) name: &'static str,
    pub(crate) length_ms: i64,
}

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) receiver: Option<Box<Expr>>,
    pub(crate) name: Name,
    pub(crate) distinct: bool,
    pub(crate) args: Vec<Expr>,
    /// The named argument `filter: …`.
    pub(crate) filter: Option<Box<Expr>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Or,
    And,
    Bitwise(Bitwise),
    Compare(Comparison),
    Concat,
    Arithmetic(Arithmetic),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Test {
    Is,
    In,
    Between,
    Range(Bounds),
    Like,
    Regexp,
}
