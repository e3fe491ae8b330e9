//! Plans how each side of a join finds matching rows in the others: the order of the lookups,
//! called probes, and their indexes.

use portent_plan::{Expr, Join, Op, OuterLink, Probe, StepSet};

use crate::analyze::scope::RowLayout;
use crate::analyze::{Check, StatementContext};
use crate::diagnostic::Span;
use crate::syntax::ast::Stream;

/// Plans the probes of a join whose row layout is complete.
pub(crate) struct ProbePlanner<'c, 'a> {
    pub(crate) cx: StatementContext<'c, 'a>,
    pub(crate) row: &'c RowLayout<'a>,
    pub(crate) join: &'c mut Join,
}

impl ProbePlanner<'_, '_> {
    /// The sides whose fields an expression reads.
    fn sides_read(&self, expr: &Expr) -> StepSet {
        expr.fields().fold(0, |sides, slot| sides | self.row.steps_filling(slot))
    }

    /// Finds the equalities by which rows of `side` can be looked up, given rows of the already
    /// joined sides in `bound`. Returns for each the expression on the stored row, the expression
    /// on the joined row, and whether null equals null.
    fn keys(&self, side: usize, bound: StepSet, conditions: &[Expr]) -> Vec<(Expr, Expr, bool)> {
        let bindings = &self.join.sides[side].bindings;
        let on_stored_row = |expr: &Expr| {
            let binding = bindings.iter().find(|it| expr.op == Op::Field(it.slot))?;
            let op = binding.field.map_or(Op::Const(true.into()), Op::Field);
            Some(Expr::leaf(op, expr.ty.clone()))
        };
        let key = |condition: &Expr| {
            let (mut own, other) = condition.equality_keys().find(|(own, other)| {
                own.reads_only(|op| matches!(op, Op::Field(_)))
                    && self.sides_read(own) == 1 << side
                    && self.sides_read(other) & !bound == 0
            })?;
            own.replace(&mut &on_stored_row);
            Some((own, other, condition.op == Op::Is))
        };
        conditions.iter().filter_map(key).collect()
    }

    /// Plans the lookup of `side`'s rows, given rows of the `bound` sides.
    fn probe(&self, side: usize, bound: StepSet, conditions: &[Expr], span: Span) -> Check<Probe> {
        let (own, key, finds_null) = self.keys(side, bound, conditions).into_iter().collect();
        let index = self.cx.env.index_on(&self.join.sides[side].store, own, span)?;
        let is_ready = |condition: &&Expr| {
            let read = self.sides_read(condition);
            read & !(bound | 1 << side) == 0 && (read & 1 << side != 0 || bound.count_ones() == 1)
        };
        let conditions = conditions.iter().filter(is_ready).cloned().collect();
        Ok(Probe { side, index, key, finds_null, conditions })
    }

    /// Chooses the order in which to probe the other sides when side `first` changes. The choice is
    /// greedy: a side that can be looked up by an equality comes before one that must be scanned.
    pub(crate) fn probe_order(
        &self,
        first: usize,
        conditions: &[Expr],
        span: Span,
    ) -> Check<Vec<Probe>> {
        let sides = &self.join.sides;
        let mut bound = 1 << first;
        let mut order = Vec::new();
        // Plan no probes if changes to side `first` do not trigger the join, unless it is side 0,
        // where a scan of the whole join starts.
        while let Some(side) =
            (0..sides.len()).rev().filter(|side| bound & 1 << side == 0).max_by_key(|side| {
                let keys = self.keys(*side, bound, conditions);
                keys.iter().any(|(_, other, _)| self.sides_read(other) != 0)
            })
            && (sides[first].drives || first == 0)
        {
            order.push(self.probe(side, bound, conditions, span)?);
            bound |= 1 << side;
        }
        Ok(order)
    }

    /// In an outer join or an `on` statement, plans the probes between `side` and the earlier side
    /// that its `on` condition refers to.
    pub(crate) fn add_outer_links(
        &mut self,
        side: usize,
        on: Vec<Expr>,
        written: &Stream,
        is_triggered: bool,
    ) -> Check<()> {
        let earlier = (1 << side) - 1;
        let span = written.span;
        let others = on.iter().fold(0, |read, it| read | self.sides_read(it)) & !(1 << side);
        if others & !earlier != 0 || others.count_ones() > 1 || (others == 0 && side > 1) {
            let message = "in an outer join, `on` ties a stream to one of those before it";
            return self.cx.fail("misplaced", span, message, "move any other condition to `where`");
        }
        let partner = others.checked_ilog2().unwrap_or(0) as usize;
        if written.keeps_unmatched == (false, false) {
            [partner, side].into_iter().for_each(|side| self.join.sides[side].is_required = true);
        }
        let (keeps_earlier, keeps_own) = written.keeps_unmatched;
        let directions = [(partner, side, keeps_earlier), (side, partner, keeps_own)];
        for (from, to, is_optional) in directions.into_iter().take(if is_triggered { 1 } else { 2 })
        {
            let probe = self.probe(to, 1 << from, &on, span)?;
            self.join.links[from].push(OuterLink { probe, is_optional });
        }
        Ok(())
    }
}
