//! One group's accumulators: adding and removing values, and reading aggregates.

use portent_event::{Type, Value};
use portent_plan::{self as plan, AccumulatorKind, AggregateFunction, RemovalOrder, wrap_to_type};
use serde::{Deserialize, Serialize};

use super::by_value::ByValue;
use super::incremental::Incremental;
use super::running::RunningTotal;
use super::summary::{Extremum, FirstLast, IntegerSum, MinMax, Moments, Sum};
use super::values::{DistinctValues, Sorted, ValueQueue};
use super::wrong_accumulator;

/// The bit in a window row's `marks` that says it passed `where`. Each lower bit says that one
/// accumulator took the row.
pub(crate) const PASSED_WHERE: u64 = 1 << plan::MAX_ACCUMULATORS;

/// A view of one group's accumulators, whichever window operator holds them.
#[derive(Clone, Copy)]
pub(crate) enum Accumulators<'a> {
    /// The accumulators of the general window operator.
    General(&'a [AccumulatorState]),
    /// The accumulators of the specialised sliding window operator.
    Running(&'a [RunningTotal]),
}

impl Default for Accumulators<'_> {
    fn default() -> Self {
        Self::General(&[])
    }
}

impl Accumulators<'_> {
    /// An aggregate's result from one accumulator, as a double. `None` for null.
    #[inline(always)]
    pub(crate) fn number(self, accumulator: usize, function: AggregateFunction) -> Option<f64> {
        match self {
            Self::General(accumulators) => accumulators[accumulator].number(function),
            Self::Running(accumulators) => accumulators[accumulator].number(function),
        }
    }

    /// An aggregate's result from one accumulator. See [`AccumulatorState::value`].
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
    IntegerSum(Incremental<IntegerSum>),
    Sum(Incremental<Sum>),
    /// For a standard deviation.
    Moments(Incremental<Moments>),
    /// The least and the greatest of some numbers.
    MinMax(Incremental<MinMax>),
    /// The least value of any type, with the value that `minby` returns for its row.
    Min(Box<Incremental<Extremum<false>>>),
    /// The greatest value of any type, with the value that `maxby` returns for its row.
    Max(Box<Incremental<Extremum<true>>>),
    FirstLast(Box<Incremental<FirstLast>>),
    /// Every value, in arrival order.
    Values(ValueQueue),
    /// Every value, sorted, for a median or a mean deviation.
    Sorted(Sorted),
    /// For an aggregate with `distinct`.
    Distinct(Box<DistinctValues>),
    /// For an outer join, whose rows are removed by value and not by id.
    ByValue(Box<ByValue>),
}

impl AccumulatorState {
    pub(crate) fn new(kind: AccumulatorKind, order: RemovalOrder) -> Self {
        match kind {
            _ if order == RemovalOrder::ByValue => Self::ByValue(Box::new(ByValue::new(kind))),
            AccumulatorKind::Count => Self::Count(0),
            AccumulatorKind::IntegerSum => Self::IntegerSum(Incremental::new(order)),
            AccumulatorKind::Sum => Self::Sum(Incremental::new(order)),
            AccumulatorKind::Moments => Self::Moments(Incremental::new(order)),
            AccumulatorKind::MinMax => Self::MinMax(Incremental::new(order)),
            AccumulatorKind::Min => Self::Min(Box::new(Incremental::new(order))),
            AccumulatorKind::Max => Self::Max(Box::new(Incremental::new(order))),
            AccumulatorKind::FirstLast => Self::FirstLast(Box::new(Incremental::new(order))),
            AccumulatorKind::Values => Self::Values(ValueQueue::default()),
            AccumulatorKind::Sorted => Self::Sorted(Sorted::default()),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Count(_) => 0,
                Self::IntegerSum(sum) => sum.bytes(),
                Self::Sum(sum) => sum.bytes(),
                Self::Moments(moments) => moments.bytes(),
                Self::MinMax(range) => range.bytes(),
                Self::Min(extremum) => extremum.bytes(),
                Self::Max(extremum) => extremum.bytes(),
                Self::FirstLast(ends) => ends.bytes(),
                Self::Values(values) => values.bytes(),
                Self::Sorted(sorted) => sorted.bytes(),
                Self::Distinct(distinct) => distinct.bytes(),
                Self::ByValue(totals) => totals.bytes(),
            }
    }

    /// The value that row `id` contributed. `None` if the accumulator keeps no individual values.
    pub(crate) fn value_of_row(&self, id: u64) -> Option<Value> {
        match self {
            Self::Values(values) => values.find(id),
            Self::Sorted(sorted) => sorted.arrived.find(id),
            Self::Distinct(distinct) => distinct.arrived.as_ref()?.find(id),
            _ => None,
        }
    }

    /// Whether this is a `Min` or `Max` accumulator whose current extreme is null.
    pub(crate) fn is_extremum_null(&self) -> bool {
        match self {
            Self::Min(extremum) => extremum.total().is_null(),
            Self::Max(extremum) => extremum.total().is_null(),
            _ => false,
        }
    }

    /// Like [`Self::add`], without building a `Value`. Only for `Sum`, `Moments` and `MinMax`.
    #[inline]
    pub(crate) fn add_number(&mut self, id: u64, number: f64) {
        match self {
            Self::Sum(sum) => sum.add(id, number.into()),
            Self::Moments(moments) => moments.add(id, number.into()),
            Self::MinMax(range) => range.add(id, number.into()),
            _ => unreachable!("only these accumulators take bare numbers"),
        }
    }

    /// Adds a row's value. Row ids must increase from one call to the next.
    pub(crate) fn add(&mut self, id: u64, value: Value, payload: Value) {
        match self {
            Self::Count(count) => *count += 1,
            Self::IntegerSum(sum) => sum.add(id, IntegerSum(value.as_int())),
            Self::Sum(_) | Self::Moments(_) | Self::MinMax(_) => {
                self.add_number(id, value.as_double().unwrap_or(f64::NAN))
            }
            Self::Min(extremum) => extremum.add(id, Extremum(Some((value, payload)))),
            Self::Max(extremum) => extremum.add(id, Extremum(Some((value, payload)))),
            Self::FirstLast(ends) => ends.add(id, FirstLast(Some((value.clone(), value)))),
            Self::Values(values) => values.add(id, value),
            Self::Sorted(sorted) => sorted.add(id, value),
            Self::Distinct(distinct) => distinct.add(id, value),
            Self::ByValue(totals) => totals.apply(value, true),
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: u64) {
        match self {
            Self::Count(count) => *count -= 1,
            Self::IntegerSum(sum) => sum.remove(id),
            Self::Sum(sum) => sum.remove(id),
            Self::Moments(moments) => moments.remove(id),
            Self::MinMax(range) => range.remove(id),
            Self::Min(extremum) => extremum.remove(id),
            Self::Max(extremum) => extremum.remove(id),
            Self::FirstLast(ends) => ends.remove(id),
            Self::Values(values) => _ = values.remove(id),
            Self::Sorted(sorted) => sorted.remove(id),
            Self::Distinct(distinct) => distinct.remove(id),
            Self::ByValue(_) => {}
        }
    }

    /// Reads an aggregate function whose type is `double`.
    pub(crate) fn number(&self, function: AggregateFunction) -> Option<f64> {
        use AggregateFunction as F;
        match (self, function) {
            (Self::Sum(sum), F::Mean) => sum.total().mean(),
            (Self::Sum(sum), F::Sum) => sum.total().sum(),
            (Self::Moments(moments), F::StdDev) => moments.total().std_dev(),
            (Self::MinMax(range), F::Min) => range.total().min(),
            (Self::MinMax(range), F::Max) => range.total().max(),
            (Self::Sum(_) | Self::Moments(_) | Self::MinMax(_), _) => wrong_accumulator(function),
            _ => self.value(function, 0, &Type::Double).as_double(),
        }
    }

    /// Reads an aggregate function of type `ty`. For `first`, `index` counts from the oldest value,
    /// and for `last` from the newest.
    pub(crate) fn value(&self, function: AggregateFunction, index: usize, ty: &Type) -> Value {
        use AggregateFunction as F;
        let pick = |pair: &Option<(Value, Value)>, second: bool| {
            pair.as_ref().map(|(a, b)| if second { b } else { a }).cloned().into()
        };
        match (self, function) {
            (Self::Count(count), F::Count) => (*count).into(),
            (Self::IntegerSum(sum), F::Sum) => sum.total().0.map(|it| wrap_to_type(it, ty)).into(),
            (Self::MinMax(_), _) if *ty == Type::Int => {
                self.number(function).map(|it| it as i64).into()
            }
            (Self::Sum(_) | Self::Moments(_) | Self::MinMax(_), _) => self.number(function).into(),
            (Self::Min(it), F::Min | F::Payload) => pick(&it.total().0, function == F::Payload),
            (Self::Max(it), F::Max | F::Payload) => pick(&it.total().0, function == F::Payload),
            (Self::FirstLast(it), F::First | F::Last) => pick(&it.total().0, function == F::Last),
            (Self::Values(values), F::First) => values.get(index).cloned().into(),
            (Self::Values(values), F::Last) => {
                let position = values.len().checked_sub(index + 1);
                position.and_then(|at| values.get(at)).cloned().into()
            }
            (Self::Values(values), F::Window) => (values.len() > 0).then(|| values.to_vec()).into(),
            (Self::Sorted(sorted), _) => sorted.numbers.number(function).into(),
            (Self::Distinct(distinct), _) => distinct.inner.value(function, index, ty),
            (Self::ByValue(totals), _) => totals.value(function, ty),
            _ => wrong_accumulator(function),
        }
    }
}
