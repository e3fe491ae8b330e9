//! A cell to a value of its field's type.

use portent_event::{Type, Value};

use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::json;
use crate::number::{self, Numbers, Whole};

/// Null in a string field of a CSV file. `NA` and `None` may well be meant there.
const NULL_TEXTS: [&str; 4] = ["", "null", "NULL", "\\N"];

// These match in any letter case.
const NULLS: [&str; 10] = ["", "null", "\\n", "na", "n/a", "#n/a", "nan", "none", "nil", "-"];
const TRUES: [&str; 7] = ["true", "t", "yes", "y", "on", "1", "1.0"];
const FALSES: [&str; 7] = ["false", "f", "no", "n", "off", "0", "0.0"];

#[inline]
pub(crate) fn read(cell: &Cell<'_>, ty: &Type, numbers: &mut Numbers) -> Result<Value, Fault> {
    let text = &*cell.text;
    match ty {
        Type::Text if cell.syntax == Syntax::String => return Ok(text.into()),
        Type::Double if numbers.trusts_point(cell) => {
            if let Some(number) = text.parse::<f64>().ok().filter(|number| number.is_finite()) {
                return Ok(number.into());
            }
        }
        Type::Int => {
            if let Ok(number) = text.parse::<i32>() {
                return Ok(i64::from(number).into());
            }
        }
        Type::Long => {
            if let Ok(number) = text.parse::<i64>() {
                return Ok(number.into());
            }
        }
        _ => {}
    }
    read_any_spelling(cell, ty, numbers)
}

fn read_any_spelling(cell: &Cell<'_>, ty: &Type, numbers: &mut Numbers) -> Result<Value, Fault> {
    let text = &*cell.text;
    let is_one_of =
        |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    match ty {
        Type::Text if NULL_TEXTS.contains(&text) => Ok(Value::Null),
        Type::Text if cell.syntax != Syntax::Nested => Ok(text.into()),
        _ if is_one_of(&NULLS) => Ok(Value::Null),
        Type::Bool if is_one_of(&TRUES) => Ok(true.into()),
        Type::Bool if is_one_of(&FALSES) => Ok(false.into()),
        Type::Double if is_one_of(&["inf", "+inf", "infinity"]) => Ok(f64::INFINITY.into()),
        Type::Double if is_one_of(&["-inf", "-infinity"]) => Ok(f64::NEG_INFINITY.into()),
        Type::Double => match numbers.standardize(cell)?.parse::<f64>() {
            Ok(number) if number.is_finite() => Ok(number.into()),
            _ => Err(Fault::bad_value(text, "is out of range for a double")),
        },
        Type::Int | Type::Long => match number::scale(&numbers.standardize(cell)?, 0) {
            Some(Whole { is_exact: false, .. }) => {
                Err(Fault::bad_value(text, "is not a whole number; declare the field as double"))
            }
            Some(Whole { value, .. }) if *ty == Type::Long || i32::try_from(value).is_ok() => {
                Ok(value.into())
            }
            _ => Err(Fault::bad_value(text, format_args!("is out of range for the type {ty}"))),
        },
        Type::List(item_type) => {
            let items = json::array_items(text);
            let items = items.ok_or_else(|| Fault::bad_value(text, "is not a JSON array"))?;
            let values = items.iter().map(|item| read(item, item_type, numbers));
            Ok(values.collect::<Result<Vec<_>, _>>()?.into())
        }
        _ => Err(Fault::bad_value(text, format_args!("is not a {ty}"))),
    }
}
