//! Readings: a device's input with its own field names, before it is bound to a schema.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::text::Text;
use crate::time::Timestamp;
use crate::value::Value;

/// A reading's type name and field names. Readings with the same names share one shape.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shape {
    /// The name of the event type. Empty if the sender left it out.
    pub ty: String,
    /// The field names, in the order of a reading's values.
    pub fields: Vec<String>,
    /// Whether ambiguous text such as `1,234` uses a decimal comma. This matters if a schema
    /// declares the field as a number. `None` if the input has not revealed its decimal mark.
    pub has_decimal_comma: Option<bool>,
}

impl Shape {
    /// Creates a shape with no known decimal mark.
    pub fn new(
        ty: impl Into<String>,
        fields: impl IntoIterator<Item = impl Into<String>>,
    ) -> Arc<Self> {
        Self::with_decimal_mark(ty, fields, None)
    }

    /// Creates a shape with the given [`Self::has_decimal_comma`].
    pub fn with_decimal_mark(
        ty: impl Into<String>,
        fields: impl IntoIterator<Item = impl Into<String>>,
        has_decimal_comma: Option<bool>,
    ) -> Arc<Self> {
        let fields = fields.into_iter().map(Into::into).collect();
        Arc::new(Self { ty: ty.into(), fields, has_decimal_comma })
    }
}

/// A reading's metadata. Its values are stored separately, in [`Readings`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// The event time.
    pub time: Timestamp,
    /// The reading's type name and field names. `None` for a tick, which only advances time.
    pub shape: Option<Arc<Shape>>,
    /// The device or asset that the key field names. Empty if there is none.
    pub entity: Text,
    /// The sender's id for the reading, used to drop retries. May be empty.
    pub id: Text,
    /// The reading's sequence number among those from the same sender, counted from 1, or zero if
    /// it has none. On the replay clock, the semantic service replaces it with the number of the
    /// reading's stamp, which orders the events of all senders.
    pub number: u64,
}

impl Reading {
    /// A reading with no entity, id or number.
    #[inline]
    pub fn new(time: Timestamp, shape: Arc<Shape>) -> Self {
        Self { shape: Some(shape), ..Self::tick(time) }
    }

    /// A tick: a reading that only advances time.
    #[inline]
    pub fn tick(time: Timestamp) -> Self {
        Self { time, ..Self::default() }
    }
}

/// A sequence of readings in two flat buffers, which are reused after [`Readings::clear`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Readings {
    /// Each reading's metadata.
    heads: Vec<Reading>,
    /// The values of all readings, concatenated in order.
    values: Vec<Value>,
}

/// How many values the reading has.
fn width(reading: &Reading) -> usize {
    reading.shape.as_ref().map_or(0, |shape| shape.fields.len())
}

impl Readings {
    /// Appends a reading with a value for each field of its shape. Missing ones are null.
    #[inline]
    pub fn push(&mut self, reading: Reading, values: impl IntoIterator<Item = Value>) {
        let end = self.values.len() + width(&reading);
        self.values.extend(values);
        self.values.resize(end, Value::Null);
        self.heads.push(reading);
    }

    /// Each reading with its values.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Reading, &[Value])> + Clone {
        let mut rest = self.values.as_slice();
        self.heads.iter().map(move |reading| {
            let values;
            (values, rest) = rest.split_at(width(reading));
            (reading, values)
        })
    }

    /// Moves all readings from `other` to the end of `self`.
    pub fn append(&mut self, other: &mut Self) {
        if self.heads.capacity() == 0 {
            // `self` has no buffers yet, so swap instead of copying. Reserve first, so that `other`
            // gets buffers slightly larger than what it held.
            let capacity = |used: usize| used + used / 8;
            self.heads.reserve_exact(capacity(other.heads.len()));
            self.values.reserve_exact(capacity(other.values.len()));
            return std::mem::swap(self, other);
        }
        self.heads.append(&mut other.heads);
        self.values.append(&mut other.values);
    }

    /// How many readings there are.
    pub fn len(&self) -> usize {
        self.heads.len()
    }

    /// Whether there are no readings.
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// Removes every reading and keeps the memory.
    pub fn clear(&mut self) {
        self.heads.clear();
        self.values.clear();
    }
}
