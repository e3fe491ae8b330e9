//! Parses the `output`, `order by` and `limit` clauses.

use portent_plan::OutputMode;

use super::{Parse, Parser, hints};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{ExprKind, OutputClause, OutputInterval, OutputRate};

/// The keywords that may follow `output`, each with the mode that it selects.
const MODES: [(&str, OutputMode); 4] = [
    ("all", OutputMode::All),
    ("first", OutputMode::First),
    ("last", OutputMode::Last),
    ("snapshot", OutputMode::Snapshot),
];

impl Parser<'_> {
    pub(super) fn output_clause(&mut self) -> Parse<OutputClause> {
        let mut output_clause = OutputClause::default();
        if self.eat("output") {
            self.with_example(hints::OUTPUT, |p| {
                output_clause.after = p.after("after", Self::output_interval)?;
                output_clause.rate = p.rate(output_clause.after.is_some())?;
                Ok(())
            })?;
        }
        if self.eat("order") {
            self.expect("by")?;
            output_clause.order = self.separated(",", Self::sort_key)?;
        }
        output_clause.limit = self.after("limit", Self::expr)?;
        if output_clause.limit.is_some() {
            output_clause.offset = match self.after(",", Self::expr)? {
                Some(count) => output_clause.limit.replace(count),
                None => self.after("offset", Self::expr)?,
            };
        }
        Ok(output_clause)
    }

    /// Parses an output rate, such as `last every 5 sec and when terminated`. `None` if there is
    /// none and `is_optional` allows that.
    fn rate(&mut self, is_optional: bool) -> Parse<Option<OutputRate>> {
        let mode = MODES.into_iter().find(|(word, _)| self.eat(word)).map(|(_, mode)| mode);
        self.refuse(&[("at", "`output at`")])?;
        let every = self.after("every", Self::output_interval)?;
        let mut terminated = None;
        if self.at("when") || (every.is_some() && self.eat("and")) {
            let start = self.peek().span;
            self.expect("when")?;
            if !self.eat("terminated") || self.at_any(&["and", "then"]) {
                return Err(Diagnostic::unsupported(start, "`output when` with a condition"));
            }
            terminated = Some(self.span_since(start));
        }
        if every.is_some() || terminated.is_some() {
            Ok(Some(OutputRate { mode: mode.unwrap_or(OutputMode::Each), every, terminated }))
        } else if is_optional && mode.is_none() {
            Ok(None)
        } else {
            Err(self.expected("`every` or `when terminated`"))
        }
    }

    /// Parses a period such as `5 sec`, or a count such as `10 events`.
    fn output_interval(&mut self) -> Parse<OutputInterval> {
        let amount = self.unary()?;
        if matches!(amount.kind, ExprKind::Period(_)) {
            return Ok(OutputInterval::Time(amount));
        }
        self.expect("events").map(|()| OutputInterval::Rows(amount))
    }
}
