//! `on … set`, `on … delete`, `on … update` and `on … merge`.

use portent_event::{Field, Schema};
use portent_plan::{
    self as plan, Action, Effect, Expr, MatchSpec, Op, OutputSpec, StreamSelector, WindowSpec,
};

use super::join::Entered;
use super::output::Column;
use super::scope::{Owner, Place, Scope, Tag, TagField};
use super::store::{Named, every_field};
use super::{Check, Checker, Draft, all};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{self, Amend, Assignment, MergeBranch, Name, Statement, Stream};

fn inserts(amend: &Amend) -> impl Iterator<Item = (&MergeBranch, &ast::Insert, &[ast::Column])> {
    amend.branches.iter().flat_map(|branch| {
        branch.actions.iter().filter_map(move |(action, _)| match action {
            ast::Action::Insert(insert, columns) => Some((branch, insert, &columns[..])),
            _ => None,
        })
    })
}

pub(super) fn inserted_types(amend: &Amend) -> impl Iterator<Item = &Name> {
    let is_own = |name: &Name| amend.target.filter().is_some_and(|own| own.ty.text == name.text);
    inserts(amend).map(|(_, insert, _)| &insert.ty).filter(move |name| !is_own(name))
}

impl<'a> Checker<'a> {
    pub(super) fn amend(&mut self, statement: &'a Statement, amend: &'a Amend) -> Check<Draft> {
        for (branch, insert, columns) in inserts(amend) {
            if self.schemas.find(&insert.ty.text).is_none() {
                let mut scope = Scope::new(self, statement)?;
                let tag = scope.enter_amendment(amend)?.1;
                scope.prefer(branch, tag);
                let fields = scope.inserted(insert, columns)?.columns;
                self.schemas.add(Schema::new(&insert.ty.text, fields));
            }
            self.schemas.mark_derived(self.event_type(&insert.ty)?);
        }
        Scope::new(self, statement)?.amendment(amend)
    }
}

impl<'c, 'a> Scope<'c, 'a> {
    /// The store whose rows an `on` statement finds.
    pub(super) fn triggered_store(&self, target: &Stream, changes: bool) -> Check<&'c Named<'a>> {
        let named = self.checker.store_called(&target.filter().expect("it is just a name").ty)?;
        if named.is_batch {
            let feature = "`on` statements for a named window of batches";
            return Err(self.report(Diagnostic::unsupported(target.span, feature)));
        } else if changes {
            self.will_change(&named.store);
        }
        Ok(named)
    }

    /// Also gives the tag of the store's row.
    fn enter_amendment(&mut self, amend: &'a Amend) -> Check<(Vec<Entered<'c, 'a>>, usize)> {
        let ty = self.triggered_store(&amend.target, true)?.ty;
        let sides = self.enter_sides(&[&amend.trigger, &amend.target])?;
        self.tags.push(Tag { name: "initial", ty, steps: 1 << 1, listed_by: None });
        self.place = Place::Row("an `on` statement");
        Ok((sides, self.tags.len() - 2))
    }

    /// Says whose a field is that both have: the row's, or where there is none, the trigger's.
    fn prefer(&mut self, branch: &MergeBranch, tag: usize) {
        self.preferred = if branch.is_matched { Some(tag) } else { self.sides.first().copied() };
    }

    fn amendment(mut self, amend: &'a Amend) -> Check<Draft> {
        let (sides, tag) = self.enter_amendment(amend)?;
        let named = self.triggered_store(&amend.target, true)?;
        self.preferred = Some(tag);
        let on = self.join_conditions(&sides);
        let branches =
            all(amend.branches.iter().map(|branch| self.merge_branch(branch, named, tag)));
        let (on, mut branches) = (on?, branches?);
        for (action, _) in branches.iter_mut().flat_map(|branch| &mut branch.actions) {
            let Action::Update(assignments) = action else { continue };
            for (field, slot, _) in assignments {
                let wanted = TagField { tag, field: Some(*field), listed: false };
                *slot = self.slots.iter().find(|(held, _)| *held == wanted).map(|(_, slot)| *slot);
            }
        }
        let mut join = self.join(sides, on, &mut None, true)?;
        (join.effect, join.is_unidirectional) = (Some(Effect::Modify(branches)), false);
        let fields = self.fields(named.ty);
        let streams = if amend.is_delete { StreamSelector::Remove } else { StreamSelector::Both };
        let stage = WindowSpec { width: fields.len(), ..WindowSpec::default() };
        let mut draft = self.draft(
            Vec::new(),
            MatchSpec::Join(join),
            stage,
            OutputSpec { streams, ..every_field(fields) },
        );
        self.place_state(&mut draft).map(|()| draft)
    }

    fn merge_branch(
        &mut self,
        branch: &MergeBranch,
        named: &Named,
        tag: usize,
    ) -> Check<plan::MergeBranch> {
        self.prefer(branch, tag);
        let condition = self.condition_in(&branch.condition);
        let actions = all(branch.actions.iter().map(|(action, condition)| {
            let action = match action {
                ast::Action::Delete => Action::Delete,
                ast::Action::Update(assignments) => Action::Update(all(assignments
                    .iter()
                    .map(|it| self.assignment(it, named, tag)))?),
                ast::Action::Insert(insert, columns) => {
                    let (values, ty) = (
                        self.inserted(insert, columns)?.values,
                        self.checker.event_type(&insert.ty)?,
                    );
                    let target = (ty != named.ty).then(|| self.target(ty, insert.ty.span));
                    Action::Insert(target.transpose()?, values)
                }
            };
            Ok((action, self.condition_in(condition)?))
        }));
        Ok(plan::MergeBranch {
            is_matched: branch.is_matched,
            condition: condition?,
            actions: actions?,
        })
    }

    fn inserted(&mut self, insert: &ast::Insert, written: &[ast::Column]) -> Check<OutputSpec> {
        let trigger = self.sides.first().copied().filter(|tag| self.tags[*tag].steps == 1);
        let mut columns: Vec<Column> = Vec::new();
        for column in written {
            columns.extend(match (column, trigger) {
                (ast::Column::Wildcard(None, span), Some(tag)) => {
                    self.fields_of(Owner::Tag(tag), "", *span)
                }
                _ => self.columns(std::slice::from_ref(column))?,
            });
        }
        self.rename(&mut columns, insert)?;
        self.output(columns, Some(&insert.ty))
    }

    fn assignment(
        &mut self,
        Assignment { name, value }: &Assignment,
        named: &Named,
        tag: usize,
    ) -> Check<(usize, Option<usize>, Expr)> {
        let own =
            name.text.strip_prefix(self.tags[tag].name).and_then(|rest| rest.strip_prefix('.'));
        let field = self.checker.field_slot(named.ty, own.unwrap_or(&name.text), name.span)?;
        if named.table.as_ref().is_some_and(|table| table.aggregates.contains(&field)) {
            let message = format!("`{}` is an aggregate, and cannot be set", name.text);
            return self.fail("misplaced", name.span, message, "delete the row to start it afresh");
        }
        Ok((field, None, self.typed(value, &self.fields(named.ty)[field].ty)?))
    }

    pub(super) fn set(
        mut self,
        trigger: &'a Stream,
        assignments: &'a [Assignment],
    ) -> Check<Draft> {
        let sides = self.enter_sides(&[trigger])?;
        self.place = Place::Row("an `on` statement");
        let assigned = all(assignments.iter().map(|Assignment { name, value }| {
            let (store, ty) = self.settable(name)?;
            let (value, slot) = (self.typed(value, &ty)?, self.claim_slot());
            self.assigned.retain(|(known, _)| *known != name.text);
            self.assigned.push((&name.text, Expr::leaf(Op::Field(slot), ty)));
            Ok((store, slot, value))
        }))?;
        let mut join = self.join(sides, vec![Vec::new()], &mut None, true)?;
        (join.effect, join.is_unidirectional) = (Some(Effect::Set(assigned)), false);
        let shown = self
            .assigned
            .iter()
            .map(|(name, value)| (Field::new(*name, value.ty.clone()), value.clone()));
        let (columns, values) = shown.unzip();
        let stage = WindowSpec { width: self.width, ..WindowSpec::default() };
        let mut draft = self.draft(
            Vec::new(),
            MatchSpec::Join(join),
            stage,
            OutputSpec::plain(columns, values),
        );
        self.place_state(&mut draft).map(|()| draft)
    }
}
