//! The syntax tree of EPL, with the source span of each part. Node types are named after the
//! clauses that they represent.

use portent_event::{Type, Value};
use portent_plan::{
    AfterMatchSkip, Arithmetic, Bitwise, Bounds, Comparison, OutputMode, StreamSelector,
};

use crate::diagnostic::Span;

/// An identifier, with its span.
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
    /// The name in a leading `context Name`.
    pub(crate) context: Option<Name>,
    pub(crate) kind: StatementKind,
    /// The keyword that opens the statement.
    pub(crate) keyword: Span,
}

#[derive(Debug)]
pub(crate) enum StatementKind {
    /// `create schema`
    Schema { name: Name, fields: Vec<(Name, TypeName)> },
    /// `create [constant] variable`
    Variable { name: Name, ty: Name, value: InitialValue, is_constant: bool },
    /// `create expression`
    Expression(ExprDeclaration),
    /// `create context`
    Context { name: Name, levels: Vec<ContextLevel> },
    /// `create window`
    Window(Box<NamedWindow>),
    /// `create table`
    Table { name: Name, columns: Vec<TableColumn> },
    /// `create index`
    Index { store: Name, fields: Vec<Name> },
    /// `select`, or `on … select`
    Select(Box<Select>),
    /// `on … insert into … insert into …`
    Split(Box<Split>),
    /// `on trigger set variable = value, …`
    Set(Box<Stream>, Vec<Assignment>),
    /// `on … delete`, `on … update` or `on … merge`
    Modify(Box<Modify>),
    /// `CONDITION … ACTION …`
    Condition(ConditionRule),
}

/// A type as it is written: `double`, `Wheel[]`.
#[derive(Clone, Debug)]
pub(crate) struct TypeName {
    pub(crate) name: Name,
    /// How many `[]` follow the name.
    pub(crate) dimensions: usize,
}

/// `create window`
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
    /// `as select columns from Type`
    Selected(Vec<Column>, Filter),
}

#[derive(Debug)]
pub(crate) struct TableColumn {
    pub(crate) name: Name,
    /// The column's type or, for an aggregate column, the aggregate's name.
    pub(crate) ty: TypeName,
    /// For an aggregate column, the first argument, such as `double` in `sum(double)`. `None` for a
    /// plain column.
    pub(crate) argument: Option<Name>,
    /// Whether the column is part of the primary key.
    pub(crate) is_key: bool,
}

/// The value that a variable is declared with.
#[derive(Debug)]
pub(crate) enum InitialValue {
    /// No value is given, so the variable starts as null.
    Absent,
    Scalar(Expr),
    /// `{1, 2}`
    Array(Vec<Expr>, Span),
}

#[derive(Debug)]
pub(crate) struct Annotation {
    pub(crate) name: Name,
    /// The arguments, each with its name if it is written `name=value`.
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
    /// What begins a partition, from `start` or `initiated by`.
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
    Keys(Vec<PartitionItem>),
    /// `group … as label`: the type, and each label with its condition.
    Categories(Filter, Vec<(Name, Expr)>),
    /// `coalesce by`: each hash expression with its event type, the number of partitions, and
    /// whether they are preallocated.
    Hashes(Vec<(Expr, Filter)>, Expr, bool),
    /// `start … end …`: at most one partition is open at a time.
    OneAtATime,
    /// `initiated by … terminated by …`, with the keys of `distinct`.
    Overlapping(Vec<Expr>),
}

/// What begins or ends a context partition. `after` is parsed as a pattern that is just a timer.
#[derive(Debug)]
pub(crate) struct Boundary {
    pub(crate) source: StreamSource,
    /// The span of `@inclusive`, if it is given.
    pub(crate) inclusive: Option<Span>,
}

/// One item of `partition by`: `keys from Type(conditions)`.
#[derive(Debug)]
pub(crate) struct PartitionItem {
    pub(crate) keys: Vec<Name>,
    pub(crate) filter: Filter,
}

/// An event type with filter conditions, `Type(conditions)`, and the alias or tag of its event.
#[derive(Debug)]
pub(crate) struct Filter {
    /// The name of the event type.
    pub(crate) ty: Name,
    pub(crate) conditions: Vec<Expr>,
    pub(crate) alias: Option<Name>,
}

/// A `select` statement or subquery.
#[derive(Debug)]
pub(crate) struct Select {
    pub(crate) insert: Option<Insert>,
    pub(crate) into_table: Option<Name>,
    /// Whether the rule outputs matches (`istream`), retractions (`rstream`) or both (`irstream`).
    pub(crate) streams: StreamSelector,
    pub(crate) distinct: bool,
    pub(crate) columns: Vec<Column>,
    pub(crate) from: Stream,
    /// The streams of a join, after the first. For `on … select`, `from` is the trigger, and this
    /// holds the named window or table that is read.
    pub(crate) joined: Vec<Stream>,
    /// For `on … select`, whether it also deletes the selected rows. `None` for a plain `select`.
    pub(crate) deletes: Option<bool>,
    pub(crate) recognize: Option<Box<Recognize>>,
    /// The `where` condition.
    pub(crate) filter: Option<Expr>,
    pub(crate) group_by: Vec<Grouping>,
    pub(crate) having: Option<Expr>,
    pub(crate) output: OutputClause,
}

/// One stream of a `from` clause, with its windows and join options.
#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) source: StreamSource,
    /// The alias, if the source is a pattern. Otherwise the alias is in [`Filter::alias`].
    pub(crate) alias: Option<Name>,
    pub(crate) windows: Windows,
    pub(crate) is_unidirectional: bool,
    /// For an outer join, whether rows that match nothing are kept: first for the earlier streams
    /// (a left join), and then for this stream (a right join).
    pub(crate) keeps_unmatched: (bool, bool),
    /// The join's `on` condition.
    pub(crate) on: Option<Expr>,
    pub(crate) span: Span,
}

/// The data windows written after a stream, such as `#time(5 sec)#unique(key)`.
#[derive(Debug, Default)]
pub(crate) struct Windows {
    pub(crate) parts: Vec<Window>,
    /// Whether `retain-union` is given, so that a row stays while any window holds it.
    pub(crate) retain_union: bool,
}

/// `output`, `order by` and `limit`.
#[derive(Debug, Default)]
pub(crate) struct OutputClause {
    /// `output after …`: the initial delay before any result.
    pub(crate) after: Option<OutputInterval>,
    pub(crate) rate: Option<OutputRate>,
    pub(crate) order: Vec<SortKey>,
    pub(crate) offset: Option<Expr>,
    pub(crate) limit: Option<Expr>,
}

/// Which results `output` sends, and when, as in `last every 5 sec`.
#[derive(Debug)]
pub(crate) struct OutputRate {
    pub(crate) mode: OutputMode,
    pub(crate) every: Option<OutputInterval>,
    /// The span of `when terminated`, if it is given.
    pub(crate) terminated: Option<Span>,
}

#[derive(Debug)]
pub(crate) enum OutputInterval {
    Rows(Expr),
    Time(Expr),
}

/// A `match_recognize` clause.
#[derive(Debug)]
pub(crate) struct Recognize {
    pub(crate) partition_by: Vec<Expr>,
    pub(crate) measures: Vec<Column>,
    /// Whether `all matches` is given, so that every match is reported, not only the preferred one.
    pub(crate) all_matches: bool,
    pub(crate) skip: AfterMatchSkip,
    pub(crate) pattern: RowPattern,
    pub(crate) pattern_span: Span,
    /// `interval`: how long after its first row a match is reported.
    pub(crate) interval: Option<Expr>,
    /// Whether `interval` is followed by `or terminated`.
    pub(crate) or_terminated: bool,
    /// `define`: each pattern variable with its condition.
    pub(crate) definitions: Vec<(Name, Expr)>,
}

/// The pattern of a `match_recognize`.
#[derive(Debug)]
pub(crate) enum RowPattern {
    /// A pattern variable, such as `A`.
    Variable(Name),
    /// `A B`
    Sequence(Vec<RowPattern>),
    /// `A | B`
    Alternatives(Vec<RowPattern>),
    /// `match_recognize_permute(A, B)`
    Permutations(Vec<RowPattern>),
    /// A quantified pattern, such as `A+`. A reluctant one (`A+?`) prefers fewer repetitions.
    Repeat { child: Box<RowPattern>, count: Box<Count>, is_reluctant: bool },
}

/// `on … delete`, `on … update` or `on … merge`
#[derive(Debug)]
pub(crate) struct Modify {
    pub(crate) trigger: Stream,
    /// The named window or table that is modified.
    pub(crate) target: Stream,
    pub(crate) branches: Vec<MergeBranch>,
    /// Whether the statement is `on … delete`.
    pub(crate) is_delete: bool,
}

/// `when [not] matched [and condition] then …`
#[derive(Debug)]
pub(crate) struct MergeBranch {
    /// True for `when matched`, and false for `when not matched`.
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
    /// Whether matches (`istream`), retractions (`rstream`) or both (`irstream`) are inserted.
    pub(crate) streams: StreamSelector,
    /// The name of the event type, named window or table that is inserted into.
    pub(crate) ty: Name,
    /// The column names in parentheses after `ty`. Empty if they are omitted.
    pub(crate) columns: Vec<Name>,
}

/// One item of a select list.
#[derive(Debug)]
pub(crate) enum Column {
    /// `*` or `stream.*`
    Wildcard(Option<Name>, Span),
    /// An expression, with its alias if it has one.
    Value(Expr, Option<Name>),
}

/// What a stream's rows come from.
#[derive(Debug)]
pub(crate) enum StreamSource {
    Stream(Filter),
    Pattern(Pattern),
}

/// One data window, such as `#length(5)`.
#[derive(Debug)]
pub(crate) struct Window {
    pub(crate) name: Name,
    /// The arguments. Each may be followed by `asc` or `desc`, which only `#sort` uses.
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
    /// `grouping sets (…)`
    Sets(Vec<Vec<Expr>>),
}

/// A statement that sends each event to one or more streams: `on Type insert into … select … where
/// … insert into …`.
#[derive(Debug)]
pub(crate) struct Split {
    pub(crate) source: StreamSource,
    pub(crate) branches: Vec<SplitBranch>,
    /// Whether `output all` sends an event to every branch that accepts it, not just the first.
    pub(crate) output_all: bool,
}

/// One `insert into` of a [`Split`].
#[derive(Debug)]
pub(crate) struct SplitBranch {
    pub(crate) insert: Insert,
    pub(crate) columns: Vec<Column>,
    /// The `where` condition.
    pub(crate) filter: Option<Expr>,
}

/// `CONDITION … ACTION new Type(…)`
#[derive(Debug)]
pub(crate) struct ConditionRule {
    /// The groups of steps that `->` separates. The steps within a group, joined by `AND`, may
    /// occur in any order.
    pub(crate) phases: Vec<Vec<Filter>>,
    /// The fields of `PARTITION BY`.
    pub(crate) keys: Vec<Name>,
    pub(crate) within: Option<Expr>,
    /// The span of all that comes before `ACTION`.
    pub(crate) span: Span,
    /// The event type in `ACTION new Type(…)`.
    pub(crate) action: Name,
    /// The arguments in `ACTION new Type(…)`.
    pub(crate) columns: Vec<Column>,
}

#[derive(Debug)]
pub(crate) struct Pattern {
    pub(crate) kind: PatternKind,
    pub(crate) span: Span,
}

#[derive(Debug)]
pub(crate) enum PatternKind {
    /// `tag=Type(conditions)`
    Filter(Filter),
    /// `timer:interval(period)`
    Interval(Expr),
    /// `every child`, or `every-distinct(…) child` with its arguments in `distinct`.
    Every { child: Box<Pattern>, distinct: Vec<Expr> },
    /// `not child`
    Not(Box<Pattern>),
    /// `a -> b`
    FollowedBy(Vec<Pattern>),
    /// `a and b`
    And(Vec<Pattern>),
    /// `a or b`
    Or(Vec<Pattern>),
    /// `child where timer:within(period)`, or `timer:withinmax(period, max)`
    Within { child: Box<Pattern>, period: Expr, max: Option<Expr> },
    /// `child while (condition)`
    While { child: Box<Pattern>, condition: Expr },
    /// `[count] child`, optionally with `until`
    Repeat { child: Box<Pattern>, count: Box<Count>, until: Option<Box<Pattern>> },
}

/// How often a part of a pattern is repeated.
#[derive(Debug)]
pub(crate) enum Count {
    Exactly(Expr),
    /// A minimum and a maximum, either of which may be omitted.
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
    /// `owner.field`
    Member(Box<Expr>, Name),
    /// `list[index]` or `Table[key, …]`
    Index(Box<Expr>, Vec<Expr>),
    Array(Vec<Expr>),
    Subquery(Box<Select>),
    Exists(Box<Select>),
    Call(Call),
    Cast(Box<Expr>, Name),
    /// Unary minus.
    Negate(Box<Expr>),
    Not(Box<Expr>),
    /// An infix operator with its operands: two, or more if the operator is associative.
    Operator(InfixOp, Vec<Expr>),
    /// A predicate after its first operand, such as `x not between 1 and 5`.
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
    /// For a method call, the value before the dot.
    pub(crate) receiver: Option<Box<Expr>>,
    pub(crate) name: Name,
    pub(crate) distinct: bool,
    pub(crate) args: Vec<Expr>,
    /// The named argument `filter: …`.
    pub(crate) filter: Option<Box<Expr>>,
}

/// An operator that stands between its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InfixOp {
    Or,
    And,
    Bitwise(Bitwise),
    Compare(Comparison),
    Concat,
    Arithmetic(Arithmetic),
}

/// A predicate that is written after its first operand, such as `x between 1 and 5`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Test {
    /// `is`
    Is,
    /// `in`, with values or a subquery
    In,
    /// `between … and …`
    Between,
    /// `in` with a range, such as `in [1:5)`.
    Range(Bounds),
    /// `like`
    Like,
    /// `regexp`
    Regexp,
    /// A comparison with `any` or `all`, such as `> all (…)`.
    Quantified { comparison: Comparison, is_any: bool },
}

impl Stream {
    /// A stream with no window or alias, outside any join.
    pub(crate) fn new(source: StreamSource, span: Span) -> Self {
        let (alias, windows, is_unidirectional, keeps_unmatched, on) = Default::default();
        Self { source, alias, windows, is_unidirectional, keeps_unmatched, on, span }
    }

    pub(crate) fn set_alias(&mut self, alias: Option<Name>) {
        match &mut self.source {
            StreamSource::Stream(filter) => filter.alias = alias,
            StreamSource::Pattern(_) => self.alias = alias,
        }
    }

    pub(crate) fn filter(&self) -> Option<&Filter> {
        if let StreamSource::Stream(filter) = &self.source { Some(filter) } else { None }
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
