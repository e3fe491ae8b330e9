//! The syntax tree: what was written, and where.

use portent_event::{Type, Value};
use portent_plan::{
    AfterMatchSkip, Arithmetic, Bitwise, Bounds, Comparison, OutputMode, StreamSelector,
};

use crate::diagnostic::Span;

#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub(crate) text: String,
    pub(crate) span: Span,
}

#[derive(Debug)]
pub(crate) struct Statement {
    pub(crate) annotations: Vec<Annotation>,
    /// Expressions declared for this statement alone.
    pub(crate) declarations: Vec<ExprDeclaration>,
    pub(crate) context: Option<Name>,
    pub(crate) kind: StatementKind,
    /// The keyword that opens the statement.
    pub(crate) keyword: Span,
}

#[derive(Debug)]
pub(crate) enum StatementKind {
    Schema { name: Name, fields: Vec<(Name, TypeName)> },
    Variable { name: Name, ty: Name, value: InitialValue, is_constant: bool },
    Expression(ExprDeclaration),
    Context { name: Name, levels: Vec<ContextLevel> },
    Window(Box<NamedWindow>),
    Table { name: Name, columns: Vec<TableColumn> },
    Index { store: Name, fields: Vec<Name> },
    Select(Box<Select>),
    Split(Box<Split>),
    Set(Box<Stream>, Vec<Assignment>),
    Modify(Box<Modify>),
    Condition(Condition),
}

/// A type as it is written: `double`, `Wheel[]`.
#[derive(Clone, Debug)]
pub(crate) struct TypeName {
    pub(crate) name: Name,
    pub(crate) dimensions: usize,
}

#[derive(Debug)]
pub(crate) struct NamedWindow {
    pub(crate) name: Name,
    pub(crate) windows: Windows,
    pub(crate) fields: WindowFields,
}

/// The fields of a named window: listed, or selected from another type.
#[derive(Debug)]
pub(crate) enum WindowFields {
    Declared(Vec<(Name, TypeName)>),
    Selected(Vec<Column>, Filter),
}

#[derive(Debug)]
pub(crate) struct TableColumn {
    pub(crate) name: Name,
    pub(crate) ty: TypeName,
    /// For an aggregate column, the first argument, such as `double` in `sum(double)`. `None` for a
    /// plain column.
    pub(crate) argument: Option<Name>,
    pub(crate) is_key: bool,
}

/// The value that a variable is declared with.
#[derive(Debug)]
pub(crate) enum InitialValue {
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
pub(crate) struct ExprDeclaration {
    pub(crate) name: Name,
    pub(crate) parameters: Vec<Name>,
    pub(crate) body: Expr,
}

/// A context, or one level of a nested context.
#[derive(Debug)]
pub(crate) struct ContextLevel {
    pub(crate) name: Option<Name>,
    pub(crate) partitioning: Partitioning,
    pub(crate) starts: Vec<Boundary>,
    /// Whether `@now` is given, so that one context partition begins at once.
    pub(crate) starts_now: bool,
    pub(crate) end: Option<Boundary>,
    pub(crate) span: Span,
}

/// How a context divides events into partitions.
#[derive(Debug)]
pub(crate) enum Partitioning {
    /// `partition by`
    Keys(Vec<Partition>),
    /// `group … as label`: the type, and each label with its condition.
    Categories(Filter, Vec<(Name, Expr)>),
    /// `coalesce by`: each type with its hash function, the number of partitions, and whether they
    /// are preallocated.
    Hashes(Vec<(Expr, Filter)>, Expr, bool),
    /// `start … end …`
    OneAtATime,
    /// `initiated by … terminated by …`, with the keys of `distinct`.
    Overlapping(Vec<Expr>),
}

/// What begins or ends a context partition. `after` is parsed as a pattern that is just a timer.
#[derive(Debug)]
pub(crate) struct Boundary {
    pub(crate) source: Source,
    /// The place of `@inclusive`, if it is given.
    pub(crate) inclusive: Option<Span>,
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

/// A `select` statement or subquery.
#[derive(Debug)]
pub(crate) struct Select {
    pub(crate) insert: Option<Insert>,
    pub(crate) into_table: Option<Name>,
    pub(crate) streams: StreamSelector,
    pub(crate) distinct: bool,
    pub(crate) columns: Vec<Column>,
    pub(crate) from: Stream,
    pub(crate) joined: Vec<Stream>,
    /// `None` unless this is `on … select`. `Some(true)` for `select and delete`.
    pub(crate) deletes: Option<bool>,
    pub(crate) recognize: Option<Box<Recognize>>,
    pub(crate) filter: Option<Expr>,
    pub(crate) group_by: Vec<Grouping>,
    pub(crate) having: Option<Expr>,
    pub(crate) output: OutputClause,
}

/// One part of `from`.
#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) source: Source,
    /// The alias, if the source is a pattern. Otherwise the alias is in [`Filter::alias`].
    pub(crate) alias: Option<Name>,
    pub(crate) windows: Windows,
    pub(crate) is_unidirectional: bool,
    /// For an outer join, whether rows with no partner are kept: those of the earlier streams, and
    /// those of this one.
    pub(crate) keeps_unmatched: (bool, bool),
    pub(crate) on: Option<Expr>,
    pub(crate) span: Span,
}

/// The data windows written after a stream, such as `#time(5 sec)#unique(key)`.
#[derive(Debug, Default)]
pub(crate) struct Windows {
    pub(crate) parts: Vec<Window>,
    pub(crate) retain_union: bool,
}

/// `output`, `order by` and `limit`.
#[derive(Debug, Default)]
pub(crate) struct OutputClause {
    pub(crate) after: Option<OutputInterval>,
    pub(crate) rate: Option<OutputRate>,
    pub(crate) order: Vec<SortKey>,
    pub(crate) offset: Option<Expr>,
    pub(crate) limit: Option<Expr>,
}

/// When `output` releases rows, and which: `last every 5 sec`.
#[derive(Debug)]
pub(crate) struct OutputRate {
    pub(crate) mode: OutputMode,
    pub(crate) every: Option<OutputInterval>,
    /// The place of `when terminated`, if it is given.
    pub(crate) at_end: Option<Span>,
}

#[derive(Debug)]
pub(crate) enum OutputInterval {
    Rows(Expr),
    Time(Expr),
}

/// A `match_recognize` clause.
#[derive(Debug)]
pub(crate) struct Recognize {
    pub(crate) partition: Vec<Expr>,
    pub(crate) measures: Vec<Column>,
    pub(crate) all_matches: bool,
    pub(crate) skip: AfterMatchSkip,
    pub(crate) pattern: RowPattern,
    pub(crate) pattern_span: Span,
    pub(crate) interval: Option<Expr>,
    pub(crate) or_terminated: bool,
    pub(crate) definitions: Vec<(Name, Expr)>,
}

/// The pattern of a `match_recognize`.
#[derive(Debug)]
pub(crate) enum RowPattern {
    Variable(Name),
    Sequence(Vec<RowPattern>),
    Alternatives(Vec<RowPattern>),
    Permutations(Vec<RowPattern>),
    Repeat { child: Box<RowPattern>, count: Box<Count>, is_reluctant: bool },
}

/// `on … delete`, `on … update` or `on … merge`
#[derive(Debug)]
pub(crate) struct Modify {
    pub(crate) trigger: Stream,
    pub(crate) target: Stream,
    pub(crate) branches: Vec<MergeBranch>,
    pub(crate) is_delete: bool,
}

/// `when [not] matched [and condition] then …`
#[derive(Debug)]
pub(crate) struct MergeBranch {
    pub(crate) is_matched: bool,
    pub(crate) condition: Option<Expr>,
    /// The actions, each with its `where`.
    pub(crate) actions: Vec<(Action, Option<Expr>)>,
}

/// What a [`MergeBranch`] does.
#[derive(Debug)]
pub(crate) enum Action {
    Delete,
    Update(Vec<Assignment>),
    Insert(Insert, Vec<Column>),
}

#[derive(Debug)]
pub(crate) struct Assignment {
    pub(crate) name: Name,
    pub(crate) value: Expr,
}

/// `insert into Type(columns)`
#[derive(Debug)]
pub(crate) struct Insert {
    pub(crate) streams: StreamSelector,
    pub(crate) ty: Name,
    pub(crate) columns: Vec<Name>,
}

/// One item of a select list.
#[derive(Debug)]
pub(crate) enum Column {
    /// `*` or `stream.*`
    Wildcard(Option<Name>, Span),
    Value(Expr, Option<Name>),
}

/// What a stream's rows come from.
#[derive(Debug)]
pub(crate) enum Source {
    Stream(Filter),
    Pattern(Pattern),
}

/// One data window, such as `#length(5)`.
#[derive(Debug)]
pub(crate) struct Window {
    pub(crate) name: Name,
    pub(crate) args: Vec<SortKey>,
    pub(crate) span: Span,
}

#[derive(Debug)]
pub(crate) struct SortKey {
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
    pub(crate) source: Source,
    pub(crate) branches: Vec<Branch>,
    pub(crate) output_all: bool,
}

/// One `insert into` of a split.
#[derive(Debug)]
pub(crate) struct Branch {
    pub(crate) insert: Insert,
    pub(crate) columns: Vec<Column>,
    pub(crate) filter: Option<Expr>,
}

/// `CONDITION … ACTION new Type(…)`
#[derive(Debug)]
pub(crate) struct Condition {
    /// The parts between `->`. The steps of one part may come in any order.
    pub(crate) phases: Vec<Vec<Filter>>,
    pub(crate) keys: Vec<Name>,
    pub(crate) within: Option<Expr>,
    /// The span of all that comes before `ACTION`.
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

/// How often a part of a pattern is repeated.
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
    Period(Vec<(Expr, TimeUnit)>),
    Member(Box<Expr>, Name),
    /// A list's item, or a table's row.
    Index(Box<Expr>, Vec<Expr>),
    Array(Vec<Expr>),
    Subquery(Box<Select>),
    Exists(Box<Select>),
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
pub(crate) struct TimeUnit {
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

/// An operator that stands between its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Or,
    And,
    Bitwise(Bitwise),
    Compare(Comparison),
    Concat,
    Arithmetic(Arithmetic),
}

/// A predicate that is written after its subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Test {
    Is,
    In,
    Between,
    Range(Bounds),
    Like,
    Regexp,
    Quantified { comparison: Comparison, is_any: bool },
}

impl Stream {
    /// A stream with no window or alias, outside any join.
    pub(crate) fn new(source: Source, span: Span) -> Self {
        let (alias, windows, is_unidirectional, keeps_unmatched, on) = Default::default();
        Self { source, alias, windows, is_unidirectional, keeps_unmatched, on, span }
    }

    pub(crate) fn set_alias(&mut self, alias: Option<Name>) {
        match &mut self.source {
            Source::Stream(filter) => filter.alias = alias,
            Source::Pattern(_) => self.alias = alias,
        }
    }

    pub(crate) fn filter(&self) -> Option<&Filter> {
        if let Source::Stream(filter) = &self.source { Some(filter) } else { None }
    }
}

impl Select {
    /// A `select` with no clause after `from`.
    pub(crate) fn new(insert: Option<Insert>, columns: Vec<Column>, from: Stream) -> Box<Self> {
        Box::new(Self {
            insert,
            into_table: None,
            streams: StreamSelector::Insert,
            distinct: false,
            columns,
            from,
            joined: Vec::new(),
            deletes: None,
            recognize: None,
            filter: None,
            group_by: Vec::new(),
            having: None,
            output: OutputClause::default(),
        })
    }

    /// The selected expression, if the select list has just one column and it is not a `*`.
    pub(crate) fn only_value(&self) -> Option<&Expr> {
        if let [Column::Value(value, _)] = &self.columns[..] { Some(value) } else { None }
    }
}
