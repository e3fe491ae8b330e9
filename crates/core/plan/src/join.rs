//! Rows that are put together from stores: joins, readers of a named window, and `on` statements.

use portent_event::EventType;

use crate::expr::Expr;
use crate::expr::aggregate::RemovalOrder;
use crate::expr::lookup::StoreRef;
use crate::pattern::Binding;
use crate::store::InsertTarget;

/// Combines the rows of stores. The joined row has a slot for each field that the rule reads.
#[derive(Clone, Debug, Default)]
pub struct Join {
    /// The joined streams, in written order.
    pub sides: Vec<Side>,
    /// How many slots the joined row has.
    pub width: usize,
    /// For an inner join: for each side, the lookups that join one of its rows with all the other
    /// sides, in order.
    pub probe_orders: Vec<Vec<Probe>>,
    /// For an outer join or an `on` statement: each side's links to the sides that a join condition
    /// connects it with.
    pub links: Vec<Vec<OuterLink>>,
    /// Whether this is a `unidirectional` join: its results are never retracted, and aggregates
    /// cover only the rows that one event gives.
    pub is_unidirectional: bool,
    /// What the rule does, if it is an `on` statement. The first side then has the triggering
    /// events, which are handled one by one.
    pub effect: Option<Effect>,
}

/// One stream of a join.
#[derive(Clone, Debug)]
pub struct Side {
    /// The store that holds the stream's rows.
    pub store: StoreRef,
    /// Whether a change in this side's store triggers the join. If not, the side is only searched.
    pub drives: bool,
    /// In an outer join, whether every result must have a row of this side, because an `inner join`
    /// names it.
    pub is_required: bool,
    /// The conditions that a row of this side's store must meet to be joined.
    pub filter: Vec<Expr>,
    /// The fields that are copied from the store's row into the joined row.
    pub bindings: Vec<Binding>,
}

/// An index lookup of the rows of one side that fit the row joined so far.
#[derive(Clone, Debug)]
pub struct Probe {
    /// The index in [`Join::sides`] of the side that is searched.
    pub side: usize,
    /// The number of the index in that side's store.
    pub index: usize,
    /// The index key to look up, computed from the sides that have been joined so far.
    pub key: Vec<Expr>,
    /// For each part of the key, whether a null value matches a stored null.
    pub finds_null: Vec<bool>,
    /// The conditions that the joined row must meet once this side's row has been added to it.
    pub conditions: Vec<Expr>,
}

/// A directed edge between two sides of an outer join.
#[derive(Clone, Debug)]
pub struct OuterLink {
    /// The lookup that finds, for a row of this side, the matching rows of the other side.
    pub probe: Probe,
    /// Whether a row is kept even if the other side has no matching row.
    pub is_optional: bool,
}

/// What an `on` statement does with the stored rows that its triggering event finds.
#[derive(Clone, Debug)]
pub enum Effect {
    /// `on … select`
    Select,
    /// `on … select and delete`
    SelectAndDelete,
    /// `on … set`. For each assignment: the variable's store, the slot of the joined row that also
    /// gets the value, and the value.
    Set(Vec<(StoreRef, usize, Expr)>),
    /// `on … delete`, `update` or `merge`. The rule's results are the rows inserted and removed.
    Modify(Vec<MergeBranch>),
}

/// One `when [not] matched` of a merge. A row takes the first branch that fits it.
#[derive(Clone, Debug)]
pub struct MergeBranch {
    /// Whether this is `when matched`, which applies if the triggering event found a stored row,
    /// rather than `when not matched`.
    pub is_matched: bool,
    /// The extra condition in `when matched and condition`.
    pub condition: Option<Expr>,
    /// The actions in order, each with its `where`.
    pub actions: Vec<(MergeAction, Option<Expr>)>,
}

/// The action in one `then` clause of an `on … merge` statement.
#[derive(Clone, Debug)]
pub enum MergeAction {
    /// Deletes the row that was found.
    Delete,
    /// Updates the row that was found. Each assignment has the stored field's slot, that field's
    /// slot in the joined row if it has one, and the new value.
    Update(Vec<(usize, Option<usize>, Expr)>),
    /// Inserts a row of these values. With no target, it goes into the store being modified.
    Insert(Option<InsertTarget>, Vec<Expr>),
}

impl Join {
    /// The order in which joined rows are retracted.
    pub fn removal_order(&self) -> RemovalOrder {
        match self.links.iter().flatten().any(|link| link.is_optional) {
            _ if self.is_unidirectional => RemovalOrder::Never,
            true => RemovalOrder::ByValue,
            false => RemovalOrder::AnyOrder,
        }
    }

    /// The types of the events that a merge's `insert into` actions derive.
    pub(super) fn derived_types(&self) -> impl Iterator<Item = EventType> {
        let branches = if let Some(Effect::Modify(all)) = &self.effect { &all[..] } else { &[] };
        branches.iter().flat_map(|branch| &branch.actions).filter_map(|(action, _)| match action {
            MergeAction::Insert(Some(InsertTarget { ty, store: None }), _) => Some(*ty),
            _ => None,
        })
    }
}
