//! Comparisons of one field with constants. Most filters have this form, and are evaluated here
//! without calling a closure.

use std::ops::RangeInclusive;

use portent_event::{Text, Type, Value};
use portent_plan::{Comparison, Expr, Op};

use super::text_set::TextSet;
use crate::collections::{Chunk, Selection};

/// The longest `in` list that is handled here, since a [`TextSet`]'s size grows with the square of
/// the list's length.
const MAX_IN_LIST_LEN: usize = 32;

/// A test of one field against constants.
pub(crate) struct FieldPredicate {
    /// The field's position in the row.
    pub(crate) slot: usize,
    pub(crate) wanted: Accepted,
}

/// The values that a [`FieldPredicate`] accepts. Ranges include both ends.
#[repr(u8)]
pub(crate) enum Accepted {
    Text(Text),
    AnyText(Box<TextSet>),
    Double { least: f64, most: f64 },
    Integer { least: i64, most: i64 },
}

impl FieldPredicate {
    /// `None` unless the condition compares one field with constants in a supported way.
    pub(crate) fn new(expr: &Expr) -> Option<Self> {
        if let (Op::In, [subject, list @ ..]) = (&expr.op, &*expr.args) {
            let Op::Field(slot) = subject.op else { return None };
            let texts: Box<[Text]> = list.iter().map(text).collect::<Option<_>>()?;
            let wanted = match &*texts {
                [only] => Accepted::Text(only.clone()),
                _ if texts.len() > MAX_IN_LIST_LEN => return None,
                _ => Accepted::AnyText(TextSet::new(texts.into_iter().map(|it| (it, 1))).into()),
            };
            return Some(Self { slot, wanted });
        }
        let (slot, comparison, other) = expr.as_field_comparison()?;
        let wanted = match other.as_const()? {
            Value::Text(text) if comparison == Comparison::Equal => Accepted::Text(text.clone()),
            Value::Double(limit) if other.ty == Type::Double => {
                let (least, most) = doubles_satisfying(comparison, *limit)?.into_inner();
                Accepted::Double { least, most }
            }
            Value::Int(limit) if matches!(other.ty, Type::Int | Type::Long) => {
                let (least, most) = integers_satisfying(comparison, *limit)?.into_inner();
                Accepted::Integer { least, most }
            }
            _ => return None,
        };
        Some(Self { slot, wanted })
    }

    /// Removes from `selection` the positions of the chunk's rows that fail the test. The loop is
    /// compiled separately for each kind of test.
    pub(crate) fn narrow(&self, selection: &mut Selection, chunk: &Chunk) {
        macro_rules! for_each_kind {
            ($($kind:ident),+) => {
                match &self.wanted {
                    $(Accepted::$kind { .. } => selection.retain(|at| self.holds(chunk.values[at])),)+
                }
            };
        }
        for_each_kind!(Text, AnyText, Double, Integer)
    }

    /// Whether a row passes. A null field does not.
    #[inline(always)]
    pub(crate) fn holds(&self, row: &[Value]) -> bool {
        match (&self.wanted, &row[self.slot]) {
            (Accepted::Text(wanted), value) => matches!(value, Value::Text(text) if text == wanted),
            (Accepted::AnyText(list), value) => list.bits_of(value) != 0,
            (Accepted::Double { least, most }, value) => {
                value.as_double().is_some_and(|number| (*least <= number) & (number <= *most))
            }
            (Accepted::Integer { least, most }, Value::Int(number)) => {
                (least <= number) & (number <= most)
            }
            _ => false,
        }
    }
}

/// The text of a constant. `None` for any other expression.
fn text(expr: &Expr) -> Option<Text> {
    if let Value::Text(text) = expr.as_const()? { Some(text.clone()) } else { None }
}

/// The doubles that satisfy a comparison with `limit`. `None` unless they form one range.
pub(super) fn doubles_satisfying(op: Comparison, limit: f64) -> Option<RangeInclusive<f64>> {
    Some(match op {
        _ if !limit.is_finite() => return None,
        Comparison::Greater => limit.next_up()..=f64::INFINITY,
        Comparison::GreaterOrEqual => limit..=f64::INFINITY,
        Comparison::Less => f64::NEG_INFINITY..=limit.next_down(),
        Comparison::LessOrEqual => f64::NEG_INFINITY..=limit,
        Comparison::Equal => limit..=limit,
        Comparison::NotEqual => return None,
    })
}

/// The integers that satisfy a comparison with `limit`. `None` unless they form one range.
fn integers_satisfying(comparison: Comparison, limit: i64) -> Option<RangeInclusive<i64>> {
    Some(match comparison {
        Comparison::Greater => limit.checked_add(1)?..=i64::MAX,
        Comparison::GreaterOrEqual => limit..=i64::MAX,
        Comparison::Less => i64::MIN..=limit.checked_sub(1)?,
        Comparison::LessOrEqual => i64::MIN..=limit,
        Comparison::Equal => limit..=limit,
        Comparison::NotEqual => return None,
    })
}
