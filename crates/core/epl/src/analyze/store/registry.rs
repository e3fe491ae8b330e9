//! The stores that have been created, and the current statement's use of them.

use std::collections::BTreeSet;

use portent_plan::{AccumulatorSpec, Expr, Rule, StoreRef};

use crate::diagnostic::Span;

/// The stores that have been created so far.
#[derive(Default)]
pub(crate) struct StoreRegistry {
    /// By store id, the keys of each index.
    pub(crate) indexes: Vec<Vec<Vec<Expr>>>,
    pub(crate) statement: StoreUsage,
}

/// How the current statement uses stores.
#[derive(Default)]
pub(crate) struct StoreUsage {
    pub(crate) reads: BTreeSet<usize>,
    pub(crate) writes: BTreeSet<usize>,
    pub(crate) subqueries: Vec<SubqueryStore>,
    /// Helper rules that must come before the statement's own, each with its label.
    pub(crate) helpers: Vec<(String, Rule)>,
    /// How many helper rules the statement has had, including those already added.
    pub(crate) helper_count: usize,
}

/// A subquery's store. Conditions are checked a second time for their source text, and must then
/// find the same store.
pub(crate) struct SubqueryStore {
    /// What identifies the store: the subquery's place, and the aggregates that the store keeps.
    pub(crate) purpose: (Span, Option<Incremental>),
    pub(crate) store: StoreRef,
}

/// The aggregates of a subquery that can be kept up incrementally, as rows come and go.
#[derive(Clone, PartialEq)]
pub(crate) struct Incremental {
    pub(crate) filter: Vec<Expr>,
    pub(crate) keys: Vec<Expr>,
    pub(crate) accumulators: Vec<AccumulatorSpec>,
}
