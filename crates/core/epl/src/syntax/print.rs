//! Operator precedence, and the printing of expressions as Esper spells them. A column that has no
//! alias is named by its printed expression.

use std::fmt::{Display, Formatter, Result};

use portent_event::Value;
use portent_plan::{Arithmetic, java_text};

use super::ast::{Call, Column, Expr, ExprKind, InfixOp, Test};

impl InfixOp {
    /// The operator's precedence. A higher number binds tighter.
    pub(super) fn precedence(self) -> u8 {
        match self {
            Self::Or => 1,
            Self::And => 2,
            Self::Bitwise(_) => 3,
            Self::Compare(comparison) if comparison.is_equality() => EQUALITY,
            Self::Compare(_) => RELATION,
            Self::Concat => 7,
            Self::Arithmetic(Arithmetic::Add | Arithmetic::Subtract) => 8,
            Self::Arithmetic(_) => PRODUCT,
        }
    }

    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Self::Or => " or ",
            Self::And => " and ",
            Self::Bitwise(operator) => operator.symbol(),
            Self::Compare(operator) => operator.symbol(),
            Self::Concat => "||",
            Self::Arithmetic(operator) => operator.symbol(),
        }
    }
}

/// The precedence of `not`.
pub(super) const NOT: u8 = 4;
/// The precedence of `=`, `!=` and `is`.
pub(super) const EQUALITY: u8 = 5;
/// The precedence of `<`, `in`, `between` and the like.
pub(super) const RELATION: u8 = 6;
/// The precedence of `*`, `/`, `%` and negation.
const PRODUCT: u8 = 9;
/// The precedence of expressions that never need parentheses, such as names and calls.
const ATOM: u8 = 10;

impl Expr {
    fn precedence(&self) -> u8 {
        match &self.kind {
            ExprKind::Operator(operator, _) => operator.precedence(),
            ExprKind::Case { .. } => 0,
            ExprKind::Not(_) => NOT,
            ExprKind::Test { test: Test::Is, .. } => EQUALITY,
            ExprKind::Test { .. } => RELATION,
            ExprKind::Negate(_) => PRODUCT,
            _ => ATOM,
        }
    }
}

/// Displays operands with a separator between them. An operand whose precedence is below the third
/// field is put in parentheses.
struct Separated<'a>(&'a [Expr], &'a str, u8);

impl Display for Separated<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Self(operands, separator, level) = *self;
        for (index, operand) in operands.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { separator })?;
            if operand.precedence() < level {
                write!(f, "({operand})")?;
            } else {
                operand.fmt(f)?;
            }
        }
        Ok(())
    }
}

/// Displays an expression, in parentheses if its precedence is below `level`.
fn operand(expr: &Expr, level: u8) -> Separated<'_> {
    Separated(std::slice::from_ref(expr), "", level)
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let level = self.precedence();
        match &self.kind {
            ExprKind::Literal(Value::Text(text), _) => write!(f, "\"{text}\""),
            ExprKind::Literal(value, _) => {
                f.write_str(java_text(value).as_deref().unwrap_or("null"))
            }
            ExprKind::Name(name) if name.eq_ignore_ascii_case("current_timestamp") => {
                f.write_str("current_timestamp()")
            }
            ExprKind::Name(name) => f.write_str(name),
            ExprKind::Star => f.write_str("*"),
            ExprKind::Period(parts) => {
                let parts = parts.iter().map(|(amount, unit)| format!("{amount} {}", unit.name));
                f.write_str(&parts.collect::<Vec<_>>().join(" "))
            }
            ExprKind::Member(owner, name) => write!(f, "{owner}.{}", name.text),
            ExprKind::Index(list, index) => write!(f, "{list}[{}]", Separated(index, ",", 0)),
            ExprKind::Array(items) => write!(f, "{{{}}}", Separated(items, ",", 0)),
            ExprKind::Subquery(select) => match &select.columns[..] {
                [Column::Value(_, Some(alias))] => f.write_str(&alias.text),
                [Column::Value(value, None)] => value.fmt(f),
                _ => f.write_str("subselect"),
            },
            ExprKind::Exists(_) => f.write_str("subselect"),
            ExprKind::Call(call) => call.fmt(f),
            ExprKind::Cast(value, ty) => write!(f, "cast({value},{})", ty.text),
            ExprKind::Negate(value) => write!(f, "-1*{}", operand(value, level)),
            ExprKind::Not(value) => write!(f, "not {}", operand(value, level)),
            ExprKind::Operator(operator, all) => Separated(all, operator.symbol(), level).fmt(f),
            ExprKind::Test { test, negated, operands } => {
                let not = if *negated { "not " } else { "" };
                let rest = |separator| Separated(&operands[1..], separator, level);
                operand(&operands[0], level).fmt(f)?;
                match test {
                    Test::Is => write!(f, " is {not}{}", rest("")),
                    Test::In => write!(f, " {not}in ({})", rest(",")),
                    Test::Between => write!(f, " {not}between {}", rest(" and ")),
                    Test::Range(bounds) => {
                        let open = if bounds.includes_low { '[' } else { '(' };
                        let close = if bounds.includes_high { ']' } else { ')' };
                        write!(f, " {not}in {open}{}{close}", rest(":"))
                    }
                    Test::Like => write!(f, " {not}like {}", rest(" escape ")),
                    Test::Regexp => write!(f, " {not}regexp {}", rest("")),
                    Test::Quantified { comparison, is_any } => {
                        let word = if *is_any { "any" } else { "all" };
                        write!(f, "{}{word}({})", comparison.symbol(), rest(","))
                    }
                }
            }
            ExprKind::Case { subject, arms, otherwise } => {
                f.write_str("case")?;
                subject.iter().try_for_each(|subject| write!(f, " {subject}"))?;
                arms.iter().try_for_each(|(when, then)| write!(f, " when {when} then {then}"))?;
                otherwise.iter().try_for_each(|value| write!(f, " else {value}"))?;
                f.write_str(" end")
            }
        }
    }
}

impl Display for Call {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match &self.receiver {
            Some(receiver) => write!(f, "{}.{}(", operand(receiver, ATOM), self.name.text)?,
            None => write!(f, "{}(", self.name.text.to_lowercase())?,
        }
        f.write_str(if self.distinct { "distinct " } else { "" })?;
        Separated(&self.args, ",", 0).fmt(f)?;
        self.filter.iter().try_for_each(|filter| write!(f, ",filter:{filter}"))?;
        f.write_str(")")
    }
}
