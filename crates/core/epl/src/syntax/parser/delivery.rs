//! `output`, `order by` and `limit`.

use portent_plan::OutputMode;

use super::{Parse, Parser, hints};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{Delivery, ExprKind, Rate, Stretch};

const PICKS: [(&str, OutputMode); 4] = [
    ("all", OutputMode::All),
    ("first", OutputMode::First),
    ("last", OutputMode::Last),
    ("snapshot", OutputMode::Snapshot),
];

impl Parser<'_> {
    pub(super) fn delivery(&mut self) -> Parse<Delivery> {
        let mut delivery = Delivery::default();
        if self.eat("output") {
            self.shaped(hints::OUTPUT, |p| {
                delivery.after = p.after("after", Self::stretch)?;
                delivery.rate = p.rate(delivery.after.is_some())?;
                Ok(())
            })?;
        }
        if self.eat("order") {
            self.expect("by")?;
            delivery.order = self.separated(",", Self::sort_key)?;
        }
        delivery.limit = self.after("limit", Self::expr)?;
        if delivery.limit.is_some() {
            delivery.offset = match self.after(",", Self::expr)? {
                Some(count) => delivery.limit.replace(count),
                None => self.after("offset", Self::expr)?,
            };
        }
        Ok(delivery)
    }

    /// `last every 5 sec and when terminated`
    fn rate(&mut self, is_optional: bool) -> Parse<Option<Rate>> {
        let pick = PICKS.into_iter().find(|(word, _)| self.eat(word)).map(|(_, pick)| pick);
        self.refuse(&[("at", "`output at`")])?;
        let every = self.after("every", Self::stretch)?;
        let mut at_end = None;
        if self.at("when") || (every.is_some() && self.eat("and")) {
            let start = self.peek().span;
            self.expect("when")?;
            if !self.eat("terminated") || self.at_any(&["and", "then"]) {
                return Err(Diagnostic::unsupported(start, "`output when` with a condition"));
            }
            at_end = Some(self.since(start));
        }
        if every.is_some() || at_end.is_some() {
            Ok(Some(Rate { pick: pick.unwrap_or(OutputMode::Each), every, at_end }))
        } else if is_optional && pick.is_none() {
            Ok(None)
        } else {
            Err(self.expected("`every` or `when terminated`"))
        }
    }

    fn stretch(&mut self) -> Parse<Stretch> {
        let amount = self.unary()?;
        if matches!(amount.kind, ExprKind::Period(_)) {
            return Ok(Stretch::Time(amount));
        }
        self.expect("events").map(|()| Stretch::Rows(amount))
    }
}
