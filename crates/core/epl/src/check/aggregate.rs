//! Aggregate functions, each planned as a reading of a lane.

use portent_event::Type;
use portent_plan::{
    AccumulatorKind, AccumulatorSpec, AggregateFunction, Expr, MAX_ACCUMULATORS, Op,
};

use super::Check;
use super::scope::{Place, Scope};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Call, ExprKind, Name};

/// Each aggregate's name, what it reads, and whether it outlasts the window.
const AGGREGATES: [(&str, AggregateFunction, bool); 24] = [
    ("count", AggregateFunction::Count, false),
    ("sum", AggregateFunction::Sum, false),
    ("avg", AggregateFunction::Mean, false),
    ("stddev", AggregateFunction::StdDev, false),
    ("median", AggregateFunction::Median, false),
    ("avedev", AggregateFunction::MeanDeviation, false),
    ("min", AggregateFunction::Min, false),
    ("max", AggregateFunction::Max, false),
    ("fmin", AggregateFunction::Min, false),
    ("fmax", AggregateFunction::Max, false),
    ("minby", AggregateFunction::Payload, false),
    ("maxby", AggregateFunction::Payload, false),
    ("first", AggregateFunction::First, false),
    ("last", AggregateFunction::Last, false),
    ("window", AggregateFunction::Window, false),
    ("countever", AggregateFunction::Count, true),
    ("minever", AggregateFunction::Min, true),
    ("maxever", AggregateFunction::Max, true),
    ("fminever", AggregateFunction::Min, true),
    ("fmaxever", AggregateFunction::Max, true),
    ("minbyever", AggregateFunction::Payload, true),
    ("maxbyever", AggregateFunction::Payload, true),
    ("firstever", AggregateFunction::First, true),
    ("lastever", AggregateFunction::Last, true),
];

pub(super) fn names<'n>() -> impl Iterator<Item = &'n str> {
    AGGREGATES.iter().map(|(name, ..)| *name)
}

pub(super) fn exists(name: &str) -> bool {
    names().any(|known| known == name)
}

impl Scope<'_, '_> {
    /// `maxby(x).field` or `last(*).field`. None if the call is of another kind.
    pub(super) fn picked_event_field(
        &mut self,
        call: &Call,
        field: &Name,
        span: Span,
    ) -> Option<Check<Expr>> {
        let name = call.name.text.to_lowercase();
        let (_, reading, _) = AGGREGATES.iter().find(|(known, ..)| *known == name)?;
        let picks = matches!(
            reading,
            AggregateFunction::Payload | AggregateFunction::First | AggregateFunction::Last
        );
        picks.then(|| self.aggregate(&name, call, Some(field), span))
    }

    pub(super) fn aggregate(
        &mut self,
        name: &str,
        call: &Call,
        field: Option<&Name>,
        span: Span,
    ) -> Check<Expr> {
        self.refuse_outside_select(name, span)?;
        let &(_, reading, ever) =
            AGGREGATES.iter().find(|(known, ..)| *known == name).expect("the caller checked");
        let picks_by_position =
            matches!(reading, AggregateFunction::First | AggregateFunction::Last) && !ever;
        let (argument, second) = match call.args.as_slice() {
            [argument] => (argument, None),
            [argument, second] if picks_by_position || call.filter.is_none() => {
                (argument, Some(second))
            }
            _ => return Err(self.wrong_arguments(span, &format!("{name}(value)"))),
        };
        let (index, filter) = if picks_by_position { (second, None) } else { (None, second) };
        let index = index.map(|index| self.typed(index, &Type::Long)).transpose()?;
        let written_filter = filter.or(call.filter.as_deref());
        let (value, payload, filter) = self.at(Place::AggregateArgument, |scope| {
            let filter = written_filter.map(|f| scope.typed(f, &Type::Bool));
            let (value, payload) = scope.lane_values(name, reading, argument, field, span)?;
            Ok((value, payload, filter.transpose()?))
        })?;

        let windowed = !self.windows.buffers.is_empty();
        if reading == AggregateFunction::Window && !windowed {
            let help = "add one, such as `#length(10)` or `#time(1 min)`";
            return self.fail("window-required", span, "`window` needs a window".to_owned(), help);
        }
        let whole = matches!(value.ty, Type::Int | Type::Long);
        let (fold, ty) = match reading {
            AggregateFunction::Count => (AccumulatorKind::Count, Type::Long),
            AggregateFunction::Sum => (
                if whole { AccumulatorKind::IntegerSum } else { AccumulatorKind::Sum },
                value.ty.clone(),
            ),
            AggregateFunction::Mean => (AccumulatorKind::Sum, Type::Double),
            AggregateFunction::StdDev => (AccumulatorKind::Moments, Type::Double),
            AggregateFunction::Median | AggregateFunction::MeanDeviation => {
                (AccumulatorKind::Sorted, Type::Double)
            }
            // A double holds every int exactly, but not every long.
            AggregateFunction::Min | AggregateFunction::Max
                if matches!(value.ty, Type::Int | Type::Double) =>
            {
                (AccumulatorKind::MinMax, value.ty.clone())
            }
            AggregateFunction::Min | AggregateFunction::Max | AggregateFunction::Payload => {
                let ty = payload.as_ref().unwrap_or(&value).ty.clone();
                (if name.contains("min") { AccumulatorKind::Min } else { AccumulatorKind::Max }, ty)
            }
            AggregateFunction::First | AggregateFunction::Last
                if ever || (!windowed && index.is_none()) =>
            {
                (AccumulatorKind::FirstLast, value.ty.clone())
            }
            AggregateFunction::First | AggregateFunction::Last => {
                (AccumulatorKind::Values, value.ty.clone())
            }
            AggregateFunction::Window => {
                (AccumulatorKind::Values, Type::List(Box::new(value.ty.clone())))
            }
        };
        if call.distinct
            && (payload.is_some()
                || matches!(fold, AccumulatorKind::FirstLast | AccumulatorKind::Values))
        {
            return self.fail(
                "arguments",
                span,
                format!("`{name}` cannot take `distinct`"),
                "remove it",
            );
        }
        let lane = self.lane(
            AccumulatorSpec { kind: fold, value, payload, filter, distinct: call.distinct, ever },
            span,
        )?;
        if lane == self.wording.accumulators.len() {
            let taken = self.quote(field.map_or(argument.span, |field| field.span));
            let filter = written_filter.map(|filter| format!(" ({})", self.quote(filter.span)));
            self.wording.accumulators.push(taken + &filter.unwrap_or_default());
        }
        Ok(Expr::new(
            Op::Aggregate { accumulator: lane, function: reading },
            index.into_iter().collect(),
            ty,
        ))
    }

    /// The value that a lane folds, and the one that rides along with it.
    fn lane_values(
        &mut self,
        name: &str,
        reading: AggregateFunction,
        argument: &ast::Expr,
        field: Option<&Name>,
        span: Span,
    ) -> Check<(Expr, Option<Expr>)> {
        let whole_event =
            matches!(argument.kind, ExprKind::Star) || self.owner(argument)?.is_some();
        let whole_events = |scope: &Self| {
            let example = if whole_event {
                format!("{name}(field)")
            } else {
                format!("{name}({argument}).field")
            };
            scope.report(
                Diagnostic::unsupported(span, "whole events as values")
                    .help(format!("write `{example}`")),
            )
        };
        match (reading, field) {
            (AggregateFunction::Count, _) if matches!(argument.kind, ExprKind::Star) => {
                Ok((Expr::constant(true, Type::Bool), None))
            }
            (AggregateFunction::Payload, Some(field)) => {
                Ok((self.expr(argument)?, Some(self.name(&field.text, field.span)?)))
            }
            (_, Some(field)) if matches!(argument.kind, ExprKind::Star) => {
                Ok((self.name(&field.text, field.span)?, None))
            }
            (_, Some(field)) => Ok((self.member(argument, field)?, None)),
            (AggregateFunction::Payload, None) => Err(whole_events(self)),
            (
                AggregateFunction::First | AggregateFunction::Last | AggregateFunction::Window,
                None,
            ) if whole_event => Err(whole_events(self)),
            (
                AggregateFunction::Sum
                | AggregateFunction::Mean
                | AggregateFunction::StdDev
                | AggregateFunction::Median
                | AggregateFunction::MeanDeviation,
                _,
            ) => Ok((self.number(argument)?, None)),
            _ => Ok((self.expr(argument)?, None)),
        }
    }

    fn lane(&mut self, lane: AccumulatorSpec, span: Span) -> Check<usize> {
        if let Some(shared) = self.lanes.iter().position(|known| *known == lane) {
            return Ok(shared);
        }
        if self.lanes.len() == MAX_ACCUMULATORS {
            let message =
                format!("a rule may have {MAX_ACCUMULATORS} different aggregates at most");
            return self.fail("limit", span, message, "split the rule in two");
        }
        self.lanes.push(lane);
        Ok(self.lanes.len() - 1)
    }

    fn refuse_outside_select(&self, name: &str, span: Span) -> Check<()> {
        let (clause, help) = match self.place {
            Place::Select => return Ok(()),
            Place::Filter => {
                ("a filter", "a filter sees one event; move the condition to `having`")
            }
            Place::Where => {
                ("`where`", "`where` runs before aggregation; move the condition to `having`")
            }
            Place::AggregateArgument => (
                "another aggregate",
                "compute the inner one in a rule of its own, with `insert into`",
            ),
            Place::Row(clause) => (clause, "compute it in a rule of its own, with `insert into`"),
        };
        self.fail(
            "misplaced",
            span,
            format!("the aggregate `{name}` cannot be used in {clause}"),
            help,
        )
    }
}
