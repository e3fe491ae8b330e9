//! Checks subqueries, and plans each as lookups in a store.

use portent_event::{EventType, Type};
use portent_plan::{
    AccumulatorKind, AccumulatorSpec, AggregateFunction, Comparison, DataWindows, Expr, Lookup,
    LookupForm, MAX_ACCUMULATORS, MatchSpec, Op, StoreKind, StoreRef, WindowSpec,
};

use crate::analyze::build::{bool_constant, is_null, is_true, null};
use crate::analyze::expr::Operand;
use crate::analyze::scope::{ClauseKind, SubqueryRow};
use crate::analyze::store::registry::{IncrementalAggregates, SubqueryStore};
use crate::analyze::{Check, ExprChecker, RulePlanner, try_all};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, Filter, Grouping, Select};

pub(crate) enum Subquery {
    /// A subquery without aggregates: the rows that it finds, and its selected expression if it has
    /// exactly one.
    Rows(RowLookup, Option<Expr>),
    /// A subquery with aggregates. It has one row, with `value`, if `having` holds, and otherwise
    /// none.
    Aggregate { value: Expr, having: Expr },
}

/// Describes a lookup: the rows of a store that meet some conditions.
#[derive(Clone)]
pub(crate) struct RowLookup {
    store: StoreRef,
    /// The equalities that an index answers: each an expression on a stored row, and the value that
    /// it must equal.
    keys: Vec<(Expr, Expr)>,
    /// The remaining conditions, which are tested on each row that the index finds.
    conditions: Vec<Expr>,
    span: Span,
}

fn is_lookup_field(op: &Op) -> bool {
    matches!(op, Op::LookupField(_))
}

/// Rewrites a subquery's expression so that the store's own rule can evaluate it: each field of the
/// looked-up row (`Op::LookupField`) becomes a field of the current row (`Op::Field`).
fn on_stored_row(mut expr: Expr) -> Expr {
    expr.replace(&mut |part| match part.op {
        Op::LookupField(slot) => Some(Expr::leaf(Op::Field(slot), part.ty.clone())),
        _ => None,
    });
    expr
}

/// Removes the equalities that an index can answer from the conditions, and returns them.
fn take_keys(conditions: &mut Vec<Expr>) -> Vec<(Expr, Expr)> {
    let mut keys = Vec::new();
    conditions.retain(|condition| {
        let mut sides = condition.equality_keys().filter(|_| condition.op != Op::Is);
        let key =
            sides.find(|(own, other)| own.reads_only(is_lookup_field) && !reads_found_row(other));
        key.map(|(own, other)| keys.push((on_stored_row(own), other))).is_none()
    });
    keys
}

/// Adds an accumulator for `count(*)`, and returns `count(*) > 0`.
fn add_has_rows_test(accumulators: &mut Vec<AccumulatorSpec>) -> Expr {
    let value = bool_constant(true);
    let kind = AccumulatorKind::Count;
    let (payload, filter, distinct, ever) = Default::default();
    accumulators.push(AccumulatorSpec { kind, value, payload, filter, distinct, ever });
    let accumulator = accumulators.len() - 1;
    let count = Op::Aggregate { accumulator, function: AggregateFunction::Count };
    let args = vec![Expr::leaf(count, Type::Long), Expr::constant(0, Type::Long)];
    Expr::new(Op::Compare(Comparison::Greater), args, Type::Bool)
}

/// `case when … then … else default end`
fn case_when(arms: impl IntoIterator<Item = (Expr, Expr)>, default: Expr) -> Expr {
    let (arms, ty) = (arms.into_iter().flat_map(<[Expr; 2]>::from), default.ty.clone());
    let args = [bool_constant(true)].into_iter().chain(arms).chain([default]);
    Expr::new(Op::Case, args.collect(), ty)
}

#[derive(Clone, Copy)]
struct SubqueryStream<'s> {
    written: &'s ast::Stream,
    filter: &'s Filter,
    ty: EventType,
    span: Span,
}

impl ExprChecker<'_, '_> {
    pub(crate) fn exists(&mut self, select: &Select, span: Span) -> Check<Expr> {
        match self.subquery(select, None, span)? {
            Subquery::Rows(rows, _) => self.any_row_exists(rows),
            Subquery::Aggregate { having, .. } => Ok(is_true(having)),
        }
    }

    /// A scalar subquery: the value of its only row, or else null.
    pub(crate) fn scalar_subquery(&mut self, select: &Select, span: Span) -> Check<Expr> {
        match self.subquery(select, None, span)? {
            Subquery::Rows(rows, value) => {
                let value = self.selected(value, span)?;
                let ty = value.ty.clone();
                self.look_up(rows, LookupForm::Scalar, vec![value, null(&ty)], ty)
            }
            Subquery::Aggregate { value, having } => {
                let absent = null(&value.ty);
                Ok(case_when([(having, value)], absent))
            }
        }
    }

    /// Checks a comparison with a subquery's rows, such as `subject > all (select …)`. Also handles
    /// `in`, which means `= any`.
    pub(crate) fn compare_with_rows(
        &mut self,
        subject: &ast::Expr,
        (comparison, is_any): (Comparison, bool),
        select: &Select,
        written: &ast::Expr,
    ) -> Check<Expr> {
        let (own, span) = (self.expr(subject)?, written.span);
        if !select.group_by.is_empty() && (comparison, is_any) == (Comparison::Equal, true) {
            return self.is_among_groups((own, subject), select, span);
        }
        let (rows, value) = match self.subquery(select, None, span)? {
            Subquery::Rows(rows, value) => (Ok(rows), self.selected(value, span)?),
            Subquery::Aggregate { value, having } => (Err(having), value),
        };
        let (mut sides, ty) = self.unified(vec![(own, subject), (value, written)])?;
        let (value, own) = (sides.remove(1), sides.remove(0));
        let op = Op::Quantified { comparison, is_any, if_empty: Some(!is_any) };
        let compare = |list| Expr::new(op, vec![own.clone(), list], Type::Bool);
        let asks_for_equal =
            comparison == if is_any { Comparison::Equal } else { Comparison::NotEqual };
        match rows {
            Err(having) => Ok(case_when([(having, compare(value))], null(&Type::Bool))),
            Ok(rows) if asks_for_equal && value.reads_only(is_lookup_field) => {
                let found = self.is_among(own.clone(), on_stored_row(value), rows)?;
                Ok(if is_any { found } else { found.negated() })
            }
            Ok(rows) => self
                .look_up(rows, LookupForm::List, vec![value], Type::List(Box::new(ty)))
                .map(compare),
        }
    }

    /// Checks `subject in (select key from … group by key having …)`.
    fn is_among_groups(&mut self, subject: Operand, select: &Select, span: Span) -> Check<Expr> {
        let is_missing = is_null(&subject.0);
        let holds = match self.subquery(select, Some(subject), span)? {
            Subquery::Rows(rows, _) => self.any_row_exists(rows)?,
            Subquery::Aggregate { value, having } => {
                is_true(Expr::new(Op::And, vec![value, having], Type::Bool))
            }
        };
        Ok(case_when([(is_missing, null(&Type::Bool))], holds))
    }

    /// Plans `subject in (select value …)` as index lookups, with SQL's handling of nulls.
    fn is_among(&self, subject: Expr, value: Expr, rows: RowLookup) -> Check<Expr> {
        let any_with = |key| {
            self.any_row_exists(RowLookup {
                keys: [rows.keys.clone(), vec![key]].concat(),
                ..rows.clone()
            })
        };
        let arms = [
            (self.any_row_exists(rows.clone())?.negated(), bool_constant(false)),
            (is_null(&subject), null(&Type::Bool)),
            (any_with((value.clone().into_key(), subject.into_key()))?, bool_constant(true)),
            (any_with((is_null(&value), bool_constant(true)))?, null(&Type::Bool)),
        ];
        Ok(case_when(arms, bool_constant(false)))
    }

    /// The value that a subquery selects, or an error if it does not select exactly one.
    fn selected(&self, value: Option<Expr>, span: Span) -> Check<Expr> {
        let help = "have the subquery select one value";
        value.map_or_else(|| self.cx.unsupported_with(span, "whole events as values", help), Ok)
    }

    /// Builds an expression that is true if the lookup finds at least one row.
    fn any_row_exists(&self, rows: RowLookup) -> Check<Expr> {
        self.look_up(rows, LookupForm::Exists, Vec::new(), Type::Bool)
    }

    /// An expression that looks up `rows` by index. `rest` are the further arguments that `form`
    /// takes.
    fn look_up(&self, rows: RowLookup, form: LookupForm, rest: Vec<Expr>, ty: Type) -> Check<Expr> {
        let RowLookup { store, keys, conditions, span } = rows;
        let (own, mut args): (Vec<_>, Vec<_>) = keys.into_iter().unzip();
        let (keys, index) = (own.len(), self.cx.env.index_on(&store, own, span)?);
        args.push(Expr::new(Op::And, conditions, Type::Bool));
        args.extend(rest);
        let lookup = Lookup { store, index, keys, finds_null: false, form };
        Ok(Expr::new(Op::Lookup(Box::new(lookup)), args, ty))
    }

    /// Checks a subquery. `group` is the left operand of `in (select key … group by key)`: the
    /// subquery is then restricted to the group whose key equals that operand.
    fn subquery(&mut self, select: &Select, group: Option<Operand>, span: Span) -> Check<Subquery> {
        let filter = self.simple_stream(select, group.is_some(), span)?;
        let ty = self.cx.env.event_type(&filter.ty)?;
        let is_named = self.cx.env.named_store(ty).is_some();
        let holds_rows = is_named || !select.from.windows.parts.is_empty();

        let alias = filter.alias.as_ref().map(|alias| alias.text.clone());
        self.scope.subquery_row = Some(SubqueryRow { ty, alias, outer_clause: self.scope.clause });
        let buffers = Vec::from_iter(holds_rows.then(Default::default));
        let windows = DataWindows { buffers, ..DataWindows::default() };
        let outer = (
            std::mem::replace(&mut self.windows, windows),
            std::mem::take(&mut self.accumulators),
            std::mem::take(&mut self.accumulator_texts),
        );
        let written = filter.conditions.iter().filter(|_| is_named).chain(&select.filter);
        let conditions =
            try_all(written.map(|it| self.conjuncts(std::slice::from_ref(it), ClauseKind::Where)));
        let (value, having) = self.in_clause(ClauseKind::Select, |this| {
            let having = select.having.as_ref().map(|having| this.typed(having, &Type::Bool));
            (select.only_value().map(|value| this.expr(value)).transpose(), having.transpose())
        });
        let mut accumulators = std::mem::take(&mut self.accumulators);
        (self.windows, self.accumulators, self.accumulator_texts) = outer;
        self.scope.subquery_row = None;

        let (mut conditions, mut value, having) = (conditions?.concat(), value?, having?);
        if let (Some(group), Some(key), Some(written)) = (group, value.clone(), select.only_value())
        {
            let sides = self.unified(vec![(key, written), group])?.0;
            conditions.push(Expr::new(Op::Compare(Comparison::Equal), sides, Type::Bool));
            if !accumulators.is_empty() {
                value = Some(add_has_rows_test(&mut accumulators));
            }
        }
        let keys = take_keys(&mut conditions);
        let stream = SubqueryStream { written: &select.from, filter, ty, span };
        if accumulators.is_empty() {
            conditions.extend(having);
            let store = self.store_for(stream, None)?;
            return Ok(Subquery::Rows(RowLookup { store, keys, conditions, span }, value));
        }
        let value = value.unwrap_or_else(|| null(&Type::Bool));
        let having = having.unwrap_or_else(|| bool_constant(true));
        let [value, having] =
            self.aggregated(stream, keys, conditions, accumulators, [value, having])?;
        Ok(Subquery::Aggregate { value, having })
    }

    /// The subquery's one stream. Refuses the clauses that a subquery cannot have. `is_in` says
    /// whether the subquery follows `in`.
    fn simple_stream<'s>(&self, select: &'s Select, is_in: bool, span: Span) -> Check<&'s Filter> {
        let is_selected = |key: &ast::Expr| {
            select.only_value().is_some_and(|it| it.to_string() == key.to_string())
        };
        let selects_key = matches!(&select.group_by[..], [Grouping::Key(key)] if is_selected(key));
        let ast::OutputClause { after, rate, order, limit, .. } = &select.output;
        let has_output_clause =
            after.is_some() || rate.is_some() || limit.is_some() || !order.is_empty();
        let feature = match select.from.filter() {
            _ if self.scope.subquery_row.is_some() => "a subquery inside another",
            _ if !select.joined.is_empty() => "a join in a subquery",
            _ if select.recognize.is_some() => "`match_recognize` in a subquery",
            _ if !(select.group_by.is_empty() || is_in && selects_key) => {
                "`group by` in a subquery, other than `in (select key … group by key)`"
            }
            _ if has_output_clause || select.distinct => {
                "`distinct`, `output`, `order by` and `limit` in a subquery"
            }
            None => "a pattern in a subquery",
            Some(filter) => return Ok(filter),
        };
        self.cx.unsupported(span, feature)
    }

    /// Rewrites each aggregate in `results` (the subquery's value and its `having`) as a lookup in
    /// a store. If the subquery refers to the outer statement only through `keys`, the store
    /// maintains the aggregates incrementally. Otherwise each lookup computes them from the rows.
    fn aggregated(
        &self,
        stream: SubqueryStream,
        keys: Vec<(Expr, Expr)>,
        mut conditions: Vec<Expr>,
        mut accumulators: Vec<AccumulatorSpec>,
        mut results: [Expr; 2],
    ) -> Check<[Expr; 2]> {
        let is_outer =
            |op: &Op| !op.is_pure() && !matches!(op, Op::LookupField(_) | Op::Variable(..));
        if accumulators.iter().flat_map(AccumulatorSpec::exprs).any(|expr| expr.contains(is_outer))
            || results.iter().any(reads_found_row)
        {
            let message =
                "a subquery that aggregates reads its own fields in aggregates, and no others";
            let help = "move the outer fields out of them, and its own in";
            return self.cx.fail("misplaced", stream.span, message, help);
        }
        let exprs = accumulators.iter_mut().flat_map(AccumulatorSpec::exprs_mut);
        exprs.for_each(|it| *it = on_stored_row(it.clone()));
        if accumulators.len() > MAX_ACCUMULATORS {
            let message =
                format!("a subquery may have {MAX_ACCUMULATORS} different aggregates at most");
            return self.cx.fail("limit", stream.span, message, "split it in two");
        }
        let is_correlated = conditions.iter().any(|condition| condition.contains(is_outer));
        let incremental = (!is_correlated).then(|| IncrementalAggregates {
            filter: conditions.drain(..).map(on_stored_row).collect(),
            keys: keys.iter().map(|(own, _)| own.clone()).collect(),
            accumulators: accumulators.clone(),
        });
        let is_incremental = incremental.is_some();
        let store = self.store_for(stream, incremental)?;
        let rows = RowLookup { store, keys, conditions, span: stream.span };
        let mut outcome = Ok(());
        let mut looked_up = |expr: &Expr| {
            let Op::Aggregate { accumulator, function } = expr.op else { return None };
            let plan = accumulators[accumulator].clone();
            let form = if is_incremental {
                LookupForm::AggregateTable(accumulator, plan, function)
            } else {
                LookupForm::Aggregate(plan, function)
            };
            let found = self.look_up(rows.clone(), form, expr.args.clone(), expr.ty.clone());
            found.map_err(|reported| outcome = Err(reported)).ok()
        };
        results.iter_mut().for_each(|result| result.replace(&mut looked_up));
        outcome.map(|()| results)
    }

    /// The store that a subquery reads, which is planned on first use. With `incremental`, it holds
    /// running aggregates instead of rows.
    fn store_for(
        &self,
        from: SubqueryStream,
        incremental: Option<IncrementalAggregates>,
    ) -> Check<StoreRef> {
        let key = (from.span, incremental);
        let stores = self.cx.env.stores.borrow();
        if let Some(known) = stores.statement.subqueries.iter().find(|it| it.key == key) {
            return Ok(known.store.clone());
        }
        drop(stores);
        let store = self.new_store(from, key.1.clone())?;
        let planned = SubqueryStore { key, store: store.clone() };
        self.cx.env.stores.borrow_mut().statement.subqueries.push(planned);
        Ok(store)
    }

    fn new_store(
        &self,
        from: SubqueryStream,
        incremental: Option<IncrementalAggregates>,
    ) -> Check<StoreRef> {
        let SubqueryStream { written, filter, ty, .. } = from;
        let mut own = RulePlanner::nested_in(self);
        own.exprs.scope.enter_stream(filter)?;
        let mut windowing = WindowSpec { width: self.cx.fields(ty).len(), ..WindowSpec::default() };
        let (inputs, matching) = if let Some(named) = self.cx.env.named_store(ty) {
            self.cx.refuse_windows(written, "it holds its own rows")?;
            if incremental.is_none() {
                return self.cx.record_read(&named.store, named.context, filter.ty.span);
            }
            (Vec::new(), MatchSpec::Join(own.single_store_join(named, Vec::new(), filter.ty.span)?))
        } else if written.windows.parts.is_empty() && incremental.is_none() {
            let message = "a subquery's stream needs a window";
            let help =
                format!("say which events it looks at, as in `{}#lastevent`", filter.ty.text);
            return self.cx.fail("window-required", filter.ty.span, message, &help);
        } else {
            windowing.windows = own.windows(&written.windows)?;
            (vec![own.stream_input(filter)?], MatchSpec::Stream)
        };
        let Some(IncrementalAggregates { filter, keys, accumulators }) = incremental else {
            return Ok(own.helper_store(StoreKind::Table, inputs, matching, windowing));
        };
        windowing.filter = (!filter.is_empty()).then(|| Expr::new(Op::And, filter, Type::Bool));
        (windowing.grouped, windowing.group_by, windowing.accumulators) =
            (!keys.is_empty(), keys, accumulators);
        Ok(own.helper_store(StoreKind::AggregateTable, inputs, matching, windowing))
    }
}

/// Whether an expression reads a field of the subquery's row. Of a nested lookup (of a table or a
/// variable), only the key arguments count: the others read the row that the lookup finds.
fn reads_found_row(expr: &Expr) -> bool {
    match &expr.op {
        Op::Lookup(lookup) => expr.args[..lookup.keys].iter().any(reads_found_row),
        op => is_lookup_field(op) || expr.args.iter().any(reads_found_row),
    }
}
