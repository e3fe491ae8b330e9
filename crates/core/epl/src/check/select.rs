//! `select` statements.

use portent_event::EventType;
use portent_plan::{
    AccumulatorKind, AccumulatorSpec, Clause, Effect, Expr, Input, MatchSpec, Op, OutputSpec,
    Pattern, RemovalOrder, WindowSpec,
};

use super::scope::{Place, Scope};
use super::store::Named;
use super::wording::results_mut;
use super::{Check, Draft, all};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{self, Column, Filter, Grouping, Select, StatementKind};

/// How many keys a rollup or a cube may have. A cube has a level for every subset of them.
const MAX_ROLLUP_KEYS: usize = 10;

impl<'a> Scope<'_, 'a> {
    pub(super) fn select(mut self, select: &'a Select) -> Check<Draft> {
        let mut draft = self.unplaced(select)?;
        if let Some(table) = &select.into_table {
            return self.group_as(table, &mut draft).map(|_| draft);
        }
        self.place_state(&mut draft)?;
        self.anticipate_pattern(&mut draft);
        self.warn_of_mixed_entities(select, &draft);
        self.warn_of_untied_steps(select, &draft);
        Ok(draft)
    }

    pub(super) fn unplaced(&mut self, select: &'a Select) -> Check<Draft> {
        let filter = select.from.filter();
        let ty = filter.and_then(|filter| self.checker.schemas.find(&filter.ty.text));
        if let Some(recognize) = &select.recognize {
            return self.select_recognized(select, recognize);
        } else if !select.joined.is_empty() {
            return self.select_joined(select);
        } else if let Some((filter, named)) = filter.zip(ty.and_then(|ty| self.checker.named(ty))) {
            return self.select_named(select, filter, named);
        }
        let (inputs, pattern) = self.source(&select.from.source)?;
        let windows = self.windows(&select.from.windows).map(|windows| self.windows = windows);
        if windows.is_err() {
            // Stands in for the faulty one, so that no clause is blamed for lacking a window.
            self.windows.buffers.push(Default::default());
        }
        let clauses = self.clauses(select);
        let (inputs, (), (stage, output)) = (inputs?, windows?, clauses?);
        let source = self.bound(pattern);
        let mut draft = self.draft(inputs, source, stage, output);
        if select.from.windows.parts.is_empty() {
            self.move_where_to_filter(&mut draft);
        }
        Ok(draft)
    }

    fn select_joined(&mut self, select: &'a Select) -> Check<Draft> {
        if let Some(deletes) = select.deletes {
            self.triggered_store(&select.joined[0], deletes)?;
        }
        let streams = Vec::from_iter([&select.from].into_iter().chain(&select.joined));
        let sides = self.enter_sides(&streams)?;
        self.wording.pattern = self.quote(select.from.span.to(streams[streams.len() - 1].span));
        let (on, clauses) = (self.join_conditions(&sides), self.clauses(select));
        let (mut on, (mut stage, output)) = (on?, clauses?);
        if select.deletes.is_some() {
            on[1].extend(stage.filter.take().into_iter().flat_map(Expr::conjuncts));
        }
        let mut join = self.join(sides, on, &mut stage.filter, select.deletes.is_some())?;
        let is_by_row = |lane: &AccumulatorSpec| {
            let is_simple = !matches!(
                lane.kind,
                AccumulatorKind::Moments
                    | AccumulatorKind::FirstLast
                    | AccumulatorKind::Values
                    | AccumulatorKind::Sorted
            );
            !lane.ever && (lane.distinct || lane.payload.is_some() || !is_simple)
        };
        if join.removal_order() == RemovalOrder::ByValue && stage.accumulators.iter().any(is_by_row)
        {
            let feature =
                "aggregates other than `count`, `sum`, `avg`, `min` and `max` over an outer join";
            let error = Diagnostic::unsupported(self.statement.keyword, feature);
            return Err(
                self.report(error.help("mark one stream `unidirectional`, or use a subquery"))
            );
        }
        join.effect =
            select.deletes.map(|it| if it { Effect::SelectAndDelete } else { Effect::Select });
        Ok(self.draft(Vec::new(), MatchSpec::Join(join), stage, output))
    }

    fn select_named(&mut self, select: &Select, filter: &'a Filter, named: &Named) -> Check<Draft> {
        self.refuse_windows(&select.from, "it holds its own rows")?;
        self.enter_row_stream(filter)?;
        self.hold_rows_elsewhere();
        let (conditions, clauses) =
            (self.conjuncts(&filter.conditions, Place::Filter), self.clauses(select));
        let (mut conditions, (stage, output)) = (conditions?, clauses?);
        conditions.extend(self.partition_conditions(named.ty));
        if named.table.is_some() && select.delivery.rate.is_some() {
            let error = Diagnostic::unsupported(filter.ty.span, "`output` from a table alone");
            return Err(self
                .report(error.help("write `on pattern [every timer:interval(…)] select … from`")));
        }
        let mut join = self.follow(named, conditions, filter.ty.span)?;
        // A table gives no events.
        join.sides[0].drives = named.table.is_none();
        self.wording.pattern = self.quote(select.from.span);
        let fields = self.fields(named.ty).iter().map(|field| field.name.clone());
        self.wording.parts = vec![(filter.ty.text.clone(), fields.zip(0..).collect())];
        Ok(self.draft(Vec::new(), MatchSpec::Join(join), stage, output))
    }

    /// Its inputs fail apart from it, so that the clauses can still be checked.
    pub(super) fn source(
        &mut self,
        source: &'a ast::Source,
    ) -> Check<(Check<Vec<Input>>, Option<Pattern>)> {
        match source {
            ast::Source::Stream(filter) => {
                self.enter_row_stream(filter)?;
                Ok((self.stream_input(filter).map(|input| vec![input]), None))
            }
            ast::Source::Pattern(pattern) => {
                self.wording.pattern = self.quote(pattern.span);
                let (inputs, pattern) = self.pattern(pattern)?;
                Ok((Ok(inputs), Some(pattern)))
            }
        }
    }

    /// Once every expression has been checked.
    pub(super) fn bound(&mut self, pattern: Option<Pattern>) -> MatchSpec {
        pattern.map_or(MatchSpec::Stream, |pattern| MatchSpec::Pattern(self.bind_pattern(pattern)))
    }

    /// With no window, Esper takes `where` as part of the filter. Only `prior` can tell, and a
    /// variable that the same event sets.
    fn move_where_to_filter(&self, Draft { source, stage, inputs, wording, .. }: &mut Draft) {
        let reads_event_alone = |filter: &mut Expr| {
            let is_prior = |slot| self.priors.iter().any(|prior| prior.slot == slot);
            !filter.fields().any(is_prior)
                && !filter.contains(|op| match op {
                    Op::Lookup(lookup) => !self.is_variable(&lookup.store),
                    other => matches!(other, Op::Key(_)),
                })
        };
        if let MatchSpec::Stream = source
            && let Some(filter) = stage.filter.take_if(reads_event_alone)
        {
            let (guard, plain): (Vec<_>, Vec<_>) =
                filter.conjuncts().into_iter().partition(Expr::reads_stores);
            inputs[0].filter.extend(plain);
            inputs[0].guard.extend(guard);
            wording.steps[0].conditions.append(&mut wording.filter);
        }
    }

    pub(super) fn enter_row_stream(&mut self, filter: &'a Filter) -> Check<()> {
        let ty = self.enter_stream(filter)?;
        self.width = self.fields(ty).len();
        Ok(())
    }

    /// The input for the stream that is in scope. Under a context, that gives it its key.
    pub(super) fn stream_input(&mut self, written: &Filter) -> Check<Input> {
        let (ty, _) = self.event.expect("a stream has been entered");
        if self.checker.named(ty).is_some_and(|named| named.table.is_some()) {
            let message = format!("`{}` is a table, and gives no events", written.ty.text);
            return self.fail(
                "type-mismatch",
                written.ty.span,
                message,
                "join it, or read it in a subquery",
            );
        }
        let mut filter = self.conjuncts(&written.conditions, Place::Filter)?;
        self.word_step(written);
        filter.extend(self.partition_conditions(ty));
        let member = self.context.map(|context| context.member(ty));
        if let Some(Some(member)) = member {
            let own_key = &mut |expr: &Expr| match expr.op {
                Op::Key(part) => Some(Expr::leaf(Op::Field(member.key[part]), expr.ty.clone())),
                _ => None,
            };
            filter.iter_mut().for_each(|condition| condition.replace(own_key));
            filter.extend(member.filter.iter().cloned());
        }
        let key = member.map_or(Some(Vec::new()), |member| member.map(|member| member.key.clone()));
        let has_lifetimes = self.context.is_some_and(|context| context.lifetimes.is_some());
        let is_guard = |it: &mut Expr| {
            it.bound_slots().next().is_none()
                && (it.reads_stores()
                    || (has_lifetimes && it.contains(|op| matches!(op, Op::Key(_)))))
        };
        let guard = filter.extract_if(.., is_guard).collect();
        Ok(Input { guard, ..Input::new(ty, filter, key) })
    }

    /// What an event must meet to belong to a partition that begins and ends.
    fn partition_conditions(&self, ty: EventType) -> Vec<Expr> {
        let lifetimes = self.context.iter().flat_map(|context| &context.lifetimes);
        let all = lifetimes.flat_map(|lifetimes| &lifetimes.conditions);
        all.filter(|(of, _)| *of == ty).map(|(_, condition)| condition.clone()).collect()
    }

    fn clauses(&mut self, select: &Select) -> Check<(WindowSpec, OutputSpec)> {
        self.clauses_with(select, &select.filter)
    }

    pub(super) fn clauses_with(
        &mut self,
        select: &Select,
        written: &Option<ast::Expr>,
    ) -> Check<(WindowSpec, OutputSpec)> {
        let filter = self.at(Place::Where, |scope| scope.condition_in(written));
        let levels = self.at(Place::Row("`group by`"), |scope| scope.group_by(&select.group_by));
        let columns = self.at(Place::Select, |scope| scope.columns(&select.columns));
        let having = self.at(Place::Select, |scope| scope.condition_in(&select.having));
        let mut columns = columns?;
        let delivery = self.delivery(select, &columns);
        select.insert.iter().try_for_each(|insert| self.rename(&mut columns, insert))?;
        let output = self.output(columns, select.insert.as_ref().map(|insert| &insert.ty))?;
        let mut output =
            OutputSpec { having: having?, streams: select.streams, clause: delivery?, ..output };
        self.wording.filter = self.word(written, Clause::Where);
        self.wording.having = self.word(&select.having, Clause::Having);
        if let Some((first, last)) =
            select.from.windows.parts.first().zip(select.from.windows.parts.last())
        {
            self.wording.window = format!("#{}", self.quote(first.span.to(last.span)));
        }
        let mut stage = WindowSpec {
            width: self.width,
            priors: self.priors.clone(),
            windows: if self.is_composed { Default::default() } else { self.windows.clone() },
            filter: filter?,
            grouped: !self.group_by.is_empty(),
            group_by: self.group_by.clone(),
            rollup_levels: levels?,
            accumulators: self.lanes.clone(),
            ..WindowSpec::default()
        };
        self.read_keys_from_partition(&mut output);
        output.per_group = self.is_per_group(select, &output);
        if !stage.rollup_levels.is_empty() {
            self.read_keys_by_level(&mut output)?;
        } else if !output.per_group && stage.accumulators.is_empty() && !output.has_state() {
            (stage.grouped, stage.group_by) = (false, Vec::new());
        }
        Ok((stage, output))
    }

    /// A field that a partition is keyed by says nothing of any one event.
    fn read_keys_from_partition(&mut self, output: &mut OutputSpec) {
        let conditions =
            self.event.map(|(ty, _)| self.partition_conditions(ty)).unwrap_or_default();
        let key = &mut |expr: &Expr| {
            let tie = conditions
                .iter()
                .find(|it| it.op == Op::Is && it.args[1] == *expr && expr.as_field().is_some())?;
            Some(tie.args[0].clone()).filter(|key| matches!(key.op, Op::Key(_)))
        };
        results_mut(output, &mut self.wording).for_each(|expr| expr.replace(key));
    }

    /// Whether the results read nothing but aggregates and keys, and so describe groups, not events.
    fn is_per_group(&self, select: &Select, output: &OutputSpec) -> bool {
        let member = self.context.zip(self.event).and_then(|(context, (ty, _))| context.member(ty));
        let mut keys: Vec<usize> = self.group_by.iter().flat_map(Expr::fields).collect();
        keys.extend(member.iter().flat_map(|member| &member.key));
        let aggregates = !self.lanes.is_empty() && !output.results().any(Expr::looks_back);
        (aggregates || !self.group_by.is_empty())
            && !select.columns.iter().any(|column| matches!(column, Column::Wildcard(..)))
            && output.results().flat_map(Expr::fields).all(|slot| keys.contains(&slot))
    }

    pub(super) fn rolls_up(&self) -> bool {
        let StatementKind::Select(select) = &self.statement.kind else { return false };
        select.group_by.iter().any(|grouping| !matches!(grouping, Grouping::Key(_)))
    }

    /// Records the keys, and returns the levels of any rollup.
    fn group_by(&mut self, groupings: &[Grouping]) -> Check<Vec<u32>> {
        let mut levels = vec![0];
        for grouping in groupings {
            let choices = match grouping {
                Grouping::Key(key) => vec![self.key_set(std::slice::from_ref(key))?],
                Grouping::Sets(sets) => self.key_sets(sets)?,
                Grouping::Rollup(sets) => {
                    let sets = self.key_sets(sets)?;
                    (0..=sets.len())
                        .rev()
                        .map(|n| sets[..n].iter().fold(0, |all, set| all | set))
                        .collect()
                }
                Grouping::Cube(sets) => {
                    let sets = self.key_sets(sets)?;
                    sets.iter().fold(vec![0], |levels, set| product(&levels, &[*set, 0]))
                }
            };
            levels = product(&levels, &choices);
        }
        if !self.rolls_up() {
            return Ok(Vec::new());
        }
        let every_key = (1 << self.group_by.len()) - 1;
        Ok(levels.into_iter().map(|kept| every_key & !kept).collect())
    }

    fn key_sets(&mut self, sets: &[Vec<ast::Expr>]) -> Check<Vec<u32>> {
        all(sets.iter().map(|set| self.key_set(set)))
    }

    /// Records keys, and gives a bit for each if the rule rolls up.
    fn key_set(&mut self, keys: &[ast::Expr]) -> Check<u32> {
        let mut set = 0;
        for (key, source) in self.operands(keys)? {
            self.warn_of_numbered_key(source);
            let position =
                self.group_by.iter().position(|known| *known == key).unwrap_or(self.group_by.len());
            if self.rolls_up() {
                if position == MAX_ROLLUP_KEYS {
                    let message = format!("a rollup may have {MAX_ROLLUP_KEYS} keys at most");
                    return self.fail("limit", source.span, message, "split the rule in two");
                }
                set |= 1 << position;
            }
            if position == self.group_by.len() {
                self.group_by.push(key);
            }
        }
        Ok(set)
    }

    /// Makes a rollup's results read their keys from the group, where those left out are null.
    fn read_keys_by_level(&mut self, output: &mut OutputSpec) -> Check<()> {
        if !output.per_group {
            let message = "a rollup's results may use only its keys and aggregates".to_owned();
            return self.fail(
                "misplaced",
                self.statement.keyword,
                message,
                "remove the other fields",
            );
        }
        let group_key = &mut |expr: &Expr| {
            let position = self.group_by.iter().position(|key| key == expr)?;
            Some(Expr::leaf(Op::GroupKey(position), expr.ty.clone()))
        };
        results_mut(output, &mut self.wording).for_each(|expr| expr.replace(group_key));
        Ok(())
    }
}

/// Every union of one set from each side, once.
fn product(left: &[u32], right: &[u32]) -> Vec<u32> {
    let mut sets = Vec::new();
    for set in left.iter().flat_map(|a| right.iter().map(move |b| a | b)) {
        if !sets.contains(&set) {
            sets.push(set);
        }
    }
    sets
}
