//! Converts cells and readings' values to the types of their fields.

use portent_event::{Shape, Type, Value};

use super::infer;
use super::number::{self, Floored, NumberParser, finite_double};
use super::units::Unit;
use crate::cell::{Cell, NULL_TEXTS, Syntax};
use crate::error::{Fault, Recovery};
use crate::json::document::array_items;
use crate::options::DecimalMark;

// The spellings of null, true and false in fields that are not strings, in any letter case.
const NULLS: [&str; 9] = ["", "null", "\\n", "na", "n/a", "<na>", "none", "nil", "-"];
const TRUE_SPELLINGS: [&str; 7] = ["true", "t", "yes", "y", "on", "1", "1.0"];
const FALSE_SPELLINGS: [&str; 7] = ["false", "f", "no", "n", "off", "0", "0.0"];

/// Markers of a missing value: what devices and programs write when a measurement has failed. They
/// are grouped as failed arithmetic, errors, absences and dashes.
const MARKERS: [&[&str]; 4] = [
    &["nan", "-nan", "-nan(ind)", "nat", "ovf"],
    &["err", "error", "invalid"],
    &["missing", "no data", "nodata", "offline", "unavailable", "undefined", "unknown"],
    &["?", "--", "---"],
];

/// The result of a conversion: the unit that followed a number, if any, or the fault.
pub(crate) type Converted = Result<Option<Box<Unit>>, Fault>;

/// Converts a cell to the type `ty`, and writes it to `value`.
///
/// Writing in place is faster than returning the value, which the processor would stall on copying.
#[inline(always)]
pub(crate) fn read(
    cell: &Cell<'_>,
    ty: &Type,
    numbers: &mut NumberParser,
    value: &mut Value,
) -> Converted {
    let text = &*cell.text;
    match ty {
        Type::Text if cell.syntax == Syntax::String => *value = text.into(),
        Type::Double
            if numbers.has_decimal_point(cell)
                && let Some(number) = finite_double(text) =>
        {
            *value = number.into()
        }
        Type::Long if let Some(number) = number::plain_integer(text) => *value = number.into(),
        Type::Int
            if let Some(number) = number::plain_integer(text)
                && fits_int(number) =>
        {
            *value = number.into()
        }
        _ => {
            numbers.unit = None;
            *value = read_any_spelling(cell, ty, numbers)?;
            return Ok(numbers.unit.take());
        }
    }
    Ok(None)
}

/// The general path of [`read`], which also handles nulls, missing-value markers, units and lists.
#[inline(never)]
fn read_any_spelling(
    cell: &Cell<'_>,
    ty: &Type,
    numbers: &mut NumberParser,
) -> Result<Value, Fault> {
    let text = &*cell.text;
    let is_one_of = |words: &[&str]| is_one_of(words, text);
    let marker = || Fault::about(Recovery::SkipMarker, text, "stands for no value");
    match ty {
        _ if cell.syntax == Syntax::NotANumber => Err(marker()),
        Type::Text if NULL_TEXTS.contains(&text) => Ok(Value::Null),
        Type::Text if cell.syntax != Syntax::Nested => Ok(text.into()),
        _ if is_one_of(&NULLS) => Ok(Value::Null),
        _ if is_marker(text) => Err(marker()),
        Type::Bool if is_one_of(&TRUE_SPELLINGS) => Ok(true.into()),
        Type::Bool if is_one_of(&FALSE_SPELLINGS) => Ok(false.into()),
        Type::Double if is_one_of(&["inf", "+inf", "infinity"]) => Ok(f64::INFINITY.into()),
        Type::Double if is_one_of(&["-inf", "-infinity"]) => Ok(f64::NEG_INFINITY.into()),
        Type::Double => finite_double(&numbers.standardize(cell)?)
            .map(Value::from)
            .ok_or_else(|| Fault::bad_value(text, "is out of range for a double")),
        Type::Int | Type::Long => match number::scale(&numbers.standardize(cell)?, 0) {
            Some(Floored { is_exact: false, .. }) => {
                Err(Fault::bad_value(text, "is not a whole number; declare the field as double"))
            }
            Some(Floored { value, .. }) if *ty == Type::Long || fits_int(value) => Ok(value.into()),
            _ => Err(Fault::bad_value(text, format_args!("is out of range for the type {ty}"))),
        },
        Type::List(item_type) => {
            let items = array_items(text);
            let items = items.ok_or_else(|| Fault::bad_value(text, "is not a JSON array"))?;
            let mut values = vec![Value::Null; items.len()];
            for (item, value) in items.iter().zip(&mut values) {
                marker_as_null(read(item, item_type, numbers, value))?;
            }
            Ok(values.into())
        }
        _ => Err(Fault::bad_value(text, format_args!("is not a {ty}"))),
    }
}

/// Whether a field of type `ty` can take the value unchanged, or as [`widened`] returns it.
///
/// The common combinations of value and type are tested first, which is faster than one `match`
/// over all of them.
#[inline(always)]
pub(crate) fn fits_or_widens(value: &Value, ty: &Type) -> bool {
    match ty {
        Type::Text if matches!(value, Value::Text(_)) => true,
        Type::Long if matches!(value, Value::Int(_)) => true,
        Type::Double if matches!(value, Value::Double(number) if !number.is_nan()) => true,
        _ => fits_otherwise(value, ty),
    }
}

/// The less common cases of [`fits_or_widens`].
#[inline(never)]
fn fits_otherwise(value: &Value, ty: &Type) -> bool {
    match (value, ty) {
        (Value::Int(number), Type::Int) => fits_int(*number),
        (Value::Null, _) | (Value::Bool(_), Type::Bool) | (Value::Int(_), Type::Double) => true,
        _ => false,
    }
}

/// Copies a value that [`fits_or_widens`] accepts, widening an integer for a `double` field.
#[inline(always)]
pub(crate) fn widened(value: &Value, ty: &Type) -> Value {
    match (ty, value) {
        (Type::Text, Value::Text(text)) => Value::Text(text.clone()),
        (Type::Double, &Value::Double(number)) => number.into(),
        (Type::Double, &Value::Int(number)) => (number as f64).into(),
        (_, &Value::Int(number)) => number.into(),
        _ => value.as_bool().into(),
    }
}

/// Turns the fault for a missing value, such as `NaN` or `error`, into success, so that in a list
/// only that item is null.
pub(crate) fn marker_as_null<T: Default>(item: Result<T, Fault>) -> Result<T, Fault> {
    item.or_else(|fault| match fault.recovery() {
        Recovery::SkipMarker => Ok(T::default()),
        _ => Err(fault),
    })
}

/// Whether this text is read as null in every field except a string.
pub(crate) fn spells_null(text: &str) -> bool {
    is_one_of(&NULLS, text) || is_marker(text)
}

/// Whether the text stands for a failed measurement, as `NaN`, `error` and `#DIV/0!` do.
fn is_marker(text: &str) -> bool {
    let text = text.trim();
    // Recognise a spreadsheet's errors, such as `#DIV/0!` and `#N/A`, mainly by their punctuation,
    // since their words differ between languages.
    let is_spreadsheet_error = text.strip_prefix('#').is_some_and(|rest| {
        rest.ends_with(['!', '?', '#']) || is_one_of(&["n/a", "nv", "n/d", "n/b"], rest)
    });
    let is_listed = MARKERS.iter().any(|words| is_one_of(words, text));
    is_spreadsheet_error || text.starts_with("Err:") || is_listed
}

fn is_one_of(words: &[&str], text: &str) -> bool {
    let text = text.trim();
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether the number is in the range of an `int` field, which has 32 bits.
pub(crate) fn fits_int(number: i64) -> bool {
    i32::try_from(number).is_ok()
}

/// Prepares ambiguous text such as `1,234` for parsing: returns it as a cell, and a parser with the
/// decimal mark that the reading's `shape` records. `None` for other values, or if no mark is
/// recorded.
pub(crate) fn with_known_mark<'v>(
    value: &'v Value,
    shape: &Shape,
) -> Option<(Cell<'v>, NumberParser)> {
    let mark = if shape.has_decimal_comma? { DecimalMark::Comma } else { DecimalMark::Point };
    let text = value.as_str().filter(|text| number::ambiguous_mark(text).is_some())?;
    Some((Cell::new(text, Syntax::String), NumberParser::new(Some(mark))))
}

/// The number that ambiguous text such as `1,234` means, by the decimal mark that the reading's
/// `shape` records. `None` for other values, or if no mark is recorded.
pub(crate) fn disambiguated_number(value: &Value, shape: &Shape) -> Option<Value> {
    let (cell, mut numbers) = with_known_mark(value, shape)?;
    infer::json_number(numbers.standardize(&cell).ok()?.trim_end_matches('.'))
}

/// Converts one of a reading's values as a `double` field would. `None` if it is not a number.
pub fn to_double(value: &Value, shape: &Shape) -> Option<f64> {
    let (marked, mut number) = (disambiguated_number(value, shape), Value::Null);
    to_type(marked.as_ref().unwrap_or(value), &Type::Double, &mut number).ok()?;
    number.as_double()
}

/// Converts a reading's value to a field's type, and writes it to `out`.
pub(crate) fn to_type(value: &Value, ty: &Type, out: &mut Value) -> Converted {
    match (value, ty) {
        _ if fits_or_widens(value, ty) => *out = widened(value, ty),
        (Value::List(items), Type::List(item_type)) => {
            let mut converted = vec![Value::Null; items.len()];
            for (item, out) in items.iter().zip(&mut converted) {
                marker_as_null(to_type(item, item_type, out))?;
            }
            *out = converted.into();
        }
        (Value::List(_), _) => {
            return Err(Fault::bad_line(format!("an array does not fit the type {ty}")));
        }
        _ => return convert_standalone(&Cell::of(value), ty, out),
    }
    Ok(None)
}

/// Converts a cell with no knowledge of the rest of its input.
pub(crate) fn convert_standalone(cell: &Cell<'_>, ty: &Type, value: &mut Value) -> Converted {
    // With no other number to go by, `1.234` has a decimal point and `1,234` is ambiguous.
    let mut numbers = NumberParser::new((!cell.text.contains(',')).then_some(DecimalMark::Point));
    read(cell, ty, &mut numbers, value)
}
