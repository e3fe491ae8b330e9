//! Maintains the summary (such as the sum) of a changing set of values, with the cheapest data
//! structure that the order of their removal allows.

use std::collections::VecDeque;

use portent_plan::RemovalOrder;
use serde::{Deserialize, Serialize};

use super::summary::Summary;

/// The summary of a set of values, with what is needed to update it when a value is removed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Incremental<S> {
    total: S,
    storage: Storage<S>,
}

/// How the individual values are stored, so that the total can be rebuilt after a removal.
#[derive(Serialize, Deserialize)]
enum Storage<S> {
    /// No value is ever removed, so only the total is kept.
    TotalOnly,
    /// For values that are removed oldest first.
    TwoStacks(TwoStacks<S>),
    /// For values that are removed in any order.
    SegmentTree(Box<SegmentTree<S>>),
}

impl<S: Summary> Incremental<S> {
    pub(super) fn new(removal_order: RemovalOrder) -> Self {
        let storage = match removal_order {
            RemovalOrder::Never => Storage::TotalOnly,
            RemovalOrder::OldestFirst => Storage::TwoStacks(TwoStacks::default()),
            RemovalOrder::AnyOrder | RemovalOrder::ByValue => Storage::SegmentTree(Box::default()),
        };
        Self { total: S::default(), storage }
    }

    pub(super) fn bytes(&self) -> usize {
        let storage = match &self.storage {
            Storage::TotalOnly => 0,
            Storage::TwoStacks(queue) => queue.items.len() * queue.items.back().map_or(0, S::bytes),
            Storage::SegmentTree(tree) => size_of_val(&*tree.leaves) + size_of_val(&*tree.nodes),
        };
        // `AccumulatorState::bytes` already counts the total's inline size, so leave that out.
        self.total.bytes() - size_of::<S>() + storage
    }

    #[inline]
    pub(super) fn total(&self) -> &S {
        &self.total
    }

    #[inline]
    pub(super) fn add(&mut self, id: u64, value: S) {
        self.total = self.total.merge(&value);
        match &mut self.storage {
            Storage::TotalOnly => {}
            Storage::TwoStacks(queue) => queue.push(value),
            Storage::SegmentTree(tree) => tree.push(id, value),
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, id: u64) {
        match &mut self.storage {
            Storage::TotalOnly => {}
            Storage::TwoStacks(queue) => self.total = queue.pop(),
            Storage::SegmentTree(tree) => self.total = tree.remove(id),
        }
    }
}

/// A queue that gives the summary of its values in amortised constant time, provided that they
/// leave oldest first. It is split into an older part and a newer part.
#[derive(Default, Serialize, Deserialize)]
struct TwoStacks<S> {
    /// Oldest first. An item in the older part summarises itself and all later items of that part.
    /// An item in the newer part is a single value.
    items: VecDeque<S>,
    /// How many items are in the older part.
    older: usize,
    /// The summary of the newer part.
    newer: S,
}

impl<S: Summary> TwoStacks<S> {
    #[inline]
    fn push(&mut self, value: S) {
        self.newer = self.newer.merge(&value);
        self.items.push_back(value);
    }

    /// Removes the oldest value, and returns the summary of the rest.
    #[inline]
    fn pop(&mut self) -> S {
        self.items.pop_front();
        if self.older > 1 {
            self.older -= 1;
            return self.items[0].merge(&self.newer);
        }
        let mut rest = S::default();
        for item in self.items.iter_mut().rev() {
            rest = item.merge(&rest);
            *item = rest.clone();
        }
        (self.older, self.newer) = (self.items.len(), S::default());
        rest
    }
}

/// A segment tree over the values in arrival order, with updates in logarithmic time. A removed
/// value empties its leaf, and the leaves are compacted when they run out.
#[derive(Default, Serialize, Deserialize)]
struct SegmentTree<S> {
    /// For each leaf in use: its value's id, and whether the value has not been removed yet.
    leaves: Vec<(u64, bool)>,
    /// The nodes' summaries, in heap layout: the root is at index 1, and the second half holds the
    /// leaves.
    nodes: Vec<S>,
}

impl<S: Summary> SegmentTree<S> {
    fn push(&mut self, id: u64, value: S) {
        if self.leaves.len() == self.nodes.len() / 2 {
            self.compact();
        }
        self.leaves.push((id, true));
        self.set(self.leaves.len() - 1, value);
    }

    /// Removes a value, and returns the summary of the rest.
    fn remove(&mut self, id: u64) -> S {
        let leaf = self.leaves.partition_point(|(earlier, _)| *earlier < id);
        self.leaves[leaf].1 = false;
        self.set(leaf, S::default());
        self.nodes[1].clone()
    }

    /// Sets a leaf, and recomputes the summaries above it.
    fn set(&mut self, leaf: usize, value: S) {
        let mut node = self.nodes.len() / 2 + leaf;
        self.nodes[node] = value;
        while node > 1 {
            node /= 2;
            self.update_node(node);
        }
    }

    fn update_node(&mut self, node: usize) {
        self.nodes[node] = self.nodes[2 * node].merge(&self.nodes[2 * node + 1]);
    }

    /// Drops the empty leaves, and resizes the tree so that at least half of its leaves are free.
    fn compact(&mut self) {
        let first_leaf = self.nodes.len() / 2;
        let present = (0..self.leaves.len()).filter(|leaf| self.leaves[*leaf].1);
        for (packed, leaf) in present.enumerate() {
            self.nodes.swap(packed, first_leaf + leaf);
        }
        self.leaves.retain(|(_, present)| *present);
        let width = (2 * self.leaves.len()).next_power_of_two();
        self.nodes.truncate(self.leaves.len());
        self.nodes.resize(2 * width, S::default());
        self.nodes.rotate_right(width);
        (1..width).rev().for_each(|node| self.update_node(node));
    }
}
