//! Plans the clauses of `select` other than `from`, and fixes the order in which they are checked.

mod group_by;
mod output;
pub(crate) mod select_list;

use portent_plan::{Clause, Expr, Op, OutputSpec, WindowSpec};

use crate::analyze::expr::source_text::results_mut;
use crate::analyze::scope::ClauseKind;
use crate::analyze::{Check, ExprChecker, RulePlanner};
use crate::syntax::ast::{self, Column, Select};

impl RulePlanner<'_, '_> {
    /// Plans every clause of a `select` but `from`.
    pub(crate) fn clauses(&mut self, select: &Select) -> Check<(WindowSpec, OutputSpec)> {
        self.clauses_with(select, &select.filter)
    }

    /// Like [`Self::clauses`], but uses `written` in place of the statement's own `where`. This
    /// lets `match_recognize` move the `where` into its input's filter.
    pub(crate) fn clauses_with(
        &mut self,
        select: &Select,
        written: &Option<ast::Expr>,
    ) -> Check<(WindowSpec, OutputSpec)> {
        let filter = self.exprs.in_clause(ClauseKind::Where, |it| it.optional_condition(written));
        let levels =
            self.in_clause(ClauseKind::Row("`group by`"), |it| it.group_by(&select.group_by));
        let columns = self.in_clause(ClauseKind::Select, |it| it.columns(&select.columns));
        let having =
            self.exprs.in_clause(ClauseKind::Select, |it| it.optional_condition(&select.having));
        let mut columns = columns?;
        let output_clause = self.output_clause(select, &columns);
        select.insert.iter().try_for_each(|insert| self.rename(&mut columns, insert))?;
        let output = self.output(columns, select.insert.as_ref().map(|insert| &insert.ty))?;
        let mut output = OutputSpec { having: having?, clause: output_clause?, ..output };
        output.streams = select.streams;
        self.text.filter = self.exprs.condition_texts(written, Clause::Where);
        self.text.having = self.exprs.condition_texts(&select.having, Clause::Having);
        let written_windows = &select.from.windows.parts;
        if let Some((first, last)) = written_windows.first().zip(written_windows.last()) {
            self.text.window = format!("#{}", self.cx.quote(first.span.to(last.span)));
        }
        let ExprChecker { windows, is_composed, group_by, accumulators, priors, .. } = &self.exprs;
        let mut windowing = WindowSpec {
            width: self.row().width,
            priors: priors.clone(),
            windows: if *is_composed { Default::default() } else { windows.clone() },
            filter: filter?,
            grouped: !group_by.is_empty(),
            group_by: group_by.clone(),
            rollup_levels: levels?,
            accumulators: accumulators.clone(),
            ..WindowSpec::default()
        };
        self.read_keys_from_partition(&mut output);
        output.per_group = self.is_per_group(select, &output);
        if !windowing.rollup_levels.is_empty() {
            self.read_keys_by_level(&mut output)?;
        } else if !output.per_group && windowing.accumulators.is_empty() && !output.has_state() {
            (windowing.grouped, windowing.group_by) = (false, Vec::new());
        }
        Ok((windowing, output))
    }

    /// In a dynamic context (one whose partitions begin and end), rewrites the results to read key
    /// fields from the partition's key instead of from the event. Otherwise selecting such a field
    /// would force one result for each event, although it is the same for all of them.
    fn read_keys_from_partition(&mut self, output: &mut OutputSpec) {
        let conditions =
            self.exprs.scope.event.map(|(ty, _)| self.partition_conditions(ty)).unwrap_or_default();
        let key = &mut |expr: &Expr| {
            expr.as_field()?;
            let equality = conditions.iter().find(|it| it.op == Op::Is && it.args[1] == *expr)?;
            Some(equality.args[0].clone()).filter(|key| matches!(key.op, Op::Key(_)))
        };
        results_mut(output, &mut self.text).for_each(|expr| expr.replace(key));
    }

    /// Whether the results read only aggregates and keys, and so describe groups, not events.
    fn is_per_group(&self, select: &Select, output: &OutputSpec) -> bool {
        let member = self.exprs.scope.context_member();
        let mut keys: Vec<usize> = self.exprs.group_by.iter().flat_map(Expr::fields).collect();
        keys.extend(member.iter().flat_map(|member| &member.key));
        let has_aggregates =
            !self.exprs.accumulators.is_empty() && !output.result_exprs().any(Expr::uses_prev);
        (has_aggregates || !self.exprs.group_by.is_empty())
            && !select.columns.iter().any(|column| matches!(column, Column::Wildcard(..)))
            && output.result_exprs().flat_map(Expr::fields).all(|slot| keys.contains(&slot))
    }
}
