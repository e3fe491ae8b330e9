//! `select` statements and split streams.

use portent_event::Type;

use super::annotation::Annotations;
use super::expr::is_true;
use super::scope::{Place, Scope};
use super::wording::results_mut;
use super::{Check, Checker, Draft, all};
use crate::diagnostic::Span;
use crate::plan::{Clause, Expr, Input, Op, Output, Placement, Source, Stage};
use crate::syntax::ast::{self, Column, Filter, Grouping, Select, Split, Statement, StatementKind};

/// How many keys a rollup or a cube may have. A cube has a level for every subset of them.
const MAX_ROLLUP_KEYS: usize = 10;

impl<'a> Scope<'_, 'a> {
    pub(super) fn select(mut self, select: &'a Select) -> Check<Draft> {
        let (inputs, pattern) = match &select.source {
            ast::Source::Stream(filter) => {
                self.enter_row_stream(filter)?;
                (self.stream_input(filter).map(|input| vec![input]), None)
            }
            ast::Source::Pattern(pattern) => {
                self.wording.pattern = self.quote(pattern.span);
                let (inputs, pattern) = self.pattern(pattern)?;
                (Ok(inputs), Some(pattern))
            }
        };
        let clauses = self.clauses(select);
        let (inputs, (stage, output)) = (inputs?, clauses?);
        let source =
            pattern.map_or(Source::Stream, |pattern| Source::Pattern(self.bind_pattern(pattern)));
        let mut draft = Draft {
            placement: Placement::Stateless,
            inputs,
            source,
            stage,
            output,
            anticipation: None,
            wording: std::mem::take(&mut self.wording),
        };
        if select.windows.is_empty() {
            self.move_where_to_filter(&mut draft);
        }
        self.place_state(&mut draft)?;
        self.anticipate_pattern(&mut draft);
        self.warn_of_mixed_entities(select, &draft);
        self.warn_of_untied_steps(select, &draft);
        Ok(draft)
    }

    /// With no window, Esper takes `where` as part of the filter. Only `prior` can tell.
    fn move_where_to_filter(&self, Draft { source, stage, inputs, wording, .. }: &mut Draft) {
        let reads_event_alone = |filter: &mut Expr| {
            let is_prior = |slot| self.priors.iter().any(|prior| prior.slot == slot);
            !filter.fields().any(is_prior) && !filter.contains(|op| matches!(op, Op::Key(_)))
        };
        if let Source::Stream = source
            && let Some(filter) = stage.filter.take_if(reads_event_alone)
        {
            inputs[0].filter.extend(filter.conjuncts());
            wording.steps[0].conditions.append(&mut wording.filter);
        }
    }

    fn enter_row_stream(&mut self, filter: &'a Filter) -> Check<()> {
        let ty = self.enter_stream(filter)?;
        self.width = self.fields(ty).len();
        Ok(())
    }

    /// The input for the stream that is in scope. Under a context, that gives it its key.
    pub(super) fn stream_input(&mut self, written: &Filter) -> Check<Input> {
        let (ty, _) = self.event.expect("a stream has been entered");
        let mut filter = self.conjuncts(&written.conditions, Place::Filter)?;
        self.word_step(written);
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
        Ok(Input { ty, filter, key, opens: true })
    }

    fn clauses(&mut self, select: &Select) -> Check<(Stage, Output)> {
        let windows = self.windows(select).map(|windows| self.windows = windows);
        if windows.is_err() {
            // Stands in for the faulty one, so that no clause is blamed for lacking a window.
            self.windows.panes.push(Default::default());
        }
        let condition = |scope: &mut Self, place, clause: &Option<ast::Expr>| {
            clause
                .as_ref()
                .map(|c| scope.at(place, |scope| scope.typed(c, &Type::Bool)))
                .transpose()
        };
        let filter = condition(self, Place::Where, &select.filter);
        let levels = self.at(Place::Row("`group by`"), |scope| scope.group_by(&select.group_by));
        let columns = self.at(Place::Select, |scope| scope.columns(&select.columns));
        let having = condition(self, Place::Select, &select.having);
        let mut columns = columns?;
        select.insert.iter().try_for_each(|insert| self.rename(&mut columns, insert))?;
        let output = self.output(columns, select.insert.as_ref().map(|insert| &insert.ty))?;
        let mut output = Output { having: having?, streams: select.streams, ..output };
        windows?;
        self.wording.filter = self.word(&select.filter, Clause::Where);
        self.wording.having = self.word(&select.having, Clause::Having);
        if let Some((first, last)) = select.windows.first().zip(select.windows.last()) {
            self.wording.window = format!("#{}", self.quote(first.span.to(last.span)));
        }
        let mut stage = Stage {
            width: self.width,
            priors: self.priors.clone(),
            windows: self.windows.clone(),
            filter: filter?,
            grouped: !self.group_by.is_empty(),
            group_by: self.group_by.clone(),
            levels: levels?,
            lanes: self.lanes.clone(),
            ..Stage::default()
        };
        output.per_group = self.is_per_group(select, &output);
        if !stage.levels.is_empty() {
            self.read_keys_by_level(&mut output)?;
        } else if !output.per_group && stage.lanes.is_empty() {
            (stage.grouped, stage.group_by) = (false, Vec::new());
        }
        Ok((stage, output))
    }

    /// Whether the results read nothing but aggregates and keys, and so describe groups, not events.
    fn is_per_group(&self, select: &Select, output: &Output) -> bool {
        let member = self.context.zip(self.event).and_then(|(context, (ty, _))| context.member(ty));
        let mut keys: Vec<usize> = self.group_by.iter().flat_map(Expr::fields).collect();
        keys.extend(member.iter().flat_map(|member| &member.key));
        let results = || output.values.iter().chain(&output.having);
        let aggregates = !self.lanes.is_empty() && !results().any(Expr::looks_back);
        (aggregates || !self.group_by.is_empty())
            && !select.columns.iter().any(|column| matches!(column, Column::Wildcard(..)))
            && results().flat_map(Expr::fields).all(|slot| keys.contains(&slot))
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
    fn read_keys_by_level(&mut self, output: &mut Output) -> Check<()> {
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

    /// A rule that passes on the events of `source` for which none of `excluded` is true.
    fn branch(
        mut self,
        source: &'a Filter,
        branch: Option<&ast::Branch>,
        excluded: &[Expr],
    ) -> Check<(Draft, Expr)> {
        self.enter_row_stream(source)?;
        self.place = Place::Row("a split");
        let input = self.stream_input(source)?;
        let everything = [Column::Wildcard(None, Span::default())];
        let columns = self.columns(branch.map_or(&everything, |branch| &branch.columns));
        let written = branch.and_then(|branch| branch.filter.as_ref());
        let condition =
            written.map_or(Ok(Expr::constant(true, Type::Bool)), |c| self.typed(c, &Type::Bool));
        let mut columns = columns?;
        branch.iter().try_for_each(|branch| self.rename(&mut columns, &branch.insert))?;
        let output = self.output(columns, branch.map(|branch| &branch.insert.ty))?;
        let condition = condition?;
        self.wording.filter = self.word(written, Clause::Where);
        let passed_over = excluded.iter().map(|earlier| is_true(earlier.clone()).negated());
        let filter =
            Some(Expr::new(Op::And, passed_over.chain([condition.clone()]).collect(), Type::Bool));
        let stage = Stage { width: self.width, filter, ..Stage::default() };
        let mut draft = Draft {
            placement: Placement::Stateless,
            inputs: vec![input],
            source: Source::Stream,
            stage,
            output,
            anticipation: None,
            wording: std::mem::take(&mut self.wording),
        };
        self.place_state(&mut draft)?;
        Ok((draft, condition))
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

impl<'a> Checker<'a> {
    /// Plans each branch as a rule of its own. A named split reports the events that no branch took.
    pub(super) fn split(
        &mut self,
        statement: &'a Statement,
        split: &'a Split,
        annotations: &Annotations,
    ) -> Check<()> {
        let mut conditions = Vec::new();
        for branch in &split.branches {
            let excluded = if split.output_all { &[] } else { conditions.as_slice() };
            let (mut draft, condition) =
                Scope::new(self, statement)?.branch(&split.source, Some(branch), excluded)?;
            conditions.push(condition);
            self.insert_into(&branch.insert.ty, branch.insert.streams, &mut draft.output);
            self.add_rule(statement, None, false, draft)?;
        }
        let Some(name) = &annotations.name else { return Ok(()) };
        let (draft, _) = Scope::new(self, statement)?.branch(&split.source, None, &conditions)?;
        self.add_rule(statement, Some(name), true, draft)
    }
}
