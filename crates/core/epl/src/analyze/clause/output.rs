//! Plans `output`, `order by`, `limit` and `distinct`.

use portent_event::Type;
use portent_plan::{OutputClause, OutputInterval, OutputRate, SortKey};

use crate::analyze::clause::select_list::Column;
use crate::analyze::scope::ClauseKind;
use crate::analyze::{Check, RulePlanner, try_all};
use crate::syntax::ast::{self, ExprKind, Select};

impl RulePlanner<'_, '_> {
    /// Plans `output`, `order by`, `limit` and `distinct`. `None` if the rule has none of them, so
    /// that results are sent at once.
    pub(crate) fn output_clause(
        &mut self,
        select: &Select,
        columns: &[Column],
    ) -> Check<Option<OutputClause>> {
        let ast::OutputClause { after, rate, order, offset, limit } = &select.output;
        let order = try_all(order.iter().map(|key| self.sort_key(key, columns)));
        let after = after.as_ref().map(|after| self.interval(after, 0)).transpose();
        let rate = rate.as_ref().map(|rate| self.rate(rate)).transpose();
        let offset = offset
            .as_ref()
            .map_or(Ok(0), |offset| self.exprs.constant_count(offset, 0, "an offset"));
        let constant = |limit| self.exprs.constant(limit, &Type::Long, "a limit");
        let limit = limit.as_ref().map(constant).transpose()?;
        // A negative limit means no limit.
        let limit = limit.and_then(|limit| usize::try_from(limit.as_int()?).ok());
        let (after, rate, order, offset) = (after?, rate?, order?, offset?);
        let clause = OutputClause { after, rate, order, offset, limit, distinct: select.distinct };
        Ok((clause.sorts_or_trims() || clause.has_state()).then_some(clause))
    }

    /// Checks one key of `order by`, in which a selected column's name stands for its value, even
    /// inside an expression.
    fn sort_key(&mut self, key: &ast::SortKey, columns: &[Column]) -> Check<SortKey> {
        let ast::SortKey { value: written, descending } = key;
        let is_named =
            |it: &&Column| matches!(&written.kind, ExprKind::Name(name) if *name == it.name.text);
        if let Some(column) = columns.iter().find(is_named) {
            return Ok(SortKey { value: column.value.clone(), descending: *descending });
        }
        self.exprs.scope.column_aliases =
            columns.iter().map(|it| (it.name.text.clone(), it.value.clone())).collect();
        let value = self.exprs.in_clause(ClauseKind::Select, |it| it.expr(written));
        self.exprs.scope.column_aliases.clear();
        Ok(SortKey { value: value?, descending: *descending })
    }

    /// Checks the mode and interval of `output`, such as `last every 5 sec`.
    fn rate(&mut self, written: &ast::OutputRate) -> Check<OutputRate> {
        let ast::OutputRate { mode, every, terminated } = written;
        if let Some(span) = terminated.filter(|_| self.cx.context.is_none()) {
            let message = "this rule has no context that could end";
            let help = "put `context Name` before `select`";
            return self.cx.fail("unknown-context", span, message, help);
        }
        let every = every.as_ref().map(|every| self.interval(every, 1)).transpose()?;
        Ok(OutputRate { mode: *mode, every, when_terminated: terminated.is_some() })
    }

    /// Checks an interval of `output`: a period, or a number of rows that is at least `least`.
    fn interval(&mut self, written: &ast::OutputInterval, least: usize) -> Check<OutputInterval> {
        match written {
            ast::OutputInterval::Rows(count) => self
                .exprs
                .constant_count(count, least, "a number of events")
                .map(OutputInterval::Rows),
            ast::OutputInterval::Time(period) => {
                self.exprs.period(period, "the period").map(OutputInterval::Time)
            }
        }
    }
}
