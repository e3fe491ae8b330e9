//! Events that carry their own names, as they are before any rule's schema is applied to them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Text, Timestamp, Value};

/// A type's name and the names of its fields. Readings share their shape.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shape {
    /// Empty if the sender left the type out.
    pub ty: String,
    /// In the order of a reading's values.
    pub fields: Vec<String>,
    /// What their input has shown of text such as `1,234` or `1.234`, should a field be a number.
    pub has_decimal_comma: Option<bool>,
}

impl Shape {
    /// A shape that is ready to be shared.
    pub fn new(
        ty: impl Into<String>,
        fields: impl IntoIterator<Item = impl Into<String>>,
    ) -> Arc<Self> {
        Self::marked(ty, fields, None)
    }

    /// The same, with [`Self::has_decimal_comma`].
    pub fn marked(
        ty: impl Into<String>,
        fields: impl IntoIterator<Item = impl Into<String>>,
        has_decimal_comma: Option<bool>,
    ) -> Arc<Self> {
        let fields = fields.into_iter().map(Into::into).collect();
        Arc::new(Self { ty: ty.into(), fields, has_decimal_comma })
    }
}

/// What a reading is, but for its values.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reading {
    /// When it happened.
    pub time: Timestamp,
    /// Absent from a reading that only moves the clock.
    pub shape: Option<Arc<Shape>>,
    /// The truck, machine or case. Readings without one share the empty name.
    pub entity: Text,
    /// What the sender calls it, so that a retry counts once. May be empty.
    pub id: Text,
    /// Its place among the sender's readings, from 1, once ingest has given it one.
    pub number: u64,
}

impl Reading {
    /// A reading with no entity, id or number.
    #[inline]
    pub fn new(time: Timestamp, shape: Arc<Shape>) -> Self {
        Self { shape: Some(shape), ..Self::tick(time) }
    }

    /// A reading that only moves the clock.
    #[inline]
    pub fn tick(time: Timestamp) -> Self {
        Self { time, ..Self::default() }
    }
}

/// A run of readings in two flat buffers, which are reused after [`Readings::clear`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Readings {
    heads: Vec<Reading>,
    values: Vec<Value>,
}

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

    /// Moves every reading of `other` to the end.
    pub fn append(&mut self, other: &mut Self) {
        if self.heads.capacity() == 0 {
            // `other` gets new buffers, which is quicker than copying to them.
            let room = |used: usize| used + used / 8;
            self.heads.reserve_exact(room(other.heads.len()));
            self.values.reserve_exact(room(other.values.len()));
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
