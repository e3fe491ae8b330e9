//! Feeds rows to an accumulator, by evaluating the aggregate's filter and argument.

use portent_event::Value;
use portent_plan::{self as plan, AccumulatorKind, RemovalOrder};

use super::env::Env;
use super::number::NumberExpr;
use super::predicate::{Predicate, passes};
use super::value::CompiledExpr;
use crate::aggregate::{AccumulatorState, Distinct};

pub(crate) struct Accumulator {
    plan: plan::AccumulatorSpec,
    retention: RemovalOrder,
    filter: Option<Predicate>,
    input: AccumulatorInput,
    takes_null: bool,
}

enum AccumulatorInput {
    Number(NumberExpr),
    /// The value and its payload.
    Value(CompiledExpr, Option<CompiledExpr>),
}

impl Accumulator {
    pub(crate) fn new(plan: &plan::AccumulatorSpec, retention: RemovalOrder) -> Self {
        let numeric = matches!(
            plan.kind,
            AccumulatorKind::Sum | AccumulatorKind::Moments | AccumulatorKind::MinMax
        ) && !plan.distinct
            && retention != RemovalOrder::ByValue;
        Self {
            plan: plan.clone(),
            retention: if plan.ever { RemovalOrder::Never } else { retention },
            filter: Predicate::of_all(&plan.filter),
            takes_null: plan.payload.is_some() || plan.kind == AccumulatorKind::Values,
            input: if numeric {
                AccumulatorInput::Number(NumberExpr::new(&plan.value))
            } else {
                AccumulatorInput::Value(
                    CompiledExpr::new(&plan.value),
                    plan.payload.as_ref().map(CompiledExpr::new),
                )
            },
        }
    }

    /// For rows that all leave together. Of their values in order, it keeps the first and the last.
    pub(crate) fn of_batch(plan: &plan::AccumulatorSpec) -> Self {
        let mut accumulator = Self::new(plan, RemovalOrder::Never);
        if plan.kind == AccumulatorKind::Values {
            accumulator.plan.kind = AccumulatorKind::FirstLast;
        }
        accumulator
    }

    /// Whether it still holds something after every row has left.
    pub(crate) fn remembers(&self) -> bool {
        self.retention == RemovalOrder::Never
    }

    pub(crate) fn fresh(&self) -> AccumulatorState {
        if !self.plan.distinct {
            return AccumulatorState::new(self.plan.kind, self.retention);
        }
        // A value leaves with its last holder, which is in no particular order.
        let inner = if self.remembers() { RemovalOrder::Never } else { RemovalOrder::AnyOrder };
        AccumulatorState::Distinct(Box::new(Distinct::new(
            AccumulatorState::new(self.plan.kind, inner),
            self.remembers(),
        )))
    }

    /// Its state over these rows alone.
    pub(crate) fn fold<'r>(
        &self,
        rows: impl Iterator<Item = &'r [Value]>,
        env: &Env,
    ) -> AccumulatorState {
        let mut state = self.fresh();
        rows.zip(1..).for_each(|(row, id)| _ = self.enter(&mut state, id, &Env { row, ..*env }));
        state
    }

    /// Takes a leaving row's value from a accumulator that goes by value.
    pub(crate) fn withdraw(&self, state: &mut AccumulatorState, env: &Env) {
        if let (AccumulatorState::Ledger(ledger), AccumulatorInput::Value(value, _)) =
            (state, &self.input)
            && let Some(value) =
                Some(value.get(env)).filter(|it| !it.is_null() && passes(&self.filter, env))
        {
            ledger.book(value, false);
        }
    }

    /// Offers the accumulator a row. True if the accumulator must be told when the row leaves.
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
                // In Esper a null can lead `minbyever` or `maxbyever`, but only until the next row.
                if self.plan.ever && state.is_led_by_null() {
                    *state = self.fresh();
                }
                state.add(
                    id,
                    value,
                    payload.as_ref().map_or(Value::Null, |payload| payload.get(env)),
                );
            }
        }
        !self.remembers()
    }
}
