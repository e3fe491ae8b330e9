//! The effects of EPL's `on` statements (`on … select`, `set`, `update`, `delete` and `merge`).
//! Such a statement joins each triggering event (side 0) with the rows of a store (side 1).

use portent_event::Value;
use portent_plan::{self as plan, Expr, InsertTarget, StoreRef};

use super::{Delta, Ids, Join, JoinedRow};
use crate::context::{RuleContext, StoreEdit, StoreMutation};
use crate::expr::{CompiledExpr, Env, Predicate, StoreVersion, passes};

/// What an `on` statement does with the rows that it finds.
pub(super) enum Effect {
    /// `on … select`: outputs the rows, and changes nothing.
    Select,
    SelectAndDelete,
    /// `on … set`. Each assignment has the variable's store, the position in the joined row that
    /// also gets the value, and the value.
    Set(Vec<(StoreRef, usize, CompiledExpr)>),
    /// `on … update`, `delete` or `merge`. Each row takes the first branch that fits it.
    Modify(Vec<MergeBranch>),
}

/// One `when matched` or `when not matched` of a merge. An update or a delete has a single one.
pub(super) struct MergeBranch {
    /// True for `when matched`, which applies if a stored row was found.
    is_matched: bool,
    condition: Option<Predicate>,
    /// The actions in order, each with its own optional condition.
    actions: Vec<(Action, Option<Predicate>)>,
}

enum Action {
    Delete,
    /// Each assignment has the stored row's field, that field's position in the joined row if it
    /// has one, and the new value.
    Update(Vec<(usize, Option<usize>, CompiledExpr)>),
    /// Inserts a row of these values into the target or, with `None`, into the store being
    /// modified.
    Insert(Option<InsertTarget>, Vec<CompiledExpr>),
}

/// Compiles the expression in each assignment. The other two elements, which say where the value
/// goes, are copied unchanged.
fn compile_assignments<A: Clone, B: Copy>(all: &[(A, B, Expr)]) -> Vec<(A, B, CompiledExpr)> {
    all.iter().map(|(to, slot, value)| (to.clone(), *slot, CompiledExpr::new(value))).collect()
}

impl Effect {
    pub(super) fn new(plan: &plan::Effect) -> Self {
        match plan {
            plan::Effect::Select => Self::Select,
            plan::Effect::SelectAndDelete => Self::SelectAndDelete,
            plan::Effect::Set(all) => Self::Set(compile_assignments(all)),
            plan::Effect::Modify(all) => Self::Modify(all.iter().map(MergeBranch::new).collect()),
        }
    }
}

impl MergeBranch {
    fn new(plan: &plan::MergeBranch) -> Self {
        let action = |action: &plan::MergeAction| match action {
            plan::MergeAction::Delete => Action::Delete,
            plan::MergeAction::Update(all) => Action::Update(compile_assignments(all)),
            plan::MergeAction::Insert(into, row) => {
                Action::Insert(into.clone(), CompiledExpr::all(row))
            }
        };
        let actions =
            plan.actions.iter().map(|(it, condition)| (action(it), Predicate::of_all(condition)));
        let condition = Predicate::of_all(&plan.condition);
        Self { is_matched: plan.is_matched, condition, actions: actions.collect() }
    }

    /// Runs the branch's actions on the joined `row`. `stored` is a copy of the stored row that was
    /// found. An update modifies it, and a delete sets it to `None`. Returns true if either
    /// happened.
    fn act(
        &self,
        row: &mut [Value],
        stored: &mut Option<Vec<Value>>,
        edit: &mut StoreEdit,
        key: &[Value],
        cx: &mut RuleContext,
    ) -> bool {
        let mut has_changed = false;
        for (action, condition) in &self.actions {
            if !passes(condition, &cx.env(key, row)) {
                continue;
            }
            match action {
                Action::Delete => (*stored, has_changed) = (None, true),
                Action::Update(assignments) => {
                    for (field, slot, value) in assignments {
                        let value = value.get(&cx.env(key, row));
                        slot.iter().for_each(|slot| row[*slot] = value.clone());
                        stored.iter_mut().for_each(|stored| stored[*field] = value.clone());
                    }
                    has_changed = true;
                }
                Action::Insert(target, values) => {
                    let values = Vec::from_iter(values.iter().map(|it| it.get(&cx.env(key, row))));
                    match target {
                        Some(target) => cx.insert(target, key, &values),
                        None => edit.added.push(values),
                    }
                }
            }
        }
        has_changed
    }
}

/// Wraps one stored row as a [`JoinedRow`] with no row ids.
fn single_row(row: &[Value]) -> JoinedRow {
    JoinedRow { ids: Ids::new(), row: row.to_vec() }
}

impl Join {
    /// Runs an `on` statement for one triggering event: the one at `position` among the rows just
    /// added to side 0. Returns the statement's results.
    pub(crate) fn trigger(&self, position: usize, key: &[Value], cx: &mut RuleContext) -> Delta {
        let env = &cx.env(key, &[]);
        let mut entered = Vec::new();
        let search = self.search(env, StoreVersion::After);
        let trigger = search.stores.changes(&self.sides[0].store, key);
        if let Some(row) = trigger.and_then(|table| table.moved(true).nth(position)) {
            search.containing(0, row, &mut |joined| entered.push(search.copy(joined)));
        }
        if search.stores.allowance.is_exhausted() {
            return Delta::default();
        }
        match self.effect.as_ref().expect("only `on` statements are triggered") {
            Effect::Select => {}
            Effect::SelectAndDelete => {
                let removed = entered.iter().map(|joined| joined.ids[1]).collect();
                let edit = StoreEdit::removing(&self.sides[1].store, key, removed);
                cx.mutations.push(StoreMutation::Edit(edit));
            }
            Effect::Set(assignments) => {
                for JoinedRow { row, .. } in &mut entered {
                    for (store, slot, value) in assignments {
                        row[*slot] = value.get(&Env { row, ..*env });
                        let edit = StoreEdit::adding(store, key, &row[*slot..=*slot]);
                        cx.mutations.push(StoreMutation::Edit(edit));
                    }
                }
            }
            Effect::Modify(branches) => return self.modify(branches, entered, key, cx),
        }
        Delta { entered, left: Vec::new() }
    }

    /// For each row in `found`, runs the first branch whose condition holds, and requests the
    /// resulting edit of the store. Returns the rows added and removed.
    fn modify(
        &self,
        branches: &[MergeBranch],
        found: Vec<JoinedRow>,
        key: &[Value],
        cx: &mut RuleContext,
    ) -> Delta {
        let store = &self.sides[1].store;
        let mut edit = StoreEdit::new(store, key);
        let mut left = Vec::new();
        for JoinedRow { ids, mut row } in found {
            let original = cx.stores.and_then(|stores| stores.rows(store, key)?.row(ids[1]));
            let fits = |it: &&MergeBranch| {
                it.is_matched == original.is_some() && passes(&it.condition, &cx.env(key, &row))
            };
            let mut stored = original.map(<[Value]>::to_vec);
            let branch = branches.iter().find(fits);
            if branch.is_some_and(|it| it.act(&mut row, &mut stored, &mut edit, key, cx)) {
                edit.removed.push(ids[1]);
                edit.added.extend(stored);
                left.extend(original.map(single_row));
            }
        }
        let entered = edit.added.iter().map(|row| single_row(row)).collect();
        cx.mutations.push(StoreMutation::Edit(edit));
        Delta { entered, left }
    }
}
