//! A cell to a value of its field's type.

use portent_event::{Type, Value};

use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::json;
use crate::number::{self, Numbers, Whole};

/// Null in a string field of a CSV file. `NA` and `None` may well be meant there.
pub(crate) const NULL_TEXTS: [&str; 4] = ["", "null", "NULL", "\\N"];

// These match in any letter case.
const NULLS: [&str; 10] = ["", "null", "\\n", "na", "n/a", "#n/a", "nan", "none", "nil", "-"];
const TRUES: [&str; 7] = ["true", "t", "yes", "y", "on", "1", "1.0"];
const FALSES: [&str; 7] = ["false", "f", "no", "n", "off", "0", "0.0"];

/// Fills in `value`. Returning it would copy a value just built piecemeal, which stalls.
#[inline(always)]
pub(crate) fn read(
    cell: &Cell<'_>,
    ty: &Type,
    numbers: &mut Numbers,
    value: &mut Value,
) -> Result<(), Fault> {
    let text = &*cell.text;
    match ty {
        Type::Text if cell.syntax == Syntax::String => *value = text.into(),
        Type::Double
            if numbers.trusts_point(cell)
                && let Some(number) = finite_double(text) =>
        {
            *value = number.into()
        }
        Type::Long if let Some(number) = number::plain_integer(text) => *value = number.into(),
        Type::Int
            if let Some(number) =
                number::plain_integer(text).filter(|&number| fits_int(number)) =>
        {
            *value = number.into()
        }
        _ => *value = read_any_spelling(cell, ty, numbers)?,
    }
    Ok(())
}

#[inline(never)]
fn read_any_spelling(cell: &Cell<'_>, ty: &Type, numbers: &mut Numbers) -> Result<Value, Fault> {
    let text = &*cell.text;
    let is_one_of =
        |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    match ty {
        Type::Text if NULL_TEXTS.contains(&text) => Ok(Value::Null),
        Type::Text if cell.syntax != Syntax::Nested => Ok(text.into()),
        _ if spells_null(text) => Ok(Value::Null),
        Type::Bool if is_one_of(&TRUES) => Ok(true.into()),
        Type::Bool if is_one_of(&FALSES) => Ok(false.into()),
        Type::Double if is_one_of(&["inf", "+inf", "infinity"]) => Ok(f64::INFINITY.into()),
        Type::Double if is_one_of(&["-inf", "-infinity"]) => Ok(f64::NEG_INFINITY.into()),
        Type::Double => finite_double(&numbers.standardize(cell)?)
            .map(Value::from)
            .ok_or_else(|| Fault::bad_value(text, "is out of range for a double")),
        Type::Int | Type::Long => match number::scale(&numbers.standardize(cell)?, 0) {
            Some(Whole { is_exact: false, .. }) => {
                Err(Fault::bad_value(text, "is not a whole number; declare the field as double"))
            }
            Some(Whole { value, .. }) if *ty == Type::Long || fits_int(value) => Ok(value.into()),
            _ => Err(Fault::bad_value(text, format_args!("is out of range for the type {ty}"))),
        },
        Type::List(item_type) => {
            let items = json::array_items(text);
            let items = items.ok_or_else(|| Fault::bad_value(text, "is not a JSON array"))?;
            let mut values = vec![Value::Null; items.len()];
            for (item, value) in items.iter().zip(&mut values) {
                read(item, item_type, numbers, value)?;
            }
            Ok(values.into())
        }
        _ => Err(Fault::bad_value(text, format_args!("is not a {ty}"))),
    }
}

/// Whether this text is null anywhere but in a string field.
pub(crate) fn spells_null(text: &str) -> bool {
    NULLS.iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
}

#[inline]
pub(crate) fn finite_double(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

pub(crate) fn fits_int(number: i64) -> bool {
    i32::try_from(number).is_ok()
}
