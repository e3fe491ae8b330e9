//! Checks calls of aggregate functions, and plans the accumulators that compute them.

use portent_event::Type;
use portent_plan::AggregateFunction::{
    Count, First, Last, Max, Mean, MeanDeviation, Median, Min, Payload, StdDev, Sum, Window,
};
use portent_plan::{
    AccumulatorKind, AccumulatorSpec, AggregateFunction, Expr, MAX_ACCUMULATORS, Op,
};

use crate::analyze::build::bool_constant;
use crate::analyze::scope::ClauseKind;
use crate::analyze::{Check, ExprChecker};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, Call, ExprKind, Name};

/// Each aggregate's name, its function, and whether it also covers rows that have left the window.
const AGGREGATES: [(&str, AggregateFunction, bool); 24] = [
    ("count", Count, false),
    ("sum", Sum, false),
    ("avg", Mean, false),
    ("stddev", StdDev, false),
    ("median", Median, false),
    ("avedev", MeanDeviation, false),
    ("min", Min, false),
    ("max", Max, false),
    ("fmin", Min, false),
    ("fmax", Max, false),
    ("minby", Payload, false),
    ("maxby", Payload, false),
    ("first", First, false),
    ("last", Last, false),
    ("window", Window, false),
    ("countever", Count, true),
    ("minever", Min, true),
    ("maxever", Max, true),
    ("fminever", Min, true),
    ("fmaxever", Max, true),
    ("minbyever", Payload, true),
    ("maxbyever", Payload, true),
    ("firstever", First, true),
    ("lastever", Last, true),
];

pub(crate) fn names<'n>() -> impl Iterator<Item = &'n str> {
    AGGREGATES.iter().map(|(name, ..)| *name)
}

pub(crate) fn is_aggregate(name: &str) -> bool {
    names().any(|known| known == name)
}

impl ExprChecker<'_, '_> {
    /// Checks a field of the event that an aggregate picks, as in `maxby(x).field` or
    /// `last(*).field`. `None` if the call is of another kind.
    pub(crate) fn picked_event_field(
        &mut self,
        call: &Call,
        field: &Name,
        span: Span,
    ) -> Option<Check<Expr>> {
        let name = call.name.text.to_lowercase();
        let (_, function, _) = AGGREGATES.iter().find(|(known, ..)| *known == name)?;
        let picks = matches!(function, Payload | First | Last);
        picks.then(|| self.aggregate(&name, call, Some(field), span))
    }

    /// Checks a call of an aggregate, and chooses its accumulator and its result's type.
    pub(crate) fn aggregate(
        &mut self,
        name: &str,
        call: &Call,
        field: Option<&Name>,
        span: Span,
    ) -> Check<Expr> {
        self.require_select_clause(name, span)?;
        let &(_, function, ever) =
            AGGREGATES.iter().find(|(known, ..)| *known == name).expect("the caller checked");
        let picks_by_position = matches!(function, First | Last) && !ever;
        let (argument, second) = match call.args.as_slice() {
            [argument] => (argument, None),
            [argument, second] if picks_by_position || call.filter.is_none() => {
                (argument, Some(second))
            }
            _ => return Err(self.cx.wrong_arguments(span, &format!("{name}(value)"))),
        };
        let (index, filter) = if picks_by_position { (second, None) } else { (None, second) };
        let index = index.map(|index| self.typed(index, &Type::Long)).transpose()?;
        let written_filter = filter.or(call.filter.as_deref());
        let (value, payload, filter) = self.in_clause(ClauseKind::AggregateArgument, |this| {
            let filter = written_filter.map(|f| this.typed(f, &Type::Bool));
            let (value, payload) =
                this.accumulator_values(name, function, argument, field, span)?;
            Ok((value, payload, filter.transpose()?))
        })?;

        let windowed = !self.windows.buffers.is_empty();
        if function == Window && !windowed {
            let help = "add one, such as `#length(10)` or `#time(1 min)`";
            return self.cx.fail("window-required", span, "`window` needs a window", help);
        }
        let is_integer = matches!(value.ty, Type::Int | Type::Long);
        let (kind, ty) = match function {
            Count => (AccumulatorKind::Count, Type::Long),
            Sum if is_integer => (AccumulatorKind::IntegerSum, value.ty.clone()),
            Sum => (AccumulatorKind::Sum, value.ty.clone()),
            Mean => (AccumulatorKind::Sum, Type::Double),
            StdDev => (AccumulatorKind::Moments, Type::Double),
            Median | MeanDeviation => (AccumulatorKind::Sorted, Type::Double),
            // `MinMax` stores doubles, which can hold every `int` exactly, but not every `long`.
            Min | Max if matches!(value.ty, Type::Int | Type::Double) => {
                (AccumulatorKind::MinMax, value.ty.clone())
            }
            Min | Max | Payload => {
                let ty = payload.as_ref().unwrap_or(&value).ty.clone();
                (if name.contains("min") { AccumulatorKind::Min } else { AccumulatorKind::Max }, ty)
            }
            First | Last if ever || (!windowed && index.is_none()) => {
                (AccumulatorKind::FirstLast, value.ty.clone())
            }
            First | Last => (AccumulatorKind::Values, value.ty.clone()),
            Window => (AccumulatorKind::Values, Type::List(Box::new(value.ty.clone()))),
        };
        let is_positional = matches!(kind, AccumulatorKind::FirstLast | AccumulatorKind::Values);
        if call.distinct && (payload.is_some() || is_positional) {
            let message = format!("`{name}` cannot take `distinct`");
            return self.cx.fail("arguments", span, message, "remove it");
        }
        let spec = AccumulatorSpec { kind, value, payload, filter, distinct: call.distinct, ever };
        let accumulator = self.add_accumulator(spec, span)?;
        if accumulator == self.accumulator_texts.len() {
            let taken = self.cx.quote(field.map_or(argument.span, |field| field.span));
            let filter = written_filter.map(|filter| format!(" ({})", self.cx.quote(filter.span)));
            self.accumulator_texts.push(taken + &filter.unwrap_or_default());
        }
        Ok(Expr::new(Op::Aggregate { accumulator, function }, index.into_iter().collect(), ty))
    }

    /// Checks an aggregate's argument. Returns the value to accumulate and, for `minby` and
    /// `maxby`, the payload: the field to give from the winning row.
    fn accumulator_values(
        &mut self,
        name: &str,
        function: AggregateFunction,
        argument: &ast::Expr,
        field: Option<&Name>,
        span: Span,
    ) -> Check<(Expr, Option<Expr>)> {
        let is_star = matches!(argument.kind, ExprKind::Star);
        let is_event = is_star || self.event_ref(argument)?.is_some();
        let cx = self.cx;
        let refuse = |help: String| cx.unsupported_with(span, "whole events as values", &help);
        match (function, field) {
            (Count, _) if is_star => Ok((bool_constant(true), None)),
            (Payload, Some(field)) => {
                Ok((self.expr(argument)?, Some(self.name(&field.text, field.span)?)))
            }
            (_, Some(field)) if is_star => Ok((self.name(&field.text, field.span)?, None)),
            (_, Some(field)) => Ok((self.field_access(argument, field)?, None)),
            (Payload | First | Last | Window, None) if is_event => {
                refuse(format!("write `{name}(field)`"))
            }
            (Payload, None) => refuse(format!("write `{name}({argument}).field`")),
            (Sum | Mean | StdDev | Median | MeanDeviation, _) => Ok((self.number(argument)?, None)),
            (Count | Min | Max | First | Last | Window, None) => Ok((self.expr(argument)?, None)),
        }
    }

    /// Adds an accumulator, or reuses an equal one, and returns its number.
    fn add_accumulator(&mut self, accumulator: AccumulatorSpec, span: Span) -> Check<usize> {
        if let Some(shared) = self.accumulators.iter().position(|known| *known == accumulator) {
            return Ok(shared);
        }
        if self.accumulators.len() == MAX_ACCUMULATORS {
            let message =
                format!("a rule may have {MAX_ACCUMULATORS} different aggregates at most");
            return self.cx.fail("limit", span, message, "split the rule in two");
        }
        self.accumulators.push(accumulator);
        Ok(self.accumulators.len() - 1)
    }

    fn require_select_clause(&self, name: &str, span: Span) -> Check<()> {
        let (clause, help) = match self.scope.clause {
            ClauseKind::Select => return Ok(()),
            ClauseKind::Filter => {
                ("a filter", "a filter sees one event; move the condition to `having`")
            }
            ClauseKind::Where => {
                ("`where`", "`where` runs before aggregation; move the condition to `having`")
            }
            ClauseKind::AggregateArgument => (
                "another aggregate",
                "compute the inner one in a rule of its own, with `insert into`",
            ),
            ClauseKind::Row(clause) => {
                (clause, "compute it in a rule of its own, with `insert into`")
            }
        };
        let message = format!("the aggregate `{name}` cannot be used in {clause}");
        self.cx.fail("misplaced", span, message, help)
    }
}
