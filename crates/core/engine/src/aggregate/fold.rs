//! Keeps the summary of a changing set of values, as cheaply as their order of leaving allows.

use std::collections::VecDeque;

use portent_plan::RemovalOrder;
use serde::{Deserialize, Serialize};

use super::summary::Summary;

#[derive(Serialize, Deserialize)]
pub(crate) struct Folded<S> {
    total: S,
    parts: Parts<S>,
}

#[derive(Serialize, Deserialize)]
enum Parts<S> {
    /// Nothing leaves, so nothing but the total is kept.
    Forever,
    Queue(Queue<S>),
    Tree(Box<Tree<S>>),
}

impl<S: Summary> Folded<S> {
    pub(super) fn new(retention: RemovalOrder) -> Self {
        let parts = match retention {
            RemovalOrder::Never => Parts::Forever,
            RemovalOrder::OldestFirst => Parts::Queue(Queue::default()),
            RemovalOrder::AnyOrder | RemovalOrder::ByValue => Parts::Tree(Box::default()),
        };
        Self { total: S::default(), parts }
    }

    pub(super) fn bytes(&self) -> usize {
        let parts = match &self.parts {
            Parts::Forever => 0,
            Parts::Queue(queue) => queue.items.len() * queue.items.back().map_or(0, S::bytes),
            Parts::Tree(tree) => size_of_val(&*tree.leaves) + size_of_val(&*tree.nodes),
        };
        // What the total takes in line is counted with its accumulator.
        self.total.bytes() - size_of::<S>() + parts
    }

    #[inline]
    pub(super) fn total(&self) -> &S {
        &self.total
    }

    #[inline]
    pub(super) fn add(&mut self, id: u64, value: S) {
        self.total = self.total.join(&value);
        match &mut self.parts {
            Parts::Forever => {}
            Parts::Queue(queue) => queue.push(value),
            Parts::Tree(tree) => tree.push(id, value),
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, id: u64) {
        match &mut self.parts {
            Parts::Forever => {}
            Parts::Queue(queue) => self.total = queue.pop(),
            Parts::Tree(tree) => self.total = tree.remove(id),
        }
    }
}

/// The two-stack queue, in amortised constant time. Each of the older items summarises itself and
/// the older items after it. The newer items are single values, summarised together in `newer`.
#[derive(Default, Serialize, Deserialize)]
struct Queue<S> {
    items: VecDeque<S>,
    older: usize,
    newer: S,
}

impl<S: Summary> Queue<S> {
    #[inline]
    fn push(&mut self, value: S) {
        self.newer = self.newer.join(&value);
        self.items.push_back(value);
    }

    /// Drops the oldest value, and summarises the rest.
    #[inline]
    fn pop(&mut self) -> S {
        self.items.pop_front();
        if self.older > 1 {
            self.older -= 1;
            return self.items[0].join(&self.newer);
        }
        let mut rest = S::default();
        for item in self.items.iter_mut().rev() {
            rest = item.join(&rest);
            *item = rest.clone();
        }
        (self.older, self.newer) = (self.items.len(), S::default());
        rest
    }
}

/// A complete binary tree over the values in order of arrival, in logarithmic time. A value that
/// leaves empties its leaf, and the leaves are packed when they run out.
#[derive(Default, Serialize, Deserialize)]
struct Tree<S> {
    /// For each leaf in use, its value's id and whether the value is still there.
    leaves: Vec<(u64, bool)>,
    /// The root is at 1, and the second half are the leaves.
    nodes: Vec<S>,
}

impl<S: Summary> Tree<S> {
    fn push(&mut self, id: u64, value: S) {
        if self.leaves.len() == self.nodes.len() / 2 {
            self.pack();
        }
        self.leaves.push((id, true));
        self.set(self.leaves.len() - 1, value);
    }

    /// Drops a value, and summarises the rest.
    fn remove(&mut self, id: u64) -> S {
        let leaf = self.leaves.partition_point(|(earlier, _)| *earlier < id);
        self.leaves[leaf].1 = false;
        self.set(leaf, S::default());
        self.nodes[1].clone()
    }

    fn set(&mut self, leaf: usize, value: S) {
        let mut node = self.nodes.len() / 2 + leaf;
        self.nodes[node] = value;
        while node > 1 {
            node /= 2;
            self.rejoin(node);
        }
    }

    fn rejoin(&mut self, node: usize) {
        self.nodes[node] = self.nodes[2 * node].join(&self.nodes[2 * node + 1]);
    }

    /// Leaves at least half of the leaves free.
    fn pack(&mut self) {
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
        (1..width).rev().for_each(|node| self.rejoin(node));
    }
}
