//! Plans `select` statements.

use portent_plan::{
    AccumulatorKind, AccumulatorSpec, Effect, Expr, MatchSpec, Op, RemovalOrder, Rule,
};

use crate::analyze::scope::ClauseKind;
use crate::analyze::symbols::NamedStore;
use crate::analyze::{Check, RulePlanner, lint};
use crate::syntax::ast::Select;

impl<'a> RulePlanner<'_, 'a> {
    /// Plans a `select` statement as one rule, and decides which key, if any, divides its state.
    pub(crate) fn select(mut self, select: &'a Select) -> Check<Rule> {
        let mut draft = self.select_unplaced(select)?;
        if let Some(table) = &select.into_table {
            return self.place_with_table(table, &mut draft).map(|_| draft);
        }
        self.placer().place_state(&mut draft)?;
        self.forecast_pattern(&mut draft);
        lint::warn_of_mixed_entities(self.cx, select, &draft);
        lint::warn_of_untied_steps(self.cx, select, &draft);
        Ok(draft)
    }

    /// Plans a `select` statement from any source, but does not yet choose its key.
    pub(crate) fn select_unplaced(&mut self, select: &'a Select) -> Check<Rule> {
        let named = select.from.filter().and_then(|filter| self.cx.env.store_read_by(filter));
        if let Some(recognize) = &select.recognize {
            return self.select_recognized(select, recognize);
        } else if !select.joined.is_empty() {
            return self.select_joined(select);
        } else if let Some(named) = named {
            return self.select_from_store(select, named);
        }
        let (inputs, pattern) = self.source(&select.from.source)?;
        let windows = self.windows(&select.from.windows).map(|it| self.exprs.windows = it);
        if windows.is_err() {
            // Substitute a placeholder for the faulty window, so that other clauses report no
            // "needs a window" error.
            self.exprs.windows.buffers.push(Default::default());
        }
        let clauses = self.clauses(select);
        let (inputs, (), (windowing, output)) = (inputs?, windows?, clauses?);
        let matching = self.finish_matching(pattern);
        let mut draft = self.draft(inputs, matching, windowing, output);
        if select.from.windows.parts.is_empty() {
            self.move_where_to_filter(&mut draft);
        }
        Ok(draft)
    }

    /// Plans a `select` from a join, or an `on … select`.
    fn select_joined(&mut self, select: &'a Select) -> Check<Rule> {
        if let Some(deletes) = select.deletes {
            self.target_store(&select.joined[0], deletes)?;
        }
        let streams = Vec::from_iter([&select.from].into_iter().chain(&select.joined));
        let sides = self.enter_sides(&streams)?;
        self.text.pattern = self.cx.quote(select.from.span.to(streams[streams.len() - 1].span));
        let on = self.join_conditions(&sides);
        let clauses = self.clauses(select);
        let (mut on, (mut windowing, output)) = (on?, clauses?);
        if select.deletes.is_some() {
            on[1].extend(windowing.filter.take().into_iter().flat_map(Expr::conjuncts));
        }
        let mut join = self.join(sides, on, &mut windowing.filter, select.deletes.is_some())?;
        let is_by_row = |spec: &AccumulatorSpec| {
            use AccumulatorKind as K;
            let keeps_rows = match spec.kind {
                K::Moments | K::FirstLast | K::Values | K::Sorted => true,
                K::Count | K::IntegerSum | K::Sum | K::MinMax | K::Min | K::Max => false,
            };
            !spec.ever && (spec.distinct || spec.payload.is_some() || keeps_rows)
        };
        let is_outer = join.removal_order() == RemovalOrder::ByValue;
        if is_outer && windowing.accumulators.iter().any(is_by_row) {
            let feature =
                "aggregates other than `count`, `sum`, `avg`, `min` and `max` over an outer join";
            let help = "mark one stream `unidirectional`, or use a subquery";
            return self.cx.unsupported_with(self.cx.statement.keyword, feature, help);
        }
        join.effect =
            select.deletes.map(|it| if it { Effect::SelectAndDelete } else { Effect::Select });
        Ok(self.draft(Vec::new(), MatchSpec::Join(join), windowing, output))
    }

    /// Plans a `select` from one named window or table.
    fn select_from_store(&mut self, select: &'a Select, named: &NamedStore) -> Check<Rule> {
        let filter = select.from.filter().expect("it names the store");
        self.cx.refuse_windows(&select.from, "it holds its own rows")?;
        self.enter_row_stream(filter)?;
        self.mark_rows_composed();
        let conditions = self.exprs.conjuncts(&filter.conditions, ClauseKind::Filter);
        let clauses = self.clauses(select);
        let (mut conditions, (windowing, output)) = (conditions?, clauses?);
        conditions.extend(self.partition_conditions(named.ty));
        if named.table.is_some() && select.output.rate.is_some() {
            let help = "write `on pattern [every timer:interval(…)] select … from`";
            return self.cx.unsupported_with(filter.ty.span, "`output` from a table alone", help);
        }
        let mut join = self.single_store_join(named, conditions, filter.ty.span)?;
        // Changes to a named window make the rule run, but changes to a table do not.
        join.sides[0].drives = named.table.is_none();
        self.text.pattern = self.cx.quote(select.from.span);
        let fields = self.cx.fields(named.ty).iter().map(|field| field.name.clone());
        self.text.parts = vec![(filter.ty.text.clone(), fields.zip(0..).collect())];
        Ok(self.draft(Vec::new(), MatchSpec::Join(join), windowing, output))
    }

    /// Moves `where` into the stream's filter where possible, as Esper does for a rule with no
    /// window. This changes the results only of rules that use `prior`, which then skips the events
    /// that fail `where`, or that read a variable which the same event sets.
    fn move_where_to_filter(&self, Rule { matching, windowing, inputs, text, .. }: &mut Rule) {
        let reads_event_alone = |filter: &mut Expr| {
            let is_prior = |slot| self.exprs.priors.iter().any(|prior| prior.slot == slot);
            !filter.fields().any(is_prior)
                && !filter.contains(|op| match op {
                    Op::Lookup(lookup) => !self.cx.is_variable(&lookup.store),
                    other => matches!(other, Op::Key(_)),
                })
        };
        if let MatchSpec::Stream = matching
            && let Some(filter) = windowing.filter.take_if(reads_event_alone)
        {
            let (guard, plain): (Vec<_>, Vec<_>) =
                filter.conjuncts().into_iter().partition(Expr::reads_stores);
            inputs[0].filter.extend(plain);
            inputs[0].guard.extend(guard);
            text.steps[0].conditions.append(&mut text.filter);
        }
    }
}
