//! The accumulators that need the values themselves, not a summary of them.

use std::collections::VecDeque;

use hashbrown::HashMap;
use portent_event::Value;
use portent_plan::AggregateFunction;
use serde::{Deserialize, Serialize};

use super::state::AccumulatorState;
use super::wrong_accumulator;
use crate::collections::{prefetch, row_bytes, rows_bytes};

fn value_bytes(value: &Value) -> usize {
    row_bytes(std::slice::from_ref(value))
}

/// Values with their ids, in order of arrival.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ValueQueue(VecDeque<(u64, Value)>);

impl ValueQueue {
    pub(super) fn add(&mut self, id: u64, value: Value) {
        self.0.push_back((id, value));
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Value> {
        let is_oldest = self.0.front()?.0 == id;
        let position = if is_oldest { 0 } else { self.0.partition_point(|(held, _)| *held < id) };
        self.0.remove(position).map(|(_, value)| value)
    }

    pub(super) fn get(&self, position: usize) -> Option<&Value> {
        self.0.get(position).map(|(_, value)| value)
    }

    /// The value that was added with this id, if it is still here.
    pub(super) fn find(&self, id: u64) -> Option<Value> {
        self.get(self.0.binary_search_by_key(&id, |(id, _)| *id).ok()?).cloned()
    }

    pub(super) fn to_vec(&self) -> Vec<Value> {
        self.0.iter().map(|(_, value)| value.clone()).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The approximate size, extrapolated from the newest value.
    pub(super) fn bytes(&self) -> usize {
        let values = self.0.iter().map(|(_, value)| std::slice::from_ref(value));
        self.len() * size_of::<u64>() + rows_bytes(values)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SortedNumbers(Vec<f64>);

impl SortedNumbers {
    /// The index at which a number belongs, and the number with any NaN made canonical.
    fn position_of(&self, number: f64) -> (usize, f64) {
        let number = if number.is_nan() { f64::NAN } else { number };
        (self.0.partition_point(|held| held.total_cmp(&number).is_lt()), number)
    }

    #[inline(never)]
    pub(crate) fn add(&mut self, number: f64) {
        let (position, number) = self.position_of(number);
        self.0.insert(position, number);
    }

    /// Removes a number, which must have been added.
    #[inline(never)]
    pub(crate) fn remove(&mut self, number: f64) {
        self.0.remove(self.position_of(number).0);
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }

    pub(crate) fn prefetch(&self) {
        prefetch(&*self.0);
    }

    /// An aggregate's result. `None` if there are no numbers.
    #[inline(never)]
    pub(crate) fn number(&self, function: AggregateFunction) -> Option<f64> {
        let (numbers, count) = (&self.0, self.0.len());
        let lower_middle = numbers[count.checked_sub(1)? / 2];
        Some(match function {
            AggregateFunction::Median => lower_middle.midpoint(numbers[count / 2]),
            AggregateFunction::MeanDeviation => {
                let mean = numbers.iter().sum::<f64>() / count as f64;
                numbers.iter().map(|number| (number - mean).abs()).sum::<f64>() / count as f64
            }
            _ => wrong_accumulator(function),
        })
    }
}

/// The accumulator for a median or a mean deviation, which needs all values in sorted order.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sorted {
    /// The values by row id, to find the number that a leaving row added.
    pub(super) arrived: ValueQueue,
    pub(super) numbers: SortedNumbers,
}

impl Sorted {
    pub(super) fn add(&mut self, id: u64, value: Value) {
        self.numbers.add(value.as_double().unwrap_or(f64::NAN));
        self.arrived.add(id, value);
    }

    pub(super) fn remove(&mut self, id: u64) {
        if let Some(value) = self.arrived.remove(id) {
            self.numbers.remove(value.as_double().unwrap_or(f64::NAN));
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.arrived.bytes() + self.numbers.bytes()
    }
}

/// Passes each distinct value to an inner accumulator once.
#[derive(Serialize, Deserialize)]
pub(crate) struct DistinctValues {
    pub(super) inner: AccumulatorState,
    /// The values by row id. `None` if no value is ever removed.
    pub(super) arrived: Option<ValueQueue>,
    /// For each distinct value: its id in `inner`, and how many rows have that value.
    occurrences: HashMap<Value, (u64, u64)>,
    /// The approximate total size of the keys of `occurrences`.
    value_bytes: usize,
}

impl DistinctValues {
    pub(crate) fn new(inner: AccumulatorState, never_removes: bool) -> Self {
        let arrived = (!never_removes).then(ValueQueue::default);
        Self { inner, arrived, occurrences: HashMap::new(), value_bytes: 0 }
    }

    pub(super) fn bytes(&self) -> usize {
        let occurrences = self.occurrences.len() * size_of::<(u64, u64)>() + self.value_bytes;
        occurrences + self.inner.bytes() + self.arrived.as_ref().map_or(0, ValueQueue::bytes)
    }

    pub(super) fn add(&mut self, id: u64, value: Value) {
        self.arrived.iter_mut().for_each(|arrived| arrived.add(id, value.clone()));
        let (_, occurrences) = self.occurrences.entry(value.clone()).or_insert((id, 0));
        *occurrences += 1;
        if *occurrences == 1 {
            self.value_bytes += value_bytes(&value);
            self.inner.add(id, value, Value::Null);
        }
    }

    pub(super) fn remove(&mut self, id: u64) {
        if let Some(value) = self.arrived.as_mut().and_then(|arrived| arrived.remove(id))
            && let Some((inner_id, occurrences)) = self.occurrences.get_mut(&value)
        {
            *occurrences -= 1;
            if *occurrences == 0 {
                self.inner.remove(*inner_id);
                self.occurrences.remove(&value);
                self.value_bytes -= value_bytes(&value);
            }
        }
    }
}
