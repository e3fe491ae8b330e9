//! The scalar functions. To add one, add a line to `FUNCTIONS`: type checking, evaluation and the
//! editor's completion all read that table.

use std::fmt;

use portent_event::Type::{self, Bool, Double, Int, Long, Text};
use portent_event::Value;

use self::CallForm::{Math, Method, Plain};
use self::Signature::{Fixed, Geofence, List, Numbers, PatternDistance, SameType};
use crate::expr::geo::{coordinates, great_circle_km, polygon, position};
use crate::expr::operator::{MAX_TEXT_BYTES, concat, wrap_to_type};
use crate::expr::pattern_distance::{PATTERN_DISTANCE, pattern_distance};

/// The syntax with which a rule calls a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallForm {
    /// `name(a, b)`, in any letter case.
    Plain,
    /// `Math.name(a, b)`
    Math,
    /// `a.name(b)`
    Method,
}

/// A scalar function: a reference to its entry in the table `FUNCTIONS`.
#[derive(Clone, Copy)]
pub struct Function(&'static FunctionDef);

struct FunctionDef {
    form: CallForm,
    name: &'static str,
    signature: Signature,
    /// Computes the result from arguments of the signature's types. Returns `None` for null.
    body: fn(&[Value]) -> Option<Value>,
}

/// The types of a function's arguments and result.
pub enum Signature {
    /// The types of the arguments, and the type of the result.
    Fixed(&'static [Type], Type),
    /// The arguments are this many numbers of one common type, which is also the result's.
    Numbers(usize),
    /// The arguments are two or more values of one common type, which is also the result's.
    SameType,
    /// The argument is one list. The result has the given type, or with `None` the items' type.
    List(Option<Type>),
    /// The signature of `pattern_distance`: two lists of numbers and a double, giving a double.
    PatternDistance,
    /// The arguments are a position, given as values of the listed types, and then a polygon as a
    /// list of numbers. The second field is the result's type.
    Geofence(&'static [Type], Type),
}

impl Signature {
    /// Whether the function accepts this many arguments.
    pub fn takes(&self, count: usize) -> bool {
        match self {
            Fixed(types, _) => count == types.len(),
            Numbers(wanted) => count == *wanted,
            SameType => count >= 2,
            List(_) => count == 1,
            PatternDistance => count == 3,
            Geofence(place, _) => count == place.len() + 1,
        }
    }
}

/// Builds an entry of [`FUNCTIONS`].
const fn define(
    form: CallForm,
    name: &'static str,
    signature: Signature,
    body: fn(&[Value]) -> Option<Value>,
) -> FunctionDef {
    FunctionDef { form, name, signature, body }
}

macro_rules! math {
    ($name:literal, $unary:expr) => {
        define(Math, $name, Fixed(&[Double], Double), |a| Some($unary(a[0].as_double()?).into()))
    };
    ($name:literal, 2, $binary:expr) => {
        define(Math, $name, Fixed(&[Double, Double], Double), |a| {
            Some($binary(a[0].as_double()?, a[1].as_double()?).into())
        })
    };
}

macro_rules! text_method {
    ($name:literal -> $result:ident, |$($arg:ident),+| $body:expr) => {
        define(Method, $name, Fixed(&[$(text_method!(@type $arg)),+], $result), |args| {
            let mut args = args.iter();
            $(let $arg = args.next()?.as_str()?;)+
            Some($body.into())
        })
    };
    (@type $arg:ident) => { Text };
}

/// Every scalar function of EPL. Overloads have an entry each.
static FUNCTIONS: &[FunctionDef] = &[
    define(Plain, "coalesce", SameType, |a| a.iter().find(|value| !value.is_null()).cloned()),
    define(Plain, "min", SameType, least),
    define(Plain, "max", SameType, greatest),
    define(Plain, "dist", Fixed(&[Text, Text], Double), |a| {
        Some(great_circle_km(position(&a[0])?, position(&a[1])?).into())
    }),
    define(Plain, "dist", Fixed(&[Double, Double, Double, Double], Double), |a| {
        Some(great_circle_km(coordinates(&a[0], &a[1])?, coordinates(&a[2], &a[3])?).into())
    }),
    define(Plain, "in_polygon", Geofence(&[Double, Double], Bool), |a| {
        Some(polygon(&a[2])?.contains(coordinates(&a[0], &a[1])?).into())
    }),
    define(Plain, "in_polygon", Geofence(&[Text], Bool), |a| {
        Some(polygon(&a[1])?.contains(position(&a[0])?).into())
    }),
    define(Plain, "dist_to_polygon", Geofence(&[Double, Double], Double), |a| {
        Some(polygon(&a[2])?.km_from(coordinates(&a[0], &a[1])?).into())
    }),
    define(Plain, PATTERN_DISTANCE, PatternDistance, pattern_distance),
    define(Plain, "consistent_hash_crc32", Fixed(&[Text], Long), |a| {
        Some(i64::from(crc32fast::hash(a[0].as_str().unwrap_or_default().as_bytes())).into())
    }),
    define(Plain, "hash_code", Fixed(&[Text], Int), |a| {
        Some(java_hash(a[0].as_str().unwrap_or_default()).into())
    }),
    define(Math, "min", Numbers(2), least),
    define(Math, "max", Numbers(2), greatest),
    define(Math, "abs", Numbers(1), |a| match a[0] {
        Value::Int(number) => Some(number.wrapping_abs().into()),
        _ => Some(a[0].as_double()?.abs().into()),
    }),
    define(Math, "round", Fixed(&[Double], Long), |a| {
        Some(round_half_up(a[0].as_double()?).into())
    }),
    math!("signum", |x: f64| if x == 0.0 { x } else { x.signum() }),
    math!("floor", f64::floor),
    math!("ceil", f64::ceil),
    math!("rint", f64::round_ties_even),
    math!("sqrt", f64::sqrt),
    math!("cbrt", f64::cbrt),
    math!("exp", f64::exp),
    math!("log", f64::ln),
    math!("log10", f64::log10),
    math!("log1p", f64::ln_1p),
    math!("sin", f64::sin),
    math!("cos", f64::cos),
    math!("tan", f64::tan),
    math!("asin", f64::asin),
    math!("acos", f64::acos),
    math!("atan", f64::atan),
    math!("tanh", f64::tanh),
    math!("toRadians", f64::to_radians),
    math!("toDegrees", f64::to_degrees),
    math!("pow", 2, f64::powf),
    math!("atan2", 2, f64::atan2),
    math!("hypot", 2, f64::hypot),
    text_method!("trim" -> Text, |text| text.trim_matches(|c| c <= ' ')),
    text_method!("toLowerCase" -> Text, |text| text.to_lowercase().as_str()),
    text_method!("toUpperCase" -> Text, |text| text.to_uppercase().as_str()),
    text_method!("length" -> Int, |text| java_len(text)),
    text_method!("isEmpty" -> Bool, |text| text.is_empty()),
    text_method!("equals" -> Bool, |text, other| text == other),
    text_method!("equalsIgnoreCase" -> Bool, |text, other| lowercase(text).eq(lowercase(other))),
    text_method!("startsWith" -> Bool, |text, part| text.starts_with(part)),
    text_method!("endsWith" -> Bool, |text, part| text.ends_with(part)),
    text_method!("contains" -> Bool, |text, part| text.contains(part)),
    text_method!("indexOf" -> Int, |text, part| java_index(text, text.find(part))),
    text_method!("lastIndexOf" -> Int, |text, part| java_index(text, text.rfind(part))),
    define(Method, "concat", Fixed(&[Text, Text], Text), concat),
    text_method!("replace" -> Text, |text, old, new| replace(text, old, new)?.as_str()),
    define(Method, "substring", Fixed(&[Text, Int], Text), substring),
    define(Method, "substring", Fixed(&[Text, Int, Int], Text), substring),
    define(Method, "countOf", List(Some(Int)), list_length),
    define(Method, "size", List(Some(Int)), list_length),
    define(Method, "firstOf", List(None), |a| a[0].as_list()?.first().cloned()),
    define(Method, "lastOf", List(None), |a| a[0].as_list()?.last().cloned()),
];

impl Function {
    /// Every function that is written in this form. Overloads have an entry each.
    pub fn all(form: CallForm) -> impl Iterator<Item = Self> {
        FUNCTIONS.iter().filter(move |definition| definition.form == form).map(Self)
    }

    /// Finds a function that the compiler itself calls. Panics if there is none.
    pub fn named(form: CallForm, name: &str) -> Self {
        Self::all(form).find(|function| function.name() == name).expect("it is in the table")
    }

    /// The function's bare name, such as `abs` for `Math.abs`.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// The types of the arguments and the result.
    pub fn signature(self) -> &'static Signature {
        &self.0.signature
    }

    /// The function's name with its argument types, as in `dist(string, string)`.
    pub fn usage(self) -> String {
        let parameters = match self.signature() {
            Fixed(types, _) => types.iter().map(Type::to_string).collect(),
            Numbers(count) => vec!["number".to_owned(); *count],
            SameType => vec!["a, b, …".to_owned()],
            List(_) => vec!["list".to_owned()],
            PatternDistance => vec!["window(value), shape, least_range".to_owned()],
            Geofence(place, _) => {
                place.iter().map(Type::to_string).chain(["double[]".to_owned()]).collect()
            }
        };
        let written = &parameters[usize::from(self.0.form == Method)..];
        format!("{}({})", self.name(), written.join(", "))
    }

    /// Applies the function. `ty` is the result's type. Returns `None` for null.
    pub(crate) fn call(self, ty: &Type, args: &[Value]) -> Option<Value> {
        Some(match (self.0.body)(args)? {
            Value::Int(number) => wrap_to_type(number, ty).into(),
            other => other,
        })
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

fn list_length(args: &[Value]) -> Option<Value> {
    Some((args[0].as_list()?.len() as i64).into())
}

/// The least of the values, or null if any is null, since null sorts first.
fn least(values: &[Value]) -> Option<Value> {
    values.iter().min().cloned()
}

/// The greatest of the values, or null if any is null.
fn greatest(values: &[Value]) -> Option<Value> {
    values.iter().max().filter(|_| !values.contains(&Value::Null)).cloned()
}

fn round_half_up(number: f64) -> i64 {
    let floor = number.floor();
    (if number - floor >= 0.5 { floor + 1.0 } else { floor }) as i64
}

fn lowercase(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_lowercase)
}

/// The length in UTF-16 units, as Java counts it.
fn java_len(text: &str) -> i64 {
    text.encode_utf16().count() as i64
}

/// The result of Java's `String.hashCode`.
fn java_hash(text: &str) -> i64 {
    text.encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
        .into()
}

/// Converts a byte position to UTF-16 units, or to -1 if nothing was found, as Java's `indexOf`
/// does.
fn java_index(text: &str, found: Option<usize>) -> i64 {
    found.map_or(-1, |at| java_len(&text[..at]))
}

/// Replaces every `old` by `new`. `None` if the result would grow beyond [`MAX_TEXT_BYTES`].
fn replace(text: &str, old: &str, new: &str) -> Option<String> {
    let growth = text.matches(old).count().checked_mul(new.len().saturating_sub(old.len()))?;
    (growth <= MAX_TEXT_BYTES.saturating_sub(text.len())).then(|| text.replace(old, new))
}

/// Java's `substring`, which counts in UTF-16 units. `None` (null) if the range is out of bounds.
fn substring(args: &[Value]) -> Option<Value> {
    let text = args[0].as_str()?;
    let offset = |index: &Value| {
        let mut units = index.as_int()?;
        let mut rest = text.chars();
        while units > 0 {
            units -= rest.next()?.len_utf16() as i64;
        }
        (units == 0).then(|| text.len() - rest.as_str().len())
    };
    let end = args.get(2).map_or(Some(text.len()), offset)?;
    Some(text.get(offset(&args[1])?..end)?.into())
}
