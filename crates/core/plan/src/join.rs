//! Rows that are put together from stores: joins, readers of a named window, and `on` statements.

use portent_event::EventType;
use serde::Serialize;

use super::{Binding, Expr, InsertTarget, RemovalOrder, StoreRef};

/// Like a pattern's, its row has a slot for each field that is read.
#[derive(Clone, Debug, Serialize)]
pub struct Join {
    pub sides: Vec<Side>,
    pub width: usize,
    /// For an inner join, the way from a row of each side through all the others.
    pub probe_orders: Vec<Vec<Probe>>,
    /// For an outer join instead, the ways from each side to those that an `on` ties it to.
    pub links: Vec<Vec<OuterLink>>,
    /// Whether rows only arrive, and are aggregated one change at a time.
    pub is_unidirectional: bool,
    /// Set for an `on` statement, whose first side's rows take their turns one by one.
    pub effect: Option<Effect>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Side {
    pub store: StoreRef,
    /// Whether a change in it gives results.
    pub drives: bool,
    /// Whether an `inner join` names it, in a join that is otherwise outer.
    pub is_required: bool,
    /// On the store's row.
    pub filter: Vec<Expr>,
    pub bindings: Vec<Binding>,
}

/// Finds the rows of a side that fit the row so far.
#[derive(Clone, Debug, Serialize)]
pub struct Probe {
    pub side: usize,
    #[serde(skip)]
    pub index: usize,
    pub key: Vec<Expr>,
    /// For each part of the key, whether null finds null.
    pub finds_null: Vec<bool>,
    /// Tested with the side's row in place.
    pub conditions: Vec<Expr>,
}

#[derive(Clone, Debug, Serialize)]
pub struct OuterLink {
    pub probe: Probe,
    /// Whether a row counts even if it finds no partner.
    pub is_optional: bool,
}

/// What an `on` statement does with the rows that it finds in its second side.
#[derive(Clone, Debug, Serialize)]
pub enum Effect {
    Select,
    SelectAndDelete,
    /// Gives each variable a value, which also goes in a slot of the row.
    Set(Vec<(StoreRef, usize, Expr)>),
    /// `delete`, `update` or `merge`. Its results are the rows that come and go.
    Modify(Vec<MergeBranch>),
}

/// The first that fits a row is taken.
#[derive(Clone, Debug, Serialize)]
pub struct MergeBranch {
    pub is_matched: bool,
    pub condition: Option<Expr>,
    /// Each with its own condition.
    pub actions: Vec<(Action, Option<Expr>)>,
}

#[derive(Clone, Debug, Serialize)]
pub enum Action {
    Delete,
    /// Fields in turn. Each also goes in the row's slot for it, if it has one.
    Update(Vec<(usize, Option<usize>, Expr)>),
    /// With no target, into the store that is amended.
    Insert(Option<InsertTarget>, Vec<Expr>),
}

impl Join {
    pub fn removal_order(&self) -> RemovalOrder {
        match self.links.iter().flatten().any(|link| link.is_optional) {
            _ if self.is_unidirectional => RemovalOrder::Never,
            true => RemovalOrder::ByValue,
            false => RemovalOrder::AnyOrder,
        }
    }

    pub(super) fn derived_types(&self) -> impl Iterator<Item = EventType> {
        let branches = if let Some(Effect::Modify(all)) = &self.effect { &all[..] } else { &[] };
        branches.iter().flat_map(|branch| &branch.actions).filter_map(|(action, _)| match action {
            Action::Insert(Some(InsertTarget { ty, store: None }), _) => Some(*ty),
            _ => None,
        })
    }
}
