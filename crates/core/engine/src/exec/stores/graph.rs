//! Which rules hold, read and write each store, and the changes that have yet to be passed on.

use std::collections::BTreeSet;

use hashbrown::HashSet;
use portent_event::{EventType, Value};
use portent_plan::{Program, StoreKind, StoreRef, Write};

use crate::aggregate::AccumulatorState;
use crate::collections::{IndexedRows, Key};
use crate::context::StoreEdit;
use crate::expr::StoreAccess;
use crate::rule::Rule;

/// The links between a program's stores and its rules. Empty if the program has no store.
#[derive(Default)]
pub(crate) struct StoreGraph {
    /// One node for each store, indexed by store id.
    pub(super) nodes: Vec<StoreNode>,
    /// For each rule number, the id of the store that the rule holds, if any.
    ids: Vec<Option<usize>>,
    /// The rule number of a join whose inputs have changed, and which has yet to run.
    pub(crate) waiting_join: Option<usize>,
    /// The named windows whose changes have yet to be published, that is, shown to their readers.
    pub(super) unpublished: BTreeSet<usize>,
    /// Whether joins are currently running on the changes in named windows, which makes those
    /// changes visible to readers.
    pub(super) is_publishing: bool,
    /// The `insert into` rows that wait to be added to named windows, each with its event type.
    pub(super) inserts: Vec<(StoreEdit, EventType)>,
    /// The edits that begin context partitions which must not see the current event. They are
    /// applied once every rule has handled it.
    pub(super) deferred: Vec<StoreEdit>,
    /// The context partitions that the current event has ended, and that it may not begin again.
    pub(super) ended: HashSet<ContextPartitionId>,
    /// The fields of the event that is ending a context partition.
    pub(crate) ending: Vec<Value>,
    /// The numbers of the rules that have asked to evict an entity from all rules with stores.
    pub(crate) eviction_requests: BTreeSet<usize>,
}

/// Identifies a context partition: the context's store id, the enclosing context's key, and the
/// partition's own identifying values.
pub(super) type ContextPartitionId = (usize, Key, Key);

/// One store, with the numbers of the rules that use it.
#[derive(Clone)]
pub(super) struct StoreNode {
    /// The number of the rule that holds the store's rows, or `usize::MAX` if in another engine.
    pub(super) rule: usize,
    pub(super) kind: StoreKind,
    /// For a named window, the event type under which each new row is also sent to other rules.
    pub(super) event_type: Option<EventType>,
    /// The numbers of the rules that read the store.
    pub(super) readers: Vec<usize>,
    /// The rule numbers of the joins that run when the store changes.
    pub(super) joins: Vec<usize>,
    /// For a context, the rules inside it.
    pub(super) members: Vec<usize>,
    /// For a context, the rule that ends partitions.
    pub(super) terminator: Option<usize>,
    /// The numbers of the rules that add to the store: for a context, those that begin partitions,
    /// and for a table, those that aggregate into it.
    pub(super) feeders: Vec<usize>,
    /// For a table that rules aggregate into, the columns of its primary key, in the order of those
    /// rules' `group by`.
    pub(super) key: Vec<usize>,
}

/// A read-only view of all stores' current rows, which it fetches from the rules that hold them.
pub(crate) struct StoreContents<'a> {
    graph: &'a StoreGraph,
    rules: &'a [Rule],
}

impl StoreGraph {
    pub(crate) fn new(program: &Program) -> Self {
        let plans = program.rules();
        let Some(last) = plans.iter().flat_map(|plan| plan.stores.all()).max() else {
            return Self::default();
        };
        let absent = StoreNode {
            rule: usize::MAX,
            kind: StoreKind::Table,
            event_type: None,
            readers: Vec::new(),
            joins: Vec::new(),
            members: Vec::new(),
            terminator: None,
            feeders: Vec::new(),
            key: Vec::new(),
        };
        let mut nodes = vec![absent; last + 1];
        for (number, plan) in plans.iter().enumerate() {
            if let Some(own) = &plan.stores.own {
                let node = &mut nodes[own.id];
                node.rule = number;
                node.kind = own.kind.clone();
                node.event_type = plan.output.insert.map(|insert| insert.ty);
            }
            plan.stores.reads.iter().for_each(|id| nodes[*id].readers.push(number));
            plan.stores.context.iter().for_each(|context| nodes[context.id].members.push(number));
            let sides = plan.matching.as_join().into_iter().flat_map(|join| &join.sides);
            sides.filter(|it| it.drives).for_each(|it| nodes[it.store.id].joins.push(number));
            match &plan.output.write {
                Some(Write::Begin { context, .. }) => nodes[context.id].feeders.push(number),
                Some(Write::End(context)) => nodes[context.id].terminator = Some(number),
                _ => {}
            }
            if let Some((table, key)) = &plan.stores.aggregates_into {
                nodes[*table].feeders.push(number);
                nodes[*table].key.clone_from(key);
            }
        }
        nodes.iter_mut().for_each(|node| node.joins.dedup());
        let ids = plans.iter().map(|plan| plan.stores.own.as_ref().map(|store| store.id)).collect();
        Self { nodes, ids, ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// The id of the store that a rule holds.
    #[inline(always)]
    pub(crate) fn held_by(&self, rule: usize) -> Option<usize> {
        *self.ids.get(rule)?
    }

    /// A view of the rows of the stores that `rules` hold.
    pub(crate) fn contents<'a>(&'a self, rules: &'a [Rule]) -> StoreContents<'a> {
        StoreContents { graph: self, rules }
    }

    /// Identifies a context partition, given its `row` in the context's store.
    pub(super) fn partition_id(
        &self,
        context: usize,
        outer: &Key,
        row: &[Value],
    ) -> ContextPartitionId {
        let length =
            if let StoreKind::Context(it) = &self.nodes[context].kind { it.start_slot } else { 0 };
        (context, outer.clone(), row[..length].into())
    }
}

impl StoreAccess for StoreContents<'_> {
    fn rows(&self, store: &StoreRef, key: &[Value]) -> Option<&IndexedRows> {
        self.rules.get(self.graph.nodes[store.id].rule)?.store().rows(key)
    }

    fn group(&self, store: usize, key: &[Value], group: &[Value]) -> Option<&[AccumulatorState]> {
        self.rules.get(self.graph.nodes[store].rule)?.store().window_state(key)?.accumulators(group)
    }

    fn is_published(&self, store: &StoreRef) -> bool {
        self.graph.is_publishing || self.graph.nodes[store.id].kind != StoreKind::NamedWindow
    }
}
