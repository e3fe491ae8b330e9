//! Parses the `match_recognize` clause.

use portent_event::Type;
use portent_plan::AfterMatchSkip;

use super::{Parse, Parser};
use crate::syntax::ast::{Column, Count, Expr, ExprKind, Recognize, RowPattern};

impl Parser<'_> {
    /// Parses the parenthesised clause after `match_recognize`.
    pub(super) fn recognize(&mut self) -> Parse<Box<Recognize>> {
        self.enclosed(["(", ")"], |p| {
            let partition = p.after("partition", |p| {
                p.expect("by")?;
                p.separated(",", Self::expr)
            })?;
            p.expect("measures")?;
            let measures = p.separated(",", |p| {
                let value = p.expr()?;
                p.expect("as")?;
                Ok(Column::Value(value, Some(p.any_word("the measure's name")?)))
            })?;
            let (all_matches, skip) = (p.eat_all(&["all", "matches"]), p.skip()?);
            p.expect("pattern")?;
            let start = p.peek().span;
            let pattern = p.enclosed(["(", ")"], Self::alternatives)?;
            let pattern_span = p.span_since(start);
            let interval = p.after("interval", Self::unary)?;
            let or_terminated = interval.is_some() && p.eat_all(&["or", "terminated"]);
            let definitions = p.after("define", |p| {
                p.separated(",", |p| {
                    let name = p.name("a variable")?;
                    p.expect("as")?;
                    Ok((name, p.expr()?))
                })
            })?;
            Ok(Box::new(Recognize {
                partition_by: partition.unwrap_or_default(),
                measures,
                all_matches,
                skip,
                pattern,
                pattern_span,
                interval,
                or_terminated,
                definitions: definitions.unwrap_or_default(),
            }))
        })
    }

    /// Parses the optional `after match skip …` clause.
    fn skip(&mut self) -> Parse<AfterMatchSkip> {
        if !self.eat_all(&["after", "match", "skip"]) || self.eat_all(&["past", "last", "row"]) {
            Ok(AfterMatchSkip::PastLastRow)
        } else if self.eat_all(&["to", "next", "row"]) {
            Ok(AfterMatchSkip::ToNextRow)
        } else if self.eat_all(&["to", "current", "row"]) {
            Ok(AfterMatchSkip::ToCurrentRow)
        } else {
            Err(self.expected("`past last row`, `to next row` or `to current row`"))
        }
    }

    /// Parses sequences separated by `|`, such as `A B | C`.
    fn alternatives(&mut self) -> Parse<RowPattern> {
        let sequence = |p: &mut Self| {
            let mut parts = vec![p.quantified()?];
            while p.at_name() || p.at("(") {
                parts.push(p.quantified()?);
            }
            Ok(RowPattern::Sequence(parts))
        };
        self.nested(|p| {
            p.deepen()?;
            p.separated("|", sequence).map(RowPattern::Alternatives)
        })
    }

    /// Parses a pattern variable or a group, with its optional quantifier: `A`, `A+?`, `(A B){2,}`.
    fn quantified(&mut self) -> Parse<RowPattern> {
        let mut part = if self.eat("match_recognize_permute") {
            let parts = self.enclosed(["(", ")"], |p| p.separated(",", Self::alternatives))?;
            RowPattern::Permutations(parts)
        } else if self.at("(") {
            self.enclosed(["(", ")"], Self::alternatives)?
        } else {
            RowPattern::Variable(self.name("a variable")?)
        };
        let span = self.peek().span;
        let one = || Some(Expr { kind: ExprKind::Literal(1.into(), Type::Int), span });
        let counts = [("*", None, None), ("+", one(), None), ("?", None, one())];
        if let Some((_, min, max)) = counts.into_iter().find(|(symbol, ..)| self.eat(symbol)) {
            part = self.repeating(part, Count::Range(min, max));
        }
        if let Some(count) = self.count(["{", "}"], ",")? {
            part = self.repeating(part, count);
        }
        Ok(part)
    }

    /// Wraps `child` in a [`RowPattern::Repeat`], and consumes the optional `?` that makes it
    /// reluctant (match as few rows as possible).
    fn repeating(&mut self, child: RowPattern, count: Count) -> RowPattern {
        let (child, count) = (Box::new(child), Box::new(count));
        RowPattern::Repeat { child, count, is_reluctant: self.eat("?") }
    }
}
