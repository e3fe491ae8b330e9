//! Plans `match_recognize`, with its `define` and `measures` clauses.

use portent_event::{Field, Type};
use portent_plan::{
    AccumulatorSpec, Capture, ExpiryPolicy, Expr, Input, MatchSpec, Op, OutputSpec, Recognize,
    Rule, StepSet, WindowBuffer,
};

use crate::analyze::scope::{ClauseKind, TagField};
use crate::analyze::{Check, RulePlanner, try_all};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, Filter, Select};

impl<'a> RulePlanner<'_, 'a> {
    /// Plans a `select` that has a `match_recognize` clause.
    pub(crate) fn select_recognized(
        &mut self,
        select: &'a Select,
        written: &'a ast::Recognize,
    ) -> Check<Rule> {
        let is_plain =
            |it: &&Filter| select.joined.is_empty() && self.cx.env.store_read_by(it).is_none();
        let Some(filter) = select.from.filter().filter(is_plain) else {
            let feature = "`match_recognize` over a pattern, a join, a named window or a table";
            let help = "`insert into` a stream, and match that";
            return self.cx.unsupported_with(select.from.span, feature, help);
        };
        let mut own = self.sibling();
        let (mut input, recognize, measures) =
            own.recognize(filter, &select.from.windows, written)?;
        let on_input = self.where_on_input(select, filter);
        self.text.steps = std::mem::take(&mut own.text.steps);
        self.text.pattern = self.cx.quote(written.pattern_span);
        let names = measures.iter().map(|measure| measure.name.clone());
        self.text.parts = vec![("measures".to_owned(), names.zip(0..).collect())];
        self.row_mut().width = measures.len();
        self.exprs.scope.measures = measures;
        self.exprs.is_composed = true;
        let (windowing, output) =
            self.clauses_with(select, if on_input.is_some() { &None } else { &select.filter })?;
        input.filter.extend(on_input.into_iter().flatten());

        let is_forecast = !windowing.has_state() && !output.per_group && output.clause.is_none();
        let forecast_spec =
            own.forecast_recognize(&input, &recognize, &output).filter(|_| is_forecast);
        let draft =
            self.draft(vec![input], MatchSpec::Recognize(Box::new(recognize)), windowing, output);
        Ok(Rule { forecast_spec, ..draft })
    }

    /// Returns the conditions of `where` if they should be moved into the input's filter. As in
    /// Esper, that is so if there is no window and they read only the input's fields.
    fn where_on_input(&self, select: &Select, filter: &'a Filter) -> Option<Vec<Expr>> {
        let written = select.filter.as_slice();
        let conditions = self.sibling().exprs.without_diagnostics(|exprs| {
            exprs.scope.enter_stream(filter)?;
            exprs.conjuncts(written, ClauseKind::Filter)
        });
        let reads_input =
            |it: &Expr| it.reads_only(|op| matches!(op, Op::Field(_) | Op::Variable(..)));
        let has_no_window = select.from.windows.parts.is_empty();
        conditions.ok().filter(|all| has_no_window && all.iter().all(reads_input))
    }

    /// Checks a `match_recognize`. Returns its input, its plan, and the fields of its `measures`.
    fn recognize(
        &mut self,
        filter: &'a Filter,
        windows: &ast::Windows,
        written: &'a ast::Recognize,
    ) -> Check<(Input, Recognize, Vec<Field>)> {
        let ty = self.exprs.scope.enter_stream(filter)?;
        let input = self.stream_input(filter);
        let policies = self.match_windows(windows);
        let partition = self.in_clause(ClauseKind::Row("`partition by`"), |planner| {
            try_all(written.partition_by.iter().map(|key| planner.exprs.expr(key)))
        });
        let interval =
            written.interval.as_ref().map(|it| self.exprs.period(it, "the interval")).transpose();
        let automaton = self.automaton(&written.pattern, ty, written.pattern_span)?;
        self.exprs.scope.in_recognize = true;
        let conditions = self.definitions(&written.definitions);

        self.exprs.scope.event = None;
        self.mark_rows_composed();
        let columns = self.in_clause(ClauseKind::Select, |it| it.columns(&written.measures))?;
        let OutputSpec { columns, values: measures, .. } = self.output(columns, None)?;
        let over_variable = |it| self.over_one_variable(it, written.pattern_span);
        let accumulators = try_all(self.exprs.accumulators.iter().map(over_variable))?;
        let captures = self.row().slots.iter().map(|&(TagField { tag, field, listed }, slot)| {
            Capture { variable: tag, field, is_list: listed, slot }
        });
        let policies = policies?;
        let periods = policies.iter().filter_map(|it| {
            if let ExpiryPolicy::Time(period) = it { Some(*period) } else { None }
        });
        let lengths = policies.iter().filter_map(|it| {
            if let ExpiryPolicy::Length(length) = it { Some(*length) } else { None }
        });
        let recognize = Recognize {
            partition: partition?,
            automaton,
            conditions: conditions?,
            previous: self.exprs.priors.clone(),
            captures: captures.collect(),
            width: self.row().width,
            accumulators,
            measures,
            all_matches: written.all_matches,
            skip: written.skip,
            interval: interval?,
            or_terminated: written.or_terminated,
            within: periods.min(),
            length: lengths.min(),
        };
        Ok((input?, recognize, columns))
    }

    /// Checks the stream's windows, which limit how long a match may be. Only `#time`, `#length`
    /// and `#keepall` are supported.
    fn match_windows(&mut self, written: &ast::Windows) -> Check<Vec<ExpiryPolicy>> {
        let windows = self.windows(written)?;
        let slides = |it: &_| matches!(it, ExpiryPolicy::Time(_) | ExpiryPolicy::Length(_));
        match &windows.buffers[..] {
            [] => Ok(Vec::new()),
            [WindowBuffer { policies, batch: None }]
                if windows.group_by.is_empty() && policies.iter().all(slides) =>
            {
                Ok(policies.clone())
            }
            _ => {
                let feature =
                    "`match_recognize` in a window other than `#time`, `#length` and `#keepall`";
                self.cx.unsupported(written.parts[0].span, feature)
            }
        }
    }

    /// Checks the `define` clause. Returns the conditions, indexed by pattern variable number.
    fn definitions(&mut self, written: &'a [(ast::Name, ast::Expr)]) -> Check<Vec<Option<Expr>>> {
        self.cx.env.refuse_duplicates("a definition", written.iter().map(|(name, _)| name))?;
        let mut conditions = vec![None; self.row().tags.len()];
        try_all(written.iter().map(|(name, condition)| {
            let Some(variable) = self.row().find_tag(&name.text) else {
                let message = format!("the pattern has no variable `{}`", name.text);
                let names =
                    Vec::from_iter(self.row().tags.iter().map(|tag| format!("`{}`", tag.name)));
                let help = format!("add it to the pattern, or define one of {}", names.join(", "));
                return self.cx.fail("unknown-tag", name.span, message, &help);
            };
            self.exprs.scope.event = Some((self.row().tags[variable].ty, Some(&name.text)));
            let checked =
                self.exprs.in_clause(ClauseKind::Filter, |it| it.typed(condition, &Type::Bool));
            conditions[variable] = Some(checked?);
            Ok(())
        }))?;
        Ok(conditions)
    }

    /// Returns the one pattern variable that an aggregate reads, with a copy of its accumulator
    /// that reads fields directly from that variable's rows.
    fn over_one_variable(
        &self,
        accumulator: &AccumulatorSpec,
        span: Span,
    ) -> Check<(usize, AccumulatorSpec)> {
        let read =
            accumulator.exprs().flat_map(Expr::fields).filter_map(|slot| self.row().field_in(slot));
        let variables = read
            .fold(0, |set: StepSet, tagged| set | if tagged.listed { !0 } else { 1 << tagged.tag });
        if variables.count_ones() != 1 {
            let message = "an aggregate of this pattern must read one of its variables";
            return self.cx.fail("misplaced", span, message, "write one such as `count(B.id)`");
        }
        let on_row = &mut |expr: &Expr| {
            let Op::Field(slot) = expr.op else { return None };
            let op = self.row().field_in(slot)?.field.map_or(Op::Const(true.into()), Op::Field);
            Some(Expr::leaf(op, expr.ty.clone()))
        };
        let mut accumulator = accumulator.clone();
        accumulator.exprs_mut().for_each(|expr| expr.replace(on_row));
        Ok((variables.trailing_zeros() as usize, accumulator))
    }
}
