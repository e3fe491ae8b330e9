//! Parses event patterns. The operators, from lowest to highest precedence, are `->`, `or`, `and`,
//! `until`, `every` and `not`, and the guards `where` and `while`.

use super::{Parse, Parser};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Count, Expr, Filter, Pattern, PatternKind};

impl Parser<'_> {
    pub(super) fn pattern(&mut self) -> Parse<Pattern> {
        let and = |p: &mut Self| p.chain("and", PatternKind::And, Self::repeat);
        let or = |p: &mut Self| p.chain("or", PatternKind::Or, and);
        let pattern = self.nested(|p| {
            // Count a nested pattern as two levels, as it takes far more stack than an expression.
            p.deepen()?;
            p.chain("->", PatternKind::FollowedBy, or)
        })?;
        if self.at_all(&["-", "["]) {
            return Err(Diagnostic::unsupported(self.peek().span, "the limit in `-[n]>`"));
        }
        Ok(pattern)
    }

    /// Builds a pattern node that spans from `start` to the last consumed token.
    fn pattern_since(&self, start: Span, kind: PatternKind) -> Pattern {
        Pattern { kind, span: self.span_since(start) }
    }

    /// Parses operands separated by `operator`. Returns a single operand unchanged, and wraps
    /// several in the node that `kind` builds.
    fn chain(
        &mut self,
        operator: &'static str,
        kind: fn(Vec<Pattern>) -> PatternKind,
        operand: impl FnMut(&mut Self) -> Parse<Pattern>,
    ) -> Parse<Pattern> {
        let start = self.peek().span;
        let mut operands = self.separated(operator, operand)?;
        Ok(match operands.len() {
            1 => operands.remove(0),
            _ => self.pattern_since(start, kind(operands)),
        })
    }

    /// Parses a pattern with an optional count and `until`, such as `[2:] a=A until b=B`.
    fn repeat(&mut self) -> Parse<Pattern> {
        let start = self.peek().span;
        let count = self.count(["[", "]"], ":")?;
        let child = self.qualified()?;
        let until = self.after("until", Self::qualified)?;
        Ok(self.repeated(start, child, count, until))
    }

    /// Wraps `child` in a [`PatternKind::Repeat`]. Returns it unchanged if `count` and `until` are
    /// both `None`.
    fn repeated(
        &self,
        start: Span,
        child: Pattern,
        count: Option<Count>,
        until: Option<Pattern>,
    ) -> Pattern {
        if count.is_none() && until.is_none() {
            return child;
        }
        let count = Box::new(count.unwrap_or(Count::Range(None, None)));
        let (child, until) = (Box::new(child), until.map(Box::new));
        self.pattern_since(start, PatternKind::Repeat { child, count, until })
    }

    /// Parses a number of repetitions, such as `[3]`, `[2:5]` or `{2,5}`, if one comes next.
    pub(super) fn count(
        &mut self,
        [open, close]: [&'static str; 2],
        separator: &'static str,
    ) -> Parse<Option<Count>> {
        let bound = |p: &mut Self| (!p.at_any(&[separator, close])).then(|| p.expr()).transpose();
        let count = |p: &mut Self| match (bound(p)?, p.eat(separator)) {
            (low, true) => Ok(Count::Range(low, bound(p)?)),
            (Some(count), false) => Ok(Count::Exactly(count)),
            (None, false) => Err(p.expected("a count")),
        };
        self.at(open).then(|| self.enclosed([open, close], count)).transpose()
    }

    /// Parses a pattern with an optional `every`, `every-distinct(key)` or `not` before it.
    fn qualified(&mut self) -> Parse<Pattern> {
        let start = self.peek().span;
        let operand = |p: &mut Self| -> Parse<Box<Pattern>> {
            let start = p.peek().span;
            let count = p.count(["[", "]"], ":")?;
            let child = p.guarded()?;
            Ok(Box::new(p.repeated(start, child, count, None)))
        };
        let kind = if self.eat_all(&["every", "-", "distinct"]) {
            let distinct = self.enclosed(["(", ")"], |p| p.separated(",", Self::expr))?;
            PatternKind::Every { distinct, child: operand(self)? }
        } else if self.eat("every") {
            PatternKind::Every { distinct: Vec::new(), child: operand(self)? }
        } else if self.eat("not") {
            PatternKind::Not(operand(self)?)
        } else {
            return self.guarded();
        };
        Ok(self.pattern_since(start, kind))
    }

    /// Parses a pattern with an optional guard after it: `where timer:within(5 sec)` or `while
    /// (condition)`.
    fn guarded(&mut self) -> Parse<Pattern> {
        let start = self.peek().span;
        let inner =
            if self.at("(") { self.enclosed(["(", ")"], Self::pattern) } else { self.atom() };
        let child = Box::new(inner?);
        let kind = if self.eat("while") {
            PatternKind::While { child, condition: self.argument()? }
        } else if !self.eat("where") {
            return Ok(*child);
        } else if !self.eat_all(&["timer", ":"]) {
            return Err(self.expected("`timer:within(…)`").help(
                "a condition on an event goes in parentheses after its type, as in `b=Fill(qty > 5)`",
            ));
        } else if self.eat("withinmax") {
            self.enclosed(["(", ")"], |p| {
                let period = p.expr()?;
                p.expect(",")?;
                Ok(PatternKind::Within { child, period, max: Some(p.expr()?) })
            })?
        } else {
            self.expect("within")?;
            PatternKind::Within { child, period: self.argument()?, max: None }
        };
        Ok(self.pattern_since(start, kind))
    }

    /// Parses `timer:interval(…)`, or one step such as `a=Type(conditions)`.
    fn atom(&mut self) -> Parse<Pattern> {
        let start = self.peek().span;
        let kind = if self.eat_all(&["timer", ":"]) {
            self.refuse(&[("at", "`timer:at`"), ("schedule", "`timer:schedule`")])?;
            self.expect("interval")?;
            PatternKind::Interval(self.argument()?)
        } else {
            let alias = self.name_before("=")?;
            let filter = self.filter()?;
            self.refuse(&[("@", "`@consume`")])?;
            PatternKind::Filter(Filter { alias, ..filter })
        };
        Ok(self.pattern_since(start, kind))
    }

    /// Parses one expression in parentheses.
    fn argument(&mut self) -> Parse<Expr> {
        self.enclosed(["(", ")"], Self::expr)
    }
}
