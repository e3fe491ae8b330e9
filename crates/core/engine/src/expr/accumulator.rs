//! Feeds rows to an accumulator, by evaluating the aggregate's filter and argument.

use portent_event::Value;
use portent_plan::{self as plan, AccumulatorKind, RemovalOrder};

use super::env::Env;
use super::number::NumberExpr;
use super::predicate::{Predicate, passes};
use super::value::CompiledExpr;
use crate::aggregate::{AccumulatorState, Distinct};

/// An aggregate's compiled filter and argument. Each group has its own [`AccumulatorState`].
pub(crate) struct Accumulator {
    plan: plan::AccumulatorSpec,
    removal_order: RemovalOrder,
    filter: Option<Predicate>,
    input: AccumulatorInput,
    takes_null: bool,
}

/// The expression whose values an accumulator takes.
enum AccumulatorInput {
    Number(NumberExpr),
    /// The value, and for `minby` and `maxby` the payload that goes with it.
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
            input: match takes_bare_numbers {
                true => AccumulatorInput::Number(NumberExpr::new(&plan.value)),
                false => AccumulatorInput::Value(CompiledExpr::new(&plan.value), payload),
            },
        }
    }

    /// An accumulator for rows that all leave together. In place of a list of values, it keeps only
    /// the first and the last.
    pub(crate) fn of_batch(plan: &plan::AccumulatorSpec) -> Self {
        let mut accumulator = Self::new(plan, RemovalOrder::Never);
        if plan.kind == AccumulatorKind::Values {
            accumulator.plan.kind = AccumulatorKind::FirstLast;
        }
        accumulator
    }

    /// Whether the accumulator never removes a value, as for an `ever` aggregate.
    pub(crate) fn remembers(&self) -> bool {
        self.removal_order == RemovalOrder::Never
    }

    /// A new, empty state for one group.
    pub(crate) fn fresh(&self) -> AccumulatorState {
        if !self.plan.distinct {
            return AccumulatorState::new(self.plan.kind, self.removal_order);
        }
        // A distinct value leaves with the last row that has it, which may be in any order.
        let inner = if self.remembers() { RemovalOrder::Never } else { RemovalOrder::AnyOrder };
        let inner = AccumulatorState::new(self.plan.kind, inner);
        AccumulatorState::Distinct(Box::new(Distinct::new(inner, self.remembers())))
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
        let AccumulatorInput::Value(value, _) = &self.input else { return };
        let value = value.get(env);
        if !value.is_null() && passes(&self.filter, env) {
            totals.apply(value, false);
        }
    }

    /// Offers the accumulator a row. Returns true if it must be told when the row leaves.
    #[inline]
    pub(crate) fn enter(&self, state: &mut AccumulatorState, id: u64, env: &Env) -> bool {
        if !passes(&self.filter, env) {
            return false;
        }
        match &self.input {
            AccumulatorInput::Number(number) => {
                let Some(number) = number.get(env) else { return false };
                state.add_number(id, number);
            }
            AccumulatorInput::Value(value, payload) => {
                let value = value.get(env);
                if value.is_null() && !self.takes_null {
                    return false;
                }
                // In Esper a null can be the best value of `minbyever` or `maxbyever`, but only
                // until the next row.
                if self.plan.ever && state.is_extremum_null() {
                    *state = self.fresh();
                }
                state.add(id, value, payload.as_ref().map_or(Value::Null, |it| it.get(env)));
            }
        }
        !self.remembers()
    }
}
