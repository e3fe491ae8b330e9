//! The stores that have been created, and the current statement's use of them.

use std::collections::BTreeSet;

use portent_plan::{AccumulatorSpec, Expr, Rule, StoreRef};

use crate::diagnostic::Span;

#[derive(Default)]
pub(crate) struct StoreRegistry {
    /// Indexed by store id: the store's lookup indexes, each given as its key expressions.
    pub(crate) indexes: Vec<Vec<Vec<Expr>>>,
    /// The stores that the statement being planned reads, writes and creates.
    pub(crate) statement: StoreUsage,
}

/// How the current statement uses stores.
#[derive(Default)]
pub(crate) struct StoreUsage {
    /// The ids of the stores that the statement reads.
    pub(crate) reads: BTreeSet<usize>,
    /// The ids of the stores that the statement writes.
    pub(crate) writes: BTreeSet<usize>,
    pub(crate) subqueries: Vec<SubqueryStore>,
    /// Generated rules that run before the statement's own rule, each with a suffix for its name.
    pub(crate) helpers: Vec<(String, Rule)>,
    /// How many helper rules the statement has created, including those already moved from
    /// `helpers` into the program.
    pub(crate) helper_count: usize,
}

/// The store that was created for a subquery. A condition is analysed a second time to record its
/// source text, and its subqueries must then reuse their stores.
pub(crate) struct SubqueryStore {
    /// The key by which the store is found again: the subquery's source span, and any aggregates
    /// that the store maintains.
    pub(crate) key: (Span, Option<IncrementalAggregates>),
    pub(crate) store: StoreRef,
}

/// A subquery's aggregates that a store maintains incrementally, as rows enter and leave.
#[derive(Clone, PartialEq)]
pub(crate) struct IncrementalAggregates {
    /// The conditions that a row must meet to be aggregated.
    pub(crate) filter: Vec<Expr>,
    /// The expressions by which rows are grouped, and by which the aggregates are looked up.
    pub(crate) keys: Vec<Expr>,
    pub(crate) accumulators: Vec<AccumulatorSpec>,
}
