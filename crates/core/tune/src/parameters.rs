//! The values of variables, and how they are written in EPL.

use std::collections::BTreeMap;
use std::fmt;

use portent_event::Value;
use serde::{Deserialize, Serialize};

/// Variables' values by name.
pub type Parameters = BTreeMap<String, Setting>;

/// A variable's value. It displays as EPL, which is also what `--set` takes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Setting {
    /// An `int` or a `long`.
    Whole(i64),
    /// A `double`.
    Real(f64),
    /// An array of numbers.
    List(Vec<Setting>),
}

impl Setting {
    /// Converts a number or a list of numbers to a setting. `None` for any other value.
    pub(crate) fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Int(number) => Some(Self::Whole(*number)),
            Value::Double(number) => Some(Self::Real(*number)),
            other => other.as_list()?.iter().map(Self::of).collect::<Option<_>>().map(Self::List),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(number) => write!(f, "{number}"),
            Self::Real(number) => write!(f, "{number:?}"),
            Self::List(items) => {
                let items = Vec::from_iter(items.iter().map(Self::to_string));
                write!(f, "{{{}}}", items.join(", "))
            }
        }
    }
}

/// Formats a value of any type as an EPL literal.
pub(crate) fn literal(value: &Value) -> String {
    match value {
        Value::Bool(truth) => truth.to_string(),
        Value::Text(text) => {
            format!("'{}'", text.as_str().replace('\\', r"\\").replace('\'', r"\'"))
        }
        Value::List(items) => {
            format!("{{{}}}", items.iter().map(literal).collect::<Vec<_>>().join(", "))
        }
        Value::Double(number) if !number.is_finite() => format!("cast('{number}', double)"),
        number => Setting::of(number).map_or_else(|| "null".to_owned(), |n| n.to_string()),
    }
}
