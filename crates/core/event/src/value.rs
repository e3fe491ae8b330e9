//! The value of one field.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::text::Text;

/// One field of an event.
///
/// `Eq`, `Ord` and `Hash` treat values as keys: null equals null and sorts first, and NaN equals
/// NaN. The comparisons that rules make are defined by the language instead.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// A `boolean`.
    Bool(bool),
    /// An `int` or a `long`.
    Int(i64),
    /// A `double`.
    Double(f64),
    /// A `string`.
    Text(Text),
    /// An array.
    List(Arc<Vec<Value>>),
}

const _: () = assert!(size_of::<Value>() == 16, "windows and batches are sized around this");

impl Value {
    /// Whether there is no value.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The value as a `bool`, or `None` for any other variant.
    #[inline]
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = *self { Some(value) } else { None }
    }

    /// The value as an integer, or `None` for any other variant.
    #[inline]
    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(value) = *self { Some(value) } else { None }
    }

    /// The value as an `f64` if it is an integer or a double, and otherwise `None`.
    #[inline]
    pub fn as_double(&self) -> Option<f64> {
        match *self {
            Self::Double(value) => Some(value),
            Self::Int(value) => Some(value as f64),
            _ => None,
        }
    }

    /// The value as a string slice, or `None` for any other variant.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text.as_str()) } else { None }
    }

    /// The items, if this is an array.
    pub fn as_list(&self) -> Option<&[Value]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    /// The sort order among values of different variants.
    fn rank(&self) -> u8 {
        match self {
            Self::Null => 0,
            Self::Bool(_) => 1,
            Self::Int(_) => 2,
            Self::Double(_) => 3,
            Self::Text(_) => 4,
            Self::List(_) => 5,
        }
    }
}

/// Gives every NaN the same bit pattern, whichever operation or processor produced it.
#[inline]
fn canonical(number: f64) -> f64 {
    if number.is_nan() { f64::NAN } else { number }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Double(a), Self::Double(b)) => canonical(*a).total_cmp(&canonical(*b)),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::List(a), Self::List(b)) => a.cmp(b),
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            _ => self.cmp(other).is_eq(),
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Keys are nearly always strings or integers, so only those two cases are inlined.
        match self {
            Self::Text(text) => text.hash(state),
            Self::Int(value) => value.hash(state),
            other => hash_rare(other, state),
        }
    }
}

/// Hashes the variants that are rarely keys: all but strings and integers.
#[cold]
fn hash_rare(value: &Value, state: &mut impl Hasher) {
    match value {
        Value::Double(number) => canonical(*number).to_bits().hash(state),
        Value::List(items) => items.hash(state),
        other => other.as_bool().hash(state),
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            #[inline]
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Bool, i64 => Int, f64 => Double, &str => Text, Vec<Value> => List);

impl<T: Into<Value>> From<Option<T>> for Value {
    #[inline]
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_and_nan_are_keys_like_any_other() {
        assert_eq!(Value::Null, Value::Null);
        assert_eq!(Value::from(f64::NAN), Value::from(-f64::NAN));
        assert!(Value::Null < Value::from(f64::NEG_INFINITY));
        assert!(Value::from(f64::INFINITY) < Value::from(-f64::NAN));
    }
}
