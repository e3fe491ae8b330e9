//! Parses numbers with either decimal mark (point or comma), with thousands separators and with
//! units.

use std::borrow::Cow;

use super::units::{self, Unit};
use crate::cell::{Cell, Syntax};
use crate::error::{Ambiguity, Fault, Setting};
use crate::options::DecimalMark;

/// The values of the decimal mark setting, for hints in messages.
const MARKS: [&str; 2] = ["comma", "point"];

/// Thousands separators other than the point and the comma.
const GROUP_SEPARATORS: [char; 6] = [' ', '\u{a0}', '\u{2009}', '\u{202f}', '\'', '’'];

/// Parses numbers, and learns the input's decimal mark from the unambiguous ones.
pub(crate) struct NumberParser {
    /// The input's decimal mark, once it is set or learned.
    mark: Option<DecimalMark>,
    /// Whether `mark` was set from the start, rather than learned.
    is_mark_given: bool,
    /// Whether `1.234` is ambiguous while the mark is unknown, as in CSV with semicolons. Otherwise
    /// it has a decimal point.
    pub(crate) point_is_ambiguous: bool,
    /// The unit that followed the last number parsed.
    pub(crate) unit: Option<Box<Unit>>,
}

/// A number rounded down to an integer.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Floored {
    pub(crate) value: i64,
    /// Whether the number had no fraction.
    pub(crate) is_exact: bool,
}

impl NumberParser {
    pub(crate) fn new(mark: Option<DecimalMark>) -> Self {
        Self { mark, is_mark_given: mark.is_some(), point_is_ambiguous: false, unit: None }
    }

    pub(crate) fn knows_mark(&self) -> bool {
        self.mark.is_some()
    }

    /// Whether a point in this cell is known to be a decimal point.
    #[inline]
    pub(crate) fn has_decimal_point(&self, cell: &Cell<'_>) -> bool {
        cell.syntax == Syntax::Number || self.mark == Some(DecimalMark::Point)
    }

    /// Rewrites the cell's number as a programming language would spell it, such as `-1234.5e3`.
    /// Also learns the decimal mark from it, and stores its unit in `self.unit`.
    pub(crate) fn standardize<'a>(&mut self, cell: &'a Cell<'_>) -> Result<Cow<'a, str>, Fault> {
        if cell.syntax == Syntax::Number {
            return Ok(Cow::Borrowed(&cell.text));
        }
        let text = cell.text.trim();
        let not_a_number = || Fault::bad_value(text, "is not a number");
        let (number, unit) = without_unit(text);
        let (sign, unsigned) = match number.strip_prefix(['-', '−']) {
            Some(unsigned) => ("-", unsigned),
            None => ("", number.strip_prefix('+').unwrap_or(number)),
        };
        let (digits, exponent) =
            unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
        if !exponent.is_empty() && exponent[1..].parse::<i32>().is_err() {
            return Err(not_a_number());
        }

        let is_ambiguous = exponent.is_empty() && is_ambiguous_number(digits);
        let mark = if is_ambiguous { Some(self.choose_mark(text)?) } else { implied_mark(digits) };
        let (whole, fraction) =
            mark.and_then(|mark| digits.split_once(mark_char(mark))).unwrap_or((digits, ""));
        if !is_grouped(whole) || !is_digits(fraction) || whole.len() + fraction.len() == 0 {
            return Err(not_a_number());
        }
        if let Some(mark) = mark {
            self.learn(mark, text)?;
        }
        self.unit = unit.map(Box::new);
        let mut standard = String::with_capacity(text.len() + 1);
        standard.push_str(sign);
        standard.extend(whole.chars().filter(char::is_ascii_digit));
        standard.extend([".", fraction, exponent]);
        Ok(standard.into())
    }

    /// The decimal mark for an ambiguous number such as `1,234`. Fails if only later numbers can
    /// tell.
    fn choose_mark(&self, text: &str) -> Result<DecimalMark, Fault> {
        match self.mark {
            Some(mark) => Ok(mark),
            None if text.contains('.') && !self.point_is_ambiguous => Ok(DecimalMark::Point),
            None => {
                let predicate = "may have a decimal mark or a thousands separator";
                let fault = Fault::look_ahead(Ambiguity::DecimalMark, text, predicate);
                Err(fault.hint(Setting::DecimalMark, &MARKS))
            }
        }
    }

    /// Records the mark of a number. Fails if earlier numbers had the other mark, unless the user
    /// has set it.
    fn learn(&mut self, mark: DecimalMark, text: &str) -> Result<(), Fault> {
        let known = *self.mark.get_or_insert(mark);
        if known == mark || self.is_mark_given {
            return Ok(());
        }
        let known = mark_char(known);
        let fault = Fault::bad_value(text, format_args!("differs from numbers like `1{known}5`"));
        Err(fault.hint(Setting::DecimalMark, &MARKS))
    }
}

/// Whether this is a number in any spelling, with no unit.
pub(crate) fn is_bare_number(text: &str) -> bool {
    let mut numbers = NumberParser::new(Some(DecimalMark::Point));
    numbers.standardize(&Cell::new(text, Syntax::Untyped)).is_ok() && numbers.unit.is_none()
}

/// Parses digits with an optional minus sign, and nothing else.
#[inline]
pub(crate) fn plain_integer(text: &str) -> Option<i64> {
    atoi_simd::parse::<_, false, false>(text.as_bytes()).ok()
}

/// Parses a double. `None` for invalid text, NaN and the infinities.
#[inline]
pub(crate) fn finite_double(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Multiplies a number spelt like `-1234.5e3` by ten to the power of `shift`, in exact decimal
/// arithmetic, and rounds it down. `None` on overflow.
pub(crate) fn scale(standard: &str, shift: i64) -> Option<Floored> {
    let (digits, exponent) = standard.split_once(['e', 'E']).unwrap_or((standard, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let is_negative = whole.starts_with('-');
    let whole = whole.trim_start_matches('-');

    let mut places_left = whole.len() as i64 + i64::from(exponent.parse::<i32>().ok()?) + shift;
    let (mut magnitude, mut is_exact) = (0_i128, true);
    for digit in whole.bytes().chain(fraction.bytes()).map(|byte| i128::from(byte - b'0')) {
        if places_left > 0 {
            magnitude = magnitude.checked_mul(10)?.checked_add(digit)?;
        } else {
            is_exact &= digit == 0;
        }
        places_left -= 1;
    }
    if magnitude != 0 && places_left > 0 {
        magnitude = magnitude.checked_mul(10_i128.checked_pow(places_left.try_into().ok()?)?)?;
    }
    let value = if is_negative { -magnitude - i128::from(!is_exact) } else { magnitude };
    Some(Floored { value: value.try_into().ok()?, is_exact })
}

/// The decimal mark of the cell's number, if the number is unambiguous and has one.
pub(crate) fn unambiguous_mark(cell: &Cell<'_>) -> Option<DecimalMark> {
    let mut numbers = NumberParser { point_is_ambiguous: true, ..NumberParser::new(None) };
    numbers.standardize(cell).ok().and(numbers.mark)
}

/// The mark in an ambiguous number such as `1,234`, where it may also be a thousands separator.
/// `None` for any other text.
pub(crate) fn ambiguous_mark(text: &str) -> Option<DecimalMark> {
    // Quick exit: an ambiguous number has its point or comma in its first seven bytes, after a sign
    // (`−` takes three bytes) and at most three digits.
    text.trim_start().bytes().take(7).find(|byte| b".,".contains(byte))?;
    let digits = without_unit(text.trim()).0.trim_start_matches(['-', '−', '+']);
    if is_ambiguous_number(digits) { implied_mark(digits) } else { None }
}

/// Splits text into its number and the unit that follows it, if any.
#[inline]
fn without_unit(text: &str) -> (&str, Option<Unit>) {
    // Skip the search for a unit in text that starts with a letter or ends in a digit, except for
    // the few units that end in a digit, such as `m3`.
    let may_have_unit = !text.starts_with(char::is_alphabetic)
        && (!text.ends_with(|c: char| c.is_ascii_digit())
            || ["m2", "m3", "s2"].iter().any(|end| text.ends_with(end)));
    let split = may_have_unit.then(|| units::split_off(text)).flatten();
    split.map_or((text, None), |(number, unit)| (number, Some(unit)))
}

/// Whether the number's only point or comma could be either a decimal mark or a thousands
/// separator, as in `1,234`.
fn is_ambiguous_number(digits: &str) -> bool {
    digits.split_once(['.', ',']).is_some_and(|(before, after)| {
        matches!((before.len(), after.len()), (1..=3, 3))
            && !before.starts_with('0')
            && is_digits(before)
            && is_digits(after)
    })
}

/// The decimal mark that the digits imply: the last point or comma. If that character repeats, it
/// separates thousands, and the mark is the other one.
fn implied_mark(digits: &str) -> Option<DecimalMark> {
    let last = digits.chars().rfind(|c| matches!(c, '.' | ','))?;
    let groups_thousands = digits.matches(last).count() > 1;
    Some(if (last == '.') != groups_thousands { DecimalMark::Point } else { DecimalMark::Comma })
}

/// Whether this is plain digits, or digits in groups of three.
fn is_grouped(whole: &str) -> bool {
    let Some(separator) = whole.chars().find(|c| !c.is_ascii_digit()) else { return true };
    let mut groups = whole.split(separator);
    (matches!(separator, '.' | ',') || GROUP_SEPARATORS.contains(&separator))
        && groups.next().is_some_and(|first| (1..=3).contains(&first.len()))
        && groups.all(|group| group.len() == 3 && is_digits(group))
}

pub(crate) fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn mark_char(mark: DecimalMark) -> char {
    match mark {
        DecimalMark::Point => '.',
        DecimalMark::Comma => ',',
    }
}
