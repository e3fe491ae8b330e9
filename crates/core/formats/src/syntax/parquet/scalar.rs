//! Converts a stored Parquet value to the value that a text export of the table would give.

use jiff::civil::{DateTime, Time};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use portent_event::Value;

use super::schema::ValueType;
use crate::value::infer::TypeInference;

const DAY_MS: i64 = 86_400_000;

/// Below this magnitude, an integer is exact as a double. Dividing it by an exact power of ten is
/// then correctly rounded.
const MAX_EXACT: i128 = 1 << f64::MANTISSA_DIGITS;
/// The exponent of the highest power of ten that is exact as a double.
const MAX_EXACT_PLACES: i32 = 22;

/// Converts a stored integer of `bits` bits to the value that it means as a `value_type`, such as a
/// date or a decimal.
#[inline(always)]
pub(super) fn integer(number: i64, bits: u32, value_type: ValueType) -> Value {
    match value_type {
        // Microseconds and nanoseconds each have their own arm, because dividing by a constant is
        // several times faster than dividing by `per_ms`.
        ValueType::Instant { per_ms: 1_000, .. } => number.div_euclid(1_000).into(),
        ValueType::Instant { per_ms: 1_000_000, .. } => number.div_euclid(1_000_000).into(),
        ValueType::Unsigned if number < 0 => unsigned(number, bits),
        ValueType::Decimal { scale } => decimal(number.into(), scale),
        ValueType::Date => {
            format_instant(number.saturating_mul(DAY_MS), |it| it.date().to_string())
        }
        ValueType::TimeOfDay { per_ms } => {
            let time =
                Time::midnight().saturating_add(SignedDuration::from_millis(number / per_ms));
            time.to_string().as_str().into()
        }
        _ => number.into(),
    }
}

/// Reinterprets a negative number as unsigned. A 64-bit one overflows a `long`, so it becomes text.
#[cold]
fn unsigned(number: i64, bits: u32) -> Value {
    if bits == 32 {
        i64::from(number as u32).into()
    } else {
        (number as u64).to_string().as_str().into()
    }
}

/// The number `unscaled / 10^scale`. A whole number too large for a `long` becomes text.
fn decimal(unscaled: i128, scale: i32) -> Value {
    match i64::try_from(unscaled) {
        Ok(whole) if scale == 0 => whole.into(),
        _ if scale == 0 => unscaled.to_string().as_str().into(),
        Ok(whole) if unscaled.abs() < MAX_EXACT && (0..=MAX_EXACT_PLACES).contains(&scale) => {
            (whole as f64 / 10_f64.powi(scale)).into()
        }
        _ => format!("{unscaled}e{}", -i64::from(scale)).parse::<f64>().ok().into(),
    }
}

/// An instant in ISO 8601, with no offset unless it is in UTC.
pub(super) fn instant_as_text(ms: i64, is_utc: bool) -> Value {
    format_instant(ms, |time| format!("{time}{}", if is_utc { "Z" } else { "" }))
}

fn format_instant(ms: i64, format_with: impl Fn(DateTime) -> String) -> Value {
    let time = Timestamp::from_millisecond(ms).map(|time| Offset::UTC.to_datetime(time));
    time.map_or(ms.into(), |time| format_with(time).as_str().into())
}

/// Widens an `f32` by its shortest decimal spelling: to 21.1, and not to 21.100000381469727.
#[inline]
pub(super) fn float(number: f32) -> Value {
    let rounded = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6]
        .into_iter()
        .map(|factor| (f64::from(number) * factor).round_ties_even() / factor)
        .find(|&rounded| rounded as f32 == number && number.abs() < 1e7);
    rounded.or_else(|| number.to_string().parse().ok()).into()
}

/// Converts a stored byte array to a value: text if it is plain UTF-8, and otherwise whatever its
/// `value_type` says.
#[inline(always)]
pub(super) fn bytes(bytes: &[u8], value_type: ValueType, texts: &mut TypeInference) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) if value_type == ValueType::Plain => Value::Text(texts.text(text)),
        _ => binary(bytes, value_type),
    }
}

/// Converts bytes that hold a decimal, a 16-bit float, an interval or a UUID to a number or text.
/// Any other bytes become hexadecimal text.
#[inline(never)]
fn binary(bytes: &[u8], value_type: ValueType) -> Value {
    let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    match (value_type, bytes) {
        (ValueType::Decimal { scale }, [first, rest @ ..]) if rest.len() < 16 => {
            let start = i128::from(*first as i8);
            decimal(rest.iter().fold(start, |number, &byte| number << 8 | i128::from(byte)), scale)
        }
        (ValueType::Float16, &[low, high]) => half::f16::from_le_bytes([low, high]).to_f64().into(),
        // A month has no fixed length, so an interval with months stays text.
        (ValueType::Interval, _) if let ([months, days, ms], []) = bytes.as_chunks() => {
            let [months, days, ms] =
                [months, days, ms].map(|it| i64::from(u32::from_le_bytes(*it)));
            match days * DAY_MS + ms {
                ms if months == 0 => ms.into(),
                ms => format!("{months} months and {ms} ms").as_str().into(),
            }
        }
        (ValueType::Uuid, _) if bytes.len() == 16 => {
            let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex(&bytes[group]));
            groups.join("-").as_str().into()
        }
        _ => hex(bytes).as_str().into(),
    }
}
