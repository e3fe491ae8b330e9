//! The lanes that need the values themselves, not a summary of them.

use std::collections::VecDeque;

use hashbrown::HashMap;
use portent_event::Value;
use serde::{Deserialize, Serialize};

use super::LaneState;

/// Values with their ids, in order of arrival.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Values(VecDeque<(u64, Value)>);

impl Values {
    pub(super) fn add(&mut self, id: u64, value: Value) {
        self.0.push_back((id, value));
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Value> {
        let oldest = self.0.front()?.0 == id;
        let position =
            if oldest { 0 } else { self.0.partition_point(|(earlier, _)| *earlier < id) };
        self.0.remove(position).map(|(_, value)| value)
    }

    pub(super) fn get(&self, position: usize) -> Option<&Value> {
        self.0.get(position).map(|(_, value)| value)
    }

    pub(super) fn to_vec(&self) -> Vec<Value> {
        self.0.iter().map(|(_, value)| value.clone()).collect()
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}

/// Numbers in order of size.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sorted {
    arrived: Values,
    numbers: Vec<f64>,
}

impl Sorted {
    fn place_of(&self, value: &Value) -> (usize, f64) {
        let number = value.as_double().filter(|number| !number.is_nan()).unwrap_or(f64::NAN);
        (self.numbers.partition_point(|held| held.total_cmp(&number).is_lt()), number)
    }

    pub(super) fn add(&mut self, id: u64, value: Value) {
        let (position, number) = self.place_of(&value);
        self.numbers.insert(position, number);
        self.arrived.add(id, value);
    }

    pub(super) fn remove(&mut self, id: u64) {
        if let Some(value) = self.arrived.remove(id) {
            self.numbers.remove(self.place_of(&value).0);
        }
    }

    pub(super) fn median(&self) -> Option<f64> {
        let count = self.numbers.len();
        Some(self.numbers[count.checked_sub(1)? / 2].midpoint(self.numbers[count / 2]))
    }

    pub(super) fn mean_deviation(&self) -> Option<f64> {
        let count = (!self.numbers.is_empty()).then_some(self.numbers.len() as f64)?;
        let mean = self.numbers.iter().sum::<f64>() / count;
        Some(self.numbers.iter().map(|number| (number - mean).abs()).sum::<f64>() / count)
    }
}

/// Passes each different value to an inner lane once.
#[derive(Serialize, Deserialize)]
pub(crate) struct Distinct {
    pub(super) inner: LaneState,
    /// Absent if no value ever leaves.
    arrived: Option<Values>,
    /// Each value's id in the inner lane, and how many rows hold it.
    holders: HashMap<Value, (u64, u64)>,
}

impl Distinct {
    pub(super) fn new(inner: LaneState, forever: bool) -> Self {
        Self { inner, arrived: (!forever).then(Values::default), holders: HashMap::new() }
    }

    pub(super) fn add(&mut self, id: u64, value: Value) {
        self.arrived.iter_mut().for_each(|arrived| arrived.add(id, value.clone()));
        let (_, holders) = self.holders.entry(value.clone()).or_insert((id, 0));
        *holders += 1;
        if *holders == 1 {
            self.inner.add(id, value, Value::Null);
        }
    }

    pub(super) fn remove(&mut self, id: u64) {
        if let Some(value) = self.arrived.as_mut().and_then(|arrived| arrived.remove(id))
            && let Some((inner_id, holders)) = self.holders.get_mut(&value)
        {
            *holders -= 1;
            if *holders == 0 {
                self.inner.remove(*inner_id);
                self.holders.remove(&value);
            }
        }
    }
}
