//! The lanes behind aggregate functions.

mod fold;
mod ledger;
mod summary;
mod values;

use portent_event::{Type, Value};
use portent_plan::{self as plan, AccumulatorKind, AggregateFunction, RemovalOrder, wrap};
use serde::{Deserialize, Serialize};

use self::fold::Folded;
use self::ledger::Ledger;
use self::summary::{Best, Ends, Moments, WholeSum};
pub(crate) use self::summary::{Range, Sum, Summary};
pub(crate) use self::values::Ranked;
use self::values::{Distinct, Sorted, Values};
use crate::eval::{Env, Getter, Number, Test, passes};
use crate::stage::Running;

/// A row in a window is marked with a bit for each lane that took it, and this if it passed `where`.
pub(crate) const PASSED: u64 = 1 << plan::MAX_ACCUMULATORS;

/// One group's lanes, in either stage's form.
#[derive(Clone, Copy)]
pub(crate) enum Lanes<'a> {
    Folded(&'a [LaneState]),
    Running(&'a [Running]),
}

impl Default for Lanes<'_> {
    fn default() -> Self {
        Self::Folded(&[])
    }
}

impl Lanes<'_> {
    #[inline(always)]
    pub(crate) fn number(self, lane: usize, reading: AggregateFunction) -> Option<f64> {
        match self {
            Self::Folded(lanes) => lanes[lane].number(reading),
            Self::Running(lanes) => lanes[lane].number(reading),
        }
    }

    pub(crate) fn value(
        self,
        lane: usize,
        reading: AggregateFunction,
        index: usize,
        ty: &Type,
    ) -> Value {
        match self {
            Self::Folded(lanes) => lanes[lane].value(reading, index, ty),
            Self::Running(lanes) => lanes[lane].value(reading, ty),
        }
    }
}

pub(crate) struct Lane {
    plan: plan::AccumulatorSpec,
    retention: RemovalOrder,
    filter: Option<Test>,
    input: LaneInput,
    takes_null: bool,
}

enum LaneInput {
    Number(Number),
    /// The value and its payload.
    Value(Getter, Option<Getter>),
}

/// One group's state for one lane.
#[derive(Serialize, Deserialize)]
pub(crate) enum LaneState {
    Count(i64),
    WholeSum(Folded<WholeSum>),
    Sum(Folded<Sum>),
    Moments(Folded<Moments>),
    Range(Folded<Range>),
    Least(Box<Folded<Best<false>>>),
    Greatest(Box<Folded<Best<true>>>),
    Ends(Box<Folded<Ends>>),
    Values(Values),
    Sorted(Sorted),
    Distinct(Box<Distinct>),
    Ledger(Box<Ledger>),
}

impl Lane {
    pub(crate) fn new(plan: &plan::AccumulatorSpec, retention: RemovalOrder) -> Self {
        let numeric = matches!(
            plan.kind,
            AccumulatorKind::Sum | AccumulatorKind::Moments | AccumulatorKind::MinMax
        ) && !plan.distinct
            && retention != RemovalOrder::ByValue;
        Self {
            plan: plan.clone(),
            retention: if plan.ever { RemovalOrder::Never } else { retention },
            filter: Test::of_all(&plan.filter),
            takes_null: plan.payload.is_some() || plan.kind == AccumulatorKind::Values,
            input: if numeric {
                LaneInput::Number(Number::new(&plan.value))
            } else {
                LaneInput::Value(Getter::new(&plan.value), plan.payload.as_ref().map(Getter::new))
            },
        }
    }

    /// For rows that all leave together. Of their values in order, it keeps the first and the last.
    pub(crate) fn of_batch(plan: &plan::AccumulatorSpec) -> Self {
        let mut lane = Self::new(plan, RemovalOrder::Never);
        if plan.kind == AccumulatorKind::Values {
            lane.plan.kind = AccumulatorKind::FirstLast;
        }
        lane
    }

    /// Whether it still holds something after every row has left.
    pub(crate) fn remembers(&self) -> bool {
        self.retention == RemovalOrder::Never
    }

    pub(crate) fn fresh(&self) -> LaneState {
        if !self.plan.distinct {
            return LaneState::new(self.plan.kind, self.retention);
        }
        // A value leaves with its last holder, which is in no particular order.
        let inner = if self.remembers() { RemovalOrder::Never } else { RemovalOrder::AnyOrder };
        LaneState::Distinct(Box::new(Distinct::new(
            LaneState::new(self.plan.kind, inner),
            self.remembers(),
        )))
    }

    /// Its state over these rows alone.
    pub(crate) fn fold<'r>(&self, rows: impl Iterator<Item = &'r [Value]>, env: &Env) -> LaneState {
        let mut state = self.fresh();
        rows.zip(1..).for_each(|(row, id)| _ = self.enter(&mut state, id, &Env { row, ..*env }));
        state
    }

    /// Takes a leaving row's value from a lane that goes by value.
    pub(crate) fn withdraw(&self, state: &mut LaneState, env: &Env) {
        if let (LaneState::Ledger(ledger), LaneInput::Value(value, _)) = (state, &self.input)
            && let Some(value) =
                Some(value.get(env)).filter(|it| !it.is_null() && passes(&self.filter, env))
        {
            ledger.book(value, false);
        }
    }

    /// Offers the lane a row. True if the lane must be told when the row leaves.
    #[inline]
    pub(crate) fn enter(&self, state: &mut LaneState, id: u64, env: &Env) -> bool {
        if !passes(&self.filter, env) {
            return false;
        }
        match &self.input {
            LaneInput::Number(number) => {
                let Some(number) = number.get(env) else { return false };
                state.add_number(id, number);
            }
            LaneInput::Value(value, payload) => {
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

impl LaneState {
    fn new(fold: AccumulatorKind, retention: RemovalOrder) -> Self {
        match fold {
            _ if retention == RemovalOrder::ByValue => Self::Ledger(Box::new(Ledger::new(fold))),
            AccumulatorKind::Count => Self::Count(0),
            AccumulatorKind::IntegerSum => Self::WholeSum(Folded::new(retention)),
            AccumulatorKind::Sum => Self::Sum(Folded::new(retention)),
            AccumulatorKind::Moments => Self::Moments(Folded::new(retention)),
            AccumulatorKind::MinMax => Self::Range(Folded::new(retention)),
            AccumulatorKind::Min => Self::Least(Box::new(Folded::new(retention))),
            AccumulatorKind::Max => Self::Greatest(Box::new(Folded::new(retention))),
            AccumulatorKind::FirstLast => Self::Ends(Box::new(Folded::new(retention))),
            AccumulatorKind::Values => Self::Values(Values::default()),
            AccumulatorKind::Sorted => Self::Sorted(Sorted::default()),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Count(_) => 0,
                Self::WholeSum(sum) => sum.bytes(),
                Self::Sum(sum) => sum.bytes(),
                Self::Moments(moments) => moments.bytes(),
                Self::Range(range) => range.bytes(),
                Self::Least(best) => best.bytes(),
                Self::Greatest(best) => best.bytes(),
                Self::Ends(ends) => ends.bytes(),
                Self::Values(values) => values.bytes(),
                Self::Sorted(sorted) => sorted.bytes(),
                Self::Distinct(distinct) => distinct.bytes(),
                Self::Ledger(ledger) => ledger.bytes(),
            }
    }

    /// What it took from a row, if it keeps its values one by one.
    pub(crate) fn taken_from(&self, id: u64) -> Option<Value> {
        match self {
            Self::Values(values) => values.find(id),
            Self::Sorted(sorted) => sorted.arrived.find(id),
            Self::Distinct(distinct) => distinct.arrived.as_ref()?.find(id),
            _ => None,
        }
    }

    fn is_led_by_null(&self) -> bool {
        match self {
            Self::Least(best) => best.total().is_null(),
            Self::Greatest(best) => best.total().is_null(),
            _ => false,
        }
    }

    #[inline]
    fn add_number(&mut self, id: u64, number: f64) {
        match self {
            Self::Sum(sum) => sum.add(id, number.into()),
            Self::Moments(moments) => moments.add(id, number.into()),
            Self::Range(range) => range.add(id, number.into()),
            _ => unreachable!("only these lanes take bare numbers"),
        }
    }

    /// Ids rise from one call to the next.
    fn add(&mut self, id: u64, value: Value, payload: Value) {
        match self {
            Self::Count(count) => *count += 1,
            Self::WholeSum(sum) => sum.add(id, WholeSum(value.as_int())),
            Self::Sum(_) | Self::Moments(_) | Self::Range(_) => {
                self.add_number(id, value.as_double().unwrap_or(f64::NAN))
            }
            Self::Least(best) => best.add(id, Best(Some((value, payload)))),
            Self::Greatest(best) => best.add(id, Best(Some((value, payload)))),
            Self::Ends(ends) => ends.add(id, Ends(Some((value.clone(), value)))),
            Self::Values(values) => values.add(id, value),
            Self::Sorted(sorted) => sorted.add(id, value),
            Self::Distinct(distinct) => distinct.add(id, value),
            Self::Ledger(ledger) => ledger.book(value, true),
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: u64) {
        match self {
            Self::Count(count) => *count -= 1,
            Self::WholeSum(sum) => sum.remove(id),
            Self::Sum(sum) => sum.remove(id),
            Self::Moments(moments) => moments.remove(id),
            Self::Range(range) => range.remove(id),
            Self::Least(best) => best.remove(id),
            Self::Greatest(best) => best.remove(id),
            Self::Ends(ends) => ends.remove(id),
            Self::Values(values) => _ = values.remove(id),
            Self::Sorted(sorted) => sorted.remove(id),
            Self::Distinct(distinct) => distinct.remove(id),
            Self::Ledger(_) => {}
        }
    }

    /// A reading whose type is `double`.
    pub(crate) fn number(&self, reading: AggregateFunction) -> Option<f64> {
        match (self, reading) {
            (Self::Sum(sum), AggregateFunction::Mean) => sum.total().mean(),
            (Self::Sum(sum), _) => sum.total().sum(),
            (Self::Moments(moments), _) => moments.total().std_dev(),
            (Self::Range(range), AggregateFunction::Min) => range.total().min(),
            (Self::Range(range), _) => range.total().max(),
            _ => self.value(reading, 0, &Type::Double).as_double(),
        }
    }

    /// A reading of type `ty`. `index` counts from the end that `first` or `last` names.
    pub(crate) fn value(&self, reading: AggregateFunction, index: usize, ty: &Type) -> Value {
        let pick = |pair: &Option<(Value, Value)>, second: bool| {
            pair.as_ref().map(|(a, b)| if second { b } else { a }).cloned().into()
        };
        match self {
            Self::Count(count) => (*count).into(),
            Self::WholeSum(sum) => sum.total().0.map(|sum| wrap(sum, ty)).into(),
            Self::Range(_) if *ty == Type::Int => {
                self.number(reading).map(|number| number as i64).into()
            }
            Self::Sum(_) | Self::Moments(_) | Self::Range(_) => self.number(reading).into(),
            Self::Least(best) => pick(&best.total().0, reading == AggregateFunction::Payload),
            Self::Greatest(best) => pick(&best.total().0, reading == AggregateFunction::Payload),
            Self::Ends(ends) => pick(&ends.total().0, reading == AggregateFunction::Last),
            Self::Values(values) => match reading {
                AggregateFunction::First => values.get(index).cloned().into(),
                AggregateFunction::Last => values
                    .len()
                    .checked_sub(index + 1)
                    .and_then(|at| values.get(at))
                    .cloned()
                    .into(),
                _ => (values.len() > 0).then(|| values.to_vec()).into(),
            },
            Self::Sorted(sorted) => sorted.numbers.number(reading).into(),
            Self::Distinct(distinct) => distinct.inner.value(reading, index, ty),
            Self::Ledger(ledger) => ledger.value(reading, ty),
        }
    }
}
