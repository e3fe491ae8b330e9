//! The semantics of the operators, shared by constant folding and the engine.

use std::ops::{BitAnd, BitOr, BitXor};
use std::slice;

use portent_event::{Type, Value};
use regex_lite::{Regex, RegexBuilder};

use crate::expr::Op;

/// An arithmetic operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// `+`
    Add,
    /// `-`
    Subtract,
    /// `*`
    Multiply,
    /// `/`
    Divide,
    /// `%`
    Remainder,
}

impl Arithmetic {
    /// Applies the operator in IEEE 754 arithmetic.
    #[inline]
    pub fn apply_to_doubles(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Remainder => a % b,
        }
    }

    /// Applies the operator to whole numbers. Wraps on overflow; `None` if the divisor is zero.
    #[inline]
    fn apply_to_longs(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Self::Add => Some(a.wrapping_add(b)),
            Self::Subtract => Some(a.wrapping_sub(b)),
            Self::Multiply => Some(a.wrapping_mul(b)),
            Self::Divide => (b != 0).then(|| a.wrapping_div(b)),
            Self::Remainder => (b != 0).then(|| a.wrapping_rem(b)),
        }
    }

    /// The operator as EPL writes it.
    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%"][self as usize]
    }
}

/// Truncates a result to 32 bits if its type is `int`.
#[inline]
pub fn wrap_to_type(number: i64, ty: &Type) -> i64 {
    if matches!(ty, Type::Int) { i64::from(number as i32) } else { number }
}

/// An operator on the bits of integers, or on booleans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bitwise {
    /// `&`
    And,
    /// `|`
    Or,
    /// `^`
    Xor,
}

impl Bitwise {
    /// Applies the operator.
    #[inline]
    pub fn apply<T>(self, a: T, b: T) -> T
    where
        T: BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>,
    {
        match self {
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
        }
    }

    /// The operator as EPL writes it.
    pub fn symbol(self) -> &'static str {
        ["&", "|", "^"][self as usize]
    }
}

/// A comparison operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    /// `=`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

impl Comparison {
    /// Evaluates the comparison with `a` on the left and `b` on the right.
    #[inline]
    pub fn holds<T: PartialOrd + ?Sized>(self, a: &T, b: &T) -> bool {
        match self {
            Self::Equal => a == b,
            Self::NotEqual => a != b,
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
            Self::Greater => a > b,
            Self::GreaterOrEqual => a >= b,
        }
    }

    /// Compares two values of one type. `None` if either is null.
    #[inline]
    pub fn apply(self, a: &Value, b: &Value) -> Option<bool> {
        match (a, b) {
            (Value::Null, _) | (_, Value::Null) => None,
            (Value::Double(a), Value::Double(b)) => Some(self.holds(a, b)),
            _ => Some(self.holds(a, b)),
        }
    }

    /// Whether this is `=` or `!=`.
    pub fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }

    /// The comparison that means the same with its operands swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            Self::Equal | Self::NotEqual => self,
        }
    }

    /// The operator as EPL writes it.
    pub fn symbol(self) -> &'static str {
        ["=", "!=", "<", "<=", ">", ">="][self as usize]
    }
}

/// Which ends belong to a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// Whether the range includes its lower end.
    pub includes_low: bool,
    /// Whether the range includes its upper end.
    pub includes_high: bool,
}

impl Bounds {
    /// Whether `subject` lies between `a` and `b`, which may come in either order. False if either
    /// is null.
    fn contains(self, subject: &Value, a: &Value, b: &Value) -> bool {
        let holds = |comparison: Comparison, a, b| comparison.apply(a, b) == Some(true);
        let (low, high) = if holds(Comparison::Greater, a, b) { (b, a) } else { (a, b) };
        if holds(Comparison::Greater, subject, low) {
            let below = if self.includes_high { Comparison::LessOrEqual } else { Comparison::Less };
            holds(below, subject, high)
        } else {
            self.includes_low && holds(Comparison::Equal, subject, low) && !high.is_null()
        }
    }
}

/// A regular expression that must match the whole value.
#[derive(Clone, Debug)]
pub struct TextPattern(Regex);

impl TextPattern {
    /// The limit on a pattern's compiled size. It bounds the time for matching, which is
    /// proportional to that size times the text's length.
    const MAX_BYTES: usize = 256 << 10;
    /// The size limit that is tried first, so that a typical pattern gets a tight size estimate.
    const TYPICAL_BYTES: usize = 4 << 10;

    /// Compiles a pattern. Also returns an upper bound on its compiled size, in bytes.
    pub fn new(source: &str) -> Result<(Self, usize), String> {
        if source.len() > Self::MAX_BYTES {
            return Err("it is too long".to_owned());
        }
        let within = |bytes| {
            // Compile the source alone first. Otherwise an invalid pattern such as `a)(b` would
            // become valid inside the parentheses that are added below.
            RegexBuilder::new(source).size_limit(bytes).build()?;
            let whole = RegexBuilder::new(&format!(r"\A(?:{source})\z")).size_limit(bytes).build();
            whole.map(|whole| (Self(whole), bytes))
        };
        within(Self::TYPICAL_BYTES)
            .or_else(|_| within(Self::MAX_BYTES))
            .map_err(|error| error.to_string())
    }

    /// The pattern, with the anchors that make it match the whole value.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl PartialEq for TextPattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Op {
    /// Evaluates a [pure](Self::is_pure) operator with result type `ty`. Panics for an impure one.
    pub fn apply(&self, ty: &Type, args: &[Value]) -> Value {
        self.try_apply(ty, args).unwrap_or_default()
    }

    /// Like [`Self::apply`], with `None` for null.
    fn try_apply(&self, ty: &Type, args: &[Value]) -> Option<Value> {
        Some(match (self, args) {
            (Self::Const(value) | Self::Variable(_, value), _) => value.clone(),
            (Self::And, _) => three_valued(false, args.iter().map(Value::as_bool))?.into(),
            (Self::Or, _) => three_valued(true, args.iter().map(Value::as_bool))?.into(),
            (Self::Not, [value]) => (!value.as_bool()?).into(),
            (Self::Arithmetic(op), [Value::Int(a), Value::Int(b)]) => {
                wrap_to_type(op.apply_to_longs(*a, *b)?, ty).into()
            }
            (Self::Arithmetic(op), [a, b]) => {
                op.apply_to_doubles(a.as_double()?, b.as_double()?).into()
            }
            (Self::Bitwise(op), [first, rest @ ..]) => {
                rest.iter().try_fold(first.clone(), |a, b| match (a, b) {
                    (Value::Bool(a), Value::Bool(b)) => Some(op.apply(a, *b).into()),
                    (a, b) => Some(op.apply(a.as_int()?, b.as_int()?).into()),
                })?
            }
            (Self::Compare(op), [a, b]) => op.apply(a, b)?.into(),
            (Self::Is, [a, b]) => null_safe_equals(a, b).into(),
            (Self::In, [subject, list @ ..]) => {
                three_valued(true, list.iter().map(|item| Comparison::Equal.apply(subject, item)))?
                    .into()
            }
            (Self::Between { bounds, negated }, [subject, a, b]) => {
                (!subject.is_null() && bounds.contains(subject, a, b) != *negated).into()
            }
            (Self::Like { escape }, [text, pattern]) => {
                like(text.as_str()?, pattern.as_str()?, *escape).into()
            }
            (Self::Regexp(pattern), [text]) => pattern.0.is_match(text.as_str()?).into(),
            (Self::Concat, _) => concat(args)?,
            (Self::Case, [subject, arms @ .., default]) => {
                let arm = arms.chunks(2).find(|arm| null_safe_equals(subject, &arm[0]));
                arm.map_or(default, |arm| &arm[1]).clone()
            }
            (Self::Cast, [value]) => cast(value, ty)?,
            (Self::Item, [list, index]) => {
                list.as_list()?.get(usize::try_from(index.as_int()?).ok()?)?.clone()
            }
            (Self::Array, _) => args.to_vec().into(),
            (&Self::Quantified { comparison, is_any, if_empty }, [subject, lists @ ..]) => {
                let items = lists.iter().flat_map(|it| it.as_list().unwrap_or(slice::from_ref(it)));
                let results = items.map(|item| match subject {
                    Value::Double(_) => comparison.apply(subject, &item.as_double().into()),
                    _ => comparison.apply(subject, item),
                });
                match results.clone().next() {
                    None => if_empty,
                    // An ordering comparison such as `< any` ignores nulls, unlike `= any`.
                    _ if is_any && !comparison.is_equality() => results.flatten().max(),
                    _ => three_valued(is_any, results),
                }?
                .into()
            }
            (Self::Call(function), _) => function.call(ty, args)?,
            _ => unreachable!("{self:?} is not a pure operator of {} arguments", args.len()),
        })
    }
}

/// SQL's `or` if `decisive` is true, and its `and` if it is false, with `None` as null. Stops at
/// the first operand that equals `decisive`.
#[inline]
pub fn three_valued(decisive: bool, operands: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut result = Some(!decisive);
    for operand in operands {
        match operand {
            Some(value) if value == decisive => return operand,
            Some(_) => {}
            None => result = None,
        }
    }
    result
}

/// The longest string that an expression may build; a longer one is null. Otherwise rules that feed
/// one another could double a string without end.
pub(super) const MAX_TEXT_BYTES: usize = 1 << 20;

/// Joins strings. `None` if any is null, or the result would be too long.
pub(super) fn concat(parts: &[Value]) -> Option<Value> {
    let parts = parts.iter().map(Value::as_str);
    let bytes: usize = parts.clone().map(|part| part.map(str::len)).sum::<Option<_>>()?;
    (bytes <= MAX_TEXT_BYTES).then(|| String::from_iter(parts.flatten()).as_str().into())
}

fn null_safe_equals(a: &Value, b: &Value) -> bool {
    Comparison::Equal.apply(a, b).unwrap_or(a.is_null() && b.is_null())
}

/// Converts a value to the type `ty`. `None` if it is text that cannot be parsed as that type.
fn cast(value: &Value, ty: &Type) -> Option<Value> {
    Some(match (value, ty) {
        (_, Type::Text) => java_text(value)?.as_str().into(),
        (Value::Int(number), Type::Int | Type::Long) => wrap_to_type(*number, ty).into(),
        (Value::Int(number), Type::Double) => (*number as f64).into(),
        (Value::Double(number), Type::Int) => i64::from(*number as i32).into(),
        (Value::Double(number), Type::Long) => (*number as i64).into(),
        (Value::Text(text), Type::Int) => i64::from(text.as_str().parse::<i32>().ok()?).into(),
        (Value::Text(text), Type::Long) => text.as_str().trim().parse::<i64>().ok()?.into(),
        (Value::Text(text), Type::Double) => text.as_str().trim().parse::<f64>().ok()?.into(),
        (Value::Text(text), Type::Bool) => {
            text.as_str().trim().to_lowercase().parse::<bool>().ok()?.into()
        }
        _ => value.clone(),
    })
}

/// A scalar as Java prints it, which is what `cast(…, string)` gives in Esper.
pub fn java_text(value: &Value) -> Option<String> {
    Some(match *value {
        Value::Bool(value) => value.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Double(number) if number.is_infinite() => {
            number.to_string().replace("inf", "Infinity")
        }
        Value::Double(number)
            if number == 0.0 || number.is_nan() || (1e-3..1e7).contains(&number.abs()) =>
        {
            format!("{number:?}")
        }
        Value::Double(number) => {
            let text = format!("{number:E}");
            if text.contains('.') { text } else { text.replace('E', ".0E") }
        }
        _ => value.as_str()?.to_owned(),
    })
}

/// SQL's `like`. It backtracks only to the last `%`, so it takes at worst the text's length times
/// the pattern's.
fn like(text: &str, pattern: &str, escape: char) -> bool {
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    let mut retry = None;
    loop {
        let matched = match pattern.next() {
            Some(c) if c == escape => pattern.next().or(Some(c)) == text.next(),
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            None if text.as_str().is_empty() => return true,
            literal => literal == text.next(),
        };
        if !matched {
            let Some((skipped, after)) = &mut retry else { return false };
            if skipped.next().is_none() {
                return false;
            }
            (text, pattern) = (skipped.clone(), after.clone());
        }
    }
}
