//! Plans `on … set`, `on … delete`, `on … update` and `on … merge`.

use portent_event::{Field, Schema};
use portent_plan::{
    self as plan, Effect, Expr, MatchSpec, MergeAction, Op, OutputSpec, Rule, StreamSelector,
    WindowSpec,
};

use crate::analyze::clause::select_list::Column;
use crate::analyze::scope::{ClauseKind, EventRef, TagField};
use crate::analyze::source::join::PendingSide;
use crate::analyze::symbols::NamedStore;
use crate::analyze::{Analyzer, Check, RulePlanner, try_all};
use crate::syntax::ast::{self, Assignment, MergeBranch, Modify, Name, Statement, Stream};

/// Each `insert` action of a merge, with its branch and its select list.
fn inserts(modify: &Modify) -> impl Iterator<Item = (&MergeBranch, &ast::Insert, &[ast::Column])> {
    modify.branches.iter().flat_map(|branch| {
        branch.actions.iter().filter_map(move |(action, _)| match action {
            ast::Action::Insert(insert, columns) => Some((branch, insert, &columns[..])),
            _ => None,
        })
    })
}

/// The types that a merge inserts into, other than its own target.
pub(crate) fn inserted_types(modify: &Modify) -> impl Iterator<Item = &Name> {
    let is_own = |name: &Name| modify.target.filter().is_some_and(|own| own.ty.text == name.text);
    inserts(modify).map(|(_, insert, _)| &insert.ty).filter(move |name| !is_own(name))
}

impl<'a> Analyzer<'a> {
    /// Plans `on … delete`, `update` or `merge`, after declaring any new types it inserts into.
    pub(crate) fn modify(&mut self, statement: &'a Statement, modify: &'a Modify) -> Check<Rule> {
        for (branch, insert, columns) in inserts(modify) {
            if self.env.schemas.find(&insert.ty.text).is_none() {
                let mut planner = self.planner(statement)?;
                let tag = planner.enter_modify(modify)?.1;
                planner.prefer_side(branch, tag);
                let fields = planner.merge_insert_output(insert, columns)?.columns;
                self.env.schemas.add(Schema::new(&insert.ty.text, fields));
            }
            self.env.schemas.mark_derived(self.env.event_type(&insert.ty)?);
        }
        self.planner(statement)?.modify(modify)
    }
}

impl<'c, 'a> RulePlanner<'c, 'a> {
    /// Resolves the named window or table that an `on` statement acts on. If `writes`, records that
    /// the statement writes to it.
    pub(crate) fn target_store(&self, target: &Stream, writes: bool) -> Check<&'c NamedStore<'a>> {
        let named = self.cx.env.find_store(&target.filter().expect("it is just a name").ty)?;
        if named.is_batch {
            let feature = "`on` statements for a named window of batches";
            return self.cx.unsupported(target.span, feature);
        } else if writes {
            self.cx.record_write(&named.store);
        }
        Ok(named)
    }

    /// Puts the trigger and the store's row in scope, and records the write to the store. Returns
    /// the join's sides, and the tag of the store's row.
    fn enter_modify(&mut self, modify: &'a Modify) -> Check<(Vec<PendingSide<'c, 'a>>, usize)> {
        let ty = self.target_store(&modify.target, true)?.ty;
        let sides = self.enter_sides(&[&modify.trigger, &modify.target])?;
        self.row_mut().add_tag("initial", ty, 1 << 1);
        self.exprs.scope.clause = ClauseKind::Row("an `on` statement");
        Ok((sides, self.row().tags.len() - 2))
    }

    /// Decides which side a bare field name means if both have it: the store's row in a `when
    /// matched` branch, and otherwise the trigger.
    fn prefer_side(&mut self, branch: &MergeBranch, tag: usize) {
        self.exprs.scope.preferred_side =
            if branch.is_matched { Some(tag) } else { self.exprs.scope.sides.first().copied() };
    }

    /// Plans `on … delete`, `update` or `merge`, as a join of the trigger with the store.
    pub(crate) fn modify(mut self, modify: &'a Modify) -> Check<Rule> {
        let (sides, tag) = self.enter_modify(modify)?;
        let named = self.target_store(&modify.target, true)?;
        self.exprs.scope.preferred_side = Some(tag);
        let on = self.join_conditions(&sides);
        let branches =
            try_all(modify.branches.iter().map(|branch| self.merge_branch(branch, named, tag)));
        let (on, mut branches) = (on?, branches?);
        for (action, _) in branches.iter_mut().flat_map(|branch| &mut branch.actions) {
            let MergeAction::Update(assignments) = action else { continue };
            for (field, slot, _) in assignments {
                let wanted = TagField { tag, field: Some(*field), listed: false };
                *slot = self.row().find_slot(wanted);
            }
        }
        let mut join = self.join(sides, on, &mut None, true)?;
        (join.effect, join.is_unidirectional) = (Some(Effect::Modify(branches)), false);
        let fields = self.cx.fields(named.ty);
        let streams = if modify.is_delete { StreamSelector::Remove } else { StreamSelector::Both };
        let windowing = WindowSpec { width: fields.len(), ..WindowSpec::default() };
        let output = OutputSpec { streams, ..OutputSpec::of_fields(fields) };
        let mut draft = self.draft(Vec::new(), MatchSpec::Join(join), windowing, output);
        self.placer().place_state(&mut draft).map(|()| draft)
    }

    fn merge_branch(
        &mut self,
        branch: &MergeBranch,
        named: &NamedStore,
        tag: usize,
    ) -> Check<plan::MergeBranch> {
        self.prefer_side(branch, tag);
        let condition = self.exprs.optional_condition(&branch.condition);
        let actions = try_all(branch.actions.iter().map(|(action, condition)| {
            let action = match action {
                ast::Action::Delete => MergeAction::Delete,
                ast::Action::Update(assignments) => MergeAction::Update(try_all(
                    assignments.iter().map(|it| self.assignment(it, named, tag)),
                )?),
                ast::Action::Insert(insert, columns) => {
                    let values = self.merge_insert_output(insert, columns)?.values;
                    let ty = self.cx.env.event_type(&insert.ty)?;
                    let target =
                        (ty != named.ty).then(|| self.cx.insert_target(ty, insert.ty.span));
                    MergeAction::Insert(target.transpose()?, values)
                }
            };
            Ok((action, self.exprs.optional_condition(condition)?))
        }));
        let is_matched = branch.is_matched;
        Ok(plan::MergeBranch { is_matched, condition: condition?, actions: actions? })
    }

    /// Plans the select list of a merge's `insert`.
    fn merge_insert_output(
        &mut self,
        insert: &ast::Insert,
        written: &[ast::Column],
    ) -> Check<OutputSpec> {
        let trigger =
            self.exprs.scope.sides.first().copied().filter(|tag| self.row().tags[*tag].steps == 1);
        let mut columns: Vec<Column> = Vec::new();
        for column in written {
            columns.extend(match (column, trigger) {
                (ast::Column::Wildcard(None, span), Some(tag)) => {
                    self.fields_of(EventRef::Tag(tag), "", *span)
                }
                _ => self.columns(std::slice::from_ref(column))?,
            });
        }
        self.rename(&mut columns, insert)?;
        self.output(columns, Some(&insert.ty))
    }

    /// Checks one `field = value` of an update. Returns the field's slot in the store, a
    /// placeholder for its slot in the joined row (which [`Self::modify`] fills in), and the value.
    fn assignment(
        &mut self,
        Assignment { name, value }: &Assignment,
        named: &NamedStore,
        tag: usize,
    ) -> Check<(usize, Option<usize>, Expr)> {
        let alias = self.row().tags[tag].name;
        let own = name.text.strip_prefix(alias).and_then(|rest| rest.strip_prefix('.'));
        let field = self.cx.env.field_slot(named.ty, own.unwrap_or(&name.text), name.span)?;
        if named.table.as_ref().is_some_and(|table| table.aggregates.contains(&field)) {
            let message = format!("`{}` is an aggregate, and cannot be set", name.text);
            let help = "delete the row to start it afresh";
            return self.cx.fail("misplaced", name.span, message, help);
        }
        Ok((field, None, self.exprs.typed(value, &self.cx.fields(named.ty)[field].ty)?))
    }

    /// Plans `on … set`.
    pub(crate) fn set(mut self, trigger: &'a Stream, assignments: &'a [Assignment]) -> Check<Rule> {
        let sides = self.enter_sides(&[trigger])?;
        self.exprs.scope.clause = ClauseKind::Row("an `on` statement");
        let assigned = try_all(assignments.iter().map(|Assignment { name, value }| {
            let (store, ty) = self.cx.assignment_target(name)?;
            let (value, slot) = (self.exprs.typed(value, &ty)?, self.row_mut().claim_slot());
            self.exprs.scope.assigned.retain(|(known, _)| *known != name.text);
            self.exprs.scope.assigned.push((&name.text, Expr::leaf(Op::Field(slot), ty)));
            Ok((store, slot, value))
        }))?;
        let mut join = self.join(sides, vec![Vec::new()], &mut None, true)?;
        (join.effect, join.is_unidirectional) = (Some(Effect::Set(assigned)), false);
        let set = self.exprs.scope.assigned.iter();
        let shown = set.map(|(name, value)| (Field::new(*name, value.ty.clone()), value.clone()));
        let (columns, values) = shown.unzip();
        let windowing = WindowSpec { width: self.row().width, ..WindowSpec::default() };
        let output = OutputSpec::plain(columns, values);
        let mut draft = self.draft(Vec::new(), MatchSpec::Join(join), windowing, output);
        self.placer().place_state(&mut draft).map(|()| draft)
    }
}
