//! The stores that have been created, and the current statement's use of them.

use std::collections::BTreeSet;

use portent_plan::{AccumulatorSpec, Expr, Rule, StoreRef};

use crate::diagnostic::Span;

/// The stores that have been created so far.
#[derive(Default)]
pub(crate) struct StoreRegistry {
    /// Indexed by store id: the store's lookup indexes, each given as its key expressions.
    pub(crate) indexes: Vec<Vec<Vec<Expr>>>,
    pub(crate) statement: StoreUsage,
}

/// How the current statement uses stores.
#[derive(Default)]
pub(crate) struct StoreUsage {
    pub(crate) reads: BTreeSet<usize>,
    pub(crate) writes: BTreeSet<usize>,
    pub(crate) subqueries: Vec<SubqueryStore>,
    /// Generated rules that must run before the statement's own rule, each with a label for its
    /// name.
    pub(crate) helpers: Vec<(String, Rule)>,
    /// How many helper rules the statement has had, including those already added.
    pub(crate) helper_count: usize,
}

/// The store that was created for a subquery. A condition is analysed a second time to record its
/// source text, and its subqueries must then reuse their stores.
pub(crate) struct SubqueryStore {
    /// What identifies the store: the subquery's source span, and the aggregates that the store
    /// keeps.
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
