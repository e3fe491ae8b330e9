//! Feeds rows to an accumulator, by evaluating the aggregate's filter and argument.

use portent_event::Value;
use portent_plan::{self as plan, AccumulatorKind, RemovalOrder};

use super::env::Env;
use super::number::NumberExpr;
use super::predicate::{Predicate, passes};
use super::value::CompiledExpr;
use crate::aggregate::{AccumulatorState, DistinctValues};

/// An aggregate's compiled filter and argument. Each group has its own [`AccumulatorState`].
pub(crate) struct Accumulator {
    plan: plan::AccumulatorSpec,
    removal_order: RemovalOrder,
    filter: Option<Predicate>,
    argument: AccumulatorArgument,
    /// Whether null values are aggregated instead of skipped.
    takes_null: bool,
}

/// The expression whose values an accumulator takes.
enum AccumulatorArgument {
    Number(NumberExpr),
    /// The aggregated expression and, for `minby` and `maxby`, the expression whose value is
    /// returned for the extreme row.
    Value(CompiledExpr, Option<CompiledExpr>),
}

impl Accumulator {
    pub(crate) fn new(plan: &plan::AccumulatorSpec, removal_order: RemovalOrder) -> Self {
        use AccumulatorKind::{MinMax, Moments, Sum};
        let takes_bare_numbers = matches!(plan.kind, Sum | Moments | MinMax)
            && !plan.distinct
            && removal_order != RemovalOrder::ByValue;
        let payload = plan.payload.as_ref().map(CompiledExpr::new);
        Self {
            plan: plan.clone(),
            removal_order: if plan.ever { RemovalOrder::Never } else { removal_order },
            filter: Predicate::of_all(&plan.filter),
            takes_null: plan.payload.is_some() || plan.kind == AccumulatorKind::Values,
            argument: match takes_bare_numbers {
                true => AccumulatorArgument::Number(NumberExpr::new(&plan.value)),
                false => AccumulatorArgument::Value(CompiledExpr::new(&plan.value), payload),
            },
        }
    }

    /// An accumulator for the specialised batch window, whose rows all leave together. Where the
    /// plan asks for a list of all values, it keeps only the first and the last: that operator
    /// refuses the rules that read any others.
    pub(crate) fn of_batch(plan: &plan::AccumulatorSpec) -> Self {
        let mut accumulator = Self::new(plan, RemovalOrder::Never);
        if plan.kind == AccumulatorKind::Values {
            accumulator.plan.kind = AccumulatorKind::FirstLast;
        }
        accumulator
    }

    /// Whether the accumulator never removes a value, as for an `ever` aggregate.
    pub(crate) fn never_removes(&self) -> bool {
        self.removal_order == RemovalOrder::Never
    }

    /// A new, empty state for one group.
    pub(crate) fn fresh(&self) -> AccumulatorState {
        if !self.plan.distinct {
            return AccumulatorState::new(self.plan.kind, self.removal_order);
        }
        // A distinct value leaves with the last row that has it, so the inner accumulator must
        // support removal in any order.
        let inner = if self.never_removes() { RemovalOrder::Never } else { RemovalOrder::AnyOrder };
        let inner = AccumulatorState::new(self.plan.kind, inner);
        AccumulatorState::Distinct(Box::new(DistinctValues::new(inner, self.never_removes())))
    }

    /// A new state that has aggregated just these rows.
    pub(crate) fn aggregate_rows<'r>(
        &self,
        rows: impl Iterator<Item = &'r [Value]>,
        env: &Env,
    ) -> AccumulatorState {
        let mut state = self.fresh();
        rows.zip(1..).for_each(|(row, id)| _ = self.enter(&mut state, id, &Env { row, ..*env }));
        state
    }

    /// Subtracts a leaving row's value, if the accumulator removes by value.
    pub(crate) fn subtract(&self, state: &mut AccumulatorState, env: &Env) {
        let AccumulatorState::ByValue(totals) = state else { return };
        let AccumulatorArgument::Value(value, _) = &self.argument else { return };
        let value = value.get(env);
        if !value.is_null() && passes(&self.filter, env) {
            totals.apply(value, false);
        }
    }

    /// Adds the row in `env` to `state`, unless the filter rejects it or its value is a null that
    /// is skipped. Returns true if the row must be removed from `state` when it leaves.
    #[inline]
    pub(crate) fn enter(&self, state: &mut AccumulatorState, id: u64, env: &Env) -> bool {
        if !passes(&self.filter, env) {
            return false;
        }
        match &self.argument {
            AccumulatorArgument::Number(number) => {
                let Some(number) = number.get(env) else { return false };
                state.add_number(id, number);
            }
            AccumulatorArgument::Value(value, payload) => {
                let value = value.get(env);
                if value.is_null() && !self.takes_null {
                    return false;
                }
                // As in Esper, a null counts as the minimum of `minbyever` or the maximum of
                // `maxbyever` only until the next row, so reset a state that holds such a null.
                if self.plan.ever && state.is_extremum_null() {
                    *state = self.fresh();
                }
                state.add(id, value, payload.as_ref().map_or(Value::Null, |it| it.get(env)));
            }
        }
        !self.never_removes()
    }
}
