//! `output`, `order by`, `limit` and `distinct`.

use portent_event::Type;
use portent_plan::{OutputClause, OutputInterval, OutputRate, SortKey};

use super::output::Column;
use super::scope::{Place, Scope};
use super::{Check, all};
use crate::syntax::ast::{self, ExprKind, Select};

impl Scope<'_, '_> {
    /// None if results go out as they come.
    pub(super) fn delivery(
        &mut self,
        select: &Select,
        columns: &[Column],
    ) -> Check<Option<OutputClause>> {
        let ast::Delivery { after, rate, order, offset, limit } = &select.delivery;
        let order = all(order.iter().map(|key| self.sort_key(key, columns)));
        let after = after.as_ref().map(|after| self.stretch(after, 0)).transpose();
        let rate = rate.as_ref().map(|rate| self.rate(rate)).transpose();
        let offset = offset.as_ref().map_or(Ok(0), |offset| self.count(offset, 0, "an offset"));
        let limit =
            limit.as_ref().map(|limit| self.constant(limit, &Type::Long, "a limit")).transpose()?;
        // A negative limit is none.
        let limit = limit.and_then(|limit| usize::try_from(limit.as_int()?).ok());
        let delivery = OutputClause {
            after: after?,
            rate: rate?,
            order: order?,
            offset: offset?,
            limit,
            distinct: select.distinct,
        };
        Ok((delivery.arranges() || delivery.has_state()).then_some(delivery))
    }

    /// A column's name stands for its value, also inside an expression.
    fn sort_key(&mut self, key: &ast::SortKey, columns: &[Column]) -> Check<SortKey> {
        let named = columns
            .iter()
            .find(|it| matches!(&key.value.kind, ExprKind::Name(name) if *name == it.name.text));
        let value = match named {
            Some(column) => column.value.clone(),
            None => {
                self.aliases =
                    columns.iter().map(|it| (it.name.text.clone(), it.value.clone())).collect();
                let value = self.at(Place::Select, |scope| scope.expr(&key.value));
                self.aliases.clear();
                value?
            }
        };
        Ok(SortKey { value, descending: key.descending })
    }

    fn rate(&mut self, ast::Rate { pick, every, at_end }: &ast::Rate) -> Check<OutputRate> {
        if let Some(span) = at_end.filter(|_| self.context.is_none()) {
            let message = "this rule has no context that could end".to_owned();
            return self.fail(
                "unknown-context",
                span,
                message,
                "put `context Name` before `select`",
            );
        }
        let every = every.as_ref().map(|every| self.stretch(every, 1)).transpose()?;
        Ok(OutputRate { mode: *pick, every, at_end: at_end.is_some() })
    }

    fn stretch(&mut self, written: &ast::Stretch, least: usize) -> Check<OutputInterval> {
        match written {
            ast::Stretch::Rows(count) => {
                self.count(count, least, "a number of events").map(OutputInterval::Rows)
            }
            ast::Stretch::Time(period) => {
                self.period(period, "the period").map(OutputInterval::Time)
            }
        }
    }
}
