//! `match_recognize`: its definitions, its measures, and how it is forecast.

use portent_event::{Field, Type};
use portent_plan::{
    AccumulatorSpec, Capture, ExpiryPolicy, Expr, ForecastSpec, Input, MAX_STEPS, MatchSpec, Op,
    OutputSpec, Prior, Recognize, StepSet, WindowBuffer,
};

use super::scope::{Place, Scope};
use super::store::every_field;
use super::{Check, Draft, all};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, ExprKind, Filter, Select};

impl<'a> Scope<'_, 'a> {
    pub(super) fn select_recognized(
        &mut self,
        select: &'a Select,
        written: &'a ast::Recognize,
    ) -> Check<Draft> {
        let is_named = |filter: &&Filter| {
            self.checker
                .schemas
                .find(&filter.ty.text)
                .is_some_and(|ty| self.checker.named(ty).is_some())
        };
        let Some(filter) =
            select.from.filter().filter(|it| select.joined.is_empty() && !is_named(it))
        else {
            let feature = "`match_recognize` over a pattern, a join, a named window or a table";
            let error = Diagnostic::unsupported(select.from.span, feature);
            return Err(self.report(error.help("`insert into` a stream, and match that")));
        };
        let mut own = self.sibling();
        let (mut input, recognize, measures) =
            own.recognize(filter, &select.from.windows, written)?;
        let on_input = self.where_on_input(select, filter);
        self.wording.steps = std::mem::take(&mut own.wording.steps);
        self.wording.pattern = self.quote(written.pattern_span);
        let names = measures.iter().map(|measure| measure.name.clone());
        self.wording.parts = vec![("measures".to_owned(), names.zip(0..).collect())];
        (self.width, self.measures, self.is_composed) = (measures.len(), measures, true);
        let (stage, output) =
            self.clauses_with(select, if on_input.is_some() { &None } else { &select.filter })?;
        input.filter.extend(on_input.into_iter().flatten());

        let is_forecast = !stage.has_state() && !output.per_group && output.clause.is_none();
        let anticipation = own.anticipate_rows(&input, &recognize, &output).filter(|_| is_forecast);
        let draft =
            self.draft(vec![input], MatchSpec::Recognize(Box::new(recognize)), stage, output);
        Ok(Draft { anticipation, ..draft })
    }

    /// With no window, Esper takes a `where` that reads the input's fields as part of its filter.
    fn where_on_input(&self, select: &Select, filter: &'a Filter) -> Option<Vec<Expr>> {
        let written = select.filter.as_slice();
        let conditions = self.sibling().quietly(|scope| {
            scope.enter_stream(filter)?;
            scope.conjuncts(written, Place::Filter)
        });
        let reads_input =
            |it: &Expr| it.reads_only(|op| matches!(op, Op::Field(_) | Op::Variable(..)));
        conditions
            .ok()
            .filter(|all| select.from.windows.parts.is_empty() && all.iter().all(reads_input))
    }

    fn recognize(
        &mut self,
        filter: &'a Filter,
        windows: &ast::Windows,
        written: &'a ast::Recognize,
    ) -> Check<(Input, Recognize, Vec<Field>)> {
        let ty = self.enter_stream(filter)?;
        let (input, limits) = (self.stream_input(filter), self.match_limits(windows));
        let partition = self.at(Place::Row("`partition by`"), |scope| {
            all(written.partition.iter().map(|key| scope.expr(key)))
        });
        let interval =
            written.interval.as_ref().map(|it| self.period(it, "the interval")).transpose();
        let automaton = self.automaton(&written.pattern, ty, written.pattern_span)?;
        self.recognizes = true;
        let conditions = self.definitions(&written.definitions);

        self.event = None;
        self.hold_rows_elsewhere();
        let columns = self.at(Place::Select, |scope| scope.columns(&written.measures))?;
        let OutputSpec { columns, values: measures, .. } = self.output(columns, None)?;
        let lanes =
            all(self.lanes.iter().map(|lane| self.over_one_variable(lane, written.pattern_span)))?;
        let captures = self.slots.iter().map(|&(held, slot)| Capture {
            variable: held.tag,
            field: held.field,
            is_list: held.listed,
            slot,
        });
        let limits = limits?;
        let recognize = Recognize {
            partition: partition?,
            automaton,
            conditions: conditions?,
            previous: self.priors.clone(),
            captures: captures.collect(),
            width: self.width,
            accumulators: lanes,
            measures,
            all_matches: written.all_matches,
            skip: written.skip,
            interval: interval?,
            or_terminated: written.or_terminated,
            within: limits
                .iter()
                .filter_map(
                    |it| if let ExpiryPolicy::Time(period) = it { Some(*period) } else { None },
                )
                .min(),
            length: limits
                .iter()
                .filter_map(|it| {
                    if let ExpiryPolicy::Length(length) = it { Some(*length) } else { None }
                })
                .min(),
        };
        Ok((input?, recognize, columns))
    }

    fn match_limits(&mut self, written: &ast::Windows) -> Check<Vec<ExpiryPolicy>> {
        let windows = self.windows(written)?;
        let slides =
            |limit: &ExpiryPolicy| matches!(limit, ExpiryPolicy::Time(_) | ExpiryPolicy::Length(_));
        match &windows.buffers[..] {
            [] => Ok(Vec::new()),
            [WindowBuffer { policies: limits, batch: None }]
                if windows.group_by.is_empty() && limits.iter().all(slides) =>
            {
                Ok(limits.clone())
            }
            _ => {
                let feature =
                    "`match_recognize` in a window other than `#time`, `#length` and `#keepall`";
                Err(self.report(Diagnostic::unsupported(written.parts[0].span, feature)))
            }
        }
    }

    /// By variable.
    fn definitions(&mut self, written: &'a [(ast::Name, ast::Expr)]) -> Check<Vec<Option<Expr>>> {
        self.checker.refuse_duplicates("a definition", written.iter().map(|(name, _)| name))?;
        let mut conditions = vec![None; self.tags.len()];
        all(written.iter().map(|(name, condition)| {
            let Some(variable) = self.tags.iter().position(|tag| tag.name == name.text) else {
                let message = format!("the pattern has no variable `{}`", name.text);
                let names = Vec::from_iter(self.tags.iter().map(|tag| format!("`{}`", tag.name)));
                let help = format!("add it to the pattern, or define one of {}", names.join(", "));
                return self.fail("unknown-tag", name.span, message, &help);
            };
            self.event = Some((self.tags[variable].ty, Some(&name.text)));
            conditions[variable] =
                Some(self.at(Place::Filter, |it| it.typed(condition, &Type::Bool))?);
            Ok(())
        }))?;
        Ok(conditions)
    }

    /// `prev` in a definition, which reads the rows of the partition whether they matched or not.
    pub(super) fn earlier_row(&mut self, args: &[ast::Expr], span: Span) -> Check<Expr> {
        let (value, back) = match args {
            [value] => (value, 1),
            [value, back @ ast::Expr { kind: ExprKind::Literal(..), .. }] | [back, value] => {
                (value, self.count(back, 0, "the distance of `prev`")?)
            }
            _ => return Err(self.wrong_arguments(span, "prev(value, 2)")),
        };
        let value = self.at(Place::Row("`prev`"), |scope| {
            let tags = std::mem::take(&mut scope.tags);
            let value = scope.expr(value);
            scope.tags = tags;
            value
        })?;
        if back == 0 {
            return Ok(value);
        }
        let width = self.event.map_or(0, |(ty, _)| self.fields(ty).len());
        let (slot, ty) = (width + self.priors.len(), value.ty.clone());
        self.priors.push(Prior { back, value, slot });
        Ok(Expr::leaf(Op::Field(slot), ty))
    }

    /// Has an aggregate read the rows of its variable.
    fn over_one_variable(
        &self,
        lane: &AccumulatorSpec,
        span: Span,
    ) -> Check<(usize, AccumulatorSpec)> {
        let read = lane.exprs().flat_map(Expr::fields).filter_map(|slot| self.held_in(slot));
        let variables =
            read.fold(0, |set: StepSet, held| set | if held.listed { !0 } else { 1 << held.tag });
        if variables.count_ones() != 1 {
            let message = "an aggregate of this pattern must read one of its variables".to_owned();
            return self.fail("misplaced", span, message, "write one such as `count(B.id)`");
        }
        let on_row = &mut |expr: &Expr| {
            let Op::Field(slot) = expr.op else { return None };
            let op = self.held_in(slot)?.field.map_or(Op::Const(true.into()), Op::Field);
            Some(Expr::leaf(op, expr.ty.clone()))
        };
        let mut lane = lane.clone();
        lane.exprs_mut().for_each(|expr| expr.replace(on_row));
        Ok((variables.trailing_zeros() as usize, lane))
    }

    /// Each position of the pattern is a step.
    fn anticipate_rows(
        &self,
        input: &Input,
        recognize: &Recognize,
        output: &OutputSpec,
    ) -> Option<ForecastSpec> {
        let positions = &recognize.automaton.positions;
        (2..=MAX_STEPS).contains(&positions.len()).then_some(())?;
        let steps_of = |variable| {
            (0..positions.len()).filter(move |step| positions[*step].variable == variable)
        };
        let key = Some(
            recognize
                .partition
                .iter()
                .filter_map(Expr::as_field)
                .chain(input.key.iter().flatten().copied())
                .collect(),
        );
        let mut anticipation = self.anticipation(
            &vec![Input { key, ..input.clone() }; positions.len()],
            &every_field(&[]),
        );
        for (number, step) in anticipation.outline.steps.iter_mut().enumerate() {
            let variable = positions[number].variable;
            let copy = steps_of(variable)
                .position(|other| other == number)
                .filter(|_| steps_of(variable).count() > 1);
            step.name = self.tags[variable].name.to_owned()
                + &copy.map(|n| format!("#{}", n + 1)).unwrap_or_default();
        }
        anticipation.outline.branches = recognize.automaton.shortest_matches();
        let need = |expr: &Expr| match expr.op {
            Op::Field(slot) if let Some(held) = self.held_in(slot).filter(|held| !held.listed) => {
                Some(steps_of(held.tag).fold(0, |set, step| set | 1 << step))
            }
            Op::Field(_) | Op::Now | Op::Aggregate { .. } => Some(0),
            _ => None,
        };
        let needs = output.values.iter().map(|value| {
            let measures = value.fields().flat_map(|slot| recognize.measures[slot].walk());
            measures
                .filter_map(need)
                .chain(value.contains(|op| *op == Op::Now).then_some(0))
                .collect()
        });
        Some(ForecastSpec { needs: needs.collect(), ..anticipation })
    }
}
