//! The accumulators of an outer join, which remove by value and not by row id.
//!
//! In an outer join, an unmatched row is not retracted when a matching row arrives later, so a row
//! may leave the aggregate without ever having entered it. Esper, the engine that defines EPL,
//! subtracts whatever leaves, and so do these accumulators.

use std::collections::BTreeMap;

use portent_event::{Type, Value};
use portent_plan::{AccumulatorKind, AggregateFunction, wrap_to_type};
use serde::{Deserialize, Serialize};

use super::wrong_accumulator;

/// An accumulator that subtracts a leaving row's value, instead of finding the row by its id.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ByValue {
    count: i64,
    sum: f64,
    integer_sum: i64,
    /// For `min` and `max`, how many times each value is present.
    values: Option<BTreeMap<Value, u64>>,
}

impl ByValue {
    pub(crate) fn new(kind: AccumulatorKind) -> Self {
        let is_ordered =
            matches!(kind, AccumulatorKind::MinMax | AccumulatorKind::Min | AccumulatorKind::Max);
        Self { values: is_ordered.then(BTreeMap::new), ..Self::default() }
    }

    /// Adds a value if `has_entered`, and otherwise subtracts it.
    pub(crate) fn apply(&mut self, value: Value, has_entered: bool) {
        let sign = if has_entered { 1 } else { -1 };
        self.count += sign;
        self.sum += sign as f64 * value.as_double().unwrap_or(0.0);
        self.integer_sum =
            self.integer_sum.wrapping_add(value.as_int().unwrap_or(0).wrapping_mul(sign));
        if self.count <= 0 {
            (self.count, self.sum, self.integer_sum) = (0, 0.0, 0);
        }
        let Some(values) = &mut self.values else { return };
        match values.remove(&value).unwrap_or(0).saturating_add_signed(sign) {
            0 => {}
            times => _ = values.insert(value, times),
        }
    }

    pub(super) fn value(&self, function: AggregateFunction, ty: &Type) -> Value {
        let mut values = self.values.iter().flat_map(BTreeMap::keys).cloned();
        match function {
            AggregateFunction::Count => self.count.into(),
            AggregateFunction::Min => values.next().into(),
            AggregateFunction::Max => values.next_back().into(),
            AggregateFunction::Mean | AggregateFunction::Sum if self.count == 0 => Value::Null,
            AggregateFunction::Mean => (self.sum / self.count as f64).into(),
            AggregateFunction::Sum if *ty == Type::Double => self.sum.into(),
            AggregateFunction::Sum => wrap_to_type(self.integer_sum, ty).into(),
            _ => wrong_accumulator(function),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.values.as_ref().map_or(0, |values| values.len() * 2 * size_of::<(Value, u64)>())
    }
}
