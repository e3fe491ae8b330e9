//! Tests of one field against constants. They are most of all filters, and need no call.

use std::ops::RangeInclusive;

use portent_event::{Text, Type, Value};
use portent_plan::{Comparison, Expr, Op};

use super::Texts;
use crate::stretch::{Selection, Stretch};

/// The table for a list grows with the square of its length.
const SHORT_LIST: usize = 32;

pub(crate) struct FieldTest {
    pub(crate) slot: usize,
    pub(crate) wanted: Wanted,
}

#[repr(u8)]
pub(crate) enum Wanted {
    Text(Text),
    AnyText(Box<Texts>),
    Double { least: f64, most: f64 },
    Whole { least: i64, most: i64 },
}

impl FieldTest {
    pub(crate) fn new(expr: &Expr) -> Option<Self> {
        if let (Op::In, [subject, list @ ..]) = (&expr.op, &*expr.args) {
            let Op::Field(slot) = subject.op else { return None };
            let texts: Box<[Text]> = list.iter().map(text).collect::<Option<_>>()?;
            let wanted = match &*texts {
                [only] => Wanted::Text(only.clone()),
                _ if texts.len() <= SHORT_LIST => {
                    Wanted::AnyText(Box::new(Texts::new(texts.into_iter().map(|text| (text, 1)))))
                }
                _ => return None,
            };
            return Some(Self { slot, wanted });
        }
        let (slot, comparison, other) = expr.as_field_comparison()?;
        let wanted = match other.as_const()? {
            Value::Text(text) if comparison == Comparison::Equal => Wanted::Text(text.clone()),
            Value::Double(limit) if other.ty == Type::Double => {
                let (least, most) = doubles_that_are(comparison, *limit)?.into_inner();
                Wanted::Double { least, most }
            }
            Value::Int(limit) if matches!(other.ty, Type::Int | Type::Long) => {
                let (least, most) = wholes_that_are(comparison, *limit)?.into_inner();
                Wanted::Whole { least, most }
            }
            _ => return None,
        };
        Some(Self { slot, wanted })
    }

    /// Keeps the places whose rows pass. There is a loop for each kind of test.
    pub(crate) fn narrow(&self, places: &mut Selection, stretch: &Stretch) {
        macro_rules! for_each_kind {
            ($($kind:ident),+) => {
                match &self.wanted {
                    $(Wanted::$kind { .. } => places.retain(|place| self.holds(stretch.rows[place])),)+
                }
            };
        }
        for_each_kind!(Text, AnyText, Double, Whole)
    }

    /// A null field fails.
    #[inline(always)]
    pub(crate) fn holds(&self, row: &[Value]) -> bool {
        match (&self.wanted, &row[self.slot]) {
            (Wanted::Text(wanted), value) => matches!(value, Value::Text(text) if text == wanted),
            (Wanted::AnyText(list), value) => list.bits_of(value) != 0,
            (Wanted::Double { least, most }, value) => {
                value.as_double().is_some_and(|number| (*least <= number) & (number <= *most))
            }
            (Wanted::Whole { least, most }, Value::Int(number)) => {
                (least <= number) & (number <= most)
            }
            _ => false,
        }
    }
}

fn text(expr: &Expr) -> Option<Text> {
    if let Value::Text(text) = expr.as_const()? { Some(text.clone()) } else { None }
}

/// None unless they make one range.
pub(super) fn doubles_that_are(comparison: Comparison, limit: f64) -> Option<RangeInclusive<f64>> {
    Some(match comparison {
        _ if !limit.is_finite() => return None,
        Comparison::Greater => limit.next_up()..=f64::INFINITY,
        Comparison::GreaterOrEqual => limit..=f64::INFINITY,
        Comparison::Less => f64::NEG_INFINITY..=limit.next_down(),
        Comparison::LessOrEqual => f64::NEG_INFINITY..=limit,
        Comparison::Equal => limit..=limit,
        Comparison::NotEqual => return None,
    })
}

fn wholes_that_are(comparison: Comparison, limit: i64) -> Option<RangeInclusive<i64>> {
    Some(match comparison {
        Comparison::Greater => limit.checked_add(1)?..=i64::MAX,
        Comparison::GreaterOrEqual => limit..=i64::MAX,
        Comparison::Less => i64::MIN..=limit.checked_sub(1)?,
        Comparison::LessOrEqual => i64::MIN..=limit,
        Comparison::Equal => limit..=limit,
        Comparison::NotEqual => return None,
    })
}
