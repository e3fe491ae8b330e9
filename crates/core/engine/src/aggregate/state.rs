//! One group's accumulators: adding and removing values, and reading aggregates.

use portent_event::{Type, Value};
use portent_plan::{self as plan, AccumulatorKind, AggregateFunction, RemovalOrder, wrap};
use serde::{Deserialize, Serialize};

use super::fold::Folded;
use super::ledger::Ledger;
use super::running::RunningTotal;
use super::summary::{Best, Ends, MinMax, Moments, Sum, WholeSum};
use super::values::{Distinct, Sorted, Values};

/// A row in a window is marked with a bit for each accumulator that took it, and this if it passed `where`.
pub(crate) const PASSED_WHERE: u64 = 1 << plan::MAX_ACCUMULATORS;

/// One group's accumulators, in either stage's form.
#[derive(Clone, Copy)]
pub(crate) enum Accumulators<'a> {
    General(&'a [AccumulatorState]),
    Running(&'a [RunningTotal]),
}

impl Default for Accumulators<'_> {
    fn default() -> Self {
        Self::General(&[])
    }
}

impl Accumulators<'_> {
    #[inline(always)]
    pub(crate) fn number(self, accumulator: usize, function: AggregateFunction) -> Option<f64> {
        match self {
            Self::General(accumulators) => accumulators[accumulator].number(function),
            Self::Running(accumulators) => accumulators[accumulator].number(function),
        }
    }

    pub(crate) fn value(
        self,
        accumulator: usize,
        function: AggregateFunction,
        index: usize,
        ty: &Type,
    ) -> Value {
        match self {
            Self::General(accumulators) => accumulators[accumulator].value(function, index, ty),
            Self::Running(accumulators) => accumulators[accumulator].value(function, ty),
        }
    }
}

/// One group's state for one accumulator.
#[derive(Serialize, Deserialize)]
pub(crate) enum AccumulatorState {
    Count(i64),
    WholeSum(Folded<WholeSum>),
    Sum(Folded<Sum>),
    Moments(Folded<Moments>),
    Range(Folded<MinMax>),
    Least(Box<Folded<Best<false>>>),
    Greatest(Box<Folded<Best<true>>>),
    Ends(Box<Folded<Ends>>),
    Values(Values),
    Sorted(Sorted),
    Distinct(Box<Distinct>),
    Ledger(Box<Ledger>),
}

impl AccumulatorState {
    pub(crate) fn new(fold: AccumulatorKind, retention: RemovalOrder) -> Self {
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

    pub(crate) fn is_led_by_null(&self) -> bool {
        match self {
            Self::Least(best) => best.total().is_null(),
            Self::Greatest(best) => best.total().is_null(),
            _ => false,
        }
    }

    #[inline]
    pub(crate) fn add_number(&mut self, id: u64, number: f64) {
        match self {
            Self::Sum(sum) => sum.add(id, number.into()),
            Self::Moments(moments) => moments.add(id, number.into()),
            Self::Range(range) => range.add(id, number.into()),
            _ => unreachable!("only these accumulators take bare numbers"),
        }
    }

    /// Ids rise from one call to the next.
    pub(crate) fn add(&mut self, id: u64, value: Value, payload: Value) {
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

    /// A function whose type is `double`.
    pub(crate) fn number(&self, function: AggregateFunction) -> Option<f64> {
        match (self, function) {
            (Self::Sum(sum), AggregateFunction::Mean) => sum.total().mean(),
            (Self::Sum(sum), _) => sum.total().sum(),
            (Self::Moments(moments), _) => moments.total().std_dev(),
            (Self::Range(range), AggregateFunction::Min) => range.total().min(),
            (Self::Range(range), _) => range.total().max(),
            _ => self.value(function, 0, &Type::Double).as_double(),
        }
    }

    /// A function of type `ty`. `index` counts from the end that `first` or `last` names.
    pub(crate) fn value(&self, function: AggregateFunction, index: usize, ty: &Type) -> Value {
        let pick = |pair: &Option<(Value, Value)>, second: bool| {
            pair.as_ref().map(|(a, b)| if second { b } else { a }).cloned().into()
        };
        match self {
            Self::Count(count) => (*count).into(),
            Self::WholeSum(sum) => sum.total().0.map(|sum| wrap(sum, ty)).into(),
            Self::Range(_) if *ty == Type::Int => {
                self.number(function).map(|number| number as i64).into()
            }
            Self::Sum(_) | Self::Moments(_) | Self::Range(_) => self.number(function).into(),
            Self::Least(best) => pick(&best.total().0, function == AggregateFunction::Payload),
            Self::Greatest(best) => pick(&best.total().0, function == AggregateFunction::Payload),
            Self::Ends(ends) => pick(&ends.total().0, function == AggregateFunction::Last),
            Self::Values(values) => match function {
                AggregateFunction::First => values.get(index).cloned().into(),
                AggregateFunction::Last => values
                    .len()
                    .checked_sub(index + 1)
                    .and_then(|at| values.get(at))
                    .cloned()
                    .into(),
                _ => (values.len() > 0).then(|| values.to_vec()).into(),
            },
            Self::Sorted(sorted) => sorted.numbers.number(function).into(),
            Self::Distinct(distinct) => distinct.inner.value(function, index, ty),
            Self::Ledger(ledger) => ledger.value(function, ty),
        }
    }
}
